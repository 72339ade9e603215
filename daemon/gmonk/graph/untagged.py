"""Finding the untagged writes that are in the way of an excise. They are never undone as dependents."""

import gc
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain

from gmonk.database import Connection
from gmonk.graph.cells import SET
from gmonk.graph.key_dependencies import KeyDependency
from gmonk.graph.loading import LoadedChange, Loader
from gmonk.graph.model import EdgeReason, Kind, UntaggedWrite
from gmonk.graph.paging import pages_of
from gmonk.graph.schema import UnseenEvent
from gmonk.graph.table import TableTaints
from gmonk.graph.taint import Match
from gmonk.journal.actions import Action
from gmonk.journal.images import ABSENT, SEPARATOR
from gmonk.journal.position_set import PositionSet
from gmonk.journal.spans import literal

# The keys of changes that gained or lost one of some values, or any value, in a column.
# The innermost SELECT keeps the values hashed, however many they are.
CANDIDATES = f"""
SELECT DISTINCT c.key FROM gmonk.changes_between(%(relation)s::integer, %(first)s::bigint, %(last)s::bigint) c
JOIN (SELECT id, array_position(column_ids, %(column)s::integer) AS n FROM gmonk.layout
      WHERE relation = %(relation)s) l ON l.id = c.layout
WHERE NOT c.pos <@ %(tagged)s::int8multirange AND (
    %(column)s::integer IS NULL OR (kind <> 'u' OR split_part(after, '{SEPARATOR}', n) <> '{ABSENT}') AND (
        %(values)s::text[] IS NULL
        OR gmonk.value(split_part(CASE WHEN %(lost)s THEN before ELSE after END, '{SEPARATOR}', n))
           IN (SELECT unnest((SELECT %(values)s::text[])))))"""
WRITERS = "SELECT pos, committed_at, xid::bigint & 4294967295 FROM gmonk.changes_at(%s::bigint[])"


MOST_LISTED = 10_000
PAGE_KEYS = 5000
WORTH_INDEXING = 12  # passes of CANDIDATES over a table, which cost about as much as the index


class InTheWay:
    """The untagged writes that the sweeps have met. It counts them all, and keeps the oldest."""

    def __init__(self) -> None:
        self.count = 0
        self.unseen: dict[int, UntaggedWrite] = {}
        self.passes: Counter[Hashable] = Counter()  # of the search for a constraint's values
        self._met = PositionSet()
        self._kept: dict[int, tuple[Action, Kind, EdgeReason]] = {}

    def is_new(self, pos: int) -> bool:
        """Count the write at this position, unless it has been met before."""
        if pos in self._met:
            return False
        self._met.add(pos)
        self.count += 1
        return True

    def add(self, pos: int, match: Match) -> None:
        if self.is_new(pos):
            self._kept[pos] = match.taints[-1].action, match.kind, match.reason.with_key_only()
            if len(self._kept) > 2 * MOST_LISTED:
                self._kept = {pos: self._kept[pos] for pos in sorted(self._kept)[:MOST_LISTED]}

    def oldest(self, conn: Connection) -> list[UntaggedWrite]:
        writers = conn.execute(WRITERS, [literal(self._kept)]) if self._kept else ()
        found = [*self.unseen.values(), *(UntaggedWrite(*self._kept[pos], pos, at, xid) for pos, at, xid in writers)]
        return sorted(found, key=lambda write: write.pos)[:MOST_LISTED]


