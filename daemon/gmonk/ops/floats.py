"""float4 and float8 as PostgreSQL rounds and prints them."""

import math
import struct
from decimal import Decimal
from fractions import Fraction

from gmonk.ops.model import Uncertain

FLOATS = {"float4": ("<f", "<i", 6), "float8": ("<d", "<q", 15)}
OVERFLOW = "the value would be out of range"


def narrow(value: Fraction | float, kind: str) -> float:
    """The nearest value of the type."""
    layout = FLOATS[kind][0]
    try:
        result: float = struct.unpack(layout, struct.pack(layout, float(value)))[0]
    except OverflowError:
        raise Uncertain(OVERFLOW) from None
    if not math.isfinite(result) or (value and not result):
        raise Uncertain(OVERFLOW)
    return result


def step(value: float, kind: str, steps: int) -> float:
    """The value that many representable values further up."""
    layout, integer, _ = FLOATS[kind]
    bits = struct.unpack(integer, struct.pack(layout, abs(value)))[0]
    bits = (-bits if value < 0 else bits) + steps
    try:
        return narrow(math.copysign(struct.unpack(layout, struct.pack(integer, abs(bits)))[0], bits), kind)
    except struct.error:
        raise Uncertain(OVERFLOW) from None


def midpoints(value: float, kind: str) -> tuple[Fraction, Fraction]:
    """Everything strictly between these two rounds to the value."""
    exact = Fraction(value)
    return (exact + Fraction(step(value, kind, -1))) / 2, (exact + Fraction(step(value, kind, 1))) / 2


def float_text(value: float, kind: str) -> str:
    if not value:
        return "-0" if math.copysign(1, value) < 0 else "0"
    # Unlike repr(), PostgreSQL never prints a midpoint, even one that would read back correctly.
    low, high = midpoints(value, kind)
    spellings = (f"{value:.{digits}e}" for digits in range(17))
    shortest = Decimal(repr(value))
    if kind == "float4" or not low < shortest < high:
        shortest = next(number for number in map(Decimal, spellings) if low < number < high)
    exponent = shortest.adjusted()
    if -4 <= exponent < FLOATS[kind][2]:
        return _trim(f"{shortest:f}")
    return f"{_trim(f'{shortest:e}'.partition('e')[0])}e{exponent:+03d}"


def _trim(text: str) -> str:
    return text.rstrip("0").rstrip(".") if "." in text else text
