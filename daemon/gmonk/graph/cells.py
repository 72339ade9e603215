"""The tainted writes to one cell, and which of them a later write does not commute with. No I/O."""

from dataclasses import dataclass, field

from gmonk.graph.taint import Followed, Taint, Taints, Visibility
from gmonk.journal.reader import Change
from gmonk.ops import Conflict, Op, Write, composes, registers, replay
from gmonk.ops.model import Path

SET = Op.SET.code


def write_of(change: Change, index: int) -> Write:
    return next(write for write in change.writes() if write.index == index)


class CellTaints:
    """`current` holds the latest series of writes with one op. Each of them depends on the `previous` series."""

    __slots__ = ("_at", "_kept", "_previous", "_under", "_values", "code", "current", "visible")

    def __init__(self, before: str | None) -> None:
        self.code = ""
        self.current = Taints()
        self._previous: Taints | None = None
        self.visible: Taints | None = None  # those that the value is still made of
        self._at: dict[Path, Taints] = {}
        self._under: dict[Path, Taints] = {}
        # The writes that stay, and the values that they would have found had no affected write been made.
        self._kept: list[Change] = []
        self._values: list[str | Conflict | None] = [before]

    @property
    def original(self) -> str | Conflict | None:
        return self._values[0]

    def conflicts(self, change: Change, index: int, code: str) -> list[Taint]:
        if code != self.code or code == SET:
            return self.current.take()
        found = self._previous.take() if self._previous else []
        if not composes(code):
            for path in registers(write_of(change, index)):
                for taints in (self._under.get(path), *(self._at.get(path[:end]) for end in range(len(path) + 1))):
                    found += taints.take() if taints else ()
        return found

    def keep(self, change: Change) -> None:
        """Note a write that commutes. It stays, unless `add` later taints it too."""
        self._kept.append(change)

    def would_pass(self, index: int) -> bool:
        """Whether the last kept write's WHERE clause would certainly have passed without the affected writes."""
        values = self._values
        for change in self._kept[len(values) - 1 :]:
            value = values[-1]
            values.append(value if isinstance(value, Conflict) else replay(write_of(change, index), value))
        return not isinstance(values[-1], Conflict)

    def add(self, taint: Taint, change: Change, code: str) -> None:
        while self._kept and self._kept[-1].pos >= change.pos:
            self._kept.pop()
        del self._values[len(self._kept) + 1 :]
        if code == SET:
            self.overwrite(Visibility.SUPERSEDED)
        if code != self.code or code == SET:
            self._previous = self.current if self.code else None
            self.code, self.current, self._at, self._under = code, Taints(), {}, {}
        self.current.add(taint)
        if self.visible is None:
            self.visible = Taints()
        self.visible.add(taint)
        for path in registers(write_of(change, taint.column)) if code != SET and not composes(code) else ():
            self._at[path] = Taints(taint)
            self._under.pop(path, None)
            for end in range(len(path)):
                self._under.setdefault(path[:end], Taints()).add(taint)

    def overwrite(self, visibility: Visibility) -> None:
        for taint in self.visible.items if self.visible else ():
            taint.visibility = visibility
        self.visible = None


@dataclass(slots=True, eq=False)
class RowTaints(Followed):
    whole: Taint | None = None  # the insert or delete that made it so
    cells: dict[int, CellTaints] = field(default_factory=dict)
