"""Reading a settings file, with errors that name the setting and the nearest valid one."""

import dataclasses
import difflib
import typing
from pathlib import Path
from typing import Any

import pydantic
import yaml

from gmonk.errors import GmonkError
from gmonk.settings import Settings


def read_settings(path: Path) -> Settings:
    try:
        document = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise GmonkError(f"Cannot read the settings file {path}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a password
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " YAML is indented with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise GmonkError(f"{path}, line {line}: {error.problem}.{hint}") from error
    except yaml.reader.ReaderError as error:
        raise GmonkError(f"{path} is not UTF-8 text: {error.reason} at byte {error.position}.") from error
    if not isinstance(document, dict | None):
        raise GmonkError(f"{path} must be a mapping of settings, such as 'dsn: postgresql:///shop'.")
    try:
        return pydantic.TypeAdapter(Settings).validate_python(_without_blanks(document or {}))
    except pydantic.ValidationError as error:
        raise GmonkError("\n".join(f"{path}: {_explain(problem)}" for problem in error.errors())) from None


def _without_blanks(section: dict[Any, Any]) -> dict[Any, Any]:
    """A heading whose lines are all commented out means its defaults."""
    return {k: _without_blanks(v) if isinstance(v, dict) else v for k, v in section.items() if v is not None}


def _explain(problem: Any) -> str:
    *parents, last = problem["loc"]
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] != "unexpected_keyword_argument":
        return f"{name}: {problem['msg']}."
    section: Any = Settings
    for part in parents:
        is_section = dataclasses.is_dataclass(section)
        section = typing.get_type_hints(section)[part] if is_section else typing.get_args(section)[-1]
    valid = [field.name for field in dataclasses.fields(section)]
    nearest = difflib.get_close_matches(str(last), valid, n=1, cutoff=0)[0]
    return f"{name} is not a setting. The nearest is {'.'.join(map(str, [*parents, nearest]))}."
