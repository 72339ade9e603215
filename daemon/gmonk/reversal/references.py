"""Describing the planner's undos to the foreign-key checks, which must tell a parent from its successor."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from psycopg.types.json import Jsonb

from gmonk.database import Connection, scalar
from gmonk.kinds import DELETE, NO_WRITE, UPDATE
from gmonk.reversal.staging import row_ref
from gmonk.reversal.unwind import Unwinding

SUBSCRIPTS = "SELECT * FROM gmonk.foreign_key_subscripts(%s::integer[])"
TAKEN = "SELECT gmonk.parent_keys_taken()"


def linked_subscripts(conn: Connection, relations: list[int]) -> dict[int, list[int]]:
    """For those of the tables that have any, the columns that are at either end of a foreign key."""
    return dict(conn.execute(SUBSCRIPTS, [relations]).fetchall()) if relations else {}


def planned_steps(conn: Connection, unwound: Mapping[int, Sequence[Unwinding]]) -> Jsonb:
    """The linked steps of each table's rows."""
    linked = linked_subscripts(conn, [relation for relation, rows in unwound.items() if rows])
    return Jsonb([
        step
        for relation, subscripts in linked.items()
        for place, row in enumerate(unwound[relation])
        for step in linked_steps(relation, place, row, subscripts)
    ])  # fmt: skip


def parents_may_have_changed(conn: Connection, catch_up: Callable[[], int]) -> bool:
    """Whether the checks must be repeated. They lock the parents, and only then can the parents' history be whole."""
    if scalar(conn, TAKEN) is None:
        return False
    catch_up()
    return bool(scalar(conn, TAKEN))


def linked_steps(relation: int, place: int, row: Unwinding, subscripts: list[int]) -> Iterator[dict[str, object]]:
    """The undos that insert or delete the row, or change a column at either end of a foreign key."""
    for step in row.steps:
        forced = step.kind == UPDATE and step.change.kind == DELETE  # the deleted row overwrites the one with its key
        changed = None  # the whole row
        if step.before is not None and step.after is not None and not forced:
            changed = [i for i in subscripts if step.before[i] != step.after[i]]
        if step.kind != NO_WRITE and changed != []:
            yield {
                "relation": relation,
                "ref": row_ref(place),
                "action": step.change.action,
                "pos": step.change.pos,
                "forced": forced,
                "subscripts": changed,
            }
