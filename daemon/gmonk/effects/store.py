"""Read and update the records of effects, with an audit row for each update."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from psycopg.types.json import Jsonb

from gmonk.database import Connection, scalar
from gmonk.effects.calls import Call, Outcome
from gmonk.effects.verdict import Effect, EffectState
from gmonk.errors import GmonkError
from gmonk.sdk.json_values import as_json, result_as_json

_EFFECTS = """
    SELECT a.id, r.run_id, a.seq, e.token, e.tool, e.args::text, e.result::text, e.state, e.detail, e.call, a.label
    FROM gmonk.effect e JOIN gmonk.action a ON a.id = e.action JOIN gmonk.run r ON r.id = a.run
"""
_UPDATE = """
    WITH effect AS (
        UPDATE gmonk.effect
        SET state = %(state)s, detail = gmonk.mask_text(%(detail)s), reversal = coalesce(%(reversal)s, reversal),
            call = coalesce(jsonb_set(%(call)s, '{args}', gmonk.mask_secrets(%(call)s::jsonb -> 'args')), call)
        WHERE action = %(action)s
    ), action AS (
        UPDATE gmonk.action SET undone = true, standing = 0 WHERE id = %(action)s AND %(done)s
    )
    INSERT INTO gmonk.audit (command, run_id, reversal, outcome, detail, actions)
    VALUES (%(command)s, %(run)s, %(reversal)s, %(outcome)s, gmonk.mask_text(%(detail)s),
            gmonk.mask_secrets(%(actions)s))
"""
_AUDITED_AS = {EffectState.COMPENSATING: "calling", EffectState.COMPENSATION_FAILED: "failed"}


def by_action(conn: Connection, action_ids: Sequence[int]) -> list[Effect]:
    return _read(conn, "a.id = ANY (%s::bigint[])", [list(action_ids)])


def by_run(conn: Connection, run_id: str | None) -> list[Effect]:
    if run_id is None:
        return _read(conn, "true", [])
    if not scalar(conn, "SELECT true FROM gmonk.run WHERE run_id = %s", run_id):
        raise GmonkError(f"There is no run {run_id}. To list the runs: gmonk runs")
    return _read(conn, "r.run_id = %s", [run_id])


def by_reversal(conn: Connection, reversal: str) -> list[Effect]:
    return _read(conn, "e.reversal = %s", [reversal])


def by_key(conn: Connection, calls: Sequence[Call]) -> list[Effect]:
    """The effects whose attempts have used the tool and key of any of these calls."""
    return _read(
        conn,
        "e.call IS NOT NULL AND (e.call ->> 'tool', md5(e.call ->> 'idempotencyKey'))"
        " IN (SELECT tool, md5(key) FROM unnest(%s::text[], %s::text[]) AS wanted (tool, key))",
        [[call.tool for call in calls], [call.idempotency_key for call in calls]],
    )


def _read(conn: Connection, condition: str, values: list[Any]) -> list[Effect]:
    rows = conn.execute(f"{_EFFECTS} WHERE {condition} ORDER BY a.id", values)
    effects = []
    for action, run, seq, token, tool, args, result, state, detail, call, label in rows:
        attempted = Call.from_descriptor(call) if call else None
        args, result = _loads(args), _loads(result)
        effects.append(
            Effect(action, run, seq, token, tool, args, result, EffectState(state), detail, attempted, label)
        )
    return effects


def _loads(document: str | None) -> Any:
    return json.loads(document or "null", parse_float=_number, parse_int=_integer)


def _number(text: str) -> float | Decimal:
    """A Decimal marks a number that a float would alter, so that no refund is sent a rounded amount."""
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else Decimal(text)


def _integer(text: str) -> int | Decimal:
    """jsonb allows far more digits than int() accepts."""
    return int(text) if len(text) < 300 else Decimal(text)


@contextmanager
def locked(conn: Connection, action_ids: Sequence[int]) -> Iterator[None]:
    """Held across the call, with no transaction open. A crash releases it."""
    each = "SELECT {}(hashtextextended('gmonk effect ' || id, 0)) FROM unnest(%s::bigint[]) id"
    conn.execute(each.format("pg_advisory_lock"), [sorted(action_ids)])
    try:
        yield
    finally:
        if not conn.closed:
            conn.execute(each.format("pg_advisory_unlock"), [list(action_ids)])


def advance(
    conn: Connection,
    effects: Sequence[Effect],
    state: EffectState,
    *,
    call: Call | None = None,
    outcome: Outcome | None = None,
    reversal: str | None = None,
) -> None:
    """Durable when it returns: the key must be on disk before the third party sees it."""
    with conn.transaction():
        conn.execute("SET LOCAL synchronous_commit TO on")
        conn.cursor().executemany(_UPDATE, [_update(effect, state, call, outcome, reversal) for effect in effects])


def _update(
    effect: Effect, state: EffectState, call: Call | None, outcome: Outcome | None, reversal: str | None
) -> dict[str, object]:
    done = state.is_final
    account = {
        "run": effect.run_id,
        "seq": effect.seq,
        "tool": effect.tool,
        "compensation": call and call.descriptor(),
        "result": outcome and result_as_json(outcome.result),
        "applied": done,
    }
    return {
        "action": effect.action_id,
        "state": state.value,
        "done": done,
        "detail": as_json(str(outcome.detail)) if outcome and outcome.detail else None,
        "call": Jsonb(call.descriptor()) if call else None,
        "reversal": reversal,
        "command": "resolve" if state is EffectState.RESOLVED else "compensate",
        "run": effect.run_id,
        "outcome": _AUDITED_AS.get(state, state.value),
        "actions": Jsonb([account]),
    }
