"""The commands `stop` and `resume`."""

import os
from typing import Annotated

import typer

from gmonk.cli.common import Dsn, Json, SettingsFile, Target, answer, say, warn
from gmonk.database import Connection
from gmonk.display.words import count
from gmonk.errors import GmonkError, UsageError
from gmonk.journal import actions, agents, stops
from gmonk.next_command import command

RunId = Annotated[str | None, typer.Argument(metavar="RUN", help="A run id. It need not have written yet.")]
Role = Annotated[str | None, typer.Option("--role", metavar="ROLE", help="An agent role, in place of RUN.")]


def stop(
    run: RunId = None, role: Role = None, dsn: Dsn = None, settings: SettingsFile = None, json: Json = False
) -> None:
    """Refuse a run's further writes, DDL and effects, in open sessions too.

    Example: gmonk stop nightly-7
    """
    kind, name = _subject(run, role)
    with Target(dsn, settings).journal(wait=False) as conn:  # it must work at once, with the daemon down too
        changed = stops.stop(conn, kind, name)
        if kind == "run" and not actions.exists(conn, name):
            warn(f"The journal has no action of run {name} yet. If it should, check the spelling: {command('runs')}")
    done = "is stopped: its writes, DDL and effects are refused" if changed else "was stopped already"
    again = command("resume", name) if kind == "run" else command("resume", None, "--role", name)
    text = f"{kind.capitalize()} {name} {done}.\nTo allow them again: {again}"
    answer(json, {kind: name, "stopped": True, "changed": changed}, lambda: say(text))


def resume(
    run: RunId = None, role: Role = None, dsn: Dsn = None, settings: SettingsFile = None, json: Json = False
) -> None:
    """Let a stopped run write again. Its rows count anew towards limits.stop_rows.

    Example: gmonk resume nightly-7
    """
    kind, name = _subject(run, role)
    if run is not None and run == os.environ.get("GMONK_RUN_ID"):
        raise GmonkError(f"Run {run} cannot resume itself. An operator can, from a shell of their own.")
    # Rows from before the resume that the daemon journaled after it would stop the run again.
    with Target(dsn, settings).journal(writes=True, wait=kind == "run") as conn:
        changed = stops.resume(conn, kind, name)
        if not changed and kind == "run":
            actions.of_run(conn, name)  # an unknown run is an error
        elif not changed:
            agents.require_agent(conn, name)
        held_back = kind == "run" and stops.is_held_back(conn, name)
    text = f"{kind.capitalize()} {name} {'is resumed' if changed else 'had no stop of its own'}."
    if held_back:
        text += f" Its role is still stopped. See: {command('agent list')}"
    answer(json, {kind: name, "stopped": held_back, "changed": changed}, lambda: say(text))


def _subject(run: str | None, role: str | None) -> tuple[stops.Stoppable, str]:
    if run is not None and role is None:
        return "run", run
    if role is not None and run is None:
        return "role", role
    raise UsageError("Give exactly one of RUN and --role ROLE.")


def warn_of_unplanned_work(conn: Connection, run: str) -> bool:
    """Say what a run has done or may yet do that its plan cannot list. Returns whether it may still be writing."""
    if writing := stops.may_be_writing(conn, run):
        warn(
            f"Run {run} seems to be still writing, and an undo leaves what it writes from now on. "
            f"To stop it: {command('stop', run)}"
        )
    if refused := stops.refused_effects(conn, run):
        warn(
            f"While it was stopped, run {run} reported {count(refused, 'external call')} as made, which no undo "
            "compensates. See the entries for record_effect in gmonk.audit_log."
        )
    return writing
