"""A SQL_ASCII database holds any bytes, and they come back as they were."""

import uuid

import pytest
from psycopg.conninfo import make_conninfo

from tests.conftest import drop_database
from tests.support import World

SETUP = """
create table "bücher"(id int primary key, n int, note text, doc jsonb, tags text[]);
create table loose(note text);
create table keyed(name text primary key, n int);
"""
ROWS = r"""
insert into "bücher" values (1, 0, E'caf\xe9\x01', E'{"\xe9": 1}', array[E'\xe9']), (2, 0, 'ü', null, null);
insert into loose values (E'\xe9'), (E'\xff\x01');
insert into keyed values (repeat(E'\xe9', 50), 0)"""


@pytest.fixture
def raw(cluster, tmp_path):
    name = f"raw_{uuid.uuid4().hex[:12]}"
    World(cluster.dsn, None).write(f"create database {name} template template0 locale 'C' encoding 'SQL_ASCII'")
    world = World(make_conninfo(cluster.dsn, dbname=name), tmp_path)
    try:
        yield world.start(SETUP + ROWS)
    finally:
        world.kill_daemon()
        drop_database(cluster, name)


def write_bytes(world, statement, run=None):
    with world.connect(run) as conn:
        conn.execute("set client_encoding = 'LATIN1'")
        conn.execute(statement.encode("utf-8", "surrogateescape"))


def test_rows_with_raw_bytes_are_shown_and_come_back_by_every_path(raw):
    write_bytes(raw, "delete from loose; update keyed set n = n + 1 where name <> '\udce9'", "größe")
    write_bytes(
        raw, """update "bücher" set note = '\udcfc', doc = doc || '{"\udcfc": 2}', tags = tags || '{a}'""", "größe"
    )
    write_bytes(raw, "update keyed set n = n + 5; update keyed set n = n - 5 where name <> '\udce9'")
    write_bytes(raw, """update "bücher" set doc = doc || '{"z": 1}'; update "bücher" set doc = doc - 'z'""")
    write_bytes(
        raw, """alter table keyed add "\udce9" text default '\udce9'; truncate keyed; drop table loose""", "größe"
    )
    for command in "show größe", "show größe 2", "state-at größe 2", "deps größe", "reverse-run größe --dry-run":
        for answer in raw.cli(*command.split()), raw.gmonk(*command.split()):
            assert (command, answer.code, answer.stderr) == (command, 0, "")
    assert raw.cli("report", "größe", "--output", "report.html").code == 0
    assert raw.gmonk("reverse-run", "größe").statuses == ["ready"] * 3
    assert raw.snapshot() == raw.initial


def test_a_forced_undo_records_the_raw_bytes_that_it_overwrites(raw):
    raw.write("""update "bücher" set note = 'mine' where id = 1""", "r1")
    raw.write(r"""update "bücher" set note = E'ü\xfc' where id = 1""")
    assert raw.gmonk("reverse-run", "r1").statuses == ["drift"]
    assert raw.gmonk("reverse-run", "r1", "--force").code == 0
    assert raw.snapshot() == raw.initial
    assert raw.query("select convert_to(cells ->> 'note', 'SQL_ASCII') from gmonk.overwritten") == [(b"\xc3\xbc\xfc",)]


def test_an_override_reads_and_writes_raw_bytes(raw):
    raw.write("""update "bücher" set n = 1000 where id = 1""", "r1")
    answer = raw.gmonk("rrr", "r1", 1, "--override", """update "bücher" set note = note || 'ü' where id = 1""")
    assert (answer.code, answer.stderr) == (0, "")
    assert raw.gmonk("reverse-run", "r1").statuses == ["ready"]
    assert raw.snapshot() == raw.initial
