import os
import subprocess

from typer.main import get_command

from gmonk.cli.main import app
from tests.support import GMONK


def commands(group=None, prefix="gmonk"):
    """Each command, by what a person types."""
    for name, command in (group or get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def test_every_command_has_an_example_and_explains_its_options():
    for name, command in commands():
        assert f"Example: {name}" in command.help
        assert [param.name for param in command.params if not param.help] == [], name


def test_the_shell_completes_commands_and_options():
    def complete(*words):
        env = {"_GMONK_COMPLETE": "complete_bash", "COMP_WORDS": " ".join(words), "COMP_CWORD": str(len(words) - 1)}
        return subprocess.run([GMONK], env=os.environ | env, capture_output=True, text=True).stdout.split()

    assert complete("gmonk", "reverse-") == ["reverse-plan", "reverse-run"]
    assert complete("gmonk", "runs", "--state", "p") == ["partly-undone"]
