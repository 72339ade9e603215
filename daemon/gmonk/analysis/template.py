"""A template: what one statement, apart from its literals, does to one table."""

from copy import deepcopy
from dataclasses import dataclass, field
from math import inf

from gmonk.analysis.code import Code
from gmonk.analysis.definitions import TableName
from gmonk.analysis.survey import WRITERS, Read, Source, Survey, calls_in
from gmonk.analysis.views import Route, is_ambiguous, routes
from gmonk.kinds import INSERT, UPDATE
from gmonk.sqlparse.expression import WHOLE_ROW, Node, build, compose, conjuncts, descend, own_columns, subscripts
from gmonk.sqlparse.lexer import Literals
from gmonk.sqlparse.parser import Tree, unwrap

_JOINS = ("fromClause", "usingClause", "sourceRelation", "selectStmt")


@dataclass(eq=False, slots=True)
class Template:
    """The part of a shape that statements share when they differ only in their literals."""

    assigned: dict[str, Node] = field(default_factory=dict)
    inputs: dict[str, frozenset[str]] = field(default_factory=dict)
    tests: list[Node] = field(default_factory=list)
    chooses_by: frozenset[str] = frozenset()
    sources: list[Source] = field(default_factory=list)
    indirect: list[Read] = field(default_factory=list)  # by the functions that it calls, and a view that it writes
    on_conflict: bool = False  # it updates only rows that its insert runs into
    inserts_otherwise: bool = False  # had the row not been there
    offers: float = 0  # how many rows it tries to insert, if it may skip some
    calls_functions: bool = False
    interleaves: bool = False  # other statements may run between its rows

    def reads(self, code: Code, literals: Literals) -> list[Read]:
        return [read for source in self.sources for read in code.expand(source.read(literals))] + self.indirect


def analyse(code: Code, tree: Tree, table: TableName, kind: str) -> tuple[Template | None, bool]:
    """None unless the statement may fire the table's trigger, and whether it certainly does. Raises Unreadable."""
    name, body = unwrap(tree)
    if name == "CopyStmt":
        fires = kind == INSERT and body.get("is_from") and routes(code, body["relation"], table, kind)
        return Template() if fires else None, True
    writers = [(name, body) for name, body in descend(tree) if name in WRITERS]
    arms = [
        (number, position, route)
        for number, (name, body) in enumerate(writers)
        for route in routes(code, body["relation"], table, kind)
        for position in range(len(_arms(name, body, kind)))
    ]
    parts = [_of_arm(code, deepcopy(tree) if len(arms) > 1 else tree, table, kind, *arm) for arm in arms]
    if not parts:
        return None, True
    template = parts[0] if len(parts) == 1 else _either(parts)
    template.interleaves |= len(writers) > 1
    return template, not any(is_ambiguous(code, writers[number][1]["relation"]) for number, _, _ in arms)


def _of_arm(code: Code, tree: Tree, table: TableName, kind: str, number: int, position: int, route: Route) -> Template:
    name, writer = [(name, body) for name, body in descend(tree) if name in WRITERS][number]
    arm = _arms(name, writer, kind)[position]
    survey = Survey(tree, code.has_column, writer, kind)
    route.translate(tree)
    template = Template(sources=survey.sources, indirect=list(route.reads))
    for source in survey.sources if route.columns is not None else ():
        source.joined = {}
    for schema, function, call in calls_in(code, tree):
        for routine in code.routines(schema, function):
            call["users"] = template.calls_functions = True
            template.indirect += routine.reads
            template.interleaves |= bool(routine.kinds)
            if "fields" in call:
                call["reads"] = frozenset([WHOLE_ROW])
    # What it reads of its own table by another route may be this very row's.
    reread = code.columns_read(table, template.reads(code, ()))
    carriers = ("SubLink", "ColumnRef") if any(key in writer for key in _JOINS) else ("SubLink",)
    for node, body in descend(tree) if reread else ():
        if node in carriers or body.get("users"):
            body["reads"] = body.get("reads", frozenset()) | reread
    _add_tests(template, writer, arm, route, reread)
    if constraint := arm.get("infer", {}).get("conname"):
        arbiters = frozenset(code.constraint_columns(table, constraint))
        template.chooses_by |= arbiters
        template.tests.append(Node("other", uses=arbiters))
    if kind == INSERT or any(node == "SetToDefault" for node, _ in descend(arm)):
        template.indirect += code.reads_of_defaults(table.relation)
    if kind == UPDATE:
        _add_assignments(template, arm.get("targetList", []), route)
        template.inserts_otherwise = bool(_arms(name, writer, INSERT))
        template.on_conflict = "action" in arm and "whereClause" not in arm
    elif "onConflictClause" in arm and _may_skip(arm["onConflictClause"]):
        template.offers = len(arm.get("selectStmt", {}).get("SelectStmt", {}).get("valuesLists", [])) or inf
    return template


