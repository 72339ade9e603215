"""Reading the files of sql/, with the constants that they share with Python filled in.

A name between at signs, such as @ABSENT@, stands for its entry in MACROS.
"""

import hashlib
import re
from collections.abc import Mapping
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable

from gmonk.database import INPUT_SETTINGS, OUTPUT_SETTINGS, PINNED
from gmonk.errors import StoppedError
from gmonk.journal import images
from gmonk.kinds import UndoCode

SQL = resources.files("gmonk") / "sql"


def _set_clauses(settings: Mapping[str, str], but: str = "") -> str:
    return " ".join(f"SET {name} = '{value}'" for name, value in settings.items() if name != but)


def _bytes(text: str) -> str:
    return f"E{text!r}"


MACROS = {
    **{name: _bytes(getattr(images, name)) for name in ("SEPARATOR", "NULL", "ABSENT", "LARGE", "HEX", "HIDDEN")},
    "FIRST_PLAIN": _bytes(images.FIRST_PLAIN),
    "PIECE_SEPARATOR": _bytes(images.PIECE_SEPARATOR),
    "LAST_POSITION": str(1 << 46),  # beyond any in the journal, and still within the key index's coarse position
    "RESERVED": _bytes(images.RESERVED),
    "CODED": _bytes(f"[{images.NULL}-{images.HIDDEN}]"),
    "LONGEST_KEY": str(images.LONGEST_KEY),
    **{code.name: f"'{code}'" for code in UndoCode},
    "STOPPED_SQLSTATE": StoppedError.SQLSTATE,
    "PIN_PATH": f"SET search_path = {PINNED['search_path']}",
    "PIN_OUTPUT": _set_clauses(OUTPUT_SETTINGS),
    "PIN_OUTPUT_BUT_TIME_ZONE": _set_clauses(OUTPUT_SETTINGS, but="TimeZone"),
    "PIN_INPUT": _set_clauses(INPUT_SETTINGS),
    "PINNED_NAMES": ", ".join(OUTPUT_SETTINGS | INPUT_SETTINGS),
    # For the DDL hooks, whose catalog look-ups cost less to run than to plan.
    "PLAN_ONCE": _set_clauses({"plan_cache_mode": "force_generic_plan", "enable_seqscan": "off", "jit": "off"}),
}


def migrations() -> dict[int, Traversable]:
    """By the format that each leads to, oldest first."""
    return {int(file.name.partition("_")[0]): file for file in sorted((SQL / "migrations").iterdir(), key=str)}


def latest_version() -> int:
    return max(migrations())


def repeatable() -> list[str]:
    """The scripts that every install applies, in the manifest's order."""
    names = re.findall(r"^\w.*", (SQL / "manifest").read_text(), re.MULTILINE)
    return [re.sub("@([A-Z_]+)@", lambda macro: MACROS[macro[1]], (SQL / name).read_text()) for name in names]


@cache
def sql_digest() -> str:
    scripts = [*(file.read_text() for file in migrations().values()), *repeatable()]
    return hashlib.sha256("".join(scripts).encode()).hexdigest()
