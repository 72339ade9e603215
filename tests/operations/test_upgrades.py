"""Upgrading gmonk itself: the result equals a fresh install, and nothing is lost on the way."""

import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gmonk
from tests.operations.test_install import schema_of
from tests.operations.truth import BANK, Replay
from tests.operations.watching import log_of, wait_until
from tests.security.roles import new_role
from tests.support import SIMPLE, World

FIRST_RELEASE = "72e3c3a"
SETUP = f"""{SIMPLE}
create table old(v text); insert into old values ('x');
create table parted(id int primary key, n int) partition by hash (id);
create table part partition of parted for values with (modulus 1, remainder 0);
insert into parted values (1, 0);
create unlogged table scratch(n int);
"""
HISTORY = "select run_id, seq, table_name, kind, key, before, after, ops, pos from gmonk.changes order by pos"


def release(world, folder):
    """The same database, under the gmonk that is in this folder."""
    other = World(world.dsn, world.folder)
    other.env["PYTHONPATH"] = os.fspath(folder)
    return other


def first_release(world, tmp_path):
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "daemon", "sql"], cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)
    return release(world, tmp_path / "daemon")


def definitions(world):
    """Grants and publications stand in a dump in the order in which they were made."""
    return sorted(schema_of(world)[0])


def test_an_upgrade_from_the_first_release_equals_a_fresh_install(world, elsewhere, tmp_path):
    first = first_release(world, tmp_path)
    writer = new_role(world, "writer")
    setup = f"{SETUP}; grant all on t to {writer}"
    world.write(setup)
    initial = world.snapshot()
    assert first.cli("install").code == 0
    world.write("update t set n = n + 1; drop table old", run="journaled")
    world.write("delete from t where id = 3", run="undone")
    world.write("insert into parted values (2, 0); delete from parted where id = 2")
    first.start_daemon()
    try:
        assert first.gmonk("reverse-run", "undone").applied == ["undone:1"]
        first.kill_daemon()
        assert first.cli("daemon", "--once").code == 0
        history = world.query(HISTORY)
        world.write("update t set n = n * 2; insert into t values (4)", run="unread")
        world.write("update parted set n = n + 1")
        assert "older format" in world.cli("runs").stderr

        # An open writer holds the upgrade up among the tables, so that some still have the first release's triggers.
        with world.connect() as holder, holder.transaction():
            holder.execute("lock t in row exclusive mode")
            assert "public.t" in world.cli("install", "--lock-timeout", 0).stderr
            assert "did not finish" in world.cli("runs").stderr
            for run, statement in (
                ("midway", "update t set n = n + 3 where id = 1"),
                (None, "update t set note = 'x' where id = 2"),
            ):
                world.write(statement, run, user=writer)
        assert "Upgrade gmonk" in first.cli("daemon", "--once").stderr
        assert world.gmonk("install").json["gap"] is None
    finally:
        first.kill_daemon()

    assert world.query(HISTORY) == history
    world.start_daemon()
    assert world.journal("select detail from gmonk.event where kind = 'gap'") == []
    world.write("update parted set n = n - 1; update t set note = 'b' where id = 2")
    for run in "midway", "unread", "journaled":
        undone = world.gmonk("reverse-run", run)
        assert undone.applied == [f"{run}:1"], undone.reasons
    assert world.snapshot() == initial

    elsewhere.write(setup)
    assert elsewhere.cli("install").code == 0
    assert definitions(world) == definitions(elsewhere)


def test_under_load_no_write_fails_and_the_first_release_s_daemon_stops_writing(world, tmp_path):
    first = first_release(world, tmp_path)
    world.write(BANK)
    assert first.cli("install").code == 0
    replay, done = Replay(world.dsn), threading.Event()

    def write(run, row):
        count = 0
        with world.connect(run) as conn:
            while not done.wait(0.002):
                with conn.transaction():
                    conn.execute("update account set balance = balance + 1 where id = %s", [row])
                    conn.execute("insert into entry(run) values (%s)", [run])
                count += 1
        return count

    first.start_daemon()
    with ThreadPoolExecutor() as pool:
        try:
            writers = pool.submit(write, "agent", 1), pool.submit(write, None, 2)
            wait_until(lambda: world.query("select from gmonk.change limit 1"))
            assert world.gmonk("install").json["gap"] is None
            position = world.query("select pos from gmonk.state")
            wait_until(lambda: "Upgrade gmonk" in log_of(world))
            assert world.query("select pos from gmonk.state") == position
        finally:
            done.set()
            first.kill_daemon()
    tagged, _ = (writer.result() for writer in writers)
    world.start_daemon()
    replay.check()
    assert world.query("select actions, changes from gmonk.runs") == [(tagged, 2 * tagged)]


def test_a_release_that_only_changes_functions_is_noticed_and_leaves_nothing_behind(world, elsewhere, tmp_path):
    shutil.copytree(Path(gmonk.__file__).parent, tmp_path / "earlier/gmonk")
    scripts = tmp_path / "earlier/gmonk/sql"
    (scripts / "zz.sql").write_text("""
        CREATE FUNCTION gmonk.renamed() RETURNS integer LANGUAGE sql RETURN 1;
        CREATE VIEW gmonk.removed AS SELECT gmonk.renamed();
        DROP FUNCTION gmonk.repair_table;
        CREATE FUNCTION gmonk.repair_table(rel regclass) RETURNS integer LANGUAGE sql RETURN 1;
        DROP VIEW gmonk.audit_log;
        CREATE VIEW gmonk.audit_log AS SELECT 1 AS other_columns;
        GRANT DELETE ON gmonk.audit TO gmonk_reader;
        CREATE FUNCTION gmonk.barrier(overloaded integer) RETURNS integer LANGUAGE sql RETURN 1""")
    with (scripts / "manifest").open("a") as manifest:
        manifest.write("zz.sql\n")
    triggers = scripts / "capture/triggers.sql"
    triggers.write_text(triggers.read_text().replace("BEFORE INSERT OR DELETE", "BEFORE INSERT"))
    earlier = release(world, tmp_path / "earlier")
    world.write(SIMPLE)
    assert earlier.cli("install").code == 0
    assert any("BEFORE INSERT ON public.t" in line for line in definitions(world))
    for command in "runs", "daemon --once":
        assert "another release" in world.cli(*command.split()).stderr
    world.write("create view kept as select * from gmonk.runs; create view mine as select * from gmonk.removed")
    refused = world.cli("install")
    assert refused.code == 1 and refused.stderr.endswith("\n- view public.mine\n")
    world.write("drop view mine")
    assert world.cli("install").code == 0
    assert "another release" in earlier.cli("runs").stderr

    elsewhere.write(SIMPLE)
    assert elsewhere.cli("install").code == 0
    elsewhere.write("create view kept as select * from gmonk.runs")
    assert definitions(world) == definitions(elsewhere)
