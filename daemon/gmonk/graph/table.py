"""One table's marks, and the rules by which a row change meets them. No I/O."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from gmonk.analysis import UNWRITTEN
from gmonk.graph.cells import SET, CellMarks, RowMarks
from gmonk.graph.marks import WHOLE, Fate, Hit, Mark, Marks
from gmonk.graph.model import Clue, Kind
from gmonk.graph.readable import Readable
from gmonk.graph.watches import Watch
from gmonk.journal.history import Change
from gmonk.journal.images import ABSENT, Row
from gmonk.journal.layouts import BOOKKEEPING
from gmonk.reversal.lines import FORCED, Frame, Line, image
from gmonk.reversal.model import Action


class OwnUse(NamedTuple):
    """What a statement took from the row that it wrote."""

    chooses_by: frozenset[int]
    inputs: dict[int, frozenset[int]]  # by the column assigned
    by_triggers: frozenset[int]


class Wide(NamedTuple):
    """A schema change's mark on every row: a new table if `column` is WHOLE, else a new or rewritten column."""

    mark: Mark
    column: int
    idle: frozenset[str | None]  # what an insert can leave in the column without having written it
    verb: str


class TableMarks:
    def __init__(self, frame: Frame, watches: list[Watch], own_use: Callable[[Change], OwnUse]) -> None:
        self.frame, self.layout, self.watches, self._own_use = frame, frame.layout, watches, own_use
        self._ignored = {index for index, declared in enumerate(frame.layout.declared) if declared in BOOKKEEPING}
        self._written: dict[str, dict[int, str]] = {}
        self._images: dict[Hashable, Marks] = {}  # with no key, rows cannot be told from their equals
        self._truncated = False
        self.rows: dict[Line, RowMarks] = {}
        self.readable = Readable(frame.layout)
        self.wide: list[Wide] = []

    @property
    def across_rows(self) -> list[Watch]:
        """The watches through which a change can meet marks that the history of its own key does not lead to."""
        by_key = (Kind.UNIQUE, self.layout.key, True)
        return [w for w in self.watches if self._truncated or (w.kind, w.columns, w.plain) != by_key]

    def written(self, change: Change) -> dict[int, str]:
        """An update's op codes by column."""
        if change.before is None or change.after is None:
            return {}
        codes = change.codes = change.codes or change.inference.codes(change.before, change.after)
        found = self._written.get(codes)
        if found is None:
            every = enumerate(codes.replace(FORCED, SET))
            found = self._written[codes] = {
                i: code for i, code in every if code != UNWRITTEN and i not in self._ignored
            }
        return found

    def row_hits(self, change: Change, line: Line) -> list[Hit]:
        """Also moves the row on, as if the change were to stay."""
        hits: list[Hit] = []
        before, layout = change.before, self.layout
        if self._images and before is not None and (equal := self._images.get(self.frame.identify(before))):
            hits.append(Hit(Kind.ROW, equal.take(), Clue("changed", ", the image of a row it wrote", layout, before)))
        row = self.rows.get(line)
        if row is None:
            return hits
        self.readable.move(row, change.after)
        if before is None:
            return hits
        written, verb = self.written(change), "deleted" if change.after is None else "changed"
        if change.after is not None and not written:
            return hits
        born = row.whole if row.whole and row.whole.before is None else None
        if born:
            hits.append(Hit(Kind.ROW, [born], Clue(verb, ", which it inserted", layout, before, tuple(written))))
        commuting = set()
        for index, cell in row.cells.items():
            if change.after is None:
                hits.append(
                    Hit(Kind.ROW, cell.current.take(), Clue(verb, ", which it wrote", layout, before, (index,)))
                )
            elif index in written:
                if marks := cell.conflicts(change, index, written[index]):
                    hits.append(
                        Hit(Kind.WRITE, marks, Clue("wrote", ", and does not commute", layout, before, (index,)))
                    )
                else:
                    commuting.add(index)
                    cell.keep(change)
        if change.undoes is None:  # an undo is not made by its statement
            hits += self._own_reads(change, row, born, commuting)
        return hits

    def _own_reads(self, change: Change, row: RowMarks, born: Mark | None, commuting: set[int]) -> Iterator[Hit]:
        use, layout = self._own_use(change), self.layout
        reads = dict.fromkeys(use.chooses_by, "chose the row by")
        for index, code in self.written(change).items():
            # An op's own column is its operand, not something that it read.
            reads |= {i: "computed a value from" for i in use.inputs.get(index, ()) if i != index or code == SET}
        reads |= dict.fromkeys(use.by_triggers, "fired a trigger that read")
        for index, verb in reads.items():
            cell = row.cells.get(index)
            marks = [born] if born and index not in layout.key and index not in self._ignored else []
            if cell and cell.code == SET:
                marks = []
            if cell and cell.visible:
                if index not in commuting or verb != "chose the row by":
                    marks += cell.visible.take()
                elif not cell.would_pass(index):
                    marks += (tested := cell.visible.take())
                    closing = ", under a test that might have failed without it"
                    yield Hit(Kind.WRITE, tested, Clue("wrote", closing, layout, change.before, (index,)))
            if marks:
                yield Hit(Kind.READ, marks, Clue(verb, ", which it wrote", layout, change.before, (index,)))

    def value_hits(self, change: Change) -> list[Hit]:
        return [hit for watch in self.watches if watch.sought and (hit := watch.hit(change))]

    def wide_hits(self, change: Change) -> Iterator[Hit]:
        for mark, column, idle, verb in self.wide:
            if column == WHOLE:
                yield Hit(Kind.ROW, [mark], Clue("wrote", f", in a table that it {verb}", self.layout, image(change)))
            elif column in self.written(change) if change.before else image(change)[column] not in (*idle, ABSENT):
                clue = Clue("wrote", f", a column that it {verb}", self.layout, image(change), (column,))
                yield Hit(Kind.WRITE, [mark], clue)

    def mark(self, action: Action, change: Change, line: Line) -> None:
        before, after = change.before, change.after
        row = self.rows.get(line)
        if row is None:
            row = self.rows[line] = RowMarks(after)
        elif row.now is not after:
            self.readable.move(row, after)
        if before is None or after is None:
            self._forget(row, Fate.SUPERSEDED)
            row.whole = Mark(action, change.pos, row, WHOLE, before)
            marks = {WHOLE: row.whole}
        else:
            marks = {}
            for index, code in self.written(change).items():
                cell = row.cells.get(index) or row.cells.setdefault(index, CellMarks(before[index]))
                marks[index] = Mark(action, change.pos, row, index, before)
                cell.add(marks[index], change, code)
        for mark in marks.values():
            self.readable.add(mark)
        for watch in self.watches:
            for index in (WHOLE, *watch.columns):
                if index in marks:
                    watch.note(marks[index], before, after)
                    break
        if not self.frame.keyed and after is not None:
            self._images.setdefault(self.frame.identify(after), Marks()).add(Mark(action, change.pos))

    def mark_removed(self, action: Action, pos: int, rows: Iterable[Row]) -> None:
        """The rows that a TRUNCATE took."""
        self._truncated = True
        for row in rows:
            self.readable.add(mark := Mark(action, pos, before=row))
            for watch in self.watches:
                watch.note(mark, row, None)

    def pass_over(self, change: Change, line: Line) -> None:
        """An untagged write: what it overwrote is no longer there to be read."""
        if row := self.rows.get(line):
            if change.before is None or change.after is None:
                self._forget(row, Fate.ERASED)
            for index, code in self.written(change).items():
                if code == SET and index in row.cells:
                    row.cells[index].overwrite(Fate.ERASED)

    def wipe(self, fate: Fate) -> None:
        """Every row is gone."""
        for row in self.rows.values():
            if row.now is not None:
                self._forget(row, fate)
                row.now = None
        self._images.clear()

    @staticmethod
    def _forget(row: RowMarks, fate: Fate) -> None:
        if row.whole:
            row.whole.fate = fate
        for cell in row.cells.values():
            cell.overwrite(fate)
        row.whole, row.cells = None, {}
