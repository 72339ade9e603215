"""Deleting in small transactions what one query has found."""

import time
from collections.abc import Iterator
from typing import Any

from gmonk.database import Connection, scalar

BATCH = 2000  # rows
PACKS = 50

# Only kept actions and those still to be adopted look at events, and only at later ones. Layouts are kept.
# So are the definitions that were in force at the oldest position, and a gap that came after a kept run began.
EVENTS = """
WITH needed (first) AS (
    SELECT least(pruned_to, (SELECT min(id) FROM gmonk.action WHERE kind <> 'effect'),
                 gmonk.oldest_position()) FROM gmonk.state)
SELECT pos FROM gmonk.event e, needed WHERE pos < first AND CASE kind
    WHEN 'definition' THEN EXISTS (
        SELECT FROM gmonk.event later WHERE kind = 'definition' AND ref = e.ref AND pos > e.pos AND pos <= first)
    WHEN 'gap' THEN relation IS NOT NULL OR NOT EXISTS (SELECT FROM gmonk.run_period WHERE started_at <= at)
    WHEN 'ddl' THEN NOT EXISTS (SELECT FROM gmonk.schema_change WHERE id = ref)
    ELSE kind IN ('unseen', 'uncaptured', 'removal') END"""
# The daemon moves the position of a value that it wants again.
LARGE_VALUES = """
DELETE FROM gmonk.large_value WHERE digest IN (
    SELECT digest FROM gmonk.large_value JOIN unnest(%s::text[], %s::bigint[]) u (digest, pos) USING (digest, pos)
    FOR UPDATE OF large_value SKIP LOCKED)"""
SAVED_ROWS = """SELECT ctid::text, copy FROM gmonk.saved_row
                WHERE copy = ANY (ARRAY(SELECT id FROM gmonk.saved_copy WHERE change = ANY (%s::bigint[])))"""
CHANGES = "DELETE FROM gmonk.change WHERE pos = ANY (%b::bigint[])"
UNNEEDED_IN_PACKS = "SELECT relation, first, positions::text FROM gmonk.unneeded_in_packs('{}', %s)"
FROM_PACKS = """
SELECT sum(gmonk.remove_from_pack(relation, first, positions::int8multirange))
FROM unnest(%s::integer[], %s::bigint[], %s::text[]) p (relation, first, positions)"""
# Evidence may stay for weeks. So little of it is no smaller as a pack, and has no index entries there.
REMNANTS = "SELECT first + unnest(offsets) FROM gmonk.pack WHERE last <= %s AND changes <= 4"
UNPACK = "SELECT gmonk.unpack(gmonk.as_ranges(%b::bigint[]))"


def batches(conn: Connection, size: int, query: str, *params: Any) -> Iterator[list[list[Any]]]:
    """Each batch as a list for each column. A held cursor keeps no snapshot, which would stop vacuum everywhere."""
    with conn.cursor("gmonk_sweep", withhold=True) as cursor:
        cursor.execute(query, params or None)
        while rows := cursor.fetchmany(size):
            started = time.monotonic()
            yield [list(column) for column in zip(*rows, strict=True)]
            if len(rows) == size:  # the slot has to read past the WAL of each batch before it gets to newer writes
                time.sleep(time.monotonic() - started)


def delete(conn: Connection, statement: str, query: str, *params: Any) -> int:
    """`statement` takes an array for each column of `query`."""
    return sum(conn.execute(statement, batch, prepare=False).rowcount for batch in batches(conn, BATCH, query, *params))


def changes(conn: Connection, last: int) -> int:
    """Those up to a position that are in no action and are no evidence."""
    packed: int = sum(scalar(conn, FROM_PACKS, *batch) for batch in batches(conn, PACKS, UNNEEDED_IN_PACKS, last))
    for batch in batches(conn, BATCH, REMNANTS, last):
        conn.execute(UNPACK, batch)
    return packed + delete(conn, CHANGES, "SELECT gmonk.unneeded_changes('{}', %s)", last)


def large_values(conn: Connection) -> None:
    delete(conn, LARGE_VALUES, "SELECT * FROM gmonk.unused_large_values()")


def texts(conn: Connection) -> None:
    """The statements and large values that nothing refers to. This reads the whole journal."""
    delete(conn, "DELETE FROM gmonk.statement WHERE id = ANY (%b::bigint[])", "SELECT gmonk.unused_statements()")
    large_values(conn)


def saved_rows(conn: Connection, schema_changes: list[int]) -> None:
    rows = "DELETE FROM gmonk.saved_row WHERE ctid = ANY (%s::tid[]) AND copy + 0 = ANY (%s::bigint[])"
    delete(conn, rows, SAVED_ROWS, schema_changes)


def events(conn: Connection) -> None:
    """With the copies that schema changes saved."""
    for (chain,) in conn.execute("SELECT gmonk.expired_schema_changes()").fetchall():
        saved_rows(conn, chain)
        conn.execute("SELECT gmonk.remove_schema_changes(%s::bigint[])", [chain])
    delete(conn, "DELETE FROM gmonk.event WHERE pos = ANY (%b::bigint[])", EVENTS)
