"""Judging and undoing one TRUNCATE or schema change at a time. The rules are in sql/ddl/."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

import psycopg
from psycopg.types.json import Jsonb

from gmonk.database import fetch_pages
from gmonk.journal import actions
from gmonk.journal.naming import Values, shortened
from gmonk.ops import ConflictKind
from gmonk.reversal.conflicts import Obstacle
from gmonk.reversal.context import CONTENDED, Context
from gmonk.reversal.model import Status
from gmonk.reversal.schema_conflicts import SchemaConflicts
from gmonk.reversal.worklist import SchemaStep
from gmonk.spool import Spool

JUDGE = """
SELECT status, reason, goes, relations, maker, left_off, statements, restored, entry
FROM gmonk.schema_change_status(%s, %s, %s::bigint[], %s::int8multirange, %s, %s, %s, {picked})
LEFT JOIN unnest(entries) entry ON true"""
PICK = "INSERT INTO pg_temp.gmonk_picked SELECT unnest(%s::bigint[])"
LASTING = "SELECT * FROM gmonk.changes_with_lasting_labels(%s::bigint[], %s)"
OVERWRITTEN = "SELECT * FROM gmonk.overwritten_rows(%s, %s, %s::int8multirange)"
UNDO = """SELECT left_off, gmonk.count_undone(ARRAY[owner], ARRAY[%(action)s::bigint], ARRAY[negated], '{1}')
          FROM gmonk.undo_schema_change(%(id)s, %(action)s, %(force)s, %(partial)s, %(undone)s::int8multirange)"""

ENTRIES_AT_ONCE = 20  # each lists up to 1,000 keys
OVERWRITTEN_AT_ONCE = 100  # whole rows
WORTH_JUDGING_AHEAD = 1000  # changes since a schema change; fewer are read as quickly as its catalog rows
BY_VALUE = [ConflictKind.REPEATED, ConflictKind.READ]
# The status, in the words of gmonk.schema_conflict, that each kind of conflict gives. The worst comes first.
STATUS_OF: dict[ConflictKind, str] = {ConflictKind.CONSTRAINT: Status.BLOCKED, ConflictKind.CHANGED: Status.DRIFT}
STATUS_OF |= {kind: kind for kind in BY_VALUE}


class Judgement(NamedTuple):
    """The result of gmonk.schema_change_status, which describes the fields."""

    status: str
    reason: str | None
    goes: bool
    relations: list[int]
    maker: int | None
    left_off: list[str]
    statements: list[str]
    restored: int
    entries: SchemaConflicts


@dataclass
class StepOutcome:
    """What became of one schema step, or in a preview what would."""

    goes: bool  # at least in part
    obstacle: Obstacle | None = None
    whole: bool = False  # nothing that was selected is left
    restored: int = 0
    statements: list[str] = field(default_factory=list)
    overwritten: Iterable[tuple[int, str, Values, Values | None]] = ()


class SchemaSteps:
    """The schema steps of one pass, taken newest first. A preview only assumes them undone.

    `names` are those of the selected actions, and `obstacles` is what the pass has found in their way so far.
    `lasting` is what earlier passes got from `with_lasting_labels`.
    """

    def __init__(
        self, context: Context, names: Mapping[int, str], obstacles: Mapping[int, Obstacle], lasting: Set[int]
    ) -> None:
        self._lasting = lasting
        self._context, self._request, self._names, self._obstacles = context, context.request, names, obstacles
        self._passed: list[str] = [*BY_VALUE] if self._request.by_value or self._request.force else []
        self._passed += [Status.DRIFT, ConflictKind.CHANGED] if self._request.force else []
        self._applied: list[int] = []
        self._cleared: dict[tuple[SchemaStep, str], int] = {}  # found ready up to a position, with what was undone
        self.assumed: dict[SchemaStep, list[int]] = {}  # newest first, with the tables that each would alter

    @property
    def assumed_ids(self) -> list[int]:
        return [step.id for step in self.assumed]

    def judge_ahead(self, step: SchemaStep, going: list[int], undone: str, last: int) -> Obstacle | None:
        """Read the writes up to position `last`, before any lock is taken. Returns what already keeps the step."""
        if last - step.pos < WORTH_JUDGING_AHEAD or self._request.partial:
            return None
        found = self._judge(step, going, undone, preview=True)
        if found.status == Status.READY:
            self._cleared[step, undone] = last
        return self._obstacle(found) if found.status == Status.DRIFT and not found.goes else None

    def undo(self, step: SchemaStep, undone: str) -> StepOutcome:
        """`undone` has the positions that the reversal takes back. The caller holds the step's locks."""
        conn, request = self._context.conn, self._request
        if not self._context.log:
            found = self._judge(step, self.assumed_ids, undone, preview=True)
            if found.goes:
                self.assumed[step] = found.relations
            return self._outcome(found)
        judged = False
        try:
            with conn.transaction():  # a refusal must also take back the split that judging makes
                found, judged = self._judge(step, [], undone, preview=False), True
                if not found.goes:
                    return self._outcome(found)
                request.report("Restoring the schema", 0, 0)
                asked = {"id": step.id, "action": step.action, "force": request.force, "partial": request.partial}
                left_off = conn.execute(UNDO, asked | {"undone": undone}).fetchall()[0][0] or []
        except CONTENDED:
            raise
        except psycopg.DatabaseError as error:
            if not judged or not error.diag.message_primary or conn.broken:
                raise
            return self._refused(step, undone, error.diag.message_primary)
        self._applied.append(step.id)
        outcome = self._outcome(_with_left_off(found, left_off))
        if request.force and found.status in (Status.DRIFT, Status.BLOCKED):
            overwritten = outcome.overwritten = Spool()
            for page in fetch_pages(conn, OVERWRITTEN, [step.id, step.pos, undone], OVERWRITTEN_AT_ONCE):
                overwritten.extend(page)
        return outcome

    def with_lasting_labels(self) -> set[int]:
        """The steps that added an enum label, and were undone in the belief that its type would be dropped too."""
        if not (ids := self._applied or self.assumed_ids):
            return set()
        return {id for (id,) in self._context.conn.execute(LASTING, [ids, not self._applied])}

    def finish(self, rows_changed: bool) -> None:
        """Call once the pass has written everything."""
        if self._applied and rows_changed:
            self._context.conn.execute("SELECT gmonk.refresh_restored_views(%s::bigint[])", [self._applied])
        if self._applied:
            self._context.conn.execute("SELECT gmonk.record_definitions(seen => true)")

    def _judge(self, step: SchemaStep, assumed: list[int], undone: str, preview: bool, **more: bool) -> Judgement:
        request, selected = self._request, step.selected
        options: dict[str, object] = {"passed": self._passed, "partial": request.partial, **more}
        options |= {"listed": request.lists_conflicts, "script": request.writes_script}
        options |= {"lasting": step.id in self._lasting}
        options |= {"columns": selected.columns} if selected else {}
        conn, picked = self._context.conn, "NULL"
        if selected and selected.rows is not None:
            conn.execute("SELECT gmonk.open_picked()")
            for ids in selected.rows:
                conn.execute(PICK, [ids])
            picked = "ARRAY(TABLE pg_temp.gmonk_picked)"
        asked = [step.id, step.pos, assumed, undone, preview, self._cleared.get((step, undone)), Jsonb(options)]
        entries = SchemaConflicts(request.lists_conflicts)
        for page in fetch_pages(conn, JUDGE.format(picked=picked), asked, ENTRIES_AT_ONCE):
            for described in filter(None, (row[-1] for row in page)):
                entries.add(described)
        return Judgement._make([*page[0][:-1], entries])

    def _refused(self, step: SchemaStep, undone: str, message: str) -> StepOutcome:
        """The server has named one row or object. Look for all the rows."""
        with self._context.conn.transaction(force_rollback=True):
            found = self._judge(step, [], undone, preview=False, refused=True, partial=False)
        return self._outcome(found._replace(status=Status.BLOCKED, reason=message, goes=False, maker=None))

    def _outcome(self, found: Judgement) -> StepOutcome:
        whole = found.goes and not found.entries
        # What --force overrides is still reported. Under --partial, a drift that kept no saved row is none.
        troubled = found.reason is not None and self._request.force if whole else found.status != Status.NOOP
        obstacle = self._obstacle(found) if troubled else None
        return StepOutcome(found.goes, obstacle, whole, found.restored, found.statements)

    def _obstacle(self, found: Judgement) -> Obstacle:
        entries = found.entries
        status, reason = found.status, self._reason(found)
        # With the flags given, or under --partial, the rows can show what the verdict on the whole did not.
        if entries and (reason is None or status in self._passed):
            first = min(entries.first.values(), key=lambda entry: list(STATUS_OF).index(entry.kind))
            status = STATUS_OF[first.kind]
            key = ", ".join(f"{name}={shortened(value)}" for name, value in first.key.items())
            reason = f"{first.table} ({key}) cannot come back: {first.why}" if key else first.why
        if found.left_off:
            reason = f"{reason}. Left off: {', '.join(found.left_off)}"
        kind = ConflictKind(status) if status in BY_VALUE else ConflictKind.CHANGED
        obstacle = Obstacle(Status.BLOCKED if status == Status.BLOCKED else Status.DRIFT, str(reason), kind)
        counts = entries.counts
        return obstacle._replace(conflicts=counts.total(), counts=counts, entries=entries) if entries else obstacle

    def _reason(self, found: Judgement) -> str | None:
        """Where a run made what is in the way, the cure lies with that action, and not in dropping anything by hand."""
        if found.maker is None or found.reason is None:
            return found.reason
        finding = found.reason.partition(": drop or rename")[0].removesuffix(", and this action did not make it")
        if found.maker not in self._obstacles:
            (maker,) = actions.by_id(self._context.conn, [found.maker])
            return f"{finding}: {maker.name} made it. Undo that action first, or drop or rename what it made"
        # An action that has no conflict of its own only follows an older one.
        causes = [a for a, obstacle in self._obstacles.items() if a <= found.maker and obstacle.conflicts]
        cause = self._obstacles[max(causes, default=found.maker)]
        because = f", because {cause.detail}" if isinstance(cause.detail, str) else ""
        reason = f"{finding}: {self._names[found.maker]} made it, and that stays{because}"
        if cause.status is Status.BLOCKED:
            return reason
        if cause.severity == 0:
            return f"{reason}. --by-value undoes both actions"
        reason += ". --force undoes both actions, and --dry-run --force lists what that destroys"
        return reason if self._request.partial else f"{reason}. --partial keeps it, and brings back what fits beside it"


def _with_left_off(found: Judgement, left_off: Sequence[Mapping[str, str]]) -> Judgement:
    """Add the constraints that the server refused."""
    if not left_off:
        return found
    reason = found.reason if found.entries and found.reason else left_off[0]["why"]
    for each in left_off:
        found.entries.add({**each, "column": None, "kind": ConflictKind.CONSTRAINT, "key": {}, "count": 1})
    names = found.left_off + [each["name"] for each in left_off]
    return found._replace(status=Status.BLOCKED, reason=reason, left_off=names)
