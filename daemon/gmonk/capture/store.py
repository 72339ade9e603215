"""Writing batches to the journal: the rows and the position they reach, in one transaction."""

import queue
import threading
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import psycopg
from psycopg import sql

from gmonk.capture import packs, rows, texts
from gmonk.capture.alerts import log_alert
from gmonk.capture.batch import Batch, CapturedAction
from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError

COPY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)

NUMBER_ACTIONS = """
INSERT INTO gmonk.run AS r (run_id, last_seq) SELECT * FROM unnest(%s::text[], %s::integer[]) ORDER BY 1
ON CONFLICT (run_id) DO UPDATE SET last_seq = r.last_seq + excluded.last_seq
RETURNING run_id, id, last_seq"""
COPY_ACTIONS = """
COPY gmonk.action (id, last_pos, run, seq, committed_at, xid, changes, standing, kind, role, label, depends_on,
                   statements, relations, ops) FROM STDIN"""
KEEP_LARGE_VALUE = """
INSERT INTO gmonk.large_value VALUES (%s, %s, %s) ON CONFLICT (digest) DO UPDATE SET pos = excluded.pos"""
JUDGE_LIMITS = "SELECT gmonk.judge_limits(%s)"
ADVANCE = """
UPDATE gmonk.state SET lsn = pg_lsn '0/0' + %s::numeric, pos = %s, shared_from = %s, stored_at = clock_timestamp(),
                       last_commit_at = coalesce(%s, last_commit_at)"""


class Store(threading.Thread):
    """A thread of its own, so that the stream is read and answered while the journal is slow or locked."""

    def __init__(self, conn: Connection, lsn: int, pos: int) -> None:
        super().__init__(name="journal", daemon=True)
        self._conn = conn
        self._pos = pos
        self._open = False
        self._may_pass_limit = False
        self._counts: Counter[str] = Counter()
        self.batches: queue.Queue[Batch | None] = queue.Queue(maxsize=3)
        self.lsn = lsn  # durable, and so safe to confirm
        self.stored: Counter[str] = Counter()
        self.alerts = 0  # how many it has raised
        self.busy_since: float | None = None
        self.failure: Exception | None = None
        self.writing: Batch | None = None  # after a failure, the batch that failed

    def run(self) -> None:
        try:
            while (batch := self.batches.get()) is not None:
                self.busy_since, self.writing = time.monotonic(), batch
                self._write(batch)
                self.busy_since = self.writing = None
                del batch  # it may be large, and the next one long in coming
        except Exception as error:
            self.failure = error

    def stop(self) -> None:
        """Give up whatever is not committed: the slot will send it again."""
        while self.is_alive():
            with suppress(queue.Empty):
                while True:
                    self.batches.get_nowait()
            self.batches.put(None)
            self.join(0.2)
            if self.is_alive():
                with suppress(psycopg.Error):
                    self._conn.cancel_safe(timeout=2)

    def _write(self, batch: Batch) -> None:
        conn = self._conn
        if not self._open:
            conn.execute("BEGIN")
            self._open = True
            if scalar(conn, "SELECT pos FROM gmonk.state FOR UPDATE") != self._pos:
                raise GmonkError("Another daemon or an install has moved the journal.")
        copy_pieces(conn, "statement", texts.COPY_COLUMNS, batch.statements)
        copy_pieces(conn, "change", rows.COPY_COLUMNS, batch.changes)
        copy_pieces(conn, "pack", packs.COPY_COLUMNS, packs.encode(batch.untagged))
        self._write_rare(batch)
        self._counts.update(batch.counts)
        self._may_pass_limit |= bool(batch.actions or batch.events)
        if batch.lsn is None:
            conn.execute("SELECT nextval('gmonk.progress')")
            return
        conn.execute(ADVANCE, [batch.lsn, batch.pos, batch.shared_from, batch.last_commit_at])
        alerts = conn.execute(JUDGE_LIMITS, [self._pos]).fetchall() if self._may_pass_limit else []
        conn.execute("COMMIT")
        for (alert,) in alerts:
            log_alert(alert)
        self.alerts += len(alerts)
        self._may_pass_limit = False
        self.stored += self._counts
        self._counts.clear()
        self._open, self._pos, self.lsn = False, batch.pos, batch.lsn

    def _write_rare(self, batch: Batch) -> None:
        cursor = self._conn.cursor()
        if batch.large_values:
            cursor.executemany(KEEP_LARGE_VALUE, batch.large_values)
        if batch.actions:
            self._write_actions(batch.actions)
        if batch.events:
            with cursor.copy("COPY gmonk.event FROM STDIN") as copy:
                for event in batch.events:
                    copy.write_row(event)
        for settlement in batch.settlements:
            cursor.execute("SELECT gmonk.journal_reversal(%s, %s, %s, %s, %s, %s)", settlement)
        if batch.effects:
            cursor.executemany("SELECT gmonk.store_effect(%s, %s, %s)", batch.effects)
        for role, run in batch.agent_runs.items():
            cursor.execute("DELETE FROM gmonk.agent_run WHERE role = %s", [role])
            if run:
                cursor.execute("INSERT INTO gmonk.agent_run VALUES (%s, %s, %s)", [role, *run])

    def _write_actions(self, actions: list[CapturedAction]) -> None:
        added = Counter(action.run for action in actions)
        numbered = self._conn.execute(NUMBER_ACTIONS, [list(added), list(added.values())]).fetchall()
        ids = {name: run for name, run, _ in numbered}
        seqs = {name: last - added[name] for name, _, last in numbered}
        with self._conn.cursor().copy(COPY_ACTIONS) as copy:
            for a in actions:
                seqs[a.run] += 1
                copy.write_row((
                    a.id, a.last_pos, ids[a.run], seqs[a.run], a.committed_at, a.xid, a.changes, a.changes + a.events,
                    a.kind, a.writer.role, a.writer.label, a.writer.depends_on, _array(a.statements),
                    _array(a.relations), "".join(sorted(set("".join(a.ops)) - {"."})),
                ))  # fmt: skip


def copy_pieces(conn: Connection, table: str, columns: str, pieces: list[bytes]) -> None:
    """Binary COPY data into one of the journal's tables."""
    if pieces:
        query = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT binary)")
        with conn.cursor().copy(query.format(sql.Identifier("gmonk", table), sql.SQL(columns))) as copy:
            copy.write(b"".join([COPY_HEADER, *pieces]))


def _array(numbers: Iterable[int]) -> str:
    return "{" + ",".join(map(str, numbers)) + "}"
