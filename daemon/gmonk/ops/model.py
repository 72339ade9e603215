"""The values that cross this package's border."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gmonk.ops.form import Form
    from gmonk.ops.guards import Guard

Path = tuple[str, ...]

NO_TAG = -1


class Op(StrEnum):
    """A kind of write to one cell. `code` is the letter that stands for it in the journal."""

    code: str

    ADDITIVE = "additive", "a"
    MULTIPLICATIVE = "multiplicative", "m"
    JSONB_MERGE = "jsonb-merge", "j"
    ARRAY_APPEND = "array-append", "p"
    SET = "set", "s"

    def __new__(cls, value: str, code: str = "") -> Op:
        member = str.__new__(cls, value)
        member._value_ = value
        member.code = code
        return member


_BY_CODE = {op.code: op for op in Op}


def op_of(code: str) -> Op:
    """The op that a letter stands for. Any other, such as the "!" of a forced cell, is a set."""
    return _BY_CODE.get(code, Op.SET)


@dataclass(frozen=True, slots=True)
class Column:
    """`type` is the pg_type name of the base type under any domains, and `typmod` is PostgreSQL's atttypmod."""

    name: str
    type: str
    typmod: int
    is_key: bool = False
    generated: bool = False
    declared: Op | None = None
    bookkeeping: bool = False
    adjusted: bool = False  # a trigger may alter what a statement assigns


@dataclass(frozen=True, slots=True)
class Conflict:
    """Why a cell cannot be undone or replayed. `tag` is the write in the way, or NO_TAG from a replay."""

    tag: int
    why: str


class Uncertain(Exception):
    """A value cannot be worked out with certainty. Callers outside the package see it as a Conflict."""

    def __init__(self, why: str, tag: int = NO_TAG) -> None:
        super().__init__(why)
        self.why = why
        self.tag = tag


class Write:
    """What one statement did to one cell."""

    __slots__ = ("after", "before", "column", "form", "guard", "index", "inverse", "memo", "op")

    def __init__(
        self,
        index: int,
        form: Form,
        before: str | None,
        after: str | None,
        inverse: bool = False,
        guard: Guard | None = None,
    ) -> None:
        self.index = index
        self.form = form
        self.column = form.column
        self.op = form.op
        self.before = before
        self.after = after
        self.inverse = inverse
        self.guard = guard
        # What the op has read out of the images, so that they are parsed once.
        self.memo: Any = None

    @property
    def guarded(self) -> bool:
        """Whether the statement's WHERE clause tested this column."""
        return self.guard is not None

    def __repr__(self) -> str:
        op = f"inverse {self.op}" if self.inverse else self.op
        return f"<Write {self.column.name} {op}: {self.before!r} -> {self.after!r}>"
