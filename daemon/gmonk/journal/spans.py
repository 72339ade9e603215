"""Ranges of journal positions, each within one action, and their forms as SQL parameters."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple


class Span(NamedTuple):
    first: int
    last: int
    action: int


def without(spans: Iterable[Span], holes: Sequence[int]) -> list[Span]:
    """The spans with the positions in `holes`, which are sorted, cut out of them."""
    pieces = []
    for span in spans:
        first, last, action = span
        for hole in holes[bisect_left(holes, first) : bisect_right(holes, last)]:
            if first < hole:
                pieces.append(Span(first, hole - 1, action))
            first = hole + 1
        if first <= last:
            pieces.append(span if first == span.first else Span(first, last, action))
    return pieces


def literal(numbers: Iterable[int]) -> str:
    """An array parameter. As text it costs a tenth of what the driver's list adapter does."""
    texts = map(str, numbers)  # joined a few at a time, since each takes 60 bytes until then
    return "{" + ",".join(iter(lambda: ",".join(islice(texts, 10_000)), "")) + "}"


def arrays(spans: Sequence[Span]) -> list[str]:
    """The actions, firsts and lasts that the SQL functions take."""
    return [literal(span[field] for span in spans) for field in (2, 0, 1)]


def multirange(spans: Iterable[Span]) -> str:
    return "{" + ",".join(f"[{span.first},{span.last}]" for span in spans) + "}"
