"""Expiring and pinning runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from psycopg.rows import class_row

from gmonk.database import Connection
from gmonk.errors import GmonkError
from gmonk.journal.spans import literal
from gmonk.retention import audit

BATCH_RUNS, BATCH_ACTIONS = 50, 5000

# A run that is being reversed, written to or pinned is left for the next round.
CLAIM = """
WITH free AS (SELECT run_id FROM gmonk.run WHERE run_id = ANY (%(runs)s) FOR UPDATE SKIP LOCKED)
SELECT array_agg(name) FROM unnest(%(runs)s::text[]) name
WHERE (name IN (SELECT * FROM free) OR NOT EXISTS (SELECT FROM gmonk.run WHERE run_id = name))
  AND pg_try_advisory_xact_lock(hashtext('gmonk run'), hashtext(name))"""


@dataclass(frozen=True)
class Expired:
    """A row of gmonk.expired_runs."""

    run_id: str
    linked: list[str]
    actions: list[int]


def families(candidates: Sequence[Expired]) -> Iterator[list[Expired]]:
    """What is undone is told by a run and its reversals together, so they go together or not at all."""
    by_id, seen = {run.run_id: run for run in candidates}, set()
    for first in by_id:
        if first in seen:
            continue
        seen.add(first)
        family, whole = [by_id[first]], True
        for member in family:  # it grows on the way
            for other in member.linked:
                if other not in by_id:
                    whole = False
                elif other not in seen:
                    seen.add(other)
                    family.append(by_id[other])
        if whole:
            yield family


def expired(conn: Connection, cutoff: datetime, among: list[str] | None = None) -> list[list[Expired]]:
    cursor = conn.cursor(row_factory=class_row(Expired))
    return list(families(cursor.execute("SELECT * FROM gmonk.expired_runs(%s, %s)", [cutoff, among]).fetchall()))


def remove(conn: Connection, cutoff: datetime) -> list[str]:
    """Returns the runs that went."""
    removed = []
    for batch in _batches(expired(conn, cutoff)):
        with conn.transaction():
            claimed = conn.execute(CLAIM, {"runs": batch}).fetchall()[0][0]
            going = [run for family in expired(conn, cutoff, claimed or []) for run in family]
            actions = literal(action for run in going for action in run.actions)
            conn.execute("SELECT gmonk.remove_runs(%s, %s::bigint[])", [[run.run_id for run in going], actions])
            if names := [run.run_id for run in going if run.actions]:
                audit.record(conn, "prune", "expired", runs=names)
        removed += names
    return removed


def _batches(found: list[list[Expired]]) -> Iterator[list[str]]:
    names: list[str] = []
    actions = 0
    for family in found:
        names += [run.run_id for run in family]
        actions += sum(len(run.actions) for run in family)
        if len(names) >= BATCH_RUNS or actions >= BATCH_ACTIONS:
            yield names
            names, actions = [], 0
    if names:
        yield names


def pin(conn: Connection, run: str, pinned: bool) -> None:
    with conn.transaction():
        if not conn.execute("UPDATE gmonk.run SET pinned = %s WHERE run_id = %s", [pinned, run]).rowcount:
            raise GmonkError(f"There is no run {run}, or it has been pruned. To list the runs: gmonk runs")
        audit.record(conn, "pin" if pinned else "unpin", "pinned" if pinned else "unpinned", run=run)
