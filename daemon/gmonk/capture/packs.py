"""Encoding untagged changes as rows of gmonk.pack, for binary COPY. sql/history/packs.sql describes the format."""

import struct
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from itertools import accumulate
from operator import add
from typing import Any

from gmonk.journal.images import PIECE_SEPARATOR

COPY_COLUMNS = """first, last, earliest, latest, relation, layout, changes, distinct_statements, offsets, times, xids,
                  statements, kinds, keys, befores, afters"""
LARGEST_CHANGE = 16_000  # bytes of images. A larger change is compressed as well in a row of its own.
# A look-up decompresses a whole pack to read one change, so packs stay small.
MOST_CHANGES, MOST_BYTES = 1000, 500_000
WIDEST = 2**15 - 1  # in positions, since an offset is a smallint

# One table's changes, end to end in one flat list, which is the cheapest to add to. Each is: position, layout id,
# commit time, xid, statement id, kind, key, before image, after image. The time, the xid and the kind are already
# elements of a binary array, with their length in front.
Unpacked = list[Any]
FIELDS = 9
KINDS = {kind: b"\0\0\0\1" + kind.encode() for kind in "iud"}

_SMALLINT, _TIMESTAMPTZ, _INTEGER, _BIGINT, _CHAR = 21, 1184, 23, 20, 18
_head = struct.Struct("!hiqiq12s12siiiiii").pack
_array_head = struct.Struct("!6i").pack
_length = struct.Struct("!i").pack
_join = PIECE_SEPARATOR.encode().join


def encode(tables: Mapping[int, Unpacked]) -> list[bytes]:
    """The pieces of COPY data for the changes of each table."""
    pieces: list[bytes] = []
    for relation, changes in tables.items():
        for start, end in _bounds(changes):
            pieces += _pack(relation, changes[start * FIELDS : end * FIELDS])
    return pieces


def _bounds(changes: Unpacked) -> Iterator[tuple[int, int]]:
    """Where each pack starts and ends, counted in changes."""
    positions, layouts, befores, afters = (changes[field::FIELDS] for field in (0, 1, 7, 8))
    sizes = [0, *accumulate(map(add, map(len, befores), map(len, afters)))]
    start = 0
    while start < len(positions):
        near, small = bisect_right(positions, positions[start] + WIDEST), bisect_right(sizes, sizes[start] + MOST_BYTES)
        end = min(start + MOST_CHANGES, near, small)
        if len(set(layouts[start:end])) > 1:
            end = next(index for index in range(start, end) if layouts[index] != layouts[start])
        yield start, end
        start = end


def _pack(relation: int, changes: Unpacked) -> Iterator[bytes]:
    positions, layouts, times, xids, statements, kinds, *texts = (changes[field::FIELDS] for field in range(FIELDS))
    first, count = positions[0], len(positions)
    # As bytes, times sort in their order, since none is before 2000.
    yield _head(16, 8, first, 8, positions[-1], min(times), max(times), 4, relation, 4, layouts[0], 4, count)
    yield _numbers(_BIGINT, "q", sorted(set(statements)))
    yield _numbers(_SMALLINT, "h", [pos - first for pos in positions])
    yield _array(_TIMESTAMPTZ, count, b"".join(times))
    yield _array(_INTEGER, count, b"".join(xids))
    yield _numbers(_BIGINT, "q", statements)
    yield _array(_CHAR, count, b"".join(kinds))
    for text in map(_join, texts):
        yield _length(len(text)) + text


def _array(element_type: int, count: int, elements: bytes | bytearray) -> bytes:
    return _array_head(20 + len(elements), 1, 0, element_type, count, 1) + elements


def _numbers(element_type: int, code: str, values: list[int]) -> bytes:
    """An array of integers. `code` is their type for the struct module."""
    size, packed = struct.calcsize(code), struct.pack(f"!{len(values)}{code}", *values)
    elements = bytearray((_length(size) + bytes(size)) * len(values))
    for byte in range(size):
        elements[4 + byte :: 4 + size] = packed[byte::size]
    return _array(element_type, len(values), elements)
