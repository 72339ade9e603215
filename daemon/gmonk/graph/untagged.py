"""Finding the untagged writes that are in the way of an excise. They are never undone as dependents."""

from collections.abc import Iterable, Iterator

from gmonk.database import Connection
from gmonk.graph.cells import SET
from gmonk.graph.key_dependencies import KeyDependency
from gmonk.graph.loading import LoadedChange, Loader
from gmonk.graph.model import Kind, UntaggedWrite
from gmonk.graph.schema import UnseenEvent
from gmonk.graph.table import TableTaints
from gmonk.graph.taint import Match
from gmonk.journal.images import ABSENT, SEPARATOR
from gmonk.journal.spans import literal

# The keys of changes that gained or lost one of some values, or any value, in a column.
# The innermost SELECT keeps the values hashed, however many they are.
CANDIDATES = f"""
SELECT array_agg(DISTINCT c.key) FROM gmonk.change c
JOIN (SELECT id, array_position(column_ids, %(column)s::integer) AS n FROM gmonk.layout
      WHERE relation = %(relation)s) l ON l.id = c.layout
WHERE pos BETWEEN %(first)s AND %(last)s AND c.relation + 0 = %(relation)s AND (
    %(column)s::integer IS NULL OR (kind <> 'u' OR split_part(after, '{SEPARATOR}', n) <> '{ABSENT}') AND (
        %(values)s::text[] IS NULL
        OR gmonk.value(split_part(CASE WHEN %(lost)s THEN before ELSE after END, '{SEPARATOR}', n))
           IN (SELECT unnest((SELECT %(values)s::text[])))))"""
WRITERS = "SELECT pos, committed_at, xid::bigint & 4294967295 FROM gmonk.change WHERE pos = ANY (%s::bigint[])"


class UntaggedWrites:
    def __init__(self, conn: Connection, loader: Loader) -> None:
        self._conn, self._loader = conn, loader
        self._matches: dict[int, Match] = {}
        self._unseen: list[UntaggedWrite] = []

    def meet(self, entry: LoadedChange, matches: Iterable[Match]) -> None:
        """What a write chose or computed is in nobody's way, and neither is one that has already done the undoing."""
        for match in matches:
            if match.kind is not Kind.READ and match.taints and not _is_settled(entry, match):
                self._matches.setdefault(entry.pos, match)

    def meet_unseen(self, write: UnseenEvent, matches: Iterable[Match]) -> None:
        self._unseen += [
            UntaggedWrite(h.taints[0].action, h.kind, h.reason, write.pos, write.at, None) for h in matches
        ][:1]

    def finish(self) -> list[UntaggedWrite]:
        """Return them all. The sweep has met those on tainted rows; those that depend on a value or a whole table are
        sought now.
        """
        for relation, table in self._loader.tables.items():
            self._loader.load_keys(relation, set(self._candidates(table)))
        for entry in self._loader.untagged:
            pos, change, history, table = entry
            matches = list(table.wide_matches(change)) if history.last else []
            for dependency in table.key_dependencies:
                # It is in the way only as long as the row keeps what it gained, or stays without what it lost.
                if (match := dependency.match(change)) and (
                    dependency.of(history.last) == dependency.moves(change.before, change.after)[1]
                ) != dependency.notes_gain:
                    matches.append(match)
            self.meet(entry, (match._replace(taints=[m for m in match.taints if m.pos < pos]) for match in matches))
        found = self._unseen
        for pos, at, xid in self._conn.execute(WRITERS, [literal(self._matches)]) if self._matches else ():
            kind, taints, reason = self._matches[pos]
            found.append(UntaggedWrite(taints[-1].action, kind, reason, pos, at, xid))
        return sorted(found, key=lambda write: write.pos)

    def _candidates(self, table: TableTaints) -> Iterator[str]:
        if table.wide:
            yield from self._keys(table, None, None)
            return
        for dependency in table.across_rows:
            for place in range(len(dependency.columns) if dependency.sought else 0):
                yield from self._keys(table, dependency, place)

    def _keys(self, table: TableTaints, dependency: KeyDependency | None, place: int | None) -> list[str]:
        relation = table.layout.relation
        params: dict[str, object] = {"relation": relation, "first": self._loader.opened_at[relation]}
        params |= {"last": self._loader.last, "column": None, "values": None, "lost": False}
        if dependency and place is not None:
            params |= {"column": table.layout.column_ids[dependency.columns[place]], "lost": dependency.notes_gain}
            params["values"] = list({value[place] for value in dependency.sought}) if dependency.plain else None
        return self._conn.execute(CANDIDATES, params).fetchall()[0][0] or []


def _is_settled(entry: LoadedChange, match: Match) -> bool:
    """Whether the row ends up as the undo would leave it."""
    last, row = entry.history.last, entry.table.rows.get(entry.history)
    if row is None or row is not match.taints[-1].row or match.kind is Kind.UNIQUE:
        return False
    if row.whole and row.whole.before is None:
        return last is None
    cell = row.cells.get(match.taints[-1].column)
    return bool(cell and last and cell.code == SET and last[match.taints[-1].column] == cell.original)
