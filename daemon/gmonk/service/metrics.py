"""Turning the database's facts and the daemon's state into Prometheus metrics. No I/O."""

from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from gmonk.capture.alerts import WARNINGS
from gmonk.kinds import WRITE_KINDS
from gmonk.monitor.facts import Facts
from gmonk.monitor.findings import findings
from gmonk.service.health import Pulse, State

KINDS = {kind.value: kind.name.lower() for kind in WRITE_KINDS}
OUTCOMES = ("applied", "partly applied", "nothing undone", "refused", "failed")


def of_daemon(pulse: Pulse, healthy: bool) -> Iterator[Metric]:
    yield _gauge("healthy", "Whether this daemon is capturing or standing by, and not stuck.", healthy)
    states = {state: state == pulse.state for state in get_args(State)}
    yield _by(GaugeMetricFamily, "daemon_state", "What this daemon is doing.", "state", states)
    changes = {name: pulse.changes[kind] for kind, name in KINDS.items()}
    yield _by(CounterMetricFamily, "changes", "Row changes that this process took from the stream.", "kind", changes)
    yield CounterMetricFamily("gmonk_interruptions", "Attempts to capture that ended in an error.", pulse.interruptions)


def of_database(facts: Facts | None) -> Iterator[Metric]:
    """A figure that could not be read is left out, never reported as 0."""
    yield _gauge("database_up", "Whether the database answered.", facts is not None)
    if facts is None:
        return
    yield _by(
        GaugeMetricFamily, "info", "The database that this daemon is for.", "database", {facts.server.database: 1}
    )
    levels = [finding.level for finding in findings(facts)]
    counts = {level: levels.count(level) for level in ("problem", "warning")}
    yield _by(GaugeMetricFamily, "findings", "What gmonk doctor would report.", "level", counts)
    if facts.server.wal_limit_bytes is not None:
        yield _gauge("wal_limit_bytes", "max_slot_wal_keep_size; absent when unlimited.", facts.server.wal_limit_bytes)
    if capture := facts.capture:
        yield _gauge("capture_broken", "Whether capture needs gmonk install.", capture.fault is not None)
        yield _gauge("lag_bytes", "WAL written since the journal's position.", capture.lag_bytes)
        yield _gauge("lag_seconds", "The age of the journal's position; up to 5 when idle.", capture.lag_seconds)
        yield _gauge("retained_wal_bytes", "WAL that the slot keeps on disk.", capture.retained_wal_bytes)
    if history := facts.history:
        yield _gauge("journal_bytes", "The journal's size on disk.", history.journal_bytes)
        yield _gauge("runs", "Runs in the journal.", history.runs)
        yield _gauge("gaps", "Gaps in the journal.", history.gaps)
        last_gap = history.last_gap_at.timestamp() if history.last_gap_at else 0
        yield _gauge("last_gap_timestamp_seconds", "When the newest gap was recorded; 0 if there is none.", last_gap)
        reversals = dict.fromkeys(OUTCOMES, 0) | history.reversals  # increase() misses a series' first value
        yield _by(CounterMetricFamily, "reversals", "Attempts to reverse, by anyone.", "outcome", reversals)
        yield _gauge("stops", "Runs and roles that are stopped.", history.stops)
        last_alerts = dict.fromkeys(WARNINGS, 0.0) | history.last_alerts
        meaning = "When the newest alert of each kind was raised; 0 if none was."
        yield _by(GaugeMetricFamily, "last_alert_timestamp_seconds", meaning, "event", last_alerts)
    if coverage := facts.coverage:
        yield _gauge("covered_tables", "Tables whose writes are journaled.", coverage.covered)
        yield _gauge("uncovered_tables", "Tables that are neither covered nor excluded.", len(coverage.uncovered))
    if room := facts.room:
        yield _gauge("retention_used_bytes", "Untagged history, which the size limit is for.", room.size_bytes)
        yield _gauge("retention_limit_bytes", "The size at which evidence is pruned.", room.limit_bytes)
        yield _gauge("retention_runs_at_risk", "Runs that the size limit is about to block.", len(room.runs_at_risk))


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"gmonk_{name}", meaning, float(value))


def _by(
    family: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    label: str,
    values: Mapping[str, float],
) -> Metric:
    metric = family(f"gmonk_{name}", meaning, labels=[label])
    for key, value in values.items():
        metric.add_metric([key], float(value))
    return metric
