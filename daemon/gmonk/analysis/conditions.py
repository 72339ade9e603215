"""The tests in a trigger whose outcome is known beforehand, such as `TG_OP = 'DELETE'`."""

from collections.abc import Mapping
from typing import NamedTuple

from gmonk.analysis.plpgsql import Role, Step
from gmonk.analysis.query import Query
from gmonk.kinds import ChangeKind
from gmonk.sqlparse.expression import WHOLE_ROW, build
from gmonk.sqlparse.lexer import Literals
from gmonk.sqlparse.parser import Tree, names, unwrap


class FiringFacts(NamedTuple):
    kind: str
    is_row: bool
    is_before: bool
    unchanged: frozenset[str]  # the columns that nothing assigns

    def variable(self, name: str) -> str | None:
        return {
            "tg_op": ChangeKind(self.kind).name,
            "tg_level": "ROW" if self.is_row else "STATEMENT",
            "tg_when": "BEFORE" if self.is_before else "AFTER",
        }.get(name)


def reachable(queries: Mapping[Step, Query], facts: FiringFacts) -> list[Step]:
    """The steps of a trigger function that may run."""

    def outcome(test: Step) -> bool | None:
        targets = unwrap(queries[test].tree or {})[1].get("targetList", [])
        return verdict(targets[0]["ResTarget"]["val"], queries[test].literals, facts) if len(targets) == 1 else None

    outcomes = {test: outcome(test) for test in {test for step in queries for test, _ in step.branches}}
    # A RETURN in a loop, or in a block with a handler, has that among the steps which it comes after.
    final = {
        step
        for step in queries
        if step.role is Role.RETURN and all(outcomes[test] is holds for test, holds in step.branches)
        if all(other.role is Role.RETURN for other in step.after)
    }
    return [
        step
        for step in queries
        if final.isdisjoint(step.after) and all(outcomes[test] in (holds, None) for test, holds in step.branches)
    ]


def verdict(test: Tree, literals: Literals, facts: FiringFacts, null_fails: bool = True) -> bool | None:
    """Whether it holds; None if that depends on the row. Under NOT, a NULL no longer counts as false."""
    kind, body = unwrap(test)
    if kind == "BoolExpr":
        negates, decisive = body["boolop"] == "NOT_EXPR", body["boolop"] == "OR_EXPR"
        parts = [verdict(part, literals, facts, null_fails and not negates) for part in body["args"]]
        if negates:
            return None if parts[0] is None else not parts[0]
        return decisive if decisive in parts else None if None in parts else not decisive
    if kind != "A_Expr" or "lexpr" not in body or (symbol := names(body["name"])[-1]) not in ("=", "<>"):
        return None
    if (compared := contrasted(body["lexpr"], body["rexpr"])) and facts.unchanged.issuperset(compared):
        distinct = {"AEXPR_DISTINCT": False, "AEXPR_NOT_DISTINCT": True}
        return distinct.get(body["kind"], False if symbol == "<>" and null_fails else None)
    value = facts.variable(".".join(names(body["lexpr"].get("ColumnRef", {}).get("fields", []))))
    if value is None or body["kind"] not in ("AEXPR_OP", "AEXPR_IN"):
        return None
    options = [build(item).text(literals) for item in body["rexpr"].get("List", {}).get("items", [body["rexpr"]])]
    return None if None in options else (value in options) == (symbol == "=")


def row_field(tree: Tree) -> tuple[str, str] | None:
    """For a reference to NEW or OLD: which of them, and the column or WHOLE_ROW."""
    parts = names(tree["ColumnRef"]["fields"]) if "ColumnRef" in tree else [""]
    return (parts[0], (*parts, WHOLE_ROW)[1]) if parts[0] in ("new", "old") else None


def contrasted(left: Tree, right: Tree) -> list[str]:
    """The columns, if one side has NEW's and the other the same of OLD."""
    sides = [
        [row_field(_uncast(item)) for item in side.get("RowExpr", {}).get("args", [side])] for side in (left, right)
    ]
    pairs = list(zip(*sides, strict=False))
    columns = [one[1] for one, other in pairs if one and other and one[1] == other[1] and one[0] != other[0]]
    return columns if len(columns) == len(sides[0]) == len(sides[1]) else []


def _uncast(tree: Tree) -> Tree:
    """Without a wrapper that equal values come out of equal, such as the cast with which a varchar is printed."""
    cast, call = tree.get("TypeCast"), tree.get("FuncCall", {})
    if cast and names(cast["typeName"]["names"])[-1] == "text":
        return _uncast(cast["arg"])
    wraps = len(call.get("args", [])) == 1 and names(call["funcname"])[-1] in ("to_jsonb", "row_to_json", "hstore")
    return _uncast(call["args"][0]) if wraps else tree
