"""Check the fields that declarations in JSON and in JavaScript have in common."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any


class BadFieldError(Exception):
    def __init__(self, field: str, finding: str) -> None:
        super().__init__(f'field "{field}": {finding}')


def refuse_unknown(entry: dict[str, Any], known: Sequence[str]) -> None:
    for field in entry:
        if field not in known:
            nearest = get_close_matches(field, known, n=1) or known
            raise BadFieldError(field, f"not known. Use {', '.join(nearest)}.")


def name(entry: dict[str, Any], field: str) -> str:
    if not isinstance(value := entry.get(field), str) or not value:
        raise BadFieldError(field, "must be a name in quotes." if field in entry else "is missing. Add it.")
    return value


def captures(entry: dict[str, Any]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names captured from the result, and those captured from the arguments."""
    from_result, from_args = _names(entry, "capturesFromResult"), _names(entry, "capturesFromArgs")
    if both := set(from_result) & set(from_args):
        raise BadFieldError("capturesFromArgs", f'"{min(both)}" is also in capturesFromResult. Keep one.')
    return from_result, from_args


def _names(entry: dict[str, Any], field: str) -> tuple[str, ...]:
    names = entry.get(field, [])
    if not isinstance(names, list) or not all(isinstance(each, str) and each for each in names):
        raise BadFieldError(field, 'must be a list of names, such as ["id"].')
    return tuple(names)
