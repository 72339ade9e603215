"""Statement texts on their way into the journal: stored once, and without what must not be kept."""

import re
import struct
from collections.abc import Callable

from gmonk.capture.tables import Tables
from gmonk.journal.layouts import Layout
from gmonk.journal.statements import OPAQUE, Statement
from gmonk.ops import redact

COPY_COLUMNS = "id, source, relation, layout, ordinal, kind, text"
LONGEST = 8_000_000  # characters; a longer text is cut, and its writes count as `set`
CACHE_ENTRIES, CACHE_CHARACTERS = 20_000, 16_000_000

# The arguments of gmonk.record_effect are masked, and must not survive in the text of a write that came with it.
_records_effect = re.compile(r"(?:record|begin|finish)_effect", re.IGNORECASE).search
_may_hold_secret = re.compile(  # all that gmonk.mask_secrets takes for one, and more
    r"pass|secret|token|authorization|cookie|credential|key|card|cv[vc]|://|bearer", re.IGNORECASE
).search
_row = struct.Struct("!hiqiqiiiiiiici").pack


class Texts:
    def __init__(
        self, tables: Tables, encoding: str, add: Callable[[bytes], None], next_pos: Callable[[], int]
    ) -> None:
        self._tables = tables
        self._encoding = encoding
        self._add = add
        self._next_pos = next_pos
        self._statements: dict[tuple[int, str, int, str], Statement] = {}
        self._sources: dict[tuple[str, bool], Statement] = {}
        self._characters = 0
        self._private: set[int] = set()
        self._sensitive = re.compile("password", re.IGNORECASE).search

    @property
    def full(self) -> bool:
        return len(self._statements) > CACHE_ENTRIES or self._characters > CACHE_CHARACTERS

    def forget(self) -> None:
        self._statements.clear()
        self._sources.clear()
        self._characters = 0

    def keeps_private(self, relation: int) -> bool:
        return relation in self._private

    def keep_private(self, layouts: list[Layout]) -> None:
        """These tables have excluded values, so no literal of a statement that touches or names them is kept."""
        self._private = {relation for layout in layouts for relation in (layout.relation, *layout.ancestors)}
        words = {"password", *(re.escape(layout.table_name) for layout in layouts)}
        if layouts:
            words.add(r";\s*\S")  # the other statements of a string may reach them through a view or a function
        self._sensitive = re.compile("|".join(words), re.IGNORECASE).search

    def intern(self, relation: int, kind: str, ordinal: int, text: str) -> Statement:
        statement = self._statements.get((relation, kind, ordinal, text))
        if statement is None:
            statement = self._statements[relation, kind, ordinal, text] = self._new(relation, kind, ordinal, text)
        return statement

    def _new(self, relation: int, kind: str, ordinal: int, text: str) -> Statement:
        pos, target = self._next_pos(), self._tables.layouts.get(relation)
        private = relation in self._private
        if len(text) > LONGEST:
            ordinal = OPAQUE
        if source := self._sources.get((text, private)):
            statement, stored = Statement(pos, source.id, target, kind, ordinal, source.text), None
        else:
            kept = text[:LONGEST].replace("\0", "")
            if private or self._sensitive(kept) or (_records_effect(kept) and _may_hold_secret(kept)):
                kept = redact(kept)
            statement = self._sources[text, private] = Statement(pos, pos, target, kind, ordinal, kept)
            stored = kept.encode(self._encoding, "replace")
            self._characters += len(text)
        self._add(
            _row(7, 8, pos, 8, statement.source, 4, relation, 4, target.id if target else 0, 4, ordinal,
                 1, kind.encode(), -1 if stored is None else len(stored)) + (stored or b"")
        )  # fmt: skip
        return statement
