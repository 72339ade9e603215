"""Following a broken constraint along a chain of one table's rows, each of which needs the one before."""

from collections.abc import Mapping

from gmonk.database import Connection, fetch_pages
from gmonk.journal.spans import literal
from gmonk.reversal.staging import row_ref
from gmonk.reversal.table import TableWork
from gmonk.reversal.writer import VIOLATIONS_AT_ONCE, Violations

NEEDED = "SELECT * FROM gmonk.find_needs(%s)"
UNLINK = "DELETE FROM pg_temp.gmonk_need WHERE needed IN (SELECT unnest(%s::bigint[]))"
FOLLOWING = """
WITH RECURSIVE reached (ref) AS (
    SELECT unnest((SELECT %(refs)s::bigint[]))
    UNION SELECT n.ref FROM reached,
    LATERAL (SELECT ref FROM pg_temp.gmonk_need WHERE needed = reached.ref OFFSET 0) n),
further AS (SELECT ref FROM reached EXCEPT SELECT unnest((SELECT %(refs)s::bigint[])))
SELECT DISTINCT ON (n.ref) %(relation)s::integer, n.ref, subscripts, is_key, why
FROM (SELECT n.* FROM reached, LATERAL (SELECT * FROM pg_temp.gmonk_need WHERE needed = reached.ref OFFSET 0) n) n
FULL JOIN further f ON f.ref = n.ref WHERE num_nulls(n.ref, f.ref) = 0 ORDER BY n.ref, why"""


def add_following(conn: Connection, tables: Mapping[int, TableWork], found: Violations) -> None:
    """Add the violations that later rounds of --partial would find, one link at a time, once these rows are left."""
    for relation in found.relations:
        # A row that several actions changed may be undone in part, so a chain is not followed beyond it.
        for page in fetch_pages(conn, NEEDED, [relation], VIOLATIONS_AT_ONCE):
            rows = tables[relation].rows({row_ref(ref) for (ref,) in page})
            shared = [row_ref(place) for place, _, row in rows if len({s.change.action for s in row.steps}) > 1]
            conn.execute(UNLINK, [literal(shared)])
        found.fetch(conn, FOLLOWING, {"relation": relation, "refs": literal(found.refs(relation))})
