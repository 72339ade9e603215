"""The one reader that turns the journal's rows into `Change` objects, with their statements and layouts."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from gmonk.analysis import UNWRITTEN, Inference, Origin, Reading
from gmonk.database import Connection
from gmonk.journal.definitions import Timeline, with_unrecorded
from gmonk.journal.images import ABSENT, HIDDEN, LARGE, Codec, Row, merged
from gmonk.journal.layouts import Layout
from gmonk.journal.statements import Statement, callers_in, no_statement
from gmonk.kinds import DELETE, INSERT, ChangeKind
from gmonk.ops import Guard, Write

PENDING = 1 << 62  # the open reversal's own changes follow all that the journal holds
HIDDEN_CHANGED = HIDDEN + HIDDEN  # an excluded value, other than it was

FIELDS = (
    "layout, coalesce(statement, 0) AS statement, kind, key, moved, before, after, ops, negated, undoes, root, owner"
)
STATEMENTS = """
SELECT id, source, query_source, layout, kind, ordinal, stack FROM gmonk.statement WHERE id = ANY (%b::bigint[])"""
TEXTS = "SELECT id, coalesce(text, '') FROM gmonk.statement WHERE id = ANY (%b::bigint[])"
# An action lists the texts of its statements, which those for other tables and firings share.
STATEMENTS_OF = """
WITH listed AS MATERIALIZED (
    SELECT id, last_pos, unnest(statements) AS source FROM gmonk.action WHERE id = ANY (%b::bigint[]))
SELECT listed.id, s.id FROM listed JOIN gmonk.statement s USING (source)
WHERE s.id BETWEEN (SELECT min(source) FROM listed) AND (SELECT max(last_pos) FROM listed)
  AND s.id <= last_pos AND s.kind IN ('i', 'u', 'd')"""

# The rows of a query with their weight, or only that, if it is too much. A statement weighs as much as two changes.
WEIGHED = """
WITH c AS MATERIALIZED ({query}),
w (total) AS (SELECT coalesce(sum(gmonk.weight(before, after, {width})), 0) + 4000 * count(DISTINCT statement) FROM c)
SELECT c.*, total::bigint FROM w LEFT JOIN c ON total <= {most}"""

_KINDS = {kind.value: kind for kind in ChangeKind}
_large_cells = re.compile(LARGE + "[0-9a-f]{24}").findall


@dataclasses.dataclass(slots=True, eq=False)
class Change:
    """`before` and `after` are whole rows. The fields from `negated` on are those of gmonk.change."""

    pos: int
    kind: ChangeKind
    key: str
    moved: str | None
    before: Row | None
    after: Row | None
    statement: Statement
    layout: Layout  # the history's, with the columns named as the statement knew them
    codes: str | None
    negated: bool | None
    undoes: int | None
    root: int | None
    owner: int | None
    action: int | None = None  # set by the planner on those that it is to undo

    @property
    def changes_identity(self) -> bool:
        """Whether it inserts its row, deletes it or gives it another key."""
        return self.kind in (INSERT, DELETE) or self.moved is not None

    @property
    def inference(self) -> Inference:
        return self.statement.inference(self.layout)

    def writes(self) -> list[Write]:
        """The writes that an update made, one for each cell. Other changes have none."""
        if self.before is None or self.after is None:
            return []
        return self.statement.inference(self.layout).writes(self.before, self.after, self.codes, bool(self.negated))

    def guard(self, index: int) -> Guard | None:
        """How an update read one of its row's cells, if it did. An undo is not made by its statement."""
        reading = None if self.negated else self.reading
        return reading.guard(index) if reading else None

    @property
    def reading(self) -> Reading | None:
        """What an update's statement assigned and read in this row; None for other changes."""
        return self.inference.reading(self.before, self.after) if self.before and self.after else None


class OverBudget(Exception):
    """The changes that were asked for would take too much memory."""


@dataclasses.dataclass
class Budget:
    """How much more may be read into memory, by gmonk.weight."""

    left: int


