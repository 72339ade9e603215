"""What to send so that a transaction carries the caller's tag. Drivers only decide how to send it.

Every setting is transaction-local: a session's settings would leak through a pool or PgBouncer.
"""

import logging
import re
from functools import lru_cache

from psycopg import sql

from gmonk.sdk.scope import Tag

log = logging.getLogger("gmonk")

_SETTINGS = ("run_id", "step", "depends_on", "step_number")
_START = r"(?>\s|--[^\n]*+|/\*.*?\*/)*+"
_STANDS_ALONE = re.compile(
    _START + r"(?:begin|start|commit|end|rollback|abort|set|reset|show|discard|vacuum|reindex|cluster"
    r"|(?:create|drop|alter)\s+(?:database|tablespace|subscription|system)"
    r"|(?:create|drop)\s+(?:unique\s+)?index\s+concurrently|alter\s+table\b.*\bdetach\b.*\bconcurrently)\b",
    re.IGNORECASE | re.DOTALL,
)
_DROPS_SETTINGS = re.compile(rf"(?:^|;){_START}(?:rollback|abort|commit|end|reset)\b", re.IGNORECASE | re.DOTALL)
_OUTLIVES_TRANSACTION = re.compile(r"(?:^|;)\s*(?:commit|rollback)\s*;\s*\w", re.IGNORECASE)


def is_script(query: str) -> bool:
    """Whether it may hold several statements. A semicolon in a literal only costs the cheaper path."""
    return ";" in query.rstrip("; \t\r\n")


def stands_alone(query: str) -> bool:
    """Whether it writes no row, and would fail or change its meaning in a transaction opened for it."""
    return not is_script(query) and bool(_STANDS_ALONE.match(query))


@lru_cache(maxsize=256)
def set_local(tag: Tag | None) -> str:
    """For the simple protocol. Unlike a SELECT it takes no snapshot, so SET TRANSACTION may still follow."""
    command = sql.SQL("SET LOCAL gmonk.{} TO {};")
    return "".join(
        command.format(sql.SQL(name), sql.DEFAULT if value is None else value).as_string()
        for name, value in _values(tag).items()
    )


SET_LOCAL_RESULTS = len(_SETTINGS)


@lru_cache(maxsize=256)
def set_config(tag: Tag | None) -> str:
    """For a pipeline, which takes one statement at a time and where SET LOCAL draws a warning."""
    call = sql.SQL("pg_catalog.set_config({}, {}, true)")
    calls = sql.SQL(", ").join(call.format(f"gmonk.{name}", value) for name, value in _values(tag).items())
    return sql.SQL("SELECT {}").format(calls).as_string()


def _values(tag: Tag | None) -> dict[str, str | None]:
    if tag is None:
        return dict.fromkeys(_SETTINGS)
    labels = ",".join('"' + label.replace("\\", "\\\\").replace('"', '\\"') + '"' for label in tag.depends_on)
    return dict(zip(_SETTINGS, (tag.run_id, tag.label, f"{{{labels}}}", tag.step_number), strict=True))


class SentTag:
    """Remembers which tag a connection's open transaction carries, so that it is sent once."""

    def __init__(self, tag: Tag | None = None) -> None:
        self._tag = tag
        self._ever_tagged = tag is not None
        self._in_doubt = False

    def lacks(self, tag: Tag | None) -> bool:
        return self._in_doubt or tag != self._tag

    def carries(self, tag: Tag | None) -> None:
        self._tag, self._ever_tagged, self._in_doubt = tag, True, False

    def may_carry(self, tag: Tag | None) -> None:
        self._tag, self._ever_tagged, self._in_doubt = tag, True, True

    def ran(self, query: str) -> None:
        """Rolling back to a savepoint, or chaining a new transaction, takes local settings with it."""
        if self._ever_tagged and _DROPS_SETTINGS.search(query):
            self._in_doubt = True
            if self._tag and _OUTLIVES_TRANSACTION.search(query):
                log.warning(
                    "Run %s sent statements after a COMMIT or ROLLBACK in one string. They are not tagged: "
                    "send them separately, and claim these with `gmonk adopt`.",
                    self._tag.run_id,
                )
