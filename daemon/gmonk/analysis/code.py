"""What queries, views and functions read, by the definitions in force at one position."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from gmonk.analysis.cache import LONGEST_NESTED, PARSED, Cache, footprint
from gmonk.analysis.definitions import Definitions, Function, Relation, TableName
from gmonk.analysis.query import Query
from gmonk.analysis.routine import UNREADABLE, Routine
from gmonk.analysis.survey import EVERYTHING, Read
from gmonk.sqlparse.expression import WHOLE_ROW

T = TypeVar("T")


class Code:
    def __init__(self, definitions: Definitions, pos: int) -> None:
        self._definitions, self._pos = definitions, pos
        self.operators = definitions.operators
        self._cache: Cache[Hashable, tuple[Any]] = Cache(4_000_000)
        self._running: dict[Hashable, tuple[str, Any]] = {}
        self._open: set[Hashable] = set()

    def remember(self, key: Hashable, make: Callable[[], T], size: int = 0) -> T:
        found = self._cache.get(key) or self._cache.put(key, (make(),), size)
        return cast(T, found[0])

    def about(self, text: str, make: Callable[["Code", str], T]) -> T:
        """Remember what is made of a text. Each statement of a huge one asks again, so that outlasts the cache."""
        running = self._running.get(make)
        if running and running[0] == text:
            return cast(T, running[1])
        found = self._cache.get((make, text)) or self._cache.put((make, text), (make(self, text),), footprint(text))
        if len(text) > LONGEST_NESTED:
            self._running[make] = text, found[0]
        return cast(T, found[0])

    def unless_recursive(self, key: Hashable, make: Callable[[], T], otherwise: T) -> T:
        """Remember the result. Whatever needs itself to be worked out gets `otherwise` there."""
        if key in self._open:
            return otherwise
        self._open.add(key)
        try:
            return self.remember(key, make)
        finally:
            self._open.discard(key)

    def query(self, text: str) -> Query:
        return self.remember(("query", text), lambda: Query(self, text), PARSED * len(text))

    def routines(self, schema: str | None, name: str) -> list[Routine]:
        """The functions that a call may have meant; none for one that touches no table."""
        found = dict.fromkeys(f for f in self._definitions.named(schema, name, self._pos) if isinstance(f, Function))
        if not found and schema != "gmonk" and (name not in self._definitions.harmless or schema == "pg_temp"):
            return [UNREADABLE]
        return [self.routine(function) for function in found]

    def routine(self, function: Function) -> Routine:
        return self.unless_recursive(function, lambda: Routine.of(self, function), UNREADABLE)

    def is_users_function(self, name: str) -> bool:
        return any(isinstance(body, Function) for body in self._definitions.named(None, name, self._pos))

    def triggers(self) -> list[tuple[int, str]]:
        """Those of all tables and views."""
        relations = (body for body in self._definitions.bodies(self._pos) if isinstance(body, Relation))
        return self.remember("triggers", lambda: [trigger for relation in relations for trigger in relation.triggers])

    def is_known(self, read: Read) -> bool:
        """Whether it names something whose contents the journal accounts for, which a temporary table's it does not."""
        return read is EVERYTHING or bool(
            self.tables(read.schema, read.table)
            or any(self._definitions.named(read.schema, read.table, self._pos))
            or (read.schema or read.table).startswith(("pg_", "information_schema", "gmonk"))
            or any(re.search(rf'TABLE AS "?{re.escape(read.table)}\b', text) for _, text in self.triggers())
        )

    def constraint_columns(self, table: TableName, name: str) -> Sequence[str]:
        columns = self._definitions.constraints.get((table.relation, name), [WHOLE_ROW])
        return columns if set(columns) <= set(table.columns) else [WHOLE_ROW]

    def generated_from(self, table: TableName) -> dict[str, Sequence[str]]:
        """The inputs of its generated columns, where they are known."""
        found = self._definitions.generated.get(table.relation, {})
        return {name: inputs for name, inputs in found.items() if set(inputs) <= set(table.columns)}

    def reads_of_defaults(self, relation: int) -> list[Read]:
        defaults = self._definitions.defaults.get(relation, ())
        return [read for default in defaults for read in self.query(f"SELECT {default}").reads()]

    def function(self, oid: int) -> Function | None:
        return cast(Function | None, self._definitions.body(-oid, self._pos))

    def views(self, schema: str | None, name: str) -> list[Relation]:
        named = self._definitions.named(schema, name, self._pos)
        return [body for body in named if isinstance(body, Relation) and body.query is not None]

    def tables(self, schema: str | None, name: str) -> list[TableName]:
        return self._definitions.tables(schema, name, self._pos)

    def table(self, relation: int) -> TableName | None:
        return self._definitions.table(relation, self._pos)

    def attached(self, table: TableName) -> list[Relation]:
        """What is attached to the table and to those above it."""
        bodies = (self._definitions.body(each.relid, self._pos) for each in (table, *self.above(table)))
        return [body for body in bodies if isinstance(body, Relation)]

    def above(self, table: TableName) -> list[TableName]:
        return self._definitions.above(table, self._pos)

    def has_column(self, schema: str | None, name: str, column: str) -> bool:
        """Whether that is certain."""
        tables = self.tables(schema, name)
        return bool(tables) and all(column in table.columns for table in tables) and not self.views(schema, name)

    def reads_of(self, table: TableName, reads: Iterable[Read]) -> list[Read]:
        """Those that may be of the table's rows, under whichever of its family's names."""

        def is_family(other: TableName) -> bool:
            return other.relation in (table.relation, *table.ancestors) or table.relation in other.ancestors

        return [
            read for read in reads if read is EVERYTHING or any(map(is_family, self.tables(read.schema, read.table)))
        ]

    def columns_read(self, table: TableName, reads: Iterable[Read]) -> frozenset[str]:
        own = self.reads_of(table, reads)
        return frozenset(name for read in own for name in ([WHOLE_ROW] if read.columns is None else read.columns))

    def expand(self, read: Read) -> Iterator[Read]:
        """The read itself, and those that it makes if it names a view."""
        yield read
        for view in self.views(read.schema, read.table):
            yield from self._through(view, read)

    def _through(self, view: Relation, outer: Read) -> Iterator[Read]:
        if view.is_unknown or view.query is None or view in self._open:
            yield EVERYTHING
            return
        query = self.query(view.query)
        self._open.add(view)
        try:
            for read, plain in query.sources(outer.columns):
                pinned = {plain[name]: values for name, values in outer.pinned.items() if name in plain}
                joined = {plain[name]: partner for name, partner in outer.joined.items() if name in plain}
                yield from list(self.expand(replace(read, pinned={**read.pinned, **pinned}, joined=joined)))
            yield from query.called_reads
        finally:
            self._open.discard(view)
