"""The daemon's pruning: a thread and a connection of its own, so that capture never waits for a round."""

import itertools
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import psycopg
import structlog

from gmonk.database import Connection
from gmonk.retention import policy, size
from gmonk.retention.handover import BusyError, alone
from gmonk.settings import Retention

log = structlog.get_logger()

# Counted in checks of the size. A journal that is over its limit is pruned at once.
ROUND_EVERY, THOROUGH_EVERY = 5, 60


class Pruner(threading.Thread):
    """It runs for the length of a `with` block."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        super().__init__(name="pruner", daemon=True)
        self._connect = connect
        self._stopping = threading.Event()
        self._conn: Connection | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        if (conn := self._conn) and not conn.closed:
            with suppress(psycopg.Error):
                conn.cancel_safe(timeout=2)

    def run(self) -> None:
        pause = Retention.check_seconds
        for check in itertools.count():
            try:
                with self._connect() as self._conn:
                    settings = size.stored_settings(self._conn)
                    pause = settings.check_seconds
                    if check:  # a daemon that has just started has catching up to do
                        _check(self._conn, settings, check - 1)
            except BusyError:
                pass
            except Exception as error:
                if not self._stopping.is_set():  # only the first line: the others may quote a row
                    log.error("pruning failed; it will be tried again", reason=str(error).partition("\n")[0])
            if self._stopping.wait(pause):
                return


def _check(conn: Connection, settings: Retention, count: int) -> None:
    conn.execute("SELECT gmonk.record_definitions()")
    if count % ROUND_EVERY == 0:
        conn.execute("SELECT gmonk.survey_tables()")
    if count % ROUND_EVERY and not size.measure(conn, settings.limit_bytes).is_over:
        return
    with alone(conn, patience=0):
        done = policy.prune(conn, thorough=count % THOROUGH_EVERY == 0)
    if done.runs or done.changes:
        log.info("pruned", runs=len(done.runs), changes=done.changes, size_bytes=done.size_bytes)
    if done.clock_doubted_until and count % THOROUGH_EVERY == 0:
        log.warning("the clock has leapt, so nothing ages for now", until=done.clock_doubted_until.isoformat())
    if done.blocked_runs:
        log.error("the size limit has blocked actions", runs=done.blocked_runs[:20], count=len(done.blocked_runs))
    if at_risk := done.runs_at_risk:
        log.warning("runs may lose evidence; raise retention.max_size_mb", runs=at_risk[:20], count=len(at_risk))
