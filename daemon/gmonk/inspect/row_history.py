"""Reading who wrote to one row, for `gmonk history`. The changes come from the SQL function gmonk.history."""

from dataclasses import dataclass
from datetime import datetime

from psycopg.errors import Diagnostic
from psycopg.rows import args_row
from psycopg.types.json import Jsonb

from gmonk.database import Connection
from gmonk.journal.naming import Values

CHANGES = """
SELECT pos, run_id, seq, xid, committed_at, table_name, kind, key, before, after, ops, count(*) OVER ()
FROM gmonk.history(%s, %s) ORDER BY pos DESC LIMIT %s"""

COLUMNS = "SELECT names FROM gmonk.layout WHERE relation = ANY (gmonk.tables_named(%s)) ORDER BY id DESC"

# A run's TRUNCATE or DROP takes a row away without a change to it.
REMOVALS = """
SELECT m.pos, r.run_id, a.seq, a.committed_at, gmonk.table_name(m.relation), sum(m.rows)::bigint
FROM gmonk.removal m, gmonk.action_at(m.pos) a JOIN gmonk.run r ON r.id = a.run
WHERE m.relation IN (SELECT unnest(gmonk.tables_named(%s))) AND m.rows > 0 AND m.pos > %s
GROUP BY 1, 2, 3, 4, 5 ORDER BY 1"""


@dataclass(frozen=True)
class HistoryEntry:
    pos: int
    run: str | None  # with `seq`, None for an untagged write
    seq: int | None
    xid: int
    committed_at: datetime
    table: str
    kind: str
    key: Values
    before: Values | None
    after: Values | None
    ops: dict[str, str] | None


@dataclass(frozen=True)
class TableRemoval:
    pos: int
    run: str
    seq: int
    committed_at: datetime
    table: str
    rows: int


@dataclass(frozen=True)
class KeyHistory:
    changes: list[HistoryEntry]  # oldest first
    changes_left_out: int  # which are older still
    removals: list[TableRemoval]  # of the row's table, whether or not the row was in it then
    incomplete: list[str]  # why changes may be missing


def read_history(conn: Connection, table: str, key: Values, most: int) -> KeyHistory:
    """The latest `most` changes."""
    incomplete: list[str] = []

    def note(notice: Diagnostic) -> None:
        incomplete.append(notice.message_primary or "")

    conn.add_notice_handler(note)
    try:
        with conn.transaction():
            conn.execute("SET LOCAL client_min_messages = notice")
            found = conn.execute(CHANGES, [table, Jsonb(key), most]).fetchall()
    finally:
        conn.remove_notice_handler(note)
    columns = list(dict.fromkeys(name for (names,) in conn.execute(COLUMNS, [table]) for name in names))

    def in_order(image: Values | None) -> Values | None:
        return image and {name: image[name] for name in columns if name in image}

    changes = [
        HistoryEntry(pos, run, seq, xid, at, name, kind, in_order(row) or {}, in_order(old), in_order(new), ops)
        for pos, run, seq, xid, at, name, kind, row, old, new, ops, _ in reversed(found)
    ]
    left_out = found[0][-1] - len(found) if found else 0
    since = changes[0].pos if left_out else 0
    removals = conn.cursor(row_factory=args_row(TableRemoval)).execute(REMOVALS, [table, since]).fetchall()
    return KeyHistory(changes, left_out, removals, incomplete)
