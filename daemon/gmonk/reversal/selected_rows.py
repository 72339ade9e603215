"""Deciding which changes a selection picks, given what it makes of each one alone. No I/O.

All of an action's changes to a row go together, whatever keys and partitions the row passed through. So each change is
linked to its action's previous change to the same row. That takes 17 bytes a change.
"""

from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gmonk.journal.spans import Span
from gmonk.kinds import DELETE, INSERT

_SELECTED, _WANTED, _IN_PART = 1, 2, 4


class Visit(NamedTuple):
    """A change at one key. One that moves its row visits the old key and then the new."""

    n: int  # the change's number, from 0 in the order of their positions
    total: int  # how many changes there are
    is_first: bool  # the action's first visit to this key of this table
    pos: int
    action: int
    relation: int
    kind: str
    comes: bool  # it finds its row here, or inserts it
    leaves: bool  # it leaves its row here, or deletes it for good
    statement: int | None
    continues: bool  # it is the second half of a move between partitions
    found: bool  # the row as the change found it, or inserted it, is selected
    arrived: bool  # it gave the row the selected key
    columns: bool | None  # it changed only selected columns (True), some (False), or none


class SelectedChanges:
    """The visits come key by key, and oldest first at each."""

    def __init__(self, visits: Iterable[Visit]) -> None:
        self._flags, self._previous, self._positions, self._owners = bytearray(), array("I"), array("q"), array("I")
        self._numbers: dict[tuple[int, int], int] = {}  # of each table and action
        self.in_part: set[int] = set()  # after `spans`: the tables with a change of which only some columns go
        self._link(visits)

    def _link(self, visits: Iterable[Visit]) -> None:
        """A deferrable key, or the image of a row with no key, can be that of several rows at once. So
        `SET id = id + 1` moves row 1 to 2, and then finds at 2 another row than the one that it has just put there.
        """
        arrivals, movers = array("I"), array("q")  # the changes that left a row at this key, and what moved it here
        taken, deleted = 0, None  # how many of those rows have been changed again, and the last change that deleted one
        for visit in visits:
            n, _, is_first, _, _, _, kind, comes, leaves, statement, continues, _, _, _ = visit
            if is_first:
                del arrivals[:], movers[:]
                taken, deleted = 0, None
            if comes:
                previous = n
                if continues:
                    previous = n - 1
                elif kind == INSERT:
                    previous, deleted = n if deleted is None else deleted, None
                elif taken < len(arrivals) and movers[taken] != statement:
                    previous = arrivals[taken]
                    taken += 1
                self._note(visit, previous)
            if leaves and kind == DELETE:
                deleted = n
            elif leaves:
                arrivals.append(n)
                movers.append(-1 if comes or statement is None else statement)

    def _note(self, visit: Visit, previous: int) -> None:
        if not self._flags:
            self._flags = bytearray(visit.total)
            self._previous, self._positions, self._owners = (array(code, [0]) * visit.total for code in "IqI")
        n, columns = visit.n, visit.columns
        self._previous[n], self._positions[n] = previous, visit.pos
        self._owners[n] = self._numbers.setdefault((visit.relation, visit.action), len(self._numbers))
        picks = visit.arrived or (visit.found and previous == n)
        self._flags[n] = _SELECTED * picks | _WANTED * (columns is not None) | _IN_PART * (columns is False)

    def spans(self) -> Iterator[tuple[int, Span]]:
        """The runs of selected changes, oldest first, each with its table. Call it once."""
        flags, firsts, owners = self._flags, self._previous, list(self._numbers)
        for n, previous in enumerate(firsts):
            firsts[n] = first = firsts[previous]
            flags[first] |= flags[n] & _SELECTED
        start = last = current = -1
        for n, (first, pos, owner) in enumerate(zip(firsts, self._positions, self._owners, strict=True)):
            if flags[first] & _SELECTED and flags[n] & _WANTED:
                if flags[n] & _IN_PART:
                    self.in_part.add(owners[owner][0])
                if (owner, pos) != (current, last + 1):
                    if current >= 0:
                        yield owners[current][0], Span(start, last, owners[current][1])
                    start, current = pos, owner
                last = pos
        if current >= 0:
            yield owners[current][0], Span(start, last, owners[current][1])
