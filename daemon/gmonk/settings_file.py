"""Reading a settings file, with errors that name the setting and the nearest valid one."""

import dataclasses
import difflib
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pydantic
import yaml

from gmonk.errors import GmonkError
from gmonk.settings import OpName, Settings


@dataclasses.dataclass(frozen=True)
class FileSettings(Settings):
    sections: frozenset[str] = frozenset()

    def stored(self) -> dict[str, Any]:
        """Only what the file speaks of: one that holds just a dsn must not take back an exclusion."""
        return {name: value for name, value in super().stored().items() if name in self.sections}


class _Loader(yaml.SafeLoader):
    """Leaves values as text for each setting's type to read. By YAML's guesses, `no` is 0 days and `030` is 24."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_settings(path: Path) -> Settings:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise GmonkError(f"Cannot read the settings file {path}: {error.strerror}.") from error
    try:
        return _parse(path, content)
    except GmonkError as error:
        before, pasted, _ = content.partition("\N{NO-BREAK SPACE}".encode())
        if not pasted:
            raise
        line = before.count(b"\n") + 1
        raise GmonkError(f"{error}\nLine {line} has a no-break space, where YAML needs an ordinary one.") from None


def _parse(path: Path, content: bytes) -> Settings:
    try:
        document = yaml.load(content, _Loader) or {}
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a password
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " YAML takes spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        problem = f"{error.context}, {error.problem}" if str(error.problem).startswith("but") else error.problem
        raise GmonkError(f"{path}, line {line}: {problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        raise GmonkError(f"{path} is not UTF-8 text: {error.reason} at position {error.position}.") from None
    if not isinstance(document, dict):
        raise GmonkError(f"{path} must be a mapping of settings, such as 'dsn: postgresql:///shop'.")
    try:
        settings = pydantic.TypeAdapter(Settings).validate_python(_without_blanks(document, Settings))
    except pydantic.ValidationError as error:
        raise GmonkError("\n".join(f"{path}: {_explain(problem)}" for problem in error.errors())) from None
    return FileSettings(**vars(settings), sections=frozenset(document))


def setting_names(section: Any = Settings) -> Iterator[str]:
    """Every setting and heading, dotted. A `*` stands for a name of the user's."""
    if typing.get_origin(section) is dict:
        yield from (f"*.{name}" for name in setting_names(typing.get_args(section)[1]))
    for name, kind in _fields(section).items():
        yield name
        yield from (f"{name}.{inner}" for inner in setting_names(kind))


def _fields(section: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(section):
        return {}
    return {field.name: field.type for field in dataclasses.fields(section)}


def _without_blanks(given: Any, section: Any) -> Any:
    """A heading whose lines are all commented out means its defaults. A misspelt one stays, to be refused."""
    fields = _fields(section)
    if not (fields and isinstance(given, dict)):
        return given
    return {k: _without_blanks(v, fields.get(k)) for k, v in given.items() if v is not None or k not in fields}


def _explain(problem: Any) -> str:
    parts = [str(part) for part in problem["loc"]]
    name = ".".join(parts)
    if problem["type"] == "unexpected_keyword_argument":
        own = parts[1] if len(parts) > 2 else "*"
        valid = [known.replace("*", own) for known in setting_names()]
        if name in valid:
            return f"{name} is written as a heading, with the setting indented on a line below it."
        misplaced = [known for known in valid if known.rpartition(".")[2] == parts[-1]]
        return f"{name} is not a setting. The nearest is {_nearest(name, misplaced or valid)}."
    if problem["type"] == "literal_error":
        nearest = _nearest(str(problem["input"]), typing.get_args(OpName))
        return f"{name}: {problem['msg']}. The nearest is {nearest}."
    if problem["type"] == "dataclass_type":
        return f"{name} is a heading: its settings go on indented lines below it, each as 'name: value'."
    return f"{name}: {problem['msg'].removeprefix('Value error, ')}.".removeprefix(": ")


def _nearest(word: str, valid: Iterable[str]) -> str:
    return difflib.get_close_matches(word.lower(), valid, n=1, cutoff=0)[0]
