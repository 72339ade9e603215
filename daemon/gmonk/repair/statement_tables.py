"""Finding the tables that a statement read and wrote, for a repair's read validation."""

from collections.abc import Iterable

from gmonk.analysis import Read, reads_of_calls
from gmonk.graph.action_order import ActionOrder
from gmonk.graph.catalog import Catalog
from gmonk.journal.actions import Action
from gmonk.journal.definitions import NOW
from gmonk.journal.reader import Journal
from gmonk.journal.statements import Statement
from gmonk.kinds import WRITE_KINDS


class StatementTables:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._catalog = journal, Catalog(journal)

    def reads(self, statement: Statement) -> list[tuple[int, Read]]:
        """Through views, functions, variables and triggers too."""
        home = statement.target.schema_name if statement.target else "public"
        return self._resolve(statement.reads(), home, statement.id if statement.id > 0 else NOW)

    def reads_of_code(self, text: str) -> list[tuple[int, Read]]:
        """What the blocks and functions of an override may go by, even where they write nothing."""
        code = self._journal.timeline.code(None)
        return self._resolve((read for kind in WRITE_KINDS for read in reads_of_calls(code, text, kind)), "public", NOW)

    def targets(self, statement: Statement) -> list[int]:
        """The table that an override's statement names, and its partitions."""
        if (target := statement.target) is None:
            return []
        read = Read(target.schema_name, target.table_name, None)
        return [relation for relation, _ in self._resolve([read], target.schema_name, NOW)]

    def _resolve(self, reads: Iterable[Read], home: str, pos: int) -> list[tuple[int, Read]]:
        return [(table.relation, read) for read in reads for table in self._catalog.resolve(read, home, pos)]

    def later_readers(self, since: Action, relations: set[int]) -> list[Action]:
        """Other runs' later actions that may have gone by something in these tables."""
        if not relations:
            return []
        order = ActionOrder(self._journal, since.id, None)
        others = [a for a in order.actions if a.run != since.run and a.kind != "reversal" and not a.undone]
        names = {name for relation in relations for name in self._catalog.names_of(relation)}
        written = relations | order.readers(names) if others else relations
        return [action for action in others if not written.isdisjoint(action.relations)]
