"""The `additive` op: c = c + x and c = c - x."""

from decimal import MAX_PREC, Context, Decimal
from typing import Self

from gmonk.ops.arithmetic import constant, terms
from gmonk.ops.floats import FLOATS
from gmonk.ops.form import Form, Write
from gmonk.ops.model import Column, Op, Uncertain
from gmonk.ops.numbers import NUMERIC_TYPES, ROUNDED, Exact, digits_needed, scale_of
from gmonk.ops.rounding import certain
from gmonk.ops.running_sum import RunningSum, Summing
from gmonk.sqlparse.expression import Node
from gmonk.sqlparse.lexer import Literals

_EXACT = Context(prec=MAX_PREC)


class Additive(Summing):
    op = Op.ADDITIVE
    lane = RunningSum

    # The sum of the terms and its scale, if the statement spells them out.
    operand: Exact | None = None
    operand_scale = 0
    # Whether it counts NULL as some number, and which, if that is known.
    coalesces = True
    default: Exact | None = 0
    # A float is rounded after each term, and the images show only the last rounding.
    several = False

    def __init__(self, column: Column) -> None:
        super().__init__(column)
        self.uniform = not self.kind.is_float

    @classmethod
    def accepts(cls, column: Column) -> bool:
        return column.type in NUMERIC_TYPES or column.type == "money"

    @classmethod
    def recognise(cls, column: Column, node: Node, literals: Literals) -> Self | None:
        found = terms(node, literals, column)
        if found is None or not found[1]:
            return None
        base, signed = found
        form = cls(column)
        form.coalesces, form.several = base.kind == "call", len(signed) > 1
        if form.coalesces:
            default = constant(base.args[1], literals)
            form.default = default.value if default and default.type not in FLOATS else None
        operand: Exact = 0
        for sign, term in signed:
            number = constant(term, literals)
            if number is None or column.type == "money":
                return form
            scale = form.kind.scale
            if number.type in FLOATS or (scale is not None and (scale < 0 or digits_needed(number.value) > scale)):
                form.uniform = False
            else:
                operand += sign * number.value
                form.operand_scale = max(form.operand_scale, number.scale)
        form.node, form.literals, form.literal = node, literals, True
        if form.uniform:
            form.operand = int(operand) if operand.denominator == 1 else operand
        return form

    def fits(self, before: str | None, after: str | None) -> bool:
        if after is None:
            return before is None
        if before is None:
            return self.coalesces and (self.node is None or self.default is None or self.computes(before, after))
        try:
            if self.kind.is_integer and self.uniform:
                return self.operand is None or int(after) - int(before) == self.operand
            if self.operand is not None:
                return _EXACT.subtract(Decimal(after), Decimal(before)) == self.operand or self.computes(before, after)
            if self.node:
                return self.computes(before, after)
            if self.column.type == "money" or not (before[-1].isdigit() and after[-1].isdigit()):
                self.kind.read(before), self.kind.read(after)
        except (Uncertain, ValueError, ArithmeticError):
            return before == after
        return True

    def either(self, others: list[Form]) -> Form | None:
        alike = all(
            isinstance(other, Additive) and other.uniform and other.coalesces == self.coalesces for other in others
        )
        return self if not others or (alike and self.uniform) else None

    def is_order_sensitive(self) -> bool:
        return self.column.type in FLOATS

    def constant_sum(self) -> str | None:
        if not self.uniform or self.column.type == "money":
            return None
        return "" if self.operand is None else str(Decimal(self.operand.numerator) / self.operand.denominator)

    def estimate(self, before: Exact, after: Exact, value: Exact) -> Exact:
        return value + after - before

    def scale_added(self, before: str | None, after: str | None) -> int:
        if self.operand is not None:
            return self.operand_scale
        if scale_of(after or "") > scale_of(before or ""):
            return scale_of(after or "")
        # Trailing zeros of a parameter leave no trace. They would change how the value prints, not the value.
        return digits_needed(self.kind.read(after) - self.kind.read(before or "0"))

    def origins(self, undo: Write, value: str | None) -> list[str | None]:
        if not self.uniform or value is None or undo.after is None:
            return super().origins(undo, value)
        number = self.guess(undo, self.kind.read(value))
        return [self.kind.text(number, max(min(scale_of(value), scale_of(undo.after)), digits_needed(number)))]

    def from_images(self, before: str | None, after: str | None, value: str | None) -> str | None:
        if value is None and not self.coalesces:
            return None
        kind = self.kind
        if after is None or (before is None and not self.coalesces):
            raise Uncertain("it added to NULL, which hides its operand")
        old, number = (self.default if text is None else kind.read(text) for text in (before, value))
        if old is None or number is None:
            raise Uncertain("its value for NULL is not in the statement")
        if kind.is_float:
            if self.several:
                raise Uncertain(ROUNDED)
            return certain([kind.text(number + end - old) for end in kind.unrounded(after)])
        scale = 0 if kind.scale is not None else max(scale_of(value or ""), self.scale_added(before, after))
        return kind.text(number + kind.read(after) - old, scale)
