"""Actions that can be undone only if another one is. They are known before any row is locked."""

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from gmonk.analysis import attached_to
from gmonk.database import scalar
from gmonk.journal.history import Journal
from gmonk.ops import ConflictKind
from gmonk.reversal import actions, redefinitions
from gmonk.reversal.conflicts import Obstacle, worst
from gmonk.reversal.model import Action, Request, Status
from gmonk.reversal.spans import literal

# The steps of the transactions that have several, if any trigger can be deferred past the end of a step.
STEPS = """
SELECT array_agg(id) FROM gmonk.action WHERE kind = 'write' AND EXISTS (
    SELECT FROM gmonk.event WHERE kind = 'definition' AND detail #>> '{body,triggers}' LIKE '%%CREATE CONSTRAINT%%')
GROUP BY xid, committed_at HAVING count(*) > 1 AND bool_or(id IN (SELECT unnest(%s::bigint[])))"""
UNSELECTED = 0  # in place of an action: a write that stays in any case


class Coupling(NamedTuple):
    """`obstacle` is in the way of `action` as long as `other` stays."""

    action: int
    other: int
    obstacle: Obstacle


def of(journal: Journal, request: Request, selected: Sequence[Action]) -> list[Coupling]:
    standing = [action for action in selected if action.kind != "effect" and not action.undone]
    if not standing:
        return []
    found = list(_deferred(journal, standing))
    if not request.by_value:
        found += (Coupling(action, UNSELECTED, why) for action, why in redefinitions.obstacles(journal, standing))
        found += () if request.whole else _copied(journal, standing)  # an excise or a repair selects the readers too
    return found


def broken(couplings: Sequence[Coupling], going: Set[int]) -> dict[int, Obstacle]:
    """The obstacles of those actions that would be undone without the ones that they need."""
    return worst((action, obstacle) for action, other, obstacle in couplings if action in going and other not in going)


def _copied(journal: Journal, selected: list[Action]) -> Iterator[Coupling]:
    """A later action computed other rows from what this one wrote."""
    if len(selected) == 1 and not scalar(journal.conn, "SELECT max(id) > %s FROM gmonk.action", selected[0].id):
        return
    from gmonk.graph import copies_of

    for edge in copies_of(journal, selected):
        why = f"It was read by {edge.target.name}, which stays: that {edge.why}. To take both back, use gmonk excise"
        yield Coupling(edge.source.id, edge.target.id, Obstacle(Status.DRIFT, why, ConflictKind.READ))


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
