"""`reverse-plan --sql`: psql does with the script what reverse-run does, or nothing at all."""

import os
import subprocess
import uuid

import pytest
from psycopg.conninfo import make_conninfo

from gmonk.database import connect
from gmonk.reversal.model import Mode, Request, Selection
from gmonk.reversal.script.render import script_for
from gmonk.settings import Settings
from gmonk.settings_file import read_settings
from tests.conftest import drop_database
from tests.support import World

ODD_SESSION = (
    "-c standard_conforming_strings=off -c datestyle=SQL,DMY -c timezone=Asia/Tokyo -c intervalstyle=sql_standard "
    "-c extra_float_digits=-5 -c bytea_output=escape -c search_path=nowhere -c array_nulls=off -c xmloption=document "
    "-c default_transaction_read_only=on -c default_transaction_isolation=serializable -c quote_all_identifiers=on"
)
FAMILY = """
create table users(id serial primary key, email text unique, boss int references users);
create table posts(id int primary key, author int references users on delete cascade);
insert into users(email) values ('a'), ('b'), ('c'); insert into posts values (1, 1), (2, 2)"""


def script(s, **flags):
    s.world.journal("select")
    with connect(s.world.dsn) as conn:
        request = Request("reverse-plan", s.run_id("r1"), Mode.PREVIEW, **flags)
        return b"".join(script_for(conn, s.world.dsn, Settings(), request).chunks())


@pytest.fixture
def psql(cluster, theatre, tmp_path):
    """Runs a script in the least helpful session, and gives its errors."""

    def run(text):
        (path := tmp_path / "undo.sql").write_bytes(text)
        command = [
            cluster.bin / "psql",
            "-Xq",
            "-v",
            "ON_ERROR_ROLLBACK=on",
            "-v",
            "name=x",
            "-f",
            path,
            theatre[0].dsn,
        ]
        env = os.environ | {"PGOPTIONS": ODD_SESSION, "PGCLIENTENCODING": "SJIS"}
        done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace", timeout=60)
        assert bool(done.returncode) == ("ERROR" in done.stderr), done.stderr
        return done.stderr

    return run


def test_hostile_names_and_values_come_back_exactly(story, psql):
    s = story(r"""
        create domain "d:name" as varchar(9);
        create table U&"a\000a\\b :name $gmonk$ %s {x} ""q'"(
            "k'\" text, written "d:name", found json, t char(4), v bytea, i interval, f float8, at timestamptz,
            x xml, a text[], b bit(3), big text, primary key ("k'\"));
        insert into U&"a\000a\\b :name $gmonk$ %s {x} ""q'"
        select k, 'x', '{"a":  1}', 'ab', '\x5c00', '-1 day +2 hours', 0.1 + 0.2::float8, '2020-02-03 04:05+00',
               'a<b/>', '{NULL,"NULL"}', '101', (select string_agg(md5(g::text), '') from generate_series(1, 300) g)
        from unnest(array[E'two\r\nlines\n\\q\n', ':name :''name'' $gmonk$ $$', E'back\\', E'\x03', E'\x01\x1b[2J', '',
                          U&'山田\202e', ''' or true --']) k""")
    table = r'''U&"a\000a\\b :name $gmonk$ %s {x} ""q'"'''
    s.agent(f"""delete from {table} where length("k'\\") > 6; insert into {table} values (E'\\\\n');
                update {table} set written = null, found = '[]', t = 'z', f = 1, at = now(),
                v = '', i = '1 s', b = '000'""")
    text = script(s)
    assert b"\x1b" not in text and b"\r" not in text
    assert psql(text.replace(b"\n", b"\r\n")) == ""
    s.is_as_if(1)


def test_no_trigger_fires_and_keys_cycles_and_sequences_hold(story, psql):
    s = story(f"""{FAMILY}; update users set boss = 3 - id where id < 3;
        create table log(what text);
        create function note() returns trigger language plpgsql
        as 'begin insert into public.log values (tg_op); return null; end';
        create trigger plain after insert or delete on users for each row execute function note();
        create trigger always after insert or delete on posts for each row execute function note();
        alter table posts enable always trigger always""")
    s.agent("delete from users; select setval('users_id_seq', 1)")
    assert psql(script(s)) == ""
    s.is_as_if(1)
    assert s.rows("select nextval('users_id_seq'), tgenabled from pg_trigger where tgname = 'always'") == [(4, "A")]


def test_swapped_values_identities_and_generated_columns(story, psql):
    s = story("""
        create function tidy(text) returns text immutable language sql return lower($1);
        create function fine(text) returns bool immutable language plpgsql as 'begin return tidy($1) = $1; end';
        create table t(id int generated always as identity primary key, code text unique check (fine(code)),
                       twice int generated always as (id * 2) stored);
        create table d(id int primary key deferrable, n int); insert into d values (1, 1), (2, 2);
        create table u(id int primary key, code text unique); insert into u values (1, 'a'), (2, 'b');
        insert into t(code) values ('a'), ('b'), ('c')""")
    s.agent("""update t set id = default where id = 3; delete from t where id = 1; update d set id = 3 - id;
               update u set code = code || '!'; update u set code = case id when 1 then 'b' else 'a' end""")
    assert psql(script(s)) == ""
    s.is_as_if(1)


