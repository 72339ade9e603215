"""What `install` needs from the server, each lack with its exact fix."""

import re
from types import SimpleNamespace
from typing import NamedTuple

from psycopg import sql
from psycopg.rows import kwargs_row

from gmonk.database import Connection
from gmonk.journal.slot import own_slots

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
       to_regnamespace('gmonk') IS NOT NULL AND NOT EXISTS (
           SELECT FROM pg_tables WHERE (schemaname, tablename) = ('gmonk', 'migration')) AS name_taken,
       (SELECT nspowner::regrole::text FROM pg_namespace
        WHERE nspname = 'gmonk' AND NOT pg_has_role(nspowner, 'USAGE')) AS other_owner,
       current_setting('synchronous_standby_names') AS synchronous, getdatabaseencoding() AS encoding,
       current_user AS role
FROM pg_roles r WHERE rolname = current_user"""


class Lack(NamedTuple):
    text: str
    fix: str


def problems(conn: Connection) -> list[Lack]:
    version = conn.info.server_version // 10000
    if version < 14:
        return [Lack(f"The server is PostgreSQL {version}.", "Upgrade it to 14 or later.")]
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
        (
            facts.name_taken,
            "A schema named gmonk exists and is not a journal.",
            "ALTER SCHEMA gmonk RENAME TO gmonk_old;",
        ),
        (facts.other_owner, f"The journal belongs to {facts.other_owner}.", "Run the install as that role."),
    ]
    return [Lack(text, fix) for failed, text, fix in checks if failed]


SYNCHRONOUS = Lack(
    "synchronous_standby_names matches the daemon, so commits could wait for it and be acknowledged with no real copy.",
    "ALTER SYSTEM SET synchronous_standby_names = '<the real standbys, by name>'; SELECT pg_reload_conf();",
)


def counts_as_standby(synchronous_standby_names: str) -> bool:
    return bool(re.search(r'(^|[\s,(])"?(\*|gmonk)"?($|[\s,)])', synchronous_standby_names, re.IGNORECASE))
