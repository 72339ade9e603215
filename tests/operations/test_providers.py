"""Servers and roles as managed services set them up: old minor releases, narrow rights, and no event triggers."""

from contextlib import suppress

import psycopg
import pytest

from gmonk_demo.sandbox import Cluster, packages
from tests.operations.watching import findings_of, wait_until
from tests.security.roles import become, new_role
from tests.support import SIMPLE, World


@pytest.fixture(scope="module")
def newest():
    with Cluster({"fsync": "off"}, version=18) as cluster:
        yield cluster


@pytest.fixture
def managed(newest, tmp_path, request):
    """A database on 18, whose commands run as a member of the tables' owner."""
    name = f"db_{abs(hash(request.node.name))}"
    World(newest.dsn, tmp_path).write(f"create database {name}")
    world = World(f"{newest.dsn} dbname={name}", tmp_path)
    world.shop = new_role(world, "shop")
    world.admin = new_role(world, "admin", f"createrole replication in role {world.shop}")
    world.write(f"grant create on database {name} to {world.admin}; grant create on schema public to {world.shop}")
    world.write(f"set role {world.shop}; {SIMPLE}")
    world.name = name
    become(world, world.admin)
    yield world
    world.kill_daemon()


def succeeds(world, statement):
    with suppress(psycopg.Error):
        world.write(statement)
        return True


def test_a_minor_release_that_streams_wrong_old_rows_is_refused(tmp_path, monkeypatch):
    prefix = packages.cache_dir() / "pg16.1"
    with packages.install_lock():
        assert prefix.exists() or packages.from_conda_forge("postgresql=16.1", prefix)
    monkeypatch.setenv("PG_BIN", str(prefix / "bin"))
    with Cluster({"fsync": "off"}, version=16) as cluster:
        world = World(cluster.dsn, tmp_path)
        refused = world.cli("install")
        assert refused.code == 1 and "Update the server to 16.2 or later" in refused.stderr
        assert "PostgreSQL 16.1 streams NULL" in findings_of(world)["cannot-install"]["text"]


def test_rights_that_only_an_undo_needs_are_checked_before_the_install_and_after_it(managed):
    narrow = (
        f"revoke temp on database {managed.name} from public; grant {managed.shop} to {managed.admin} with set false"
    )
    managed.write(f"alter table t add check (n >= 0); {narrow}")
    refused = managed.cli("install")
    fixes = [line.partition(" Fix: ")[2] for line in refused.stderr.splitlines()[1:]]
    assert (refused.code, len(fixes)) == (1, 3)
    managed.write(" ".join(fixes))
    assert managed.cli("install").code == 0
    managed.start_daemon()
    managed.write("update t set n = 0", run="r1")
    become(managed, new_role(managed, "operator", "in role gmonk_operator"))
    assert managed.gmonk("reverse-run", "r1").applied == ["r1:1"]

    managed.write(narrow)
    assert "SET TRUE" in findings_of(managed)["cannot-undo"]["fix"]
    (managed.folder / "gmonk.yaml").write_text("exclude: {tables: [public.*]}")
    become(managed, managed.admin)
    assert managed.cli("install").code == 0


def test_updates_that_unseen_ddl_has_stopped_are_freed_by_the_daemon(managed):
    ddl = {
        "virtual": "alter table virtual add v int generated always as (n * 2)",
        "listed": "create publication a for table listed (id, n)",
        "stored": "alter table stored add s int generated always as (n) stored; create publication b for table stored",
        "bare": "alter table bare replica identity nothing",
    }
    for table in ddl:
        managed.write(f"set role {managed.shop}; create table {table}(id int primary key, n int, note text)")
        managed.write(f"insert into {table} values (1, 1)")
    assert managed.gmonk("install").json["follows_ddl"] is False
    managed.write(ddl["virtual"])
    assert "public.virtual" in findings_of(managed)["updates-fail"]["text"]

    become(managed, new_role(managed, "daemon", "replication in role gmonk_operator"))
    managed.start_daemon()
    for table, statement in ddl.items():
        if table != "virtual":
            managed.write(statement)
        wait_until(lambda table=table: succeeds(managed, f"update {table} set n = 2"), patience=20)
    before = managed.snapshot()
    managed.write(";".join(f"update {table} set n = 3" for table in ddl), run="r1")
    assert (managed.gmonk("reverse-run", "r1").applied, managed.snapshot()) == (["r1:1"], before)

    # The table is captured by a row trigger now, whose rows do not say which columns they have.
    managed.write("update listed set n = 4", run="older")
    managed.write("alter table listed drop note; update listed set n = n + 1")
    layout = "select record from gmonk.layout where table_name = 'listed' order by id desc limit 1"
    wait_until(lambda: managed.query(layout) == [(["id", "n"],)])
    assert managed.gmonk("reverse-plan", "older").statuses == ["blocked"]
    managed.write("update listed set n = 6", run="newer")
    assert managed.gmonk("reverse-run", "newer").applied == ["newer:1"]


def test_roles_for_which_supautils_skips_event_triggers_do_not_count_as_followed(managed):
    """The library itself is not here: only its setting, and event triggers whose functions a lesser role owns."""
    storage = new_role(managed, "storage")
    member = new_role(managed, "member", f"in role {storage}")
    assert managed.cli("install").code == 0
    managed.write("select gmonk.install_hooks()")
    assert managed.gmonk("install").json["follows_ddl"] is True

    managed.write(f"alter database {managed.name} set supautils.reserved_roles = 'absent, {storage}*'")
    installed = managed.gmonk("install").json
    assert installed["follows_ddl"] is False
    assert f"postgres, {storage}." in findings_of(managed)["event-triggers-skipped"]["text"]
    followed = "select r from unnest(%s::name[]) r where gmonk.follows_ddl(r)"
    assert managed.query(followed, ["postgres", storage, member, managed.shop]) == [(managed.shop,)]


def test_settings_that_lose_the_disk_or_the_slot_are_named(managed):
    assert "max_slot_wal_keep_size is unlimited" in managed.cli("install").stdout
    assert "idle-slot-timeout" not in findings_of(managed)
    managed.write("alter system set idle_replication_slot_timeout = '1d'")
    managed.write("select pg_reload_conf()")
    wait_until(lambda: managed.query("show idle_replication_slot_timeout") == [("1d",)])
    assert "is 1d" in findings_of(managed)["idle-slot-timeout"]["text"]
