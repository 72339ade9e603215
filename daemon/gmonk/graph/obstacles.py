"""Untagged writes in the way. They are never dependents: they make an excise drift, or block it."""

from collections.abc import Iterable, Iterator

from gmonk.database import Connection
from gmonk.graph.cells import SET
from gmonk.graph.loading import Entry, Loader
from gmonk.graph.marks import Hit
from gmonk.graph.model import Kind, UntaggedWrite
from gmonk.graph.schema import Unseen
from gmonk.graph.table import TableMarks
from gmonk.graph.watches import Watch
from gmonk.reversal.spans import literal

# The keys of changes that gained or lost one of some values, or any value, in a column.
# The innermost SELECT keeps the values hashed, however many they are.
CANDIDATES = """
SELECT array_agg(DISTINCT c.key) FROM gmonk.change c
JOIN (SELECT id, array_position(column_ids, %(column)s::integer) AS n FROM gmonk.layout
      WHERE relation = %(relation)s) l ON l.id = c.layout
WHERE pos BETWEEN %(first)s AND %(last)s AND c.relation + 0 = %(relation)s AND (
    %(column)s::integer IS NULL OR (kind <> 'u' OR split_part(after, E'\\x01', n) <> E'\\x03') AND (
        %(values)s::text[] IS NULL
        OR gmonk.value(split_part(CASE WHEN %(lost)s THEN before ELSE after END, E'\\x01', n))
           IN (SELECT unnest((SELECT %(values)s::text[])))))"""
WRITERS = "SELECT pos, committed_at, xid::bigint & 4294967295 FROM gmonk.change WHERE pos = ANY (%s::bigint[])"


class Obstacles:
    def __init__(self, conn: Connection, loader: Loader) -> None:
        self._conn, self._loader = conn, loader
        self._hits: dict[int, Hit] = {}
        self._unseen: list[UntaggedWrite] = []

    def meet(self, entry: Entry, hits: Iterable[Hit]) -> None:
        """What a write chose or computed is in nobody's way, and neither is one that has already done the undoing."""
        for hit in hits:
            if hit.kind is not Kind.READ and hit.marks and not _is_settled(entry, hit):
                self._hits.setdefault(entry.pos, hit)

    def meet_unseen(self, write: Unseen, hits: Iterable[Hit]) -> None:
        self._unseen += [UntaggedWrite(h.marks[0].action, h.kind, h.clue, write.pos, write.at, None) for h in hits][:1]

    def finish(self) -> list[UntaggedWrite]:
        """Those to marked rows were met on the way. Those that meet a value or a whole table are looked for now."""
        for relation, table in self._loader.tables.items():
            self._loader.load_keys(relation, set(self._candidates(table)))
        for entry in self._loader.untagged:
            pos, change, line, table = entry
            hits = list(table.wide_hits(change)) if line.last else []
            for watch in table.watches:
                # It is in the way only as long as the row keeps what it gained, or stays without what it lost.
                if (hit := watch.hit(change)) and (
                    watch.of(line.last) == watch.moves(change.before, change.after)[1]
                ) != watch.notes_gain:
                    hits.append(hit)
            self.meet(entry, (hit._replace(marks=[m for m in hit.marks if m.pos < pos]) for hit in hits))
        found = self._unseen
        for pos, at, xid in self._conn.execute(WRITERS, [literal(self._hits)]) if self._hits else ():
            kind, marks, clue = self._hits[pos]
            found.append(UntaggedWrite(marks[-1].action, kind, clue, pos, at, xid))
        return sorted(found, key=lambda write: write.pos)

    def _candidates(self, table: TableMarks) -> Iterator[str]:
        if table.wide:
            yield from self._keys(table, None, None)
            return
        for watch in table.across_rows:
            for place in range(len(watch.columns) if watch.sought else 0):
                yield from self._keys(table, watch, place)

    def _keys(self, table: TableMarks, watch: Watch | None, place: int | None) -> list[str]:
        relation = table.layout.relation
        params: dict[str, object] = {"relation": relation, "first": self._loader.opened_at[relation]}
        params |= {"last": self._loader.last, "column": None, "values": None, "lost": False}
        if watch and place is not None:
            params |= {"column": table.layout.column_ids[watch.columns[place]], "lost": watch.notes_gain}
            params["values"] = list({value[place] for value in watch.sought}) if watch.plain else None
        return self._conn.execute(CANDIDATES, params).fetchall()[0][0] or []


def _is_settled(entry: Entry, hit: Hit) -> bool:
    """Whether the row ends up as the undo would leave it."""
    last, row = entry.line.last, entry.table.rows.get(entry.line)
    if row is None or row is not hit.marks[-1].row or hit.kind is Kind.UNIQUE:
        return False
    if row.whole and row.whole.before is None:
        return last is None
    cell = row.cells.get(hit.marks[-1].column)
    return bool(cell and last and cell.code == SET and last[hit.marks[-1].column] == cell.original)
