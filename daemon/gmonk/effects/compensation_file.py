"""Read gmonk.compensations.json."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gmonk.effects import fields
from gmonk.effects.calls import Call
from gmonk.effects.fields import BadFieldError
from gmonk.effects.registry import Compensation
from gmonk.errors import GmonkError

FIELDS = ("tool", "capturesFromResult", "capturesFromArgs", "compensateWith", "args", "idempotencyKeyFrom")
_REFERENCE = re.compile(r"\$(?![$\d])(\S+)")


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
                raise BadFieldError("tool", f"{compensation.tool} is declared twice. Keep one entry.")
        except BadFieldError as error:
            raise GmonkError(f"{path}, entry {number}, {error}") from None
        compensations[compensation.tool] = compensation
    return compensations


def _declaration(entry: dict[str, Any]) -> Compensation:
    fields.refuse_unknown(entry, FIELDS)
    tool, undo_tool = fields.name(entry, "tool"), fields.name(entry, "compensateWith")
    from_result, from_args = fields.captures(entry)
    captured = (*from_result, *from_args)

    def check_captured(field: str, name: str) -> None:
        if name not in captured:
            raise BadFieldError(field, f'"{name}" is not captured. Add it to capturesFromResult or capturesFromArgs.')

    template = entry.get("args", {name: f"${name}" for name in captured})
    if not isinstance(template, dict):
        raise BadFieldError("args", 'must be an object, such as {"charge": "$id"}.')
    _fill(template, lambda name: check_captured("args", name))
    key_from = None if entry.get("idempotencyKeyFrom") is None else fields.name(entry, "idempotencyKeyFrom")
    if key_from:
        check_captured("idempotencyKeyFrom", key_from)
    return Compensation(tool, from_result, from_args, lambda got: Call(undo_tool, _fill(template, got.get)), key_from)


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
