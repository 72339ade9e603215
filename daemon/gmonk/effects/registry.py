"""What a GMONK_CONFIG file calls to declare compensations and executors."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gmonk.effects.calls import Call, Outcome
from gmonk.errors import GmonkError

Executor = Callable[[Call], Outcome | Awaitable[Outcome]]


@dataclass(frozen=True)
class Compensation:
    tool: str
    captures_from_result: tuple[str, ...]
    captures_from_args: tuple[str, ...]
    compensate: Callable[[dict[str, Any]], Call]
    key_from: str | None = None
    """The captured field that a generated idempotency key begins with."""


@dataclass
class Declarations:
    compensations: dict[str, Compensation] = field(default_factory=dict)
    executors: dict[str, Executor] = field(default_factory=dict)


registered = Declarations()


def register_compensation(
    tool: str,
    *,
    compensate: Callable[[dict[str, Any]], Call],
    captures_from_result: Sequence[str] = (),
    captures_from_args: Sequence[str] = (),
) -> None:
    """Declare how a call of `tool` is reversed. `compensate` runs in previews too: it only builds the Call."""
    _check("register_compensation", tool, "compensate", compensate)
    for name, fields in (("captures_from_result", captures_from_result), ("captures_from_args", captures_from_args)):
        if not isinstance(fields, list | tuple) or not all(isinstance(item, str) for item in fields):
            raise GmonkError(f'register_compensation({tool!r}): {name} must be a list of names, such as ["id"].')
    if both := set(captures_from_result) & set(captures_from_args):
        raise GmonkError(f"register_compensation({tool!r}): {min(both)} is in both captures. Keep one.")
    registered.compensations[tool] = Compensation(
        tool, tuple(captures_from_result), tuple(captures_from_args), compensate
    )


def register_compensation_executor(tool: str, executor: Executor) -> None:
    """Name the function, sync or async, that makes calls of `tool`. It must honour the idempotency key."""
    _check("register_compensation_executor", tool, "executor", executor)
    registered.executors[tool] = executor


def _check(caller: str, tool: object, name: str, function: object) -> None:
    if not isinstance(tool, str) or not tool:
        raise GmonkError(f"{caller}({tool!r}): tool must be a name, such as 'billing.charge'.")
    if not callable(function):
        raise GmonkError(f"{caller}({tool!r}): {name} must be a function.")
