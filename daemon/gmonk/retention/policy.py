"""One round of retention: runs by age, untagged changes by age and size, and evidence last of all.

A round can be cut short anywhere: each step commits what makes the next one safe.
"""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta

from gmonk.database import Connection, scalar
from gmonk.journal.barrier import catch_up
from gmonk.journal.spans import literal
from gmonk.retention import audit, clock, runs, size, sweep, untagged_ddl
from gmonk.retention.clock import Clock
from gmonk.retention.handover import Loss, give_up, outwait_users, runs_of
from gmonk.retention.size import ALERT_AT, PRUNE_TO, Size

LOST = "later writes to its rows were pruned to keep the journal within retention.max_size_mb"

UNPRUNED = "SELECT greatest(pruned_to, gmonk.oldest_position(), %s), pos FROM gmonk.state"
UNNEEDED = """
SELECT sum(changes)::bigint, coalesce(max(newest), 0) FROM (
    SELECT count(*), max(pos) FROM gmonk.unneeded_changes(%(expired)s, %(last)s) pos
    UNION ALL SELECT changes, newest FROM gmonk.unneeded_in_packs(%(expired)s, %(last)s)) u (changes, newest)"""
ADVANCE = """
UPDATE gmonk.state SET (pruned_to, pruned_until) = (
    SELECT pos, committed_at FROM gmonk.changes_at(ARRAY[%(newest)s::bigint]))
WHERE pruned_to < %(newest)s"""
ALERT_HAS_STOOD = "SELECT since <= %s FROM gmonk.pressure"
NOTE_PRESSURE = """
UPDATE gmonk.pressure SET evidence_bytes = %s, runs_at_risk = %s,
                          since = CASE WHEN %s THEN least(since, now()) END"""


@dataclass(frozen=True)
class Rules:
    """The stored settings, as of now."""

    runs_before: datetime
    untagged_before: datetime
    limit: int
    alert: timedelta
    clock: Clock


@dataclass(frozen=True)
class Pruned:
    runs: list[str]
    changes: int
    blocked_runs: list[str]  # those with an action that lost its evidence
    runs_at_risk: list[str]
    size_bytes: int  # of the untagged history
    limit_bytes: int
    clock_doubted_until: datetime | None  # after a leap of the clock or a downtime, nothing ages until then


def _rules(conn: Connection, force: bool) -> Rules:
    time, settings = clock.read(conn, believe=force), size.stored_settings(conn)
    for_runs = time.trusted - timedelta(days=settings.run_days)
    # An expired run's changes go with it.
    for_untagged = max(for_runs, time.trusted - timedelta(hours=settings.untagged_hours))
    return Rules(for_runs, for_untagged, settings.limit_bytes, timedelta(minutes=settings.alert_minutes), time)


def _aged_to(conn: Connection, rules: Rules) -> int:
    last: int = scalar(conn, "SELECT gmonk.aged_to(%s)", rules.untagged_before)
    return last


def preview(conn: Connection, force: bool) -> Pruned:
    """The size is the present one, and evidence that would be given up is not among the changes."""
    rules = _rules(conn, force)
    old = [run for family in runs.expired(conn, rules.runs_before) for run in family if run.actions]
    expired = literal(action for run in old for action in run.actions)
    now = size.measure(conn, rules.limit, expired)
    evidence = size.evidence_bytes(conn, now, expired)
    last = max(_aged_to(conn, rules), _to_fit(conn, now, evidence))
    blocked = runs_of(conn, _due(conn, rules, now, evidence, force, expired))
    at_risk = [run for run in _at_risk(conn, now, evidence, expired) if run not in blocked]
    count, _ = _unneeded(conn, last, expired)
    return Pruned([run.run_id for run in old], count, blocked, at_risk, now.total, now.limit, rules.clock.doubted_until)


