"""Characters that the server accepts and Python's codecs lack, or read as others, are captured and come back."""

import uuid

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from gmonk.database import connect, scalar
from tests.conftest import drop_database
from tests.operations.watching import log_of
from tests.support import World

# In EUC_JP: ①; a second code for ≒; one that Python reads as a tilde; and one that is not assigned.
ODD = {"WIN1252": b"\x81\xe9", "EUC_JP": b"\xad\xa1\xad\xf0\x8f\xa2\xb7\xf5\xa1"}
ORDINARY = {"WIN1252": "€", "EUC_JP": "①"}
SETUP = b"""
create table "t@"(id text primary key, "n@" int, note text, doc jsonb);
insert into "t@" values (repeat('@', 30), 100, repeat('@', 300), '{"@": 1}'), ('@', 0, '@' || chr(1), '{}');
create function "f@"() returns void language plpgsql as $$ begin update "t@" set "n@" = "n@" + 1; /* @ */ end $$"""


@pytest.fixture(params=ODD)
def encoded(request, cluster, tmp_path):
    name = f"encoded_{uuid.uuid4().hex[:12]}"
    World(cluster.dsn, None).write(f"create database {name} template template0 locale 'C' encoding '{request.param}'")
    world = World(make_conninfo(cluster.dsn, dbname=name), tmp_path)
    yield world, request.param
    world.kill_daemon()
    drop_database(cluster, name)


def test_odd_characters_in_values_names_statements_labels_and_effects(encoded):
    world, encoding = encoded
    run = f"r{ORDINARY[encoding]}"

    def write(statement, run=None):
        with world.connect(run) as conn:
            if run:  # a startup option is not converted
                conn.execute("select set_config('gmonk.run_id', %s, false)", [f"r{ORDINARY[encoding]}"])
            conn.execute("set client_encoding = 'SQL_ASCII'")
            conn.execute(statement.replace(b"@", ODD[encoding]))

    write(SETUP)
    world.start("select")
    write(b"""select gmonk.step('@'); update "t@" set "n@" = "n@" - 30 where id <> '@@'""", "r")
    write(b"""select "f@"()""", "r")
    write(b"""update "t@" set doc = doc || '{"@@": "@"}'; delete from "t@" where id = '@'""", "r")
    write(b"""alter table "t@" add "c@" text default '@'; create view "v@" as select '@' as "@" """, "r")
    write(b"""update "t@" set "n@" = "n@" + 5""")
    write(b"""select gmonk.record_effect('@', '{"@": "@"}', null)""", "r")

    for command in ["show", run], ["show", run, 3], ["deps", run], ["report", run, "--output", "report.html"]:
        answer = world.cli(*command)
        assert (command, answer.code, answer.stderr) == (command, 0, "")
    answer = world.gmonk("reverse-run", run)
    assert len(answer.applied) == 4, answer.reasons
    write(b"""update "t@" set "n@" = "n@" - 5 where id <> '@'""")
    assert world.snapshot() == world.initial
    assert world.journal("select count(*) from gmonk.event where kind = 'gap'") == [(0,)]
    assert "error" not in log_of(world)


def test_every_character_is_read_as_one_and_written_back_the_same(encoded):
    world, encoding = encoded
    if encoding == "WIN1252":
        every = [bytes([a]) for a in range(1, 256)]
    else:
        pairs = [bytes([a, b]) for a in range(0xA1, 0xFF) for b in range(0xA1, 0xFF)]
        every = [*pairs, *(b"\x8f" + pair for pair in pairs), *(bytes([0x8E, b]) for b in range(0xA1, 0xE0))]
    with connect(world.dsn) as conn:
        text = scalar(conn, "select convert_from(%s, %s)", b"".join(every), encoding)
        assert len(set(text)) == len(text) == len(every) and ORDINARY[encoding] in text
        assert scalar(conn, "select convert_to(%s, %s)", text, encoding) == b"".join(every)
        with pytest.raises(psycopg.DataError, match=rf"{encoding}, has no character U\+1F600"):
            conn.execute("select %s::text", ["\N{GRINNING FACE}"])
