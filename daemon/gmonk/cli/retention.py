"""The commands `prune`, `pin`, `unpin` and `erase`."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated

import typer

from gmonk.cli.common import LEFT, Dsn, Json, Run, SettingsFile, Target, answer, key_cells, say
from gmonk.display.words import count, plain, row_name, when

DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would go, and remove nothing.")]

SHOWN_RUNS = 10


def _listed(runs: Sequence[str]) -> str:
    more = len(runs) - SHOWN_RUNS
    return ", ".join(runs[:SHOWN_RUNS]) + (f" and {more:,} more" if more > 0 else "")


def prune(
    dry_run: DryRun = False,
    force: Annotated[
        bool, typer.Option("--force", help="Wait neither for the size limit's alert, nor after a leap of the clock.")
    ] = False,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """Remove what is past the retention settings now. The daemon does the same by itself.

    Example: gmonk prune --dry-run
    """
    from gmonk.monitor.findings import size
    from gmonk.retention import audit, handover, policy

    with Target(dsn, settings).journal(wait=dry_run) as conn:
        if dry_run:
            done = policy.preview(conn, force)
        else:
            with handover.alone(conn, handover.PATIENCE):
                done = policy.prune(conn, force=force)
            detail = f"{count(len(done.runs), 'run')} and {count(done.changes, 'change')}"
            audit.record(conn, "prune", "pruned", detail, force=force)

    def render() -> None:
        runs = count(len(done.runs), "run") + (f" ({_listed(done.runs)})" if done.runs else "")
        say(f"{'Would prune' if dry_run else 'Pruned'} {runs} and {count(done.changes, 'change')}.")
        say(f"Untagged history takes {size(done.size_bytes)} of {size(done.limit_bytes)}.")
        if until := done.clock_doubted_until:
            say(f"The clock has leapt since the last round, or gmonk was down. Nothing ages until {when(until)} UTC.")
            say("If the server's clock is right, to prune by it now: gmonk prune --force")
        if done.blocked_runs:
            say(f"The size limit {'would block' if dry_run else 'blocked'} actions of: {_listed(done.blocked_runs)}.")
        if done.runs_at_risk:
            say(f"The size limit may soon block actions of: {_listed(done.runs_at_risk)}.")
            say("To keep them undoable, raise retention.max_size_mb and run: gmonk install")

    answer(json, asdict(done) | {"dry_run": dry_run}, render)
    if done.runs_at_risk and not done.blocked_runs and done.size_bytes > done.limit_bytes and not dry_run:
        raise typer.Exit(LEFT)


def _pin(run: str, pinned: bool, target: Target, json: bool) -> None:
    from gmonk.retention import runs

    with target.journal(writes=True) as conn:
        runs.pin(conn, run, pinned)
    kept = "is kept whatever its age" if pinned else "expires like any other"
    answer(json, {"run": run, "pinned": pinned}, lambda: say(f"Run {run} {kept}."))


def pin(run: Run, dsn: Dsn = None, settings: SettingsFile = None, json: Json = False) -> None:
    """Keep a run, its reversals and the later writes to its rows, whatever their age.

    Example: gmonk pin nightly-7
    """
    _pin(run, True, Target(dsn, settings), json)


def unpin(run: Run, dsn: Dsn = None, settings: SettingsFile = None, json: Json = False) -> None:
    """Let a pinned run expire again.

    Example: gmonk unpin nightly-7
    """
    _pin(run, False, Target(dsn, settings), json)


def erase(
    table: Annotated[str, typer.Argument(metavar="TABLE", help="The row's table, which may have been dropped.")],
    key: Annotated[list[str], typer.Option(metavar="COL=VALUE", help="Once for each column of the table's key.")],
    dry_run: DryRun = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even on a terminal.")] = False,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """Erase one row's history for good. The live row stays, and the actions that needed its history are blocked.

    Example: gmonk erase public.customers --key id=42
    """
    from gmonk.retention import erase as eraser
    from gmonk.retention import handover, subject

    cells = key_cells(key)
    with Target(dsn, settings).journal(writes=not dry_run) as conn:
        name, subjects = subject.resolve(conn, table, cells)
        if dry_run:
            done = eraser.preview(conn, name, subjects)
        else:
            if sys.stdin.isatty() and not yes:
                typer.confirm(plain(f"Erase the history of {row_name(name, cells)} for good?"), abort=True, err=True)
            with handover.alone(conn, handover.PATIENCE):
                done = eraser.erase(conn, name, subjects)

    def render() -> None:
        rows = f"{count(done.changes, 'change')} and {count(done.saved_rows, 'saved row')}"
        texts = f"{count(done.statements, 'statement')} and {count(done.audit_entries, 'audit record')}"
        say(f"{'Would erase' if dry_run else 'Erased'} {rows} of {name}, and values in {texts}.")
        if done.blocked_runs:
            say(f"This {'would block' if dry_run else 'blocked'} actions of: {_listed(done.blocked_runs)}.")

    answer(json, asdict(done) | {"dry_run": dry_run}, render)
