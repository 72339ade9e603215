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
    for ref, detail in conn.execute(UNRECORDED).fetchall():
        definitions.define(NOW - 1, ref, json.loads(detail))
    return definitions


def name_of(layout: Layout, pos: int) -> TableName:
    names = layout.schema_name, layout.table_name
    return TableName(pos, layout.id, layout.relation, layout.relid, *names, layout.ancestors, layout.record)
