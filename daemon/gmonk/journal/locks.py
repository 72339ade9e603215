"""Taking locks that the application also wants: briefly, with a limit, and naming whoever is in the way."""

import time
from collections.abc import Callable

import psycopg

from gmonk.database import Connection
from gmonk.errors import GmonkError

# While gmonk queues for a table lock, the application queues behind it. So each try is short.
TRY_FOR = "300ms"

SESSIONS = """
SELECT DISTINCT format('pid %%s (%%s, %%s for %%s)', a.pid, a.usename, coalesce(a.state, 'state hidden'),
                       coalesce(date_trunc('second', now() - a.xact_start)::text, 'an unknown time'))
FROM pg_stat_activity a LEFT JOIN pg_locks l ON l.pid = a.pid AND l.granted
WHERE a.pid <> pg_backend_pid() AND CASE WHEN %(table)s::oid IS NULL THEN a.backend_xid IS NOT NULL
      ELSE l.relation = %(table)s AND a.datname = current_database() END
UNION ALL SELECT format('prepared transaction %%L', gid) FROM pg_prepared_xacts"""


def in_the_way(conn: Connection, table: int | None) -> str:
    """The sessions that hold a lock on the table or, with no table, have an open writing transaction."""
    return ", ".join(row[0] for row in conn.execute(SESSIONS, {"table": table})) or "a session that has since ended"


def briefly(conn: Connection, table: int | None, what: str, patience: float, work: Callable[[], object]) -> None:
    """Do the work in a transaction of its own, trying again for `patience` seconds."""
    deadline = time.monotonic() + patience
    while True:
        try:
            with conn.transaction():
                conn.execute("SELECT set_config('lock_timeout', %s, true)", [TRY_FOR])
                work()
            return
        except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected) as error:
            if time.monotonic() > deadline:
                raise GmonkError(
                    f"Could not lock {what} within {patience:g} s. In the way: {in_the_way(conn, table)}. "
                    "End that transaction, or allow longer with --lock-timeout."
                ) from error
            time.sleep(0.3)
