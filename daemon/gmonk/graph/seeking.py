"""Finding the changes of a paged action that may depend, across rows, on this sweep's page of another.

Trying each page against each would be quadratic. So the later action is read once, to index the values that its changes
look for, and each sweep looks up only those that its own taints hold.
"""

import gc
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from gmonk.graph.catalog import Catalog
from gmonk.graph.loading import LoadedChange, Loader
from gmonk.graph.table import TableTaints
from gmonk.graph.uses import Lookup, Uses
from gmonk.graph.values import value_of
from gmonk.journal.actions import Action
from gmonk.journal.reader import Journal

CANDIDATES_AT_ONCE = 1000  # keys. The first few nearly always settle the matter.


class Part(NamedTuple):
    """What is indexed together: an action's changes to one table, as they meet one constraint or read one table."""

    action: int
    relation: int
    dependency: int | None  # its place among the table's
    read: tuple[int, int] | None = None  # a table, and the position from which the sweep has its columns


class Seeker:
    def __init__(self, journal: Journal, catalog: Catalog, loader: Loader) -> None:
        self._journal, self._catalog, self._loader, self._index = journal, catalog, loader, loader.paging.probes

    def has_indexed(self, host: Action) -> bool:
        return any(isinstance(part, Part) and part.action == host.id for part in self._index.parts)

    def candidates(self, host: Action, relation: int, reads: bool) -> Iterator[Iterator[list[LoadedChange]]]:
        """For each constraint and each kind of read, pages of the action's changes that this sweep has not loaded."""
        tables, table = self._loader.tables, self._loader.tables[relation]
        across = table.across_rows
        parts = [Part(host.id, relation, n) for n, d in enumerate(table.key_dependencies) if d.sought and d in across]
        tainted = [other for other in tables if reads and tables[other].read_index.taints]
        parts += [Part(host.id, relation, None, (other, self._loader.opened_at[other])) for other in tainted]
        if missing := [part for part in parts if part not in self._index.parts]:
            self._fill(host, relation, missing)
        for part in parts:
            for lookup in self._index.parts[part]:
                if isinstance(lookup, Lookup):
                    yield self._readers(host, part, lookup)
                elif part.dependency is not None:
                    values = table.key_dependencies[part.dependency].sought
                    yield self._changes(host, relation, [(part, None, value) for value in values])

    def _readers(self, host: Action, part: Part, lookup: Lookup) -> Iterator[list[LoadedChange]]:
        """Where the action itself moves a tainted row to or from a value, the order of its changes matters. So those
        that read that value are loaded into the sweep.
        """
        table = self._loader.tables[lookup.relation]
        of, moving = value_of(table.layout, lookup.pins), set()
        for _, change, history, _ in self._loader.entries_of(host) if lookup.pins else ():
            if history in table.rows and of(change.before) != of(change.after):
                moving |= {of(change.before), of(change.after)}
        for keys in self._index.keys(((part, lookup, value) for value in moving), self._loader.paging.size(host)):
            self._loader.load_keys(part.relation, keys)
        values = table.read_index.values(lookup.pins, lookup.columns)
        return self._changes(host, part.relation, [(part, lookup, value) for value in values if value not in moving])

    def _changes(self, host: Action, relation: int, probes: list[Hashable]) -> Iterator[list[LoadedChange]]:
        for keys in self._index.keys(probes, min(CANDIDATES_AT_ONCE, self._loader.paging.size(host))):
            yield list(self._loader.unloaded_at(relation, keys, host.id))

    def _fill(self, host: Action, relation: int, parts: list[Part]) -> None:
        self._index.parts |= {part: set() for part in parts}
        for keys in self._loader.keys_of(host, relation):
            self._index.add(self._probes(host, self._loader.untainted(relation), keys, parts))
            gc.collect()  # rows and statements refer to each other

    def _probes(
        self, host: Action, table: TableTaints, keys: list[str], parts: list[Part]
    ) -> Iterator[tuple[Hashable, str]]:
        uses, lookups = Uses(self._catalog, self._journal), self._index.parts
        by_table = {part.read[0]: part for part in parts if part.read}
        read_tables = {relation: self._loader.tables[relation] for relation in by_table}
        constraints = [(part, table.key_dependencies[part.dependency]) for part in parts if part.dependency is not None]
        asked = set()
        for pos, change, _, _ in self._loader.standing_at(table, keys, host.id):
            for part, dependency in constraints:
                if (value := dependency.moves(change.before, change.after)[1]) is not None:
                    lookups[part].add(None)
                    yield (part, None, value), change.key
            for read in uses.reads(change) if by_table and change.undoes is None else ():
                if read.joined or (id(read), change.owner) not in asked:
                    asked.add((id(read), change.owner))
                    for lookup, values in uses.lookups(read, read_tables, pos, change):
                        part = by_table[lookup.relation]
                        lookups[part].add(lookup)
                        yield from (((part, lookup, value), change.key) for value in values)
