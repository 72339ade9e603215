from dataclasses import replace
from decimal import Decimal
from uuid import UUID, uuid4

import pytest

from gmonk import Call, Outcome
from gmonk.effects.registry import Compensation, Declarations
from gmonk.effects.verdict import MASK, Effect, EffectState, judge_effect

CHARGE = Effect(1, "night run", 4, UUID(int=255), "charge", {}, {"id": "ch_1"}, EffectState.RECORDED, None, None)
REFUND = Compensation("charge", ("id",), (), lambda got: Call("refund", {"charge": got["id"]}), key_from="id")


def judge(effect=CHARGE, compensation=REFUND):
    return judge_effect(effect, Declarations({"charge": compensation}, {"refund": lambda _: Outcome(True)}))


def test_the_three_states():
    call = Call("refund", {"charge": "ch_1"}, "ch_1-00000000000000ff")
    undeclared = judge_effect(CHARGE, Declarations())
    no_executor = judge_effect(CHARGE, Declarations({"charge": REFUND}))
    assert [(v.status, v.call) for v in (undeclared, no_executor, judge())] == [
        ("blocked", None),
        ("blocked", call),
        ("ready", call),
    ]
    assert no_executor.reason.endswith("gmonk resolve 'night run' 4")


def test_two_effects_on_one_object_get_different_keys():
    assert judge().call.idempotency_key != judge(replace(CHARGE, token=uuid4())).call.idempotency_key


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        ({"state": EffectState.UNKNOWN}, "outcome unknown"),
        ({"state": EffectState.RAISED, "detail": "timeout"}, "failed (timeout), but may have taken effect"),
        ({"result": None}, 'no "id" in its result'),
        ({"result": {"id": None}}, 'null for "id"'),
        ({"result": {"id": MASK}}, "masked"),
        ({"result": {"id": {"url": f"https://me:{MASK}@shop"}}}, "masked"),
        ({"result": {"id": Decimal("0.123456789012345678901")}}, "more digits"),
    ],
)
def test_no_call_is_guessed(change, finding):
    verdict = judge(replace(CHARGE, **change))
    assert (verdict.status, verdict.call) == ("blocked", None)
    assert finding in verdict.reason


@pytest.mark.parametrize("compensate", [lambda got: got["typo"], lambda _: None, lambda _: Call("refund", {"a": {1}})])
def test_a_faulty_compensate_function_blocks_its_effect(compensate):
    verdict = judge(compensation=replace(REFUND, compensate=compensate))
    assert verdict.status == "blocked"
    assert "compensate function that failed" in verdict.reason


def test_captures_reach_into_the_result_and_the_arguments():
    compensation = Compensation("charge", ("lines.0.id",), ("customer",), lambda got: Call("refund", got, "k"))
    effect = replace(CHARGE, args={"customer": 7}, result={"lines": [{"id": "a"}], "token": MASK})
    assert judge(effect, compensation).call == Call("refund", {"lines.0.id": "a", "customer": 7}, "k")


def test_a_retry_is_never_sent_the_mask_of_a_stored_call():
    tried = replace(CHARGE, state=EffectState.COMPENSATING, attempted=Call("refund", {"token": MASK}, "first"))
    with_secret = replace(REFUND, compensate=lambda _: Call("refund", {"token": "s3cr3t"}))
    assert judge(tried, with_secret).call == Call("refund", {"token": "s3cr3t"}, "first")
    assert judge(tried, None).status == "blocked"


def test_a_retry_keeps_its_key_and_only_a_failed_call_takes_a_corrected_declaration():
    tried = replace(CHARGE, attempted=Call("refund", {"chrage": "ch_1"}, "first"))
    assert judge(replace(tried, state=EffectState.COMPENSATING)).call == tried.attempted
    assert judge(replace(tried, state=EffectState.COMPENSATION_FAILED)).call == Call(
        "refund", {"charge": "ch_1"}, "first"
    )
