"""The options that commands share, and how a command reaches the database and answers."""

import dataclasses
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gmonk.display.words import plain
from gmonk.errors import StaleJournalError, UsageError
from gmonk.next_command import carry_over, completed
from gmonk.settings import Settings

if TYPE_CHECKING:
    from gmonk.database import Connection

LEFT = 3  # the exit status when anything is left for a person

Dsn = Annotated[
    str | None,
    typer.Option("--dsn", envvar="GMONK_DSN", help="Connection string; else the settings file, else PG* variables."),
]
SettingsFile = Annotated[
    Path | None,
    typer.Option("--settings", envvar="GMONK_SETTINGS", help="Settings file; else ./gmonk.yaml if present."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Run = Annotated[str, typer.Argument(metavar="RUN", help="A run id, as `gmonk runs` lists them.")]


def say(text: str) -> None:
    print(plain(completed(text)))


def warn(text: str) -> None:
    print(plain(completed(text)), file=sys.stderr)


def key_cells(entries: list[str]) -> dict[str, str | None]:
    """The values of a repeated --key."""
    pairs = [entry.partition("=") for entry in entries]
    named: dict[str, str | None] = {column: value for column, sign, value in pairs if column and sign}
    if len(named) < len(pairs):
        raise UsageError("--key takes COL=VALUE, such as --key id=12, once for each column of the key.")
    return named


def answer(as_json: bool, document: Any, render: Callable[[], None]) -> None:
    if as_json:
        print(json.dumps(document, default=_jsonable))
    else:
        render()


def _jsonable(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _typed_options(dsn: str | None, settings_file: Path | None) -> Iterator[str]:
    """The options that the next command needs too. What came from the environment will come from there again."""
    from gmonk.database import without_secrets

    if dsn and dsn != os.environ.get("GMONK_DSN") and (shown := without_secrets(dsn)):
        yield from ("--dsn", shown)
    if settings_file and settings_file != Path(os.environ.get("GMONK_SETTINGS", "")):
        yield from ("--settings", str(settings_file))


class Target:
    """The database that a command is for, and the local settings."""

    def __init__(self, dsn: str | None, settings_file: Path | None) -> None:
        carry_over(list(_typed_options(dsn, settings_file)))
        default = Path("gmonk.yaml")
        self.file = settings_file or (default if default.exists() else None)
        self.settings = Settings()
        if self.file:
            from gmonk.settings_file import read_settings

            self.settings = read_settings(self.file)
        self.stale = False
        self.dsn = dsn or os.environ.get("GMONK_DSN") or self.settings.dsn or ""

    def difference(self, conn: "Connection") -> str | None:
        """How the file departs from the stored settings, if it does."""
        if not self.file:
            return None
        stored = conn.execute("SELECT settings FROM gmonk.config").fetchall()[0][0]
        names = ", ".join(name for name, value in self.settings.stored().items() if stored.get(name) != value)
        return names and f"{self.file} differs from the settings stored in the database, which apply: {names}."

    @contextmanager
    def journal(self, *, writes: bool = False, wait: bool = True, pooled: bool = False) -> Iterator["Connection"]:
        """A connection to a journal that has caught up. A command that only reads goes on with a stale one."""
        from gmonk.database import connect, connect_pooled
        from gmonk.install.migrations import require_installed
        from gmonk.journal.barrier import catch_up

        with (connect_pooled if pooled else connect)(self.dsn) as conn:
            require_installed(conn)
            if difference := self.difference(conn):
                warn(f"{difference} To store the file's, run: gmonk install")
            try:
                if wait:
                    catch_up(conn)
            except StaleJournalError as stale:
                if writes:
                    raise
                self.stale = True
                warn(f"This answer is stale. {stale}")
            yield conn
