"""`exec` and `mcp`. Standard output belongs to the wrapped program, so gmonk speaks on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from uuid import UUID

import psycopg
import typer

from gmonk.cli.common import Dsn, SettingsFile, Target, warn
from gmonk.errors import GmonkError
from gmonk.sdk.scope import Tag, choose_run_id

if TYPE_CHECKING:
    from gmonk.wrap.launch import Launch, LaunchRequest
    from gmonk.wrap.summary import Moment

# Whatever follows the program's name is the program's own.
PARSING = {"allow_interspersed_args": False}

Command = Annotated[list[str], typer.Argument(metavar="-- COMMAND", help="The program and its arguments.")]
RunId = Annotated[str | None, typer.Option("--run", metavar="ID", help="The run id; else one is made up.")]
EnvFiles = Annotated[
    list[Path] | None,
    typer.Option("--env-file", metavar="FILE", help="Give the program this file's variables, with its URLs tagged."),
]
KeepUrls = Annotated[bool, typer.Option("--keep-urls", help="Put no tag in connection strings.")]
KeepPgoptions = Annotated[bool, typer.Option("--keep-pgoptions", help="Put no tag in PGOPTIONS.")]


def exec_(
    command: Command,
    run: RunId = None,
    env_file: EnvFiles = None,
    keep_urls: KeepUrls = False,
    keep_pgoptions: KeepPgoptions = False,
    dsn: Dsn = None,
    settings: SettingsFile = None,
) -> None:
    """Run any program as a run, by tagging PGOPTIONS and its PostgreSQL URLs.

    Example: gmonk exec --run nightly-7 -- python agent.py
    """
    from gmonk.wrap import child
    from gmonk.wrap.launch import LaunchRequest

    request = LaunchRequest(command, choose_run_id(run, "exec"), env_file or [], keep_urls, keep_pgoptions)
    with _as_run(Target(dsn, settings), request, with_totals=True) as launch, child.started(launch) as program:
        status = child.exit_status(program)
    raise typer.Exit(status)


def mcp(
    command: Command,
    run: RunId = None,
    env_file: EnvFiles = None,
    keep_urls: KeepUrls = False,
    keep_pgoptions: KeepPgoptions = False,
    dsn: Dsn = None,
    settings: SettingsFile = None,
) -> None:
    """Wrap a stdio MCP server: tag its connections, and record its tool calls as effects.

    Example: gmonk mcp -- python shop_server.py
    """
    from gmonk.effects.declarations import declared_in_file
    from gmonk.wrap import mcp_proxy
    from gmonk.wrap.launch import LaunchRequest
    from gmonk.wrap.mcp_calls import CallRecorder
    from gmonk.wrap.mcp_tools import ToolPolicy

    run_id, target = choose_run_id(run, "mcp"), Target(dsn, settings)
    policy = ToolPolicy(target.settings.mcp.effect_tools, target.settings.mcp.ignore_tools, declared_in_file())
    request = LaunchRequest(command, run_id, env_file or [], keep_urls, keep_pgoptions)
    # No totals: they wait for the daemon, and a client gives its server little time to exit.
    with _as_run(target, request, with_totals=False) as launch:
        warn(f"gmonk: this server's work is run {run_id}")
        status = mcp_proxy.serve(launch, CallRecorder(Tag(run_id, dsn=target.dsn), policy))
    raise typer.Exit(status)


@contextmanager
def _as_run(target: Target, request: "LaunchRequest", *, with_totals: bool) -> Iterator["Launch"]:
    """Say what is known before the program starts, and what reached the journal once it has ended."""
    from gmonk.wrap import launch, period, summary

    start = summary.now(target.dsn)
    with launch.prepared(request) as prepared, period.under_way(target.dsn, request.run_id) as period_id:
        for notice in prepared.notices:
            warn(f"gmonk: {notice}")
        yield prepared
    with _optional(f"run {request.run_id} has ended, but its summary could not be read"):
        _report(target, request.run_id, period_id, start, with_totals)


def _report(target: Target, run_id: str, period_id: UUID, start: "Moment", with_totals: bool) -> None:
    from gmonk.wrap import summary, summary_text

    end = summary.now(target.dsn)
    statements = summary.untagged_statements(target.dsn, period_id)
    rows: dict[str, int] = {}
    if with_totals:
        with (
            _optional(f"run {run_id} has ended, but its totals could not be read"),
            target.journal(pooled=True) as conn,
        ):
            totals = summary.totals(conn, run_id, start)
            warn("\n".join(summary_text.of_run(run_id, totals)))
            if statements or not totals.writes:
                rows = summary.untagged_rows(conn, start, end)
    for line in summary_text.of_untagged(run_id, statements, rows, start, end):
        warn(line)


@contextmanager
def _optional(finding: str) -> Iterator[None]:
    """A failure here must not take the place of the program's exit status."""
    try:
        yield
    except (GmonkError, psycopg.Error) as error:
        warn(f"gmonk: {finding}: {error}")
