"""Promoting a real standby. From PostgreSQL 17 the slot survives it; before that, it is a recorded gap."""

import subprocess

import pytest
from psycopg.conninfo import make_conninfo

from gmonk_demo.sandbox import Cluster
from gmonk_demo.sandbox.cluster import server_account
from tests.operations.truth import Replay
from tests.operations.watching import SLOT, findings_of, wait_until
from tests.support import World

SYNCED = f"select synced and not temporary {SLOT}"


@pytest.fixture
def pair():
    with Cluster({"fsync": "off"}) as primary:
        standby = Cluster()
        try:
            copy = [primary.bin / "pg_basebackup", "-D", standby.data, "-c", "fast", "--no-sync", "-RC", "-S", "spare"]
            subprocess.run([*copy, "-d", primary.dsn], check=True, cwd=standby.directory, **server_account())
            with (standby.data / "postgresql.auto.conf").open("a") as conf:
                conf.write(f"unix_socket_directories = '{standby.directory}'\nhot_standby_feedback = on\n")
                conf.write(f"primary_conninfo = '{primary.dsn}'\n")  # syncing slots needs a dbname
            standby.start()
            yield primary, standby
        finally:
            standby.remove()


def test_an_older_run_after_a_failover(pair, tmp_path):
    primary, standby = pair
    either = make_conninfo(
        primary.dsn, host=f"{primary.directory},{standby.directory}", target_session_attrs="read-write"
    )
    world, spare = World(either, tmp_path), World(standby.dsn, tmp_path)
    slots_fail_over = world.query("select current_setting('server_version_num')::int >= 170000")[0][0]
    try:
        if slots_fail_over:
            spare.write("alter system set sync_replication_slots = on")
            spare.write("select pg_reload_conf()")
        world.start()
        replay = Replay(world.dsn)
        world.write("update t set n = n + 10", run="old")
        assert "failover" in findings_of(world)
        if slots_fail_over:
            world.write("alter system set synchronized_standby_slots = 'spare'")
            world.write("select pg_reload_conf()")
            wait_until(lambda: _nudged(world) and spare.query(SYNCED) == [(True,)])
            standby.stop()
            assert "spare" in findings_of(world)["standby-absent"]["text"]
            standby.start()
        world.journal("select")
        assert "Connect to the primary" in spare.cli("install").stderr

        world.kill_daemon()
        world.write("update t set n = n + 5")  # which only the standby's slot can still deliver
        ((written,),) = world.query("select pg_current_wal_lsn()")
        wait_until(lambda: spare.query("select pg_last_wal_replay_lsn() >= %s", written) == [(True,)])
        primary.stop("immediate")
        spare.write("select pg_promote()")

        gap = world.gmonk("install").json["gap"]
        world.start_daemon()
        undo = world.gmonk("reverse-run", "old")
        if slots_fail_over:
            assert gap is None and undo.applied == ["old:1"]
            assert world.query("select n from t order by id") == [(105,), (205,), (305,)]
            replay.check()
        else:
            assert "is gone" in gap and undo.statuses == ["blocked"] and "gap" in undo.reasons
            assert world.query("select n from t order by id") == [(115,), (215,), (315,)]
    finally:
        world.kill_daemon()


def _nudged(world):
    """A standby keeps its copy of a slot only once the original has moved past what the standby still has."""
    world.write("select pg_log_standby_snapshot()")
    return world.journal("select true")
