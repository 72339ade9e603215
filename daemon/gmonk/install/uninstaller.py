"""`gmonk uninstall`: removing gmonk from a database, with or without its journal."""

from functools import partial

from psycopg import sql

from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError
from gmonk.install.dependents import refuse_dependents
from gmonk.install.event_triggers import SCHEMAS, drop_event_triggers
from gmonk.install.locks import Track, briefly, lock_installation
from gmonk.install.migrations import installed_version, require_installed
from gmonk.install.preflight import ownership_lacks
from gmonk.install.slot import drop_slot, own_slots

OWN_PUBLICATION = "pubname ~ '^gmonk_([0-9]|inbox)$'"
USER_TABLES = """
SELECT oid, oid::regclass::text FROM pg_class
WHERE relkind = 'f' OR relkind IN ('r', 'p') AND gmonk.is_user_table(oid)"""
TRIGGERS = f"""
SELECT tgrelid, tgname, obj_description(t.oid, 'pg_trigger') AS own_identity
FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid WHERE pronamespace IN ({SCHEMAS})"""
MEMBERSHIPS = f"""
SELECT prrelid, pubname FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE {OWN_PUBLICATION}"""
TOUCHED_TABLES = f"""
SELECT oid, oid::regclass::text FROM pg_class WHERE pg_has_role(relowner, 'USAGE')
   AND oid IN (SELECT tgrelid FROM ({TRIGGERS}) t) AND relnamespace NOT IN ({SCHEMAS})"""
# See gmonk.note_own_identity. A dump may have left the comments out, so a table that someone else publishes is never
# left without an identity.
OWN_IDENTITY = f"""
SELECT coalesce(
    (SELECT format('USING INDEX %%I', relname) FROM pg_index JOIN pg_class i ON i.oid = indexrelid
     WHERE indrelid = c.oid AND format('USING INDEX %%I', relname) = noted),
    CASE WHEN noted IN ('FULL', 'NOTHING') THEN noted
         WHEN EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary) OR NOT EXISTS (
             SELECT FROM pg_publication p, pg_get_publication_tables(pubname::text) t
             WHERE NOT {OWN_PUBLICATION} AND (pubupdate OR pubdelete)
               AND t.relid IN (SELECT c.oid UNION SELECT pg_partition_ancestors(c.oid)))
         THEN 'DEFAULT' END)
FROM pg_class c, LATERAL (SELECT max(own_identity) FROM ({TRIGGERS}) t WHERE tgrelid = c.oid) n (noted)
WHERE c.oid = %s AND relreplident = 'f' AND relkind = 'r' AND (  -- it was published, not captured by a row trigger
    SELECT bool_or(tgname ~ '^gmonk_write_') AND NOT bool_or(tgname ~ '^gmonk_copy_')
    FROM pg_trigger WHERE tgrelid = c.oid)"""

REFUSAL = "These depend on gmonk's schema, which has to be dropped."


def uninstall(conn: Connection, patience: float, track: Track = iter, *, keep_journal: bool = False) -> bool:
    """False if there was nothing to remove. One that is interrupted can be run again."""
    lock_installation(conn, patience)
    for lack in ownership_lacks(conn):
        raise GmonkError(f"{lack.text} {lack.fix}")
    if keep_journal:
        require_installed(conn)
    else:
        refuse_dependents(conn, REFUSAL)
    version = installed_version(conn)
    found = bool(scalar(conn, SCHEMAS) or own_slots(conn) or _publications(conn))
    drop_slot(conn)  # first, so that an uninstall that stops halfway holds no WAL
    try:
        with conn.transaction():
            drop_event_triggers(conn)
        for oid, name in track(conn.execute(USER_TABLES if version else TOUCHED_TABLES).fetchall()):
            if version:
                briefly(conn, oid, name, patience, partial(conn.execute, "SELECT gmonk.uninstall_table(%s)", [oid]))
            else:
                briefly(conn, oid, name, patience, partial(_clear_table, conn, oid, name))
        briefly(conn, None, "the journal", patience, partial(_finish, conn, keep_journal))
    except GmonkError as error:
        command = "gmonk uninstall --keep-journal" if keep_journal else "gmonk uninstall"
        raise GmonkError(f"{error}\nCapture has stopped. To remove what is left, run: {command}") from error
    return found


def _clear_table(conn: Connection, oid: int, name: str) -> None:
    """What gmonk.uninstall_table does, from the catalog alone."""
    table, identity = sql.SQL(name), scalar(conn, OWN_IDENTITY, oid)
    for _, publication in conn.execute(f"{MEMBERSHIPS} AND prrelid = %s", [oid]).fetchall():
        conn.execute(sql.SQL("ALTER PUBLICATION {} DROP TABLE ONLY {}").format(sql.Identifier(publication), table))
    if identity:
        conn.execute(sql.SQL("ALTER TABLE ONLY {} REPLICA IDENTITY {}").format(table, sql.SQL(identity)))
    for _, trigger, _ in conn.execute(f"{TRIGGERS} AND tgrelid = %s", [oid]).fetchall():
        conn.execute(sql.SQL("DROP TRIGGER {} ON {}").format(sql.Identifier(trigger), table))


def _finish(conn: Connection, keep_journal: bool) -> None:
    for name in _publications(conn):
        conn.execute(sql.SQL("DROP PUBLICATION {}").format(sql.Identifier(name)))
    if keep_journal:
        conn.execute("UPDATE gmonk.state SET slot = NULL, pos = pos + 1")
    else:
        refuse_dependents(conn, REFUSAL)  # again: the tables may have taken a while
        conn.execute("DROP SCHEMA IF EXISTS gmonk, gmonk_hooks CASCADE")


def _publications(conn: Connection) -> list[str]:
    return [row[0] for row in conn.execute(f"SELECT pubname FROM pg_publication WHERE {OWN_PUBLICATION}")]
