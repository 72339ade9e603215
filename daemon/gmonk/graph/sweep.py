"""One pass over the journal, from the oldest seed on."""

from collections.abc import Iterable, Iterator, Sequence

from gmonk.analysis import Read, reads_of_create
from gmonk.database import Connection
from gmonk.graph import schema
from gmonk.graph.catalog import Catalog
from gmonk.graph.cells import RowMarks
from gmonk.graph.loading import Entry, Loader
from gmonk.graph.marks import WHOLE, Fate, Hit, Mark, Marks
from gmonk.graph.model import Clue, Edge, Graph, Kind
from gmonk.graph.obstacles import Obstacles
from gmonk.graph.reach import Reach
from gmonk.graph.schema import ObjectMarks, SchemaChange
from gmonk.graph.table import Wide
from gmonk.graph.turns import Timeline, Turn
from gmonk.graph.uses import Uses
from gmonk.journal.history import Change, Journal, open_journal
from gmonk.reversal.model import Action


def dependents(
    conn: Connection, seeds: Sequence[Action], *, in_the_way: bool = True, until: int | None = None
) -> Graph:
    """The seeds and all that depends on them, in any run. Without `in_the_way`, untagged writes are not listed.

    With `until`, the journal counts as ending at that position.
    """
    seeds = sorted(seeds, key=lambda action: action.id)
    given = {action.id: action for action in seeds}
    journal = open_journal(conn)
    while given:
        sweep = Sweep(journal, given, in_the_way, until)
        sweep.run()
        # A repair moves an action's changes to a later place, behind those of an action that may have declared it.
        if not (missed := sweep.missed_declarations()):
            affected = sorted(sweep.affected.values(), key=lambda action: action.id)
            return Graph(seeds, affected, sweep.edges, sweep.obstacles.finish() if in_the_way else [])
        given |= sweep.affected | {action.id: action for action in missed}
    return Graph([], [], [], [])


def copies_of(journal: Journal, seeds: Sequence[Action]) -> list[Edge]:
    """The reads by which later actions, of any run, computed other rows from what these wrote."""
    sweep = Sweep(journal, {action.id: action for action in seeds}, in_the_way=False, until=None)
    sweep.run()
    return sweep.copies


