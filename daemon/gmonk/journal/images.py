"""Row images as the journal stores them. sql/core/images.sql describes the format."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import cast

SEPARATOR, NULL, ABSENT, LARGE, HEX, HIDDEN = _RESERVED = "\x01\x02\x03\x04\x05\x06"
FIRST_PLAIN = chr(ord(HIDDEN) + 1)  # a cell that sorts from here on is its own value
RESERVED = f"[{SEPARATOR}-{HIDDEN}]"  # a value that holds one of these is stored in hex
LONGEST_KEY = 40
PIECE_SEPARATOR = HEX + HEX  # between the images or keys of a pack; none of them holds it, or ends in HEX

# A decoded row holds values, None for NULL, and ABSENT or HIDDEN where the journal has no value.
# A value that is itself one of those two stays in its hex form, so the three cannot be confused.
Row = list[str | None]

_needs_hex = re.compile(RESERVED).search
_ONLY_HEX = (HEX + "03", HEX + "06")


def digest(value: bytes) -> bytes:
    """The cell that stands for a large value or a long key."""
    return LARGE.encode() + hashlib.sha256(value).hexdigest()[:24].encode()


class Codec:
    """Between images and rows, for one database."""

    def __init__(self, encoding: str, large_values: Mapping[str, str]) -> None:
        self.encoding = encoding
        self.large_values = large_values

    def decode(self, image: str) -> Row:
        cells = image.split(SEPARATOR)
        if LARGE in image or HEX in image:
            return [*map(self.value, cells)]
        return [None if cell == NULL else cell for cell in cells] if NULL in image else cast(Row, cells)

    def value(self, cell: str) -> str | None:
        if cell >= FIRST_PLAIN:
            return cell
        if cell == NULL:
            return None
        if cell.startswith(LARGE):
            return self.large_values.get(cell, ABSENT)
        if cell.startswith(HEX) and cell not in _ONLY_HEX:
            return bytes.fromhex(cell[1:]).decode(self.encoding)
        return cell

    def encode(self, row: Sequence[str | None]) -> str:
        cells = [NULL if value is None else value for value in row]
        # One look at all the values together is far cheaper than one at each.
        values = "".join([value for value in row if value and value != ABSENT])
        if any(map(values.__contains__, _RESERVED)):
            cells = [NULL if v is None else self._coded_cell(v) if _needs_hex(v) else v for v in row]
        return SEPARATOR.join(cells)

    def keys(self, key: Sequence[int], before: Row | None, after: Row | None) -> tuple[str, str | None]:
        """A change's key in the journal, and its new key if it has one. `key` are the places of the key's columns."""
        old, new = ([row[i] for i in key] or row for row in (before or after or [], after or before or []))
        return self._short_key(old), None if new == old else self._short_key(new)

    def _short_key(self, cells: Row) -> str:
        """The same as gmonk.short_key in SQL."""
        key = self.encode(cells)
        stored = key.encode(self.encoding)
        return key if len(stored) <= LONGEST_KEY else digest(stored).decode()

    def _coded_cell(self, value: str) -> str:
        return value if value in (ABSENT, HIDDEN, *_ONLY_HEX) else HEX + value.encode(self.encoding).hex()


def real_value(value: str | None) -> str | None:
    """A decoded row's value as the table holds it."""
    return chr(int(value[1:], 16)) if value and value in _ONLY_HEX else value


def merged(before: Row, after: Row) -> Row:
    """An update's whole after image."""
    return [old if new == ABSENT else new for old, new in zip(before, after, strict=True)]


def sparse(before: Row, after: Row) -> Row:
    """An update's after image as it is stored."""
    return [ABSENT if new == old else new for old, new in zip(before, after, strict=True)]
