"""The `history` command, which shows who wrote to one row."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from gmonk.cli.common import Dsn, Json, SettingsFile, Target, answer, key_cells
from gmonk.next_command import command

if TYPE_CHECKING:
    from gmonk.inspect.row_history import HistoryEntry, KeyHistory


def history(
    table: Annotated[str, typer.Argument(metavar="TABLE", help="The table, by its present or a former name.")],
    key: Annotated[list[str], typer.Option(metavar="COL=VALUE", help="The row; repeat for each key column.")],
    limit: Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="Show only the latest N changes.")] = 50,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten values.")] = False,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """One row's changes, oldest first, each with the run that made it.

    Example: gmonk history accounts --key id=12
    """
    from gmonk.display.words import row_name
    from gmonk.inspect.row_history import read_history

    named = key_cells(key)
    with Target(dsn, settings).journal() as conn:
        found = read_history(conn, table, named, limit)
    answer(json, {"table": table, "key": named} | vars(found), lambda: _render(found, row_name(table, named), full))


def _render(found: "KeyHistory", name: str, full: bool) -> None:
    from gmonk.display.screen import line, row_diff
    from gmonk.display.words import RowDiff, count, when
    from gmonk.inspect.row_history import TableRemoval

    total = len(found.changes) + found.changes_left_out
    line(f"The journal holds {count(total, 'change') if total else 'no change'} to {name}.", "bold")
    if found.changes_left_out:
        line(f"These are the latest {len(found.changes):,}. Raise --limit for more.", "dim")
    entries: list[HistoryEntry | TableRemoval] = [*found.changes, *found.removals]
    entries.sort(key=lambda entry: entry.pos)
    for entry in entries:
        line()
        if isinstance(entry, TableRemoval):
            line(f"{when(entry.committed_at)} UTC, action {entry.seq} of run {entry.run}", "bold")
            line(f"truncate or drop {entry.table}, which had {count(entry.rows, 'row')}", "delete", indent=2)
        else:
            writer = f"action {entry.seq} of run {entry.run}" if entry.run else f"untagged (xid {entry.xid})"
            line(f"{when(entry.committed_at)} UTC, {writer}", "bold")
            diff = RowDiff(entry.table, entry.key, entry.before, entry.after)
            row_diff(diff, entry.ops, most=sys.maxsize if full else 60)
    latest = next((entry for entry in reversed(entries) if entry.run), None)
    if found.incomplete or latest:
        line()
    for reason in found.incomplete:
        line(f"{reason[:1].upper()}{reason[1:]}.", "drift")
    if latest:
        line(f"To see the latest of these actions: {command('show', latest.run, latest.seq)}", wrap=False)
