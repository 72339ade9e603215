"""Reading a table's unique indexes and foreign keys, through which one row's change can depend on another's."""

from collections.abc import Iterable, Iterator, Sequence

import psycopg
from psycopg import sql

from gmonk.database import scalar
from gmonk.graph import key_dependencies
from gmonk.graph.catalog import Catalog, words
from gmonk.graph.key_dependencies import KeyDependency
from gmonk.graph.values import Value, ValueOf, folding, value_of
from gmonk.journal.images import ABSENT, HIDDEN, Row
from gmonk.journal.layouts import Layout

UNIQUE_INDEXES = """
SELECT ARRAY(SELECT pg_get_indexdef(indexrelid, n, false) FROM generate_series(1, indnkeyatts) n),
       ARRAY(SELECT attname::text FROM generate_series(0, indnkeyatts - 1) n
             LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[n] ORDER BY n),
       pg_get_expr(indpred, indrelid), to_jsonb(i) ->> 'indnullsnotdistinct' = 'true'
FROM pg_index i JOIN gmonk.relation r ON r.relid = indrelid::regclass WHERE r.id = %s AND indisunique"""
# Built-in functions and operators have no entry in pg_depend.
RUNS_USER_CODE = """
SELECT EXISTS (
    SELECT FROM gmonk.relation r, LATERAL (
        SELECT 'pg_class'::regclass, indexrelid FROM pg_index WHERE indrelid = r.relid AND indisunique
        UNION ALL SELECT 'pg_class'::regclass, r.relid  -- up to 14, a generated column depends on them itself
        UNION ALL SELECT d.tableoid, d.oid FROM pg_attrdef d
        JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) WHERE adrelid = r.relid AND attgenerated <> ''
    ) o (classid, objid) JOIN pg_depend d USING (classid, objid)
    WHERE r.id = %s AND (
        d.refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass) OR d.refclassid = 'pg_type'::regclass
        AND d.objsubid = 0 AND (SELECT typtype <> 'e' FROM pg_type WHERE oid = d.refobjid)))"""
# A domain's checks are its owner's code, so values are read as the base type, and others as text.
TYPES = """
SELECT coalesce((SELECT format_type(t.oid, -1) FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace
                 WHERE name IN (nspname || '.' || typname, CASE nspname WHEN 'pg_catalog' THEN typname END)
                   AND (nspname = 'pg_catalog' OR typtype IN ('b', 'e') AND typelem = 0) LIMIT 1), 'text')
FROM unnest(%s::text[]) WITH ORDINALITY u (name, n) ORDER BY u.n"""


class Evaluated:
    """The value of a row under an expression index, a partial index or generated columns. The server works it out."""

    def __init__(
        self, catalog: Catalog, layout: Layout, expressions: Sequence[str], predicate: str | None, nulls_count: bool
    ) -> None:
        self._conn, self._layout = catalog.conn, layout
        self._expressions, self._predicate, self._nulls_count = expressions, predicate or "true", nulls_count
        used = words(" ".join([*expressions, self._predicate]))
        self._generated = {n: e for n in used if (e := catalog.generated.get((layout.relation, n)))}
        used = used.union(*map(words, self._generated.values()))
        self.columns = tuple(sorted(layout.names.index(name) for name in used if name in layout.names))
        self._known: dict[Value, Value | None] = {}
        # Where it cannot be asked, equal inputs still give equal values.
        self._askable = bool(self.columns) and not scalar(self._conn, RUNS_USER_CODE, layout.relation)

    def _inputs(self, row: Row) -> Value:
        return tuple(None if row[i] in (ABSENT, HIDDEN, HIDDEN + HIDDEN) else row[i] for i in self.columns)

    def learn(self, rows: Iterable[Row]) -> None:
        wanted = list({self._inputs(row) for row in rows} - self._known.keys()) if self._askable else []
        if not wanted:
            return
        try:
            with self._conn.transaction():
                found = self._conn.execute(self._query(wanted)).fetchall()
        except (psycopg.DataError, psycopg.ProgrammingError):  # an old image may not fit today's types
            return
        for n, value in found:
            self._known[wanted[n - 1]] = tuple(value) if value and (self._nulls_count or None not in value) else None

    def _query(self, wanted: list[Value]) -> sql.Composed:
        layout, comma = self._layout, sql.SQL(", ")
        types = [row[0] for row in self._conn.execute(TYPES, [[layout.types[i] for i in self.columns]])]
        names = [sql.Identifier(layout.names[i]) for i in self.columns]
        return sql.SQL(
            "SELECT gmonk_n, CASE WHEN {} THEN ARRAY[{}] END FROM (SELECT *{} FROM ("
            "SELECT gmonk_n, {} FROM unnest({}) WITH ORDINALITY u ({}, gmonk_n)) typed) t"
        ).format(
            sql.SQL(self._predicate),
            comma.join(sql.SQL("({})::text").format(sql.SQL(expression)) for expression in self._expressions),
            sql.SQL("").join(
                sql.SQL(", {} AS {}").format(sql.SQL(e), sql.Identifier(n)) for n, e in self._generated.items()
            ),
            comma.join(sql.SQL("{0}::{1} AS {0}").format(n, sql.SQL(t)) for n, t in zip(names, types, strict=True)),
            comma.join(sql.SQL("{}::text[]").format(list(column)) for column in zip(*wanted, strict=True)),
            comma.join(names),
        )

    def __call__(self, row: Row | None) -> Value | None:
        if row is None:
            return None
        inputs = self._inputs(row)
        return self._known.get(inputs, None if all(value is None for value in inputs) else inputs)


def key_dependencies_of(catalog: Catalog, layout: Layout) -> Iterator[KeyDependency]:
    """Yield one for each unique index and each end of a foreign key. The table's own key comes first."""

    def side(
        names: Sequence[str], expressions: Sequence[str] = (), predicate: str | None = None, nulls_count: bool = False
    ) -> tuple[Layout, tuple[int, ...], ValueOf, bool]:
        if predicate is None and all(name in layout.names for name in names):
            columns = tuple(map(layout.names.index, names))
            plain = not nulls_count and not any(folding(layout.types[i]) for i in columns)
            return layout, columns, value_of(layout, columns, nulls_count), plain
        quoted = expressions or [sql.Identifier(name).as_string(catalog.conn) for name in names]
        evaluated = Evaluated(catalog, layout, quoted, predicate, nulls_count)
        return layout, evaluated.columns, evaluated, False

    key = [layout.names[i] for i in layout.key]
    if key:
        yield key_dependencies.unique(*side(key))
    for expressions, names, predicate, nulls_count in catalog.conn.execute(
        UNIQUE_INDEXES, [layout.relation]
    ).fetchall():
        if predicate or set(names) != set(key):
            yield key_dependencies.unique(*side(names, expressions, predicate, bool(nulls_count)))
    for foreign in catalog.foreign_keys_of[layout.relation]:
        if layout.relation in foreign.key.children:
            yield foreign.child_side(*side(foreign.key.child_columns))
        if layout.relation in foreign.key.parents:
            yield foreign.parent_side(*side(foreign.key.parent_columns))
