"""From pgoutput messages to batches for the journal. No I/O."""

import json
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from gmonk.analysis import OPAQUE, Definitions, Origin
from gmonk.capture import markers, pgoutput
from gmonk.capture.actions import AgentRun, Runs
from gmonk.capture.batch import (
    MAX_STATEMENTS,
    POSTGRES_EPOCH,
    Batch,
    CapturedAction,
    CapturedEffect,
    Event,
    Settlement,
    StreamTransaction,
    timestamp,
)
from gmonk.capture.commit_times import CommitTimes
from gmonk.capture.encryption import decrypt
from gmonk.capture.long_queries import LongQueries
from gmonk.capture.markers import SIGNATURE, Markers, Writer, signature
from gmonk.capture.pgoutput import BEGIN, BODY, COMMIT, INSERT, MESSAGE, OLD_ROW, RELATION, ROWS, TOO_LARGE
from gmonk.capture.rows import MOVED_OUT, Rows
from gmonk.capture.tables import Improvise, Table, Tables
from gmonk.capture.texts import Texts
from gmonk.journal.definitions import Timeline, name_of
from gmonk.journal.layouts import Layout
from gmonk.journal.statements import Statement, no_statement

BATCH_PIECES = 40_000  # about 5,000 changes
_EIGHT, _FOUR = (8).to_bytes(4), (4).to_bytes(4)
# Parts of messages, as slices made once: a row's table, a BEGIN's time and xid, a logical message's LSN and the rest.
_OID, _TIME, _XID = slice(BODY + 1, BODY + 5), slice(BODY + 9, BODY + 17), slice(BODY + 17, None)
_LSN, _SAID = slice(BODY + 2, BODY + 10), slice(BODY + 10, None)
_commit = struct.Struct("!qI").unpack_from


@dataclass(frozen=True)
class Start:
    """Where the journal stands when the stream opens."""

    lsn: int
    pos: int
    secret: bytes
    encoding: str
    layouts: list[Layout]
    private: set[int]  # excluded tables
    agent_runs: dict[str, AgentRun]
    definitions: Definitions
    last_commit_at: datetime = POSTGRES_EPOCH
    redefined_at: int = 0  # where the last transaction that replaced a function committed


