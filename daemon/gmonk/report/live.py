"""The rows that some changes wrote, as they are now."""

from collections.abc import Collection

from gmonk.database import Connection
from gmonk.display.words import Values
from gmonk.journal.naming import named
from gmonk.journal.reader import FIELDS, Journal, open_journal
from gmonk.reversal.open_table import Untrusted, open_table
from gmonk.reversal.staging import Stage

Live = Values | str | None  # the row; or why it cannot be read; or None where no row has that key

BY_TABLE = "SELECT relation, array_agg(pos) FROM gmonk.change WHERE pos = ANY (%s::bigint[]) GROUP BY 1"
CHANGES = f"SELECT pos, {FIELDS} FROM gmonk.change WHERE pos = ANY (%s::bigint[])"


def live_rows(conn: Connection, positions: Collection[int]) -> dict[int, Live]:
    """By each change's position, under the column names that the change knew. Locks no rows."""
    journal = open_journal(conn)
    found: dict[int, Live] = {}
    for relation, own in conn.execute(BY_TABLE, [list(positions)]).fetchall():
        with conn.transaction(force_rollback=True):
            conn.execute("SET LOCAL lock_timeout = '10s'")
            try:
                found |= _of_table(journal, relation, own)
            except Untrusted as problem:
                found |= dict.fromkeys(own, f"the table {problem}")
    return found


def _of_table(journal: Journal, relation: int, positions: list[int]) -> dict[int, Live]:
    opened = open_table(journal.conn, journal, relation, min(positions), lock=False, many=False, assumed=None)
    frame = opened.frame
    assert opened.stage
    changes = journal.changes(frame.layout, CHANGES, [positions])
    rows = [change.after or change.before or [] for change in changes]
    live = Stage(journal.conn, journal.codec, frame, opened.stage, lock=False).look_up(rows)
    found: dict[int, Live] = {}
    for change, row in zip(changes, rows, strict=True):
        matches = live.get(frame.identify(row))
        found[change.pos] = named(change.layout, matches[0][1], range(len(row))) if matches else None
    return found
