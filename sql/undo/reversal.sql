-- Opening a reversal's transaction, and recording in it which actions are undone.

CREATE OR REPLACE FUNCTION gmonk.require_reversal() RETURNS bigint LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    IF gmonk.reversing() IS NULL THEN
        RAISE 'no reversal is open in this transaction';
    END IF;
    RETURN gmonk.reversing();
END $$;

-- From here on the daemon takes this transaction's changes from gmonk.pending, not from the stream.
CREATE OR REPLACE FUNCTION gmonk.open_reversal(run_id text, command text, target text, by_column boolean) RETURNS bigint LANGUAGE plpgsql
SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    INSERT INTO gmonk.reversal (run_id, command, target, by_column) VALUES (run_id, command, target, by_column);
    PERFORM gmonk.post('reversal', NULL, body => jsonb_build_object(
        'run', run_id, 'role', session_user, 'label', command || ' ' || target));
    BEGIN
        -- The sooner the undo finds a deadlock, the sooner it gives way. See sql/core/lock_waits.sql for where this is not allowed.
        PERFORM set_config('deadlock_timeout', '5ms', true);
    EXCEPTION WHEN insufficient_privilege THEN
        NULL;
    END;
    RETURN gmonk.reversing();
END $$;

-- Mark the actions, and have the daemon journal the pending changes that `summary` describes at this point.
CREATE OR REPLACE FUNCTION gmonk.post_pending(summary jsonb, owner bigint[], via bigint[], negated boolean[], count bigint[])
RETURNS void LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.post('settle', NULL, gmonk.require_reversal(), summary), gmonk.count_undone(owner, via, negated, count);
END $$;

-- Keeps the undone marks, which never wait for the daemon. Each entry is `count` parts of the action `owner`
-- taken away or put back, by way of the action `via`: itself, or a reversal that is being reversed.
CREATE OR REPLACE FUNCTION gmonk.count_undone(owner bigint[], via bigint[], negated boolean[], count bigint[])
RETURNS boolean LANGUAGE plpgsql @PIN_PATH@ SET enable_hashjoin = off SET enable_mergejoin = off AS $$
DECLARE
    open bigint := gmonk.reversing();
BEGIN
    WITH entry AS (SELECT * FROM unnest(owner, via, negated, count) AS e (owner, via, negated, n)),
    moved AS (
        SELECT id, sum(by) AS by FROM (
            SELECT e.owner, CASE WHEN e.negated THEN -n ELSE n END FROM entry e
            UNION ALL SELECT e.via, -n FROM entry e WHERE e.via <> e.owner) m (id, by) GROUP BY id),
    marked AS (INSERT INTO gmonk.reversed_action SELECT id, open FROM moved ON CONFLICT DO NOTHING)
    UPDATE gmonk.action a SET standing = standing + by, undone = standing + by <= 0 FROM moved WHERE a.id = moved.id;
    RETURN true;
END $$;
