-- External effects. Secrets are masked before a row's values reach the WAL or this table.
CREATE TABLE gmonk.effect (
    token uuid PRIMARY KEY,                -- ties a result to its intent
    action bigint UNIQUE,                  -- null when the caller was in no run
    recorded_at timestamptz NOT NULL DEFAULT now(),
    role text NOT NULL,
    tool text NOT NULL,
    args jsonb,
    result jsonb,
    state text NOT NULL CHECK (state IN (
        'outcome unknown', 'call failed', 'recorded', 'compensating', 'compensation failed', 'compensated', 'resolved')),
    detail text,                           -- the call's error, the executor's last word, or a person's note
    call jsonb,                            -- the descriptor of the latest attempt to compensate
    reversal text                          -- the reversal that made that attempt
);
-- A third party would answer a second effect's call with the first one's result, and do nothing.
CREATE UNIQUE INDEX effect_by_key ON gmonk.effect ((call ->> 'tool'), md5(call ->> 'idempotencyKey')) WHERE call IS NOT NULL;
CREATE INDEX ON gmonk.effect (reversal) WHERE reversal IS NOT NULL;
