import json
import os
import subprocess
from pathlib import Path

import pytest

import gmonk
from tests.effects.payments import payment_server, post
from tests.support import GMONK

DECLARED = {
    "tool": "billing.charge",
    "capturesFromResult": ["id", "amount"],
    "compensateWith": "billing.refund",
    "args": {"charge": "$id", "amount": "$amount"},
    "idempotencyKeyFrom": "id",
}
CONFIG = """
import gmonk
from tests.effects.payments import post

print("loading")

def refund(call):
    print("refunding")
    return gmonk.Outcome(ok=True, result=post("{url}/refunds", call.args, call.idempotency_key))

gmonk.register_compensation_executor("billing.refund", refund)
"""
UNDO = ["reverse-run", "r1", "--approve-compensations"]
ATTEMPTS = "select outcome from gmonk.audit_log where command = 'compensate' order by id"


@pytest.fixture
def payments(world):
    """The declarations are written here, and found by whichever command runs later."""
    with payment_server() as server:
        world.start()
        (world.folder / "gmonk.compensations.json").write_text(json.dumps([DECLARED]))
        (world.folder / "config.py").write_text(CONFIG.format(url=server.url))
        world.env |= {"GMONK_CONFIG": "config.py", "PYTHONPATH": str(Path(__file__).parents[2])}
        yield server


def charge(world, payments, amount):
    with gmonk.run("r1", dsn=world.dsn):
        gmonk.tool("billing.charge")(post)(f"{payments.url}/charges", {"amount": amount})


def start_undo(world):
    return subprocess.Popen([GMONK, *UNDO], env=os.environ | world.env, cwd=world.folder, stdout=subprocess.DEVNULL)


def test_a_charge_is_refunded_once_although_gmonk_is_killed_in_the_middle(world, payments):
    world.write("update t set n = 0", "r1")
    charge(world, payments, 500)
    payments.may_answer.clear()
    with start_undo(world) as undo:
        assert payments.refunded.wait(30)
        assert world.snapshot() == world.initial
        undo.kill()
    payments.may_answer.set()
    assert world.query("select state from gmonk.effects") == [("compensating",)]

    assert world.gmonk(*UNDO).applied == ["r1:2"]
    assert world.gmonk(*UNDO).statuses == ["noop", "noop"]
    (key,) = payments.refunds
    assert payments.refunds == {key: {"charge": "ch_1", "amount": 500}}
    assert payments.refund_requests == [key, key]
    assert world.query(ATTEMPTS) == [("calling",), ("calling",), ("compensated",)]
    assert world.query("select state from gmonk.runs where run_id = 'r1'") == [("undone",)]


def test_two_operators_at_once_make_each_call_once_newest_first(world, payments):
    for amount in (1, 2, 3):
        charge(world, payments, amount)
    assert [undo.wait(60) for undo in [start_undo(world), start_undo(world)]] == [0, 0]
    assert [payments.refunds[key]["amount"] for key in payments.refund_requests] == [3, 2, 1]


def test_nothing_is_called_without_approval_and_a_redo_does_not_charge_again(world, payments):
    world.write("update t set n = 0", "r1")
    charge(world, payments, 500)
    assert world.gmonk(*UNDO, "--dry-run").applied == []
    assert payments.refunds == {}

    redo = world.gmonk("reverse-run", world.gmonk(*UNDO).json["reversal"], "--approve-compensations")
    assert (redo.code, sorted(redo.statuses)) == (3, ["blocked", "ready"])
    assert "billing.refund" in redo.reasons
    assert (len(payments.charges), len(payments.refund_requests)) == (1, 1)


