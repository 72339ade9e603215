"""Creating and upgrading the gmonk schema."""

from importlib import resources
from importlib.resources.abc import Traversable

from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError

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


def _scripts(folder: str) -> list[Traversable]:
    return sorted((resources.files("gmonk") / "sql" / folder).iterdir(), key=lambda script: script.name)


def _number(script: Traversable) -> int:
    return int(script.name.partition("_")[0])


def latest_version() -> int:
    return _number(_scripts("migrations")[-1])


def installed_version(conn: Connection) -> int:
    """0 where gmonk is not installed. A newer journal than this release knows is refused."""
    if scalar(conn, "SELECT to_regclass('gmonk.migration')") is None:
        return 0
    version: int = scalar(conn, "SELECT max(version) FROM gmonk.migration")
    if version > latest_version():
        raise GmonkError(
            f"The journal has format {version}, and this gmonk knows formats up to {latest_version()}. Upgrade gmonk."
        )
    return version


def require_installed(conn: Connection) -> None:
    version = installed_version(conn)
    if not version:
        raise GmonkError(f"gmonk is not installed in database {conn.info.dbname}. Run: gmonk install")
    if version < latest_version():
        raise GmonkError(f"The journal has the older format {version}. To upgrade it, run: gmonk install")


def migrate(conn: Connection) -> None:
    """Apply the migrations not yet applied, then all functions, views and grants. Call inside a transaction."""
    version = installed_version(conn)
    conn.execute(ROLES)
    if not version:
        # Never IF NOT EXISTS: whoever made a schema of this name first would own the journal.
        conn.execute("CREATE SCHEMA gmonk")
        conn.execute("CREATE TABLE gmonk.migration (version integer PRIMARY KEY, at timestamptz DEFAULT now())")
    for script in _scripts("migrations"):
        if _number(script) > version:
            conn.execute(script.read_bytes())
            conn.execute("INSERT INTO gmonk.migration VALUES (%s)", [_number(script)])
    for script in [*_scripts("functions"), *_scripts("views"), *_scripts("privileges")]:
        conn.execute(script.read_bytes())
