"""Whether a statement's WHERE clause would still have passed on another value of the column."""

import operator
from collections import Counter
from collections.abc import Iterable, Set
from copy import copy

from gmonk.ops.arithmetic import constant, terms
from gmonk.ops.floats import FLOATS
from gmonk.ops.jsonb_paths import Pattern, paths_tested
from gmonk.ops.model import Column, Uncertain
from gmonk.ops.numbers import NUMERIC_TYPES, Exact, number_type
from gmonk.sqlparse.expression import Node
from gmonk.sqlparse.lexer import Literals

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
        # Those whose bound is this amount less what the statement adds, as in `SET n = n - $1 WHERE n >= $1`.
        self.relative: list[tuple[str, Exact]] = []
        # Texts of which the value must be one (True), or none.
        self.texts: list[tuple[bool, list[str]]] = []
        # Some test is of a kind that only the same value is sure to pass.
        self.opaque = False
        # What such tests read of a jsonb column, and whether they only ask that an array lacks something.
        self.paths: set[Pattern] = set()
        self.only_absence = True

    def given(self, before: str | None, after: str | None) -> "Guard":
        """With the bounds that one row's images show."""
        if not self.relative:
            return self
        guard, kind = copy(self), number_type(self.column.type, self.column.typmod)
        try:
            added = kind.read(after) - kind.read(before)
        except Uncertain:
            added = None
        bounds = [(symbol, None if added is None else amount - added) for symbol, amount in self.relative]
        guard.comparisons, guard.relative = self.comparisons + bounds, []
        return guard

    def limits(self, seen: Exact) -> tuple[Limit | None, Limit | None]:
        """The lower and the negated upper limit of the values that pass, given that `seen` did."""
        if self.opaque:
            return (seen, 0), (-seen, 0)
        lower: list[Limit] = []
        upper: list[Limit] = []
        for symbol, bound in (*self.comparisons, *((symbol, None) for symbol, _ in self.relative)):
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
        if value is None or seen is None or (self.opaque and self.column.type not in NUMERIC_TYPES):
            return False
        if not (self.comparisons or self.relative or self.opaque):
            return all((value in texts) is wanted for wanted, texts in self.texts)
        kind = number_type(self.column.type, self.column.typmod)
        try:
            number, (lower, upper) = kind.read(value), self.limits(kind.read(seen))
        except Uncertain:
            return False
        return (lower is None or (number, 0) >= lower) and (upper is None or (-number, 0) >= upper)


def guard_of(
    column: Column, tests: Iterable[tuple[Node, Literals]], generated: frozenset[str], assignment: Node | None = None
) -> Guard | None:
    """The guard that these conjuncts put on a column, if any of them tests it. `assignment` is its new value."""
    guard = None
    for test, literals in tests:
        # A generated column may be computed from this one.
        indirect = not generated.isdisjoint(test.uses)
        if not (indirect or test.depends_on(column.name)):
            continue
        guard = guard or Guard(column)
        if test.kind == "op" and test.name == "is not null" and test.args[0].is_column(column.name):
            continue
        if not indirect and (comparison := _comparison(test, literals, column)):
            amount = _relative_bound(test, assignment, literals, column) if comparison[1] is None else None
            if amount is None:
                guard.comparisons.append(comparison)
            else:
                guard.relative.append((comparison[0], amount))
        elif not indirect and (texts := _texts(test, literals, column)):
            guard.texts.append(texts)
        else:
            guard.opaque = True
            by_key = column.type == "jsonb" and not indirect
            guard.paths.update(paths_tested(test, column.name, literals) if by_key else [()])
            guard.only_absence &= not indirect and _asks_absence(test, column.name)
    return guard


def _texts(test: Node, literals: Literals, column: Column) -> tuple[bool, list[str]] | None:
    """For `c IN ('a', 'b')` and `c <> 'a'`."""
    if column.type not in ("text", "varchar") or test.kind != "op" or test.name not in ("in", "<>"):
        return None
    texts = [text for option in test.args[1:] if (text := option.text(literals)) is not None]
    return (
        (test.name == "in", texts) if test.args[0].is_column(column.name) and len(texts) == len(test.args) - 1 else None
    )


def _relative_bound(test: Node, assignment: Node | None, literals: Literals, column: Column) -> Exact | None:
    """The test's bound plus what the assignment adds, if the terms that are not spelled out cancel in that sum."""
    added = assignment and terms(assignment, literals, column)
    left, right = test.args if test.args[0].depends_on(column.name) else test.args[::-1]
    tested = terms(left, literals, column)
    if not added or not tested or column.type in FLOATS or "cast" in _kinds(left, column.name):
        return None
    total: Exact = 0
    unknown: Counter[tuple[str, str]] = Counter()
    for sign, node in [(1, right), *((-sign, node) for sign, node in tested[1]), *added[1]]:
        if (number := constant(node, literals)) and number.type not in FLOATS:
            total += sign * number.value
        elif node.kind in ("value", "column", "other") and node.name:  # the same name has the same value throughout
            unknown[node.kind, node.name] += sign
        elif node.kind == "cast" and node.args[0].kind == "value" and node.args[0].name:
            unknown[f"{node.name}{node.args[1:]}", node.args[0].name] += sign
        else:
            return None
    return None if any(unknown.values()) else total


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
    if not left.depends_on(column.name):
        symbol, left, right = _MIRRORED[symbol], right, left
    found = None if right.depends_on(column.name) else terms(left, literals, column)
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
    return {node.kind}.union(*(_kinds(arg, column) for arg in node.args if arg.depends_on(column)))
