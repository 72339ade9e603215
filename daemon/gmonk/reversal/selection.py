"""Narrowing a run to what the operator has selected: some actions, tables, rows or columns.

What is not selected is from then on like anyone's later write, so the planner and its checks need know no more.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from gmonk.database import Connection, scalar
from gmonk.errors import UsageError
from gmonk.journal import actions as journal_actions
from gmonk.journal.actions import Action
from gmonk.journal.layouts import Layout
from gmonk.journal.reader import Journal
from gmonk.journal.spans import Span, arrays, without
from gmonk.kinds import DELETE, INSERT, MOVED_IN, MOVED_OUT
from gmonk.reversal.model import Selection
from gmonk.reversal.saved_selection import selected_steps
from gmonk.reversal.selection_query import TestedChange, tested_changes
from gmonk.reversal.worklist import Worklist

LAYOUTS = "SELECT ARRAY(SELECT id FROM gmonk.layout WHERE relation = ANY (%s::integer[]) ORDER BY id)"
SIBLINGS = """
SELECT ARRAY(SELECT DISTINCT other.relation FROM gmonk.layout own, gmonk.layout other
             WHERE other.ancestors && own.ancestors AND own.relation = ANY (%s::integer[]))"""
POSITIONS = """
SELECT x.* FROM unnest(%s::bigint[], %s::bigint[], %s::bigint[]) s (action, first, last), LATERAL (
    SELECT pos, relation, NULL::bigint FROM gmonk.change WHERE pos BETWEEN first AND last
    UNION ALL SELECT pos, NULL, ref FROM gmonk.event WHERE pos BETWEEN first AND last AND kind IN ('schema', 'unseen')
    OFFSET 0) x ORDER BY 1"""

Place = tuple[int, int, str]  # an action, a table and a key


class Arrival(NamedTuple):
    """A row that a change has left at a key."""

    first: int  # the position of the action's first change to it
    moved_by: int | None  # the statement, if it came from another key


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
        chosen = list(_chosen(tested_changes(conn, selection, layouts, columns, spans)))
        worklist.spans = _spans_of(chosen)
        worklist.columns = {each.relation: columns[each.relation] for each in chosen if not each.columns}
    else:
        worklist.spans = {relation: spans for relation, spans in worklist.spans.items() if relation in relations}
    worklist.schema = selected_steps(conn, selection, layouts, columns, worklist.schema)
    worklist.uncaptured = [each for each in worklist.uncaptured if each.relation in (None, *relations)]
    if worklist.schema:
        worklist.selected = without(worklist.selected, list(_unselected_positions(conn, worklist)))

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


def _chosen(changes: Sequence[TestedChange]) -> Iterator[TestedChange]:
    """All of an action's changes to a row go together, whatever keys and partitions the row passed through."""
    firsts = list(_first_changes(changes))
    pairs = zip(changes, firsts, strict=True)
    selected = {first for change, first in pairs if change.arrived or (change.found and first == change.pos)}
    return (c for c, first in zip(changes, firsts, strict=True) if first in selected and c.columns is not None)


def _first_changes(changes: Iterable[TestedChange]) -> Iterator[int]:
    """For each change, the position of its action's first change to the same row.

    A deferrable key, or the image of a row with no key, can be that of several rows at once. So `SET id = id + 1` moves
    row 1 to 2, and then finds at 2 another row than the one that it has just put there.
    """
    arrivals: dict[Place, list[Arrival]] = {}
    taken: Counter[Place] = Counter()  # how many of a place's arrivals have been changed again
    deleted: dict[Place, int] = {}
    leaving = 0
    for change in changes:
        place, first = (change.action, change.relation, change.key), change.pos
        if change.half == MOVED_IN and leaving:
            first = leaving
        elif change.kind == INSERT:
            first = deleted.pop(place, first)
        elif taken[place] < len(arrivals.get(place, ())):
            oldest = arrivals[place][taken[place]]
            if oldest.moved_by is None or oldest.moved_by != change.statement:
                first = oldest.first
                taken[place] += 1
        leaving = first if change.half == MOVED_OUT else 0
        if change.kind != DELETE:
            arrival = Arrival(first, None if change.moved is None else change.statement)
            arrivals.setdefault(place if change.moved is None else (*place[:2], change.moved), []).append(arrival)
        elif not leaving:
            deleted[place] = first
        yield first


def _spans_of(changes: Iterable[TestedChange]) -> dict[int, list[Span]]:
    spans: dict[int, list[Span]] = defaultdict(list)
    for change in changes:
        own = spans[change.relation]
        if own and (own[-1].last + 1, own[-1].action) == (change.pos, change.action):
            own[-1] = Span(own[-1].first, change.pos, change.action)
        else:
            own.append(Span(change.pos, change.pos, change.action))
    return dict(spans)


def _unselected_positions(conn: Connection, worklist: Worklist) -> Iterator[int]:
    steps = {step.id for step in worklist.schema}
    for pos, relation, step in conn.execute(POSITIONS, arrays(worklist.selected), binary=True):
        spans = worklist.spans.get(relation, [])
        index = bisect_right(spans, pos, key=lambda span: span.first)
        if step not in steps and not (index and pos <= spans[index - 1].last):
            yield pos
