"""Reading rows as they were before an action. The work is done by the SQL function gmonk.state_at."""

import threading
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain, islice
from typing import Any, cast

from psycopg import sql
from psycopg.types.json import Jsonb

from gmonk.database import Connection, connect
from gmonk.journal.barrier import PATIENCE
from gmonk.journal.naming import Values

COLUMNS = "SELECT format('%I.%I', schema_name, table_name), names FROM gmonk.layout ORDER BY id DESC"


@dataclass(frozen=True)
class PastQuery:
    """Which rows are asked for."""

    run: str
    seq: int
    table: str | None
    key: Values | None
    stale: bool  # the daemon has already been waited for in vain

    def call(self) -> sql.Composed:
        key, patience = Jsonb(self.key) if self.key else None, timedelta(seconds=0 if self.stale else PATIENCE)
        return sql.SQL("gmonk.state_at({}, {}, {}, {}, {})").format(self.run, self.seq, self.table, key, patience)


@dataclass(frozen=True)
class PastRow:
    table: str
    key: Values
    row: Values | None  # None if it did not exist, or nothing is known of it
    unknown: str | None  # why the journal cannot give all of it


@contextmanager
def hurrying_daemon(dsn: str) -> Iterator[None]:
    """Having read a live row, gmonk.state_at waits for the daemon. A barrier hurries that, and it cannot commit one."""
    done = threading.Event()

    def commit_barriers() -> None:
        if not done.wait(0.1):
            with connect(dsn) as side:
                while not done.is_set():
                    side.execute("SELECT gmonk.barrier()")
                    done.wait(0.2)

    with ThreadPoolExecutor(1) as pool:
        committing = pool.submit(commit_barriers)
        try:
            yield
        finally:
            done.set()
    committing.result()


@contextmanager
def rows_before(conn: Connection, dsn: str, query: PastQuery) -> Iterator[Iterator[PastRow]]:
    """The rows arrive one at a time. An error in the query is raised on entry, before any of them."""
    order: dict[str, dict[str, None]] = {}
    for name, columns in conn.execute(COLUMNS):
        order.setdefault(name, {}).update(dict.fromkeys(columns))

    def in_order(name: str, values: Values) -> Values:
        return {column: values[column] for column in order.get(name, ()) if column in values} | values

    # A stream holds the connection's lock until it is closed.
    found = conn.cursor().stream(sql.SQL("SELECT * FROM {}").format(query.call()))
    with closing(cast(Generator[Any, None, None], found)):
        rows = (PastRow(name, in_order(name, key), row and in_order(name, row), why) for name, key, row, why in found)
        with hurrying_daemon(dsn):
            first = list(islice(rows, 1))
        yield chain(first, rows)
