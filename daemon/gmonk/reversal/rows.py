"""Undoing a stretch of row changes that no schema change interrupts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import psycopg
from psycopg.types.json import Jsonb

from gmonk.database import Connection, scalar
from gmonk.journal.history import Journal
from gmonk.reversal.conflicts import Finding, Obstacle, obstacles_of
from gmonk.reversal.freshness import Freshness
from gmonk.reversal.ledger import Ledger
from gmonk.reversal.locking import Contention, Locks
from gmonk.reversal.model import Report, Request, Status
from gmonk.reversal.references import parents_may_have_changed, planned_steps
from gmonk.reversal.table import MustStage, TableWork
from gmonk.reversal.unwind import Choice, Step

SECOND_CHANCES = 8  # each costs a whole new plan
VIOLATIONS = "SELECT * FROM gmonk.violations(%s::integer[], %s, %s, %s, gmonk.waived_rules(%s::bigint[]))"


class Violation(NamedTuple):
    relation: int
    ref: int
    columns: list[int]
    is_key: bool
    why: str


@dataclass
class Leeway:
    """How a repair's rewind differs from an undo, since more follows in its transaction."""

    spared: set[int] = field(default_factory=set)  # the positions of changes that stay
    # Tables that its overrides will lock. Taken after a row that a writer waits for, such a lock would deadlock.
    locked: set[int] = field(default_factory=set)
    # Unless None, a row may go while others reference it. Each is noted here, by the position of its insert.
    orphans: dict[int, Violation] | None = None


@dataclass(frozen=True)
class Context:
    conn: Connection
    journal: Journal
    request: Request
    catch_up: Callable[[], int]  # passes a barrier and returns the journal's last position, or ends the attempt
    ledger: Ledger | None  # None when nothing is to be written
    locks: Locks
    freshness: Freshness


@dataclass
class Outcome:
    obstacles: dict[int, Obstacle] = field(default_factory=dict)
    staying: set[int] = field(default_factory=set)
    effective: set[int] = field(default_factory=set)  # actions of which something is, or would be, undone
    incomplete: set[int] = field(default_factory=set)  # under --partial


# The last comes of waiting for a row that its writer moves to another partition.
CONTENDED = (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected, psycopg.errors.SerializationFailure)


def violations(
    conn: Connection,
    relations: list[int],
    thorough: bool,
    lock: bool,
    steps: Jsonb | None = None,
    assumed: Sequence[int] = (),
) -> list[Violation]:
    rows = conn.execute(VIOLATIONS, [relations, thorough, lock, steps, list(assumed)])
    return [Violation(*row) for row in rows]


def each(report: Report, what: str, relations: list[int], work: Callable[[int], object]) -> list[object]:
    """Work on each table in turn, showing the progress and noting on which one a lock is lost."""
    results = []
    for done, relation in enumerate(relations):
        report(what, done, len(relations))
        try:
            results.append(work(relation))
        except CONTENDED as error:
            raise Contention(relation) from error
    return results


