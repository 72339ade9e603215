"""Loading changes for the sweep. A table is loaded only once something could depend on an action through it."""

import dataclasses
import heapq
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from gmonk.graph.catalog import Catalog
from gmonk.graph.constraints import Evaluated, key_dependencies_of
from gmonk.graph.paging import Paging
from gmonk.graph.table import TableTaints
from gmonk.graph.uses import Uses
from gmonk.journal.actions import Action
from gmonk.journal.cancellation import standing_writes
from gmonk.journal.images import Row
from gmonk.journal.layouts import Layout
from gmonk.journal.reader import Change, Journal
from gmonk.journal.row_history import Frame, RowHistory, group
from gmonk.journal.spans import Span
from gmonk.journal.table_history import TableHistory

_PER_COLUMN = ("column_ids", "names", "type_oids", "types", "typmods", "declared")


class LoadedChange(NamedTuple):
    """A change that stands, with its row's history and its table."""

    pos: int
    change: Change
    history: RowHistory
    table: TableTaints


class Loader:
    def __init__(
        self, journal: Journal, catalog: Catalog, uses: Uses, actions: list[Action], last: int, paging: Paging
    ) -> None:
        self._journal, self._catalog, self._uses, self._actions, self.last = journal, catalog, uses, actions, last
        self.paging = paging
        self._ids = [action.id for action in actions]
        self.writers: dict[int, list[Action]] = defaultdict(list)
        for action in actions:
            for relation in () if action.undone else action.relations:
                self.writers[relation].append(action)
        self.tables: dict[int, TableTaints] = {}
        self.opened_at: dict[int, int] = {}
        self._histories: dict[int, TableHistory] = {}
        self._whole: dict[tuple[int, int], bool] = {}  # with whether only a page of it is loaded
        # By the action that holds their positions, and for a repair's replays and overrides, the one they stand in for.
        self._tagged: dict[tuple[int, int | None], list[LoadedChange]] = defaultdict(list)
        self._due: list[LoadedChange] = []
        self._passed = 0
        self.untagged: list[LoadedChange] = []

    def open(self, relation: int, first: int) -> TableTaints:
        """Load what actions wrote to the table from this position on, and whatever else was written to those rows."""
        if relation in self.tables:
            return self.tables[relation]
        timeline = self._catalog.timelines[relation]
        start = max(bisect_left(timeline, first, key=lambda named: named.pos) - 1, 0)
        known = self._journal.layouts(named.layout for named in timeline[start:])
        layouts = [known[named.layout] for named in timeline[start:]]
        frame = _frame(layouts)
        table = TableTaints(frame, list(key_dependencies_of(self._catalog, frame.layout)), self._uses.own)
        self.tables[relation], self.opened_at[relation] = table, first
        spans = [
            Span(a.id, a.last_pos, a.id)
            for a in self.writers[relation]
            if a.id >= first and not self.paging.is_bulky(a)
        ]
        history = self._histories[relation] = self.paging.unpacked.history(self._journal, frame.layout, spans, first)
        if any(layout.identity != layouts[-1].identity for layout in layouts):
            history.load_everything()
        elif spans:
            history.load_contested(all_selected=True)
        self._sort(relation, 0)
        return table

    def load_bulk(self, action: Action, relation: int, whole: bool) -> bool:
        """Load a bulky action's changes to a table: all if `whole`, else those to rows written again.

        Returns whether this sweep has only a page of them.
        """
        if (action.id, relation) in self._whole:
            return self._whole[action.id, relation]
        span, history = Span(action.id, action.last_pos, action.id), self._histories[relation]
        wanted = TableHistory(self._journal, history.layout, [span], action.id, self.last).contested(whole)
        page, is_part = self.paging.page(action, (relation, whole), *wanted)
        if whole:
            self._whole[action.id, relation] = is_part
        known = len(history.changes)
        history.load([key for (key,) in page])
        self._sort(relation, known)
        return is_part

    def untagged_at(self, relation: int, keys: Collection[str]) -> Iterator[LoadedChange]:
        """The untagged changes at those of these keys that are not loaded. They are not kept."""
        table, loaded = self.tables[relation], self._histories[relation]
        if not loaded.has_everything:
            history = self.paging.unpacked.history(self._journal, table.layout, [], loaded.first)
            history.load(set(keys) - loaded.keys)
            yield from (entry for entry, host in self._standing(table, history.in_order()) if host is None)

    def _standing(self, table: TableTaints, changes: list[Change]) -> Iterator[tuple[LoadedChange, int | None]]:
        """The standing ones among whole histories of rows, each with the action that holds its position."""
        self.learn(table, [row for change in changes for row in (change.before, change.after) if row])
        for history in group(changes, table.frame)[0]:
            for change in standing_writes(history):
                index = bisect_right(self._ids, change.pos) - 1
                is_tagged = index >= 0 and change.pos <= self._actions[index].last_pos
                yield LoadedChange(change.pos, change, history, table), self._ids[index] if is_tagged else None

    def _sort(self, relation: int, known: int) -> None:
        """File the newly loaded changes by action. Each load brings whole histories of rows, so the earlier ones do not
        matter.
        """
        changes = sorted(islice(self._histories[relation].changes.values(), known, None), key=lambda c: c.pos)
        for entry, host in self._standing(self.tables[relation], changes):
            if host is not None:
                self._tagged[host, entry.change.owner if entry.change.undoes is None else None].append(entry)
            else:
                self.untagged.append(entry)
                if entry.pos > self._passed:
                    heapq.heappush(self._due, entry)

    @staticmethod
    def learn(table: TableTaints, rows: list[Row]) -> None:
        for dependency in table.key_dependencies:
            if isinstance(dependency.of, Evaluated):
                dependency.of.learn(rows)

    def entries(self, host: Action, owner: int | None) -> list[LoadedChange]:
        """What is loaded of an action, oldest first."""
        entries = self._tagged.get((host.id, owner), [])
        entries.sort()
        return entries

    def untagged_before(self, pos: int) -> Iterator[LoadedChange]:
        self._passed = pos
        while self._due and self._due[0].pos < pos:
            yield heapq.heappop(self._due)


def _frame(layouts: list[Layout]) -> Frame:
    """The newest layout with the columns that were dropped on the way, and the newest key that they all have."""
    layout = layouts[-1]
    for older in reversed(layouts):
        if gone := [index for index, column in enumerate(older.column_ids) if column not in layout.column_ids]:
            longer = {f: getattr(layout, f) + tuple(getattr(older, f)[i] for i in gone) for f in _PER_COLUMN}
            layout = dataclasses.replace(layout, **longer)
    always = set(layout.column_ids).intersection(*(other.column_ids for other in layouts))
    keys = (other.identity for other in reversed(layouts) if other.key and always.issuperset(other.identity))
    key = next(keys, None)
    return Frame(layout, tuple(map(layout.column_ids.index, key or sorted(always))), keyed=key is not None)
