"""Choosing which of an undo's row writes to list, so that one large table cannot crowd out the others."""

from collections import Counter
from collections.abc import Sequence

from gmonk.reversal.model import RowWrite


def _group(write: RowWrite) -> tuple[str, bool, bool]:
    """Its table, and whether it is an insert, an update or a delete."""
    return write.table, write.present is None, write.resulting is None


def count_groups(writes: Sequence[RowWrite]) -> int:
    return len(set(map(_group, writes)))


def share(listed: Sequence[RowWrite], most: int) -> int:
    """The most writes of one more table and kind that a sample with these in it could keep."""
    largest = max(Counter(map(_group, listed)).values(), default=0)
    return max(most - len(listed), largest)


def spread(writes: Sequence[RowWrite], most: int) -> list[RowWrite]:
    """At most `most` of them, in their order, taking one of each table and kind in turn."""
    seen: Counter[tuple[str, bool, bool]] = Counter()
    turns = []
    for n, write in enumerate(writes):
        turns.append((seen[_group(write)], n))
        seen[_group(write)] += 1
    return [writes[n] for n in sorted(n for _, n in sorted(turns)[:most])]
