"""Numbers, values and keys as a person reads them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

Values = Mapping[str, str | None]

_controls = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: object) -> str:
    """Text from the database must not steer a terminal, or reorder what a person reads."""
    return _controls.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def clip(text: str, most: int, start: int = 0) -> str:
    """About `most` characters from `start`, saying how many follow."""
    shown = f"{text[start : start + most]}... ({len(text) - start - most:,} more)"
    return ("..." if start else "") + (text[start:] if len(text) - start <= len(shown) else shown)


def value(text: str | None, most: int = 60, start: int = 0) -> str:
    """Quoted only where it could be taken for NULL, or its edges would not show."""
    if text is None:
        return "NULL"
    shown = clip(text, most, start)
    return f"'{shown}'" if text in ("", "NULL") or text != text.strip() else shown


def first_difference(old: str | None, new: str | None, most: int) -> int:
    """Where to start clipping two long values, so that they do not look equal."""
    old, new = old or "", new or ""
    same = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    return same - most // 4 if same > most * 3 // 4 and old != new else 0


def row_name(table: str, key: Values) -> str:
    cells = ", ".join(f"{column}={value(text, 40)}" for column, text in key.items())
    return f"{table} ({clip(cells, 120)})"


@dataclass(frozen=True)
class RowDiff:
    """One row in two states; None where it is absent."""

    table: str
    key: Values
    old: Values | None
    new: Values | None

    @property
    def kind(self) -> str:
        return "insert" if self.old is None else "delete" if self.new is None else "update"

    @property
    def columns(self) -> list[str]:
        """Those worth showing: of an update only the changed ones."""
        if self.old is None or self.new is None:
            return [column for column in self.old or self.new or {} if column not in self.key]
        return [column for column in self.new if self.old.get(column) != self.new[column]]
