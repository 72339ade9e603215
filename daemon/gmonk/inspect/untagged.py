"""Finding the transactions that belong to no run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from gmonk.database import Connection, scalar
from gmonk.kinds import DELETE, INSERT, UPDATE

# The stretches of positions between actions. A transaction that was tagged in part lies in several.
_FREE = """
free AS MATERIALIZED (
    SELECT * FROM (SELECT last_pos + 1 AS first, lead(id - 1, 1, %(last)s::bigint) OVER (ORDER BY id) AS last
                   FROM (SELECT id, last_pos FROM gmonk.action WHERE id <= %(last)s UNION ALL SELECT 0, 0) a) f
    WHERE first <= last)"""
_WHEN = """BETWEEN coalesce(%(since)s::timestamptz, '-infinity') AND coalesce(%(until)s::timestamptz, 'infinity')"""
EVENTS = f"""
WITH {_FREE}
SELECT first, e.at, e.pos, e.relation, gmonk.table_name(e.relation), coalesce(e.detail ->> 'what', e.kind)
FROM free, LATERAL (SELECT * FROM gmonk.event WHERE pos BETWEEN first AND last OFFSET 0) e
WHERE (e.kind = 'layout' OR e.kind = 'unseen' AND e.ref IS NULL) AND e.at {_WHEN}
  -- An action's first schema change is announced just before the action opens.
  AND NOT EXISTS (SELECT FROM gmonk.action a WHERE a.id = last + 1 AND a.committed_at = e.at
                  AND gmonk.start_of(a) <= e.pos AND e.kind = 'layout')
ORDER BY e.pos"""
TRANSACTIONS = f"""
WITH {_FREE}, counted AS (
    SELECT first, xid, committed_at, relation, kind, min(pos) AS low, max(pos) AS high, count(*) AS n
    FROM free, LATERAL (SELECT * FROM gmonk.change WHERE pos BETWEEN first AND last AND committed_at {_WHEN} OFFSET 0) c
    WHERE %(xids)s::bigint[] IS NULL OR xid::bigint & 4294967295 = ANY (%(xids)s::bigint[]) GROUP BY 1, 2, 3, 4, 5
), chosen AS (
    SELECT first, committed_at, xid::bigint & 4294967295 AS xid, min(low) AS low, max(high) AS high,
           array_agg(relation) AS relations, array_agg(kind::text) AS kinds, array_agg(n) AS counts
    FROM counted GROUP BY 1, 2, 3
    HAVING %(relations)s::integer[] IS NULL OR bool_or(relation = ANY (%(relations)s::integer[]))
           OR committed_at = ANY (%(unseen)s::timestamptz[])
    ORDER BY committed_at = ANY (%(unseen)s::timestamptz[]) DESC, sum(n) DESC, min(low) DESC LIMIT %(most)s)
SELECT * FROM chosen"""
NAMES = "SELECT id, gmonk.table_name(id) FROM unnest(%s::integer[]) id"

UNKNOWN_ROLE = "unknown role"  # of an adopted action: the stream does not say who wrote an untagged row
KINDS: dict[str, str] = {INSERT: "inserted", UPDATE: "updated", DELETE: "deleted"}
_DEEDS = {"truncate": "truncated", "drop": "dropped", "rewrite": "rewritten", "layout": "created or altered"}


@dataclass(frozen=True)
class Filters:
    """A transaction matches if it meets all that are given: one of the tables, and one of the xids."""

    since: datetime | None = None
    until: datetime | None = None
    tables: Sequence[str] = ()
    xids: Sequence[int] = ()


@dataclass(frozen=True)
class Unrecorded:
    """Something that a transaction did to a table, of which the journal has no images."""

    pos: int
    relation: int
    table: str
    deed: str


@dataclass
class Transaction:
    committed_at: datetime
    xid: int | None  # None if it changed no single row
    first: int
    last: int
    counts: dict[str, dict[str, int]] = field(default_factory=dict)  # by table, then by a value of KINDS
    relations: list[int] = field(default_factory=list)
    unrecorded: list[Unrecorded] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return sum(sum(counts.values()) for counts in self.counts.values())

    def document(self) -> dict[str, Any]:
        unrecorded = dict.fromkeys((each.table, each.deed) for each in self.unrecorded)
        return {
            "xid": self.xid,
            "committed_at": self.committed_at,
            "rows": self.rows,
            "tables": [{"table": table} | dict.fromkeys(KINDS.values(), 0) | n for table, n in self.counts.items()],
            "unrecorded": [{"table": table, "what": deed} for table, deed in unrecorded],
        }


def find(conn: Connection, filters: Filters, most: int | None = None) -> list[Transaction]:
    """The largest first. One that truncated or rewrote a table counts as larger than any."""
    relations = [r for table in filters.tables for r in scalar(conn, "SELECT gmonk.tables_named(%s)", table)]
    params: dict[str, object] = {"since": filters.since, "until": filters.until, "most": most}
    params |= {"relations": relations or None, "xids": [xid % 2**32 for xid in filters.xids] or None}
    params["last"] = scalar(conn, "SELECT pos FROM gmonk.state")
    # An event has no xid, but it has its transaction's commit time.
    events: dict[tuple[int, datetime], list[Unrecorded]] = defaultdict(list)
    unseen = set()
    for stretch, at, pos, relation, table, what in conn.execute(EVENTS, params):
        events[stretch, at].append(Unrecorded(pos, relation, table, _DEEDS[what]))
        if what != "layout" and (not relations or relation in relations):
            unseen.add((stretch, at))
    rows = conn.execute(TRANSACTIONS, params | {"unseen": [at for _, at in unseen]}).fetchall()
    names = dict(conn.execute(NAMES, [list({relation for row in rows for relation in row[5]})]).fetchall())
    found: dict[tuple[int, datetime], list[Transaction]] = defaultdict(list)
    for stretch, at, xid, first, last, written, kinds, counts in rows:
        transaction = Transaction(at, xid, first, last, relations=sorted(set(written)))
        for relation, kind, count in sorted(zip(written, kinds, counts, strict=True), key=lambda entry: -entry[2]):
            tally = transaction.counts.setdefault(names[relation], {})
            tally[KINDS[kind]] = tally.get(KINDS[kind], 0) + count
        found[stretch, at].append(transaction)
    for moment in () if filters.xids else unseen - found.keys():
        found[moment].append(Transaction(moment[1], None, events[moment][0].pos, events[moment][0].pos))
    for moment in found.keys() & events.keys():
        for event in events[moment]:
            _attach(event, found[moment])
    weighed = [(moment in unseen, t.rows, t.first, t) for moment, alike in found.items() for t in alike]
    return [entry[-1] for entry in sorted(weighed, key=lambda entry: entry[:-1], reverse=True)][:most]


def _attach(event: Unrecorded, transactions: list[Transaction]) -> None:
    """There are several only if they committed in the same microsecond."""
    nearest = min(transactions, key=lambda t: max(t.first - event.pos, event.pos - t.last))
    nearest.unrecorded.append(event)
    nearest.first, nearest.last = min(nearest.first, event.pos), max(nearest.last, event.pos)
