"""Tracing each broken constraint to the changes whose undo breaks it."""

import gc
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from gmonk.journal.reader import Budget, Change, OverBudget
from gmonk.journal.row_history import RowHistory
from gmonk.journal.spans import literal
from gmonk.journal.table_history import LOAD_AT
from gmonk.kinds import NO_WRITE
from gmonk.reversal.conflicts import RowConflict
from gmonk.reversal.model import Status
from gmonk.reversal.steps import UndoStep
from gmonk.reversal.table import TableWork
from gmonk.reversal.writer import VIOLATIONS_AT_ONCE, Violation

PAGE = 10_000  # bulk changes that are read at a time, unless they weigh more than the next
PAGE_WEIGHT = 40_000_000  # by gmonk.weight


class Fault(NamedTuple):
    table: TableWork
    history: RowHistory
    finding: RowConflict
    others: Sequence[RowConflict]  # what the walk through the row's history found
    is_bulk: bool = False


def at_fault(
    tables: Mapping[int, TableWork], found: Iterable[Violation], how_many: int, force: bool
) -> Iterator[Fault]:
    """Blame the oldest `how_many` undos of the offending cells. Undos go newest first, so those went too far."""

    def finding(violation: Violation, change: Change) -> RowConflict:
        status = Status.DRIFT if violation.is_key and not force else Status.BLOCKED
        whole_row = len(violation.columns) >= len(tables[violation.relation].frame.layout.names)
        return RowConflict(status, change, () if whole_row else tuple(violation.columns), None, violation.why)

    for (relation, is_bulk), own in groupby(found, lambda violation: (violation.relation, violation.row is None)):
        table = tables[relation]
        while page := list(islice(own, PAGE if is_bulk else VIOLATIONS_AT_ONCE)):
            if is_bulk:
                for violation, change in _with_changes(table, page):
                    yield Fault(table, RowHistory([change], live=change.after), finding(violation, change), (), True)
                continue
            by_place: dict[int, list[Violation]] = defaultdict(list)
            for violation in page:
                by_place[violation.row or 0].append(violation)
            for place, history, row in table.rows(by_place):
                steps = [step for step in row.steps if step.kind != NO_WRITE]
                for violation in by_place[place]:
                    suspects = [step for step in steps if _writes_any(step, violation.columns)] or steps
                    for change in {step.change.action: step.change for step in suspects[-how_many:]}.values():
                        yield Fault(table, history, finding(violation, change), row.findings)


def _with_changes(table: TableWork, page: list[Violation]) -> Iterator[tuple[Violation, Change]]:
    """Read the bulk changes at fault, in as many parts as their size calls for."""
    history, asked = table.history, {"positions": literal({violation.pos or 0 for violation in page})}
    gc.collect(0)  # the collector is off, and the last page's statements refer to each other
    try:
        budget = Budget(PAGE_WEIGHT) if len(page) > 1 else None
        changes = {c.pos: c for c in history.journal.emptied().changes(history.layout, LOAD_AT, asked, budget)}
    except OverBudget:
        size = max(1, len(page) // 8)
        for start in range(0, len(page), size):
            yield from _with_changes(table, page[start : start + size])
        return
    for violation in page:
        change = changes[violation.pos or 0]
        change.action = history.action_at(change.pos)
        yield violation, change


def _writes_any(step: UndoStep, columns: list[int]) -> bool:
    if step.before is None or step.after is None or not columns:
        return True
    return any(step.before[index] != step.after[index] for index in columns)
