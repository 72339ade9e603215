"""The conflicts on single rows, and the obstacle that sums up those of an action. No I/O."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gmonk.journal.layouts import Layout
from gmonk.journal.reader import Change
from gmonk.journal.row_history import UnseenWrite
from gmonk.kinds import UPDATE
from gmonk.ops import ConflictKind
from gmonk.reversal.model import Status


class RowConflict(NamedTuple):
    """One conflict of one change. `blocker` is the write in the way."""

    status: Status
    change: Change
    columns: tuple[int, ...]
    blocker: Change | UnseenWrite | None
    why: str
    kind: ConflictKind = ConflictKind.CHANGED


class Obstacle(NamedTuple):
    """Why an action, or under --force or --partial a part of it, is not ready: the worst of its conflicts."""

    status: Status
    detail: str | tuple[Layout, RowConflict]
    kind: ConflictKind = ConflictKind.CHANGED  # of a drift
    conflicts: int = 1

    @property
    def severity(self) -> int:
        """0 if --by-value passes it, 1 if only --force does, and 2 if nothing does."""
        return 2 if self.status is Status.BLOCKED else int(not self.kind.passes_by_value)


def obstacles_of(findings: Iterable[tuple[Layout, RowConflict]]) -> dict[int, Obstacle]:
    """Sum up these conflicts by action."""
    return worst((f.change.action or 0, Obstacle(f.status, (layout, f), f.kind)) for layout, f in findings)


def worst(obstacles: Iterable[tuple[int, Obstacle]]) -> dict[int, Obstacle]:
    """Each action's first obstacle among its most severe, counting the conflicts of all."""
    found: dict[int, Obstacle] = {}
    counts: dict[int, int] = {}
    for action, obstacle in obstacles:
        counts[action] = counts.get(action, 0) + obstacle.conflicts
        if action not in found or obstacle.severity > found[action].severity:
            found[action] = obstacle
    return {action: obstacle._replace(conflicts=counts[action]) for action, obstacle in found.items()}


def confirmed(suspected: Iterable[RowConflict], by_value: list[RowConflict], keyed: bool) -> Iterator[RowConflict]:
    """Yield the conflicts that remain when writes are judged by value, and then the repeated values and reads
    elsewhere.
    """

    def place(finding: RowConflict) -> tuple[int, tuple[int, ...]]:
        return finding.change.pos, finding.columns if keyed and finding.change.kind == UPDATE else ()

    yield from by_value
    covered = set(map(place, by_value))
    yield from (finding for finding in suspected if finding.kind.passes_by_value and place(finding) not in covered)
