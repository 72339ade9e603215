"""Whether a statement's WHERE clause would still have passed on another value of the column."""

import operator
from collections.abc import Iterable, Set

from gmonk.ops.arithmetic import constant, terms
from gmonk.ops.expression import Node
from gmonk.ops.floats import FLOATS
from gmonk.ops.jsonb_paths import Pattern, paths_tested
from gmonk.ops.lexer import Literals
from gmonk.ops.model import Column, Uncertain
from gmonk.ops.numbers import NUMERIC_TYPES, Exact, number_type

# A limit, and 1 if the limit itself is excluded. Upper limits are negated, so the greater is always the tighter.
Limit = tuple[Exact, int]

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "<>": "<>"}
_HOLDS = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq, "<>": operator.ne
}  # fmt: skip


class Guard:
    """Comparisons of the column with bounds, which are None where the statement does not show them."""

    def __init__(self, column: Column) -> None:
        self.column = column
        self.comparisons: list[tuple[str, Exact | None]] = []
        # Some test is of a kind that only the same value is sure to pass.
        self.opaque = False
        # What such tests read of a jsonb column, and whether they only ask that an array lacks something.
        self.paths: set[Pattern] = set()
        self.only_absence = True

    def limits(self, seen: Exact) -> tuple[Limit | None, Limit | None]:
        """The lower and the negated upper limit of the values that pass, given that `seen` did."""
        if self.opaque:
            return (seen, 0), (-seen, 0)
        lower: list[Limit] = []
        upper: list[Limit] = []
        for symbol, bound in self.comparisons:
            if symbol == "<>" and bound is not None:
                symbol = ">" if seen > bound else "<"
            strict = int(bound is not None and symbol in ("<", ">"))
            limit = seen if bound is None else bound
            if symbol not in ("<", "<="):
                lower.append(min((limit, strict), (seen, 0)))
            if symbol not in (">", ">="):
                upper.append(min((-limit, strict), (-seen, 0)))
        return max(lower, default=None), max(upper, default=None)

    def passes(self, seen: str | None, value: str | None) -> bool:
        """Whether it is certain to pass on `value`, given that it passed on `seen`."""
        if value == seen:
            return True
        if value is None or (self.opaque and self.column.type not in NUMERIC_TYPES):
            return False
        if not self.comparisons and not self.opaque:
            return True
        kind = number_type(self.column.type, self.column.typmod)
        try:
            number, (lower, upper) = kind.read(value), self.limits(kind.read(seen))
        except Uncertain:
            return False
        return (lower is None or (number, 0) >= lower) and (upper is None or (-number, 0) >= upper)


def guard_of(column: Column, tests: Iterable[tuple[Node, Literals]], generated: frozenset[str]) -> Guard | None:
    """The guard that these conjuncts put on a column, if any of them tests it."""
    guard = None
    for test, literals in tests:
        # A generated column may be computed from this one.
        indirect = not generated.isdisjoint(test.uses)
        if indirect or test.mentions(column.name):
            guard = guard or Guard(column)
            if test.kind == "op" and test.name == "is not null" and test.args[0].is_column(column.name):
                continue
            comparison = None if indirect else _comparison(test, literals, column)
            if comparison:
                guard.comparisons.append(comparison)
            else:
                guard.opaque = True
                guard.paths.update([()] if indirect else paths_tested(test, column.name, literals))
                guard.only_absence &= not indirect and _asks_absence(test, column.name)
    return guard


def _asks_absence(test: Node, column: str) -> bool:
    lacks = test.kind == "op" and test.name == "lacks"
    return lacks and test.args[0].is_column(column) and not test.args[1].depends_on(column)


def rules_out(test: Node, literals: Literals, column: Column, value: str | None, chosen: Set[str | None]) -> bool:
    """Whether a row with this value certainly fails the test. `chosen` has the values of the rows that passed."""
    if test.kind != "op":
        return False
    if options := options_of(test, column):
        if value is None:
            return True
        if len(chosen) >= len(options):  # every option showed itself, whether bound or spelled out
            return value not in chosen
        texts = [option.text(literals) for option in options]
        return all(text is not None and differs(column, text, value) for text in texts)
    symbol, bound = _comparison(test, literals, column) or ("", None)
    if bound is None or column.type in FLOATS:
        return False
    try:
        return value is None or not _HOLDS[symbol](number_type(column.type, column.typmod).read(value), bound)
    except Uncertain:
        return False


def options_of(test: Node, column: Column) -> list[Node]:
    """The plain values of which the test requires the column to be one. Empty for any other test."""
    if test.kind != "op" or test.name not in ("=", "in"):
        return []
    options = [arg for arg in test.args if not arg.is_column(column.name)]
    return options if len(options) == len(test.args) - 1 and all(option.is_plain() for option in options) else []


def differs(column: Column, literal: str, value: str) -> bool:
    """Whether a literal is certainly unequal to a value in PostgreSQL's own spelling."""
    if column.type in ("int2", "int4", "int8"):
        return literal.removeprefix("-").isdecimal() and literal.isascii() and int(literal[:30]) != int(value)
    if column.type == "uuid":
        return literal.lower().strip("{}").replace("-", "") != value.replace("-", "")
    return column.type in ("text", "varchar") and literal != value


def _comparison(test: Node, literals: Literals, column: Column) -> tuple[str, Exact | None] | None:
    """Bring a test such as `n - 80 >= 0` to the form `n >= 80`."""
    if test.kind != "op" or test.name not in _MIRRORED or len(test.args) != 2:
        return None
    if column.type not in NUMERIC_TYPES and column.type != "money":
        return None
    symbol, (left, right) = test.name, test.args
    if not left.mentions(column.name):
        symbol, left, right = _MIRRORED[symbol], right, left
    found = None if right.mentions(column.name) else terms(left, literals, column)
    if found is None:
        return None
    bound: Exact = 0
    for sign, node in [(-1, right), *found[1]]:
        number = constant(node, literals)
        if number is None or number.type in FLOATS or column.type == "money":
            return symbol, None
        bound -= sign * number.value
    if column.type in FLOATS:
        # The comparison itself rounds, unless it is with a small whole number.
        return symbol, bound if not found[1] and bound.denominator == 1 and -(2**24) < bound < 2**24 else None
    if found[1] and "cast" in _kinds(left, column.name):
        return symbol, None
    return symbol, bound


def _kinds(node: Node, column: str) -> set[str]:
    """The kinds of node on the way down to the column."""
    return {node.kind}.union(*(_kinds(arg, column) for arg in node.args if arg.mentions(column)))
