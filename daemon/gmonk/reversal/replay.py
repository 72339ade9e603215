"""One table in a repair: its history, and the replayed rows on their way back into it."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gmonk.journal.history import Change
from gmonk.journal.images import ABSENT, HIDDEN, Row
from gmonk.ops import Conflict, replay
from gmonk.reversal.contested import History
from gmonk.reversal.divergence import TableDivergence
from gmonk.reversal.frames import open_table
from gmonk.reversal.later import LaterWrites
from gmonk.reversal.ledger import Entry, Ledger
from gmonk.reversal.lines import FORCED, image
from gmonk.reversal.reasons import place
from gmonk.reversal.rows import Context
from gmonk.reversal.spans import Span
from gmonk.reversal.staging import Stage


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
        self, context: Context, relation: int, spans: Sequence[Span], first: int, last: int, rewound: Collection[int]
    ) -> None:
        """`spans` are those of the rewound actions, and of the run's other later ones."""
        conn, journal = context.conn, context.journal
        opened = open_table(conn, journal, relation, first, lock=True, many=False, assumed=None)
        assert opened.stage
        self.frame, self.layout, self._rewound = opened.frame, opened.frame.layout, rewound
        self._stage = Stage(conn, journal.codec, opened.frame, opened.stage, lock=True)
        self.history = History(journal, self.layout, spans, first, last)
        if not opened.same_keys:
            self.history.load_everything()
        elif spans:
            self.history.load_contested(all_selected=True)
        self.divergence = TableDivergence(self.layout, lambda key, index: self.later.wrote(key, index))
        self.slots: list[Slot] = []
        self._at: dict[Hashable, list[Slot]] = {}
        self._entries: list[Entry] = []

    @cached_property
    def later(self) -> LaterWrites:
        return LaterWrites(self.history.in_order(), self._rewound)

    def follow(self, keys: Collection[str], last: int) -> None:
        """Take in these rows' histories too."""
        self.history.extend(last)
        self.history.load(keys)
        self.__dict__.pop("later", None)

    def fetch(self, changes: Iterable[Change]) -> None:
        """Find the rows that these are about to be replayed on."""
        identify = self.frame.identify
        rows = {identify(row): row for c in changes for row in (c.before, c.after) if row and c.kind != "n"}
        for key, found in self._stage.look_up(rows.values()).items() if rows else ():
            self._at[key] = [Slot(tid, row, row) for tid, row in found]
            self.slots += self._at[key]

    def replay(self, change: Change) -> Change:
        """The change as it comes out on the repaired row."""
        target, layout = change.statement.target, self.layout
        if change.negated:
            raise Unreplayable("it is itself an undo")
        if target and target.relation == layout.relation and not set(target.column_ids) <= set(layout.column_ids):
            raise Unreplayable(f"{layout.name} no longer has the columns that it had then")
        here = self._at.setdefault(self.frame.identify(image(change)), [])
        if change.before is None:
            if HIDDEN in image(change):
                raise Unreplayable(f"{place(layout, image(change))} has an excluded column, whose value was not kept")
            self.slots.append(slot := Slot(None, None, None))
            after = change.after
        elif here:
            slot = here.pop(0)
            after = None if change.after is None else self._updated(change, slot.row or [])
        else:
            raise Unreplayable(f"its row {place(layout, change.before)} no longer exists")
        codes = change.codes and change.codes.replace(FORCED, "s") if change.kind == "u" else None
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
            value = replay(write, row[index])
            if isinstance(value, Conflict):
                raise Unreplayable(f"{place(self.layout, row, (index,))} has another value now, and {value.why}")
            after[index] = value
        return after

    def record(self, change: Change, root: int | None) -> None:
        """From now on this stands for its action."""
        owner = change.owner or change.action or 0
        images = change.before, change.after
        self._entries.append(
            Entry(change.statement.id, None, root, owner, owner, False, change.kind, change.codes, *images)
        )

    def stage(self) -> bool:
        """Returns whether there is anything to write."""
        return self._stage.replace_planned((-1 - n, s.tid, s.live, s.row) for n, s in enumerate(self.slots)) > 0

    def finish(self, ledger: Ledger) -> None:
        if self._entries:
            ledger.add(self.layout, self._entries)
        self.slots, self._at, self._entries = [], {}, []
