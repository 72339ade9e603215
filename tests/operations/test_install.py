"""`install` and `uninstall`: checked first, brief with locks, whole or not at all."""

import os
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import pytest
from psycopg.conninfo import make_conninfo

import gmonk
from gmonk.database import connect
from gmonk.install import installer
from gmonk_demo.sandbox import Cluster, server_programs
from tests.operations.truth import BANK, Load
from tests.operations.watching import SLOT, findings_of, log_of, wait_for_commits, wait_until
from tests.support import SIMPLE, World

IDENTITIES = """
create table by_key(id int primary key);
create table by_index(id int not null); create unique index pick on by_index(id);
alter table by_index replica identity using index pick;
create table by_nothing(id int); alter table by_nothing replica identity nothing;
create table by_all(id int); alter table by_all replica identity full;
create table parted(id int primary key) partition by hash (id);
create table part partition of parted for values with (modulus 1, remainder 0);
create publication theirs for table by_key;
"""
IDLE = "select from pg_stat_activity where pid = %s and state = 'idle'"


def schema_of(world):
    """All that an install could leave behind in a database."""
    dump = subprocess.run([server_programs() / "pg_dump", "-s", world.dsn], capture_output=True, text=True, check=True)
    lines = [line for line in dump.stdout.splitlines() if not line.startswith("\\")]  # those carry a random key
    return lines, world.query(f"select slot_name {SLOT}")


def test_the_fixes_that_preflight_prints_are_all_that_is_needed(tmp_path):
    lacking = {"wal_level": "minimal", "max_wal_senders": 0, "max_replication_slots": 0}
    with Cluster(lacking | {"fsync": "off", "synchronous_standby_names": "*"}) as cluster:
        admin = World(make_conninfo(cluster.dsn, options="-c synchronous_commit=local"), tmp_path)
        admin.write('create role "the owner" login')
        world = World(make_conninfo(cluster.dsn, user="the owner"), tmp_path)
        before = schema_of(admin)

        refused = world.cli("install")
        assert refused.code == 1 and schema_of(admin) == before
        fixes = [line.partition(" Fix: ")[2] for line in refused.stderr.splitlines()[1:]]
        assert len(fixes) == 7
        assert set(fixes) <= {finding["fix"] for finding in world.gmonk("doctor").json["findings"]}
        for fix in fixes:
            admin.write(fix.partition(";")[0].replace("<the real standbys, by name>", ""))
        cluster.restart()
        assert world.cli("install").code == 0
        assert world.cli("daemon", "--once").code == 0


@pytest.mark.parametrize("statement", ["select pg_sleep(100)", "select pg_terminate_backend(pg_backend_pid())"])
def test_a_first_install_that_is_interrupted_with_a_statement_under_way_leaves_nothing(world, statement):
    world.write(IDENTITIES)
    before = schema_of(world)

    def interrupt(tables):
        yield from tables[:1]
        if tables:
            conn.pgconn.send_query(statement.encode())
            wait_until(lambda: not world.query(IDLE, conn.info.backend_pid))
            raise KeyboardInterrupt

    with connect(world.dsn) as conn, pytest.raises(KeyboardInterrupt):
        installer.install(conn, None, 5, interrupt)
    assert schema_of(world) == before


def test_a_first_install_that_fails_names_who_is_in_the_way_and_leaves_nothing(world):
    world.write(IDENTITIES)
    before = schema_of(world)
    with world.connect() as other:
        with other.transaction():
            other.execute("select from part")  # the last table, so the others have been covered by then
            failed = world.cli("install", "--lock-timeout", 2)
            assert failed.code == 1 and "public.part" in failed.stderr
            assert f"pid {other.info.backend_pid} (postgres, idle in transaction" in failed.stderr
            assert schema_of(world) == before

            with world.spawn("install", "--lock-timeout=60") as install:
                wait_until(
                    lambda: world.query("select from pg_locks where relation = 'part'::regclass and not granted")
                )
                world.write("set lock_timeout = '5s'; insert into part values (1)")  # the application gets through
                install.send_signal(signal.SIGTERM)
            assert install.returncode and schema_of(world) == before

        with other.transaction():
            other.execute("select pg_current_xact_id()")
            failed = world.cli("install", "--lock-timeout", 0.5)
            assert "replication slot" in failed.stderr and f"pid {other.info.backend_pid} " in failed.stderr
    assert schema_of(world) == before


