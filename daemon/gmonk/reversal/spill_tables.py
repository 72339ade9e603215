"""Reading and writing one table's part of the spill. sql/undo/spill.sql describes its temporary tables."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

from gmonk.database import Connection, fetch_pages
from gmonk.journal import history_copy
from gmonk.journal.spans import literal
from gmonk.journal.table_history import KEYS, KeyQuery, TableHistory, join_keys

PAGE = 16_000_000  # by gmonk.weight
FIRST_PLACE = 1 << 40  # the stage's places from here on are spilled rows, and those before are rows in memory

ROWS = "pg_temp.gmonk_spilled_row"
OWN = f"{ROWS} r WHERE relation = %(relation)s"
# Each key is probed on its own, since the planner knows nothing about these tables.
AT_KEYS = f"(SELECT r.* FROM {KEYS}, LATERAL (SELECT ctid AS place, * FROM {OWN} AND key = k.key OFFSET 0) r) r"
# `&&` compares every pair of elements, and there are facts for each action. This list is hashed, but uses no index.
HAS_FACT = "EXISTS (SELECT FROM unnest(facts) fact WHERE fact = ANY (%(numbers)s::integer[]))"
FEW_FACTS = 50
# While the histories are copied, a negative fact says in which round a key was met.
ENQUEUE = f"""
INSERT INTO {ROWS} (relation, key, n, facts) SELECT %(relation)s, key, 0, '{{0,-1}}' FROM ({{}}) q (key) ORDER BY key"""
FOLLOW_MOVES = f"""
INSERT INTO {ROWS} (relation, key, n, facts)
SELECT %(relation)s, key, 0, ARRAY[%(round)s::integer - 1] FROM (
    SELECT DISTINCT unnest(ARRAY[key, moved]) AS key FROM copied WHERE moved IS NOT NULL) k
