"""Checking the staged rows against the constraints, and writing them. Undo and replay both end here."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from psycopg.types.json import Jsonb

from gmonk.database import Connection
from gmonk.reversal.context import Context, each
from gmonk.reversal.model import Mode
from gmonk.reversal.staging import from_ref

VIOLATIONS = (
    "SELECT * FROM gmonk.violations(%s::integer[], %s, %s, %s, gmonk.waived_rules(%s::bigint[]), %s::integer[])"
)


class Violation(NamedTuple):
    relation: int
    pos: int | None  # the bulk change whose undo is at fault
    row: int | None  # or else the planner's row, by its place among those staged
    columns: list[int]
    is_key: bool
    why: str


def violations(
    conn: Connection,
    relations: list[int],
    thorough: bool,
    lock: bool,
    steps: Jsonb | None = None,
    assumed: Sequence[int] = (),
    spilled: Sequence[int] = (),
) -> list[Violation]:
    rows = conn.execute(VIOLATIONS, [relations, thorough, lock, steps, list(assumed), list(spilled)])
    return [Violation(relation, *from_ref(ref), *rest) for relation, ref, *rest in rows]


def write(context: Context, staged: list[int], direct: Mapping[int, Callable[[], None]]) -> None:
    """Post the undo log, so that the record precedes the work. Then write the `direct` tables, and the staged ones."""
    assert context.log
    context.log.post()
    each(context.request.report, "Writing", list(direct), lambda relation: direct[relation]())
    if staged:
        context.conn.execute(
            "SELECT gmonk.write_staged(%s::integer[], %s)", [staged, context.request.mode is Mode.APPLY]
        )