def test_a_command_from_the_settings_is_retried_with_the_same_key(world):
    world.start().write("""select gmonk.record_effect('billing.charge', '{}', '{"id": "ch_1", "amount": 1.5}')""", "r1")
    script = "cat >> calls; test -e up || { echo down, token=s3cr3t >&2; exit 1; }"
    with_secret = DECLARED | {"args": DECLARED["args"] | {"api_key": "s3cr3t"}}
    (world.folder / "gmonk.compensations.json").write_text(json.dumps([with_secret]))
    (world.folder / "gmonk.yaml").write_text(
        json.dumps({"executors": {"billing.refund": {"command": ["sh", "-c", script]}}})
    )
    failed = world.gmonk(*UNDO)
    assert (failed.code, failed.applied) == (3, [])
    assert "down" in failed.reasons
    (world.folder / "up").touch()
    assert world.gmonk(*UNDO).applied == ["r1:1"]

    first, second = map(json.loads, (world.folder / "calls").read_text().splitlines())
    assert first == second == failed.json["actions"][0]["compensation"]
    assert first["args"] == {"charge": "ch_1", "amount": 1.5, "api_key": "s3cr3t"}
    assert world.query(ATTEMPTS) == [("calling",), ("failed",), ("calling",), ("compensated",)]
    assert "s3cr3t" not in failed.reasons + str(world.query("select * from gmonk.audit_log, gmonk.effects"))


def test_effects_that_share_a_key_are_not_both_reported_as_undone(world):
    world.start().write("select gmonk.record_effect('charge', '{}', '{}') from generate_series(1, 2)", "r1")
    world.env["GMONK_CONFIG"] = "config.py"
    (world.folder / "config.py").write_text(
        "import gmonk\n"
        "gmonk.register_compensation('charge', compensate=lambda _: gmonk.Call('refund', {}, 'always the same'))\n"
        "gmonk.register_compensation_executor('refund', lambda _: gmonk.Outcome(ok=True))\n"
    )
    assert world.gmonk(*UNDO).statuses == ["blocked", "ready"]
    again = world.gmonk(*UNDO)
    assert again.statuses == ["blocked", "noop"]
    assert "idempotency key of action 2" in again.reasons


def test_a_person_sees_the_call_and_resolves_it(world):
    world.start().write("""select gmonk.record_effect('billing.charge', '{}', '{"id": "ch_1", "amount": 5}')""", "r1")
    (world.folder / "gmonk.compensations.json").write_text(json.dumps([DECLARED]))
    assert 'billing.refund {"charge": "ch_1", "amount": 5} with key ch_1-' in world.cli("effects", "r1").stdout

    wrong = world.cli("resolve", "r1", 2)
    assert (wrong.code, "Its effects are actions 1." in wrong.stderr) == (1, True)
    assert world.cli("effects", "r2").code == 1
    assert [world.gmonk("resolve", "r1", 1, "--note", "by phone").json["applied"] for _ in range(2)] == [True, False]
    assert world.gmonk("effects", "--open").json == {"effects": []}
    assert world.query("select command, outcome, detail from gmonk.audit_log") == [("resolve", "resolved", "by phone")]


def test_a_faulty_config_is_refused_with_its_line(world):
    world.start().write("select gmonk.record_effect('charge', '{}', '{}')", "r1")
    world.env["GMONK_CONFIG"] = "config.py"
    (world.folder / "config.py").write_text(
        "import gmonk\ngmonk.register_compensation('charge', captures_from_result='id', compensate=print)"
    )
    refused = world.cli("effects")
    assert refused.code == 1
    assert "config.py, line 2: register_compensation('charge'): captures_from_result must be a list" in refused.stderr


def test_several_effects_are_resolved_at_once(world):
    world.start()
    for statement in "select gmonk.record_effect('mail', '{}', '{}')", "update t set n = n + 1":
        for _ in range(3):
            world.write(statement, "r1")
    world.write("select gmonk.record_effect('mail', '{}', '{}')", "r1")
    refused = world.cli("resolve", "r1", 1, "4-6")
    assert refused.code == 1 and "among actions 4 to 6" in refused.stderr
    assert world.cli("resolve", "r1", "3-2").code == 2
    assert [effect["seq"] for effect in world.gmonk("resolve", "r1", "3-99", 1, 3).json["effects"]] == [1, 3, 7]
    assert world.query("select seq from gmonk.effects where state <> 'resolved'") == [(2,)]
