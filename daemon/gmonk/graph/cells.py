"""The affected writes to one cell, and which of them a later write does not commute with. No I/O."""

from dataclasses import dataclass, field

from gmonk.graph.marks import Fate, Followed, Mark, Marks
from gmonk.journal.history import Change
from gmonk.ops import Conflict, Op, Write, registers, replay
from gmonk.ops.model import Path

SET, MERGE = Op.SET.code, Op.JSONB_MERGE.code


def write_of(change: Change, index: int) -> Write:
    return next(write for write in change.writes() if write.index == index)


class CellMarks:
    """`current` is the latest stretch of writes with one op. Each depends on the `previous` stretch, and so on back."""

    __slots__ = ("_at", "_kept", "_previous", "_under", "_values", "code", "current", "visible")

    def __init__(self, before: str | None) -> None:
        self.code = ""
        self.current = Marks()
        self._previous: Marks | None = None
        self.visible: Marks | None = None  # those that the value is still made of
        self._at: dict[Path, Marks] = {}
        self._under: dict[Path, Marks] = {}
        # The writes that stay, and the values that they would have found had no affected write been made.
        self._kept: list[Change] = []
        self._values: list[str | Conflict | None] = [before]

    @property
    def original(self) -> str | Conflict | None:
        return self._values[0]

    def conflicts(self, change: Change, index: int, code: str) -> list[Mark]:
        if code != self.code or code == SET:
            return self.current.take()
        found = self._previous.take() if self._previous else []
        if code == MERGE:
            for path in registers(write_of(change, index)):
                for marks in (self._under.get(path), *(self._at.get(path[:end]) for end in range(len(path) + 1))):
                    found += marks.take() if marks else ()
        return found

    def keep(self, change: Change) -> None:
        """A write that commutes, and that stays unless `add` hears of it."""
        self._kept.append(change)

    def would_pass(self, index: int) -> bool:
        """Whether the last kept write's WHERE clause would certainly have passed without the affected writes."""
        values = self._values
        for change in self._kept[len(values) - 1 :]:
            value = values[-1]
            values.append(value if isinstance(value, Conflict) else replay(write_of(change, index), value))
        return not isinstance(values[-1], Conflict)

    def add(self, mark: Mark, change: Change, code: str) -> None:
        while self._kept and self._kept[-1].pos >= change.pos:
            self._kept.pop()
        del self._values[len(self._kept) + 1 :]
        if code == SET:
            self.overwrite(Fate.SUPERSEDED)
        if code != self.code or code == SET:
            self._previous = self.current if self.code else None
            self.code, self.current, self._at, self._under = code, Marks(), {}, {}
        self.current.add(mark)
        if self.visible is None:
            self.visible = Marks()
        self.visible.add(mark)
        for path in registers(write_of(change, mark.column)) if code == MERGE else ():
            self._at[path] = Marks(mark)
            self._under.pop(path, None)
            for end in range(len(path)):
                self._under.setdefault(path[:end], Marks()).add(mark)

    def overwrite(self, fate: Fate) -> None:
        for mark in self.visible.items if self.visible else ():
            mark.fate = fate
        self.visible = None


@dataclass(slots=True, eq=False)
class RowMarks(Followed):
    whole: Mark | None = None  # the insert or delete that made it so
    cells: dict[int, CellMarks] = field(default_factory=dict)
