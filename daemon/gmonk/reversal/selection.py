"""Narrowing a run to what the operator has selected: some actions, tables, rows or columns.

What is not selected is from then on like anyone's later write, so the planner and its checks need know no more.
"""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from gmonk.database import Connection, fetch_pages, scalar
from gmonk.errors import GmonkError, UsageError
from gmonk.journal import actions as journal_actions
from gmonk.journal.actions import Action
from gmonk.journal.layouts import Layout
from gmonk.journal.reader import Journal
from gmonk.journal.spans import Span, arrays, without
from gmonk.reversal.model import Selection
from gmonk.reversal.saved_selection import selected_steps
from gmonk.reversal.selected_rows import SelectedChanges
from gmonk.reversal.selection_query import visits
from gmonk.reversal.worklist import Worklist

MOST_SPANS = 2_000_000  # the planner takes about 200 bytes for each
PAGE = 10_000  # positions

LAYOUTS = "SELECT ARRAY(SELECT id FROM gmonk.layout WHERE relation = ANY (%s::integer[]) ORDER BY id)"
SIBLINGS = """
SELECT ARRAY(SELECT DISTINCT other.relation FROM gmonk.layout own, gmonk.layout other
             WHERE other.ancestors && own.ancestors AND own.relation = ANY (%s::integer[]))"""
POSITIONS = """
SELECT x.* FROM unnest(%s::bigint[], %s::bigint[], %s::bigint[]) s (action, first, last), LATERAL (
    SELECT pos, relation, NULL::bigint FROM gmonk.change WHERE pos BETWEEN first AND last
    UNION ALL SELECT pos, NULL, ref FROM gmonk.event WHERE pos BETWEEN first AND last AND kind IN ('schema', 'unseen')
    OFFSET 0) x ORDER BY 1"""


def numbered(actions: Sequence[Action], selection: Selection) -> list[Action]:
    """The actions that --seq names. A range may reach past the run's last action, but must hold one."""
    for seqs in selection.seqs:
        if not any(action.seq in seqs for action in actions):
            journal_actions.numbered(actions, [seqs.start])  # it raises, saying which actions there are
    return [a for a in actions if not selection.seqs or any(a.seq in seqs for seqs in selection.seqs)]


def narrow(journal: Journal, selection: Selection, actions: Sequence[Action], worklist: Worklist) -> list[Action]:
    """Leave in the worklist only the selected tables, rows and columns. Returns the actions concerned."""
    conn = journal.conn
    if selection.columns and any(action.kind == "reversal" for action in actions):
        raise UsageError("A reversal cannot be taken back by --column. Take it back whole, then undo what you need.")
    relations = {r for table in selection.tables for r in scalar(conn, "SELECT gmonk.tables_named(%s)", table)}
    layouts = journal.layouts(scalar(conn, LAYOUTS, list(relations)))
    columns = _column_ids(selection, layouts.values())
    had_work = {span.action for relation in relations for span in worklist.spans.get(relation, ())}

    worklist.selected_relations = relations
    family = relations.union(scalar(conn, SIBLINGS, list(relations))) & worklist.spans.keys()
    if selection.picks_rows or selection.columns or family - relations:
        spans = {relation: worklist.spans[relation] for relation in family}
        chosen = SelectedChanges(visits(conn, selection, layouts, columns, spans))
        worklist.spans = _spans_of(chosen)
        worklist.columns = {relation: columns[relation] for relation in chosen.in_part}
    else:
        worklist.spans = {relation: spans for relation, spans in worklist.spans.items() if relation in relations}
    worklist.schema = selected_steps(conn, selection, layouts, columns, worklist.schema)
    worklist.uncaptured = [each for each in worklist.uncaptured if each.relation in (None, *relations)]
    if worklist.schema:
        worklist.selected = without(worklist.selected, array("q", _unselected_positions(conn, worklist)))

    concerned = {span.action for spans in worklist.spans.values() for span in spans}
    concerned |= {step.action for step in worklist.schema} | {each.action for each in worklist.uncaptured}
    return [a for a in actions if a.id in concerned or (a.id not in had_work and relations.intersection(a.relations))]


def _column_ids(selection: Selection, layouts: Collection[Layout]) -> dict[int, frozenset[int]]:
    """The selected columns of each table and partition. A name means the column that had it last."""
    known: dict[int, dict[str, int]] = defaultdict(dict)
    for layout in sorted(layouts, key=lambda layout: layout.id):
        known[layout.relation] |= zip(layout.names, layout.column_ids, strict=True)
    names = dict.fromkeys(name for ids in known.values() for name in ids)
    if missing := [name for name in selection.columns if name not in names]:
        raise UsageError(f"The journal has no column {missing[0]} of {selection.tables[0]}. It has: {', '.join(names)}")
    return {relation: frozenset(ids[n] for n in selection.columns if n in ids) for relation, ids in known.items()}


def _spans_of(chosen: SelectedChanges) -> dict[int, list[Span]]:
    spans: dict[int, list[Span]] = defaultdict(list)
    for count, (relation, span) in enumerate(chosen.spans()):
        if count == MOST_SPANS:
            raise GmonkError(
                f"The selection picks over {MOST_SPANS:,} rows that lie apart in the journal, which is more than gmonk "
                "plans at once. Undo it in parts, each with a narrower --where, such as a range of keys."
            )
        spans[relation].append(span)
    return dict(spans)


def _unselected_positions(conn: Connection, worklist: Worklist) -> Iterator[int]:
    steps = {step.id for step in worklist.schema}
    with conn.transaction():
        for page in fetch_pages(conn, POSITIONS, arrays(worklist.selected), PAGE):
            for pos, relation, step in page:
                spans = worklist.spans.get(relation, [])
                index = bisect_right(spans, pos, key=lambda span: span.first)
                if step not in steps and not (index and pos <= spans[index - 1].last):
                    yield pos
