"""Waiting, before history is deleted, until no reversal or adoption still relies on it."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError
from gmonk.journal.barrier import catch_up
from gmonk.journal.spans import literal

PATIENCE = 60.0

# A reversal holds its runs' locks from before it reads the journal until it ends. A preview, an adopt and the daemon
# keep theirs on gmonk.state. Other roles are left out, since anyone may take an advisory lock.
USERS = """
SELECT DISTINCT pid, CASE WHEN locktype = 'relation' THEN virtualtransaction END
FROM pg_locks l JOIN pg_stat_activity a USING (pid)
WHERE l.database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND pid <> pg_backend_pid()
  AND (l.relation = 'gmonk.state'::regclass AND a.application_name <> 'pg_dump'
       OR locktype = 'advisory' AND granted AND objsubid = 2 AND classid = hashtext('gmonk run')::oid)
  AND (pg_has_role(a.usesysid, 'gmonk_operator', 'MEMBER')
       OR pg_has_role(a.usesysid, (SELECT nspowner FROM pg_namespace WHERE nspname = 'gmonk'), 'MEMBER'))"""


class BusyError(GmonkError):
    """Another process is removing or adopting history."""


class Loss(NamedTuple):
    """The actions that lose evidence on one table, and the untagged transactions that lose changes."""

    relation: int
    actions: Sequence[int]
    xids: Sequence[int] = ()
    last: int = 0  # the position of the newest of those changes


@contextmanager
def alone(conn: Connection, patience: float) -> Iterator[None]:
    """One process removes history at a time."""
    with _holding(conn, "gmonk prune", patience, "The daemon or another command is pruning"):
        conn.execute("SET work_mem = '64MB'; SET max_parallel_workers_per_gather = 0")
        yield


def without_adoptions(conn: Connection) -> AbstractContextManager[None]:
    """For removing history that `adopt` could still take. One that waits here has read and locked nothing yet."""
    return _holding(conn, "gmonk adopt", PATIENCE, "Another command is adopting or erasing")


@contextmanager
def _holding(conn: Connection, lock: str, patience: float, busy: str) -> Iterator[None]:
    deadline = time.monotonic() + patience
    while not scalar(conn, f"SELECT pg_try_advisory_lock(hashtext('{lock}'))"):
        if time.monotonic() > deadline:
            raise BusyError(f"{busy} right now. Try again when it has finished.")
        time.sleep(0.1)
    try:
        yield
    finally:
        if not conn.closed:
            conn.execute(f"SELECT pg_advisory_unlock(hashtext('{lock}'))")


def outwait_users(conn: Connection) -> None:
    """Wait for those who may have read the journal before our last commit. It holds nobody up."""
    deadline = time.monotonic() + PATIENCE
    waiting = set(conn.execute(USERS))
    while waiting:
        if time.monotonic() > deadline:
            pids = ", ".join(sorted({str(pid) for pid, _ in waiting}))
            raise GmonkError(
                f"A reversal or transaction has been using the journal for over {PATIENCE:g} s (pid {pids}), "
                "so its history stays for now. Try again when it has ended."
            )
        time.sleep(0.02)
        waiting &= set(conn.execute(USERS))


def give_up(conn: Connection, losses: Iterable[Loss], reason: str) -> None:
    """Block these actions, and return once every planner is sure to see that."""
    query = "SELECT gmonk.give_up_actions(%s, %s::bigint[], %s::bigint[], %s, %s)"
    with conn.transaction():
        for relation, actions, xids, last in losses:
            conn.execute(query, [relation, literal(actions), literal(xids), last, reason])
    catch_up(conn)
    outwait_users(conn)
    catch_up(conn)  # for what they wrote meanwhile


def runs_of(conn: Connection, losses: Iterable[Loss]) -> list[str]:
    query = """SELECT DISTINCT run_id FROM gmonk.run r JOIN gmonk.action a ON a.run = r.id
               WHERE a.id = ANY (%s::bigint[]) ORDER BY 1"""
    return [run for (run,) in conn.execute(query, [literal(action for loss in losses for action in loss.actions)])]
