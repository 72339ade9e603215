"""Creating and upgrading the gmonk schema."""

from collections.abc import Sequence

from psycopg import sql

from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError
from gmonk.install import obsolete, scripts
from gmonk.install.event_triggers import SCHEMAS, drop_event_triggers
from gmonk.install.scripts import latest_version, sql_digest

ROLES = """
DO $$
DECLARE role name;
BEGIN
    FOREACH role IN ARRAY '{gmonk_reader,gmonk_operator,gmonk_agent}'::name[] LOOP
        IF to_regrole(role) IS NULL THEN
            BEGIN
                EXECUTE format('CREATE ROLE %I', role);
            EXCEPTION WHEN unique_violation OR duplicate_object THEN NULL;  -- by an install into another database
            END;
        END IF;
    END LOOP;
    IF NOT pg_has_role('gmonk_operator', 'gmonk_reader', 'MEMBER') THEN
        GRANT gmonk_reader TO gmonk_operator;
    END IF;
END $$"""


def has_journal(conn: Connection) -> bool:
    """A copy of the schema alone has the journal's tables, and not even a migration in them."""
    exists = scalar(conn, "SELECT to_regclass('gmonk.migration')")
    return bool(exists and scalar(conn, "SELECT EXISTS (SELECT FROM gmonk.migration)"))


def installed_version(conn: Connection) -> int:
    """0 where there is no journal. A newer one than this release knows is refused."""
    if not has_journal(conn):
        return 0
    version: int = scalar(conn, "SELECT max(version) FROM gmonk.migration")
    if version > latest_version():
        raise GmonkError(
            f"The journal has format {version}, and this gmonk knows formats up to {latest_version()}. Upgrade gmonk."
        )
    return version


def require_installed(conn: Connection) -> None:
    """Raise unless the database holds a journal, with exactly the SQL that this release was written for."""
    version = installed_version(conn)
    if not version and scalar(conn, SCHEMAS):
        raise GmonkError(
            f"Database {conn.info.dbname} has parts of gmonk and no journal, as a copy of its schema does. "
            "Run gmonk install, or to remove them: gmonk uninstall"
        )
    if not version:
        raise GmonkError(f"gmonk is not installed in database {conn.info.dbname}. Run: gmonk install")
    if version < latest_version():
        raise GmonkError(f"The journal has the older format {version}. To upgrade it, run: gmonk install")
    digest = installed_digest(conn)
    if digest is None:
        raise GmonkError("An install is still running, or did not finish. To finish it, run: gmonk install")
    if digest != sql_digest():
        raise GmonkError(
            "The journal's functions are those of another release of gmonk. "
            "Use that release or, if this one is the newer, run: gmonk install"
        )


def needs_upgrade(conn: Connection) -> bool:
    version = installed_version(conn)
    return version > 0 and (version < latest_version() or installed_digest(conn) != sql_digest())


def installed_digest(conn: Connection) -> str | None:
    digest: str | None = scalar(conn, "SELECT digest FROM gmonk.installation")
    return digest


def migrate(conn: Connection) -> None:
    """Apply the migrations not yet applied, then all functions, views and grants. Call inside a transaction."""
    _apply_migrations(conn)
    for script in scripts.repeatable():
        conn.execute(script)


def fresh_definitions(conn: Connection) -> list[obsolete.Definition]:
    """The functions and views of a first install, which is made beside the real one and rolled back."""
    with conn.transaction(force_rollback=True):
        if kept := drop_event_triggers(conn):
            raise GmonkError(
                f"Cannot upgrade: gmonk's event triggers belong to another role ({', '.join(kept)}). "
                "Have that role drop them, and after the install run: SELECT gmonk.install_hooks();"
            )
        for (name,) in conn.execute(f"SELECT oid::regnamespace::text FROM ({SCHEMAS}) s").fetchall():
            names = sql.Identifier(name), sql.Identifier(f"{name}_before_upgrade")
            conn.execute(sql.SQL("ALTER SCHEMA {} RENAME TO {}").format(*names))
        migrate(conn)
        return obsolete.definitions(conn)


def upgrade(conn: Connection, wanted: Sequence[obsolete.Definition]) -> None:
    """Like `migrate`, over another release's SQL. The caller restores the event triggers in the same transaction."""
    conn.execute("LOCK gmonk.migration")  # a daemon that is starting waits, and sees the new format
    conn.execute("UPDATE gmonk.state SET pos = pos + 1")  # a running one stops writing, and starts again
    drop_event_triggers(conn)  # they would run a mixture of the two releases
    public = {old.oid for old in obsolete.definitions(conn) if old.is_public}
    _apply_migrations(conn)
    conn.execute("UPDATE gmonk.installation SET digest = NULL")
    obsolete.rename_obsolete(conn, wanted)
    for script in scripts.repeatable():
        conn.execute(script)
    obsolete.keep_public(conn, public, wanted)


def _apply_migrations(conn: Connection) -> None:
    version = installed_version(conn)
    conn.execute(ROLES)
    if not version:
        # Never IF NOT EXISTS: whoever made a schema of this name first would own the journal.
        conn.execute("CREATE SCHEMA gmonk")
        conn.execute("CREATE TABLE gmonk.migration (version integer PRIMARY KEY, at timestamptz DEFAULT now())")
    for number, script in scripts.migrations().items():
        if number > version:
            conn.execute(script.read_bytes())
            conn.execute("INSERT INTO gmonk.migration VALUES (%s)", [number])