def _either(parts: list[Template]) -> Template:
    """They share one firing of the trigger, so nothing says which of them wrote a row."""
    template = Template()
    for part in parts:
        for column, node in part.assigned.items():
            known = template.assigned.setdefault(column, node)
            if known != node or not node.uses:
                template.assigned[column] = Node("other", uses=known.uses | node.uses)
            template.inputs[column] = template.inputs.get(column, frozenset()) | part.inputs[column]
        template.tests += part.tests
        template.chooses_by |= part.chooses_by
        template.sources += part.sources
        template.indirect += part.indirect
        template.offers += part.offers
        template.inserts_otherwise |= part.inserts_otherwise
        template.calls_functions |= part.calls_functions
        template.interleaves |= part.interleaves
    template.tests = [Node("other", uses=test.uses) for test in template.tests]
    return template


def _may_skip(conflict: Tree) -> bool:
    return conflict["action"] == "ONCONFLICT_NOTHING" or "whereClause" in conflict


def _arms(name: str, body: Tree, kind: str) -> list[Tree]:
    """The parts of a writer that perform this kind of operation."""
    if name == "MergeStmt":
        arms = [arm["MergeWhenClause"] for arm in body["mergeWhenClauses"]]
        return [arm for arm in arms if arm["commandType"][4].lower() == kind]
    if name[0].lower() == kind:
        return [body]
    conflict = body.get("onConflictClause", {})
    return [conflict] if kind == UPDATE and conflict.get("action") == "ONCONFLICT_UPDATE" else []


def _add_tests(template: Template, writer: Tree, arm: Tree, route: Route, reread: frozenset[str]) -> None:
    join = writer.get("joinCondition")
    matched = arm.get("matchKind") == "MERGE_WHEN_MATCHED"
    tests = [*conjuncts(join if matched else None), *conjuncts(arm.get("whereClause") or arm.get("condition"))]
    # These had to fail, or to match in ways that no bound describes.
    infer = arm.get("infer", {})
    others = {route.assigns(name) for item in infer.get("indexElems", []) if (name := item["IndexElem"].get("name"))}
    others |= set() if matched else own_columns(join)
    if any(kind == "CurrentOfExpr" for kind, _ in descend(tests)):
        others.add(WHOLE_ROW)
    others |= own_columns(arm.get("infer"))
    for earlier in writer.get("mergeWhenClauses", []):
        if earlier["MergeWhenClause"] is arm:
            break
        if earlier["MergeWhenClause"]["matchKind"] == arm["matchKind"]:
            others |= own_columns(earlier["MergeWhenClause"].get("condition"))
    template.tests += [build(test) for test in tests] + route.tests
    template.chooses_by |= own_columns(tests).union(others, *(test.uses for test in route.tests))
    template.tests.append(Node("other", uses=reread | others))


def _add_assignments(template: Template, targets: list[Tree], route: Route) -> None:
    for target in targets:
        body = target["ResTarget"]
        column, value = route.assigns(body["name"]), body["val"]
        if "MultiAssignRef" in value:
            position, value = value["MultiAssignRef"]["colno"] - 1, value["MultiAssignRef"]["source"]
            items = value.get("RowExpr", {}).get("args", [])
            if position < len(items) and WHOLE_ROW not in own_columns(items):
                value = items[position]
        node = build(value)
        inputs = own_columns([value, body.get("indirection")])
        if "indirection" in body:
            inputs |= {column}
            base = template.assigned.get(column, Node.of(column))
            keys = subscripts(body["indirection"])
            if keys:
                node = compose("store", "", base, node, *(build(key) for key in keys))
            else:
                node = Node("other", uses=inputs | node.uses)
        template.assigned[column] = node
        template.inputs[column] = template.inputs.get(column, frozenset()) | inputs
