"""Resolving the names in a statement to the tables and columns that it read."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from math import prod
from typing import NamedTuple

from gmonk.analysis import Read, Shape, TableName
from gmonk.graph.catalog import Catalog, words
from gmonk.graph.model import EdgeReason, Kind
from gmonk.graph.table import OwnUse, TableTaints
from gmonk.graph.taint import WHOLE, Match
from gmonk.graph.values import Value, canonical
from gmonk.journal.layouts import Layout
from gmonk.journal.reader import Change, Journal
from gmonk.journal.row_history import image
from gmonk.journal.statements import Statement
from gmonk.sqlparse.expression import WHOLE_ROW

MOST_KEYS = 100_000  # combinations of IN lists


class Lookup(NamedTuple):
    """A read of some columns, or None for all, in the rows of a table with given values in the columns `pins`."""

    relation: int
    pins: tuple[int, ...]
    columns: frozenset[int] | None


class Uses:
    def __init__(self, catalog: Catalog, journal: Journal) -> None:
        self._catalog, self._journal = catalog, journal
        self._own: dict[tuple[object, ...], OwnUse] = {}
        self._reads: dict[tuple[Statement, int], list[Read]] = {}
        self._resolved: dict[tuple[str | None, str, str, int], list[TableName]] = {}
        self._names: dict[tuple[int, Layout], dict[str, int]] = {}

    def own(self, change: Change) -> OwnUse:
        reading, layout = change.reading, change.layout
        candidates = reading.candidates if reading else change.statement.shape.candidates
        by_triggers = reading.by_triggers if reading else frozenset()
        key = (layout, by_triggers, *[template for template, _ in candidates])
        found = self._own.get(key)
        if found is None:
            shape, at = Shape(None, tuple(candidates)), {name: index for index, name in enumerate(layout.names)}

            def columns(used: frozenset[str]) -> frozenset[int]:
                return frozenset(self._columns(layout, at, used))

            inputs = {at[name]: columns(shape.inputs(name)) for name in shape.assigned if name in at}
            found = self._own[key] = OwnUse(columns(shape.chooses_by), inputs, columns(by_triggers))
        return found

    def _columns(self, layout: Layout, at: Mapping[str, int], used: Iterable[str]) -> Iterator[int]:
        for name in used:
            if name in at:
                yield at[name]
            elif name == WHOLE_ROW or name in layout.generated:
                expression = self._catalog.generated.get((layout.relation, name))
                yield from (at[n] for n in words(expression) if n in at) if expression else at.values()

    def _resolve(self, read: Read, home: str, pos: int) -> list[TableName]:
        key = (read.schema, read.table, home, self._catalog.epoch(pos))
        if key not in self._resolved:
            self._resolved[key] = self._catalog.resolve(read, home, pos)
        return self._resolved[key]

    def reads(self, change: Change) -> list[Read]:
        """Of other rows, those behind views, functions and triggers too."""
        key = change.statement, change.layout.relation
        if key not in self._reads:
            self._reads[key] = change.statement.reads(change.layout)
        return self._reads[key]

    def matches(
        self, read: Read, tables: Mapping[int, TableTaints], pos: int, change: Change | None
    ) -> Iterator[Match]:
        """What a read meets. `change` is a row that its statement wrote."""
        for (relation, pins, columns), values in self.lookups(read, tables, pos, change):
            table = tables[relation]
            for taint, column, _, verb in table.wide:
                if column == WHOLE or columns is None or column in columns:
                    reason = EdgeReason(
                        "read", f", which it {verb}", table.layout, None, () if column == WHOLE else (column,)
                    )
                    yield Match(Kind.READ, [taint], reason)
            yield from table.read_index.matches(pins, values, columns)

    def lookups(
        self, read: Read, tables: Mapping[int, TableTaints], pos: int, change: Change | None
    ) -> Iterator[tuple[Lookup, list[Value]]]:
        """What a read asks of each of these tables that has taints, and for which values."""
        for named in self._resolve(read, change.layout.schema_name if change else "", pos):
            table = tables.get(named.relation)
            if table is None or not (table.read_index.taints or table.wide):
                continue
            layout, at = table.layout, self._names_in(named, table.layout)
            columns = None if read.columns is None else frozenset(self._columns(layout, at, read.columns))
            pins = sorted(_pins(read, layout, at, change).items())
            if prod(len(values) for _, values in pins) > MOST_KEYS:
                pins = [min(pins, key=lambda pin: len(pin[1]))]
            lookup = Lookup(named.relation, tuple(index for index, _ in pins), columns)
            yield lookup, list(product(*(values for _, values in pins)))

    def _names_in(self, named: TableName, frame: Layout) -> dict[str, int]:
        """Where the columns stand in the frame, by the names that they had then."""
        key = (named.layout, frame)
        if key not in self._names:
            then = self._journal.layouts([named.layout])[named.layout]
            pairs = zip(then.names, then.column_ids, strict=True)
            self._names[key] = {name: frame.column_ids.index(id) for name, id in pairs if id in frame.column_ids}
        return self._names[key]


def _pins(read: Read, layout: Layout, at: Mapping[str, int], change: Change | None) -> dict[int, set[str]]:
    """The values that the read required of columns, where their stored text is certain."""
    required: dict[str, Iterable[str | None]] = dict(read.pinned)
    for name, partner in read.joined.items():
        if change and partner in change.layout.names:
            index = change.layout.names.index(partner)
            if change.layout.declared[index] != "hidden":
                required[name] = [image(change)[index]]
    pins = {}
    for name, literals in required.items():
        if name in at and layout.declared[at[name]] != "hidden":
            values = {canonical(layout.types[at[name]], literal) for literal in literals if literal is not None}
            if None not in values:
                pins[at[name]] = {value for value in values if value is not None}
    return pins
