"""A temporary, indexed copy of packed changes, for a reader that looks up one page of keys after another.

Each look-up in the packs is a pass over all their keys, so without the copy the time would be quadratic.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack

from gmonk.database import Connection
from gmonk.journal.layouts import Layout
from gmonk.journal.reader import FIELDS, Journal
from gmonk.journal.spans import Span
from gmonk.journal.table_history import IN_RANGE, KEYS, TableHistory

WORTH_COPYING = 8  # passes over a table's packs, which cost about as much as the copy

COPY = "SELECT gmonk.copy_packed(%s, %s, %s)"
COPIED_BY_KEY = f"""SELECT c.* FROM {KEYS}, LATERAL (
    SELECT pos, {FIELDS} FROM pg_temp.gmonk_unpacked WHERE key = k.key AND relation = %(relation)s AND {IN_RANGE}
    OFFSET 0) c"""


class UnpackedCopy(ExitStack):
    """It is of the positions from `first` to `last`, and lasts for the length of a `with` block."""

    def __init__(self, conn: Connection, first: int, last: int) -> None:
        super().__init__()
        self._conn, self._first, self._last = conn, first, last
        self._passes: Counter[int] = Counter()
        self._copied: dict[int, bool] = {}  # whether the table had any packed change

    def history(self, journal: Journal, layout: Layout, spans: Sequence[Span], first: int) -> TableHistory:
        """A history that reads the copy, once enough have been asked for."""
        history, relation = TableHistory(journal, layout, spans, first, self._last), layout.relation
        self._passes[relation] += 1
        if self._passes[relation] > WORTH_COPYING and relation not in self._copied:
            if not self._copied:
                self.enter_context(self._conn.transaction())  # the table goes at its end
            self._copied[relation] = self._conn.execute(COPY, [relation, self._first, self._last]).fetchall()[0][0]
        if self._copied.get(relation) and first >= self._first:
            history.packed_by_key = COPIED_BY_KEY
        return history
