"""Capturing over one replication connection: read, assemble, store and confirm."""

import json
import queue
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import NoReturn

import psycopg
import structlog

from gmonk.capture import pgoutput
from gmonk.capture.assembler import Assembler, Start
from gmonk.capture.batch import Batch, StreamTransaction, timestamp
from gmonk.capture.recovery import Recovery, RetryMode, comes_from_data, describe
from gmonk.capture.salvager import Salvager
from gmonk.capture.store import Store
from gmonk.capture.stream import Stream
from gmonk.database import Connection, connect, scalar
from gmonk.install.migrations import require_installed
from gmonk.journal import definitions
from gmonk.journal.barrier import require_capture
from gmonk.journal.layouts import Layout

log = structlog.get_logger()

READ_BYTES = 64_000
FEW_MESSAGES = 64  # a socket holds only a few hundred, so resting after more would stall the server
BATCH_BYTES = 1_000_000  # of the stream. Twice as much ends a batch even in mid-transaction.
BATCH_SECONDS = 0.04
UNTAGGED_SECONDS = 0.5  # a batch with only untagged changes waits longer, since larger packs compress better
CONFIRM_SECONDS = 0.5
IDLE_SECONDS = 5.0  # how often an idle slot's position is stored, and so may be confirmed
SHARE_SECONDS = 60.0
NETWORK = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
# The server must notice a vanished daemon too, or its open transaction would keep a standby out.
SETTINGS = "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3"

# A daemon that froze or was cut off in mid-batch has lost the slot, and its session still holds the journal.
REPLACE_PREDECESSOR = """
SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND objid = hashtext('gmonk daemon')::oid
  AND (datname, usename) = (current_database(), user);
SELECT pg_try_advisory_lock_shared(hashtext('gmonk daemon'))"""
# It may be busy with a huge row, and not notice that its client has gone.
END_SENDER = "SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE active_pid = %s"
POSITION = "SELECT slot, (lsn - '0/0')::bigint, pos FROM gmonk.state"
LAST_COMMIT = "SELECT coalesce(last_commit_at, (SELECT min(at) FROM gmonk.migration)) FROM gmonk.state"
REDEFINED_AT = """
SELECT coalesce(max((detail ->> 'replaced_at')::bigint), 0) FROM gmonk.event
WHERE kind = 'definition' AND (detail ->> 'replaced_at')::bigint <= (SELECT lsn - '0/0' FROM gmonk.state)"""
LAYOUTS = """
SELECT to_jsonb(l)::text FROM (SELECT DISTINCT ON (relation) pos, ref FROM gmonk.event WHERE kind = 'layout'
                         ORDER BY relation, pos DESC) e
JOIN gmonk.layout l ON l.id = e.ref ORDER BY e.pos"""


class ReopenError(Exception):
    """The session has ended on purpose, and the next one goes on at once."""


