"""What passes between gmonk and an executor."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Call:
    """The call that reverses an effect. Left empty, the key is made from the effect's identity."""

    tool: str
    args: dict[str, Any] = field(default_factory=dict)
    idempotency_key: str = ""

    def descriptor(self) -> dict[str, Any]:
        return {"tool": self.tool, "args": self.args, "idempotencyKey": self.idempotency_key}

    @classmethod
    def from_descriptor(cls, descriptor: dict[str, Any]) -> "Call":
        return cls(descriptor["tool"], descriptor["args"], descriptor["idempotencyKey"])


@dataclass(frozen=True)
class Outcome:
    """An executor's answer. `detail` and `result` go to the audit log."""

    ok: bool
    detail: str = ""
    result: Any = None
