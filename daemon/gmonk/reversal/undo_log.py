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
from gmonk.reversal.steps import UndoStep

LOGGED = "statement, undoes, root, owner, negated, kind, ops, key, moved, before, after"
COPY = f"COPY gmonk.pending (reversal, n, relation, layout, {LOGGED}) FROM STDIN"
INSERT = f"""
WITH entry AS MATERIALIZED ({{}}), logged AS (
    INSERT INTO gmonk.pending (reversal, n, relation, layout, {LOGGED})
    SELECT %(reversal)s, %(count)s + row_number() OVER (ORDER BY undoes DESC), relation, %(layout)s, {LOGGED}
    FROM entry)
SELECT action, owner, negated, kind::text, ops, count(*) FROM entry GROUP BY 1, 2, 3, 4, 5"""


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


def entry_of(step: UndoStep) -> LogEntry:
    change, kind, before, after, codes, _, _, is_partial = step
    action = change.action or 0
    root, owner = (None, None) if is_partial else (change.root or change.pos, change.owner or action)
    return LogEntry(
        change.statement.id, change.pos, root, owner, action, not change.negated, kind, codes, before, after
    )


def logged_fields(codec: Codec, layout: Layout, entry: LogEntry) -> tuple[object, ...]:
    """The values for the columns LOGGED."""
    before, after = entry.before, entry.after
    keys = codec.keys(layout.key, before, after)
    if before is not None and after is not None:
        after = sparse(before, after)
    images = None if before is None else codec.encode(before), None if after is None else codec.encode(after)
    return *entry[:4], *entry[5:8], *keys, *images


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
        counts: Counter[tuple[int, int | None, bool, str, str | None]] = Counter()
        with self._conn.cursor().copy(COPY) as copy:
            for n, entry in enumerate(entries, self.count + 1):
                counts[entry.action, entry.owner, entry.negated, entry.kind, entry.codes] += 1
                copy.write_row(
                    (self.reversal, n, layout.relation, layout.id, *logged_fields(self._codec, layout, entry))
                )
        self._count(layout, [(*sort, rows) for sort, rows in counts.items()])

    def add_spilled(self, layout: Layout, query: str, actions: Iterable[int]) -> None:
        """Add the entries that a query gives for the table and these actions."""
        params = {"reversal": self.reversal, "count": self.count, "relation": layout.relation, "layout": layout.id}
        self._count(layout, self._conn.execute(INSERT.format(query), params | {"actions": literal(actions)}).fetchall())

    def _count(self, layout: Layout, counts: Iterable[tuple[int, int | None, bool, str, str | None, int]]) -> None:
        for action, owner, negated, kind, codes, rows in counts:
            self.count += rows
            self._tallies.append(BulkCount(action, owner or action, negated, kind, codes, rows))
            if owner is None:  # the action has as many standing changes as before
                self._tallies.append(BulkCount(action, action, not negated, NO_WRITE, None, rows))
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
