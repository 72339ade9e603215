"""Preparing a segment's tables for planning: reading their history, and finding and locking their rows."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from gmonk.database import scalar
from gmonk.journal.naming import table_name
from gmonk.journal.reader import Budget
from gmonk.journal.spans import Span
from gmonk.reversal.conflicts import Obstacle
from gmonk.reversal.context import Context, each
from gmonk.reversal.locking import Contention
from gmonk.reversal.model import Status
from gmonk.reversal.open_table import Assumed, Untrusted, open_table
from gmonk.reversal.steps import Choice
from gmonk.reversal.table import TableWork, conflicts_in, size

IN_MEMORY = 150_000_000  # the contested rows of all the tables, by gmonk.weight
MANY_TABLES = 8
PLANNING_ROUNDS = 5
SHORT_ROUND = 0.2  # seconds; what is written in so short a time is quickly planned under the locks
LOCKING_ROUNDS = 5


class Loading:
    def __init__(
        self,
        context: Context,
        spans: Mapping[int, list[Span]],
        virtual: Mapping[int, Assumed],
        by_column: Collection[int],
        spills: bool = True,
    ) -> None:
        """Read the history. This takes only the lock of a SELECT, which keeps the tables' columns as they are.

        The tables in `by_column` have changes of which only some columns are to be undone, which SQL cannot do.
        Unless it `spills`, all contested rows stay in memory.
        """
        self._by_column = by_column
        self._context, self._each = context, partial(each, context.request.report)
        self.tables: dict[int, TableWork] = {}
        self.untrusted: dict[int, Obstacle] = {}
        last = scalar(context.conn, "SELECT pos FROM gmonk.state")
        first = [relation for relation in context.locks.strategy.rows_first if relation in spans]
        order = first + [relation for relation in spans if relation not in first]
        self._each("Reading", order, lambda r: self._open(r, spans[r], last, len(spans) > MANY_TABLES, virtual.get(r)))
        if not context.log:
            context.freshness.check_snapshot([relation for relation in order if relation not in virtual])
        after_own_writes = bool(context.log and context.log.count)
        budget, lists = Budget(IN_MEMORY) if spills else None, context.request.lists_conflicts
        self._each(
            "Reading", list(self.tables), lambda relation: self.tables[relation].load(after_own_writes, budget, lists)
        )

    def _open(self, relation: int, own: list[Span], last: int, many: bool, assumed: Assumed | None) -> None:
        conn, journal = self._context.conn, self._context.journal
        try:
            opened = open_table(
                conn, journal, relation, own[0].first, lock=False, many=many, assumed=assumed, may_be_hidden=True
            )
        except Untrusted as problem:
            why = Obstacle(Status.BLOCKED, f"{table_name(conn, relation)} {problem}")
            self.untrusted |= {span.action: why for span in own}
            return
        opened = replace(opened, uniform=False) if relation in self._by_column else opened
        self.tables[relation] = TableWork(conn, journal, opened, own, self._context.log is not None, last)

    def plan_ahead(self, choice: Callable[[], Choice]) -> dict[int, Obstacle]:
        """Before any lock: unwind the rows as the journal has them, and catch up, until little is left to do.

        Returns the large actions that have turned out to stay, whose rows are better not locked at all.
        """
        busy: set[int] = set()
        previous = float("inf")
        for _ in range(PLANNING_ROUNDS):
            started, trial = time.monotonic(), choice()
            for table in self.tables.values():
                table.plan_ahead(trial)
            grown = self.catch_up()
            busy.update(grown)
            spent = time.monotonic() - started
            if not grown or not SHORT_ROUND < spent < 0.8 * previous:
                break
            previous = spent
        for relation, table in self.tables.items():
            self._context.locks.escalate(relation, size(table.spans), relation in busy)
        large = {action for table in self.tables.values() if table.spill for action in table.spill.large_actions()}
        # After a TRUNCATE or a rewrite, a row that conflicts as the journal has it may not conflict as it is.
        if not (staying := large & trial.conflicted) or not all(t.frame.has_all_images for t in self.tables.values()):
            return {}
        found = conflicts_in(self.tables.values(), lists=False) | self.untrusted
        return {action: obstacle for action, obstacle in found.items() if action in staying}

    def catch_up(self) -> list[int]:
        """Pass a barrier, and take in what came before it. Returns the tables to which that matters."""
        last = self._context.catch_up()
        return [relation for relation, table in self.tables.items() if table.extend(last)]

    def find_rows(self, direct: bool, choice: Callable[[], Choice]) -> None:
        """Find the rows, locking them unless this is a preview, and then read what was written to them meanwhile."""
        locks, tables = self._context.locks, self.tables
        trial = choice()
        for table in tables.values():
            if table.spill and not table.spill.is_planned:  # only planned ones can be looked up
                table.plan_ahead(trial)

        def find(relation: int) -> None:
            tables[relation].find_bulk(direct)
            if relation in locks.strategy.rows_first:
                tables[relation].find_contested()

        # Contested rows are the ones that others want, so they are locked last.
        self._each("Finding rows", list(tables), find)
        rest = [relation for relation in tables if relation not in locks.strategy.rows_first]
        self._each("Finding rows", rest, lambda relation: tables[relation].find_contested())
        if tables and tables.keys() <= locks.exclusive:
            return
        for _ in range(LOCKING_ROUNDS):
            grown = self.catch_up()
            found_more = any(self._each("Finding rows", grown, lambda relation: tables[relation].find_contested()))
            if not found_more or not self._context.log:
                return
        raise Contention(grown[0])
