"""Printing a reversal's plan on the terminal."""

from gmonk.cli.common import warn
from gmonk.display import plans
from gmonk.display.next_steps import next_steps
from gmonk.display.screen import line, one_line, row_diff, table
from gmonk.display.words import RowDiff, clip, count
from gmonk.journal.naming import Values, shortened
from gmonk.next_command import completed
from gmonk.reversal.model import Mode, Plan, Status, Verdict
from gmonk.reversal.sample import spread

MOST_ACTIONS = 30
MOST_GROUPS = 15
MOST_ROWS = 50


def show_plan(plan: Plan) -> None:
    listed, rest = plans.worth_listing(plan.verdicts, MOST_ACTIONS)
    line(plans.headline(plan), "bold")
    if listed:
        line()
        header = ("SEQ", "STATUS", "RESULT", "ROWS", "OPS", "LABEL")
        table(header, [_row(plan, verdict) for verdict in listed], right=("SEQ", "ROWS"))
    if rest:
        line(f"... and {len(rest):,} more: {plans.tally(rest)}. --json lists them all.", "dim")
    for verdict in listed:
        _explain(plan, verdict)
    _conflict_counts(plan)
    if plan.blind_spots:
        line()
        line("The run may have written where gmonk cannot see", "blocked")
        for blind_spot in plan.blind_spots:
            line(completed(blind_spot), indent=2)
    if plan.request.mode is Mode.DRY_RUN and not plan.refused:
        _writes(plan)
        _destroyed(plan)
    line()
    line(plans.outcome(plan), "bold")
    for step in next_steps(plan):
        line(step.purpose + (":" if step.command else ""))
        if step.command:
            line(step.command, "cyan", indent=2, wrap=False)


def sum_up(plan: Plan) -> None:
    """In a few lines on standard error, after a list or a script that has standard output to itself."""
    warn(one_line(f"{plans.headline(plan)} {plans.conflict_total(plan)}."))
    for blind_spot in plan.blind_spots:
        warn(one_line(blind_spot))
    for step in next_steps(plan):
        warn(f"{one_line(step.purpose)}:\n  {step.command}" if step.command else step.purpose)


def _row(plan: Plan, verdict: Verdict) -> tuple[object, ...]:
    action = verdict.action
    name = plans.action_name(verdict, plan.request.run)
    rows = f"{verdict.rows:,}" if verdict.rows else ""
    return name, verdict.status, _result(plan, verdict), rows, ", ".join(verdict.ops), clip(action.label or "", 40)


def _result(plan: Plan, verdict: Verdict) -> str:
    if plan.request.mode is not Mode.APPLY:
        return f"to be {verdict.treatment}" if verdict.treatment else ""
    if not verdict.applied:
        return "left" if verdict.left else ""
    if verdict.treatment:
        return verdict.treatment
    if "effect" in verdict.ops:
        return "compensated"
    return "partly undone" if verdict.left else "forced" if verdict.status is Status.DRIFT else "undone"


def _explain(plan: Plan, verdict: Verdict) -> None:
    call = verdict.status is not Status.NOOP and plans.call_text(verdict)
    reason = (verdict.status is not Status.NOOP or verdict.left) and verdict.reason
    if not (reason or call):
        return
    line()
    line(f"Action {plans.action_name(verdict, plan.request.run)} ({verdict.status})", verdict.status)
    if reason:
        line(reason, indent=2)
    if call:
        would = plan.request.mode is Mode.DRY_RUN and plan.request.approve and verdict.status is Status.READY
        verb = "Called" if verdict.applied else "Would call" if would and not plan.refused else "Its compensation is"
        line(f"{verb} {call}", indent=2)


def _conflict_counts(plan: Plan) -> None:
    counts = plan.conflict_counts
    if sum(number for _, number in counts) < 2:  # a reason has said it all
        return
    line()
    line(plans.conflict_total(plan), "bold")
    rows = [(f"{number:,}", group.kind, group.table, group.column) for group, number in counts[:MOST_GROUPS]]
    table(("COUNT", "KIND", "TABLE", "COLUMN"), rows, right=("COUNT",))
    if rest := counts[MOST_GROUPS:]:
        line(f"... and {sum(number for _, number in rest):,} more. --json counts them all.", "dim")


def _destroyed(plan: Plan) -> None:
    if not plan.request.force:
        return
    line()
    total = plan.destroyed_count
    if not total:
        line("--force would destroy no one's rows or values.", "bold")
        return
    line(f"--force would destroy what others wrote in {count(total, 'row')}:", "blocked")
    for row in plan.destroyed:
        lost = "deleted since, and would be back" if row.cells is None else _listed(row.cells)
        line(f"{row.table} ({_listed(row.key)}): {lost}", indent=2)
    if total > len(plan.destroyed):
        line(f"... and {total - len(plan.destroyed):,} more. --limit {total} lists them all.", "dim", indent=2)


def _listed(values: Values) -> str:
    return ", ".join(f"{name}={shortened(value)}" for name, value in values.items())


def _writes(plan: Plan) -> None:
    total = max(plan.write_count, len(plan.writes))
    line()
    besides = ", besides undoing schema changes" * plans.restores_schema(plan)
    besides = f", and restore {count(plan.restored, 'saved row')}" if plan.restored else besides
    line(f"Would write {count(total, 'row')}{besides}{':' if plan.writes else '.'}", "bold")
    shown = spread(plan.writes, MOST_ROWS)
    for write in shown:
        row_diff(RowDiff(write.table, write.key, write.present, write.resulting))
    if total > len(shown):
        more = f" --json lists {len(plan.writes):,} writes." if len(plan.writes) > len(shown) else ""
        line(f"... and {total - len(shown):,} more.{more}", "dim", indent=2)
