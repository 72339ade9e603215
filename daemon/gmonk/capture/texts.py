"""Storing each statement's text once, without passwords and excluded values."""

import re
import struct
from collections.abc import Callable
from typing import NamedTuple

from gmonk.analysis import LONGEST_NESTED, OPAQUE, Origin, footprint
from gmonk.capture.rows import field
from gmonk.capture.stack import UNREADABLE_CALL, distinct_statements
from gmonk.capture.tables import Tables
from gmonk.journal.definitions import Timeline
from gmonk.journal.layouts import Layout
from gmonk.journal.statements import Statement, stack_text
from gmonk.sqlparse.lexer import redact

COPY_COLUMNS = "id, source, relation, layout, ordinal, kind, text, stack, query_source"
LONGEST = 8_000_000  # characters; a longer text is cut, and its writes count as `set`
CALLS = "c"  # the kind of a row that holds the statements which called a function
CACHE_ENTRIES, CACHE_CHARACTERS = 5000, 4_000_000

# The arguments of gmonk.record_effect are masked, and must not survive in the text of a write that came with it.
_records_effect = re.compile(r"(?:record|begin|finish)_effect", re.IGNORECASE).search
_may_hold_secret = re.compile(  # all that gmonk.mask_secrets takes for one, and more
    r"pass|secret|token|authorization|cookie|credential|key|card|cv[vc]|://|bearer", re.IGNORECASE
).search
_row = struct.Struct("!hiqiqiiiiiiici").pack  # up to the text's length


class StoredText(NamedTuple):
    """The row of gmonk.statement that holds a text, and that text as it was stored."""

    id: int
    text: str


class Texts:
    def __init__(
        self,
        tables: Tables,
        timeline: Timeline,
        encoding: str,
        add: Callable[[bytes], None],
        next_pos: Callable[[], int],
    ) -> None:
        self._tables, self._timeline = tables, timeline
        self._encoding = encoding
        self._add = add
        self._next_pos = next_pos
        self._statements: dict[tuple[int, str, Origin], Statement] = {}
        self._calls: dict[str, str] = {}
        self._sources: dict[tuple[str, bool], StoredText] = {}
        self._characters = 0
        self._query = ""
        self.full = False  # it has overflowed since `forget`, so whoever else holds its statements should let go too
        self._private: set[int] = set()
        self._sensitive = re.compile("password", re.IGNORECASE).search

    def forget(self) -> None:
        self._statements.clear()
        self._sources.clear()
        self._calls.clear()
        self._characters, self._query, self.full = 0, "", False

    def _make_room(self, text: str) -> None:
        """At once, since the analysed statements of a single batch can take a hundred times its size.

        A huge query counts only once the next has come: forgotten any sooner, it would be stored for each statement.
        """
        query = text if len(text) > LONGEST_NESTED else self._query
        if len(text) <= LONGEST_NESTED:
            self._characters += footprint(text)
        elif text != self._query:
            self._characters += footprint(self._query)
        if self._characters > CACHE_CHARACTERS:
            self.forget()
            self.full = True
        self._query = query

    def keeps_private(self, relation: int) -> bool:
        return relation in self._private

    def keep_private(self, layouts: list[Layout]) -> None:
        """These tables have excluded values, so no literal of a statement that touches or names them is kept."""
        self._private = {relation for layout in layouts for relation in (layout.relation, *layout.ancestors)}
        words = {"password", *(re.escape(layout.table_name) for layout in layouts)}
        if layouts:
            words.add(r";\s*\S")  # the other statements of a string may reach them through a view or a function
        self._sensitive = re.compile("|".join(words), re.IGNORECASE).search

    def intern(self, relation: int, kind: str, origin: Origin) -> Statement:
        if origin.calls:
            if origin.calls not in self._calls:
                self._make_room(origin.calls)
                calls = distinct_statements(origin.calls) if len(origin.calls) <= LONGEST else UNREADABLE_CALL
                self._calls[origin.calls] = redact(calls) if self._is_secret(calls) else calls
            origin = origin._replace(calls=self._calls[origin.calls])
        statement = self._statements.get((relation, kind, origin))
        if statement is None:
            statement = self._statements[relation, kind, origin] = self._new(relation, kind, origin)
            if len(self._statements) > CACHE_ENTRIES:  # their texts stay, so a long string is still stored once
                self._statements.clear()
        return statement

    def _new(self, relation: int, kind: str, origin: Origin) -> Statement:
        calls = self.intern(0, CALLS, Origin(origin.calls, OPAQUE)).source if origin.calls else None
        pos, target, text = self._next_pos(), self._tables.layouts.get(relation), origin.text
        private = relation in self._private
        source = self._sources.get((text, private))
        kept = source.text if source else text[:LONGEST].replace("\0", "")
        origin = origin._replace(text=kept, ordinal=OPAQUE if len(text) > LONGEST else origin.ordinal)
        statement = Statement(pos, source.id if source else pos, target, kind, origin, self._timeline)
        if source is None and kind != CALLS and (private or self._is_secret(kept) or self._may_reach_secret(statement)):
            kept = redact(kept)
            statement = Statement(pos, pos, target, kind, origin._replace(text=kept), self._timeline)
        if source is None:
            if kind != CALLS:  # those were counted as they came
                self._make_room(text)
            self._sources[text, private] = StoredText(pos, kept)
        stack = stack_text(origin.callers)
        encoded = b"" if source else kept.encode(self._encoding, "replace")
        self._add(
            _row(9, 8, pos, 8, statement.source, 4, relation, 4, target.id if target else 0, 4, origin.ordinal, 1,
                 kind.encode(), -1 if source else len(encoded))
        )  # fmt: skip
        self._add(encoded)  # a piece of its own, since it may be megabytes long
        self._add(field(stack.encode() if stack else None) + field(calls.to_bytes(8, signed=True) if calls else None))
        return statement

    def _is_secret(self, text: str) -> bool:
        return bool(self._sensitive(text) or (_records_effect(text) and _may_hold_secret(text)))

    def _may_reach_secret(self, statement: Statement) -> bool:
        """Whether it may pass a literal to an excluded column through a function or a view."""
        if not self._private or statement.target is None:
            return False
        code, shape = statement.code, statement.shape
        sources = (source for template, _ in shape.candidates for source in template.sources)
        through_view = code and any(code.views(source.schema, source.table or "") for source in sources)
        return not shape.known or bool(through_view) or any(template.indirect for template, _ in shape.candidates)
