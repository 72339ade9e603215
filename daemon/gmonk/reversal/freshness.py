"""Noticing that what an attempt has read about its tables is out of date.

Row changes are taken in as they arrive. Layouts, unseen writes, gaps and definitions are read once, and shape all the
rest. So each barrier is followed by a look for new ones, and the attempt starts again if there are any.
"""

from collections.abc import Collection

from gmonk.database import Connection, scalar

# The attempt's tables are those that it has locked. A new definition matters only to the writes that follow it. Where
# there are no event triggers, it shows in the catalog before it does in the journal.
IS_OUTDATED = """
WITH own AS (SELECT id FROM gmonk.relation WHERE relid::oid IN (SELECT relation FROM pg_locks WHERE pid = %(pid)s)),
     new AS (SELECT kind, relation FROM gmonk.event WHERE pos > %(since)s)
SELECT CASE
    WHEN EXISTS (SELECT FROM new WHERE kind IN ('layout', 'unseen', 'gap')
                 AND (relation IS NULL OR relation IN (TABLE own))) THEN true
    WHEN EXISTS (SELECT FROM new WHERE kind = 'definition') OR gmonk.definitions_version() <> %(definitions)s THEN (
        SELECT true FROM gmonk.change WHERE pos > %(since)s AND relation + 0 IN (TABLE own) ORDER BY pos LIMIT 1
    ) OR EXISTS (SELECT FROM gmonk.pack WHERE relation IN (TABLE own) AND first > %(since)s) END"""
CATALOG_VERSION = """
SELECT ARRAY(SELECT concat_ws(' ', c.oid, c.xmin, ARRAY(
                 SELECT xmin FROM pg_attribute WHERE attrelid = c.oid ORDER BY attnum))
             FROM gmonk.relation JOIN pg_class c ON c.oid = relid WHERE id = ANY (%s::integer[]) ORDER BY id)"""


class Outdated(Exception):
    """A table was altered, truncated or missed by capture after the attempt had read about it."""


class Freshness:
    """Make it before the attempt reads anything. `pid` is the backend of `conn`."""

    def __init__(self, conn: Connection, side: Connection, pid: int) -> None:
        self._conn, self._side, self._pid = conn, side, pid
        query = "SELECT pos, gmonk.definitions_version() FROM gmonk.state"
        self._since, self._definitions = side.execute(query).fetchall()[0]

    def check_journal(self) -> int:
        """Call after a barrier. Returns the position up to which the journal holds nothing new but row changes."""
        last: int = scalar(self._side, "SELECT pos FROM gmonk.state")
        params = {"pid": self._pid, "since": self._since, "definitions": self._definitions}
        if last > self._since and self._side.execute(IS_OUTDATED, params).fetchall()[0][0]:
            raise Outdated
        return last

    def check_snapshot(self, relations: Collection[int]) -> None:
        """A preview's snapshot is older than its locks, and a table that was rewritten between them looks empty."""
        if len({tuple(scalar(conn, CATALOG_VERSION, list(relations))) for conn in (self._conn, self._side)}) > 1:
            raise Outdated
