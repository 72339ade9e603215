"""`exec` and `mcp`. Standard output belongs to the wrapped program, so gmonk speaks on standard error."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import psycopg
import typer

from gmonk.cli.common import Dsn, SettingsFile, Target, warn
from gmonk.errors import GmonkError
from gmonk.sdk.scope import Tag, choose_run_id

if TYPE_CHECKING:
    from gmonk.wrap.child import Launch
    from gmonk.wrap.summary import Moment

# Whatever follows the program's name is the program's own.
PARSING = {"allow_interspersed_args": False}

Command = Annotated[list[str], typer.Argument(metavar="-- COMMAND", help="The program and its arguments.")]
RunId = Annotated[str | None, typer.Option("--run", metavar="ID", help="The run id; else one is made up.")]
EnvFiles = Annotated[
    list[Path] | None,
    typer.Option("--env-file", metavar="FILE", help="Give the program this file's variables, with its URLs tagged."),
]


def exec_(
    command: Command, run: RunId = None, env_file: EnvFiles = None, dsn: Dsn = None, settings: SettingsFile = None
) -> None:
    """Run any program as a run, by tagging PGOPTIONS and its PostgreSQL URLs.

    Example: gmonk exec --run nightly-7 -- python agent.py
    """
    from gmonk.wrap import child, period, summary

    run_id, target = choose_run_id(run, "exec"), Target(dsn, settings)
    launch = _launch(command, run_id, env_file or [])
    start = summary.now(target.dsn)
    with period.under_way(target.dsn, run_id), child.started(launch) as program:
        status = child.exit_status(program)
    try:
        _report(target, run_id, start)
    except (GmonkError, psycopg.Error) as error:
        warn(f"gmonk: run {run_id} has ended, but its summary could not be read: {error}")
    raise typer.Exit(status)


def _launch(command: list[str], run_id: str, env_files: list[Path]) -> "Launch":
    from gmonk.wrap.child import Launch
    from gmonk.wrap.env_file import read_env_file, unloaded_urls
    from gmonk.wrap.environment import tagged_command, tagged_environment

    environment = {name: value for path in env_files for name, value in read_env_file(path).items()} | dict(os.environ)
    if names := unloaded_urls(environment):
        warn(
            f"gmonk: ./.env sets {', '.join(names)}, which the environment lacks. If the program loads that file "
            "itself, its writes may not be tagged. To tag them, add: --env-file .env"
        )
    return Launch(tagged_command(command, environment, run_id), tagged_environment(environment, run_id))


def _report(target: Target, run_id: str, start: "Moment") -> None:
    from gmonk.wrap import summary

    end = summary.now(target.dsn)
    with target.journal() as conn:
        found = summary.summarise(conn, run_id, start, end)
    actions = found.writes + found.effects
    warn(f"gmonk: run {run_id}: actions: {actions}, rows changed: {found.changes}, external effects: {found.effects}.")
    if actions:
        warn(f"To see what an undo would do: gmonk reverse-plan {shlex.quote(run_id)}")
    if found.untagged:
        tables = ", ".join(f"{table} ({rows})" for table, rows in list(found.untagged.items())[:5])
        adopt = shlex.join(["gmonk", "adopt", run_id, "--since", start.at.isoformat(), "--until", end.at.isoformat()])
        warn(
            f"WARNING: no tagged write arrived, but untagged writes did: {tables}.\n"
            "If they are this program's, its driver dropped the tag and reverse-run will NOT undo them.\n"
            "To claim them (try --dry-run first, since others' writes in that time match too):\n"
            f"  {adopt}"
        )


def mcp(
    command: Command, run: RunId = None, env_file: EnvFiles = None, dsn: Dsn = None, settings: SettingsFile = None
) -> None:
    """Wrap a stdio MCP server: tag its connections, and record its tool calls as effects.

    Example: gmonk mcp -- python shop_server.py
    """
    from gmonk.effects.declarations import declared_in_file
    from gmonk.wrap import mcp_proxy, period, summary
    from gmonk.wrap.mcp_calls import CallRecorder
    from gmonk.wrap.mcp_tools import ToolPolicy

    run_id, target = choose_run_id(run, "mcp"), Target(dsn, settings)
    policy = ToolPolicy(target.settings.mcp.effect_tools, target.settings.mcp.ignore_tools, declared_in_file())
    launch = _launch(command, run_id, env_file or [])
    summary.now(target.dsn)  # refuses a database in which nothing could be recorded
    warn(f"gmonk: this server's work is run {run_id}")
    with period.under_way(target.dsn, run_id):
        status = mcp_proxy.serve(launch, CallRecorder(Tag(run_id, dsn=target.dsn), policy))
    raise typer.Exit(status)
