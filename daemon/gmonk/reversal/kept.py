"""The later writes that stay on one row, collected during the walk through its history. No I/O."""

from copy import copy

from gmonk.analysis import UNWRITTEN
from gmonk.journal.layouts import BOOKKEEPING, Layout
from gmonk.journal.reader import Change
from gmonk.kinds import ALREADY_BACK, FORCED, NO_WRITE
from gmonk.ops import Cell, Conflict, Op, Readers, Write, assignment


class KeptWrites:
    """Each write is known by its position, its *tag*. With `by_value`, repeated values and reads are left out."""

    __slots__ = ("_by_value", "_cancelled", "_cells", "_layout", "_original", "_readers", "_updates", "whole")

    def __init__(self, layout: Layout, by_value: bool) -> None:
        self._layout, self._by_value = layout, by_value
        self._cells: dict[int, Cell] = {}
        self.whole: dict[int, str] = {}  # the kinds of the inserts and deletes
        # Most columns are never asked about, so each one's readers catch up with this list only when they are.
        self._updates: list[tuple[Change, list[Write]] | int] = []  # a number is the tag of a cancelled undo
        self._cancelled: set[int] = set()
        self._readers: dict[int, tuple[Readers, int]] = {}
        self._original: KeptWrites | None = None  # of a trial

    def keep(self, change: Change) -> None:
        if change.before is None or change.after is None:
            if change.kind != NO_WRITE or change.codes == ALREADY_BACK:
                self.whole[change.pos] = change.kind
            return
        writes = change.writes()
        if not self._by_value:
            self._updates.append((change, writes))
        elif change.undoes is None:
            writes = [write.by_value() for write in writes if write.before != write.after]
        for write in writes:
            self._cell(write.index).keep(change.pos, write)

    def keep_assignment(self, tag: int, index: int, value: str | None) -> None:
        """Keep an assignment that the journal has no images of, such as a rewrite of the column."""
        unlike = "" if value is None else None
        self._cell(index).keep(tag, assignment(index, self._layout.columns[index], unlike, value))

    def cancel(self, undo: Change) -> None:
        """A write and its undo vanish, except for what the undo forced."""
        codes = undo.codes or ""
        if undo.before is None or undo.after is None:
            if codes != FORCED:
                self.whole.pop(undo.pos, None)
            return
        self._updates.append(undo.pos)
        self._cancelled.add(undo.pos)
        for index, code in enumerate(codes):
            if code not in (UNWRITTEN, FORCED):
                self._cell(index).cancel(undo.pos)

    def _cell(self, index: int) -> Cell:
        cell = self._cells.get(index)
        if cell is None:
            cell = self._cells[index] = Cell()
        return cell

    def on(self, index: int) -> Cell | None:
        """The writes to one cell, if there are any."""
        return self._cells.get(index) or None

    def columns(self) -> tuple[int, ...]:
        """Those that were written, apart from bookkeeping."""
        declared = self._layout.declared
        return tuple(index for index, cell in self._cells.items() if cell and declared[index] not in BOOKKEEPING)

    def upsert(self) -> int | None:
        """The tag of a kept update that would have inserted the row, had it not been there."""
        changes = (update[0] for update in self._updates if not isinstance(update, int) and not update[0].negated)
        return next((c.pos for c in changes if any(t.inserts_otherwise for t, _ in c.statement.shape.candidates)), None)

    def without(self, write: Write, current: str | None) -> str | Conflict | None:
        """The cell's value once this write is taken out from under the kept ones."""
        cell = self.on(write.index)
        value = write.before if cell is None else cell.undo(write, current)
        if isinstance(value, Conflict) or not self._updates or write.before == write.after:
            return value
        return self._readers_of(write.index).undo(write, current, value, cell is None) or value

    def _readers_of(self, index: int) -> Readers:
        if self._original and index not in self._readers:
            self._readers[index] = copy(self._original._readers_of(index)), len(self._updates)
        readers, done = self._readers.get(index) or (Readers(self._layout.columns[index]), 0)
        for update in self._updates[done:]:
            if isinstance(update, int):
                readers.cancel(update)
                continue
            change, writes = update
            own = next((write for write in writes if write.index == index), None)
            guard = own.guard if own else change.guard(index)
            if change.undoes is not None and not change.negated:
                # A redo vanishes with the undo that it takes back, so its value must not hide the newer readers.
                is_plain_set = own and own.op is Op.SET and guard is None
                if change.pos in self._cancelled or is_plain_set:
                    continue
            if own or guard:
                readers.keep(change.pos, (change.before or [])[index], guard, own)
        self._readers[index] = readers, len(self._updates)
        return readers

    def trial(self) -> "KeptWrites":
        """A copy to take writes out of, which leaves this as it is. Nothing may be kept in the copy."""
        other = KeptWrites(self._layout, self._by_value)
        other.whole, other._updates, other._cancelled, other._original = (
            self.whole,
            self._updates,
            self._cancelled,
            self,
        )
        other._cells = {index: cell.trial() for index, cell in self._cells.items()}
        return other
