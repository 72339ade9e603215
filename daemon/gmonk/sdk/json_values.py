"""Turn a tool's arguments and result into what jsonb accepts."""

import dataclasses
import math
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID


def result_as_json(result: object) -> Any:
    """Like `as_json`, but a plain object gives its public attributes, for a compensation to capture."""
    if _fields(result) is None and hasattr(result, "__dict__") and not isinstance(result, Enum | list | tuple | str):
        result = {name: value for name, value in vars(result).items() if not name.startswith("_")}
    return as_json(result)


def as_json(value: object, within: tuple[int, ...] = ()) -> Any:
    if isinstance(value, Enum):
        return as_json(value.value)
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, str | float | Decimal | UUID | PurePath | timedelta):
        return str(value).replace("\0", "\ufffd").encode(errors="replace").decode()
    if id(value) not in within:
        within = (*within, id(value))
        if (fields := _fields(value)) is not None:
            return {as_json(str(name)): as_json(item, within) for name, item in fields.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [as_json(item, within) for item in value]
    # Not repr(): that of a client object may show its credentials where no key name would get them masked.
    return f"<{type(value).__name__}>"


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for method in ("model_dump", "to_dict", "_asdict"):
        if hasattr(type(value), method) and isinstance(fields := getattr(value, method)(), Mapping):
            return fields
    return None
