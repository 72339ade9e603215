"""The application's own DDL and writes keep working, and its tables stay covered."""

from contextlib import ExitStack

import psycopg
import pytest

from tests.schema.dumps import ROLE

COVERAGE = "select capture, reason from gmonk.coverage where table_name = %s"
UPDATES = (
    "select before ->> 'n', after ->> 'n' from gmonk.changes where kind = 'update' and table_name = %s order by pos"
)
EVENTS = "select detail from gmonk.event where kind = %s order by pos"


def version(world):
    return int(world.query("show server_version_num")[0][0]) // 10000


def capture(world, table="public.t"):
    return world.query(COVERAGE, table)[0][0]


def assert_journaled(world, table="public.t"):
    before = len(world.journal(UPDATES, table))
    [(n,)] = world.query(f"update {table} set n = n + 1 where id = 1 returning n")
    assert world.journal(UPDATES, table)[before:] == [(str(n - 1), str(n))]


def test_a_table_can_go_unlogged_and_come_back_with_a_gap(world):
    world.start()
    world.write("create temp table a(n int); create unlogged table b(n int); alter table t set unlogged")
    world.write("update t set n = 0", run="r1")
    assert world.query(COVERAGE, "public.t") == [(None, "unlogged tables are not captured")]
    world.write(
        "create function f() returns void language sql as 'alter table t set logged; alter table t set unlogged'"
    )
    world.write("select f(); do $$ begin alter table t set logged; end $$")
    world.write("begin; alter table b add m int; rollback; begin; alter table t set unlogged; rollback")
    assert_journaled(world)
    assert len(world.journal(EVENTS, "gap")) == 4
    assert world.journal(EVENTS, "uncaptured") == [({"reason": "unlogged tables are not captured"},)]


def test_publications_and_generated_columns_come_and_go_in_either_order(world):
    """Each step has the version from which it can be written, and the way of capture that it leaves there."""
    world.start()
    stored = "alter table t add s int generated always as (n * 2) stored"
    virtual = "alter table t add v int generated always as (n * 2) virtual"
    left_out = "trigger" if version(world) >= 18 else "stream"
    for since, statement, way in [
        (15, "create publication theirs for table t (id, n)", "trigger"),
        (15, "alter publication theirs set table t", "stream"),
        (15, "alter publication theirs set table t (id)", "trigger"),
        (15, "alter table t replica identity using index t_pkey", "trigger"),
        (15, "drop publication theirs", "stream"),
        (18, virtual, "trigger"),
        (18, "alter table t drop v", "stream"),
        (14, stored, "stream"),
        (14, "create publication theirs for all tables", left_out),
        (14, "alter table t drop s", "stream"),
        (14, stored, left_out),
        (18, "alter publication theirs set (publish_generated_columns = stored)", "stream"),
        (18, "alter publication theirs set (publish_generated_columns = none)", "trigger"),
        (14, "drop publication theirs", "stream"),
        (15, "create schema s; create publication theirs for tables in schema s", "stream"),
        (15, "alter table t set schema s; update s.t set note = 'x'; alter table s.t set schema public", "stream"),
    ]:
        if version(world) >= since:
            world.write(statement)
            assert capture(world) == way, statement
            assert_journaled(world)
    assert world.journal(EVENTS, "gap") == []


def test_tables_that_are_awkward_before_the_install(world):
    tables = {
        "stored": (
            14,
            "alter table stored add g int generated always as (n) stored; create publication a for table stored",
        ),
        "listed": (15, "create publication b for table listed (id)"),
        "virtual": (18, "alter table virtual add g int generated always as (n) virtual"),
        "muted": (14, "alter table muted disable trigger all, replica identity nothing"),
    }
    tables = {name: statement for name, (since, statement) in tables.items() if version(world) >= since}
    for name, statement in tables.items():
        world.write(f"create table {name}(id int primary key, n int); insert into {name} values (1, 1); {statement}")
    world.start("select")
    for name in tables:
        world.write(f"update {name} set n = n + 1; delete from {name}", run="r1")
    assert world.gmonk("reverse-run", "r1").statuses == ["ready"] * len(tables)
    assert world.snapshot() == world.initial


def test_partitions_without_a_key_are_attached_altered_and_detached(world):
    world.start("create table p(id int, n int) partition by list (id); create table a(id int, n int)")
    world.write("insert into a values (1, 1); alter table p attach partition a for values in (1)")
    world.write(
        "create table b partition of p default; alter table p add note text; alter table p rename note to remark"
    )
    world.write("update p set n = 2, remark = 'x'")
    assert world.journal("select table_name, after from gmonk.changes where kind = 'update'") == [
        ("public.a", {"id": "1", "n": "2", "remark": "x"})
    ]
    world.write("alter table p detach partition a")
    assert_journaled(world, "public.a")
    assert world.journal(EVENTS, "gap") == []


