"""Reading rows as they were before an action. The work is done by the SQL function gmonk.state_at."""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import timedelta

from psycopg.types.json import Jsonb

from gmonk.database import Connection, connect
from gmonk.journal.barrier import PATIENCE
from gmonk.journal.naming import Values

COLUMNS = """
SELECT format('%%I.%%I', schema_name, table_name), names FROM gmonk.layout
WHERE format('%%I.%%I', schema_name, table_name) = ANY (%s) ORDER BY id DESC"""


@dataclass(frozen=True)
class PastRow:
    table: str
    key: Values
    row: Values | None  # None if it did not exist, or nothing is known of it
    unknown: str | None  # why the journal cannot give all of it


def rows_before(
    conn: Connection, dsn: str, run: str, seq: int, table: str | None, key: Values | None, stale: bool
) -> list[PastRow]:
    params = [run, seq, table, Jsonb(key) if key else None, timedelta(seconds=0 if stale else PATIENCE)]
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(conn.execute, "SELECT * FROM gmonk.state_at(%s, %s::integer, %s, %s, %s)", params)
        try:
            if wait([asked], 0.1).not_done:
                # Having read a live row it waits for the daemon, which a barrier hurries. A function cannot commit one.
                with connect(dsn) as side:
                    while not asked.done():
                        side.execute("SELECT gmonk.barrier()")
                        wait([asked], 0.2)
        except BaseException:
            conn.cancel_safe()
            raise
    found = asked.result().fetchall()
    order: dict[str, dict[str, None]] = {}
    for name, columns in conn.execute(COLUMNS, [list({row[0] for row in found})]):
        order.setdefault(name, {}).update(dict.fromkeys(columns))

    def in_order(name: str, values: Values) -> Values:
        return {column: values[column] for column in order.get(name, ()) if column in values} | values

    return [PastRow(name, in_order(name, key), row and in_order(name, row), why) for name, key, row, why in found]
