"""What a table's triggers assign to a row and read of it."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from gmonk.analysis.code import Code
from gmonk.analysis.conditions import FiringFacts, reachable, verdict
from gmonk.analysis.definitions import TableName
from gmonk.analysis.fallback import on_failure
from gmonk.analysis.plpgsql import Role, Step
from gmonk.analysis.query import Query
from gmonk.analysis.routine import ANY_KIND, Routine, Slice
from gmonk.analysis.row_uses import Use, merged, row_uses
from gmonk.analysis.survey import EVERYTHING, Read
from gmonk.kinds import DELETE, INSERT, UPDATE
from gmonk.sqlparse.expression import WHOLE_ROW, build
from gmonk.sqlparse.parser import Tree, names

_BEFORE, _INSTEAD = 2, 64
_EVENTS: dict[str, int] = {INSERT: 4, DELETE: 8, UPDATE: 16}
_ALL = frozenset([WHOLE_ROW])
_picked = re.compile(r"""[-#]>>?\s*(?:'(\w+)')?|\)\."?(\w+)""").findall  # row ->> 'key', and (row).field


@dataclass
class Firing:
    """What one trigger may do when it fires. WHOLE_ROW stands for every column."""

    name: str
    assigns: dict[str, frozenset[str]] = field(default_factory=dict)  # each with the columns that it is computed from
    uses: dict[str, Use] = field(default_factory=dict)  # for anything but those assignments
    acts: bool = False  # it may do more than assign: write, raise, or skip the row
    hands_on_row: bool = False  # whole, as to an audit log
    reads: Sequence[Read] = ()
    vetoes: Sequence[Read] = ()  # those that may decide whether it raises
    writes: frozenset[str] = frozenset()  # the kinds of change that it may make to other rows
    rereads: Sequence[Read] = ()  # by the statements that make those
    is_raising_constraint: bool = False
    definition: str = ""  # its condition, its arguments and its function's body
    unlinks: Sequence[str] = ()  # the columns whose large objects it may remove


class Trigger(NamedTuple):
    function: int
    query: Query
    body: Tree  # of its CREATE TRIGGER

    def fires(self, kind: str) -> bool:
        return bool(self.body.get("events", 0) & _EVENTS[kind])

    @property
    def is_before(self) -> bool:
        return bool(self.body.get("timing") == _BEFORE)

    @property
    def is_instead(self) -> bool:
        return bool(self.body.get("timing") == _INSTEAD)


@on_failure(lambda *_: None)
def triggers_in(code: Code, definitions: Iterable[tuple[int, str]]) -> list[Trigger] | None:
    """None if one cannot be read."""
    queries = [(function, code.query(text)) for function, text in definitions]
    found = [Trigger(function, query, query.tree["CreateTrigStmt"]) for function, query in queries if query.tree]
    return found if len(found) == len(queries) else None


class Attached:
    """All that takes part in a write to one table besides the statement."""

    def __init__(self, code: Code, table: TableName | None) -> None:
        relations = code.attached(table) if table else []
        self._code, self.table = code, table
        self.triggers = triggers_in(code, (each for relation in relations for each in relation.triggers))
        if any(relation.is_unknown for relation in relations):
            self.triggers = None
        self.generated_from = code.generated_from(table) if table else {}
        self.cascades = [columns for relation in relations for columns in relation.cascades]
        self._policies = [f"SELECT {test}" for relation in relations for test in relation.policies]

    def columns_read(self, reads: Iterable[Read]) -> frozenset[str]:
        return self._code.columns_read(self.table, reads) if self.table else frozenset()

    @property
    def has_before_statement_trigger(self) -> bool:
        return self.triggers is None or any(each.is_before and not each.body.get("row") for each in self.triggers)

    @property
    @on_failure(lambda _: _ALL)
    def tested_by_policies(self) -> frozenset[str]:
        policies = [self._code.query(text) for text in self._policies]
        named = {name[-1] for policy in policies for name in policy.names}
        return self.columns_read(read for policy in policies for read in policy.reads()) | named

    def firings(self, kind: str, assigned: Set[str] | None = None, columns: Set[str] = frozenset()) -> list[Firing]:
        """For a statement that assigns these of the table's stored columns; None if that is not known."""
        key = "firings", self, kind, assigned if assigned is None else frozenset(assigned), frozenset(columns)
        return self._code.remember(key, lambda: self._firings(kind, assigned, columns))

    @on_failure(lambda *_: _of_unknown_triggers())
    def _firings(self, kind: str, assigned: Set[str] | None, columns: Set[str]) -> list[Firing]:
        if self.triggers is None:
            return _of_unknown_triggers()
        triggers = [trigger for trigger in self.triggers if trigger.fires(kind) and _is_watching(trigger, assigned)]
        found = list(self._each(triggers, kind, assigned, frozenset()))
        changing = {name for firing in found for name in firing.assigns} | (_ALL if assigned is None else assigned)
        if kind != UPDATE or WHOLE_ROW in changing:
            return found
        return list(self._each(triggers, kind, assigned, frozenset(columns - changing)))

    def _each(
        self, triggers: list[Trigger], kind: str, assigned: Set[str] | None, unchanged: frozenset[str]
    ) -> Iterator[Firing]:
        for trigger in triggers:
            row, when = bool(trigger.body.get("row")), trigger.body.get("whenClause")
            facts = FiringFacts(kind, row, trigger.is_before, unchanged)
            if not when or verdict(when, trigger.query.literals, facts) is not False:
                firing, function = _firing(self._code, trigger, facts, assigned), self._code.function(trigger.function)
                firing.definition = trigger.query.text.partition(" FOR EACH ")[2] + (
                    function.source if function else ""
                )
                yield _tested(firing, when)


def attached_to(code: Code, relation: int) -> Attached:
    return code.remember(("attached", relation), lambda: Attached(code, code.table(relation)))


def may_replace_write(code: Code, routine: Routine) -> bool:
    """Whether a trigger function runs INSTEAD OF a write, or BEFORE one that it may skip."""

    def find() -> bool:
        own = triggers_in(code, (each for each in code.triggers() if code.function(each[0]) == routine.function))
        skips = any(step.role is Role.RETURN and _returned(query) == "null" for step, query in routine.queries.items())
        return any(each.is_instead or (skips and each.is_before and each.body.get("row")) for each in own or ())

    return code.remember(("replaces", routine.function), find)


def _is_watching(trigger: Trigger, assigned: Set[str] | None) -> bool:
    watched = names(trigger.body.get("columns", []))
    return not watched or assigned is None or not assigned.isdisjoint(watched)


def _tested(firing: Firing, when: Tree | None) -> Firing:
    """With what its WHEN clause reads."""
    uses = {name: use for name, use in row_uses(when).items() if name != WHOLE_ROW or use is Use.VALUE}
    values = {name for name, use in uses.items() if use is Use.VALUE}
    firing.assigns = {name: inputs | values for name, inputs in firing.assigns.items()}
    if firing.acts:
        firing.uses = merged([firing.uses, uses])
    return firing


def _firing(code: Code, trigger: Trigger, facts: FiringFacts, assigned: Set[str] | None) -> Firing:
    name, function = trigger.body["trigname"], code.function(trigger.function)
    if function is None or function.language in ("c", "internal"):
        arguments = [
            build({"A_Const": {"sval": each["String"]}}).text(trigger.query.literals) or ""
            for each in trigger.body.get("args", [])
        ]
        symbol = function.source if function else names(trigger.body["funcname"])[-1]
        if known := _compiled(name, symbol, arguments, assigned):
            return known
    elif (routine := code.routine(function)).steps is not None:
        return _interpreted(trigger, routine, facts)
    return _unreadable(name, facts.is_before and facts.is_row, bool(trigger.body.get("isconstraint")))


def _of_unknown_triggers() -> list[Firing]:
    return [_unreadable("of unknown definition", may_assign=True, is_constraint=False)]


def _unreadable(name: str, may_assign: bool, is_constraint: bool) -> Firing:
    assigns = {WHOLE_ROW: _ALL} if may_assign else {}
    return Firing(
        name,
        assigns,
        {WHOLE_ROW: Use.VALUE},
        reads=[EVERYTHING],
        acts=True,
        writes=ANY_KIND,
        is_raising_constraint=is_constraint,
    )


def _compiled(name: str, symbol: str, arguments: list[str], assigned: Set[str] | None) -> Firing | None:
    """The C triggers that PostgreSQL and contrib ship."""
    match symbol, arguments:
        case "tsvector_update_trigger" | "tsvector_update_trigger_column", [vector, configuration, *texts]:
            idle = assigned is not None and assigned.isdisjoint(texts)  # it recomputes only when it has to
            return Firing(name, {} if idle else {vector: frozenset([configuration, *texts])})
        case "moddatetime" | "insert_username", [column]:
            return Firing(name, {column: frozenset()})
        case "autoinc", _:
            return Firing(name, {column: frozenset([column]) for column in arguments[::2]})
        case "lo_manage", [column]:
            return Firing(name, uses={column: Use.COMPARISON}, unlinks=[column])
        case "check_primary_key" | "check_foreign_key", _:
            tables = [Read(None, word, frozenset(arguments)) for word in arguments]
            return Firing(name, uses=dict.fromkeys(arguments, Use.VALUE), acts=True, vetoes=tables)
        case "suppress_redundant_updates_trigger" | "triggered_change_notification", _:
            return Firing(name)
    return None


def _interpreted(trigger: Trigger, routine: Routine, facts: FiringFacts) -> Firing:
    queries, decides_row = routine.queries, facts.is_before and facts.is_row
    steps = reachable(queries, facts)
    transitions = {each["TriggerTransition"]["name"] for each in trigger.body.get("transitionRels", [])}

    def leading_to(ends: list[Step]) -> Slice:
        return routine.slice(ends, set(steps))

    def uses(ends: list[Step], also: Slice | None = None) -> dict[str, Use]:
        found = [*ends, *leading_to(ends), *(also or ())]
        reads = (read for step in found for read in queries[step].table_reads() if read.table in transitions)
        columns = [dict.fromkeys(_ALL if read.columns is None else read.columns, Use.VALUE) for read in reads]
        return merged([*columns, *(row_uses(queries[step].tree) for step in found)])

    returned = {step: _returned(queries[step]) for step in steps if step.role is Role.RETURN and decides_row}
    assigning = {step: [(*name, WHOLE_ROW)[1] for name in step.into if name[0] == "new"] for step in steps}
    assigning = {step: columns for step, columns in assigning.items() if columns and decides_row}
    assigning |= {step: [WHOLE_ROW] for step, what in returned.items() if what == "other"}
    skipping = [step for step, what in returned.items() if what == "null" or (what == "old" and facts.kind == UPDATE)]
    writing = [step for step in steps if routine.kinds_of(step)]
    altering = [step for step in writing if routine.kinds_of(step) - {INSERT}]
    raising = [step for step in steps if routine.may_raise(step)]

    firing = Firing(trigger.body["trigname"], acts=bool(writing or raising or skipping))
    firing.writes = frozenset[str]().union(*map(routine.kinds_of, writing))
    firing.rereads = [read for step in writing for read in queries[step].table_reads()]
    for step, columns in assigning.items():
        inputs = {name for name, use in uses([step]).items() if use is not Use.COMPARISON}
        firing.assigns |= {column: firing.assigns.get(column, frozenset()) | inputs for column in columns}
    # Only an insert can pass the whole row on without acting on it.
    handed = uses(writing)
    firing.hands_on_row = handed.pop(WHOLE_ROW, None) is Use.VALUE
    if firing.hands_on_row:
        handed |= dict.fromkeys(
            _picked_from_row(routine, [*writing, *leading_to(writing)], bool(transitions)), Use.VALUE
        )
    firing.uses = merged([handed, uses(altering + raising, leading_to(skipping))])
    # A statement that writes rows has a marker and reads of its own.
    computing = dict.fromkeys((step for step in (*assigning, *writing, *raising) if not queries[step].kinds), True)
    firing.reads = routine.sliced_reads(leading_to([*assigning, *writing, *raising, *skipping]) | computing)
    firing.vetoes = routine.deciding_among(steps, "") + routine.sliced_reads(leading_to(skipping))
    firing.is_raising_constraint = bool(trigger.body.get("isconstraint") and raising)
    firing.unlinks = list(uses([step for step in steps if "lo_unlink" in step.sql.lower()]))
    return firing


def _picked_from_row(routine: Routine, steps: Iterable[Step], bare_names: bool, depth: int = 0) -> Iterator[str]:
    """The columns that these steps, or the functions that they call, may take out of a copy of the whole row."""
    for step in steps:
        named = (name for name in routine.queries[step].names if bare_names or len(name) > 1)
        yield from (name[-1] for name in named if name[-1] != WHOLE_ROW and name[0] not in ("new", "old"))
        yield from (key or field for key, field in _picked(step.sql) if key or field)
        if any(picked == ("", "") for test, _ in step.branches for picked in _picked(test.sql)):
            yield WHOLE_ROW  # it tests a key that is not spelled out
        for called in routine.called(step) if depth < 8 else ():
            yield from _picked_from_row(called, called.queries, False, depth + 1)


def _returned(query: Query) -> str:
    """What a trigger function returns: new, old, null or other."""
    if query.tree is None or any(name not in (("new",), ("old",), ("tg_op",)) for name in query.names) or query.calls:
        return "other"
    if any(word in query.text.lower() for word in ("populate", "#=", "row")):
        return "other"
    return "new" if ("new",) in query.names else "old" if query.names else "null"
