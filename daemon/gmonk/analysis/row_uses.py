"""How much a trigger's SQL learns of the fields of NEW and OLD."""

from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum

from gmonk.analysis.conditions import contrasted, row_field
from gmonk.sqlparse.expression import WHOLE_ROW
from gmonk.sqlparse.parser import Tree, names

_OTHER = {"new": "old", "old": "new"}


class Use(IntEnum):
    """How much a trigger learns of a column."""

    COMPARISON = 0  # whether NEW and OLD are equal
    DIFFERENCE = 1  # how far apart they are
    VALUE = 2


def row_uses(tree: object) -> dict[str, Use]:
    return merged({name: use} for name, use in _uses(tree))


def _uses(item: object) -> Iterator[tuple[str, Use]]:
    if isinstance(item, list):
        for each in item:
            yield from _uses(each)
    elif isinstance(item, dict):
        operator = item.get("A_Expr", {})
        symbol = names(operator["name"])[-1] if "lexpr" in operator else ""
        if found := row_field(item):
            yield found[1], Use.VALUE
        elif symbol in ("=", "<>") and (compared := contrasted(operator["lexpr"], operator["rexpr"])):
            yield from ((name, Use.COMPARISON) for name in compared)
        elif symbol in ("+", "-"):
            terms = [(sign, row_field(_unless_null(term)), term) for sign, term in _terms(item, 1)]
            fields = [(sign, *found) for sign, found, _ in terms if found]
            for sign, row, name in fields:
                balanced = sum(s for s, _, n in fields if n == name) == 0 and (-sign, _OTHER[row], name) in fields
                yield name, Use.DIFFERENCE if balanced and name != WHOLE_ROW else Use.VALUE
            yield from _uses([term for _, found, term in terms if not found])
        else:
            yield from _uses(list(item.values()))


def _unless_null(term: Tree) -> Tree:
    """The x of coalesce(x, 0)."""
    arguments = term.get("CoalesceExpr", {}).get("args", [])
    return arguments[0] if len(arguments) == 2 and "A_Const" in arguments[1] else term


def _terms(tree: Tree, sign: int) -> Iterator[tuple[int, Tree]]:
    operator = tree.get("A_Expr", {})
    symbol = names(operator["name"])[-1] if "lexpr" in operator else ""
    if symbol in ("+", "-"):
        yield from _terms(operator["lexpr"], sign)
        yield from _terms(operator["rexpr"], sign if symbol == "+" else -sign)
    else:
        yield sign, tree


def merged(uses: Iterable[Mapping[str, Use]]) -> dict[str, Use]:
    found: dict[str, Use] = {}
    for each in uses:
        for name, use in each.items():
            found[name] = max(use, found.get(name, use))
    return found
