"""What a plan still has to know of a planned row once that has left memory. No I/O.

Many rows share each fact, so it is enough to number the facts, and to count the rows that have each.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple

from gmonk.journal.layouts import Layout
from gmonk.journal.row_history import RowHistory
from gmonk.reversal.conflict_tally import distinct, group_of
from gmonk.reversal.refusals import Refusal, refused
from gmonk.reversal.steps import Choice
from gmonk.reversal.unwind import Unwinding


class Says(IntEnum):
    UNPLANNED = auto()  # the row has yet to be planned, or to be planned again
    ASSUMES = auto()  # it was planned with the action in this standing: see `standing_of`
    STOPS = auto()  # it made the action stay, so each new plan must meet it again
    UNDOES = auto()  # some of the action is undone in it
    PUT_BACK = auto()  # another action had put a part of the action back
    REFUSES = auto()  # gmonk lacks the rights to undo the action in it, for this reason
    FINDS = auto()  # it has a conflict of this status and kind
    COUNTS = auto()  # it has a conflict that counts in this group


class Fact(NamedTuple):
    says: Says
    action: int
    detail: Any = None

    def is_outdated(self, choice: Choice) -> bool:
        """Whether a row with this fact has to be planned again."""
        if self.says is Says.ASSUMES:
            return standing_of(self.action, choice) != tuple(self.detail)
        return self.says is Says.UNPLANNED or (self.says is Says.STOPS and self.action not in choice.conflicted)


def standing_of(action: int, choice: Choice) -> tuple[bool, bool]:
    return action in choice.staying, action in choice.conflicted


def assumptions(history: RowHistory, choice: Choice) -> list[Fact]:
    """Call before the walk, which may change the choice."""
    actions = {change.action for change in history.changes}
    return [Fact(Says.ASSUMES, action, standing_of(action, choice)) for action in actions if action is not None]


def outcomes(layout: Layout, row: Unwinding, refusals: Sequence[Refusal]) -> Iterator[Fact]:
    for action in {step.change.action or 0 for step in row.steps if step.effective}:
        yield Fact(Says.UNDOES, action)
    for action in row.staying:
        yield Fact(Says.STOPS, action)
    for action, why in refused(refusals, (), row.steps) if refusals else ():
        yield Fact(Says.REFUSES, action, why)
    for finding in distinct(row.findings) if row.findings else ():
        yield Fact(Says.COUNTS, finding.change.action or 0, group_of(layout, finding))
