"""`gmonk conflicts`, and the commands that refusals suggest, each run as it is printed."""

import csv
import io
import os
import re
import subprocess
from pathlib import Path

import pytest
from psycopg.conninfo import make_conninfo

from gmonk.database import without_secrets
from gmonk.display.conflict_list import spreadsheet_row
from gmonk.ops import ConflictKind
from gmonk.reversal.model import ConflictEntry
from tests.support import GMONK

SETUP = """
create table "Us ers"(id int primary key, email text unique, note text);
insert into "Us ers" select g, 'u' || g, '007' from generate_series(1, 12) g"""
RUN = "-it's $(a) run"


def incident(world):
    world.start(SETUP)
    world.write("""update "Us ers" set note = null where id > 1; delete from "Us ers" where id = 1""", RUN)
    world.write(r"""update "Us ers" set note = E'=1+1\n\x1b[2J' where id = 10""")
    world.write("""update "Us ers" set note = null where id = 2; insert into "Us ers" values (99, 'u1')""")


def test_conflicts_are_listed_in_order_as_json_csv_and_lines(world):
    incident(world)
    listed = world.cli("conflicts", "--json", "--", RUN)
    fields = [tuple(c[name] for name in ("key", "column", "kind", "before", "live")) for c in listed.json["conflicts"]]
    assert listed.code == 3 and fields == [
        ({"id": "1"}, "email", "constraint", "u1", None),
        ({"id": "2"}, "note", "repeated", "007", None),
        ({"id": "10"}, "note", "changed", "007", "=1+1\n\x1b[2J"),
    ]
    sheet = list(csv.DictReader(io.StringIO(world.cli("conflicts", "--csv", "--by-value", "--", RUN).stdout)))
    assert [(row["before"], row["after"], row["live"]) for row in sheet] == [
        ("u1", "", ""),
        ("'007", "", "'=1+1\n\x1b[2J"),
    ]
    lines = world.cli("conflicts", "--table", '"Us ers"', "--where", "id > 1", "--", RUN)
    assert len(lines.stdout.splitlines()) == 3 and "\x1b" not in lines.stdout and "2 conflicts" in lines.stderr

    empty = world.cli("reverse-run", "--table", '"Us ers"', "--key", "id=77", "--", RUN)
    assert empty.code == 0 and "The selection matches nothing" in empty.stdout


def test_every_suggested_command_works_as_printed(world):
    incident(world)
    (world.folder / "my settings.yaml").write_text("{}")
    dsn, world.env = make_conninfo(world.dsn, password="hunter2"), {}
    given = ["--dsn", dsn, "--settings", "my settings.yaml", "--table", '"Us ers"', "--where", "email <> 'u3'"]
    refusal = world.cli("reverse-run", "--atomic", *given, "--", RUN)
    assert "--atomic undoes all or nothing, and 1 action would be left" in refusal.stdout
    assert re.search(r"1 +constraint +public.Us ers +email", refusal.stdout)
    error = world.cli("reverse-plan", "--seq", "9", *given, "--", RUN).stderr
    assert "hunter2" not in refusal.stdout + error and refusal.stdout.splitlines()[-1].startswith("  gmonk ")

    commands = re.findall(r"(?m)(?:^  |: )(gmonk .*)$", refusal.stdout + error)
    assert [text.split()[1] for text in commands] == ["conflicts", "reverse-run", "reverse-run", "state-at", "show"]
    for text in commands:
        env = os.environ | {"PATH": f"{Path(GMONK).parent}:{os.environ['PATH']}"}
        done = subprocess.run(["bash", "-c", text], cwd=world.folder, env=env, capture_output=True, text=True)
        assert done.returncode in (0, 3) and "my settings.yaml" in text, done.stderr
    assert world.query("""select id from "Us ers" where note = '007' and id < 5""") == [(4,)]


@pytest.mark.parametrize(
    "text", ["=A1", "+1", "-1", "@x", "\t1", "01", "1e5", "1234567890123", "1.50", "TRUE", "Mar 1", "'", ""]
)
def test_what_a_spreadsheet_would_change_is_marked_as_text(text):
    entry = ConflictEntry("public.t", {}, "c", ConflictKind.CHANGED, "why", before=text, after="100", live="market")
    assert spreadsheet_row(1, entry)[5:8] == ["'" + text, "100", "market"]


@pytest.mark.parametrize(
    "dsn",
    [
        "postgresql://u:hunter2@h/d",
        "postgres://h/d?password=hunter2",
        "host=h sslpassword='a hunter2'",
        "postgres://u:a@hunter2@h",
    ],
)
def test_no_password_is_shown(dsn):
    assert "hunter2" not in (without_secrets(dsn) or "")
