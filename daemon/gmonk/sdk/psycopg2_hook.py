"""Tag a psycopg2 connection's transactions, by putting SET LOCAL before a statement in the same query string.

A psycopg2 connection is a C object whose methods cannot be replaced, and `conn.cursor(cursor_factory=...)` can name
any class. So the hook sits on the cursor classes, where it does nothing for a connection that is not attached.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import psycopg2
import psycopg2.extras  # its cursor classes must exist by the time that they are hooked
from psycopg2 import extensions, sql

from gmonk.sdk import tagging
from gmonk.sdk.scope import Tag, current_tag

Method = Callable[..., Any]


@dataclass
class _Attachment:
    tagged: tagging.SentTag = field(default_factory=tagging.SentTag)
    lock: "threading.RLock" = field(default_factory=threading.RLock)  # threads may share a connection


class _PlainCursor(extensions.cursor):
    """Stands in for psycopg2's own class, which cannot be changed."""


_attachments: WeakKeyDictionary[Any, _Attachment] = WeakKeyDictionary()
_hooked: WeakSet[type] = WeakSet()
_hooking = threading.Lock()


def attach(conn: Any) -> None:
    with _hooking:
        for kind in extensions.cursor.__subclasses__():
            if kind not in _hooked and kind.__module__ != "psycopg2.extensions":
                _hook(kind)
        _attachments.setdefault(conn, _Attachment())
    if conn.cursor_factory in (None, extensions.cursor):
        conn.cursor_factory = _PlainCursor


def _hook(kind: type) -> None:
    tagged_calls = {"execute": _execute, "executemany": _execute_many}
    for name in ("execute", "executemany", "callproc", "copy_from", "copy_to", "copy_expert"):
        setattr(kind, name, _hooked_method(kind, name, tagged_calls.get(name, _call_behind_tag)))
    _hooked.add(kind)


def _hooked_method(kind: Any, name: str, tagged_call: Method) -> Method:
    own = vars(kind).get(name)

    @wraps(getattr(kind, name))
    def method(cursor: Any, *args: Any, **kwargs: Any) -> Any:
        call = own.__get__(cursor) if own else getattr(super(kind, cursor), name)
        attachment = _attachments.get(cursor.connection) if cursor.connection else None
        if attachment is None:
            return call(*args, **kwargs)
        with attachment.lock:
            status, tag = cursor.connection.get_transaction_status(), current_tag()
            if status == extensions.TRANSACTION_STATUS_IDLE:
                attachment.tagged = tagging.SentTag()
            tagged = attachment.tagged
            # In a failed transaction only a rollback may come first.
            if tagged.lacks(tag) and status != extensions.TRANSACTION_STATUS_INERROR:
                result = tagged_call(cursor, tagged, tag, call, *args, **kwargs)
            else:
                result = call(*args, **kwargs)
            tagged.ran((cursor.query or b"").decode("latin-1"))
            return result

    return method


def _execute(cursor: Any, tagged: tagging.SentTag, tag: Tag | None, call: Method, query: Any, vars: Any = None) -> Any:
    if cursor.name:  # psycopg2 puts DECLARE before the query
        return _call_behind_tag(cursor, tagged, tag, call, query, vars)
    statement = cursor.mogrify(query, vars) if query else b""
    if not statement or tagging.stands_alone(statement.decode("latin-1")):
        return call(query, vars)
    result = call(_encoded(cursor, tagging.set_local(tag)) + statement, None)
    tagged.carries(tag)
    return result


def _execute_many(
    cursor: Any, tagged: tagging.SentTag, tag: Tag | None, call: Method, query: Any, vars_list: Any
) -> Any:
    if not cursor.connection.autocommit:
        return _call_behind_tag(cursor, tagged, tag, call, query, vars_list)
    # Each execution may be a transaction of its own.
    text = query.as_string(cursor) if isinstance(query, sql.Composable) else query
    statement = _encoded(cursor, text) if isinstance(text, str) else text
    if tagging.stands_alone(statement.decode("latin-1")):
        return call(query, vars_list)
    result = call(_encoded(cursor, tagging.set_local(tag).replace("%", "%%")) + statement, vars_list)
    tagged.may_carry(tag)  # an empty list sends nothing
    return result


def _call_behind_tag(
    cursor: Any, tagged: tagging.SentTag, tag: Tag | None, call: Method, /, *args: Any, **kwargs: Any
) -> Any:
    """Send the tag by itself, in a transaction opened for the call if there is none."""
    conn = cursor.connection
    with extensions.cursor(conn) as plain:
        # Only trying tells whether a transaction opens: `with conn:` begins one in autocommit mode too.
        plain.execute(tagging.set_local(tag))
        if conn.get_transaction_status() != extensions.TRANSACTION_STATUS_IDLE:
            tagged.carries(tag)
            return call(*args, **kwargs)
        plain.execute(f"BEGIN;{tagging.set_local(tag)}")
        try:
            result = call(*args, **kwargs)
        except BaseException:
            with suppress(psycopg2.Error):
                plain.execute("ROLLBACK")
            raise
        plain.execute("COMMIT")
        return result


def _encoded(cursor: Any, text: str) -> bytes:
    return text.encode(extensions.encodings[cursor.connection.encoding])
