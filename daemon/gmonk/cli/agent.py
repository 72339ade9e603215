"""The commands `agent add`, `remove`, `start` and `list`."""

from typing import Annotated

import typer

from gmonk.cli.common import Dsn, Json, SettingsFile, Target, answer, say, warn
from gmonk.journal import agents

app = typer.Typer(
    help="Login roles whose every write belongs to a run.\n\nExample: gmonk agent add support_bot",
    no_args_is_help=True,
    rich_markup_mode=None,
)
Role = Annotated[str, typer.Argument(metavar="ROLE", help="A PostgreSQL login role.")]


@app.command()
def add(role: Role, dsn: Dsn = None, settings: SettingsFile = None, json: Json = False) -> None:
    """Put every write of this role in a run, through any driver or pooler.

    Example: gmonk agent add support_bot
    """
    with Target(dsn, settings).journal(wait=False) as conn:
        if agents.add(conn, role):
            warn(f"{role} can replicate, reach all data or act as an operator, so it could forge its attribution.")
    answer(json, {"role": role}, lambda: say(f"Every write of {role} now belongs to a run."))


@app.command()
def remove(role: Role, dsn: Dsn = None, settings: SettingsFile = None, json: Json = False) -> None:
    """Treat this role like any other again. Its runs stay.

    Example: gmonk agent remove support_bot
    """
    with Target(dsn, settings).journal(wait=False) as conn:
        agents.remove(conn, role)
    answer(json, {"role": role}, lambda: say(f"{role} is no longer an agent role."))


@app.command()
def start(
    role: Role,
    run: Annotated[str | None, typer.Option(metavar="ID", help="The run id; else one is made up.")] = None,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """Open the run that this role's writes go to from now on.

    Example: gmonk agent start support_bot --run ticket-4711
    """
    with Target(dsn, settings).journal(wait=False) as conn:
        opened = agents.start(conn, role, run)
    answer(json, {"role": role, "run": opened}, lambda: say(opened))


@app.command("list")
def list_(dsn: Dsn = None, settings: SettingsFile = None, json: Json = False) -> None:
    """The agent roles and their open runs.

    Example: gmonk agent list
    """
    with Target(dsn, settings).journal() as conn:
        found = agents.agents(conn)
    lines = [f"{agent.role}  {agent.run or '(no open run)'}{'  stopped' * agent.stopped}" for agent in found]
    answer(json, {"agents": found}, lambda: say("\n".join(lines) or "There are no agent roles."))
