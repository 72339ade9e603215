"""Planning one table's undo: its bulk changes stay in SQL, and its contested rows are walked in Python.

Contested rows are kept in memory while the budget lasts. Beyond it they go to the spill.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from copy import copy
from itertools import count, islice

from gmonk.database import Connection
from gmonk.journal import actions
from gmonk.journal.images import Row
from gmonk.journal.position_set import PositionSet
from gmonk.journal.reader import Budget, Journal
from gmonk.journal.row_history import RowHistory
from gmonk.journal.spans import Span, without
from gmonk.journal.table_history import KeyQuery, TableHistory
from gmonk.kinds import DELETE, INSERT, NO_WRITE, UNDECIDED, UPDATE
from gmonk.reversal import spill_tables
from gmonk.reversal.bulk import BulkChanges
from gmonk.reversal.conflict_tally import ConflictTally
from gmonk.reversal.conflicts import Obstacle
from gmonk.reversal.contested import ContestedRows
from gmonk.reversal.model import Overwrite, RowWrite
from gmonk.reversal.open_table import Opened
from gmonk.reversal.refusals import refused
from gmonk.reversal.row_facts import Fact, Says
from gmonk.reversal.spill import Spill
from gmonk.reversal.staging import Live, Stage, row_write
from gmonk.reversal.steps import Choice, UndoStep, overwrites
from gmonk.reversal.undo_log import UndoLog, entry_of
from gmonk.reversal.unwind import Unwinding

MANY_UNDECIDED = 1000  # bulk changes that only the planner can judge. More are not handed to it one by one.


class MustStage(Exception):
    """Writing straight from the journal has turned out not to be safe."""


class TableWork:
    def __init__(
        self, conn: Connection, journal: Journal, opened: Opened, spans: list[Span], lock: bool, last: int
    ) -> None:
        self.frame = frame = opened.frame
        self.stage = Stage(conn, journal.codec, frame, opened.stage, lock) if opened.stage else None
        self.history = TableHistory(journal, frame.layout, spans, spans[0].first, last)
        self.spans = spans
        self.contested = ContestedRows(self.history, opened, None if lock else last)
        self.spill: Spill | None = None
        self.bulk: dict[int, int] = {}  # how many rows each action's bulk changes write
        self.planned = 0
        self.direct = False
        self._bulk = BulkChanges(conn, frame.layout.relation)
        self._conn, self._opened, self._lock = conn, opened, lock
        self._has_bulk = frame.keyed and opened.uniform and opened.same_keys and not frame.unseen and not frame.virtual
        self._removed: set[int] = set()
        self._live: dict[Hashable, list[Live]] = {}
        self._unspilled: set[str] = set()

    def load(self, after_own_writes: bool, budget: Budget | None, lists_conflicts: bool) -> None:
        """Read the history. Nothing is locked yet, so that locks are held for less. With no budget, nothing spills."""
        history = self.history
        if after_own_writes:
            history.include_pending()
        if not self._opened.same_keys:
            history.load_everything()
        elif (keys := self._contested_keys(after_own_writes)) is None:
            return
        elif budget is None:
            history.load(keys.keys(self._conn))
        elif not history.load_within(keys, self._conn, budget):
            self.spill = Spill(self._conn, history, self._opened, self.stage, self._lock, lists_conflicts)
            self.spill.fill(keys)
            if self._has_bulk:
                self._bulk.leave_out_spilled(self.spans)

    def _contested_keys(self, after_own_writes: bool) -> KeyQuery | None:
        bulk, history = self._bulk, self.history
        if not self._has_bulk or after_own_writes:
            return history.contested(all_selected=not self._has_bulk)
        bulk.select(self.spans)
        counts = bulk.counts
        if counts[UNDECIDED] + bulk.writing_hidden(self.frame.layout) > MANY_UNDECIDED:
            return history.contested(all_selected=True)
        if counts.total() > history.last - history.first and set(counts) in ({INSERT}, {DELETE}):
            return None  # nothing else has happened, and no key comes or goes twice running
        plain = not (self.frame.rewritten or {"lock", "stamp", "hidden"} & set(self.frame.layout.declared))
        return (bulk.compose(history, self.spans) if plain else None) or history.contested(all_selected=False)

    def extend(self, last: int) -> bool:
        """Take in what has been journaled since. Returns whether any of it matters."""
        return self.history.extend(last, self.spill.tables.holds) if self.spill else self.history.extend(last)

    def plan_ahead(self, choice: Choice) -> None:
        """Unwind each row as the journal leaves it. Under the locks, that is repeated only for those that differ."""
        self._group()
        self.contested.assume_as_journaled()
        self.contested.unwind(choice, None)
        while self.spill and self.spill.plan(choice):
            pass

    def _group(self) -> None:
        if self.spill and (moved := self.history.keys - self._unspilled):
            self.spill.forget(moved)
            self._unspilled |= moved
        self.contested.group()

    def find_bulk(self, may_skip: bool) -> None:
        """Stage the bulk changes. With `may_skip`, the write itself may lock and compare their rows instead."""
        if self._has_bulk and self.stage:
            self._select_bulk()
            self.direct = may_skip and self._is_apart() and not self._bulk.needs_staging()
            if self.bulk and not self.direct and (surprising := self.stage.add_bulk(self._bulk.spans)):
                self.history.load_positions(surprising)

    def _select_bulk(self) -> None:
        self._removed = set(self.history.changes)
        self._bulk.select(without(self.spans, sorted(self._removed)))
        self.bulk = self._bulk.by_action()

    def leave_bulk(self, positions: PositionSet) -> None:
        """These staged bulk changes stay."""
        assert self.stage
        self.stage.remove_bulk(positions)
        self._bulk.leave_out_positions(positions)
        self._select_bulk()

    def _is_apart(self) -> bool:
        """Whether the checks of the contested rows come out the same without the bulk ones."""
        return not (self.history.changes or self.spill) or self._bulk.counts.keys() <= {UPDATE, NO_WRITE}

    def find_contested(self) -> bool:
        """Group the loaded changes by row, and find each live row. Returns whether any had to be looked up."""
        if self.stage and self.bulk and (promoted := self.history.changes.keys() - self._removed):
            self.stage.remove_bulk(promoted)
            self._select_bulk()
            if self.direct and not self._is_apart():
                raise MustStage
        self._group()
        if self.spill:
            self.spill.find()
        wanted: dict[Hashable, Row] = {
            key: row
            for key, row, here in self.contested.claims()
            if key not in self._live or (self._lock and not self._live[key] and here[0].last is not None)
        }
        if self.stage and wanted:
            found = self.stage.look_up(wanted.values())
            self._live |= {key: found.get(key, []) for key in wanted}
        self.contested.pair(self._live)
        return bool(wanted)

    def unwind(self, choice: Choice, actions: Collection[int] | None) -> None:
        """Walk every row's history or, given `actions`, only those that these touch."""
        self.contested.unwind(choice, actions)
        if self.spill:
            self.spill.plan(choice)

    def restage(self, choice: Choice) -> None:
        if self.stage:
            self.stage.switch_off(choice.staying & self.bulk.keys())
            self.planned = self.stage.replace_planned(
                (place, history.tid, history.live, row.result) for place, history, row in self._in_memory() if row.steps
            )
            self.planned += self.stage.add_planned(spill_tables.WRITES) if self.spill else 0

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """Afterwards, forget what was unwound and staged. The caller rolls the temporary tables back."""
        saved = self.contested.unwound.copy(), self.planned, copy(self.stage)
        with self.spill.tentatively() if self.spill else nullcontext():
            yield
        self.contested.unwound, self.planned, self.stage = saved

    def may_break_constraints(self) -> bool:
        """Whether a forced undo might. To rule that out is far quicker than to walk spilled rows once more."""
        if not (self.spill and self._has_bulk) or self.history.changes:
            return True
        every = BulkChanges(self._conn, self.frame.layout.relation)
        every.select(self.spans)
        return any(fact.detail.column is None for fact in self._spilled(Says.COUNTS)) or not every.is_unconstrained()

    def reinserts(self, actions: Collection[int]) -> bool:
        """Whether the undo of these actions' bulk changes would insert rows."""
        return any(tally.kind == INSERT and tally.action in actions for tally in self._bulk.tallies)

    def _in_memory(self) -> Iterator[tuple[int, RowHistory, Unwinding]]:
        return zip(count(), self.contested.histories, self.contested.unwound, strict=False)

    def rows(self, places: Collection[int] | None = None) -> Iterator[tuple[int, RowHistory, Unwinding]]:
        """The contested rows at these places in the stage, or all of them. Spilled ones have to be walked again."""
        yield from (each for each in self._in_memory() if places is None or each[0] in places)
        spilled = None if places is None else {place for place in places if place >= spill_tables.FIRST_PLACE}
        if self.spill and spilled != set():
            yield from self.spill.rows(spilled)

    def overwrites(self) -> Iterator[tuple[int, Overwrite]]:
        """What --force would destroy, each with its action."""
        yield from overwrites(self.frame.layout, self._steps_in_memory())
        yield from self.spill.overwrites if self.spill else ()

    def _steps_in_memory(self) -> list[UndoStep]:
        return [step for row in self.contested.unwound for step in row.steps]

    def _spilled(self, says: Says) -> list[Fact]:
        return [fact for fact, _ in self.spill.facts(says)] if self.spill else []

    def add_conflicts(self, tally: ConflictTally) -> None:
        for _, history, row in self._in_memory():
            if row.findings:
                tally.add_row(self.frame.layout, history, row.findings)
        if self.spill:
            self.spill.add_conflicts(tally)

    def effective(self) -> set[int]:
        """The actions of which something is undone here."""
        found = {action for action, rows in self.bulk.items() if rows}
        found.update(step.change.action or 0 for step in self._steps_in_memory() if step.effective)
        return found.union(fact.action for fact in self._spilled(Says.UNDOES))

    def refused(self) -> Iterator[tuple[int, str]]:
        """The actions whose undo needs rights that gmonk lacks, each with the reason."""
        if refusals := self._opened.refusals:
            yield from refused(refusals, self._bulk.tallies if self.bulk else (), self._steps_in_memory())
            yield from ((fact.action, fact.detail) for fact in self._spilled(Says.REFUSES))

    def writes(self, staying: set[int], most: int) -> tuple[int, Iterable[RowWrite]]:
        """How many rows would be written, and some of them. None are known where a schema change comes first."""
        if self.stage:
            return self.planned + sum(n for a, n in self.bulk.items() if a not in staying), self.stage.writes(most)
        rows = self.journaled_writes() if self._opened.hidden else iter(())
        some = [row_write(self.frame.layout, *row) for row in islice(rows, most)]
        return len(some) + sum(1 for _ in rows), some

    def journaled_writes(self) -> Iterator[tuple[Row | None, Row | None]]:
        """Each row as it is and as it would be. Where a preview cannot read the live rows, the journal gives them."""
        return ((each.live, row.result) for _, each, row in self.rows() if row.steps and each.live != row.result)

    def record(self, log: UndoLog, staying: set[int], effective: set[int], deferred: bool) -> None:
        """An action that is all noop is not marked undone, unless it never changed anything.

        But where another action put a part back, undoing that one must not bring the part back a second time.
        """
        self._bulk.leave_out(staying)
        log.add_bulk(self._bulk, deferred)
        put_back = [pair for unwound in self.contested.unwound for pair in unwound.put_back.items()]
        by_actions = actions.at_positions(self._conn, {pos for pos, _ in put_back})
        marked = effective | {action for pos, action in put_back if pos in by_actions}
        marked.update(fact.action for fact in self._spilled(Says.PUT_BACK))
        if self.spill:
            log.add_spilled(self.frame.layout, spill_tables.TO_LOG, marked)
        steps = [s for s in self._steps_in_memory() if s.change.action in marked or s.change.before == s.change.after]
        if steps:
            steps.sort(key=lambda step: -step.change.pos)
            log.add(self.frame.layout, map(entry_of, steps))

    def write_direct(self) -> None:
        if not self._bulk.write():
            raise MustStage


def conflicts_in(tables: Iterable[TableWork], lists: bool) -> dict[int, Obstacle]:
    """By action, those that the last walks have found."""
    tally = ConflictTally(lists)
    for table in tables:
        table.add_conflicts(tally)
    return tally.obstacles()


def size(spans: Iterable[Span]) -> int:
    """The most changes that these spans can hold."""
    return sum(span.last - span.first + 1 for span in spans)
