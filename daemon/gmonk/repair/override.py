"""Running an override, and reading what it changed before it commits."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import psycopg

from gmonk.analysis import OPAQUE, Origin
from gmonk.capture import markers, pgoutput
from gmonk.capture.long_queries import LongQueries
from gmonk.capture.store import copy_pieces
from gmonk.capture.tables import SEPARATOR, Table, Tables
from gmonk.capture.texts import COPY_COLUMNS, Texts
from gmonk.database import scalar
from gmonk.errors import GmonkError
from gmonk.journal.actions import Action
from gmonk.journal.images import Row, merged
from gmonk.journal.reader import Change
from gmonk.journal.statements import Statement, no_statement
from gmonk.kinds import DELETE, INSERT, UPDATE
from gmonk.reversal.context import CONTENDED, Context
from gmonk.reversal.undo_log import UndoLog
from gmonk.sqlparse.parser import statements_in

RUN = "SELECT gmonk.run_override(%s::text[], %s, %s::integer[])"
PROBED = "SELECT relation, marker, before, after FROM pg_temp.gmonk_probe ORDER BY n"
LAYOUTS = """
SELECT r.layout, gmonk.hides_values(r) FROM gmonk.relation r
WHERE r.relid IS NOT NULL AND (r.id = ANY (%s::integer[]) OR gmonk.hides_values(r))"""
CAPTURED = "SELECT array_agg(id) FROM gmonk.relation r WHERE id = ANY (%s::integer[]) AND gmonk.is_captured(r)"


class OverrideFailed(GmonkError):
    def __init__(self, action: Action, error: psycopg.DatabaseError) -> None:
        super().__init__(f"The override of {action.name} failed, so nothing was changed: {error.diag.message_primary}")
        self.by_constraint = isinstance(error, psycopg.IntegrityError)


class Overridden(NamedTuple):
    changes: list[Change]  # each has the position of the action that it replaces
    statements: list[Statement]  # those that wrote no row too
    text: str  # as it may be kept


class Overrides:
    def __init__(self, context: Context, log: UndoLog, tables: set[int]) -> None:
        """`tables` are those that overrides are expected to write. It grows as more are found."""
        self._context, self._tables = context, tables
        # Positions are the daemon's to give, so these statements take negative ids.
        self._ids = itertools.count(-log.reversal << 32, -1)

    def run(self, action: Action, text: str) -> Overridden:
        conn = self._context.conn
        self._execute(action, text)
        probed = conn.execute(PROBED).fetchall()
        private = dict(conn.execute(LAYOUTS, [list({row[0] for row in probed})]).fetchall())
        layouts = self._context.journal.layouts(private)
        tables = Tables(layouts.values(), "utf-8", lambda *_: None)
        stored: list[bytes] = []
        texts = Texts(tables, self._context.journal.timeline, "utf-8", stored.append, self._ids.__next__)
        texts.keep_private([layout for id, layout in layouts.items() if private[id]])
        statements: dict[int, Statement] = {}

        def intern(relation: int, kind: str, origin: Origin) -> Statement:
            statement = texts.intern(relation, kind, origin)
            return statements.setdefault(statement.id, statement)

        seen = markers.Markers(intern, tables.layouts, LongQueries())
        changes = list(self._changes(action, probed, tables, seen))
        copy_pieces(conn, "statement", COPY_COLUMNS, stored)
        touches_private = any(private[tables.layouts[row[0]].id] for row in probed)
        relation = next((r for r in tables.layouts if touches_private and texts.keeps_private(r)), 0)
        return Overridden(changes, list(statements.values()), texts.intern(relation, "s", Origin(text, OPAQUE)).text)

    def _execute(self, action: Action, text: str) -> None:
        conn = self._context.conn
        watched = scalar(conn, CAPTURED, list(self._tables)) or []
        while True:
            try:
                with conn.transaction():
                    if missed := scalar(conn, RUN, _without_transaction(statements_in(text)), action.id, watched):
                        watched += missed
                        self._tables.update(missed)
                        raise psycopg.Rollback
            except CONTENDED:
                raise
            except psycopg.DatabaseError as error:
                if conn.broken:
                    raise
                raise OverrideFailed(action, error) from error
            if not missed:
                return

    def _changes(
        self, action: Action, probed: list[tuple[int, str, str, str]], tables: Tables, seen: markers.Markers
    ) -> Iterator[Change]:
        unknown = no_statement()
        shapes = {relation: Table(layout, layout.record) for relation, layout in tables.layouts.items()}
        for relation, marker, old, new in probed:
            if marker:
                _, subject, statement = markers.split(marker.encode(errors="surrogateescape"))
                seen.signed(subject, statement.decode(errors="surrogateescape"))
                continue
            layout, kind = tables.layouts[relation], UPDATE if old and new else DELETE if old else INSERT
            before, after = self._images(shapes[relation], old, new)
            source = seen.statement_for(layout, kind) or unknown
            codes = source.inference(layout).codes(before, after) if before and after else None
            key, moved = self._context.journal.codec.keys(layout.key, before, after)
            yield Change(
                action.last_pos, kind, key, moved, before, after, source, layout, codes, False, None, None, action.id
            )

    def _images(self, table: Table, old: str | None, new: str | None) -> tuple[Row | None, Row | None]:
        cells = [
            cell
            for record in (old, new)
            if record
            for cell in pgoutput.record_cells(record.encode(errors="surrogateescape"))
        ]
        if not table.plain:
            cells = table.fit(cells, bool(old and new))
        if pgoutput.HEX in SEPARATOR.join(cells):  # hex stands for the database's own bytes
            encoding = self._context.journal.codec.encoding
            cells = [pgoutput.cell(_recoded(c, encoding)) if c.startswith(pgoutput.HEX) else c for c in cells]
        row = self._context.journal.codec.decode(SEPARATOR.join(cells).decode(errors="surrogateescape"))
        if not (old and new):
            return (row, None) if old else (None, row)
        return row[: table.width], merged(row[: table.width], row[table.width :])


def _without_transaction(statements: list[str]) -> list[str]:
    """An override is one transaction anyway, so it may say so."""
    ends = [statement.lower().split() for statement in (*statements[:1], *statements[-1:])]
    return statements[1:-1] if ends in ([["begin"], ["commit"]], [["start", "transaction"], ["commit"]]) else statements


def _recoded(cell: bytes, encoding: str) -> bytes:
    return (pgoutput.value(cell) or b"").decode(errors="surrogateescape").encode(encoding)
