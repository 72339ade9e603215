"""A run that could write where gmonk cannot see is never reported as undone."""

import sys

import pytest

from gmonk.reversal.model import Mode
from tests.operations.watching import SLOT, wait_until
from tests.retention.stories import age, prune, reverse
from tests.security.roles import become, new_role
from tests.support import SIMPLE

FOREIGN = """
create extension postgres_fdw; create schema hidden; create table hidden.far(id int);
do $$ begin execute format('create server here foreign data wrapper postgres_fdw options (host %L, port %L, dbname %L)',
    split_part(current_setting('unix_socket_directories'), ',', 1), current_setting('port'), current_database());
    execute format('create user mapping for public server here options (user %L, password_required ''false'')', user);
end $$;
create foreign table far(id int) server here options (schema_name 'hidden');
"""


def state(world, run):
    return world.journal("select state from gmonk.runs where run_id = %s", run)[0][0]


def spots(world, run):
    return " ".join(reverse(world, run, Mode.PREVIEW).blind_spots)


@pytest.fixture
def managed(world):
    """Installed without a superuser. The agent owns `t` and `spare`, and a stranger owns `theirs`."""
    world.agent, stranger = new_role(world, "agent"), new_role(world, "stranger")
    admin = new_role(world, "admin", f"createrole replication in role {world.agent}")
    ((database,),) = world.query("select current_database()")
    world.write(f"""
        grant create on database {database} to {admin}; grant create on schema public to public;
        set role {stranger}; create table theirs(id int primary key); grant select on theirs to public;
        set role {world.agent}; {SIMPLE} create table spare(id int)""")
    become(world, admin)
    assert world.gmonk("install").json["follows_ddl"] is False
    world.start_daemon()
    world.act = lambda run, statement="update t set n = n + 1": world.write(statement, run, user=world.agent)
    return world


def test_a_table_of_another_owner_and_an_unseen_drop(managed):
    managed.act("clean")
    assert (managed.gmonk("reverse-run", "clean").code, state(managed, "clean")) == (0, "undone")

    managed.write(f"grant insert on theirs to {managed.agent}")
    for statement in "update t set n = 0", "insert into theirs values (1)", "drop table spare":
        managed.act("r1", statement)
    shown = managed.cli("reverse-plan", "r1")
    assert shown.code == 3 and "public.theirs" in shown.stdout and "public.spare" in shown.stdout
    undone = managed.gmonk("reverse-run", "r1")
    assert (undone.code, undone.applied, len(undone.json["blind_spots"])) == (3, ["r1:1"], 2)
    assert [run["state"] for run in managed.gmonk("runs").json["runs"] if run["run"] == "r1"] == ["partly undone"]
    assert state(managed, "clean") == "undone"
    assert spots(managed, undone.json["reversal"]) == ""

    # Putting things right clears later runs, and not this one.
    managed.write("select gmonk.survey_tables()")
    managed.write(f"revoke insert on theirs from {managed.agent}")
    assert managed.cli("install").code == 0
    managed.act("later")
    assert spots(managed, "later") == ""
    assert "public.theirs" in spots(managed, "r1") and "public.spare" in spots(managed, "r1")

    (managed.folder / "gmonk.yaml").write_text("exclude: {tables: [public.theirs, public.sp*]}")
    assert managed.cli("install").code == 0
    assert (managed.gmonk("reverse-run", "r1").code, state(managed, "r1")) == (0, "undone")


def test_each_way_to_reach_an_uncovered_table(managed):
    managed.act("r1")
    agent, other = managed.agent, new_role(managed, "other")
    lend = "create function lend() returns void language sql security definer as '{}'"
    harmless = lend.format("update t set n = 0") + "; create view v as table theirs"
    for given, taken, reaches in [
        (harmless, "drop function lend; drop view v", False),
        (f"grant update (id) on theirs to {agent}", f"revoke update (id) on theirs from {agent}", True),
        (f"grant delete on theirs to {other}", "select", False),
        (f"alter role {agent} noinherit; grant {other} to {agent}", f"revoke {other} from {agent}", True),
        (f"create view v as table theirs; grant insert on v to {agent}", "drop view v", True),
        (f"set role {agent}; create view v as table theirs", "drop view v", False),
        (
            "create function wipe() returns void begin atomic delete from theirs; end;" + lend.format("select wipe()"),
            "drop function lend, wipe",
            True,
        ),
        ("alter table theirs add foreign key (id) references t on delete cascade", "select", True),
    ]:
        managed.write(given)
        assert ("public.theirs" in spots(managed, "r1")) is reaches, given
        managed.write(taken)


