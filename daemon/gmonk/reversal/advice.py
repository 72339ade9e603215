"""What an operator can do about a conflict: the flag that passes it, and the setting that cures its kind. No I/O."""

import re

from gmonk.journal.layouts import Layout
from gmonk.journal.reader import Change
from gmonk.next_command import command
from gmonk.ops import ConflictKind, Op
from gmonk.ops.numbers import INTEGERS, NUMERIC_TYPES
from gmonk.reversal.conflicts import Obstacle, RowConflict
from gmonk.reversal.model import Request, Status

_is_version = re.compile(r"(?i)(^|_)(version|revision|rev|etag)$|[a-z]Version$").search


def advice(obstacle: Obstacle, request: Request) -> list[str]:
    """Sentences to follow the one about the worst conflict."""
    if not obstacle.conflicts:  # it only follows another action
        return []
    others = obstacle.conflicts - 1
    sentences = [f"The action has {others:,} more conflict{'s' * (others > 1)}."] if others else []
    if obstacle.status is not Status.DRIFT or request.force:
        return sentences
    if unpassable := sum(n for group, n in obstacle.items()[0].items() if group.kind is ConflictKind.CONSTRAINT):
        sentences.append(f"The undo would also break a constraint in {unpassable:,}, which no flag passes over.")
    elif request.command != "rrr":
        harmless = obstacle.kind.passes_by_value
        sentences.append(
            "No one's change would be overwritten: --by-value passes over this."
            if harmless
            else "Only --force passes over this."
        )
    cure = None if isinstance(obstacle.detail, str) else _cure(*obstacle.detail)
    return [*sentences, f"{cure} to the settings, and run: {command('install')}"] if cure else sentences


def _cure(layout: Layout, finding: RowConflict) -> str | None:
    blocker = finding.blocker
    if len(finding.columns) != 1 or not isinstance(blocker, Change) or not (reading := blocker.reading):
        return None
    column = layout.columns[finding.columns[0]]
    name, own_name = f"{layout.name}.{column.name}", blocker.layout.names[finding.columns[0]]
    by_trigger = own_name in reading.derived and own_name not in blocker.statement.shape.assigned
    if column.is_key or column.declared or column.bookkeeping:
        return None
    if column.type in INTEGERS and (_is_version(column.name) or (by_trigger and own_name in reading.derived[own_name])):
        return f"If it only counts the row's versions, add bookkeeping: {{lock_columns: [{name}]}}"
    if column.type in ("timestamp", "timestamptz") or (by_trigger and not reading.derived[own_name]):
        return f"If it only records the row's last write, add bookkeeping: {{columns: [{name}]}}"
    if finding.kind is ConflictKind.READ:
        return None
    if column.type == "jsonb":
        return f"If a write should count only for the keys that it changes, add columns: {{{name}: {Op.JSONB_MERGE}}}"
    ops = {
        write.op
        for change in (finding.change, blocker)
        for write in change.writes()
        if write.index == finding.columns[0]
    }
    if column.type in NUMERIC_TYPES and Op.MULTIPLICATIVE not in ops:
        return f"If it is a counter that a program reads and writes back, add columns: {{{name}: {Op.ADDITIVE}}}"
    if column.type.startswith("_"):
        return f"If a program reads it and writes it back only to append, add columns: {{{name}: {Op.ARRAY_APPEND}}}"
    return None
