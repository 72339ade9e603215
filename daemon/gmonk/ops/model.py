"""The op algebra's basic types: ops, columns and conflicts."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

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

    @property
    def is_relative(self) -> bool:
        """Whether making it twice, or taking it back twice, gives another value than doing so once."""
        return self not in (Op.SET, Op.JSONB_MERGE)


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

    @property
    def is_judged_by_value(self) -> bool:
        """The settings declare an op for it, so a write counts only for what it changed."""
        return self.declared not in (None, Op.SET)


class ConflictKind(StrEnum):
    """What a later write did to be in the way of an undo."""

    CHANGED = "changed"  # it changed the cell or row in a way that does not commute
    REPEATED = "repeated"  # it assigned, or may have assigned, the value that was there
    READ = "read"  # it went by a value that the undo changes
    CONSTRAINT = "constraint"

    @property
    def passes_by_value(self) -> bool:
        return self in (ConflictKind.REPEATED, ConflictKind.READ)


@dataclass(frozen=True, slots=True)
class Conflict:
    """Why a cell cannot be undone or replayed. `tag` is the write in the way, or NO_TAG from a replay."""

    tag: int
    why: str
    kind: ConflictKind = ConflictKind.CHANGED


class Uncertain(Exception):
    """A value cannot be worked out with certainty. Callers outside the package see it as a Conflict."""

    def __init__(self, why: str, tag: int = NO_TAG, kind: ConflictKind = ConflictKind.CHANGED) -> None:
        super().__init__(why)
        self.why = why
        self.tag = tag
        self.kind = kind
