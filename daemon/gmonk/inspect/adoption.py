"""Making a run out of untagged transactions."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from itertools import islice

from psycopg.types.json import Jsonb

from gmonk.analysis import UNWRITTEN
from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError, UsageError
from gmonk.inspect.untagged import KINDS, UNKNOWN_ROLE, Filters, Transaction, find, why_unrecorded
from gmonk.journal.reader import FIELDS, open_journal
from gmonk.journal.spans import Span, multirange
from gmonk.kinds import DELETE, INSERT

MOST_STATEMENTS = 1000
BATCH = 20_000

IS_RESERVED = """
SELECT gmonk.run_named(%(run)s) <> %(run)s OR EXISTS (SELECT FROM gmonk.reversal WHERE run_id = %(run)s)"""
HORIZON = "SELECT pruned_to, coalesce(pruned_until, now()) FROM gmonk.state"
UNPACK = "SELECT gmonk.unpack(%s::int8multirange)"  # an action's changes are never in a pack
UPDATES = """
SELECT layout, array_agg(pos ORDER BY pos) FROM unnest(%b::bigint[], %b::bigint[]) s (first, last),
LATERAL (SELECT pos, layout FROM gmonk.change WHERE pos BETWEEN first AND last AND kind = 'u' OFFSET 0) c GROUP BY 1"""
LOAD = f"SELECT pos, {FIELDS} FROM gmonk.change WHERE pos = ANY (%b::bigint[])"
NUMBER = """
INSERT INTO gmonk.run AS r (run_id, last_seq) VALUES (%s, %s)
ON CONFLICT (run_id) DO UPDATE SET last_seq = r.last_seq + excluded.last_seq RETURNING id, last_seq"""
COPY = """
COPY gmonk.action (id, last_pos, run, seq, committed_at, xid, changes, standing, kind, role, statements, relations, ops,
                   adopted) FROM STDIN"""
FLAG = (
    "UPDATE gmonk.event SET detail = detail || jsonb_build_object('adopted', true, 'reason', %s::text) WHERE pos = %s"
)
SCHEMA_CHANGES = "SELECT gmonk.adopt_schema_changes(%s::bigint[], %s::int8multirange, %s)"
# An erase lists the actions that watched the whole table at the time. These would have been among them.
AFTER_ERASURES = """
WITH erasure AS MATERIALIZED (
    SELECT pos, relation, coalesce((detail -> 'last')::bigint, pos) AS last FROM gmonk.event
    WHERE kind = 'gap' AND detail -> 'xids' <> '[]' AND pos > (%(new)b::bigint[])[1]
), hit AS (
    SELECT e.pos, jsonb_agg(n.action) AS actions
    FROM (SELECT DISTINCT ON (relation) * FROM erasure ORDER BY relation, last DESC) e,
         gmonk.actions_needing('{}', ARRAY[e.relation], '{NULL}', ARRAY[e.last]) n
    WHERE n.action = ANY (%(new)b::bigint[]) GROUP BY 1)
