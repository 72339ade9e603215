"""From one major version of PostgreSQL to another, by the steps in docs/operations.md."""

import subprocess

import pytest

from gmonk_demo.sandbox import Cluster
from gmonk_demo.sandbox.cluster import server_account
from tests.operations.watching import findings_of
from tests.support import World

SETUP = """
create table t(id int primary key, n int, twice int generated always as (n * 2) stored);
create table keyless(n int);
insert into t values (1, 1), (2, 2); insert into keyless values (1)"""
WRITES = "update t set n = n + 1; delete from t where id = 2; insert into t values (2, 2); update keyless set n = n + 1"


def by_pg_upgrade(old, new):
    old.stop()
    new.stop()
    # 18 turns checksums on by default, and pg_upgrade needs both clusters alike.
    subprocess.run([new.bin / "pg_checksums", "--disable", "--no-sync", new.data], check=True, **server_account())
    command = [new.bin / "pg_upgrade", "--no-sync", "--link", "-U", "postgres", "-b", old.bin, "-d", old.data]
    done = subprocess.run(
        [*command, "-D", new.data], cwd=new.directory, capture_output=True, text=True, **server_account()
    )
    assert done.returncode == 0, done.stdout
    new.start()


def by_dump(old, new):
    script = subprocess.check_output([new.bin / "pg_dumpall", "-d", old.dsn]).replace(b"CREATE ROLE postgres;", b"")
    subprocess.run([new.bin / "psql", "-qX", "-v", "ON_ERROR_STOP=1", new.dsn], input=script, check=True)


def assert_history_kept_and_undo_working(world):
    assert world.gmonk("install").json["gap"]
    assert world.query("select distinct capture from gmonk.coverage") == [("stream",)]
    world.start_daemon()
    before = world.snapshot()
    world.write(WRITES, run="after")
    assert (world.gmonk("reverse-run", "after").applied, world.snapshot()) == (["after:1"], before)
    assert world.query("select changes from gmonk.runs where run_id = 'before'") == [(5,)]
    assert world.gmonk("reverse-run", "before").statuses == ["blocked"]


@pytest.mark.parametrize(
    ("version", "move"), [(14, by_pg_upgrade), (15, by_pg_upgrade), (17, by_pg_upgrade), (15, by_dump)]
)
def test_no_write_fails_on_the_way_to_18(tmp_path, version, move):
    with Cluster({"fsync": "off"}, version=version) as old, Cluster({"fsync": "off"}, version=18) as new:
        source, target = World(old.dsn, tmp_path), World(new.dsn, tmp_path)
        source.write(SETUP)
        assert source.cli("install").code == 0
        source.write(WRITES, run="before")  # no daemon has read this yet
        assert source.gmonk("uninstall", "--keep-journal").json == {"removed": True}
        assert "--keep-journal" in findings_of(source)["capture-broken"]["text"]
        source.write(WRITES)
        move(old, new)
        target.write(WRITES)
        try:
            assert_history_kept_and_undo_working(target)
        finally:
            target.kill_daemon()


def test_an_upgrade_made_without_those_steps_is_named_and_repaired(tmp_path):
    with Cluster({"fsync": "off"}, version=15) as old, Cluster({"fsync": "off"}, version=18) as new:
        source, target = World(old.dsn, tmp_path), World(new.dsn, tmp_path)
        source.write(SETUP)
        assert source.cli("install").code == 0
        source.write(WRITES, run="before")
        assert source.cli("daemon", "--once").code == 0
        by_dump(old, new)
        assert "public.t" in findings_of(target)["updates-fail"]["text"]
        try:
            assert_history_kept_and_undo_working(target)
        finally:
            target.kill_daemon()
