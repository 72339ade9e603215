"""How much the event triggers do for the application's DDL, and that they never wait on its behalf."""

import pytest

from gmonk.settings import Exclude, Settings
from tests.retention.stories import reverse
from tests.security.roles import new_role
from tests.support import SIMPLE

CALLS = "select funcname::text, calls from pg_stat_xact_user_functions"
PARENT = "create table events(id int, part int, v text, primary key (id, part)) partition by list (part)"
STALE_LAYOUTS = """
select r.relid::text from gmonk.relation r join gmonk.layout l on l.id = layout
where to_jsonb(l) - 'id' <> to_jsonb(gmonk.describe(r)) - 'id' """
DEFINITIONS = """
select detail ->> 'version' = 'unread', detail #>> '{body,query}' from gmonk.event
where kind = 'definition' and ref = 'joined'::regclass::oid order by pos"""
LOCKED = "select relation::regclass::text from pg_locks where pid = pg_backend_pid() and relation = 'other'::regclass"


def calls(world, statement, run=None):
    with world.connect(run) as conn, conn.transaction():
        conn.execute("set track_functions = pl")
        conn.execute(statement)
        return dict(conn.execute(CALLS).fetchall())


def partitions(first, last):
    return ";".join(f"create table events_{n} partition of events for values in ({n})" for n in range(first, last))


@pytest.mark.parametrize("run", [None, "r1"])
def test_temporary_tables_are_not_followed(world, run):
    world.start()
    made = calls(
        world, "create temp table scratch(id int primary key); alter table scratch add n int; drop table scratch", run
    )
    assert made.keys().isdisjoint({"follow_ddl", "follow_definitions", "begin_change", "finish_change", "post"})
    assert made["on_ddl_end"] == 3


def test_a_migration_is_read_and_described_only_where_it_must_be(world):
    world.start()
    made = calls(world, "create table m(id int primary key, n int); create index on m(n)")
    assert (made.get("running_statement"), made["describe"]) == (None, 1)
    made = calls(world, "alter table m add foreign key (n) references t; alter table m alter n set default 1")
    assert "cover" not in made


def test_a_string_that_tags_itself_halfway_is_still_read_in_order(world):
    world.start(f"{SIMPLE}; create table first()")
    world.write("drop table first; set gmonk.run_id = 'r1'; drop table t")
    assert reverse(world, "r1").verdicts[0].applied
    assert world.snapshot() == {"public.t": world.initial["public.t"]}


def test_add_column_makes_no_calls_for_each_partition(world):
    world.start(f"{PARENT}; {partitions(0, 3)}")
    few = calls(world, "alter table events add a text")
    world.write(f"alter table events drop a; {partitions(3, 30)}")
    many = calls(world, "alter table events add b text")
    assert sum(many.values()) < 2 * sum(
        few.values()
    )  # the older partitions have a dropped column, and so another shape

    world.write("insert into events select n, n, 'v', 'b' from generate_series(0, 29) n", "r1")
    assert world.journal("select count(distinct table_name), min(after ->> 'b') from gmonk.changes") == [(30, "b")]
    assert world.query("select count(*) from gmonk.event where kind = 'gap'") == [(0,)]
    assert reverse(world, "r1").verdicts[0].applied


def test_partitions_that_differ_each_get_their_own_layout(world):
    world.start(
        f"""create table events(id int, part int, v text) partition by list (part); {partitions(0, 8)};
        create unique index on events_2(id); create unique index on events_3(id); create unique index on events_4(v);
        create table reordered(v text, gone int, part int, id int); alter table reordered drop gone;
        alter table events attach partition reordered for values in (8);
        create table nested partition of events for values in (9) partition by hash (id);
        create table nested_0 partition of nested for values with (modulus 2, remainder 0);
        create table nested_1 partition of nested for values with (modulus 2, remainder 1)""",
        Settings(columns={"public.events_5.n": "additive"}, exclude=Exclude(columns=["public.events_3.secret"])),
    )
    for change in (
        "add n int, add secret text",
        "alter id set not null",
        "rename v to w",
        "alter w type varchar(9)",
        "add doubled int generated always as (n * 2) stored",
        "drop w",
        "rename to happenings",
    ):
        world.write(f"alter table events {change}")
        assert (change, world.query(STALE_LAYOUTS)) == (change, [])
    assert world.query("select table_name from gmonk.coverage where not covered") == []


def test_printing_a_definition_neither_waits_for_a_lock_nor_keeps_one(world):
    world.start(f"{SIMPLE}; create table other(id int); create view joined as select n from t join other using (id)")
    with world.connect() as conn, conn.transaction():
        conn.execute("alter table t rename n to m")
        assert conn.execute(LOCKED).fetchall() == []
    with world.connect() as holder, holder.transaction():
        holder.execute("lock other")
        world.write("set statement_timeout = '20s'; alter table t rename m to k")
    assert (True, None) in world.journal(DEFINITIONS)
    world.write("select gmonk.record_definitions()")
    unread, query = world.journal(DEFINITIONS)[-1]
    assert not unread and "t.k" in query


def test_a_role_without_set_config_or_the_catalog_can_still_write_and_migrate(world):
    app = new_role(world, "app")
    world.start(f"{SIMPLE}; alter table t owner to {app}")
    world.write("revoke execute on function set_config from public; revoke select on pg_class from public")
    world.write("update t set n = n + 1 where id = 1", user=app)
    world.write("alter table t drop note", "r1", user=app)
    assert reverse(world, "r1").verdicts[0].applied
    assert world.query("select n, note from t where id = 1") == [(101, "a")]
