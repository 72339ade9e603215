"""Putting findings into words: the table, key and column, and the write in the way."""

from collections.abc import Mapping

from gmonk.database import Connection
from gmonk.journal.history import PENDING, Change
from gmonk.journal.images import Row
from gmonk.journal.layouts import Layout
from gmonk.ops import ConflictKind
from gmonk.reversal import actions
from gmonk.reversal.advice import advice
from gmonk.reversal.conflicts import Finding, Obstacle
from gmonk.reversal.lines import image
from gmonk.reversal.model import Request
from gmonk.reversal.spans import literal
from gmonk.reversal.staging import key_of, named

LONGEST_VALUE = 40


def explain(conn: Connection, obstacles: Mapping[int, Obstacle], request: Request) -> dict[int, str]:
    details = {action: obstacle.detail for action, obstacle in obstacles.items()}
    blockers = {
        d[1].blocker.pos for d in details.values() if not isinstance(d, str) and isinstance(d[1].blocker, Change)
    }
    writers = describe_writers(conn, blockers)
    causes = {a: detail if isinstance(detail, str) else _sentence(*detail, writers) for a, detail in details.items()}
    return {a: " ".join([cause.rstrip(".") + ".", *advice(obstacles[a], request)]) for a, cause in causes.items()}


def describe_writers(conn: Connection, positions: set[int]) -> dict[int, str]:
    if not positions:
        return {}
    tagged = actions.at_positions(conn, positions)
    query = "SELECT pos, committed_at, xid::bigint & 4294967295 FROM gmonk.change WHERE pos = ANY (%s::bigint[])"
    return {
        pos: f"{tagged[pos].name if pos in tagged else f'an untagged write (xid {xid})'} at {at:%Y-%m-%d %H:%M:%S} UTC"
        for pos, at, xid in conn.execute(query, [literal(positions)])
    }


def place(layout: Layout, row: Row, columns: tuple[int, ...] = ()) -> str:
    key = ", ".join(f"{name}={_short(value)}" for name, value in list(key_of(layout, row).items())[:6])
    return f"{layout.name} ({key})" + ("." + ", ".join(layout.names[i] for i in columns) if columns else "")


def _short(value: str | None) -> str:
    return "NULL" if value is None else value if len(value) <= LONGEST_VALUE else value[:LONGEST_VALUE] + "..."


def _sentence(layout: Layout, finding: Finding, writers: Mapping[int, str]) -> str:
    where, blocker = place(layout, image(finding.change), finding.columns), finding.blocker
    if blocker is None:
        return f"{where} cannot be undone: {finding.why}"
    if not isinstance(blocker, Change):
        return f"{where} was since changed by {blocker.what}: {finding.why}"
    who = "this reversal" if blocker.pos >= PENDING else writers.get(blocker.pos, "a later write")
    did = {"i": "inserted", "d": "deleted"}.get(blocker.kind, "written")
    if finding.kind is ConflictKind.READ:
        did = "read"
    elif (
        blocker.before and blocker.after and [blocker.before[i] != blocker.after[i] for i in finding.columns] == [True]
    ):
        for value in named(layout, blocker.after, finding.columns).values():
            did = f"made {_short(value)}"
    return f"{where} was {did} by {who}: {finding.why}"
