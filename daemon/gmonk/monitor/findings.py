"""Turning the facts into the findings of `doctor`, each with its fix. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gmonk.install.preflight import SYNCHRONOUS, counts_as_standby
from gmonk.monitor.facts import Capture, Coverage, Facts, Harm, Rights, Server
from gmonk.retention import Pressure

NEARLY_FULL = 0.8
OVERGROWN = 1.5  # a busy journal lives at its limit, and passes it between two rounds of pruning
RELOAD = "SELECT pg_reload_conf();"


@dataclass(frozen=True)
class Finding:
    level: Literal["problem", "warning"]  # a problem is wrong now; a warning is a risk or a limit
    code: str
    text: str
    fix: str


def findings(facts: Facts) -> list[Finding]:
    found = [*_journal(facts), *_server(facts.server)]
    if facts.harm:
        found += _harm(facts.harm)
    if facts.capture:
        found += _capture(facts.capture, facts)
    if facts.room:
        found += _room(facts.room)
    if facts.coverage:
        found += _coverage(facts.coverage)
    if facts.rights:
        found += _rights(facts.rights, facts.server)
    return sorted(found, key=lambda finding: finding.level)


def size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 10240:
            return f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.0f} TB"


def _journal(facts: Facts) -> Iterator[Finding]:
    if facts.unusable:
        text, _, fix = facts.unusable.rpartition(". ")
        yield Finding("problem", "not-installed", f"{text}.", fix)
    for lack in facts.lacks:
        if lack != SYNCHRONOUS:  # which has a finding of its own
            yield Finding("problem", "cannot-install" if facts.unusable else "cannot-undo", *lack)
    if facts.disk_full:
        text = f"The disk that holds the journal is full: {facts.disk_full}. The slot keeps WAL meanwhile."
        fix = "Free or add space, and the daemon goes on by itself. See also the setting retention.max_size_mb."
        yield Finding("problem", "disk-full", text, fix)
    for slot in facts.stray_slots:
        text = f"The slot {slot} has no journal, and keeps WAL that nothing will read."
        yield Finding("problem", "stray-slot", text, "Run gmonk install, or to remove it: gmonk uninstall")
    if facts.denied:
        yield Finding("problem", "denied", "This role may not read the journal.", "GRANT gmonk_reader TO the role.")
    if facts.locked or (facts.blockers and facts.caught_up is False):
        text = f"The journal is locked by {', '.join(facts.blockers) or 'a session that has since ended'}."
        yield Finding("problem", "locked", text, "End that transaction, if need be with pg_terminate_backend(pid).")
    if (history := facts.history) and history.recent_gap:
        text = f"A gap was recorded at {history.last_gap_at:%Y-%m-%d %H:%M:%S} UTC: {history.recent_gap}."
        yield Finding("warning", "gap", text, "None: older actions on the tables that it touches stay blocked.")


def _room(room: Pressure) -> Iterator[Finding]:
    held = f"Untagged history takes {size(room.size_bytes)} against a limit of {size(room.limit_bytes)}."
    if at_risk := room.runs_at_risk:
        named = ", ".join(at_risk[:5]) + (f" and {len(at_risk) - 5} more" if len(at_risk) > 5 else "")
        text = f"{held} Pruning to that size may block actions of these runs: {named}."
        fix = "Raise retention.max_size_mb, or exclude the busiest tables; then run: gmonk install"
        yield Finding("problem", "journal-full", text, fix)
    elif room.size_bytes > OVERGROWN * room.limit_bytes:
        fix = "Look in the daemon's log for why pruning is behind, or run: gmonk prune"
        yield Finding("warning", "journal-large", held, fix)


def _server(server: Server) -> Iterator[Finding]:
    if server.wal_limit_bytes is None:
        text = "max_slot_wal_keep_size is unlimited, so WAL fills the disk if the daemon stays down."
        fix = f"ALTER SYSTEM SET max_slot_wal_keep_size = '20GB'; {RELOAD} Choose a size that the disk can spare."
        yield Finding("warning", "wal-unlimited", text, fix)
    if timeout := server.idle_slot_timeout:
        text = (
            f"idle_replication_slot_timeout is {timeout}. If the daemon is down for that long, "
            "the slot is lost and all older actions are blocked."
        )
        fix = f"ALTER SYSTEM SET idle_replication_slot_timeout = 0; {RELOAD} Limit max_slot_wal_keep_size instead."
        yield Finding("warning", "idle-slot-timeout", text, fix)
    if counts_as_standby(server.synchronous_standby_names):
        yield Finding("problem", "synchronous", *SYNCHRONOUS)


def _harm(harm: Harm) -> Iterator[Finding]:
    for table, reason in harm.obstructed.items():
        text = f"Updates and deletes of {table} fail under gmonk's way of capturing it: {reason}."
        yield Finding("problem", "updates-fail", text, "Run: gmonk install")
    for publication in harm.journal_publications:
        yield Finding("problem", "journal-published", publication.harm, publication.fix)
    for role in harm.failing_backups:
        text = f"Role {role} may read every table but the journal's, so its pg_dump of the whole database fails."
        fix = "Dump with --exclude-schema=gmonk. Or, to let it read the journal, run: gmonk install"
        yield Finding("warning", "dump-fails", text, fix)
    if harm.other_slots:
        text = (
            f"Other logical slots read this database: {', '.join(harm.other_slots)}. A consumer that asks for logical "
            "messages receives gmonk's markers, which hold the text of statements."
        )
        fix = "In Debezium, set message.prefix.exclude.list=gmonk.* (a PostgreSQL subscription asks for none)."
        yield Finding("warning", "other-slots", text, fix)


def _capture(capture: Capture, facts: Facts) -> Iterator[Finding]:
    server = facts.server
    behind = f"The journal is {size(capture.lag_bytes)} of WAL and {capture.lag_seconds:.0f} s behind."
    if capture.fault:
        fix = "Connect to the primary." if server.standby else "Older actions will be blocked. Run: gmonk install"
        yield Finding("problem", "capture-broken", f"Nothing is being captured: {capture.fault}.", fix)
        return
    if not capture.daemon_connected and not facts.caught_up:
        yield Finding("problem", "no-daemon", f"No daemon is reading the slot. {behind}", "Run: gmonk daemon")
    elif facts.caught_up is False:
        fix = "If the lag does not shrink, read the daemon's log and look for locks on the schema gmonk."
        yield Finding("problem", "behind", f"The daemon is connected and has not caught up. {behind}", fix)
    if server.wal_limit_bytes is not None and capture.retained_wal_bytes > NEARLY_FULL * server.wal_limit_bytes:
        text = (
            f"The slot retains {size(capture.retained_wal_bytes)} of WAL, and is lost beyond "
            f"{size(server.wal_limit_bytes)}."
        )
        fix = "Get the daemon running, end long transactions, or raise max_slot_wal_keep_size."
        yield Finding("problem", "wal-nearly-lost", text, fix)
    if capture.failover and server.absent_standbys:
        text = f"Capture waits for a standby that is not connected, on the slot {', '.join(server.absent_standbys)}."
        fix = f"Start that standby, or take its slot out of synchronized_standby_slots and {RELOAD}"
        yield Finding("problem", "standby-absent", text, fix)
    elif server.has_standbys and not capture.failover:
        fix = "Slots made on PostgreSQL 17 and later survive a failover. With this one, afterwards run: gmonk install"
        yield Finding("warning", "failover", "A failover would lose the slot and block all older actions.", fix)
    elif server.has_standbys and not server.synchronized_standby_slots:
        text = "synchronized_standby_slots is empty, so the slot can run ahead of the standby that would take over."
        fix = f"ALTER SYSTEM SET synchronized_standby_slots = '<that standby's slot>'; {RELOAD}"
        yield Finding("warning", "failover", text, fix)


def _coverage(coverage: Coverage) -> Iterator[Finding]:
    for table, reason in coverage.uncovered.items():
        why, repairable, _ = reason.partition(": run gmonk install")
        text = f"Writes to {table} cannot be undone: {why}."
        if repairable:
            yield Finding("problem", "uncovered", text, "Run: gmonk install")
        else:
            fix = "Remove the cause, or list the table under exclude.tables; then run: gmonk install"
            yield Finding("warning", "uncovered", text, fix)
    for table, average in coverage.costly.items():
        text = (
            f"{table} has about {size(average)} of large values a row. Under REPLICA IDENTITY FULL, "
            "every update and delete writes them to the WAL, changed or not."
        )
        fix = "If it is updated often, move those columns to a table of their own, or list it under exclude.tables."
        yield Finding("warning", "large-values", text, fix)


def _rights(rights: Rights, server: Server) -> Iterator[Finding]:
    if not rights.has_hooks:
        text = (
            "gmonk's event triggers are missing or disabled. A new table is not covered until the next install, "
            "a run's DDL is not recorded or undone, and a change of columns blocks older actions on that table."
        )
        if rights.owner_is_superuser:
            yield Finding("problem", "no-event-triggers", text, "Run: gmonk install")
        else:
            yield Finding("warning", "no-event-triggers", text, "After each migration, run: gmonk install")
    elif rights.roles_without_hooks:
        text = (
            f"supautils skips gmonk's event triggers for these roles: {', '.join(rights.roles_without_hooks)}. "
            "Their DDL is not recorded or undone, and a table that they create is not covered until the next install."
        )
        fix = "Run migrations and agents as other roles, or after each such migration run: gmonk install"
        yield Finding("warning", "event-triggers-skipped", text, fix)
    if not rights.silences_triggers:
        text = (
            f"The journal's owner, {rights.owner}, may not set session_replication_role. "
            "An undo holds up all writers of a table that has triggers or rules, to switch them off, and fails if it "
            "cannot be written with foreign keys in force, as when a key changed in tables of two owners."
        )
        grant = f"GRANT SET ON PARAMETER session_replication_role TO {_quoted(rights.owner)};"
        fix = grant if server.version >= 15 else "Install as a superuser, or upgrade to PostgreSQL 15 and grant it."
        yield Finding("warning", "no-replication-role", text, fix)
    for role, might in rights.mighty_agents.items():
        text = f"The agent role {role} has {might}, so it can get at the journal and the key that signs attribution."
        take = f"ALTER ROLE {_quoted(role)} NO{might};" if might in ("SUPERUSER", "REPLICATION") else None
        fix = take or f"REVOKE {_quoted(might)} FROM {_quoted(role)}; or give the agent a role of its own."
        yield Finding("warning", "mighty-agent", text, fix)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
