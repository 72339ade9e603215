"""A taint: the record that an affected action wrote a row or cell, for later changes to find. No I/O."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from gmonk.graph.model import EdgeReason, Kind
from gmonk.journal.actions import Action
from gmonk.journal.images import Row

WHOLE = -1  # the column of an insert's or a delete's taint
FREE_EDGES = 64


class Visibility(IntEnum):
    VISIBLE = 0
    SUPERSEDED = 1  # overwritten by another affected action
    ERASED = 2  # overwritten by a write that stays


@dataclass(slots=True, eq=False)
class Followed:
    now: Row | None  # as far as the sweep has come


@dataclass(slots=True, eq=False)
class Taint:
    action: Action
    pos: int
    row: Followed | None = None
    column: int = WHOLE
    before: Row | None = None
    visibility: Visibility = Visibility.VISIBLE

    @property
    def now(self) -> Row | None:
        return self.row.now if self.row else None

    @property
    def image(self) -> Row | None:
        return self.now if self.before is None else self.before


Holds = Callable[[Taint], bool]


class Taints:
    """The taints on one thing, oldest first.

    Handing all of them to every dependent would be quadratic. Once the allowance is spent, a dependent gets the
    oldest, the newest and those that have no dependent yet. One is enough to make it affected.
    """

    __slots__ = ("_allowance", "_linked", "items")

    def __init__(self, *taints: Taint) -> None:
        self.items = list(taints)
        self._linked = 0
        self._allowance = FREE_EDGES

    def add(self, taint: Taint) -> None:
        self.items.append(taint)
        self._allowance += 1

    def take(self, holds: Holds | None = None) -> list[Taint]:
        """Taints that no longer hold are dropped for good."""
        items = self.items
        start = 0 if len(items) <= self._allowance else min(self._linked, len(items) - 1)
        if not start:
            self._allowance = max(self._allowance - len(items), 1)
        if holds:
            items[start:] = filter(holds, items[start:])
            while len(items) == start > 0:
                start -= 1
                if not holds(items[start]):
                    items.pop()
        self._linked = len(items)
        return [items[0], *items[start:]] if start and (not holds or holds(items[0])) else items[start:]


class Match(NamedTuple):
    """The taints that a change depends on, with the kind of that dependency."""

    kind: Kind
    taints: list[Taint]
    reason: EdgeReason
