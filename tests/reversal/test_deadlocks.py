"""Undos among writers that take the same rows and tables in another order. No superuser is there to look first."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.operations.watching import wait_for_commits, wait_until
from tests.reversal.traffic import LOCK_WAITS, Clients, in_background, start_without_superuser, transfers

BANK = """
create table accounts(id int primary key, n int); insert into accounts select generate_series(1, 100), 0;
create table branches(id int primary key, n int); insert into branches values (1, 0);
create table tellers(id int primary key, n int); insert into tellers select generate_series(1, 10), 0"""
# Holds the undo at row 2 until the application has waited for nearly deadlock_timeout.
SLOW_ROW = """
create table t(id int primary key, n int); insert into t select generate_series(1, 3), 0;
create function slow(id int, n int) returns boolean language plpgsql as $$
declare since timestamptz;
begin
    if (id, n) = (2, 0) and pg_try_advisory_xact_lock(1) then
        while since is null loop
            select min(waitstart) into since from pg_locks where locktype = 'transactionid' and not granted;
        end loop;
        perform pg_sleep_until(since + '900ms');
    end if;
    return true;
end $$;
alter table t add check (public.slow(id, n)) not valid"""


def test_the_application_is_not_the_victim_when_the_undo_comes_to_wait_just_before_its_check(world):
    start_without_superuser(world, SLOW_ROW).write("update t set n = n + 10", "agent")
    with world.connect() as application, world.connect() as gate, ThreadPoolExecutor() as pool:
        application.execute("begin; update t set n = n + 1 where id = 3")
        with in_background(world, "reverse-run", "agent") as undoing:
            wait_until(lambda: world.query("select from pg_locks where locktype = 'advisory' and objid = 1"))
            once = pool.submit(gate.execute, "select pg_advisory_lock(1)")
            application.execute("update t set n = n + 1 where id = 1; commit")
            once.result()
            assert undoing.statuses() == ["ready"]
    assert world.query("select n from t order by id") == [(1,), (0,), (1,)]


def test_a_large_undo_among_transfers_finishes_and_stalls_them_once(world):
    rows = 50_000
    setup = f"create table t(id int primary key, n int); insert into t select generate_series(1, {rows}), 100"
    start_without_superuser(world, setup).write("update t set n = n + 10", "agent")
    world.journal("select")
    with Clients(world, transfers("t", rows)) as clients:
        wait_for_commits(clients)
        assert world.gmonk("reverse-run", "agent").statuses == ["ready"]
    assert clients.errors == []
    assert max(Counter(client for client, _ in clients.slow).values(), default=0) <= 2
    assert world.query("select sum(n) from t") == [(100 * rows,)]


def tpcb(chance):
    rows = {"accounts": chance.randint(1, 100), "tellers": chance.randint(1, 10), "branches": 1}
    return [f"update {table} set n = n + 1 where id = {id}" for table, id in rows.items()]


@pytest.mark.parametrize(
    "actions",
    [
        ["alter table tellers add x int", "alter table branches add x int"],
        ["update accounts set n = n + 7", "alter table branches add x int", "alter table tellers add x int"],
        ["alter table tellers add branch int references branches"],
    ],
)
def test_schema_changes_to_busy_tables_are_undone(world, actions):
    start_without_superuser(world, BANK).write("select gmonk.install_hooks()")
    for action in actions:
        world.write(action, "agent")
    with Clients(world, tpcb, pause=0) as clients:
        wait_for_commits(clients)
        assert world.gmonk("reverse-run", "agent").statuses == ["ready"] * len(actions)
    assert clients.errors == []
    sums = "select (select sum(n) from accounts), (select sum(n) from tellers), b.* from branches b"
    assert world.query(sums) == [(clients.commits, clients.commits, 1, clients.commits)]


def test_a_trigger_is_disabled_among_writers_of_the_same_row(world):
    trigger = """create function nothing() returns trigger language plpgsql as 'begin return new; end';
                 create trigger nothing before update on branches for each row execute function nothing()"""
    start_without_superuser(world, f"{BANK}; {trigger}").write("update branches set n = n + 7", "agent")
    with Clients(world, tpcb, pause=0) as clients:
        wait_for_commits(clients)
        assert world.gmonk("reverse-run", "agent").statuses == ["ready"]
    assert (clients.errors, world.query("select n from branches")) == ([], [(clients.commits,)])


def test_an_override_finishes_among_writers_that_read_the_table_first(world):
    start_without_superuser(world, BANK).write("update branches set n = n + 1000", "agent")
    with Clients(world, lambda _: ["select from branches", "update branches set n = n + 1"]) as clients:
        wait_for_commits(clients)
        assert world.gmonk("rrr", "agent", 1, "--override", "update branches set n = n + 10").applied == ["agent:1"]
    assert (clients.errors, world.query("select n from branches")) == ([], [(clients.commits + 10,)])


def test_writers_do_not_queue_behind_an_undo_that_waits_for_a_long_reader(world):
    world.start().write("alter table t add extra int", "agent")
    with world.connect() as reader:
        reader.execute("begin; select from t")
        with in_background(world, "reverse-run", "agent") as undoing:
            wait_until(lambda: world.query(LOCK_WAITS))
            time.sleep(1.5)
            for _ in range(20):
                assert world.query(LOCK_WAITS) == []
                time.sleep(0.05)
            reader.execute("commit")
            assert undoing.statuses() == ["ready"]
