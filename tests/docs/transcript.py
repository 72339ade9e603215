"""The commands that a page shows, and running them."""

import os
import re
import subprocess
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from tests.support import GMONK

ROOT = Path(__file__).parents[2]
CONSOLE = re.compile(r"(?<=```console\n).*?(?=```)", re.DOTALL)
# A command is one line, with the lines that a backslash or a here-document adds to it.
STEP = re.compile(r"^\$ ((?:.*\\\n)*(?:.*<<'(\w+)'\n(?:.*\n)*?\2|.*))\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
VARYING = r"\d{4}-\d\d-\d\d[ T][\d:.+]+|undo-[0-9a-f]{12}|(?<=xid )\d+|\d+(?= +\d{4}-\d\d-)"


def shell_environment(world, cluster):
    """As in a shell where psql and gmonk both find the database through the PG* variables."""
    names = {"host": "PGHOST", "port": "PGPORT", "user": "PGUSER", "dbname": "PGDATABASE"}
    own = {name: value for name, value in os.environ.items() if not name.startswith(("PG", "GMONK_"))}
    path = os.pathsep.join([str(Path(GMONK).parent), str(cluster.bin), os.environ["PATH"]])
    connection = {names[key]: value for key, value in conninfo_to_dict(world.dsn).items()}
    return own | connection | {"PATH": path, "PSQLRC": os.devnull, "LC_MESSAGES": "C"}


def run(command, folder, environment):
    return subprocess.run(
        ["bash", "-c", command],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def check_transcripts(page, folder, environment, adapt=str):
    """Run a page's console blocks in order. Each command must print what the page shows."""

    def replay(step):
        command = adapt(step[1])
        output = run(command, folder, environment).stdout
        return f"$ {command}\n" + "".join(line.rstrip() + "\n" for line in output.rstrip().splitlines())

    shown = page.read_text()
    assert CONSOLE.search(shown)
    printed = CONSOLE.sub(lambda block: STEP.sub(replay, block[0]), shown)
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(shown := printed)
    assert _steady(printed) == _steady(shown)


def _steady(text):
    return [" ".join(re.sub(VARYING, "_", line).split()) for line in text.splitlines()]
