"""The audit log's entries for pruning and pinning."""

from psycopg.types.json import Jsonb

from gmonk.database import Connection

INSERT = "INSERT INTO gmonk.audit (command, outcome, detail, run_id, flags) VALUES (%s, %s, %s, %s, %s)"


def record(
    conn: Connection, command: str, outcome: str, detail: str | None = None, run: str | None = None, **flags: object
) -> None:
    conn.execute(INSERT, [command, outcome, detail, run, Jsonb(flags)])
