"""The writes that a repair leaves standing, and whether what it writes would overwrite one. No I/O."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from gmonk.journal.history import Change
from gmonk.journal.images import Row
from gmonk.journal.statements import no_statement
from gmonk.ops import Conflict, Write, commutes, registers, replay
from gmonk.reversal.course import turn


class Clash(NamedTuple):
    later: Change
    columns: tuple[int, ...]


class LaterWrites:
    """One table's, by journal key. Of the writes that are alike for commuting, only the newest matters."""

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
        if change.kind in "id" or change.moved is not None:
            for key in (change.key, change.moved or change.key):
                if turn(self._whole.setdefault(key, change)) < turn(change):
                    self._whole[key] = change
        if change.kind == "u":
            self._updates[change.key].append(change)
        for write in change.writes():
            if not write.column.bookkeeping:
                alike = self._cells.setdefault(change.key, {}).setdefault(write.index, {})
                sort = write.op, registers(write)
                if sort not in alike or turn(alike[sort][0]) < turn(change):
                    alike[sort] = change, write
                self.writes[change.key, write.index].append((change, write))

    def wrote(self, key: str, index: int) -> bool:
        return key in self._whole or index in self._cells.get(key, ())

    def clashes(self, change: Change) -> Iterator[Clash]:
        """What the change, written now, would overwrite though it counts as earlier."""
        for key in (change.key, change.moved):
            if key is not None and (whole := self._whole.get(key)) and turn(whole) > turn(change):
                yield Clash(whole, ())
        cells = self._cells.get(change.key)
        if not cells:
            return
        if change.kind != "u" or change.moved is not None:
            for index, alike in cells.items():
                yield from (Clash(later, (index,)) for later, _ in alike.values() if turn(later) > turn(change))
            return
        for write in change.writes():
            for later, other in cells.get(write.index, {}).values():
                if turn(later) > turn(change) and not commutes(write, other):
                    yield Clash(later, (write.index,))

    def misled(self, change: Change) -> Iterator[Clash]:
        """The later writes that read a cell which the change, though it counts as earlier, gives another value."""
        for write in change.writes():
            if write.before == write.after or write.column.bookkeeping:
                continue
            composed = {later for later, _ in self.writes.get((change.key, write.index), ())}  # judged in their turn
            for later in self._updates.get(change.key, ()):
                guard = later.guard(write.index) if turn(later) > turn(change) and later not in composed else None
                if guard and (composed or not guard.passes((later.before or [])[write.index], write.after)):
                    yield Clash(later, (write.index,))
                    break

    def failing_guards(self, key: str, index: int, present: Row, resulting: Row) -> Iterator[Clash]:
        """Those whose WHERE clause might not have passed, had the cell been moved this way before them."""
        for later, write in self.writes.get((key, index), ()):
            if write.guarded:
                codes = "." * index + write.op.code
                (shift,) = no_statement().inference(later.layout).writes(present, resulting, codes)
                seen = replay(shift, write.before)
                if isinstance(seen, Conflict) or isinstance(replay(write, seen), Conflict):
                    yield Clash(later, (index,))
