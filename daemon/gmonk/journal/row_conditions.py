"""Testing an operator's SQL condition on rows that the journal holds as text."""

from collections.abc import Iterator, Mapping
from typing import Any

import psycopg
from psycopg import sql

from gmonk.database import Connection, fetch_pages
from gmonk.errors import UsageError
from gmonk.journal.layouts import Layout
from gmonk.sqlparse.parser import is_expression

PAGE = 10_000  # rows

TYPES = """
SELECT CASE WHEN u.collation_id = 0 THEN name
            WHEN has_schema_privilege(c.collnamespace, 'USAGE') THEN name || ' COLLATE ' || c.oid::regcollation END
FROM unnest(%s::oid[], gmonk.collations_of(%s)) WITH ORDINALITY u (oid, collation_id, n)
LEFT JOIN pg_collation c ON c.oid = u.collation_id, gmonk.base_type(u.oid, -1) b (type, typmod, short_name),
     coalesce(nullif(format_type(type, -1), '???'), 'text') name ORDER BY n"""
# The condition must mean what it means in the operator's psql.
AS_IN_PSQL = """
SET TRANSACTION READ ONLY; SET LOCAL search_path TO DEFAULT; SET LOCAL TimeZone TO DEFAULT;
SET LOCAL DateStyle TO DEFAULT; SET LOCAL row_security = on"""


def row_test(
    conn: Connection, layout: Layout, cells: Mapping[int, sql.Composable], alias: str, condition: str
) -> sql.Composed:
    """An expression that says whether one row passes. `cells` has SQL for each column's text, by its place in `layout`.

    Values are read as their base types, since a domain's checks are its owner's code, and with their columns'
    collations. Excluded columns are not there, nor those whose collation is gone or cannot be named.
    For example: EXISTS (SELECT FROM (SELECT (cells[1])::integer AS id) users WHERE (id < 10))
    """
    if not is_expression(condition):
        raise UsageError(f"--where takes one SQL condition, such as \"status = 'open'\". This is not one: {condition}")
    types = [name for (name,) in conn.execute(TYPES, [list(layout.type_oids), layout.id])]
    columns = (
        sql.SQL("({})::{} AS {}").format(cell, sql.SQL(types[index]), sql.Identifier(layout.names[index]))
        for index, cell in cells.items()
        if layout.declared[index] != "hidden" and types[index]
    )
    return sql.SQL("EXISTS (SELECT FROM (SELECT {}) {} WHERE ({}\n))").format(
        sql.SQL(", ").join(columns), sql.Identifier(alias), sql.SQL(condition)
    )


def run_read_only(conn: Connection, query: sql.Composed) -> Iterator[list[Any]]:
    """Run a query that holds a `row_test`, with the operator's own rights, and roll back whatever else it did.

    Yields its rows a page at a time.
    """
    try:
        with conn.transaction(force_rollback=True):
            conn.execute(AS_IN_PSQL)
            yield from fetch_pages(conn, query, None, PAGE)
    except psycopg.DatabaseError as error:
        if conn.broken or isinstance(error, psycopg.errors.QueryCanceled):
            raise
        hint = (
            " It sees the columns that the journal holds: none that is excluded or generated, or was added later,"
            " or whose collation is gone or in a schema that you may not use."
        )
        problem = f"The --where condition failed: {error.diag.message_primary}."
        raise UsageError(problem + hint * isinstance(error, psycopg.errors.UndefinedColumn)) from None
