"""What stands in an action's way: the findings on single rows, and the obstacle that sums them up. No I/O."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gmonk.journal.history import Change
from gmonk.journal.layouts import Layout
from gmonk.ops import ConflictKind
from gmonk.reversal.lines import Unseen
from gmonk.reversal.model import Status


class Finding(NamedTuple):
    """One conflict of one change. `blocker` is the write in the way."""

    status: Status
    change: Change
    columns: tuple[int, ...]
    blocker: Change | Unseen | None
    why: str
    kind: ConflictKind = ConflictKind.CHANGED


class Obstacle(NamedTuple):
    """Why an action, or under --force or --partial a part of it, is not ready: the worst of its conflicts."""

    status: Status
    detail: str | tuple[Layout, Finding]
    kind: ConflictKind = ConflictKind.CHANGED  # of a drift
    conflicts: int = 1

    @property
    def severity(self) -> int:
        """0 if --by-value passes it, 1 if only --force does, and 2 if nothing does."""
        return 2 if self.status is Status.BLOCKED else int(not self.kind.passes_by_value)


def obstacles_of(findings: Iterable[tuple[Layout, Finding]]) -> dict[int, Obstacle]:
    """By action."""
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


def confirmed(suspected: Iterable[Finding], by_value: list[Finding], keyed: bool) -> Iterator[Finding]:
    """The findings that remain by value, and those of the others that only a repeated value or a read explains."""

    def place(finding: Finding) -> tuple[int, tuple[int, ...]]:
        return finding.change.pos, finding.columns if keyed and finding.change.kind == "u" else ()

    yield from by_value
    covered = set(map(place, by_value))
    yield from (finding for finding in suspected if finding.kind.passes_by_value and place(finding) not in covered)
