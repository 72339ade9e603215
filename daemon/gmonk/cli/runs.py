"""The `runs` command, which lists runs."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from gmonk.cli.common import Dsn, Json, SettingsFile, Target, answer, say
from gmonk.next_command import command

if TYPE_CHECKING:
    from gmonk.inspect.run_list import RunSummary

MOST_STOPS = 5


class RunState(StrEnum):
    APPLIED = "applied"
    PARTLY_UNDONE = "partly-undone"
    UNDONE = "undone"


class RunOrder(StrEnum):
    TIME = "time"
    SIZE = "size"


def runs(
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Active since a time, or an age like 15m.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Active up to a time or an age.")] = None,
    role: Annotated[str | None, typer.Option("--role", metavar="ROLE", help="Written by this login role.")] = None,
    table: Annotated[str | None, typer.Option("--table", metavar="TABLE", help="That wrote to this table.")] = None,
    state: Annotated[RunState | None, typer.Option(help="Only applied, partly-undone or undone ones.")] = None,
    sort: Annotated[
        RunOrder, typer.Option(help="With size, those first that changed, truncated or dropped the most rows.")
    ] = RunOrder.TIME,
    limit: Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="List at most this many.")] = 20,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """List runs, the most recently active or the largest first.

    Example: gmonk runs --since 2h --table orders
    """
    from gmonk.inspect.run_list import RunFilters, find_runs
    from gmonk.inspect.times import moment
    from gmonk.journal.stops import stops

    with Target(dsn, settings).journal() as conn:
        start, end = (None if text is None else moment(conn, text) for text in (since, until))
        filters = RunFilters(since=start, until=end, role=role, table=table, state=state and state.replace("-", " "))
        found = find_runs(conn, filters, limit + 1, by_size=sort is RunOrder.SIZE)
        stopped = stops(conn)
    listed, more = found[:limit], len(found) > limit

    def render() -> None:
        _render(listed, more, filtered=filters != RunFilters())
        shown = {("run", run.run) for run in listed}
        if others := [f"{stop.kind} {stop.name}" for stop in stopped if (stop.kind, stop.name) not in shown]:
            rest = f" and {len(others) - MOST_STOPS:,} more, which --json lists" * (len(others) > MOST_STOPS)
            say(f"Stopped: {', '.join(others[:MOST_STOPS])}{rest}.")

    answer(json, {"runs": listed, "more": more, "stops": stopped}, render)


def _render(found: list["RunSummary"], more: bool, filtered: bool) -> None:
    from gmonk.display.screen import line, table
    from gmonk.display.words import when

    if not found:
        line("No run matches." if filtered else "No run has been recorded. To start one: gmonk exec -- COMMAND")
        line(f"To find writes that belong to no run: {command('untagged')}", wrap=False)
        return
    rows = [
        (
            run.run,
            run.state + ", stopped" * run.stopped,
            when(run.last_action_at),
            f"{run.actions:,}",
            f"{run.changes + run.rows_removed:,}",
            f"{run.rows_removed:,}" if run.rows_removed else None,
            ", ".join(run.roles),
        )
        for run in found
    ]
    numbers = ("ACTIONS", "ROWS", "TRUNCATED/DROPPED")
    table(("RUN", "STATE", "LAST ACTION (UTC)", *numbers, "ROLE"), rows, right=numbers)
    if more:
        line("There are more. Raise --limit, or filter with --since, --until, --role, --table or --state.", "dim")
