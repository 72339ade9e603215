"""Removing what untagged TRUNCATE and DDL have saved, by age and in its turn for the size limit."""

from collections.abc import Sequence
from datetime import datetime

from gmonk.database import Connection, scalar
from gmonk.retention import size, sweep
from gmonk.retention.size import PRUNE_TO, Size

HORIZON = "SELECT pruned_to, pos FROM gmonk.state"
EXPIRE = "SELECT gmonk.expire_untagged_changes(%s, greatest(%s, pruned_to)) FROM gmonk.state"


def prune(conn: Connection, cutoff: datetime, last: int = 0) -> None:
    """Remove what is older than the cutoff, up to position `last`, or too old for `adopt` to take."""
    if expired := scalar(conn, EXPIRE, cutoff, last):
        sweep.saved_rows(conn, expired)
        conn.execute("SELECT gmonk.remove_untagged_changes(%s::bigint[])", [expired])


def make_room(conn: Connection, cutoff: datetime, now: Size) -> Size:
    """Remove their share of the oldest history, if there is too much. Returns the size then."""
    if not now.is_over or not now.saved:
        return now
    saved = conn.execute("SELECT * FROM gmonk.untagged_schema_changes()").fetchall()
    others = now.total - now.saved - size.evidence_bytes(conn, now)
    first, last = conn.execute(HORIZON).fetchall()[0]
    prune(conn, cutoff, last_to_go(saved, now.total - PRUNE_TO * now.limit, others / max(last - first, 1), first))
    return size.measure(conn, now.limit)


def last_to_go(saved: Sequence[tuple[int, int]], excess: float, bytes_per_position: float, first: int) -> int:
    """Of these positions and sizes, the last that goes if the oldest history goes until `excess` bytes are free.

    The row changes in between are taken to be spread evenly over the positions after `first`.
    """
    cut, freed = 0, 0
    for pos, own in saved:
        if freed + (pos - first) * bytes_per_position >= excess:
            break
        cut, freed = pos, freed + own
    return cut
