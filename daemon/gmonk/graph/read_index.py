"""An index of a table's taints, for finding those that a statement's read would have seen. No I/O."""

from collections.abc import Collection, Iterator
from functools import partial

from gmonk.graph.cells import RowTaints
from gmonk.graph.model import EdgeReason, Kind
from gmonk.graph.taint import WHOLE, Match, Taint, Taints, Visibility
from gmonk.graph.values import Value, ValueOf, value_of
from gmonk.journal.images import Row
from gmonk.journal.layouts import Layout

_WORDS = ", which it wrote"


class _Index:
    """Taints by the values that their rows hold in the columns `pins`, and then by the column written."""

    def __init__(self, pins: tuple[int, ...], of: ValueOf) -> None:
        self.pins, self.of = pins, of
        self.entries: dict[Value, dict[int, Taints]] = {}

    def former(self, taint: Taint) -> Value | None:
        """The value under which a reader would have found the row, had the taint's write not moved it."""
        return self.of(taint.before) if taint.column == WHOLE or taint.column in self.pins else None

    def file(self, taint: Taint) -> None:
        for value in {self.of(taint.now), self.former(taint)}:
            if value is not None:
                self.entries.setdefault(value, {}).setdefault(taint.column, Taints()).add(taint)

    def holds(self, value: Value, taint: Taint) -> bool:
        if taint.visibility is Visibility.VISIBLE and self.of(taint.now) == value:
            return True
        return taint.visibility is not Visibility.ERASED and self.former(taint) == value


class ReadIndex:
    """An index is built when a statement first narrows by its columns, and kept up from then on."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._indexes: dict[tuple[int, ...], _Index] = {}
        self.taints: list[Taint] = []

    def add(self, taint: Taint) -> None:
        self.taints.append(taint)
        for index in self._indexes.values():
            index.file(taint)

    def move(self, row: RowTaints, now: Row | None) -> None:
        was, row.now = row.now, now
        for index in self._indexes.values():
            if now is not None and index.of(was) != index.of(now):
                for taint in (
                    row.whole,
                    *(m for cell in row.cells.values() if cell.visible for m in cell.visible.take()),
                ):
                    if taint:
                        index.file(taint)

    def _index(self, pins: tuple[int, ...]) -> _Index:
        index = self._indexes.get(pins)
        if index is None:
            index = self._indexes[pins] = _Index(pins, value_of(self._layout, pins))
            for taint in self.taints:
                index.file(taint)
        return index

    def values(self, pins: tuple[int, ...], columns: Collection[int] | None) -> Iterator[Value]:
        """Those for which `matches` would find something."""
        index = self._index(pins)
        for value, by_column in index.entries.items():
            seen = (taints for column, taints in by_column.items() if _is_read(column, columns))
            if any(index.holds(value, taint) for taints in seen for taint in taints.items):
                yield value

    def matches(
        self, pins: tuple[int, ...], values: Collection[Value], columns: Collection[int] | None
    ) -> Iterator[Match]:
        """For a read of these columns (None for all) in the rows that have one of `values` in the columns `pins`."""
        index = self._index(pins)
        for value in values:
            for column, taints in index.entries.get(value, {}).items():
                if _is_read(column, columns):
                    firsts = {taint.action.id: taint for taint in reversed(taints.take(partial(index.holds, value)))}
                    yield from (
                        Match(Kind.READ, [taint], self.reason("read", taint)) for taint in reversed(firsts.values())
                    )

    def reason(self, verb: str, taint: Taint) -> EdgeReason:
        row = taint.image
        if taint.column != WHOLE:
            return EdgeReason(verb, _WORDS, self._layout, row, (taint.column,))
        if taint.before is None:
            return EdgeReason(verb, ", which it inserted", self._layout, row)
        return EdgeReason(f"{verb} the table without", ", which it removed", self._layout, row)


def _is_read(column: int, columns: Collection[int] | None) -> bool:
    return column == WHOLE or columns is None or column in columns
