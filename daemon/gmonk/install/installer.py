"""`gmonk install`: a first install, an upgrade, or a repair."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import psycopg
from psycopg.types.json import Jsonb

from gmonk.database import Connection, scalar, successor
from gmonk.errors import GmonkError
from gmonk.install import consumers, migrations, preflight
from gmonk.install.locks import Track, briefly, lock_installation
from gmonk.install.obsolete import Definition, drop_obsolete
from gmonk.install.scripts import sql_digest
from gmonk.install.slot import replace_slot
from gmonk.install.uninstaller import uninstall
from gmonk.settings import Settings

# Parents first, so that a partition's layout can name them.
USER_TABLES = """
SELECT oid, oid::regclass::text AS name FROM pg_class WHERE relkind IN ('r', 'p') AND gmonk.is_user_table(oid)
ORDER BY cardinality(gmonk.ancestors(oid)), 1"""
FOREIGN_TABLES = "SELECT ftrelid, ftrelid::regclass::text FROM pg_foreign_table ORDER BY 1"
UNMATCHED_SETTINGS = """
SELECT name FROM unnest(%s::text[]) name
EXCEPT SELECT unnest(ARRAY[nspname || '.' || relname, nspname || '.' || relname || '.' || attname])
       FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace"""


@dataclass(frozen=True)
class Installed:
    slot: str
    covered: int
    uncovered: dict[str, str]
    gap: str | None
    follows_ddl: bool
    backup_roles: list[str]  # those that may read the journal, so that their pg_dump works
    unmatched_settings: list[str]


def install(
    conn: Connection, settings: Settings | None, patience: float, track: Track = iter, *, publish_journal: bool = False
) -> Installed:
    """With no settings, those stored stay. A first install that fails takes back all that it did, and
    closes the connection.

    `publish_journal` accepts the present publications that include the journal.
    """
    lock_installation(conn, patience)
    fresh = _check(conn, settings, publish_journal)
    if fresh:
        uninstall(conn, patience, track)  # what a copy of another database's schema has brought along
    try:
        return _install(conn, settings, patience, track, publish_journal)
    except BaseException as error:
        if fresh:
            try:
                _take_back(conn, max(patience, 5))
            except (GmonkError, psycopg.OperationalError) as second:
                raise GmonkError(f"{error}\nTaking the install back failed too. {second}") from error
        raise


def _take_back(failed: Connection, patience: float) -> None:
    """An interrupt can leave a connection in the middle of a statement, so this closes it and opens another."""
    with successor(failed) as conn:
        lock_installation(conn, patience)
        # Another install may have been waiting for the lock, and finished the work.
        if migrations.installed_version(conn) and migrations.installed_digest(conn) is None:
            uninstall(conn, patience)


def _check(conn: Connection, settings: Settings | None, publish_journal: bool) -> bool:
    """Refuse an install that would fail or do harm. Returns whether there is no journal yet."""
    found = preflight.ownership_lacks(conn)
    fresh = bool(found) or not migrations.installed_version(conn)
    stored = {} if fresh else scalar(conn, "SELECT settings FROM gmonk.config") or {}
    found += preflight.problems(conn, _merged(stored, settings)["exclude"]["tables"])
    # Where the journal exists the harm is done, and a refusal would only stand in the way of a repair.
    if fresh and not publish_journal:
        found += [preflight.Lack(each.harm, each.fix) for each in consumers.journal_publications(conn)]
    if found:
        listed = "".join(f"\n- {text} Fix: {fix}" for text, fix in found)
        raise GmonkError(f"Cannot install; nothing was changed.{listed}")
    return fresh


def _install(
    conn: Connection, settings: Settings | None, patience: float, track: Track, publish_journal: bool
) -> Installed:
    wanted: list[Definition] = []  # empty unless this is an upgrade
    if migrations.needs_upgrade(conn):
        briefly(conn, None, "the journal", patience, lambda: wanted.extend(migrations.fresh_definitions(conn)))
    briefly(conn, None, "the journal", patience, partial(_set_up_schema, conn, settings, wanted, publish_journal))
    used_before = scalar(conn, "SELECT origin IS NOT NULL FROM gmonk.state")
    fault = scalar(conn, "SELECT gmonk.capture_fault()")
    if fault:
        replace_slot(conn, settings.slot if settings else None, fault, patience)
    conn.execute("SELECT gmonk.record_definitions()")
    # Every layout is announced each time: an earlier install may have stopped between the slot and the tables.
    for oid, name in track(conn.execute(USER_TABLES).fetchall()):
        cover = partial(conn.execute, "SELECT gmonk.install_table(%s, %s)", [oid, bool(wanted)])
        briefly(conn, oid, name, patience, cover)
    for oid, name in conn.execute(FOREIGN_TABLES).fetchall():
        briefly(conn, oid, name, patience, partial(conn.execute, "SELECT gmonk.install_foreign_table(%s)", [oid]))
    briefly(conn, None, "the journal", patience, partial(_finish, conn, wanted))
    coverage = conn.execute("SELECT table_name, covered, reason FROM gmonk.coverage ORDER BY 1").fetchall()
    given = settings or Settings()
    named = [*given.columns, *given.exclude.columns, *(name for name in given.exclude.tables if "*" not in name)]
    return Installed(
        slot=scalar(conn, "SELECT slot FROM gmonk.state"),
        covered=sum(covered for _, covered, _ in coverage),
        uncovered={name: reason for name, covered, reason in coverage if not covered},
        gap=fault if used_before else None,
        follows_ddl=scalar(conn, "SELECT gmonk.follows_ddl()"),
        backup_roles=scalar(conn, "SELECT ARRAY(SELECT gmonk.possible_backup_roles())"),
        unmatched_settings=sorted(row[0] for row in conn.execute(UNMATCHED_SETTINGS, [named])),
    )


def _set_up_schema(
    conn: Connection, settings: Settings | None, wanted: Sequence[Definition], publish_journal: bool
) -> None:
    if wanted:
        migrations.upgrade(conn, wanted)
    else:
        migrations.migrate(conn)
    conn.execute("SELECT gmonk.install_publications(), gmonk.install_backup_access()")
    if publish_journal:
        names = [each.name for each in consumers.journal_publications(conn)]
        conn.execute("UPDATE gmonk.installation SET accepted_publications = %s", [names])
    _store_settings(conn, settings)
    conn.execute("SELECT gmonk.survey_tables(by_install => true)")  # what was open to runs, before it is put right
    conn.execute(
        "UPDATE gmonk.relation SET relid = NULL, capture = NULL "
        "WHERE NOT gmonk.is_user_table(relid) AND relid NOT IN (SELECT ftrelid FROM pg_foreign_table)"
    )
    with suppress(psycopg.errors.InsufficientPrivilege), conn.transaction():
        conn.execute("SELECT gmonk.install_hooks()")


def _merged(stored: dict[str, Any], settings: Settings | None) -> dict[str, Any]:
    return Settings().stored() | stored | (settings.stored() if settings else {})


def _store_settings(conn: Connection, settings: Settings | None) -> None:
    stored = scalar(conn, "SELECT settings FROM gmonk.config") or {}
    wanted = _merged(stored, settings)
    # What was excluded under an earlier name stays so, unless an exclusion is taken back.
    if any(set(names) - set(wanted["exclude"][kind]) for kind, names in stored.get("exclude", {}).items()):
        conn.execute("UPDATE gmonk.relation SET excluded = false, hidden = '{}'")
    conn.execute(
        "INSERT INTO gmonk.config (settings) VALUES (%s) "
        "ON CONFLICT (single) DO UPDATE SET settings = excluded.settings",
        [Jsonb(wanted)],
    )


def _finish(conn: Connection, wanted: Sequence[Definition]) -> None:
    if wanted:
        drop_obsolete(conn, wanted)
    conn.execute("SELECT gmonk.survey_tables(by_install => true)")
    conn.execute("UPDATE gmonk.installation SET digest = %s", [sql_digest()])
