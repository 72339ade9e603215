"""A table whose rows note the tag that they were written under. It needs no daemon."""

from urllib.parse import quote

import psycopg
from psycopg.conninfo import conninfo_to_dict

TABLE = """
CREATE TABLE seen (
    id serial PRIMARY KEY,
    n int UNIQUE,
    run text DEFAULT nullif(current_setting('gmonk.run_id', true), ''),
    step text DEFAULT nullif(current_setting('gmonk.step', true), ''),
    depends_on text[] DEFAULT nullif(current_setting('gmonk.depends_on', true), '')::text[],
    backend int DEFAULT pg_backend_pid()
)"""
INSERT = "INSERT INTO seen (n) VALUES (%s)"


def seen(dsn: str, column: str = "run") -> dict[int, object]:
    with psycopg.connect(dsn) as conn:
        return dict(conn.execute(f"SELECT n, {column} FROM seen").fetchall())


def url(dsn: str, scheme: str = "postgresql") -> str:
    parts = conninfo_to_dict(dsn)
    return f"{scheme}://{parts['user']}@/{parts['dbname']}?host={quote(parts['host'])}&port={parts['port']}"
