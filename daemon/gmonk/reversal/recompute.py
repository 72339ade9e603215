"""A cell's exact value when runs are undone oldest first. No I/O.

Taking +2 from under an undone +1 gives the right number. Only the writes that remain, made again from the start, also
tell whether the cell was NULL, and how many trailing zeros it had.
"""

from collections.abc import Collection, Sequence

from gmonk.journal.history import Change
from gmonk.ops import Conflict, ConflictKind, Write, replay
from gmonk.reversal.lines import FORCED, standing


def recomputed(
    history: Sequence[Change], undone: Collection[int], index: int, live: str | None, by_value: bool
) -> list[str | Conflict | None]:
    """The cell without the changes at the positions `undone`, as one item; none if the history does not explain it."""
    kept = standing(history)
    born = max((change.pos for change in kept if change.kind in "id"), default=0)
    updates = [change for change in history if change.pos > born and change.before and change.after]
    if not updates or any(FORCED in (change.codes or "") for change in history):
        return []
    origin = (updates[0].before or [])[index]
    writes = [
        (change.pos, write.by_value() if by_value else write)
        for change in kept
        for write in (change.writes() if change.pos > born else ())
        if write.index == index and not (by_value and write.before == write.after)
    ]
    if any(write.inverse for _, write in writes) or _through(origin, writes) != live:
        return []
    value = _through(origin, [(pos, write) for pos, write in writes if pos not in undone])
    return [] if isinstance(value, Conflict) and value.kind is not ConflictKind.READ else [value]


def _through(value: str | None, writes: list[tuple[int, Write]]) -> str | Conflict | None:
    for pos, write in writes:
        result = replay(write, value)
        if isinstance(result, Conflict):
            return Conflict(pos, result.why, result.kind)
        value = result
    return value
