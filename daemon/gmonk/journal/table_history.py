"""Loading a table's changes by key. A row is *contested* if a selected change is not its only one.

The journal may never have been analysed, so each query is written to allow one plan: `relation + 0` rules out
the key index, `pos + 0` the position index. Packs have no index, so all the keys are sought in them at once.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError
from gmonk.journal.images import ABSENT, HIDDEN
from gmonk.journal.layouts import Layout
from gmonk.journal.reader import FIELDS, PENDING, Budget, Change, Journal, OverBudget
from gmonk.journal.row_history import Frame, RowHistory, group
from gmonk.journal.spans import Span, arrays, literal, multirange
from gmonk.kinds import DELETE, MOVED_OUT, UPDATE

LIGHTEST_ROW = 2000  # by gmonk.weight
# The most changes that a history holds, if it is loaded by key and if it is loaded whole. Narrow ones then take 4 GB.
MOST_BY_KEY = 3_000_000
MOST_WHOLE = 1_000_000

RANGE = "%(first)s::bigint, %(last)s::bigint"
INDEXED = "gmonk.change WHERE pos BETWEEN %(first)s AND %(last)s AND relation + 0 = %(relation)s"
PACKED_KEYS = f"gmonk.packs_between(%(relation)s::integer, {RANGE}) p, gmonk.pack_keys(p.first, p.offsets, p.keys)"
IN_RANGE = "pos BETWEEN %(first)s AND %(last)s"
PROBE = """gmonk.change WHERE relation = %(relation)s AND key = k.key
           AND (pos >> 16)::integer >= (%(first)s::bigint >> 16)::integer AND pos + 0 BETWEEN %(first)s AND %(last)s"""
MOVES = "gmonk.change WHERE relation = %(relation)s AND moved = k.key AND pos + 0 BETWEEN %(first)s AND %(last)s"
SELECTED = """unnest(%(firsts)s::bigint[], %(lasts)s::bigint[]) s (first, last), LATERAL (
    SELECT pos, key, moved FROM gmonk.change
    WHERE pos BETWEEN first AND last AND relation + 0 = %(relation)s OFFSET 0) c"""
# The inner SELECT hides their number. A planner that saw more than fit in work_mem would compare pairs, not hash.
KEY_ARRAY = f"string_to_array((SELECT %(keys)s::text), '{ABSENT}')"
KEYS = f"""(SELECT unnest({KEY_ARRAY}) COLLATE "C" AS key) k"""

CONTESTED_BY_SCAN = f"""
SELECT key FROM (SELECT pos, key, moved IS NOT NULL AS moves FROM {INDEXED}
                 UNION ALL SELECT pos, moved, true FROM {INDEXED} AND moved IS NOT NULL
                 UNION ALL SELECT pos, key, false FROM {PACKED_KEYS} WHERE {IN_RANGE}) c
GROUP BY key HAVING (count(*) > 1 OR bool_or(moves)) AND bool_or(pos <@ %(spans)s::int8multirange)"""
CONTESTED_BY_PROBE = f"""
WITH k AS MATERIALIZED (SELECT key, min(pos) AS own, bool_or(moved IS NOT NULL) AS moves FROM {SELECTED} GROUP BY key)
SELECT key FROM k
WHERE moves OR EXISTS (SELECT FROM {PROBE} AND pos <> own OFFSET 0) OR EXISTS (SELECT FROM {MOVES} OFFSET 0)
UNION SELECT key FROM gmonk.packed_keys(%(relation)s::integer, ARRAY(SELECT key FROM k), {RANGE})"""
ALL_SELECTED = f"SELECT DISTINCT key FROM {SELECTED}"
TOUCHED = f"SELECT unnest(ARRAY[key, moved]) FROM {INDEXED} UNION SELECT key FROM {PACKED_KEYS} WHERE {IN_RANGE}"
SELECTED_AMONG = (
    f"SELECT key FROM {KEYS} WHERE EXISTS (SELECT FROM {PROBE} AND pos <@ %(spans)s::int8multirange OFFSET 0)"
)

HAS_PARENT = "SELECT FROM gmonk.layout WHERE relation = %(relation)s AND ancestors <> '{}' LIMIT 1"
IN_SIBLINGS = f"""
WITH sibling (relation) AS MATERIALIZED (SELECT gmonk.siblings(%(relation)s::integer))
SELECT key FROM {KEYS} WHERE EXISTS (
    SELECT FROM gmonk.change WHERE key = k.key AND kind = 'i' AND undoes IS NULL AND pos + 0 > %(first)s
       AND relation = ANY (ARRAY(TABLE sibling)) OFFSET 0)
