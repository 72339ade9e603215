"""Blocking the undos that gmonk lacks the rights to make or to check: sql/undo/refusals.sql says which."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gmonk.analysis import UNWRITTEN
from gmonk.kinds import NO_WRITE, UNDECIDED, UPDATE
from gmonk.reversal.bulk import BulkCount
from gmonk.reversal.steps import UndoStep

TO_NULL = "0"  # in place of kinds: a write of NULL


class Refusal(NamedTuple):
    kinds: str
    subscripts: list[int] | None  # None for any column
    why: str

    def meets_tally(self, tally: BulkCount) -> bool:
        if tally.kind != UPDATE:
            return tally.kind in self.kinds or tally.kind == UNDECIDED
        codes = tally.codes or ""
        return UPDATE in self.kinds and (self.subscripts is None or any(codes[i] != UNWRITTEN for i in self.subscripts))

    def meets_step(self, step: UndoStep) -> bool:
        before, after = step.before, step.after
        if self.kinds == TO_NULL:
            return step.kind != NO_WRITE and after is not None and any(after[i] is None for i in self.subscripts or ())
        if step.kind not in self.kinds:
            return False
        return not (before and after) or self.subscripts is None or any(before[i] != after[i] for i in self.subscripts)


def refused(
    refusals: Sequence[Refusal], tallies: Sequence[BulkCount], steps: Sequence[UndoStep]
) -> Iterator[tuple[int, str]]:
    """Each action that would make such a write, with the reason."""
    for refusal in refusals:
        yield from ((tally.action, refusal.why) for tally in tallies if refusal.meets_tally(tally))
        yield from ((step.change.action or 0, refusal.why) for step in steps if refusal.meets_step(step))
