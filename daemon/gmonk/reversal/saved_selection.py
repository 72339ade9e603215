"""Finding what a selection picks of each TRUNCATE and schema change. sql/ddl/selecting.sql sets the rest aside."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from psycopg import sql
from psycopg.types.json import Jsonb

from gmonk.database import Connection, scalar
from gmonk.errors import UsageError
from gmonk.journal.layouts import Layout
from gmonk.journal.naming import Values
from gmonk.journal.row_conditions import row_test, run_read_only
from gmonk.journal.spans import literal
from gmonk.reversal.model import Selection
from gmonk.reversal.selection_query import KEY, table_alias
from gmonk.reversal.worklist import SavedSelection, SchemaStep
from gmonk.spool import Spool

TABLES = "SELECT * FROM gmonk.schema_change_tables(%s::bigint[])"
# Each copy, with the newest layout that had its columns when it was made.
COPIES = """
SELECT id, relation, kind, columns, CASE kind WHEN 'cells' THEN matched ELSE cardinality(columns) END, (
    SELECT l.id FROM gmonk.layout l WHERE l.relation = s.relation AND l.column_ids @> s.columns
    ORDER BY (l.id <= (gmonk.layout_at(s.relation, gmonk.position_of(s.change))).id) IS TRUE DESC, l.id DESC LIMIT 1)
FROM gmonk.saved_copy s WHERE id = ANY (%s::bigint[]) AND rows > 0"""
# The operator's condition is inside this query. Its name is prefixed, so that it cannot take it for a column.
ROWS = """
SELECT gmonk.saved_row_id({relation}, gmonk_cells[:{width}])
FROM (SELECT cells FROM gmonk.saved_row WHERE copy = {copy} OFFSET 0) gmonk_saved (gmonk_cells) WHERE {test}"""


class StepTable(NamedTuple):
    """What one schema change did to one table."""

    relation: int
    columns: list[int]  # those that it added, dropped or altered by themselves
    retyped: list[int]
    copies: list[int]
    can_split: bool


def selected_steps(
    conn: Connection,
    selection: Selection,
    layouts: Mapping[int, Layout],
    columns: Mapping[int, frozenset[int]],
    steps: Sequence[SchemaStep],
) -> list[SchemaStep]:
    """The steps that the selection concerns, each with its selected part. `columns` has every selected table."""
    tables: dict[int, list[StepTable]] = defaultdict(list)
    for step_id, *fields in conn.execute(TABLES, [[step.id for step in steps]]).fetchall():
        tables[step_id].append(StepTable(*fields))
    chosen = []
    for step in steps:
        own = [table for table in tables[step.id] if table.relation in columns]
        if selection.columns:
            own = [table for table in own if columns[table.relation].intersection(table.columns)]
        rows = _picked_rows(conn, selection, layouts, columns, own) if selection.picks_rows else None
        if not own or (rows is not None and not rows):
            continue
        whole = rows is None and len(own) == len(tables[step.id])
        if whole and (not selection.columns or all(columns[t.relation].issuperset(t.columns) for t in own)):
            chosen.append(step)
        elif not own[0].can_split:
            raise UsageError(
                "This selects a part of a TRUNCATE or schema change that a reversal has since replaced. "
                "That can be taken back only whole: select it with --seq."
            )
        else:
            wanted = {relation: sorted(ids) if selection.columns else None for relation, ids in columns.items()}
            chosen.append(replace(step, selected=SavedSelection(wanted, rows)))
    return chosen


def _picked_rows(
    conn: Connection,
    selection: Selection,
    layouts: Mapping[int, Layout],
    columns: Mapping[int, frozenset[int]],
    tables: Collection[StepTable],
) -> Spool[str]:
    """The saved rows that pass --key and --where. A column's saved values count only if --column names it."""
    if any(columns[table.relation].intersection(table.retyped) for table in tables):
        raise UsageError("A column has one type for all its rows, so its change of type takes no --key or --where.")
    picked: Spool[str] = Spool()
    copies = conn.execute(COPIES, [[copy for table in tables for copy in table.copies]]).fetchall()
    for copy, relation, kind, ids, width, layout_id in copies:
        if layout_id is not None and (kind == "cells") == bool(selection.columns):
            test = _test(conn, selection, layouts[layout_id], ids, table_alias(layouts))
            query = sql.SQL(ROWS).format(relation=relation, width=width, copy=copy, test=test)
            picked.extend(literal(id for (id,) in page) for page in run_read_only(conn, query))
    return picked


def _test(conn: Connection, selection: Selection, layout: Layout, saved: list[int], alias: str) -> sql.Composed:
    cells = {layout.column_ids.index(id): sql.SQL("gmonk_cells[{}]").format(n) for n, id in enumerate(saved, 1)}
    key: Values = scalar(conn, KEY, Jsonb(selection.key), layout.id) if selection.key else {}
    tests = [
        sql.SQL("{} IS NOT DISTINCT FROM {}").format(cells.get(layout.names.index(name), sql.NULL), value)
        for name, value in key.items()
    ]
    if selection.where is not None:
        tests.append(row_test(conn, layout, cells, alias, selection.where))
    return sql.SQL(" AND ").join(tests)