UNION SELECT key FROM sibling s,
             gmonk.packed_at_keys(s.relation, (SELECT {KEY_ARRAY}), %(first)s::bigint + 1, {PENDING}, '{{i}}')"""

LOAD_ALL = f"SELECT pos, {FIELDS} FROM gmonk.changes_between(%(relation)s::integer, {RANGE})"
PACKED_BY_KEY = f"SELECT pos, {FIELDS} FROM gmonk.packed_at_keys(%(relation)s::integer, {KEY_ARRAY}, {RANGE})"
HAS_KEY = f"(key IN (SELECT key FROM {KEYS}) OR moved IN (SELECT key FROM {KEYS}))"
INDEXED_BY_SCAN = f"SELECT pos, {FIELDS} FROM {INDEXED} AND {HAS_KEY}"
INDEXED_BY_PROBE = f"""SELECT c.* FROM {KEYS}, LATERAL (
    SELECT pos, {FIELDS} FROM {PROBE} UNION ALL SELECT pos, {FIELDS} FROM {MOVES} OFFSET 0) c"""
LOAD_NEW = f"{INDEXED_BY_SCAN} UNION ALL {PACKED_BY_KEY}"
LOAD_AT = f"SELECT pos, {FIELDS} FROM gmonk.changes_at(%(positions)s::bigint[])"
PARTIAL_UNDOS = """
SELECT pos, undoes FROM gmonk.change
WHERE pos = ANY (%s::bigint[]) AND undoes IS NOT NULL AND EXISTS (SELECT FROM gmonk.reversal WHERE by_column)"""
LOAD_PENDING = f"""SELECT {PENDING} + n, {FIELDS} FROM gmonk.pending
                   WHERE reversal = gmonk.reversing() AND relation = %(relation)s"""

UNLESS_MORE = "WITH held AS MATERIALIZED ({query}) SELECT * FROM held WHERE (SELECT count(*) FROM held) <= {most}"


class KeyQuery(NamedTuple):
    """A query for distinct keys."""

    text: str
    params: dict[str, object]

    def keys(self, conn: Connection, most: int | None = None) -> set[str]:
        gathered = f"SELECT string_agg(key, '{ABSENT}') FROM (SELECT * FROM ({self.text}) q LIMIT %(most)s) q (key)"
        return _split(conn.execute(gathered, self.params | {"most": most}).fetchall()[0][0])


class TableHistory:
    """The changes of one table that have been loaded so far, between the positions `first` and `last`."""

    def __init__(self, journal: Journal, layout: Layout, spans: Sequence[Span], first: int, last: int) -> None:
        self.journal, self.layout, self.spans = journal, layout, spans
        self._firsts = [span.first for span in spans]
        self.first, self.last = first, last
        self.has_everything = False
        self._with_pending = False
        self.packed_by_key = PACKED_BY_KEY
        self.keys: set[str] = set()
        self.changes: dict[int, Change] = {}

    def params(self, first: int | None = None, **more: object) -> dict[str, object]:
        return {"relation": self.layout.relation, "first": first or self.first, "last": self.last, **more}

    def _keys(self, query: str, first: int | None = None, **more: str) -> set[str]:
        return KeyQuery(query, self.params(first, **more)).keys(self.journal.conn)

    def is_dense(self, wanted: int) -> bool:
        """Whether reading every change since is cheaper than looking up this many keys."""
        return self.last - self.first < 6 * wanted

    def contested(self, all_selected: bool) -> KeyQuery:
        """The keys of the contested rows or, with `all_selected`, of all the rows that the spans changed."""
        size = sum(span.last - span.first + 1 for span in self.spans)
        if not all_selected and self.is_dense(size):
            return KeyQuery(CONTESTED_BY_SCAN, self.params(spans=multirange(self.spans)))
        _, firsts, lasts = arrays(self.spans)
        return KeyQuery(ALL_SELECTED if all_selected else CONTESTED_BY_PROBE, self.params(firsts=firsts, lasts=lasts))

    def load_contested(self, all_selected: bool) -> None:
        self.load(self.contested(all_selected).keys(self.journal.conn))

    def load_everything(self) -> None:
        """Load every change. A table whose key columns have changed cannot be loaded by key."""
        self.has_everything = True
        why = "its primary key was changed after the action, so all its changes since are needed at once"
        self._add(
            self._at_most(MOST_WHOLE, why, LOAD_ALL, self.params()) + (self.pending() if self._with_pending else [])
        )

    def include_pending(self) -> None:
        """Count the open reversal's own changes as history too. Call this before loading."""
        self._with_pending = True

    def pending(self) -> list[Change]:
        """The open reversal's own changes so far."""
        return self._fetch(LOAD_PENDING)

    def at_keys(self, count: int) -> str:
        """The query for the changes at about so many `keys`."""
        query = f"{INDEXED_BY_SCAN if self.is_dense(count) else INDEXED_BY_PROBE} UNION ALL {self.packed_by_key}"
        return f"{query} UNION ALL {LOAD_PENDING} AND {HAS_KEY}" if self._with_pending else query

    def load(self, keys: Collection[str], budget: Budget | None = None) -> None:
        """These keys' changes, and those of every key that their rows have moved from or to."""
        wanted = set(keys) - self.keys
        while wanted and not self.has_everything:
            self.keys |= wanted
            query, params = self.at_keys(len(wanted)), self.params(keys=join_keys(wanted))
            if budget:
                wanted = self._add(self.journal.changes(self.layout, query, params, budget))
            else:
                why = "a few rows that the action wrote have been written very often since"
                wanted = self._add(self._at_most(MOST_BY_KEY, why, query, params))

    def _at_most(self, most: int, why: str, query: str, params: dict[str, object]) -> list[Change]:
        """The query's changes. If the history would then hold too many, it refuses before any is sent."""
        if self.last - self.first < most:
            return self.journal.changes(self.layout, query, params)
        limited = UNLESS_MORE.format(query=query, most=most - len(self.changes))
        changes = self.journal.changes(self.layout, limited, params)
        if not changes and self.journal.conn.execute(f"SELECT FROM ({query}) q LIMIT 1", params).rowcount:
            raise GmonkError(
                f"The history of {self.layout.name} is too long to plan with: {why}. That is over the limit of "
                f"{most:,} changes. Nothing was changed. reverse-run --table can undo the run's other tables, and "
                "gmonk show lists what it did to this one."
            )
        return changes

    def load_within(self, keys: KeyQuery, conn: Connection, budget: Budget) -> bool:
        """Load the keys that a query on `conn` gives, as the first ones. If that is over the budget, load nothing."""
        left, most = budget.left, budget.left // LIGHTEST_ROW
        wanted = keys.keys(conn, most + 1)
        with suppress(OverBudget):
            if len(wanted) <= most:
                self.load(wanted, budget)
                return True
        self.keys, self.changes, budget.left = set(), {}, left
        return False

    def at(self, positions: Collection[int]) -> list[Change]:
        """Read the changes at these positions, without counting them as loaded."""
        return self._fetch(LOAD_AT, positions=literal(positions))

    def load_positions(self, positions: Collection[int]) -> None:
        query = "SELECT array_agg(key) FROM gmonk.changes_at(%b::bigint[])"
        self.load(scalar(self.journal.conn, query, list(positions)) or [])

    def add_earlier(self, histories: Sequence[RowHistory], frame: Frame) -> None:
        """Where a row's changes take back an update from before `first`, give it its history from there on."""
        starts = {
            history: start
            for history in histories
            if (start := min((c.root for c in history.changes if c.kind == UPDATE and c.root), default=self.first))
            < self.first
        }
        if starts:
            earlier = TableHistory(self.journal, self.layout, [], min(starts.values()), self.first - 1)
            earlier.load({history.changes[0].key for history in starts})
            by_key = {
                each.changes[-1].moved or each.changes[-1].key: each for each in group(earlier.in_order(), frame)[0]
            }
            for history in starts:
                if found := by_key.get(history.changes[0].key):
                    history.earlier = found.changes

    def add_originals(self, histories: Sequence[RowHistory]) -> None:
        """Where a reversal is selected, note which of the rows' chains start with the undo of some columns."""
        reversing = [each for each in histories if any(c.action and c.undoes for c in each.changes)]
        if roots := {change.root for history in reversing for change in history.changes if change.root}:
            originals = dict(self.journal.conn.execute(PARTIAL_UNDOS, [literal(roots)]).fetchall())
            for history in reversing:
                history.originals = originals

    def extend(self, last: int, kept_elsewhere: Callable[[set[str]], set[str]] = lambda _: set()) -> bool:
        """Take in what has been journaled since. Returns whether any of it matters.

        `kept_elsewhere` picks those of some keys that a selected change's row has had, though they are not loaded.
        """
        since, self.last, count = self.last + 1, last, len(self.changes)
        if since <= last and (touched := self._keys(TOUCHED, since)):
            if self.has_everything:
                self._add(self._fetch(LOAD_ALL, since))
            else:
                fresh = self._keys(SELECTED_AMONG, keys=join_keys(touched - self.keys), spans=multirange(self.spans))
                fresh |= kept_elsewhere(touched - self.keys)
                self.load(fresh | self._add(self._fetch(LOAD_NEW, since, keys=join_keys(touched & self.keys))))
        return len(self.changes) > count

    def _fetch(self, query: str, first: int | None = None, **more: str) -> list[Change]:
        return self.journal.changes(self.layout, query, self.params(first, **more))

    def _add(self, changes: list[Change]) -> set[str]:
        """Keep these changes. Returns the keys that their rows moved from or to, and that are not loaded yet."""
        known = self.changes
        self._note_moves([c for c in changes if c.kind == DELETE and not c.codes and self.action_at(c.pos) is None])
        for change in changes:
            if change.pos not in known:
                known[change.pos] = change
                change.action = self.action_at(change.pos)
        return {key for change in changes if change.moved is not None for key in (change.key, change.moved)} - self.keys

    def _note_moves(self, deletes: list[Change]) -> None:
        """Partition maintenance moves a row by deleting it and inserting it into another partition."""
        if deletes and self.journal.conn.execute(HAS_PARENT, self.params()).rowcount:
            moved = self._keys(IN_SIBLINGS, keys=join_keys({change.key for change in deletes}))
            for change in deletes:
                if change.key in moved and change.undoes is None:
                    change.codes = MOVED_OUT

    def action_at(self, pos: int) -> int | None:
        """The selected action that a position belongs to."""
        index = bisect_right(self._firsts, pos) - 1
        return self.spans[index].action if index >= 0 and pos <= self.spans[index].last else None

    def in_order(self) -> list[Change]:
        return [self.changes[pos] for pos in sorted(self.changes)]


def join_keys(keys: Collection[str]) -> str:
    """No key holds either byte. The extra entry keeps one empty key apart from no keys."""
    return ABSENT.join([*keys, HIDDEN])


def _split(joined: str | None) -> set[str]:
    return set() if joined is None else set(joined.split(ABSENT))
