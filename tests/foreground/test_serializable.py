"""gmonk's own tables give SERIALIZABLE transactions nothing to conflict over."""

from gmonk.settings import Exclude, Settings
from tests.retention.stories import reverse

TABLES = """
create table {0}(id serial primary key, n int, note text); insert into {0}(n) values (1); create index {0}_n on {0}(n);
create table {0}_empty(id int); create unlogged table {0}_unlogged(id int); create view {0}_v as select 1 as one;
create table {0}_p(id int) partition by list (id); create table {0}_p1 partition of {0}_p for values in (1);"""
STATEMENTS = [
    "truncate {0} restart identity",
    "create table {0}_new(id int primary key, parent int references {0})",
    "alter table {0} add m int default 1",
    "alter table {0} alter m set default 2, alter n type bigint",
    "alter table {0} add constraint positive check (n > 0); alter table {0} drop constraint positive",
    "alter table {0}_new drop constraint {0}_new_parent_fkey",
    "alter table {0} rename note to remark; alter index {0}_n rename to {0}_i",
    "alter table {0} alter remark type int using 0",
    "alter table {0} drop remark",
    "alter table {0}_p add n int; create table {0}_p2 partition of {0}_p for values in (2)",
    "create or replace view {0}_v as select 2 as one; grant select on {0} to public; comment on table {0} is 'x'",
    "drop table {0}_empty, {0}_new, {0}_p",
]
READ_LOCKED = """select distinct coalesce(indrelid, relation)::regclass::text from pg_locks
left join pg_index on indexrelid = relation where mode = 'SIReadLock' and pid = pg_backend_pid()"""
NEVER_WRITTEN_BY_HOOKS = {"config", "secret", "reversal", "oid_map", "stop", "stop_version", "agent"}
SERIALIZABLE = "set default_transaction_isolation = serializable; set lock_timeout = 20000"


def read_locked(conn):
    names = {name.removeprefix("gmonk.") for (name,) in conn.execute(READ_LOCKED) if name.startswith("gmonk.")}
    return names - NEVER_WRITTEN_BY_HOOKS


def test_concurrent_statements_on_different_tables_commit(world):
    world.start("".join(map(TABLES.format, "abc")), Settings(exclude=Exclude(columns=["public.a.m"])))
    with world.connect() as first, world.connect() as second, world.connect("r1") as writer:
        for conn in (first, second, writer):
            conn.execute(SERIALIZABLE)
        for statement in STATEMENTS:
            with first.transaction(), second.transaction(), writer.transaction():
                writer.execute("insert into a_unlogged values (1); update c set n = n + 1")
                first.execute(statement.format("a"))
                second.execute(statement.format("b"))
                first.execute("create table later(); drop table later")  # each has now written after the other has read
                assert read_locked(first) | read_locked(second) | read_locked(writer) == set(), statement
        first.execute("drop index concurrently a_i")
    assert world.journal("select detail from gmonk.event where kind = 'gap' and relation is null") == []
    world.write("insert into b(n) values (5)", "r2")
    assert world.journal("select after - 'id' from gmonk.changes where table_name = 'public.b'") == [
        ({"n": "5", "m": "2"},)
    ]
    assert reverse(world, "r2").verdicts[0].applied
    ((reason,),) = world.query("select distinct blocked from gmonk.schema_change where op = 'drop-table'")
    assert "nothing was saved" in reason and "SERIALIZABLE" in reason
