"""Looking up a table's live rows, and putting the rows to be written into its stage, a temporary table."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Any

from psycopg import sql
from psycopg.types.json import Jsonb

from gmonk.analysis import UNWRITTEN
from gmonk.database import Connection, scalar
from gmonk.journal.images import ABSENT, Codec, Row, merged, sparse
from gmonk.journal.layouts import Layout
from gmonk.journal.naming import key_of, named
from gmonk.journal.row_history import Frame
from gmonk.journal.spans import literal
from gmonk.kinds import DELETE, INSERT, UPDATE
from gmonk.ops import Op
from gmonk.reversal.model import RowWrite

Live = tuple[str, Row]  # the ctid and the row


def row_ref(row: int) -> int:
    """The stage numbers a bulk change by its position, and so the planner's rows downwards from -1."""
    return -1 - row


def from_ref(ref: int) -> tuple[int | None, int | None]:
    """The position of the bulk change, or else the place of the planner's row."""
    return (ref, None) if ref > 0 else (None, row_ref(ref))


class Stage:
    def __init__(self, conn: Connection, codec: Codec, frame: Frame, name: str, lock: bool) -> None:
        self._conn, self._codec, self._frame, self._lock = conn, codec, frame, lock
        self._table = sql.Identifier("pg_temp", name)
        self._relation = frame.layout.relation
        self._off: set[int] = set()
        self._has_planned = False

    def _run(self, query: str, *params: object) -> list[Any]:
        cursor = self._conn.execute(sql.SQL(query).format(self._table), [self._relation, *params])
        return cursor.fetchall() if cursor.description else []

    def wanted(self, row: Row) -> str:
        """The image by which a row is looked up."""
        identity = self._frame.identity
        if self._frame.keyed:
            return self._codec.encode([row[i] if i in identity else None for i in range(max(identity) + 1)])
        return self._codec.encode([row[i] for i in identity])

    def find_spilled(self) -> int:
        """Look up the spilled rows. Returns how many are not as they were planned."""
        params = self._relation, [i + 1 for i in self._frame.identity], not self._frame.keyed, self._lock
        return int(scalar(self._conn, "SELECT gmonk.find_spilled(%s, %s::integer[], %s, %s)", *params))

    def look_up(self, rows: Collection[Row]) -> dict[Hashable, list[Live]]:
        """The live rows that have these rows' identities, locked if this is for a write."""
        frame, codec, images = self._frame, self._codec, map(self.wanted, rows)
        identity = frame.identity
        query = f"SELECT * FROM gmonk.look_up(%s, %s::integer[], %s, (string_to_array(%s, '{ABSENT}'))[2:], %s)"
        params = [self._relation, [i + 1 for i in identity], not frame.keyed, ABSENT.join(["-", *images]), self._lock]
        return by_identity(frame, codec, dict(self._conn.execute(query, params, binary=True).fetchall()).items())

    def add_bulk(self, spans: Jsonb) -> list[int]:
        """Stage the bulk changes. Returns the positions of those whose rows are not as the journal left them."""
        self._conn.execute("SELECT gmonk.stage_bulk(%s, %s, %s)", [self._relation, spans, self._lock])
        return [ref for (ref,) in self._run("SELECT ref FROM {} WHERE relation = %s AND kind = '?'")]

    def remove_bulk(self, positions: Iterable[int]) -> None:
        self._run("DELETE FROM {} WHERE relation = %s AND ref IN (SELECT unnest(%s::bigint[]))", literal(positions))

    def switch_off(self, actions: set[int]) -> None:
        """Leave these actions' bulk changes out, and no others."""
        if flipped := actions ^ self._off:
            self._run(
                "UPDATE {} SET off = NOT off WHERE relation = %s AND action IN (SELECT unnest(%s::bigint[]))",
                literal(flipped),
            )
            self._off = set(actions)

    def replace_planned(self, rows: Iterable[tuple[int, str | None, Row | None, Row | None]]) -> int:
        """Stage each row's net effect: its place, ctid, present and resulting values. Returns how many."""
        if self._has_planned:
            self._run("DELETE FROM {} WHERE relation = %s AND ref < 0")
        lines = [
            (row_ref(row), self._relation, False, None if write[0] == INSERT else tid, *write)
            for row, tid, present, resulting in rows
            if (write := staged_write(self._codec, tid is not None, present, resulting))
        ]
        self._has_planned = bool(lines)
        if lines:
            query = sql.SQL("COPY {} (ref, relation, off, tid, kind, ops, image) FROM STDIN").format(self._table)
            with self._conn.cursor().copy(query) as copy:
                for line in lines:
                    copy.write_row(line)
        return len(lines)

    def add_planned(self, query: str) -> int:
        """Stage more, from a query for `ref`, `tid`, `kind`, `ops` and `image`. Returns how many."""
        insert = "INSERT INTO {} (relation, off, ref, tid, kind, ops, image) SELECT %(relation)s, false, * FROM "
        self._has_planned = True
        statement = sql.SQL(insert).format(self._table) + sql.SQL(f"({query}) q")
        return self._conn.execute(statement, {"relation": self._relation}).rowcount

    def writes(self, most: int) -> Iterator[RowWrite]:
        for new, old in scalar(self._conn, "SELECT gmonk.staged_writes(%s, %s)", self._relation, most):
            present, resulting = (None if image is None else self._codec.decode(image) for image in (old, new))
            yield row_write(
                self._frame.layout, present, merged(present, resulting) if present and resulting else resulting
            )


def by_identity(frame: Frame, codec: Codec, found: Iterable[tuple[str, str]]) -> dict[Hashable, list[Live]]:
    """Decode live rows, each given as its ctid and image, and group those that have the same identity."""
    live: dict[Hashable, list[Live]] = {}
    identify = frame.identify
    for tid, image in found:
        row = codec.decode(image)
        live.setdefault(identify(row), []).append((tid, row))
    return live


def staged_write(
    codec: Codec, is_live: bool, present: Row | None, resulting: Row | None
) -> tuple[str, str | None, str | None] | None:
    """The stage's `kind`, `ops` and `image` for a row's net effect; None if there is nothing to write."""
    if resulting is None:
        return (DELETE, None, None) if is_live else None
    if not is_live or present is None:
        return INSERT, None, codec.encode(resulting)
    if present == resulting:
        return None
    cells = sparse(present, resulting)
    return UPDATE, "".join([UNWRITTEN if cell == ABSENT else Op.SET.code for cell in cells]), codec.encode(cells)


def row_write(layout: Layout, present: Row | None, resulting: Row | None) -> RowWrite:
    shown = [i for i in range(len(layout.names)) if present is None or resulting is None or present[i] != resulting[i]]
    old, new = (None if row is None else named(layout, row, shown) for row in (present, resulting))
    return RowWrite(layout.name, key_of(layout, present or resulting or []), old, new)
