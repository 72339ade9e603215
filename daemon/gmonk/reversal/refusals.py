"""Blocking the undos that gmonk lacks the rights to make or to check: sql/functions/36_refusals.sql says which."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gmonk.analysis import UNWRITTEN
from gmonk.reversal.quiet import Tally
from gmonk.reversal.unwind import Step

TO_NULL = "0"


class Refusal(NamedTuple):
    kinds: str
    subscripts: list[int] | None  # None for any column
    why: str

    def meets_tally(self, tally: Tally) -> bool:
        if tally.kind != "u":
            return tally.kind in self.kinds or tally.kind == "?"
        codes = tally.codes or ""
        return "u" in self.kinds and (self.subscripts is None or any(codes[i] != UNWRITTEN for i in self.subscripts))

    def meets_step(self, step: Step) -> bool:
        before, after = step.before, step.after
        if self.kinds == TO_NULL:
            return step.kind != "n" and after is not None and any(after[i] is None for i in self.subscripts or ())
        if step.kind not in self.kinds:
            return False
        return not (before and after) or self.subscripts is None or any(before[i] != after[i] for i in self.subscripts)


def refused(refusals: Sequence[Refusal], tallies: Sequence[Tally], steps: Sequence[Step]) -> Iterator[tuple[int, str]]:
    """Each action that would make such a write, with the reason."""
    for refusal in refusals:
        yield from ((tally.action, refusal.why) for tally in tallies if refusal.meets_tally(tally))
        yield from ((step.change.action or 0, refusal.why) for step in steps if refusal.meets_step(step))
