"""An index from what changes look for to the keys of their rows, in a temporary file that outlasts the sweeps.

A *probe* is a value with what it is sought in, such as a unique index. Only its hash is stored, so a key that is found
is no more than a candidate.
"""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import sqlite3

AT_ONCE = 500  # probes in one query


class ProbeIndex(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        # For each part that has been indexed, the ways in which its changes seek.
        self.parts: dict[Hashable, set[Hashable]] = {}

    @cached_property
    def _file(self) -> "sqlite3.Connection":
        import sqlite3  # few searches need it

        file = self.enter_context(closing(sqlite3.connect("")))
        file.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000; CREATE TABLE probe (hash, key)")
        return file

    def add(self, probes: Iterable[tuple[Hashable, str]]) -> None:
        rows = ((hash(probe), key.encode(errors="surrogatepass")) for probe, key in probes)
        self._file.executemany("INSERT INTO probe VALUES (?, ?)", rows)

    def keys(self, probes: Iterable[Hashable], size: int) -> Iterator[list[str]]:
        """The keys of the rows that may have made these probes, so many at a time."""
        found = self._keys(map(hash, probes))
        return iter(lambda: list(islice(found, size)), [])

    def _keys(self, hashes: Iterator[int]) -> Iterator[str]:
        self._file.execute("CREATE INDEX IF NOT EXISTS by_hash ON probe (hash)")  # quicker once the rows are there
        while some := list(islice(hashes, AT_ONCE)):
            query = f"SELECT key FROM probe WHERE hash IN ({','.join('?' * len(some))})"
            yield from (key.decode(errors="surrogatepass") for (key,) in self._file.execute(query, some))
