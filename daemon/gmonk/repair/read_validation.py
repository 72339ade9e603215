"""Checking that each statement would have read, and so done, the same in the repaired history. No I/O."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from math import prod

from gmonk.analysis import Read, Shape, Use
from gmonk.journal.images import Row
from gmonk.journal.layouts import Layout
from gmonk.journal.naming import place
from gmonk.journal.reader import Change
from gmonk.journal.row_history import image
from gmonk.journal.statements import Statement
from gmonk.kinds import DELETE, INSERT, UPDATE
from gmonk.ops import Conflict, Op, differs, replay
from gmonk.repair.divergence import RECORDED, REPAIRED, Fork, TableDivergence
from gmonk.repair.table import RepairTable
from gmonk.sqlparse.expression import WHOLE_ROW

# The tables that a statement read, through views and functions too, each with how it was read.
Resolve = Callable[[Statement], Iterable[tuple[int, Read]]]


class ReadValidation:
    def __init__(self, tables: Mapping[int, RepairTable], resolve: Resolve) -> None:
        self._tables, self._resolve = tables, resolve

    def of_action(self, changes: Sequence[Change], statements: Iterable[Statement], in_full: bool) -> Iterator[str]:
        """`statements` may include some that wrote no row. Unless `in_full`, only what the action read counts."""
        written: dict[Statement, list[Change]] = defaultdict(list, {statement: [] for statement in statements})
        for change in changes:
            written[change.statement].append(change)
            table = self._tables[change.layout.relation]
            if fork := table.divergence.differing.get(change.key):
                yield from _in_own_row(table, fork, change)
                if in_full:
                    yield from _in_triggers(change, _differences(fork, change))
        for statement, own in written.items():
            yield from self._in_reads(statement, own, in_full)
            if in_full:
                yield from self._in_choice(statement, own)

    def _in_reads(self, statement: Statement, own: Sequence[Change], in_full: bool) -> Iterator[str]:
        for relation, read in self._resolve(statement):
            if relation not in self._tables or not (table := self._tables[relation].divergence).differing:
                continue
            # What a join finds for a row that it passed over may now make it write that row.
            values = _required(read, own if not in_full or wrote_all_it_named(statement.shape, own) else ())
            for _, fork in table.among(read.columns, values):
                rows = [row for row in fork.rows if row is not None and _may_match(table.layout, row, values)]
                columns = () if fork.exists_on_one_side else table.changed(fork, read.columns)
                if rows and (fork.exists_on_one_side or columns):
                    yield f"it read {place(table.layout, rows[0], columns)}, which the repair changes"

    def _in_choice(self, statement: Statement, own: Sequence[Change]) -> Iterator[str]:
        """Yield a reason for each row that the statement did not write, but might write after the repair."""
        for table in self._tables.values():
            if table.divergence.differing and is_target(statement, table.layout):
                shape = statement.shape
                if statement.kind == INSERT:
                    yield from _skipped(table, shape, len(own))
                elif not (statement.kind == UPDATE and shape.on_conflict):
                    yield from _passed_over(table.divergence, shape, own)


def is_target(statement: Statement, layout: Layout) -> bool:
    return statement.target is not None and statement.target.relation in (layout.relation, *layout.ancestors)


def goes_by(statement: Statement) -> frozenset[str]:
    """The columns of the statement's table that decide which rows it writes, and with what."""
    shape = statement.shape
    return shape.chooses_by.union(*(shape.inputs(name) - {name} for name in shape.assigned))


def wrote_all_it_named(shape: Shape, own: Sequence[Change]) -> bool:
    """Whether it names its rows by their keys, and found each."""
    if not own or not (layout := own[0].layout).key:
        return False
    counts = {index: len({image(change)[index] for change in own}) for index in layout.key}
    confined = all(shape.confines(layout.columns[index], count) for index, count in counts.items())
    return confined and prod(counts.values()) == len({change.key for change in own})


def chosen_after(statement: Statement, changes: Iterable[Change], own: Sequence[Change]) -> Iterator[Change]:
    """The updates and deletes that may have made a difference to a statement that ran after them and wrote `own`."""
    shape, used = statement.shape, goes_by(statement)
    inputs = {name for column in shape.assigned for name in shape.inputs(column) - {column}}
    # A test of a column that the statement composes with is made again in its logical position.
    guarded = {c.key: {w.column.name for w in c.writes() if w.op is not Op.SET} - inputs for c in own}
    chosen = _chosen(shape, own)
    for change in changes:
        if change.kind in (UPDATE, DELETE) and _alters(change, used - guarded.get(change.key, set())):
            rows = (row for row in (change.before, change.after) if row)
            if not all(_is_ruled_out(shape, change.layout, row, chosen) for row in rows):
                yield change


def read_after(read: Read, changes: Iterable[Change]) -> Iterator[Change]:
    """The changes that may have made a difference to a read that was made after them."""
    for change in changes:
        rows = (row for row in (change.before, change.after) if row)
        if _alters(change, read.columns) and any(_may_match(change.layout, row, read.pinned) for row in rows):
            yield change


