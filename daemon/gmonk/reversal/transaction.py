"""Running a reversal's transaction, and trying it again after a lost lock or a schema change."""

import math
import random
import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import psycopg

from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError
from gmonk.install.locks import in_the_way
from gmonk.journal.barrier import catch_up
from gmonk.journal.naming import table_name
from gmonk.journal.reader import open_journal
from gmonk.reversal.context import CONTENDED, Context
from gmonk.reversal.freshness import Freshness, Outdated
from gmonk.reversal.locking import Contention, JournalBehind, Locks, Strategy, TableBusy, await_holders
from gmonk.reversal.model import Request
from gmonk.reversal.rewind import StartAgain
from gmonk.reversal.undo_log import UndoLog
from gmonk.reversal.watchdog import backend_pid, watched

T = TypeVar("T")

# A reversal gives up once it has made this many attempts, and this many seconds have passed since the first failed.
ATTEMPTS = 8
PATIENCE = 20.0
RUN_LOCK_WAIT = "10min"


@dataclass(frozen=True)
class Done(Generic[T]):
    result: T
    commit: bool


def lock_runs(conn: Connection, runs: Iterable[str]) -> None:
    """Held until the connection ends, which is after the compensations too."""
    for run in sorted(set(runs)):
        try:
            with conn.transaction():
                conn.execute("SELECT set_config('lock_timeout', %s, true)", [RUN_LOCK_WAIT])
                conn.execute("SELECT pg_advisory_lock(hashtext('gmonk run'), hashtext(%s))", [run])
        except CONTENDED as error:
            raise GmonkError(f"Another reversal of run {run} is still under way. Try again when it ends.") from error


def new_run_id() -> str:
    return f"undo-{secrets.token_hex(6)}"


def transact(
    conn: Connection, side: Connection, request: Request, run_id: str | None, work: Callable[[Context], Done[T]]
) -> T:
    """With a run id the work may write; without, it reads one snapshot. `side` serves the barriers."""
    pid = backend_pid(conn)
    strategy = Strategy()
    failures, deadline = 0, math.inf
    with watched(conn, side, pid):
        while True:
            locks = Locks(conn, side, pid, strategy)
            try:
                return _attempt(conn, side, request, run_id, work, locks, Freshness(conn, side, pid))
            except StartAgain:
                continue
            except (Contention, JournalBehind, Outdated, *CONTENDED) as error:
                failures += 1
                deadline = min(deadline, time.monotonic() + PATIENCE)
                if failures >= ATTEMPTS and time.monotonic() > deadline:
                    raise _gave_up(side, failures, error) from error
                _learn(side, error, locks, deadline - time.monotonic())
            time.sleep(random.uniform(0, 0.02 * 2 ** min(failures, 6)))
            if run_id or not request.stale:
                started = time.monotonic()
                catch_up(side)  # with no lock held, this may take as long as the daemon needs
                deadline += time.monotonic() - started


def _attempt(
    conn: Connection,
    side: Connection,
    request: Request,
    run_id: str | None,
    work: Callable[[Context], Done[T]],
    locks: Locks,
    freshness: Freshness,
) -> T:
    def caught_up() -> int:
        if run_id or not request.stale:
            catch_up(side, meanwhile=locks.while_waiting())
        return freshness.check_journal()

    with conn.transaction():
        if run_id is None:
            conn.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        conn.execute("SELECT gmonk.start_limiting_waits()")
        journal = open_journal(conn if run_id else side)
        log = None
        if run_id:
            about = run_id, request.command, request.run, bool(request.selection.columns)
            reversal = scalar(conn, "SELECT gmonk.open_reversal(%s, %s, %s, %s)", *about)
            log = UndoLog(conn, journal.codec, reversal)
        done = work(Context(conn, journal, request, caught_up, log, locks, freshness))
        if not done.commit:
            raise psycopg.Rollback
    return done.result


def _learn(side: Connection, error: Exception, locks: Locks, patience: float) -> None:
    """Change the strategy for the next attempt, or wait until it has a chance."""
    if isinstance(error, TableBusy):
        # After an escalation row locks may still do, if the transaction in the way has no need of the same rows.
        locks.strategy.unobtainable |= locks.escalated
        await_holders(side, error.lock, min(patience, PATIENCE / 4) if locks.escalated else patience)
    elif not isinstance(error, (JournalBehind, Outdated)):
        locks.strategy.lost_rows(error.relation if isinstance(error, Contention) else None)


def _gave_up(conn: Connection, attempts: int, error: Exception) -> GmonkError:
    if isinstance(error, JournalBehind):
        why = "by the daemon being behind while other sessions waited for the undo's rows"
        advice = "See how far behind it is with: gmonk status"
    elif isinstance(error, Outdated):
        why, advice = "by a schema change or a TRUNCATE in another session", "Try again when those have ended."
    else:
        relation = error.relation if isinstance(error, Contention) else None
        oid = scalar(conn, "SELECT relid::oid FROM gmonk.relation WHERE id = %s", relation) if relation else None
        deadlock = isinstance(error.__cause__ or error, psycopg.errors.DeadlockDetected)
        why = "by a deadlock" if deadlock else "by a lock timeout"
        why += f" on {table_name(conn, relation)}" if relation else ""
        oid = error.lock.oid if isinstance(error, TableBusy) else oid
        advice = f"In the way: {in_the_way(conn, oid)}. Try again when that transaction has ended."
    return GmonkError(f"Gave up after {attempts} attempts, the last ended {why}; nothing was changed. {advice}")
