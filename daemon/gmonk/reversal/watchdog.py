"""Ending the transaction of a suspended or disconnected command, once another session waits for its locks.

A third connection runs the watchdog inside the server, where it does not depend on this process. It does what
idle_in_transaction_session_timeout cannot: it spares a transaction that blocks no one, and it also ends one that is
stuck in the middle of a COPY or of a result.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg
from psycopg import sql
from psycopg.pq import DiagnosticField

from gmonk import database
from gmonk.database import Connection, scalar
from gmonk.errors import SuspendedError

SILENCE = 0.7  # seconds
HEARTBEAT = 0.1
ENDED_IT = "GMK01"

# The second connection holds this lock for as long as the watchdog is wanted.
KEY = "hashtext('gmonk watchdog'), {watchdog}"
# The command is silent while both of its backends wait for it. Each round commits, so as to hold no snapshot.
WATCH = f"""
DO $$
DECLARE
    heard timestamptz := clock_timestamp();
BEGIN
    WHILE NOT pg_try_advisory_xact_lock({KEY}) LOOP
        SELECT greatest(heard, max(CASE WHEN wait_event_type = 'Client' THEN state_change END),
                        max(CASE WHEN wait_event_type IS DISTINCT FROM 'Client' OR state_change IS NULL THEN now() END))
        INTO heard FROM pg_stat_activity WHERE pid IN ({{pid}}, {{side}});
        IF now() - heard > make_interval(secs => {{silence}})
           AND EXISTS (SELECT FROM pg_stat_activity WHERE pid = {{pid}} AND state <> 'idle')
           AND EXISTS (SELECT FROM pg_locks WHERE NOT granted AND {{pid}} = ANY (pg_blocking_pids(pid))) THEN
            PERFORM pg_terminate_backend({{pid}});
            RAISE SQLSTATE '{ENDED_IT}' USING MESSAGE = 'gmonk ended the transaction of a silent command';
        END IF;
        PERFORM pg_sleep(0.05);
        COMMIT;
    END LOOP;
END $$"""


def backend_pid(conn: Connection) -> int:
    """Behind a pooler, the pid that the connection reports is not the backend's."""
    pid: int = scalar(conn, "SELECT pg_backend_pid()")
    return pid


@contextmanager
def watched(conn: Connection, side: Connection, pid: int) -> Iterator[None]:
    """`pid` is the backend of `conn`. The heartbeat goes over `side`, so that planning does not count as silence."""
    done = threading.Event()
    heart = threading.Thread(target=_beat, args=(side, done), name="heartbeat", daemon=True)
    watchdog = database.connect(side.info.dsn, password=side.info.password, application_name="gmonk watchdog")
    try:
        watchdog.execute("SET ROLE NONE")  # only the login role can see and end its own sessions
        names = {"pid": pid, "side": backend_pid(side), "watchdog": backend_pid(watchdog), "silence": SILENCE}
        key = sql.SQL(KEY).format(**names)
        side.execute(sql.SQL("SELECT pg_advisory_lock({})").format(key))
        watchdog.pgconn.send_query(sql.SQL(WATCH).format(**names).as_bytes(watchdog))
        heart.start()
        try:
            yield
        finally:
            done.set()
            heart.join()
            with suppress(psycopg.Error):
                side.execute(sql.SQL("SELECT pg_advisory_unlock({})").format(key))
    except psycopg.Error as error:
        if conn.broken and not side.broken and _has_ended_it(watchdog):
            raise SuspendedError(
                f"The server rolled this command's transaction back: the command was silent for {SILENCE:g} s, as when "
                "it is suspended or cut off, while other sessions waited for its locks."
            ) from error
        raise
    finally:
        watchdog.close()


def _beat(side: Connection, done: threading.Event) -> None:
    with suppress(psycopg.Error):  # the command's own next use of the connection reports it
        while not done.wait(HEARTBEAT):
            side.execute("SELECT", prepare=False)


def _has_ended_it(watchdog: Connection) -> bool:
    result = watchdog.pgconn.get_result()
    return result is not None and result.error_field(DiagnosticField.SQLSTATE) == ENDED_IT.encode()
