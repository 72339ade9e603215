-- Where a run could write without gmonk seeing it. See sql/functions/25_blind_spots.sql.

-- When the tables were last surveyed, and whether the event triggers then followed everyone's DDL.
CREATE TABLE gmonk.survey (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    at timestamptz NOT NULL DEFAULT '-infinity',
    followed_ddl boolean NOT NULL DEFAULT true
);
INSERT INTO gmonk.survey DEFAULT VALUES;

CREATE TABLE gmonk.surveyed_table (
    relid oid PRIMARY KEY,
    table_name text NOT NULL,
    names text[] NOT NULL,                 -- those by which the settings can exclude it
    owner oid NOT NULL,
    schema_owner oid NOT NULL,
    fingerprint bytea NOT NULL
);

-- What past surveys found, which still concerns the runs of that time once it has been put right.
CREATE TABLE gmonk.blind_period (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    table_name text NOT NULL,
    names text[] NOT NULL,
    finding text NOT NULL,                 -- 'uncovered', 'foreign', 'truncatable', 'dropped' or 'altered'
    roles text[] NOT NULL,                 -- the login roles that could do it
    since timestamptz NOT NULL,
    until timestamptz                      -- null if the latest survey found it
);

-- When a run was under way, where gmonk started it: by exec, mcp or agent start.
CREATE TABLE gmonk.run_period (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    run_id text NOT NULL CHECK (length(run_id) BETWEEN 1 AND 200),
    agent text,                            -- the role, for agent start
    started_at timestamptz NOT NULL DEFAULT now(),
    ended_at timestamptz
);
CREATE INDEX ON gmonk.run_period (run_id);

-- The runs whose latest reversal found blind spots, and that therefore never read as undone.
CREATE TABLE gmonk.blind_run (run bigint PRIMARY KEY, blind_spots text[] NOT NULL);

-- What retention takes the time to be. See gmonk/retention/clock.py.
CREATE TABLE gmonk.clock (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    trusted timestamptz NOT NULL DEFAULT now(),
    last_read timestamptz NOT NULL DEFAULT now(),
    jumped_to timestamptz
);
INSERT INTO gmonk.clock DEFAULT VALUES;