class Assembler:
    def __init__(self, start: Start, improvise: Improvise) -> None:
        self.lsn, self.pos, self._shared_from = start.lsn, start.pos, start.pos
        self._secret, self._encoding, self._private = start.secret, start.encoding, set(start.private)
        self.batch = Batch()
        self.sealed: list[Batch] = []
        self.in_transaction = False
        self.hurry = False  # seal at the next commit
        self._tables = Tables(start.layouts, start.encoding, improvise)
        self._definitions, self._redefined_at = start.definitions, start.redefined_at.to_bytes(8)
        timeline = Timeline(lambda: start.definitions)
        self._texts = Texts(
            self._tables, timeline, start.encoding, lambda row: self.batch.statements.append(row), self._next_pos
        )
        self._rows = Rows(start.encoding)
        self._runs = Runs(start.agent_runs)
        self._unknown = no_statement()
        self._long_queries = LongQueries()
        self._unsigned: dict[bytes, tuple[int, Statement]] = {}
        self._signed: dict[bytes, tuple[Writer, markers.Opening]] = {}
        self._writers: dict[bytes, Writer] = {}
        self._begin, self._after = b"", start.lsn
        self._lost: set[tuple[int | None, int | None]] = set()  # by action and table, the gaps that end at _lost_at
        self._lost_at = 0
        self._commit_times = CommitTimes(start.last_commit_at)
        self._start_transaction()
        self._note_private()

    def _start_transaction(self) -> None:
        self._markers = Markers(self._texts.intern, self._tables.layouts, self._long_queries)
        self._updates = self._markers.current["u"]
        self._signature: bytes | None = None
        self._writer: Writer | None = None  # None while untagged
        self._action: CapturedAction | None = None
        self._early: list[int] = []  # statements that came before the action's first row
        self._reversing = False

    @property
    def transaction(self) -> StreamTransaction | None:
        """The last one that has begun."""
        return StreamTransaction(self._begin, self._after) if self._begin else None

    def server_is_at(self, lsn: int) -> None:
        """All that committed before this has been fed."""
        if not self.in_transaction:
            self.lsn = max(self.lsn, lsn)

    def feed(self, messages: Iterable[bytes]) -> None:
        streamed, rows, cells = self._tables.streamed, self._rows, pgoutput.cells
        for message in messages:
            kind = message[BODY]
            if kind in ROWS:
                table = streamed.get(message[_OID]) or self._table_for(message)
                if table and not self._reversing:
                    if message[BODY + 5] == OLD_ROW or kind == INSERT:
                        self._row(table, ROWS[kind], cells(message))
                    else:
                        self._lose_row(table.layout.relation, "its replica identity was not FULL")
            elif kind == MESSAGE:
                self._message(message)
            elif kind == BEGIN:
                message = self._commit_times.localised(message)
                self.in_transaction, self._begin, self._after = True, message, self.lsn
                rows.committed_at, rows.xid = _EIGHT + message[_TIME], _FOUR + message[_XID]
            elif kind == COMMIT:
                self._commit(pgoutput.commit_end(message))
            elif kind == RELATION:
                self._tables.describe(pgoutput.relation(message))
            elif kind == TOO_LARGE:
                self._too_large(message)

    def seal(self) -> None:
        """Hand over what there is. In mid-transaction, that keeps memory bounded."""
        batch, self.batch = self.batch, Batch()
        batch.transaction = self.transaction
        self._lost.clear()
        if self._texts.full or len(self._rows.known_large) + len(self._writers) + len(self._signed) > 100_000:
            self.share_anew()
        if not self.in_transaction:
            batch.lsn, batch.pos, batch.shared_from, self.hurry = self.lsn, self.pos, self._shared_from, False
            batch.last_commit_at = self._committed()[0] if batch and self._begin else None
        self.sealed.append(batch)

    def share_anew(self) -> None:
        """Stop referring to older statements and large values, so that retention may remove them."""
        self._texts.forget()
        self._unsigned.clear()
        self._signed.clear()
        self._writers.clear()
        self._rows.known_large.clear()
        self._shared_from = self.pos

    def _next_pos(self) -> int:
        self.pos += 1
        return self.pos

    def _committed(self) -> tuple[datetime, int]:
        at, xid = _commit(self._begin, BODY + 9)
        return timestamp(at), xid

    def _commit(self, end: int) -> None:
        if self._rows.leaving:
            self._rows.no_move(self.batch)
        if self._signature is None and self._writer is None:
            self._updates.clear()
        else:
            self._close_action()
            self._start_transaction()
        self.in_transaction = False
        self.lsn = end
        if self.hurry or len(self.batch.changes) > BATCH_PIECES:
            self.seal()

    def _table_for(self, message: bytes) -> Table | None:
        oid = pgoutput.oid(message)
        if oid == self._tables.inbox:
            self._post(*pgoutput.inbox_fields(message))
            return None
        table, improvised = self._tables.resolve(oid)
        if table and improvised:
            self._event("gap", table.layout.relation, None, '{"reason": "its columns changed unannounced"}')
            self._layout_event(table.layout)
        return table

    def _row(self, table: Table, kind: str, cells: list[bytes]) -> None:
        if not table.plain:
            cells = table.fit(cells, kind == "u")
        layout = table.layout
        action = self._writer and (self._action or self._open_action(self._writer))
        self.pos += 1
        if kind != "u":
            statement = action and self._markers.statement_for(layout, kind)
            moves = kind == "d" and any(ancestor in self._updates for ancestor in layout.ancestors)
            ops = MOVED_OUT if moves else self._rows.arrival(layout) if self._rows.leaving and kind == "i" else None
            statement_id = statement.id if statement else 0 if action else None
            self._rows.whole(self.batch, self.pos, table, kind, cells, statement_id, ops)
            codes = kind
        else:
            statement = self._markers.statement_for(layout, "u") or self._unknown
            codes = self._rows.update(self.batch, self.pos, table, cells, statement, action is not None)
        self.batch.counts[kind] += 1
        if action:
            action.changes += 1
            action.ops.add(codes)
            action.relations.add(layout.relation)

    def _too_large(self, message: bytes) -> None:
        if pgoutput.oid(message) == self._tables.inbox:
            kind, number, *_ = pgoutput.inbox_fields(message)
            if kind != b"row":
                raise OverflowError("a row of gmonk.inbox is too large")
            relation = int(number or 0)
        elif table := self._table_for(message):
            relation = table.layout.relation
        else:
            return
        if not self._reversing:
            why = f"a row in transaction {self._committed()[1]} passes gmonk's limit of {pgoutput.LARGEST_ROW >> 20} MB"
            self._lose_row(relation, f"{why} when written as text")

    def _lose_row(self, relation: int | None, why: str) -> None:
        action = self._writer and (self._action or self._open_action(self._writer))
        if self._lost_at != self.pos:
            self._lost.clear()
        lost = action.id if action else None, relation
        if lost in self._lost:
            return  # one of many such rows
        reason = json.dumps({"reason": why})
        if action:
            action.events += 1
            self._event("uncaptured", relation, None, reason)
        if relation:
            self._event("gap", relation, None, reason)
        self._lost.add(lost)
        self._lost_at = self.pos

    def _message(self, message: bytes) -> None:
        known = self._unsigned.get(message[_SAID])
        if known is None:
            transactional, lsn, prefix, content = pgoutput.logical_message(message)
            if prefix == b"gmonk.encrypted":
                prefix = b"gmonk.marker" if transactional else b"gmonk.announce"
                content = decrypt(self._secret, content)
            if not transactional:
                if prefix == b"gmonk.announce":
                    self._announcement(lsn, content)
            elif prefix == b"gmonk.marker":
                self._signed_marker(message, content)
            elif prefix == b"gmonk.barrier":
                self.hurry = True
            elif prefix.startswith(b"gmonk:") and prefix[6:].isdigit() and len(prefix) < 16 and not self._writer:
                relation = int(prefix[6:])
                statement = self._texts.intern(relation, "u", Origin(content.decode(self._encoding, "replace")))
                known = self._unsigned[message[_SAID]] = (relation, statement)
        if known and self.in_transaction and not self._writer:
            relation, statement = known
            self._updates.pop(relation, None)
            self._updates[relation] = self._unless_overtaken(message, statement)

    def _unless_overtaken(self, marker: bytes, statement: Statement) -> Statement:
        """If a function was replaced between a statement and its commit, the journal does not show which one ran."""
        if marker[_LSN] >= self._redefined_at or self._redefined_at == self._begin[BODY + 1 : BODY + 9]:
            return statement
        target = statement.target
        if target is None or not statement.runs_functions():
            return statement
        return self._texts.intern(target.relation, statement.kind, Origin(statement.text, OPAQUE))

    def _signed_marker(self, message: bytes, marker: bytes) -> None:
        if self._signature is None:
            self._signature = signature(self._secret, b"%d" % self._committed()[1])
        if marker[:SIGNATURE] != self._signature or self._reversing:
            return
        if self._rows.leaving and b" INSERT query " in markers.split(marker)[1]:  # a new top-level statement
            self._rows.no_move(self.batch)
        if known := self._signed.get(marker[SIGNATURE:]):
            writer, opening = known
        else:
            fields, subject, text = markers.split(marker)
            writer = self._writers.get(fields) or self._writers.setdefault(
                fields, markers.writer(fields, self._encoding)
            )
        tagged = writer if writer.run is not None else None
        if tagged is not self._writer and (self._writer is None or tagged != self._writer):
            self._close_action()
            self._writer = tagged
        if known:
            statement: Statement | None = self._markers.repeat(opening)
        elif subject:
            statement = self._markers.signed(subject, text.decode(self._encoding, "replace"))
            if not writer.step and (repeatable := self._markers.repeatable(subject)):  # a step's number is used once
                self._signed[marker[SIGNATURE:]] = writer, repeatable
        else:
            return
        if statement and statement.target and (opaque := self._unless_overtaken(message, statement)) is not statement:
            self._markers.open(statement.target.relation, statement.kind, opaque)
        if statement and tagged:
            self._list(statement)

    def _list(self, statement: Statement) -> None:
        if self._action is None:
            if len(self._early) < MAX_STATEMENTS:
                self._early.append(statement.source)
        elif len(self._action.statements) < MAX_STATEMENTS:
            self._action.statements[statement.source] = None

    def _open_action(self, writer: Writer) -> CapturedAction:
        kind = "reversal" if self._reversing else "write"
        self._action = self._runs.action(self.batch, self._next_pos(), writer, kind, *self._committed())
        self._action.statements = dict.fromkeys(self._early)
        return self._action

    def _close_action(self) -> None:
        if self._action:
            self._action.last_pos = self.pos
            self.batch.actions.append(self._action)
        self._action = None
        self._early = []

    def _event(self, kind: str, relation: int | None, ref: int | None, detail: str) -> None:
        self.batch.events.append(Event(self._next_pos(), self._committed()[0], kind, relation, ref, detail))

    def _post(self, *fields: bytes | None) -> None:
        """A row of gmonk.inbox."""
        name, number, reference, text, before, after = fields
        kind = (name or b"").decode()
        relation, ref = (None if field is None else int(field) for field in (number, reference))
        if text and not text.startswith((b"{", b"[")):
            text = decrypt(self._secret, bytes.fromhex(text.decode()))
        body = json.loads((text or b"{}").decode(self._encoding))
        if kind == "row":
            if not self._reversing and (layout := self._tables.layouts.get(relation or 0)):
                cells = [cell for record in (before, after) if record for cell in pgoutput.record_cells(record)]
                if len(cells) == len(layout.record) * (2 if before and after else 1):
                    self._row(Table(layout, layout.record), "u" if before and after else "d" if before else "i", cells)
                else:
                    self._lose_row(layout.relation, "its columns changed unannounced")
        elif kind == "layout":
            self._declare(Layout.from_json(body), excluded=body["excluded"])
        elif kind == "definition":
            self._define(ref or 0, body)
        elif kind == "agent":
            self._runs.start(self.batch, body["role"], body["run"])
        elif kind == "reversal":
            self._close_action()
            self._writer, self._reversing = Writer(body["role"], body["run"], label=body["label"]), True
        elif kind == "settle":
            self._settle(ref or 0, body)
        else:
            if kind in ("schema", "uncaptured") and self._writer:
                (self._action or self._open_action(self._writer)).events += 1
                self._list(self._texts.intern(0, "s", Origin(body.pop("statement", None) or "", OPAQUE)))
            self._event(kind, relation, ref, json.dumps(body, ensure_ascii=False))
            if kind == "gap":
                self.share_anew()  # an erased row's large values are about to go

    def _declare(self, layout: Layout, excluded: bool) -> None:
        self._tables.declare(layout)
        self._layout_event(layout)
        self._private.discard(layout.relation)
        if excluded:
            self._private.add(layout.relation)
        if excluded or "hidden" in layout.declared or self._texts.keeps_private(layout.relation):
            self._note_private()
        self.share_anew()  # a statement names columns as they were called then

    def _layout_event(self, layout: Layout) -> None:
        self._event("layout", layout.relation, layout.id, "{}")
        self._definitions.name_table(name_of(layout, self.pos))

    def _define(self, ref: int, detail: dict[str, Any]) -> None:
        # No lock keeps a function from being replaced under a running transaction, as one does a view or a trigger.
        if self._definitions.define(self.pos + 1, ref, detail) and ref < 0:
            self._redefined_at = self._begin[BODY + 1 : BODY + 9]
            detail["replaced_at"] = int.from_bytes(self._redefined_at)
        self._event("definition", None, ref, json.dumps(detail, ensure_ascii=False))
        self.share_anew()

    def _note_private(self) -> None:
        layouts = self._tables.layouts.values()
        self._texts.keep_private([t for t in layouts if t.relation in self._private or "hidden" in t.declared])

    def _settle(self, reversal: int, body: dict[str, Any]) -> None:
        assert self._writer, "a reversal announces itself before it settles"
        action = self._action or self._open_action(self._writer)
        at, xid = self._committed()
        signed_xid = (xid + 2**31) % 2**32 - 2**31
        self.batch.settlements.append(Settlement(reversal, body["first"], body["last"], self.pos + 1, at, signed_xid))
        self.pos += body["last"] - body["first"] + 1
        action.changes += body["changes"]
        action.relations.update(body["relations"])
        action.ops.add(body["ops"])

    def _announcement(self, lsn: int, content: bytes) -> None:
        """A signed message outside any transaction: an external effect, or its result."""
        payload = content[SIGNATURE:]
        if content[:SIGNATURE] != signature(self._secret, b"announce " + payload):
            return
        said = json.loads(payload.decode(self._encoding))
        action = None
        if said["is_action"]:
            if said["run"] is None:
                return
            writer = Writer(said["role"], said["run"], label=said["label"], depends_on=said["depends_on"])
            at = datetime.fromtimestamp(said["at"] / 1e6, UTC)
            action = self._runs.action(self.batch, self._next_pos(), writer, "effect", at, None)
            self.batch.actions.append(action)
        self.batch.effects.append(CapturedEffect(action.id if action else None, said["role"], said["body"]))
        self.lsn = lsn
