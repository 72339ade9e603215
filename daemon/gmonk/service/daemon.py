"""The daemon's main loop: connect, capture, wait as a standby, and reconnect."""

import signal
import sys
import time
from contextlib import ExitStack, suppress

import psycopg
import structlog

from gmonk.capture.recovery import Recovery
from gmonk.capture.session import NETWORK, ReopenError, open_session
from gmonk.database import connect, scalar
from gmonk.errors import GmonkError
from gmonk.install.migrations import require_installed
from gmonk.journal.barrier import catch_up
from gmonk.service.alerter import Alerter, send_alerts
from gmonk.service.endpoint import Endpoint
from gmonk.service.health import Pulse, State
from gmonk.service.pruner import Pruner
from gmonk.service.systemd import Notifier
from gmonk.settings import Alerts, Settings

log = structlog.get_logger()

SLOT_IS_TAKEN = "SELECT active FROM pg_replication_slots WHERE slot_name = %s AND database = current_database()"


class Daemon:
    def __init__(self, dsn: str, alerts: Alerts) -> None:
        self._dsn, self._alerts = dsn, alerts
        self._systemd = Notifier()
        self._pause = 0.0
        self._recovery = Recovery()
        self._stopping = False  # not an Event: setting one from a signal handler can deadlock
        self.pulse = Pulse(turned_at=time.monotonic())

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        self._systemd.send("READY=1")
        while self._turn():
            try:
                try:
                    self._capture()
                except psycopg.errors.ObjectInUse:
                    self._stand_by()
            except (psycopg.Error, GmonkError) as error:
                self.pulse.interruptions += 1
                self._enter("interrupted", str(error).partition("\n")[0])  # the other lines may quote a row
                self._pause = min(2 * self._pause + 0.05, 2.0)
                time.sleep(self._pause)
        self._systemd.send("STOPPING=1")
        log.info("stopped")

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def _turn(self) -> bool:
        """Every loop passes through here, so the watchdog is fed exactly while one of them is turning."""
        self.pulse.turned_at = time.monotonic()
        self._systemd.feed_watchdog()
        return not self._stopping

    def _capture(self) -> None:
        with suppress(ReopenError), ExitStack() as while_capturing, open_session(self._dsn, self._recovery) as session:
            store, before = session.store, self.pulse.changes.copy()
            counted = opened_at = store.lsn
            alerter = while_capturing.enter_context(Alerter(lambda: connect(self._dsn, **NETWORK), self._alerts))
            alerted = 0
            # After an error, only a stored batch shows that it is over.
            if self.pulse.state != "interrupted":
                self._enter("capturing")
            while self._turn():
                session.step()
                self.pulse.waiting_since = session.waiting_since
                if store.alerts != alerted:
                    alerted = store.alerts
                    alerter.wake()
                if store.lsn != counted:
                    if counted == opened_at:
                        self._pause = 0.0
                        self._enter("capturing")
                        while_capturing.enter_context(Pruner(lambda: connect(self._dsn, **NETWORK)))
                    counted, self.pulse.changes = store.lsn, before + store.stored.copy()

    def _stand_by(self) -> None:
        """Watch the slot. Trying to take it each time would fill the server's log with errors."""
        with connect(self._dsn, **NETWORK) as conn:
            conn.execute("SET lock_timeout = '2s'")
            slot = scalar(conn, "SELECT slot FROM gmonk.state")
            time.sleep(0.05)
            while self._turn() and scalar(conn, SLOT_IS_TAKEN, slot):
                self._enter("standby")
                time.sleep(0.2)

    def _enter(self, state: State, problem: str = "") -> None:
        if (state, problem) == (self.pulse.state, self.pulse.problem):
            return
        self.pulse.waiting_since, self.pulse.problem, self.pulse.state = None, problem, state
        self._systemd.send(f"STATUS={state} {problem}".strip())
        if problem:
            log.error("capture interrupted; retrying", reason=problem)
        else:
            log.info("standing by: another daemon holds the slot" if state == "standby" else state)


def serve(dsn: str, settings: Settings) -> None:
    """Capture until SIGTERM or SIGINT. Only a first connection that fails, or finds no journal, is an error."""
    _tune()
    with connect(dsn, **NETWORK) as conn:
        require_installed(conn)
    daemon = Daemon(dsn, settings.alerts)
    if settings.monitor.port:
        Endpoint(dsn, settings.monitor, daemon.pulse).start()
    daemon.run()


def serve_once(dsn: str, alerts: Alerts | None = None) -> None:
    """Journal all that has been committed, send the alerts if told how, then return."""
    _tune()
    with connect(dsn) as conn:
        require_installed(conn)
        goal = scalar(conn, "SELECT (gmonk.barrier() - '0/0')::bigint")
        recovery = Recovery()
        for _ in range(10):  # a killed daemon's connection holds the slot for a moment
            try:
                _capture_until(dsn, goal, recovery)
                if alerts:
                    send_alerts(conn, alerts)
                return
            except psycopg.errors.ObjectInUse:
                time.sleep(0.1)
        catch_up(conn)


def _capture_until(dsn: str, goal: int, recovery: Recovery) -> None:
    while True:
        with suppress(ReopenError), open_session(dsn, recovery) as session:
            while session.store.lsn < goal:
                session.step()
            return


def _tune() -> None:
    sys.setswitchinterval(0.0005)  # the journal's thread needs the interpreter only between round trips
