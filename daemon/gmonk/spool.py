"""Lists that may be too long for memory. They move to a nameless temporary file once they are large."""

import heapq
import io
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain
from operator import itemgetter
from tempfile import TemporaryFile
from typing import IO, Any, Generic, TypeVar

T = TypeVar("T")

BLOCK = 32 << 10  # bytes that one spool keeps in memory
SORTED_AT_ONCE = 32 << 20  # bytes, counting KEY_SIZE for each item
KEY_SIZE = 500


@cache
def _file() -> IO[bytes]:
    """All of a command's spools share it, since there can be one for each of thousands of actions."""
    return TemporaryFile()


class Spool(Generic[T]):
    """It can be read any number of times."""

    def __init__(self) -> None:
        self._blocks: list[tuple[int, int]] = []  # the size and offset of each in the file
        self._newest = bytearray()

    def __bool__(self) -> bool:
        return bool(self._blocks or self._newest)

    def extend(self, items: Iterable[T]) -> None:
        self.extend_pickled(map(pickle.dumps, items))

    def extend_pickled(self, pickles: Iterable[bytes]) -> None:
        for data in pickles:
            self._newest += data
            if len(self._newest) > BLOCK:
                self._blocks.append((len(self._newest), _file().tell()))
                _file().write(self._newest)
                _file().flush()
                self._newest = bytearray()

    def __iter__(self) -> Iterator[T]:
        for block in chain((os.pread(_file().fileno(), *place) for place in self._blocks), [bytes(self._newest)]):
            stream = io.BytesIO(block)
            while stream.tell() < len(block):
                yield pickle.load(stream)


class Joined(Generic[T]):
    """Several collections as one, which can be read any number of times."""

    def __init__(self, parts: Iterable[Iterable[T]]) -> None:
        self._parts = list(parts)

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable(self._parts)


def in_order_of(items: Iterable[T], key: Callable[[T], Any]) -> Iterator[T]:
    """Like `sorted`, as an external merge sort."""
    runs: list[Spool[T]] = []
    run: list[tuple[Any, bytes]] = []
    size, largest = 0, BLOCK

    def end_run() -> None:
        runs.append(Spool())
        runs[-1].extend_pickled(data for _, data in sorted(run, key=itemgetter(0)))
        run.clear()

    for item in items:
        run.append((key(item), data := pickle.dumps(item)))
        size, largest = size + len(data) + KEY_SIZE, max(largest, len(data))
        if size > SORTED_AT_ONCE:
            end_run()
            size = 0
    end_run()
    ways = max(2, SORTED_AT_ONCE // (2 * largest))  # a merge holds a block and an item of each run
    while len(runs) > ways:
        groups = [runs[start : start + ways] for start in range(0, len(runs), ways)]
        runs = [Spool() for _ in groups]
        for longer, group in zip(runs, groups, strict=True):
            longer.extend(heapq.merge(*group, key=key))
    return heapq.merge(*runs, key=key)