class Session:
    def __init__(self, stream: Stream, assembler: Assembler, store: Store, recovery: Recovery) -> None:
        self.stream, self.assembler, self.store, self._recovery = stream, assembler, store, recovery
        self._is_salvaging = isinstance(assembler, Salvager)
        self._singly_until = recovery.singly_until
        self._ends_at: int | None = None  # nothing more is read, and the session ends once this is stored
        self._unsealed = 0
        self._sealed_lsn = assembler.lsn
        self._unsealed_since: float | None = None
        self._sealed_at = self._confirmed_at = self._shared_at = time.monotonic()
        self._idle_seconds = 0.1  # the first position is stored soon, as proof that the journal can be written

    @property
    def waiting_since(self) -> float:
        """When the journal was last due to move. Storing a position writes WAL, so even an idle one keeps moving."""
        return self.store.busy_since or self._sealed_at + IDLE_SECONDS

    def step(self) -> None:
        """One turn of the work loop. It returns within a fraction of a second, whatever the journal does."""
        if self.store.failure:
            self._store_failed(self.store.failure)
        if self._hand_over():
            if self._ends_at is None:
                self._read()
            elif self.store.lsn >= self._ends_at:
                raise ReopenError
            else:
                time.sleep(0.005)
        self._confirm_if_due()

    def _read(self) -> None:
        assembler, failed_to = self.assembler, "the server could not send"
        try:
            is_salvaged = self._is_salvaging and not assembler.in_transaction
            messages, size = ([], 0) if is_salvaged else self.stream.read(READ_BYTES)
            failed_to = "the daemon could not read"
            is_whole = self._feed(messages)
        except Exception as error:
            self._failed(error, assembler.transaction if assembler.in_transaction else None, failed_to)
        self._unsealed += size
        if is_whole:
            # Only a stored position is confirmed, so a slot that is past the journal always means a gap.
            assembler.server_is_at(self.stream.wal_end)
        if not assembler.in_transaction and (not is_whole or self._is_salvaging or self.stream.is_bloated):
            self._ends_at = assembler.lsn
            assembler.seal()
            return
        self._seal_if_due()
        self._hand_over()
        if len(messages) < FEW_MESSAGES and size < READ_BYTES:
            self._rest(busy=bool(size))

    def _feed(self, messages: list[bytes]) -> bool:
        """False if it has stopped short of the transaction that is to be salvaged."""
        assembler, salvage = self.assembler, self._recovery.salvage
        if self._is_salvaging or not (salvage or assembler.lsn < self._singly_until):
            assembler.feed(messages)
            return True
        for message in messages:
            begins = message[pgoutput.BODY] == pgoutput.BEGIN
            if salvage and begins and pgoutput.commit_lsn(message) == salvage.transaction.commit_lsn:
                salvage.transaction = StreamTransaction(message, assembler.lsn)
                return False
            is_single = assembler.lsn < self._singly_until
            assembler.feed([message])
            if is_single and assembler.batch and not assembler.in_transaction:
                assembler.seal()
        return True

    def _store_failed(self, error: Exception) -> NoReturn:
        last = self.store.writing.transaction if self.store.writing else None
        if last is None or last.commit_lsn < self.store.lsn or not comes_from_data(error, in_binary=False):
            raise error
        if self.store.lsn >= last.after or last.commit_lsn < self._singly_until:  # so it was stored by itself
            self._failed(error, last, "the journal could not store")
        self._recovery.singly_until = last.commit_lsn + 1
        raise ReopenError from None

    def _failed(self, error: Exception, transaction: StreamTransaction | None, failed_to: str) -> NoReturn:
        if transaction and comes_from_data(error, in_binary=self._is_salvaging):
            cause = describe(error, failed_to, transaction.xid)
            if self._recovery.blame(transaction, cause):
                log.error("a transaction cannot be captured, and will leave a gap", reason=cause)
                raise ReopenError from None
        raise error

    def _hand_over(self) -> bool:
        sealed: list[Batch] = self.assembler.sealed
        while sealed:
            if sealed[0].last_commit_at is None and self.stream.wal_end_at:
                sealed[0].last_commit_at = timestamp(self.stream.wal_end_at)  # or an idle journal would seem to lag
            try:
                self.store.batches.put(sealed[0], timeout=0.2)
            except queue.Full:
                return False
            self._sealed_lsn = sealed.pop(0).lsn or self._sealed_lsn
            self._unsealed, self._unsealed_since, self._sealed_at = 0, None, time.monotonic()
            self._idle_seconds = IDLE_SECONDS
        return True

    def _seal_if_due(self) -> None:
        assembler, now = self.assembler, time.monotonic()
        if assembler.sealed:
            return
        if assembler.batch and self._unsealed_since is None:
            self._unsealed_since = now
        patience = BATCH_SECONDS if assembler.batch.is_urgent else UNTAGGED_SECONDS
        due = self._unsealed > BATCH_BYTES or now - (self._unsealed_since or now) > patience
        if assembler.in_transaction:
            assembler.hurry |= due
            if self._unsealed > 2 * BATCH_BYTES:
                assembler.seal()
            return
        if now - self._shared_at > SHARE_SECONDS:
            self._shared_at = now
            assembler.share_anew()
        idle = now - self._sealed_at > (0.1 if self.stream.reply_wanted else self._idle_seconds)
        if due or (idle and assembler.lsn > self._sealed_lsn):
            assembler.seal()

    def _rest(self, busy: bool) -> None:
        if busy:
            time.sleep(0.001)  # waking for each small message would cost more than decoding it
        else:
            self.stream.wait(BATCH_SECONDS / 4 if self._unsealed_since or self.store.lsn < self._sealed_lsn else 0.2)

    def _confirm_if_due(self) -> None:
        now, lsn = time.monotonic(), self.store.lsn
        if self.stream.reply_wanted or now - self._confirmed_at > CONFIRM_SECONDS:
            self.stream.confirm(lsn)
            self._confirmed_at = now


