"""The commands `reverse-plan`, `reverse-run`, `excise` and `rrr`."""

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

import typer

from gmonk.cli.common import LEFT, Dsn, Json, Run, SettingsFile, Target, answer, warn
from gmonk.cli.progress import progress
from gmonk.cli.selection import Columns, RowKey, Seqs, TableNames, Where, selection_of
from gmonk.cli.stop import warn_of_unplanned_work
from gmonk.database import Connection
from gmonk.errors import SuspendedError, UsageError
from gmonk.reversal.model import Mode, Plan, Request
from gmonk.settings import Settings

Work = Callable[[Connection, str, Settings, Request], Plan]

DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be written and called, and do neither.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite later writes. The audit log keeps their values.")]
ByValue = Annotated[
    bool, typer.Option("--by-value", help="Judge later writes only by the values that they changed. Overwrites none.")
]
Partial = Annotated[bool, typer.Option("--partial", help="Undo every row and object that can be, and list the rest.")]
Atomic = Annotated[bool, typer.Option("--atomic", help="Undo all of the actions, or none.")]
Approve = Annotated[bool, typer.Option("--approve-compensations", help="Call the executors of external effects.")]
Limit = Annotated[int, typer.Option(min=0, metavar="N", help="How many row writes a dry run lists.")]


def _mode(dry_run: bool) -> Mode:
    return Mode.DRY_RUN if dry_run else Mode.APPLY


def planned(target: Target, request: Request, work: Work) -> Plan:
    def attempt() -> Plan:
        # A write waits for the journal only once it holds the run's lock.
        with target.journal(wait=request.mode is not Mode.APPLY) as conn, progress() as report:
            plan = work(conn, target.dsn, target.settings, replace(request, report=report, stale=target.stale))
            plan.still_writing = warn_of_unplanned_work(conn, request.run)
            return plan

    try:
        return attempt()
    except SuspendedError as error:  # its connection and the run's lock are gone, so all is read again
        warn(f"{error.finding} Trying again.")
        return attempt()


def _carry_out(target: Target, request: Request, json: bool, work: Work) -> None:
    plan = planned(target, request, work)

    def render() -> None:
        from gmonk.cli.plan_view import show_plan

        show_plan(plan)

    if request.writes_script:
        _print_script(plan, json)
    else:
        answer(json, plan.document(), render)
    if plan.left:
        raise typer.Exit(LEFT)


def _print_script(plan: Plan, json: bool) -> None:
    from gmonk.cli.plan_view import sum_up
    from gmonk.display.next_steps import undo_command
    from gmonk.reversal.script.render import Script

    script = Script(plan)
    if json:
        answer(json, plan.document() | {"sql": "\n".join(script.texts()) + "\n"}, lambda: None)
        return
    sys.stdout.buffer.writelines(script.chunks())
    sys.stdout.flush()
    if script.refusal:
        warn(f"The script is only for review. {script.refusal} To undo it:\n  {undo_command(plan.request)}")
    elif plan.left:
        sum_up(plan)


def reverse_plan(
    run: Run,
    seq: Seqs = None,
    table: TableNames = None,
    column: Columns = None,
    key: RowKey = None,
    where: Where = None,
    by_value: ByValue = False,
    partial: Partial = False,
    sql: Annotated[bool, typer.Option("--sql", help="Print the undo as a transaction for psql.")] = False,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """Preview a run's undo against the live database. Writes nothing and locks no rows.

    Example: gmonk reverse-plan nightly-7
    """
    from gmonk.reversal import engine

    selection = selection_of(seq, table, column, key, where)
    request = Request(
        "reverse-plan", run, Mode.PREVIEW, partial=partial, by_value=by_value, selection=selection, writes_script=sql
    )
    _carry_out(Target(dsn, settings), request, json, engine.reverse_run)


def reverse_run(
    run: Run,
    seq: Seqs = None,
    table: TableNames = None,
    column: Columns = None,
    key: RowKey = None,
    where: Where = None,
    dry_run: DryRun = False,
    by_value: ByValue = False,
    force: Force = False,
    partial: Partial = False,
    atomic: Atomic = False,
    approve_compensations: Approve = False,
    limit: Limit = 1000,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """Undo a run's ready actions in one transaction, keeping everyone else's writes.

    Example: gmonk reverse-run nightly-7 --dry-run
    """
    from gmonk.reversal import engine

    if atomic and partial:
        raise UsageError("--atomic and --partial contradict each other. Give one of them.")
    request = Request(
        "reverse-run",
        run,
        _mode(dry_run),
        force,
        partial,
        approve_compensations,
        atomic,
        by_value,
        selection_of(seq, table, column, key, where),
        most_writes=limit,
    )
    _carry_out(Target(dsn, settings), request, json, engine.reverse_run)


def excise(
    run: Run,
    seqs: Annotated[list[int], typer.Argument(metavar="SEQ", help="The actions to remove.")],
    dry_run: DryRun = False,
    by_value: ByValue = False,
    force: Force = False,
    partial: Partial = False,
    approve_compensations: Approve = False,
    limit: Limit = 1000,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """Undo some actions and exactly what followed from them: all or nothing, unless --partial.

    Example: gmonk excise nightly-7 4
    """
    from gmonk.reversal import engine

    request = Request(
        "excise",
        run,
        _mode(dry_run),
        force,
        partial,
        approve=approve_compensations,
        whole=not partial,
        by_value=by_value,
        flags={"seqs": seqs},
        most_writes=limit,
    )
    _carry_out(Target(dsn, settings), request, json, functools.partial(engine.excise, seqs=seqs))


def rrr(
    run: Run,
    seq: Annotated[int, typer.Argument(metavar="SEQ", help="The action to repair.")],
    exclude: Annotated[bool, typer.Option("--exclude", help="Drop it.")] = False,
    override: Annotated[str | None, typer.Option(metavar="SQL", help="Run this in its place.")] = None,
    also_exclude: Annotated[list[int] | None, typer.Option(metavar="SEQ", help="Drop this action too.")] = None,
    also_override: Annotated[list[str] | None, typer.Option(metavar="SEQ=SQL", help="Replace this action too.")] = None,
    keep: Annotated[
        list[int] | None, typer.Option(metavar="SEQ", help="Keep this action, although what it read changes.")
    ] = None,
    dry_run: DryRun = False,
    approve_compensations: Approve = False,
    limit: Limit = 1000,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """Rewind to before an action, drop or replace it, and replay what depended on it. All or nothing.

    Example: gmonk rrr nightly-7 4 --override 'update accounts set balance = balance + 10 where id = 12'
    """

    if exclude == (override is not None):
        raise UsageError("Give exactly one of --exclude and --override SQL.")
    from gmonk.repair.rrr import repair_run

    asked: list[tuple[int, str | None]] = [(seq, override), *((other, None) for other in also_exclude or [])]
    for entry in also_override or []:
        number, _, statement = entry.partition("=")
        if not number.strip().isdecimal():
            raise UsageError("--also-override takes SEQ=SQL, such as 5='update t set n = 1'.")
        asked.append((int(number), statement))
    repairs = dict(asked)
    if (
        len(repairs) < len(asked)
        or repairs.keys() & (keep or ())
        or any(text is not None and not text.strip() for text in repairs.values())
    ):
        raise UsageError("Name each action once, and give each override a statement.")
    request = Request("rrr", run, _mode(dry_run), approve=approve_compensations, whole=True, most_writes=limit)
    _carry_out(Target(dsn, settings), request, json, functools.partial(repair_run, repairs=repairs, keep=keep or []))
