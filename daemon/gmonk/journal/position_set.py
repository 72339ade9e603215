"""A set of journal positions that takes about a bit for each, where they lie close together. No I/O."""

from collections.abc import Iterable, Iterator

WORD = 1024  # bits


class PositionSet:
    def __init__(self, positions: Iterable[int] = ()) -> None:
        self._words: dict[int, int] = {}  # none is zero
        for pos in positions:
            self.add(pos)

    def add(self, pos: int) -> None:
        self._words[pos // WORD] = self._words.get(pos // WORD, 0) | 1 << pos % WORD

    def copy(self) -> "PositionSet":
        other = PositionSet()
        other._words = self._words.copy()
        return other

    def __sub__(self, other: "PositionSet") -> "PositionSet":
        rest = PositionSet()
        rest._words = {n: left for n, word in self._words.items() if (left := word & ~other._words.get(n, 0))}
        return rest

    def __contains__(self, pos: int) -> bool:
        word = self._words.get(pos // WORD)
        return word is not None and bool(word >> pos % WORD & 1)

    def __bool__(self) -> bool:
        return bool(self._words)

    def __len__(self) -> int:
        return sum(word.bit_count() for word in self._words.values())

    def __iter__(self) -> Iterator[int]:
        """Oldest first."""
        for n, word in sorted(self._words.items()):
            while word:
                lowest = word & -word
                yield n * WORD + lowest.bit_length() - 1
                word ^= lowest
