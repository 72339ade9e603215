"""The `conflicts` command, which lists all that is in the way of an undo."""

import csv
import io
import json as json_text
import sys
from itertools import islice
from typing import Annotated

import typer

from gmonk.cli.common import LEFT, Dsn, Json, Run, SettingsFile, Target
from gmonk.cli.reverse import ByValue, planned
from gmonk.cli.selection import Columns, RowKey, Seqs, TableNames, Where, selection_of
from gmonk.errors import UsageError
from gmonk.reversal.model import Mode, Plan, Request

LINES_TO_A_HEADING = 50_000


def conflicts(
    run: Run,
    seq: Seqs = None,
    table: TableNames = None,
    column: Columns = None,
    key: RowKey = None,
    where: Where = None,
    by_value: ByValue = False,
    partial: Annotated[
        bool, typer.Option("--partial", help="List all that --partial would leave, such as a parent's children.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV in which a spreadsheet changes no value.")] = False,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """List every conflict that is in the way of a run's undo, one to a line.

    Exits with 3 if an undo would leave anything.

    Example: gmonk conflicts nightly-7 --csv > conflicts.csv
    """
    from gmonk.cli.plan_view import sum_up
    from gmonk.reversal import engine

    if as_csv and json:
        raise UsageError("Give only one of --csv and --json.")
    chosen = selection_of(seq, table, column, key, where)
    request = Request(
        "conflicts", run, Mode.PREVIEW, partial=partial, by_value=by_value, selection=chosen, lists_conflicts=True
    )
    plan = planned(Target(dsn, settings), request, engine.reverse_run)
    (_print_json if json else _print_csv if as_csv else _print_lines)(plan)
    sys.stdout.flush()
    if not json:
        sum_up(plan)
    if plan.left:
        raise typer.Exit(LEFT)


def _print_json(plan: Plan) -> None:
    from gmonk.display.conflict_list import document, in_order

    sys.stdout.write(f'{{"run": {json_text.dumps(plan.request.run)}, "conflicts": [')
    for n, conflict in enumerate(in_order(plan)):
        sys.stdout.write(", " * bool(n) + json_text.dumps(document(*conflict)))
    print("]}")


def _print_csv(plan: Plan) -> None:
    from gmonk.display.conflict_list import FIELDS, in_order, spreadsheet_row
    from gmonk.display.words import plain

    rows = (spreadsheet_row(*conflict) for conflict in in_order(plan))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    writer = csv.writer(sys.stdout, lineterminator="\r\n")
    writer.writerow(FIELDS)
    writer.writerows(([*map(plain, row)] for row in rows) if sys.stdout.isatty() else rows)


def _print_lines(plan: Plan) -> None:
    from gmonk.display.conflict_list import FIELDS, in_order, terminal_row
    from gmonk.display.screen import table

    lines = (terminal_row(*conflict) for conflict in in_order(plan))
    while rows := list(islice(lines, LINES_TO_A_HEADING)):
        table([name.upper() for name in FIELDS], rows, right=("SEQ",), wrap=False)