class UntaggedWrites:
    """One sweep's search for them."""

    def __init__(self, conn: Connection, loader: Loader, found: InTheWay) -> None:
        self._conn, self._loader, self._found = conn, loader, found

    def meet(self, entry: LoadedChange, matches: Iterable[Match]) -> None:
        """What a write chose or computed is in nobody's way, and neither is one that has already done the undoing."""
        for match in matches:
            if match.kind is not Kind.READ and match.taints and not _is_settled(entry, match):
                self._found.add(entry.pos, match)

    def meet_unseen(self, write: UnseenEvent, matches: Iterable[Match]) -> None:
        if (match := next(iter(matches), None)) and self._found.is_new(write.pos):
            source = match.taints[0].action
            self._found.unseen[write.pos] = UntaggedWrite(source, match.kind, match.reason, write.pos, write.at, None)

    def finish(self) -> None:
        """The sweep has met those on tainted rows. Now seek those that depend on a value or on a whole table."""
        others = (
            entry
            for relation, table in self._loader.tables.items()
            for keys in self._candidates(table)
            for entry in self._loader.unloaded_at(relation, keys, None)
        )
        for entry in chain(self._loader.untagged, others):
            pos, change, history, table = entry
            matches = list(table.wide_matches(change)) if history.last else []
            for dependency in table.key_dependencies:
                # It is in the way only as long as the row keeps what it gained, or stays without what it lost.
                if (match := dependency.match(change)) and (
                    dependency.of(history.last) == dependency.moves(change.before, change.after)[1]
                ) != dependency.notes_gain:
                    matches.append(match)
            self.meet(entry, (match._replace(taints=[m for m in match.taints if m.pos < pos]) for match in matches))

    def _candidates(self, table: TableTaints) -> Iterator[list[str]]:
        if table.wide and self._loader.paging.is_first:
            yield from self._keys(table, None, None)
            return
        across = table.across_rows
        for n, dependency in enumerate(table.key_dependencies):
            if dependency.sought and dependency in across:
                part = table.layout.relation, self._loader.opened_at[table.layout.relation], n
                self._found.passes[part] += 1
                # The server can compare only plain values, so a pass for any other reads all that the index would.
                if self._found.passes[part] > (WORTH_INDEXING if dependency.plain else 1):
                    yield from self._indexed_keys(table, n, part)
                    continue
                for place in range(len(dependency.columns)):
                    yield from self._keys(table, dependency, place, by_value=dependency.plain)

    def _indexed_keys(self, table: TableTaints, n: int, part: Hashable) -> Iterator[list[str]]:
        """A pass for each of many sweeps would be quadratic, so index the values that untagged writes look for."""
        index, dependency = self._loader.paging.probes, table.key_dependencies[n]
        if part not in index.parts:
            index.parts[part] = set()
            for place in range(len(dependency.columns)):
                for keys in self._keys(table, dependency, place):
                    blank = self._loader.untainted(table.layout.relation)
                    moves = blank.key_dependencies[n].moves
                    changes = (entry.change for entry in self._loader.standing_at(blank, keys, None))
                    index.add(((part, moves(change.before, change.after)[1]), change.key) for change in changes)
                    gc.collect()  # rows and statements refer to each other
        return index.keys(((part, value) for value in dependency.sought), PAGE_KEYS)

    def _keys(
        self, table: TableTaints, dependency: KeyDependency | None, place: int | None, by_value: bool = False
    ) -> Iterator[list[str]]:
        relation = table.layout.relation
        params: dict[str, object] = {"relation": relation, "first": self._loader.opened_at[relation]}
        params |= {"last": self._loader.last, "column": None, "values": None, "lost": False}
        params["tagged"] = self._loader.paging.bulky_positions
        if dependency and place is not None:
            params |= {"column": table.layout.column_ids[dependency.columns[place]], "lost": dependency.notes_gain}
            params["values"] = list({value[place] for value in dependency.sought}) if by_value else None
        return ([key for (key,) in page] for page, _ in pages_of(self._conn, CANDIDATES, params, PAGE_KEYS))


def _is_settled(entry: LoadedChange, match: Match) -> bool:
    """Whether the row ends up as the undo would leave it."""
    last, row = entry.history.last, entry.table.rows.get(entry.history)
    if row is None or row is not match.taints[-1].row or match.kind is Kind.UNIQUE:
        return False
    if row.whole and row.whole.before is None:
        return last is None
    cell = row.cells.get(match.taints[-1].column)
    return bool(cell and last and cell.code == SET and last[match.taints[-1].column] == cell.original)
