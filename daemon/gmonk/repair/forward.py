"""The second half of `rrr`: running the overrides and replaying the later actions, oldest first."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from gmonk.journal.actions import Action
from gmonk.journal.cancellation import standing
from gmonk.journal.images import Row
from gmonk.journal.naming import table_name
from gmonk.journal.reader import Change
from gmonk.journal.row_history import group
from gmonk.journal.spans import Span
from gmonk.journal.statements import Statement
from gmonk.kinds import INSERT, MOVED_OUT, NO_WRITE, UPDATE
from gmonk.repair.cell_replay import logical_position
from gmonk.repair.divergence import RECORDED, REPAIRED
from gmonk.repair.later_writes import Clash
from gmonk.repair.override import OverrideFailed, Overrides
from gmonk.repair.read_validation import ReadValidation, chosen_after, goes_by, read_after, wrote_all_it_named
from gmonk.repair.scope import Repair, ScopeChanged
from gmonk.repair.statement_tables import StatementTables
from gmonk.repair.table import RepairTable, Unreplayable
from gmonk.reversal.conflicts import Obstacle, RowConflict
from gmonk.reversal.context import Context
from gmonk.reversal.model import Mode, Status
from gmonk.reversal.open_table import Untrusted
from gmonk.reversal.rewind import Rewound
from gmonk.reversal.staging import row_write
from gmonk.reversal.worklist import split_at_ddl
from gmonk.reversal.writer import violations, write

UNDONE = "SELECT undoes FROM gmonk.pending WHERE reversal = %s AND undoes IS NOT NULL"
UPSET = "its WHERE clause or its rounding might have gone otherwise after the repair"


class Forward:
    """`actions` are the rewound ones, and all that the repair could affect. Those that cannot be replayed end up in
    `refusals`.
    """

    def __init__(
        self, context: Context, repair: Repair, actions: Sequence[Action], statement_tables: StatementTables
    ) -> None:
        assert context.log
        self._context, self._log, self._repair, self._actions = context, context.log, repair, actions
        self._statement_tables = statement_tables
        self._worklist = split_at_ddl(context.conn, actions)
        self._last = context.catch_up()
        self._overrides = Overrides(context, context.log, repair.rules.locked)
        self._tables: dict[int, RepairTable] = {}
        self._validation = ReadValidation(self._tables, statement_tables.reads)
        self._undone = {pos for (pos,) in context.conn.execute(UNDONE, [context.log.reversal], binary=True)}
        self._statements = context.journal.statements_of([a.id for a in actions if a.id not in repair.overrides])
        self._changes: dict[int, list[Change]] = defaultdict(list)
        self._changed = set(repair.overrides)
        self.refusals: dict[int, Obstacle] = {}
        self.texts: dict[int, str] = {}

    def run(self, result: Rewound) -> None:
        self._load()
        waiting: list[Action] = []
        for action in self._actions:
            if action.id not in self._repair.overrides:
                waiting.append(action)
                continue
            self._replay(waiting)
            for change in self._changes[action.id]:
                self._tables[change.layout.relation].divergence.note(RECORDED, change)
            waiting = []
            if (text := self._repair.overrides[action.id]) is not None and not self.refusals:
                self._override(action, text)
                result.effective.add(action.id)
        self._replay(waiting)
        if not self.refusals:
            self._conclude(result)

    def _table(self, relation: int) -> RepairTable:
        if relation not in self._tables:
            spans, first = self._worklist.spans.get(relation, []), self._actions[0].id
            self._tables[relation] = RepairTable(self._context, relation, spans, first, self._last, self._undone)
        return self._tables[relation]

    def _load(self) -> None:
        """Load each action's changes that stood until the rewind."""
        conn = self._context.conn
        for relation, spans in self._worklist.spans.items():
            try:
                history = self._table(relation).history.in_order()
            except Untrusted as problem:
                self._refuse_all(spans, f"{table_name(conn, relation)} {problem}")
                continue
            stood = {change.pos for change in standing(history)}
            for change in history:
                if (
                    change.action is not None
                    and change.kind != NO_WRITE
                    and (change.pos in self._undone or change.pos in stood)
                ):
                    self._changes[change.action].append(change)
        for changes in self._changes.values():
            changes.sort(key=lambda change: change.pos)
        steps = [Span(step.pos, step.pos, step.action) for step in self._worklist.schema]
        self._refuse_all(steps, "a TRUNCATE or a schema change is never run again")

    def _refuse_all(self, spans: Iterable[Span], why: str) -> None:
        for span in spans:
            if span.action in self._repair.rewound and span.action not in self._repair.overrides:
                self._refuse(span.action, why)

    def _refuse(self, action: int, why: str) -> None:
        self.refusals.setdefault(action, Obstacle(Status.BLOCKED, f"It cannot be replayed with certainty: {why}"))

    def _rewound(self, action: Action) -> list[Change]:
        return [change for change in self._changes[action.id] if change.pos in self._undone]

    def _replay(self, actions: Sequence[Action]) -> None:
        by_table = _by_table(change for action in actions for change in self._rewound(action))
        for relation, changes in by_table.items():
            self._tables[relation].fetch(changes)
        for action in actions:
            if not action.undone and action.id not in self._repair.trusted and (why := self._why_unreplayable(action)):
                self._refuse(action.id, why)
            for change in self._rewound(action):
                self._replay_change(action, change)
        self._write([self._tables[relation] for relation in by_table])

    def _why_unreplayable(self, action: Action) -> str | None:
        repair, changes = self._repair, self._changes[action.id]
        for source in repair.declared.get(action.id, ()):
            if source.id in self._changed:
                return f"it declared that it depends on {source.name}, which the repair changes"
        overridden_before = any(change.statement.id < 0 for change in changes)
        statements = () if overridden_before else self._statements.get(action.id, ())
        in_full = action.id in repair.own or action.id in repair.rewound
        return next(self._validation.of_action(changes, statements, in_full), None)

    def _replay_change(self, action: Action, change: Change) -> None:
        table = self._tables[change.layout.relation]
        table.divergence.note(RECORDED, change)
        if clash := next(table.later.clashes(change), None):
            self._clash(table, action.id, change, clash, "a replay would overwrite that")
        try:
            replayed = table.replay(change)
        except Unreplayable as problem:
            self._refuse(action.id, str(problem))
            self._changed.add(action.id)
            return
        table.divergence.note(REPAIRED, replayed)
        if any(w.after != (replayed.after or [])[w.index] for w in change.writes()):
            self._changed.add(action.id)

    def _clash(self, table: RepairTable, action: int, change: Change, clash: Clash, why: str) -> None:
        finding = RowConflict(Status.DRIFT, change, clash.columns, clash.later, why)
        self.refusals.setdefault(action, Obstacle(Status.DRIFT, (table.layout, finding)))

    def _write(self, tables: Sequence[RepairTable]) -> None:
        conn = self._context.conn
        staged = [] if self.refusals else [table.layout.relation for table in tables if table.stage()]
        for violation in violations(conn, staged, thorough=True, lock=True) if staged else ():
            table = self._tables[violation.relation]
            change = table.slots[violation.row or 0].change
            self._refuse((change and (change.action or change.owner)) or 0, f"in {table.layout.name}, {violation.why}")
        for table in tables:
            table.finish(self._log)
        if not self.refusals:
            write(self._context, staged, {})

    def _override(self, action: Action, text: str) -> None:
        repair = self._repair
        try:
            changes, statements, self.texts[action.seq] = self._overrides.run(action, text)
        except OverrideFailed as failure:
            if failure.by_constraint:  # perhaps on account of what the run wrote later
                altering = {step.action for step in self._worklist.schema}
                repair.widen(other for other in repair.own - altering if other > action.id)
            raise
        self._last = self._context.catch_up()
        by_table = _by_table(changes)
        if unforeseen := by_table.keys() - repair.tables:
            repair.tables |= unforeseen
            if not {a.id for a in self._statement_tables.later_readers(action, unforeseen)} <= {
                a.id for a in self._actions
            }:
                raise ScopeChanged
        for relation, own in by_table.items():
            self._table(relation).follow({key for c in own for key in (c.key, c.moved or c.key)}, self._last)
        clashes = [
            (change, clash, "the override would overwrite that")
            for change in changes
            for clash in self._tables[change.layout.relation].later.clashes(change)
        ]
        clashes += [(c, clash, UPSET) for c in changes for clash in self._tables[c.layout.relation].later.misled(c)]
        chosen, read = self._seen(action, text, statements, changes)
        # A row that someone has deleted would be gone whatever the override made of it.
        seen = read + [change for change in chosen if change.kind == UPDATE or change.codes == MOVED_OUT]
        clashes += [(change, Clash(change, ()), "the override would go by that") for change in seen]
        in_the_way = [change.action for change in chosen] + [clash.later.action for _, clash, _ in clashes]
        in_the_way += [c.action for r, own in by_table.items() for c in self._tables[r].ordered_after(own)]
        if not all(statement.shape.known for statement in statements):  # it may have gone by anything
            unread = (table.later.changes for table in self._tables.values())
            in_the_way += [
                change.action for later in unread for change in later if logical_position(change)[0] > action.last_pos
            ]
        repair.widen(in_the_way)
        for relation, own in by_table.items():
            clashes += [(change, clash, UPSET) for change, clash in self._tables[relation].absorb(own)]
        for change, clash, why in clashes:
            self._clash(self._tables[change.layout.relation], action.id, change, clash, why)
        self._write([self._tables[relation] for relation in by_table])

    def _seen(
        self, action: Action, text: str, statements: Sequence[Statement], written: Sequence[Change]
    ) -> tuple[list[Change], list[Change]]:
        """The later writes that may have made a difference to the rows that an override chose, and to what it read."""
        statement_tables, loaded = self._statement_tables, dict[int, list[Change]]()

        def later(relation: int) -> list[Change]:
            if relation not in loaded:
                loaded[relation] = []
                with suppress(Untrusted):  # nothing is known of its history
                    self._table(relation).follow(None, self._last)
                    loaded[relation] = [
                        c for c in self._tables[relation].later.changes if logical_position(c)[0] > action.last_pos
                    ]
            return loaded[relation]

        reads = statement_tables.reads_of_code(text)
        chosen: list[Change] = []
        for statement in statements:
            reads += statement_tables.reads(statement)
            if not (target := statement.target) or statement.kind == INSERT:
                continue
            own = [change for change in written if change.statement is statement]
            by_key = goes_by(statement) <= {target.names[index] for index in target.key}
            if not (by_key and wrote_all_it_named(statement.shape, own)):
                for relation in statement_tables.targets(statement):
                    chosen += chosen_after(statement, later(relation), _by_table(own).get(relation, []))
        return chosen, [change for relation, read in reads for change in read_after(read, later(relation))]

    def _conclude(self, result: Rewound) -> None:
        """Look at each row's net change: what others wrote must hold with it, and a dry run shows it."""
        request = self._context.request
        result.writes, result.write_count = [], 0
        for table in self._tables.values():
            for history in group(table.history.pending(), table.frame)[0]:
                written = [change for change in history.changes if change.kind != NO_WRITE]
                if not written:
                    continue
                present, last = written[0].before, written[-1]
                if present and history.last and last.undoes is None:
                    for clash in table.upset(written[0].key, present, history.last):
                        self._clash(table, last.owner or 0, last, clash, UPSET)
                if self._repair.rules.orphans and present:
                    self._check_references(table, written, present, history.last)
                if present != history.last:
                    result.write_count += 1
                    if request.mode is Mode.DRY_RUN and len(result.writes) < request.most_writes:
                        result.writes.append(row_write(table.layout, present, history.last))

    def _check_references(self, table: RepairTable, written: list[Change], present: Row, resulting: Row | None) -> None:
        """A row that the rewind took from under its references must be back."""
        for undo in written:
            broken = (self._repair.rules.orphans or {}).get(undo.undoes or 0)
            if broken and (resulting is None or any(present[index] != resulting[index] for index in broken.columns)):
                finding = RowConflict(Status.BLOCKED, undo, tuple(broken.columns), None, broken.why)
                self.refusals.setdefault(undo.owner or 0, Obstacle(Status.BLOCKED, (table.layout, finding)))


def _by_table(changes: Iterable[Change]) -> dict[int, list[Change]]:
    found = defaultdict(list)
    for change in changes:
        found[change.layout.relation].append(change)
    return found
