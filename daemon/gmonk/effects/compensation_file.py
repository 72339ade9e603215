"""Read gmonk.compensations.json."""

import json
import re
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from gmonk.effects.calls import Call
from gmonk.effects.registry import Compensation
from gmonk.errors import GmonkError

FIELDS = ("tool", "capturesFromResult", "capturesFromArgs", "compensateWith", "args", "idempotencyKeyFrom")
_REFERENCE = re.compile(r"\$(?![$\d])(\S+)")


class _BadFieldError(Exception):
    def __init__(self, field: str, finding: str) -> None:
        super().__init__(f'field "{field}": {finding}')


def read_compensations(path: Path) -> dict[str, Compensation]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        entries = json.loads(text) if text.strip() else []
    except OSError as error:
        raise GmonkError(f"{path} cannot be read: {error.strerror}. Check GMONK_COMPENSATION_FILE.") from error
    except UnicodeDecodeError as error:
        raise GmonkError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except json.JSONDecodeError as error:
        raise GmonkError(f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}).") from error
    if not isinstance(entries, list):
        raise GmonkError(f"{path} must hold a list of declarations. Put [ and ] around them.")

    compensations: dict[str, Compensation] = {}
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict):
            raise GmonkError(f'{path}, entry {number}: must be an object with "tool" and "compensateWith".')
        try:
            compensation = _declaration(entry)
            if compensation.tool in compensations:
                raise _BadFieldError("tool", f"{compensation.tool} is declared twice. Keep one entry.")
        except _BadFieldError as error:
            raise GmonkError(f"{path}, entry {number}, {error}") from None
        compensations[compensation.tool] = compensation
    return compensations


def _declaration(entry: dict[str, Any]) -> Compensation:
    for field in entry:
        if field not in FIELDS:
            nearest = get_close_matches(field, FIELDS, n=1) or FIELDS
            raise _BadFieldError(field, f"not known. Use {', '.join(nearest)}.")
    tool, undo_tool = _name(entry, "tool"), _name(entry, "compensateWith")
    from_result, from_args = _names(entry, "capturesFromResult"), _names(entry, "capturesFromArgs")
    if both := set(from_result) & set(from_args):
        raise _BadFieldError("capturesFromArgs", f'"{min(both)}" is also in capturesFromResult. Keep one.')
    captured = (*from_result, *from_args)

    def check_captured(field: str, name: str) -> None:
        if name not in captured:
            raise _BadFieldError(field, f'"{name}" is not captured. Add it to capturesFromResult or capturesFromArgs.')

    template = entry.get("args", {name: f"${name}" for name in captured})
    if not isinstance(template, dict):
        raise _BadFieldError("args", 'must be an object, such as {"charge": "$id"}.')
    _fill(template, lambda name: check_captured("args", name))
    key_from = None if entry.get("idempotencyKeyFrom") is None else _name(entry, "idempotencyKeyFrom")
    if key_from:
        check_captured("idempotencyKeyFrom", key_from)
    return Compensation(tool, from_result, from_args, lambda got: Call(undo_tool, _fill(template, got.get)), key_from)


def _name(entry: dict[str, Any], field: str) -> str:
    if not isinstance(name := entry.get(field), str) or not name:
        raise _BadFieldError(field, "must be a name in quotes." if field in entry else "is missing. Add it.")
    return name


def _names(entry: dict[str, Any], field: str) -> tuple[str, ...]:
    names = entry.get(field, [])
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise _BadFieldError(field, 'must be a list of names, such as ["id"].')
    return tuple(names)


def _fill(template: Any, look_up: Callable[[str], Any]) -> Any:
    match template:
        case dict():
            return {key: _fill(item, look_up) for key, item in template.items()}
        case list():
            return [_fill(item, look_up) for item in template]
        case str() if reference := _REFERENCE.fullmatch(template):
            return look_up(reference[1])
        case str() if template.startswith("$$"):
            return template[1:]
    return template