def test_an_install_that_is_suspended_does_not_keep_a_table_locked(world):
    world.write(SIMPLE)
    with world.connect() as other, world.spawn("install", "--lock-timeout=60") as install:
        try:
            with other.transaction():
                other.execute("select from t")
                wait_until(lambda: world.query("select from pg_locks where relation = 't'::regclass and not granted"))
                install.send_signal(signal.SIGSTOP)
            world.write("set lock_timeout = '10s'; update t set n = 0")
        finally:
            install.kill()
    assert world.gmonk("install").json["covered"] == 1


def test_autovacuum_gives_way_to_an_install(tmp_path):
    with Cluster({"fsync": "off", "autovacuum_naptime": 1}) as cluster:
        world = World(cluster.dsn, tmp_path)
        world.write("""
            create table slow with (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)
            as select generate_series(1, 100000) id""")
        wait_until(lambda: world.query("select from pg_stat_progress_vacuum where relid = 'slow'::regclass"))
        assert world.gmonk("install", "--lock-timeout", 30).json["covered"] == 1


def test_uninstall_gives_everything_back(world):
    world.write(IDENTITIES)
    before = schema_of(world)
    world.start("select")
    world.write("create view mine as select * from gmonk.runs")
    refused = world.cli("uninstall")
    assert refused.code == 1 and "view public.mine" in refused.stderr
    world.write("drop view mine")

    role = f"operator_{uuid.uuid4().hex[:8]}"
    world.write(f"create role {role} login replication in role gmonk_operator")
    assert "belongs to postgres" in world.cli("uninstall", "--dsn", make_conninfo(world.dsn, user=role)).stderr
    assert world.journal("select from gmonk.event where kind = 'gap'") == []

    with world.connect() as reader, reader.transaction():
        reader.execute("select from gmonk.runs")
        stopped = world.cli("uninstall", "--lock-timeout", 0)
        assert f"pid {reader.info.backend_pid} " in stopped.stderr and "run: gmonk uninstall" in stopped.stderr
    assert world.gmonk("uninstall").json == {"removed": True}
    assert schema_of(world) == before
    assert world.gmonk("uninstall").json == {"removed": False}


def test_a_schema_dropped_by_hand_leaves_a_slot_that_is_found_again(world):
    world.start()
    world.kill_daemon()
    world.write("drop schema gmonk cascade")
    assert "stray-slot" in findings_of(world)
    assert world.gmonk("install").json["covered"] == 1
    assert world.query(f"select count(*) {SLOT}") == [(1,)]

    world.write("drop schema gmonk cascade")
    assert world.gmonk("uninstall").json == {"removed": True}
    assert world.query(f"select slot_name {SLOT} union all select pubname from pg_publication") == []


def test_a_newer_release_upgrades_the_journal_under_load_and_the_older_one_refuses_it(world, tmp_path):
    shutil.copytree(Path(gmonk.__file__).parent, tmp_path / "next/gmonk")
    (tmp_path / "next/gmonk/sql/migrations/0999_next.sql").write_text("ALTER TABLE gmonk.run ADD note text")
    newer = World(world.dsn, tmp_path)
    newer.env["PYTHONPATH"] = os.fspath(tmp_path / "next")
    world.start(BANK + SIMPLE)
    load = Load(world)
    world.write("update t set n = 0", run="older")
    assert "older format" in newer.cli("runs").stderr
    try:
        with load:
            wait_for_commits(load)
            assert newer.gmonk("install").json["gap"] is None
            wait_until(lambda: "Upgrade gmonk" in log_of(world))
            for command in ("install", "uninstall", "runs"):
                assert "has format 999" in world.cli(command).stderr
            newer.start_daemon()
            assert newer.gmonk("reverse-run", "older").applied == ["older:1"]
    finally:
        newer.kill_daemon()


def test_a_file_that_is_silent_on_a_setting_leaves_it_stored(world):
    world.write(SIMPLE)
    file, stored = world.folder / "gmonk.yaml", "select settings #> '{exclude,columns}' from gmonk.config"
    file.write_text("exclude: {columns: [public.t.note], tables: [public.tt]}")
    assert "public.tt, which does not exist" in world.cli("install").stderr
    file.write_text("monitor: {port: 0}")
    assert world.cli("install").code == 0
    assert world.query(stored) == [(["public.t.note"],)]

    file.write_text("exclude:")
    assert "exclude" in findings_of(world)["settings-differ"]["text"]
    assert world.cli("install").code == 0
    assert world.query(stored) == [([],)]
