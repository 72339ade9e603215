-- The spill: temporary tables in which a plan keeps the contested rows that are too many for the command's memory.
-- gmonk/reversal/spill.py fills them, and says how they are used.

CREATE OR REPLACE FUNCTION gmonk.open_spill(relation integer) RETURNS void LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    is_new boolean := gmonk.scratch('spilled_row') IS NULL;
    -- A copy of the rows' histories, which can be read by key whichever way the journal stores them.
    changes regclass := gmonk.image_scratch('spilled_change', 'pos bigint PRIMARY KEY, layout integer, statement bigint, kind "char",
        key text COLLATE "C", moved text COLLATE "C", before text, after text, ops text, negated boolean, undoes bigint, root bigint,
        owner bigint, relation integer, weight bigint');
    -- One for each planned row, under the key of its first change, and a bare one for each other key that it has had.
    -- `wanted` and `rank` say which live row is its own. `kind`, `ops` and `image` are for the stage.
    rows regclass := gmonk.image_scratch('spilled_row', 'relation integer, key text COLLATE "C", n bigint, facts integer[], wanted text,
        rank integer, tid tid, live text, kind "char", ops text, image text, steps jsonb');
    -- What the undo log would record for the planned row `n`. An `idle` change changed nothing.
    entries regclass := gmonk.image_scratch('spilled_entry', 'n bigint, action bigint, idle boolean, statement bigint, undoes bigint,
        root bigint, owner bigint, negated boolean, kind "char", ops text, key text, moved text, before text, after text, relation integer');
BEGIN
    IF is_new THEN
        EXECUTE format('CREATE INDEX ON %1$s (key, relation); CREATE INDEX ON %1$s (moved, relation) WHERE moved IS NOT NULL;
                        CREATE INDEX ON %2$s (key, relation); CREATE INDEX ON %2$s USING gin (facts)', changes, rows);
    END IF;
    EXECUTE format('DELETE FROM %s WHERE relation = %4$s; DELETE FROM %2$s WHERE relation = %4$s; DELETE FROM %3$s WHERE relation = %4$s',
                   changes, rows, entries, relation);
END $$;

-- Give each planned row its live one, locked if this is for a write. It was planned as the journal left it, so a row that
-- is otherwise gets the fact 0, which has it planned again. Returns how many those are.
CREATE OR REPLACE FUNCTION gmonk.find_spilled(relation integer, subscripts integer[], scan boolean, lock boolean) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ SET work_mem = '64MB' AS $$
DECLARE
    rows regclass := gmonk.scratch('spilled_row');
    live regclass := gmonk.find_live(relation, subscripts, scan, lock, format(
        'SELECT DISTINCT wanted FROM %s WHERE relation = %s AND wanted IS NOT NULL', rows, relation), NULL);
    surprises bigint;
BEGIN
    -- A full join cannot become a nested loop, which the planner would choose for want of statistics.
    EXECUTE format($e$
        WITH paired AS (
            SELECT place, l.tid, l.image, l.image IS DISTINCT FROM s.live AS is_surprise
            FROM (SELECT ctid AS place, wanted, rank, live FROM %1$s WHERE relation = $1 AND wanted IS NOT NULL) s
            FULL JOIN (SELECT *, row_number() OVER (PARTITION BY wanted) AS rank FROM %2$s) l USING (wanted, rank)),
        marked AS (
            UPDATE %1$s s SET tid = p.tid, live = CASE WHEN is_surprise THEN p.image ELSE live END,
                              facts = CASE WHEN is_surprise THEN facts || 0 ELSE facts END
            FROM paired p WHERE s.ctid = p.place AND (p.tid IS NOT NULL OR is_surprise) RETURNING is_surprise)
        SELECT count(*) FILTER (WHERE is_surprise) FROM marked $e$, rows, live) INTO surprises USING relation;
    RETURN surprises;
END $$;

-- Leave the changes at these positions, or else the spilled ones, out of the bulk ones. Spans with so many holes would be
-- too long, so the remaining changes are copied to where gmonk.compose puts them, unless they are there already.
CREATE OR REPLACE FUNCTION gmonk.bulk_without(relation integer, spans jsonb, positions bigint[] DEFAULT NULL) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER @PIN_PATH@ SET enable_seqscan = off AS $$
DECLARE
    composed regclass := gmonk.composed_table();
    goes text := CASE WHEN positions IS NOT NULL THEN '(pos = ANY ($2)) IS TRUE'  -- NOT would make it <> ALL, which 14 does not hash
                      ELSE format('EXISTS (SELECT FROM %s s WHERE s.pos = c.pos OFFSET 0)', gmonk.scratch('spilled_change')) END;
BEGIN
    EXECUTE format('DELETE FROM %s c WHERE relation = $1 AND %s', composed, CASE WHEN spans ? 'composed' THEN goes ELSE 'true' END)
    USING relation, positions;
    IF NOT spans ? 'composed' THEN
        EXECUTE format('INSERT INTO %s SELECT action, pos, statement, root, owner, NULL, relation, negated, kind, key, before, after, ops
                        FROM %s c WHERE NOT %s', composed, gmonk.bulk_changes(relation, spans), goes) USING relation, positions;
    END IF;
END $$;
