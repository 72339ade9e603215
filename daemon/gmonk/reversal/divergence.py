"""Where a repaired history differs from the recorded one, and which later statements that puts in doubt. No I/O."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field

from gmonk.journal.history import Change
from gmonk.journal.images import Row
from gmonk.journal.layouts import Layout
from gmonk.journal.statements import Statement
from gmonk.ops import WHOLE_ROW, Op, Read, Shape, differs
from gmonk.reversal.lines import image
from gmonk.reversal.reasons import place

RECORDED, REPAIRED = 0, 1

# The tables that a statement read, through views and functions too, each with how it was read.
Resolve = Callable[[Statement], Iterable[tuple[int, Read]]]

_trigger_rows = re.compile(r'\b(?:new|old)\b(?:\s*\.\s*"?(\w+))?', re.IGNORECASE).findall


@dataclass(slots=True)
class _Fork:
    """One row on both sides. `cells` has the two values of each column that either side has written."""

    rows: list[Row | None]
    cells: dict[int, list[str | None]] = field(default_factory=dict)
    dirty: frozenset[int] = frozenset()

    @property
    def lopsided(self) -> bool:
        return (self.rows[RECORDED] is None) != (self.rows[REPAIRED] is None)


class TableDivergence:
    def __init__(self, layout: Layout, written_since: Callable[[str, int], bool]) -> None:
        self.layout = layout
        self._written_since = written_since
        self._forks: dict[str, _Fork] = {}
        self.differing: dict[str, _Fork] = {}

    def note(self, side: int, change: Change) -> None:
        if change.moved is None:
            self._note(side, change.key, change.before, change.after)
        else:
            self._note(side, change.key, change.before, None)
            self._note(side, change.moved, None, change.after)

    def _note(self, side: int, key: str, before: Row | None, after: Row | None) -> None:
        fork = self._forks.get(key) or self._forks.setdefault(key, _Fork([before, before]))
        fork.rows[side] = after
        for index, value in enumerate(after or ()):
            old = before[index] if before else None
            if before is None or old != value:
                fork.cells.setdefault(index, [old, old])[side] = value
        # A repair works on values that others have moved since, so there even equal ones prove nothing.
        fork.dirty = frozenset(
            index
            for index, (recorded, repaired) in fork.cells.items()
            if not self.layout.columns[index].bookkeeping and (recorded != repaired or self._written_since(key, index))
        )
        if fork.lopsided or (fork.dirty and after is not None):
            self.differing[key] = fork
        else:
            self.differing.pop(key, None)

    def changed(self, fork: _Fork, names: Set[str] | None) -> tuple[int, ...]:
        """Those of its differing columns that these names cover."""
        layout = self.layout
        if names is None or WHOLE_ROW in names or not names.isdisjoint(layout.generated):
            return tuple(sorted(fork.dirty))
        return tuple(index for index in sorted(fork.dirty) if layout.names[index] in names)

    def among(self, values: Mapping[str, Set[str | None]]) -> Iterable[_Fork]:
        """The differing rows, narrowed where the values of a plain key are known."""
        layout = self.layout
        if len(layout.key) == 1 and layout.types[layout.key[0]] in ("int2", "int4", "int8"):
            keys = values.get(layout.names[layout.key[0]])
            if keys is not None and all(key and key.isascii() and key.isdecimal() and key[0] != "0" for key in keys):
                return [fork for key in keys if (fork := self.differing.get(key or ""))]
        return self.differing.values()


class Divergence:
    def __init__(self, resolve: Resolve) -> None:
        self.tables: dict[int, TableDivergence] = {}
        self._resolve = resolve

    def doubts(self, changes: Sequence[Change]) -> Iterator[str]:
        """Why an action, given as its changes, might have done something else in the repaired history."""
        by_statement: dict[tuple[int, int], list[Change]] = defaultdict(list)
        touched: set[str] = set()
        for change in changes:
            by_statement[change.statement.id, change.layout.relation].append(change)
            table = self.tables[change.layout.relation]
            if fork := table.differing.get(change.key):
                touched.update(change.layout.names[index].lower() for index in fork.dirty)
                yield from _in_own_row(table, fork, change)
        for (_, relation), own in by_statement.items():
            statement = own[0].statement
            shape = statement.shape
            yield from self._in_reads(own)
            if own[0].kind != "i" and self.tables[relation].differing:
                yield from _passed_over(self.tables[relation], shape, own)
            if touched and any(not name or name.lower() in touched for name in _trigger_rows(statement.text)):
                yield f"a trigger wrote {place(own[0].layout, image(own[0]))} from a row that the repair changes"

    def _in_reads(self, own: Sequence[Change]) -> Iterator[str]:
        for relation, read in self._resolve(own[0].statement):
            table = self.tables.get(relation)
            if table is None or not table.differing:
                continue
            values = _required(read, own)
            for fork in table.among(values):
                rows = [row for row in fork.rows if row is not None and _may_match(table.layout, row, values)]
                columns = () if fork.lopsided else table.changed(fork, read.columns)
                if rows and (fork.lopsided or columns):
                    yield f"it read {place(table.layout, rows[0], columns)}, which the repair changes"


def seen_by(statement: Statement, changes: Sequence[Change], resolve: Resolve) -> Iterator[Change]:
    """The changes that may have made a difference to a statement that ran after them."""
    shape, target = statement.shape, statement.target
    if target is None or not shape.known:
        yield from (change for change in changes if change.action is not None)
        return
    used = shape.chooses_by.union(*(shape.inputs(name) - {name} for name in shape.assigned))
    for change in changes:
        own = target.relation in (change.layout.relation, *change.layout.ancestors)
        if own and change.kind == "u" and _alters(change, used):
            rows = (row for row in (change.before, change.after) if row)
            if not all(_is_ruled_out(shape, change.layout, row, {}) for row in rows):
                yield change
    for relation, read in resolve(statement):
        for change in changes:
            if change.layout.relation == relation and _alters(change, read.columns):
                rows = (row for row in (change.before, change.after) if row)
                yield from (change for row in rows if _may_match(change.layout, row, read.pinned))


def _is_ruled_out(shape: Shape, layout: Layout, row: Row, chosen: Mapping[int, Set[str | None]]) -> bool:
    tested = shape.chooses_by
    return any(
        column.name in tested and shape.rules_out(column, value, chosen.get(index, frozenset()))
        for index, (column, value) in enumerate(zip(layout.columns, row, strict=False))
    )


def _alters(change: Change, names: Set[str] | None) -> bool:
    if change.before is None or change.after is None or names is None or WHOLE_ROW in names:
        return True
    cells = zip(change.layout.names, change.before, change.after, strict=True)
    return any(old != new and name in names for name, old, new in cells)


def _required(read: Read, own: Sequence[Change]) -> dict[str, Set[str | None]]:
    """What a statement required of the rows that it read, by column."""
    names = own[0].layout.names
    joined = {
        column: {image(change)[names.index(partner)] for change in own}
        for column, partner in read.joined.items()
        if partner in names
    }
    return {**joined, **read.pinned}


def _may_match(layout: Layout, row: Row, values: Mapping[str, Set[str | None]]) -> bool:
    for column, value in zip(layout.columns, row, strict=False):
        wanted = values.get(column.name)
        if wanted is None or value in wanted:
            continue
        if value is None or all(other is None or differs(column, other, value) for other in wanted):
            return False
    return True


def _in_own_row(table: TableDivergence, fork: _Fork, change: Change) -> Iterator[str]:
    before, repaired, shape = change.before, fork.rows[REPAIRED], change.statement.shape
    if before is None:
        return
    if repaired is None:
        yield f"its row {place(table.layout, before)} no longer exists"
        return
    if not shape.known:
        yield f"a statement that gmonk cannot read wrote {place(table.layout, before)}, which the repair changes"
        return
    for index in table.changed(fork, shape.chooses_by):
        guard = change.inference.guard(index)
        if guard is None or not guard.passes(before[index], repaired[index]):
            yield f"it chose {place(table.layout, before, (index,))} by a value that the repair changes"
    for write in change.writes():
        name = write.column.name
        if not write.column.bookkeeping:
            # A column that the statement did not assign is a trigger's work, from anything in the row.
            inputs = shape.inputs(name) if name in shape.assigned else None
            if columns := table.changed(fork, inputs if inputs is None or write.op is Op.SET else inputs - {name}):
                yield f"it computed {name} from {place(table.layout, before, columns)}, which the repair changes"


def _passed_over(table: TableDivergence, shape: Shape, own: Sequence[Change]) -> Iterator[str]:
    """Rows that the statement did not write, but might have."""
    if not shape.known:
        return
    layout, written = own[0].layout, {change.key for change in own}
    tested = [index for index, name in enumerate(layout.names) if name in shape.chooses_by]
    chosen = {index: {image(change)[index] for change in own} for index in tested}
    for key, fork in table.differing.items():
        row = fork.rows[REPAIRED]
        if row is None or key in written or not (fork.lopsided or table.changed(fork, shape.chooses_by)):
            continue
        if not _is_ruled_out(shape, layout, row, chosen):
            yield f"it might now also have written {place(layout, row)}, which the repair changes"
