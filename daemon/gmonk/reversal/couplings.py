"""Finding the pairs of actions in which one can be undone only if the other is."""

from collections.abc import Collection, Iterator, Sequence, Set
from typing import NamedTuple

from gmonk.analysis import attached_to
from gmonk.journal import actions
from gmonk.journal.actions import Action
from gmonk.journal.reader import Journal
from gmonk.journal.spans import literal
from gmonk.next_command import command
from gmonk.ops import ConflictKind
from gmonk.reversal import redefinitions
from gmonk.reversal.conflicts import Obstacle, worst
from gmonk.reversal.model import Request, Status
from gmonk.reversal.worklist import Worklist

# The steps of the transactions that have several, if any trigger can be deferred past the end of a step.
STEPS = """
SELECT array_agg(id) FROM gmonk.action WHERE kind = 'write' AND EXISTS (
    SELECT FROM gmonk.event WHERE kind = 'definition' AND detail #>> '{body,triggers}' LIKE '%%CREATE CONSTRAINT%%')
GROUP BY xid, committed_at HAVING count(*) > 1 AND bool_or(id IN (SELECT unnest(%s::bigint[])))"""
OTHERS = """
SELECT id FROM gmonk.action WHERE id > %s AND kind = 'write' AND NOT undone EXCEPT SELECT unnest(%s::bigint[])"""
# The tables that these actions truncated or rewrote, each with the first that did.
WRITTEN_UNSEEN = """
SELECT relation, min(a.id) FROM gmonk.event e, gmonk.action_at(pos) a
WHERE e.kind = 'unseen' AND pos >= %s AND a.id = ANY (%s::bigint[]) GROUP BY relation"""
UNSELECTED = 0  # in place of an action: a write that stays in any case


class Coupling(NamedTuple):
    """`obstacle` is in the way of `action` as long as `other` stays."""

    action: int
    other: int
    obstacle: Obstacle


class Unexamined(Exception):
    """Actions that have turned out to stay may have read the others. Finding out is too slow to do under locks."""


class Couplings:
    def __init__(self, journal: Journal, request: Request, selected: Sequence[Action], worklist: Worklist) -> None:
        self._journal, self._relations = journal, worklist.selected_relations
        self._selected = [action for action in selected if action.kind != "effect" and not action.undone]
        self._found = list(_deferred(journal, self._selected)) if self._selected else []
        self._examined = request.selects_dependents or request.by_value or not self._selected
        if self._selected and not request.by_value:
            defining = {step.action for step in worklist.schema}
            redefined = redefinitions.obstacles(journal, self._selected) if defining else ()
            self._found += (Coupling(action, UNSELECTED, why) for action, why in redefined if action in defining)
        if not self._examined:
            ids = [self._selected[0].id, literal(action.id for action in selected)]
            if self._may_read([id for (id,) in journal.conn.execute(OTHERS, ids)]):
                self.examine()

    def _may_read(self, readers: Collection[int]) -> bool:
        """Whether these actions read a table that a selected one had written."""
        if not readers:
            return False
        first = {relation: action.id for action in reversed(self._selected) for relation in action.relations}
        selected = [self._selected[0].id, literal(action.id for action in self._selected)]
        for relation, id in self._journal.conn.execute(WRITTEN_UNSEEN, selected).fetchall():
            first[relation] = min(id, first.get(relation, id))
        for reader, statements in self._journal.statements_of(readers).items():
            for statement in statements:
                if (code := statement.code) and (reads := statement.reads()):
                    written = (table for r, id in first.items() if id < reader and (table := code.table(r)))
                    if any(code.reads_of(table, reads) for table in written):
                        return True
        return False

    def examine(self) -> None:
        """Find the later actions that computed other rows from what the selected ones wrote."""
        from gmonk.graph import copies_of

        self._examined = True
        for edge in copies_of(self._journal, self._selected):
            read = edge.reason.layout
            if read and self._relations is not None and read.relation not in self._relations:
                continue
            excise = command("excise", edge.source.run, edge.source.seq)
            why = f"It was read by {edge.target.name}, which stays: that {edge.why}. `{excise}` takes both back"
            self._found.append(Coupling(edge.source.id, edge.target.id, Obstacle(Status.DRIFT, why, ConflictKind.READ)))

    def broken(self, staying: Set[int]) -> dict[int, Obstacle]:
        """The obstacles of the actions that would be undone without ones that they need. Raises Unexamined."""
        going = {action.id for action in self._selected} - staying
        oldest = min(going, default=None)
        if not self._examined and oldest and self._may_read([id for id in staying if id > oldest]):
            raise Unexamined
        return worst((a, obstacle) for a, other, obstacle in self._found if a in going and other not in going)


def _deferred(journal: Journal, selected: list[Action]) -> Iterator[Coupling]:
    """A deferred trigger writes in a later step than the one that fired it, so those two go or stay together."""
    for (ids,) in journal.conn.execute(STEPS, [literal(action.id for action in selected)]).fetchall():
        steps = actions.by_id(journal.conn, ids)
        statements = journal.statements_of([step.id for step in steps])
        for position, late in enumerate(steps):
            functions = {caller.name for each in statements.get(late.id, ()) for caller in each.origin.callers}
            for early in steps[:position] if functions else ():
                if (trigger := _deferred_trigger(journal, early, functions)) and not (early.undone or late.undone):
                    why = (
                        f"The deferred trigger {trigger}, which {early.name} fired, made its writes as part of "
                        f"{late.name}. Undo both or neither"
                    )
                    yield Coupling(early.id, late.id, Obstacle(Status.DRIFT, why))
                    yield Coupling(late.id, early.id, Obstacle(Status.DRIFT, why))


def _deferred_trigger(journal: Journal, action: Action, functions: set[str]) -> str | None:
    code = journal.timeline.code(action.last_pos)
    for relation in action.relations:
        for trigger in attached_to(code, relation).triggers or ():
            function = code.function(trigger.function)
            if trigger.body.get("deferrable") and (function is None or function.name in functions):
                return str(trigger.body["trigname"])
    return None
