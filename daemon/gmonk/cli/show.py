"""The `show` command, which prints a run's actions, statements and row changes."""

from typing import Annotated

import typer

from gmonk.cli.common import Dsn, Json, Run, SettingsFile, Target, answer


def show(
    run: Run,
    seq: Annotated[int | None, typer.Argument(metavar="SEQ", help="Only this action, in more detail.")] = None,
    start: Annotated[int, typer.Option("--from", metavar="SEQ", help="Begin at this action.")] = 1,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Show at most this many actions.")] = 30,
    rows: Annotated[
        int | None, typer.Option(min=0, max=10**9, metavar="N", help="Rows for each action: 5, or 100 with SEQ.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten values and statements.")] = False,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """A run's actions: statements, row diffs, effects and schema changes.

    Example: gmonk show nightly-7 4
    """
    from gmonk.cli.run_view import show_run
    from gmonk.inspect.details import describe
    from gmonk.inspect.run_list import RunFilters, find_runs
    from gmonk.journal import actions

    with Target(dsn, settings).journal() as conn:
        every = actions.of_run(conn, run)
        wanted = [action for action in every if action.seq >= start] if seq is None else []
        wanted = wanted or actions.numbered(every, [start if seq is None else seq])
        most_rows = rows if rows is not None else 5 if seq is None else 100
        details = describe(conn, [action.id for action in wanted[:limit]], most_rows)
        (summary,) = find_runs(conn, RunFilters(run=run), 1)
    later = [action.seq for action in wanted[limit:]]
    answer(
        json,
        vars(summary) | {"action_count": summary.actions, "actions": details, "actions_left_out": len(later)},
        lambda: show_run(summary, details, later, full),
    )
