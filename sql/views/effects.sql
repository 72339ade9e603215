-- The view of external effects that operators read in psql.

CREATE OR REPLACE VIEW gmonk.effects AS
SELECT r.run_id, a.seq, e.tool, e.args, e.result AS captured, e.state, e.detail, e.call AS compensation, e.role,
       coalesce(a.committed_at, e.recorded_at) AS recorded_at
FROM gmonk.effect e LEFT JOIN gmonk.action a ON a.id = e.action LEFT JOIN gmonk.run r ON r.id = a.run;

COMMENT ON VIEW gmonk.effects IS 'Calls that reached outside the database, such as a charge or an email.';
COMMENT ON COLUMN gmonk.effects.run_id IS 'The run that made the call; null if the caller was in none.';
COMMENT ON COLUMN gmonk.effects.seq IS 'Its action within that run.';
COMMENT ON COLUMN gmonk.effects.tool IS 'What was called.';
COMMENT ON COLUMN gmonk.effects.args IS 'Its arguments, with secrets masked.';
COMMENT ON COLUMN gmonk.effects.captured IS 'Its whole result, with secrets masked, so that a declaration written later can pick from it.';
COMMENT ON COLUMN gmonk.effects.state IS 'recorded, outcome unknown, call failed, compensating, compensation failed, compensated or resolved.';
COMMENT ON COLUMN gmonk.effects.detail IS 'The call''s error, the executor''s last word, or the note given to gmonk resolve.';
COMMENT ON COLUMN gmonk.effects.compensation IS 'The call of the latest attempt to reverse it, with its idempotency key.';
COMMENT ON COLUMN gmonk.effects.role IS 'The login role that recorded it.';
COMMENT ON COLUMN gmonk.effects.recorded_at IS 'When it was recorded.';
