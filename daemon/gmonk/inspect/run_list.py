"""Listing runs, for `gmonk runs`."""

from dataclasses import asdict, dataclass
from datetime import datetime

from psycopg.rows import args_row

from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError

# Unless their size is asked for, the runs are ordered by their last action's index entry, so that only those listed
# need to be added up.
RUNS = """
SELECT v.run_id, v.state, v.started_at, v.last_action_at, v.actions, v.changes, v.rows_removed, v.roles, v.reverses,
       v.pinned, v.stopped
FROM (SELECT r.id, r.run_id, z.id AS newest,
             (SELECT changes + rows_removed FROM gmonk.runs WHERE %(by_size)s AND run_id = r.run_id) AS size
      FROM gmonk.run r,
           LATERAL (SELECT id, committed_at FROM gmonk.action WHERE run = r.id ORDER BY seq DESC LIMIT 1) z
      WHERE (%(run)s::text IS NULL OR r.run_id = %(run)s)
        AND z.committed_at >= coalesce(%(since)s::timestamptz, '-infinity')
      ORDER BY size DESC, newest DESC OFFSET 0) r,
     LATERAL (SELECT * FROM gmonk.runs WHERE run_id = r.run_id OFFSET 0) v
WHERE (%(state)s::text IS NULL OR v.state = %(state)s)
  AND EXISTS (SELECT FROM gmonk.action a WHERE a.run = r.id
              AND a.committed_at BETWEEN coalesce(%(since)s::timestamptz, '-infinity')
                                     AND coalesce(%(until)s::timestamptz, 'infinity')
              AND (%(role)s::text IS NULL OR a.role = %(role)s)
              AND (%(relations)s::integer[] IS NULL OR a.relations && %(relations)s::integer[]
                   OR EXISTS (SELECT FROM gmonk.event e WHERE e.pos BETWEEN a.id AND a.last_pos
                              AND e.relation = ANY (%(relations)s::integer[]))) OFFSET 0)
ORDER BY r.size DESC, r.newest DESC LIMIT %(limit)s"""

# Former names count, and a partitioned table stands for its partitions.
RELATIONS = """
WITH named AS (SELECT array_agg(relation) AS ids FROM gmonk.layout
               WHERE %s IN (table_name, schema_name || '.' || table_name, format('%%I.%%I', schema_name, table_name)))
SELECT array_agg(DISTINCT relation) FROM gmonk.layout, named WHERE relation = ANY (ids) OR ancestors && ids"""


@dataclass(frozen=True)
class RunSummary:
    run: str
    state: str
    started_at: datetime
    last_action_at: datetime
    actions: int
    changes: int
    rows_removed: int  # by TRUNCATE and DROP
    roles: list[str]
    reverses: str | None
    pinned: bool
    stopped: bool


@dataclass(frozen=True)
class RunFilters:
    """A run matches if it is in the state, and one of its actions meets all the rest."""

    run: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    role: str | None = None
    table: str | None = None
    state: str | None = None


def find_runs(conn: Connection, filters: RunFilters, limit: int, *, by_size: bool = False) -> list[RunSummary]:
    """The most recently active first, or those that changed, truncated and dropped the most rows."""
    relations = None if filters.table is None else _relations(conn, filters.table)
    params = asdict(filters) | {"relations": relations, "limit": limit, "by_size": by_size}
    return conn.cursor(row_factory=args_row(RunSummary)).execute(RUNS, params).fetchall()


def _relations(conn: Connection, table: str) -> list[int]:
    found: list[int] | None = scalar(conn, RELATIONS, table)
    if found:
        return found
    known = [row[0] for row in conn.execute("SELECT table_name FROM gmonk.coverage ORDER BY 1 LIMIT 11")]
    listed = ", ".join(known[:10]) + (" and more in gmonk.coverage" if len(known) > 10 else "")
    raise GmonkError(f"The journal knows no table {table}. It knows: {listed or 'none'}.")
