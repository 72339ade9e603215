"""Read a .env file for a wrapped program."""

import os
from collections.abc import Mapping
from io import StringIO
from pathlib import Path

from dotenv.main import resolve_variables
from dotenv.parser import Binding, parse_stream

from gmonk.errors import GmonkError
from gmonk.wrap.connection_strings import parse_url

DEFAULT = Path(".env")


def read_env_file(path: Path) -> dict[str, str]:
    """The file's variables. In `${NAME}`, the environment comes before the file."""
    bindings = _parse(path)
    for binding in bindings:
        text = binding.original.string
        if binding.error or "\0" in text or "=" in (binding.key or ""):
            line = binding.original.line + text.removesuffix(text.lstrip()).count("\n")
            # The line itself is not shown, since it may hold a password.
            raise GmonkError(f"Line {line} of {path} is not NAME=VALUE. Check its quotes, or make it a # comment.")
    return _variables(bindings)


def unloaded_urls(environment: Mapping[str, str]) -> list[str]:
    """The variables of ./.env that hold a PostgreSQL URL, and that the environment lacks."""
    try:
        # A secrets manager may keep a named pipe there, which only the program should read.
        variables = _variables(_parse(DEFAULT)) if DEFAULT.is_file() else {}
    except GmonkError:
        return []
    return [name for name, value in variables.items() if parse_url(value) and name not in environment]


def _parse(path: Path) -> list[Binding]:
    try:
        return list(parse_stream(StringIO(path.read_text(encoding="utf-8-sig"))))
    except OSError as error:
        raise GmonkError(f"{path} could not be read: {error.strerror}. Check --env-file.") from error
    except UnicodeError as error:
        raise GmonkError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def _variables(bindings: list[Binding]) -> dict[str, str]:
    pairs = [(_as_given(each.key), each.value and _as_given(each.value)) for each in bindings if each.key]
    return {name: value for name, value in resolve_variables(pairs, override=False).items() if value is not None}


def _as_given(text: str) -> str:
    """The program must get the file's bytes, whatever the locale's encoding."""
    return os.fsdecode(text.encode())
