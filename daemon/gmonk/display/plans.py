"""A plan in words: its headline, which actions to list, and its outcome."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

from gmonk.display.words import count
from gmonk.reversal.model import Mode, Plan, Status, Verdict


def tally(verdicts: Iterable[Verdict]) -> str:
    found = Counter(verdict.status for verdict in verdicts)
    return ", ".join(f"{found[status]:,} {status}" for status in Status if found[status])


def headline(plan: Plan) -> str:
    if plan.request.selection and not plan.verdicts:
        return f"The selection matches nothing in run {plan.request.run}."
    actions = count(len(plan.verdicts), "action")
    subject = {"excise": "Excise from run", "rrr": "Repair of run"}.get(plan.request.command, "Run")
    return f"{subject} {plan.request.run}, {actions}: {tally(plan.verdicts) or 'nothing to do'}."


def conflict_total(plan: Plan) -> str:
    kinds: Counter[str] = Counter()
    for group, number in plan.conflict_counts:
        kinds[group.kind] += number
    by_kind = ", ".join(f"{number:,} {kind}" for kind, number in kinds.most_common())
    return f"{count(kinds.total(), 'conflict')}: {by_kind}" if kinds else "No conflicts"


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
    if plan.refused and not plan.request.selects_dependents:
        staying = count(sum(verdict.left for verdict in plan.verdicts), "action")
        return f"Nothing was changed: --atomic undoes all or nothing, and {staying} would be left."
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
