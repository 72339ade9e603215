"""Checking that the server and the role have what gmonk needs, and naming the fix for each thing missing."""

import re
from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

from psycopg import sql
from psycopg.rows import kwargs_row

from gmonk.database import Connection
from gmonk.install.slot import own_slots

FACTS = """
SELECT current_setting('wal_level') AS wal_level, pg_is_in_recovery() AS standby,
       current_setting('max_replication_slots')::int AS slots,
       (SELECT count(*) FROM pg_replication_slots) AS slots_used,
       current_setting('max_wal_senders')::int AS senders, (SELECT count(*) FROM pg_stat_replication) AS senders_used,
       r.rolsuper OR r.rolreplication OR EXISTS (
           SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')) AS replicates,
       has_database_privilege(current_database(), 'CREATE') AS creates,
       r.rolsuper OR r.rolcreaterole OR (
           SELECT count(*) = 3 FROM pg_roles WHERE rolname IN ('gmonk_reader', 'gmonk_operator', 'gmonk_agent')
       ) AS has_roles,
       current_setting('synchronous_standby_names') AS synchronous, getdatabaseencoding() AS encoding,
       current_user AS role
FROM pg_roles r WHERE rolname = current_user"""
# The journal has the table `migration`, even in a copy of the schema alone. gmonk_hooks has one table.
SCHEMAS = """
SELECT nspname, nspowner::regrole::text, pg_has_role(nspowner, 'USAGE'), CASE nspname
    WHEN 'gmonk' THEN EXISTS (SELECT FROM pg_class WHERE (relnamespace, relname) = (n.oid, 'migration'))
    ELSE NOT EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname <> 'inbox_parent') END
FROM pg_namespace n WHERE nspname IN ('gmonk', 'gmonk_hooks') ORDER BY 1"""
# An undo runs a table's code in a temporary function, which it hands to the table's owner. A superuser always may.
TABLE_OWNERS = """
WITH installer AS (
    SELECT oid, rolsuper FROM pg_roles
    WHERE oid = coalesce((SELECT nspowner FROM pg_namespace WHERE nspname = 'gmonk'),
                         quote_ident(current_user)::regrole)
), owners (oid) AS (
    SELECT relowner FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND relpersistence = 'p' AND nspname !~ '^(pg_|information_schema$)'
      AND NOT EXISTS (
          SELECT FROM pg_class t JOIN pg_namespace s ON s.oid = t.relnamespace, unnest(%s::text[]) pattern
          WHERE t.oid IN (c.oid, pg_partition_root(c.oid))
            AND s.nspname || '.' || t.relname
                LIKE replace(regexp_replace(pattern, '[\\\\%%_]', '\\\\\\&', 'g'), '*', '%%'))
    UNION SELECT oid FROM installer)
SELECT i.oid::regrole::text, o.oid::regrole::text, has_database_privilege(o.oid, current_database(), 'TEMP'),
       pg_has_role(i.oid, o.oid, CASE WHEN current_setting('server_version_num')::int >= 160000
                                      THEN 'SET' ELSE 'MEMBER' END)
FROM installer i, owners o WHERE NOT rolsuper AND pg_has_role(i.oid, o.oid, 'USAGE') ORDER BY 2"""

# Before these minor releases, pgoutput sends NULL in an old row for a column that was added with a default.
FIRST_SOUND_MINOR = {15: 6, 16: 2}


class Lack(NamedTuple):
    text: str
    fix: str


def problems(conn: Connection, excluded_tables: Sequence[str] = ()) -> list[Lack]:
    version = conn.info.server_version // 10000
    if version < 14:
        return [Lack(f"The server is PostgreSQL {version}.", "Upgrade it to 14 or later.")]
    return [*_capture_lacks(conn), *undo_lacks(conn, excluded_tables)]


