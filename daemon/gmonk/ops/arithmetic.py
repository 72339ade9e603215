"""Evaluates + - * / and casts with PostgreSQL's choice of types, scales and rounding."""

import operator
from fractions import Fraction
from typing import Any, NamedTuple

from gmonk.ops.floats import FLOATS, OVERFLOW, float_text, narrow
from gmonk.ops.model import Column, Uncertain
from gmonk.ops.numbers import INTEGERS, NUMERIC_TYPES, Exact, NumberType, decimal, number_type, round_to
from gmonk.sqlparse.expression import Node
from gmonk.sqlparse.lexer import Literals, is_number

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_UNSEEN = "its operand is not in the statement"


class Number(NamedTuple):
    """`value` is a float for the float types, else exact. A quoted literal has the type "unknown"."""

    value: Any
    type: str
    scale: int = 0


def constant(node: Node, literals: Literals) -> Number | None:
    """The value of an expression made of literals."""
    if node.uses or node.kind in ("value", "other"):
        return None
    try:
        return _evaluate(node, literals, None)
    except Uncertain:
        return None


def compute(node: Node, literals: Literals, column: Column, text: str | None) -> str | None:
    """What `column = node` stores when the column holds `text`. The node must name no other column."""
    kind = number_type(column.type, column.typmod)
    number = _evaluate(node, literals, None if text is None else _convert(_read(text, "unknown"), kind))
    if number is None:
        return None
    number = _convert(number, kind)
    return float_text(number.value, kind.name) if kind.is_float else kind.text(number.value, number.scale)


def cast_type(node: Node, literals: Literals) -> NumberType | None:
    modifiers = [modifier.text(literals) or "" for modifier in node.args[1:]]
    if node.name not in NUMERIC_TYPES or not all(text.isdecimal() and len(text) < 5 for text in modifiers):
        return None
    precision, scale, *_ = *map(int, modifiers), 0, 0
    return number_type(node.name, (precision << 16 | scale) + 4 if modifiers else -1)


def is_harmless_cast(node: Node, literals: Literals, column: Column) -> bool:
    """Whether a cast keeps every digit that the column can hold."""
    own, to = number_type(column.type, column.typmod), cast_type(node, literals)
    if to is None:
        return node.name == column.type == "money"
    if own.is_float or to.is_float:
        return to.name == own.name or (to.name == "float8" and own.name in ("float4", "int2", "int4"))
    return to.scale is None or (own.scale is not None and to.scale >= own.scale)


def _evaluate(node: Node, literals: Literals, own: Number | None) -> Number | None:
    if node.kind == "column":
        return own
    if node.kind == "literal":
        text = node.text(literals)
        if text is None:
            raise Uncertain(_UNSEEN)
        if not is_number(literals[node.slot]):
            return _read(text, "unknown")
        if text.lstrip("-").isdecimal() and len(text) < 21 and -(2**63) <= (value := int(text)) < 2**63:
            return Number(value, "int4" if -(2**31) <= value < 2**31 else "int8")
        return _read(text, "numeric")
    if node.kind == "cast" and (to := cast_type(node, literals)):
        number = _evaluate(node.args[0], literals, own)
        return number and _convert(number, to)
    if node.kind == "call" and node.name == "coalesce" and len(node.args) == 2:
        first, default = _evaluate(node.args[0], literals, own), constant(node.args[1], literals)
        if first and default:
            return _convert(first, number_type(_common(first.type, default.type, "float4"), -1))
        if first is None and default is None:
            raise Uncertain(_UNSEEN)
        return first or default
    if node.kind != "op" or node.name not in _OPERATORS:
        raise Uncertain(_UNSEEN)
    left = _evaluate(node.args[0], literals, own)
    if len(node.args) == 1:
        return left and left._replace(value=-left.value if node.name == "-" else left.value)
    right = _evaluate(node.args[1], literals, own)
    return left and right and _operate(node.name, left, right)


def _read(text: str, kind: str) -> Number:
    number = decimal(text)
    if text == "-0" and kind == "unknown":
        return Number(-0.0, kind)
    return Number(Fraction(*number.as_integer_ratio()), kind, max(0, -int(number.as_tuple().exponent)))


def _common(left: str, right: str, mixed_float4: str) -> str:
    if left == right or "unknown" in (left, right):
        return right if left == "unknown" else left
    if "float8" in (left, right):
        return "float8"
    if "float4" in (left, right):
        return mixed_float4
    return "numeric" if "numeric" in (left, right) else max(left, right)


def _operate(symbol: str, left: Number, right: Number) -> Number:
    kind = number_type(_common(left.type, right.type, "float8"), -1)
    left, right = _convert(left, kind), _convert(right, kind)
    if symbol == "/" and not right.value:
        raise Uncertain("it would divide by zero")
    if kind.is_float:
        return Number(narrow(_OPERATORS[symbol](left.value, right.value), kind.name), kind.name)
    value = _OPERATORS[symbol](Fraction(left.value), right.value)
    if kind.is_integer:
        return _convert(Number(int(value), kind.name), kind)
    if symbol == "/":
        scale = _division_scale(left, right)
        return Number(round_to(value, scale), "numeric", scale)
    return Number(value, "numeric", left.scale + right.scale if symbol == "*" else max(left.scale, right.scale))


def _division_scale(left: Number, right: Number) -> int:
    """PostgreSQL aims at 16 significant digits, estimating the quotient's size in base 10,000."""
    (left_weight, left_digit), (right_weight, right_digit) = _leading(left.value), _leading(right.value)
    weight = left_weight - right_weight - (left_digit <= right_digit)
    return min(max(16 - 4 * weight, left.scale, right.scale, 0), 1000)


def _leading(value: Exact) -> tuple[int, int]:
    rest, weight = abs(Fraction(value)), 0
    while rest >= 10_000:
        rest, weight = rest / 10_000, weight + 1
    while 0 < rest < 1:
        rest, weight = rest * 10_000, weight - 1
    return weight, int(rest)


def _convert(number: Number, to: NumberType) -> Number:
    if to.is_float:
        return Number(narrow(number.value, to.name), to.name)
    if number.type in FLOATS:
        if to.name in INTEGERS:
            number = Number(round(number.value), to.name)
        else:
            number = _read(f"{number.value:.{FLOATS[number.type][2]}g}", "numeric")
    value = Fraction(number.value)
    if to.scale is None:
        return Number(value, to.name, number.scale)
    rounded = value if value.denominator == 1 and to.scale >= 0 else round_to(value, to.scale)
    if not to.holds(rounded):
        raise Uncertain(OVERFLOW)
    return Number(rounded, to.name, max(to.scale, 0))


def terms(node: Node, literals: Literals, column: Column) -> tuple[Node, list[tuple[int, Node]]] | None:
    """Split a sum into the column, perhaps under COALESCE, and the signed terms that do not depend on it."""
    name = column.name
    if node.is_column(name):
        return node, []
    if node.kind == "cast":
        return terms(node.args[0], literals, column) if is_harmless_cast(node, literals, column) else None
    if len(node.args) != 2:
        return None
    left, right = node.args
    if node.kind == "call" and node.name == "coalesce" and not right.depends_on(name):
        inner = terms(left, literals, column)
        return (node, []) if inner and not inner[1] else None
    if node.kind != "op" or node.name not in ("+", "-"):
        return None
    if node.name == "+" and not left.depends_on(name):
        left, right = right, left
    found = None if right.depends_on(name) else terms(left, literals, column)
    return found and (found[0], [*found[1], (1 if node.name == "+" else -1, right)])
