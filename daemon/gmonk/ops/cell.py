"""Taking one write out of a cell's history while the later ones stay."""

from copy import copy

from gmonk.ops.form import Lane, Write, run
from gmonk.ops.model import NO_TAG, Conflict, ConflictKind, Op, Uncertain


class Cell:
    """The later writes that stand on one cell. Feed it the cell's history newest first."""

    __slots__ = ("_lanes",)

    def __init__(self) -> None:
        self._lanes: dict[Op, Lane] = {}

    def keep(self, tag: int, write: Write) -> None:
        """This write stays. `tag` is its position in the journal."""
        lane = self._lanes.get(write.op)
        if lane is None:
            lane = self._lanes[write.op] = write.form.lane()
        lane.keep(tag, write)

    def cancel(self, tag: int) -> None:
        """The kept write with this tag undid the one that the walk has reached, so neither counts."""
        for op, lane in self._lanes.items():
            if tag in lane.kept:
                lane.cancel(tag)
                if not lane.kept:
                    del self._lanes[op]
                return

    def undo(self, write: Write, current: str | None) -> str | Conflict | None:
        """The cell's value without this write. A Conflict leaves the Cell as it was."""
        lanes = self._lanes
        if not lanes:
            return write.before
        if write.form.is_undone(write, current):
            return current
        lane = lanes.get(write.op)
        if lane is None or len(lanes) > 1:
            tag, op = min((next(reversed(other.kept)), op) for op, other in lanes.items() if op is not write.op)
            why = "it assigned the column" if op is Op.SET else f"{op} does not commute with {write.op}"
            return self.conflict(tag, why)
        try:
            return lane.undo(write, current)
        except Uncertain as doubt:
            tag = self.oldest if doubt.tag == NO_TAG else doubt.tag
            changed = doubt.kind is ConflictKind.CHANGED
            return self.conflict(tag, doubt.why) if changed else Conflict(tag, doubt.why, doubt.kind)

    def conflict(self, tag: int, why: str) -> Conflict:
        """With the kept write that has this tag."""
        write = next(lane.kept[tag] for lane in self._lanes.values() if tag in lane.kept)
        if write.before == write.after and not write.inverse:
            return Conflict(tag, "it assigned, or may have assigned, the value that was there", ConflictKind.REPEATED)
        return Conflict(tag, why)

    def trial(self) -> "Cell":
        """A copy to undo writes on, which leaves this as it is. Nothing may be kept in the copy."""
        other = Cell()
        other._lanes = {op: copy(lane) for op, lane in self._lanes.items()}
        return other

    def __bool__(self) -> bool:
        return bool(self._lanes)

    @property
    def newest(self) -> int:
        """The tag of the newest kept write, or NO_TAG."""
        return max((next(iter(lane.kept)) for lane in self._lanes.values()), default=NO_TAG)

    @property
    def oldest(self) -> int:
        """The tag of the oldest kept write, or NO_TAG."""
        return min((next(reversed(lane.kept)) for lane in self._lanes.values()), default=NO_TAG)


def replay(write: Write, value: str | None) -> str | Conflict | None:
    """The write's op applied to another value, if its guard certainly passes there."""
    try:
        return run(write, value)
    except Uncertain as doubt:
        return Conflict(NO_TAG, doubt.why, doubt.kind)
