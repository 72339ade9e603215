"""Listing what the selected actions consist of: spans of row changes by table, and the schema changes."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gmonk.database import Connection
from gmonk.journal.actions import Action
from gmonk.journal.foreign_keys import foreign_keys, neighbours
from gmonk.journal.naming import table_name
from gmonk.journal.spans import Span, arrays, literal, without
from gmonk.reversal.conflicts import Obstacle
from gmonk.reversal.model import Status
from gmonk.reversal.table import TableWork
from gmonk.spool import Spool

EVENTS = """
SELECT pos, kind, relation, ref, detail FROM gmonk.event
WHERE pos >= %s AND (kind IN ('schema', 'uncaptured') OR detail ? 'adopted') ORDER BY pos"""
# Broken capture is a gap already, before `install` has recorded it. A gap that retention made lists the actions
# that it touches, and the transactions, which may have been adopted since.
GAPS = """
SELECT pos, at, relation, detail ->> 'reason',
       (detail -> 'actions') || CASE WHEN detail -> 'xids' = '[]' THEN '[]' ELSE to_jsonb(ARRAY(
           SELECT id FROM gmonk.action WHERE id BETWEEN %(first)s AND pos
           AND xid IN (SELECT jsonb_array_elements(detail -> 'xids')::bigint))) END
FROM gmonk.event WHERE kind = 'gap' AND pos >= %(first)s
UNION ALL SELECT pos + 1, now(), NULL, fault, NULL
FROM gmonk.state, gmonk.capture_fault() fault WHERE fault IS NOT NULL ORDER BY 1"""
# What partial undos have left of schema changes. Those of one change are undone after it, the oldest first.
REMAINDERS = """
SELECT id, ARRAY[split_from, origin] FROM gmonk.schema_change WHERE split_from IS NOT NULL ORDER BY id DESC"""
STAND_INS = "SELECT pos, owner, relation FROM gmonk.change WHERE owner = ANY (%s::bigint[]) AND undoes IS NULL"
# A repair belongs together, so once a later reversal has touched an action, none of its repair can be reversed.
SUPERSEDED = """
SELECT c.pos FROM gmonk.reversal v JOIN gmonk.change c ON c.pos BETWEEN %s AND %s
WHERE v.run_id = %s AND v.command = 'rrr'
  AND EXISTS (SELECT FROM gmonk.reversed_action WHERE action = c.owner AND reversal > v.id)"""
BY_TABLE = """
SELECT relation, min(pos), max(pos), action
FROM unnest(%s::bigint[], %s::bigint[], %s::bigint[]) s (action, first, last),
LATERAL (SELECT pos, relation FROM gmonk.change WHERE pos BETWEEN first AND last OFFSET 0) c
GROUP BY action, first, relation"""


@dataclass(frozen=True)
class SchemaStep:
    pos: int
    action: int
    id: int
    op: str
    selected: "SavedSelection | None" = field(default=None, compare=False)  # None for all of it


class SavedSelection(NamedTuple):
    """The selected part of a schema change."""

    columns: dict[int, list[int] | None]  # by table: the ids of its selected columns, or None for all
    rows: Spool[str] | None  # array literals of the ids that gmonk.saved_row_id gives


class LeftOut(NamedTuple):
    """An action's writes to one table, which cannot be undone. The table is None where it is not known."""

    action: int
    relation: int | None
    obstacle: Obstacle


@dataclass
class Worklist:
    spans: dict[int, list[Span]] = field(default_factory=dict)  # by table, in the order first written
    schema: list[SchemaStep] = field(default_factory=list)  # oldest first
    uncaptured: list[LeftOut] = field(default_factory=list)
    selected: list[Span] = field(default_factory=list)  # every position that is to be undone, of events too
    selected_relations: set[int] | None = None  # None unless the operator named tables
    columns: dict[int, frozenset[int]] = field(default_factory=dict)  # by table, where only these ids are to be undone

    def leave_out(self, relation: int, actions: Collection[int]) -> None:
        self.spans[relation] = [span for span in self.spans[relation] if span.action not in actions]
        if not self.spans[relation]:
            del self.spans[relation]

    def between(self, after: int, before: int, staying: set[int]) -> dict[int, list[Span]]:
        found = {
            relation: [span for span in spans if after < span.first < before and span.action not in staying]
            for relation, spans in self.spans.items()
        }
        return {relation: spans for relation, spans in found.items() if spans}


