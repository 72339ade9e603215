import os
import subprocess
from importlib.metadata import version

from tests.docs.reference import commands
from tests.support import GMONK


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


def test_a_newcomers_first_tries_get_an_answer(tmp_path):
    def gmonk(*words):
        done = subprocess.run([GMONK, *words], cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    code, listing = gmonk("-h")
    assert code == 0 and "...\n" not in listing.partition("Commands:")[2]
    assert max(map(len, listing.splitlines())) <= 80
    assert gmonk("--version") == (0, f"gmonk {version('gmonk')}\n")
    code, message = gmonk("--dsn", "x", "runs")
    assert code == 2 and "after the command's name" in message
    code, message = gmonk("runs", "--dsn", f"host={tmp_path}")
    assert code == 1 and "GMONK_DSN" in message
