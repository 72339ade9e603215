"""Deciding and writing the undo of a segment: the row changes between two schema changes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from gmonk.kinds import INSERT, NO_WRITE
from gmonk.reversal.conflicts import Obstacle, RowConflict, obstacles_of, worst
from gmonk.reversal.context import Context
from gmonk.reversal.model import Status
from gmonk.reversal.references import parents_may_have_changed, planned_steps
from gmonk.reversal.steps import Choice, UndoStep
from gmonk.reversal.table import MustStage, TableWork
from gmonk.reversal.writer import Violation, violations, write

SECOND_CHANCES = 8  # each costs a whole new plan


@dataclass
class RepairRules:
    """How a repair's rewind differs from an undo, since more follows in its transaction."""

    spared: set[int] = field(default_factory=set)  # the positions of changes that stay
    # Tables that its overrides will lock. Taken after a row that a writer waits for, such a lock would deadlock.
    locked: set[int] = field(default_factory=set)
    # Unless None, a row may go while others reference it. Each is noted here, by the position of its insert.
    orphans: dict[int, Violation] | None = None


@dataclass
class Decisions:
    obstacles: dict[int, Obstacle] = field(default_factory=dict)
    staying: set[int] = field(default_factory=set)
    effective: set[int] = field(default_factory=set)  # actions of which something is, or would be, undone
    incomplete: set[int] = field(default_factory=set)  # under --partial


