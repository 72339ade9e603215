"""The daemon's own state, and whether that is healthy. No I/O."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

State = Literal["starting", "capturing", "standby", "interrupted"]


@dataclass
class Pulse:
    """Written by the work loop and read by the endpoint. Times are monotonic."""

    turned_at: float  # the work loop's last turn
    waiting_since: float | None = None  # since when the journal should have moved, and has not
    state: State = "starting"
    problem: str = ""
    interruptions: int = 0
    changes: Counter[str] = field(default_factory=Counter)

    def trouble(self, now: float, patience: float) -> str | None:
        """None when healthy. A daemon that is alive and gets nowhere is not."""
        if self.state in ("starting", "interrupted"):
            return self.problem or "it is starting"
        if now - self.turned_at > patience:
            return f"the work loop has not turned for {now - self.turned_at:.0f} s"
        if self.state == "capturing" and (since := self.waiting_since) is not None and now - since > patience:
            return f"the journal has not moved for {now - since:.0f} s"
        return None
