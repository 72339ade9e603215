"""Store an effect's intent and result, each on a connection of its own.

The caller's connection may be in a transaction, and one kept open would not outlast a slow call or a fork.
"""

import json
import logging
import os
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import psycopg
from psycopg.conninfo import conninfo_to_dict

from gmonk.errors import GmonkError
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
        raise GmonkError(
            f"{tool} was not called, because its intent could not be stored: {str(error).splitlines()[0]}. "
            "Check that GMONK_DSN, or gmonk.run(dsn=...), names a database on which `gmonk install` was run."
        ) from error
    return Intent(tag, tool, token)


def _store(tag: Tag, query: str, values: list[Any]) -> Any:
    dsn = tag.dsn if tag.dsn is not None else os.environ.get("GMONK_DSN", "")
    try:
        parameters: dict[str, Any] = {"connect_timeout": CONNECT_TIMEOUT, **conninfo_to_dict(dsn)}
    except psycopg.ProgrammingError:  # libpq's message would quote the string, password and all
        raise psycopg.ProgrammingError("the connection string is malformed") from None
    with psycopg.connect(**{**parameters, "client_encoding": "UTF8"}, autocommit=True) as conn:
        conn.execute(f"BEGIN READ WRITE;SET LOCAL synchronous_commit TO on;{set_local(tag)}".encode())
        (answer,) = conn.execute(query, values).fetchone() or (None,)
        conn.execute("COMMIT")
    return answer
