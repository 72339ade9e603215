"""Checking the staged rows against the constraints, and writing them. Undo and replay both end here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from psycopg.types.json import Jsonb

from gmonk.database import Connection, fetch_pages
from gmonk.reversal.context import Context, each
from gmonk.reversal.model import Mode
from gmonk.reversal.staging import from_ref
from gmonk.spool import Spool

VIOLATIONS_AT_ONCE = 50_000
# A row has one violation for each set of columns. The planner's rows come first, and then the bulk changes.
VIOLATIONS = """
SELECT relation, ref, subscripts, is_key, why FROM (
    SELECT DISTINCT ON (relation, ref, subscripts) *
    FROM gmonk.violations(%s::integer[], %s, %s, %s, gmonk.waived_rules(%s::bigint[]), %s::integer[]) WITH ORDINALITY
    ORDER BY relation, ref, subscripts, ordinality) v
ORDER BY ref > 0, relation, abs(ref), ordinality"""


class Violation(NamedTuple):
    relation: int
    pos: int | None  # the bulk change whose undo is at fault
    row: int | None  # or else the planner's row, by its place among those staged
    columns: list[int]
    is_key: bool
    why: str


class Violations:
    """What one round of checks found. There may be millions, so they wait in a spool."""

    def __init__(self) -> None:
        self._pages: Spool[list[Any]] = Spool()
        self.relations: list[int] = []

    def fetch(self, conn: Connection, query: str, params: Any) -> None:
        """Add those of a query with the columns of gmonk.violations."""
        for page in fetch_pages(conn, query, params, VIOLATIONS_AT_ONCE):
            self._add(page)

    def _add(self, page: list[Any]) -> None:
        self._pages.extend([page])
        self.relations = sorted({*self.relations, *(row[0] for row in page)})

    def __bool__(self) -> bool:
        return bool(self.relations)

    def __iter__(self) -> Iterator[Violation]:
        return (Violation(relation, *from_ref(ref), *rest) for page in self._pages for relation, ref, *rest in page)

    def refs(self, relation: int) -> Iterator[int]:
        """How the stage numbers one table's rows at fault."""
        return (row[1] for page in self._pages for row in page if row[0] == relation)

    def only(self, kept: Callable[[Violation], bool]) -> "Violations":
        others = Violations()
        for page in self._pages:
            if rows := [row for row in page if kept(Violation(row[0], *from_ref(row[1]), *row[2:]))]:
                others._add(rows)
        return others


def violations(
    conn: Connection,
    relations: list[int],
    thorough: bool,
    lock: bool,
    steps: Jsonb | None = None,
    assumed: Sequence[int] = (),
    spilled: Sequence[int] = (),
) -> Violations:
    found = Violations()
    found.fetch(conn, VIOLATIONS, [relations, thorough, lock, steps, list(assumed), list(spilled)])
    return found


def write(context: Context, staged: list[int], direct: Mapping[int, Callable[[], None]]) -> None:
    """Post the undo log, so that the record precedes the work. Then write the `direct` tables, and the staged ones."""
    assert context.log
    context.log.post()
    each(context.request.report, "Writing", list(direct), lambda relation: direct[relation]())
    if staged:
        context.conn.execute(
            "SELECT gmonk.write_staged(%s::integer[], %s)", [staged, context.request.mode is Mode.APPLY]
        )
