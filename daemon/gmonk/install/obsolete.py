"""Dropping the functions and views of an earlier release that this one no longer has.

All others are replaced in place: the application's sessions are running them, and would fail if they were dropped.
"""

from collections.abc import Sequence
from typing import NamedTuple

from psycopg import sql

from gmonk.database import Connection
from gmonk.install.dependents import refuse_dependents
from gmonk.install.event_triggers import SCHEMAS

DEFINITIONS = f"""
SELECT oid, 'ROUTINE', format('%s.%I', pronamespace::regnamespace, proname), oid::regprocedure::text,
       format('%s (%s) %s;', prokind, pg_get_function_arguments(oid), pg_get_function_result(oid)),
       has_function_privilege('public', oid, 'EXECUTE')
FROM pg_proc WHERE pronamespace IN ({SCHEMAS})
UNION ALL
SELECT oid, 'VIEW', oid::regclass::text, oid::regclass::text,
       (SELECT string_agg(format('%I %s %s;', attname, format_type(atttypid, atttypmod), attcollation), ''
                          ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = c.oid), false
FROM pg_class c WHERE relkind = 'v' AND relnamespace IN ({SCHEMAS})"""

REFUSAL = "Cannot upgrade: these depend on functions or views of gmonk that this release removes or changes."


class Definition(NamedTuple):
    oid: int
    kind: str
    name: str
    identity: str  # as DDL names it
    signature: str  # CREATE OR REPLACE can only add to its end, as it adds columns to a view
    is_public: bool


def definitions(conn: Connection) -> list[Definition]:
    return [Definition(*row) for row in conn.execute(DEFINITIONS)]


def find_obsolete(conn: Connection, wanted: Sequence[Definition]) -> list[Definition]:
    signatures = {(new.kind, new.identity): new.signature for new in wanted}
    return [
        old for old in definitions(conn) if not signatures.get((old.kind, old.identity), "").startswith(old.signature)
    ]


def rename_obsolete(conn: Connection, wanted: Sequence[Definition]) -> None:
    """Free the names that are wanted. Nothing is dropped yet, since the tables' triggers may still call it."""
    obsolete = find_obsolete(conn, wanted)
    refuse_dependents(conn, REFUSAL, [old.oid for old in obsolete])
    names = {(new.kind, new.name) for new in wanted}
    for old in obsolete:
        if (old.kind, old.name) in names:
            conn.execute(_ddl("ALTER {} {} RENAME TO {}", old, sql.Identifier(f"obsolete_{old.oid}")))


def keep_public(conn: Connection, public: set[int], wanted: Sequence[Definition]) -> None:
    """Give PUBLIC back the obsolete functions with these oids: a trigger's condition runs with the writer's rights."""
    for old in find_obsolete(conn, wanted):
        if old.oid in public:
            conn.execute(_ddl("GRANT EXECUTE ON {} {} TO PUBLIC", old))


def drop_obsolete(conn: Connection, wanted: Sequence[Definition]) -> None:
    obsolete = find_obsolete(conn, wanted)
    refuse_dependents(conn, REFUSAL, [old.oid for old in obsolete])
    for old in obsolete:  # they may depend on each other
        conn.execute(_ddl("DROP {} IF EXISTS {} CASCADE", old))


def _ddl(template: str, target: Definition, *more: sql.Composable) -> sql.Composed:
    return sql.SQL(template).format(sql.SQL(target.kind), sql.SQL(target.identity), *more)
