"""A cache bounded by the size of its keys, since one statement can be megabytes long."""

from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

# A cached value costs about as much as this many characters of a key do.
_OVERHEAD = 200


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
