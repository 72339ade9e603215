"""What one attempt at a reversal works with: its connection, journal, locks and undo log."""

from collections.abc import Callable
from dataclasses import dataclass

import psycopg

from gmonk.database import Connection
from gmonk.journal.reader import Journal
from gmonk.reversal.freshness import Freshness
from gmonk.reversal.locking import Contention, Locks
from gmonk.reversal.model import Request, ShowProgress
from gmonk.reversal.undo_log import UndoLog

# The last comes of waiting for a row that its writer moves to another partition.
CONTENDED = (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected, psycopg.errors.SerializationFailure)


@dataclass(frozen=True)
class Context:
    conn: Connection
    journal: Journal
    request: Request
    catch_up: Callable[[], int]  # passes a barrier and returns the journal's last position, or ends the attempt
    log: UndoLog | None  # None when nothing is to be written
    locks: Locks
    freshness: Freshness


def each(report: ShowProgress, what: str, relations: list[int], work: Callable[[int], object]) -> list[object]:
    """Work on each table in turn, showing the progress and noting on which one a lock is lost."""
    results = []
    for done, relation in enumerate(relations):
        report(what, done, len(relations))
        try:
            results.append(work(relation))
        except CONTENDED as error:
            raise Contention(relation) from error
    return results
