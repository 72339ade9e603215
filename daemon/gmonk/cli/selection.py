"""The options that select a part of a run."""

import re
from typing import Annotated

import typer

from gmonk.cli.common import key_cells
from gmonk.errors import UsageError
from gmonk.reversal.model import Selection

Seqs = Annotated[list[str] | None, typer.Option("--seq", metavar="N[-M]", help="Only these actions; repeatable.")]
TableNames = Annotated[
    list[str] | None, typer.Option("--table", metavar="TABLE", help="Only these tables; repeatable.")
]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="COLUMN", help="Only the table's updates of these columns; repeatable."),
]
RowKey = Annotated[
    list[str] | None, typer.Option("--key", metavar="COL=VALUE", help="Only this row; repeat for each key column.")
]
Where = Annotated[
    str | None, typer.Option("--where", metavar="SQL", help="Only the rows that met this condition before the action.")
]


def selection_of(seqs: Seqs, tables: TableNames, columns: Columns, key: RowKey, where: Where) -> Selection:
    return Selection([*map(seq_range, seqs or ())], tables or (), columns or (), key_cells(key or []), where)


def seq_range(text: str) -> range:
    found = re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", text, re.ASCII)
    if not found or int(found[2] or found[1]) < int(found[1]):
        raise UsageError(f"Give an action's number or a range, such as 4 or 2-7, and not {text!r}.")
    return range(int(found[1]), int(found[2] or found[1]) + 1)
