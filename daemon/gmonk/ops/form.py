"""A write to a cell, and what an op must provide: a Form, and a Lane if any writes commute with it."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from gmonk.ops.guards import Guard
from gmonk.ops.model import NO_TAG, Column, ConflictKind, Op, Path, Uncertain
from gmonk.sqlparse.expression import Node
from gmonk.sqlparse.lexer import Literals

WHOLE_CELL: tuple[Path, ...] = ((),)
READ = "it might not have done the same without the action"


class Tested(Uncertain):
    """A later write might have done something else with another value in the cell."""

    def __init__(self, tag: int = NO_TAG) -> None:
        super().__init__(READ, tag, ConflictKind.READ)


class Write:
    """What one statement did to one cell."""

    __slots__ = ("after", "before", "column", "form", "guard", "index", "inverse", "is_by_value", "memo", "op")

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
        # Whether it counts as having written only what it changed.
        self.is_by_value = inverse or form.column.is_judged_by_value
        # What the op has read out of the images, so that they are parsed once.
        self.memo: Any = None

    @property
    def guarded(self) -> bool:
        """Whether the statement, or a trigger, read this column other than as its op's operand."""
        return self.guard is not None

    def by_value(self) -> Write:
        """The same write, judged only by what it changed."""
        write = Write(self.index, self.form, self.before, self.after, self.inverse)
        write.is_by_value, write.memo = True, self.memo
        return write

    def __repr__(self) -> str:
        op = f"inverse {self.op}" if self.inverse else self.op
        return f"<Write {self.column.name} {op}: {self.before!r} -> {self.after!r}>"


class Lane:
    """The kept writes of one op on one cell, newest first."""

    __slots__ = ("kept",)

    def __init__(self) -> None:
        self.kept: dict[int, Write] = {}

    def keep(self, tag: int, write: Write) -> None:
        self.kept[tag] = write

    def cancel(self, tag: int) -> None:
        del self.kept[tag]

    def undo(self, write: Write, current: str | None) -> str | None:
        """The value without `write`, which has this lane's op. Raises Uncertain and then changes nothing."""
        raise Uncertain("it assigned the column")


class Form:
    """One op as one statement applies it to one column."""

    op: ClassVar[Op]
    lane: ClassVar[type[Lane]] = Lane
    # Whether two of its writes commute even on the same register. Otherwise they do only on different ones.
    composes: ClassVar[bool] = True

    # Whether the statement spells the operand out, so that images which fit confirm it.
    literal = False

    def __init__(self, column: Column) -> None:
        """The form whose operand is whatever the images show."""
        self.column = column

    @classmethod
    def accepts(cls, column: Column) -> bool:
        """Whether the op exists for the column's type."""
        return True

    @classmethod
    def recognise(cls, column: Column, node: Node, literals: Literals) -> Self | None:
        """The form of `column = node`, if that is this op."""
        return None

    def fits(self, before: str | None, after: str | None) -> bool:
        """Whether the op can have turned one image into the other."""
        return True

    def either(self, others: list[Form]) -> Form | None:
        """One form that stands for this one and the others, when the images fit them all."""
        return None if others else self

    def apply(self, write: Write, value: str | None) -> str | None:
        """What the write makes of a value other than its own before image. Raises Uncertain."""
        raise NotImplementedError

    def constant_sum(self) -> str | None:
        """If it adds the same exact amount to every number: that amount, or "" where only the images show it."""
        return None

    def registers(self, write: Write) -> tuple[Path, ...]:
        """The paths within the cell that the write wrote, or may have."""
        return WHOLE_CELL

    def paths_changed(self, write: Write) -> tuple[Path, ...]:
        return WHOLE_CELL

    def paths_read(self, write: Write) -> tuple[Path, ...]:
        """Those from whose old values the op computed their new ones."""
        return WHOLE_CELL if self.op.is_relative else ()

    def forced(self, write: Write, current: str | None) -> str | None:
        """The value with what the write changed put back, whatever others have made of that since."""
        return write.before

    def is_order_sensitive(self) -> bool:
        """Whether two writes of this op that commute can still give another result in the other order."""
        return True

    def is_undone(self, write: Write, current: str | None) -> bool:
        """Whether the value alone proves that there is nothing left to take back."""
        return False

    def is_partly_undone(self, write: Write, current: str | None) -> bool:
        """Whether it proves that of some part of the write."""
        return self.is_undone(write, current)


def run(write: Write, value: str | None) -> str | None:
    """Apply a write, guard included, to a value. Raises Uncertain."""
    if value == write.before:
        return write.after
    if write.guard is not None and not write.guard.passes(write.before, value):
        raise Tested
    return write.form.apply(write, value)


def run_tagged(tag: int, write: Write, value: str | None) -> str | None:
    try:
        return run(write, value)
    except Uncertain as doubt:
        raise Uncertain(doubt.why, tag, doubt.kind) from None
