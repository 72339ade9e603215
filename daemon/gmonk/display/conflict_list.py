"""A plan's conflicts as records for JSON, for a spreadsheet and for the terminal. No I/O."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from gmonk.display.words import Values, clip, first_difference, value
from gmonk.reversal.model import ConflictEntry, Plan
from gmonk.spool import in_order_of

FIELDS = ("seq", "table", "key", "column", "kind", "before", "after", "live", "why")
WIDTH = 40  # of a value on the terminal

_is_number = re.compile(r"-?\d+(\.\d+)?", re.ASCII).fullmatch
# What a spreadsheet shows as it is written: a short whole number, JSON, and words that are no date or truth value.
_is_inert = re.compile(
    r"(0|[1-9][0-9]{0,8})\Z|[\[{]"
    r"|(?!(true|false)\s*\Z|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d)[^\W\d]",
    re.IGNORECASE,
).match


def in_order(plan: Plan) -> Iterator[tuple[int, ConflictEntry]]:
    """Each conflict with its action's seq, by action, table and key."""
    for verdict in plan.verdicts:
        for entry in in_order_of(verdict.conflict_entries, _place) if verdict.conflicts else ():
            yield verdict.action.seq, entry


def _place(entry: ConflictEntry) -> tuple[str, list[tuple[int, Decimal | str]]]:
    """Numbers in a key sort as numbers, ahead of any text."""
    texts = (text or "" for text in entry.key.values())
    return entry.table or "", [(0, Decimal(text)) if _is_number(text) else (1, text) for text in texts]


def document(seq: int, entry: ConflictEntry) -> dict[str, Any]:
    fields = {"seq": seq} | {name: getattr(entry, name) for name in FIELDS[1:]}
    return fields | ({"rows": dict(zip(("before", "after", "live"), entry.rows, strict=True))} if entry.rows else {})


def spreadsheet_row(seq: int, entry: ConflictEntry) -> list[str]:
    """The cells for FIELDS. NULL is an empty one, and a key or a whole row is JSON."""
    states = map(_json, entry.rows) if entry.rows else (entry.before, entry.after, entry.live)
    cells = (str(seq), entry.table, _json(entry.key or None), entry.column, entry.kind, *states, entry.why)
    return ["" if cell is None else cell if _is_inert(cell) else f"'{cell}" for cell in cells]


def _json(cells: Values | None) -> str | None:
    return None if cells is None else json.dumps(cells, ensure_ascii=False)


def terminal_row(seq: int, entry: ConflictEntry) -> list[object]:
    """The cells for FIELDS, with long values clipped."""
    if entry.rows:
        states = ["(no row)" if row is None else _cells(row, leaving_out=entry.key) for row in entry.rows]
    elif entry.column:
        start = first_difference(entry.after, entry.live, WIDTH)
        states = [value(text, WIDTH, start) for text in (entry.before, entry.after, entry.live)]
    else:
        states = ["", "", ""]
    return [seq, entry.table, _cells(entry.key, leaving_out={}), entry.column, entry.kind, *states, entry.why]


def _cells(row: Values, leaving_out: Values) -> str:
    shown = {column: text for column, text in row.items() if column not in leaving_out} or row
    return clip(", ".join(f"{column}={value(text, WIDTH)}" for column, text in shown.items()), WIDTH)
