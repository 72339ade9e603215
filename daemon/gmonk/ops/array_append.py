"""The `array-append` op: c = c || x, array_append and array_cat."""

from typing import NamedTuple, Self

from gmonk.ops.array_text import array_text, read_array, read_strings
from gmonk.ops.form import Form, Lane, Tested, Write
from gmonk.ops.model import Column, Op, Uncertain
from gmonk.sqlparse.expression import Node
from gmonk.sqlparse.lexer import Literals

_MOVED = "the appended elements are no longer where they were"


class Splice(NamedTuple):
    """After `start` unchanged elements, `old` became `new`. Only an undo or a redo has anything in `old`."""

    start: int
    old: list[str]
    new: list[str]


def _splice(write: Write) -> Splice:
    if write.memo is None:
        old, new = read_array(write.before)[1], read_array(write.after)[1]
        start = min(len(old), len(new))
        if old[:start] != new[:start]:
            start = next(index for index in range(start) if old[index] != new[index])
        write.memo = Splice(start, old[start:], new[start:])
    splice: Splice = write.memo
    return splice


class Appends(Lane):
    """The kept appends are the array's tail, so the write being undone ends where that begins."""

    __slots__ = ("_guarded", "_tail")

    def __init__(self) -> None:
        super().__init__()
        self._tail = 0
        self._guarded: dict[int, Write] = {}

    def keep(self, tag: int, write: Write) -> None:
        super().keep(tag, write)
        self._tail += self._appended(write)
        if write.guard is not None:
            self._guarded[tag] = write

    def cancel(self, tag: int) -> None:
        self._tail -= self._appended(self.kept.pop(tag))
        self._guarded.pop(tag, None)

    def undo(self, write: Write, current: str | None) -> str | None:
        if write.before == write.after:
            return current
        for tag, kept in self._guarded.items():
            # Taking elements away cannot make an array hold what it lacked.
            doubtful = kept.guard and kept.guard.opaque and (write.inverse or not kept.guard.only_absence)
            if write.before is None or doubtful:
                raise Tested(tag)
        start, old, new = _splice(write)
        lower, elements = read_array(current)
        end = len(elements) - self._tail
        if end >= len(new) and elements[end - len(new) : end] == new:
            elements[end - len(new) : end] = old
        elif write.inverse and start <= end and elements[:start] == read_array(write.after)[1][:start]:
            elements[start:start] = old[: len(old) - len(new)]
        else:
            raise Uncertain(_MOVED)
        if not elements and write.before is None and all(kept.inverse for kept in self.kept.values()):
            return None
        return array_text(lower, elements)

    @staticmethod
    def _appended(write: Write) -> int:
        try:
            _, old, new = _splice(write)
        except Uncertain:
            return 0
        return 0 if old or write.inverse else len(new)


class ArrayAppend(Form):
    op = Op.ARRAY_APPEND
    lane = Appends

    # How many elements the statement appends, if it shows that.
    count: int | None = None

    @classmethod
    def accepts(cls, column: Column) -> bool:
        # An array of boxes has another delimiter.
        return column.type.startswith("_") and column.type != "_box"

    @classmethod
    def recognise(cls, column: Column, node: Node, literals: Literals) -> Self | None:
        counts: list[int | None] = []
        while not node.is_column(column.name):
            if node.kind == "cast":
                if len(node.args) > 1 or node.name not in (f"{column.type[1:]}[]", column.type, "text[]"):
                    return None
            elif node.kind not in ("op", "call") or len(node.args) != 2 or node.args[1].depends_on(column.name):
                return None
            elif node.name in ("||", "array_cat", "array_append"):
                counts.append(1 if node.name == "array_append" else _count(node.args[1], literals))
            elif (
                node.name != "coalesce"
                or _count(node.args[1], literals) != 0
                or not node.args[0].uncast().is_column(column.name)
            ):
                return None
            node = node.args[0]
        if not counts:
            return None
        form = cls(column)
        if None not in counts:
            form.count, form.literal = sum(count or 0 for count in counts), True
        return form

    def fits(self, before: str | None, after: str | None) -> bool:
        if after is None:
            return before is None
        try:
            (old_lower, old), (new_lower, new) = read_array(before), read_array(after)
        except Uncertain:
            return False
        return old_lower == new_lower and new[: len(old)] == old and self.count in (None, len(new) - len(old))

    def either(self, others: list[Form]) -> Form | None:
        return self

    def apply(self, write: Write, value: str | None) -> str | None:
        start, old, new = _splice(write)
        lower, elements = read_array(value)
        if not write.inverse:
            elements += new[: len(new) - len(old)]
            return value if write.after is None else array_text(lower, elements)
        removed = old[: len(old) - len(new)]
        places = [at for at in range(len(elements) + 1) if elements[at : at + len(removed)] == removed]
        results = {array_text(lower, elements[:at] + elements[at + len(removed) :]) for at in places}
        if len(results) == 1:
            return results.pop()
        if start in places and elements[:start] == read_array(write.before)[1][:start]:
            return array_text(lower, elements[:start] + elements[start + len(removed) :])
        raise Uncertain(_MOVED)


def _count(operand: Node, literals: Literals) -> int | None:
    inner = operand.uncast()
    if inner.kind == "call" and inner.name == "array":
        return len(inner.args)
    if operand.kind == "cast" and not operand.name.endswith("[]"):
        return None
    strings = read_strings(operand.text(literals) or "")
    return None if strings is None else len(strings)
