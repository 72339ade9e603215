"""Running `alerts.command`, on a thread and a connection of its own, so that capture never waits for it."""

import threading
from collections.abc import Callable
from typing import Self

import psycopg
import structlog

from gmonk.database import Connection, scalar
from gmonk.effects.executors import CommandExecutor
from gmonk.settings import Alerts

log = structlog.get_logger()

RETRY_SECONDS = 5.0
# A run that has passed a limit does not wait behind a test suite's truncates.
TAKE_NEXT = """
UPDATE gmonk.alert a SET sent = true
WHERE id = (SELECT id FROM gmonk.alert WHERE NOT sent ORDER BY event = 'rows_removed', id
            LIMIT 1 FOR UPDATE SKIP LOCKED)
RETURNING gmonk.alert_document(a)"""


def send_alerts(conn: Connection, settings: Alerts, goes_on: Callable[[], bool] = lambda: True) -> None:
    """An alert is marked as sent just before its command starts, so that no restart repeats it."""
    conn.execute("SET synchronous_commit = local")
    if not settings.command:  # a command that is set later must not be given old news
        conn.execute("UPDATE gmonk.alert SET sent = true WHERE NOT sent")
        return
    program = CommandExecutor(tuple(settings.command), settings.timeout)
    while goes_on() and (alert := scalar(conn, TAKE_NEXT)):
        try:
            outcome = program.send(alert)
            failure = None if outcome.ok else outcome.detail
        except (OSError, ValueError) as error:
            failure = str(error)
        if failure is not None:
            log.error("alerts.command failed", alert=alert["id"], reason=failure)


class Alerter(threading.Thread):
    """It runs for the length of a `with` block, and starts with the alerts that an earlier daemon left."""

    def __init__(self, connect: Callable[[], Connection], settings: Alerts) -> None:
        super().__init__(name="alerter", daemon=True)
        self._connect, self._settings = connect, settings
        self._stopping = False
        self._due = threading.Event()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self.wake()

    def wake(self) -> None:
        self._due.set()

    def run(self) -> None:
        while not self._stopping:
            pause = None
            try:
                with self._connect() as conn:
                    send_alerts(conn, self._settings, lambda: not self._stopping)
            except psycopg.Error as error:
                log.warning("sending alerts failed; it will be tried again", reason=str(error).partition("\n")[0])
                pause = RETRY_SECONDS
            self._due.wait(pause)
            self._due.clear()