UPDATE gmonk.event e SET detail = jsonb_set(detail, '{actions}', (detail -> 'actions') || actions)
FROM hit WHERE e.pos = hit.pos"""
AUDIT = (
    "INSERT INTO gmonk.audit (command, run_id, flags, outcome, detail, actions) VALUES ('adopt', %s, %s, %s, %s, %s)"
)


@dataclass
class Adopted:
    seq: int
    transaction: Transaction
    codes: set[str] = field(default_factory=set)
    statements: dict[int, None] = field(default_factory=dict)


def adopt(conn: Connection, run: str, filters: Filters, dry_run: bool) -> list[Adopted]:
    """One action for each transaction, oldest first, numbered after those that the run already has."""
    if not 1 <= len(run) <= 200:
        raise UsageError("A run id has 1 to 200 characters.")
    flags = Jsonb({name: v.isoformat() if isinstance(v, datetime) else v for name, v in asdict(filters).items() if v})
    try:
        with conn.transaction():
            if not dry_run:
                conn.execute("SELECT pg_advisory_xact_lock(hashtext('gmonk adopt'))")
            found = _choose(conn, run, filters)
            last_seq = scalar(conn, "SELECT last_seq FROM gmonk.run WHERE run_id = %s", run) or 0
            adopted = [Adopted(seq, transaction) for seq, transaction in enumerate(found, last_seq + 1)]
            if not dry_run:
                conn.execute(UNPACK, [multirange(Span(t.first, t.last, t.first) for t in found)])
                _infer_ops(conn, adopted)
                _record(conn, run, adopted)
                conn.execute(AFTER_ERASURES, {"new": [transaction.first for transaction in found]})
                listed = [{"run": run, "seq": each.seq, "xid": each.transaction.xid} for each in adopted]
                conn.execute(AUDIT, [run, flags, "adopted", None, Jsonb(listed)])
            return adopted
    except GmonkError as refusal:
        if not dry_run:
            conn.execute(AUDIT, [run, flags, "refused", str(refusal), None])
        raise


def _choose(conn: Connection, run: str, filters: Filters) -> list[Transaction]:
    if conn.execute(IS_RESERVED, {"run": run}).fetchall() == [(True,)]:
        raise GmonkError(f"{run} is the id of a reversal, which nothing can join. Choose another run id.")
    # From this read on, pruning waits for the transaction.
    pruned_to, pruned_until = conn.execute(HORIZON).fetchall()[0]
    found = sorted(find(conn, filters), key=lambda transaction: transaction.first)
    reaches_back = not filters.xids and (filters.since is None or filters.since <= pruned_until)
    # A transaction may lie on both sides of the position, but it has one commit time.
    if pruned_to and (reaches_back or any(t.first <= pruned_to or t.committed_at == pruned_until for t in found)):
        earliest = (pruned_until + timedelta(microseconds=1)).isoformat()
        raise GmonkError(
            f"Untagged history up to {pruned_until:%Y-%m-%d %H:%M:%S} UTC has been pruned, so a transaction of that "
            "time, or a later write to its rows, may be missing. "
            f"To adopt only what came after, add: --since {earliest}"
        )
    xids = {transaction.xid for transaction in found}
    missing = [xid for xid in filters.xids if xid % 2**32 not in xids]
    if missing or not found:
        which = f"with xid {missing[0]} " if missing else ""
        raise GmonkError(f"No untagged transaction {which}matches. To see those that there are: gmonk untagged")
    return found


def _infer_ops(conn: Connection, adopted: list[Adopted]) -> None:
    """What the daemon works out for a run's updates as it captures them."""
    journal = open_journal(conn)
    firsts, lasts = [each.transaction.first for each in adopted], [each.transaction.last for each in adopted]
    for layout_id, positions in conn.execute(UPDATES, [firsts, lasts]).fetchall():
        layout = journal.layouts([layout_id])[layout_id]
        for batch in _batches(positions):
            by_codes: dict[str, list[int]] = defaultdict(list)
            for change in journal.changes(layout, LOAD, [batch]):
                assert change.before is not None and change.after is not None
                codes = change.inference.codes(change.before, change.after)
                by_codes[codes].append(change.pos)
                owner = adopted[bisect_right(firsts, change.pos) - 1]
                owner.codes.add(codes)
                if change.statement.source and len(owner.statements) < MOST_STATEMENTS:
                    owner.statements[change.statement.source] = None
            for codes, alike in by_codes.items():
                conn.execute("UPDATE gmonk.change SET ops = %s WHERE pos = ANY (%b::bigint[])", [codes, alike])


def _batches(positions: list[int]) -> Iterator[list[int]]:
    rest = iter(positions)
    return iter(lambda: list(islice(rest, BATCH)), [])


def _record(conn: Connection, run: str, adopted: list[Adopted]) -> None:
    """The run's row is locked last, since the daemon waits for it if the run is still writing."""
    for each in adopted:
        for deed in each.transaction.unrecorded:
            conn.execute(FLAG, [why_unrecorded(deed), deed.pos])
    if altering := [each.transaction for each in adopted if each.transaction.schema_changes]:
        changes = [change.ref for t in altering for change in t.schema_changes]
        conn.execute(SCHEMA_CHANGES, [changes, multirange(Span(t.first, t.last, t.first) for t in altering), run])
    run_key, last_seq = conn.execute(NUMBER, [run, len(adopted)]).fetchall()[0]
    with conn.cursor().copy(COPY) as copy:
        for seq, each in enumerate(adopted, last_seq - len(adopted) + 1):
            each.seq, t = seq, each.transaction
            whole = {kind for kind in (INSERT, DELETE) if any(KINDS[kind] in counts for counts in t.counts.values())}
            ops = "".join(sorted(whole.union(*each.codes) - {UNWRITTEN}))
            standing = t.rows + len(t.schema_changes) + len(t.unrecorded)
            copy.write_row((
                t.first, t.last, run_key, seq, t.committed_at, t.xid, t.rows, standing, "write",
                UNKNOWN_ROLE, list(each.statements), t.relations, ops, True,
            ))  # fmt: skip
