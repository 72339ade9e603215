"""Schema changes in the graph: what each made, altered and destroyed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from gmonk.database import Connection
from gmonk.graph.model import EdgeReason, Kind
from gmonk.graph.paging import Page
from gmonk.graph.table import TableTaints
from gmonk.graph.taint import WHOLE, Match, Taint
from gmonk.journal.cancellation import chain_stands
from gmonk.journal.images import ABSENT, Row
from gmonk.journal.layouts import Layout

CHANGES = """
SELECT e.pos, s.id, s.root, s.op, s.shown FROM gmonk.event e JOIN gmonk.schema_change s ON s.id = e.ref
WHERE e.kind = 'schema' AND e.pos BETWEEN %s AND %s ORDER BY e.pos"""
UNSEEN = """
SELECT pos, at, ref, relation, ARRAY(SELECT jsonb_array_elements_text(detail -> 'columns')::integer), detail ->> 'what'
FROM gmonk.event WHERE kind = 'unseen' AND detail ->> 'what' <> 'restore' AND pos BETWEEN %s AND %s ORDER BY pos"""
TRUNCATED = """
SELECT c.columns, r.cells FROM gmonk.saved_copy c JOIN gmonk.saved_row r ON r.copy = c.id
WHERE c.change = ANY (gmonk.pieces_of(%(change)s)) AND c.relation = %(relation)s AND c.kind = 'rows'"""
# A schema change's statement is listed with its action, in full.
STATEMENT = """
SELECT s.text FROM gmonk.action a JOIN gmonk.statement s ON s.id = ANY (a.statements) WHERE a.id = %s
  AND s.text ~* '\\m(create|into)\\M.*\\m(from|table)\\M' AND s.text ~* '\\m(create|select)\\M' AND s.kind = 's'"""
FILLING = ("create-table-as", "select-into", "create-materialized-view")


class Part(NamedTuple):
    """A row of gmonk.schema_footprints: one facet of an object, which is '' for its existence."""

    change: int
    object: str
    facet: str
    kind: str
    old_name: str | None  # None if it was not there
    new_name: str | None
    relation: int | None
    column: int | None
    filler: str | None
    needs: list[str]
    word: str | None  # by which a statement would name a view or a function


class UnseenEvent(NamedTuple):
    """A TRUNCATE, or a rewrite of columns."""

    pos: int
    at: datetime
    change: int | None  # None when untagged
    relation: int
    columns: list[int]
    what: str


@dataclass
class SchemaChange:
    pos: int
    id: int
    op: str
    shown: str
    parts: list[Part] = field(default_factory=list)
    unseen: list[UnseenEvent] = field(default_factory=list)


def load(conn: Connection, first: int, last: int) -> tuple[list[SchemaChange], list[UnseenEvent]]:
    """The schema changes that stand, and the untagged unseen writes. Of a chain of undos and redos, pairs cancel."""
    chains: dict[int, list[SchemaChange]] = defaultdict(list)
    for pos, id, root, op, shown in conn.execute(CHANGES, [first, last]):
        chains[root].append(SchemaChange(pos, id, op, shown))
    standing = {chain[0].id: chain[0] for chain in chains.values() if chain_stands(len(chain))}
    if standing:
        query = "SELECT * FROM gmonk.schema_footprints(%s::bigint[])"
        for part in map(Part._make, conn.execute(query, [list(standing)])):
            standing[part.change].parts.append(part)
    unseen = [UnseenEvent(*row) for row in conn.execute(UNSEEN, [first, last])]
    for write in unseen:
        if write.change in standing:
            standing[write.change].unseen.append(write)
    return list(standing.values()), [write for write in unseen if write.change is None]


def truncated_rows(saved: Page, layout: Layout) -> Iterator[Row]:
    """`saved` are rows of the query TRUNCATED."""
    for columns, cells in saved:
        values = dict(zip(columns, cells, strict=True))
        yield [values.get(column, ABSENT) for column in layout.column_ids]


def destroyed(table: TableTaints | None, verb: str, column_ids: list[int]) -> Iterator[Match]:
    """What is lost with these columns, or with none given, with all the rows."""
    if table is None:
        return
    layout = table.layout
    columns = [index for index, column in enumerate(layout.column_ids) if column in column_ids]
    firsts: dict[int, Taint] = {}
    for taint in table.read_index.taints:
        # The undo of a delete can do without a dropped column, but not with one of another type.
        whole = taint.column == WHOLE and (taint.before is None or verb != "dropped")
        if not column_ids or taint.column in columns or whole:
            firsts.setdefault(taint.action.id, taint)
    for taint in firsts.values():
        row = taint.image
        written = tuple(columns) if taint.column == WHOLE else (taint.column,)
        reason = EdgeReason(verb if column_ids else f"{verb} the table of", ", which it wrote", layout, row, written)
        yield Match(Kind.WRITE if column_ids else Kind.ROW, [taint], reason)
    for wide in table.wide:
        if not column_ids or wide.column in (WHOLE, *columns):
            yield Match(
                Kind.ROW, [wide.taint], EdgeReason(verb, f", which it {wide.verb}", layout, None, tuple(columns))
            )


class ObjectTaints:
    """The taints on catalog objects. No I/O."""

    def __init__(self) -> None:
        self._created: dict[str, tuple[Taint, str]] = {}
        self._altered: dict[str, dict[str, Taint]] = defaultdict(dict)
        self._freed: dict[str, Taint] = {}
        self.defined: dict[str, Taint] = {}  # views and functions, by name

    def matches(self, change: SchemaChange, tables: Mapping[int, TableTaints]) -> Iterator[Match]:
        for part in change.parts:
            subject = f"{part.kind} {part.old_name or part.new_name}"
            removed = part.facet == "" and part.new_name is None
            for needed in (part.object, *part.needs):
                if needed in self._created:
                    taint, label = self._created[needed]
                    verb = "built on" if needed != part.object else "dropped" if removed else "altered"
                    yield Match(Kind.ROW, [taint], EdgeReason(f"{verb} {label}", ", which it created"))
            for facet, taint in self._altered.get(part.object, {}).items():
                if removed:
                    yield Match(Kind.ROW, [taint], EdgeReason(f"dropped {subject}", ", which it altered"))
                elif facet == part.facet:
                    yield Match(
                        Kind.WRITE, [taint], EdgeReason(f"changed the {facet or 'definition'} of {subject}", " again")
                    )
            if part.new_name != part.old_name and part.new_name in self._freed:
                yield Match(
                    Kind.UNIQUE,
                    [self._freed[part.new_name]],
                    EdgeReason(f"took the name {part.new_name}", ", which it freed"),
                )
            if removed and part.relation:
                yield from destroyed(tables.get(part.relation), "dropped", [part.column] if part.column else [])
        for write in change.unseen:
            yield from destroyed(tables.get(write.relation), "rewrote" if write.columns else "truncated", write.columns)

    def taint(self, taint: Taint, change: SchemaChange) -> None:
        for part in change.parts:
            if part.facet == "" and part.old_name is None:
                self._created[part.object] = (taint, f"{part.kind} {part.new_name}")
            self._altered[part.object][part.facet] = taint
            if part.old_name and part.old_name != part.new_name:
                self._freed[part.old_name] = taint
            if part.word and part.new_name:
                self.defined[part.word] = taint
