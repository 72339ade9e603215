"""Text in a database whose encoding is not UTF8.

Such a database can hold characters that Unicode lacks, like 0x81 in WIN1252, and several that are one in Unicode.
Python's codecs also differ from the server's conversions. So text travels unconverted, and is read with a codec
that gives every byte back:

- SQL_ASCII is any bytes at all. It is read as UTF-8, with each other byte as a lone surrogate.
- For another encoding the server lists its characters. One that does not survive the way to Unicode and back is read
  as a code point for private use.
"""

import codecs
import json
import re
from functools import partial
from typing import Any

import psycopg
from psycopg import sql
from psycopg._encodings import pg2pyenc, py_codecs
from psycopg.types import string
from psycopg.types.json import set_json_dumps

# Each character beyond ASCII in hex, a colon, and its UTF-8 in hex if it has one. The server's encodings have one byte
# to a character, or are EUC: two bytes, or 0x8f and two.
LIST_CHARACTERS = r"""
DO $$
DECLARE
    own name := getdatabaseencoding();
    letter bytea;
    utf8 bytea;
    listed text[] := '{}';
BEGIN
    FOR letter IN
        SELECT decode(to_hex(a), 'hex') FROM generate_series(128, 255) a WHERE own !~ '^EUC'
        UNION ALL
        SELECT decode(shift || to_hex(a) || to_hex(b), 'hex')
        FROM unnest('{"",8f}'::text[]) shift, generate_series(142, 254) a, generate_series(161, 254) b
        WHERE own ~ '^EUC' AND (a > 160 OR a = 142 AND shift = '')
    LOOP
        BEGIN
            utf8 := convert(letter, own, 'UTF8');
            listed := listed || concat(encode(letter, 'hex'), ':',
                                       CASE WHEN convert(utf8, 'UTF8', own) = letter THEN encode(utf8, 'hex') END);
        EXCEPTION
            WHEN untranslatable_character THEN listed := listed || concat(encode(letter, 'hex'), ':');
            WHEN character_not_in_repertoire THEN NULL;
        END;
    END LOOP;
    PERFORM set_config('gmonk.characters', array_to_string(listed, ' '), true);
END $$"""
PRIVATE_USE = 0xF0000  # two planes, of which the second is for characters of three bytes

_euc_character = re.compile("\x8f?[\x8e\xa1-\xfe][\xa1-\xfe]|[\x80-\xff]")
_codecs: dict[str, codecs.CodecInfo] = {}
codecs.register(_codecs.get)


class _AnyBytes:
    def encode(self, text: str, errors: str = "strict") -> tuple[bytes, int]:
        return codecs.utf_8_encode(text, "surrogateescape")

    def decode(self, data: Any, errors: str = "strict") -> tuple[str, int]:
        return codecs.utf_8_decode(data, "surrogateescape", True)


class _Characters:
    def __init__(self, encoding: str, listed: str) -> None:
        self._encoding = encoding
        self._letters: dict[str, str] = {}  # by their bytes, read as Latin-1
        self._bytes: dict[int, Any] = {code: code for code in range(128)}
        for entry in listed.split():
            own, utf8 = map(bytes.fromhex, entry.split(":"))
            letter = utf8.decode()
            if len(letter) != 1 or letter.isascii():
                letter = chr(PRIVATE_USE + (len(own) > 2) * 0x10000 + int.from_bytes(own[-2:]))
            self._letters[own.decode("latin-1")], self._bytes[ord(letter)] = letter, own
        self._by_byte = "".join(self._letters.get(chr(code), chr(code)) for code in range(256))

    def encode(self, text: str, errors: str = "strict") -> tuple[bytes, int]:
        try:
            return codecs.ascii_encode(text) if text.isascii() else codecs.charmap_encode(text, errors, self._bytes)
        except UnicodeEncodeError as error:
            raise psycopg.errors.UntranslatableCharacter(
                f"the database's encoding, {self._encoding}, has no character U+{ord(text[error.start]):04X}"
            ) from None

    def decode(self, data: Any, errors: str = "strict") -> tuple[str, int]:
        if not self._encoding.startswith("EUC"):
            return codecs.charmap_decode(data, errors, self._by_byte)

        def letter(found: re.Match[str]) -> str:
            if found[0] not in self._letters and errors == "strict":
                raise UnicodeDecodeError(self._encoding, bytes(data), *found.span(), "not a character")
            return self._letters.get(found[0], "?")

        text = str(data, "latin-1")
        return text if text.isascii() else _euc_character.sub(letter, text), len(text)


class _TextLoader(string.TextLoader):
    pass


class _BinaryLoader(string.TextBinaryLoader):
    pass


class _Dumper(string.StrDumperUnknown):
    pass


class _BinaryDumper(string.StrBinaryDumper):
    pass


def pass_bytes_through(conn: psycopg.Connection[Any], encoding: str) -> None:
    """`encoding` is the database's. The connection's search path must be pinned already."""
    name = f"gmonk_{encoding.lower()}"
    if name not in _codecs:
        codec = _AnyBytes() if encoding == "SQL_ASCII" else _Characters(encoding, _characters(conn))
        _codecs[name] = codecs.CodecInfo(codec.encode, codec.decode, name=name)
        # psycopg has no public way to choose the codec of statements and identifiers: adapters reach only values.
        py_codecs[encoding.replace("_", "").encode()] = name
        pg2pyenc.cache_clear()
    conn.execute(sql.SQL("SET client_encoding = {}").format(encoding))
    # Its compiled adapters, which it puts in place of its own classes but not of subclasses, would ignore the codec.
    conn.adapters.register_loader(0, _TextLoader)  # for every type that has no loader of its own
    for type_name in "text", "varchar", "bpchar", "name", '"char"':
        conn.adapters.register_loader(type_name, _TextLoader)
        conn.adapters.register_loader(type_name, _BinaryLoader)
    conn.adapters.register_dumper(str, _BinaryDumper)
    conn.adapters.register_dumper(str, _Dumper)  # the last one is the default
    # The server would convert an escape such as \u00e9 by its own rules, or refuse it.
    set_json_dumps(partial(json.dumps, ensure_ascii=False), conn)


def _characters(conn: psycopg.Connection[Any]) -> str:
    with conn.transaction():
        conn.execute(LIST_CHARACTERS)
        return str(conn.execute("SELECT current_setting('gmonk.characters')").fetchall()[0][0])
