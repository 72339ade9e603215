"""Undo by running the kept writes again, for arithmetic whose rounding makes order matter."""

from gmonk.ops.arithmetic import compute
from gmonk.ops.form import Form, Lane, Write, run_tagged
from gmonk.ops.model import Column, Uncertain
from gmonk.ops.numbers import ROUNDED, Exact, digits_needed, number_type, round_to, scale_of
from gmonk.sqlparse.expression import Node
from gmonk.sqlparse.lexer import Literals

# How far from the estimate to look for the values that an undone write can have started from.
_REACH = 12
_MAX_ORIGINS = 64
_HIDDEN = "rounding hides the earlier value"


class Arithmetic(Form):
    """An op on numbers. `node` is the whole expression, if the statement spells all of it out."""

    node: Node | None = None
    literals: Literals = ()

    def __init__(self, column: Column) -> None:
        self.column = column
        self.kind = number_type(column.type, column.typmod)

    def from_images(self, before: str | None, after: str | None, value: str | None) -> str | None:
        """Apply to `value` whichever operand turned `before` into `after`."""
        raise NotImplementedError

    def estimate(self, before: Exact, after: Exact, value: Exact) -> Exact:
        """The same, with no regard for rounding."""
        raise NotImplementedError

    def computes(self, before: str | None, after: str | None) -> bool:
        """Whether the spelled-out expression turns one image into the other."""
        if before == after and before in ("NaN", "Infinity", "-Infinity"):
            return True
        try:
            return self._forward(before, after, before) == after
        except Uncertain:
            return False

    def apply(self, write: Write, value: str | None) -> str | None:
        if not write.inverse:
            return self._forward(write.before, write.after, value)
        return only(self.origins(write, value))

    def origins(self, undo: Write, value: str | None) -> list[str | None]:
        """The values from which the write that `undo` took back would have made this one."""
        if value is None or undo.after is None:
            return [None]
        kind = self.kind
        guess = self.guess(undo, kind.read(value))
        if kind.is_float or kind.scale is not None:
            near = kind.neighbours(guess, _REACH)
            found = [text for text in near if self._forward(undo.after, undo.before, text) == value]
            if near[0] in found or near[-1] in found:
                raise Uncertain(_HIDDEN)
            return list(found)
        # Multiplication adds to the scale of a numeric with no precision; division replaces it.
        grown = scale_of(undo.before or "") - scale_of(undo.after)
        scale = max(scale_of(value) - grown, 0)
        text = kind.text(guess, max(scale, digits_needed(round_to(guess, scale))))
        return [text] if self._forward(undo.after, undo.before, text) == value else []

    def guess(self, undo: Write, value: Exact) -> Exact:
        return self.estimate(self.kind.read(undo.before), self.kind.read(undo.after), value)

    def _forward(self, before: str | None, after: str | None, value: str | None) -> str | None:
        if self.node is None:
            return self.from_images(before, after, value)
        return compute(self.node, self.literals, self.column, value)


class Rerun(Lane):
    __slots__ = ()

    def undo(self, write: Write, current: str | None) -> str | None:
        # A write that changed nothing might have, but for what a kept undo has taken back since.
        if write.before == write.after and not any(kept.inverse for kept in self.kept.values()):
            return current
        history = list(reversed(self.kept.items()))
        # What a kept undo took back is older than `write`, so it comes out first.
        starts = [write.before]
        for tag, kept in history:
            if kept.inverse and isinstance(kept.form, Arithmetic):
                try:
                    starts = [origin for start in starts for origin in kept.form.origins(kept, start)]
                except Uncertain as doubt:
                    raise Uncertain(doubt.why, tag, doubt.kind) from None
                if len(starts) > _MAX_ORIGINS:
                    raise Uncertain(_HIDDEN, tag)
        forward = [(tag, kept) for tag, kept in history if not kept.inverse]
        if len(forward) < len(history) and not write.inverse:
            # A start counts only if it explains the value that is there now.
            starts = [start for start in starts if _through(forward, _unguarded(write, start)) == current]
        return only([_through(forward, start) for start in starts])


def only(values: list[str | None], why: str = _HIDDEN) -> str | None:
    if len(set(values)) != 1:
        raise Uncertain(why)
    return values[0]


def certain(values: list[str]) -> str | None:
    """The result, if both ends of an operand's interval give the same one."""
    return only(list(values), ROUNDED)


def _unguarded(write: Write, value: str | None) -> str | None:
    return write.after if value == write.before else write.form.apply(write, value)


def _through(writes: list[tuple[int, Write]], value: str | None) -> str | None:
    for tag, write in writes:
        value = run_tagged(tag, write, value)
    return value
