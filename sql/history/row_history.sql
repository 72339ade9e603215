-- gmonk.history: all the changes to one row, found by its key.

-- The indexed change nearest to a position that found or left a row at this key: the first from `first` on, or with
-- `backwards`, the last up to `last`. The coarse position lets the index skip a hot key's other history.
-- It is inlined into its callers, which ask it for many keys.
CREATE OR REPLACE FUNCTION gmonk.indexed_near(relation integer, key text, first bigint, last bigint, backwards boolean)
RETURNS SETOF gmonk.change LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM (
        (SELECT * FROM gmonk.change c
         WHERE backwards AND c.relation = indexed_near.relation AND c.key = indexed_near.key
           AND (c.pos >> 16)::integer <= (last >> 16)::integer AND c.pos + 0 BETWEEN first AND last AND c.kind <> 'n'
         ORDER BY (c.pos >> 16)::integer DESC, c.pos + 0 DESC LIMIT 1)
        UNION ALL
        (SELECT * FROM gmonk.change c
         WHERE NOT backwards AND c.relation = indexed_near.relation AND c.key = indexed_near.key
           AND (c.pos >> 16)::integer >= (first >> 16)::integer AND c.pos + 0 BETWEEN first AND last AND c.kind <> 'n'
         ORDER BY (c.pos >> 16)::integer, c.pos + 0 LIMIT 1)
        UNION ALL
        SELECT * FROM gmonk.change c
        WHERE c.relation = indexed_near.relation AND c.moved = indexed_near.key AND c.pos + 0 BETWEEN first AND last) c
    ORDER BY CASE WHEN backwards THEN -c.pos ELSE c.pos END LIMIT 1;
END;

-- The same among all changes.
CREATE OR REPLACE FUNCTION gmonk.change_near(relation integer, key text, first bigint, last bigint, backwards boolean)
RETURNS SETOF gmonk.change LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH indexed AS MATERIALIZED (SELECT * FROM gmonk.indexed_near(relation, key, first, last, backwards))
    SELECT * FROM (
        TABLE indexed UNION ALL
        SELECT * FROM gmonk.packed_near(relation, key, coalesce((SELECT pos FROM indexed WHERE backwards), first),
                                        coalesce((SELECT pos FROM indexed WHERE NOT backwards), last), backwards)) c
    ORDER BY CASE WHEN backwards THEN -c.pos ELSE c.pos END LIMIT 1;
END;

-- The positions of the changes to any row while it had this key, and to the same rows under their other keys.
CREATE OR REPLACE FUNCTION gmonk.row_positions(relation integer, key text) RETURNS TABLE (pos bigint, layout integer)
LANGUAGE plpgsql STABLE @PIN_PATH@ SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
    WITH RECURSIVE own AS (
        SELECT c.pos, c.layout, c.key, c.moved FROM gmonk.change c WHERE c.relation = relation AND c.key = key
        UNION ALL SELECT c.pos, c.layout, c.key, c.moved FROM gmonk.change c WHERE c.relation = relation AND c.moved = key
        UNION ALL SELECT c.*, NULL FROM gmonk.packed_keys(relation, ARRAY[key], 0, @LAST_POSITION@) c
    ), elsewhere (pos, layout, at, backwards) AS (
        SELECT o.pos, o.layout, CASE WHEN o.moved = key THEN o.key ELSE o.moved END, o.moved = key FROM own o WHERE o.moved IS NOT NULL
        UNION
        SELECT c.pos, c.layout, CASE WHEN c.kind = 'u' THEN CASE WHEN e.backwards THEN c.key ELSE coalesce(c.moved, c.key) END END,
               e.backwards
        FROM elsewhere e, gmonk.change_near(relation, e.at, CASE WHEN e.backwards THEN 0 ELSE e.pos + 1 END,
                                            CASE WHEN e.backwards THEN e.pos - 1 ELSE @LAST_POSITION@ END, e.backwards) c
        WHERE e.at IS NOT NULL AND CASE WHEN e.backwards THEN c.kind <> 'd' AND coalesce(c.moved, c.key) = e.at
                                        ELSE c.kind <> 'i' AND c.key = e.at END)
    SELECT o.pos, o.layout FROM own o UNION SELECT e.pos, e.layout FROM elsewhere e;
