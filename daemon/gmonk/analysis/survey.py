"""Which relations a statement reads, and which of its names may be columns of its target."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gmonk.sqlparse.expression import WHOLE_ROW, Node, build, conjuncts, descend
from gmonk.sqlparse.lexer import Literals
from gmonk.sqlparse.parser import Tree, names, unwrap

if TYPE_CHECKING:
    from gmonk.analysis.code import Code

WRITERS = ("InsertStmt", "UpdateStmt", "DeleteStmt", "MergeStmt")
_SOURCES = ("fromClause", "usingClause", "sourceRelation")


@dataclass(frozen=True, slots=True)
class Read:
    """A relation that a statement read. The names may include some that are not its columns.

    `columns` is None for all of them. `pinned` has the values that the statement required of a column, and
    `joined` the column of the written row that it required a column to equal.
    """

    schema: str | None
    table: str
    columns: frozenset[str] | None
    pinned: Mapping[str, frozenset[str]] = field(default_factory=dict, hash=False)
    joined: Mapping[str, str] = field(default_factory=dict, hash=False)


EVERYTHING = Read(None, "", None)  # every column of every table; no relation has this name


@dataclass(eq=False, slots=True)
class Source:
    """Something that a name can refer to. Subqueries, functions and CTEs have no table."""

    alias: str
    schema: str | None = None
    table: str | None = None
    columns: set[str] = field(default_factory=set)
    pinned: dict[str, tuple[Node, ...]] = field(default_factory=dict)
    joined: dict[str, str] = field(default_factory=dict)
    renamed: bool = False

    def read(self, literals: Literals, joins: bool = True) -> Read:
        pinned = {}
        for column, nodes in self.pinned.items():
            values = [text for node in nodes if (text := node.text(literals)) is not None]
            if len(values) == len(nodes):
                pinned[column] = frozenset(values)
        columns = None if WHOLE_ROW in self.columns else frozenset(self.columns)
        return Read(self.schema, self.table or "", columns, pinned, self.joined if joins else {})


# The sources of each enclosing query, innermost last.
Scope = tuple[list[Source], ...]


class Survey:
    """Walks a statement once. Each column reference that may be the target's gets its name under "own"."""

    def __init__(
        self, statement: Tree, has_column: Callable[[str | None, str, str], bool], writer: Tree | None, kind: str = ""
    ) -> None:
        self.sources: list[Source] = []
        self._has_column, self._writer, self._kind = has_column, writer, kind
        self.target = _source(writer["relation"]) if writer else None
        self.returned: Source | None = None  # the target, as RETURNING reads it
        self._walk(statement, (), frozenset())
        if writer and "returningClause" in writer and not kind:
            self.returned = _source(writer["relation"])
            self._walk(writer["returningClause"], ([self.returned],), frozenset())

    def _walk(self, item: Any, scope: Scope, ctes: frozenset[str]) -> None:
        if isinstance(item, list):
            for each in item:
                self._walk(each, scope, ctes)
        elif isinstance(item, dict):
            for key, value in item.items():
                if key == "ColumnRef":
                    self._refer(value, scope)
                elif key == "SubLink" and value["subLinkType"] == "EXISTS_SUBLINK":  # its outputs are not looked at
                    self._query("SelectStmt", value["subselect"]["SelectStmt"] | {"targetList": []}, scope, ctes)
                elif key == "SelectStmt" or key in WRITERS:
                    self._query(key, value, scope, ctes)
                elif key != "A_Const" and isinstance(value, dict | list):
                    self._walk(value, scope, ctes)

    def _query(self, kind: str, body: Tree, outer: Scope, ctes: frozenset[str]) -> None:
        clause = body.get("withClause", {})
        defined = [cte["CommonTableExpr"] for cte in clause.get("ctes", [])]
        if clause.get("recursive"):
            ctes |= {cte["ctename"] for cte in defined}
        for cte in defined:
            self._walk(cte["ctequery"], outer, ctes)
            ctes |= {cte["ctename"]}
        for side in ("larg", "rarg"):
            if side in body:
                self._query(kind, body[side], outer, ctes)
        self._walk(body.get("selectStmt"), outer, ctes)

        level: list[Source] = []
        scope = (*outer, level)
        for key in _SOURCES:
            items = body.get(key, [])
            for item in items if isinstance(items, list) else [items]:
                self._add(item, scope, ctes)
        skipped = {"withClause", "larg", "rarg", "selectStmt", *_SOURCES}
        if body is self._writer and self.target:
            level.append(self.target)
            skipped.add("returningClause")
        elif kind in WRITERS:
            # Another writer in the statement hands on what it finds through RETURNING.
            level.append(_source(body["relation"]))
            if kind != "InsertStmt":
                self.sources.append(level[-1])
        self._walk([value for key, value in body.items() if key not in skipped], scope, ctes)
        self._narrow(body.get("whereClause"), level, scope)
        # A MERGE inserts the very rows that its ON clause does not match.
        arms = [arm["MergeWhenClause"] for arm in body.get("mergeWhenClauses", [])]
        mine = [arm for arm in arms if arm["commandType"][4].lower() == self._kind]
        if body is self._writer and self._kind and all(arm["matchKind"] == "MERGE_WHEN_MATCHED" for arm in mine):
            self._narrow(body.get("joinCondition"), level, scope)

    def _add(self, item: Tree, scope: Scope, ctes: frozenset[str]) -> list[Source]:
        kind, body = unwrap(item)
        if kind == "RangeTableSample":
            return self._add(body["relation"], scope, ctes)
        if kind == "JoinExpr":
            left, right = self._add(body["larg"], scope, ctes), self._add(body["rarg"], scope, ctes)
            everything = body.get("isNatural") or "alias" in body
            for source in left + right:
                source.columns.update([WHOLE_ROW] if everything else names(body.get("usingClause", [])))
            self._walk(body.get("quals"), scope, ctes)
            narrowed = {"JOIN_INNER": left + right, "JOIN_LEFT": right, "JOIN_RIGHT": left}
            self._narrow(body.get("quals"), narrowed.get(body["jointype"], []), scope)
            return left + right
        if kind == "RangeVar" and ("schemaname" in body or body["relname"] not in ctes):
            source = _source(body)
            self.sources.append(source)
        else:
            source = Source(body.get("alias", {}).get("aliasname", body.get("relname", "")))
            self._walk(body, scope if body.get("lateral") or kind != "RangeSubselect" else scope[:-1], ctes)
        scope[-1].append(source)
        return [source]

    def _refer(self, reference: Tree, scope: Scope) -> None:
        for source, column in self._resolve(reference, scope):
            source.columns.add(column)
            if source is self.target and reference.get("own") != WHOLE_ROW:
                reference["own"] = column

    def _resolve(self, reference: Tree, scope: Scope) -> list[tuple[Source, str]]:
        """Every source and column that a name may stand for."""
        *qualifiers, column = names(reference["fields"])
        found: list[tuple[Source, str]] = []
        for level in reversed(scope):
            if qualifiers:
                named = (source for source in level if source.alias == qualifiers[-1])
                found += [(s, column) for s in named if len(qualifiers) == 1 or s.schema in (None, qualifiers[-2])]
            else:
                owners = [s for s in level if s.table and not s.renamed and self._has_column(s.schema, s.table, column)]
                if owners:
                    return found + [(source, column) for source in owners]
                found += [(source, WHOLE_ROW if source.alias == column else column) for source in level]
            if (column == WHOLE_ROW and not qualifiers) or (qualifiers and found):
                break
        return found

    def _narrow(self, condition: Tree | None, sources: list[Source], scope: Scope) -> None:
        for test in conjuncts(condition):
            kind, body = unwrap(_as_list(test))
            if kind != "A_Expr" or body["kind"] not in ("AEXPR_OP", "AEXPR_IN") or names(body["name"]) != ["="]:
                continue
            for one, other in ((body["lexpr"], body["rexpr"]), (body["rexpr"], body["lexpr"])):
                if "ColumnRef" not in one:
                    continue
                values = tuple(build(item) for item in (other["List"]["items"] if "List" in other else [other]))
                partners = self._resolve(other["ColumnRef"], scope) if "ColumnRef" in other else []
                for source, column in self._resolve(one["ColumnRef"], scope):
                    if source not in sources or source.renamed:
                        continue
                    if all(value.uncast().kind == "literal" for value in values):
                        source.pinned.setdefault(column, values)
                    elif len(partners) == 1 and partners[0][0] is self.target:
                        source.joined.setdefault(column, partners[0][1])


