"""Getting past a transaction that the server cannot send, or that the daemon cannot read or store. No I/O.

Capture stops just before it, and the stream is opened again for that transaction alone, asking for less each time that
it fails. Its gap is stored with the position that follows it, like any batch. So nothing here has to outlive the
process: the next daemon meets the same failure and takes the same steps.
"""

from dataclasses import dataclass, field
from enum import IntEnum

import psycopg

from gmonk.capture.batch import StreamTransaction
from gmonk.capture.markers import Writer
from gmonk.errors import GmonkError


class RetryMode(IntEnum):
    """What the server is asked to send of the transaction."""

    BINARY = 1  # rows in binary form, which is often smaller and shows which tables they are of
    INBOX = 2  # markers and gmonk.inbox, so its schema changes and runs
    NOTHING = 3


@dataclass
class Salvage:
    transaction: StreamTransaction
    cause: str
    request: RetryMode = RetryMode.BINARY
    writes: dict[tuple[Writer, int | None], None] = field(default_factory=dict)  # runs' tables, as markers have shown


class Recovery:
    """What the failures so far have shown. It is handed from each session to the next."""

    def __init__(self) -> None:
        self.salvage: Salvage | None = None
        self.singly_until = 0  # up to this LSN transactions are stored one by one, to find which the journal refuses

    def blame(self, transaction: StreamTransaction, cause: str) -> bool:
        """False if there is nothing more to try."""
        if self.salvage is None or self.salvage.transaction.commit_lsn != transaction.commit_lsn:
            self.salvage = Salvage(transaction, cause)
        elif self.salvage.request < RetryMode.NOTHING:
            self.salvage.request = RetryMode(self.salvage.request + 1)
        else:
            return False
        return True

    def resume(self, lsn: int) -> Salvage | None:
        """The salvage that is due when the journal stands at this position."""
        if self.salvage and lsn > self.salvage.transaction.commit_lsn:
            self.salvage = None
        return self.salvage if self.salvage and lsn >= self.salvage.transaction.after else None


def comes_from_data(error: Exception, in_binary: bool) -> bool:
    """Whether the same transaction would fail again. A lost connection, a lock or a full disk is waited out instead."""
    if not isinstance(error, psycopg.Error):
        return not isinstance(error, GmonkError | OSError)
    state = error.sqlstate or ""
    has_no_binary_form = in_binary and isinstance(error, psycopg.errors.UndefinedFunction)
    return isinstance(error, psycopg.DataError) or state.startswith(("54", "XX000")) or has_no_binary_form


def describe(error: Exception, failed_to: str, xid: int) -> str:
    """The reason of the gap. An error's own message may quote a row, which may be of an excluded column."""
    if not isinstance(error, psycopg.Error):
        return f"{failed_to} transaction {xid} ({type(error).__name__})"
    if error.sqlstate == "54000" or "invalid memory alloc request size" in str(error):
        return f"{failed_to} transaction {xid}, as a row passes PostgreSQL's limit of 1 GB when written as text"
    return f"{failed_to} transaction {xid} ({type(error).__name__}, SQLSTATE {error.sqlstate})"