END $$;

-- `key` is a JSON object, or for a key of one column just the value.
CREATE OR REPLACE FUNCTION gmonk.history("table" text, row_key jsonb)
RETURNS TABLE (run_id text, seq integer, xid bigint, committed_at timestamptz, table_name text, kind text, key jsonb,
               before jsonb, after jsonb, ops jsonb, pos bigint) LANGUAGE plpgsql STABLE @PIN_PATH@ SET jit = off AS $$
#variable_conflict use_column
DECLARE
    tables integer[] := gmonk.tables_named("table");
    present gmonk.layout;
    positions bigint[] := '{}';
    typed jsonb;
    doubt text;
BEGIN
    FOR present IN SELECT l.* FROM gmonk.relation r JOIN gmonk.layout l ON l.id = r.layout WHERE r.id = ANY (tables) LOOP
        -- A partitioned table holds no rows, and its partitions may have keys that it has not.
        CONTINUE WHEN (SELECT relkind = 'p' FROM pg_class WHERE oid = present.relid::oid);
        typed := gmonk.typed_key(present, row_key, partial => false);
        positions := positions || ARRAY(
            SELECT p.pos FROM (SELECT gmonk.identity(l), array_agg(l.id) FROM gmonk.layout l WHERE l.relation = present.relation
                               GROUP BY 1) i (ids, layouts),
                 gmonk.names_in(present, ids) names, gmonk.row_positions(present.relation, gmonk.key_of(names, typed)) p
            WHERE array_position(names, NULL) IS NULL AND p.layout = ANY (layouts));
        FOR doubt IN SELECT DISTINCT why FROM gmonk.history_breaks(present.relation) WHERE what <> 'created'
                     UNION ALL SELECT 'older untagged writes have been pruned' FROM gmonk.state WHERE pruned_to > 0 LOOP
            RAISE NOTICE 'the history of % may be incomplete: %', gmonk.table_name(present.relation), doubt;
        END LOOP;
    END LOOP;
    RETURN QUERY
    SELECT r.run_id, a.seq, c.xid::bigint & 4294967295, c.committed_at, format('%I.%I', l.schema_name, l.table_name),
           CASE c.kind WHEN 'i' THEN 'insert' WHEN 'u' THEN 'update' ELSE 'delete' END,
           gmonk.image_json(l.names, coalesce(c.before, c.after), NULL, nullif(l.key, '{}')),
           gmonk.image_json(l.names, c.before), gmonk.image_json(l.names, c.after, c.before),
           CASE WHEN c.kind = 'u' THEN gmonk.ops_json(l.names, c.ops, c.after) WHEN a.id IS NOT NULL THEN '{}' END, c.pos
    FROM gmonk.changes_at(positions) c JOIN gmonk.layout l ON l.id = c.layout
    LEFT JOIN gmonk.action_at(c.pos) a ON true
    LEFT JOIN gmonk.run r ON r.id = a.run
    WHERE c.kind <> 'n' ORDER BY c.pos;
END $$;
COMMENT ON FUNCTION gmonk.history(text, jsonb) IS 'One row''s changes, oldest first, with the columns of gmonk.changes.';

CREATE OR REPLACE FUNCTION gmonk.history("table" text, row_key text)
RETURNS TABLE (run_id text, seq integer, xid bigint, committed_at timestamptz, table_name text, kind text, key jsonb,
               before jsonb, after jsonb, ops jsonb, pos bigint) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM gmonk.history("table", CASE WHEN row_key ~ '^\s*[{]\s*"' THEN row_key::jsonb ELSE to_jsonb(row_key) END);
END;

CREATE OR REPLACE FUNCTION gmonk.history("table" text, row_key bigint)
RETURNS TABLE (run_id text, seq integer, xid bigint, committed_at timestamptz, table_name text, kind text, key jsonb,
               before jsonb, after jsonb, ops jsonb, pos bigint) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM gmonk.history("table", to_jsonb(row_key));
END;