class Stretch:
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
        self._lock = context.ledger is not None
        self._blamed: dict[int, Obstacle] = {}
        self._left: dict[int, tuple[int, Obstacle]] = {}
        self._promoted: set[int] = set()
        self._choice = Choice()
        self._found: dict[int, Obstacle] = {}

    def decide(self, thorough: bool) -> Outcome:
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
        blame = 1
        while found := self._attempt(thorough):
            if not self._promote(found):
                self._blame([violation for violation in found if violation.ref < 0], blame)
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
        choice.staying |= self._untrusted.keys() | self._blamed.keys()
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
            self._untrusted |= {action: Obstacle(Status.BLOCKED, why) for action, why in refused.items()}
            return self._attempt(thorough)
        for table in self.tables.values():
            table.restage(choice)
        conn = self._context.conn
        found = violations(conn, self._staged(), thorough, self._lock, planned_steps(conn, self.tables), self._assumed)
        return found if self._orphans is None else self._excuse_removals(found, self._orphans)

    def _excuse_removals(self, found: list[Violation], orphans: dict[int, Violation]) -> list[Violation]:
        """All that a row can break by going is a foreign key. Returns the other violations."""
        inserts: dict[tuple[int, int], int] = {}
        for relation, table in self.tables.items():
            refs = [violation.ref for violation in found if violation.relation == relation]
            quiet = table.history.at([ref for ref in refs if ref > 0])
            inserts |= {(relation, change.pos): change.pos for change in quiet if change.kind == "i"}
            gone = (ref for ref in refs if ref < 0 and table.unwound[-1 - ref].result is None)
            inserts |= {(relation, ref): table.unwound[-1 - ref].steps[-1].change.pos for ref in gone}
        orphans |= {inserts[v.relation, v.ref]: v for v in found if (v.relation, v.ref) in inserts}
        return [violation for violation in found if (violation.relation, violation.ref) not in inserts]

    def _obstacles(self) -> dict[int, Obstacle]:
        tables = self.tables.values()
        return obstacles_of((t.frame.layout, found) for t in tables for row in t.unwound for found in row.findings)

    def _staged(self) -> list[int]:
        return [
            r
            for r, table in self.tables.items()
            if table.stage and (table.planned or (table.quiet and not table.direct))
        ]

    def _promote(self, found: list[Violation]) -> bool:
        """Hand quiet changes at fault to the planner, which does the blaming. One for each action is enough."""
        wanted: dict[int, list[int]] = {}
        for violation in found:
            if violation.ref > 0:
                action = self.tables[violation.relation].history.action_at(violation.ref) or 0
                if self._context.request.partial or action not in self._promoted:
                    self._promoted.add(action)
                    wanted.setdefault(violation.relation, []).append(violation.ref)
        for relation, refs in wanted.items():
            self.tables[relation].history.load_positions(refs)
            self.tables[relation].seize_contested()
        return bool(wanted)

    def _blame(self, found: list[Violation], how_many: int) -> None:
        """Newest first means that the oldest undo of the offending cells is the one that went too far."""
        request = self._context.request
        drifted = self._obstacles() if request.partial else {}
        for violation in found:
            table = self.tables[violation.relation]
            steps = [step for step in table.unwound[-1 - violation.ref].steps if step.kind != "n"]
            suspects = [step for step in steps if _writes_any(step, violation.columns)] or steps
            status = Status.DRIFT if violation.is_key and not request.force else Status.BLOCKED
            for step in suspects[-how_many:]:
                columns = tuple(violation.columns) if len(violation.columns) < len(table.frame.layout.names) else ()
                obstacle = Obstacle(
                    status, (table.frame.layout, Finding(status, step.change, columns, None, violation.why))
                )
                action = step.change.action or 0
                if request.partial and (status is Status.DRIFT or action in drifted):
                    self._left[step.change.pos] = (action, obstacle._replace(status=Status.DRIFT))
                else:
                    self._blamed.setdefault(action, obstacle)

    def _outcome(self) -> Outcome:
        outcome = Outcome(staying=self._choice.staying)
        outcome.obstacles = dict(self._left.values()) | self._obstacles()
        for table in self.tables.values():
            outcome.effective |= {action for action, count in table.quiet.items() if count}
            outcome.effective |= {step.change.action or 0 for step in table.steps() if step.effective}
        if not self._context.request.force:
            outcome.incomplete = set(outcome.obstacles)
        outcome.incomplete |= {action for action, _ in self._left.values()}
        outcome.obstacles = self._found | outcome.obstacles | self._blamed | self._untrusted
        outcome.effective -= outcome.staying
        return outcome

    def write(self, outcome: Outcome, for_good: bool, deferred: bool) -> None:
        context = self._context
        assert context.ledger
        context.request.report("Writing", 0, 0)
        for table in self.tables.values():
            table.record(context.ledger, outcome.staying, outcome.effective, deferred)
        context.ledger.post()
        direct = [relation for relation, table in self.tables.items() if table.direct and table.quiet]
        each(context.request.report, "Writing", direct, lambda relation: self.tables[relation].write_direct())
        if staged := self._staged():
            context.conn.execute("SELECT gmonk.write_staged(%s::integer[], %s)", [staged, for_good])
        # Only now are those rows locked, so only now can it be known that no later write is missing.
        if unsure := [relation for relation in direct if relation not in context.locks.exclusive]:
            last = context.catch_up()
            if any(self.tables[relation].history.extend(last) for relation in unsure):
                raise MustStage


def table_name(conn: Connection, relation: int) -> str:
    query = "SELECT schema_name || '.' || table_name FROM gmonk.layout WHERE relation = %s ORDER BY id DESC LIMIT 1"
    name: str = scalar(conn, query, relation)
    return name


def _writes_any(step: Step, columns: list[int]) -> bool:
    if step.before is None or step.after is None or not columns:
        return True
    return any(step.before[index] != step.after[index] for index in columns)
