"""Undoing an increment in constant time, however many later ones stay."""

from __future__ import annotations

from heapq import heappop, heappush
from typing import cast

from gmonk.ops.floats import OVERFLOW
from gmonk.ops.form import Tested, Write
from gmonk.ops.model import Uncertain
from gmonk.ops.numbers import Exact, digits_needed, scale_of
from gmonk.ops.rounding import Arithmetic, Rerun

# A limit on the shift, negated so that a heap's first is the tightest: its value, strictness and tag.
_Entry = tuple[Exact, int, int]


class Summing(Arithmetic):
    """What a tally asks of an additive form."""

    # Whether it adds the same amount to every value, which rounding can prevent.
    uniform = True

    def scale_added(self, before: str | None, after: str | None) -> int:
        """The scale that a write gives to a numeric with no precision."""
        raise NotImplementedError


class RunningSum(Rerun):
    """Each undo shifts the value that every kept write saw. Guards and the type's range limit that shift."""

    __slots__ = ("_ceilings", "_floors", "_irregular", "_peaks", "_scales", "_shift", "_taken_back")

    def __init__(self) -> None:
        self.kept = {}
        self._shift: Exact = 0
        # The sum of the kept undos. What they took back is older than any guard met since, so it shifts those too.
        self._taken_back: Exact = 0
        self._floors: list[_Entry] = []
        self._ceilings: list[_Entry] = []
        # The least and the greatest value that a kept write left, before any shift.
        self._peaks: tuple[Exact, Exact] | None = None
        # Kept writes that involve NULL, NaN or rounding.
        self._irregular = 0
        self._scales: dict[int, int] | None = None

    def keep(self, tag: int, write: Write) -> None:
        self.kept[tag] = write
        amounts = _amounts(write)
        if amounts is None:
            self._irregular += 1
            return
        before, after = amounts
        kind = cast(Summing, write.form).kind
        if kind.scale is None:
            self._count_scale(write, 1)
        if write.inverse:
            self._taken_back += after - before
            return
        offset = self._taken_back - self._shift
        if write.guard is not None:
            lower, upper = write.guard.limits(before)
            if lower:
                self._limit(self._floors, (lower[0] - before - offset, lower[1]), self._shift, tag)
            if upper:
                self._limit(self._ceilings, (upper[0] + before + offset, upper[1]), -self._shift, tag)
        after += offset
        if self._peaks is None:
            self._peaks = after, after
        elif after < self._peaks[0]:
            self._peaks = after, self._peaks[1]
        elif after > self._peaks[1]:
            self._peaks = self._peaks[0], after

    def cancel(self, tag: int) -> None:
        write = self.kept.pop(tag)
        amounts = _amounts(write)
        if amounts is None:
            self._irregular -= 1
            return
        if self._scales is not None:
            self._count_scale(write, -1)
        if write.inverse:
            self._taken_back -= amounts[1] - amounts[0]

    def undo(self, write: Write, current: str | None) -> str | None:
        amounts = _amounts(write)
        if amounts is None or self._irregular or current is None:
            return self._rerun(write, current, amounts)
        kind = cast(Summing, write.form).kind
        change = amounts[0] - amounts[1]
        shift = self._shift + change
        # A kept write that would have overflowed is one that would have failed.
        if self._peaks and not kind.holds(self._peaks[change > 0] + shift):
            raise Uncertain(OVERFLOW)
        if self._floors:
            self._check(self._floors, shift)
        if self._ceilings:
            self._check(self._ceilings, -shift)
        value = kind.read(current) + change
        if kind.is_integer and kind.holds(value):
            result = str(value)
        else:
            result = kind.text(value, 0 if kind.scale is not None else self._scale(write, current, value))
        self._shift = shift
        return result

    def _rerun(self, write: Write, current: str | None, amounts: tuple[Exact, Exact] | None) -> str | None:
        if write.before is None and write.after is None:
            return current
        result = super().undo(write, current)
        if amounts:
            self._shift += amounts[0] - amounts[1]
        return result

    @staticmethod
    def _limit(heap: list[_Entry], limit: tuple[Exact, int], present: Exact, tag: int) -> None:
        # The state that the cell is in needs no permission.
        value, strict = min(limit, (present, 0))
        heappush(heap, (-value, -strict, tag))

    def _check(self, heap: list[_Entry], shift: Exact) -> None:
        while heap and heap[0][2] not in self.kept:
            heappop(heap)
        if heap and (-shift, 0) > heap[0][:2]:
            raise Tested(heap[0][2])

    def _count_scale(self, write: Write, by: int) -> None:
        scale = -1 if write.inverse else cast(Summing, write.form).scale_added(write.before, write.after)
        if self._scales is None:
            self._scales = {}
        self._scales[scale] = self._scales.get(scale, 0) + by

    def _scale(self, write: Write, current: str, value: Exact) -> int:
        """A sum with no declared precision has the largest scale of its terms."""
        scales = [scale for scale, count in (self._scales or {}).items() if count]
        scale = max(scale_of(write.before or ""), *scales)
        if -1 in scales and not write.inverse:
            # The before image may owe its scale to a write that has been taken back since.
            scale = min(scale, scale_of(current))
        return max(scale, digits_needed(value))


def _amounts(write: Write) -> tuple[Exact, Exact] | None:
    """The images as numbers, if the write would add their difference to any other number."""
    form, before, after = cast(Summing, write.form), write.before, write.after
    if before is None or after is None or not form.uniform:
        return None
    try:
        if form.kind.is_integer:
            return int(before), int(after)
        return form.kind.read(before), form.kind.read(after)
    except (Uncertain, ValueError):
        return None
