"""Parsing and printing jsonb objects. Numbers stay as bytes, so that they keep their digits."""

import json
from json.encoder import encode_basestring
from typing import Any

from gmonk.ops.model import Path, Uncertain

Document = dict[str, Any]

ABSENT: Any = object()

_decode = json.JSONDecoder(parse_int=str.encode, parse_float=str.encode).decode
_WORDS = {None: "null", True: "true", False: "false"}


def read_object(text: str | None) -> Document:
    """NULL reads as the empty object."""
    try:
        document = {} if text is None else _decode(text)
    except (ValueError, RecursionError):
        raise Uncertain("the value cannot be read as JSON") from None
    if not isinstance(document, dict):
        raise Uncertain("the value is not a JSON object")
    return document


def object_text(document: Document) -> str:
    try:
        return _text(document)
    except RecursionError:
        raise Uncertain("the value is nested too deeply") from None


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, dict):
        # jsonb orders keys by their length in bytes, then bytewise.
        keys = sorted(value, key=lambda key: (len(raw := key.encode(errors="surrogateescape")), raw))
        return "{" + ", ".join([f"{encode_basestring(key)}: {_text(value[key])}" for key in keys]) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_text, value)) + "]"
    return _WORDS[value]


def value_at(value: Any, path: Path) -> Any:
    for key in path:
        value = value.get(key, ABSENT) if isinstance(value, dict) else ABSENT
    return value


def put(document: Document, path: Path, value: Any, create: bool = False) -> None:
    """Store a value, or remove the key if it is ABSENT. The objects on the way are copied, not changed."""
    for key in path[:-1]:
        child = document.get(key, {} if create else ABSENT)
        if not isinstance(child, dict):
            if value is ABSENT:
                return
            raise Uncertain(f"it wrote inside the key {key!r}, which would not be an object")
        document[key] = dict(child)
        document = document[key]
    if value is ABSENT:
        document.pop(path[-1], None)
    else:
        document[path[-1]] = value
