"""Finding an action's dependents, in one pass over the journal from that action on."""

import gc
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from gmonk.analysis import Read, reads_of_create
from gmonk.database import Connection
from gmonk.graph import schema
from gmonk.graph.action_order import ActionChanges, ActionOrder
from gmonk.graph.catalog import Catalog
from gmonk.graph.cells import RowTaints
from gmonk.graph.load_policy import LoadPolicy
from gmonk.graph.loading import LoadedChange, Loader
from gmonk.graph.model import Edge, EdgeReason, Graph, Kind
from gmonk.graph.paging import Paging
from gmonk.graph.probe_index import ProbeIndex
from gmonk.graph.schema import ObjectTaints, SchemaChange
from gmonk.graph.seeking import Seeker
from gmonk.graph.table import TableWideTaint
from gmonk.graph.taint import WHOLE, Match, Taint, Taints, Visibility
from gmonk.graph.untagged import InTheWay, UntaggedWrites
from gmonk.graph.uses import Uses
from gmonk.journal.actions import Action
from gmonk.journal.reader import Change, Journal, open_journal
from gmonk.journal.unpacked_copy import UnpackedCopy


def dependents(
    conn: Connection, seeds: Sequence[Action], *, in_the_way: bool = True, until: int | None = None
) -> Graph:
    """The seeds and all that depends on them, in any run. Without `in_the_way`, untagged writes are not listed.

    With `until`, the journal counts as ending at that position.
    """
    seeds = sorted(seeds, key=lambda action: action.id)
    if not seeds:
        return Graph([], [], [], [])
    found = _search(open_journal(conn), Found({action.id: action for action in seeds}, False), in_the_way, until)
    affected = sorted(found.affected.values(), key=lambda action: action.id)
    return Graph(seeds, affected, list(found.edges.values()), found.untagged.oldest(conn), found.untagged.count)


def copies_of(journal: Journal, seeds: Sequence[Action]) -> list[Edge]:
    """The reads by which later actions, of any run, computed other rows from what these wrote."""
    found = Found({action.id: action for action in seeds}, seeks_copies=True)
    return list(_search(journal, found, in_the_way=False, until=None).copies.values())


@dataclass
class Found:
    """What the sweeps have found so far."""

    affected: dict[int, Action]
    seeks_copies: bool
    edges: dict[tuple[int, int, Kind], Edge] = field(default_factory=dict)
    copies: dict[tuple[int, int], Edge] = field(default_factory=dict)  # the reads of other rows than the one written
    untagged: InTheWay = field(default_factory=InTheWay)

    def has_settled(self, source: int, target: int) -> bool:
        """Whether another dependency between these two actions would add nothing."""
        return (source, target) in self.copies if self.seeks_copies else target in self.affected


def _search(journal: Journal, found: Found, in_the_way: bool, until: int | None) -> Found:
    order = ActionOrder(journal, min(found.affected), until)
    with UnpackedCopy(journal.conn, min(found.affected), order.last) as unpacked, ProbeIndex() as probes:
        return _sweep_pages(journal, order, unpacked, probes, found, in_the_way)


def _sweep_pages(
    journal: Journal, order: ActionOrder, unpacked: UnpackedCopy, probes: ProbeIndex, found: Found, in_the_way: bool
) -> Found:
    """Sweep once for each page, and again if an action turns out to be affected only after the first."""
    while True:
        paging = Paging(journal.conn, order.actions, unpacked, probes)
        Sweep(journal, order, paging, found, in_the_way).run()
        count = len(found.affected)
        while paging.turn():
            gc.collect()  # taints and their rows refer to each other
            Sweep(journal.emptied(), order, paging, found, in_the_way).run()
            found.edges = dict(sorted(found.edges.items(), key=lambda item: item[1].target.id))
        # A repair moves an action's changes to a later place, behind those of an action that may have declared it.
        if missed := order.missed_declarations(found.affected):
            found = Found(found.affected | {action.id: action for action in missed}, found.seeks_copies)
        elif len(found.affected) == count:
            return found