def _as_list(test: Tree) -> Tree:
    """`c = ANY (ARRAY[a, b])` and `c = a OR c = b`, as `c IN (a, b)`. Any other test is returned as it is."""
    kind, body = unwrap(test)
    columns: dict[tuple[str, ...], Tree] = {}
    items: list[Tree] = []
    for arm in body["args"] if kind == "BoolExpr" and body["boolop"] == "OR_EXPR" else [test]:
        part = arm.get("A_Expr", {})
        if "ColumnRef" not in part.get("lexpr", {}) or names(part["name"]) != ["="]:
            return test
        columns[tuple(names(part["lexpr"]["ColumnRef"]["fields"]))] = part["lexpr"]
        if part["kind"] == "AEXPR_OP_ANY" and "A_ArrayExpr" in part["rexpr"]:
            items += part["rexpr"]["A_ArrayExpr"].get("elements", [])
        elif arm is not test and part["kind"] in ("AEXPR_OP", "AEXPR_IN"):
            items += part["rexpr"]["List"]["items"] if "List" in part["rexpr"] else [part["rexpr"]]
        else:
            return test
    if len(columns) > 1 or not items:
        return test
    return {"A_Expr": part | {"kind": "AEXPR_IN", "rexpr": {"List": {"items": items}}}}


def _source(relation: Tree) -> Source:
    alias = relation.get("alias", {})
    source = Source(alias.get("aliasname", relation["relname"]), relation.get("schemaname"), relation["relname"])
    if "colnames" in alias:
        source.renamed = True
        source.columns.add(WHOLE_ROW)
    return source


def calls_in(code: Code, tree: Tree) -> Iterator[tuple[str | None, str, Tree]]:
    """The schema, name and node of each function that a statement calls."""
    for kind, body in descend(tree):
        if kind in ("FuncCall", "CallStmt"):
            *schema, name = names(body.get("funccall", body)["funcname"])
            yield schema[-1] if schema else None, name, body
        elif kind == "A_Expr":
            yield from ((None, function, body) for function in code.operators.get(names(body["name"])[-1], ()))
        elif kind == "ColumnRef" and len(parts := names(body["fields"])) > 1 and code.is_users_function(parts[-1]):
            yield None, parts[-1], body  # t.f is another way to write f(t)