def prune(conn: Connection, *, force: bool = False, thorough: bool = True) -> Pruned:
    """Call it inside `alone`. Unless `thorough` or near the limit, it does not read the whole journal."""
    rules = _rules(conn, force)
    clock.store(conn, rules.clock)
    catch_up(conn)
    removed = runs.remove(conn, rules.runs_before)
    if removed:
        outwait_users(conn)
    changes = remove_unneeded(conn, _aged_to(conn, rules))
    if thorough:
        sweep.texts(conn)
    untagged_ddl.prune(conn, rules.untagged_before)
    now = untagged_ddl.make_room(conn, rules.untagged_before, size.measure(conn, rules.limit))
    blocked: list[str] = []
    at_risk: list[str] = []
    if thorough or now.total > ALERT_AT * now.limit or scalar(conn, "SELECT since FROM gmonk.pressure"):
        now, evidence, freed = _fit(conn, now)
        changes += freed
        if lost := _due(conn, rules, now, evidence, force):
            blocked = runs_of(conn, lost)
            audit.record(conn, "prune", "blocked", LOST, runs=blocked)
            give_up(conn, lost, LOST)
            now, evidence, freed = _fit(conn, now)
            changes += freed
        at_risk = _at_risk(conn, now, evidence)
        conn.execute(NOTE_PRESSURE, [evidence, at_risk, bool(at_risk)])
    sweep.events(conn)
    conn.execute("DELETE FROM gmonk.alert WHERE sent AND at < %s", [rules.runs_before])
    conn.execute("SELECT gmonk.remove_periods(%s)", [rules.runs_before])
    return Pruned(removed, changes, blocked, at_risk, now.total, now.limit, rules.clock.doubted_until)


def _fit(conn: Connection, now: Size) -> tuple[Size, int, int]:
    """Remove the oldest of what is no evidence. Returns the size then, that of the evidence, and how many went."""
    held, freed, cut = size.evidence_bytes(conn, now) / now.weight, 0, 0
    for _ in range(8):  # changes differ in size, so each cut is an estimate
        if not now.is_over:
            break
        share = now.share_to_free(round(held * now.weight))
        cut = _to_fit(conn, now, round(held * now.weight), after=cut)
        freed += remove_unneeded(conn, cut)
        if share == 1 or now.texts > (1 - PRUNE_TO) * now.total:
            sweep.texts(conn)
        now = size.measure(conn, now.limit)
        if share == 1:
            break
    if now.is_over and freed:  # evidence takes more room once the changes that it was compressed with have gone
        return now, size.evidence_bytes(conn, now), freed
    return now, round(held * now.weight), freed


def _to_fit(conn: Connection, now: Size, evidence: int, after: int = 0) -> int:
    """The position up to which to prune, given that nothing more can go up to `after`."""
    first, last = conn.execute(UNPRUNED, [after]).fetchall()[0]
    return int(first + math.ceil((last - first) * now.share_to_free(evidence))) if now.is_over else 0


def _due(conn: Connection, rules: Rules, now: Size, evidence: int, force: bool, expired: str = "{}") -> list[Loss]:
    """Evidence goes only if it exceeds the limit by itself, and the alert has stood for long enough."""
    alerted_by = rules.clock.trusted - rules.alert
    if evidence > now.limit and (force or not rules.alert or scalar(conn, ALERT_HAS_STOOD, alerted_by)):
        return size.losses(conn, now, PRUNE_TO, expired)
    return []


def _at_risk(conn: Connection, now: Size, evidence: int, expired: str = "{}") -> list[str]:
    return runs_of(conn, size.losses(conn, now, ALERT_AT, expired)) if evidence > ALERT_AT * now.limit else []


def _unneeded(conn: Connection, last: int, expired: str = "{}") -> tuple[int, int]:
    """How many changes up to a position can go, and the position of the newest."""
    if not scalar(conn, "SELECT gmonk.oldest_position() <= %s", last):
        return 0, 0
    count, newest = conn.execute(UNNEEDED, {"expired": expired, "last": last}).fetchall()[0]
    return count, newest


def remove_unneeded(conn: Connection, last: int) -> int:
    """Remove the untagged changes up to a position, except for evidence. Call it inside `alone`."""
    count, newest = _unneeded(conn, last)
    if not count:
        return 0
    conn.execute(ADVANCE, {"newest": newest})
    # An adopt that began before this may still make a run of these changes, so the sweep asks again afterwards.
    outwait_users(conn)
    return sweep.changes(conn, newest)
