"""Creating and dropping the replication slot."""

import re
import time

import psycopg

from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError
from gmonk.install.locks import briefly, in_the_way

# A restored journal names the slot of the database that it was dumped from, which is not ours to drop.
# One with a default name is ours even if the schema that knew of it was dropped by hand.
OWN = """
SELECT slot_name FROM pg_replication_slots
WHERE database = current_database() AND (slot_name = %s OR slot_name ~ ('^gmonk_.+_' || datoid || '$'))"""
NAMED = "FROM pg_replication_slots WHERE slot_name = ANY (%s)"
MAY_READ_STATE = """
SELECT has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid
WHERE (nspname, relname, attname) = ('gmonk', 'state', 'slot')"""


def own_slots(conn: Connection) -> list[str]:
    named = scalar(conn, MAY_READ_STATE) and scalar(conn, "SELECT slot FROM gmonk.state")
    return [row[0] for row in conn.execute(OWN, [named or None])]


def replace_slot(conn: Connection, name: str | None, fault: str, patience: float) -> None:
    drop_slot(conn)
    if name is None:
        oid = scalar(conn, "SELECT oid FROM pg_database WHERE datname = current_database()")
        name = f"gmonk_{re.sub('[^a-z0-9]', '_', conn.info.dbname.lower())[:40]}_{oid}"
    if scalar(conn, "SELECT true FROM pg_replication_slots WHERE slot_name = %s", name):
        raise GmonkError(f"A replication slot named {name} is already in use. Choose another with the setting 'slot'.")
    # Named first, so that no failure leaves a slot that nobody knows of; with no position, it counts as broken.
    claim = "UPDATE gmonk.state SET slot = %s, lsn = '0/0', pos = pos + 1"
    briefly(conn, None, "the journal", patience, lambda: conn.execute(claim, [name]))
    failover = ", failover => true" if conn.info.server_version >= 170000 else ""
    try:
        with conn.transaction():
            conn.execute("SELECT set_config('lock_timeout', %s, true)", [f"{max(1, round(patience * 1000))}ms"])
            lsn = scalar(conn, f"SELECT lsn FROM pg_create_logical_replication_slot(%s, 'pgoutput'{failover})", name)
    except psycopg.errors.LockNotAvailable as error:
        raise GmonkError(
            f"Could not create the replication slot within {patience:g} s: it waits for every open transaction. "
            f"In the way: {in_the_way(conn, None)}. End that transaction, or allow longer with --lock-timeout."
        ) from error
    conn.execute("SELECT gmonk.start_from(%s, %s, %s)", [name, lsn, fault])


def drop_slot(conn: Connection) -> None:
    """A running daemon takes the slot again within moments of being cut off, so this tries more often than it does."""
    deadline = time.monotonic() + 10
    while slots := own_slots(conn):
        try:
            conn.execute(f"SELECT pg_terminate_backend(active_pid) {NAMED}", [slots])
        except psycopg.errors.InsufficientPrivilege as error:
            raise GmonkError("A daemon is reading the slot, and this role may not end its session. Stop it.") from error
        try:
            conn.execute(f"SELECT pg_drop_replication_slot(slot_name) {NAMED}", [slots])
        except psycopg.errors.ObjectInUse:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)
