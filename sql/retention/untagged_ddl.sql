-- What untagged schema changes have saved: how large it is, and removing it. Once adopted, it is a run's.

-- Each with its position and its estimated size, oldest first. One that the daemon has not journaled is left out.
CREATE OR REPLACE FUNCTION gmonk.untagged_schema_changes() RETURNS TABLE (pos bigint, bytes bigint) LANGUAGE plpgsql
SECURITY DEFINER @PIN_PATH@ SET jit = off AS $$
#variable_conflict use_column
DECLARE
    of_rows float8 := gmonk.sample_percent('gmonk.saved_row');
    of_parts float8 := gmonk.sample_percent('gmonk.schema_part');
BEGIN
    RETURN QUERY
    SELECT e.pos, (400 + coalesce(pg_column_size(c.added), 0) + coalesce(s.bytes, 0))::bigint
    FROM gmonk.event e JOIN gmonk.schema_change c ON c.id = e.ref AND NOT c.forgotten LEFT JOIN (
        SELECT change, sum(bytes) AS bytes FROM (
            SELECT change, (36 + pg_column_size(cells)::bigint) * 100 / of_rows
            FROM gmonk.saved_row TABLESAMPLE SYSTEM (of_rows) JOIN gmonk.saved_copy ON id = copy
            UNION ALL SELECT change, (120 + coalesce(pg_column_size(before), 0) + coalesce(pg_column_size(after), 0)) * 100 / of_parts
            FROM gmonk.schema_part TABLESAMPLE SYSTEM (of_parts)) sampled (change, bytes) GROUP BY change) s ON s.change = c.id
    WHERE e.kind = 'ddl' ORDER BY e.pos;
END $$;

-- Block those that are older than the cutoff, or no later than position `last`, so that no undo can meet half a copy.
-- The result is all that are ready to be removed. While an `adopt` is under way, none is added to them.
CREATE OR REPLACE FUNCTION gmonk.expire_untagged_changes(cutoff timestamptz, last bigint) RETURNS bigint[] LANGUAGE plpgsql
SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    IF pg_try_advisory_xact_lock(hashtext('gmonk adopt')) THEN
        UPDATE gmonk.schema_change SET forgotten = true, blocked = 'what it saved has been pruned' WHERE id IN (
            SELECT c.id FROM gmonk.schema_change c LEFT JOIN gmonk.event e ON e.kind IN ('ddl', 'schema') AND e.ref = c.id
            WHERE c.xid IS NOT NULL AND NOT c.forgotten AND CASE
                WHEN e.pos IS NULL THEN c.at < least(cutoff, (SELECT last_commit_at FROM gmonk.state) - interval '1 day')  -- lost in a gap
                ELSE e.kind = 'ddl' AND (e.at < cutoff OR e.pos <= last) END);
    END IF;
    RETURN ARRAY(SELECT id FROM gmonk.schema_change c WHERE xid IS NOT NULL AND forgotten
                 AND NOT EXISTS (SELECT FROM gmonk.schema_change undo WHERE undo.undoes = c.id));
END $$;

-- Their events stay, so that a transaction which is adopted later is blocked.
CREATE OR REPLACE FUNCTION gmonk.remove_untagged_changes(ids bigint[]) RETURNS void LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.forget_schema_changes(ARRAY(SELECT id FROM gmonk.schema_change WHERE id = ANY (ids) AND forgotten));
END $$;
