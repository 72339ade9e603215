-- Moving a reversal's pending changes into the journal. The daemon does it where the reversal's commit is in the stream.

CREATE OR REPLACE FUNCTION gmonk.journal_reversal(reversal bigint, first_n bigint, last_n bigint, first_pos bigint,
                                        committed_at timestamptz, xid integer)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ SET enable_seqscan = off SET jit = off AS $$
DECLARE
    deferred gmonk.pending;
    l gmonk.layout;
BEGIN
    -- A commit can be streamed before it is visible, as while it waits for a synchronous standby.
    WHILE NOT EXISTS (SELECT FROM gmonk.reversal WHERE id = journal_reversal.reversal) LOOP
        PERFORM pg_sleep(0.001);
    END LOOP;
    FOR deferred IN
        DELETE FROM gmonk.pending p WHERE p.reversal = journal_reversal.reversal AND n BETWEEN first_n AND last_n AND bulk IS NOT NULL RETURNING *
    LOOP
        l := (SELECT x FROM gmonk.layout x WHERE id = deferred.layout);
        EXECUTE format($e$
            INSERT INTO gmonk.change
            SELECT $1 + n, $2, statement, $3, $4, $5, kind, key, before, after, ops, NULL, negated, pos, root, owner
            FROM (SELECT row_number() OVER () - 1 AS n, * FROM (%s) q) q WHERE gmonk.report_progress(n) $e$,
            gmonk.bulk_undo(l, (deferred.bulk ->> 'stamps')::text[], CASE WHEN deferred.bulk ? 'composed'
                THEN gmonk.filled_in(l, '(SELECT * FROM gmonk.pending_composed WHERE reversal = $6 AND relation = $4)')
                ELSE gmonk.bulk_changes(deferred.relation, deferred.bulk) END))
        USING first_pos + deferred.n - first_n, committed_at, xid, deferred.relation, l.id, reversal;
    END LOOP;
    DELETE FROM gmonk.pending_composed p WHERE p.reversal = journal_reversal.reversal;
    WITH taken AS (
        DELETE FROM gmonk.pending p WHERE p.reversal = journal_reversal.reversal AND n BETWEEN first_n AND last_n RETURNING *)
    INSERT INTO gmonk.change
    SELECT first_pos + n - first_n, committed_at, statement, xid, relation, layout, kind, key, before, after,
           ops, moved, negated, undoes, root, owner
    FROM taken WHERE gmonk.report_progress(n);
END $$;

-- Always true. Now and then it shows those who wait that the daemon is working.
CREATE OR REPLACE FUNCTION gmonk.report_progress(n bigint) RETURNS boolean LANGUAGE sql
RETURN CASE WHEN n % 20000 = 19999 THEN nextval('gmonk.progress') > 0 ELSE true END;
