"""Reading the facts, with short timeouts, since they matter most when the journal is locked."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import psycopg
from psycopg import sql
from psycopg.rows import class_row

from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError, StaleJournalError
from gmonk.install import consumers, locks, preflight
from gmonk.install.migrations import has_journal, require_installed
from gmonk.install.slot import own_slots
from gmonk.journal.barrier import catch_up
from gmonk.monitor import queries
from gmonk.monitor.facts import Capture, Coverage, Facts, Harm, JournalFacts, Rights, Server
from gmonk.retention import pressure

T = TypeVar("T")

PROBE_SECONDS = 3.0


def read_facts(
    conn: Connection, *, probe: bool, coverage: Coverage | None = None, excluded_tables: Sequence[str] = ()
) -> Facts:
    """`probe` also sends a barrier through the daemon, which proves that it works. A `coverage` is not read again.

    `excluded_tables` are those that an install would leave out.
    """
    conn.execute("SET lock_timeout = '500ms'")
    server = _row(conn, Server, queries.SERVER)
    reader = _Reader()
    try:
        reader.attempt(partial(require_installed, conn))
    except GmonkError as refusal:
        return _without_usable_journal(conn, server, str(refusal), excluded_tables)
    if reader.denied:
        return Facts(server, denied=True)
    may_set = sql.SQL(queries.MAY_SET_REPLICATION_ROLE if server.version >= 15 else "false")
    caught_up = reader.attempt(partial(_probe, conn)) if probe else None
    return Facts(
        server,
        lacks=reader.attempt(partial(_undo_lacks, conn)) or [],
        caught_up=caught_up,
        disk_full=_disk_full(conn) if caught_up is False and not server.standby else None,
        harm=reader.attempt(partial(_harm, conn)),
        capture=reader.attempt(partial(_row, conn, Capture, queries.CAPTURE)),
        history=reader.attempt(partial(_row, conn, JournalFacts, queries.HISTORY)),
        coverage=coverage or reader.attempt(partial(_row, conn, Coverage, queries.COVERAGE)),
        rights=reader.attempt(partial(_row, conn, Rights, sql.SQL(queries.RIGHTS).format(may_set))),
        room=reader.attempt(partial(pressure, conn)),
        blockers=[] if caught_up and not reader.locked else locks.holders(conn, locks.STOPPING_CAPTURE),
        locked=reader.locked,
        denied=reader.denied,
    )


def _without_usable_journal(conn: Connection, server: Server, refusal: str, excluded_tables: Sequence[str]) -> Facts:
    lacks = [*preflight.ownership_lacks(conn), *preflight.problems(conn, excluded_tables)]
    if has_journal(conn):  # of another release
        return Facts(server, unusable=refusal, lacks=lacks)
    lacks += [preflight.Lack(each.harm, each.fix) for each in consumers.journal_publications(conn)]
    return Facts(server, unusable=refusal, lacks=lacks, stray_slots=own_slots(conn))


def _undo_lacks(conn: Connection) -> list[preflight.Lack]:
    return preflight.undo_lacks(conn, scalar(conn, "SELECT gmonk.setting('exclude', 'tables')"))


def _harm(conn: Connection) -> Harm:
    obstructed, failing_backups, accepted = conn.execute(queries.HARM).fetchall()[0]
    publications = [each for each in consumers.journal_publications(conn) if each.name not in accepted]
    return Harm(obstructed, failing_backups, consumers.other_slots(conn), publications)


def _disk_full(conn: Connection) -> str | None:
    try:
        with conn.transaction(force_rollback=True):
            conn.execute(queries.TAKE_SPACE)
    except psycopg.errors.DiskFull as error:
        return error.diag.message_primary
    except (psycopg.errors.InsufficientPrivilege, psycopg.errors.LockNotAvailable):
        pass  # then it cannot be told
    return None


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
    except (StaleJournalError, psycopg.errors.DiskFull):
        return False
    return True
