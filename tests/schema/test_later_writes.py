"""An undo of DDL follows what others have done since, and discards none of it."""

import pytest

from tests.schema.dumps import ROLE
from tests.support import SIMPLE

KEYLESS = "create table t(n int, note text); insert into t values (1, 'a'), (1, 'b'), (2, 'c')"
FAMILY = SIMPLE + "create table child(id int references t); insert into child values (1)"


@pytest.mark.parametrize(
    ("setup", "ours", "theirs", "status", "reason"),
    [
        (
            SIMPLE,
            "create table u(id int primary key)",
            "insert into u values (7)",
            "drift",
            "public.u (id=7) was inserted",
        ),
        (SIMPLE, "create table u(id int)", "create view v as table u", "blocked", "view public.v depends"),
        (SIMPLE, "alter table t add x int", "update t set x = 1 where id = 2", "drift", "(id=2) was updated"),
        (SIMPLE, "alter table t alter n type text", "update t set n = n where id = 2", "drift", "which wrote n"),
        (SIMPLE, "alter table t alter n type bigint", "update t set n = 1e10", "blocked", "integer cannot hold"),
        (SIMPLE, "alter table t drop note", "update t set id = 9 where id = 1", "drift", "no longer match"),
        (KEYLESS, "alter table t drop note", "update t set n = 5 where n = 2", "drift", "no longer match"),
        (SIMPLE, "alter table t drop note", "alter table t add note int", "blocked", "note exists again"),
        (SIMPLE, "drop table t", "create table t()", "blocked", "table public.t exists again"),
        (SIMPLE, "truncate t", "truncate t", "drift", "was truncated"),
        (SIMPLE, "alter table t alter n set default 1", "alter table t alter n set default 2", "drift", "default of"),
        (FAMILY, "truncate child", "delete from t", "blocked", "child_id_fkey"),
        (FAMILY, "drop table t cascade", "insert into child values (9)", "blocked", "child_id_fkey"),
    ],
)
def test_what_is_in_the_way_stays_and_is_named(world, setup, ours, theirs, status, reason):
    world.start(setup)
    world.write(ours, run="r1")
    world.write(theirs)
    before = world.snapshot()
    answer = world.gmonk("reverse-run", "r1")
    assert answer.statuses == [status]
    assert reason in answer.reasons
    assert world.snapshot() == before


def test_force_replaces_a_row_at_a_truncated_key_and_the_redo_brings_it_back(world):
    world.start()
    world.write("truncate t", run="r1")
    world.write("insert into t values (1, 0, 'theirs'), (9, 9, 'stays')")
    theirs = world.snapshot()
    assert "public.t (id=1) was inserted" in world.gmonk("reverse-run", "r1").reasons
    reversal = world.gmonk("reverse-run", "r1", "--force").json["reversal"]
    assert world.query("select id, n from t order by id") == [(1, 100), (2, 200), (3, 300), (9, 9)]
    assert world.gmonk("reverse-run", reversal).code == 0
    assert world.snapshot() == theirs


def test_a_column_comes_back_to_a_table_that_was_renamed_and_written(world):
    world.start(SIMPLE + "alter table t alter note set default 'new'; create index i on t (n, note)")
    world.write("update t set note = 'x'; alter table t drop note", run="r1")
    world.write(
        "delete from t where id = 1; insert into t values (4, 400); update t set n = 0 where id = 2;"
        "alter table t rename n to m; alter table t add n int; create schema s; alter table t set schema s;"
        "alter table s.t rename to u; create table t(note int)"
    )
    world.write("insert into s.u values (1, 100)")
    assert world.gmonk("reverse-run", "r1").statuses == ["drift"]
    world.write("delete from s.u where id = 1")
    assert world.gmonk("reverse-run", "r1", "--force").applied == ["r1:1"]
    assert world.query("select id, m, note from s.u where id > 1 order by id") == [
        (2, 0, "b"),
        (3, 300, "c"),
        (4, 400, "new"),
    ]
    assert world.query("select pg_get_indexdef('s.i'::regclass)") == [("CREATE INDEX i ON s.u USING btree (m, note)",)]


def test_a_new_column_goes_though_others_inserted_rows_without_it(world):
    world.start()
    world.write("alter table t add extra int default 7; create index on t (extra)", run="r1")
    world.write("insert into t (id) values (4); update t set n = 0; alter table t rename extra to more")
    assert world.gmonk("reverse-run", "r1").statuses == ["ready"]
    assert world.query("select * from t where id > 2 order by id") == [(3, 0, "c"), (4, 0, None)]


def test_a_run_that_truncates_and_refills_is_ready_in_the_preview_too(world):
    world.start()
    for statement in ("update t set n = n + 1", "truncate t", "insert into t values (1, 1, 'seed')", "drop table t"):
        world.write(statement, run="r1")
    assert world.gmonk("reverse-plan", "r1").statuses == ["ready"] * 4
    assert world.gmonk("reverse-run", "r1").statuses == ["ready"] * 4
    assert world.snapshot() == world.initial


def test_restoring_runs_a_tables_code_as_its_owner(world):
    world.start(
        ROLE.format("app")
        + """
        create schema mine authorization app; set role app;
        create function mine.check_caller(n int) returns int language plpgsql immutable as $$
        begin
            assert current_user = 'app', 'called as ' || current_user;
            return n;
        end $$;
        create domain mine.d as int check (mine.check_caller(value) > 0);
        create table mine.t(id int primary key check (mine.check_caller(id) > 0), d mine.d, ds mine.d[] default '{1}',
                            g int generated always as (mine.check_caller(1)) stored);
        create index on mine.t (mine.check_caller(id));
        create view mine.v as select '{1}'::mine.d[];
        insert into mine.t values (1, 1)"""
    )
    for statement in ("alter table mine.t drop d", "truncate mine.t", "drop schema mine cascade"):
        world.write(statement, run="r1", user="app")
    answer = world.gmonk("reverse-run", "r1")
    assert answer.statuses == ["ready"] * 3, answer.reasons
    assert world.query("select id, d, g from mine.t") == [(1, 1, 1)]
    with world.connect(user="app") as conn:
        assert conn.execute("select count(*) from gmonk.lent_rows").fetchone() == (0,)
