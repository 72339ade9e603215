"""The daemon's life: connect, capture, wait as a standby, reconnect."""

import gc
import signal
import sys
import threading
import time

import psycopg
import structlog

from gmonk.capture.session import open_session
from gmonk.database import connect, scalar
from gmonk.errors import GmonkError
from gmonk.journal.barrier import catch_up
from gmonk.journal.migrations import require_installed

log = structlog.get_logger()


def serve(dsn: str) -> None:
    """Capture until SIGTERM or SIGINT. Only a start that can never work is an error."""
    _tune()
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    with connect(dsn) as conn:
        require_installed(conn)
    last_problem, pause = "", 0.0
    while not stop.wait(pause):
        try:
            with open_session(dsn) as session:
                log.info("capturing")
                while not stop.is_set():
                    session.step()
                    if session.store.stored:
                        last_problem, pause = "", 0.0
        except psycopg.errors.ObjectInUse:
            if last_problem != "standby":
                log.info("standing by", reason="another daemon holds the slot")
            last_problem, pause = "standby", 0.2
        except (psycopg.Error, GmonkError) as error:
            # Only the first line: the rest may quote a row.
            if last_problem != (problem := str(error).partition("\n")[0]):
                log.error("capture interrupted; retrying", reason=problem)
            last_problem, pause = problem, min(2 * pause + 0.05, 2.0)
    log.info("stopped")


def serve_once(dsn: str) -> None:
    """Journal all that has been committed, then return."""
    _tune()
    with connect(dsn) as conn:
        require_installed(conn)
        goal = scalar(conn, "SELECT (gmonk.barrier() - '0/0')::bigint")
        for _ in range(10):  # a killed daemon's connection holds the slot for a moment
            try:
                with open_session(dsn) as session:
                    while session.store.lsn < goal:
                        session.step()
                return
            except psycopg.errors.ObjectInUse:
                time.sleep(0.1)
        catch_up(conn)


def _tune() -> None:
    sys.setswitchinterval(0.0005)  # the journal's thread needs the interpreter only between round trips
    gc.set_threshold(50_000)
