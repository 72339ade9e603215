"""Cutting the selected actions into what is undone in one go: stretches of row changes, and schema changes."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from gmonk.database import Connection
from gmonk.reversal.model import Action, Status
from gmonk.reversal.rows import Obstacle, table_name
from gmonk.reversal.spans import Span, arrays, literal, without

EVENTS = "SELECT pos, kind, relation, ref, detail FROM gmonk.event WHERE pos >= %s AND kind IN ('schema', 'uncaptured') ORDER BY pos"
GAPS = "SELECT pos, at, relation, detail FROM gmonk.event WHERE kind = 'gap' AND pos >= %s ORDER BY pos"
STAND_INS = "SELECT pos, owner, relation FROM gmonk.change WHERE owner = ANY (%s::bigint[]) AND undoes IS NULL"
# A repair belongs together, so once a later reversal has touched an action, none of its repair can be reversed.
SUPERSEDED = """
SELECT c.pos FROM gmonk.reversal v JOIN gmonk.change c ON c.pos BETWEEN %s AND %s
WHERE v.run_id = %s AND v.command = 'rrr' AND EXISTS (SELECT FROM gmonk.mark WHERE action = c.owner AND reversal > v.id)"""
BY_TABLE = """
SELECT relation, min(pos), max(pos), action FROM unnest(%s::bigint[], %s::bigint[], %s::bigint[]) s (action, first, last),
LATERAL (SELECT pos, relation FROM gmonk.change WHERE pos BETWEEN first AND last OFFSET 0) c GROUP BY action, first, relation"""


@dataclass(frozen=True)
class SchemaStep:
    pos: int
    action: int
    id: int
    op: str


@dataclass
class Parts:
    spans: dict[int, list[Span]] = field(default_factory=dict)  # by table, in the order first written
    schema: list[SchemaStep] = field(default_factory=list)  # oldest first
    blocked: dict[int, Obstacle] = field(default_factory=dict)

    def between(self, after: int, before: int, staying: set[int]) -> dict[int, list[Span]]:
        found = {
            relation: [span for span in spans if after < span.first < before and span.action not in staying]
            for relation, spans in self.spans.items()
        }
        return {relation: spans for relation, spans in found.items() if spans}


def cut(conn: Connection, actions: Sequence[Action]) -> Parts:
    parts = Parts()
    writes = [action for action in actions if action.kind != "effect"]
    if not writes:
        return parts
    ids, by_id = [action.id for action in writes], {action.id: action for action in writes}
    holes = []
    for pos, kind, relation, ref, detail in conn.execute(EVENTS, [ids[0]]).fetchall():
        action = writes[bisect_right(ids, pos) - 1]
        if pos > action.last_pos:
            continue
        if kind == "schema" and ref is not None:
            parts.schema.append(SchemaStep(pos, action.id, ref, detail.get("op", "ddl")))
            holes.append(pos)
        else:
            where = f" to {table_name(conn, relation)}" if relation else ""
            why = f"its write{where} was not captured: {detail.get('reason', 'gmonk could not record it')}"
            parts.blocked[action.id] = Obstacle(Status.BLOCKED, why)
    for action in writes:
        if action.kind == "reversal":
            holes += [pos for (pos,) in conn.execute(SUPERSEDED, [action.id, action.last_pos, action.run])]

    spans: dict[int, list[Span]] = defaultdict(list)
    mixed = []
    for span in without((Span(a.id + 1, a.last_pos, a.id) for a in writes), sorted(holes)):
        relations = by_id[span.action].relations
        if len(relations) == 1:
            spans[relations[0]].append(span)
        else:
            mixed.append(span)
    for relation, *fields in conn.execute(BY_TABLE, arrays(mixed)) if mixed else ():
        spans[relation].append(Span(*fields))
    for pos, owner, relation in conn.execute(STAND_INS, [literal(ids)]):
        spans[relation].append(Span(pos, pos, owner))
    for own in spans.values():
        own.sort()
    parts.spans = dict(sorted(spans.items(), key=lambda item: item[1][0]))
    parts.blocked |= behind_gaps(conn, parts, ids[0])
    return parts


def behind_gaps(conn: Connection, parts: Parts, first: int) -> dict[int, Obstacle]:
    """The actions whose later writes cannot be known."""
    blocked = {}
    for pos, at, relation, detail in conn.execute(GAPS, [first]).fetchall():
        if relation is None:
            hit = {s.action for spans in parts.spans.values() for s in spans if s.first < pos}
            hit |= {step.action for step in parts.schema if step.pos < pos}
        else:
            hit = {span.action for span in parts.spans.get(relation, ()) if span.first < pos}
        hit = {action for action in hit if action <= detail.get("through", pos)} & set(detail.get("actions", hit))
        if hit:
            where = f" for {table_name(conn, relation)}" if relation else ""
            why = f"the journal has a gap{where}, recorded at {at:%Y-%m-%d %H:%M:%S} UTC: {detail.get('reason')}"
            blocked |= dict.fromkeys(hit, Obstacle(Status.BLOCKED, f"{why}. Later writes cannot be ruled out"))
    return blocked
