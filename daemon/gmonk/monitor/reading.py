"""Reading the facts. It never waits long: they matter most when the journal is locked or the daemon is gone."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import psycopg
from psycopg import sql
from psycopg.rows import class_row

from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError, StaleJournalError
from gmonk.journal import locks, preflight
from gmonk.journal.barrier import catch_up
from gmonk.journal.migrations import require_installed
from gmonk.journal.slot import own_slots
from gmonk.monitor import queries
from gmonk.monitor.facts import Capture, Coverage, Facts, History, Rights, Server
from gmonk.retention import pressure

T = TypeVar("T")

PROBE_SECONDS = 3.0


def read_facts(conn: Connection, *, probe: bool, coverage: Coverage | None = None) -> Facts:
    """`probe` also sends a barrier through the daemon, which proves that it works. A `coverage` is not read again."""
    conn.execute("SET lock_timeout = '500ms'")
    server = _row(conn, Server, queries.SERVER)
    reader = _Reader()
    try:
        reader.attempt(partial(require_installed, conn))
    except GmonkError as refusal:
        strays = own_slots(conn) if scalar(conn, "SELECT to_regnamespace('gmonk') IS NULL") else []
        return Facts(server, unusable=str(refusal), lacks=preflight.problems(conn), stray_slots=strays)
    if reader.denied:
        return Facts(server, denied=True)
    may_set = sql.SQL(queries.MAY_SET_REPLICATION_ROLE if server.version >= 15 else "false")
    caught_up = reader.attempt(partial(_probe, conn)) if probe else None
    return Facts(
        server,
        caught_up=caught_up,
        capture=reader.attempt(partial(_row, conn, Capture, queries.CAPTURE)),
        history=reader.attempt(partial(_row, conn, History, queries.HISTORY)),
        coverage=coverage or reader.attempt(partial(_row, conn, Coverage, queries.COVERAGE)),
        rights=reader.attempt(partial(_row, conn, Rights, sql.SQL(queries.RIGHTS).format(may_set))),
        room=reader.attempt(partial(pressure, conn)),
        blockers=[] if caught_up and not reader.locked else locks.holders(conn, locks.STOPPING_CAPTURE),
        locked=reader.locked,
        denied=reader.denied,
    )


class _Reader:
    locked = denied = False

    def attempt(self, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except psycopg.errors.LockNotAvailable:
            self.locked = True
        except psycopg.errors.InsufficientPrivilege:
            self.denied = True
        except psycopg.errors.QueryCanceled:  # a scrape's time limit
            pass
        return None


def _row(conn: Connection, part: type[T], query: str | sql.Composed) -> T:
    return conn.cursor(row_factory=class_row(part)).execute(query).fetchall()[0]


def _probe(conn: Connection) -> bool:
    try:
        catch_up(conn, at_most=PROBE_SECONDS)
    except StaleJournalError:
        return False
    return True
