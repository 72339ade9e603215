"""Decoding pgoutput, protocol version 1. A message here still has its 25-byte XLogData header."""

import re
import struct
from dataclasses import dataclass

from gmonk.journal import images

BODY = 25
BEGIN, COMMIT, RELATION, INSERT, UPDATE, DELETE, MESSAGE = b"BCRIUDM"
ROWS = {INSERT: "i", UPDATE: "u", DELETE: "d"}
TOO_LARGE = ord("!")  # not the server's: see `shortened`
# Bytes. A row is copied several times on its way, its images may double in hex, and they must fit into 1 GB.
LARGEST_ROW = 256 << 20
OLD_ROW = ord("O")  # anything else has at most the old key: the replica identity was not FULL
NULL, UNCHANGED, HEX = images.NULL.encode(), images.ABSENT.encode(), images.HEX.encode()

_length = struct.Struct("!I").unpack_from
_lsn = struct.Struct("!Q").unpack_from
_column_type = struct.Struct("!Ii").unpack_from
_CODES = bytes(range(1, ord(images.FIRST_PLAIN)))
_FIRST_CELL = BODY + 8
_SHORT = _FIRST_CELL + 5 + 256  # in a shorter row message, each length fits its last byte
_needs_hex = re.compile(images.RESERVED.encode()).search
_record_fields = re.compile(rb'[(,](?:"((?>[^"\\]++|""|\\.)*+)"|([^,)]*))', re.DOTALL).finditer
_doubled = re.compile(rb'["\\](.)', re.DOTALL).sub


@dataclass(frozen=True)
class RelationMessage:
    relid: int
    schema: bytes
    name: bytes
    names: tuple[bytes, ...]
    type_oids: tuple[int, ...]


def relation(message: bytes) -> RelationMessage:
    schema, name, rest = message[BODY + 5 :].split(b"\0", 2)
    names, type_oids, at = [], [], 3
    for _ in range(int.from_bytes(rest[1:3])):
        end = rest.index(0, at + 1)
        names.append(rest[at + 1 : end])
        type_oids.append(_column_type(rest, end + 1)[0])
        at = end + 9
    return RelationMessage(_length(message, BODY + 1)[0], schema, name, tuple(names), tuple(type_oids))


def oid(row: bytes) -> bytes:
    return row[BODY + 1 : BODY + 5]


def shortened(message: memoryview) -> bytes:
    """For one over LARGEST_ROW. Of a row, only enough is kept to tell which table it is of."""
    if message[BODY] not in ROWS:
        return bytes(message)
    return b"".join([message[:BODY], bytes([TOO_LARGE]), message[BODY + 1 : BODY + 100]])


def commit_lsn(begin: bytes) -> int:
    """Where the transaction's commit record starts."""
    start: int = _lsn(begin, BODY + 1)[0]
    return start


def commit_end(message: bytes) -> int:
    end: int = _lsn(message, BODY + 10)[0]
    return end


def logical_message(message: bytes) -> tuple[bool, int, bytes, bytes]:
    """Whether it is transactional, its LSN, prefix and content."""
    end = message.index(0, BODY + 10)
    return bool(message[BODY + 1]), _lsn(message, BODY + 2)[0], message[BODY + 10 : end], message[end + 5 :]


def inbox_fields(insert: bytes) -> list[bytes | None]:
    """A row of gmonk.inbox as text, also if it was sent in binary. Its second and third columns are integers."""
    found: list[bytes | None] = []
    at = BODY + 8
    while at < len(insert):
        if (kind := insert[at : at + 1]) == b"n":
            found.append(None)
            at += 1
            continue
        start, at = at + 5, at + 5 + _length(insert, at + 1)[0]
        is_number = kind == b"b" and len(found) in (1, 2)
        found.append(b"%d" % int.from_bytes(insert[start:at], signed=True) if is_number else insert[start:at])
    return found


def cells(message: bytes, escape: bool = False) -> list[bytes]:
    """The journal's cells for a row message: one tuple's, or an update's two end to end."""
    found: list[bytes] = []
    at, size, coded = _FIRST_CELL, len(message), 0
    plain = size < _SHORT and not escape
    while at < size:
        kind = message[at]
        if kind == 116:  # t
            start = at + 5
            if plain:
                at = start + message[at + 4]
                found.append(message[start:at])
            else:
                at = start + _length(message, at + 1)[0]
                found.append(cell(message[start:at]) if escape else message[start:at])
        elif kind == 78:  # N: the new tuple starts
            at += 3
        else:
            found.append(NULL if kind == 110 else UNCHANGED)
            at += 1
            coded += 1
    # One look at all values together is far cheaper than one at each.
    joined = b"".join(found)
    if not escape and len(joined.translate(None, _CODES)) + coded != len(joined):
        return cells(message, escape=True)
    return found


def cell(value: bytes) -> bytes:
    return HEX + value.hex().encode() if _needs_hex(value) else value


def value(cell: bytes) -> bytes | None:
    if cell == NULL:
        return None
    return bytes.fromhex(cell[1:].decode()) if cell.startswith(HEX) else cell


def record_cells(record: bytes) -> list[bytes]:
    """The journal's cells for a row's text form, such as `(1,"a b",)`."""
    return [
        cell(_doubled(rb"\1", match[1])) if match[1] is not None else cell(match[2]) if match[2] else NULL
        for match in _record_fields(record)
    ]
