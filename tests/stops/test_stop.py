"""`stop` and `resume`, as the stopped writer and everyone else see them."""

import json
import uuid
from contextlib import contextmanager

import psycopg
import pytest

import gmonk
from gmonk.database import connect
from gmonk.errors import GmonkError
from gmonk.journal import agents, stops
from tests.reversal.stories import CLEAR
from tests.security.roles import dsn_of, new_role
from tests.support import SIMPLE

WRITE = "update t set n = n + 1 where id = 1"
LEVELS = ["read committed", "repeatable read", "serializable"]


@pytest.fixture
def shop(theatre):
    theatre[0].write(f"{CLEAR}{SIMPLE} grant all on schema public to public; grant all on t to public")
    return theatre[0]


@pytest.fixture
def operator(shop):
    with connect(shop.dsn) as conn:
        yield conn


@pytest.fixture
def run():
    return f"it's-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def bot(shop, operator):
    role = new_role(shop, "bot")
    agents.add(operator, role)
    return role


@contextmanager
def refused():
    with pytest.raises(psycopg.OperationalError, match="is stopped") as caught:
        yield
    assert caught.value.sqlstate == "55G01"


def test_a_stopped_run_changes_nothing_and_can_be_undone_and_resumed(shop, run):
    before = shop.snapshot()
    with shop.connect(run) as agent:
        agent.execute(WRITE)
        assert shop.gmonk("stop", run).json == {"run": run, "stopped": True, "changed": True}
        for statement in (
            WRITE,
            "insert into t values (9)",
            "delete from t",
            "truncate t",
            "drop table t",
            "create table u(id int)",
            "create index concurrently on t (n)",
            "do $$ begin delete from t; end $$",
            "set session_replication_role = replica; delete from t",
            "select gmonk.begin_effect('mail', '{}')",
        ):
            with refused():
                agent.execute(statement)
        assert agent.execute("select count(*) from t").fetchall() == [(3,)]
        shop.write("update t set n = n + 5 where id = 1", "another")
        shop.write("update t set n = n - 5 where id = 1")
        assert f"{run}  applied, stopped" in shop.cli("runs").stdout
        assert shop.gmonk("reverse-run", run).applied == [f"{run}:1"] and shop.snapshot() == before

        assert shop.cli("resume", run).code == 0
        agent.execute(WRITE)
    assert shop.journal("select stopped, actions from gmonk.runs where run_id = %s", run) == [(False, 2)]
    audited = shop.query("select command from gmonk.audit_log where run_id = %s order by id", run)
    assert audited == [("stop",), ("reverse-run",), ("resume",)]


@pytest.mark.parametrize("level", LEVELS)
def test_it_holds_in_an_open_transaction_and_spares_those_of_other_runs(shop, operator, run, level):
    with shop.connect(run) as agent, shop.connect("bystander") as bystander:
        agent.execute(f"begin isolation level {level}; {WRITE}")
        bystander.execute(f"begin isolation level {level}; insert into t values (8)")
        stops.stop(operator, "run", run)
        with refused():
            agent.execute(WRITE)
        bystander.execute("insert into t values (9); commit")
    assert shop.query("select count(*), max(n) filter (where id = 1) from t") == [(5, 100)]
    assert "bystander" not in [stop.name for stop in stops.stops(operator)]


def test_only_a_run_looks_for_stops(shop, run):
    looked = "select count(*) from pg_locks where relation = 'gmonk.stop'::regclass and pid = pg_backend_pid()"
    with shop.connect() as pooled:
        pooled.execute(f"begin; set local gmonk.run_id = 'once'; {WRITE}")
        assert pooled.execute(looked).fetchall() == [(1,)]
        pooled.execute(f"commit; begin; {WRITE}; delete from t; truncate t; alter table t add c int")
        assert pooled.execute(looked).fetchall() == [(0,)]


def test_a_run_is_stopped_before_its_first_action_and_its_tools_are_not_called(shop, run):
    calls = []
    assert "no action" in shop.cli("stop", run).stderr
    assert run in [stop["name"] for stop in shop.gmonk("runs").json["stops"]]
    with refused():
        shop.write(WRITE, run)
    with gmonk.run(run, dsn=shop.dsn), pytest.raises(gmonk.StoppedError, match="mail was not called"):
        gmonk.tool("mail")(lambda: calls.append(1))()
    assert calls == []


def test_a_call_reported_after_the_stop_is_refused_and_not_forgotten(shop, operator, run):
    shop.write(WRITE, run)
    with shop.connect(run) as agent:
        token = agent.execute("select gmonk.begin_effect('mail', '{}')").fetchone()
        stops.stop(operator, "run", run)
        agent.execute("select gmonk.finish_effect(%s, '1')", token)
        with refused():
            agent.execute("""select gmonk.record_effect('charge', '{"token": "s3"}', '{"id": 7}')""")
    assert shop.journal("select tool, state from gmonk.effects where run_id = %s", run) == [("mail", "recorded")]
    [(flags,)] = shop.query("select flags from gmonk.audit_log where (run_id, outcome) = (%s, 'refused')", run)
    assert (flags["tool"], flags["args"], flags["result"]) == ("charge", {"token": "[gmonk:masked]"}, {"id": 7})
    assert "reported 1 external call" in shop.cli("reverse-plan", run).stderr


