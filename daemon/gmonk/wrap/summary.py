"""What reached the journal while a wrapped program ran."""

from dataclasses import dataclass
from datetime import datetime

from gmonk.database import Connection, connect, scalar
from gmonk.errors import GmonkError

_TAGGED = """
SELECT count(*) FILTER (WHERE a.kind = 'write'), coalesce(sum(a.changes), 0)::bigint,
       count(*) FILTER (WHERE a.kind = 'effect')
FROM gmonk.action a JOIN gmonk.run r ON r.id = a.run WHERE r.run_id = %s AND a.committed_at >= %s"""

_UNTAGGED = """
SELECT table_name, count(*) FROM gmonk.changes
WHERE run_id IS NULL AND pos > %s AND committed_at BETWEEN %s AND %s GROUP BY 1 ORDER BY 2 DESC, 1"""


@dataclass(frozen=True)
class Moment:
    at: datetime
    """By the server's clock, which also stamps commits."""
    pos: int


@dataclass(frozen=True)
class Summary:
    writes: int
    changes: int
    effects: int
    untagged: dict[str, int]
    """Changes by table, looked for only when no tagged write arrived."""


def now(dsn: str) -> Moment:
    """Works for an agent's own role too, which may not read the journal."""
    with connect(dsn) as conn:
        readable = scalar(conn, "SELECT has_table_privilege(to_regclass('gmonk.state'), 'SELECT')")
        if readable is None:
            raise GmonkError(
                f"gmonk is not installed in database {conn.info.dbname}, so nothing could be undone. Run: gmonk install"
            )
        pos = scalar(conn, "SELECT pos FROM gmonk.state") if readable else 0
        return Moment(scalar(conn, "SELECT clock_timestamp()"), pos)


def summarise(conn: Connection, run_id: str, start: Moment, end: Moment) -> Summary:
    writes, changes, effects = conn.execute(_TAGGED, [run_id, start.at]).fetchall()[0]
    untagged = [] if writes else conn.execute(_UNTAGGED, [start.pos, start.at, end.at]).fetchall()
    return Summary(writes, changes, effects, dict(untagged))
