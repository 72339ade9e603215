"""Connections whose text forms and behaviour do not depend on the role's or the database's defaults."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any, Self

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from gmonk import raw_text
from gmonk.errors import GmonkError

Connection = psycopg.Connection[Any]
_cursor_numbers = count()

# Images are compared as text, so whatever shapes a value's text is the same everywhere.
OUTPUT_SETTINGS = {
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "lc_monetary": "C",
    "quote_all_identifiers": "off",
}
INPUT_SETTINGS = {"standard_conforming_strings": "on", "array_nulls": "on"}
PINNED = {
    **OUTPUT_SETTINGS,
    **INPUT_SETTINGS,
    "search_path": "pg_catalog, pg_temp",
    "xmloption": "content",
    "row_security": "off",
    "jit": "off",
    "statement_timeout": "0",
    "lock_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "idle_session_timeout": "0",
    "default_transaction_isolation": "read committed",
    "default_transaction_read_only": "off",
    "client_min_messages": "warning",
    "gmonk.run_id": "",
}


# A bare @ or / in a password: libpq would take the rest for the host, port or database, and quote it in its error.
is_ambiguous_url = re.compile(r"postgres(?:ql)?://(?:[^/@]*@[^/?]*|[^/]*/[^?]*)@").match
_is_secret = re.compile(r"password$|secret$|^scram_").search


def without_secrets(dsn: str) -> str | None:
    """A connection string that may be shown. None for a malformed one, in which any part could be the password."""
    try:
        parts = conninfo_to_dict(dsn)
    except psycopg.ProgrammingError:
        return None
    if is_ambiguous_url(dsn):
        return None
    harmless = {name: value for name, value in parts.items() if not _is_secret(name)}
    return dsn if harmless == parts else make_conninfo("", **harmless)


def connect(dsn: str, **options: Any) -> Connection:
    """An autocommit connection."""
    conn = _open(dsn, **options)
    conn.execute(_pins(conn, local=False), prepare=False)
    return _with_codec(conn)


def connect_pooled(dsn: str) -> Connection:
    """Like `connect`, but it pins the settings for each statement, since a pooler may give its session to others."""
    conn = _open(dsn, cursor_factory=_PinningCursor)
    # psycopg reads times by the session's style, and only in this one. PgBouncer keeps it apart for each client.
    if not (conn.info.parameter_status("DateStyle") or "").startswith("ISO"):
        psycopg.Cursor(conn).execute("SET DateStyle = ISO")
    return _with_codec(conn)


def successor(conn: Connection) -> Connection:
    """Give up a connection, whatever it is doing, for a new one to the same database."""
    dsn, password = conn.info.dsn, conn.info.password
    with suppress(psycopg.OperationalError):
        conn.cancel_safe(timeout=2)
    conn.close()
    return connect(dsn, password=password or None)


def _open(dsn: str, **options: Any) -> Connection:
    defaults: dict[str, Any] = {"client_encoding": "UTF8", "fallback_application_name": "gmonk"}
    if is_ambiguous_url(dsn):
        raise GmonkError("The connection URL is malformed. In a name or password, write @ as %40 and / as %2F.")
    try:
        return psycopg.connect(dsn, autocommit=True, **defaults | options)
    except psycopg.ProgrammingError:  # libpq's message would quote the string, password and all
        raise GmonkError("The connection string is malformed. Give a URL or key=value pairs.") from None


def _with_codec(conn: Connection) -> Connection:
    encoding = server_encoding(conn)
    if encoding != "UTF8":
        raw_text.pass_bytes_through(conn, encoding)
    return conn


def _pins(conn: Connection, *, local: bool) -> sql.Composed:
    pinned = PINNED | {"transaction_timeout": "0"} if conn.info.server_version >= 170000 else PINNED
    pins = (sql.SQL("pg_catalog.set_config({}, {}, {})").format(*pin, local) for pin in pinned.items())
    return sql.SQL("SELECT {}").format(sql.SQL(", ").join(pins))


class _PinningCursor(psycopg.ClientCursor[Any]):
    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        """The statements of one string share a transaction, which PgBouncer allows even in statement mode."""
        statement = sql.SQL(query) if isinstance(query, str) else query
        writable = sql.SQL("SET TRANSACTION READ WRITE")
        super().execute(sql.SQL(";").join([writable, _pins(self.connection, local=True), statement]), params, **options)
        return self.set_result(-1)


def server_encoding(conn: Connection) -> str:
    return conn.info.parameter_status("server_encoding") or "UTF8"


def scalar(conn: Connection, query: str | sql.Composed, *params: Any) -> Any:
    """The first column of the first row; None if there is no row."""
    row = conn.execute(query, params or None).fetchone()
    return row[0] if row else None


def fetch_pages(conn: Connection, query: str | sql.Composed, params: Any, size: int) -> Iterator[list[Any]]:
    """The query's rows, so many at a time. It needs a transaction. The connection is free between two pages."""
    with conn.cursor(f"gmonk_rows_{next(_cursor_numbers)}") as cursor:
        cursor.execute(query, params)
        while page := cursor.fetchmany(size):
            yield page
