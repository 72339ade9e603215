"""The commands, and the one place that turns errors into messages and exit statuses."""

import atexit
import gc
import io
import os
import re
import sys
from typing import Annotated

import psycopg
import typer

from gmonk.cli import (
    adopt,
    agent,
    conflicts,
    demo,
    deps,
    effects,
    history,
    monitor,
    report,
    retention,
    reverse,
    runs,
    setup,
    show,
    stop,
    wrap,
)
from gmonk.cli.common import warn
from gmonk.cli.state_at import state_at
from gmonk.errors import GmonkError, UsageError

OUT_OF_MEMORY = (
    "The command ran out of memory. An undo is one transaction, so it was made whole or not at all: gmonk runs shows "
    "which. Give it more memory, or undo the run in parts with --seq or --table."
)

app = typer.Typer(
    help="Undo for AI agents that write to PostgreSQL. Add --verbose to any command for tracebacks.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="To undo a run: gmonk runs, then gmonk reverse-plan RUN, then gmonk reverse-run RUN.",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"gmonk {version('gmonk')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


for command in (setup.install, setup.uninstall, setup.daemon):
    app.command()(command)
app.command()(runs.runs)
app.command()(show.show)
app.command()(history.history)
for looking in (deps.deps, state_at, adopt.untagged, adopt.adopt):
    app.command()(looking)
app.command()(report.report)
app.command()(monitor.status)
app.command()(monitor.doctor)
app.command()(stop.stop)
app.command()(stop.resume)
for undoing in (reverse.reverse_plan, conflicts.conflicts, reverse.reverse_run, reverse.excise, reverse.rrr):
    app.command()(undoing)
app.command()(effects.effects)
app.command()(effects.resolve)
app.command("exec", context_settings=wrap.PARSING)(wrap.exec_)
app.command(context_settings=wrap.PARSING)(wrap.mcp)
for forgetting in (retention.prune, retention.pin, retention.unpin, retention.erase):
    app.command()(forgetting)
app.command()(demo.demo)
app.add_typer(agent.app, name="agent")
for listed in (*app.registered_commands, *agent.app.registered_commands):  # or the list cuts each one short
    listed.short_help = (listed.callback.__doc__ or "").partition("\n\n")[0]


def main() -> None:
    gc.freeze()
    atexit.register(gc.freeze)  # the collections at shutdown would take a tenth of a short command's time
    own = sys.argv[1 : sys.argv.index("--")] if "--" in sys.argv else sys.argv[1:]
    verbose = "--verbose" in own
    if verbose:
        sys.argv.remove("--verbose")
    if isinstance(sys.stdout, io.TextIOWrapper):  # an undo that has committed must not fail over a character
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if own and own[0].partition("=")[0] in ("--dsn", "--settings", "--json"):
            raise UsageError("Options go after the command's name, as in: gmonk runs --dsn postgresql:///shop")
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
    if _is_out_of_memory(error):
        error.__traceback__ = error.__context__ = None  # they hold all that the command had read
        return OUT_OF_MEMORY
    if isinstance(error, psycopg.errors.InsufficientPrivilege) and "gmonk" not in str(error.diag.message_hint):
        return f"{error.diag.message_primary}. Reading needs the role gmonk_reader, and undoing gmonk_operator."
    if isinstance(error, psycopg.Error) and error.diag.message_primary:
        return " ".join(filter(None, (f"{error.diag.message_primary}.", error.diag.message_hint)))
    if isinstance(error, psycopg.OperationalError) and str(error).startswith(
        ("connection failed", "connection is bad")
    ):
        return f"{str(error).strip()}\nThe database is named by --dsn, GMONK_DSN, the settings file or PG* variables."
    if isinstance(error, GmonkError | psycopg.Error | OSError):
        return str(error).strip()
    return f"unexpected {type(error).__name__}: {error}. Add --verbose for the traceback."


def _is_out_of_memory(error: Exception) -> bool:
    """In this process, and not in the server. libpq's own errors have no SQLSTATE."""
    in_libpq = isinstance(error, psycopg.Error) and not error.sqlstate
    return isinstance(error, MemoryError) or (in_libpq and bool(re.search("out of memory|allocate memory", str(error))))
