"""The values that one cell takes in the repaired history, with every write in its original order. No I/O.

A repair writes after the later writes that it leaves standing. Their ops commute with its own, but their guards,
their rounding and the order of an array's elements still depend on which came first.
"""

from collections.abc import Callable, Sequence

from gmonk.journal.history import Change
from gmonk.ops import Conflict, Op, Write, replay
from gmonk.reversal.lines import FORCED, standing

Value = str | Conflict | None


def turn(change: Change) -> tuple[int, int]:
    """Its place in the history. What a reversal wrote, unless by force, has that of the action concerned."""
    return change.owner if change.owner and FORCED not in (change.codes or "") else change.pos, change.pos


def minds_order(write: Write) -> bool:
    """Whether it can make a difference which of two such writes comes first, although they commute."""
    return write.op is not Op.JSONB_MERGE and (write.op is not Op.ADDITIVE or write.column.type.startswith("float"))


class Course:
    """Ask it about changes in their order. `broken` is the first standing write that might have gone otherwise."""

    def __init__(self, origin: str | None, staying: Sequence[tuple[Change, Write]]) -> None:
        self._value: Value = origin
        self._ahead = sorted(staying, key=lambda pair: turn(pair[0]), reverse=True)
        self.newest = self._ahead[0][0]
        self.broken: Change | None = None
        self.written = False

    def before(self, change: Change | None) -> Value:
        """The value that a change finds, or with None, the last."""
        ahead = self._ahead
        while ahead and (change is None or turn(ahead[-1][0]) < turn(change)):
            other, write = ahead.pop()
            self._value = self._pass(self._value, other, write)
        return self._value

    def put(self, change: Change, write: Write, present: str | None) -> Value:
        """Make the write in its turn. Returns what becomes of the cell, which holds the standing writes already."""
        self.written = True
        value = self.before(change)
        self._value = value = value if isinstance(value, Conflict) else replay(write, value)
        if isinstance(value, Conflict) or not self._ahead:
            return value
        if not minds_order(write):
            return replay(Write(write.index, write.form, write.before, write.after), present)
        return self._to_the_end()

    def _to_the_end(self) -> Value:
        value = self._value
        for other, write in reversed(self._ahead):
            value = self._pass(value, other, write)
        return value

    def _pass(self, value: Value, other: Change, write: Write) -> Value:
        if not isinstance(value, Conflict) and isinstance(value := replay(write, value), Conflict):
            self.broken = self.broken or other
        return value


def course_of(history: Sequence[Change], index: int, stays: Callable[[Change], bool]) -> Course | None:
    """From one key's history. None if no write to the cell stays, or the writes do not explain its present value."""
    kept = standing(history)
    born = max((change.pos for change in kept if change.kind in "id" or change.moved is not None), default=0)
    updates = [change for change in history if change.pos > born and change.kind == "u"]
    writes = [(c, w) for c in kept if c.pos > born for w in c.writes() if w.index == index]
    staying = [(change, write) for change, write in writes if stays(change)]
    if not (staying and updates and updates[0].before and updates[-1].after):
        return None
    origin = updates[0].before[index]
    return Course(origin, staying) if Course(origin, writes).before(None) == updates[-1].after[index] else None
