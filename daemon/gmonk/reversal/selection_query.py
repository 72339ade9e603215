"""Asking the journal which of some changes a selection's key, condition and columns pick."""

from collections.abc import Callable, Iterator, Mapping

from psycopg import sql
from psycopg.types.json import Jsonb

from gmonk.database import Connection, scalar
from gmonk.journal.images import ABSENT
from gmonk.journal.layouts import Layout
from gmonk.journal.naming import Values
from gmonk.journal.row_conditions import row_test, run_read_only
from gmonk.journal.spans import Span, arrays, literal
from gmonk.kinds import MOVED_IN, MOVED_OUT
from gmonk.reversal.model import Selection
from gmonk.reversal.selected_rows import Visit

# The operator's condition is inside this query. Its names are prefixed, so that it cannot take one for a column.
CHANGES = """
SELECT gmonk_pos, gmonk_action, gmonk_relation, gmonk_statement, gmonk_kind::text, gmonk_key, gmonk_moved, gmonk_half,
       {found}, {arrived}, {columns}
FROM (SELECT pos, action, relation, statement, key, moved, CASE WHEN kind <> 'u' THEN ops END, layout, kind,
             gmonk.cells(coalesce(before, after)), gmonk.cells(after)
      FROM {source} OFFSET 0
) gmonk_change (gmonk_pos, gmonk_action, gmonk_relation, gmonk_statement, gmonk_key, gmonk_moved, gmonk_half,
                gmonk_layout, gmonk_kind, gmonk_old, gmonk_new)
OFFSET 0"""
# The fields of a Visit.
VISITS = """
SELECT n, total, row_number() OVER at_key = 1, pos, action, relation, kind, comes, leaves, statement, continues,
       found, arrived, columns
FROM (SELECT *, row_number() OVER in_order - 1 AS n, (SELECT count(*) FROM {source}) AS total,
             (half = {moved_in} AND lag(half) OVER in_order = {moved_out}) IS TRUE AS continues
      FROM ({changes}) c (pos, action, relation, statement, kind, key, moved, half, found, arrived, columns)
      WINDOW in_order AS (ORDER BY pos)) c,
LATERAL (VALUES (key, true, moved IS NULL AND half IS DISTINCT FROM {moved_out}), (moved, false, true)
        ) v (place, comes, leaves) WHERE comes OR moved IS NOT NULL
WINDOW at_key AS (PARTITION BY action, relation, place COLLATE "C" ORDER BY n, comes DESC)
ORDER BY action, relation, place COLLATE "C", n, comes DESC"""
SOURCE = """
unnest({}::integer[], {}::bigint[], {}::bigint[], {}::bigint[]) s (rel, action, first, last),
LATERAL (SELECT * FROM gmonk.change WHERE pos BETWEEN first AND last AND relation + 0 = rel OFFSET 0) c"""
KEY = "SELECT gmonk.typed_key(l, %s, partial => true) FROM gmonk.layout l WHERE id = %s"


def table_alias(layouts: Mapping[int, Layout]) -> str:
    """What a condition calls the table whose layouts these are, with those of its partitions: its latest name."""
    relations = {layout.relation for layout in layouts.values()}
    return layouts[max(id for id, each in layouts.items() if relations.isdisjoint(each.ancestors))].table_name


def visits(
    conn: Connection,
    selection: Selection,
    layouts: Mapping[int, Layout],
    columns: Mapping[int, frozenset[int]],
    spans: Mapping[int, list[Span]],
) -> Iterator[Visit]:
    """Test the changes in the spans. Each test is a CASE, with a branch for each layout."""
    relations = literal(relation for relation, own in spans.items() for _ in own)
    source = sql.SQL(SOURCE).format(relations, *arrays([span for own in spans.values() for span in own]))
    ids = conn.execute(sql.SQL("SELECT DISTINCT layout FROM {}").format(source))
    used = [layouts[id] for (id,) in ids if id in layouts]

    def by_layout(test: Callable[[Layout], sql.Composable], otherwise: bool | None) -> sql.Composed:
        branches = sql.SQL("").join(sql.SQL(" WHEN {} THEN {}").format(layout.id, test(layout)) for layout in used)
        return sql.SQL("CASE gmonk_layout WHEN 0 THEN NULL{} ELSE {}::boolean END").format(branches, otherwise)

    def cell(index: int, image: str = "gmonk_old") -> sql.Composable:
        return sql.SQL("{}[{}]").format(sql.Identifier(image), index + 1)

    def has_key(layout: Layout, after: bool) -> sql.Composable:
        wanted: Values = scalar(conn, KEY, Jsonb(selection.key), layout.id) if selection.key else {}
        tests = [sql.SQL("{}").format(bool(wanted) or not after)]
        for name, value in wanted.items():
            old, new = cell(layout.names.index(name)), cell(layout.names.index(name), "gmonk_new")
            own = sql.SQL("CASE {0} WHEN {1} THEN {2} ELSE {0} END").format(new, ABSENT, old) if after else old
            tests.append(sql.SQL("gmonk.value({}) IS NOT DISTINCT FROM {}").format(own, value))
        return sql.SQL(" AND ").join(tests)

    def passes(layout: Layout) -> sql.Composable:
        if selection.where is None:
            return sql.SQL("true")
        cells = {index: sql.SQL("gmonk.value({})").format(cell(index)) for index in range(len(layout.names))}
        return row_test(conn, layout, cells, table_alias(layouts), selection.where)

    def changed(layout: Layout) -> sql.Composable:
        def any_of(selected: bool) -> sql.Composed:
            places = (i for i, id in enumerate(layout.column_ids) if (id in columns[layout.relation]) == selected)
            tests = (sql.SQL(" OR {} IS DISTINCT FROM {}").format(cell(i, "gmonk_new"), ABSENT) for i in places)
            return sql.SQL("false") + sql.SQL("").join(tests)

        return sql.SQL("CASE WHEN gmonk_kind = 'u' AND ({}) THEN NOT ({}) END").format(any_of(True), any_of(False))

    def arrives(layout: Layout) -> sql.Composable:
        moves = sql.SQL("(gmonk_moved IS NOT NULL OR gmonk_half = {}) IS TRUE").format(MOVED_IN.value)
        return sql.SQL("{} AND {}").format(moves, has_key(layout, after=True))

    changes = sql.SQL(CHANGES).format(
        found=by_layout(
            lambda layout: sql.SQL("{} AND {}").format(has_key(layout, after=False), passes(layout)), False
        ),
        arrived=by_layout(arrives, False) if selection.where is None else False,
        columns=by_layout(changed, None) if selection.columns else True,
        source=source,
    )
    query = sql.SQL(VISITS).format(changes=changes, source=source, moved_in=MOVED_IN.value, moved_out=MOVED_OUT.value)
    return (Visit._make(row) for page in run_read_only(conn, query) for row in page)
