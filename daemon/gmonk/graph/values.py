"""Comparing values by their text, for the types where that is certain. No I/O."""

import re
from collections.abc import Callable, Sequence
from decimal import MAX_PREC, Context, Decimal

from gmonk.journal.images import ABSENT, HIDDEN, Row
from gmonk.journal.layouts import Layout

Value = tuple[str | None, ...]
ValueOf = Callable[[Row | None], Value | None]

_INTEGERS = ("int2", "int4", "int8")
_TRUTH = {"t": "t", "true": "t", "f": "f", "false": "f"}
_number = re.compile(r"[-+]?([0-9]{1,400}\.?|[0-9]{0,400}\.[0-9]{1,400})([eE][-+]?[0-9]{1,3})?").fullmatch
_date = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}").fullmatch
_EXACT = Context(prec=MAX_PREC)


def _plain_number(text: str) -> str:
    return f"{_EXACT.normalize(_EXACT.plus(Decimal(text))):f}" if _number(text) else text


def folding(type_: str) -> Callable[[str], str] | None:
    """For a type whose equal values can be stored with different texts, what makes them the same."""
    if type_ == "numeric":
        return _plain_number
    if type_ == "bpchar":
        return lambda text: text.rstrip(" ")
    return str.lower if type_.endswith(".citext") else None


def canonical(type_: str, literal: str) -> str | None:
    """The folded text of the stored values that equal a literal. None where only the server could say."""
    if type_ in _INTEGERS or type_ == "numeric":
        return _plain_number(literal.strip()) if _number(literal.strip()) else None
    if fold := folding(type_):
        return fold(literal)
    if type_ == "uuid":
        digits = re.sub("[-{}]", "", literal.lower())
        return "-".join(digits[start:end] for start, end in ((0, 8), (8, 12), (12, 16), (16, 20), (20, None)))
    if type_ == "bool":
        return _TRUTH.get(literal.lower())
    return literal if type_ in ("text", "varchar") or (type_ == "date" and _date(literal)) else None


def value_of(layout: Layout, columns: Sequence[int], nulls_count: bool = False) -> ValueOf:
    """What a row holds in these columns: None if the row is absent, or a value is NULL or was not recorded."""
    folds = [folding(layout.types[index]) for index in columns]
    useless = {ABSENT, HIDDEN, HIDDEN + HIDDEN} | (set() if nulls_count else {None})

    def of(row: Row | None) -> Value | None:
        if row is None:
            return None
        value = tuple([row[index] for index in columns])
        if not useless.isdisjoint(value):
            return None
        return tuple(f(v) if f and v else v for f, v in zip(folds, value, strict=True)) if any(folds) else value

    return of