def test_open_transactions_each_create_a_table_without_waiting(world):
    """There are more of them than gmonk has publications."""
    world.start()
    with ExitStack() as stack:
        sessions = [stack.enter_context(world.connect("r1" if n % 2 else None)) for n in range(10)]
        for n, conn in enumerate(sessions):
            conn.execute(f"begin; set local lock_timeout = '5s'; create table t{n}(id int primary key, n int)")
            conn.execute(f"insert into t{n} values (1, 1)")
        for conn in sessions:
            conn.execute("commit")
    assert [capture(world, f"public.t{n}") for n in range(10)] == ["stream"] * 8 + ["trigger"] * 2
    assert_journaled(world, "public.t0")
    assert_journaled(world, "public.t8")
    assert world.gmonk("reverse-run", "r1").statuses == ["ready"] * 5
    assert sorted(world.snapshot()) == [f"public.t{n}" for n in ("", 0, 2, 4, 6, 8)]


def test_markers_and_replica_identity_come_straight_back(world):
    world.start()
    for statement in [
        "alter table t disable trigger all",
        "alter table t enable trigger all",
        "drop trigger gmonk_update_1 on t",
        "alter trigger gmonk_write_1 on t rename to mine",
        "alter publication gmonk_0 drop table t",
        "alter table t replica identity using index t_pkey",
        "alter index t_pkey rename to pk",
    ]:
        world.write(statement)
        assert capture(world) == "stream", statement
    assert_journaled(world)
    assert world.journal(EVENTS, "gap") == []
    world.kill_daemon()
    assert world.cli("uninstall", "--yes").code == 0
    assert world.query("select relreplident from pg_class where relname = 't'") == [("i",)]


def test_a_role_without_rights_writes_after_messages_are_revoked(world):
    world.start(ROLE.format("app") + "create table t(id int primary key, n int); grant all on t to app")
    world.write(
        "do $$ declare f regprocedure; begin for f in select oid from pg_proc where proname ~ '^pg_logical_emit' "
        "loop execute format('revoke execute on function %s from public', f); end loop; end $$"
    )
    world.write("insert into t values (1, 1); update t set n = 2", user="app")
    assert world.journal(UPDATES, "public.t") == [("1", "2")]


def test_tables_stay_covered_under_odd_settings_and_pending_checks(world):
    world.start("create function f() returns trigger language plpgsql as 'begin return new; end'")
    world.write(
        "create table t(id int primary key, n int, parent int references t deferrable initially deferred);"
        "insert into t values (1, 1, 1); create trigger f before update on t for each row execute function f()",
        options="-c quote_all_identifiers=on -c standard_conforming_strings=off -c statement_timeout=60s",
    )
    assert_journaled(world)
    assert world.journal(EVENTS, "gap") == []


def test_a_failure_to_cover_is_a_reason_and_not_an_error(world):
    world.start()
    world.write(
        "create function f() returns trigger language plpgsql as 'begin return null; end';"
        "create or replace trigger gmonk_write_1 before insert on t execute function f()"
    )
    [(way, reason)] = world.query(COVERAGE, "public.t")
    assert way is None
    assert "already exists" in reason
    assert len(world.journal(EVENTS, "gap")) == 1
    world.write("update t set n = 0; drop trigger gmonk_write_1 on t")
    assert_journaled(world)


def test_renames_and_new_keys_reach_the_journal(world):
    world.start("create schema s; create table s.t(id int not null, n int); insert into s.t values (1, 1)")
    for statement in ("create unique index u on s.t (id)", "alter schema s rename to z", "drop index concurrently z.u"):
        world.write(statement)
        world.write("update t set n = n + 1", options="-c search_path=s,z")
    assert world.journal("select table_name, key from gmonk.changes order by pos") == [
        ("s.t", {"id": "1"}),
        ("z.t", {"id": "1"}),
        ("z.t", {"id": "1", "n": "3"}),
    ]


def test_only_what_changes_values_is_an_unseen_write(world):
    world.start("create type e as enum ('a'); create table t(id int primary key, n int, v varchar(5), es e[])")
    world.write('alter table t alter n type bigint; alter table t alter "v" type varchar(9) using "v"::varchar(9)')
    assert world.journal(EVENTS, "unseen") == []
    world.write("alter table t alter n type bigint using n * 2, alter id type bigint")
    world.write("alter type e rename value 'a' to 'b'; truncate t")
    details = [detail for (detail,) in world.journal(EVENTS, "unseen")]
    assert all(detail.pop("change") for detail in details)
    assert details == [
        {"what": "rewrite", "columns": [2]},
        {"what": "rewrite", "columns": [4]},
        {"what": "truncate"},
    ]
    assert world.query("select kind from gmonk.saved_copy") == [("cells",)]


def test_a_run_locks_and_copies_no_bystander(world):
    world.start("create schema s; create table s.t as select 1 n; create table t as select 2 n; create table u(n int)")
    with world.connect() as reader:
        reader.execute("begin; table public.t; table u")
        world.write("set lock_timeout = '1s'; set search_path = s, public; drop table t -- , u", run="r1")
    assert world.query("select cells from gmonk.saved_row") == [(["1"],)]


def test_a_role_that_does_not_own_a_table_gets_the_servers_own_error(world):
    world.start(ROLE.format("app") + "create table t as select 1 n")
    with world.connect() as reader, pytest.raises(psycopg.errors.InsufficientPrivilege, match="must be owner"):
        reader.execute("begin; table t")
        world.write("set lock_timeout = '1s'; drop table t", run="r1", user="app")
