"""One table's bulk changes: those that are the only write to their row, which SQL undoes without Python."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from psycopg.types.json import Jsonb

from gmonk.analysis import UNWRITTEN
from gmonk.database import Connection, scalar
from gmonk.journal.images import ABSENT, SEPARATOR
from gmonk.journal.layouts import Layout
from gmonk.journal.position_set import PositionSet
from gmonk.journal.spans import Span, arrays, literal, multirange, without
from gmonk.journal.table_history import KeyQuery, TableHistory
from gmonk.kinds import INSERT, NO_WRITE, OTHER_HALF, UNDECIDED, UPDATE

WORTH_COMPOSING = 1000  # changes; below this the planner is as quick, and copes better with a row that keeps moving
WORTH_READING = 2  # changes for each statement
FEW_HOLES = 10_000  # in the spans. Beyond that, it is better to copy the changes that remain.
SINCE = "%s, %s, %s::bigint, %s::bigint, %s"
UNCOMPOSED = """
SELECT key FROM pg_temp.gmonk_composed WHERE relation = %(relation)s
GROUP BY key HAVING count(*) > 1 OR count(kind) = 0"""


class BulkCount(NamedTuple):
    """How many bulk changes have undos of the same kind. The kind is UNDECIDED where only the planner can tell."""

    action: int
    owner: int
    negated: bool
    kind: str
    codes: str | None
    rows: int


class BulkChanges:
    def __init__(self, conn: Connection, relation: int) -> None:
        self._conn, self.relation = conn, relation
        self._composed = False
        self._holes: list[int] = []
        self._spans: list[Span] | None = None
        self.tallies: list[BulkCount] = []

    def select(self, spans: list[Span]) -> None:
        spans = without(spans, self._holes) if self._holes else spans
        if spans != self._spans:
            self._spans = spans
            query = "SELECT * FROM gmonk.tally_bulk(%s, %s)"
            rows = self._conn.execute(query, [self.relation, self.spans], binary=True) if spans else ()
            self.tallies = list(map(BulkCount._make, rows))

    def leave_out(self, actions: Collection[int]) -> None:
        if actions:
            self._spans = [span for span in self._spans or () if span.action not in actions]
            self.tallies = [tally for tally in self.tallies if tally.action not in actions]

    @property
    def spans(self) -> Jsonb:
        spans = self._spans or []
        if self._composed:
            return Jsonb({"composed": multirange(spans)})
        return Jsonb(dict(zip(("actions", "firsts", "lasts"), arrays(spans), strict=True)))

    @property
    def counts(self) -> Counter[str]:
        """How many undos there are of each kind."""
        counts: Counter[str] = Counter()
        for tally in self.tallies:
            counts[UNDECIDED if tally.codes in OTHER_HALF else tally.kind] += tally.rows
        return counts

    @property
    def written(self) -> list[int]:
        """The subscripts, from 1, of the columns that the updates write."""
        masks = {tally.codes or "" for tally in self.tallies if tally.kind == UPDATE}
        return sorted({n for mask in masks for n, code in enumerate(mask, 1) if code != UNWRITTEN})

    def writing_hidden(self, layout: Layout) -> int:
        """How many undos would have to write an excluded value. Staging hands each of those to the planner."""
        hidden = [index for index, declared in enumerate(layout.declared) if declared == "hidden"]
        return sum(
            tally.rows
            for tally in (self.tallies if hidden else ())
            if tally.kind == INSERT
            or (
                tally.kind == UPDATE
                and any(code != UNWRITTEN for i, code in enumerate(tally.codes or "") if i in hidden)
            )
        )

    def by_action(self) -> dict[int, int]:
        """How many rows each action's undo writes."""
        rows = dict.fromkeys((tally.action for tally in self.tallies), 0)
        for tally in self.tallies:
            if tally.kind != NO_WRITE:
                rows[tally.action] += tally.rows
        return rows

    def compose(self, history: TableHistory, spans: Sequence[Span]) -> KeyQuery | None:
        """Combine simple later writes with their changes in SQL, so that those rows are undone in bulk too.

        Returns the keys that remain contested, or None if there were too few to be worth trying.
        """
        size = self.counts.total()
        if size < WORTH_COMPOSING or history.last - history.first + 1 - size < WORTH_COMPOSING:
            return None
        described = Jsonb(self.spans.obj | {"ranges": multirange(spans)})
        since = [self.relation, described, history.first, history.last, history.is_dense(size)]
        found = self._conn.execute(f"SELECT * FROM gmonk.statements_since({SINCE})", since, binary=True).fetchall()
        samples = {pos: later for pos, later, _ in found}
        if sum(samples.values()) < max(WORTH_COMPOSING, WORTH_READING * len(samples)) or any(
            moves for *_, moves in found
        ):
            return None
        outlines = {c.statement.id: c.inference.outline() for c in history.at(samples) if c.kind == UPDATE}
        letters = [letters for letters, _, _ in outlines.values()]
        operands = [SEPARATOR.join(operands) for _, operands, _ in outlines.values()]
        patterns = [_pattern(len(history.layout.names), spared) for _, _, spared in outlines.values()]
        query = f"SELECT * FROM gmonk.compose({SINCE}, %s::integer[], %s::bigint[], %s::text[], %s::text[], %s::text[])"
        self._conn.execute(query, [*since, self.written, list(outlines), letters, operands, patterns])
        self._composed, self._spans = True, None
        return KeyQuery(UNCOMPOSED, {"relation": self.relation})

    def leave_out_spilled(self, spans: list[Span]) -> None:
        self._spans = spans
        self._conn.execute("SELECT gmonk.bulk_without(%s, %s)", [self.relation, self.spans])
        self._composed, self._spans = True, None

    def leave_out_positions(self, positions: PositionSet) -> None:
        """Leave these changes out for good. Call `select` afterwards."""
        if len(self._holes) + len(positions) <= FEW_HOLES:
            self._holes = sorted([*self._holes, *positions])
        else:
            query = "SELECT gmonk.bulk_without(%s, %s, %s::bigint[])"
            self._conn.execute(query, [self.relation, self.spans, literal(positions)])
            self._composed, self._spans = True, None

    def needs_staging(self) -> bool:
        kinds = "".join(self.counts)
        query = "SELECT gmonk.needs_staging(%s, %s, %s::integer[])"
        return UNDECIDED in kinds or bool(scalar(self._conn, query, self.relation, kinds, self.written))

    def is_unconstrained(self) -> bool:
        """Whether these are updates of columns on which nothing could refuse a value that they once had."""
        if not self.counts.keys() <= {UPDATE, NO_WRITE} or self.needs_staging():
            return False
        return not scalar(self._conn, "SELECT gmonk.may_refuse_values(%s, %s::integer[])", self.relation, self.written)

    def write(self) -> bool:
        """Write the undos straight from the journal. Returns False if a row was not as the journal left it."""
        counts = {kind: count for kind, count in self.counts.items() if kind != NO_WRITE}
        query = "SELECT gmonk.write_direct(%s, %s, %s::integer[], %s)"
        return not counts or bool(scalar(self._conn, query, self.relation, self.spans, self.written, Jsonb(counts)))


def _pattern(width: int, unchanged: Collection[int]) -> str:
    """For LIKE: an update's after image in which these columns are as they were."""
    return SEPARATOR.join(ABSENT if index in unchanged else "%" for index in range(width))
