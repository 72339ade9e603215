"""Grouping a table's changes by row, following each row as its key changes. No I/O."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

from gmonk.journal.images import Row
from gmonk.journal.layouts import Layout
from gmonk.journal.reader import Change
from gmonk.journal.spans import Span
from gmonk.kinds import INSERT, NO_WRITE

Identify = Callable[[Row], Hashable]


class UnseenWrite(NamedTuple):
    """A write that left no images. `columns` is None when it removed or added the row."""

    pos: int
    what: str
    columns: tuple[int, ...] | None
    gone_only: bool = False  # it matters only to a row that is not there


@dataclass(frozen=True)
class Frame:
    """The columns in which a table's history is read, what identifies its rows, and the writes that left no images."""

    layout: Layout
    identity: tuple[int, ...]  # the columns that tell its rows apart
    keyed: bool
    stamps: Sequence[str | None] = ()
    unseen: Sequence[UnseenWrite] = ()  # oldest first
    churned: bool = False  # a schema change lies within the history
    rewritten: frozenset[int] = frozenset()  # columns whose images it has made incomparable
    rows_away: bool = False  # a TRUNCATE or DROP within the history has been undone for only some of its rows
    virtual: bool = False  # a preview of a table that a schema change would first bring back: there are no live rows
    omitted: Sequence[Span] = ()  # in such a preview, the newer changes that would be undone by then

    @property
    def identify(self) -> Identify:
        return itemgetter(*self.identity) if self.identity else lambda _: ()

    @property
    def has_all_images(self) -> bool:
        """Whether each row must now be as its last change left it."""
        return not (self.unseen or self.churned or self.rewritten or self.rows_away)


@dataclass(slots=True, eq=False)
class RowHistory:
    """One row's changes, oldest first. A row that is deleted and inserted again under its key keeps one history."""

    changes: list[Change] = field(default_factory=list)
    earlier: Sequence[Change] = ()  # from before the selection, back to any that one of `changes` undoes
    originals: Mapping[int, int] | None = None  # for roots that undid some columns of a change, that change's position
    last: Row | None = None  # as the journal leaves it
    live: Row | None = None
    tid: str | None = None
    duplicate_write: Change | None = (
        None  # with no key: someone's latest update or delete of an image equal to one of its own
    )
    # By the position of a change of its key: the write by which another row has since left the old key.
    key_takers: Mapping[int, Change] | None = None

    def original_of(self, change: Change) -> int | None:
        """The position of the write that a reversal's change leads back to, through the undo of some columns too."""
        if change.root is None:
            return change.undoes
        return self.originals.get(change.root, change.root) if self.originals else change.root

    def change_at(self, pos: int) -> Change | None:
        index = bisect_left(self.changes, pos, key=lambda change: change.pos)
        return self.changes[index] if index < len(self.changes) and self.changes[index].pos == pos else None


def image(change: Change) -> Row:
    """The row as the change found it or, for an insert, left it."""
    row = change.before if change.before is not None else change.after
    assert row is not None
    return row


def group(changes: Iterable[Change], frame: Frame) -> tuple[list[RowHistory], dict[Hashable, list[RowHistory]]]:
    """Return the rows' histories, and for each key, those that end at it."""
    identify, keyed = frame.identify, frame.keyed
    histories: list[RowHistory] = []
    at: dict[Hashable, list[RowHistory]] = {}
    homes: dict[int | None, RowHistory] = {}
    for change in changes:
        key = identify(image(change))
        here = at.get(key)
        if here is None:
            here = at[key] = []
        if change.undoes in homes:
            history = homes[change.undoes]
            here = at.setdefault(key := _key(history, identify), [])
        elif not here or (found := _pick(here, change, keyed)) is None:
            histories.append(history := RowHistory())
            here.append(history)
        else:
            history = found
        history.changes.append(change)
        homes[change.pos] = history
        if change.kind != NO_WRITE:
            history.last = change.after
        elif len(history.changes) == 1:
            history.last = change.before if change.after is not None else None
        if history.last is not None and (moved := identify(history.last)) != key:
            _leave(here, history)
            at.setdefault(moved, []).append(history)
        elif not keyed and history.last is None:
            _leave(here, history)
        elif not keyed and change.kind == INSERT and change.undoes in homes:
            here.append(history)
    return histories, at


def _key(history: RowHistory, identify: Identify) -> Hashable:
    return identify(history.last if history.last is not None else image(history.changes[-1]))


def _leave(here: list[RowHistory], history: RowHistory) -> None:
    if here and here[-1] is history:
        here.pop()
    elif history in here:
        here.remove(history)


def _pick(here: list[RowHistory], change: Change, keyed: bool) -> RowHistory | None:
    """Among the rows at a key, choose the one that the change was made to. None starts a new history."""
    if not keyed:
        return None if change.kind == INSERT else here[-1]
    if change.kind == INSERT:
        return next(
            (history for history in reversed(here) if history.last is None), here[-1] if len(here) == 1 else None
        )
    for history in reversed(here):
        if history.last == change.before:
            return history
    # Under a deferrable key, a row can move in before the one that was there has moved out.
    newest = here[-1]
    return None if newest.changes[-1].moved and change.moved else newest
