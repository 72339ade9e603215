"""What an operator can do after a plan, each with a command that keeps the selection and the flags."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gmonk.display.plans import changes_schema, is_troubled
from gmonk.display.words import count
from gmonk.next_command import command
from gmonk.reversal.model import Mode, Plan, Request, Selection, Status, Verdict


@dataclass(frozen=True)
class NextStep:
    purpose: str
    command: str | None = None


def next_steps(plan: Plan) -> list[NextStep]:
    request = plan.request
    if not plan.verdicts and request.selection:
        return [NextStep("To see what the run did", command("show", request.run))]
    applying = request.mode is Mode.APPLY
    waiting = [v for v in plan.verdicts if v.left or not (applying or v.status is Status.NOOP)]
    effects = [v for v in waiting if "effect" in v.ops]
    troubled = [v for v in waiting if "effect" not in v.ops and v.left and is_troubled(v)]

    steps = [*_to_see_conflicts(request, troubled), *_to_go_ahead(plan, waiting)]
    if request.command != "rrr":
        steps += _to_get_past(request, troubled)
    elif plan.refused:
        steps.append(
            NextStep("To settle a later action, add --also-exclude SEQ, --also-override SEQ=SQL or --keep SEQ.")
        )
    steps += _to_mend_by_hand(request, troubled)
    by_hand = (v.action for v in effects if v.status is Status.BLOCKED or (applying and request.approve))
    if effect := next(by_hand, None):
        steps.append(NextStep("Once you have reversed an effect by hand", command("resolve", effect.run, effect.seq)))
    if plan.reversal and any(v.applied and "effect" not in v.ops for v in plan.verdicts):
        steps.append(NextStep("To take this back", command("reverse-run", plan.reversal)))
    return steps


def undo_command(request: Request, *more: str) -> str:
    """The `reverse-run` or `excise` that carries out this request."""
    excises = request.command == "excise"
    given = {
        "--by-value": request.by_value,
        "--force": request.force,
        "--partial": request.partial,
        "--atomic": request.whole and not excises,
        "--approve-compensations": request.approve,
    }
    chosen = request.flags["seqs"] if excises else _words(request.selection)
    flags = [flag for flag, is_given in given.items() if is_given]
    return command("excise" if excises else "reverse-run", request.run, *chosen, *flags, *more)


def _words(selection: Selection) -> list[str]:
    return [word for pair in selection.options() for word in pair]


def _to_see_conflicts(request: Request, troubled: list[Verdict]) -> Iterator[NextStep]:
    total = sum(verdict.conflicts for verdict in troubled)
    if total and not request.selects_dependents and not request.lists_conflicts:
        flags = ["--by-value"] * request.by_value + ["--partial"] * request.partial
        listing = command("conflicts", request.run, *_words(request.selection), *flags)
        yield NextStep(f"To list {'the conflict' if total == 1 else 'every conflict'}", listing)


def _to_go_ahead(plan: Plan, waiting: list[Verdict]) -> Iterator[NextStep]:
    request = plan.request
    ready = [v for v in plan.verdicts if v.status is Status.READY and "effect" not in v.ops]
    going = [v for v in waiting if "effect" not in v.ops and (not v.left or request.partial)]
    if request.command == "rrr":
        if request.mode is Mode.DRY_RUN and not plan.refused:
            yield NextStep("To apply it, run the same command without --dry-run.")
    elif plan.refused:
        if ready and request.command != "excise":
            yield NextStep(f"To undo only the {count(len(ready), 'ready action')}", _again(request, whole=False))
    elif request.mode is Mode.DRY_RUN and waiting:
        yield NextStep("To apply it", undo_command(request))
    elif request.mode is Mode.PREVIEW and going:
        yield NextStep("To undo all that can be" if request.partial else "To undo the ready actions", _again(request))
    if not request.approve and any(v.status is Status.READY and "effect" in v.ops for v in waiting):
        purpose = "To make the compensation calls too"
        if request.command == "rrr":
            yield NextStep(f"{purpose}, add --approve-compensations.")
        else:
            yield NextStep(purpose, _again(request, approve=True))


def _to_get_past(request: Request, troubled: list[Verdict]) -> Iterator[NextStep]:
    drifted = [v for v in troubled if v.status is Status.DRIFT and not request.force]
    harmless = [v for v in drifted if v.conflict_kind and v.conflict_kind.passes_by_value]
    if harmless and not request.by_value:
        which = "what drifted" if harmless == drifted else f"{len(harmless):,} of the drifted actions"
        purpose = f"No one's change would be overwritten by undoing {which}. To do that"
        yield NextStep(purpose, _again(request, by_value=True))
    if not request.partial and any(v.rows > 1 or changes_schema(v) or not v.conflicts for v in troubled):
        yield NextStep("To undo everything that has no conflict", _again(request, partial=True, whole=False))
    if drifted:
        forced = undo_command(replace(request, force=True), "--dry-run")
        yield NextStep("To see which later writes --force would overwrite", forced)


def _to_mend_by_hand(request: Request, troubled: list[Verdict]) -> Iterator[NextStep]:
    removed_or_changed = (v for v in troubled if v.ops != ["insert"] and request.command != "rrr")
    tables = ((v.action, group.table) for v in removed_or_changed for group in v.conflict_counts if group.table)
    if found := next(tables, None):
        action, table = found
        name = re.sub("[^a-z0-9]+", "_", f"before_{action.run[-24:]}_{action.seq}_{table.partition('.')[2]}".lower())
        copy = command("state-at", action.run, action.seq, "--table", table, "--into", name[:63])
        yield NextStep("To copy the old rows into a table, and mend the rest by hand", copy)
    if stuck := next((v for v in troubled if v.status is Status.BLOCKED or request.command == "rrr"), None):
        yield NextStep(f"To see what {stuck.action.name} did", command("show", stuck.action.run, stuck.action.seq))


def _again(request: Request, **changes: bool) -> str:
    """After a dry run, the suggestion is one too."""
    changed = replace(request, **changes)  # type: ignore[arg-type]
    return undo_command(changed, *["--dry-run"] * (request.mode is Mode.DRY_RUN))
