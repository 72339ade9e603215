-- What the last round of pruning measured, so that a scrape or a doctor need not.
CREATE TABLE gmonk.pressure (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    evidence_bytes bigint NOT NULL DEFAULT 0,   -- untagged changes that kept actions need
    runs_at_risk text[] NOT NULL DEFAULT '{}',
    since timestamptz                           -- when the alert began; null while there is none
);
INSERT INTO gmonk.pressure DEFAULT VALUES;

-- Pruned space is soon reused. Giving it back would take an exclusive lock, and stall capture.
ALTER TABLE gmonk.change SET (autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);
ALTER TABLE gmonk.statement SET (vacuum_truncate = false);
