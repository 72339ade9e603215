"""Finding the transactions that belong to no run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from gmonk.database import Connection, scalar
from gmonk.kinds import DELETE, INSERT, UPDATE

# The stretches of positions between actions. A transaction that was tagged in part lies in several.
_FREE = """
free AS MATERIALIZED (
    SELECT * FROM (SELECT last_pos + 1 AS first, lead(id - 1, 1, %(last)s::bigint) OVER (ORDER BY id) AS last
                   FROM (SELECT id, last_pos FROM gmonk.action WHERE id <= %(last)s UNION ALL SELECT 0, 0) a) f
    WHERE first <= last)"""
_SINCE, _UNTIL = "coalesce(%(since)s::timestamptz, '-infinity')", "coalesce(%(until)s::timestamptz, 'infinity')"
_WHEN = f"BETWEEN {_SINCE} AND {_UNTIL}"
EVENTS = f"""
WITH {_FREE}
SELECT first, e.at, e.pos, e.kind, e.relation, gmonk.table_name(e.relation), e.detail, e.ref,
       c.shown, c.objects, c.removed_rows,
       CASE WHEN c.id IS NULL THEN 'what it saved has been pruned' ELSE c.blocked END
FROM free, LATERAL (SELECT * FROM gmonk.event WHERE pos BETWEEN first AND last OFFSET 0) e
LEFT JOIN gmonk.schema_change c ON e.kind = 'ddl' AND c.id = e.ref
WHERE (e.kind IN ('layout', 'ddl', 'assigned') OR e.kind = 'unseen' AND e.ref IS NULL) AND e.at {_WHEN}
  -- An action's first schema change is announced just before the action opens.
  AND NOT EXISTS (SELECT FROM gmonk.action a WHERE a.id = last + 1 AND a.committed_at = e.at
                  AND gmonk.start_of(a) <= e.pos AND e.kind = 'layout')
ORDER BY e.pos"""
TRANSACTIONS = f"""
WITH {_FREE}, written AS (
    SELECT first, pos, committed_at, xid, relation, kind
    FROM free, LATERAL (SELECT * FROM gmonk.change WHERE pos BETWEEN first AND last AND committed_at {_WHEN} OFFSET 0) c
    UNION ALL
    SELECT firsts[width_bucket(pos, firsts)], w.*
    FROM (SELECT ARRAY(SELECT first FROM free ORDER BY 1)) f (firsts),
         gmonk.packed_writes({_SINCE}, {_UNTIL}, %(xids)s::bigint[]) w WHERE pos <= %(last)s
), counted AS (
    SELECT first, xid, committed_at, relation, kind, min(pos) AS low, max(pos) AS high, count(*) AS n FROM written
    WHERE %(xids)s::bigint[] IS NULL OR xid::bigint & 4294967295 = ANY (%(xids)s::bigint[]) GROUP BY 1, 2, 3, 4, 5
), chosen AS (
    SELECT first, committed_at, xid::bigint & 4294967295 AS xid, min(low) AS low, max(high) AS high,
           array_agg(relation) AS relations, array_agg(kind::text) AS kinds, array_agg(n) AS counts
    FROM counted GROUP BY 1, 2, 3
    HAVING %(relations)s::integer[] IS NULL OR bool_or(relation = ANY (%(relations)s::integer[]))
           OR committed_at = ANY (%(matching)s::timestamptz[])
    ORDER BY committed_at = ANY (%(destructive)s::timestamptz[]) DESC, sum(n) DESC, min(low) DESC LIMIT %(most)s)
