"""`install` and `uninstall`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import psycopg
from psycopg import sql
from psycopg.types.json import Jsonb

from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError
from gmonk.journal import preflight
from gmonk.journal.dependents import refuse_dependents
from gmonk.journal.locks import briefly
from gmonk.journal.migrations import installed_version, latest_version, migrate
from gmonk.journal.slot import drop_slot, own_slots, replace_slot
from gmonk.settings import Settings

Tables = Sequence[tuple[int, str]]
Track = Callable[[Tables], Iterable[tuple[int, str]]]

# Parents first, so that a partition's layout can name them.
USER_TABLES = """
SELECT oid, oid::regclass::text AS name FROM pg_class WHERE relkind IN ('r', 'p') AND gmonk.is_user_table(oid)
ORDER BY cardinality(gmonk.ancestors(oid)), 1"""
UNMATCHED_SETTINGS = """
SELECT name FROM unnest(%s::text[]) name
EXCEPT SELECT unnest(ARRAY[nspname || '.' || relname, nspname || '.' || relname || '.' || attname])
       FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace"""

OTHER_OWNER = """
SELECT nspowner::regrole::text FROM pg_namespace WHERE nspname = 'gmonk' AND NOT pg_has_role(nspowner, 'USAGE')"""
HOOKS = """
SELECT evtname FROM pg_event_trigger JOIN pg_proc p ON p.oid = evtfoid WHERE pronamespace = 'gmonk'::regnamespace"""
PUBLICATIONS = "SELECT pubname FROM pg_publication WHERE pubname ~ '^gmonk_([0-9]|inbox)$'"


@dataclass(frozen=True)
class Installed:
    slot: str
    covered: int
    uncovered: dict[str, str]
    gap: str | None
    follows_ddl: bool
    unmatched_settings: list[str]


def install(conn: Connection, settings: Settings | None, patience: float, track: Track = iter) -> Installed:
    """With no settings, those stored stay. A first install that fails takes back all that it did."""
    _take_turn(conn, patience)
    if found := preflight.problems(conn):
        listed = "".join(f"\n- {text} Fix: {fix}" for text, fix in found)
        raise GmonkError(f"Cannot install; nothing was changed.{listed}")
    fresh = not installed_version(conn)
    try:
        return _install(conn, settings, patience, track)
    except BaseException as error:
        if fresh and not conn.broken and installed_version(conn):
            try:
                uninstall(conn, max(patience, 5))
            except GmonkError as second:
                raise GmonkError(f"{error}\nTaking the install back failed too. {second}") from error
        raise


def _take_turn(conn: Connection, patience: float) -> None:
    """One install or uninstall at a time. The lock lasts as long as the connection."""
    lock = partial(conn.execute, "SELECT pg_advisory_lock(hashtext('gmonk install'))")
    briefly(conn, None, "the journal against another install", patience, lock)


def _install(conn: Connection, settings: Settings | None, patience: float, track: Track) -> Installed:
    briefly(conn, None, "the journal", patience, partial(_set_up_schema, conn, settings))
    used_before = scalar(conn, "SELECT origin IS NOT NULL FROM gmonk.state")
    fault = scalar(conn, "SELECT gmonk.capture_fault()")
    if fault:
        replace_slot(conn, settings.slot if settings else None, fault, patience)
    try:
        conn.execute("SELECT gmonk.install_hooks()")
        follows_ddl = True
    except psycopg.errors.InsufficientPrivilege:
        follows_ddl = False
    # Every layout is announced each time: an earlier install may have stopped between the slot and the tables.
    for oid, name in track(conn.execute(USER_TABLES).fetchall()):
        briefly(conn, oid, name, patience, partial(conn.execute, "SELECT gmonk.install_table(%s)", [oid]))
    coverage = conn.execute("SELECT table_name, covered, reason FROM gmonk.coverage ORDER BY 1").fetchall()
    given = settings or Settings()
    named = [*given.columns, *given.exclude.columns, *(name for name in given.exclude.tables if "*" not in name)]
    return Installed(
        slot=scalar(conn, "SELECT slot FROM gmonk.state"),
        covered=sum(covered for _, covered, _ in coverage),
        uncovered={name: reason for name, covered, reason in coverage if not covered},
        gap=fault if used_before else None,
        follows_ddl=follows_ddl,
        unmatched_settings=sorted(row[0] for row in conn.execute(UNMATCHED_SETTINGS, [named])),
    )


def _set_up_schema(conn: Connection, settings: Settings | None) -> None:
    if 0 < installed_version(conn) < latest_version():
        conn.execute("UPDATE gmonk.state SET pos = pos + 1")  # a running daemon stops writing, and checks the format
    migrate(conn)
    conn.execute("SELECT gmonk.install_publications()")
    stored = scalar(conn, "SELECT settings FROM gmonk.config") or {}
    wanted = Settings().stored() | stored | (settings.stored() if settings else {})
    # What was excluded under an earlier name stays so, unless an exclusion is taken back.
    if any(set(names) - set(wanted["exclude"][kind]) for kind, names in stored.get("exclude", {}).items()):
        conn.execute("UPDATE gmonk.relation SET excluded = false, hidden = '{}'")
    conn.execute(
        "INSERT INTO gmonk.config (settings) VALUES (%s) "
        "ON CONFLICT (single) DO UPDATE SET settings = excluded.settings",
        [Jsonb(wanted)],
    )
    conn.execute("UPDATE gmonk.relation SET relid = NULL, capture = NULL WHERE NOT gmonk.is_user_table(relid)")


def uninstall(conn: Connection, patience: float, track: Track = iter) -> bool:
    """False if there was nothing to remove. One that is interrupted can be run again."""
    _take_turn(conn, patience)
    if not installed_version(conn):
        return _remove_leftovers(conn)
    if owner := scalar(conn, OTHER_OWNER):
        raise GmonkError(f"The journal belongs to {owner}. Run the uninstall as that role.")
    refuse_dependents(conn)
    drop_slot(conn)  # first, so that an uninstall that stops halfway holds no WAL
    try:
        with conn.transaction():
            for (name,) in conn.execute(HOOKS).fetchall():
                conn.execute(sql.SQL("DROP EVENT TRIGGER {}").format(sql.Identifier(name)))
        for oid, name in track(conn.execute(USER_TABLES).fetchall()):
            briefly(conn, oid, name, patience, partial(conn.execute, "SELECT gmonk.uninstall_table(%s)", [oid]))
        briefly(conn, None, "the journal", patience, partial(_drop_schema, conn))
    except GmonkError as error:
        raise GmonkError(f"{error}\nCapture has stopped. To remove what is left, run: gmonk uninstall") from error
    return True


def _drop_schema(conn: Connection) -> None:
    refuse_dependents(conn)  # again: the tables may have taken a while
    _remove_leftovers(conn)
    conn.execute("DROP SCHEMA gmonk CASCADE")


def _remove_leftovers(conn: Connection) -> bool:
    """What lies outside the schema, and so survives if that is dropped by hand."""
    slots, publications = own_slots(conn), conn.execute(PUBLICATIONS).fetchall()
    drop_slot(conn)
    for (name,) in publications:
        conn.execute(sql.SQL("DROP PUBLICATION {}").format(sql.Identifier(name)))
    return bool(slots or publications)
