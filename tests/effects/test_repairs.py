"""Effects in `deps`, `excise` and `rrr`."""

import json

import pytest

import gmonk

DECLARED = [{"tool": "charge", "capturesFromArgs": ["amount"], "compensateWith": "refund"}]
EXECUTORS = {"executors": {"refund": {"command": ["sh", "-c", "cat >> calls"]}}}


@gmonk.tool("charge")
def charge(amount):
    return {"charged": amount}


@pytest.fixture
def shop(world):
    """Action 2 charges for action 1, and action 4 for action 3, which has nothing to do with those."""
    world.start()
    with gmonk.attach(world.connect()) as conn, gmonk.run("r1", dsn=world.dsn):
        for row in (1, 2):
            with gmonk.step(f"order {row}"):
                conn.execute("update t set n = n + 10 where id = %s", [row])
            with gmonk.step("pay", depends_on=f"order {row}"):
                charge(row)
    (world.folder / "gmonk.compensations.json").write_text(json.dumps(DECLARED))
    return world


def refunded(world):
    calls = world.folder / "calls"
    return [json.loads(line)["args"]["amount"] for line in calls.read_text().splitlines()] if calls.exists() else []


def test_an_excise_takes_the_charge_with_it_or_does_nothing(shop):
    before = shop.snapshot()
    assert shop.gmonk("deps", "r1", 1).json["affected"] == [{"run": "r1", "seq": 1}, {"run": "r1", "seq": 2}]
    no_executor = shop.gmonk("excise", "r1", 1, "--approve-compensations")
    assert (no_executor.code, no_executor.statuses, no_executor.applied) == (3, ["ready", "blocked"], [])
    (shop.folder / "gmonk.yaml").write_text(json.dumps(EXECUTORS))
    not_approved = shop.gmonk("excise", "r1", 1)
    assert (not_approved.code, not_approved.applied) == (3, [])
    assert (shop.snapshot(), refunded(shop)) == (before, [])

    assert shop.gmonk("excise", "r1", 1, "--approve-compensations").applied == ["r1:1", "r1:2"]
    assert (shop.query("select n from t order by id"), refunded(shop)) == ([(100,), (210,), (300,)], [1])
    only_a_call = shop.gmonk("excise", "r1", 4, "--approve-compensations").json["reversal"]
    redo = shop.gmonk("reverse-run", only_a_call, "--approve-compensations")
    assert (redo.code, redo.statuses, refunded(shop)) == (3, ["blocked"], [1, 2])


def test_a_repair_never_repeats_a_call(shop):
    (shop.folder / "gmonk.yaml").write_text(json.dumps(EXECUTORS))
    before = shop.snapshot()
    repair = ["rrr", "r1", 1, "--override", "update t set n = n + 5 where id = 1"]
    refused = shop.gmonk(*repair)
    assert (refused.code, shop.snapshot(), refunded(shop)) == (3, before, [])

    assert shop.gmonk(*repair, "--also-exclude", 2, "--approve-compensations").code == 0
    assert (shop.query("select n from t order by id"), refunded(shop)) == ([(105,), (210,), (300,)], [1])
    assert shop.gmonk("reverse-run", "r1", "--approve-compensations").code == 0
    assert (shop.snapshot(), refunded(shop)) == (shop.initial, [1, 2])


def test_a_secret_is_not_kept_in_the_text_of_a_write_that_came_with_it(world):
    world.start().write(
        """update t set n = n + 5; select gmonk.record_effect('charge', '{"api_key": "s3cr3t"}', '{}')""", "r1"
    )
    world.write("update t set n = n + 1")
    assert "s3cr3t" not in str(world.journal("select * from gmonk.statement, gmonk.actions, gmonk.effects"))
    assert sorted(world.gmonk("reverse-run", "r1").statuses) == ["blocked", "ready"]
    assert world.query("select n from t where id = 1") == [(101,)]
