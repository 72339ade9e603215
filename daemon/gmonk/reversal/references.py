"""Describing the planner's undos to the foreign-key checks, which must tell a parent from its successor."""

from collections.abc import Callable, Iterator, Mapping

from psycopg.types.json import Jsonb

from gmonk.database import Connection, scalar
from gmonk.kinds import DELETE, NO_WRITE, UPDATE
from gmonk.reversal.staging import row_ref
from gmonk.reversal.table import TableWork

SUBSCRIPTS = "SELECT * FROM gmonk.foreign_key_subscripts(%s::integer[])"
TAKEN = "SELECT gmonk.parent_keys_taken()"


def planned_steps(conn: Connection, tables: Mapping[int, TableWork]) -> Jsonb:
    """The undos that insert or delete a row, or change a column at either end of a foreign key."""
    planned = [relation for relation, table in tables.items() if table.unwound]
    linked = conn.execute(SUBSCRIPTS, [planned]).fetchall() if planned else []
    return Jsonb([step for relation, subscripts in linked for step in _steps(relation, tables[relation], subscripts)])


def parents_may_have_changed(conn: Connection, catch_up: Callable[[], int]) -> bool:
    """Whether the checks must be repeated. They lock the parents, and only then can the parents' history be whole."""
    if scalar(conn, TAKEN) is None:
        return False
    catch_up()
    return bool(scalar(conn, TAKEN))


def _steps(relation: int, table: TableWork, subscripts: list[int]) -> Iterator[dict[str, object]]:
    for index, unwound in enumerate(table.unwound):
        for step in unwound.steps:
            forced = (
                step.kind == UPDATE and step.change.kind == DELETE
            )  # the deleted row overwrites the one with its key
            changed = None  # the whole row
            if step.before is not None and step.after is not None and not forced:
                changed = [i for i in subscripts if step.before[i] != step.after[i]]
            if step.kind != NO_WRITE and changed != []:
                yield {
                    "relation": relation,
                    "ref": row_ref(index),
                    "action": step.change.action,
                    "pos": step.change.pos,
                    "forced": forced,
                    "subscripts": changed,
                }
