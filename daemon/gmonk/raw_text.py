"""Text in a SQL_ASCII database, which is any bytes at all.

The server can convert such text to no client encoding. So it travels as it is, and is read as UTF-8, with each other
byte as a lone surrogate, which turns back into that byte when it is written.
"""

import codecs
import json
from functools import partial
from typing import Any

import psycopg
from psycopg._encodings import py_codecs
from psycopg.types import string
from psycopg.types.json import set_json_dumps

CODEC = "gmonk_raw_text"


def _encode(text: str, errors: str = "strict") -> tuple[bytes, int]:
    return codecs.utf_8_encode(text, "surrogateescape")


def _decode(data: Any, errors: str = "strict") -> tuple[str, int]:
    return codecs.utf_8_decode(data, "surrogateescape", True)


codecs.register({CODEC: codecs.CodecInfo(_encode, _decode, name=CODEC)}.get)


class _Loader(string.TextLoader):
    pass


class _BinaryLoader(string.TextBinaryLoader):
    pass


class _Dumper(string.StrDumperUnknown):
    pass


class _BinaryDumper(string.StrBinaryDumper):
    pass


def pass_bytes_through(conn: psycopg.Connection[Any]) -> None:
    py_codecs[b"SQLASCII"] = CODEC  # psycopg would give bytes for text, and allow only ASCII in a statement
    conn.execute("SET client_encoding = 'SQL_ASCII'")
    # Its compiled adapters, which it puts in place of its own classes but not of subclasses, would ignore the codec.
    conn.adapters.register_loader(0, _Loader)  # for every type that has no loader of its own
    for name in "text", "varchar", "bpchar", "name", '"char"':
        conn.adapters.register_loader(name, _Loader)
        conn.adapters.register_loader(name, _BinaryLoader)
    conn.adapters.register_dumper(str, _BinaryDumper)
    conn.adapters.register_dumper(str, _Dumper)  # the last one is the default
    # The server refuses an escape such as \u00e9 in this encoding.
    set_json_dumps(partial(json.dumps, ensure_ascii=False), conn)
