"""Judging and undoing one TRUNCATE or schema change at a time. The rules are in sql/ddl/."""

from collections.abc import Sequence
from typing import NamedTuple

import psycopg

from gmonk.journal.naming import Values
from gmonk.ops import ConflictKind
from gmonk.reversal.conflicts import Obstacle
from gmonk.reversal.context import CONTENDED, Context
from gmonk.reversal.model import Status
from gmonk.reversal.worklist import SchemaStep

JUDGE = "SELECT * FROM gmonk.schema_change_status(%s, %s, %s::bigint[], %s::int8multirange, %s, %s)"
OVERWRITTEN = "SELECT * FROM gmonk.overwritten_rows(%s, %s, %s::int8multirange)"
UNDO = """SELECT gmonk.count_undone(ARRAY[owner], ARRAY[%(action)s::bigint], ARRAY[negated], '{1}')
          FROM gmonk.undo_schema_change(%(id)s, %(action)s, %(force)s)"""

WORTH_JUDGING_AHEAD = 1000  # changes since a schema change; fewer are read as quickly as its catalog rows


class StepOutcome(NamedTuple):
    """What became of one schema step, or in a preview what would."""

    goes: bool
    obstacle: Obstacle | None = None
    overwritten: Sequence[tuple[int, str, Values, Values | None]] = ()


class SchemaSteps:
    """The schema steps of one pass, taken newest first. A preview only assumes them undone."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._applied: list[int] = []
        self._cleared: dict[tuple[SchemaStep, str], int] = {}  # found ready up to a position, with what was undone
        self.assumed: dict[SchemaStep, list[int]] = {}  # newest first, with the tables that each would alter

    @property
    def assumed_ids(self) -> list[int]:
        return [step.id for step in self.assumed]

    def judge_ahead(self, step: SchemaStep, going: list[int], undone: str, last: int) -> Obstacle | None:
        """Read the writes up to position `last`, before any lock is taken. Returns what already keeps the step."""
        if last - step.pos < WORTH_JUDGING_AHEAD:
            return None
        asked = [step.id, step.pos, going, undone, True, None]
        status, reason, _ = self._context.conn.execute(JUDGE, asked).fetchall()[0]
        if status == Status.READY:
            self._cleared[step, undone] = last
        return Obstacle(Status.DRIFT, reason) if status == Status.DRIFT and not self._context.request.force else None

    def undo(self, step: SchemaStep, undone: str) -> StepOutcome:
        """`undone` has the positions that the reversal takes back. The caller holds the step's locks."""
        context = self._context
        conn, force = context.conn, context.request.force
        asked = [step.id, step.pos, self.assumed_ids, undone, context.log is None, self._cleared.get((step, undone))]
        status, reason, relations = conn.execute(JUDGE, asked).fetchall()[0]
        if status == Status.NOOP:
            return StepOutcome(False)
        relied_on = status in (ConflictKind.REPEATED, ConflictKind.READ)
        obstacle = None
        if status != Status.READY and not (relied_on and context.request.by_value):
            obstacle = (
                Obstacle(Status.DRIFT, reason, ConflictKind(status)) if relied_on else Obstacle(Status(status), reason)
            )
            if status == Status.BLOCKED or not force:
                return StepOutcome(False, obstacle)
        if not context.log:
            self.assumed[step] = relations
            return StepOutcome(True, obstacle)
        context.request.report("Restoring the schema", 0, 0)
        try:
            with conn.transaction():
                conn.execute(UNDO, {"id": step.id, "action": step.action, "force": force})
        except CONTENDED:
            raise
        except psycopg.DatabaseError as error:
            if not error.diag.message_primary or conn.broken:
                raise
            return StepOutcome(False, Obstacle(Status.BLOCKED, error.diag.message_primary))
        self._applied.append(step.id)
        lost = conn.execute(OVERWRITTEN, [step.id, step.pos, undone]).fetchall() if status == Status.DRIFT else []
        return StepOutcome(True, obstacle, lost)

    def finish(self, rows_changed: bool) -> None:
        """Call once the pass has written everything."""
        if self._applied and rows_changed:
            self._context.conn.execute("SELECT gmonk.refresh_restored_views(%s::bigint[])", [self._applied])
        if self._applied:
            self._context.conn.execute("SELECT gmonk.record_definitions(seen => true)")
