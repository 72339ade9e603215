import asyncio
import json
import subprocess
import sys
import uuid
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from psycopg.conninfo import make_conninfo

import gmonk
from gmonk.effects.verdict import MASK
from gmonk_demo.sandbox import Cluster
from tests.support import World

EFFECTS = "select run_id, seq, tool, args, captured, state from gmonk.effects order by seq"


@dataclass
class Receipt:
    id: str
    amount: Decimal


def test_tools_steps_and_writes_make_one_run(world):
    @gmonk.tool("billing.charge")
    def charge(customer, amount=Decimal("5.10"), **extra):
        assert world.journal("select state from gmonk.effects") == [("outcome unknown",)]
        return Receipt("ch_1", amount)

    @gmonk.tool("mail.send")
    async def send(text):
        raise TimeoutError("no answer from https://me:hunter2@mail")

    world.start()
    with gmonk.attach(world.connect()) as conn, gmonk.run("r1", dsn=world.dsn):
        with conn.transaction():
            with gmonk.step("reserve"):
                conn.execute("update t set n = n - %s where id = 1", [5])
            with gmonk.step("note"):
                conn.execute("update t set note = 'paid' where id = 1")
        with gmonk.step("pay", depends_on="reserve"):
            assert charge(7, due=date(2030, 1, 2), client=conn) == Receipt("ch_1", Decimal("5.10"))
        with pytest.raises(TimeoutError):
            asyncio.run(send("a\0b"))
        conn.execute("update t set n = n + %s where id = 2", [5])

    arguments = {"customer": 7, "amount": "5.10", "due": "2030-01-02", "client": "<Connection>"}
    assert world.journal(EFFECTS) == [
        ("r1", 3, "billing.charge", arguments, {"id": "ch_1", "amount": "5.10"}, "recorded"),
        ("r1", 4, "mail.send", {"text": "a\ufffdb"}, None, "call failed"),
    ]
    assert world.query("select label, coalesce(depends_on, '{}') from gmonk.action order by seq") == [
        ("reserve", []),
        ("note", []),
        ("pay", ["reserve"]),
        (None, []),
        (None, []),
    ]
    assert world.query("select ops from gmonk.changes where seq in (1, 5)") == [({"n": "additive"},)] * 2
    assert world.query("select detail from gmonk.effects where seq = 4") == [
        (f"TimeoutError: no answer from https://me:{MASK}@mail",)
    ]


def test_without_a_stored_intent_there_is_no_call(database):
    calls = []
    charge = gmonk.tool("billing.charge")(lambda amount: calls.append(amount))
    with gmonk.run("r1", dsn=database), pytest.raises(gmonk.GmonkError, match=r"billing\.charge was not called"):
        charge(1)
    charge(2)
    assert calls == [2]


CRASH = """
import gmonk, os, signal, sys
with gmonk.run("r1", dsn=sys.argv[1]):
    gmonk.tool("billing.charge")(lambda amount: os.kill(os.getpid(), signal.SIGKILL))(500)
"""


def test_the_intent_survives_a_crash_of_the_agent_and_of_the_server(tmp_path):
    with Cluster({"fsync": "off", "synchronous_commit": "off", "wal_writer_delay": "10s"}) as cluster:
        world = World(cluster.dsn, tmp_path).start()
        world.kill_daemon()
        assert subprocess.run([sys.executable, "-c", CRASH, world.dsn]).returncode == -9
        cluster.restart("immediate")
        assert world.cli("daemon", "--once").code == 0
        assert world.query(EFFECTS) == [("r1", 1, "billing.charge", {"amount": 500}, None, "outcome unknown")]


def test_secrets_never_reach_the_wal(world):
    world.start()
    world.query("select pg_create_logical_replication_slot(current_database() || '_peek', 'test_decoding')")
    sent = {
        "Password": "s3cr3t",
        "headers": [{"Authorization": "Basic s3cr3t", "X-Api-Key": "s3cr3t"}, "Bearer s3cr3ts3cr3t"],
        "accessToken": {"value": "s3cr3t"},
        "url": "https://me:s3cr3t@shop/pay?token=s3cr3t&page=2",
        "body": '{"client_secret": "s3cr3t \\" s3cr3t", "n": 1}',
        "max_tokens": 100,
        "authorization_id": "auth_1",
    }
    world.write("select gmonk.record_effect('login', %s, %s)", "r1", [json.dumps(sent)] * 2)
    stored = {
        "Password": MASK,
        "headers": [{"Authorization": MASK, "X-Api-Key": MASK}, f"Bearer {MASK}"],
        "accessToken": MASK,
        "url": f"https://me:{MASK}@shop/pay?token={MASK}&page=2",
        "body": f'{{"client_secret": {MASK}, "n": 1}}',
        "max_tokens": 100,
        "authorization_id": "auth_1",
    }
    assert world.journal("select args, captured from gmonk.effects") == [(stored, stored)]
    wal = str(world.query("select data from pg_logical_slot_peek_changes(current_database() || '_peek', null, null)"))
    assert "auth_1" in wal
    assert "s3cr3t" not in wal


def test_any_role_records_through_a_rollback_but_only_the_caller_gives_the_result(world):
    role = f"bot_{uuid.uuid4().hex[:8]}"
    world.start().write(f"create role {role} login")
    with world.connect("r1", user=role) as bot:
        with bot.transaction(force_rollback=True):
            (token,) = bot.execute("select gmonk.begin_effect('charge', '{}')").fetchone()
        finish = "select gmonk.finish_effect(%s, %s)"
        world.write(finish, "r1", [token, '{"id": "from another role"}'])
        bot.execute(finish, [token, '{"id": "ch_1"}'])
        bot.execute(finish, [token, '{"id": "a second result"}'])
    with gmonk.run("r1", dsn=make_conninfo(world.dsn, user=role)):
        gmonk.tool("ping")(lambda: 1)()
    assert world.journal("select tool, captured, role from gmonk.effects order by seq") == [
        ("charge", {"id": "ch_1"}, role),
        ("ping", 1, role),
    ]


def test_an_effect_outside_any_run_is_kept_and_warned_of(world):
    warnings = []
    with world.start().connect() as conn:
        conn.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
        conn.execute("select gmonk.record_effect('mail.send', null, null)")
    assert warnings == ["this effect of mail.send belongs to no run, so no undo will flag it"]
    assert world.journal(EFFECTS) == [(None, None, "mail.send", None, None, "recorded")]
