"""The commands `effects` and `resolve`."""

from json import dumps
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gmonk.cli.common import Dsn, Json, Run, SettingsFile, Target, answer, say
from gmonk.cli.selection import seq_range
from gmonk.display.screen import line

if TYPE_CHECKING:
    from gmonk.effects.verdict import Effect, EffectVerdict


def effects(
    run: Annotated[str | None, typer.Argument(metavar="RUN", help="Only this run's effects.")] = None,
    open_only: Annotated[bool, typer.Option("--open", help="Leave out those compensated or resolved.")] = False,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """External effects, each with its state and the call that would reverse it.

    Example: gmonk effects nightly-7 --open
    """
    from gmonk.effects import plan, store

    target = Target(dsn, settings)
    with target.journal() as conn:
        found = store.by_run(conn, run)
        verdicts = plan.judge(conn, target.settings, [effect.action_id for effect in found])
    judged = [(effect, verdicts[effect.action_id]) for effect in found]
    shown = [(effect, verdict) for effect, verdict in judged if not (open_only and verdict.status == "noop")]
    answer(
        json,
        {"effects": [_document(*each) for each in shown]},
        lambda: say("\n\n".join(_text(*each) for each in shown) or "There are no such external effects."),
    )


def _document(effect: "Effect", verdict: "EffectVerdict") -> dict[str, Any]:
    return {
        "run": effect.run_id,
        "seq": effect.seq,
        "tool": effect.tool,
        "args": effect.args,
        "captured": effect.result,
        "state": effect.state,
        "detail": effect.detail,
        "status": verdict.status,
        "reason": verdict.reason,
        "compensation": verdict.call and verdict.call.descriptor(),
    }


def _text(effect: "Effect", verdict: "EffectVerdict") -> str:
    call = verdict.call
    facts = {
        "arguments": _brief(effect.args),
        "result": effect.result is not None and _brief(effect.result),
        "reversed by": call and f"{call.tool} {dumps(call.args, ensure_ascii=False)} with key {call.idempotency_key}",
        verdict.status: verdict.reason or "reverse-run will make this call if given --approve-compensations.",
        "note": verdict.status == "noop" and effect.detail,
    }
    lines = [f"  {name:<12}{fact}" for name, fact in facts.items() if fact]
    return "\n".join([f"{effect.run_id}:{effect.seq}  {effect.tool}  ({effect.state})", *lines])


def _brief(value: object) -> str:
    text = dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 200 else f"{text[:200]}... (--json has the rest)"


def resolve(
    run: Run,
    seqs: Annotated[
        list[str], typer.Argument(metavar="SEQ", help="Each effect's action, or a range N-M for the effects in it.")
    ],
    note: Annotated[str, typer.Option(metavar="TEXT", help="What was done, for the audit log.")] = "",
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """Record that a person has dealt with external effects. gmonk calls nothing.

    Example: gmonk resolve nightly-7 4 9-12 --note "refunded by phone"
    """
    from gmonk.effects import plan

    ranges = [seq_range(text) for text in seqs]
    with Target(dsn, settings).journal(writes=True) as conn:
        found = plan.resolve(conn, run, ranges, note)
    outcomes = [
        {
            "seq": effect.seq,
            "tool": effect.tool,
            "state": effect.state if effect.state.is_final else "resolved",
            "applied": not effect.state.is_final,
        }
        for effect in found
    ]

    def render() -> None:
        for effect in found:
            outcome = f"was already {effect.state}" if effect.state.is_final else "is resolved"
            line(f"Action {effect.seq} of run {run} ({effect.tool}) {outcome}.")

    answer(json, {"run": run, **(outcomes[0] if len(outcomes) == 1 else {}), "effects": outcomes}, render)