class Sweep:
    def __init__(self, journal: Journal, order: ActionOrder, paging: Paging, found: Found, in_the_way: bool) -> None:
        conn = journal.conn
        self._conn, self._journal, self._order, self._found = conn, journal, order, found
        self._catalog = Catalog(journal)
        self._uses = Uses(self._catalog, journal)
        self._loader = Loader(journal, self._catalog, self._uses, order.actions, order.last, paging)
        self._load_policy = LoadPolicy(self._catalog, self._order, self._loader, in_the_way)
        self._seeker = Seeker(journal, self._catalog, self._loader)
        self._unseen = self._order.unseen[::-1]
        self._objects = ObjectTaints()
        self._labels: dict[tuple[str, str | None], Taints] = {}
        self.affected = found.affected
        self._untagged = UntaggedWrites(conn, self._loader, found.untagged) if in_the_way else None

    def run(self) -> None:
        for own in self._order.in_order():
            self._pass_untagged(own.host.id)
            actor = own.host if own.owner is None or own.host.id in self.affected else own.owner
            if not actor.undone:
                self._judge(own, actor)
                if actor.id in self.affected:
                    self._taint(own, actor)
        self._pass_untagged(self._order.last + 1)
        if self._untagged:
            self._untagged.finish()

    def _pass_untagged(self, before: int) -> None:
        while self._unseen and self._unseen[-1].pos < before:
            write = self._unseen.pop()
            self._pass_changes(write.pos)
            table = self._loader.tables.get(write.relation)
            verb = {"rewrite": "rewrote", "drop": "dropped"}.get(write.what, "truncated")
            if self._untagged:
                self._untagged.meet_unseen(write, schema.destroyed(table, verb, write.columns))
            if table and not write.columns:
                table.wipe(Visibility.ERASED)
        self._pass_changes(before)

    def _pass_changes(self, before: int) -> None:
        for entry in self._loader.untagged_before(before):
            matches = entry.table.row_matches(entry.change, entry.history)
            if self._untagged:
                self._untagged.meet(entry, matches)
            entry.table.pass_over(entry.change, entry.history)

    def _entries(self, own: ActionChanges) -> list[LoadedChange]:
        return self._loader.entries(own.host, own.owner.id if own.owner else None)

    def _judge(self, own: ActionChanges, actor: Action) -> None:
        host = own.host
        self._seek(own, actor, self._load_policy.before_judging(host))
        asked: set[object] = set()
        for entry in self._entries(own):
            matches = entry.table.row_matches(entry.change, entry.history) + self._across_rows(actor, entry, asked)
            if matches:
                self._link(actor, matches, entry.change)
        if own.owner is None:
            for schema_change in self._order.schema_changes.get(host.id, ()):
                self._link(actor, self._schema_matches(host, schema_change), None)
            for label in self._order.declared.get(actor.id, ()):
                if taints := self._labels.get((actor.run, label)):
                    self._link(actor, [Match(Kind.DECLARED, taints.take(), EdgeReason("named its step ", label))], None)

    def _across_rows(self, actor: Action, entry: LoadedChange, asked: set[object]) -> list[Match]:
        """`asked` has the reads that were already looked up for the action."""
        _, change, history, table = entry
        matches = table.value_matches(change)
        if table.wide:
            matches += table.wide_matches(change)
        if table.layout.relation in self._load_policy.reading and change.undoes is None:
            for read in self._uses.reads(change):
                if read.joined or id(read) not in asked:
                    asked.add(id(read))
                    found = list(self._read_matches(read, change.pos, change))
                    self._note_copies(actor, found, change, table.rows.get(history))
                    matches += found
        return matches

    def _seek(self, own: ActionChanges, actor: Action, relations: list[int]) -> None:
        """Judge those of a paged action's changes to these tables that may meet this sweep's page of another action."""

        def is_settled() -> bool:
            return all(self._found.has_settled(source, actor.id) for source in self._load_policy.paged)

        # Once there is an index, it costs little to find the other kinds of dependency too.
        if not (relations and self._load_policy.paged) or (is_settled() and not self._seeker.has_indexed(own.host)):
            return
        for relation in relations:
            for pages in self._seeker.candidates(own.host, relation, relation in self._load_policy.reading):
                for page in pages:
                    asked: set[object] = set()
                    for entry in page:
                        if entry.owner == (own.owner.id if own.owner else None):
                            self._link(actor, self._across_rows(actor, entry, asked), entry.change)
                    if is_settled():
                        break

    def _note_copies(self, actor: Action, matches: list[Match], change: Change, own: RowTaints | None) -> None:
        for kind, taints, reason in matches:
            for taint in taints:
                pair = taint.action.id, actor.id
                if (own is None or taint.row is not own) and pair not in self._found.copies and pair[0] != pair[1]:
                    self._found.copies[pair] = Edge(taint.action, actor, kind, reason, change)

    def _read_matches(self, read: Read, pos: int, change: Change | None) -> Iterator[Match]:
        if taint := self._objects.defined.get(read.table):
            yield Match(Kind.READ, [taint], EdgeReason(f"used {read.table}", ", which it defined"))
        yield from self._uses.matches(read, self._loader.tables, pos, change)

    def _schema_matches(self, host: Action, change: SchemaChange) -> Iterator[Match]:
        yield from self._objects.matches(change, self._loader.tables)
        if change.op not in schema.FILLING:
            return
        for (text,) in self._conn.execute(schema.STATEMENT, [host.id]).fetchall():
            for read in reads_of_create(self._journal.timeline.code(change.pos), text):
                yield from self._read_matches(read, change.pos, None)

    def _link(self, target: Action, matches: Iterable[Match], change: Change | None) -> None:
        for kind, taints, reason in matches:
            for taint in taints:
                link = (taint.action.id, target.id, kind)
                if link not in self._found.edges and link[0] != target.id:
                    self._found.edges[link] = Edge(taint.action, target, kind, reason, change)
                    self.affected.setdefault(target.id, target)

    def _taint(self, own: ActionChanges, actor: Action) -> None:
        host = own.host
        self._load_policy.before_tainting(host)
        for _, change, history, table in self._entries(own):
            table.taint(actor, change, history)
        if own.owner is None:
            for schema_change in self._order.schema_changes.get(host.id, ()):
                self._taint_schema(host, schema_change)
            if self._order.declared and actor.label:
                self._labels.setdefault((actor.run, actor.label), Taints()).add(Taint(actor, actor.id))

    def _taint_schema(self, host: Action, change: SchemaChange) -> None:
        taint = Taint(host, change.pos)
        self._objects.taint(taint, change)
        if defined := {part.word for part in change.parts if part.word}:
            self._load_policy.open_readers(defined, host)
        added = [part for part in change.parts if part.facet == "" and part.old_name is None and part.relation]
        new_tables = {part.relation for part in added if part.column is None}
        for part in added:
            assert part.relation
            table = self._load_policy.open_around(part.relation, host)
            if part.column is None:
                table.wide.append(TableWideTaint(taint, WHOLE, frozenset(), "created"))
            elif part.relation not in new_tables and part.column in table.layout.column_ids:
                column = table.layout.column_ids.index(part.column)
                table.wide.append(TableWideTaint(taint, column, frozenset([None, part.filler]), "added"))
        for write in change.unseen:
            table = self._load_policy.open_around(write.relation, host)
            columns = [i for i, column in enumerate(table.layout.column_ids) if column in write.columns]
            table.wide += [TableWideTaint(taint, column, frozenset(), "rewrote") for column in columns]
            if not write.columns and self._load_policy.is_followed(table, host, within=True):
                table.wipe(Visibility.SUPERSEDED)
                params = {"change": change.id, "relation": write.relation}
                saved, is_part = self._loader.paging.page(host, tuple(params.items()), schema.TRUNCATED, params)
                self._load_policy.paged.update([host.id] if is_part else [])
                rows = list(schema.truncated_rows(saved, table.layout))
                self._loader.learn(table, rows)
                table.taint_removed(host, change.pos, rows)
