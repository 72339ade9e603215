"""The `state-at` command, which shows rows as they were before an action."""

from typing import TYPE_CHECKING, Annotated

import typer

from gmonk.cli.common import LEFT, Dsn, Json, Run, SettingsFile, Target, answer, key_cells
from gmonk.inspect.state_at import rows_before

if TYPE_CHECKING:
    from gmonk.inspect.state_at import PastRow


def state_at(
    run: Run,
    seq: Annotated[int, typer.Argument(metavar="SEQ", min=-(2**31), max=2**31 - 1, help="The action to look before.")],
    table: Annotated[str | None, typer.Option("--table", metavar="TABLE", help="Only this table's rows.")] = None,
    key: Annotated[
        list[str] | None, typer.Option(metavar="COL=VALUE", help="One row, touched or not; repeat for each key column.")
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

    named = key_cells(key or [])
    target = Target(dsn, settings)
    with target.journal() as conn:
        rows = rows_before(conn, target.dsn, run, seq, table, named, target.stale)
    answer(json, {"run": run, "seq": seq, "rows": rows}, lambda: _render(rows, run, seq, limit))
    if any(row.unknown for row in rows):
        raise typer.Exit(LEFT)


def _render(rows: list["PastRow"], run: str, seq: int, limit: int) -> None:
    from gmonk.display.screen import line
    from gmonk.display.words import count, row_name, value

    line(f"Just before action {seq} of run {run}:" if rows else f"Run {run} touched no such row.", "bold")
    for past in rows[:limit]:
        name = row_name(past.table, past.key)
        if past.unknown:
            line(f"{name} is unknown: {past.unknown}", "drift", indent=2)
        else:
            line(name if past.row is not None else f"{name} did not exist", indent=2)
        cells = {column: text for column, text in (past.row or {}).items() if column not in past.key}
        width = min(max(map(len, cells), default=0), 24)
        for column, text in cells.items():
            line(f"{column:<{width}}  {value(text, 60 if len(rows) > 1 else 2000)}", indent=6)
    if rest := rows[limit:]:
        unknown = sum(bool(past.unknown) for past in rest)
        doubt = f", {unknown:,} of them unknown" if unknown else ""
        line(f"... and {count(len(rest), 'more row')}{doubt}. Use --table, --key, --limit or --json.", "dim")
