"""Deciding and writing the undo of a segment: the row changes between two schema changes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from gmonk.journal.position_set import PositionSet
from gmonk.kinds import INSERT
from gmonk.reversal.blame import at_fault
from gmonk.reversal.chains import add_following
from gmonk.reversal.conflict_tally import ConflictTally
from gmonk.reversal.conflicts import Obstacle, worst
from gmonk.reversal.context import Context
from gmonk.reversal.model import Status
from gmonk.reversal.references import parents_may_have_changed, planned_steps
from gmonk.reversal.steps import Choice
from gmonk.reversal.table import MustStage, TableWork, conflicts_in
from gmonk.reversal.writer import Violation, Violations, violations, write

SHORT_CHAIN = 3  # rounds of --partial, after which it is worth asking which rows need which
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
        self.ever_blamed: set[int] = set()  # with those that a second chance has cleared
        self._refused: dict[int, Obstacle] = {}
        self._left = PositionSet()  # under --partial, the planner's changes that break a constraint
        self._left_for = self._tally()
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
        outcome = self._outcome()
        for action, more in self._constraints_behind_drift().items():
            outcome.obstacles[action] = outcome.obstacles[action].counting([outcome.obstacles[action], more])
        return outcome

    def held_by_constraints(self) -> dict[int, Obstacle]:
        """After `decide`, the actions that constraints hold back, unless something else has made one stay."""
        if self._choice.staying - self._given().staying - self._blamed.keys():
            return {}
        return self._blamed

    def staying_so_far(self) -> dict[int, Obstacle]:
        """For when `decide` has been cut short."""
        known = self._outcome().obstacles
        return {action: known[action] for action in self._choice.staying - self._given().staying}

    def _settle(self, thorough: bool) -> None:
        """Repeat the plan, each time leaving out the actions that break a constraint, until none does."""
        blame = 1
        while found := self._attempt(thorough):
            if self._context.request.partial and blame >= 2**SHORT_CHAIN:
                add_following(self._context.conn, self.tables, found)
            if self._context.request.partial or not self._promote(found):
                self._blame(found, blame)
                self._promoted.clear()
                blame *= 2
        if 1 < len(self._blamed) <= SECOND_CHANCES:  # one of those blamed together may be enough
            for action in sorted(self._blamed, reverse=True):
                obstacle = self._blamed.pop(action)
                if self._attempt(thorough):
                    self._blamed[action] = obstacle
            self._attempt(thorough)

    def _attempt(self, thorough: bool) -> Violations:
        choice = self._choice = self._given()
        choice.staying.update(self._refused, self._blamed, () if choice.partial else self._untrusted)
        choice.left = self._left.copy()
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
        found = self._violations(choice, thorough, self._lock)
        return found if self._orphans is None else self._excuse_removals(found, self._orphans)

    def _violations(self, choice: Choice, thorough: bool, lock: bool) -> Violations:
        for table in self.tables.values():
            table.restage(choice)
        conn = self._context.conn
        steps = planned_steps(conn, {relation: table.contested.unwound for relation, table in self.tables.items()})
        spilled = [relation for relation, table in self.tables.items() if table.spill]
        return violations(conn, self._staged(), thorough, lock, steps, self._assumed, spilled)

    def _constraints_behind_drift(self) -> dict[int, Obstacle]:
        """The constraints that a drifted action's other rows would break. This only counts, and decides nothing."""
        drifted, tables = self._choice.conflicted, list(self.tables.values())
        if not drifted or self._choice.force or self._choice.partial or self._orphans is not None:
            return {}
        tables = [table for table in tables if table.may_break_constraints()]
        if not tables:
            return {}
        if any(table.direct and table.reinserts(drifted) for table in tables):
            raise MustStage
        forced = replace(self._given(), force=True, partial=True, staying=self._choice.staying - drifted)
        tally = self._tally()
        with self._context.conn.transaction(force_rollback=True), ExitStack() as restored:
            for table in self.tables.values():
                restored.enter_context(table.tentatively())
            for table in tables:
                table.unwind(forced, drifted)
            found = self._violations(forced, thorough=True, lock=False)
            for table, history, finding, others, _ in at_fault(self.tables, found, 1, force=False):
                if finding.change.action in drifted and all(f.change.action != finding.change.action for f in others):
                    tally.add_row(table.frame.layout, history, [finding])
        return tally.obstacles()

    def _tally(self) -> ConflictTally:
        return ConflictTally(self._context.request.lists_conflicts)

    def _excuse_removals(self, found: Violations, orphans: dict[int, Violation]) -> Violations:
        """Move the violations of rows that go into `orphans`, as those can only be foreign keys. Returns the rest."""
        inserts: dict[tuple[int, int | None, int | None], int] = {}
        for relation in found.relations:
            table = self.tables[relation]
            own = [violation for violation in found if violation.relation == relation]
            bulk = table.history.at([v.pos for v in own if v.pos])
            inserts |= {(relation, change.pos, None): change.pos for change in bulk if change.kind == INSERT}
            gone = (v.row for v in own if v.row is not None and table.contested.unwound[v.row].result is None)
            inserts |= {(relation, None, row): table.contested.unwound[row].steps[-1].change.pos for row in gone}
        orphans |= {inserts[v[:3]]: v for v in found if v[:3] in inserts}
        return found.only(lambda violation: violation[:3] not in inserts)

    def _obstacles(self) -> dict[int, Obstacle]:
        return conflicts_in(self.tables.values(), self._context.request.lists_conflicts)

    def _staged(self) -> list[int]:
        return [
            r
            for r, table in self.tables.items()
            if table.stage and (table.planned or (table.bulk and not table.direct))
        ]

    def _promote(self, found: Violations) -> bool:
        """Hand the bulk changes that break a constraint to the planner, which finds the action at fault. One for each
        action is enough.
        """
        wanted: dict[int, list[int]] = {}
        for violation in found:
            if violation.pos:
                action = self.tables[violation.relation].history.action_at(violation.pos) or 0
                if action not in self._promoted:
                    self._promoted.add(action)
                    wanted.setdefault(violation.relation, []).append(violation.pos)
        for relation, positions in wanted.items():
            self.tables[relation].history.load_positions(positions)
            self.tables[relation].find_contested()
        return bool(wanted)

    def _blame(self, found: Violations, how_many: int) -> None:
        """Make the changes at fault stay or, unless --partial, their actions."""
        request = self._context.request
        tally = self._left_for if request.partial else self._tally()
        blamed = set()
        bulk: dict[TableWork, PositionSet] = defaultdict(PositionSet)
        for table, history, finding, _, is_bulk in at_fault(self.tables, found, how_many, request.force):
            tally.add_row(table.frame.layout, history, [finding])
            if request.partial:
                (bulk[table] if is_bulk else self._left).add(finding.change.pos)
            elif not is_bulk:  # a bulk change is only counted
                blamed.add(finding.change.action)
        for table, positions in bulk.items():
            table.leave_bulk(positions)
        self._blamed |= {action: obstacle for action, obstacle in tally.obstacles().items() if action in blamed}
        self.ever_blamed.update(self._blamed)

    def _outcome(self) -> Decisions:
        outcome = Decisions(staying=self._choice.staying)
        found, left = self._obstacles(), self._left_for.obstacles()
        outcome.obstacles = worst([*found.items(), *left.items()])
        for table in self.tables.values():
            outcome.effective |= table.effective()
        force = self._context.request.force
        outcome.incomplete = {a for a, obstacle in found.items() if not force or obstacle.status is Status.BLOCKED}
        outcome.incomplete.update(left, self._untrusted)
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
            if any(self.tables[relation].extend(last) for relation in unsure):
                raise MustStage
