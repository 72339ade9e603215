"""Reading the journal's definitions and table names."""

import json
import sys
from collections.abc import Callable
from functools import cached_property

from gmonk.analysis import Code, Definitions, TableName
from gmonk.database import Connection, scalar
from gmonk.journal.layouts import Layout

EVENTS = "SELECT pos, ref, detail::text FROM gmonk.event WHERE kind = 'definition' ORDER BY pos"
UNRECORDED = "SELECT ref, detail::text FROM gmonk.unrecorded_definitions()"
NAMES = """
SELECT e.pos, l.id, l.relation, l.relid, l.schema_name, l.table_name, l.ancestors, l.record
FROM gmonk.event e JOIN gmonk.layout l ON l.id = e.ref WHERE e.kind = 'layout' ORDER BY e.pos"""
CONSTRAINTS = """
SELECT r.id, conname::text,
       ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey))
FROM pg_constraint JOIN gmonk.relation r ON r.relid = conrelid::regclass WHERE contype IN ('p', 'u')"""
DEFAULTS = """
SELECT r.id, array_agg(refobjid::regproc || '()')
FROM pg_depend JOIN pg_attrdef d ON (classid, objid) = (d.tableoid, d.oid)
JOIN gmonk.relation r ON r.relid = adrelid::regclass WHERE refclassid = 'pg_proc'::regclass GROUP BY r.id"""
# Up to 14 a generated column depends on its inputs itself, and from 15 on its expression does.
GENERATED = """
SELECT r.id, g.attname::text, array_agg(i.attname::text)
FROM pg_attribute g JOIN gmonk.relation r ON r.relid = g.attrelid::regclass
JOIN pg_attrdef e ON (adrelid, adnum) = (g.attrelid, g.attnum), LATERAL (
    SELECT refobjid, refobjsubid FROM pg_depend WHERE (classid, objid) = (e.tableoid, e.oid)
    UNION SELECT refobjid, refobjsubid FROM pg_depend
    WHERE (classid, objid, objsubid) = ('pg_class'::regclass, g.attrelid, g.attnum)) d
JOIN pg_attribute i ON (i.attrelid, i.attnum) = (refobjid, refobjsubid)
WHERE g.attgenerated <> '' AND i.attrelid = g.attrelid GROUP BY 1, 2"""
OPERATORS = """
SELECT oprname::text, array_agg(proname::text) FROM pg_operator o JOIN pg_proc p ON p.oid = oprcode
WHERE o.oid >= 16384 AND provolatile <> 'i' AND NOT gmonk.is_harmless_function(p) GROUP BY 1"""

NOW = sys.maxsize
MOST_EPOCHS = 64


class Timeline:
    """The definitions over time, which are fetched when they are first needed."""

    def __init__(self, fetch: Callable[[], Definitions]) -> None:
        self._fetch = fetch
        self._epochs: dict[int, Code] = {}

    @cached_property
    def definitions(self) -> Definitions:
        return self._fetch()

    def code(self, pos: int | None) -> Code:
        """As at a position, or with None, as now."""
        epoch = self.definitions.epoch(pos or NOW)
        if epoch not in self._epochs:
            if len(self._epochs) > MOST_EPOCHS:
                self._epochs.clear()
            self._epochs[epoch] = Code(self.definitions, pos or NOW)
        return self._epochs[epoch]


def journaled(conn: Connection) -> Definitions:
    definitions = Definitions(scalar(conn, "SELECT gmonk.harmless_functions()"))
    for name in map(TableName._make, conn.execute(NAMES)):
        definitions.name_table(name)
    for pos, ref, detail in conn.execute(EVENTS):
        definitions.define(pos, ref, json.loads(detail))
    return definitions


def with_unrecorded(conn: Connection) -> Definitions:
    """Also what has changed in the catalog with no DDL hook to see it."""
    definitions = journaled(conn)
    definitions.constraints = {(table, name): columns for table, name, columns in conn.execute(CONSTRAINTS)}
    definitions.defaults = dict(conn.execute(DEFAULTS).fetchall())
    definitions.operators = dict(conn.execute(OPERATORS).fetchall())
    for table, name, inputs in conn.execute(GENERATED):
        definitions.generated.setdefault(table, {})[name] = inputs
    for ref, detail in conn.execute(UNRECORDED).fetchall():
        definitions.define(NOW - 1, ref, json.loads(detail))
    return definitions


def name_of(layout: Layout, pos: int) -> TableName:
    names = layout.schema_name, layout.table_name
    return TableName(pos, layout.id, layout.relation, layout.relid, *names, layout.ancestors, layout.record)
