"""Gathering one table's planned writes into groups that can share a statement. No I/O."""

import marshal
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from gmonk.journal.images import ABSENT, HIDDEN, Row
from gmonk.kinds import DELETE, INSERT, UPDATE
from gmonk.reversal.script.facts import TableFacts

PAGE = 1000  # rows to a compressed page, and to a VALUES list

Columns = tuple[int, ...]


class Pages:
    """Rows that are kept compressed until the script is printed."""

    def __init__(self) -> None:
        self._full: list[bytes] = []
        self._last: list[Any] = []

    def add(self, row: object) -> None:
        self._last.append(row)
        if len(self._last) == PAGE:
            self._full.append(zlib.compress(marshal.dumps(self._last), 1))
            self._last = []

    def __len__(self) -> int:
        return PAGE * len(self._full) + len(self._last)

    def __iter__(self) -> Iterator[list[Any]]:
        yield from (marshal.loads(zlib.decompress(page)) for page in self._full)
        if self._last:
            yield self._last


class TableWrites:
    """`pos` is the position of the newest change that these writes undo."""

    def __init__(self, facts: TableFacts, pos: int) -> None:
        self.facts, self.pos = facts, pos
        # Pairs of a row as it is and as it will be, by kind and by the columns that are written or, to delete, known.
        self.groups: dict[tuple[str, Columns], Pages] = defaultdict(Pages)
        # The updates that must share one statement: rows may swap unique values, and rows with no key need a scan.
        self.together = Pages()
        self.together_columns: set[int] = set()
        self.referenced: dict[int, Pages] = defaultdict(Pages)  # by foreign key's place in the facts, values to check
        self.unchecked: set[int] = set()  # the foreign keys whose values are not all known
        self.furthest: dict[int, int] = {}  # by sequence's place in the facts, the id that it must be past
        self.equal_rows: tuple[Columns, int] | None = None  # with no key, how many rows now equal one to be inserted
        self._has_key = bool(facts.key)

    def __len__(self) -> int:
        return len(self.together) + sum(map(len, self.groups.values()))

    def add(self, present: Row | None, resulting: Row | None) -> None:
        if present is not None and resulting is not None:
            kind, columns = UPDATE, tuple(i for i, value in enumerate(resulting) if value != present[i])
        else:
            kind, columns = DELETE if resulting is None else INSERT, known(present or resulting or [])
        if kind == UPDATE and not columns:
            return
        if kind == UPDATE and (not self._has_key or any(self.facts.columns[i].is_unique for i in columns)):
            self.together.add((present, resulting))
            self.together_columns.update(columns)
        else:
            self.groups[kind, columns].add((present, resulting))
        for place, reference in enumerate(self.facts.references):
            row = resulting if reference.is_child else present
            if row is not None and (kind != UPDATE or not set(columns).isdisjoint(reference.subscripts)):
                self._note_reference(place, [row[i] for i in reference.subscripts])
        if resulting is not None and self.facts.sequences:
            self._note_ids(resulting, columns)

    def _note_reference(self, place: int, values: Row) -> None:
        if self.facts.references[place].casts is None or len(known(values)) < len(values):
            self.unchecked.add(place)
        elif any(value is not None for value in values):
            self.referenced[place].add(values)

    def _note_ids(self, row: Row, written: Columns) -> None:
        for place, sequence in enumerate(self.facts.sequences):
            value = row[sequence.subscript] if sequence.subscript in written else None
            if value is not None and sequence.lowest <= (id := int(value)) <= sequence.highest:
                self.furthest[place] = (max if sequence.ascends else min)(id, self.furthest.get(place, id))


def known(row: Sequence[str | None]) -> Columns:
    """The columns whose values the journal has."""
    return tuple(i for i, value in enumerate(row) if value is None or not (value == ABSENT or value.startswith(HIDDEN)))