SELECT * FROM chosen"""
RELIDS = "SELECT relid FROM gmonk.layout WHERE relation = ANY (%s::integer[])"
NAMES = "SELECT id, gmonk.table_name(id) FROM unnest(%s::integer[]) id"

UNKNOWN_ROLE = "unknown role"  # of an adopted action: the stream does not say who wrote an untagged row
KINDS: dict[str, str] = {INSERT: "inserted", UPDATE: "updated", DELETE: "deleted"}
ALTERED = "created or altered"
_DEEDS = {"truncate": "truncated", "drop": "dropped", "rewrite": "rewritten", "layout": ALTERED}


@dataclass(frozen=True)
class Filters:
    """A transaction matches if it meets all that are given: one of the tables, and one of the xids."""

    since: datetime | None = None
    until: datetime | None = None
    tables: Sequence[str] = ()
    xids: Sequence[int] = ()


class UntaggedEvent(NamedTuple):
    """A row of EVENTS, after the stretch and the time. The last four are those of a schema change."""

    pos: int
    kind: str
    relation: int | None
    table: str | None
    detail: dict[str, Any]
    ref: int | None
    statement: str | None
    objects: list[str] | None
    removed_rows: int | None
    blocked: str | None

    def concerns(self, relations: set[int], relids: set[int]) -> bool:
        """Whether it changed one of these tables, given both by id and by every oid that they have had."""
        return self.relation in relations if self.kind == "unseen" else not relids.isdisjoint(self.detail["relids"])

    @property
    def destroys(self) -> bool:
        return self.kind == "unseen" or (self.kind == "ddl" and self.detail["destroys"])


@dataclass(frozen=True)
class Deed:
    """Something that a transaction did to a table, of which the journal has no images."""

    pos: int
    table: str
    what: str
    recorded: bool  # a schema change accounts for it


@dataclass
class Transaction:
    committed_at: datetime
    xid: int | None  # None if it changed no single row, and has no schema change
    first: int
    last: int
    counts: dict[str, dict[str, int]] = field(default_factory=dict)  # by table, then by a value of KINDS
    relations: list[int] = field(default_factory=list)
    events: list[UntaggedEvent] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return sum(sum(counts.values()) for counts in self.counts.values())

    @property
    def schema_changes(self) -> list[UntaggedEvent]:
        return [event for event in self.events if event.kind == "ddl"]

    @property
    def removed_rows(self) -> int:
        return sum(change.removed_rows or 0 for change in self.schema_changes)

    @property
    def weight(self) -> tuple[bool, int, int]:
        """One that truncated, dropped or rewrote something counts as larger than any other."""
        return any(event.destroys for event in self.events), self.rows + self.removed_rows, self.first

    @property
    def deeds(self) -> list[Deed]:
        """A layout and a drop are journaled just ahead of their schema change, and any other write names its own."""
        last = max((change.pos for change in self.schema_changes), default=0)
        return [
            Deed(e.pos, e.table, _DEEDS[what], "change" in e.detail or (what in ("layout", "drop") and e.pos < last))
            for e in self.events
            if e.table and (what := e.detail.get("what", e.kind))
        ]

    @property
    def unrecorded(self) -> list[Deed]:
        """As where gmonk has no event triggers, or an earlier release journaled the transaction."""
        return [deed for deed in self.deeds if not deed.recorded]

    @property
    def blocked(self) -> str | None:
        """Why it is already known that its undo will be blocked."""
        reasons = [change.blocked for change in self.schema_changes if change.blocked]
        return next(iter(reasons + [why_unrecorded(deed) for deed in self.unrecorded]), None)

    def document(self) -> dict[str, Any]:
        unrecorded = dict.fromkeys((deed.table, deed.what) for deed in self.unrecorded)
        return {
            "xid": self.xid,
            "committed_at": self.committed_at,
            "rows": self.rows,
            "rows_removed": self.removed_rows,
            "tables": [{"table": table} | dict.fromkeys(KINDS.values(), 0) | n for table, n in self.counts.items()],
            "schema_changes": [
                {"op": c.detail["op"], "statement": c.statement, "objects": c.objects or [], "blocked": c.blocked}
                for c in self.schema_changes
            ],
            "unrecorded": [{"table": table, "what": what} for table, what in unrecorded],
        }


def why_unrecorded(deed: Deed) -> str:
    return f"the table was {deed.what} outside any run, and nothing was saved"


def find(conn: Connection, filters: Filters, most: int | None = None) -> list[Transaction]:
    """The largest first."""
    relations = {r for table in filters.tables for r in scalar(conn, "SELECT gmonk.tables_named(%s)", table)}
    relids = {relid for (relid,) in conn.execute(RELIDS, [list(relations)])}
    xids = [xid % 2**32 for xid in filters.xids]
    params: dict[str, object] = {"since": filters.since, "until": filters.until, "most": most}
    params |= {"relations": list(relations) or None, "xids": xids or None}
    params["last"] = scalar(conn, "SELECT pos FROM gmonk.state")
    # Most events have no xid, but each has its transaction's commit time.
    events: dict[tuple[int, datetime], list[UntaggedEvent]] = defaultdict(list)
    for stretch, at, *fields in conn.execute(EVENTS, params):
        events[stretch, at].append(UntaggedEvent(*fields))
    matching = {
        moment
        for moment, own in events.items()
        if any(e.kind in ("ddl", "unseen") and (not relations or e.concerns(relations, relids)) for e in own)
    }
    params["matching"] = [at for _, at in matching]
    params["destructive"] = [moment[1] for moment in matching if any(event.destroys for event in events[moment])]
    found = _with_rows(conn, params)
    for moment in matching - found.keys():
        xid = next((event.detail["xid"] for event in events[moment] if event.kind == "ddl"), None)
        if not xids or xid in xids:
            found[moment].append(Transaction(moment[1], xid, events[moment][0].pos, events[moment][0].pos))
    for moment in found.keys() & events.keys():
        for event in events[moment]:
            _attach(event, found[moment])
    return sorted((t for alike in found.values() for t in alike), key=lambda t: t.weight, reverse=True)[:most]


def _with_rows(conn: Connection, params: dict[str, object]) -> dict[tuple[int, datetime], list[Transaction]]:
    """The transactions that changed rows, by their stretch and commit time."""
    rows = conn.execute(TRANSACTIONS, params).fetchall()
    names = dict(conn.execute(NAMES, [list({relation for row in rows for relation in row[5]})]).fetchall())
    found: dict[tuple[int, datetime], list[Transaction]] = defaultdict(list)
    for stretch, at, xid, first, last, written, kinds, counts in rows:
        transaction = Transaction(at, xid, first, last, relations=sorted(set(written)))
        entries = zip(counts, (names[relation] for relation in written), kinds, strict=True)
        for count, table, kind in sorted(entries, key=lambda entry: (-entry[0], entry[1:])):
            tally = transaction.counts.setdefault(table, {})
            tally[KINDS[kind]] = tally.get(KINDS[kind], 0) + count
        found[stretch, at].append(transaction)
    return found


def _attach(event: UntaggedEvent, transactions: list[Transaction]) -> None:
    """There are several only if they committed in the same microsecond."""
    nearest = min(transactions, key=lambda t: max(t.first - event.pos, event.pos - t.last))
    nearest.events.append(event)
    nearest.first, nearest.last = min(nearest.first, event.pos), max(nearest.last, event.pos)
