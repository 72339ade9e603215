"""Numeric columns: reading their text, and storing a value in them as PostgreSQL would."""

import re
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from gmonk.ops.floats import FLOATS, OVERFLOW, float_text, midpoints, narrow, step
from gmonk.ops.model import Uncertain

Exact = int | Fraction

INTEGERS = {"int2": 2**15, "int4": 2**31, "int8": 2**63}
NUMERIC_TYPES = frozenset([*INTEGERS, *FLOATS, "numeric"])
ROUNDED = "rounding hides its operand"

# Takes an open end of an interval just inside it.
_NUDGE = Fraction(1, 10**400)
_MAX_EXPONENT = 150_000


def decimal(text: str) -> Decimal:
    try:
        number = Decimal(text)
    except ArithmeticError:
        raise Uncertain("the value is not a number") from None
    if not number.is_finite() or abs(number.adjusted()) > _MAX_EXPONENT:
        raise Uncertain("the value is not a finite number")
    return number


def scale_of(text: str) -> int:
    return len(text.partition(".")[2])


def digits_needed(value: Exact) -> int:
    """How many decimal places it takes to write a value exactly."""
    rest, places = value.denominator, 0
    while rest > 1:
        factor = next((factor for factor in (10, 2, 5) if rest % factor == 0), None)
        if factor is None:
            raise Uncertain(ROUNDED)
        rest, places = rest // factor, places + 1
    return places


def round_to(value: Exact, scale: int) -> Exact:
    """Round halves away from zero."""
    unit = Fraction(10) ** -scale
    units = int(abs(value / unit) + Fraction(1, 2))
    return (units if value >= 0 else -units) * unit


class NumberType:
    """`scale` is None for floats and for numeric with no precision; `limit` is the first value out of range."""

    def __init__(self, name: str, typmod: int) -> None:
        self.name = name
        self.is_integer = name in INTEGERS
        self.is_float = name in FLOATS
        self.scale: int | None = 0 if self.is_integer else None
        self.limit: Exact | None = INTEGERS.get(name)
        if name == "money":
            self.scale, self.limit = 2, Fraction(2**63, 100)
        elif name == "numeric" and typmod >= 4:
            self.scale = (((typmod - 4) & 0x7FF) ^ 1024) - 1024
            self.limit = Fraction(10) ** (((typmod - 4) >> 16) - self.scale)

    def read(self, text: str | None) -> Exact:
        if text is None:
            raise Uncertain("the value was NULL")
        if self.is_integer and text.lstrip("-").isdecimal():
            return int(text)
        if self.name == "money":
            # Other locales print money in ways that cannot be told apart from the text alone.
            if not re.fullmatch(r"-?\$\d{1,3}(,\d{3})*\.\d\d", text):
                raise Uncertain("the currency format is not recognised")
            text = text.replace("$", "").replace(",", "")
        value = Fraction(*decimal(text).as_integer_ratio())
        return Fraction(narrow(value, self.name)) if self.is_float else value

    def holds(self, value: Exact) -> bool:
        limit = self.limit
        return limit is None or -limit < value < limit or (value == -limit and self.name != "numeric")

    def text(self, value: Exact, scale: int = 0) -> str:
        """The value as the column would hold it. `scale` counts only where the type has none."""
        if self.is_float:
            return float_text(narrow(value, self.name), self.name)
        if self.scale is not None:
            scale = self.scale
        if scale < 0 or (value * 10**scale).denominator != 1:
            value = round_to(value, scale)
        if not self.holds(value):
            raise Uncertain(OVERFLOW)
        scale = max(scale, 0)
        digits = f"{Decimal(int(abs(value) * 10**scale)):f}".zfill(scale + 1)
        sign = "-" if value < 0 else ""
        if self.name == "money":
            return f"{sign}${int(digits[:-2]):,}.{digits[-2:]}"
        return f"{sign}{digits[:-scale]}.{digits[-scale:]}" if scale else sign + digits

    def unrounded(self, text: str | None) -> tuple[Exact, Exact]:
        """The least and the greatest value that would be stored as this one."""
        value = self.read(text)
        if self.is_float:
            low, high = midpoints(float(value), self.name)
        elif self.scale is None:
            return value, value
        else:
            half = Fraction(10) ** -self.scale / 2
            low, high = value - half, value + half
        return (
            low if self._rounds_to(low, value) else low + _NUDGE,
            high if self._rounds_to(high, value) else high - _NUDGE,
        )

    def _rounds_to(self, edge: Fraction, value: Exact) -> bool:
        if self.is_float:
            return bool(value) and narrow(edge, self.name) == value
        return round_to(edge, self.scale or 0) == value

    def neighbours(self, value: Exact, reach: int) -> list[str]:
        """The storable values around this one, in order. The type must round."""
        if self.is_float:
            centre = narrow(value, self.name)
            return [float_text(step(centre, self.name, by), self.name) for by in range(-reach, reach + 1)]
        unit = Fraction(10) ** -(self.scale or 0)
        return [self.text(value + by * unit) for by in range(-reach, reach + 1)]


@lru_cache(maxsize=256)
def number_type(name: str, typmod: int) -> NumberType:
    return NumberType(name, typmod)
