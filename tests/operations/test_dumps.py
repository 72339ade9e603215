"""Whoever could dump the database still can, and every kind of copy is a plain database that accepts an install."""

import subprocess

import pytest
from psycopg.errors import InsufficientPrivilege

from gmonk_demo.sandbox import server_programs
from tests.operations.test_install import IDENTITIES, schema_of
from tests.operations.watching import findings_of, wait_until
from tests.schema.dumps import program
from tests.security.roles import dsn_of, new_role
from tests.support import SIMPLE

KEY = "select key from gmonk.secret"


def dumps(world, role):
    return program("pg_dump", dsn_of(world, role)).returncode == 0


def load(world, dump):
    psql = [server_programs() / "psql", "-qX", "-v", "ON_ERROR_STOP=1", world.dsn]
    restored = subprocess.run(psql, input=dump, capture_output=True, text=True, timeout=60)
    assert (restored.returncode, restored.stderr) == (0, "")


def reads_journal(world, role):
    return world.query("select has_table_privilege(%s, 'gmonk.change', 'SELECT')", role)[0][0]


def test_the_roles_that_could_dump_still_can_and_no_dump_holds_the_key(world):
    owner, backup, partial, agent = (new_role(world, name) for name in ("owner", "backup", "partial", "agent"))
    everything = new_role(world, "everything", "in role pg_read_all_data")
    ((database,),) = world.query("select current_database()")
    world.write(f"alter database {database} owner to {owner}; grant create on schema public to {owner}")
    world.start(f"""
        set role {owner}; {SIMPLE}; create table s(id serial);
        grant select on t, s, s_id_seq to {backup}, {agent}; grant select on t to {partial}""")
    assert world.cli("agent", "add", agent).code == 0
    world.write("update t set note = 'history'; update t set note = null", run="r1")
    world.journal("select")
    ((key,),) = world.query(KEY)
    for role in owner, backup, everything:
        dumped = program("pg_dump", dsn_of(world, role))
        assert (dumped.returncode, dumped.stderr) == (0, "")
        assert "'history'" in dumped.stdout and key not in dumped.stdout
    for role in owner, backup:
        with pytest.raises(InsufficientPrivilege):
            world.write(KEY, user=role)
    assert not reads_journal(world, partial)
    assert program("pg_dump", "-N", "gmonk", "-T", "s*", dsn_of(world, partial)).returncode == 0
    wait_until(lambda: not reads_journal(world, agent))

    world.write("refresh materialized view gmonk.secret")  # as a job that refreshes all of them would
    assert world.query(KEY) == [(key,)]


def test_a_role_reads_the_journal_only_while_it_can_read_every_table(world):
    backup, late = new_role(world, "backup"), new_role(world, "late")
    world.start(f"{SIMPLE}; grant select on t to {backup}")
    world.write("create table private(n int)")
    wait_until(lambda: not reads_journal(world, backup))
    world.write(f"grant select on t, private to {backup}, {late}")
    wait_until(lambda: reads_journal(world, backup))

    assert not dumps(world, late) and late in findings_of(world)["dump-fails"]["text"]
    assert world.gmonk("install").json["backup_roles"] == [backup, late]
    assert dumps(world, late) and "dump-fails" not in findings_of(world)
    world.write(f"alter role {late} rename to {late}_renamed; alter table private enable row level security")
    wait_until(lambda: not reads_journal(world, f"{late}_renamed"))


@pytest.mark.parametrize("option", ["--schema-only", "--no-acl", "-N gmonk"])
def test_a_copy_is_a_plain_database_that_takes_an_install_or_an_uninstall(world, elsewhere, option):
    app = new_role(world, "app")
    world.write(f"{SIMPLE}; {IDENTITIES}; alter table t owner to {app}; create schema own authorization {app}")
    plain = schema_of(world)
    world.start("select")
    world.write("update t set n = n + 1", run="original")
    world.journal("select")
    dump = program("pg_dump", *option.split(), world.dsn).stdout

    def restore():
        load(elsewhere, dump)
        for run in None, "tagged":
            elsewhere.write(
                """set statement_timeout = '20s';
                truncate t; insert into t values (1, 1), (2, 2); update t set n = 5; delete from t where id = 2;
                create table own.more(n int); alter table own.more alter n type text; drop table own.more""",
                run,
                user=app,
            )
        doctor = elsewhere.gmonk("doctor")
        assert doctor.code == 3 and "gmonk install" in doctor.json["findings"][0]["fix"]

    restore()
    assert elsewhere.gmonk("uninstall").json == {"removed": True}
    assert schema_of(elsewhere) == plain

    elsewhere.write(
        "drop publication theirs; drop schema own; drop table t, by_key, by_index, by_nothing, by_all, parted"
    )
    restore()
    assert elsewhere.gmonk("install").json["uncovered"] == {}
    elsewhere.start_daemon()
    elsewhere.write("update t set n = 0", run="r1", user=app)
    assert elsewhere.gmonk("reverse-run", "r1").applied == ["r1:1"]
    assert elsewhere.query("select n from t") == [(5,)]
    assert elsewhere.gmonk("uninstall").json == {"removed": True}
    assert schema_of(elsewhere) == plain
    assert world.gmonk("reverse-run", "original").applied == ["original:1"]


def test_an_owner_restores_its_own_dump_without_the_event_triggers(world, elsewhere, tmp_path):
    owner = new_role(world, "owner")
    for database in world, elsewhere:
        ((name,),) = database.query("select current_database()")
        database.write(f"alter database {name} owner to {owner}")
    world.start(f"set role {owner}; {SIMPLE}")
    dump, listing = tmp_path / "dump", tmp_path / "list"
    assert program("pg_dump", "-Fc", "-f", dump, dsn_of(world, owner)).returncode == 0
    entries = program("pg_restore", "-l", dump).stdout.splitlines(keepends=True)
    listing.write_text("".join(entry for entry in entries if "EVENT TRIGGER" not in entry))
    restored = program("pg_restore", "--no-owner", "-L", listing, "-d", dsn_of(elsewhere, owner), dump)
    assert (restored.returncode, restored.stderr) == (0, "")
    elsewhere.write("update t set n = n + 0", run="r1", user=owner)
    assert elsewhere.snapshot() == world.snapshot()
    assert elsewhere.query(KEY) != world.query(KEY)


def test_a_dump_of_chosen_schemas_restores_with_the_hooks(world, elsewhere):
    world.write(f"create schema shop; set search_path = shop; {IDENTITIES}; drop publication theirs")
    plain = schema_of(world)
    assert world.cli("install").code == 0
    load(elsewhere, program("pg_dump", "-n", "shop", "-n", "gmonk_hooks", world.dsn).stdout)
    elsewhere.write("insert into shop.by_key values (1); update shop.by_key set id = 2", run="r1")
    assert elsewhere.gmonk("uninstall").json == {"removed": True}
    assert schema_of(elsewhere) == plain
