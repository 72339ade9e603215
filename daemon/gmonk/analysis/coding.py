"""The op codes of the rows in which a statement changed the same columns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from gmonk.ops.model import Op

T = TypeVar("T")
Fits = Callable[[str | None, str | None], object]


class Coding(NamedTuple):
    """Most codes follow from which columns changed. Only a column with an op other than `set` needs its values."""

    fitting: str  # the codes of a row whose values fit those ops
    tests: Sequence[tuple[int, bool, Fits]]  # for each such column: its place, whether it changed, and the op's test
    worst: str  # the codes if a test fails to run

    def codes(self, before: Sequence[T], after: Sequence[T], value: Callable[[T], str | None]) -> str:
        """`value` decodes a cell. Of `after`, only the changed cells are read."""
        codes = self.fitting
        try:
            for index, is_changed, fits in self.tests:
                old = value(before[index])
                if not fits(old, value(after[index]) if is_changed else old):
                    codes = codes[:index] + Op.SET.code + codes[index + 1 :]
        except Exception:  # as on_failure does, which would cost as much as the rest
            return self.worst
        return codes
