"""What a report does not list, each with the commands that show all of it."""

from collections.abc import Collection
from dataclasses import dataclass

from gmonk.display.words import count
from gmonk.next_command import command
from gmonk.reversal.model import Plan
from gmonk.reversal.script.quoting import Quoting

UNFOLLOWED = "unfollowed action"


@dataclass(frozen=True)
class Omission:
    words: str
    commands: list[str]
    query: str | None = None  # where no command shows it


def omissions(left_out: dict[str, int], plan: Plan, listed: Collection[int]) -> list[Omission]:
    """`left_out` counts each thing by its name in the singular, and `listed` has the ids of the timeline's actions."""
    run, actions = plan.request.run, [verdict.action for verdict in plan.verdicts]
    unlisted = [action.seq for action in actions if action.id not in listed] or [0]
    most_rows = max(action.changes for action in actions)
    commands = {
        "action": [
            command("show", run, "--from", unlisted[0], "--limit", unlisted[-1] - unlisted[0] + 1),
            command("reverse-plan", run, "--json"),
        ],
        "row change": [command("show", run, "--limit", len(actions), "--rows", most_rows)],
        "row write": [command("reverse-run", run, "--dry-run", "--json", "--limit", plan.write_count)],
        "external effect": [command("effects", run)],
        UNFOLLOWED: [command("deps", run, "--json")],
        "link": [command("deps", run, "--json")],
    }
    audit_log = f"SELECT * FROM gmonk.audit_log WHERE run_id = {Quoting('UTF8').literal(run)} ORDER BY id;"
    return [
        Omission(
            f"the dependencies of {count(number, 'action')}" if thing == UNFOLLOWED else count(number, thing),
            commands.get(thing, []),
            audit_log if thing == "audit log line" else None,
        )
        for thing, number in left_out.items()
    ]