@contextmanager
def open_session(dsn: str, recovery: Recovery) -> Iterator[Session]:
    """Raises ObjectInUse while another daemon reads the slot."""
    with closing(connect(dsn, **NETWORK)) as conn:  # closed without a commit: it may hold half a transaction
        conn.execute(f"{SETTINGS}; SET lock_timeout = '2s'")  # until the store takes over, a wait stops the work loop
        require_installed(conn)
        require_capture(conn)
        # Durable before it is confirmed; and never waiting for a standby, which could be this very stream.
        conn.execute("SET synchronous_commit = local")
        slot, lsn, pos = conn.execute(POSITION).fetchall()[0]
        salvage = recovery.resume(lsn)
        tables = [] if salvage and salvage.request > RetryMode.BINARY else scalar(conn, "SELECT gmonk.publications()")
        replication = connect(dsn, replication="database", **NETWORK)
        sender, store = replication.info.backend_pid, Store(conn, lsn, pos)
        try:
            stream = Stream(replication, slot, [*tables, "gmonk_inbox"], lsn, binary=bool(salvage))
            conn.execute(REPLACE_PREDECESSOR)
            # The slot is ours now, but its last reader's final commit may only just have landed.
            if conn.execute(POSITION + " FOR UPDATE").fetchall()[0] != (slot, lsn, pos):
                raise psycopg.errors.ObjectInUse("the previous daemon was still writing")
            require_installed(conn)  # an upgrade may have committed since the first look
            start, improvise = _start(conn, lsn, pos), partial(_improvise, dsn)
            assembler = Salvager(start, improvise, salvage) if salvage else Assembler(start, improvise)
            conn.execute("SET lock_timeout = 0")
            store.start()
            yield Session(stream, assembler, store, recovery)
            stream.confirm(store.lsn)
        except ReopenError:
            replication.close()
            with connect(dsn, **NETWORK) as side:
                side.execute(END_SENDER, [sender])
            raise
        finally:
            replication.close()
            store.stop()


def _start(conn: Connection, lsn: int, pos: int) -> Start:
    return Start(
        lsn=lsn,
        pos=pos,
        secret=scalar(conn, "SELECT key FROM gmonk.secret").encode(),
        encoding=conn.info.encoding,
        layouts=[Layout.from_json(json.loads(row[0])) for row in conn.execute(LAYOUTS)],
        private={row[0] for row in conn.execute("SELECT id FROM gmonk.relation WHERE excluded")},
        agent_runs={role: (run, last_at) for role, run, last_at in conn.execute("SELECT * FROM gmonk.agent_run")},
        definitions=definitions.journaled(conn),
        last_commit_at=scalar(conn, LAST_COMMIT),
        redefined_at=scalar(conn, REDEFINED_AT),
    )


def _improvise(dsn: str, relid: int, names: list[str], type_oids: list[int]) -> Layout | None:
    with connect(dsn, **NETWORK) as conn:
        row = scalar(conn, "SELECT gmonk.improvise_layout(%s, %s, %s)::text", relid, names, type_oids)
    return Layout.from_json(json.loads(row)) if row else None
