-- The daemon's half of a reversal: its pending changes enter the journal where its commit stands in the stream.
CREATE OR REPLACE FUNCTION gmonk.settle(reversal bigint, first_n bigint, last_n bigint, first_pos bigint,
                                        committed_at timestamptz, xid integer)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A commit can be streamed before it is visible, as while it waits for a synchronous standby.
    WHILE NOT EXISTS (SELECT FROM gmonk.reversal WHERE id = settle.reversal) LOOP
        PERFORM pg_sleep(0.001);
    END LOOP;
    WITH taken AS (
        DELETE FROM gmonk.pending p WHERE p.reversal = settle.reversal AND n BETWEEN first_n AND last_n RETURNING *)
    INSERT INTO gmonk.change
    SELECT first_pos + n - first_n, committed_at, statement, xid, relation, layout, kind, key, before, after,
           ops, moved, negated, undoes, root, owner
    FROM taken WHERE CASE WHEN n % 20000 = 0 THEN nextval('gmonk.progress') > 0 ELSE true END;
END $$;
