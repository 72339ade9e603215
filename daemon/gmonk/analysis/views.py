"""How a write to a view reaches the table under it."""

from dataclasses import dataclass, field

from gmonk.analysis.code import Code
from gmonk.analysis.definitions import Relation, TableName
from gmonk.analysis.query import output_name
from gmonk.analysis.survey import Read, Survey
from gmonk.analysis.triggers import triggers_in
from gmonk.sqlparse.expression import WHOLE_ROW, Node, build, conjuncts, descend
from gmonk.sqlparse.lexer import split
from gmonk.sqlparse.parser import Tree, parse


class Unreadable(Exception):
    """The write may reach the table in a way that cannot be followed, such as by a rule."""


@dataclass
class Route:
    """`columns` has each of the view's in terms of the table's. It is None where the table itself is named."""

    columns: dict[str, Node] | None = None
    tests: list[Node] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)

    def translate(self, tree: object) -> None:
        """Turn the names that a survey has marked as the view's into the table's."""
        for kind, body in descend(tree) if self.columns is not None else ():
            if kind == "ColumnRef" and body.get("own") not in (None, WHOLE_ROW):
                node = (self.columns or {}).get(body.pop("own"), Node("other"))
                body |= {"own": node.name} if node.kind == "column" else {"reads": node.uses}

    def assigns(self, name: str) -> str:
        return name if self.columns is None else self.columns[name].name


def routes(code: Code, relation: Tree, table: TableName, kind: str, depth: int = 0) -> list[Route]:
    """The ways in which a statement on this relation may itself write the table. Raises Unreadable."""
    schema, name = relation.get("schemaname"), relation["relname"]
    if depth > 20 or any(
        each.has_rules or each.is_unknown for t in code.tables(schema, name) for each in code.attached(t)
    ):
        raise Unreadable
    found = [Route()] if name == table.table and schema in (None, table.schema) else []
    for view in code.views(schema, name):
        found += _through(code, view, table, kind, depth)
    return found


def is_ambiguous(code: Code, relation: Tree) -> bool:
    """Whether the search path decides which relation a name means."""
    schema, name = relation.get("schemaname"), relation["relname"]
    return len({each.schema for each in code.tables(schema, name)} | {v.schema for v in code.views(schema, name)}) > 1


def _through(code: Code, view: Relation, table: TableName, kind: str, depth: int) -> list[Route]:
    triggers = triggers_in(code, view.triggers)
    if view.has_rules or view.is_unknown or triggers is None or code.query(view.query or "").tree is None:
        raise Unreadable
    sources = (code.query(view.query or "").tree or {})["SelectStmt"].get("fromClause", [])
    if (
        any(each.is_instead and each.fires(kind) for each in triggers)
        or len(sources) != 1
        or "RangeVar" not in sources[0]
    ):
        return []  # a trigger's statements have markers of their own
    return [_route(code, view, inner) for inner in routes(code, sources[0]["RangeVar"], table, kind, depth + 1)]


def _route(code: Code, view: Relation, inner: Route) -> Route:
    """The view is read as an UPDATE of what lies under it, which assigns its outputs."""
    skeleton, literals = split((view.query or "").rstrip().rstrip(";")) or ("", [])
    select = (parse(skeleton, literals) or {})["SelectStmt"]
    writer = {key: select[key] for key in ("targetList", "whereClause") if key in select}
    writer["relation"] = select["fromClause"][0]["RangeVar"]
    tree = {"UpdateStmt": writer}
    survey = Survey(tree, code.has_column, writer)
    inner.translate(tree)
    outputs = (target["ResTarget"] for target in writer.get("targetList", []))
    # A CHECK OPTION tests the new value too, so only the direction of a bound can be relied on.
    tests = [build(test).without_literals() for test in conjuncts(writer.get("whereClause"))]
    reads = [read for source in survey.sources for read in code.expand(source.read(literals, joins=False))]
    return Route(
        {output_name(output) or "": build(output["val"]) for output in outputs},
        inner.tests + tests,
        [Read(view.schema, view.name, frozenset()), *inner.reads, *reads, *code.query(view.query or "").called_reads],
    )
