"""Waiting until the journal holds all that has been committed."""

import math
import time
from collections.abc import Callable

from gmonk.database import Connection, scalar
from gmonk.errors import StaleJournalError

PATIENCE = 30.0  # seconds without progress

STATE = """
SELECT s.lsn >= %s::pg_lsn, s.lsn, p.last_value, p.is_called, pg_size_pretty(greatest(%s::pg_lsn - s.lsn, 0)),
       date_trunc('second', s.stored_at)
FROM gmonk.state s, gmonk.progress p"""


def catch_up(conn: Connection, at_most: float = math.inf, meanwhile: Callable[[], None] = lambda: None) -> None:
    """The connection must be in autocommit, since the barrier has to commit to be streamed.

    `meanwhile` is called at least every 50 ms of the wait, and can end it by raising.
    """
    require_capture(conn)
    barrier = scalar(conn, "SELECT gmonk.barrier()")
    seen = None
    started = moved_at = checked_at = time.monotonic()
    while True:
        reached, *progress, behind, stored_at = conn.execute(STATE, [barrier, barrier]).fetchall()[0]
        if reached:
            return
        meanwhile()
        now = time.monotonic()
        if progress != seen:
            seen, moved_at = progress, now
        elif now - moved_at > PATIENCE:
            since = f"what was committed after {stored_at}" if stored_at else "everything since the install"
            raise StaleJournalError(
                f"The daemon has made no progress for {PATIENCE:g} s. The journal is {behind} of WAL behind, "
                f"and may lack {since}. Start it with: gmonk daemon"
            )
        if now - started > at_most:
            raise StaleJournalError(f"The journal is {behind} of WAL behind. See: gmonk doctor")
        if now - checked_at > 1:
            checked_at = now
            require_capture(conn)
        time.sleep(min(0.001 + (now - started) / 20, 0.05))


def require_capture(conn: Connection) -> None:
    fault, standby = conn.execute("SELECT gmonk.capture_fault(), pg_is_in_recovery()").fetchall()[0]
    if fault:
        fix = "Connect to the primary." if standby else "To repair capture, run: gmonk install"
        raise StaleJournalError(f"Nothing is being captured: {fault}. {fix}")
