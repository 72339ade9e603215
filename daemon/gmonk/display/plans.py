"""A plan in words: its headline, which actions to list, and what to do next."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gmonk.display.words import count
from gmonk.next_command import command
from gmonk.reversal.model import Mode, Plan, Status, Verdict


@dataclass(frozen=True)
class NextStep:
    purpose: str
    command: str | None = None


def tally(verdicts: Iterable[Verdict]) -> str:
    found = Counter(verdict.status for verdict in verdicts)
    return ", ".join(f"{found[status]:,} {status}" for status in Status if found[status])


def headline(plan: Plan) -> str:
    actions = count(len(plan.verdicts), "action")
    subject = {"excise": "Excise from run", "rrr": "Repair of run"}.get(plan.request.command, "Run")
    return f"{subject} {plan.request.run}, {actions}: {tally(plan.verdicts) or 'nothing to do'}."


def is_troubled(verdict: Verdict) -> bool:
    return verdict.status in (Status.DRIFT, Status.BLOCKED)


def restores_schema(plan: Plan) -> bool:
    """Whether the undo does more than the row writes that a plan lists."""
    return any(changes_schema(v) for v in plan.verdicts if v.status is not Status.NOOP and not v.left)


def changes_schema(verdict: Verdict) -> bool:
    """TRUNCATE counts."""
    return not verdict.action.ops.issuperset(verdict.ops)


def worth_listing(verdicts: Sequence[Verdict], most: int) -> tuple[list[Verdict], list[Verdict]]:
    """Those to list and the rest. A plan that fits keeps its order; a longer one starts with what needs a person."""
    if len(verdicts) <= most:
        return list(verdicts), []
    ranked = sorted(verdicts, key=_urgency)
    return ranked[:most], ranked[most:]


def _urgency(verdict: Verdict) -> int:
    """Every undeclared call is blocked, and a thousand of those must not hide one drifted write."""
    is_effect = "effect" in verdict.ops
    if is_troubled(verdict):
        return 1 if is_effect else 0
    return 4 if verdict.status is Status.NOOP else 2 if is_effect or changes_schema(verdict) else 3


def action_name(verdict: Verdict, run: str) -> str:
    action = verdict.action
    return str(action.seq) if action.run == run else f"{action.run}:{action.seq}"


def call_text(verdict: Verdict) -> str | None:
    if not (call := verdict.compensation):
        return None
    return f"{call['tool']} {json.dumps(call['args'], ensure_ascii=False)} with key {call['idempotencyKey']}"


def outcome(plan: Plan) -> str:
    if plan.refused:
        verb = "is" if plan.request.mode is Mode.APPLY else "would be"
        return f"Nothing was changed: {plan.request.command} is all or nothing, and {verb} refused."
    if plan.request.mode is not Mode.APPLY:
        return f"This is a {'preview' if plan.request.mode is Mode.PREVIEW else 'dry run'}: nothing was changed."
    applied, left = sum(v.applied for v in plan.verdicts), sum(v.left for v in plan.verdicts)
    verb = "Repaired" if plan.request.command == "rrr" else "Undid"
    done = f"{verb} {count(applied, 'action')}" if applied else "Nothing was changed"
    name = f", as run {plan.reversal}" if applied and plan.reversal else ""
    return f"{done}{name}{f'; {left:,} left for you' if left else ''}."


def next_steps(plan: Plan) -> list[NextStep]:
    request, run = plan.request, plan.request.run
    applying = request.mode is Mode.APPLY
    waiting = [v for v in plan.verdicts if v.left or not (applying or v.status is Status.NOOP)]
    effects = [v for v in waiting if "effect" in v.ops]
    writes = [v for v in waiting if "effect" not in v.ops]
    drifted = [v for v in writes if v.status is Status.DRIFT and not request.force]
    unapproved = not request.approve and any(v.status is Status.READY for v in effects)
    whole_run = request.command in ("reverse-plan", "reverse-run")

    def again(purpose: str, *flags: str) -> NextStep:
        if whole_run:
            return NextStep(purpose, command("reverse-run", run, *["--by-value"] * request.by_value, *flags))
        return NextStep(f"{purpose}, add {' '.join(flags)}.")

    steps = []
    if request.mode is Mode.DRY_RUN and waiting and not plan.refused:
        steps.append(NextStep("To apply it, run the same command without --dry-run."))
    elif not applying and any(v.status is Status.READY for v in writes) and whole_run:
        steps.append(again("To undo the ready actions"))
    if unapproved:
        steps.append(again("To make the compensation calls too", "--approve-compensations"))
    if drifted and request.command != "rrr":
        if harmless := [v for v in drifted if v.conflict_kind and v.conflict_kind.passes_by_value]:
            which = "what drifted" if harmless == drifted else f"{len(harmless):,} of the drifted actions"
            steps.append(again(f"No one's change would be overwritten by undoing {which}. To do that", "--by-value"))
        if whole_run and not request.partial and any(v.action.changes > 1 for v in drifted):
            steps.append(again("To undo only the clean rows of what drifted", "--partial"))
        steps.append(again("To see which later writes --force would overwrite", "--force", "--dry-run"))
    if plan.refused and request.command == "rrr":
        steps.append(
            NextStep("To settle a later action, add --also-exclude SEQ, --also-override SEQ=SQL or --keep SEQ.")
        )
    by_hand = (v.action for v in effects if v.status is Status.BLOCKED or (applying and request.approve))
    if effect := next(by_hand, None):
        steps.append(NextStep("Once you have reversed an effect by hand", command("resolve", effect.run, effect.seq)))
    if stuck := next((v.action for v in writes if v.status is Status.BLOCKED), None):
        steps.append(NextStep("To see what a blocked action did", command("show", stuck.run, stuck.seq)))
    if plan.reversal and any(v.applied and "effect" not in v.ops for v in plan.verdicts):
        steps.append(NextStep("To take this back", command("reverse-run", plan.reversal)))
    return steps
