"""What `install` needs from the server, each lack with its exact fix."""

from types import SimpleNamespace

from psycopg import sql
from psycopg.rows import kwargs_row

from gmonk.database import Connection
from gmonk.journal.slot import has_slot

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
       current_user AS role
FROM pg_roles r WHERE rolname = current_user"""


def problems(conn: Connection) -> list[str]:
    version = conn.info.server_version // 10000
    if version < 14:
        return [f"The server is PostgreSQL {version}, and gmonk needs 14 or later."]
    facts = conn.cursor(row_factory=kwargs_row(SimpleNamespace)).execute(FACTS).fetchall()[0]
    role, database = (sql.Identifier(name).as_string(conn) for name in (facts.role, conn.info.dbname))
    needs_slot = not has_slot(conn)  # or it replaces its own
    restart = "then restart PostgreSQL"
    checks = [
        (facts.standby, "This server is a standby. Connect to the primary."),
        (
            facts.wal_level != "logical",
            f"wal_level is {facts.wal_level}. Fix: ALTER SYSTEM SET wal_level = logical; {restart}.",
        ),
        (
            needs_slot and facts.slots_used >= facts.slots,
            f"All {facts.slots} replication slots are in use. "
            f"Fix: ALTER SYSTEM SET max_replication_slots = {facts.slots + 1}; {restart}.",
        ),
        (
            facts.senders == 0 or (needs_slot and facts.senders_used >= facts.senders),
            f"max_wal_senders is {facts.senders}, which leaves none for the daemon. "
            f"Fix: ALTER SYSTEM SET max_wal_senders = {facts.senders + 2}; {restart}.",
        ),
        (not facts.replicates, f"Role {role} may not create a replication slot. Fix: ALTER ROLE {role} REPLICATION;"),
        (
            not facts.creates,
            f"Role {role} may not create a schema or publication. Fix: GRANT CREATE ON DATABASE {database} TO {role};",
        ),
        (not facts.has_roles, f"Role {role} may not create gmonk's roles. Fix: ALTER ROLE {role} CREATEROLE;"),
        (facts.name_taken, "A schema named gmonk exists and is not a journal. Fix: ALTER SCHEMA gmonk RENAME TO ...;"),
        (facts.other_owner, f"The journal belongs to {facts.other_owner}. Run the install as that role."),
    ]
    return [message for failed, message in checks if failed]
