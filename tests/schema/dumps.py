"""A database as pg_dump sees it, with its rows: what an undo has to give back."""

import re
import subprocess
from pathlib import Path

from gmonk.database import connect
from gmonk.sandbox.programs import server_programs

ROLE = "DO $$ BEGIN CREATE ROLE {} LOGIN; EXCEPTION WHEN duplicate_object THEN NULL; END $$;"
EVERYTHING = ROLE.format("shopkeeper") + Path(__file__).with_name("everything.sql").read_text()
TABLES = """
select c.oid::regclass::text, string_agg(quote_ident(attname), ', ' order by attname)
from pg_class c join pg_namespace n on n.oid = relnamespace join pg_attribute on attrelid = c.oid
where relkind in ('r', 'm') and relispopulated and nspname !~ '^(pg_|information_schema$|gmonk$)'
  and attnum > 0 and not attisdropped group by c.oid"""
NOT_THE_USERS = re.compile(r"gmonk|REPLICA IDENTITY FULL|^\\(un)?restrict")


def program(name, *args):
    return subprocess.run([server_programs() / name, *map(str, args)], capture_output=True, text=True, check=False)


def definitions(dsn):
    """The statements of a schema-only dump. A restored column comes last, so a table's lines are sorted."""
    dumped = program("pg_dump", "--schema-only", "--exclude-schema=gmonk", dsn)
    assert dumped.returncode == 0, dumped.stderr
    statements = set()
    for statement in re.sub(r"(?m)^--.*\n", "", dumped.stdout).strip().split("\n\n"):
        lines = [line.rstrip(",") for line in statement.strip().splitlines()]
        if not NOT_THE_USERS.search(statement.strip()):
            statements.add("\n".join(sorted(lines) if re.match(r"\s*CREATE (UNLOGGED )?TABLE", statement) else lines))
    # PostgreSQL writes IN over varchar one way when it first reads it, and another once it has read that.
    return {re.sub(r"[()]|::text(\[\])?", "", text) if "ARRAY[" in text else text for text in statements}


def state(dsn):
    with connect(dsn) as conn:
        rows = [
            f"{table} {row[0]}"
            for table, columns in conn.execute(TABLES).fetchall()
            for row in conn.execute(f"select row({columns})::text from only {table}")
        ]
    return sorted([*definitions(dsn), *rows])