def test_a_stopped_role_cannot_write_under_any_tag_or_lift_the_stop(shop, operator, bot):
    with shop.connect(user=bot) as agent, shop.connect(user=bot) as waiting:
        agent.execute(WRITE)
        waiting.execute("begin isolation level repeatable read; select 1")
        assert shop.cli("stop", "--role", bot).code == 0
        for session, statement in ((waiting, WRITE), (agent, WRITE), (agent, f"set gmonk.run_id = 'new'; {WRITE}")):
            with refused():
                session.execute(statement)
        for statement in (f"select gmonk.set_stopped('role', '{bot}', false)", "delete from gmonk.stop"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                agent.execute(statement)
        assert shop.journal("select stopped from gmonk.runs where %s = any (roles)", bot) == [(True,)]
        with pytest.raises(GmonkError, match="Resume it first"):
            agents.remove(operator, bot)
        assert stops.resume(operator, "role", bot)
        agent.execute(WRITE)


def test_the_open_run_of_an_agent_role_stays_stopped_until_another_starts(shop, operator, bot, run):
    with shop.connect(user=bot) as agent:
        agent.execute(WRITE)
        [(generated,)] = shop.journal("select run_id from gmonk.runs where %s = any (roles)", bot)
        agent.execute("begin isolation level repeatable read; select 1")
        stops.stop(operator, "run", generated)
        with refused():
            agent.execute(WRITE)
        agent.execute("rollback")
        agents.start(operator, bot, None)
        agent.execute(WRITE)
        stops.stop(operator, "run", run)
        agents.start(operator, bot, run)
        with refused():
            agent.execute(WRITE)


def test_an_operator_whose_own_role_is_the_agent_can_still_undo_and_repair(shop, operator, run, monkeypatch):
    both = new_role(shop, "both", "in role gmonk_operator")
    agents.add(operator, both)
    agents.start(operator, both, run)
    before = shop.snapshot()
    for statement in (WRITE, "delete from t where id = 2", "create table u(id int)"):
        shop.write(statement, user=both)
    monkeypatch.setitem(shop.env, "GMONK_DSN", dsn_of(shop, both))
    stops.stop(operator, "run", run)
    for command in (["reverse-plan", run], ["rrr", run, 1, "--override", "update t set n = 0"], ["reverse-run", run]):
        done = shop.cli(*command)
        assert done.code == 0, done.stderr + done.stdout
    assert shop.snapshot() == before


def test_a_run_cannot_resume_itself_even_with_the_rights(shop, operator, run, monkeypatch):
    stops.stop(operator, "run", run)
    with pytest.raises(psycopg.Error, match="cannot resume itself"):
        shop.write("select gmonk.set_stopped('run', %s, false)", run, [run])
    monkeypatch.setitem(shop.env, "GMONK_RUN_ID", run)
    assert "cannot resume itself" in shop.cli("resume", run).stderr
    with refused():
        shop.write(WRITE, run)


def test_bad_arguments(shop, operator):
    assert shop.cli("stop", "r", "--role", "bot").code == 2
    assert "There is no run" in shop.cli("resume", "never").stderr
    with pytest.raises(GmonkError, match="not an agent role"):
        stops.stop(operator, "role", "nobody")
    for name in ("", "x" * 201, "undo-0123456789ab"):
        with pytest.raises(psycopg.errors.InvalidParameterValue):
            stops.stop(operator, "run", name)


def test_an_undo_suggests_stop_only_while_the_run_may_be_writing(shop, operator, run):
    writer = new_role(shop, "writer")

    def seems_to_write():
        shop.journal("select")
        with connect(shop.dsn) as conn:
            return stops.may_be_writing(conn, run)

    with shop.connect(run, user=writer) as agent:
        agent.execute(WRITE)
        undo = shop.gmonk("reverse-run", run)
        assert undo.json["still_writing"] and "To stop it: gmonk stop " in undo.stderr
        stops.stop(operator, "run", run)
        assert not seems_to_write()
        stops.resume(operator, "run", run)
        operator.execute("select pg_terminate_backend(%s, 10000)", [agent.info.backend_pid])
    assert not seems_to_write()
    assert stops.may_be_writing(operator, run)  # this session is older than the write

    period = shop.query("select gmonk.begin_run_period(%s)", run)[0]
    assert seems_to_write()
    shop.query("select gmonk.end_run_period(%s)", *period)
    assert not seems_to_write()


def test_mcp_keeps_a_stopped_runs_call_from_the_server(shop, operator, run):
    stops.stop(operator, "run", run)
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "charge", "arguments": {}}}
    done = shop.cli("mcp", "--run", run, "--", "sh", "-c", "cat > received", input=json.dumps(call) + "\n")
    assert "is stopped" in json.loads(done.stdout)["error"]["message"]
    assert (shop.folder / "received").read_text() == ""
