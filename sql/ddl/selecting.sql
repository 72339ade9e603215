-- Narrowing a schema change to the tables, columns or rows that the operator has selected.

-- For each of these changes, the tables that it concerns, with the columns that it dropped and those that it changed at all.
CREATE OR REPLACE FUNCTION gmonk.schema_change_tables(changes bigint[])
RETURNS TABLE (change bigint, relation integer, columns integer[], retyped integer[], copies bigint[], can_split boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER @PIN_PATH@ SET jit = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT asked, t.relation, array_remove(array_agg(DISTINCT column_id), NULL),
           ARRAY(SELECT (after).column_id FROM gmonk.schema_part
                 WHERE change = coalesce(c.id, asked) AND facet = 'type' AND (after).relation = t.relation),
           array_remove(array_agg(DISTINCT copy), NULL), c.id IS NULL OR gmonk.can_split(c)
    FROM unnest(changes) asked, gmonk.standing_schema_change(asked) c, LATERAL (
        SELECT relation, CASE WHEN (p).parent NOT IN (SELECT id FROM gmonk.schema_part WHERE change = coalesce(c.id, asked) AND facet = '')
                              THEN column_id END, NULL::bigint
        FROM gmonk.object_tables(coalesce(c.id, asked)) JOIN gmonk.changed_objects(coalesce(c.id, asked)) USING (id)
        UNION ALL
        SELECT relation, column_id, CASE WHEN change = c.id THEN id END
        FROM gmonk.saved_copy s LEFT JOIN unnest(columns[matched + 1:]) column_id ON kind = 'cells'
        WHERE change = coalesce(c.id, asked) OR change = c.undoes AND kind = 'rows' AND rows > 0) t (relation, column_id, copy)
    WHERE t.relation IS NOT NULL GROUP BY asked, c, c.id, t.relation;
END $$;

-- Empty pg_temp.gmonk_picked, in which the planner puts the ids of the selected rows a page at a time.
CREATE OR REPLACE FUNCTION gmonk.open_picked() RETURNS void LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    EXECUTE format('DELETE FROM %s', gmonk.scratch('picked', 'id bigint'));
END $$;

-- Move all that is not selected to a remainder. `columns` maps each selected table to the ids of its selected columns,
-- or to null for all. `rows` are the ids of the selected rows, or null for all. For cells they are made from the key alone.
CREATE OR REPLACE FUNCTION gmonk.hold_unselected(c gmonk.schema_change, columns jsonb, rows bigint[]) RETURNS void
LANGUAGE plpgsql @PIN_PATH@ SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    picked bigint[] := rows;
    wanted jsonb := columns;
    going text[] := gmonk.going_with(c.id, ARRAY(
        SELECT id FROM gmonk.object_tables(c.id) WHERE wanted -> relation::text = 'null' OR wanted -> relation::text @> to_jsonb(column_id)));
    rest bigint;
    saved gmonk.saved_copy;
BEGIN
    -- A column takes its indexes and constraints along, unless they need another that stays.
    going := going || ARRAY(
        SELECT unnest(gmonk.staying_with(c.id, going)) WHERE NOT jsonb_path_exists(wanted, '$.* ? (@ == null)')
        EXCEPT SELECT unnest(gmonk.staying_with(c.id, ARRAY(
            SELECT id FROM gmonk.changed_objects(c.id) WHERE (p).kind = 'column' AND id <> ALL (going)))));
    rest := gmonk.new_remainder(c);
    PERFORM gmonk.hold_objects(c, rest, ARRAY(SELECT id FROM gmonk.changed_objects(c.id) WHERE id <> ALL (going)),
                               ARRAY(SELECT relation FROM gmonk.saved_copy WHERE change = c.id AND NOT wanted ? relation::text));
    PERFORM gmonk.hold_columns(s, rest, ARRAY(SELECT id FROM unnest(s.columns) id WHERE NOT wanted -> s.relation::text @> to_jsonb(id)))
    FROM unnest(ARRAY(SELECT x FROM gmonk.saved_copy x WHERE change = c.id AND kind = 'cells' AND wanted -> relation::text <> 'null')) s;
    FOREACH saved IN ARRAY ARRAY(SELECT x FROM gmonk.saved_copy x WHERE change = c.id AND picked IS NOT NULL) LOOP
        IF saved.kind <> 'cells' THEN
            PERFORM gmonk.hold_rows(saved, rest, picked, among => false);
        ELSE  -- a change has only one copy of a table's cells
            PERFORM gmonk.hold_rows(saved, gmonk.new_remainder(c), others, among => true) FROM (
                SELECT array_agg(gmonk.saved_row_id(saved.relation, cells)) FROM gmonk.saved_row
                WHERE copy = saved.id AND (gmonk.saved_row_id(saved.relation, cells[:saved.matched]) = ANY (picked)) IS FALSE) x (others)
            WHERE others IS NOT NULL;
        END IF;
    END LOOP;
    IF gmonk.is_empty_remainder(rest) THEN  -- the condition has picked every row
        DELETE FROM gmonk.schema_change WHERE id = rest;
        PERFORM gmonk.count_remainders(c, -1);
    END IF;
END $$;
