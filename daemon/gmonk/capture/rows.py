"""Turning a row change from the stream into a COPY line, or an entry of a pack. This is the daemon's hot path."""

import struct

from gmonk import kinds
from gmonk.capture.batch import Batch
from gmonk.capture.packs import KINDS, LARGEST_CHANGE
from gmonk.capture.tables import ABSENT, HIDDEN, SEPARATOR, Table
from gmonk.journal.images import LONGEST_KEY, Codec, digest
from gmonk.journal.layouts import Layout
from gmonk.journal.statements import Statement

COPY_COLUMNS = "pos, statement, committed_at, xid, relation, layout, kind, key, before, after, ops, moved"
LARGE = 400  # bytes; an update stores an unchanged value of this size only once
MOVED_OUT, MOVED_IN = kinds.MOVED_OUT.encode(), kinds.MOVED_IN.encode()

_head = struct.Struct("!hiqiq12s8s16sici").pack  # up to the key's length
_head_without_statement = struct.Struct("!hiqi12s8s16sici").pack
_length = struct.Struct("!i").pack
_NULL = _length(-1)
_KIND = {"i": b"i", "d": b"d"}
_UPDATE = KINDS["u"]


def field(value: bytes | None) -> bytes:
    """For binary COPY."""
    return _NULL if value is None else _length(len(value)) + value


class Rows:
    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._decode = Codec(encoding, {}).value
        self.known_large: set[bytes] = set()
        self.committed_at = self.xid = b""  # the transaction's, as fields
        self.leaving: tuple[Layout, Batch, int] | None = None  # the last MOVED_OUT, until its insert is seen

    def whole(
        self,
        batch: Batch,
        pos: int,
        table: Table,
        kind: str,
        row: list[bytes],
        statement: int | None,
        ops: bytes | None,
    ) -> None:
        """An insert or a delete. `statement` is None outside an action, and 0 if it is unknown."""
        image = SEPARATOR.join(row)
        key = row[table.key_at] if table.key_at is not None else table.key(row)
        if len(key) > LONGEST_KEY:
            key = digest(key)
        if statement is None and ops is None and len(image) <= LARGEST_CHANGE:
            before, after = (b"", image) if kind == "i" else (image, b"")
            entry = pos, table.layout_id, self.committed_at, self.xid, 0, KINDS[kind], key, before, after
            batch.untagged[table.relation] += entry
            return
        rest = self.committed_at, self.xid, table.copy_fields, 1, _KIND[kind], len(key)
        head = _head(12, 8, pos, 8, statement, *rest) if statement else _head_without_statement(12, 8, pos, -1, *rest)
        if kind == "i":
            batch.changes += (head, key, _NULL, _length(len(image)), image, field(ops), _NULL)
        else:
            batch.changes += (head, key, _length(len(image)), image, _NULL, field(ops), _NULL)
            if ops:
                self.no_move(batch)
                self.leaving = table.layout, batch, len(batch.changes) - 2

    def arrival(self, layout: Layout) -> bytes | None:
        """The ops of an insert: a row that an update moves is next seen in another partition."""
        left = self.leaving and self.leaving[0]
        if not left or left.relation == layout.relation or set(left.ancestors).isdisjoint(layout.ancestors):
            return None
        self.leaving = None
        return MOVED_IN

    def no_move(self, batch: Batch) -> None:
        """The last MOVED_OUT was a plain delete after all. One that has been handed over keeps the doubt."""
        if self.leaving and self.leaving[1] is batch:
            batch.changes[self.leaving[2]] = _NULL
        self.leaving = None

    def update(
        self, batch: Batch, pos: int, table: Table, cells: list[bytes], statement: Statement, tagged: bool
    ) -> str:
        """Returns the op codes, which are inferred now only for a run's write."""
        old, new, changed = cells[: table.width], cells[table.width :], []
        for index, cell in enumerate(new):
            if cell in (old[index], ABSENT):
                new[index] = ABSENT
            else:
                changed.append(index)
        before, after = SEPARATOR.join(old), SEPARATOR.join(new)
        at = table.key_at
        moved = None
        if at is not None and new[at] is ABSENT and len(old[at]) <= LONGEST_KEY:
            key = old[at]
        else:
            key, moved = table.key(old), table.key([a if b == ABSENT else b for a, b in zip(old, new, strict=True)])
            moved = None if moved == key else moved
        codes = statement.inference(table.layout).coding(tuple(changed)).codes(old, new, self._value) if tagged else ""
        if table.hidden:
            after = after.replace(HIDDEN + HIDDEN, HIDDEN)
        if len(before) > LARGE:
            before = self._share_large(batch, pos, table, old, new)
        if not tagged and moved is None and len(before) + len(after) <= LARGEST_CHANGE:
            entry = pos, table.layout_id, self.committed_at, self.xid, statement.id, _UPDATE, key, before, after
            batch.untagged[table.relation] += entry
            return codes
        batch.changes += (
            _head(12, 8, pos, 8, statement.id, self.committed_at, self.xid, table.copy_fields, 1, b"u", len(key)),
            key, _length(len(before)), before, _length(len(after)), after,
            field(codes.encode()) if tagged else _NULL, _NULL if moved is None else field(moved),
        )  # fmt: skip
        return codes

    def _value(self, cell: bytes) -> str | None:
        return self._decode(cell.decode(self._encoding))

    def _share_large(self, batch: Batch, pos: int, table: Table, old: list[bytes], new: list[bytes]) -> bytes:
        for index, cell in enumerate(old):
            if len(cell) > LARGE and new[index] == ABSENT and cell[0] > 6 and index not in table.layout.key:
                old[index] = reference = digest(cell)
                if reference not in self.known_large:
                    self.known_large.add(reference)
                    batch.large_values.append((reference[1:].decode(), pos, cell.decode(self._encoding)))
        return SEPARATOR.join(old)
