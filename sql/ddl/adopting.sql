-- Making the journal's account of untagged DDL read as a run's, when `adopt` has chosen its transactions.

-- `changes` are their schema changes, and `positions` are theirs. The caller holds the advisory lock of `adopt`.
CREATE OR REPLACE FUNCTION gmonk.adopt_schema_changes(changes bigint[], positions int8multirange, run_id text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    c gmonk.schema_change;
BEGIN
    FOR c IN SELECT * FROM gmonk.schema_change
             WHERE added IS NOT NULL AND NOT forgotten AND id >= (SELECT min(n) FROM unnest(changes) n)
               AND (gained IS NOT NULL OR id IN (SELECT unnest(changes))) ORDER BY id DESC LOOP
        PERFORM gmonk.describe_additions(c);
    END LOOP;
    UPDATE gmonk.event SET kind = 'schema' WHERE kind = 'ddl' AND positions @> pos;
    -- As long as their `ref` was null, these counted as untagged writes, which nothing cancels.
    UPDATE gmonk.event SET ref = (detail -> 'change')::bigint, detail = detail - 'change'
    WHERE kind = 'unseen' AND positions @> pos AND detail ? 'change';
    -- A run has no such events for what the parts of its schema changes say.
    DELETE FROM gmonk.event e WHERE kind = 'unseen' AND detail ->> 'what' = 'drop' AND positions @> pos AND EXISTS (
        SELECT FROM gmonk.saved_copy s WHERE s.change = ANY (changes) AND s.relation = e.relation AND s.kind = 'table');
    DELETE FROM gmonk.event e WHERE kind = 'assigned' AND positions @> pos AND NOT EXISTS (
        SELECT FROM jsonb_array_elements_text(detail -> 'parts') part WHERE NOT EXISTS (
            SELECT FROM gmonk.schema_part p WHERE p.id = split_part(part, ' ', 1) AND p.id || ' ' || p.facet = part
               AND p.change = ANY (changes)));
    UPDATE gmonk.event SET detail = detail || jsonb_build_object('run', run_id) WHERE kind = 'assigned' AND positions @> pos;
END $$;
