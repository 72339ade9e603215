"""A row's values side by side, cut to what a page can show."""

from dataclasses import dataclass

from gmonk.display.words import RowDiff, Values, first_difference, row_name, value
from gmonk.inspect.details import RowChange
from gmonk.report.live import Live
from gmonk.reversal.model import RowWrite

MOST_COLUMNS = 12
LONGEST_VALUE = 160


@dataclass(frozen=True)
class Shown:
    text: str
    is_value: bool = True  # false for NULL, and for words such as "no row"


@dataclass(frozen=True)
class ColumnValues:
    column: str
    op: str | None
    values: list[Shown]
    moved: bool  # the live value is neither the one before nor the one after


@dataclass(frozen=True)
class Comparison:
    kind: str
    name: str
    lines: list[ColumnValues]
    columns_left_out: int


def of_change(change: RowChange, live: Live) -> Comparison:
    """Before, after and live."""
    diff = RowDiff(change.table, change.key, change.before, change.after)
    return _compare(diff, [live], change.ops)


def of_write(write: RowWrite) -> Comparison:
    """Live and resulting."""
    return _compare(RowDiff(write.table, write.key, write.present, write.resulting), [], {})


def _compare(diff: RowDiff, extra: list[Live], ops: dict[str, str]) -> Comparison:
    # A row that is all key, or an update that changed nothing, still gets a line.
    columns = diff.columns or list(ops) or list(diff.key)
    lines = [_line(column, [diff.old, diff.new, *extra], ops.get(column)) for column in columns]
    if len(lines) > MOST_COLUMNS:
        lines.sort(key=lambda line: not line.moved)
    return Comparison(
        diff.kind, row_name(diff.table, diff.key), lines[:MOST_COLUMNS], max(len(lines) - MOST_COLUMNS, 0)
    )


def _line(column: str, rows: list[Live], op: str | None) -> ColumnValues:
    cells = [_cell(row, column) for row in rows]
    old, new, *live = (cell if isinstance(cell, str) else None for cell in cells)
    start = first_difference(old, new, LONGEST_VALUE)
    starts = [start, start, *(start if text == new else first_difference(new, text, LONGEST_VALUE) for text in live)]
    shown = [
        Shown(value(cell, LONGEST_VALUE, start)) if isinstance(cell, str) else cell
        for cell, start in zip(cells, starts, strict=True)
    ]
    return ColumnValues(column, op, shown, moved=cells[-1] not in cells[:2] and not isinstance(rows[-1], str))


def _cell(row: Values | str | None, column: str) -> str | Shown:
    if row is None or isinstance(row, str):
        return Shown(row or "no row", is_value=False)
    if column not in row:
        return Shown("no such column", is_value=False)
    text = row[column]
    return Shown("NULL", is_value=False) if text is None else text
