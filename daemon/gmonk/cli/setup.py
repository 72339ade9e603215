"""The commands `install`, `uninstall` and `daemon`."""

import signal
import sys
from typing import Annotated

import typer

from gmonk.cli.common import Dsn, Json, SettingsFile, Target, answer, say, warn
from gmonk.cli.monitor import list_findings
from gmonk.cli.progress import track
from gmonk.database import connect, scalar

# The findings of `doctor` that an install itself brings about.
SAID_BY_INSTALL = ("wal-unlimited", "other-slots", "journal-published", "no-event-triggers", "event-triggers-skipped")

LockTimeout = Annotated[float, typer.Option(min=0, max=86400, help="Seconds to keep trying for each table's lock.")]


def install(
    publish_journal: Annotated[
        bool, typer.Option("--publish-journal", help="Accept the publications that would include the journal's tables.")
    ] = False,
    lock_timeout: LockTimeout = 10,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """Set up, upgrade or repair the journal, publications and slot. Safe to repeat.

    Example: gmonk install --dsn postgresql:///shop
    """
    from gmonk.install import installer as installer
    from gmonk.monitor.findings import findings
    from gmonk.monitor.reading import read_facts

    target = Target(dsn, settings)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a first install is taken back then too
    with connect(target.dsn) as conn:
        given = target.settings if target.file else None
        done = installer.install(conn, given, lock_timeout, track, publish_journal=publish_journal)
        found = [finding for finding in findings(read_facts(conn, probe=False)) if finding.code in SAID_BY_INSTALL]
    if target.settings.slot not in (None, done.slot):
        warn(f"The slot stays {done.slot}: changing to {target.settings.slot} would leave a gap in the journal.")
    for name in done.unmatched_settings:
        warn(f"The settings name {name}, which does not exist yet. If it should, check its spelling.")

    def render() -> None:
        say(f"gmonk is installed: {done.covered} tables are covered, through the slot {done.slot}.")
        for name, reason in done.uncovered.items():
            say(f"  Not covered: {name}: {reason}.")
        if done.gap:
            say(f"Capture was broken ({done.gap}) and is repaired. Older actions are now blocked.")
        if done.backup_roles:
            say(f"So that their pg_dump still works, these roles may read the journal: {', '.join(done.backup_roles)}.")
        list_findings(found, lead="")
        say("The slot keeps WAL until it is read, so keep this running: gmonk daemon")

    answer(json, {**vars(done), "findings": found}, render)


def uninstall(
    keep_journal: Annotated[
        bool,
        typer.Option("--keep-journal", help="Keep the history for the next install, as for a major server upgrade."),
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even on a terminal.")] = False,
    lock_timeout: LockTimeout = 10,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """Remove the journal, publications, slot and triggers, and restore each table's replica identity.

    Example: gmonk uninstall --yes
    """
    from gmonk.install import uninstaller as uninstaller
    from gmonk.install.migrations import require_installed
    from gmonk.service.daemon import serve_once

    target = Target(dsn, settings)
    with connect(target.dsn) as conn:
        if sys.stdin.isatty() and not yes:
            question = (
                "Stop capturing {}, and block its runs?" if keep_journal else "Delete the journal and audit log of {}?"
            )
            typer.confirm(question.format(conn.info.dbname), abort=True, err=True)
        if keep_journal:
            require_installed(conn)
            if not scalar(conn, "SELECT gmonk.capture_fault()"):
                serve_once(target.dsn)  # what the slot still holds belongs in the journal
        removed = uninstaller.uninstall(conn, lock_timeout, track, keep_journal=keep_journal)
    done = "Only the journal is left. To capture again, run: gmonk install" if keep_journal else "gmonk is removed."
    answer(json, {"removed": removed}, lambda: say(done if removed else "gmonk is not installed here."))


def daemon(
    once: Annotated[bool, typer.Option("--once", help="Catch up and exit.")] = False,
    dsn: Dsn = None,
    settings: SettingsFile = None,
) -> None:
    """Capture changes into the journal. A second daemon waits as a standby.

    Example: gmonk daemon --settings /etc/gmonk/gmonk.yaml
    """
    import structlog

    from gmonk.capture.session import NETWORK
    from gmonk.service import daemon as capture
    from gmonk.service.upkeep import Upkeep

    target = Target(dsn, settings)
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    if once:
        capture.serve_once(target.dsn, target.settings.alerts)
    else:
        Upkeep(lambda: connect(target.dsn, **NETWORK)).start()
        capture.serve(target.dsn, target.settings)
