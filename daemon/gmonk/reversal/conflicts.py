"""The conflicts on single rows, and the obstacle that sums up those of an action. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from gmonk.journal.layouts import Layout
from gmonk.journal.reader import Change
from gmonk.journal.row_history import UnseenWrite
from gmonk.kinds import UPDATE
from gmonk.ops import ConflictKind
from gmonk.reversal.model import ConflictEntry, ConflictGroup, Status
from gmonk.spool import Joined


class RowConflict(NamedTuple):
    """One conflict of one change. `blocker` is the write in the way."""

    status: Status
    change: Change
    columns: tuple[int, ...]
    blocker: Change | UnseenWrite | None
    why: str
    kind: ConflictKind = ConflictKind.CHANGED

    @property
    def listed_kind(self) -> ConflictKind:
        return self.kind if self.status is Status.DRIFT else ConflictKind.CONSTRAINT


class Obstacle(NamedTuple):
    """Why an action, or under --force or --partial a part of it, is not ready: the worst of its conflicts."""

    status: Status
    detail: str | tuple[Layout, RowConflict]
    kind: ConflictKind = ConflictKind.CHANGED  # of a drift
    conflicts: int = 1
    counts: Mapping[ConflictGroup, int] | None = None  # of the conflicts; None if the detail is all that is known
    entries: Iterable[ConflictEntry] = ()  # if the request lists them

    @property
    def listed_kind(self) -> ConflictKind:
        return self.kind if self.status is Status.DRIFT else ConflictKind.CONSTRAINT

    def items(self) -> tuple[Mapping[ConflictGroup, int], Iterable[ConflictEntry]]:
        """Its counts and entries. One that has only a sentence is a conflict of the whole action."""
        if self.counts is not None or not self.conflicts:
            return self.counts or {}, self.entries
        why = self.detail if isinstance(self.detail, str) else self.detail[1].why
        entry = ConflictEntry(None, {}, None, self.listed_kind, why)
        return {ConflictGroup(None, None, entry.kind): self.conflicts}, [entry]

    def counting(self, obstacles: Iterable["Obstacle"]) -> "Obstacle":
        """The same verdict, with the conflicts of all these obstacles."""
        counts: Counter[ConflictGroup] = Counter()
        entries = []
        for more_counts, more_entries in map(Obstacle.items, obstacles):
            counts.update(more_counts)
            entries.append(more_entries)
        return self._replace(conflicts=counts.total(), counts=counts, entries=Joined(entries))

    @property
    def severity(self) -> int:
        """0 if --by-value passes it, 1 if only --force does, and 2 if nothing does."""
        return 2 if self.status is Status.BLOCKED else int(not self.kind.passes_by_value)


def itemised(status: Status, reason: str, entries: Iterable[ConflictEntry]) -> Obstacle:
    """The obstacle that these conflicts make. There must be at least one."""
    listed = list(entries)
    counts = Counter(ConflictGroup(entry.table, entry.column, entry.kind) for entry in listed)
    kind = min((group.kind for group in counts), key=lambda kind: kind.passes_by_value)
    return Obstacle(status, reason, kind, len(listed), counts, listed)


def worst(obstacles: Iterable[tuple[int, Obstacle]]) -> dict[int, Obstacle]:
    """Each action's first obstacle among its most severe, counting the conflicts of all."""
    by_action: dict[int, list[Obstacle]] = defaultdict(list)
    for action, obstacle in obstacles:
        by_action[action].append(obstacle)
    return {action: max(own, key=lambda each: each.severity).counting(own) for action, own in by_action.items()}


def confirmed(suspected: Iterable[RowConflict], by_value: list[RowConflict], keyed: bool) -> Iterator[RowConflict]:
    """Yield the conflicts that remain when writes are judged by value, and then the repeated values and reads
    elsewhere.
    """

    def place(finding: RowConflict) -> tuple[int, tuple[int, ...]]:
        return finding.change.pos, finding.columns if keyed and finding.change.kind == UPDATE else ()

    yield from by_value
    covered = set(map(place, by_value))
    yield from (finding for finding in suspected if finding.kind.passes_by_value and place(finding) not in covered)
