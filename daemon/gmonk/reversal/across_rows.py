"""Finding the conflicts that involve more than one row: replaced tables, vetoing triggers, lost large objects."""

from collections.abc import Iterator, Mapping, Set

from gmonk.analysis import Firing, attached_to
from gmonk.database import scalar
from gmonk.journal import actions
from gmonk.journal.actions import describe_writers
from gmonk.journal.images import ABSENT
from gmonk.journal.reader import Journal
from gmonk.journal.spans import Span, arrays, literal, multirange
from gmonk.kinds import DELETE, UPDATE, WRITE_KINDS
from gmonk.ops import ConflictKind
from gmonk.reversal.conflicts import Obstacle, itemised, worst
from gmonk.reversal.model import ConflictEntry, Status
from gmonk.sqlparse.expression import WHOLE_ROW

# A table that is still there, while another has taken a name that it had between two positions, and is to keep it.
REPLACED = """
SELECT r.id, x.since, x.until, format('%%I.%%I', l.schema_name, l.table_name), r.relid::text
FROM gmonk.relation r, LATERAL (
    SELECT ref, pos AS since, lead(pos, 1, 1::bigint << 62) OVER (ORDER BY pos) AS until FROM gmonk.event
    WHERE kind = 'layout' AND relation = r.id) x
JOIN gmonk.layout l ON l.id = x.ref
JOIN pg_namespace n ON n.nspname = l.schema_name JOIN pg_class c ON (relname, relnamespace) = (l.table_name, n.oid)
WHERE r.id = ANY (%s::integer[]) AND relkind IN ('r', 'p') AND c.oid <> r.relid::oid
  AND c.oid <> ALL (gmonk.renamed_tables(%s::bigint[]))"""
HAS_TRIGGERS = """
SELECT EXISTS (SELECT FROM gmonk.event WHERE kind = 'definition' AND detail #> '{body,triggers}' <> '[]')
    OR EXISTS (SELECT FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
               WHERE NOT tgisinternal AND NOT gmonk.is_own_schema(pronamespace))"""
LAST_WRITE = """
SELECT max(pos) FROM gmonk.standing_changes(%s, %s, %s::int8multirange) WHERE kind = ANY (%s::"char"[])
   AND pos BETWEEN %s AND %s AND negated IS NOT TRUE"""
_OWN_CHANGES = """
unnest(%s::bigint[], %s::bigint[], %s::bigint[]) s (action, first, last),
LATERAL (SELECT * FROM gmonk.change WHERE pos BETWEEN first AND last AND relation + 0 = %s OFFSET 0) c
JOIN gmonk.layout l ON l.id = c.layout"""
ALTERING = f"""
SELECT action, min(pos) FROM {_OWN_CHANGES}
WHERE kind IN ('i', 'd') OR kind = 'u' AND EXISTS (
    SELECT FROM unnest(l.names, gmonk.cells(after)) u (name, cell)
    WHERE (name = ANY (%s::text[])) IS NOT FALSE AND name IS NOT NULL AND cell IS DISTINCT FROM '{ABSENT}')
GROUP BY action"""
LARGE_OBJECT_COLUMNS = """
SELECT r.id, name, column_id, type_oid IN (SELECT oid::bigint FROM pg_type WHERE typname = 'lo')
FROM gmonk.relation r JOIN gmonk.layout l ON l.id = r.layout,
     unnest(l.names, l.column_ids, l.types, l.type_oids) u (name, column_id, type, type_oid)
WHERE r.id = ANY (%s::integer[]) AND type = 'oid'"""
LOST_OBJECTS = f"""
SELECT action, array_agg(object ORDER BY object) FROM {_OWN_CHANGES}, array_position(l.column_ids, %s) n,
     LATERAL (SELECT (gmonk.cells(before))[n], (gmonk.cells(after))[n]) v (object, replacement)
WHERE object ~ '^[1-9][0-9]*$' AND replacement IS DISTINCT FROM '{ABSENT}'
  AND NOT EXISTS (SELECT FROM pg_largeobject_metadata WHERE oid::text = object)
  AND (%s OR EXISTS (SELECT FROM gmonk.action a JOIN gmonk.statement t ON t.id = ANY (a.statements)
                     WHERE a.id = action AND t.text ILIKE '%%lo\\_unlink%%'))
GROUP BY action"""

Spans = Mapping[int, list[Span]]
Found = Iterator[tuple[int, Obstacle]]


