"""Tracing each broken constraint to the changes whose undo breaks it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gmonk.journal.reader import Change
from gmonk.journal.row_history import RowHistory
from gmonk.kinds import NO_WRITE
from gmonk.reversal.conflicts import RowConflict
from gmonk.reversal.model import Status
from gmonk.reversal.steps import UndoStep
from gmonk.reversal.table import TableWork
from gmonk.reversal.writer import Violation

PAGE = 10_000  # bulk changes that are read at a time


class Fault(NamedTuple):
    table: TableWork
    history: RowHistory
    finding: RowConflict
    others: Sequence[RowConflict]  # what the walk through the row's history found
    is_bulk: bool = False


def at_fault(
    tables: Mapping[int, TableWork], found: Iterable[Violation], how_many: int, force: bool
) -> Iterator[Fault]:
    """Blame the oldest `how_many` undos of the offending cells. Undos go newest first, so those went too far.

    The planner's rows come first, and then the bulk changes.
    """

    def finding(violation: Violation, change: Change) -> RowConflict:
        status = Status.DRIFT if violation.is_key and not force else Status.BLOCKED
        whole_row = len(violation.columns) >= len(tables[violation.relation].frame.layout.names)
        return RowConflict(status, change, () if whole_row else tuple(violation.columns), None, violation.why)

    distinct: dict[object, Violation] = {}
    for violation in found:
        distinct.setdefault((violation[:3], *violation.columns), violation)
    bulk: dict[int, list[Violation]] = defaultdict(list)
    planned: dict[int, dict[int, list[Violation]]] = defaultdict(lambda: defaultdict(list))
    for violation in distinct.values():
        (bulk[violation.relation] if violation.row is None else planned[violation.relation][violation.row]).append(
            violation
        )
    for relation, by_place in planned.items():
        for place, history, row in tables[relation].rows(by_place):
            steps = [step for step in row.steps if step.kind != NO_WRITE]
            for violation in by_place[place]:
                suspects = [step for step in steps if _writes_any(step, violation.columns)] or steps
                for change in {step.change.action: step.change for step in suspects[-how_many:]}.values():
                    yield Fault(tables[relation], history, finding(violation, change), row.findings)
    for relation, own in bulk.items():
        table = tables[relation]
        for page in (own[start : start + PAGE] for start in range(0, len(own), PAGE)):
            changes = {change.pos: change for change in table.history.at({v.pos or 0 for v in page})}
            for violation in page:
                change = changes[violation.pos or 0]
                change.action = table.history.action_at(change.pos)
                yield Fault(table, RowHistory([change], live=change.after), finding(violation, change), (), True)


def _writes_any(step: UndoStep, columns: list[int]) -> bool:
    if step.before is None or step.after is None or not columns:
        return True
    return any(step.before[index] != step.after[index] for index in columns)
