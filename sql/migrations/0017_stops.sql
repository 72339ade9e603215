-- Stopping a run, and the limits on one. See sql/capture/stops.sql and sql/capture/limits.sql.

-- By name, since a run can be stopped before its first action and stays so after it is pruned.
CREATE TABLE gmonk.stop (
    kind text CHECK (kind IN ('run', 'role', 'open run')),  -- the last: an agent role whose open run is stopped
    name text,
    at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (kind, name)
);

-- Updated by whoever changes gmonk.stop, so that they take turns and an older snapshot can tell.
CREATE TABLE gmonk.stop_version (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    version bigint NOT NULL DEFAULT 0
);
INSERT INTO gmonk.stop_version DEFAULT VALUES;

ALTER TABLE gmonk.run
    ADD rows bigint NOT NULL DEFAULT 0,          -- changed, truncated or dropped, as counted for the limits
    ADD resumed_rows bigint NOT NULL DEFAULT 0,  -- that count when it was last resumed
    ADD alerted boolean NOT NULL DEFAULT false;
UPDATE gmonk.run r SET rows = (SELECT coalesce(sum(changes), 0) FROM gmonk.action WHERE run = r.id AND kind = 'write');

CREATE TABLE gmonk.alert (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    event text NOT NULL,                         -- 'alert_rows', 'stop_rows' or 'rows_removed'
    detail jsonb NOT NULL,                       -- names and counts, never a row's values
    sent boolean NOT NULL DEFAULT false          -- whether a daemon has taken it for alerts.command
);
CREATE INDEX ON gmonk.alert (id) WHERE NOT sent;