class Sweep:
    def __init__(self, journal: Journal, seeds: dict[int, Action], in_the_way: bool, until: int | None) -> None:
        conn = journal.conn
        self._conn, self._journal = conn, journal
        self._catalog = Catalog(journal)
        self._timeline = Timeline(journal, min(seeds), until)
        self._uses = Uses(self._catalog, journal)
        self._loader = Loader(journal, self._catalog, self._uses, self._timeline.actions, self._timeline.last)
        self._reach = Reach(self._catalog, self._timeline, self._loader, in_the_way)
        self._unseen = self._timeline.unseen[::-1]
        self._objects = ObjectMarks()
        self._labels: dict[tuple[str, str | None], Marks] = {}
        self._linked: set[tuple[int, int, Kind]] = set()
        self.affected = dict(seeds)
        self.edges: list[Edge] = []
        self.copies: list[Edge] = []  # the reads of other rows than the one written
        self._copied: set[tuple[int, int]] = set()
        self.obstacles = Obstacles(conn, self._loader)

    def run(self) -> None:
        for turn in self._timeline.turns():
            self._pass_untagged(turn.host.id)
            actor = turn.host if turn.owner is None or turn.host.id in self.affected else turn.owner
            if not actor.undone:
                self._judge(turn, actor)
                if actor.id in self.affected:
                    self._mark(turn, actor)
        self._pass_untagged(self._timeline.last + 1)

    def _pass_untagged(self, before: int) -> None:
        while self._unseen and self._unseen[-1].pos < before:
            write = self._unseen.pop()
            self._pass_changes(write.pos)
            table = self._loader.tables.get(write.relation)
            verb = {"rewrite": "rewrote", "drop": "dropped"}.get(write.what, "truncated")
            self.obstacles.meet_unseen(write, schema.destroyed(table, verb, write.columns))
            if table and not write.columns:
                table.wipe(Fate.ERASED)
        self._pass_changes(before)

    def _pass_changes(self, before: int) -> None:
        for entry in self._loader.untagged_before(before):
            self.obstacles.meet(entry, entry.table.row_hits(entry.change, entry.line))
            entry.table.pass_over(entry.change, entry.line)

    def _entries(self, turn: Turn) -> list[Entry]:
        return self._loader.entries(turn.host, turn.owner.id if turn.owner else None)

    def _judge(self, turn: Turn, actor: Action) -> None:
        host = turn.host
        self._reach.before_judging(host)
        asked: set[object] = set()
        for _, change, line, table in self._entries(turn):
            hits = table.row_hits(change, line) + table.value_hits(change)
            if table.wide:
                hits += table.wide_hits(change)
            if table.layout.relation in self._reach.reading and change.undoes is None:
                for read in self._uses.reads(change):
                    if read.joined or id(read) not in asked:
                        asked.add(id(read))
                        found = list(self._read_hits(read, change.pos, change))
                        self._note_copies(actor, found, change, table.rows.get(line))
                        hits += found
            if hits:
                self._link(actor, hits, change)
        if turn.owner is None:
            for schema_change in self._timeline.schema_changes.get(host.id, ()):
                self._link(actor, self._schema_hits(host, schema_change), None)
            for label in self._timeline.declared.get(actor.id, ()):
                if marks := self._labels.get((actor.run, label)):
                    self._link(actor, [Hit(Kind.DECLARED, marks.take(), Clue("named its step ", label))], None)

    def _note_copies(self, actor: Action, hits: list[Hit], change: Change, own: RowMarks | None) -> None:
        for kind, marks, clue in hits:
            for mark in marks:
                pair = mark.action.id, actor.id
                if (own is None or mark.row is not own) and pair not in self._copied and pair[0] != pair[1]:
                    self._copied.add(pair)
                    self.copies.append(Edge(mark.action, actor, kind, clue, change))

    def _read_hits(self, read: Read, pos: int, change: Change | None) -> Iterator[Hit]:
        if mark := self._objects.defined.get(read.table):
            yield Hit(Kind.READ, [mark], Clue(f"used {read.table}", ", which it defined"))
        yield from self._uses.hits(read, self._loader.tables, pos, change)

    def _schema_hits(self, host: Action, change: SchemaChange) -> Iterator[Hit]:
        yield from self._objects.hits(change, self._loader.tables)
        if change.op not in schema.FILLING:
            return
        for (text,) in self._conn.execute(schema.STATEMENT, [host.id]).fetchall():
            for read in reads_of_create(self._journal.timeline.code(change.pos), text):
                yield from self._read_hits(read, change.pos, None)

    def _link(self, target: Action, hits: Iterable[Hit], change: Change | None) -> None:
        for kind, marks, clue in hits:
            for mark in marks:
                link = (mark.action.id, target.id, kind)
                if link not in self._linked and link[0] != target.id:
                    self._linked.add(link)
                    self.edges.append(Edge(mark.action, target, kind, clue, change))
                    self.affected.setdefault(target.id, target)

    def _mark(self, turn: Turn, actor: Action) -> None:
        host = turn.host
        self._reach.before_marking(host)
        for _, change, line, table in self._entries(turn):
            table.mark(actor, change, line)
        if turn.owner is None:
            for schema_change in self._timeline.schema_changes.get(host.id, ()):
                self._mark_schema(host, schema_change)
            if self._timeline.declared and actor.label:
                self._labels.setdefault((actor.run, actor.label), Marks()).add(Mark(actor, actor.id))

    def _mark_schema(self, host: Action, change: SchemaChange) -> None:
        mark = Mark(host, change.pos)
        self._objects.mark(mark, change)
        if defined := {part.word for part in change.parts if part.word}:
            self._reach.open_readers(defined, host)
        added = [part for part in change.parts if part.facet == "" and part.old_name is None and part.relation]
        new_tables = {part.relation for part in added if part.column is None}
        for part in added:
            assert part.relation
            table = self._reach.open_around(part.relation, host)
            if part.column is None:
                table.wide.append(Wide(mark, WHOLE, frozenset(), "created"))
            elif part.relation not in new_tables and part.column in table.layout.column_ids:
                column = table.layout.column_ids.index(part.column)
                table.wide.append(Wide(mark, column, frozenset([None, part.filler]), "added"))
        for write in change.unseen:
            table = self._reach.open_around(write.relation, host)
            columns = [i for i, column in enumerate(table.layout.column_ids) if column in write.columns]
            table.wide += [Wide(mark, column, frozenset(), "rewrote") for column in columns]
            if not write.columns and self._reach.is_followed(table, host, within=True):
                table.wipe(Fate.SUPERSEDED)
                rows = list(schema.truncated_rows(self._conn, change.id, table.layout))
                self._loader.learn(table, rows)
                table.mark_removed(host, change.pos, rows)

    def missed_declarations(self) -> list[Action]:
        missed, labelled = [], set()
        for action in self._timeline.actions if self._timeline.declared else ():
            if action.id in self.affected:
                labelled |= set() if action.undone else {(action.run, action.label)}
            elif any((action.run, label) in labelled for label in self._timeline.declared.get(action.id, ())):
                missed.append(action)
        return missed
