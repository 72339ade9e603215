"""Following a broken constraint along a chain of one table's rows, each of which needs the one before."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gmonk.database import Connection
from gmonk.reversal.staging import from_ref, row_ref
from gmonk.reversal.table import TableWork
from gmonk.reversal.writer import Violation


def following(conn: Connection, tables: Mapping[int, TableWork], found: Sequence[Violation]) -> Iterator[Violation]:
    """The violations that later rounds of --partial would find, one link at a time, once these rows are left."""
    for relation in {violation.relation for violation in found}:
        needed_by: dict[int, list[tuple[int, Violation]]] = defaultdict(list)
        for ref, needed, *rest in conn.execute("SELECT * FROM gmonk.staged_needs(%s)", [relation]):
            needed_by[needed].append((ref, Violation(relation, *from_ref(ref), *rest)))
        # A row that several actions changed may be undone in part, so a chain is not followed beyond it.
        for place, _, row in tables[relation].rows({row_ref(ref) for ref in needed_by if ref < 0}):
            if len({step.change.action for step in row.steps}) > 1:
                del needed_by[row_ref(place)]
        waiting = [v.pos or row_ref(v.row or 0) for v in found if v.relation == relation]
        reached = set(waiting)
        while waiting:
            for ref, violation in needed_by.get(waiting.pop(), ()):
                if ref not in reached:
                    reached.add(ref)
                    waiting.append(ref)
                    yield violation
