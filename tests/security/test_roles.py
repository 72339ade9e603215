"""After the install, nobody needs to be a superuser, and nobody without a role of gmonk's can read anything."""

import pytest
from psycopg.errors import InsufficientPrivilege

from tests.security.roles import become, new_role
from tests.support import SIMPLE

READING = (
    "status", "doctor", "runs", "show r1", "show r1 1", "deps r1 1", "state-at r1 2", "untagged", "effects",
    "agent list", "prune --dry-run",
)  # fmt: skip
GRANTED = """
select c.oid::regclass::text, p from pg_class c, unnest('{SELECT,INSERT,UPDATE,DELETE,TRUNCATE,TRIGGER}'::text[]) p
where relnamespace = 'gmonk'::regnamespace and relkind in ('r', 'v', 'S') and (has_table_privilege(%(role)s, c.oid, p)
   or case when p in ('SELECT', 'INSERT', 'UPDATE') then has_any_column_privilege(%(role)s, c.oid, p) end)"""
DEFINERS = """
select proname from pg_proc where pronamespace = 'gmonk'::regnamespace and prosecdef
   and has_function_privilege(%s, oid, 'EXECUTE') order by 1"""


def test_an_operator_runs_the_daemon_and_every_command_and_a_reader_the_reading_ones(world):
    app = new_role(world, "app")
    world.write(f"grant create on schema public to {app}")
    world.start(f"set role {app}; {SIMPLE}; create table old(v text); insert into old values ('x')")
    world.kill_daemon()
    become(world, new_role(world, "daemon", "replication in role gmonk_operator"))
    world.start_daemon()
    for statement in "update t set n = n + 1000 where id = 1", "update t set n = n * 2 where id = 1", "drop table old":
        world.write(statement, "r1", user=app)
    world.write("select gmonk.record_effect('mail', '{}', '{}')", "r1", user=app)
    world.write("delete from t where id = 2", "r2", user=app)
    world.write("update t set note = 'lost' where id = 3", user=app)

    reader = new_role(world, "reader", "in role gmonk_reader")
    become(world, reader)
    assert "live rows of public.t" in world.cli("reverse-plan", "r2").stderr
    world.write(f"grant select on t to {reader}")
    with pytest.raises(InsufficientPrivilege):
        world.write("select gmonk.open_stage(1, lock => true, one_of_many => false)", user=reader)
    for command in (*READING, f"report r1 --output {world.folder}/r1.html"):
        answer = world.gmonk(*command.split())
        assert (command, answer.code, answer.stderr) == (command, 0, "")
    assert world.gmonk("reverse-plan", "r1").statuses == ["ready", "ready", "ready", "blocked"]
    for command in "reverse-run r1", "pin r1":
        refused = world.cli(*command.split())
        assert (refused.code, "gmonk_operator" in refused.stderr) == (1, True)

    operator = new_role(world, "operator", "in role gmonk_operator")
    become(world, operator)
    for command in (
        ["rrr", "r1", 1, "--override", "update t set n = n + 10 where id = 1"],
        ["resolve", "r1", 4],
        ["excise", "r2", 1],
        ["adopt", "r3", "--table", "t"],
        ["reverse-run", "r3", "--force"],
        ["reverse-run", "r1", "--dry-run"],
        ["reverse-run", "r1"],
        ["agent", "add", app],
        ["agent", "start", app],
        ["agent", "remove", app],
        ["pin", "r1"],
        ["erase", "t", "--key", "id=2"],
    ):
        answer = world.gmonk(*command)
        assert (command, answer.code, answer.stderr) == (command, 0, "")
    assert world.snapshot() == world.initial
    world.write(
        """update gmonk.config set settings['retention'] = '{"run_days": 0}'; update gmonk.run set pinned = false"""
    )
    assert {"r1", "r2", "r3"} < set(world.gmonk("prune").json["runs"])
    assert world.query("select distinct role from gmonk.audit_log") == [(operator,)]
    assert "error" not in (world.folder / "daemon.log").read_text()

    with world.connect(user=operator) as conn:
        for statement in (
            "delete from gmonk.audit",
            "update gmonk.audit set role = 'someone else'",
            "insert into gmonk.audit (role, command, outcome) values ('someone else', 'x', 'y')",
            "delete from gmonk.overwritten",
            "select gmonk.run_as(10, 'select 1')",
        ):
            with pytest.raises(InsufficientPrivilege):
                conn.execute(statement)


def test_nothing_is_open_to_other_roles_whatever_the_default_privileges_say(world):
    app = new_role(world, "app")
    world.write("create table closed(n int)")  # or the role could dump the database, and would get the journal for that
    for kind in "tables", "sequences", "functions", "schemas":
        world.write(f"alter default privileges grant all on {kind} to public, {app}")
    world.start()
    world.write("truncate t", "r1")
    with world.connect() as conn:
        for role in "public", app, "gmonk_agent":
            assert conn.execute(GRANTED, {"role": role}).fetchall() == [("gmonk.lent_rows", "SELECT")]
            assert conn.execute(DEFINERS, [role]).fetchall() == [
                ("begin_effect",),
                ("begin_run_period",),
                ("end_run_period",),
                ("finish_effect",),
                ("record_effect",),
                ("untagged_ddl_in",),
            ]
            writes = "select has_table_privilege(%s, 'gmonk_hooks.inbox_parent', 'INSERT, UPDATE, DELETE, TRIGGER')"
            assert conn.execute(writes, [role]).fetchall() == [(False,)]
            assert conn.execute("select has_schema_privilege(%s, 'gmonk', 'CREATE')", [role]).fetchall() == [(False,)]
        readable = conn.execute(GRANTED, {"role": "gmonk_reader"}).fetchall()
    assert {privilege for _, privilege in readable} == {"SELECT"}
    assert ("gmonk.secret", "SELECT") not in readable
    with world.connect(user=app) as conn:
        assert conn.execute("select * from gmonk.lent_rows").fetchall() == []
