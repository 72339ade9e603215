"""A reversal's one transaction: its locks, its retries and its end."""

import random
import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import psycopg

from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError
from gmonk.journal.barrier import catch_up
from gmonk.journal.history import open_journal
from gmonk.journal.locks import in_the_way
from gmonk.reversal.ledger import Ledger
from gmonk.reversal.model import Request
from gmonk.reversal.rewind import StartAgain
from gmonk.reversal.rows import CONTENDED, Contention, Context, table_name

T = TypeVar("T")

ATTEMPTS = 16
# For each lock. Under the default deadlock_timeout, so that the undo gives way before the application is made to.
LOCK_WAIT = "600ms"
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

    def caught_up() -> int:
        if run_id or not request.stale:
            catch_up(side)
        last: int = scalar(side, "SELECT pos FROM gmonk.state")
        return last

    lock_first: list[int] = []
    failures = 0
    while True:
        try:
            with conn.transaction():
                if run_id is None:
                    conn.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                conn.execute("SELECT set_config('lock_timeout', %s, true)", [LOCK_WAIT])
                journal = open_journal(conn if run_id else side)
                ledger = None
                if run_id:
                    reversal = scalar(
                        conn, "SELECT gmonk.open_reversal(%s, %s, %s)", run_id, request.command, request.run
                    )
                    ledger = Ledger(conn, journal.codec, reversal)
                done = work(Context(conn, journal, request, caught_up, ledger, lock_first))
                if not done.commit:
                    raise psycopg.Rollback
            return done.result
        except StartAgain:
            continue
        except (Contention, *CONTENDED) as error:
            relation = error.relation if isinstance(error, Contention) else None
            failures += 1
            if failures == ATTEMPTS:
                raise _gave_up(side, relation, error) from error
            if relation is not None:  # the application evidently takes this table's locks earlier
                lock_first = [relation, *(other for other in lock_first if other != relation)]
            time.sleep(random.uniform(0, 0.02 * 2 ** min(failures, 6)))


def _gave_up(conn: Connection, relation: int | None, error: Exception) -> GmonkError:
    cause = error.__cause__ or error
    what = "a deadlock" if isinstance(cause, psycopg.errors.DeadlockDetected) else "a lock timeout"
    oid = scalar(conn, "SELECT relid::oid FROM gmonk.relation WHERE id = %s", relation) if relation else None
    where = f" on {table_name(conn, relation)}" if relation else ""
    return GmonkError(
        f"Gave up after {ATTEMPTS} attempts, the last ended by {what}{where}; nothing was changed. "
        f"In the way: {in_the_way(conn, oid)}. Try again when that transaction has ended."
    )
