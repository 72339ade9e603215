"""Taking locks that the application also wants: briefly, with a limit, and naming whoever is in the way."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import psycopg
from psycopg import sql

from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError

# Goes through tables, each an oid and a name, and may show the progress.
Track = Callable[[Sequence[tuple[int, str]]], Iterable[tuple[int, str]]]

# While gmonk queues for a table lock, the application queues behind it. So each try is short.
TRY_MS = 300
# The second limit is for a process that is suspended while it holds the lock.
LIMITS = "SELECT set_config('lock_timeout', %s, true), set_config('idle_in_transaction_session_timeout', %s, true)"

HOLDERS = """
SELECT DISTINCT CASE
    WHEN l.pid IS NULL THEN format('prepared transaction %L', (
        SELECT gid FROM pg_prepared_xacts JOIN pg_locks x ON x.transactionid = transaction
        WHERE x.virtualtransaction = l.virtualtransaction LIMIT 1))
    ELSE format('pid %s (%s, %s for %s)', l.pid, coalesce(a.usename, 'autovacuum'), coalesce(a.state, 'state hidden'),
                coalesce(date_trunc('second', now() - coalesce(a.xact_start, a.state_change))::text, 'an unknown time'))
    END
FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
WHERE l.granted AND l.pid IS DISTINCT FROM pg_backend_pid() AND ({}) ORDER BY 1"""
HERE = "l.database = (SELECT oid FROM pg_database WHERE datname = current_database())"
WRITERS = "l.locktype = 'transactionid'"
ON_JOURNAL = f"{HERE} AND l.relation IN (SELECT oid FROM pg_class WHERE relnamespace = to_regnamespace('gmonk'))"
INSTALLING = f"{HERE} AND l.locktype = 'advisory' AND l.objid = hashtext('gmonk install')::oid"
# Those that keep the daemon from writing: by a lock on a whole table of the journal, or on a row that it waits for.
STOPPING_CAPTURE = f"""
{ON_JOURNAL} AND (l.mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
    OR l.pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_locks l WHERE {ON_JOURNAL}))"""

# Autovacuum gives way only to someone who has waited for deadlock_timeout.
OUTLASTING_AUTOVACUUM = f"""
SELECT least(setting::integer, 2000) FROM pg_settings WHERE name = 'deadlock_timeout' AND (
    SELECT bool_and(a.pid IS NOT NULL AND a.usesysid IS NULL) FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
    WHERE l.granted AND {HERE} AND l.relation = %s::oid AND l.mode = 'ShareUpdateExclusiveLock')"""


def holders(conn: Connection, condition: str, *values: object) -> list[str]:
    query = sql.SQL(HOLDERS).format(sql.SQL(condition).format(*values))
    return [row[0] for row in conn.execute(query)]


def in_the_way(conn: Connection, table: int | None, otherwise: str = WRITERS) -> str:
    """The sessions that hold a lock on the table or, with no table, have an open writing transaction."""
    found = holders(conn, otherwise) if table is None else holders(conn, HERE + " AND l.relation = {}::oid", table)
    return ", ".join(found) or "a session that has since ended"


def briefly(conn: Connection, table: int | None, what: str, patience: float, work: Callable[[], object]) -> None:
    """Do the work in a transaction of its own, trying again for `patience` seconds. No table means the journal."""
    deadline = time.monotonic() + patience
    wait = TRY_MS
    while True:
        try:
            with conn.transaction():
                conn.execute(LIMITS, [str(wait), "1s" if table else "5s"])
                work()
            return
        except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected) as error:
            if time.monotonic() > deadline:
                who = in_the_way(conn, table, f"{ON_JOURNAL} OR {INSTALLING}")
                raise GmonkError(
                    f"Could not lock {what} within {patience:g} s. In the way: {who}. "
                    "End that transaction, or allow longer with --lock-timeout."
                ) from error
            time.sleep(TRY_MS / 1000)
            # No two long tries in a row: an autovacuum against wraparound never gives way.
            wait = TRY_MS + (scalar(conn, OUTLASTING_AUTOVACUUM, table) or 0) if wait == TRY_MS else TRY_MS


def lock_installation(conn: Connection, patience: float) -> None:
    """One install or uninstall at a time. The lock lasts as long as the connection."""
    lock = partial(conn.execute, "SELECT pg_advisory_lock(hashtext('gmonk install'))")
    briefly(conn, None, "the journal against another install", patience, lock)