def test_equal_rows_without_a_key_are_written_once_each(story, psql):
    s = story(
        "create table k(n int, doc json); insert into k values (1, null), (1, null), (2, '{}'), (3, '1'), (3, '1')"
    )
    s.agent("insert into k values (1, null), (1, null); update k set n = 4 where n = 2; delete from k where n = 3")
    assert psql(script(s)) == ""
    s.is_as_if(1)
    text = script(s := story("create table k(n int); insert into k values (1), (1)").agent("delete from k"))
    assert psql(text) == "" and "equal to those that would come back" in psql(text)
    s.is_as_if(1)


def test_many_rows_move_between_partitions_and_keep_later_writes(story, psql):
    s = story("""
        create table p(id int primary key, n int) partition by range (id);
        create table p1 partition of p for values from (0) to (5000); create table p2 partition of p default;
        create table c(id int primary key, p int references p on update cascade);
        insert into p select g, g from generate_series(1, 2100) g; insert into c values (1, 1)""")
    s.agent("update p set n = n + 10 where id > 1; delete from c; update p set id = 9000 where id = 1")
    s.other("update p set n = n + 5 where id between 2 and 4")
    text = script(s)
    assert b"CREATE TEMPORARY TABLE" in text and psql(text) == ""
    s.is_as_if(1)


@pytest.mark.parametrize(
    ("meanwhile", "error"),
    [
        ("update users set email = 'theirs' where id = 3", "in public.users, 0 of the 1 rows to update"),
        ("update users set boss = 1 where id = 9", "rows to delete are as"),
        ("insert into posts values (2, 1)", "duplicate key"),
        ("insert into posts values (7, 9)", "break the foreign key posts_author_fkey"),
        ("delete from users where id = 2", "break the foreign key posts_author_fkey"),
        ("insert into d values (2, 1)", "break the deferrable constraint"),
    ],
)
def test_it_fails_whole_on_anything_that_it_does_not_expect(story, psql, meanwhile, error):
    s = story(FAMILY + "; create table d(id int primary key, n int unique deferrable); insert into d values (1, 1)")
    s.agent("""delete from posts where id = 2; update users set email = 'x' where id = 3; delete from d;
               insert into users values (9, 'new')""")
    text = script(s)
    s.other(meanwhile)
    assert error in psql(text)
    s.is_as_if()


def test_it_follows_a_selection_partial_and_by_value(story, psql):
    s = story().agent("update t set n = 0, note = null")
    s.other("update t set note = 'theirs' where id = 1").other("update t set note = null where id = 2")
    assert b"Not undone, or not wholly: action 1 (drift)" in (text := script(s)) and psql(text) == ""
    s.is_as_if()
    assert psql(script(s, selection=Selection(tables=["t"], columns=["n"], key={"id": "1"}))) == ""
    assert psql(script(s, partial=True, by_value=True)) == ""
    assert s.rows("select n, note from t order by id") == [(100, "theirs"), (200, "b"), (300, "c")]


def test_a_script_with_a_schema_change_runs_no_part(story, psql):
    s = story().agent("update t set n = 0").agent("alter table t drop note").agent("update t set n = 1")
    text = script(s)
    assert b"-- ALTER TABLE public.t ADD COLUMN note text;" in text and b"UPDATE ONLY" in text
    assert "only for review" in psql(text)
    assert "only for review" in psql(text.replace(b"STOP on", b"STOP off") + b"\\set ON_ERROR_STOP on\nselect 1/0;")
    s.is_as_if()


def test_a_reader_prints_it_in_the_databases_encoding_without_excluded_values(cluster, tmp_path):
    name = f"script_{uuid.uuid4().hex[:12]}"
    with connect(cluster.dsn) as admin:
        admin.execute(f"create database {name} encoding 'LATIN1' locale 'C' template template0")
    world = World(make_conninfo(cluster.dsn, dbname=name), tmp_path)
    (tmp_path / "gmonk.yaml").write_text("exclude: {columns: [public.t.pin]}")
    try:
        setup = "create table t(id int primary key, note text, pin text); insert into t values (1, 'caf\xe9', 'hush')"
        world.start(setup, read_settings(tmp_path / "gmonk.yaml"))
        world.write("update t set note = 'x'; insert into t values (2, 'y', 'hush')", "r")
        world.write(f"create role {name} login in role gmonk_reader; grant select on t to {name}")
        printed = world.cli(
            "reverse-plan", "r", "--sql", "--dsn", make_conninfo(world.dsn, user=name), encoding="latin-1"
        )
        assert printed.code == 0 and "'caf\xe9'" in printed.stdout and "hush" not in printed.stdout, printed.stderr
        subprocess.run([cluster.bin / "psql", "-Xq", world.dsn], input=printed.stdout.encode("latin-1"), check=True)
        assert world.snapshot() == world.initial
    finally:
        world.kill_daemon()
        drop_database(cluster, name)


@pytest.mark.parametrize("padding", [1, 150_000])  # a statement of that size would reach the journal without its text
def test_an_undo_after_the_script_takes_no_declared_op_back_twice(world, cluster, padding):
    setup = f"""create table password(id text primary key, n numeric);  -- its statements lose their literals
                insert into password values (repeat('a', {padding}), 100), ('b', 100)"""
    world.start(setup, Settings(columns={"public.password.n": "additive"}))
    world.write("update password set n = 110", "r")
    world.write("update password set n = 115 where id = 'b'")
    printed = world.cli("reverse-plan", "r", "--sql").stdout
    subprocess.run([cluster.bin / "psql", "-Xq", world.dsn], input=printed, text=True, check=True)
    assert world.gmonk("reverse-run", "r", "--by-value", "--partial").statuses == ["drift"]
    assert world.query("select n from password order by id") == [(100,), (105,)]
