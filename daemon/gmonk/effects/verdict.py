"""Decide, from an effect's record and the declarations, whether and how it can be reversed. No I/O."""

import json
from copy import deepcopy
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Literal
from uuid import UUID

from gmonk.effects.calls import Call
from gmonk.effects.registry import Compensation, Declarations
from gmonk.next_command import command

MASK = "[gmonk:masked]"
"""What gmonk.mask_secrets leaves in a secret's place."""

PRESUMED_EFFECT = "MCP call, presumed external"
"""The label of a call that `gmonk mcp` recorded only because nothing said that it stays within the database."""


class EffectState(StrEnum):
    UNKNOWN = "outcome unknown"
    RAISED = "call failed"
    RECORDED = "recorded"
    COMPENSATING = "compensating"
    COMPENSATION_FAILED = "compensation failed"
    COMPENSATED = "compensated"
    RESOLVED = "resolved"

    @property
    def is_final(self) -> bool:
        return self in (EffectState.COMPENSATED, EffectState.RESOLVED)


@dataclass(frozen=True)
class Effect:
    action_id: int
    run_id: str
    seq: int
    token: UUID
    tool: str
    args: Any
    result: Any
    state: EffectState
    detail: str | None
    attempted: Call | None
    """The call of the latest attempt to compensate."""
    label: str | None = None


@dataclass(frozen=True)
class EffectVerdict:
    status: Literal["ready", "blocked", "noop"]
    reason: str | None
    call: Call | None


class _NoCallError(Exception):
    pass


def judge_effect(effect: Effect, declarations: Declarations) -> EffectVerdict:
    if effect.state.is_final:
        return EffectVerdict("noop", f"{effect.tool} is already {effect.state}.", effect.attempted)
    try:
        call = _call_for(effect, declarations.compensations.get(effect.tool))
    except _NoCallError as finding:
        return blocked(effect, f"{finding}{_how_to_ignore(effect)}")
    if call.tool not in declarations.executors:
        return blocked(effect, f"is reversed by {call.tool}, which has no executor", call)
    retries = {
        EffectState.COMPENSATING: f"An attempt to call {call.tool} has no recorded end. A retry uses the same key.",
        EffectState.COMPENSATION_FAILED: (
            f"The last call of {call.tool} failed: {effect.detail}. A retry uses the same key."
        ),
    }
    return EffectVerdict("ready", retries.get(effect.state), call)


def blocked(effect: Effect, finding: str, call: Call | None = None) -> EffectVerdict:
    then = f"Once you have dealt with it: {command('resolve', effect.run_id, effect.seq)}"
    return EffectVerdict("blocked", f"{effect.tool} {finding}. {then}", call)


def _how_to_ignore(effect: Effect) -> str:
    if effect.label != PRESUMED_EFFECT:
        return ""
    return (
        ". Its MCP server does not say that it only reads, or only reaches the database. "
        "If so, list it under mcp.ignore_tools in the settings, and its later calls are not recorded"
    )


def _call_for(effect: Effect, compensation: Compensation | None) -> Call:
    if effect.state is EffectState.UNKNOWN:
        raise _NoCallError("was about to be called and no result followed: outcome unknown")
    if effect.state is EffectState.RAISED:
        raise _NoCallError(f"failed ({effect.detail}), but may have taken effect")
    # An attempt with no recorded end may have succeeded, so only the very same call is safe.
    # A secret that the declaration put into it was not stored, and has to come from there again.
    repeatable = effect.attempted if effect.attempted and MASK not in json.dumps(effect.attempted.args) else None
    if repeatable and (effect.state is EffectState.COMPENSATING or compensation is None):
        return repeatable
    if compensation is None:
        raise _NoCallError("is an external effect with no declared compensation")
    captured = {
        **{name: _capture(effect.result, name, "result") for name in compensation.captures_from_result},
        **{name: _capture(effect.args, name, "arguments") for name in compensation.captures_from_args},
    }
    call = _build(compensation, captured)
    if effect.attempted:
        return replace(call, idempotency_key=effect.attempted.idempotency_key)
    return replace(call, idempotency_key=call.idempotency_key or _generated_key(effect, compensation, captured))


def _capture(document: Any, name: str, source: str) -> Any:
    value = document
    for part in [name] if isinstance(document, dict) and name in document else name.split("."):
        if isinstance(value, dict) and part in value:
            value = value[part]
        elif isinstance(value, list) and part.isdecimal() and int(part) < len(value):
            value = value[int(part)]
        elif value != MASK:
            raise _NoCallError(f'has no "{name}" in its {source}, which its compensation needs')
    try:
        text = json.dumps(value)
    except TypeError:
        raise _NoCallError(f'has a number in "{name}" with more digits than a float keeps') from None
    if MASK in text:
        raise _NoCallError(f'needs "{name}" for its compensation, and that was masked as a secret')
    return value


def _build(compensation: Compensation, captured: dict[str, Any]) -> Call:
    try:
        call: object = compensation.compensate(deepcopy(captured))
        if not isinstance(call, Call):
            raise TypeError(f"it returned {type(call).__name__}, not gmonk.Call")
        if not (isinstance(call.tool, str) and isinstance(call.args, dict) and isinstance(call.idempotency_key, str)):
            raise TypeError("a Call takes a tool's name, a dict of arguments and a text as its key")
        # Through JSON, so that the first attempt gets just what a retry will read back.
        return Call.from_descriptor(json.loads(json.dumps(call.descriptor(), allow_nan=False)))
    except Exception as error:
        raise _NoCallError(f"has a compensate function that failed ({type(error).__name__}: {error})") from error


def _generated_key(effect: Effect, compensation: Compensation, captured: dict[str, Any]) -> str:
    """A captured id alone would not do: two effects on one object must not share a key."""
    if compensation.key_from is None:
        return str(effect.token)
    if (value := captured[compensation.key_from]) is None:
        raise _NoCallError(f'has null for "{compensation.key_from}", which its compensation needs')
    return f"{str(value)[:40]}-{effect.token.hex[-16:]}"
