"""The commands, and the one place that turns errors into messages and exit statuses."""

import os
import sys

import psycopg
import typer

from gmonk.cli import agent, demo, effects, monitor, reverse, runs, setup, show, wrap
from gmonk.cli.common import warn
from gmonk.errors import GmonkError, UsageError

app = typer.Typer(
    help="Undo for AI agents that write to PostgreSQL. Add --verbose to any command for tracebacks.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for command in (setup.install, setup.uninstall, setup.daemon):
    app.command()(command)
app.command()(runs.runs)
app.command()(show.show)
app.command()(monitor.status)
app.command()(monitor.doctor)
for undoing in (reverse.reverse_plan, reverse.reverse_run, reverse.excise, reverse.rrr):
    app.command()(undoing)
app.command()(effects.effects)
app.command()(effects.resolve)
app.command("exec", context_settings=wrap.PARSING)(wrap.exec_)
app.command(context_settings=wrap.PARSING)(wrap.mcp)
app.command()(demo.demo)
app.add_typer(agent.app, name="agent")


def main() -> None:
    own = sys.argv[1 : sys.argv.index("--")] if "--" in sys.argv else sys.argv[1:]
    verbose = "--verbose" in own
    if verbose:
        sys.argv.remove("--verbose")
    try:
        app()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the final flush fails again
        sys.exit(1)
    except Exception as error:
        if verbose:
            raise
        warn(f"gmonk: {_explain(error)}")
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _explain(error: Exception) -> str:
    if isinstance(error, psycopg.errors.InsufficientPrivilege) and "gmonk" not in str(error.diag.message_hint):
        return f"{error.diag.message_primary}. Reading needs the role gmonk_reader, and undoing gmonk_operator."
    if isinstance(error, psycopg.Error) and error.diag.message_primary:
        return " ".join(filter(None, (f"{error.diag.message_primary}.", error.diag.message_hint)))
    if isinstance(error, GmonkError | psycopg.Error | OSError):
        return str(error).strip()
    return f"unexpected {type(error).__name__}: {error}. Add --verbose for the traceback."
