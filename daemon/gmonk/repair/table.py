"""Replaying changes on one table's rows during a repair, and staging the result."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gmonk.journal.cancellation import is_partial, standing
from gmonk.journal.images import ABSENT, HIDDEN, Row
from gmonk.journal.naming import place
from gmonk.journal.reader import Change
from gmonk.journal.row_history import image
from gmonk.journal.spans import Span
from gmonk.journal.table_history import TableHistory
from gmonk.kinds import FORCED, NO_WRITE, UPDATE
from gmonk.ops import Conflict, Op, replay
from gmonk.repair.cell_replay import CellReplay, cell_replay_of, logical_position
from gmonk.repair.divergence import REPAIRED, TableDivergence
from gmonk.repair.later_writes import Clash, LaterWrites
from gmonk.reversal.context import Context
from gmonk.reversal.open_table import open_table
from gmonk.reversal.staging import Stage
from gmonk.reversal.undo_log import LogEntry, UndoLog

UNIQUE = """SELECT DISTINCT attname::text FROM gmonk.relation r JOIN pg_index ON indrelid = r.relid, pg_attribute
            WHERE r.id = %s AND (indisunique OR indisexclusion) AND attrelid = indrelid
              AND (attnum = ANY (indkey) OR indexprs IS NOT NULL OR indpred IS NOT NULL)"""


class Unreplayable(Exception):
    """The message says why."""


@dataclass(slots=True)
class Slot:
    tid: str | None
    live: Row | None
    row: Row | None
    change: Change | None = None  # the last one replayed on it


class RepairTable:
    def __init__(
        self, context: Context, relation: int, spans: Sequence[Span], first: int, last: int, undone: Collection[int]
    ) -> None:
        """`spans` are those of the rewound actions, and of the run's other later ones. `undone` are positions."""
        conn, journal = context.conn, context.journal
        opened = open_table(conn, journal, relation, first, lock=True, many=False, assumed=None)
        assert opened.stage
        self.frame, self.layout, self._undone, self._conn = opened.frame, opened.frame.layout, undone, conn
        self._stage = Stage(conn, journal.codec, opened.frame, opened.stage, lock=True)
        self.history = TableHistory(journal, self.layout, spans, first, last)
        if not opened.same_keys:
            self.history.load_everything()
        elif spans:
            self.history.load_contested(all_selected=True)
        self.divergence = TableDivergence(self.layout, lambda key, index: self.later.wrote(key, index))
        self.slots: list[Slot] = []
        self._at: dict[Hashable, list[Slot]] = {}
        self._entries: list[LogEntry] = []
        self._replays: dict[tuple[str, int], CellReplay | None] = {}
        self._replaced: set[str] = set()  # keys at which the repair has put or removed a row

    @cached_property
    def later(self) -> LaterWrites:
        return LaterWrites(filter(self._stays, standing(self.history.in_order())))

    @cached_property
    def _by_key(self) -> dict[str, list[Change]]:
        found = defaultdict(list)
        for change in self.history.in_order():
            for key in {change.key, change.moved or change.key}:
                found[key].append(change)
        return found

    @cached_property
    def unique(self) -> set[str]:
        """The columns by which an insert can conflict."""
        return {name for (name,) in self._conn.execute(UNIQUE, [self.layout.relation])}

    def _stays(self, change: Change) -> bool:
        return change.pos not in self._undone

    def replay_of(self, key: str, index: int) -> CellReplay | None:
        if key in self._replaced or (key, index) not in self.later.writes:
            return None
        if (key, index) not in self._replays:
            self._replays[key, index] = cell_replay_of(self._by_key[key], index, self._stays)
        return self._replays[key, index]

    def follow(self, keys: Collection[str] | None, last: int) -> None:
        """Take in these rows' histories too, or with None, every row's."""
        count = len(self.history.changes)
        self.history.extend(last)
        if keys is None:
            self.history.load_everything()
        else:
            self.history.load(keys)
        if len(self.history.changes) > count:
            self.__dict__.pop("later", None)
            self.__dict__.pop("_by_key", None)

    def fetch(self, changes: Iterable[Change]) -> None:
        """Find the rows that these are about to be replayed on."""
        identify = self.frame.identify
        rows = {identify(row): row for c in changes for row in (c.before, c.after) if row and c.kind != NO_WRITE}
        for key, found in self._stage.look_up(rows.values()).items() if rows else ():
            self._at[key] = [Slot(tid, row, row) for tid, row in found]
            self.slots += self._at[key]

    def replay(self, change: Change) -> Change:
        """The change as it comes out on the repaired row."""
        target, layout = change.statement.target, self.layout
        if change.negated:
            raise Unreplayable("it is itself an undo")
        if any(is_partial(other) and other.undoes == change.pos for other in self._by_key[change.key]):
            raise Unreplayable("some of its columns have been undone")
        if target and target.relation == layout.relation and not set(target.column_ids) <= set(layout.column_ids):
            raise Unreplayable(f"{layout.name} no longer has the columns that it had then")
        here = self._at.setdefault(self.frame.identify(image(change)), [])
        if change.before is None:
            if HIDDEN in image(change):
                raise Unreplayable(f"{place(layout, image(change))} has an excluded column, whose value was not kept")
            if here and self.frame.keyed:  # a later delete could hide that from the check of the net change
                raise Unreplayable(f"it inserted {place(layout, image(change))}, and another row now has that key")
            self.slots.append(slot := Slot(None, None, None))
            after = change.after
        elif here:
            slot = here.pop(0)
            after = None if change.after is None else self._updated(change, slot.row or [])
        else:
            raise Unreplayable(f"its row {place(layout, change.before)} no longer exists")
        codes = change.codes and change.codes.replace(FORCED, Op.SET.code) if change.kind == UPDATE else None
        replayed = replace(change, before=slot.row, after=after, codes=codes)
        slot.row, slot.change = after, change
        if after is not None:
            self._at.setdefault(self.frame.identify(after), []).append(slot)
        self.record(replayed, change.root or change.pos)
        return replayed

    def _updated(self, change: Change, row: Row) -> Row:
        after = row.copy()
        for write in change.writes():
            index = write.index
            if write.after == ABSENT or self.layout.declared[index] in ("lock", "stamp"):  # the rewind has moved those
                continue
            if write.column.bookkeeping and row[index] != write.before:
                continue
            cell = self.replay_of(change.key, index)
            value = cell.put(change, write, row[index]) if cell else replay(write, row[index])
            if isinstance(value, Conflict):
                raise Unreplayable(f"{place(self.layout, row, (index,))} has another value now, and {value.why}")
            after[index] = value
        return after

    def ordered_after(self, changes: Iterable[Change]) -> Iterator[Change]:
        """The later writes to these cells that are better replayed than composed with."""
        for change in changes:
            for write in (write for write in change.writes() if write.form.is_order_sensitive()):
                writes = self.later.writes.get((change.key, write.index), ())
                yield from (later for later, _ in writes if logical_position(later) > logical_position(change))

    def absorb(self, changes: Sequence[Change]) -> Iterator[tuple[Change, Clash]]:
        """Record an override's changes, each at its logical position among the staying writes. Yields any that
        conflict.
        """
        amended: dict[str, Change] = {}
        for made in changes:
            change, earlier = made, amended.pop(made.key, None)
            if made.before is not None and made.after is not None and made.moved is None:
                before = earlier.after if earlier and earlier.after else made.before
                after = [
                    now if old == new else new for now, old, new in zip(before, made.before, made.after, strict=True)
                ]
                for write in made.writes():
                    if cell := self.replay_of(made.key, write.index):
                        value = cell.put(made, write, before[write.index])
                        if isinstance(value, Conflict):
                            yield made, Clash(cell.broken or cell.newest, (write.index,))
                        else:
                            after[write.index] = value
                change = replace(made, before=before, after=after)
                if after != made.after:
                    amended[made.key] = change
            self.divergence.note(REPAIRED, change)
            self.record(change, None)
        self.fetch(amended.values())
        for change in amended.values():
            (slot,) = self._at[self.frame.identify(image(change))]
            slot.row, slot.change = change.after, change

    def upset(self, key: str, present: Row, resulting: Row) -> Iterator[Clash]:
        """The standing writes to a row that might have gone otherwise in the repaired history."""
        for index, value in enumerate(resulting):
            if cell := self.replay_of(key, index):
                last = cell.before(None)
                if cell.broken or (cell.written and last != value):
                    yield Clash(cell.broken or cell.newest, (index,))
            elif value != present[index]:
                yield from self.later.failing_guards(key, index, present, resulting)

    def record(self, change: Change, root: int | None) -> None:
        """Add a replayed change, or an override's, to the undo log. From now on it counts as its action's."""
        owner = change.owner or change.action or 0
        if change.changes_identity:
            self._replaced |= {change.key, change.moved or change.key}
        images = change.before, change.after
        self._entries.append(
            LogEntry(change.statement.id, None, root, owner, owner, False, change.kind, change.codes, *images)
        )

    def stage(self) -> bool:
        """Stage the replayed rows. Returns whether there is anything to write."""
        return self._stage.replace_planned((n, s.tid, s.live, s.row) for n, s in enumerate(self.slots)) > 0

    def finish(self, log: UndoLog) -> None:
        if self._entries:
            log.add(self.layout, self._entries)
        self.slots, self._at, self._entries = [], {}, []
