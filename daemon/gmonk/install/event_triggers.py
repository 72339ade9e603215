"""Finding and dropping gmonk's event triggers. It uses only the catalog, so it works on any release."""

from psycopg import sql

from gmonk.database import Connection

SCHEMAS = "SELECT oid FROM pg_namespace WHERE nspname IN ('gmonk', 'gmonk_hooks')"

EVENT_TRIGGERS = f"""
SELECT evtname, pg_has_role(evtowner, 'USAGE') FROM pg_event_trigger JOIN pg_proc p ON p.oid = evtfoid
WHERE pronamespace IN ({SCHEMAS}) ORDER BY 1"""


def drop_event_triggers(conn: Connection) -> list[str]:
    """Returns those that stay, because they belong to another role. Call inside a transaction."""
    found = conn.execute(EVENT_TRIGGERS).fetchall()
    for name, is_ours in found:
        if is_ours:
            conn.execute(sql.SQL("DROP EVENT TRIGGER {}").format(sql.Identifier(name)))
    return [name for name, is_ours in found if not is_ours]
