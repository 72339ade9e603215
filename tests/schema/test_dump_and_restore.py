"""pg_dump and pg_restore of a covered database, by the steps in docs/schema-changes.md."""

from gmonk.settings import Exclude, Settings
from tests.schema.dumps import program, state
from tests.support import SIMPLE


def succeed(name, *args):
    done = program(name, *args)
    assert done.returncode == 0, done.stderr


def assert_undoable(world):
    before = world.snapshot()
    world.write("update t set n = n + 1; alter table t drop n; truncate t", run="later")
    world.write("alter table t add n int", run="later")
    assert world.gmonk("reverse-run", "later").statuses == ["ready", "ready"]
    assert world.query("select id, n from t order by id") == [(1, 100), (2, 200), (3, 300)]
    assert before.keys() == world.snapshot().keys()


def test_into_another_database(world, elsewhere, tmp_path):
    setup = SIMPLE + "create table s(gone int, id int primary key, secret text, n int); alter table s drop gone"
    world.start(setup, Settings(exclude=Exclude(columns=["public.s.secret"])))
    world.write("create index on t (n); alter table s rename secret to private", run="r1")
    world.journal("select")
    succeed("pg_dump", "-Fc", "-f", tmp_path / "dump", world.dsn)
    succeed("pg_restore", "--exit-on-error", "-d", elsewhere.dsn, tmp_path / "dump")
    assert state(elsewhere.dsn) == state(world.dsn)
    assert elsewhere.cli("install").code == 0
    elsewhere.start_daemon()
    assert elsewhere.gmonk("reverse-run", "r1").statuses == ["blocked"]
    elsewhere.write("insert into s values (1, 'hush', 2)")
    assert elsewhere.journal("select after from gmonk.changes") == [({"id": "1", "n": "2"},)]
    assert_undoable(elsewhere)


def test_over_itself_whole_and_one_table(world, tmp_path):
    world.start()
    succeed("pg_dump", "-Fc", "-f", tmp_path / "all", world.dsn)
    world.kill_daemon()
    succeed("pg_restore", "--exit-on-error", "--clean", "-d", world.dsn, tmp_path / "all")
    assert world.cli("install").code == 0
    world.start_daemon()
    succeed("pg_dump", "-Fc", "-t", "t", "-f", tmp_path / "one", world.dsn)
    succeed("pg_restore", "--exit-on-error", "--clean", "-d", world.dsn, tmp_path / "one")
    succeed("pg_restore", "--exit-on-error", "--clean", "-t", "t", "-d", world.dsn, tmp_path / "all")
    assert world.snapshot() == world.initial
    assert_undoable(world)


def test_one_table_into_another_covered_database(world, elsewhere, tmp_path):
    world.start()
    elsewhere.start("select")
    succeed("pg_dump", "-Fc", "-t", "t", "-f", tmp_path / "one", world.dsn)
    succeed("pg_restore", "--exit-on-error", "-d", elsewhere.dsn, tmp_path / "one")
    assert_undoable(elsewhere)
