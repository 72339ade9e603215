"""Where writes may have been missed, the journal says so, and nothing older is undone."""

import subprocess

import pytest
from psycopg.conninfo import make_conninfo

from gmonk.settings import Exclude, Settings
from gmonk_demo.sandbox import Cluster, server_programs
from tests.conftest import drop_database
from tests.operations.truth import Replay
from tests.operations.watching import SLOT, Port, findings_of, wait_until
from tests.support import SIMPLE, World

FREE_SLOT = f"select pg_terminate_backend(active_pid, 5000) {SLOT};"
MISSED = "update t set n = 110 where id = 1"  # the same value: only the gap can show that there was a write


def first_run(world):
    world.write("update t set n = n + 10 where id = 1", run="old")
    world.journal("select")


def assert_repair(world, reason):
    """Before the repair nothing is undone, and after it only what is newer."""
    before = world.snapshot()
    assert reason in findings_of(world)["capture-broken"]["text"]
    assert world.gmonk("reverse-plan", "old").statuses == ["blocked"]
    refused = world.cli("reverse-run", "old")
    assert refused.code == 1 and reason in refused.stderr and "gmonk install" in refused.stderr

    assert reason in world.gmonk("install").json["gap"]
    if not world.daemon:
        world.start_daemon()
    replay = Replay(world.dsn)
    replay.pos = world.query("select max(pos) from gmonk.changes")[0][0]
    world.write("update t set n = n + 1", run="new")
    forced = world.gmonk("reverse-run", "old", "--force")
    assert forced.statuses == ["blocked"] and "gap" in forced.reasons
    assert world.gmonk("reverse-run", "new").applied == ["new:1"]
    assert world.snapshot() == before
    replay.check()


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (f"select pg_drop_replication_slot(slot_name) {SLOT}", "is gone"),
        (f"select pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) {SLOT}", "moved past the journal"),
    ],
    ids=["dropped", "advanced"],
)
def test_a_lost_slot(world, damage, reason):
    first_run(world.start())
    world.kill_daemon()
    world.write(MISSED)
    world.write(FREE_SLOT + damage)
    assert_repair(world, reason)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [("drop publication gmonk_0", "dropped"), ("alter publication gmonk_0 set (publish = 'insert')", "altered")],
    ids=["dropped", "altered"],
)
def test_a_lost_publication_under_a_running_daemon(world, damage, reason):
    port = Port(world)
    first_run(world.start())
    world.write(damage)
    world.write(MISSED)
    wait_until(lambda: reason in (port.health()["reason"] or ""))
    assert port.metrics()["gmonk_capture_broken"] == 1
    assert_repair(world, reason)
    port.wait_for()
    assert port.metrics()["gmonk_gaps"] >= 1


def test_a_slot_that_the_server_invalidates(tmp_path):
    with Cluster({"max_slot_wal_keep_size": "1MB", "fsync": "off"}) as cluster:
        world = World(cluster.dsn, tmp_path)
        try:
            first_run(world.start())
            world.kill_daemon()
            for _ in range(3):
                world.write(MISSED)
                world.write("select pg_switch_wal()")
                world.write("checkpoint")
            assert_repair(world, "was invalidated")
        finally:
            world.kill_daemon()


def test_a_restored_dump_leaves_the_original_alone(world, cluster, tmp_path):
    first_run(world.start())
    name = world.query("select current_database()")[0][0] + "_copy"
    world.write(f"create database {name}")
    copy = World(make_conninfo(world.dsn, dbname=name), tmp_path)
    try:
        dump = subprocess.run([server_programs() / "pg_dump", "-Fc", world.dsn], capture_output=True, check=True)
        subprocess.run([server_programs() / "pg_restore", "-d", copy.dsn], input=dump.stdout, check=True)
        copy.write(MISSED)
        assert_repair(copy, "restored from another database")
    finally:
        copy.kill_daemon()
        drop_database(cluster, name)
    assert world.gmonk("reverse-run", "old").applied == ["old:1"]


def test_rows_that_came_without_their_before_image(world):
    """Without event triggers nothing holds a table at FULL, and it may be back there before anyone looks."""
    twin = "create table u as table t; alter table u add primary key (id)"
    world.start(SIMPLE + twin, Settings(exclude=Exclude(columns=["public.u.note"])))
    for (hook,) in world.query("select evtname from pg_event_trigger"):
        world.write(f"drop event trigger {hook}")
    world.write("alter table t replica identity default; alter table u replica identity default")
    for statement in (
        "delete from t where id = 1",
        "update t set id = 9 where id = 2",
        "update t set n = 0",
        "update u set n = 0",
    ):
        world.write(statement, run="r1")
    world.write("alter table t replica identity full; alter table u replica identity full")
    undo = world.gmonk("reverse-run", "r1", "--force")
    assert undo.statuses == ["blocked"] * 4 and "replica identity" in undo.reasons
