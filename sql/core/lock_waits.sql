-- Waiting for a lock without making anyone else a deadlock's victim.
--
-- A session looks for a deadlock once in each wait, deadlock_timeout after the wait began, and aborts itself if it finds
-- one. Only a superuser can make the undo look first. So the undo ends each of its own waits, by lock_timeout, before
-- any other session's check is due: whoever looks finds no cycle. A table's owner calls some of these, so anyone may.

-- From here to the end of the transaction. Roles may have their own deadlock_timeout, so each value in use is allowed for.
CREATE OR REPLACE FUNCTION gmonk.start_limiting_waits() RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    PERFORM set_config('gmonk.deadlock_timeouts', array_agg(DISTINCT regexp_replace(value, '(\d)$', '\1ms')::interval)::text, true)
    FROM (SELECT current_setting('deadlock_timeout')
          UNION ALL SELECT substring(item FROM '^deadlock_timeout=([\d.]+ ?[a-z]*)$') FROM pg_db_role_setting, unnest(setconfig) item) v (value)
    WHERE value IS NOT NULL;
    PERFORM set_config('gmonk.paused_for', '0', true), gmonk.limit_waits();
END $$;

-- When each wait began that is, or could become, part of a cycle with this session: it is by or for a session that
-- uses one of the same tables, directly or through other waits.
CREATE OR REPLACE FUNCTION gmonk.related_waits() RETURNS SETOF timestamptz LANGUAGE plpgsql
@PIN_PATH@ SET work_mem = '256kB' AS $$  -- its hash tables are sized by a wild estimate
BEGIN
    IF NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted) THEN
        RETURN;
    END IF;
    RETURN QUERY
    WITH RECURSIVE locks AS MATERIALIZED (SELECT pid, database, relation, granted, waitstart FROM pg_locks),
    chain (since, pid) AS (
        SELECT coalesce(waitstart, clock_timestamp()), pid FROM locks WHERE NOT granted
        UNION SELECT since, unnest(pg_blocking_pids(pid)) FROM chain)
    SELECT DISTINCT since FROM chain WHERE pid IN (
        SELECT pid FROM locks WHERE (database, relation) IN (
            SELECT database, relation FROM locks WHERE pid = pg_backend_pid()
            AND (SELECT relkind IN ('r', 'p', 'v', 'm', 'S') AND relnamespace <> 'pg_catalog'::regnamespace FROM pg_class WHERE oid = relation))
        UNION ALL SELECT pg_backend_pid());
END $$;

-- Set lock_timeout, to `longest` at most, and gmonk.safe_until, the last moment at which such a wait may begin. A check
-- that is imminent is slept through. Once that has cost the waiting sessions too much, the result is false.
CREATE OR REPLACE FUNCTION gmonk.limit_waits(longest interval DEFAULT '250ms') RETURNS boolean LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    timeouts interval[] := current_setting('gmonk.deadlock_timeouts');
    shortest interval := (SELECT min(t) FROM unnest(timeouts) t);
    margin interval := least('30ms', shortest / 8);  -- a timer can fire late
    paused interval := current_setting('gmonk.paused_for');
    looked timestamptz;
    due timestamptz;
    room interval;
    wait interval;
BEGIN
    LOOP
        looked := clock_timestamp();
        SELECT least(looked + shortest, min(since + t)) INTO due FROM gmonk.related_waits() since, unnest(timeouts) t
        WHERE since + t + margin > looked;
        room := due - margin - clock_timestamp();
        EXIT WHEN room > margin / 3 OR paused > '200ms';
        paused := paused + (due + margin - looked);
        PERFORM pg_sleep_until(due + margin);
    END LOOP;
    wait := greatest('1ms', least(longest, room * 2 / 3));
    PERFORM set_config('lock_timeout', ceil(date_part('epoch', wait) * 1000)::text, true),
            set_config('gmonk.safe_until', (date_part('epoch', due - margin - wait - now()) * 1000)::bigint::text, true),
            set_config('gmonk.paused_for', paused::text, true);
    RETURN room > margin / 3;
END $$;

-- Whether lock_timeout is still as it should be. The setting counts milliseconds from the start of the transaction, which
-- is quicker to read than a timestamp: this is inlined, and runs for every row.
CREATE OR REPLACE FUNCTION gmonk.waits_are_limited() RETURNS boolean LANGUAGE sql
RETURN clock_timestamp() - now() < current_setting('gmonk.safe_until')::bigint * interval '1ms';

-- Call before a statement that could wait. It does nothing outside a reversal or its preview.
CREATE OR REPLACE FUNCTION gmonk.renew_wait_limit() RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    IF current_setting('gmonk.safe_until', true) <> '' THEN
        PERFORM gmonk.limit_waits() WHERE NOT gmonk.waits_are_limited();
    END IF;
END $$;

-- Returns gmonk.safe_until.
CREATE OR REPLACE FUNCTION gmonk.limit_waits_or_give_way() RETURNS timestamptz LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    IF NOT gmonk.limit_waits() THEN
        RAISE lock_not_available USING MESSAGE = 'too many sessions are waiting for the undo to lock any more rows';
    END IF;
    RETURN now() + current_setting('gmonk.safe_until')::bigint * interval '1ms';
END $$;

-- A condition, always true, for a statement that locks or writes rows of the table: it may wait at any of them, long
-- after it began. No row of a table that the undo has locked against all writers can make it wait. The subquery runs once,
-- and spares the first rows, which are usually all, from reading a setting.
CREATE OR REPLACE FUNCTION gmonk.before_each_row(rel oid) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN rel = ANY (nullif(current_setting('gmonk.exclusive_tables', true), '')::oid[]) THEN 'true'
            ELSE '(pg_catalog.clock_timestamp() OPERATOR(pg_catalog.<) (SELECT gmonk.limit_waits_or_give_way())
                   OR gmonk.waits_are_limited() OR gmonk.limit_waits_or_give_way() IS NOT NULL)' END;
