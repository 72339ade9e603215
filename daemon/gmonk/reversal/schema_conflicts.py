"""Counting the conflicts of one TRUNCATE or schema change, and listing them if asked. No I/O."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from gmonk.ops import ConflictKind
from gmonk.reversal.model import ConflictEntry, ConflictGroup
from gmonk.spool import Spool


class SchemaConflicts:
    """There can be one for each saved row, so the list waits in a spool."""

    def __init__(self, lists: bool) -> None:
        self.counts: Counter[ConflictGroup] = Counter()
        self.first: dict[ConflictKind, ConflictEntry] = {}
        self._listed: Spool[Mapping[str, Any]] | None = Spool() if lists else None

    def add(self, described: Mapping[str, Any]) -> None:
        """Add one element of what gmonk.describe_row_conflicts gives."""
        entry = _entry(described, described["key"])
        self.counts[ConflictGroup(entry.table, entry.column, entry.kind)] += described["count"]
        self.first.setdefault(entry.kind, entry)
        if self._listed is not None:
            self._listed.extend([described])

    def __bool__(self) -> bool:
        return bool(self.first)

    def __iter__(self) -> Iterator[ConflictEntry]:
        return (_entry(each, key) for each in self._listed or () for key in each.get("keys") or [each["key"]])


def _entry(described: Mapping[str, Any], key: dict[str, str | None]) -> ConflictEntry:
    kind = ConflictKind(described["kind"])
    return ConflictEntry(described["table"], key, described["column"], kind, described["why"])
