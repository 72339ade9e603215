"""Planning more contested rows than fit in memory. They wait in temporary tables, and are walked a page at a time.

Each row is first planned as the journal leaves it, before any lock is taken. What the plan would stage and log for it
is stored, with the facts that sum it up. SQL then finds the live rows. A row is walked again only if it is not as
expected, or if an action that it concerns has since been decided otherwise. One that is written meanwhile moves to
memory, where the journal is followed.
"""

import gc
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import chain
from typing import Generic, TypeVar

from gmonk.database import Connection
from gmonk.journal import actions
from gmonk.journal.history_copy import CopiedHistory
from gmonk.journal.images import Row
from gmonk.journal.row_history import RowHistory
from gmonk.journal.table_history import KeyQuery, TableHistory
from gmonk.reversal import conflict_tally, row_facts
from gmonk.reversal.conflict_tally import ConflictTally
from gmonk.reversal.conflicts import RowConflict
from gmonk.reversal.contested import ContestedRows
from gmonk.reversal.model import ConflictEntry, Overwrite
from gmonk.reversal.open_table import Opened
from gmonk.reversal.references import linked_steps, linked_subscripts
from gmonk.reversal.row_facts import Fact, Says
from gmonk.reversal.spill_tables import SpilledRow, SpillTables
from gmonk.reversal.staging import Stage, by_identity, staged_write
from gmonk.reversal.steps import Choice, UndoStep, overwrites
from gmonk.reversal.undo_log import entry_of, logged_fields
from gmonk.reversal.unwind import Unwinding, unwind
from gmonk.spool import Spool

UNPLANNED = 0  # the number of that fact, in SQL too
LARGE_ACTION = 10_000  # spilled rows, which take about a second to walk

T = TypeVar("T")


class LargeActionStays(Exception):
    """Its rows would have to be walked again, while they are locked."""


@dataclass(frozen=True)
class _Current(Generic[T]):
    """Of items that are each kept with a row's number, those of the current rows."""

    numbered: Iterable[tuple[int, T]]
    is_current: bytes | bytearray

    def __iter__(self) -> Iterator[T]:
        return (item for n, item in self.numbered if n < len(self.is_current) and self.is_current[n])


