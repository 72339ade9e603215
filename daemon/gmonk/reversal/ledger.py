"""The open reversal's own account of what it changes, written before the changes themselves."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from psycopg.types.json import Jsonb

from gmonk.database import Connection
from gmonk.journal.images import LONGEST_KEY, Codec, Row, digest, sparse
from gmonk.journal.layouts import Layout
from gmonk.reversal.lines import FORCED
from gmonk.reversal.quiet import Quiet, Tally
from gmonk.reversal.spans import literal

COPY = """COPY gmonk.pending (reversal, n, relation, layout, statement, undoes, root, owner, negated, kind, ops,
                              key, moved, before, after) FROM STDIN"""


class Entry(NamedTuple):
    """A row of gmonk.pending, and the selected action that it came from."""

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
        self._tallies: list[Tally] = []
        self._relations: set[int] = set()

    def add_quiet(self, quiet: Quiet, deferred: bool) -> None:
        if quiet.tallies:
            query = "SELECT gmonk.record_quiet(%s, %s, %s, %s)"
            self._conn.execute(query, [quiet.relation, quiet.spans, self.count, deferred])
            self.count += sum(tally.rows for tally in quiet.tallies)
            self._tallies += quiet.tallies
            self._relations.add(quiet.relation)

    def add(self, layout: Layout, entries: Iterable[Entry]) -> None:
        encode, reversal = self._codec.encode, self.reversal
        counts: Counter[tuple[int, int, bool, str, str | None]] = Counter()
        with self._conn.cursor().copy(COPY) as copy:
            for entry in entries:
                before, after = entry.before, entry.after
                key, moved = self.key(layout, before if before is not None else after or []), None
                if before is not None and after is not None:
                    if not layout.key or any(before[i] != after[i] for i in layout.key):
                        moved = self.key(layout, after)
                    after = sparse(before, after)
                self.count += 1
                counts[entry.action, entry.owner, entry.negated, entry.kind, entry.codes] += 1
                copy.write_row((
                    reversal, self.count, layout.relation, layout.id, *entry[:4], *entry[5:8],
                    key, None if moved == key else moved,
                    None if before is None else encode(before), None if after is None else encode(after),
                ))  # fmt: skip
        self._tallies += [Tally(*sort, rows) for sort, rows in counts.items()]
        self._relations.add(layout.relation)

    def key(self, layout: Layout, row: Row) -> str:
        """The twin of gmonk.short_key."""
        key = self._codec.encode([row[i] for i in layout.key] or row)
        if len(key) <= LONGEST_KEY and key.isascii():
            return key
        stored = key.encode(self._codec.encoding)
        return key if len(stored) <= LONGEST_KEY else digest(stored).decode()

    def post(self) -> None:
        """Mark the actions, and tell the daemon to journal the entries so far at this point of the transaction."""
        tallies = self._tallies
        if not tallies:
            return
        codes = {(t.codes or "").replace(FORCED, "s") if t.kind == "u" else t.kind for t in tallies if t.kind != "n"}
        summary = {
            "first": self._posted + 1,
            "last": self.count,
            "changes": sum(tally.rows for tally in tallies if tally.kind != "n"),
            "relations": sorted(self._relations),
            "ops": "".join(codes),
        }
        actions, owners, negated, _, _, counts = zip(*tallies, strict=True)
        query = "SELECT gmonk.post_pending(%s, %s::bigint[], %s::bigint[], %s::boolean[], %s::bigint[])"
        self._conn.execute(query, [Jsonb(summary), *map(literal, (owners, actions, negated, counts))])
        self._posted, self._tallies, self._relations = self.count, [], set()
