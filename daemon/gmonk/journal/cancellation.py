"""When a write and its undo cancel each other, and what is left of them. No I/O.

A change, its undo, that undo's redo and so on make a chain. Read newest first, each link cancels the one before it.
An undo that --force made cancels nothing in the cells that it overwrote. sql/history/cancellation.sql is the same rule
for what SQL judges alone.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gmonk.analysis import UNWRITTEN
from gmonk.journal.reader import Change
from gmonk.journal.row_history import RowHistory
from gmonk.journal.spans import Span
from gmonk.kinds import FORCED, NO_WRITE, UPDATE


class Undos(dict[int, Change]):
    """The undos met so far in a newest-first walk that have not yet met the write that they cancel."""

    __slots__ = ("partial",)

    def __init__(self) -> None:
        self.partial: dict[int, list[Change]] = {}  # those that cancel only some columns

    def note(self, change: Change) -> None:
        if change.undoes is not None and change.root is None:
            self.partial.setdefault(change.undoes, []).append(change)
        elif change.undoes is not None:
            self[change.undoes] = change

    def cancelling(self, change: Change) -> Change | None:
        return self.pop(change.pos, None)


def is_partial(change: Change) -> bool:
    """Whether it undid only some columns of a change.

    It has no `root`, so it is in no chain. The planner's walk cancels those columns. To all else it is a later write.
    """
    return change.undoes is not None and change.root is None


def only_columns(update: Change, wanted: Callable[[int], bool]) -> Change:
    """The same update, as if it had written only the columns at the wanted places."""
    codes = update.codes or update.inference.codes(update.before or [], update.after or [])
    return replace(update, codes="".join(code if wanted(index) else UNWRITTEN for index, code in enumerate(codes)))


def is_forced(change: Change) -> bool:
    return FORCED in (change.codes or "")


def chain_stands(links: int) -> bool:
    """Whether this many consecutive links leave one standing."""
    return links % 2 == 1


def standing(changes: Sequence[Change]) -> list[Change]:
    """The changes that are not cancelled and cancel none, oldest first. A forced undo stands."""
    undos = Undos()
    kept: dict[int, Change] = {}
    for change in reversed(changes):
        if undo := undos.cancelling(change):
            if not is_forced(undo):
                del kept[undo.pos]
            continue
        kept[change.pos] = change
        undos.note(change)
    return list(reversed(kept.values()))


def remaining(changes: list[Change], omitted: Sequence[Span]) -> list[Change]:
    """The changes that are left without those in the `omitted` spans, and without their undos and redos."""
    firsts = [span.first for span in omitted]
    gone: set[int | None] = set()
    for change in changes if omitted else ():
        index = bisect_right(firsts, change.pos) - 1
        if change.undoes in gone or (index >= 0 and change.pos <= omitted[index].last):
            gone.add(change.pos)
    return [change for change in changes if change.pos not in gone] if gone else changes


def without_idle_pairs(changes: list[Change]) -> list[Change]:
    """Drop each write that is directly followed by its undo. If a column had another type then, their images would
    mislead.
    """
    selected = {change.root or change.pos for change in changes if change.action is not None}
    kept: list[Change] = []
    for change in changes:
        is_idle = change.undoes is not None and change.root not in selected and not is_forced(change)
        if is_idle and kept and change.root == (kept[-1].root or kept[-1].pos):
            kept.pop()
        else:
            kept.append(change)
    return kept


def standing_writes(history: RowHistory) -> Iterator[Change]:
    """A row's standing changes that wrote something. Of a forced undo, only the forced cells count."""
    changes = history.changes
    for change in standing(changes) if len(changes) > 1 else changes:
        if change.root and change.kind == UPDATE and change.codes and history.change_at(change.undoes or 0):
            # It cancels the write that it undid, but for the cells that it forced.
            change.codes = "".join(code if code == FORCED else UNWRITTEN for code in change.codes)
        if change.kind != NO_WRITE:
            yield change
