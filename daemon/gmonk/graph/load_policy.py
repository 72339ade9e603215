"""Deciding which tables the sweep has to load, and how much of a bulky action."""

from gmonk.database import scalar
from gmonk.graph.action_order import ActionOrder
from gmonk.graph.catalog import Catalog
from gmonk.graph.loading import Loader
from gmonk.graph.table import TableTaints
from gmonk.journal.actions import Action

WRITTEN_SINCE = "SELECT EXISTS (SELECT FROM unnest(%s::integer[]) r WHERE gmonk.is_written_after(r, %s))"


class LoadPolicy:
    def __init__(self, catalog: Catalog, order: ActionOrder, loader: Loader, untagged_too: bool) -> None:
        self._catalog, self._order, self._loader, self._untagged_too = catalog, order, loader, untagged_too
        self._spread: set[int] = set()  # tables whose neighbours and readers are open
        self.reading: set[int] = set()  # tables whose changes may have read a taint
        self.paged: set[int] = set()  # actions of whose taints this sweep has only a page, though others may seek them

    def before_judging(self, host: Action) -> list[int]:
        """A bulk write that can meet taints only on its own rows needs no more than the tainted rows' histories.

        Returns the tables in which it may meet other taints, and of which this sweep has only a page of it.
        """
        in_part = []
        for relation in host.relations if self._loader.paging.is_bulky(host) else ():
            table = self._loader.tables.get(relation)
            if table and (table.wide or relation in self.reading or any(w.sought for w in table.across_rows)):
                in_part += [relation] if self._loader.load_bulk(host, relation, whole=True) else []
        return in_part

    def before_tainting(self, host: Action) -> None:
        for relation in host.relations:
            table = self.open_around(relation, host)
            if self._loader.paging.is_bulky(host):
                whole = host.kind == "reversal" or self.is_followed(table, host, bool(table.across_rows))
                rewritten = self._untagged_too or any(a.id > host.id for a in self._loader.writers[relation][-1:])
                if (whole or rewritten) and self._loader.load_bulk(host, relation, whole) and whole:
                    self.paged.add(host.id)

    def open_around(self, relation: int, host: Action) -> TableTaints:
        if relation not in self._spread:
            self._spread.add(relation)
            self.open_readers(self._catalog.names_of(relation), host)
            for other in self._catalog.neighbours[relation]:
                if self._loader.writers[other] or (self._untagged_too and self._catalog.timelines[other]):
                    self._loader.open(other, host.id)
        return self._loader.open(relation, host.id)

    def open_readers(self, names: set[str], host: Action) -> None:
        readers = self._order.readers(names)
        self.reading |= readers
        for reader in readers:
            self._loader.open(reader, host.id)

    def is_followed(self, table: TableTaints, host: Action, within: bool) -> bool:
        """Whether a later change could depend on these rows without writing them. With `within`, changes in the same
        table count.
        """
        relation, order, writers = table.layout.relation, self._order, self._loader.writers
        if any(other > host.id for other in order.schema_changes):
            return True
        if self._untagged_too and any(write.relation == relation for write in order.unseen):
            return True
        near = self._catalog.neighbours[relation] | ({relation} if within else set())
        readers = order.readers(self._catalog.names_of(relation))
        if any(writers[other] and writers[other][-1].id > host.id for other in near | readers):
            return True
        since = (list(near), host.last_pos)
        return bool(self._untagged_too and near and scalar(self._catalog.conn, WRITTEN_SINCE, *since))
