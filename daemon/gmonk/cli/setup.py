"""`install`, `uninstall` and `daemon`."""

import signal
import sys
from typing import Annotated

import typer

from gmonk.cli.common import Dsn, Json, SettingsFile, Target, answer, say, warn
from gmonk.cli.progress import track
from gmonk.database import connect

LockTimeout = Annotated[float, typer.Option(min=0, max=86400, help="Seconds to keep trying for each table's lock.")]


def install(lock_timeout: LockTimeout = 10, dsn: Dsn = None, settings: SettingsFile = None, json: Json = False) -> None:
    """Set up, upgrade or repair the journal, publications and slot. Safe to repeat.

    Example: gmonk install --dsn postgresql:///shop
    """
    from gmonk.journal import install as installer

    target = Target(dsn, settings)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a first install is taken back then too
    with connect(target.dsn) as conn:
        done = installer.install(conn, target.settings if target.file else None, lock_timeout, track)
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
        if not done.follows_ddl:
            say("This role may not create event triggers, so schema changes are not followed. See: gmonk doctor")
        say("The slot keeps WAL until it is read, so keep this running: gmonk daemon")

    answer(json, done, render)


def uninstall(
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even on a terminal.")] = False,
    lock_timeout: LockTimeout = 10,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """Remove the journal, publications, slot and triggers, and restore each table's replica identity.

    Example: gmonk uninstall --yes
    """
    from gmonk.journal import install as installer

    with connect(Target(dsn, settings).dsn) as conn:
        if sys.stdin.isatty() and not yes:
            typer.confirm(f"Delete the journal and audit log of {conn.info.dbname}?", abort=True, err=True)
        removed = installer.uninstall(conn, lock_timeout, track)
    answer(json, {"removed": removed}, lambda: say("gmonk is removed." if removed else "gmonk is not installed here."))


def daemon(
    once: Annotated[bool, typer.Option("--once", help="Catch up and exit.")] = False,
    dsn: Dsn = None,
    settings: SettingsFile = None,
) -> None:
    """Capture changes into the journal. A second daemon waits as a standby.

    Example: gmonk daemon --settings /etc/gmonk/gmonk.yaml
    """
    import structlog

    from gmonk.capture import daemon as capture

    target = Target(dsn, settings)
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    if once:
        capture.serve_once(target.dsn)
    else:
        capture.serve(target.dsn, target.settings.monitor)
