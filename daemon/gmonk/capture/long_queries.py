"""Remembering the text of long queries, whose later markers give only an id."""

ENTRIES, CHARACTERS = 1000, 12_000_000


class LongQueries:
    def __init__(self) -> None:
        self._texts: dict[bytes, str] = {}  # the one used last comes last
        self._characters = 0

    def keep(self, id: bytes, text: str) -> None:
        self._characters += len(text) - len(self._texts.pop(id, ""))
        while self._texts and (len(self._texts) >= ENTRIES or self._characters > CHARACTERS):
            self._characters -= len(self._texts.pop(next(iter(self._texts))))
        self._texts[id] = text

    def recall(self, id: bytes) -> str:
        """Empty if the query was sent before the daemon started, or very long ago."""
        text = self._texts.get(id, "")
        self.keep(id, text)
        return text
