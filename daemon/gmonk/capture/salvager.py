"""Journaling what can be known of one transaction whose rows cannot be captured. No I/O."""

import json
from collections.abc import Iterable

from gmonk.capture import pgoutput
from gmonk.capture.assembler import Assembler, Start
from gmonk.capture.pgoutput import BEGIN, BODY, COMMIT, ROWS
from gmonk.capture.recovery import RetryMode, Salvage
from gmonk.capture.tables import Improvise
from gmonk.journal.statements import Statement


class Salvager(Assembler):
    """It is in that transaction from the start, and ignores whatever follows it."""

    def __init__(self, start: Start, improvise: Improvise, salvage: Salvage) -> None:
        super().__init__(start, improvise)
        self._salvage = salvage
        self._arriving = False
        super().feed([salvage.transaction.begin])
        if salvage.request is RetryMode.NOTHING:
            for writer, relation in salvage.writes:
                if writer != self._writer:
                    self._close_action()
                    self._writer = writer
                self._lose_row(relation, salvage.cause)
            self._finish()

    def feed(self, messages: Iterable[bytes]) -> None:
        for message in messages:
            kind = message[BODY]
            if not self.in_transaction:
                return
            if kind == BEGIN:
                self._arriving = True
                self.server_is_at(pgoutput.commit_lsn(message))
            elif not self._arriving:
                continue
            elif kind == COMMIT:
                self._finish(pgoutput.commit_end(message))
            elif kind in ROWS or (kind == pgoutput.TOO_LARGE and pgoutput.oid(message) != self._tables.inbox):
                table = self._tables.streamed.get(pgoutput.oid(message)) or self._table_for(message)
                if table and not self._reversing:
                    self._lose_row(table.layout.relation, self._salvage.cause)
            else:
                super().feed([message])

    def server_is_at(self, lsn: int) -> None:
        """From 15 on, the server does not even begin a transaction of which it has nothing to send."""
        if self.in_transaction and lsn > self._salvage.transaction.commit_lsn:
            self._finish()

    def _list(self, statement: Statement) -> None:
        super()._list(statement)
        if self._writer:
            relation = statement.target.relation if statement.target else None
            self._salvage.writes[self._writer, relation] = None
            if relation and self._salvage.request is RetryMode.INBOX:
                self._lose_row(relation, self._salvage.cause)

    def _finish(self, end: int | None = None) -> None:
        if (
            self._salvage.request is not RetryMode.BINARY
        ):  # an untagged insert or delete has no marker to name its table
            detail = {"reason": self._salvage.cause, "since": self._committed()[0].isoformat()}
            self._event("gap", None, None, json.dumps(detail))
        # The server skips a transaction whose commit record starts before the position that it is asked for.
        self._commit(end or self._salvage.transaction.commit_lsn + 1)
