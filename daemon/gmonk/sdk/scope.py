"""The run and step that the calling thread or task is in."""

import os
import time
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Self

from gmonk.errors import UsageError

MAX_RUN_ID = 200


@dataclass(frozen=True)
class Tag:
    run_id: str
    label: str = ""
    depends_on: tuple[str, ...] = ()
    step_number: str = ""
    """Tells apart two steps with one label."""
    dsn: str | None = field(default=None, compare=False, repr=False)


# The stack lives in the context and not in a Scope, so that several threads can be in one Run.
_entered: ContextVar[tuple[Tag | None, ...]] = ContextVar("gmonk_scopes", default=())


def current_tag() -> Tag | None:
    if (entered := _entered.get()) and entered[-1]:
        return entered[-1]
    inherited = os.environ.get("GMONK_RUN_ID")
    return Tag(inherited) if inherited else None


def current_run() -> str | None:
    """The id of the run that the caller is in."""
    tag = current_tag()
    return tag.run_id if tag else None


def choose_run_id(wanted: str | None, prefix: str = "run") -> str:
    """The id given, else that of an enclosing `gmonk exec`, else a new one."""
    if wanted is None:
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
        return os.environ.get("GMONK_RUN_ID") or f"{prefix}-{stamp}-{os.urandom(4).hex()}"
    if not isinstance(wanted, str) or not 1 <= len(wanted) <= MAX_RUN_ID or "\0" in wanted:
        raise UsageError(f"{wanted!r} cannot be a run id. Give a text of 1 to {MAX_RUN_ID} characters.")
    return wanted


class Scope:
    """Works with `with` and with `async with`."""

    def __init__(self, tag: Tag | None) -> None:
        self._tag = tag

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self._tag))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


class Run(Scope):
    def __init__(self, tag: Tag) -> None:
        super().__init__(tag)
        self.id = tag.run_id


def run(run_id: str | None = None, *, dsn: str | None = None) -> Run:
    """Within the block, writes on attached connections and calls of tools belong to this run.

    Tools record their calls in the database that `dsn` names, else GMONK_DSN, else libpq's variables.
    """
    return Run(Tag(choose_run_id(run_id), dsn=dsn))


def step(label: str, *, depends_on: str | Iterable[str] = ()) -> Scope:
    """Start a new action, also in mid-transaction. `depends_on` holds labels of earlier steps of this run.

    Outside a run it does nothing, so code that has steps can be shared with the application.
    """
    labels = (depends_on,) if isinstance(depends_on, str) else tuple(depends_on)
    for name in (label, *labels):
        if not isinstance(name, str) or not name or "\0" in name:
            raise UsageError(f"{name!r} cannot be the label of a step. Give a text that is not empty.")
    tag = current_tag()
    return Scope(tag and replace(tag, label=label, depends_on=labels, step_number=os.urandom(6).hex()))