def _chosen(shape: Shape, own: Sequence[Change]) -> dict[int, set[str | None]]:
    """The values that passed its tests, by column."""
    names, tested = own[0].layout.names if own else (), shape.chooses_by
    return {index: {image(change)[index] for change in own} for index, name in enumerate(names) if name in tested}


def _is_ruled_out(shape: Shape, layout: Layout, row: Row, chosen: Mapping[int, Set[str | None]]) -> bool:
    tested = shape.chooses_by
    return any(
        column.name in tested and shape.rules_out(column, value, chosen.get(index, frozenset()))
        for index, (column, value) in enumerate(zip(layout.columns, row, strict=False))
    )


def _alters(change: Change, names: Set[str] | None) -> bool:
    if change.before is None or change.after is None or names is None:
        return True
    cells = zip(change.layout.names, change.before, change.after, strict=True)
    whole = not names.isdisjoint((WHOLE_ROW, *change.layout.generated))
    return any(old != new and (whole or name in names) for name, old, new in cells)


def _required(read: Read, own: Sequence[Change]) -> dict[str, Set[str | None]]:
    """What a statement required of the rows that it read, by column."""
    joined = {
        column: {image(change)[change.layout.names.index(partner)] for change in own}
        for column, partner in read.joined.items()
        if own and partner in own[0].layout.names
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


def _in_own_row(repairing: RepairTable, fork: Fork, change: Change) -> Iterator[str]:
    table = repairing.divergence
    before, repaired, shape = change.before, fork.rows[REPAIRED], change.statement.shape
    if before is None:
        return
    if repaired is None:
        yield f"its row {place(table.layout, before)} no longer exists"
        return
    reading = change.reading
    if not (reading.candidates if reading else shape.known):
        yield f"a statement that gmonk cannot read wrote {place(table.layout, before)}, which the repair changes"
        return
    for index in table.changed(fork, shape.chooses_by):
        guard, cell = change.guard(index), repairing.replay_of(change.key, index)
        found = cell.before(change) if cell else repaired[index]
        if guard is None or isinstance(found, Conflict) or not guard.passes(before[index], found):
            yield f"it chose {place(table.layout, before, (index,))} by a value that the repair changes"
    for write in change.writes():
        name = write.column.name
        inputs = shape.inputs(name) if write.op is Op.SET else shape.inputs(name) - {name}
        if not write.column.bookkeeping and (columns := table.changed(fork, inputs)):
            yield f"it computed {name} from {place(table.layout, before, columns)}, which the repair changes"


def _differences(fork: Fork, change: Change) -> dict[str, Use]:
    """For each of the row's differing columns, the least use by which a trigger could tell."""
    layout, repaired = change.layout, fork.rows[REPAIRED]
    least = {layout.names[index]: Use.VALUE if change.kind == UPDATE else Use.COMPARISON for index in fork.dirty}
    for write in change.writes():
        if repaired and write.index in fork.dirty and write.op is not Op.ADDITIVE:
            before = repaired[write.index]
            alike = (replay(write, before) == before) == (write.after == write.before)
            least[write.column.name] = Use.DIFFERENCE if alike else Use.COMPARISON
    if least:
        least |= dict.fromkeys(layout.generated, Use.COMPARISON) | {WHOLE_ROW: min(least.values())}
    return least


def _in_triggers(change: Change, least: Mapping[str, Use]) -> Iterator[str]:
    """A replay fires no trigger, so what one did the first time must not depend on the repair."""
    attached, reading = change.statement.attached(change.layout), change.reading
    if change.before is None or attached is None or not least:
        return
    derived = reading.derived if reading else {}
    for firing in reading.firings if reading else attached.firings(change.kind):
        kept = (name for name in firing.assigns if name == WHOLE_ROW or name in derived)
        inputs = {n for name in kept if not _is_bookkeeping(change.layout, name) for n in firing.assigns[name]}
        used = (name for name, use in firing.uses.items() if name in least and use >= least[name])
        if firing.hands_on_row or not inputs.isdisjoint(least) or any(used):
            row = place(change.layout, image(change))
            yield f"it fired the trigger {firing.name}, which uses a value of {row} that the repair changes"


def _is_bookkeeping(layout: Layout, name: str) -> bool:
    return any(column.bookkeeping and column.name == name for column in layout.columns)


def _passed_over(table: TableDivergence, shape: Shape, own: Sequence[Change]) -> Iterator[str]:
    layout = table.layout
    own = [change for change in own if change.layout.relation == layout.relation]
    written, tested = {change.key for change in own}, shape.chooses_by
    chosen = _chosen(shape, own)
    if wrote_all_it_named(shape, own):
        return
    for key, fork in table.among(tested, {}):
        row = fork.rows[REPAIRED]
        if row is not None and key not in written and not _is_ruled_out(shape, layout, row, chosen):
            yield f"it might now also have written {place(layout, row)}, which the repair changes"


def _skipped(table: RepairTable, shape: Shape, inserted: int) -> Iterator[str]:
    for _, fork in table.divergence.among(table.unique, {}) if shape.may_have_skipped(inserted) else ():
        if row := fork.rows[RECORDED]:
            yield f"it may have skipped a row in conflict with {place(table.layout, row)}, which the repair changes"
