"""Paragraphs, tables and row diffs: through Rich on a terminal, and as plain unwrapped lines in a pipe."""

import sys
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

from gmonk.display.words import RowDiff, first_difference, plain, row_name, value

if TYPE_CHECKING:
    from rich.console import Console

STYLES = {
    "ready": "green",
    "drift": "yellow",
    "blocked": "red",
    "noop": "dim",
    "undone": "dim",
    "partly undone": "yellow",
    "insert": "green",
    "update": "yellow",
    "delete": "red",
}


@cache
def _console() -> "Console":
    from rich.console import Console

    return Console(highlight=False, markup=False, emoji=False)


def one_line(text: object) -> str:
    """A value must not pass for a line of gmonk's own."""
    return plain(text).replace("\n", "\\n").replace("\t", "\\t")


def line(text: str = "", style: str = "", indent: int = 0, *, wrap: bool = True) -> None:
    """Give `wrap=False` for what may be copied, such as a command."""
    text = one_line(text)
    if not text or not sys.stdout.isatty():
        print(" " * indent + text)
        return
    from rich.text import Text

    console = _console()
    styled = Text(text, style=STYLES.get(style, style))
    for part in styled.wrap(console, max(console.width - indent, 20)) if wrap else [styled]:
        part.rstrip()
        console.print(Text(" " * indent) + part, soft_wrap=True)


def table(
    header: Sequence[str], rows: Sequence[Sequence[object]], right: Collection[str] = (), *, wrap: bool = True
) -> None:
    """Columns that are empty throughout are left out. With `wrap=False`, each row keeps to one line."""
    used = [n for n in range(len(header)) if any(row[n] not in (None, "") for row in rows)]
    names = [header[n] for n in used]
    cells = [["" if row[n] is None else one_line(row[n]) for n in used] for row in rows]
    (_rich_table if wrap and sys.stdout.isatty() else _plain_table)(names, cells, right)


def _plain_table(names: list[str], cells: list[list[str]], right: Collection[str]) -> None:
    widths = [max(map(len, column)) for column in zip(names, *cells, strict=True)]
    for row in (names, *cells):
        padded = (c.rjust(w) if name in right else c.ljust(w) for name, c, w in zip(names, row, widths, strict=True))
        print("  ".join(padded).rstrip())


def _rich_table(names: list[str], cells: list[list[str]], right: Collection[str]) -> None:
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False)
    for name in names:
        grid.add_column(name, justify="right" if name in right else "left", overflow="fold")
    coloured = [name in ("STATUS", "STATE") for name in names]
    for row in cells:
        grid.add_row(*(Text(c, STYLES.get(c, "") if on else "") for c, on in zip(row, coloured, strict=True)))
    _console().print(grid)


def row_diff(diff: RowDiff, ops: Mapping[str, str] | None = None, indent: int = 2, most: int = 60) -> None:
    line(f"{diff.kind} {row_name(diff.table, diff.key)}", diff.kind, indent)
    width = min(max(map(len, diff.columns), default=0), 24)
    for column in diff.columns:
        old, new = (diff.old or {}).get(column), (diff.new or {}).get(column)
        if diff.kind == "update":
            start = first_difference(old, new, most)
            shown = f"{value(old, most, start)} -> {value(new, most, start)}"
        else:
            shown = value(new if diff.old is None else old, most)
        op = (ops or {}).get(column, "set")
        line(f"{column:<{width}}  {shown}{'' if op == 'set' else f'  ({op})'}", indent=indent + 4)