def test_ddl_that_no_event_trigger_saw(managed):
    outsider = new_role(managed, "outsider")
    managed.write(f"grant all on t to {outsider}")
    managed.write("update t set n = n + 1", "outsider", user=outsider)
    managed.act("old")
    age(managed, days=1)
    managed.act("r1")
    for statement in "vacuum full spare", "reindex table t", "analyze":
        managed.write(statement)
    assert spots(managed, "r1") == ""
    managed.write("update t set n = n + 1", "outsider", user=outsider)
    managed.act("r1", "alter table spare alter id type int using id * 2; create table made(id int)")
    assert "altered table public.spare" in spots(managed, "r1") and "public.made" in spots(managed, "r1")
    assert (spots(managed, "outsider"), spots(managed, "old")) == ("", "")

    assert managed.cli("install").code == 0
    assert "public.made" in spots(managed, "r1")
    excised = managed.gmonk("excise", "r1", 1)
    assert (excised.code, excised.applied, state(managed, "r1")) == (3, ["r1:1"], "partly undone")


def test_a_write_to_a_foreign_table_is_seen(world):
    agent = new_role(world, "agent")
    world.start(f"{SIMPLE} {FOREIGN} grant select, insert, update on t, far to {agent}")
    world.write("update t set n = n + 1", "idle", user=agent)
    assert (world.gmonk("reverse-run", "idle").code, state(world, "idle")) == (0, "undone")

    assert world.cli("install").code == 0
    world.write("update t set n = n + 1", "r1", user=agent)
    world.write("insert into far values (1)", "r1", user=agent)
    undone = world.gmonk("reverse-run", "r1")
    assert (undone.code, undone.statuses, state(world, "r1")) == (3, ["ready", "blocked"], "partly undone")
    assert "public.far" in undone.reasons and undone.json["blind_spots"] == []

    world.write("update t set n = n + 1; truncate far", "r2")
    truncated = reverse(world, "r2", Mode.PREVIEW)
    assert truncated.left and "public.far" in " ".join([*truncated.blind_spots, truncated.verdicts[0].reason or ""])

    world.write(f"create foreign table near(id int) server here; grant insert on near to {agent}")
    world.write("update t set n = n + 1", "r3", user=agent)
    assert "public.near" in spots(world, "r3")
    world.kill_daemon()
    assert world.cli("uninstall").code == 0
    assert world.query("select from pg_trigger where tgrelid = 'far'::regclass") == []


def test_a_partition_that_is_written_through_a_covered_parent(world):
    world.start(SIMPLE + "create unlogged table alone(id int)")
    world.write("update t set n = n + 1", "r1")
    assert spots(world, "r1") == ""
    world.write("create table p(id int) partition by list (id); create unlogged table p1 partition of p default")
    assert "public.p1" in spots(world, "r1")


def test_runs_whose_first_writes_fell_into_a_gap(world):
    agent = new_role(world, "agent")
    world.start(f"{SIMPLE} grant all on t to {agent}")
    assert world.cli("agent", "add", agent).code == world.cli("agent", "start", agent, "--run", "by-role").code == 0
    world.journal("select")
    waits = "import os, time; open('began', 'w')\nwhile not os.path.exists('end'): time.sleep(0.05)"
    program = world.spawn("exec", "--run", "r1", "--", sys.executable, "-c", waits)
    try:
        wait_until((world.folder / "began").exists)
        world.kill_daemon()
        world.write(f"select pg_terminate_backend(active_pid, 5000) {SLOT}")
        world.write(f"select pg_drop_replication_slot(slot_name) {SLOT}")
        world.write("update t set n = 0 where id = 1", "r1")
        assert world.gmonk("install").json["gap"]
        world.start_daemon()
        world.write("update t set n = 0 where id = 3")
        age(world, days=2)
        world.write("update t set n = 0 where id = 2", "r1")
        world.write("update t set note = 'x' where id = 2", user=agent)
    finally:
        (world.folder / "end").touch()
        assert program.wait(60) == 0
    world.write("update t set n = n + 1 where id = 3", "afterwards")
    assert prune(world).changes == 1

    undone = world.gmonk("reverse-run", "r1")
    assert (undone.code, undone.applied, state(world, "r1")) == (3, ["r1:1"], "partly undone")
    assert "gap" in undone.json["blind_spots"][0] and "gap" in spots(world, "by-role")
    assert spots(world, "afterwards") == ""
