"""What reached the journal while a wrapped program ran.

It uses `connect_pooled`, since gmonk may have been given the same pooler as the program.
"""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from psycopg.rows import args_row

from gmonk.database import Connection, connect_pooled, scalar
from gmonk.errors import GmonkError

_TAGGED = """
SELECT count(*) FILTER (WHERE a.kind = 'write'), coalesce(sum(a.changes), 0)::bigint, coalesce(sum(removed), 0)::bigint,
       count(*) FILTER (WHERE a.kind = 'effect')
FROM gmonk.action a JOIN gmonk.run r ON r.id = a.run,
LATERAL (SELECT sum(rows) AS removed FROM gmonk.removal WHERE pos BETWEEN a.id AND a.last_pos) x
WHERE r.run_id = %s AND a.committed_at >= %s"""

_UNTAGGED_ROWS = """
SELECT table_name, count(*) FROM gmonk.changes
WHERE run_id IS NULL AND pos > %s AND committed_at BETWEEN %s AND %s GROUP BY 1 ORDER BY 2 DESC, 1"""

_UNTAGGED_DDL = "SELECT op, objects, removed_rows, blocked FROM gmonk.untagged_ddl_in(%s)"


@dataclass(frozen=True)
class Moment:
    at: datetime
    """By the server's clock, which also stamps commits."""
    pos: int


@dataclass(frozen=True)
class Totals:
    writes: int
    changes: int
    rows_removed: int
    effects: int


@dataclass(frozen=True)
class UntaggedStatement:
    """A TRUNCATE or schema change."""

    op: str
    objects: list[str]
    rows_removed: int | None
    blocked: str | None
    """Why it cannot be undone."""


def now(dsn: str) -> Moment:
    """Works for an agent's own role too, which may not read the journal."""
    with connect_pooled(dsn) as conn:
        readable = scalar(conn, "SELECT has_table_privilege(to_regclass('gmonk.state'), 'SELECT')")
        if readable is None:
            raise GmonkError(
                f"gmonk is not installed in database {conn.info.dbname}, so nothing could be undone. Run: gmonk install"
            )
        pos = scalar(conn, "SELECT pos FROM gmonk.state") if readable else 0
        return Moment(scalar(conn, "SELECT clock_timestamp()"), pos)


def totals(conn: Connection, run_id: str, start: Moment) -> Totals:
    return Totals(*conn.execute(_TAGGED, [run_id, start.at]).fetchall()[0])


def untagged_rows(conn: Connection, start: Moment, end: Moment) -> dict[str, int]:
    """The number of changes by table, largest first."""
    return dict(conn.execute(_UNTAGGED_ROWS, [start.pos, start.at, end.at]).fetchall())


def untagged_statements(dsn: str, period: UUID) -> list[UntaggedStatement]:
    """Needs neither the daemon nor the right to read the journal."""
    with connect_pooled(dsn) as conn:
        return conn.cursor(row_factory=args_row(UntaggedStatement)).execute(_UNTAGGED_DDL, [period]).fetchall()
