"""The actions that the sweep visits, in the order in which their standing changes were made."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container
from functools import cached_property
from typing import NamedTuple

from gmonk.analysis import EVERYTHING
from gmonk.database import scalar
from gmonk.graph import schema
from gmonk.journal import actions
from gmonk.journal.actions import Action
from gmonk.journal.reader import Journal

STAND_INS = """
SELECT DISTINCT a.id, c.owner FROM gmonk.change c, gmonk.action_at(c.pos) a
WHERE c.owner IS NOT NULL AND c.undoes IS NULL AND c.pos + 0 BETWEEN %s AND %s ORDER BY 1, 2"""
DECLARED = "SELECT id, depends_on FROM gmonk.action WHERE id BETWEEN %s AND %s AND depends_on <> '{}' AND NOT undone"
# What an action's list of statements lacks: those past the first 1,000, and a repair's.
UNLISTED = """
SELECT c.statement, array_agg(DISTINCT c.relation) FROM gmonk.change c
WHERE c.owner IS NOT NULL AND c.undoes IS NULL AND c.pos + 0 >= %(first)s AND c.statement <> 0 GROUP BY 1
UNION ALL
SELECT NULL, relations FROM gmonk.action
WHERE id BETWEEN %(first)s AND %(last)s AND NOT undone AND cardinality(statements) >= 1000"""


class ActionChanges(NamedTuple):
    """The changes at the positions of `host`. With an `owner`, only those by which a repair replayed or replaced that
    action.
    """

    host: Action
    owner: Action | None = None


class ActionOrder:
    def __init__(self, journal: Journal, first: int, until: int | None) -> None:
        conn = journal.conn
        self._conn, self._journal, self._first = conn, journal, first
        self.last: int = scalar(conn, "SELECT least(pos, %s::bigint) FROM gmonk.state", until)
        self.actions = [action for action in actions.since(conn, first) if action.id <= self.last]
        self.declared: dict[int, list[str]] = dict(conn.execute(DECLARED, [first, self.last]).fetchall())
        self.schema_changes: dict[int, list[schema.SchemaChange]] = defaultdict(list)
        changes, self.unseen = schema.load(conn, first, self.last)
        for change in changes:
            host = self.actions[bisect_right(self.actions, change.pos, key=lambda action: action.id) - 1]
            self.schema_changes[host.id].append(change)

    def in_order(self) -> list[ActionChanges]:
        owners: dict[int, list[Action]] = defaultdict(list)
        if any(action.kind == "reversal" for action in self.actions):
            pairs = self._conn.execute(STAND_INS, [self._first, self.last]).fetchall()
            known = {action.id: action for action in actions.by_id(self._conn, {owner for _, owner in pairs})}
            for host, owner in pairs:
                owners[host] += [known[owner]] if owner in known else []
        return [ActionChanges(action, owner) for action in self.actions for owner in (None, *owners.get(action.id, ()))]

    @cached_property
    def _readers(self) -> dict[str, set[int]]:
        """By the name of what was read, the tables that the actions which read it wrote."""
        found: dict[str, set[int]] = defaultdict(set)
        standing = {action.id: action for action in self.actions if not action.undone and action.kind == "write"}
        for action, statements in self._journal.statements_of(standing).items():
            for name in {read.table for statement in statements for read in statement.reads()}:
                found[name].update(standing[action].relations)
        for id, relations in self._conn.execute(UNLISTED, {"first": self._first, "last": self.last}).fetchall():
            for read in self._journal.statements([id])[id].reads() if id else [EVERYTHING]:
                found[read.table].update(relations)
        return found

    def readers(self, names: set[str]) -> set[int]:
        """The tables whose changes may have been computed from something with one of these names."""
        return set().union(*(self._readers.get(name, ()) for name in (EVERYTHING.table, *names)))

    def missed_declarations(self, affected: Container[int]) -> list[Action]:
        """The actions that name the step of an affected one, and are not affected themselves."""
        missed, labelled = [], set()
        for action in self.actions if self.declared else ():
            if action.id in affected:
                labelled |= set() if action.undone else {(action.run, action.label)}
            elif any((action.run, label) in labelled for label in self.declared.get(action.id, ())):
                missed.append(action)
        return missed
