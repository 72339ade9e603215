"""Working out one cell's values in the repaired history, with every write in its original order. No I/O.

A repair writes after the later writes that it leaves standing. Their ops commute with its own, but their guards,
their rounding and the order of an array's elements still depend on which came first.
"""

from collections.abc import Callable, Sequence

from gmonk.journal.cancellation import is_forced, standing
from gmonk.journal.reader import Change
from gmonk.kinds import UPDATE
from gmonk.ops import Conflict, Write, replay

Value = str | Conflict | None


def logical_position(change: Change) -> tuple[int, int]:
    """A change's place in the history. What a reversal wrote, unless by force, has the place of the action that it is
    for.
    """
    return change.owner if change.owner and not is_forced(change) else change.pos, change.pos


class CellReplay:
    """One cell, moved forward through the writes that stay. Ask about changes in their logical order.

    `broken` is the first staying write that might have gone otherwise.
    """

    def __init__(self, origin: str | None, staying: Sequence[tuple[Change, Write]]) -> None:
        self._value: Value = origin
        self._ahead = sorted(staying, key=lambda pair: logical_position(pair[0]), reverse=True)
        self.newest = self._ahead[0][0]
        self.broken: Change | None = None
        self.written = False

    def before(self, change: Change | None) -> Value:
        """Return the value that a change finds in the cell or, with None, the final value."""
        ahead = self._ahead
        while ahead and (change is None or logical_position(ahead[-1][0]) < logical_position(change)):
            other, write = ahead.pop()
            self._value = self._pass(self._value, other, write)
        return self._value

    def put(self, change: Change, write: Write, present: str | None) -> Value:
        """Make the write at its logical position. Returns the new value of the live cell, which already holds the
        staying writes.
        """
        self.written = True
        value = self.before(change)
        self._value = value = value if isinstance(value, Conflict) else replay(write, value)
        if isinstance(value, Conflict) or not self._ahead:
            return value
        if not write.form.is_order_sensitive():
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


def cell_replay_of(history: Sequence[Change], index: int, stays: Callable[[Change], bool]) -> CellReplay | None:
    """Build the replay from one key's history. None if no write to the cell stays, or if the writes do not explain its
    value.
    """
    kept = standing(history)
    born = max((change.pos for change in kept if change.changes_identity), default=0)
    updates = [change for change in history if change.pos > born and change.kind == UPDATE]
    writes = [(c, w) for c in kept if c.pos > born for w in c.writes() if w.index == index]
    staying = [(change, write) for change, write in writes if stays(change)]
    if not (staying and updates and updates[0].before and updates[-1].after):
        return None
    origin = updates[0].before[index]
    return CellReplay(origin, staying) if CellReplay(origin, writes).before(None) == updates[-1].after[index] else None
