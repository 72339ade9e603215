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
from gmonk.graph.paging import Paging, pages_of
from gmonk.graph.table import TableTaints
from gmonk.graph.uses import Uses
from gmonk.journal.actions import Action
from gmonk.journal.cancellation import standing_writes
from gmonk.journal.images import Row
from gmonk.journal.layouts import Layout
from gmonk.journal.reader import Change, Journal
from gmonk.journal.row_history import Frame, RowHistory, group
from gmonk.journal.spans import Span
from gmonk.journal.table_history import KeyQuery, TableHistory

_PER_COLUMN = ("column_ids", "names", "type_oids", "types", "typmods", "declared")


class LoadedChange(NamedTuple):
    """A change that stands, with its row's history and its table."""

    pos: int
    change: Change
    history: RowHistory
    table: TableTaints

    @property
    def owner(self) -> int | None:
        """For a repair's replay or override, the action that it stands in for."""
        return self.change.owner if self.change.undoes is None else None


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
        table = self._table(frame)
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

    def _table(self, frame: Frame) -> TableTaints:
        return TableTaints(frame, list(key_dependencies_of(self._catalog, frame.layout)), self._uses.own)

    def untainted(self, relation: int) -> TableTaints:
        """A blank copy of an open table, for reading rows that are to leave nothing behind in it."""
        return self._table(self.tables[relation].frame)

    def load_bulk(self, action: Action, relation: int, whole: bool) -> bool:
        """Load a bulky action's changes to a table: all if `whole`, else those to rows written again.

        Returns whether this sweep has only a page of them.
        """
        if (action.id, relation) in self._whole:
            return self._whole[action.id, relation]
        page, is_part = self.paging.page(action, (relation, whole), *self._keys(action, relation, whole))
        if whole:
            self._whole[action.id, relation] = is_part
        self.load_keys(relation, [key for (key,) in page])
        return is_part

    def _keys(self, action: Action, relation: int, whole: bool) -> KeyQuery:
        spans = [Span(action.id, action.last_pos, action.id)]
        return TableHistory(self._journal, self.tables[relation].layout, spans, action.id, self.last).contested(whole)

    def keys_of(self, action: Action, relation: int) -> Iterator[list[str]]:
        """All that an action wrote in an open table, a page at a time."""
        pages = pages_of(self._journal.conn, *self._keys(action, relation, whole=True), self.paging.size(action))
        return ([key for (key,) in page] for page, _ in pages)

    def load_keys(self, relation: int, keys: Collection[str]) -> None:
        known = len(self._histories[relation].changes)
        self._histories[relation].load(keys)
        self._sort(relation, known)

    def unloaded_at(self, relation: int, keys: Collection[str], host: int | None) -> Iterator[LoadedChange]:
        """Like `standing_at`, for those of the keys that are not loaded."""
        loaded = self._histories[relation]
        if not loaded.has_everything and (wanted := set(keys) - loaded.keys):
            yield from self.standing_at(self.tables[relation], wanted, host)

    def standing_at(self, table: TableTaints, keys: Collection[str], host: int | None) -> Iterator[LoadedChange]:
        """One action's changes to the rows at these keys or, with no `host`, the untagged ones. They are not kept."""
        first = self.opened_at[table.layout.relation]
        history = self.paging.unpacked.history(self._journal.emptied(), table.layout, [], first)
        history.load(keys)
        return (entry for entry, own in self._standing(table, history.in_order()) if own == host)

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
                self._tagged[host, entry.owner].append(entry)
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

    def entries_of(self, host: Action) -> list[LoadedChange]:
        """The same for all owners, in no order."""
        return [entry for (own, _), entries in self._tagged.items() if own == host.id for entry in entries]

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
