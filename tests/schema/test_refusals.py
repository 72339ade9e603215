"""What a run may not destroy, and what is no action or a blocked one."""

import psycopg
import pytest

from gmonk.settings import Exclude, SchemaChanges, Settings
from tests.schema.dumps import ROLE
from tests.support import SIMPLE

DESTRUCTIVE = ["truncate t", "drop table t", "alter table t drop n", "alter table t alter n type text"]


def assert_refused(world, statement, why, **options):
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match=why) as refusal:
        world.write(statement, run="r1", **options)
    assert "allow_unsaved_roles" in refusal.value.diag.message_hint
    assert world.snapshot() == world.initial


def test_over_the_size_limit_only_what_loses_nothing_and_the_untagged_go_ahead(world):
    world.start(settings=Settings(schema_changes=SchemaChanges(max_saved_mb=0)))
    for statement in DESTRUCTIVE:
        assert_refused(world, statement, r"public\.t.*max_saved_mb is 0")
    world.write("alter table t alter n type bigint; create table empty(n int); drop table empty", run="r1")
    world.write("drop table t")


def test_a_copy_that_could_miss_rows_and_a_statement_that_cannot_be_read(world):
    world.start(ROLE.format("app") + SIMPLE + "alter table t owner to app")
    for statement in DESTRUCTIVE:
        assert_refused(world, f"begin isolation level repeatable read; {statement}; commit", "REPEATABLE READ")
    assert_refused(world, "drop owned by app", "cannot undo this DROP OWNED")
    assert_refused(world, 'drop table U&"\\0074"', "could not tell")
    assert_refused(world, "drop schema gmonk cascade", "gmonk itself")
    assert_refused(world, "truncate t, gmonk.saved_row", "gmonk itself")


def test_rows_are_not_dropped_along_with_something_that_cannot_come_back(world):
    world.start(SIMPLE + "create operator === (function = int4eq, leftarg = int, rightarg = int)")
    assert_refused(world, "drop schema public cascade", "cannot make operator public.===")


def test_an_operator_allows_a_role_and_the_action_is_blocked(world):
    limits = SchemaChanges(max_saved_mb=0, allow_unsaved_roles=["trusted"])
    setup = ROLE.format("trusted") + SIMPLE + "alter table t owner to trusted"
    world.start(setup, Settings(schema_changes=limits))
    assert_refused(world, "set role trusted; drop table t", "max_saved_mb")
    world.write("drop table t", run="r1", user="trusted")
    plan = world.gmonk("reverse-run", "r1", "--force")
    assert plan.statuses == ["blocked"]
    assert "drop table t" in plan.reasons


def test_excluded_values_are_not_saved_and_take_no_others_with_them(world):
    setup = SIMPLE + "create table secrets as select 'x' as s; create table u as select 1 as n"
    world.start(setup, Settings(exclude=Exclude(tables=["public.secrets"], columns=["public.t.note"])))
    for statement in ("truncate t", "drop table t", "alter table t drop note"):
        assert_refused(world, statement, "a column that the settings exclude")
    for statement in ("truncate secrets, u", "truncate u, secrets", "drop table secrets, u"):
        assert_refused(world, statement, "secrets is excluded")
    world.write("alter table t drop n", run="kept")
    world.write("truncate secrets", run="r1")
    assert world.query("select cells from gmonk.saved_row order by 1") == [([i, f"{i}00"],) for i in "123"]
    assert world.gmonk("reverse-run", "r1").statuses == ["blocked"]


def test_other_ddl_is_blocked_and_shows_its_statement_without_secrets(world):
    world.start("create type e as enum ('a'); create foreign data wrapper w; create server s foreign data wrapper w")
    world.write("alter type e add value 'b'", run="r1")
    world.write("create user mapping for public server s options (password 'hunter2')", run="r1")
    plan = world.gmonk("reverse-plan", "r1")
    assert plan.statuses == ["blocked", "blocked"]
    assert "alter type e add value 'b'" in plan.reasons
    assert "create user mapping" in plan.reasons
    assert "hunter2" not in plan.stdout + str(world.query("select c::text from gmonk.schema_change c"))


def test_temporary_objects_and_ddl_that_changes_nothing_are_no_action(world):
    world.start()
    world.write(
        "drop table if exists nothing; create table if not exists t(); alter table t drop if exists nothing;"
        "alter table t add if not exists n int; alter table t alter id set not null; reindex table t;"
        "create temp table t(id serial primary key); insert into t default values; create index on t (id);"
        "alter table t add n int; grant select on t to public; comment on table t is 'x'; truncate t; drop table t",
        run="r1",
    )
    assert world.journal("select count(*) from gmonk.actions") == [(0,)]
    assert world.snapshot() == world.initial


def test_erasing_and_forgetting(world):
    world.start()
    world.write("truncate t", run="r1")
    assert world.query("""select gmonk.erase_saved(1, '{"id": "2"}')""") == [(1,)]
    assert world.query("select cells[1] from gmonk.saved_row order by 1") == [("1",), ("3",)]
    assert "erased" in world.gmonk("reverse-plan", "r1").reasons
    world.write("select gmonk.forget_schema_changes(array(select id from gmonk.schema_change))")
    assert world.query("select count(*) from gmonk.saved_row") == [(0,)]
    assert "pruned" in world.gmonk("reverse-plan", "r1").reasons
