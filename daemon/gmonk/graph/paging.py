"""Keeping a sweep's memory bounded. A *bulky* action's rows are loaded a page at a time, one page in each sweep.

Most dependencies lie within one row, and a page brings its rows' whole histories. A dependency across rows is found as
long as one of its two actions is loaded whole. Where neither is, seeking.py finds it.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from gmonk.database import Connection
from gmonk.graph.probe_index import ProbeIndex
from gmonk.journal.actions import Action
from gmonk.journal.spans import Span, multirange
from gmonk.journal.unpacked_copy import UnpackedCopy

PAGE = 24_000_000  # by gmonk.weight
BULKY = 5000  # changes
ALL_SMALL = 40_000  # changes. If the other actions have more in all, those of some size count as bulky too.
SOME_SIZE = 20

WEIGHTS = f"""
SELECT a.id, max(weight) FROM gmonk.action a, LATERAL (
    SELECT gmonk.weight(before, after, (SELECT cardinality(names) FROM gmonk.layout WHERE id = layout)) AS weight
    FROM gmonk.change WHERE pos BETWEEN a.id AND a.last_pos ORDER BY pos LIMIT {SOME_SIZE}) c
WHERE a.id = ANY (%s::bigint[]) GROUP BY a.id"""

Page = list[tuple[Any, ...]]
_cursor_numbers = count()


def pages_of(conn: Connection, query: str, params: Mapping[str, object], size: int) -> Iterator[tuple[Page, bool]]:
    """The query's rows, each page with whether another follows. Only a result of several pages takes a cursor."""
    page = conn.execute(f"SELECT * FROM ({query}) q LIMIT {size + 1}", params).fetchall()
    if len(page) <= size:
        yield page, False
        return
    with conn.cursor(f"gmonk_pages_{next(_cursor_numbers)}", withhold=True) as cursor:
        page = cursor.execute(query, params).fetchmany(size)
        while page:
            following = cursor.fetchmany(size)
            yield page, bool(following)
            page = following


class Paging:
    """One round of sweeps, in which each page is loaded once."""

    def __init__(self, conn: Connection, actions: Sequence[Action], unpacked: UnpackedCopy, probes: ProbeIndex) -> None:
        self._conn, self.unpacked, self.probes = conn, unpacked, probes
        sized = [action for action in actions if action.changes > SOME_SIZE]
        weights = dict(conn.execute(WEIGHTS, [[action.id for action in sized]]).fetchall()) if sized else {}
        crowded = sum(action.changes for action in actions if action.changes <= BULKY) > ALL_SMALL
        rows = {id: PAGE // weight for id, weight in weights.items()}
        bulky = [a.id for a in sized if a.id in rows and (crowded or a.changes > min(BULKY, rows[a.id]))]
        self._sizes = {id: max(1, min(rows[id], SOME_SIZE), rows[id] // len(bulky)) for id in bulky}
        self.bulky_positions = multirange(Span(a.id, a.last_pos, a.id) for a in sized if a.id in self._sizes)
        self._sources: dict[Hashable, Iterator[tuple[Page, bool]]] = {}
        self._current: dict[Hashable, tuple[Page, bool]] = {}
        self._split: set[Hashable] = set()
        self.is_first = True

    def is_bulky(self, action: Action) -> bool:
        return action.id in self._sizes

    def size(self, action: Action) -> int:
        """How many of its rows make a page."""
        return self._sizes.get(action.id, BULKY)

    def page(self, action: Action, what: Hashable, query: str, params: Mapping[str, object]) -> tuple[Page, bool]:
        """This sweep's page of the query's rows, and whether that is only a part of them."""
        name = action.id, what
        if name not in self._current:
            self._sources[name] = pages_of(self._conn, query, params, self.size(action))
            self._current[name] = _, more = next(self._sources[name])
            self._split.update([name] if more else [])
        return self._current[name][0], name in self._split

    def turn(self) -> bool:
        """Move on to the next pages. Returns False if there are none."""
        more = any(more for _, more in self._current.values())
        self._current |= {name: next(self._sources[name], ([], False)) for name in self._split}
        self.is_first = False
        return more
