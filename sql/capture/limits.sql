-- Judging the limits on a run, and raising alerts. The daemon does this as it journals, so writers pay nothing.

CREATE OR REPLACE FUNCTION gmonk.alert_document(a gmonk.alert) RETURNS jsonb LANGUAGE sql STABLE
RETURN jsonb_build_object('id', (a).id, 'at', (a).at, 'event', (a).event, 'database', current_database()) || (a).detail;

CREATE OR REPLACE FUNCTION gmonk.raise_alert(event text, detail jsonb) RETURNS jsonb LANGUAGE sql
BEGIN ATOMIC
    INSERT INTO gmonk.alert AS a (event, detail) VALUES (raise_alert.event, raise_alert.detail) RETURNING gmonk.alert_document(a);
END;

-- Called last in a transaction that has journaled the positions after this one. Returns the alerts that it raised.
-- A reversal neither counts nor alerts.
CREATE OR REPLACE FUNCTION gmonk.judge_limits(after_pos bigint) RETURNS SETOF jsonb LANGUAGE plpgsql SECURITY DEFINER
@PIN_PATH@ @PLAN_ONCE@ SET enable_hashjoin = off SET enable_mergejoin = off AS $$
DECLARE
    limits jsonb := gmonk.setting('limits');
    alert_rows numeric := limits ->> 'alert_rows';
    stop_rows numeric := limits ->> 'stop_rows';
    counted gmonk.run;
BEGIN
    -- One alert for each transaction, however many statements it had.
    RETURN QUERY
    SELECT gmonk.raise_alert('rows_removed', jsonb_build_object(
        'run', r.run_id, 'committed_at', e.at, 'rows', sum(t.rows::numeric), 'tables', jsonb_agg(DISTINCT t.name),
        'estimated', bool_or((e.detail ->> 'estimated')::boolean)))
    FROM gmonk.event e CROSS JOIN jsonb_each_text(e.detail -> 'tables') t (name, rows)
    LEFT JOIN gmonk.action_at(e.pos) a ON true LEFT JOIN gmonk.run r ON r.id = a.run
    WHERE e.pos > after_pos AND e.kind = 'removal' AND a.kind IS DISTINCT FROM 'reversal'
    GROUP BY e.at, r.run_id ORDER BY e.at;

    FOR counted IN
        WITH added AS (
            SELECT run, sum(changes + (SELECT coalesce(sum((detail ->> 'rows')::numeric), 0) FROM gmonk.event e
                                       WHERE e.pos BETWEEN a.id AND a.last_pos AND e.kind = 'removal')) AS rows
            FROM gmonk.action a WHERE id > after_pos AND kind = 'write' GROUP BY run),
        updated AS (UPDATE gmonk.run r SET rows = r.rows + added.rows FROM added WHERE r.id = added.run RETURNING r.*)
        SELECT * FROM updated WHERE rows > alert_rows AND NOT alerted OR rows - resumed_rows > stop_rows ORDER BY id
    LOOP
        IF counted.rows > alert_rows AND NOT counted.alerted THEN
            UPDATE gmonk.run SET alerted = true WHERE id = counted.id;
            RETURN NEXT gmonk.raise_alert('alert_rows', jsonb_build_object('run', counted.run_id, 'rows', counted.rows, 'limit', alert_rows));
        END IF;
        CONTINUE WHEN (counted.rows - counted.resumed_rows > stop_rows) IS NOT TRUE;
        IF gmonk.set_stopped('run', counted.run_id, true, format('it passed limits.stop_rows, which is %s', stop_rows)) THEN
            RETURN NEXT gmonk.raise_alert('stop_rows', jsonb_build_object('run', counted.run_id, 'rows', counted.rows, 'limit', stop_rows));
        END IF;
    END LOOP;
END $$;
