"""The statuses as the page words them. A plan says `noop` of an undone action too, which reads as if it did nothing."""

from collections import Counter
from collections.abc import Iterable

from gmonk.reversal.model import Status, Verdict

WORST_FIRST = ("blocked", "drift", "ready", "undone", "noop")


def shown_status(verdict: Verdict) -> str:
    return "undone" if verdict.status is Status.NOOP and verdict.action.undone else verdict.status.value


def tally(verdicts: Iterable[Verdict]) -> dict[str, int]:
    found = Counter(map(shown_status, verdicts))
    return {status: found[status] for status in WORST_FIRST}
