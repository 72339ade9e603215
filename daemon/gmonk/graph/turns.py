"""The actions that the sweep passes, in the order in which their standing changes were made."""

from bisect import bisect_right
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from gmonk.database import Connection, scalar
from gmonk.graph import schema
from gmonk.graph.catalog import Catalog, words
from gmonk.reversal import actions
from gmonk.reversal.model import Action

STAND_INS = """
SELECT DISTINCT a.id, c.owner FROM gmonk.change c, LATERAL (SELECT max(id) AS id FROM gmonk.action WHERE id <= c.pos) a
WHERE c.owner IS NOT NULL AND c.undoes IS NULL AND c.pos + 0 BETWEEN %s AND %s ORDER BY 1, 2"""
DECLARED = "SELECT id, depends_on FROM gmonk.action WHERE id BETWEEN %s AND %s AND depends_on <> '{}' AND NOT undone"
# Statements that might read something, with the tables that their actions wrote. An action lists its first 1,000.
READING = r"""
WITH listed AS MATERIALIZED (
    SELECT unnest(statements) AS id, relations, cardinality(statements) >= 1000 AS more FROM gmonk.action
    WHERE id BETWEEN %(first)s AND %(last)s AND NOT undone
    UNION SELECT s.source, ARRAY[c.relation], false FROM gmonk.change c JOIN gmonk.statement s ON s.id = c.statement
    WHERE c.owner IS NOT NULL AND c.undoes IS NULL AND c.pos + 0 >= %(first)s)
SELECT NULL, relations FROM listed WHERE more
UNION ALL
SELECT s.text, relations
FROM listed, LATERAL (SELECT lower(text) AS low, text FROM gmonk.statement WHERE id = listed.id OFFSET 0) s
WHERE NOT more AND (low LIKE '%%select%%' OR low LIKE '%%using%%' OR low LIKE '%%table%%' OR low LIKE '%%update%%from%%'
                    OR low LIKE '%%with%%' OR %(calls)s AND low LIKE '%%(%%')"""


class Turn(NamedTuple):
    """The changes at the positions of `host`. With an `owner`, a repair's replay or override of that action."""

    host: Action
    owner: Action | None = None


class Timeline:
    def __init__(self, conn: Connection, catalog: Catalog, first: int, until: int | None) -> None:
        self._conn, self._catalog, self._first = conn, catalog, first
        self.last: int = scalar(conn, "SELECT least(pos, %s::bigint) FROM gmonk.state", until)
        self.actions = [action for action in actions.since(conn, first) if action.id <= self.last]
        self.declared: dict[int, list[str]] = dict(conn.execute(DECLARED, [first, self.last]).fetchall())
        self.schema_changes: dict[int, list[schema.SchemaChange]] = defaultdict(list)
        changes, self.unseen = schema.load(conn, first, self.last)
        for change in changes:
            host = self.actions[bisect_right(self.actions, change.pos, key=lambda action: action.id) - 1]
            self.schema_changes[host.id].append(change)

    def turns(self) -> list[Turn]:
        owners: dict[int, list[Action]] = defaultdict(list)
        if any(action.kind == "reversal" for action in self.actions):
            pairs = self._conn.execute(STAND_INS, [self._first, self.last]).fetchall()
            known = {action.id: action for action in actions.by_id(self._conn, {owner for _, owner in pairs})}
            for host, owner in pairs:
                owners[host] += [known[owner]] if owner in known else []
        return [Turn(action, owner) for action in self.actions for owner in (None, *owners.get(action.id, ()))]

    @cached_property
    def _readers(self) -> dict[str | None, set[int]]:
        """The tables written by actions that name a word, or under None, that could read anything."""
        found: dict[str | None, set[int]] = defaultdict(set)
        catalog = self._catalog
        params = {"first": self._first, "last": self.last, "calls": bool(catalog.functions)}
        for text, relations in self._conn.execute(READING, params):
            named = words(text or "")
            indirect = text is None or not (named.isdisjoint(catalog.views) and named.isdisjoint(catalog.functions))
            for word in [None] if indirect else named:
                found[word].update(relations)
        return found

    def readers(self, names: set[str]) -> set[int]:
        """The tables whose changes may have been computed from something with one of these names."""
        return set().union(*(self._readers.get(name, ()) for name in (None, *names)))
