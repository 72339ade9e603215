"""From statements to the tables that they read and wrote, for a repair to judge them by."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gmonk.database import Connection
from gmonk.graph.catalog import Catalog, words
from gmonk.graph.indirect import Indirect
from gmonk.graph.turns import Timeline
from gmonk.journal.history import PENDING, Journal
from gmonk.journal.statements import Statement
from gmonk.ops import Read
from gmonk.reversal.model import Action
from gmonk.reversal.spans import literal

STATEMENTS = """
WITH listed AS MATERIALIZED (SELECT id, unnest(statements) AS source FROM gmonk.action WHERE id = ANY (%s::bigint[]))
SELECT listed.id, s.id FROM listed JOIN gmonk.statement s USING (source)
WHERE s.id BETWEEN (SELECT min(source) FROM listed) AND %s AND s.ordinal >= 0"""

ROUTINES = """SELECT prosrc FROM pg_proc p JOIN pg_language l ON l.oid = prolang
              WHERE lanname = 'plpgsql' AND NOT gmonk.is_own_schema(pronamespace) AND prosrc ~* '\\mselect\\M'"""

# A query whose result goes into variables: SELECT ... INTO v, v := (SELECT ...) and FOR v IN SELECT.
_FILLS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<query>\bselect\b[^;]*?\binto\s+(?:strict\s+)?(?P<into>\w+(?:\s*,\s*\w+)*)[^;]*)",
        r"\b(?P<into>\w+)(?: +\w+)??\s*:=(?P<query>[^;]*\bselect\b[^;]*)",
        r"\bfor\s+(?P<into>\w+(?:\s*,\s*\w+)*)\s+in\b(?P<query>[^;]*?\bselect\b[^;]*?)\bloop\b",
    )
]


class Sources:
    def __init__(self, conn: Connection) -> None:
        self._catalog = Catalog(conn)
        self._indirect = Indirect(self._catalog)
        self._fills = [
            (body, words(found["into"]), found["query"])
            for (body,) in conn.execute(ROUTINES)
            for pattern in _FILLS
            for found in pattern.finditer(body)
        ]

    def reads(self, statement: Statement) -> list[tuple[int, Read]]:
        """Through views, functions and variables too."""
        home = statement.target.schema_name if statement.target else "public"
        pos = statement.id if statement.id > 0 else PENDING  # an override's statement has no position
        reads = (*statement.shape.reads, *self._indirect.called_by(statement.text), *self._by_variables(statement.text))
        return self._resolve(reads, home, pos)

    def _by_variables(self, text: str) -> Iterator[Read]:
        """What was read into the variables that a function's statement uses."""
        for body, variables, query in self._fills if text else ():
            if text in body and not variables.isdisjoint(words(text)):
                yield from self._indirect.of_code(f"DO {query}")

    def reads_of_code(self, statement: str) -> list[tuple[int, Read]]:
        """What the blocks and functions of an override's statement may read into their variables."""
        return self._resolve(self._indirect.of_code(statement), "public", PENDING)

    def targets(self, statement: Statement) -> list[int]:
        """The table that an override's statement names, and its partitions."""
        if (target := statement.target) is None:
            return []
        read = Read(target.schema_name, target.table_name, None)
        return [relation for relation, _ in self._resolve([read], target.schema_name, PENDING)]

    def _resolve(self, reads: Iterable[Read], home: str, pos: int) -> list[tuple[int, Read]]:
        expanded = (inner for read in reads for inner in self._indirect.expand(read))
        return [(t.relation, r) for r in expanded for t in self._catalog.resolve(r.schema, r.table, home, pos)]

    def onlookers(self, since: Action, relations: set[int]) -> list[Action]:
        """Other runs' later actions that may have gone by something in these tables."""
        if not relations:
            return []
        timeline = Timeline(self._catalog.conn, self._catalog, since.id, None)
        others = [a for a in timeline.actions if a.run != since.run and a.kind != "reversal" and not a.undone]
        names = {name for relation in relations for name in self._catalog.names_of(relation)}
        written = relations | timeline.readers(names) if others else relations
        return [action for action in others if not written.isdisjoint(action.relations)]


def statements_of(journal: Journal, actions: Sequence[Action]) -> dict[int, list[Statement]]:
    """By action, those that wrote no row too."""
    params = [literal(action.id for action in actions), max((action.last_pos for action in actions), default=0)]
    pairs = journal.conn.execute(STATEMENTS, params, binary=True).fetchall()
    statements = journal.statements({id for _, id in pairs})
    found = defaultdict(list)
    for action, id in pairs:
        found[action].append(statements[id])
    return found
