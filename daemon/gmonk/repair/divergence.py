"""Tracking the rows and cells in which a repaired history differs from the recorded one. No I/O."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field

from gmonk.journal.images import Row
from gmonk.journal.layouts import Layout
from gmonk.journal.reader import Change
from gmonk.sqlparse.expression import WHOLE_ROW

RECORDED, REPAIRED = 0, 1
EXISTENCE = -1


@dataclass(slots=True)
class Fork:
    """One row as recorded and as repaired. `cells` has both values of each column that either history has written."""

    rows: list[Row | None]
    cells: dict[int, list[str | None]] = field(default_factory=dict)
    dirty: frozenset[int] = frozenset()

    @property
    def exists_on_one_side(self) -> bool:
        return (self.rows[RECORDED] is None) != (self.rows[REPAIRED] is None)


class TableDivergence:
    def __init__(self, layout: Layout, written_since: Callable[[str, int], bool]) -> None:
        self.layout = layout
        self._written_since = written_since
        self._forks: dict[str, Fork] = {}
        self.differing: dict[str, Fork] = {}
        self._by_column: dict[int, dict[str, Fork]] = defaultdict(dict)

    def note(self, side: int, change: Change) -> None:
        if change.moved is None:
            self._note(side, change.key, change.before, change.after)
        else:
            self._note(side, change.key, change.before, None)
            self._note(side, change.moved, None, change.after)

    def _note(self, side: int, key: str, before: Row | None, after: Row | None) -> None:
        fork = self._forks.get(key) or self._forks.setdefault(key, Fork([before, before]))
        for index in (EXISTENCE, *fork.dirty):
            self._by_column[index].pop(key, None)
        fork.rows[side] = after
        for index, value in enumerate(after or ()):
            old = before[index] if before else None
            if before is None or old != value:
                fork.cells.setdefault(index, [old, old])[side] = value
        # A repair works on values that others have moved since, so there even equal ones prove nothing.
        fork.dirty = frozenset(
            index
            for index, (recorded, repaired) in fork.cells.items()
            if not self.layout.columns[index].bookkeeping and (recorded != repaired or self._written_since(key, index))
        )
        if fork.exists_on_one_side or (fork.dirty and after is not None):
            self.differing[key] = fork
            for index in [EXISTENCE] if fork.exists_on_one_side else fork.dirty:
                self._by_column[index][key] = fork
        else:
            self.differing.pop(key, None)

    def changed(self, fork: Fork, names: Set[str] | None) -> tuple[int, ...]:
        """Those of its differing columns that these names cover."""
        return tuple(index for index in sorted(fork.dirty) if self._covers(names, index))

    def _covers(self, names: Set[str] | None, index: int) -> bool:
        layout = self.layout
        return names is None or not names.isdisjoint((WHOLE_ROW, layout.names[index], *layout.generated))

    def among(self, names: Set[str] | None, values: Mapping[str, Set[str | None]]) -> Iterable[tuple[str, Fork]]:
        """The rows that may differ in being there or in these columns, narrowed by a plain key's values."""
        layout = self.layout
        if len(layout.key) == 1 and layout.types[layout.key[0]] in ("int2", "int4", "int8"):
            keys = values.get(layout.names[layout.key[0]])
            if keys is not None and all(key and key.isascii() and key.isdecimal() and key[0] != "0" for key in keys):
                return [(key, fork) for key in keys if key and (fork := self.differing.get(key))]
        wanted = (forks for index, forks in self._by_column.items() if index == EXISTENCE or self._covers(names, index))
        return (pair for forks in wanted for pair in forks.items())