WHERE NOT EXISTS (SELECT FROM {OWN} AND key = k.key OFFSET 0)"""
WEIGHED = f"""
SELECT key, (SELECT sum(weight)::bigint FROM {history_copy.OWN} AND (key = k.key OR moved = k.key))
FROM (SELECT DISTINCT key FROM {OWN} AND {{}} ORDER BY key) k"""
TAKE = f"""
DELETE FROM {ROWS} WHERE ctid = ANY (ARRAY(SELECT place FROM {AT_KEYS})) RETURNING n, facts, tid::text, live"""
MARK = f"""
UPDATE {ROWS} SET facts = facts || %(fact)s::integer WHERE ctid = ANY (ARRAY(
    SELECT r.ctid FROM unnest(%(positions)s::bigint[]) p, LATERAL (
        SELECT key FROM {history_copy.OWN} AND pos = p OFFSET 0) k, LATERAL (
        SELECT ctid FROM {OWN} AND key = k.key OFFSET 0) r))"""
# For the stage: `ref`, `tid`, `kind`, `ops` and `image`.
WRITES = f"SELECT -1 - {FIRST_PLACE} - n, tid, kind, ops, image FROM {OWN} AND kind IS NOT NULL"
# The entries of rows that have since been planned again, or have moved to memory, are left behind.
ENTRIES = f"""
SELECT * FROM (SELECT * FROM pg_temp.gmonk_spilled_entry WHERE relation = %(relation)s) e
FULL JOIN (SELECT n, true AS is_current FROM {OWN} AND n > 0) r USING (n) OFFSET 0"""
TO_LOG = f"SELECT * FROM ({ENTRIES}) e WHERE is_current AND (idle OR action = ANY (%(actions)s::bigint[]))"


class SpilledRow(NamedTuple):
    key: str
    n: int
    facts: list[int]
    wanted: str | None
    rank: int | None
    tid: str | None
    live: str | None
    write: tuple[str, str | None, str | None] | None
    steps: list[dict[str, object]]


class SpillTables:
    def __init__(self, conn: Connection, relation: int) -> None:
        self._conn, self._relation = conn, relation
        conn.execute("SELECT gmonk.open_spill(%s)", [relation])

    def _run(self, query: str, keys: Collection[str] = (), **more: object) -> Any:
        return self._conn.execute(query, {"relation": self._relation, "keys": join_keys(keys), **more}, binary=True)

    @staticmethod
    def place(n: int) -> int:
        return FIRST_PLACE + n

    def fill(self, history: TableHistory, keys: KeyQuery) -> int:
        """Add the keys, as unplanned, and copy their histories, following each row as it moves. Returns how many."""
        added = total = self._conn.execute(ENQUEUE.replace("{}", keys.text), keys.params).rowcount
        for round in count(-1, -1):
            copy = history_copy.copying(history, f"SELECT key FROM {OWN} AND facts @> ARRAY[%(round)s::integer]", added)
            added = self._conn.execute(f"WITH copied AS ({copy}) {FOLLOW_MOVES}", history.params(round=round)).rowcount
            if not added:
                break
        return total

    def pages(self, facts: Collection[int]) -> Iterator[list[str]]:
        """The keys of the rows that now have one of these facts."""
        return self._pages("facts && %(numbers)s::integer[]" if len(facts) <= FEW_FACTS else HAS_FACT, facts)

    def pages_at(self, places: Iterable[int] | None) -> Iterator[list[str]]:
        """The keys of the rows at these places, or of all rows."""
        if places is None:
            return self._pages("n > 0", ())
        return self._pages("n = ANY (%(numbers)s::bigint[])", (place - FIRST_PLACE for place in places))

    def _pages(self, condition: str, numbers: Iterable[int]) -> Iterator[list[str]]:
        page, weight = [], 0
        params = {"relation": self._relation, "numbers": literal(numbers)}
        for key, more in chain.from_iterable(fetch_pages(self._conn, WEIGHED.replace("{}", condition), params, 10_000)):
            page.append(key)
            weight += more or 0
            if weight >= PAGE:
                yield page
                page, weight = [], 0
        yield from [page] if page else []

    def among(self, keys: Collection[str], facts: Collection[int], newest: int) -> set[str]:
        """Those of the keys that have a row with one of the facts, and a number up to `newest`."""
        query = f"SELECT key FROM {AT_KEYS} WHERE {HAS_FACT} AND n <= %(newest)s"
        found = self._run(query, keys, numbers=literal(facts), newest=newest) if keys and facts else ()
        return {key for (key,) in found}

    def holds(self, keys: Collection[str]) -> set[str]:
        return {key for (key,) in self._run(f"SELECT key FROM {AT_KEYS}", keys)}

    def read(self, keys: Collection[str]) -> list[tuple[str, int, str | None, str | None]]:
        """The key, number, ctid and live image of the planned rows at these keys, in the order of their numbers."""
        return list(self._run(f"SELECT key, n, tid::text, live FROM {AT_KEYS} WHERE n > 0 ORDER BY n", keys))

    def take(self, keys: Collection[str]) -> list[tuple[int, list[int], str | None, str | None]]:
        """Delete the rows at these keys. Returns the number, facts, ctid and live image of each."""
        return self._run(TAKE, keys).fetchall() if keys else []

    def mark(self, positions: Iterable[int], fact: int) -> int:
        """Add a fact to the rows at the keys of these changes. Returns how many they are."""
        return int(self._run(MARK, positions=literal(positions), fact=fact).rowcount)

    def store(self, rows: Iterable[SpilledRow], other_keys: Iterable[str], entries: Sequence[Sequence[object]]) -> None:
        relation = self._relation
        with self._conn.cursor().copy(f"COPY {ROWS} FROM STDIN") as copy:
            for key, n, facts, wanted, rank, tid, live, write, steps in rows:
                found, linked = (wanted, rank, tid, live), json.dumps(steps) if steps else None
                copy.write_row((relation, key, n, literal(facts), *found, *(write or (None, None, None)), linked))
            for key in other_keys:
                copy.write_row((relation, key, 0, "{}", *[None] * 8))
        if entries:
            with self._conn.cursor().copy("COPY pg_temp.gmonk_spilled_entry FROM STDIN") as copy:
                for entry in entries:
                    copy.write_row((*entry, relation))
