"""The second half of a repair: going forward again from the rewound state, oldest action first."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gmonk.journal.history import Change
from gmonk.reversal import lines
from gmonk.reversal.divergence import RECORDED, REPAIRED, Divergence, Resolve, seen_by
from gmonk.reversal.frames import Untrusted
from gmonk.reversal.later import Clash
from gmonk.reversal.model import Action, Mode, Status
from gmonk.reversal.override import Overrides
from gmonk.reversal.parts import cut
from gmonk.reversal.replay import RepairTable, Unreplayable
from gmonk.reversal.rewind import Rewound
from gmonk.reversal.rows import Context, Obstacle, table_name, violations
from gmonk.reversal.spans import Span
from gmonk.reversal.staging import row_write
from gmonk.reversal.unwind import Finding

UNDONE = "SELECT undoes FROM gmonk.pending WHERE reversal = %s AND undoes IS NOT NULL"


@dataclass
class Repair:
    """What is to happen to each action, by id."""

    overrides: dict[int, str | None]  # None excludes it
    trusted: set[int]  # the operator vouches that what these did still holds
    rewound: set[int] = field(default_factory=set)
    declared: Mapping[int, Collection[Action]] = field(default_factory=dict)


class Widen(Exception):
    """An override must run beneath these later actions of its run too."""

    def __init__(self, actions: set[int]) -> None:
        self.actions = actions


class Forward:
    """`actions` are the rewound ones and all of the run's after the first repair. Doubts end up in `refusals`."""

    def __init__(self, context: Context, repair: Repair, actions: Sequence[Action], resolve: Resolve) -> None:
        assert context.ledger
        self._context, self._ledger, self._repair, self._actions = context, context.ledger, repair, actions
        self._resolve = resolve
        self._parts = cut(context.conn, actions)
        self._last = context.catch_up()
        self._overrides = Overrides(context, context.ledger)
        self._divergence = Divergence(resolve)
        self._tables: dict[int, RepairTable] = {}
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
                self._divergence.tables[change.layout.relation].note(RECORDED, change)
            waiting = []
            if (text := self._repair.overrides[action.id]) is not None and not self.refusals:
                self._override(action, text)
                result.effective.add(action.id)
        self._replay(waiting)
        if not self.refusals:
            self._conclude(result)

    def _table(self, relation: int) -> RepairTable:
        if relation not in self._tables:
            spans, first = self._parts.spans.get(relation, []), self._actions[0].id
            table = RepairTable(self._context, relation, spans, first, self._last, self._repair.rewound)
            self._tables[relation], self._divergence.tables[relation] = table, table.divergence
        return self._tables[relation]

    def _load(self) -> None:
        """Each action's changes: those that the rewind took back, or for any other action, those that stand."""
        conn, repair = self._context.conn, self._repair
        undone = {pos for (pos,) in conn.execute(UNDONE, [self._ledger.reversal], binary=True)}
        for relation, spans in self._parts.spans.items():
            try:
                history = self._table(relation).history.in_order()
            except Untrusted as problem:
                self._refuse_all(spans, f"{table_name(conn, relation)} {problem}")
                continue
            for change in history:
                if change.pos in undone and change.action is not None and change.kind != "n":
                    self._changes[change.action].append(change)
            for change in lines.standing(history):
                if change.action is not None and change.action not in repair.rewound and change.kind != "n":
                    self._changes[change.action].append(change)
        for changes in self._changes.values():
            changes.sort(key=lambda change: change.pos)
        steps = [Span(step.pos, step.pos, step.action) for step in self._parts.schema]
        self._refuse_all(steps, "a TRUNCATE or a schema change is never run again")

    def _refuse_all(self, spans: Iterable[Span], why: str) -> None:
        for span in spans:
            if span.action in self._repair.rewound and span.action not in self._repair.overrides:
                self._refuse(span.action, why)

    def _refuse(self, action: int, why: str) -> None:
        self.refusals.setdefault(action, Obstacle(Status.BLOCKED, f"It cannot be replayed with certainty: {why}"))

    def _replay(self, actions: Sequence[Action]) -> None:
        repair = self._repair
        by_table: dict[int, list[Change]] = defaultdict(list)
        for action in actions:
            for change in self._changes[action.id] if action.id in repair.rewound else ():
                by_table[change.layout.relation].append(change)
        for relation, changes in by_table.items():
            self._tables[relation].fetch(changes)
        for action in actions:
            if not action.undone and action.id not in repair.trusted and (why := self._doubt(action)):
                self._refuse(action.id, why)
            for change in self._changes[action.id] if action.id in repair.rewound else ():
                self._replay_change(action, change)
        self._write([self._tables[relation] for relation in by_table])

    def _doubt(self, action: Action) -> str | None:
        for source in self._repair.declared.get(action.id, ()):
            if source.id in self._changed:
                return f"it declared that it depends on {source.name}, which the repair changes"
        return next(self._divergence.doubts(self._changes[action.id]), None)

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
        if any(write.after != (replayed.after or [])[write.index] for write in change.writes()):
            self._changed.add(action.id)

    def _clash(self, table: RepairTable, action: int, change: Change, clash: Clash, why: str) -> None:
        finding = Finding(Status.DRIFT, change, clash.columns, clash.later, why)
        self.refusals.setdefault(action, Obstacle(Status.DRIFT, (table.layout, finding)))

    def _write(self, tables: Sequence[RepairTable]) -> None:
        conn = self._context.conn
        staged = [] if self.refusals else [table.layout.relation for table in tables if table.stage()]
        for violation in violations(conn, staged, thorough=True, lock=True) if staged else ():
            table = self._tables[violation.relation]
            change = table.slots[-1 - violation.ref].change
            self._refuse((change and change.action) or 0, f"in {table.layout.name}, {violation.why}")
        for table in tables:
            table.finish(self._ledger)
        if not self.refusals:
            self._ledger.post()
            if staged:
                for_good = self._context.request.mode is Mode.APPLY
                conn.execute("SELECT gmonk.write_staged(%s::integer[], %s)", [staged, for_good])

    def _override(self, action: Action, text: str) -> None:
        changes, statements, self.texts[action.seq] = self._overrides.run(action, text)
        self._last = self._context.catch_up()
        keys: dict[int, set[str]] = defaultdict(set)
        for change in changes:
            keys[change.layout.relation] |= {change.key, change.moved or change.key}
        for relation in keys:
            self._table(relation).follow(keys[relation], self._last)
        standing = [c for table in self._tables.values() for c in table.later.changes if c.pos > action.last_pos]
        beneath: set[int | None] = set()
        for seen in (change for statement in statements for change in seen_by(statement, standing, self._resolve)):
            beneath.add(seen.action)
            self._clash(
                self._tables[seen.layout.relation], action.id, seen, Clash(seen, ()), "the override would go by that"
            )
        for change in changes:
            table = self._tables[change.layout.relation]
            for clash in table.later.clashes(change):
                beneath.add(clash.later.action)
                self._clash(table, action.id, change, clash, "the override would overwrite that")
            table.divergence.note(REPAIRED, change)
            table.record(change, None)
        if wider := {other for other in beneath if other is not None}:
            raise Widen(wider)
        for relation in keys:
            self._tables[relation].finish(self._ledger)
        self._ledger.post()

    def _conclude(self, result: Rewound) -> None:
        """Look at each row's net change: other people's guards must hold with it, and a dry run shows it."""
        request = self._context.request
        result.writes, result.write_count = [], 0
        for table in self._tables.values():
            for line in lines.group(table.history.pending(), table.frame)[0]:
                written = [change for change in line.changes if change.kind != "n"]
                if not written or written[0].before == line.last:
                    continue
                present, last = written[0].before, written[-1]
                if present and line.last and last.undoes is None:
                    for clash in table.later.failing_guards(written[0].key, present, line.last):
                        self._clash(
                            table,
                            last.owner or 0,
                            last,
                            clash,
                            "its WHERE clause might not have passed after the repair",
                        )
                result.write_count += 1
                if request.mode is Mode.DRY_RUN and len(result.writes) < request.most_writes:
                    result.writes.append(row_write(table.layout, present, line.last))
