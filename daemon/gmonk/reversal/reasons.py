"""Writing the sentence that explains a conflict: the table, key and column, and the write in the way."""

from collections.abc import Mapping

from gmonk.database import Connection
from gmonk.journal.actions import describe_writers
from gmonk.journal.layouts import Layout
from gmonk.journal.naming import named, place, shortened
from gmonk.journal.reader import PENDING, Change
from gmonk.journal.row_history import image
from gmonk.kinds import DELETE, INSERT
from gmonk.ops import ConflictKind
from gmonk.reversal.advice import advice
from gmonk.reversal.conflicts import Obstacle, RowConflict
from gmonk.reversal.model import Request


def explain(conn: Connection, obstacles: Mapping[int, Obstacle], request: Request) -> dict[int, str]:
    details = {action: obstacle.detail for action, obstacle in obstacles.items()}
    blockers = {
        d[1].blocker.pos for d in details.values() if not isinstance(d, str) and isinstance(d[1].blocker, Change)
    }
    writers = describe_writers(conn, blockers)
    causes = {a: detail if isinstance(detail, str) else _sentence(*detail, writers) for a, detail in details.items()}
    return {a: " ".join([cause.rstrip(".") + ".", *advice(obstacles[a], request)]) for a, cause in causes.items()}


def _sentence(layout: Layout, finding: RowConflict, writers: Mapping[int, str]) -> str:
    where, blocker = place(layout, image(finding.change), finding.columns), finding.blocker
    if blocker is None:
        return f"{where} cannot be undone: {finding.why}"
    if not isinstance(blocker, Change):
        return f"{where} was since changed by {blocker.what}: {finding.why}"
    who = "this reversal" if blocker.pos >= PENDING else writers.get(blocker.pos, "a later write")
    did = {INSERT: "inserted", DELETE: "deleted"}.get(blocker.kind, "written")
    if finding.kind is ConflictKind.READ:
        did = "read"
    elif finding.kind is ConflictKind.REPEATED:  # whatever else it changed in the cell, such as another jsonb key
        did = "written again"
    elif (
        blocker.before and blocker.after and [blocker.before[i] != blocker.after[i] for i in finding.columns] == [True]
    ):
        for value in named(layout, blocker.after, finding.columns).values():
            did = f"made {shortened(value)}"
    return f"{where} was {did} by {who}: {finding.why}"
