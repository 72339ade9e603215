"""Finding later writes that used a function, view or trigger which a selected action had defined.

Taking the definition back leaves what those writes made of it.
"""

from collections.abc import Iterator, Sequence

from gmonk.analysis import Code, attached_to
from gmonk.analysis.definitions import Function, Relation
from gmonk.database import scalar
from gmonk.journal.actions import Action, describe_writers
from gmonk.journal.layouts import Layout
from gmonk.journal.reader import Journal
from gmonk.journal.spans import Span, literal, multirange
from gmonk.journal.statements import Statement
from gmonk.kinds import INSERT, WRITE_KINDS
from gmonk.ops import ConflictKind
from gmonk.reversal.conflicts import Obstacle
from gmonk.reversal.model import Status

# A statement's definitions are journaled just ahead of it, and so may precede its action's first position.
# Renaming a table or a column changes the text of a view, but not what it means.
DEFINED = """
SELECT a.id, min(e.pos) FILTER (WHERE e.kind = 'definition'), array_agg(e.ref) FILTER (WHERE e.kind = 'definition'),
       bool_or(e.kind = 'layout')
FROM gmonk.action a JOIN gmonk.event e ON e.at = a.committed_at AND e.pos <= a.last_pos
WHERE a.id IN (SELECT unnest(%s::bigint[])) AND e.kind IN ('definition', 'layout')
  AND e.pos > coalesce((SELECT last_pos FROM gmonk.action WHERE id < a.id ORDER BY id DESC LIMIT 1), 0)
GROUP BY a.id HAVING bool_or(e.kind = 'definition')"""
NAMING = """
SELECT s.id FROM gmonk.statement s JOIN gmonk.statement t ON t.id = s.source
WHERE s.id > %s AND s.kind IN ('i', 'u', 'd')
  AND EXISTS (SELECT FROM unnest(%s::text[]) name WHERE strpos(lower(concat(t.text, s.stack)), name) > 0)"""
STANDING = """
SELECT min(pos) FROM unnest(%s::integer[]) r, gmonk.standing_changes(r, %s, %s::int8multirange)
WHERE negated IS NOT TRUE AND (kind = ANY (%s::"char"[]) OR statement = ANY (%s::bigint[]))"""


def obstacles(journal: Journal, selected: Sequence[Action]) -> Iterator[tuple[int, Obstacle]]:
    """For writes other than those of the selected actions."""
    conn, by_id = journal.conn, {action.id: action for action in selected if action.kind == "write"}
    for id, first, refs, alters_tables in conn.execute(DEFINED, [literal(by_id)]).fetchall():
        last, undone = by_id[id].last_pos, multirange(Span(a.id, a.last_pos, a.id) for a in selected)
        for what, relations, kinds, statements in _uses(journal, first, last, refs, alters_tables):
            if pos := scalar(conn, STANDING, relations, last, undone, list(kinds), statements):
                writer = describe_writers(conn, {pos})[pos]
                why = f"It changed {what}, and {writer} might not have done the same without that"
                yield id, Obstacle(Status.DRIFT, why, ConflictKind.READ)


def _uses(
    journal: Journal, first: int, last: int, refs: list[int], alters_tables: bool
) -> Iterator[tuple[str, list[int], str, list[int]]]:
    """Each thing redefined, with the tables whose changes used it: those of some kinds, or of some statements."""
    definitions = journal.timeline.definitions
    before, after = journal.timeline.code(first), journal.timeline.code(last + 1)
    replaces_function = any(ref < 0 and definitions.body(ref, first) for ref in refs)
    for relation in definitions.with_triggers():
        table = after.table(relation) if before.table(relation) else None
        if table and (replaces_function or any(each.relid in refs for each in (table, *after.above(table)))):
            layout = journal.layouts([table.layout])[table.layout]
            if kinds := "".join(kind for kind in WRITE_KINDS if _differ(before, after, layout, kind)):
                yield f"the triggers of {layout.name}", [relation], kinds, []
    for ref in set(refs):
        old, new = definitions.body(ref, first), definitions.body(ref, last + 1)
        if new is None or new.meaning is None or (old and (old.meaning == new.meaning or (ref > 0 and alters_tables))):
            continue
        names = _leading_to(new.name, list(definitions.bodies(last + 1)))
        found = journal.statements([id for (id,) in journal.conn.execute(NAMING, [last, names])])
        using = [statement for statement in found.values() if _names(statement, new.name)]
        named = {statement.target.relation for statement in using if statement.target}
        relations = named.union(*map(definitions.descendants, named))
        if using:
            yield f"{new.schema}.{new.name}", list(relations), "", [statement.id for statement in using]
        if old and (callers := scalar(journal.conn, "SELECT ARRAY(SELECT gmonk.default_callers(%s))", names)):
            yield f"{new.schema}.{new.name}, which a column default calls", callers, INSERT, []


def _leading_to(name: str, bodies: list[Function | Relation]) -> list[str]:
    """The name, and those of the functions and views that may use it, however indirectly."""
    names = [name.lower()]
    for known in names:
        names += {body.name.lower() for body in bodies if known in (body.meaning or "").lower()}.difference(names)
    return names


def _names(statement: Statement, name: str) -> bool:
    return any(caller.name == name for caller in statement.origin.callers) or any(
        read.table == name for read in statement.shape.reads
    )


def _differ(before: Code, after: Code, layout: Layout, kind: str) -> bool:
    """Whether the triggers alter rows in another way, or one that wrote any is gone. A new log does not count."""
    if _effects(before, layout, kind, logs=False) != _effects(after, layout, kind, logs=False):
        return True
    return not _effects(before, layout, kind, logs=True) <= _effects(after, layout, kind, logs=True)


def _effects(code: Code, layout: Layout, kind: str, logs: bool) -> set[str]:
    """The definitions of the triggers that do more than stamp the row, and of the functions that those call."""
    bookkeeping = {column.name for column in layout.columns if column.bookkeeping}
    firings = [
        firing
        for firing in attached_to(code, layout.relation).firings(kind)
        if firing.writes - (set() if logs else {INSERT}) or firing.assigns.keys() - bookkeeping
    ]
    helpers = (read for firing in firings for read in firing.reads if code.is_users_function(read.table))
    called = {routine.function.source for read in helpers for routine in code.routines(read.schema, read.table)}
    return called | {firing.definition for firing in firings}