def obstacles(
    journal: Journal, spans: Spans, going: Set[int], by_value: bool, schema_changes: list[int]
) -> dict[int, Obstacle]:
    """Find the obstacles of the actions that are `going` to be undone with their `schema_changes`, given that all
    others stay.
    """
    own = {relation: kept for relation, each in spans.items() if (kept := [s for s in each if s.action in going])}
    if not own:
        return {}
    found = [*_lost_large_objects(journal, own)]
    if not by_value:
        found += [*_replaced_tables(journal, own, schema_changes), *_vetoing_triggers(journal, own, going)]
    return worst(found)


def _replaced_tables(journal: Journal, spans: Spans, schema_changes: list[int]) -> Found:
    replaced = journal.conn.execute(REPLACED, [literal(spans), schema_changes]).fetchall()
    for relation, since, until, name, now in replaced:
        why = f"Another table has since taken the name {name}, perhaps with copies of its rows. It is now {now}"
        for action in {span.action for span in spans[relation] if since <= span.last and span.first < until}:
            yield action, Obstacle(Status.DRIFT, why, ConflictKind.READ)


def _vetoing_triggers(journal: Journal, spans: Spans, going: Set[int]) -> Found:
    """A trigger that let a later write pass might have raised without the action's rows."""
    if not scalar(journal.conn, HAS_TRIGGERS):
        return
    first, undone = min(own[0].first for own in spans.values()), None
    for written, kinds, since, until, firing in _raising_triggers(journal, first):
        for relation, columns in _watched(journal, firing, written, spans, since):
            undone = undone or multirange(Span(a.id, a.last_pos, a.id) for a in actions.by_id(journal.conn, going))
            last = scalar(journal.conn, LAST_WRITE, written, first, undone, list(kinds), since, until)
            if last is None:
                break
            table, writer = journal.timeline.definitions.timelines[written][-1], describe_writers(journal.conn, {last})
            why = (
                f"{table.schema}.{table.table} was written by {writer[last]}: its trigger {firing.name} let that pass, "
                "and might have raised without the action"
            )
            for action, pos in journal.conn.execute(ALTERING, [*arrays(spans[relation]), relation, columns]).fetchall():
                if pos < last:
                    yield action, Obstacle(Status.DRIFT, why, ConflictKind.READ)


def _raising_triggers(journal: Journal, first: int) -> Iterator[tuple[int, str, int, int, Firing]]:
    """Each with its table, the kind of change that fires it, and the positions between which it was so defined."""
    definitions = journal.timeline.definitions
    for relation in definitions.with_triggers():
        for since, until in definitions.periods(first, relation):
            for kind in WRITE_KINDS:
                firings = attached_to(journal.timeline.code(since), relation).firings(kind)
                yield from ((relation, kind, since, until, f) for f in firings if f.vetoes or f.is_raising_constraint)


def _watched(
    journal: Journal, firing: Firing, written: int, spans: Spans, pos: int
) -> Iterator[tuple[int, list[str] | None]]:
    """The selected tables that the trigger's verdict may depend on, each with the columns, or None for all."""
    code = journal.timeline.code(pos)
    for relation in spans:
        if firing.is_raising_constraint and relation == written:
            yield relation, None
        elif (table := code.table(relation)) and code.reads_of(table, firing.vetoes):
            columns = code.columns_read(table, firing.vetoes)
            yield relation, None if WHOLE_ROW in columns else sorted(columns)


def _lost_large_objects(journal: Journal, spans: Spans) -> Found:
    """Large objects are not journaled, so a reference to one that has been unlinked would come back empty."""
    for relation, name, column, is_reference in journal.conn.execute(LARGE_OBJECT_COLUMNS, [literal(spans)]).fetchall():
        code = journal.timeline.code(spans[relation][0].first)
        firings = (firing for kind in (UPDATE, DELETE) for firing in attached_to(code, relation).firings(kind))
        is_reference = is_reference or any(name in firing.unlinks for firing in firings)
        table = journal.timeline.definitions.timelines[relation][-1]
        params = [*arrays(spans[relation]), relation, column, is_reference]
        for action, objects in journal.conn.execute(LOST_OBJECTS, params).fetchall():
            why = (
                f"{table.schema}.{table.table}.{name} would refer to the large object {objects[0]}, which is gone. "
                "gmonk does not journal large objects: restore it from a backup, and run the undo again"
            )
            lost = ConflictEntry(
                f"{table.schema}.{table.table}", {}, name, ConflictKind.CONSTRAINT, "the large object is gone"
            )
            yield action, itemised(Status.BLOCKED, why, (lost._replace(before=object) for object in objects))
