"""Whether the later writes to a row would have done the same, had one of its cells held another value."""

from gmonk.ops.form import READ, Write
from gmonk.ops.guards import Guard, Limit
from gmonk.ops.jsonb_paths import Pattern
from gmonk.ops.model import Column, Conflict, ConflictKind, Op, Uncertain
from gmonk.ops.numbers import NUMERIC_TYPES, Exact, number_type


class Readers:
    """The standing writes that read one cell. Feed it the row's history newest first.

    A write that tests the cell and also composes with it is judged by its op's lane, which knows what it would find.
    """

    def __init__(self, column: Column) -> None:
        self._number = number_type(column.type, column.typmod) if column.type in NUMERIC_TYPES else None
        self._shift: Exact = 0  # how far the undos so far have moved the value
        self._taken_back: dict[int, Exact] = {}  # how far each kept undo of a still older write has
        self._moved: Exact = 0  # their sum
        self._forget()

    def _forget(self) -> None:
        self._oldest: int | None = None  # of all that read it in any way
        self._paths: dict[Pattern, int] = {}  # what was read in ways that only the same value is sure to satisfy
        self._tests: dict[tuple[Guard, str | None], int] = {}  # the others, with the value that each saw
        self._floor: tuple[Limit, int] | None = None
        self._ceiling: tuple[Limit, int] | None = None

    def keep(self, tag: int, seen: str | None, guard: Guard | None, write: Write | None) -> None:
        """A write to the row stays. `guard` is how it read the cell, and `write` what it did to it."""
        if write and write.inverse:
            if (amount := self._difference(write.before, write.after)) is not None:
                self._taken_back[tag] = amount
                self._moved += amount
            return
        if write and write.op is Op.SET and guard is None:
            self._forget()  # the newer ones read this write's value
            return
        relative = write.form.paths_read(write) if write else ()
        if guard or relative:
            self._oldest = tag
        if write and write.op is not Op.JSONB_MERGE:
            return
        self._paths |= dict.fromkeys((*relative, *(guard.paths if guard else ())), tag)
        if guard and not guard.opaque:
            self._tests[guard, seen] = tag
            self._limit(tag, seen, guard)

    def cancel(self, tag: int) -> None:
        """The kept undo with this tag took back the write that the walk has reached."""
        self._moved -= self._taken_back.pop(tag, 0)

    def undo(self, write: Write, current: str | None, value: str | None, alone: bool) -> Conflict | None:
        """Take out a write, which turns `current` into `value`. `alone` says that no kept write wrote the cell."""
        tag = self._misled(write, current, value, alone)
        return None if tag is None else Conflict(tag, READ, ConflictKind.READ)

    def _misled(self, write: Write, current: str | None, value: str | None, alone: bool) -> int | None:
        if write.op is Op.SET and not alone:  # someone has put the value back
            return self._oldest
        for changed in write.form.paths_changed(write) if self._paths else ():
            for read, tag in self._paths.items():
                if changed[: len(read)] == read[: len(changed)]:
                    return tag
        amount = self._difference(current, value) if alone or write.op is Op.ADDITIVE else None
        if amount is None:
            failing = (tag for (guard, seen), tag in self._tests.items() if not (alone and guard.passes(seen, value)))
            return next(failing, None)
        self._shift += amount
        for bound, shift in ((self._floor, self._shift), (self._ceiling, -self._shift)):
            if bound and (shift, 0) < bound[0]:
                return bound[1]
        return None

    def _limit(self, tag: int, seen: str | None, guard: Guard) -> None:
        """Note how far the value may move before this test fails."""
        if self._number is None:
            return
        number = self._difference("0", seen)
        if number is None:
            self._paths[()] = tag
            return
        offset = number + self._moved - self._shift
        lower, upper = guard.limits(number)
        if lower:
            self._floor = max(filter(None, [((lower[0] - offset, lower[1]), tag), self._floor]))
        if upper:
            self._ceiling = max(filter(None, [((upper[0] + offset, upper[1]), tag), self._ceiling]))

    def _difference(self, old: str | None, new: str | None) -> Exact | None:
        try:
            return self._number.read(new) - self._number.read(old) if self._number else None
        except Uncertain:
            return None
