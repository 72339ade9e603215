"""From the names in a statement to the tables and columns that it used."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from math import prod

from gmonk.graph.catalog import Catalog, Named, words
from gmonk.graph.indirect import Indirect
from gmonk.graph.marks import WHOLE, Hit
from gmonk.graph.model import Clue, Kind
from gmonk.graph.table import OwnUse, TableMarks
from gmonk.graph.values import canonical
from gmonk.journal.history import Change, Journal
from gmonk.journal.layouts import Layout
from gmonk.journal.statements import OPAQUE, Statement
from gmonk.ops import WHOLE_ROW, Read, Shape, shape_of
from gmonk.ops.reads import Source
from gmonk.reversal.lines import image

MOST_KEYS = 100_000  # combinations of IN lists


class Uses:
    def __init__(self, catalog: Catalog, journal: Journal) -> None:
        self._catalog, self._journal = catalog, journal
        self.indirect = Indirect(catalog)
        self._shapes: dict[Statement, Shape] = {}
        self._own: dict[tuple[object, ...], OwnUse] = {}
        self._reads: dict[Statement, list[Read]] = {}
        self._resolved: dict[tuple[str | None, str, str, int], list[Named]] = {}
        self._names: dict[tuple[int, Layout], dict[str, int]] = {}

    def _shape(self, statement: Statement) -> Shape:
        shape = self._shapes.get(statement)
        if shape is None:
            shape = statement.shape
            if not shape.known and statement.ordinal != OPAQUE and self._catalog.views:  # it may write through a view
                shapes = (
                    shape_of(statement.text, schema, view, statement.kind, statement.ordinal)
                    for view in words(statement.text) & self._catalog.views.keys()
                    for schema in self._catalog.views[view]
                )
                shape = Shape(tuple(candidate for each in shapes for candidate in each.candidates))
            self._shapes[statement] = shape
        return shape

    def own(self, change: Change) -> OwnUse:
        shape, layout = self._shape(change.statement), change.layout
        key = (layout, *[template for template, _ in shape.candidates])
        found = self._own.get(key)
        if found is None:
            targets = [target for template, _ in shape.candidates for target in template.targets]
            at = {name: index for index, name in enumerate(layout.names)}

            def columns(used: frozenset[str]) -> frozenset[int]:
                own = (n for n in used if not all(self._is_captured(target, n, change) for target in targets))
                return frozenset(self._columns(layout, at, own))

            inputs = {at[name]: columns(shape.inputs(name)) for name in shape.assigned if name in at}
            found = self._own[key] = OwnUse(columns(shape.chooses_by), inputs)
        return found

    def _columns(self, layout: Layout, at: Mapping[str, int], used: Iterable[str]) -> Iterator[int]:
        for name in used:
            if name in at:
                yield at[name]
            elif name == WHOLE_ROW or name in layout.generated:
                expression = self._catalog.generated.get((layout.relation, name))
                yield from (at[n] for n in words(expression) if n in at) if expression else at.values()

    def _is_captured(self, source: Source, name: str, change: Change) -> bool:
        """Whether each use of the name belongs to a table of an inner query instead."""

        def has(inner: Source) -> bool:
            tables = self._resolve(inner.schema, inner.table or "", change.layout.schema_name, change.pos)
            layouts = self._journal.layouts(named.layout for named in tables).values()
            return bool(layouts) and not inner.renamed and all(name in layout.record for layout in layouts)

        return all(any(map(has, nearer)) for nearer in source.behind.get(name, [()]))

    def _resolve(self, schema: str | None, table: str, home: str, pos: int) -> list[Named]:
        key = (schema, table, home, self._catalog.epoch(pos))
        if key not in self._resolved:
            self._resolved[key] = self._catalog.resolve(schema, table, home, pos)
        return self._resolved[key]

    def reads(self, change: Change) -> list[Read]:
        """Of other rows, those behind views and functions too."""
        statement = change.statement
        found = self._reads.get(statement)
        if found is None:
            shape = self._shape(statement)
            sources = [source for template, _ in shape.candidates for source in template.sources]
            direct = [
                replace(read, columns=frozenset(n for n in read.columns if not self._is_captured(source, n, change)))
                if read.columns
                else read
                for source, read in zip(sources, shape.reads, strict=True)
            ]
            direct += self.indirect.called_by(statement.text)
            found = self._reads[statement] = [inner for read in direct for inner in self.indirect.expand(read)]
        return found

    def hits(self, read: Read, tables: Mapping[int, TableMarks], pos: int, change: Change | None) -> Iterator[Hit]:
        """What a read meets. `change` is a row that its statement wrote."""
        for named in self._resolve(read.schema, read.table, change.layout.schema_name if change else "", pos):
            table = tables.get(named.relation)
            if table is None or not (table.readable.marks or table.wide):
                continue
            layout, at = table.layout, self._names_in(named, table.layout)
            columns = None if read.columns is None else set(self._columns(layout, at, read.columns))
            for mark, column, _, verb in table.wide:
                if column == WHOLE or columns is None or column in columns:
                    clue = Clue("read", f", which it {verb}", layout, None, () if column == WHOLE else (column,))
                    yield Hit(Kind.READ, [mark], clue)
            pins = sorted(_pins(read, layout, at, change).items())
            if prod(len(values) for _, values in pins) > MOST_KEYS:
                pins = [min(pins, key=lambda pin: len(pin[1]))]
            wanted = list(product(*(values for _, values in pins)))
            yield from table.readable.hits(tuple(index for index, _ in pins), wanted, columns)

    def _names_in(self, named: Named, frame: Layout) -> dict[str, int]:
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
