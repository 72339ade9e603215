"""Where an untagged statement cannot be saved, it goes ahead, and says so when it is adopted."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from gmonk.settings import Exclude, SchemaChanges, Settings
from tests.retention.stories import holders
from tests.schema.dumps import ROLE

FILLED = """create table {0}(id int primary key, v text);
insert into {0} select g, repeat('{0}-', 30) from generate_series(1, {1}) g;"""
REMOVALS = "select detail from gmonk.event where kind = 'removal' order by pos"
WAITING = "select count(*) from pg_locks where not granted and relation = %s::regclass"
HELD = """select distinct relname, mode from pg_locks join pg_class c on c.oid = relation
where pid = pg_backend_pid() and relnamespace = 'public'::regnamespace"""
LINKED = """create table p(id int primary key); create view v as table p;
create table t(id serial, n int constraint fk references p); create policy mine on t using (n in (table p))"""


def reasons(world):
    """For each untagged transaction, oldest first, why its last statement is blocked."""
    listed = sorted(world.gmonk("untagged").json["transactions"], key=lambda each: each["committed_at"])
    return [each["schema_changes"][-1]["blocked"] for each in listed]


def test_what_cannot_be_saved_goes_ahead_and_is_blocked_with_the_reason(world):
    sizes = {"big": 9000, "half": 4000, "rest": 4000, "slow": 4000, "held": 1, "secret": 1, "plain": 1, "part": 1}
    settings = Settings(
        schema_changes=SchemaChanges(save_untagged_mb=1), exclude=Exclude(["public.secret"], ["public.part.v"])
    )
    world.start("".join(FILLED.format(*each) for each in sizes.items()) + "analyze", settings)
    cases = {
        "truncate big": "(public.big), and schema_changes.save_untagged_mb is 1",
        "drop table half; drop table rest": "(public.rest), and schema_changes.save_untagged_mb is 1",
        "set statement_timeout = '150ms'; truncate slow": "statement_timeout of 150ms",
        "begin isolation level repeatable read; alter table held drop v; commit": "REPEATABLE READ",
        "truncate plain, secret": "public.secret is excluded",
        "drop table part": "has a column that the settings exclude",
        'drop table U&"h\\0065ld"': "could not tell from its text",
    }
    for statement in cases:
        world.write(statement)
    for reason, wanted in zip(reasons(world), cases.values(), strict=True):
        assert "nothing was saved" in reason and wanted in reason
    assert [(each["rows"], each["estimated"]) for (each,) in world.journal(REMOVALS)][:4] == [
        (9000, True), (4000, False), (4000, True), (4000, True),
    ]  # fmt: skip
    assert not any(holders(world, f"{name}-{name}") for name in ("secret", "part", "plain"))
    assert "7 actions blocked" in world.cli("adopt", "oops", "--since", "1h").stdout
    plan = world.gmonk("reverse-plan", "oops")
    assert plan.statuses == ["blocked"] * 7 and all(wanted in plan.reasons for wanted in cases.values())


def test_compressed_values_count_at_their_full_length(world):
    values = {"a": "repeat('x', 300000)", "b": "to_jsonb(repeat('x', 300000))", "c": "repeat('x', 300000)::bytea"}
    tables = (
        f"create table {name} as select g as id, {value} as v, 1 as n from generate_series(1, 10) g;"
        for name, value in values.items()
    )
    small = "alter table c add primary key (id); create table d as select repeat('x', 300000) as v"
    world.start("".join(tables) + small, Settings(schema_changes=SchemaChanges(save_untagged_mb=1)))
    for statement in "truncate a", "drop table b", "alter table c drop n", "alter table c drop v", "truncate d":
        world.write(statement)
    found = [reason and "save_untagged_mb is 1" in reason for reason in reasons(world)]
    assert found == [True, True, None, True, None]


def test_a_view_that_another_replaced_meanwhile_is_not_saved_with_its_older_definition(world):
    world.start("create view v as select 1 as n")
    with ThreadPoolExecutor() as pool, world.connect() as first:
        with first.transaction():
            first.execute("table v")  # lets the other describe the view, but not replace it
            second = pool.submit(world.write, "create or replace view v as select 3 as n")
            while world.query(WAITING, "v") == [(0,)]:
                time.sleep(0.01)
            first.execute("create or replace view v as select 2 as n")
        second.result()
        with first.transaction():
            first.execute("create or replace temp view v as select 0 as n; drop view v")
            first.execute("create or replace view v as select 4 as n; create or replace view v as select 5 as n")
    saved, overtaken, later = reasons(world)
    assert (saved, later) == (None, None) and "replaced the view at the same time" in overtaken


def test_locks_neither_deadlock_nor_fail_the_statement(world):
    world.start("".join(FILLED.format(name, 1) for name in "abcd"))
    with ThreadPoolExecutor() as pool, world.connect() as other:
        # Without gmonk, the DROP waits for b and holds nothing, so the other session may go on to read a.
        with other.transaction():
            other.execute("select from b")
            dropping = pool.submit(world.write, "drop table b, a")
            while world.query(WAITING, "b") == [(0,)]:
                time.sleep(0.01)
            other.execute("select from a")
        dropping.result()
        with other.transaction():
            other.execute("lock gmonk.saved_row")
            world.write("truncate c")
            other.execute("select from d")
            with pytest.raises(psycopg.errors.LockNotAvailable):
                world.write("set lock_timeout = '50ms'; drop table d")
    saved, unsaved = reasons(world)
    assert saved is None and "lock timeout" in unsaved


def test_a_statement_holds_the_locks_that_it_would_without_gmonk(world, elsewhere):
    world.start(LINKED)
    elsewhere.write(LINKED)
    statements = [
        "create or replace view v as table p",
        "grant select on all tables in schema public to public",
        "drop policy mine on t",
        "alter table t set (fillfactor = 50), alter n set statistics 5",
        "alter table t add constraint again foreign key (n) references p, validate constraint fk",
        "alter table t drop constraint fk, add constraint fk foreign key (n) references p on delete cascade",
        "alter table t add cluster_id int",
    ]
    with world.connect() as conn, elsewhere.connect() as twin:
        for statement in statements:
            held = []
            for each in (conn, twin):
                with each.transaction(force_rollback=True):
                    each.execute(statement)
                    held.append(set(each.execute(HELD)))
            assert held[0] == held[1], statement


def test_the_agents_own_role_can_list_the_untagged_ddl_of_its_period(world):
    world.start(ROLE.format("app") + FILLED.format("a", 2) + "alter table a owner to app; create table b(id int)")
    world.write("drop table b")
    with world.connect() as conn:
        conn.execute("set role app")
        ((period,),) = conn.execute("select gmonk.begin_run_period('r1')")
        conn.execute("create temp table scratch(id int); drop table scratch; alter table a owner to app")
        conn.execute("truncate a")
        conn.execute("alter table a add n int")
        world.write("drop table a", "r1")
        listed = conn.execute(
            "select op, objects, removed_rows, xid from gmonk.untagged_ddl_in(%s)", [period]
        ).fetchall()
    assert [row[:3] for row in listed] == [("truncate", ["public.a"], 2), ("alter-table", ["public.a"], None)]
    assert world.gmonk("reverse-run", "r1").statuses == ["ready"]
    world.gmonk("adopt", "oops", "--xid", listed[0][3], "--xid", listed[1][3])
    assert world.gmonk("reverse-run", "oops").statuses == ["ready", "ready"]
    assert world.snapshot()["public.a"] == world.initial["public.a"]
