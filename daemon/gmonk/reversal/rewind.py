"""Undoing the selected actions newest first, alternating between row changes and schema changes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

import psycopg

from gmonk.journal.actions import Action
from gmonk.journal.reader import PENDING
from gmonk.journal.spans import Span, multirange
from gmonk.reversal import across_rows, sample
from gmonk.reversal.conflicts import Obstacle, worst
from gmonk.reversal.context import CONTENDED, Context
from gmonk.reversal.loading import Loading
from gmonk.reversal.locking import JournalBehind
from gmonk.reversal.model import Mode, Overwrite, RowWrite, Status
from gmonk.reversal.open_table import Assumed
from gmonk.reversal.schema_steps import SchemaSteps
from gmonk.reversal.script.gather import table_writes
from gmonk.reversal.script.rows import TableWrites
from gmonk.reversal.segment import Decisions, RepairRules, Segment
from gmonk.reversal.spill import LargeActionStays
from gmonk.reversal.steps import Choice
from gmonk.reversal.table import MustStage, size
from gmonk.reversal.worklist import SchemaStep, Worklist, behind_gaps, behind_rewritten_keys, virtual_tables
from gmonk.spool import Spool


class StartAgain(Exception):
    """A write was refused, or an action has turned out to stay that is large or of which a part is already undone."""


@dataclass
class Known:
    """What earlier passes of this reversal have learnt, and need not find out again."""

    staying: dict[int, Obstacle]
    thorough: bool
    final: bool  # it applies, and nothing follows its one segment
    must_stage: bool = False
    rules: RepairRules = field(default_factory=RepairRules)
    incomplete: dict[int, Obstacle] = field(default_factory=dict)  # under --partial: a part is left out from the start
    names: dict[int, str] = field(default_factory=dict)  # of the selected actions, oldest first
    relative: set[int] = field(default_factory=set)  # the actions with relative ops
    lasting: set[int] = field(default_factory=set)  # the schema steps whose enum labels stay, as their type does
    # The actions blamed for a constraint in a pass that was cut short, and `staying` as it was before that pass.
    hasty_blame: tuple[set[int], dict[int, Obstacle]] | None = None
    walks_locked: bool = False  # as in Choice


@dataclass
class Rewound(Decisions):
    overwritten: Spool[Overwrite] = field(default_factory=Spool)
    writes: list[RowWrite] = field(default_factory=list)
    write_count: int = 0
    restored: int = 0  # saved rows
    table_writes: list[TableWrites] = field(default_factory=list)  # this and the next for a script
    ddl: list[tuple[int, list[str]]] = field(default_factory=list)
    unselected: list[Action] = field(default_factory=list)  # others that a repair has to name
    treatments: dict[int, str] = field(default_factory=dict)


class Rewind:
    """One pass over the selected actions.

    With an undo log, it writes as it goes. Without, it is a preview, and a table that a schema change would first alter
    is *virtual*: its rows come from the journal alone.
    """

    def __init__(self, context: Context, worklist: Worklist, known: Known) -> None:
        self._context, self._worklist, self._selected, self._known = context, worklist, worklist.selected, known
        self._begun: set[int] = set()
        self.result = Rewound(obstacles=dict(known.incomplete), incomplete=set(known.incomplete))
        self._schema_steps = SchemaSteps(context, known.names, self.result.obstacles, known.lasting)
        self._stay(dict(known.staying))

    def run(self) -> Rewound:
        before = PENDING
        if self._context.log and self._worklist.schema:
            # Once a definition is restored, the catalog differs from the journal, as after DDL that no hook saw.
            self._context.journal.timeline.code(None)
            self._judge_ahead()
        for step in reversed(self._worklist.schema):
            if step.action not in self.result.staying:
                if self._context.log:
                    self._rows(self._worklist.between(step.pos, before, self.result.staying))
                    before = step.pos
                self._schema(step)
        if lasting := self._schema_steps.with_lasting_labels():
            self._known.lasting |= lasting
            raise StartAgain
        if self._worklist.schema and not self._context.log:
            self._context.catch_up()  # a table may have been altered between the snapshot and its lock
        if self._schema_steps.assumed:
            self._imagine_rows()
        else:
            try:
                self._rows(self._worklist.between(0, before, self.result.staying))
            except MustStage:
                self._known.must_stage = True
                raise StartAgain from None
        if self._context.log and self._known.rules.locked and self._lock_tables():
            self._context.catch_up()
        self._schema_steps.finish(rows_changed=bool(self._worklist.spans))
        return self.result

    def _undone(self) -> str:
        return multirange(span for span in self._selected if span.action not in self.result.staying)

    def _judge_ahead(self) -> None:
        """Before any lock, read the writes since each schema change as a preview does, to leave only the newest."""
        last = self._context.catch_up()
        going: list[int] = []
        for step in reversed(self._worklist.schema):
            if step.action not in self.result.staying:
                if obstacle := self._schema_steps.judge_ahead(step, going, self._undone(), last):
                    self._stay({step.action: obstacle})
                else:
                    going.append(step.id)

    def _imagine_rows(self) -> None:
        """Preview the row changes. A virtual table goes back one schema change at a time, as if all newer changes were
        undone.
        """
        worklist, staying = self._worklist, self.result.staying
        count, virtual = len(staying), virtual_tables(self._context.conn, worklist, self._schema_steps.assumed)
        steps = list(self._schema_steps.assumed)
        bounds = [PENDING, *(step.pos for step in steps), 0]
        for done, (before, after) in enumerate(pairwise(bounds)):
            if spans := {r: own for r, own in worklist.between(after, before, staying).items() if r in virtual}:
                later = worklist.between(before, PENDING, staying)
                self._rows(spans, {r: Assumed([step.id for step in steps[:done]], later.get(r, [])) for r in spans})
        self._rows({r: own for r, own in worklist.between(0, PENDING, staying).items() if r not in virtual})
        if len(staying) == count:
            self._check_constraints(
                {r: own for r, own in worklist.between(0, PENDING, staying).items() if r in virtual}
            )
        if len(staying) > count:  # the schema changes were judged as if those rows would go
            raise StartAgain

    def _check_constraints(self, spans: dict[int, list[Span]]) -> None:
        """Stage the virtual tables' undo on their live rows, to check the constraints that will remain."""
        if spans:
            loading = Loading(self._context, spans, {}, self._worklist.columns)
            loading.find_rows(False, self._choice)
            segment = Segment(self._context, loading.tables, {}, self._choice, None, self._schema_steps.assumed_ids)
            segment.decide(thorough=True)
            self._stay(segment.held_by_constraints())

    def _choice(self) -> Choice:
        request = self._context.request
        options = request.force, request.partial, request.by_value, self._known.relative, self._worklist.columns
        return Choice(*options, staying=set(self.result.staying), walks_locked=self._known.walks_locked)

    def _lock_tables(self, relations: Collection[int] = (), schema_changes: Collection[int] = ()) -> bool:
        """The first call takes the table locks of the whole pass. Returns whether a barrier has to follow."""
        locks, staying = self._context.locks, self.result.staying
        if not locks.begun:
            later = self._worklist.between(0, PENDING, staying)
            for relation in later.keys() - relations:
                locks.escalate(relation, size(later[relation]), False)
            relations = later.keys()
            schema_changes = [step.id for step in self._worklist.schema if step.action not in staying]
        return locks.take(relations, schema_changes, self._known.rules.locked)

    def _note(self, obstacles: dict[int, Obstacle]) -> None:
        """Add these to the conflicts that the same actions have in other segments and schema changes."""
        known = self.result.obstacles
        known |= worst([*obstacles.items(), *((action, known[action]) for action in obstacles if action in known)])

    def _stay(self, obstacles: dict[int, Obstacle]) -> None:
        obstacles = self._built_on(obstacles) | obstacles
        self._known.staying |= obstacles
        self.result.obstacles |= obstacles
        self.result.staying.update(obstacles)
        if self._begun & obstacles.keys():
            raise StartAgain

    def _built_on(self, staying: Mapping[int, Obstacle]) -> dict[int, Obstacle]:
        """While a run's TRUNCATE or schema change stays, so do its later actions. Undoing only those would do harm."""
        request, names = self._context.request, self._known.names
        step = next((step for step in self._worklist.schema if step.action in staying), None)
        if step is None or request.partial or request.selection or request.selects_dependents:
            return {}
        why = (
            f"It was built on the {'TRUNCATE' if step.op == 'truncate' else 'schema change'} of {names[step.action]}, "
            "which stays. To undo it all the same, select it with --seq, or use --partial"
        )
        held = Obstacle(staying[step.action].status, why, staying[step.action].kind, conflicts=0)
        return {action: held for action in names if action > step.action and action not in self._known.staying}

    def _rows(self, spans: dict[int, list[Span]], virtual: Mapping[int, Assumed] | None = None) -> None:
        context, result, known = self._context, self.result, self._known
        if not spans:
            return
        direct = known.final and not known.thorough and not known.must_stage
        loading = Loading(context, spans, virtual or {}, self._worklist.columns, spills=known.rules.orphans is None)
        if context.log:
            if not context.locks.begun and (large := loading.plan_ahead(self._choice)):
                self._stay(large)
                raise StartAgain
            if self._lock_tables(spans):
                loading.catch_up()
        loading.find_rows(direct, self._choice)
        segment = Segment(
            context,
            loading.tables,
            loading.untrusted,
            self._choice,
            known.rules.orphans,
            self._schema_steps.assumed_ids,
        )
        self._leave_out_rewritten_keys(segment)
        self._stay(behind_gaps(context.journal.conn, Worklist(spans), min(own[0].first for own in spans.values())))
        outcome = self._decide(segment)
        self._stay({action: outcome.obstacles[action] for action in outcome.staying - result.staying})
        self._check_across_rows(spans)
        self._note({action: each for action, each in outcome.obstacles.items() if action not in result.staying})
        result.effective |= outcome.effective
        result.incomplete |= outcome.incomplete
        self._begun |= {span.action for own in spans.values() for span in own} - result.staying
        self._describe(segment)
        if context.request.writes_script:
            result.table_writes += table_writes(context, segment.tables, virtual or ())
        if context.log and not (context.request.whole and result.staying):
            try:
                segment.write(outcome, deferred=known.final)
            except CONTENDED:
                raise
            except JournalBehind:  # a staged write waits for the daemon before its work, and not after
                known.must_stage = True
                raise
            except psycopg.DatabaseError as error:  # a user's function in a check or an index can raise any code
                if self._known.thorough or context.conn.broken or isinstance(error, psycopg.errors.QueryCanceled):
                    raise
                self._known.thorough = True
                raise StartAgain from None

    def _decide(self, segment: Segment) -> Decisions:
        known = self._known
        try:
            outcome = segment.decide(known.thorough)
        except LargeActionStays:
            if segment.ever_blamed and not known.hasty_blame:
                known.hasty_blame = segment.ever_blamed, dict(known.staying)
            self._reconsider_blame(segment)
            self._stay(segment.staying_so_far())
            raise StartAgain from None
        self._reconsider_blame(segment)
        return outcome

    def _reconsider_blame(self, segment: Segment) -> None:
        """Of several actions that are blamed for constraints, one may be enough. Only a pass with them all can tell."""
        known = self._known
        if known.hasty_blame and len(known.hasty_blame[0] | segment.ever_blamed) > 1:
            known.staying, known.hasty_blame, known.walks_locked = known.hasty_blame[1], None, True
            raise StartAgain

    def _leave_out_rewritten_keys(self, segment: Segment) -> None:
        lost = {relation: found for relation, t in segment.tables.items() if (found := behind_rewritten_keys([t]))}
        for relation, obstacles in lost.items():
            if self._context.request.partial:
                self._worklist.leave_out(relation, obstacles)
                self._known.incomplete |= obstacles
            else:
                self._stay(obstacles)
        if lost and self._context.request.partial:
            raise StartAgain

    def _check_across_rows(self, spans: dict[int, list[Span]]) -> None:
        """Call once the rows are locked and the journal has caught up with them."""
        request = self._context.request
        going = {span.action for span in self._selected} - self.result.staying
        schema_changes = [step.id for step in self._worklist.schema if step.action in going]
        found = across_rows.obstacles(self._context.journal, spans, going, request.by_value, schema_changes)
        self._note(found)
        if staying := {a: o for a, o in found.items() if o.status is Status.BLOCKED or not request.force}:
            self._known.staying |= staying
            raise StartAgain

    def _describe(self, segment: Segment) -> None:
        request, result = self._context.request, self.result
        for table in segment.tables.values():
            if request.force:
                result.overwritten.extend(each for action, each in table.overwrites() if action not in result.staying)
            if request.mode is Mode.DRY_RUN or request.lists_writes:
                count, writes = table.writes(result.staying, sample.share(result.writes, request.most_writes))
                result.write_count += count
                result.writes = sample.spread([*result.writes, *writes], request.most_writes)

    def _schema(self, step: SchemaStep) -> None:
        context, result = self._context, self.result
        if step.action in result.staying:
            return
        if context.log and (self._lock_tables(schema_changes=[step.id]) or not context.locks.exclusive):
            context.catch_up()
        outcome = self._schema_steps.undo(step, self._undone())
        if outcome.obstacle and not (outcome.goes or context.request.partial):
            self._stay({step.action: outcome.obstacle})
        elif outcome.obstacle:
            self._note({step.action: outcome.obstacle})
            result.incomplete.update([] if outcome.whole else [step.action])
        if outcome.goes:
            if context.request.writes_script:
                what = "TRUNCATE" if step.op == "truncate" else "schema change"
                result.ddl.append((step.pos, [f"-- Undo a {what} of {self._known.names[step.action]}."]))
                result.ddl.append((step.pos, outcome.statements))
            result.restored += outcome.restored
            result.overwritten.extend(map(Overwrite._make, outcome.overwritten))
            self._begun.add(step.action)
            result.effective.add(step.action)