class Spill:
    def __init__(
        self, conn: Connection, history: TableHistory, opened: Opened, stage: Stage | None, logs: bool, lists: bool
    ) -> None:
        """`history` is that of the rows in memory. It `logs` for a write, and `lists` for `gmonk conflicts`."""
        self._conn, self._history, self._opened, self._stage, self._logs = conn, history, opened, stage, logs
        self._layout, self._codec = history.layout, history.journal.codec
        self.tables = SpillTables(conn, self._layout.relation)
        self._facts = [Fact(Says.UNPLANNED, 0)]
        self._numbers = {self._facts[UNPLANNED]: UNPLANNED}
        self._counts = Counter[int]()  # of rows, by fact
        self._samples: dict[int, RowConflict] = {}  # for each fact that says FINDS
        self._linked = linked_subscripts(conn, [self._layout.relation]).get(self._layout.relation)
        self._planned = 0  # the rows are numbered in the order in which they were planned
        self._is_found, self._is_locked = stage is None, False
        self._choice = Choice()
        self._is_current = bytearray(1)  # by number: the row has not since been planned again, or moved to memory
        self._conflicts: dict[int, Spool[tuple[int, ConflictEntry]]] | None = defaultdict(Spool) if lists else None
        self._overwrites: Spool[tuple[int, tuple[int, Overwrite]]] = Spool()

    def fill(self, keys: KeyQuery) -> None:
        """Take on the rows at these keys, none of which may be in memory."""
        self._counts[UNPLANNED] += self.tables.fill(self._history, keys)

    @property
    def overwrites(self) -> Iterable[tuple[int, Overwrite]]:
        return _Current(self._overwrites, self._is_current)

    def facts(self, says: Says) -> Iterator[tuple[Fact, int]]:
        """Each with the number of rows that have it."""
        return ((self._facts[n], rows) for n, rows in self._counts.items() if rows > 0 and self._facts[n].says is says)

    @property
    def is_planned(self) -> bool:
        return not self._counts[UNPLANNED]

    def large_actions(self) -> set[int]:
        rows = Counter[int]()
        for fact, count in self.facts(Says.ASSUMES):
            rows[fact.action] += count
        return {action for action, count in rows.items() if count >= LARGE_ACTION}

    def add_conflicts(self, tally: ConflictTally) -> None:
        for fact, _ in self.facts(Says.FINDS):
            tally.add_worst(self._layout, self._samples[self._numbers[fact]])
        for fact, rows in self.facts(Says.COUNTS):
            tally.add_count(fact.action, fact.detail, rows)
        is_current = bytes(self._is_current) if self._conflicts else b""
        for action, entries in (self._conflicts or {}).items():
            tally.add_entries(action, _Current(entries, is_current))

    def forget(self, keys: Collection[str]) -> list[tuple[str | None, str | None]]:
        """Drop the rows at these keys. Returns the ctid and the image of each one's live row."""
        taken = self.tables.take(keys)
        self._counts.subtract(Counter(fact for _, facts, _, _ in taken for fact in facts))
        for n, _, _, _ in taken:
            self._is_current[n] = False
        return [(tid, live) for _, _, tid, live in taken]

    def find(self) -> None:
        """Find the planned rows' live ones, locking them unless this is a preview."""
        if self._stage and not self._is_found:
            self._counts[UNPLANNED] += self._stage.find_spilled()
            self._is_found, self._is_locked = True, self._logs

    def plan(self, choice: Choice) -> bool:
        """Walk, once, each row that was not planned under this choice. Returns whether there were any."""
        if self._is_locked and not choice.walks_locked and choice.staying & self.large_actions():
            raise LargeActionStays
        if left := choice.left - self._choice.left:
            self._counts[UNPLANNED] += self.tables.mark(left, UNPLANNED)
        older = self._planned
        if self._outdated(choice):
            # The known conflicts go first. If they make an action stay, the other rows may be up to date after all.
            self._plan_page({sample.change.key for sample in self._samples.values()}, choice, older)
            for keys in self.tables.pages(outdated) if (outdated := self._outdated(choice)) else ():
                self._plan_page(keys, choice, older)
        self._choice = replace(
            choice, staying=set(choice.staying), conflicted=set(choice.conflicted), left=choice.left.copy()
        )
        return self._planned > older

    def _outdated(self, choice: Choice) -> list[int]:
        return [n for n, rows in self._counts.items() if rows > 0 and self._facts[n].is_outdated(choice)]

    def _plan_page(self, keys: Collection[str], choice: Choice, older: int) -> None:
        """Plan those of the keys' rows that are outdated, and not newer than the number `older`."""
        if not (keys := self.tables.among(keys, self._outdated(choice), older)):
            return
        history, rows = self._load(keys, choice)
        self._pair(rows, self.forget(history.keys))
        frame, claims = self._opened.frame, rows.claims()
        ranks = {each: (row, rank) for _, row, here in claims for rank, each in enumerate(here, 1)}
        walked = [(each, row_facts.assumptions(each, choice), unwind(each, frame, choice)) for each in rows.histories]
        overtaken = rows.shared_keys.note_takers(choice)  # by an action that has come to stay during these walks
        by_actions = actions.at_positions(self._conn, {pos for _, _, row in walked for pos in row.put_back})
        stored, entries, sampled = list[SpilledRow](), list[tuple[object, ...]](), set[int]()
        for each, facts, row in walked:
            self._planned += 1
            self._is_current.append(True)
            if row.findings:
                self._keep_lists(each, row)
            facts += [self._facts[UNPLANNED]] if each in overtaken else []
            facts += row_facts.outcomes(self._layout, row, self._opened.refusals)
            facts += (Fact(Says.PUT_BACK, action) for pos, action in row.put_back.items() if pos in by_actions)
            numbers = [*map(self._number, facts), *self._sample(row.findings, sampled)]
            stored.append(self._stored(each, row, numbers, *ranks.get(each, (None, None))))
            entries += map(self._log_entry, row.steps if self._logs else ())
        self.tables.store(stored, history.keys - {row.key for row in stored}, entries)
        self._counts.update(chain.from_iterable(row.facts for row in stored))

    def _keep_lists(self, history: RowHistory, row: Unwinding) -> None:
        self._overwrites.extend((self._planned, each) for each in overwrites(self._layout, row.steps))
        if self._conflicts is not None:
            for finding in conflict_tally.distinct(row.findings):
                entry = conflict_tally.listed(self._layout, history, finding)
                self._conflicts[finding.change.action or 0].extend([(self._planned, entry)])

    def _stored(
        self, history: RowHistory, row: Unwinding, facts: list[int], claimed: Row | None, rank: int | None
    ) -> SpilledRow:
        n, stage, live = self._planned, self._stage, history.live
        is_live = history.tid is not None if self._is_found else live is not None
        write = staged_write(self._codec, is_live, live, row.result) if row.steps else None
        steps = linked_steps(self._layout.relation, self.tables.place(n), row, self._linked) if self._linked else ()
        wanted = stage.wanted(claimed) if stage and claimed is not None else None
        image = self._codec.encode(live) if stage and live is not None else None
        return SpilledRow(history.changes[0].key, n, facts, wanted, rank, history.tid, image, write, list(steps))

    def _log_entry(self, step: UndoStep) -> tuple[object, ...]:
        is_idle = step.change.before == step.change.after
        return self._planned, step.change.action, is_idle, *logged_fields(self._codec, self._layout, entry_of(step))

    def _number(self, fact: Fact) -> int:
        number = self._numbers.get(fact)
        if number is None:
            number = self._numbers[fact] = len(self._facts)
            self._facts.append(fact)
        return number

    def _sample(self, findings: Iterable[RowConflict], sampled: set[int]) -> Iterator[int]:
        """Number the kinds of these conflicts. The first of each kind on a page stands for it from now on."""
        for finding in findings:
            number = self._number(Fact(Says.FINDS, finding.change.action or 0, (finding.status, finding.kind)))
            if number not in sampled:
                sampled.add(number)
                self._samples[number] = finding
            yield number

    def _load(self, keys: Collection[str], choice: Choice) -> tuple[TableHistory, ContestedRows]:
        gc.collect(0)  # the collector is off, and the last page's statements refer to each other
        history = CopiedHistory(self._conn, self._history)
        history.load(keys)
        rows = ContestedRows(history, self._opened, None)
        rows.group()
        rows.shared_keys.note_takers(choice)
        return history, rows

    def _pair(self, rows: ContestedRows, found: Iterable[tuple[str | None, str | None]]) -> None:
        if not self._is_found:
            rows.assume_as_journaled()
            return
        live = ((tid, image) for tid, image in found if tid and image is not None)
        rows.pair(by_identity(self._opened.frame, self._codec, live))

    def rows(self, places: Collection[int] | None = None) -> Iterator[tuple[int, RowHistory, Unwinding]]:
        """Walk the rows at these places again, or all of them, to see what the last plan made of them."""
        choice, seen = deepcopy(self._choice), bytearray(self._planned + 1)
        for keys in self.tables.pages_at(places):
            history, rows = self._load(keys, choice)
            stored = self.tables.read(history.keys)
            self._pair(rows, ((tid, live) for _, _, tid, live in stored))
            numbers: dict[str, list[int]] = {}
            for key, n, _, _ in reversed(stored):
                numbers.setdefault(key, []).append(n)
            for each in rows.histories:
                n = numbers[each.changes[0].key].pop()
                if not seen[n] and (places is None or self.tables.place(n) in places):
                    seen[n] = True
                    yield self.tables.place(n), each, unwind(each, self._opened.frame, choice)

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """Afterwards, forget what was planned. The caller rolls the tables back."""
        saved = self._counts.copy(), self._samples.copy(), self._choice, self._is_current.copy()
        yield
        self._counts, self._samples, self._choice, is_current = saved
        self._is_current = is_current.ljust(len(self._is_current), b"\0")
