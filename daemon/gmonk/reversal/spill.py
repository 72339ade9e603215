"""Planning more contested rows than fit in memory. They wait in temporary tables, and are walked a page at a time.

Each row is first planned as the journal leaves it, before any lock is taken. What the plan would stage and log for it
is stored, with the facts that sum it up. SQL then finds the live rows. A row is walked again only if it is not as
expected, or if an action that it concerns has since been decided otherwise. One that is written meanwhile moves to
memory, where the journal is followed.
"""

import gc
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace

from gmonk.database import Connection
from gmonk.journal import actions
from gmonk.journal.history_copy import CopiedHistory
from gmonk.journal.images import Row
from gmonk.journal.row_history import RowHistory
from gmonk.journal.table_history import KeyQuery, TableHistory
from gmonk.reversal import row_facts
from gmonk.reversal.conflict_tally import ConflictTally
from gmonk.reversal.conflicts import RowConflict
from gmonk.reversal.contested import ContestedRows
from gmonk.reversal.open_table import Opened
from gmonk.reversal.references import linked_steps, linked_subscripts
from gmonk.reversal.row_facts import Fact, Says
from gmonk.reversal.spill_tables import SpilledRow, SpillTables
from gmonk.reversal.staging import Live, Stage, staged_write
from gmonk.reversal.steps import Choice, UndoStep
from gmonk.reversal.undo_log import entry_of, logged_fields
from gmonk.reversal.unwind import Unwinding, unwind

UNPLANNED = 0  # the number of that fact, in SQL too


class Spill:
    def __init__(
        self, conn: Connection, history: TableHistory, opened: Opened, stage: Stage | None, logs: bool, keys: KeyQuery
    ) -> None:
        """`history` is that of the rows in memory, which must hold none of the `keys`."""
        self._conn, self._history, self._opened, self._stage, self._logs = conn, history, opened, stage, logs
        self._layout, self._codec = history.layout, history.journal.codec
        self.tables = SpillTables(conn, self._layout.relation)
        self._facts = [Fact(Says.UNPLANNED, 0)]
        self._numbers = {self._facts[UNPLANNED]: UNPLANNED}
        self._counts = Counter({UNPLANNED: self.tables.fill(history, keys)})  # of rows, by fact
        self._samples: dict[int, RowConflict] = {}  # for each fact that says FINDS
        self._linked = linked_subscripts(conn, [self._layout.relation]).get(self._layout.relation)
        self._planned = 0  # the rows are numbered in the order in which they were planned
        self._is_found = stage is None
        self._choice = Choice()

    def facts(self, says: Says) -> Iterator[tuple[Fact, int]]:
        """Each with the number of rows that have it."""
        return ((self._facts[n], rows) for n, rows in self._counts.items() if rows > 0 and self._facts[n].says is says)

    @property
    def is_planned(self) -> bool:
        return not self._counts[UNPLANNED]

    def add_conflicts(self, tally: ConflictTally) -> None:
        for fact, _ in self.facts(Says.FINDS):
            tally.add_worst(self._layout, self._samples[self._numbers[fact]])
        for fact, rows in self.facts(Says.COUNTS):
            tally.add_count(fact.action, fact.detail, rows)

    def forget(self, keys: Collection[str]) -> None:
        """The rows at these keys have moved to memory."""
        for facts, _, _ in self.tables.take(keys):
            self._counts.subtract(facts)

    def find(self) -> None:
        """Find the planned rows' live ones, locking them unless this is a preview."""
        if self._stage and not self._is_found:
            self._counts[UNPLANNED] += self._stage.find_spilled()
            self._is_found = True

    def plan(self, choice: Choice) -> bool:
        """Walk, once, each row that was not planned under this choice. Returns whether there were any."""
        if left := choice.left - self._choice.left:
            self._counts[UNPLANNED] += self.tables.mark(left, UNPLANNED)
        older = self._planned
        if outdated := self._outdated(choice):
            # The known conflicts go first. If they make an action stay, the other rows may be up to date after all.
            self._plan_page({sample.change.key for sample in self._samples.values()}, choice, older)
            for keys in self.tables.pages(outdated) if self._outdated(choice) else ():
                self._plan_page(keys, choice, older)
        self._choice = replace(
            choice, staying=set(choice.staying), conflicted=set(choice.conflicted), left=set(choice.left)
        )
        return self._planned > older

    def _outdated(self, choice: Choice) -> list[int]:
        return [n for n, rows in self._counts.items() if rows > 0 and self._facts[n].is_outdated(choice)]

    def _plan_page(self, keys: Collection[str], choice: Choice, older: int) -> None:
        """Plan those of the keys' rows that are outdated, and not newer than the number `older`."""
        if not (keys := self.tables.among(keys, self._outdated(choice), older)):
            return
        history, rows = self._load(keys)
        taken = self.tables.take(history.keys)
        self._counts.subtract(n for facts, _, _ in taken for n in facts)
        self._pair(rows, ((tid, live) for _, tid, live in taken))
        frame, claims = self._opened.frame, rows.claims()
        ranks = {each: (row, rank) for _, row, here in claims for rank, each in enumerate(here, 1)}
        walked = [(each, row_facts.assumptions(each, choice), unwind(each, frame, choice)) for each in rows.histories]
        by_actions = actions.at_positions(self._conn, {pos for _, _, row in walked for pos in row.put_back})
        stored, entries, sampled = list[SpilledRow](), list[tuple[object, ...]](), set[int]()
        for each, facts, row in walked:
            self._planned += 1
            facts += row_facts.outcomes(self._layout, row, self._opened.refusals)
            facts += (Fact(Says.PUT_BACK, action) for pos, action in row.put_back.items() if pos in by_actions)
            numbers = [*map(self._number, facts), *self._sample(row.findings, sampled)]
            self._counts.update(numbers)
            stored.append(self._stored(each, row, numbers, *ranks.get(each, (None, None))))
            entries += map(self._log_entry, row.steps if self._logs else ())
        self.tables.store(stored, history.keys - {row.key for row in stored}, entries)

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

    def _load(self, keys: Collection[str]) -> tuple[TableHistory, ContestedRows]:
        gc.collect(0)  # the collector is off, and the last page's statements refer to each other
        history = CopiedHistory(self._conn, self._history)
        history.load(keys)
        rows = ContestedRows(history, self._opened, None)
        rows.group()
        return history, rows

    def _pair(self, rows: ContestedRows, found: Iterable[tuple[str | None, str | None]]) -> None:
        if not self._is_found:
            rows.assume_as_journaled()
            return
        live: dict[Hashable, list[Live]] = {}
        identify = self._opened.frame.identify
        for tid, image in found:
            if tid and image is not None:
                row = self._codec.decode(image)
                live.setdefault(identify(row), []).append((tid, row))
        rows.pair(live)

    def rows(self, places: Collection[int] | None = None) -> Iterator[tuple[int, RowHistory, Unwinding]]:
        """Walk the rows at these places again, or all of them, to see what the last plan made of them."""
        choice, seen = deepcopy(self._choice), bytearray(self._planned + 1)
        for keys in self.tables.pages_at(places):
            history, rows = self._load(keys)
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
        saved = self._counts.copy(), self._samples.copy(), self._choice
        yield
        self._counts, self._samples, self._choice = saved