def ownership_lacks(conn: Connection) -> list[Lack]:
    """Why this role may neither change nor drop the schemas that have gmonk's names."""
    lacks = []
    for name, owner, is_member, is_gmonks in conn.execute(SCHEMAS).fetchall():
        if not is_gmonks:
            text = f"A schema named {name} exists and is not gmonk's."
            lacks.append(Lack(text, f"ALTER SCHEMA {name} RENAME TO {name}_old;"))
        elif not is_member:
            lacks.append(Lack(f"The schema {name} belongs to {owner}.", "Run the command as that role."))
    return lacks


def undo_lacks(conn: Connection, excluded_tables: Sequence[str]) -> list[Lack]:
    """What lets capture run, and then makes an undo fail or go wrong. It can arise after the install too."""
    lacks = []
    major, minor = divmod(conn.info.server_version, 10000)
    if minor < (sound := FIRST_SOUND_MINOR.get(major, 0)):
        text = (
            f"PostgreSQL {major}.{minor} streams NULL as the old value of a column that was added with a default, "
            "and an undo would write that NULL."
        )
        lacks.append(Lack(text, f"Update the server to {major}.{sound} or later."))
    database = sql.Identifier(conn.info.dbname).as_string(conn)
    for installer, owner, has_temp, may_set in conn.execute(TABLE_OWNERS, [list(excluded_tables)]).fetchall():
        if not has_temp:
            text = f"Role {owner} may not create temporary objects, and an undo of its tables needs them."
            lacks.append(Lack(text, f"GRANT TEMPORARY ON DATABASE {database} TO {owner};"))
        if not may_set:
            text = f"Role {installer} may not SET ROLE to {owner}, and an undo of its tables acts as that role."
            lacks.append(Lack(text, f"GRANT {owner} TO {installer} WITH SET TRUE;"))
    return lacks


def _capture_lacks(conn: Connection) -> list[Lack]:
    facts = conn.cursor(row_factory=kwargs_row(SimpleNamespace)).execute(FACTS).fetchall()[0]
    role, database = (sql.Identifier(name).as_string(conn) for name in (facts.role, conn.info.dbname))
    needs_slot = not own_slots(conn)  # or it replaces its own
    restart = "then restart PostgreSQL."
    checks = [
        (facts.standby, "This server is a standby.", "Connect to the primary."),
        (
            facts.wal_level != "logical",
            f"wal_level is {facts.wal_level}.",
            f"ALTER SYSTEM SET wal_level = logical; {restart}",
        ),
        (
            needs_slot and facts.slots_used >= facts.slots,
            f"max_replication_slots is {facts.slots}, which leaves none for gmonk.",
            f"ALTER SYSTEM SET max_replication_slots = {facts.slots + 1}; {restart}",
        ),
        (
            facts.senders == 0 or (needs_slot and facts.senders_used >= facts.senders),
            f"max_wal_senders is {facts.senders}, which leaves none for the daemon.",
            f"ALTER SYSTEM SET max_wal_senders = {facts.senders + 2}; {restart}",
        ),
        (counts_as_standby(facts.synchronous), *SYNCHRONOUS),
        (
            facts.encoding == "EUC_TW",
            "The database's encoding, EUC_TW, is one that the daemon cannot read.",
            "Dump it and restore it into a UTF8 database.",
        ),
        (not facts.replicates, f"Role {role} may not create a replication slot.", f"ALTER ROLE {role} REPLICATION;"),
        (
            not facts.creates,
            f"Role {role} may not create a schema or publication.",
            f"GRANT CREATE ON DATABASE {database} TO {role};",
        ),
        (not facts.has_roles, f"Role {role} may not create gmonk's roles.", f"ALTER ROLE {role} CREATEROLE;"),
    ]
    return [Lack(text, fix) for failed, text, fix in checks if failed]


SYNCHRONOUS = Lack(
    "synchronous_standby_names matches the daemon, so commits could wait for it and be acknowledged with no real copy.",
    "ALTER SYSTEM SET synchronous_standby_names = '<the real standbys, by name>'; SELECT pg_reload_conf();",
)


def counts_as_standby(synchronous_standby_names: str) -> bool:
    return bool(re.search(r'(^|[\s,(])"?(\*|gmonk)"?($|[\s,)])', synchronous_standby_names, re.IGNORECASE))