class Segment:
    """`choice` gives a new copy of what is already decided. `untrusted` are the actions blocked from the start.

    `assumed` are the schema changes that a preview counts as undone.
    """

    def __init__(
        self,
        context: Context,
        tables: Mapping[int, TableWork],
        untrusted: dict[int, Obstacle],
        choice: Callable[[], Choice],
        orphans: dict[int, Violation] | None,
        assumed: Sequence[int] = (),
    ) -> None:
        self._assumed = assumed
        self._context, self.tables, self._untrusted = context, tables, untrusted
        self._given, self._orphans = choice, orphans
        self._lock = context.log is not None
        self._blamed: dict[int, Obstacle] = {}
        self._refused: dict[int, Obstacle] = {}
        self._left: dict[int, tuple[int, Obstacle]] = {}
        self._promoted: set[int] = set()
        self._choice = Choice()
        self._found: dict[int, Obstacle] = {}

    def decide(self, thorough: bool) -> Decisions:
        """Leave out what drifts, then what breaks a constraint, until what remains is consistent."""
        context = self._context
        context.request.report("Checking", 0, 0)
        self._settle(thorough)
        if self._lock and parents_may_have_changed(context.conn, context.catch_up):
            self._settle(thorough)
        return self._outcome()

    def held_by_constraints(self) -> dict[int, Obstacle]:
        """After `decide`, the actions that constraints hold back, unless something else has made one stay."""
        if self._choice.staying - self._given().staying - self._blamed.keys():
            return {}
        return self._blamed

    def _settle(self, thorough: bool) -> None:
        """Repeat the plan, each time leaving out the actions that break a constraint, until none does."""
        blame = 1
        while found := self._attempt(thorough):
            if not self._promote(found):
                self._blame(found, blame)
                self._promoted.clear()
                blame *= 2
        if 1 < len(self._blamed) <= SECOND_CHANCES:  # one of those blamed together may be enough
            for action in sorted(self._blamed, reverse=True):
                obstacle = self._blamed.pop(action)
                if self._attempt(thorough):
                    self._blamed[action] = obstacle
            self._attempt(thorough)

    def _attempt(self, thorough: bool) -> list[Violation]:
        choice = self._choice = self._given()
        choice.staying.update(self._refused, self._blamed, () if choice.partial else self._untrusted)
        choice.left |= self._left.keys()
        staying = set(choice.staying)
        self._found = {}
        fresh: set[int] | None = None
        while fresh is None or fresh:
            for table in self.tables.values():
                table.unwind(choice, fresh)
            fresh, staying = choice.staying - staying, set(choice.staying)
            if fresh:  # what first made an action stay may be hidden once others stay too
                self._found |= {a: obstacle for a, obstacle in self._obstacles().items() if a in fresh}
        refused = {a: why for table in self.tables.values() for a, why in table.refused() if a not in choice.staying}
        if refused:
            self._refused |= {action: Obstacle(Status.BLOCKED, why) for action, why in refused.items()}
            return self._attempt(thorough)
        for table in self.tables.values():
            table.restage(choice)
        conn = self._context.conn
        found = violations(conn, self._staged(), thorough, self._lock, planned_steps(conn, self.tables), self._assumed)
        return found if self._orphans is None else self._excuse_removals(found, self._orphans)

    def _excuse_removals(self, found: list[Violation], orphans: dict[int, Violation]) -> list[Violation]:
        """Move the violations of rows that go into `orphans`, as those can only be foreign keys. Returns the rest."""
        inserts: dict[tuple[int, int | None, int | None], int] = {}
        for relation, table in self.tables.items():
            own = [violation for violation in found if violation.relation == relation]
            bulk = table.history.at([v.pos for v in own if v.pos])
            inserts |= {(relation, change.pos, None): change.pos for change in bulk if change.kind == INSERT}
            gone = (v.row for v in own if v.row is not None and table.unwound[v.row].result is None)
            inserts |= {(relation, None, row): table.unwound[row].steps[-1].change.pos for row in gone}
        orphans |= {inserts[v[:3]]: v for v in found if v[:3] in inserts}
        return [violation for violation in found if violation[:3] not in inserts]

    def _obstacles(self) -> dict[int, Obstacle]:
        tables = self.tables.values()
        return obstacles_of((t.frame.layout, found) for t in tables for row in t.unwound for found in row.findings)

    def _staged(self) -> list[int]:
        return [
            r
            for r, table in self.tables.items()
            if table.stage and (table.planned or (table.bulk and not table.direct))
        ]

    def _promote(self, found: list[Violation]) -> bool:
        """Hand the bulk changes that break a constraint to the planner, which finds the action at fault. One for each
        action is enough.
        """
        wanted: dict[int, list[int]] = {}
        for violation in found:
            if violation.pos:
                action = self.tables[violation.relation].history.action_at(violation.pos) or 0
                if self._context.request.partial or action not in self._promoted:
                    self._promoted.add(action)
                    wanted.setdefault(violation.relation, []).append(violation.pos)
        for relation, positions in wanted.items():
            self.tables[relation].history.load_positions(positions)
            self.tables[relation].find_contested()
        return bool(wanted)

    def _blame(self, found: list[Violation], how_many: int) -> None:
        """Make the oldest undos of the offending cells stay. Undos go newest first, so those are the ones that went too
        far.
        """
        request = self._context.request
        for violation in found:
            if violation.row is None:
                continue
            table = self.tables[violation.relation]
            steps = [step for step in table.unwound[violation.row].steps if step.kind != NO_WRITE]
            suspects = [step for step in steps if _writes_any(step, violation.columns)] or steps
            status = Status.DRIFT if violation.is_key and not request.force else Status.BLOCKED
            for step in suspects[-how_many:]:
                columns = tuple(violation.columns) if len(violation.columns) < len(table.frame.layout.names) else ()
                obstacle = Obstacle(
                    status, (table.frame.layout, RowConflict(status, step.change, columns, None, violation.why))
                )
                action = step.change.action or 0
                if request.partial:
                    self._left[step.change.pos] = (action, obstacle)
                else:
                    self._blamed.setdefault(action, obstacle)

    def _outcome(self) -> Decisions:
        outcome = Decisions(staying=self._choice.staying)
        found = self._obstacles()
        outcome.obstacles = worst([*found.items(), *self._left.values()])
        for table in self.tables.values():
            outcome.effective |= {action for action, count in table.bulk.items() if count}
            outcome.effective |= {step.change.action or 0 for step in table.steps() if step.effective}
        force = self._context.request.force
        outcome.incomplete = {a for a, obstacle in found.items() if not force or obstacle.status is Status.BLOCKED}
        outcome.incomplete.update((action for action, _ in self._left.values()), self._untrusted)
        outcome.obstacles = self._found | outcome.obstacles | self._blamed | self._untrusted | self._refused
        outcome.effective -= outcome.staying
        return outcome

    def write(self, outcome: Decisions, deferred: bool) -> None:
        context = self._context
        assert context.log
        context.request.report("Writing", 0, 0)
        for table in self.tables.values():
            table.record(context.log, outcome.staying, outcome.effective, deferred)
        direct = {
            relation: table.write_direct for relation, table in self.tables.items() if table.direct and table.bulk
        }
        write(context, self._staged(), direct)
        # Only now are those rows locked, so only now can it be known that no later write is missing.
        if unsure := [relation for relation in direct if relation not in context.locks.exclusive]:
            last = context.catch_up()
            if any(self.tables[relation].history.extend(last) for relation in unsure):
                raise MustStage


def _writes_any(step: UndoStep, columns: list[int]) -> bool:
    if step.before is None or step.after is None or not columns:
        return True
    return any(step.before[index] != step.after[index] for index in columns)
