"""Reading the foreign keys between the journal's tables from the catalog."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gmonk.database import Connection

_LEAVES = "ARRAY(SELECT id FROM gmonk.relation WHERE relid = ANY (gmonk.partitions({0})))"
_COLUMNS = """ARRAY(SELECT attname::text FROM unnest({1}) WITH ORDINALITY u (attnum, n) JOIN pg_attribute USING (attnum)
                    WHERE attrelid = {0} ORDER BY n)"""
FOREIGN_KEYS = f"""
SELECT {_LEAVES.format("conrelid")}, {_COLUMNS.format("conrelid", "conkey")},
       {_LEAVES.format("confrelid")}, {_COLUMNS.format("confrelid", "confkey")}, confrelid::regclass::text
FROM gmonk.foreign_key WHERE conparentid = 0"""


class ForeignKey(NamedTuple):
    """Each end is a table with its partitions, all of which name the columns alike."""

    children: list[int]
    child_columns: list[str]
    parents: list[int]
    parent_columns: list[str]
    parent_name: str


def foreign_keys(conn: Connection) -> list[ForeignKey]:
    return list(map(ForeignKey._make, conn.execute(FOREIGN_KEYS)))


def neighbours(keys: Iterable[ForeignKey]) -> dict[int, set[int]]:
    """For each table, those at the other end of its foreign keys."""
    found: dict[int, set[int]] = defaultdict(set)
    for key in keys:
        for near, far in (key.children, key.parents), (key.parents, key.children):
            for relation in near:
                found[relation].update(far)
    return found
