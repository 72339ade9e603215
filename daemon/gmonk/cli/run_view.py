"""Printing a run's actions on the terminal."""

import json
import sys
import textwrap
from collections.abc import Sequence

from gmonk.display.screen import line, row_diff
from gmonk.display.words import RowDiff, clip, count, when
from gmonk.inspect.details import ActionDetail
from gmonk.inspect.run_list import RunSummary
from gmonk.next_command import command

MOST_STATEMENTS = 10


def show_run(run: RunSummary, actions: Sequence[ActionDetail], later: Sequence[int], full: bool) -> None:
    line(f"Run {run.run} ({run.state}): {count(run.actions, 'action')}, {count(run.changes, 'row change')}.", "bold")
    if run.rows_removed:
        line(f"It also truncated or dropped {count(run.rows_removed, 'row')}.")
    if run.reverses:
        line(f"It is a reversal of run {run.reverses}.")
    for action in actions:
        line()
        _heading(action)
        _statements(action, full)
        _other_work(action, full)
        for row in action.rows:
            row_diff(RowDiff(row.table, row.key, row.before, row.after), row.ops, most=sys.maxsize if full else 60)
        if action.rows_left_out:
            line(f"... and {count(action.rows_left_out, 'more row')}; tables: {', '.join(action.tables)}", "dim", 2)
    if later or any(action.rows_left_out for action in actions):
        line()
    if any(action.rows_left_out for action in actions):
        line("--rows N shows more rows, and the view gmonk.changes has them all.", "dim")
    if later:
        line(f"Left out: {count(len(later), 'later action')}. To go on:", "dim")
        line(command("show", run.run, "--from", later[0]), "cyan", indent=2, wrap=False)


def _heading(action: ActionDetail) -> None:
    label = f": {action.label}" if action.label else ""
    undone = ", undone" if action.undone else ""
    line(f"Action {action.seq}{label} ({action.role}, {when(action.committed_at)} UTC{undone})", "bold")


def _statements(action: ActionDetail, full: bool) -> None:
    statements = [text for text in action.statements if text not in action.schema_changes]
    shown = statements if full else statements[:MOST_STATEMENTS]
    for statement in shown:
        for part in textwrap.dedent(statement if full else clip(statement, 600)).strip().splitlines():
            line(f"| {part.expandtabs(4)}", "cyan", indent=2)
    if rest := len(statements) - len(shown):
        line(f"... and {count(rest, 'more statement')}; --full shows them", "dim", indent=2)


def _other_work(action: ActionDetail, full: bool) -> None:
    if effect := action.effect:
        line(f"effect {effect.tool} ({effect.state})", "magenta", indent=2)
        for name, fact in (("arguments", effect.args), ("result", effect.captured)):
            text = json.dumps(fact, ensure_ascii=False)
            line(f"{name:<9}  {text if full else clip(text, 200)}", indent=6)
    shown = action.schema_changes if full else action.schema_changes[:MOST_STATEMENTS]
    for change in shown:
        line(f"schema change: {' '.join((change if full else clip(change, 600)).split())}", "magenta", indent=2)
    if rest := len(action.schema_changes) - len(shown):
        line(f"... and {count(rest, 'more schema change')}; --full shows them", "dim", indent=2)
    if action.rows_removed:
        line(f"truncated or dropped: {count(action.rows_removed, 'row')}", "delete", indent=2)
    for table in action.uncaptured:
        line(f"not captured: its write to {table}", "red", indent=2)
