"""The open reversal's own account of what it changes, written before the changes themselves."""

from collections.abc import Iterable
from typing import NamedTuple

from gmonk.database import Connection, scalar
from gmonk.journal.images import LONGEST_KEY, Codec, Row, digest, sparse
from gmonk.journal.layouts import Layout
from gmonk.reversal.spans import Span, arrays

COPY = """COPY gmonk.pending (reversal, n, relation, layout, statement, undoes, root, owner, action, negated, kind, ops,
                              key, moved, before, after) FROM STDIN"""


class Entry(NamedTuple):
    """A row of gmonk.pending."""

    statement: int
    undoes: int | None
    root: int | None
    owner: int
    action: int
    negated: bool
    kind: str
    codes: str | None
    before: Row | None
    after: Row | None


class Ledger:
    def __init__(self, conn: Connection, codec: Codec, reversal: int) -> None:
        self._conn, self._codec = conn, codec
        self.reversal = reversal
        self.count = 0
        self._posted = 0

    def add_quiet(self, relation: int, spans: list[Span]) -> None:
        if spans:
            query = "SELECT gmonk.record_quiet(%s, %s::bigint[], %s::bigint[], %s::bigint[], %s)"
            self.count += scalar(self._conn, query, relation, *arrays(spans), self.count)

    def add(self, layout: Layout, entries: Iterable[Entry]) -> None:
        encode, reversal = self._codec.encode, self.reversal
        with self._conn.cursor().copy(COPY) as copy:
            for entry in entries:
                before, after = entry.before, entry.after
                key, moved = self.key(layout, before if before is not None else after or []), None
                if before is not None and after is not None:
                    if not layout.key or any(before[i] != after[i] for i in layout.key):
                        moved = self.key(layout, after)
                    after = sparse(before, after)
                self.count += 1
                copy.write_row((
                    reversal, self.count, layout.relation, layout.id, *entry[:8], key, None if moved == key else moved,
                    None if before is None else encode(before), None if after is None else encode(after),
                ))  # fmt: skip

    def key(self, layout: Layout, row: Row) -> str:
        """The twin of gmonk.short_key."""
        key = self._codec.encode([row[i] for i in layout.key] or row)
        if len(key) <= LONGEST_KEY and key.isascii():
            return key
        stored = key.encode(self._codec.encoding)
        return key if len(stored) <= LONGEST_KEY else digest(stored).decode()

    def post(self) -> None:
        """Mark the actions, and tell the daemon to journal the entries so far at this point of the transaction."""
        if self.count > self._posted:
            self._conn.execute("SELECT gmonk.post_pending(%s, %s)", [self._posted + 1, self.count])
            self._posted = self.count