class Journal:
    """A reader that remembers the layouts, statements and large values that it has fetched."""

    def __init__(self, conn: Connection, encoding: str) -> None:
        self.conn = conn
        self.large_values: dict[str, str] = {}
        self.codec = Codec(encoding, self.large_values)
        self.timeline = Timeline(lambda: with_unrecorded(conn))
        self._layouts: dict[int, Layout] = {}
        self._statements: dict[int, Statement] = {0: no_statement()}
        self._texts: dict[int, str] = {}
        self._views: dict[tuple[Layout, int, int], tuple[Layout, list[int | None] | None]] = {}

    def emptied(self, conn: Connection | None = None) -> "Journal":
        """A reader for another page of changes, on this connection or another. It shares only the catalog's history."""
        other = Journal(conn or self.conn, self.codec.encoding)
        other.timeline, other._layouts, other._views = self.timeline, self._layouts, self._views
        return other

    def layouts(self, ids: Iterable[int]) -> dict[int, Layout]:
        wanted = set(ids) - {0}
        if missing := wanted - self._layouts.keys():
            rows = self.conn.execute("SELECT to_jsonb(l) FROM gmonk.layout l WHERE id = ANY (%s)", [list(missing)])
            self._layouts |= {row["id"]: Layout.from_json(row) for (row,) in rows}
        return {id: self._layouts[id] for id in wanted}

    def statements(self, ids: Collection[int]) -> dict[int, Statement]:
        self._fetch_statements(set(ids))
        return {id: self._statements[id] for id in ids}

    def statements_of(self, actions: Collection[int]) -> dict[int, list[Statement]]:
        """Each action's statements, including those that wrote no row."""
        pairs = self.conn.execute(STATEMENTS_OF, [list(actions)], binary=True).fetchall()
        statements = self.statements({id for _, id in pairs})
        found = defaultdict(list)
        for action, id in pairs:
            found[action].append(statements[id])
        return found

    def changes(self, frame: Layout, query: str, params: Any, budget: Budget | None = None) -> list[Change]:
        """The changes that a query gives as `pos` and FIELDS, oldest first, fitted to the columns of `frame`."""
        if budget:
            query = WEIGHED.format(query=query, width=len(frame.names), most=budget.left)
        rows = self.conn.execute(query, params, binary=True).fetchall()
        if budget:
            if rows[0][-1] > budget.left:
                raise OverBudget
            budget.left -= rows[0][-1]
            rows = [row[:-1] for row in rows if row[0] is not None]
        rows.sort()
        self._fetch_statements({row[2] for row in rows})
        self.layouts({row[1] for row in rows})
        self._fetch_large_values({cell for row in rows if row[6] and LARGE in row[6] for cell in _large_cells(row[6])})
        decode, statements, changes = self.codec.decode, self._statements, []
        seen: dict[tuple[int, int], tuple[Statement, Layout, list[int | None] | None]] = {}
        for pos, layout_id, statement_id, kind, key, moved, old, new, codes, negated, undoes, root, owner in rows:
            known = seen.get((layout_id, statement_id))
            if known is None:
                statement = statements.get(statement_id, statements[0])
                known = seen[layout_id, statement_id] = (statement, *self._view(frame, layout_id, statement))
            statement, layout, picks = known
            before = None if old is None else decode(old)
            after = None if new is None else decode(new)
            if before is not None and after is not None:
                after = merged(
                    before, [HIDDEN_CHANGED if v == HIDDEN else v for v in after] if HIDDEN in new else after
                )
                if (
                    root is None and undoes is None
                ):  # the daemon's reading may have been another release's, or under other settings
                    codes = None
                elif picks and codes:
                    codes = "".join(UNWRITTEN if i is None else codes[i] for i in picks)
            if picks:
                before, after = _project(frame, picks, before, None), _project(frame, picks, after, before)
            changes.append(
                Change(
                    pos, _KINDS[kind], key, moved, before, after, statement, layout, codes, negated, undoes, root, owner
                )
            )
        return changes

    def _view(self, frame: Layout, layout_id: int, statement: Statement) -> tuple[Layout, list[int | None] | None]:
        """Return the frame's layout under the column names that the statement used, and where each column is in the
        image.
        """
        own, target = self._layouts[layout_id], statement.target
        naming = target if target and target.relation == frame.relation else own
        view = self._views.get((frame, own.id, naming.id))
        if view is None:
            at = {column: index for index, column in enumerate(own.column_ids)}
            names = dict(zip(naming.column_ids, naming.names, strict=True))
            layout = dataclasses.replace(
                frame,
                names=tuple(names.get(column, "") for column in frame.column_ids),
                # A write to a column that came later is no part of this change.
                declared=tuple(
                    d if c in at else "bookkeeping" for c, d in zip(frame.column_ids, frame.declared, strict=True)
                ),
            )
            same = (own.column_ids, own.declared) == (frame.column_ids, frame.declared)
            picks = None if same else [at.get(column) for column in frame.column_ids]
            view = self._views[frame, own.id, naming.id] = (layout, picks)
        return view

    def _fetch_statements(self, ids: set[int]) -> None:
        if missing := ids - self._statements.keys():
            rows = self.conn.execute(STATEMENTS, [list(missing)]).fetchall()
            layouts, texts = self.layouts({row[3] for row in rows}), self._texts
            if wanted := {source for row in rows for source in row[1:3]} - texts.keys() - {None}:
                texts |= dict(self.conn.execute(TEXTS, [list(wanted)]).fetchall())
            for id, source, query_source, layout, kind, ordinal, stack in rows:
                origin = Origin(texts.get(source, ""), ordinal, callers_in(stack), texts.get(query_source, ""))
                self._statements[id] = Statement(id, source, layouts.get(layout), kind, origin, self.timeline)

    def _fetch_large_values(self, cells: Collection[str]) -> None:
        if missing := [cell[1:] for cell in cells if cell not in self.large_values]:
            rows = self.conn.execute("SELECT digest, value FROM gmonk.large_value WHERE digest = ANY (%s)", [missing])
            self.large_values |= {LARGE + digest: value for digest, value in rows}


def _project(frame: Layout, picks: Sequence[int | None], row: Row | None, before: Row | None) -> Row | None:
    if row is None:
        return None
    return [
        ABSENT
        if i is None
        else row[i]
        if declared != "hidden"
        else HIDDEN_CHANGED
        if before and before[i] != row[i]
        else HIDDEN
        for i, declared in zip(picks, frame.declared, strict=True)
    ]


def open_journal(conn: Connection) -> Journal:
    """Keys and hex cells are made of bytes in the database's own encoding."""
    return Journal(conn, conn.info.encoding)
