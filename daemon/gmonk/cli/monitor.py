"""The commands `status` and `doctor`."""

from typing import TYPE_CHECKING, Annotated

import typer

from gmonk.cli.common import LEFT, Dsn, Json, SettingsFile, Target, answer, say
from gmonk.errors import GmonkError

if TYPE_CHECKING:
    from gmonk.monitor.facts import Facts
    from gmonk.monitor.findings import Finding


def status(dsn: Dsn = None, settings: SettingsFile = None, json: Json = False) -> None:
    """Lag, retained WAL, journal size and coverage, then what doctor would say.

    Example: gmonk status --json
    """
    facts, found = _examine(Target(dsn, settings))
    if facts.unusable:
        raise GmonkError(facts.unusable)

    def render() -> None:
        for name, value in _figures(facts).items():
            say(f"{name:<14}{value}")
        list_findings(found, lead="\n")

    answer(json, {**vars(facts), "findings": found}, render)


def doctor(
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 3 for warnings too.")] = False,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """What is wrong and how to fix it, before an install too. Exits with 3 if there is a problem.

    Example: gmonk doctor --dsn postgresql:///shop
    """
    _, found = _examine(Target(dsn, settings))
    ok = not any(strict or finding.level == "problem" for finding in found)

    def render() -> None:
        list_findings(found, lead="")
        if ok:
            say("Capture is working and up to date.")

    answer(json, {"ok": ok, "findings": found}, render)
    raise typer.Exit(0 if ok else LEFT)


def _examine(target: Target) -> tuple["Facts", list["Finding"]]:
    from gmonk.database import connect
    from gmonk.monitor.findings import Finding, findings
    from gmonk.monitor.reading import read_facts

    with connect(target.dsn) as conn:
        facts = read_facts(conn, probe=True, excluded_tables=target.settings.exclude.tables)
        found = findings(facts)
        if facts.capture and not facts.locked and (text := target.difference(conn)):
            found.append(Finding("warning", "settings-differ", text, "To store the file's, run: gmonk install"))
    return facts, found


def _figures(facts: "Facts") -> dict[str, str]:
    from gmonk.monitor.findings import size

    lines = {"Database": f"{facts.server.database}, PostgreSQL {facts.server.version}"}
    if capture := facts.capture:
        limit = facts.server.wal_limit_bytes
        lines["Daemon"] = f"{'reading' if capture.daemon_connected else 'none is reading'} the slot {capture.slot}"
        lines["Lag"] = f"{size(capture.lag_bytes)}, {capture.lag_seconds:.1f} s"
        lines["Retained WAL"] = f"{size(capture.retained_wal_bytes)}; limit: {'none' if limit is None else size(limit)}"
    if history := facts.history:
        lines["Journal"] = f"{size(history.journal_bytes)} on disk; runs: {history.runs}; gaps: {history.gaps}"
        lines["Reversals"] = "; ".join(f"{outcome}: {n}" for outcome, n in history.reversals.items()) or "none"
    if room := facts.room:
        lines["Retention"] = f"{size(room.size_bytes)} of untagged history; limit: {size(room.limit_bytes)}"
    if tables := facts.coverage:
        lines["Tables"] = f"{tables.covered} covered, {len(tables.uncovered)} not, {len(tables.excluded)} excluded"
    return lines


def list_findings(found: list["Finding"], lead: str) -> None:
    for finding in found:
        say(f"{lead}{finding.level.capitalize()}: {finding.text}\n  Fix: {finding.fix}")
        lead = ""
