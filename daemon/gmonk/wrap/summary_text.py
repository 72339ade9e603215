"""Word the summary that follows a wrapped program. No I/O."""

from collections.abc import Mapping, Sequence

from gmonk.display.words import count
from gmonk.next_command import command
from gmonk.wrap.summary import Moment, Totals, UntaggedStatement

MOST_STATEMENTS = 10
MOST_NAMES = 5


def of_run(run_id: str, totals: Totals) -> list[str]:
    actions = totals.writes + totals.effects
    removed = f", rows truncated or dropped: {totals.rows_removed}" if totals.rows_removed else ""
    figures = f"actions: {actions}, rows changed: {totals.changes}{removed}, external effects: {totals.effects}"
    preview = [f"To see what an undo would do: {command('reverse-plan', run_id)}"] if actions else []
    return [f"gmonk: run {run_id}: {figures}.", *preview]


def of_untagged(
    run_id: str, statements: Sequence[UntaggedStatement], rows: Mapping[str, int], start: Moment, end: Moment
) -> list[str]:
    """Without such statements, `rows` is given only if no tagged write arrived."""
    tables = _first_few([f"{table} ({changes})" for table, changes in rows.items()])
    if statements:
        lines = _statement_lines(statements) + ([f"There were untagged writes too: {tables}."] if rows else [])
    elif rows:
        lines = [f"WARNING: no tagged write arrived, but untagged writes did: {tables}."]
    else:
        return []
    return [
        *lines,
        "If they are this program's, its tag was lost and reverse-run will NOT undo them.",
        "To claim them (try --dry-run first: others' writes in that time match too, and --xid or --table narrows it):",
        f"  {command('adopt', run_id, '--since', start.at.isoformat(), '--until', end.at.isoformat())}",
    ]


def _statement_lines(statements: Sequence[UntaggedStatement]) -> list[str]:
    """In their order. Of many, those that cannot be undone or removed the most rows are the ones shown."""
    ranked = sorted(enumerate(statements), key=lambda each: (not each[1].blocked, -(each[1].rows_removed or 0)))
    removed = sum(statement.rows_removed or 0 for statement in statements)
    heading = f"WARNING: {count(len(statements), 'TRUNCATE or DDL statement')} ran in no run meanwhile"
    lines = [f"{heading}, and removed {count(removed, 'row')}:" if removed else f"{heading}:"]
    for _, statement in sorted(ranked[:MOST_STATEMENTS]):
        rows = f" ({count(statement.rows_removed, 'row')})" if statement.rows_removed else ""
        blocked = f"; cannot be undone: {statement.blocked}" if statement.blocked else ""
        lines.append(f"  {statement.op} {_first_few(statement.objects)}{rows}{blocked}")
    if more := len(ranked[MOST_STATEMENTS:]):
        lines.append(f"  and {more:,} more")
    return lines


def _first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_NAMES]) + (" and more" if names[MOST_NAMES:] else "")
