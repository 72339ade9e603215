"""The taints on one table's rows, and the rules by which a later row change depends on them. No I/O."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from gmonk.analysis import UNWRITTEN
from gmonk.graph.cells import SET, CellTaints, RowTaints
from gmonk.graph.key_dependencies import KeyDependency
from gmonk.graph.model import EdgeReason, Kind
from gmonk.graph.read_index import ReadIndex
from gmonk.graph.taint import WHOLE, Match, Taint, Taints, Visibility
from gmonk.journal.actions import Action
from gmonk.journal.images import ABSENT, Row
from gmonk.journal.layouts import BOOKKEEPING
from gmonk.journal.reader import Change
from gmonk.journal.row_history import Frame, RowHistory, image
from gmonk.kinds import FORCED


class OwnUse(NamedTuple):
    """What a statement took from the row that it wrote."""

    chooses_by: frozenset[int]
    inputs: dict[int, frozenset[int]]  # by the column assigned
    by_triggers: frozenset[int]


class TableWideTaint(NamedTuple):
    """A schema change's taint on every row: a new table if `column` is WHOLE, else a new or rewritten column."""

    taint: Taint
    column: int
    idle: frozenset[str | None]  # what an insert can leave in the column without having written it
    verb: str


class TableTaints:
    def __init__(
        self, frame: Frame, key_dependencies: list[KeyDependency], own_use: Callable[[Change], OwnUse]
    ) -> None:
        self.frame, self.layout, self.key_dependencies, self._own_use = frame, frame.layout, key_dependencies, own_use
        self._ignored = {index for index, declared in enumerate(frame.layout.declared) if declared in BOOKKEEPING}
        self._written: dict[str, dict[int, str]] = {}
        self._images: dict[Hashable, Taints] = {}  # with no key, rows cannot be told from their equals
        self._truncated = False
        self.rows: dict[RowHistory, RowTaints] = {}
        self.read_index = ReadIndex(frame.layout)
        self.wide: list[TableWideTaint] = []

    @property
    def across_rows(self) -> list[KeyDependency]:
        """The constraints through which a change can depend on a row with another key."""
        by_key = (Kind.UNIQUE, self.layout.key, True)
        return [w for w in self.key_dependencies if self._truncated or (w.kind, w.columns, w.plain) != by_key]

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

    def row_matches(self, change: Change, history: RowHistory) -> list[Match]:
        """Find the taints on the change's own row that it depends on. This also moves the row on to its after image."""
        matches: list[Match] = []
        before, layout = change.before, self.layout
        if self._images and before is not None and (equal := self._images.get(self.frame.identify(before))):
            matches.append(
                Match(Kind.ROW, equal.take(), EdgeReason("changed", ", the image of a row it wrote", layout, before))
            )
        row = self.rows.get(history)
        if row is None:
            return matches
        self.read_index.move(row, change.after)
        if before is None:
            return matches
        written, verb = self.written(change), "deleted" if change.after is None else "changed"
        if change.after is not None and not written:
            return matches
        born = row.whole if row.whole and row.whole.before is None else None
        if born:
            matches.append(
                Match(Kind.ROW, [born], EdgeReason(verb, ", which it inserted", layout, before, tuple(written)))
            )
        commuting = set()
        for index, cell in row.cells.items():
            if change.after is None:
                matches.append(
                    Match(Kind.ROW, cell.current.take(), EdgeReason(verb, ", which it wrote", layout, before, (index,)))
                )
            elif index in written:
                if taints := cell.conflicts(change, index, written[index]):
                    matches.append(
                        Match(
                            Kind.WRITE, taints, EdgeReason("wrote", ", and does not commute", layout, before, (index,))
                        )
                    )
                else:
                    commuting.add(index)
                    cell.keep(change)
        if change.undoes is None:  # an undo is not made by its statement
            matches += self._own_reads(change, row, born, commuting)
        return matches

    def _own_reads(self, change: Change, row: RowTaints, born: Taint | None, commuting: set[int]) -> Iterator[Match]:
        use, layout = self._own_use(change), self.layout
        reads = dict.fromkeys(use.chooses_by, "chose the row by")
        for index, code in self.written(change).items():
            # An op's own column is its operand, not something that it read.
            reads |= {i: "computed a value from" for i in use.inputs.get(index, ()) if i != index or code == SET}
        reads |= dict.fromkeys(use.by_triggers, "fired a trigger that read")
        for index, verb in reads.items():
            cell = row.cells.get(index)
            taints = [born] if born and index not in layout.key and index not in self._ignored else []
            if cell and cell.code == SET:
                taints = []
            if cell and cell.visible:
                if index not in commuting or verb != "chose the row by":
                    taints += cell.visible.take()
                elif not cell.would_pass(index):
                    taints += (tested := cell.visible.take())
                    closing = ", under a test that might have failed without it"
                    yield Match(Kind.WRITE, tested, EdgeReason("wrote", closing, layout, change.before, (index,)))
            if taints:
                yield Match(Kind.READ, taints, EdgeReason(verb, ", which it wrote", layout, change.before, (index,)))

    def value_matches(self, change: Change) -> list[Match]:
        return [
            match for dependency in self.key_dependencies if dependency.sought and (match := dependency.match(change))
        ]

    def wide_matches(self, change: Change) -> Iterator[Match]:
        for taint, column, idle, verb in self.wide:
            if column == WHOLE:
                yield Match(
                    Kind.ROW, [taint], EdgeReason("wrote", f", in a table that it {verb}", self.layout, image(change))
                )
            elif column in self.written(change) if change.before else image(change)[column] not in (*idle, ABSENT):
                reason = EdgeReason("wrote", f", a column that it {verb}", self.layout, image(change), (column,))
                yield Match(Kind.WRITE, [taint], reason)

    def taint(self, action: Action, change: Change, history: RowHistory) -> None:
        before, after = change.before, change.after
        row = self.rows.get(history)
        if row is None:
            row = self.rows[history] = RowTaints(after)
        elif row.now is not after:
            self.read_index.move(row, after)
        if before is None or after is None:
            self._forget(row, Visibility.SUPERSEDED)
            row.whole = Taint(action, change.pos, row, WHOLE, before)
            taints = {WHOLE: row.whole}
        else:
            taints = {}
            for index, code in self.written(change).items():
                cell = row.cells.get(index) or row.cells.setdefault(index, CellTaints(before[index]))
                taints[index] = Taint(action, change.pos, row, index, before)
                cell.add(taints[index], change, code)
        for taint in taints.values():
            self.read_index.add(taint)
        for dependency in self.key_dependencies:
            for index in (WHOLE, *dependency.columns):
                if index in taints:
                    dependency.note(taints[index], before, after)
                    break
        if not self.frame.keyed and after is not None:
            self._images.setdefault(self.frame.identify(after), Taints()).add(Taint(action, change.pos))

    def taint_removed(self, action: Action, pos: int, rows: Iterable[Row]) -> None:
        """Taint the rows that a TRUNCATE removed."""
        self._truncated = True
        for row in rows:
            self.read_index.add(taint := Taint(action, pos, before=row))
            for dependency in self.key_dependencies:
                dependency.note(taint, row, None)

    def pass_over(self, change: Change, history: RowHistory) -> None:
        """An untagged write: what it overwrote is no longer there to be read."""
        if row := self.rows.get(history):
            if change.before is None or change.after is None:
                self._forget(row, Visibility.ERASED)
            for index, code in self.written(change).items():
                if code == SET and index in row.cells:
                    row.cells[index].overwrite(Visibility.ERASED)

    def wipe(self, visibility: Visibility) -> None:
        """Note that every row is gone."""
        for row in self.rows.values():
            if row.now is not None:
                self._forget(row, visibility)
                row.now = None
        self._images.clear()

    @staticmethod
    def _forget(row: RowTaints, visibility: Visibility) -> None:
        if row.whole:
            row.whole.visibility = visibility
        for cell in row.cells.values():
            cell.overwrite(visibility)
        row.whole, row.cells = None, {}
