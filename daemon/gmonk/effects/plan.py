"""What the planner and the commands ask about effects."""

from collections.abc import Sequence
from dataclasses import dataclass

import psycopg

from gmonk.database import Connection
from gmonk.effects import store
from gmonk.effects.calls import Call, Outcome
from gmonk.effects.declarations import load_declarations
from gmonk.effects.executors import ExecutorRunner
from gmonk.effects.registry import Declarations
from gmonk.effects.verdict import Effect, EffectState, EffectVerdict, blocked, judge_effect
from gmonk.errors import GmonkError
from gmonk.settings import Settings

__all__ = ["Compensated", "EffectVerdict", "compensate", "compensated_by", "judge", "resolve"]

RESOLVED_AT_ONCE = 50  # each takes a slot in the server's lock table

_NO_RECORD = EffectVerdict("blocked", "This external effect's record is no longer in the journal.", None)


@dataclass(frozen=True)
class Compensated:
    run_id: str
    seq: int
    tool: str
    """The tool whose effect was reversed."""
    call: Call


def judge(conn: Connection, settings: Settings, action_ids: Sequence[int]) -> dict[int, EffectVerdict]:
    """Reads only. The declarations are not even loaded for a plan without effects."""
    if not action_ids:
        return {}
    verdicts = _judge(conn, load_declarations(settings), store.by_action(conn, action_ids))
    return {action_id: verdicts.get(action_id, _NO_RECORD) for action_id in action_ids}


def compensate(
    conn: Connection, settings: Settings, action_ids: Sequence[int], reversal: str | None
) -> dict[int, str | None]:
    """Call the executors in the order given. Each action maps to None once it is done, else to why it is not."""
    if not action_ids:
        return {}
    declarations = load_declarations(settings)
    with ExecutorRunner() as caller:
        return {action_id: _compensate(conn, declarations, caller, action_id, reversal) for action_id in action_ids}


def compensated_by(conn: Connection, reversal: str) -> list[Compensated]:
    """The calls that a reversal made, or may have made, oldest effect first."""
    return [
        Compensated(effect.run_id, effect.seq, effect.tool, effect.attempted)
        for effect in store.by_reversal(conn, reversal)
        if effect.attempted and effect.state in (EffectState.COMPENSATED, EffectState.COMPENSATING)
    ]


def resolve(conn: Connection, run_id: str, seqs: Sequence[range], note: str) -> list[Effect]:
    """Record that a person has dealt with the effects among these actions. Returns them as they were before.

    Nothing is recorded if one of the ranges holds no effect.
    """
    effects = store.by_run(conn, run_id)
    for wanted in seqs:
        if not any(effect.seq in wanted for effect in effects):
            where = f"among actions {wanted[0]} to {wanted[-1]}" if len(wanted) > 1 else f"at action {wanted[0]}"
            listed = ", ".join(str(effect.seq) for effect in effects[:20]) + " and more" * (len(effects) > 20)
            others = f"Its effects are actions {listed}" if effects else "It has none"
            raise GmonkError(f"Run {run_id} has no external effect {where}. {others}.")
    ids = [effect.action_id for effect in effects if any(effect.seq in wanted for wanted in seqs)]
    batches = (ids[start : start + RESOLVED_AT_ONCE] for start in range(0, len(ids), RESOLVED_AT_ONCE))
    return [effect for batch in batches for effect in _resolve(conn, batch, note)]


def _resolve(conn: Connection, action_ids: list[int], note: str) -> list[Effect]:
    with store.locked(conn, action_ids):
        effects = store.by_action(conn, action_ids)
        unsettled = [effect for effect in effects if not effect.state.is_final]
        store.advance(conn, unsettled, EffectState.RESOLVED, outcome=Outcome(True, note))
    return effects


def _judge(conn: Connection, declarations: Declarations, effects: list[Effect]) -> dict[int, EffectVerdict]:
    verdicts = {effect.action_id: judge_effect(effect, declarations) for effect in effects}
    calls = [verdict.call for verdict in verdicts.values() if verdict.call]
    owners = {_key(effect.attempted): effect for effect in store.by_key(conn, calls) if effect.attempted}
    for effect in reversed(effects):
        verdict = verdicts[effect.action_id]
        if verdict.call and verdict.status != "noop":
            owner = owners.setdefault(_key(verdict.call), effect)
            if owner.action_id != effect.action_id:
                verdicts[effect.action_id] = blocked(
                    effect,
                    f"has the idempotency key of action {owner.seq} of run {owner.run_id}, so {verdict.call.tool} "
                    "would take it for a retry. Give each effect a key of its own",
                    verdict.call,
                )
    return verdicts


def _key(call: Call) -> tuple[str, str]:
    return call.tool, call.idempotency_key


def _compensate(
    conn: Connection, declarations: Declarations, caller: ExecutorRunner, action_id: int, reversal: str | None
) -> str | None:
    with store.locked(conn, [action_id]):
        # Judged again: another operator may have got here first.
        effects = store.by_action(conn, [action_id])
        verdict = _judge(conn, declarations, effects).get(action_id, _NO_RECORD)
        if verdict.status != "ready" or verdict.call is None:
            return None if verdict.status == "noop" else verdict.reason
        call = verdict.call
        try:
            store.advance(conn, effects, EffectState.COMPENSATING, call=call, reversal=reversal)
        except psycopg.errors.UniqueViolation:
            return f"{call.tool} was not called: another effect has just used the key {call.idempotency_key}."
        outcome = caller.call(declarations.executors[call.tool], call)
        state = EffectState.COMPENSATED if outcome.ok else EffectState.COMPENSATION_FAILED
        store.advance(conn, effects, state, call=call, outcome=outcome, reversal=reversal)
        if outcome.ok:
            return None
        (stored,) = store.by_action(conn, [action_id])
        return f"{call.tool} failed: {stored.detail or 'no detail'}. Run the command again to retry with the same key."
