"""Store an effect's intent and result, each in a transaction of its own.

They do not use the caller's connection, which may be in a transaction that is rolled back.
"""

import json
import logging
import os
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import psycopg
from psycopg.conninfo import conninfo_to_dict

from gmonk.database import Connection
from gmonk.errors import GmonkError, StoppedError
from gmonk.sdk.idle_connections import idle_connections
from gmonk.sdk.json_values import as_json, result_as_json
from gmonk.sdk.scope import Tag
from gmonk.sdk.tagging import set_local

log = logging.getLogger("gmonk")

CONNECT_TIMEOUT = 10


@dataclass(frozen=True)
class Intent:
    tag: Tag
    tool: str
    token: UUID

    def returned(self, result: object) -> None:
        self._finish(result, None)

    def failed(self, error: str) -> None:
        self._finish(None, error)

    def _finish(self, result: object, error: str | None) -> None:
        # The call has been made. Raising now would hide its result and invite a second one.
        try:
            values = [self.token, json.dumps(result_as_json(result)), as_json(error)]
            _store(self.tag, "SELECT gmonk.finish_effect(%s, %s::jsonb, %s)", values)
        except Exception as problem:
            log.warning(
                "The result of %s was not stored, so run %s shows its outcome as unknown: %s",
                self.tool,
                self.tag.run_id,
                problem,
            )


def record_intent(tag: Tag, tool: str, args: object) -> Intent:
    try:
        token = _store(tag, "SELECT gmonk.begin_effect(%s, %s::jsonb)", [tool, json.dumps(as_json(args))])
    except psycopg.Error as error:
        if error.sqlstate == StoppedError.SQLSTATE:
            raise StoppedError(
                f"{tool} was not called: {error.diag.message_primary}. {error.diag.message_hint}"
            ) from error
        raise GmonkError(
            f"{tool} was not called, because its intent could not be stored: {str(error).splitlines()[0]}. "
            "Check that GMONK_DSN, or gmonk.run(dsn=...), names a database on which `gmonk install` was run."
        ) from error
    return Intent(tag, tool, token)


def _store(tag: Tag, query: str, values: list[Any]) -> Any:
    dsn = tag.dsn if tag.dsn is not None else os.environ.get("GMONK_DSN", "")
    # libpq's variables fill in what the string leaves out, so they too decide which database this is.
    database = (dsn, *((name, os.environ[name]) for name in os.environ if name.startswith("PG")))
    conn = _begin(idle_connections().take(database), dsn, tag)
    try:
        (answer,) = conn.execute(query, values).fetchone() or (None,)
        conn.execute("COMMIT")
    except BaseException:
        conn.close()
        raise
    idle_connections().keep(database, conn)
    return answer


def _begin(kept: Connection | None, dsn: str, tag: Tag) -> Connection:
    """A kept connection may have been cut meanwhile. This finds out while a retry cannot record anything twice."""
    conn = kept or _connect(dsn)
    try:
        conn.execute(f"BEGIN READ WRITE;SET LOCAL synchronous_commit TO on;{set_local(tag)}".encode())
    except BaseException as error:
        conn.close()
        if kept and isinstance(error, psycopg.Error):
            return _begin(None, dsn, tag)
        raise
    return conn


def _connect(dsn: str) -> Connection:
    try:
        parameters: dict[str, Any] = {"connect_timeout": CONNECT_TIMEOUT, **conninfo_to_dict(dsn)}
    except psycopg.ProgrammingError:  # libpq's message would quote the string, password and all
        raise psycopg.ProgrammingError("the connection string is malformed") from None
    # A prepared statement would not survive a transaction pooler.
    return psycopg.connect(**{**parameters, "client_encoding": "UTF8"}, autocommit=True, prepare_threshold=None)
