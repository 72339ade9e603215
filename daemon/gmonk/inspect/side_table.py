"""Copying past rows into a new, typed table, for `state-at --into`. All of it runs with the caller's own rights."""

from dataclasses import dataclass, replace

import psycopg
from psycopg import sql

from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError, UsageError
from gmonk.inspect.state_at import PastQuery, hurrying_daemon

UNKNOWN = "gmonk_unknown"

SCHEMA = """
SELECT nspname ^@ 'pg_' OR gmonk.is_own_schema(oid), has_schema_privilege(oid, 'CREATE') FROM pg_namespace
WHERE nspname = %s"""

TABLES = """
SELECT DISTINCT format('%%I.%%I', schema_name, table_name)
FROM unnest(gmonk.layouts_before(gmonk.action_numbered(%s, %s), NULL)) ORDER BY 1"""

# Each column of the table, or of any of its partitions, with its type under any domain. The type is found by name,
# since an undo or a restore may have made it anew. It is null where the column has to be text: the type is gone, is
# not the caller's to use, names catalog objects that may be gone, or has a domain inside, whose checks are its owner's
# code.
COLUMNS = """
SELECT c.name, CASE WHEN count(DISTINCT typed.name) = 1 AND count(typed.name) = count(*) THEN min(typed.name) END,
       bool_and(typed.oid < 16384)
FROM unnest(gmonk.layouts_before(gmonk.action_numbered(%s, %s), %s)) l JOIN gmonk.relation r ON r.id = l.relation,
     unnest(l.column_ids, l.names, l.type_oids, l.types, l.typmods, l.declared)
         WITH ORDINALITY c (id, name, oid, type, typmod, declared, n)
LEFT JOIN LATERAL (
    SELECT t.oid, format_type(t.oid, c.typmod) AS name FROM pg_type t
    WHERE CASE WHEN right(c.type, length(t.typname)) = t.typname AND t.typtype <> 'd'
               THEN (gmonk.base_type(t.oid, -1)).name = c.type END AND c.type !~ '^_?(reg[a-z]+|aclitem)$'
      AND has_type_privilege(t.oid, 'USAGE') AND has_schema_privilege(t.typnamespace, 'USAGE')
      AND NOT EXISTS (
          WITH RECURSIVE part (oid) AS (
              SELECT t.oid UNION
              SELECT inside.oid FROM part JOIN pg_type p USING (oid), LATERAL (
                  SELECT p.typelem UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = p.typrelid
                  UNION ALL SELECT rngsubtype FROM pg_range WHERE p.oid IN (rngtypid, rngmultitypid)) inside (oid))
          SELECT FROM part JOIN pg_type p USING (oid) WHERE p.typtype = 'd')
    ORDER BY t.oid = c.oid::oid DESC, t.oid LIMIT 1) typed ON true
WHERE c.declared <> 'hidden' AND c.id <> ALL (r.hidden)
GROUP BY c.name ORDER BY min(c.n), c.name"""

# jsonb_to_record calls each type's input function, where a cast from text could be a function of the type's owner.
# The hooks cover a table once CREATE TABLE AS has filled it, so its rows are not journaled a second time.
# The setting tells the caller whether any row was incomplete.
CREATE = """
CREATE TABLE {table} AS
SELECT {columns} FROM {rows} p, jsonb_to_record(p.key || coalesce(p."row", '{{}}')) r ({definitions})
WHERE CASE WHEN p.unknown IS NULL THEN p."row" IS NOT NULL
           ELSE set_config('gmonk.met_unknown', 'on', true) = 'on' END"""

# What default privileges have given away. A role that reads the journal learns nothing new, and may be the one whose
# pg_dump would fail on a table that it cannot read.
GRANTS = """
SELECT r.rolname, bool_or(a.privilege_type = 'SELECT' AND has_table_privilege(r.oid, 'gmonk.change', 'SELECT')) IS TRUE
FROM pg_class c, aclexplode(c.relacl) a LEFT JOIN pg_roles r ON r.oid = a.grantee
WHERE c.oid = %s::regclass AND a.grantee <> c.relowner GROUP BY 1 ORDER BY 1"""


@dataclass(frozen=True)
class SideColumn:
    name: str
    type: str | None  # None where its values are kept as text
    built_in: bool | None


@dataclass(frozen=True)
class SideTable:
    into: str
    rows: int
    unknown: int  # how many of them are incomplete
    unknown_column: str | None  # which says why; the table has it only if some are
    text_columns: list[str]  # those that could not have their own type
    readers: list[str]  # the roles, besides its owner, that were left a grant


