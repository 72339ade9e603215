"""The log's warnings about what gmonk.judge_limits has found."""

from typing import Any

import structlog

log = structlog.get_logger()

WARNINGS = {
    "alert_rows": "a run has passed limits.alert_rows",
    "stop_rows": "a run has passed limits.stop_rows, and is stopped",
    "rows_removed": "a TRUNCATE or DROP has removed rows",
}


def log_alert(alert: dict[str, Any]) -> None:
    details = {name: alert[name] for name in ("run", "rows", "limit", "tables") if name in alert}
    log.warning(WARNINGS[alert["event"]], alert=alert["id"], **details)
