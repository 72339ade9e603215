"""The `multiplicative` op: c = c * k and c = c / k."""

import math
from fractions import Fraction
from typing import Self

from gmonk.ops.arithmetic import constant, is_harmless_cast
from gmonk.ops.form import Write
from gmonk.ops.model import Column, Op, Uncertain
from gmonk.ops.numbers import NUMERIC_TYPES, ROUNDED, Exact, digits_needed, scale_of
from gmonk.ops.rounding import Arithmetic, Rerun, certain
from gmonk.sqlparse.expression import Node
from gmonk.sqlparse.lexer import Literals


class Multiplicative(Arithmetic):
    op = Op.MULTIPLICATIVE
    lane = Rerun

    # The operators, innermost first.
    steps = "*"
    factor: Fraction | None = None

    @classmethod
    def accepts(cls, column: Column) -> bool:
        return column.type in NUMERIC_TYPES

    @classmethod
    def recognise(cls, column: Column, node: Node, literals: Literals) -> Self | None:
        steps: list[tuple[str, Node]] = []
        inner = node
        while not inner.is_column(column.name):
            if inner.kind == "cast" and is_harmless_cast(inner, literals, column):
                inner = inner.args[0]
                continue
            if inner.kind != "op" or inner.name not in ("*", "/") or len(inner.args) != 2:
                return None
            left, right = inner.args
            if inner.name == "*" and not left.depends_on(column.name):
                left, right = right, left
            if right.depends_on(column.name):
                return None
            steps.insert(0, (inner.name, right))
            inner = left
        if not steps:
            return None
        form = cls(column)
        form.steps = "".join(symbol for symbol, _ in steps)
        operands = [(symbol, number) for symbol, operand in steps if (number := constant(operand, literals))]
        if len(operands) == len(steps):
            form.node, form.literals, form.literal = node, literals, True
            if all(number.value for _, number in operands):
                factors = (Fraction(number.value) ** (1 if symbol == "*" else -1) for symbol, number in operands)
                form.factor = Fraction(math.prod(factors))
        return form

    def fits(self, before: str | None, after: str | None) -> bool:
        if before is None or after is None:
            return before == after
        if self.node:
            return self.computes(before, after)
        try:
            return bool(self.kind.read(before)) or not self.kind.read(after)
        except Uncertain:
            return before == after

    def estimate(self, before: Exact, after: Exact, value: Exact) -> Exact:
        if not before:
            raise Uncertain("it worked on zero, which hides its operand")
        return Fraction(value) * after / before

    def guess(self, undo: Write, value: Exact) -> Exact:
        return value / self.factor if self.factor else super().guess(undo, value)

    def from_images(self, before: str | None, after: str | None, value: str | None) -> str | None:
        if value is None:
            return None
        kind = self.kind
        old, new, number = kind.read(before), kind.read(after), kind.read(value)
        if not number and kind.scale is not None:
            return value
        if kind.scale is None and not kind.is_float:
            factor = self.estimate(old, new, 1)
            scale = scale_of(after or "") - scale_of(before or "")
            if "/" in self.steps or digits_needed(factor) > scale:
                raise Uncertain(ROUNDED)
            return kind.text(number * factor, scale_of(value) + scale)
        if len(self.steps) > 1 and (kind.is_float or (kind.is_integer and "/" in self.steps)):
            raise Uncertain(ROUNDED)
        results = [kind.text(self.estimate(old, end, number)) for end in kind.unrounded(after)]
        if kind.is_integer and self.steps == "/":
            results += [kind.text(int(Fraction(number, divisor))) for divisor in _divisors(int(old), int(new))]
        return certain(results)


def _divisors(dividend: int, quotient: int) -> list[int]:
    """The least and the greatest integer that gives this quotient in integer division, which truncates."""
    if not quotient:
        return [abs(dividend) + 1, -abs(dividend) - 1, 2**64]
    least, greatest = abs(dividend) // (abs(quotient) + 1) + 1, abs(dividend) // abs(quotient)
    sign = 1 if (dividend < 0) == (quotient < 0) else -1
    return [sign * least, sign * greatest] if least <= greatest else []