def copy_rows(conn: Connection, dsn: str, query: PastQuery, into: str) -> SideTable:
    """The table appears whole or not at all. Rows that did not exist at that moment are not in it."""
    name = _free_name(conn, into)
    if query.table is None:
        tables = [row[0] for row in conn.execute(TABLES, [query.run, query.seq])]
        if len(tables) != 1:
            touched = ", ".join(tables) or "no rows"
            raise UsageError(f"--into takes the rows of one table: give --table. Run {query.run} touched {touched}.")
    columns = [SideColumn(*row) for row in conn.execute(COLUMNS, [query.run, query.seq, query.table])]
    if not columns:
        raise GmonkError(f"The journal holds no columns of {query.table or tables[0]} at that moment.")
    with hurrying_daemon(dsn):
        try:
            return _create(conn, query, name, columns)
        except psycopg.DataError:
            # A user's type may have changed so that it refuses an old value, as an enum does whose label was renamed.
            lenient = [column if column.built_in else replace(column, type=None) for column in columns]
            if lenient == columns:
                raise
            return _create(conn, query, name, lenient)


def _free_name(conn: Connection, given: str) -> tuple[str, str]:
    """The schema and name that `given` would have in the caller's psql."""
    try:
        parts: list[str] = scalar(conn, "SELECT parse_ident(%s)", given)
    except psycopg.errors.InvalidParameterValue:
        parts = []
    if not 1 <= len(parts) <= 2 or scalar(conn, "SELECT %s::text::name::text", parts[-1]) != parts[-1]:
        raise UsageError(f"--into takes a table's name as SQL writes it, of at most 63 bytes, and not {given!r}.")
    if len(parts) == 1:
        with conn.transaction(force_rollback=True):
            conn.execute("SET LOCAL search_path TO DEFAULT")
            parts.insert(0, scalar(conn, "SELECT pg_catalog.current_schema()"))
    schema, name = parts
    is_system, may_create = conn.execute(SCHEMA, [schema]).fetchone() or (False, None)
    if schema is None or is_system:
        raise UsageError("--into needs a schema of your own for the table, as in: --into public.old_rows")
    if not may_create:
        why = "does not exist" if may_create is None else f"does not let role {conn.info.user} create tables"
        raise GmonkError(f"Schema {schema} {why}. Name another, as in: --into SCHEMA.TABLE")
    return schema, name


def _create(conn: Connection, query: PastQuery, name: tuple[str, str], columns: list[SideColumn]) -> SideTable:
    table, shown = sql.Identifier(*name), scalar(conn, "SELECT format('%%I.%%I', %s::text, %s::text)", *name)
    selected, defined = zip(*map(_column_sql, columns), strict=True)

    def fill(*more: sql.Composable) -> int:
        statement = sql.SQL(CREATE).format(
            table=table,
            columns=sql.SQL(", ").join([*selected, *more]),
            rows=query.call(),
            definitions=sql.SQL(", ").join(defined),
        )
        try:
            return conn.execute(statement).rowcount
        except (psycopg.errors.DuplicateTable, psycopg.errors.DuplicateObject):
            raise GmonkError(f"{shown} already exists, and was left as it is. Give --into a new name.") from None

    # The table has a column for the reasons only if it needs one, so INSERT ... SELECT * works exactly when every row
    # is whole. Dropping that column afterwards would make the hooks save a copy of the table.
    incomplete, unknown_column = 0, None
    with conn.transaction():
        with conn.transaction():
            rows = fill()
            if scalar(conn, "SELECT current_setting('gmonk.met_unknown', true)"):
                unknown_column = _unused_name(UNKNOWN, columns)
                raise psycopg.Rollback
        if unknown_column:
            unknown = sql.Identifier(unknown_column)
            rows = fill(sql.SQL("p.unknown AS {}").format(unknown))
            incomplete = scalar(conn, sql.SQL("SELECT count({}) FROM {}").format(unknown, table))
        readers = _keep_private(conn, table, shown)
    as_text = [column.name for column in columns if column.type is None]
    return SideTable(shown, rows, incomplete, unknown_column, as_text, readers)


def _unused_name(name: str, columns: list[SideColumn]) -> str:
    while any(column.name == name for column in columns):
        name += "_"
    return name


def _column_sql(column: SideColumn) -> tuple[sql.Composable, sql.Composable]:
    """The column in the select list, and in the definition of the record: `r."id"` and `"id" integer`."""
    name, own_type = sql.Identifier(column.name), sql.SQL(column.type or "text")
    if column.type in ("json", "jsonb"):  # jsonb_to_record would take the text for a JSON string
        return sql.SQL("r.{}::{}").format(name, own_type), sql.SQL("{} text").format(name)
    return sql.SQL("r.{}").format(name), sql.SQL("{} {}").format(name, own_type)


def _keep_private(conn: Connection, table: sql.Identifier, name: str) -> list[str]:
    grants = conn.execute(GRANTS, [name]).fetchall()
    for role, keeps_select in grants:
        grantee = sql.Identifier(role) if role else sql.SQL("PUBLIC")
        conn.execute(sql.SQL("REVOKE ALL ON {} FROM {}").format(table, grantee))
        if keeps_select:
            conn.execute(sql.SQL("GRANT SELECT ON {} TO {}").format(table, grantee))
    return [role for role, keeps_select in grants if keeps_select]
