"""The `state-at` command, which shows rows as they were before an action."""

import json as json_text
import sys
from collections.abc import Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated

import typer

from gmonk.cli.common import LEFT, Dsn, Json, Run, SettingsFile, Target, answer, key_cells

if TYPE_CHECKING:
    from gmonk.inspect.side_table import SideTable
    from gmonk.inspect.state_at import PastRow


def state_at(
    run: Run,
    seq: Annotated[int, typer.Argument(metavar="SEQ", min=-(2**31), max=2**31 - 1, help="The action to look before.")],
    table: Annotated[str | None, typer.Option("--table", metavar="TABLE", help="Only this table's rows.")] = None,
    key: Annotated[
        list[str] | None, typer.Option(metavar="COL=VALUE", help="One row, touched or not; repeat for each key column.")
    ] = None,
    into: Annotated[
        str | None, typer.Option(metavar="TABLE", help="Copy one table's rows into this new table, and print none.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Show at most this many rows; --json has all.")] = 100,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """A run's rows just before one of its actions.

    Exits with 3 if the journal cannot know some of them.

    Example: gmonk state-at nightly-7 4 --table accounts --key id=12
    """
    from gmonk.inspect.side_table import copy_rows
    from gmonk.inspect.state_at import PastQuery, rows_before

    named = key_cells(key or [])
    target = Target(dsn, settings)
    with target.journal(writes=into is not None) as conn:
        query = PastQuery(run, seq, table, named, target.stale)
        if into is None:
            with rows_before(conn, target.dsn, query) as rows:
                unknown = _print_json(rows, run, seq) if json else _print_rows(rows, run, seq, limit)
        else:
            made = copy_rows(conn, target.dsn, query, into)
            answer(json, {"run": run, "seq": seq} | vars(made), lambda: _print_side_table(made, run, seq))
            unknown = made.unknown
    if unknown:
        raise typer.Exit(LEFT)


def _print_json(rows: Iterator["PastRow"], run: str, seq: int) -> int:
    """Prints each row as it arrives. Returns how many are unknown."""
    unknown = 0
    sys.stdout.write(f'{{"run": {json_text.dumps(run)}, "seq": {seq}, "rows": [')
    for n, past in enumerate(rows):
        sys.stdout.write((", " if n else "") + json_text.dumps(vars(past)))
        unknown += bool(past.unknown)
    print("]}")
    return unknown


def _print_rows(rows: Iterator["PastRow"], run: str, seq: int, limit: int) -> int:
    """Prints the first rows and counts the rest. Returns how many of all are unknown."""
    from gmonk.display.screen import line
    from gmonk.display.words import count

    first = list(islice(rows, 2))
    line(f"Just before action {seq} of run {run}:" if first else f"Run {run} touched no such row.", "bold")
    unknown = rest = unknown_in_rest = 0
    for n, past in enumerate(chain(first, rows)):
        unknown += bool(past.unknown)
        if n < limit:
            _print_row(past, 60 if len(first) > 1 else 2000)
        else:
            rest += 1
            unknown_in_rest += bool(past.unknown)
    if rest:
        doubt = f", {unknown_in_rest:,} of them unknown" if unknown_in_rest else ""
        line(f"... and {count(rest, 'more row')}{doubt}. Use --table, --key, --limit, --json or --into.", "dim")
    return unknown


def _print_row(past: "PastRow", longest_value: int) -> None:
    from gmonk.display.screen import line
    from gmonk.display.words import row_name, value

    name = row_name(past.table, past.key)
    if past.unknown:
        line(f"{name} is unknown: {past.unknown}", "drift", indent=2)
    else:
        line(name if past.row is not None else f"{name} did not exist", indent=2)
    cells = {column: text for column, text in (past.row or {}).items() if column not in past.key}
    width = min(max(map(len, cells), default=0), 24)
    for column, text in cells.items():
        line(f"{column:<{width}}  {value(text, longest_value)}", indent=6)


def _print_side_table(made: "SideTable", run: str, seq: int) -> None:
    from gmonk.display.screen import line
    from gmonk.display.words import count

    line(f"Created {made.into} with {count(made.rows, 'row')} from just before action {seq} of run {run}.", "bold")
    if made.unknown:
        line(
            f"The journal cannot give all of {count(made.unknown, 'row')}. There, a NULL may stand for a value that is "
            f"not known, and the row may not have existed. The column {made.unknown_column} says why.",
            "drift",
        )
    if made.text_columns:
        line(f"These columns are text, since their own types cannot be used: {', '.join(made.text_columns)}.")
    readers = f" Default privileges let {', '.join(made.readers)} read it, as they can the journal." * bool(
        made.readers
    )
    line(f"It is yours, to share with GRANT and to drop when you are done.{readers}")
