"""Which paths of a jsonb column an expression writes."""

from typing import NamedTuple

from gmonk.ops.array_text import read_strings
from gmonk.ops.jsonb_text import read_object
from gmonk.ops.model import Uncertain
from gmonk.sqlparse.expression import Node
from gmonk.sqlparse.lexer import Literals

# None is a key that the statement does not show.
Pattern = tuple[str | None, ...]


class PathStep(NamedTuple):
    pattern: Pattern
    # What it leaves there depends on what was there.
    relative: bool = False
    # It makes the objects on its way, as a subscript does.
    creates: bool = False
    removes: bool = False


ANY_KEY = PathStep((None,))


def steps_of(node: Node, column: str, literals: Literals) -> tuple[list[PathStep], bool] | None:
    """The steps of a chain of merges, and whether it starts from {} when the column is NULL."""
    if node.is_column(column):
        return [], False
    if not node.args:
        return None
    inner = steps_of(node.args[0], column, literals)
    if inner is None or (node.kind == "cast" and node.name == "jsonb"):
        return inner
    (steps, coalesces), operands = inner, node.args[1:]
    if node.kind == "call" and node.name == "coalesce":
        empty = len(operands) == 1 and not steps and not operands[0].depends_on(column)
        return ([], True) if empty and _is_empty(operands[0], literals) else None
    if node.kind == "store":
        added = _assign(tuple(key.text(literals) for key in operands[1:]), operands[0], column, literals)
        keys, coalesces = operands[1:], True
        added = added and [step._replace(creates=True) for step in added]
    elif node.kind == "call" and node.name == "jsonb_set" and len(operands) in (2, 3):
        path = _path(operands[0], literals)
        added = _assign(path or (None,), operands[1], column, literals)
        keys = (operands[0], *operands[2:])
        if added and (not path or (len(operands) == 3 and operands[2].name != "true")):
            added = [added[0]._replace(relative=True)]
    elif node.kind == "op" and node.name in ("||", "-", "#-") and len(operands) == 1:
        added = _operator(node.name, operands[0], column, literals)
        keys = () if node.name == "||" else operands
    else:
        return None
    if added is None or any(key.depends_on(column) for key in keys):
        return None
    return steps + added, coalesces


def _is_empty(default: Node, literals: Literals) -> bool:
    """Any other default would add keys of its own where the column is NULL, and a bound one cannot be seen."""
    inner = default.uncast()
    return _keys(default, literals) == [] or (inner.name == "jsonb_build_object" and not inner.args)


def _operator(symbol: str, operand: Node, column: str, literals: Literals) -> list[PathStep] | None:
    if symbol == "#-":
        path = _path(operand, literals)
        return [PathStep(path or (None,), relative=not path, removes=bool(path))]
    if symbol == "-":
        many = operand.name.endswith("[]") or operand.uncast().name == "array"
        keys = _path(operand, literals) if many else (operand.text(literals),)
        return [PathStep((key,), removes=True) for key in ((None,) if keys is None else keys)]
    inner = operand.uncast()
    if inner.kind == "call" and inner.name in ("jsonb_build_object", "json_build_object"):
        steps: list[PathStep] = []
        for key, value in zip(inner.args[::2], inner.args[1::2], strict=False):
            added = None if key.depends_on(column) else _assign((key.text(literals),), value, column, literals)
            if added is None:
                return None
            steps += added
        return steps
    if operand.depends_on(column):
        return None
    names = _keys(operand, literals)
    return [ANY_KEY] if names is None else [PathStep((name,)) for name in names]


def _assign(pattern: Pattern, value: Node, column: str, literals: Literals) -> list[PathStep] | None:
    """A value may be computed from the path that it replaces, as a counter is, but from no other."""
    if not value.depends_on(column):
        return [PathStep(pattern)]
    if None in pattern or not _reads_within(value, pattern, column, literals):
        return None
    return [PathStep(pattern, relative=True)]


def _reads_within(node: Node, pattern: Pattern, column: str, literals: Literals) -> bool:
    if not node.depends_on(column):
        return True
    path = _path_read(node, column, literals)
    if path is not None:
        return path[: len(pattern)] == pattern
    return bool(node.args) and all(_reads_within(arg, pattern, column, literals) for arg in node.args)


def paths_tested(node: Node, column: str, literals: Literals) -> list[Pattern]:
    """The paths whose values decide a test; the empty one is the whole document."""
    if not node.depends_on(column):
        return []
    path = _path_read(node, column, literals)
    if path is not None:
        return [path[: path.index(None)] if None in path else path]
    if node.kind == "op" and node.name in ("?", "@>") and len(node.args) == 2 and node.args[0].is_column(column):
        keys = [node.args[1].text(literals)] if node.name == "?" else _keys(node.args[1], literals)
        return [() if key is None else (key,) for key in keys or [None]]
    return [path for arg in node.args for path in paths_tested(arg, column, literals)] or [()]


def _path_read(node: Node, column: str, literals: Literals) -> Pattern | None:
    """The path that an expression such as c -> 'a' ->> 'b' reads."""
    if node.is_column(column):
        return ()
    if len(node.args) < 2 or any(key.depends_on(column) for key in node.args[1:]):
        return None
    base = _path_read(node.args[0], column, literals)
    if base is None:
        return None
    if node.kind == "index" or (node.kind == "op" and node.name in ("->", "->>")):
        return base + tuple(key.text(literals) for key in node.args[1:])
    if node.kind == "op" and node.name in ("#>", "#>>"):
        return base + (_path(node.args[1], literals) or ())
    return None


def _path(node: Node, literals: Literals) -> Pattern | None:
    inner = node.uncast()
    if inner.kind == "call" and inner.name == "array":
        return tuple(key.text(literals) for key in inner.args)
    strings = read_strings(node.text(literals) or "")
    return None if strings is None else tuple(strings)


def _keys(node: Node, literals: Literals) -> list[str] | None:
    try:
        return list(read_object(node.text(literals) or ""))
    except Uncertain:
        return None
