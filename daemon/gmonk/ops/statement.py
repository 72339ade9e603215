"""What one statement, apart from its literals, does to one table."""

from dataclasses import dataclass, field
from math import inf

from gmonk.ops.expression import (
    WHOLE_ROW,
    Node,
    build,
    calls_unknown,
    compose,
    conjuncts,
    descend,
    own_columns,
    subscripts,
)
from gmonk.ops.parser import Tree, unwrap
from gmonk.ops.reads import WRITERS, Source, Survey


@dataclass(eq=False, slots=True)
class Template:
    """The part of a shape that statements share when they differ only in their literals."""

    assigned: dict[str, Node] = field(default_factory=dict)
    inputs: dict[str, frozenset[str]] = field(default_factory=dict)
    tests: list[Node] = field(default_factory=list)
    chooses_by: frozenset[str] = frozenset()
    sources: list[Source] = field(default_factory=list)
    targets: list[Source] = field(default_factory=list)
    on_conflict: bool = False  # it updates only rows that its insert runs into
    offers: float = 0  # how many rows it tries to insert, if it may skip some


@dataclass(frozen=True, slots=True)
class Statement:
    """`template` is None unless it fires the table's trigger. `opaque` says that it runs code which might."""

    template: Template | None = None
    opaque: bool = False


def analyse(tree: Tree, schema: str, table: str, kind: str) -> Statement:
    def is_target(relation: Tree) -> bool:
        return bool(relation.get("relname") == table and relation.get("schemaname", schema) == schema)

    nodes = list(descend(tree))
    opaque = calls_unknown(tree) or any(name == "ExecuteStmt" for name, _ in nodes)
    name, body = unwrap(tree)
    if name == "CopyStmt" and kind == "i" and body.get("is_from") and is_target(body["relation"]):
        return Statement(Template(), opaque)
    writers = [(name, body) for name, body in nodes if name in WRITERS and is_target(body["relation"])]
    arms = [(body, arm) for name, body in writers for arm in _arms(name, body, kind)]
    if not arms:
        return Statement(None, opaque)

    template = Template()
    for writer, arm in arms:
        survey = Survey(tree, writer, kind)
        sources = survey.sources
        template.targets.append(survey.target)
        template.sources += sources
        own = [source for source in sources if source.table == table and source.schema in (None, schema)]
        reread = frozenset(column for source in own for column in source.columns)
        _add_tests(template, writer, arm, reread)
        if kind == "u":
            _add_assignments(template, arm.get("targetList", []), reread)
            template.on_conflict = len(arms) == 1 and "action" in arm and "whereClause" not in arm
        elif "onConflictClause" in arm and _may_skip(arm["onConflictClause"]):
            template.offers += len(arm.get("selectStmt", {}).get("SelectStmt", {}).get("valuesLists", [])) or inf
    if len(arms) > 1:
        # They share one firing of the trigger, so nothing says which of them wrote a row.
        template.assigned = dict.fromkeys(template.assigned, Node("other"))
        template.tests = [Node("other", uses=test.uses) for test in template.tests]
    return Statement(template, opaque)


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
    return [conflict] if kind == "u" and conflict.get("action") == "ONCONFLICT_UPDATE" else []


def _add_tests(template: Template, writer: Tree, arm: Tree, reread: frozenset[str]) -> None:
    tests = [*conjuncts(writer.get("joinCondition")), *conjuncts(arm.get("whereClause") or arm.get("condition"))]
    # These had to fail, or to match in ways that no bound describes.
    others = {item["IndexElem"].get("name", "") for item in arm.get("infer", {}).get("indexElems", [])} - {""}
    others |= own_columns(arm.get("infer"))
    for earlier in writer.get("mergeWhenClauses", []):
        if earlier["MergeWhenClause"] is arm:
            break
        if earlier["MergeWhenClause"]["matchKind"] == arm["matchKind"]:
            others |= own_columns(earlier["MergeWhenClause"].get("condition"))
    template.chooses_by |= own_columns(tests) | others
    template.tests += [build(test) for test in tests]
    template.tests.append(Node("other", uses=reread | others))


def _add_assignments(template: Template, targets: list[Tree], reread: frozenset[str]) -> None:
    for target in targets:
        body = target["ResTarget"]
        column, value = body["name"], body["val"]
        if "MultiAssignRef" in value:
            position, value = value["MultiAssignRef"]["colno"] - 1, value["MultiAssignRef"]["source"]
            items = value.get("RowExpr", {}).get("args", [])
            if position < len(items) and WHOLE_ROW not in own_columns(items):
                value = items[position]
        node = build(value, reread)
        inputs = own_columns([value, body.get("indirection")])
        if "indirection" in body:
            inputs |= {column}
            base = template.assigned.get(column, Node("column", column, uses=frozenset([column])))
            keys = subscripts(body["indirection"])
            if keys:
                node = compose("store", "", base, node, *(build(key, reread) for key in keys))
            else:
                node = Node("other", uses=inputs)
        template.assigned[column] = node
        template.inputs[column] = template.inputs.get(column, frozenset()) | inputs
