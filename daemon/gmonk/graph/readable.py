"""A table's marks as a statement that reads the table would meet them. No I/O."""

from collections.abc import Collection, Iterator
from functools import partial

from gmonk.graph.cells import RowMarks
from gmonk.graph.marks import WHOLE, Fate, Hit, Mark, Marks
from gmonk.graph.model import Clue, Kind
from gmonk.graph.values import Value, ValueOf, value_of
from gmonk.journal.images import Row
from gmonk.journal.layouts import Layout

_WORDS = ", which it wrote"


class _Index:
    """Marks by what their rows hold in some columns, then by the column written."""

    def __init__(self, pins: tuple[int, ...], of: ValueOf) -> None:
        self.pins, self.of = pins, of
        self.entries: dict[Value, dict[int, Marks]] = {}

    def former(self, mark: Mark) -> Value | None:
        """The value under which a reader would have found the row, had the mark's write not moved it."""
        return self.of(mark.before) if mark.column == WHOLE or mark.column in self.pins else None

    def file(self, mark: Mark) -> None:
        for value in {self.of(mark.now), self.former(mark)}:
            if value is not None:
                self.entries.setdefault(value, {}).setdefault(mark.column, Marks()).add(mark)

    def holds(self, value: Value, mark: Mark) -> bool:
        if mark.fate is Fate.VISIBLE and self.of(mark.now) == value:
            return True
        return mark.fate is not Fate.ERASED and self.former(mark) == value


class Readable:
    """An index is built when a statement first narrows by its columns, and kept up from then on."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._indexes: dict[tuple[int, ...], _Index] = {}
        self.marks: list[Mark] = []

    def add(self, mark: Mark) -> None:
        self.marks.append(mark)
        for index in self._indexes.values():
            index.file(mark)

    def move(self, row: RowMarks, now: Row | None) -> None:
        was, row.now = row.now, now
        for index in self._indexes.values():
            if now is not None and index.of(was) != index.of(now):
                for mark in (
                    row.whole,
                    *(m for cell in row.cells.values() if cell.visible for m in cell.visible.take()),
                ):
                    if mark:
                        index.file(mark)

    def hits(self, pins: tuple[int, ...], values: Collection[Value], columns: Collection[int] | None) -> Iterator[Hit]:
        """For a read of these columns (None for all) in the rows that have one of `values` in the columns `pins`."""
        index = self._indexes.get(pins)
        if index is None:
            index = self._indexes[pins] = _Index(pins, value_of(self._layout, pins))
            for mark in self.marks:
                index.file(mark)
        for value in values:
            for column, marks in index.entries.get(value, {}).items():
                if column == WHOLE or columns is None or column in columns:
                    firsts = {mark.action.id: mark for mark in reversed(marks.take(partial(index.holds, value)))}
                    yield from (Hit(Kind.READ, [mark], self.clue("read", mark)) for mark in reversed(firsts.values()))

    def clue(self, verb: str, mark: Mark) -> Clue:
        row = mark.image
        if mark.column != WHOLE:
            return Clue(verb, _WORDS, self._layout, row, (mark.column,))
        if mark.before is None:
            return Clue(verb, ", which it inserted", self._layout, row)
        return Clue(f"{verb} the table without", ", which it removed", self._layout, row)
