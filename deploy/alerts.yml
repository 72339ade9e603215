# Prometheus rules for daemons scraped under job="gmonk". docs/operations.md says what to do about each.
groups:
  - name: gmonk
    rules:
      - alert: GmonkDown
        expr: up{job="gmonk"} == 0 or absent(up{job="gmonk"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A gmonk daemon does not answer. Unless a standby took over, its slot is keeping WAL.

      - alert: GmonkUnhealthy
        expr: gmonk_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A gmonk daemon is alive and not capturing. /health and gmonk doctor say why.

      - alert: GmonkCaptureBroken
        expr: gmonk_capture_broken == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Writes are not being journaled and cannot be undone. Run gmonk install.

      - alert: GmonkLagging
        expr: gmonk_lag_seconds > 60 or gmonk_lag_bytes > 2^30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The journal is behind, and an undo waits until it has caught up.

      - alert: GmonkSlotNearlyLost
        expr: gmonk_retained_wal_bytes > 0.8 * gmonk_wal_limit_bytes
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The slot is near max_slot_wal_keep_size. Beyond it, every older action becomes blocked.

      - alert: GmonkWalPilingUp
        expr: gmonk_retained_wal_bytes > 10 * 2^30 unless gmonk_wal_limit_bytes
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The slot keeps over 10 GB of WAL, and no limit protects the disk.

      - alert: GmonkGapRecorded
        expr: time() - gmonk_last_gap_timestamp_seconds < 3600
        labels: {severity: warning}
        annotations:
          summary: The journal has a new gap, which blocks older actions. gmonk doctor gives its cause.

      - alert: GmonkEvidenceAtRisk
        expr: gmonk_retention_runs_at_risk > 0
        labels: {severity: warning}
        annotations:
          summary: The size limit is about to block runs. Raise retention.max_size_mb and run gmonk install.

      - alert: GmonkTablesUncovered
        expr: gmonk_uncovered_tables > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some tables are neither covered nor excluded. gmonk doctor names them.

      - alert: GmonkReversalFailed
        expr: increase(gmonk_reversals_total{outcome="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: An undo ended in an error. See gmonk.audit_log.

      - alert: GmonkLimitPassed
        expr: time() - gmonk_last_alert_timestamp_seconds{event!="rows_removed"} < 900
        labels: {severity: warning}
        annotations:
          summary: A run has passed a row limit. The daemon's log names it, and gmonk runs shows whether it is stopped.

      - alert: GmonkRowsRemoved
        expr: time() - gmonk_last_alert_timestamp_seconds{event="rows_removed"} < 900
        labels: {severity: warning}
        annotations:
          summary: A TRUNCATE or DROP has removed rows. The daemon's log names the tables and the run, if any.
