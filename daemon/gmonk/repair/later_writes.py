"""The later writes that a repair leaves standing, and whether the repair would overwrite one. No I/O."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from gmonk.analysis import UNWRITTEN
from gmonk.journal.images import Row
from gmonk.journal.reader import Change
from gmonk.journal.statements import no_statement
from gmonk.kinds import UPDATE
from gmonk.ops import Conflict, Write, commutes, registers, replay
from gmonk.repair.cell_replay import logical_position


class Clash(NamedTuple):
    later: Change
    columns: tuple[int, ...]


class LaterWrites:
    """One table's standing writes, by key. Of the writes with the same op and registers, only the newest can matter."""

    def __init__(self, changes: Iterable[Change]) -> None:
        self._whole: dict[str, Change] = {}
        self._cells: dict[str, dict[int, dict[Hashable, tuple[Change, Write]]]] = {}
        self.writes: dict[tuple[str, int], list[tuple[Change, Write]]] = defaultdict(list)
        self.changes: list[Change] = []
        self._updates: dict[str, list[Change]] = defaultdict(list)
        for change in changes:
            self.add(change)

    def add(self, change: Change) -> None:
        self.changes.append(change)
        if change.changes_identity:
            for key in (change.key, change.moved or change.key):
                if logical_position(self._whole.setdefault(key, change)) < logical_position(change):
                    self._whole[key] = change
        if change.kind == UPDATE:
            self._updates[change.key].append(change)
        for write in change.writes():
            if not write.column.bookkeeping:
                alike = self._cells.setdefault(change.key, {}).setdefault(write.index, {})
                sort = write.op, registers(write)
                if sort not in alike or logical_position(alike[sort][0]) < logical_position(change):
                    alike[sort] = change, write
                self.writes[change.key, write.index].append((change, write))

    def wrote(self, key: str, index: int) -> bool:
        return key in self._whole or index in self._cells.get(key, ())

    def clashes(self, change: Change) -> Iterator[Clash]:
        """Find the later writes that this change would overwrite, since it is written now but belongs before them."""
        for key in (change.key, change.moved):
            if (
                key is not None
                and (whole := self._whole.get(key))
                and logical_position(whole) > logical_position(change)
            ):
                yield Clash(whole, ())
        cells = self._cells.get(change.key)
        if not cells:
            return
        if change.changes_identity:
            for index, alike in cells.items():
                yield from (
                    Clash(later, (index,))
                    for later, _ in alike.values()
                    if logical_position(later) > logical_position(change)
                )
            return
        for write in change.writes():
            for later, other in cells.get(write.index, {}).values():
                if logical_position(later) > logical_position(change) and not commutes(write, other):
                    yield Clash(later, (write.index,))

    def misled(self, change: Change) -> Iterator[Clash]:
        """The later writes that read a cell which the change, though it counts as earlier, gives another value."""
        for write in change.writes():
            if write.before == write.after or write.column.bookkeeping:
                continue
            composed = {
                later for later, _ in self.writes.get((change.key, write.index), ())
            }  # judged in their logical position
            for later in self._updates.get(change.key, ()):
                guard = (
                    later.guard(write.index)
                    if logical_position(later) > logical_position(change) and later not in composed
                    else None
                )
                if guard and (composed or not guard.passes((later.before or [])[write.index], write.after)):
                    yield Clash(later, (write.index,))
                    break

    def failing_guards(self, key: str, index: int, present: Row, resulting: Row) -> Iterator[Clash]:
        """Those whose WHERE clause might not have passed, had the cell been moved this way before them."""
        for later, write in self.writes.get((key, index), ()):
            if write.guarded:
                codes = UNWRITTEN * index + write.op.code
                (shift,) = no_statement().inference(later.layout).writes(present, resulting, codes)
                seen = replay(shift, write.before)
                if isinstance(seen, Conflict) or isinstance(replay(write, seen), Conflict):
                    yield Clash(later, (index,))
