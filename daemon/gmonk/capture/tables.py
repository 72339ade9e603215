"""Matching the stream's rows to layouts, and turning their cells into images."""

import struct
from collections.abc import Callable, Iterable, Sequence

from gmonk.capture import pgoutput
from gmonk.journal import images
from gmonk.journal.images import LONGEST_KEY, digest
from gmonk.journal.layouts import Layout

SEPARATOR, ABSENT, HIDDEN = images.SEPARATOR.encode(), images.ABSENT.encode(), images.HIDDEN.encode()

Improvise = Callable[[int, list[str], list[int]], Layout | None]  # from a table's oid, column names and types


class Table:
    """One layout, and where its columns stand among those that arrive."""

    __slots__ = ("copy_fields", "hidden", "key_at", "layout", "layout_id", "picks", "plain", "relation", "width")

    def __init__(self, layout: Layout, arriving: Sequence[str]) -> None:
        self.layout, self.layout_id, self.relation = layout, layout.id, layout.relation
        self.width = len(layout.names)
        self.picks = None if tuple(arriving) == layout.names else [arriving.index(name) for name in layout.names]
        self.hidden = [index for index, declared in enumerate(layout.declared) if declared == "hidden"]
        self.plain = self.picks is None and not self.hidden
        self.key_at = layout.key[0] if len(layout.key) == 1 else None
        self.copy_fields = struct.pack("!iiii", 4, layout.relation, 4, layout.id)

    def fit(self, cells: list[bytes], is_update: bool) -> list[bytes]:
        """Drop generated columns, and blank excluded ones, keeping only whether they changed."""
        if self.picks is not None:
            half = len(cells) // 2
            cells = [cells[i] for i in self.picks] + ([cells[half + i] for i in self.picks] if is_update else [])
        for index in self.hidden:
            if is_update:
                new = self.width + index
                cells[new] = ABSENT if cells[new] in (cells[index], ABSENT) else HIDDEN + HIDDEN
            cells[index] = HIDDEN
        return cells

    def key(self, row: list[bytes]) -> bytes:
        key = SEPARATOR.join([row[i] for i in self.layout.key] or row)
        return key if len(key) <= LONGEST_KEY else digest(key)


class Tables:
    """Each table's layout at the stream's present position."""

    def __init__(self, layouts: Iterable[Layout], encoding: str, improvise: Improvise) -> None:
        self._encoding = encoding
        self._improvise = improvise
        self._relations: dict[bytes, pgoutput.RelationMessage] = {}
        self._by_relid: dict[int, Layout] = {}
        self.layouts: dict[int, Layout] = {}
        self.streamed: dict[bytes, Table] = {}  # by the four bytes of its oid
        self.inbox = b""
        for layout in layouts:
            self.declare(layout)

    def declare(self, layout: Layout) -> None:
        self.layouts[layout.relation] = self._by_relid[layout.relid] = layout
        self.streamed.pop(layout.relid.to_bytes(4), None)

    def describe(self, relation: pgoutput.RelationMessage) -> None:
        oid = relation.relid.to_bytes(4)
        if (relation.schema, relation.name) == (b"gmonk", b"inbox"):
            self.inbox = oid
        self._relations[oid] = relation
        self.streamed.pop(oid, None)

    def resolve(self, oid: bytes) -> tuple[Table | None, bool]:
        """The table, and whether its layout had to be improvised. None for one that gmonk never knew."""
        relation = self._relations[oid]
        names = [name.decode(self._encoding) for name in relation.names]
        layout = self._by_relid.get(relation.relid)
        improvised = layout is None or list(zip(layout.names, layout.type_oids, strict=True)) != [
            column for column in zip(names, relation.type_oids, strict=True) if column[0] not in layout.generated
        ]
        if improvised:
            layout = self._improvise(relation.relid, names, list(relation.type_oids))
        if layout is None:
            return None, False
        self.declare(layout)
        table = self.streamed[oid] = Table(layout, names)
        return table, improvised
