"""Undo while the application keeps writing to the same rows."""

import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

SUMS = """
select (select sum(abalance) from pgbench_accounts), (select sum(tbalance) from pgbench_tellers),
       (select sum(bbalance) from pgbench_branches), sum(delta), count(*) from pgbench_history"""
WAITING = "select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"


def test_an_undo_among_pgbench_loses_no_transaction(world, cluster):
    def pgbench(*options, run=None):
        env = os.environ | {"PGOPTIONS": f"-c gmonk.run_id={run}" if run else ""}
        return subprocess.Popen(
            [cluster.bin / "pgbench", *options, world.dsn],
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def processed(process):
        report = process.communicate()[0]
        assert process.returncode == 0, report
        assert "failed transactions: 0" in report or "failed transactions" not in report
        return int(re.search(r"actually processed: (\d+)", report)[1])

    assert pgbench("--initialize", "--quiet").wait() == 0
    world.write("alter table pgbench_history add id bigserial primary key")
    world.snapshot = dict  # 100,000 rows that this test does not compare
    world.start("select")
    load = ("--no-vacuum", "--client=2", "--rate=200", "--time=3")
    theirs = 0
    agent = pgbench("--no-vacuum", "--transactions=200", "--protocol=prepared", run="agent")
    application = pgbench(*load)
    assert processed(agent) == 200
    with ThreadPoolExecutor() as pool:
        undos = [pool.submit(world.gmonk, "reverse-run", "agent") for _ in range(2)]
        while not all(undo.done() for undo in undos):
            theirs += processed(application)
            application = pgbench(*load[:-1], "--time=1")
        theirs += processed(application)
    assert sorted(set(undo.result().statuses).pop() for undo in undos) == ["noop", "ready"]
    assert sorted(len(undo.result().applied) for undo in undos) == [0, 200]
    ((*sums, transactions),) = world.query(SUMS)
    assert len(set(sums)) == 1
    assert transactions == theirs


@pytest.mark.parametrize(
    ("theirs", "status", "outcome"),
    [
        ("n = n + 5", "ready", 105),
        ("n = 110", "drift", 110),
        ("note = 'theirs'", "ready", 100),
        ("id = 2", "blocked", 110),
    ],
)
def test_a_write_that_commits_while_the_undo_waits_for_its_row_counts(world, theirs, status, outcome):
    world.start("""
        create table t(id int primary key, n int, note text) partition by list (id);
        create table t1 partition of t for values in (1); create table t2 partition of t default;
        insert into t values (1, 100)""").write("update t set n = n + 10", "agent")
    with world.connect() as conn, ThreadPoolExecutor() as pool:
        with conn.transaction():
            conn.execute(f"update t set {theirs} where id = 1")
            undo = pool.submit(world.gmonk, "reverse-run", "agent")
            while not world.query(WAITING) and not undo.done():
                time.sleep(0.01)
        assert undo.result().statuses == [status]
    assert world.query("select n from t") == [(outcome,)]


def test_a_preview_locks_no_row(world):
    world.start().write("update t set n = 0", "agent")
    with world.connect() as conn, conn.transaction():
        conn.execute("select from t for update")
        assert world.gmonk("reverse-plan", "agent").statuses == ["ready"]
