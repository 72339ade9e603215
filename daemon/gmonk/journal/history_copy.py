"""A temporary copy of some rows' histories, from which they are read a page at a time. See sql/undo/spill.sql."""

from gmonk.database import Connection
from gmonk.journal.images import ABSENT, HIDDEN
from gmonk.journal.reader import FIELDS
from gmonk.journal.table_history import KEYS, TableHistory

COPY = "pg_temp.gmonk_spilled_change"
OWN = f"{COPY} WHERE relation = %(relation)s"
LOAD = f"""
SELECT c.* FROM {KEYS}, LATERAL (
    SELECT pos, {FIELDS} FROM {OWN} AND key = k.key
    UNION ALL SELECT pos, {FIELDS} FROM {OWN} AND moved = k.key OFFSET 0) c"""


def copying(history: TableHistory, keys: str, count: int) -> str:
    """The statement that copies the changes at some keys, and returns their `key` and `moved`.

    `keys` is a query that gives about `count` of them. The parameters are the history's.
    """
    joined = f"(SELECT string_agg(key, '{ABSENT}') || '{ABSENT}{HIDDEN}' FROM ({keys}) q)"  # as join_keys does
    return f"""
        INSERT INTO {COPY} SELECT *, %(relation)s, gmonk.weight(before, after, {len(history.layout.names)})
        FROM ({history.at_keys(count).replace("%(keys)s", joined)}) c ON CONFLICT DO NOTHING RETURNING key, moved"""


class CopiedHistory(TableHistory):
    """It covers the same positions as `original`, and starts with nothing loaded."""

    def __init__(self, conn: Connection, original: TableHistory) -> None:
        super().__init__(original.journal.emptied(conn), original.layout, original.spans, original.first, original.last)

    def at_keys(self, count: int) -> str:
        return LOAD
