"""A cache bounded by the size of its keys, since one statement can be megabytes long."""

from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

# A cached value costs about as much as this many characters of a key do.
_OVERHEAD = 200
PARSED = 20  # and one that holds its key's parse tree, this many times as much as the key
# Characters. A call stack is cut to this, so a longer text is the client's query, of which one runs at a time.
LONGEST_NESTED = 100_000


def footprint(text: str) -> int:
    """What a text and its analysis cost, in characters. The items of lists take most, until they are left out."""
    return _OVERHEAD + len(text) + 50 * min(text.count(","), 25_000)


class Cache(Generic[K, V]):
    """Empties itself when full, which keeps a hit as cheap as a dict's."""

    def __init__(self, characters: int) -> None:
        self._items: dict[K, V] = {}
        self._limit = characters
        self._used = 0
        self.get = self._items.get

    def put(self, key: K, value: V, characters: int) -> V:
        if self._used > self._limit:
            self._items.clear()
            self._used = 0
        self._items[key] = value
        self._used += characters + _OVERHEAD
        return value
