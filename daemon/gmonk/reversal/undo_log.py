"""The undo log: the open reversal's record of its own changes, written to gmonk.pending before they are made."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from psycopg.types.json import Jsonb

from gmonk.database import Connection
from gmonk.journal.images import Codec, Row, sparse
from gmonk.journal.layouts import Layout
from gmonk.journal.spans import literal
from gmonk.kinds import FORCED, NO_WRITE, UPDATE, ChangeKind
from gmonk.ops import Op
from gmonk.reversal.bulk import BulkChanges, BulkCount

COPY = """COPY gmonk.pending (reversal, n, relation, layout, statement, undoes, root, owner, negated, kind, ops,
                              key, moved, before, after) FROM STDIN"""


class LogEntry(NamedTuple):
    """A row of gmonk.pending, and the selected action that it came from."""

    statement: int
    undoes: int | None
    root: int | None
    owner: int | None  # None for the undo of some columns, which leaves its change standing
    action: int
    negated: bool
    kind: ChangeKind
    codes: str | None
    before: Row | None
    after: Row | None


class UndoLog:
    def __init__(self, conn: Connection, codec: Codec, reversal: int) -> None:
        self._conn, self._codec = conn, codec
        self.reversal = reversal
        self.count = 0
        self._posted = 0
        self._tallies: list[BulkCount] = []
        self._relations: set[int] = set()

    def add_bulk(self, bulk: BulkChanges, deferred: bool) -> None:
        if bulk.tallies:
            query = "SELECT gmonk.record_bulk(%s, %s, %s, %s)"
            self._conn.execute(query, [bulk.relation, bulk.spans, self.count, deferred])
            self.count += sum(tally.rows for tally in bulk.tallies)
            self._tallies += bulk.tallies
            self._relations.add(bulk.relation)

    def add(self, layout: Layout, entries: Iterable[LogEntry]) -> None:
        encode, reversal = self._codec.encode, self.reversal
        counts: Counter[tuple[int, int, bool, str, str | None]] = Counter()
        with self._conn.cursor().copy(COPY) as copy:
            for entry in entries:
                before, after = entry.before, entry.after
                key, moved = self._codec.keys(layout.key, before, after)
                if before is not None and after is not None:
                    after = sparse(before, after)
                self.count += 1
                counts[entry.action, entry.owner or entry.action, entry.negated, entry.kind, entry.codes] += 1
                if entry.owner is None:  # the action has as many standing changes as before
                    counts[entry.action, entry.action, not entry.negated, NO_WRITE, None] += 1
                copy.write_row((
                    reversal, self.count, layout.relation, layout.id, *entry[:4], *entry[5:8],
                    key, moved,
                    None if before is None else encode(before), None if after is None else encode(after),
                ))  # fmt: skip
        self._tallies += [BulkCount(*sort, rows) for sort, rows in counts.items()]
        self._relations.add(layout.relation)

    def post(self) -> None:
        """Mark the actions, and tell the daemon to journal the entries so far at this point of the transaction."""
        tallies = self._tallies
        if not tallies:
            return
        codes = {
            (t.codes or "").replace(FORCED, Op.SET.code) if t.kind == UPDATE else t.kind
            for t in tallies
            if t.kind != NO_WRITE
        }
        summary = {
            "first": self._posted + 1,
            "last": self.count,
            "changes": sum(tally.rows for tally in tallies if tally.kind != NO_WRITE),
            "relations": sorted(self._relations),
            "ops": "".join(codes),
        }
        actions, owners, negated, _, _, counts = zip(*tallies, strict=True)
        query = "SELECT gmonk.post_pending(%s, %s::bigint[], %s::bigint[], %s::boolean[], %s::bigint[])"
        self._conn.execute(query, [Jsonb(summary), *map(literal, (owners, actions, negated, counts))])
        self._posted, self._tallies, self._relations = self.count, [], set()
