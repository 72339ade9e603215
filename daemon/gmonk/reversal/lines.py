"""Sorting a table's changes into the histories of single rows, which may change their keys on the way."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

from gmonk.journal.history import Change
from gmonk.journal.images import Row
from gmonk.journal.layouts import Layout
from gmonk.reversal.spans import Span

Identify = Callable[[Row], Hashable]
FORCED = "!"  # the code of a cell, or the ops of a whole row, that --force overwrote
MOVED_PARTITION, MOVED_IN = ">", "<"  # the ops of the delete and the insert that move a row between partitions
OTHER_HALF: dict[str | None, str] = {MOVED_PARTITION: MOVED_IN, MOVED_IN: MOVED_PARTITION}
SEEN_TO = "="  # the ops of an undo that found a whole row already at its before state


class Unseen(NamedTuple):
    """A write that left no images. `columns` is None when it removed or added the row."""

    pos: int
    what: str
    columns: tuple[int, ...] | None
    gone_only: bool = False  # it matters only to a row that is not there


@dataclass(frozen=True)
class Frame:
    """How one table's history is to be read."""

    layout: Layout
    identity: tuple[int, ...]  # the columns that tell its rows apart
    keyed: bool
    stamps: Sequence[str | None] = ()
    unseen: Sequence[Unseen] = ()  # oldest first
    churned: bool = False  # a schema change lies within the history
    rewritten: frozenset[int] = frozenset()  # columns whose images it has made incomparable
    virtual: bool = False  # a preview of a table that a schema change would first bring back: there are no live rows
    omitted: Sequence[Span] = ()  # in such a preview, the newer changes that would be undone by then

    @property
    def identify(self) -> Identify:
        return itemgetter(*self.identity) if self.identity else lambda _: ()


@dataclass(slots=True, eq=False)
class Line:
    """One row's changes, oldest first. A row that is deleted and inserted again under its key stays one line."""

    changes: list[Change] = field(default_factory=list)
    earlier: Sequence[Change] = ()  # from before the selection, back to any that one of `changes` undoes
    last: Row | None = None  # as the journal leaves it
    live: Row | None = None
    tid: str | None = None
    rival: Change | None = None  # with no key: someone's latest update or delete of an image equal to one of its own

    def change_at(self, pos: int) -> Change | None:
        index = bisect_left(self.changes, pos, key=lambda change: change.pos)
        return self.changes[index] if index < len(self.changes) and self.changes[index].pos == pos else None


def image(change: Change) -> Row:
    """The row as the change found it or, for an insert, left it."""
    row = change.before if change.before is not None else change.after
    assert row is not None
    return row


def remaining(changes: list[Change], omitted: Sequence[Span]) -> list[Change]:
    """Those that are not in these spans, nor undos and redos of any that are."""
    firsts = [span.first for span in omitted]
    gone: set[int | None] = set()
    for change in changes if omitted else ():
        index = bisect_right(firsts, change.pos) - 1
        if change.undoes in gone or (index >= 0 and change.pos <= omitted[index].last):
            gone.add(change.pos)
    return [change for change in changes if change.pos not in gone] if gone else changes


def group(changes: Iterable[Change], frame: Frame) -> tuple[list[Line], dict[Hashable, list[Line]]]:
    """The lines, and which of them each key leads to at the end."""
    identify, keyed = frame.identify, frame.keyed
    lines: list[Line] = []
    at: dict[Hashable, list[Line]] = {}
    homes: dict[int | None, Line] = {}
    for change in changes:
        key = identify(image(change))
        here = at.get(key)
        if here is None:
            here = at[key] = []
        if change.undoes in homes:
            line = homes[change.undoes]
            here = at.setdefault(key := _key(line, identify), [])
        elif not here or (found := _pick(here, change, keyed)) is None:
            lines.append(line := Line())
            here.append(line)
        else:
            line = found
        line.changes.append(change)
        homes[change.pos] = line
        if change.kind != "n":
            line.last = change.after
        elif len(line.changes) == 1:
            line.last = change.before if change.after is not None else None
        if line.last is not None and (moved := identify(line.last)) != key:
            _leave(here, line)
            at.setdefault(moved, []).append(line)
        elif not keyed and line.last is None:
            _leave(here, line)
        elif not keyed and change.kind == "i" and change.undoes in homes:
            here.append(line)
    return lines, at


def _key(line: Line, identify: Identify) -> Hashable:
    return identify(line.last if line.last is not None else image(line.changes[-1]))


def _leave(here: list[Line], line: Line) -> None:
    if here and here[-1] is line:
        here.pop()
    elif line in here:
        here.remove(line)


def _pick(here: list[Line], change: Change, keyed: bool) -> Line | None:
    if not keyed:
        return None if change.kind == "i" else here[-1]
    if change.kind == "i":
        return next((line for line in reversed(here) if line.last is None), here[-1] if len(here) == 1 else None)
    for line in reversed(here):
        if line.last == change.before:
            return line
    # Under a deferrable key, a row can move in before the one that was there has moved out.
    newest = here[-1]
    return None if newest.changes[-1].moved and change.moved else newest


def standing(changes: Sequence[Change]) -> list[Change]:
    """Those that no later one in the sequence cancels and that cancel none, oldest first."""
    undone: dict[int, Change] = {}
    kept: dict[int, Change] = {}
    for change in reversed(changes):
        if undo := undone.pop(change.pos, None):
            if FORCED not in (undo.codes or ""):
                del kept[undo.pos]
            continue
        kept[change.pos] = change
        if change.undoes is not None:
            undone[change.undoes] = change
    return list(reversed(kept.values()))


def find_rivals(changes: Sequence[Change], lines: Iterable[Line], frame: Frame) -> None:
    """Rows with no key cannot be told from their equals, so a write to any of those may have been to this one."""
    identify = frame.identify
    removals = {identify(c.before): c for c in standing(changes) if c.action is None and c.before and c.kind != "n"}
    for line in lines:
        rivals = (
            rival
            for change in line.changes
            if change.action is not None
            and change.after is not None
            and (rival := removals.get(identify(change.after)))
            and rival.pos > change.pos
        )
        line.rival = next(rivals, None) if removals else None


def without_idle_pairs(changes: list[Change]) -> list[Change]:
    """A write and its undo, made while a column had another type, say nothing about the images around them."""
    selected = {change.root or change.pos for change in changes if change.action is not None}
    kept: list[Change] = []
    for change in changes:
        is_idle = change.undoes is not None and change.root not in selected and FORCED not in (change.codes or "")
        if is_idle and kept and change.root == (kept[-1].root or kept[-1].pos):
            kept.pop()
        else:
            kept.append(change)
    return kept