def split_at_ddl(conn: Connection, actions: Sequence[Action]) -> Worklist:
    """List the actions' row changes that are not undone yet, their schema changes, and what was not captured."""
    worklist = Worklist(selected=[Span(action.id, action.last_pos, action.id) for action in actions])
    writes = [action for action in actions if action.kind != "effect"]
    if not writes:
        return worklist
    ids, by_id = [action.id for action in writes], {action.id: action for action in writes}
    holes, remainders = [], conn.execute(REMAINDERS).fetchall()
    for pos, kind, relation, ref, detail in conn.execute(EVENTS, [ids[0]]).fetchall():
        action = writes[bisect_right(ids, pos) - 1]
        if pos > action.last_pos:
            continue
        if kind == "schema" and ref is not None:
            pieces = [*(id for id, of in remainders if ref in of), ref]
            worklist.schema += (SchemaStep(pos, action.id, id, detail.get("op", "ddl")) for id in pieces)
            holes.append(pos)
        else:
            where = f" to {table_name(conn, relation)}" if relation else ""
            why = f"its write{where} was not captured: {detail.get('reason', 'gmonk could not record it')}"
            worklist.uncaptured.append(LeftOut(action.id, relation, Obstacle(Status.BLOCKED, why)))
    for action in writes:
        if action.kind == "reversal":
            holes += [pos for (pos,) in conn.execute(SUPERSEDED, [action.id, action.last_pos, action.run])]

    spans: dict[int, list[Span]] = defaultdict(list)
    mixed = []
    altering = {step.action for step in worklist.schema}
    for span in without((Span(a.first_pos, a.last_pos, a.id) for a in writes if not a.undone), sorted(holes)):
        relations = by_id[span.action].relations
        if len(relations) == 1 and span.action not in altering:  # or it might hold no change at all
            spans[relations[0]].append(span)
        else:
            mixed.append(span)
    for relation, *fields in conn.execute(BY_TABLE, arrays(mixed)) if mixed else ():
        spans[relation].append(Span(*fields))
    for pos, owner, relation in conn.execute(STAND_INS, [literal(a.id for a in writes if not a.undone)]):
        spans[relation].append(Span(pos, pos, owner))
    for own in spans.values():
        own.sort()
    worklist.spans = dict(sorted(spans.items(), key=lambda item: item[1][0]))
    return worklist


def unknowable(
    conn: Connection, worklist: Worklist, actions: Sequence[Action], partial: bool
) -> tuple[dict[int, Obstacle], dict[int, Obstacle]]:
    """The actions that are blocked because the journal lacks something, and those of which only a part is.

    With `partial`, a table that lacks history is left out of the worklist, so that its action's other tables can go.
    """
    ids = [action.id for action in actions if action.kind != "effect"]
    uncaptured = {each.action: each.obstacle for each in worklist.uncaptured}
    gaps = behind_gaps(conn, worklist, ids[0], ids) if ids else {}
    if not partial:
        return uncaptured | gaps, {}
    for relation, spans in list(worklist.spans.items()) if gaps else ():
        worklist.leave_out(relation, behind_gaps(conn, Worklist({relation: spans}), ids[0]))
    altering = {step.action for step in worklist.schema}
    remaining = behind_gaps(conn, worklist, ids[0], list(altering)) if gaps else {}
    return remaining, uncaptured | gaps


def behind_gaps(conn: Connection, worklist: Worklist, first: int, also: Sequence[int] = ()) -> dict[int, Obstacle]:
    """The actions whose later writes cannot be known. `also` are selected too, though no part of them may be left."""
    blocked: dict[int, Obstacle] = {}
    for pos, at, relation, reason, listed in conn.execute(GAPS, {"first": first}).fetchall():
        if listed is not None:
            hit = {*also, *(span.action for spans in worklist.spans.values() for span in spans)}.intersection(listed)
        elif relation is None:
            hit = {s.action for spans in worklist.spans.values() for s in spans if s.first < pos}
            hit |= {step.action for step in worklist.schema if step.pos < pos}
        else:
            hit = {span.action for span in worklist.spans.get(relation, ()) if span.first < pos}
        if hit:
            where = f" for {table_name(conn, relation)}" if relation else ""
            why = f"the journal has a gap{where}, recorded at {at:%Y-%m-%d %H:%M:%S} UTC: {reason}"
            blocked |= dict.fromkeys(hit, Obstacle(Status.BLOCKED, f"{why}. Later writes cannot be ruled out"))
    return blocked


def behind_rewritten_keys(tables: Iterable[TableWork]) -> dict[int, Obstacle]:
    """The actions whose rows cannot be found again. Whatever has their old key may be another row."""
    blocked: dict[int, Obstacle] = {}
    for table in tables:
        frame = table.frame
        for unseen in frame.unseen:
            if not unseen.gone_only and (columns := set(frame.identity).intersection(unseen.columns or ())):
                name = f"{frame.layout.name}.{frame.layout.names[min(columns)]}"
                why = f"{name} tells its rows apart, and a change of type has since rewritten it"
                blocked |= {s.action: Obstacle(Status.BLOCKED, why) for s in table.spans if s.first < unseen.pos}
    return blocked


def virtual_tables(conn: Connection, worklist: Worklist, altered: Mapping[SchemaStep, list[int]]) -> set[int]:
    """The tables that a preview cannot check against the live rows, because a schema change would alter them first.

    A foreign key is checked at both ends or at neither, so their neighbours count too.
    """
    linked = neighbours(foreign_keys(conn) if worklist.spans else ())
    virtual = {
        relation
        for step, relations in altered.items()
        for relation in set(relations).union(*(linked[r] for r in relations)) & worklist.spans.keys()
        if worklist.spans[relation][0].first < step.pos
    }
    fresh = virtual
    while fresh := {other for relation in fresh for other in linked[relation] if other in worklist.spans} - virtual:
        virtual |= fresh
    return virtual
