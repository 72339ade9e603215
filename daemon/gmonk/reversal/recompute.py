"""Recomputing a cell from its remaining writes, when runs are undone oldest first. No I/O.

Taking +2 from under an undone +1 gives the right number. Only the writes that remain, made again from the start, also
tell whether the cell was NULL, and how many trailing zeros it had.
"""

from collections.abc import Collection, Sequence

from gmonk.journal.cancellation import is_forced, standing
from gmonk.journal.reader import Change
from gmonk.kinds import DELETE, INSERT
from gmonk.ops import Conflict, ConflictKind, Write, replay


def recomputed(
    history: Sequence[Change], undone: Collection[int], index: int, live: str | None, by_value: bool
) -> list[str | Conflict | None]:
    """The cell without the changes at the positions `undone`, as one item; none if the history does not explain it."""
    # To take an undo back is to make the write that it cancelled stand again.
    now, then = standing(history), standing([change for change in history if change.pos not in undone])
    born = _born(now)
    updates = [change for change in history if change.pos > born and change.before and change.after]
    if not updates or _born(then) != born or any(map(is_forced, history)):
        return []

    def writes(changes: list[Change]) -> list[tuple[int, Write]]:
        return [
            (change.pos, write.by_value() if by_value else write)
            for change in changes
            for write in (change.writes() if change.pos > born else ())
            if write.index == index and not (by_value and write.before == write.after)
        ]

    origin, made, remaining = (updates[0].before or [])[index], writes(now), writes(then)
    if any(write.inverse for _, write in (*made, *remaining)) or _through(origin, made) != live:
        return []
    value = _through(origin, remaining)
    return [] if isinstance(value, Conflict) and value.kind is not ConflictKind.READ else [value]


def _born(changes: list[Change]) -> int:
    """The position of the row's last insert or delete."""
    return max((change.pos for change in changes if change.kind in (INSERT, DELETE)), default=0)


def _through(value: str | None, writes: list[tuple[int, Write]]) -> str | Conflict | None:
    for pos, write in writes:
        result = replay(write, value)
        if isinstance(result, Conflict):
            return Conflict(pos, result.why, result.kind)
        value = result
    return value
