-- Checking the staged rows against foreign keys, from both ends.

-- Those of the staged tables that are this table or its partitions.
CREATE OR REPLACE FUNCTION gmonk.staged_under(rel oid, relations integer[]) RETURNS gmonk.relation[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT r FROM gmonk.relation r WHERE id = ANY (relations) AND relid = ANY (gmonk.partitions(rel)));

-- A condition on the row `f`: once the undo is written, some row `t` of the table will satisfy `matches`.
--   live:    EXISTS (SELECT FROM ONLY public.customers t WHERE <matches> AND <unstaged> FOR KEY SHARE OF t)
--   staged:  EXISTS (SELECT FROM (SELECT @columns@ FROM <final rows>) t WHERE <matches>)
CREATE OR REPLACE FUNCTION gmonk.will_hold(rel oid, relations integer[], matches text, lock boolean, OUT live text,
                                           OUT staged text, OUT scratch regclass[]) LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    tables gmonk.relation[] := gmonk.staged_under(rel, relations);
    r gmonk.relation;
BEGIN
    live := format('EXISTS (SELECT FROM %s t WHERE %s AND %s %s)', gmonk.own_rows(rel), matches, gmonk.unstaged(tables),
                   CASE WHEN lock THEN format('AND %s FOR KEY SHARE OF t', gmonk.before_each_row(rel)) END);
    FOREACH r IN ARRAY tables LOOP
        staged := concat_ws(' UNION ALL ', staged, format('SELECT @columns@ FROM %s', gmonk.final(r)));
        scratch := scratch || gmonk.final(r) || gmonk.stage(r.relid);
    END LOOP;
    staged := coalesce('EXISTS (SELECT FROM (' || staged || ') t WHERE ' || matches || ')', 'false');
END $$;

-- Rows that come back, or point back, must find their parents. Those are locked as PostgreSQL would lock them.
CREATE OR REPLACE FUNCTION gmonk.check_parents(r gmonk.relation, k pg_constraint, relations integer[], lock boolean)
RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    names record := gmonk.key_columns(k);
    parent record := gmonk.will_hold(k.confrelid, relations, names.to_parent, lock);
    attnums smallint[] := gmonk.source_attnums(r.relid, k.conkey);
BEGIN
    PERFORM gmonk.record_violations(r.id, attnums, false, k.confrelid, format($e$
        SELECT gmonk_ref, format(%1$L, %2$L, %3$L, ROW(%4$s))
        FROM (SELECT * FROM %5$s f WHERE %6$s AND %7$s AND NOT %8$s OFFSET 0) f WHERE NOT %9$s $e$,
        CASE WHEN EXISTS (SELECT FROM gmonk.columns(r.id) WHERE declared = 'hidden' AND attnum = ANY (attnums))
             THEN 'the row of %s that it references is gone' ELSE 'it references %s (%s)=%s, which is gone' END,
        k.confrelid::regclass, names.parent, names.child, gmonk.final(r),
        gmonk.touches(r.id, attnums), names.needs_parent,
        replace(parent.staged, '@columns@', names.parent), parent.live), false, gmonk.final(r) || parent.scratch);
END $$;

-- And the parent that they find must be the one that they had. The planner's rows get their past from its `steps`.
CREATE OR REPLACE FUNCTION gmonk.check_same_parents(r gmonk.relation, k pg_constraint, relations integer[], steps regclass)
RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    attnums smallint[] := gmonk.source_attnums(r.relid, k.conkey);
    parents gmonk.relation[] := gmonk.staged_under(k.confrelid, relations);
    undone int8multirange;
    forced int8multirange;
BEGIN
    EXECUTE format('INSERT INTO %s SELECT $1, $2, pos FROM gmonk.state', gmonk.scratch('consulted', 'parent oid, attnums smallint[], last bigint'))
    USING k.confrelid, k.confkey;
    EXECUTE format($e$
        SELECT coalesce(range_agg(int8range(pos, pos, '[]')), '{}'), coalesce(range_agg(int8range(pos, pos, '[]')) FILTER (WHERE forced), '{}')
        FROM (SELECT pos, forced FROM %s WHERE relation = ANY ($1) %s) s $e$, steps,
        (SELECT string_agg(format('UNION ALL SELECT ref, false FROM %s s WHERE ref > 0', gmonk.staged(p, 'iud')), ' ') FROM unnest(parents) p))
    INTO undone, forced USING gmonk.parent_relations(k.confrelid);
    EXECUTE format('INSERT INTO %1$s SELECT $1, p, $2, false, $3 FROM gmonk.replaced_parents($4, $5, $6, $7, $8) p
                    WHERE NOT EXISTS (SELECT FROM %1$s WHERE (relation, ref) = ($1, p))', gmonk.violation_table())
    USING r.id, attnums, format('the row of %s that it referenced through (%s) is gone, or may be: another has taken its key',
                                k.confrelid::regclass, (gmonk.key_columns(k)).child), k.confrelid::regclass, k.confkey, format($e$
        SELECT gmonk_ref, since, ARRAY[%1$s] FROM %2$s t JOIN (
            SELECT ref, action FROM %3$s WHERE relation = %4$s AND ref > 0
            UNION ALL SELECT ref, min(action) FROM %5$s WHERE relation = %4$s AND (subscripts && %6$L) IS NOT FALSE GROUP BY ref
        ) s (gmonk_ref, since) USING (gmonk_ref) WHERE %7$s $e$,
        (SELECT string_agg(as_text, ', ' ORDER BY array_position(k.conkey, attnum)) FROM gmonk.columns(r.id) WHERE attnum = ANY (k.conkey)),
        gmonk.final(r), gmonk.stage(r.relid), r.id, steps,
        ARRAY(SELECT n - 1 FROM gmonk.columns(r.id) WHERE n IS NOT NULL AND attnum = ANY (attnums)), gmonk.touches(r.id, attnums)),
        undone, forced;
END $$;

-- Whether a row has taken a key in one of those parent tables since the last check read their history. Null if it read none.
CREATE OR REPLACE FUNCTION gmonk.parent_keys_taken() RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
@PIN_PATH@ SET enable_seqscan = off SET jit = off AS $$
DECLARE
    consulted regclass := gmonk.scratch('consulted');
    taken boolean;
BEGIN
    IF consulted IS NOT NULL THEN
        EXECUTE format($e$
            WITH place AS MATERIALIZED (SELECT p.* FROM (SELECT DISTINCT parent, attnums FROM %1$s) k, gmonk.column_places(parent, attnums) p),
            recent AS MATERIALIZED (
                SELECT layout, kind, after FROM (SELECT DISTINCT relation FROM place) p, (SELECT min(last) FROM %1$s) c (last),
                LATERAL (SELECT * FROM gmonk.changes_between(p.relation, c.last + 1, @LAST_POSITION@) OFFSET 0) w WHERE kind <> 'd')
            SELECT EXISTS (SELECT FROM recent JOIN place USING (layout) WHERE gmonk.changes_cells(kind, after, places)) $e$, consulted) INTO taken;
    END IF;
    RETURN taken;
END $$;

-- The subscripts, from 0, of the columns that are at either end of a foreign key, for each table that has any.
CREATE OR REPLACE FUNCTION gmonk.foreign_key_subscripts(relations integer[]) RETURNS TABLE (relation integer, subscripts integer[])
LANGUAGE sql STABLE SECURITY DEFINER @PIN_PATH@
BEGIN ATOMIC
    SELECT r.id, array_agg(DISTINCT c.n - 1) FROM gmonk.relation r
    JOIN (SELECT conrelid, conkey FROM gmonk.foreign_key
          UNION SELECT confrelid, confkey FROM gmonk.foreign_key) k (rel, attnums) ON k.rel = r.relid::oid,
    gmonk.columns(r.id) c
    WHERE r.id = ANY (relations) AND c.n IS NOT NULL AND c.attnum = ANY (gmonk.source_attnums(k.rel, k.attnums)) GROUP BY r.id;
END;

-- Rows that go, or change their key back, must leave no child behind: an undo never cascades.
CREATE OR REPLACE FUNCTION gmonk.check_children(r gmonk.relation, k pg_constraint, relations integer[])
RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    names record := gmonk.key_columns(k);
    child record := gmonk.will_hold(k.conrelid, relations, names.to_child, false);
    -- The key may stay with the same row, or pass to another, in any partition.
    top oid := coalesce((SELECT confrelid FROM pg_constraint WHERE oid = k.conparentid), k.confrelid);
    heir record := gmonk.will_hold(top, relations, names.same_parent, false);
    gone regclass := gmonk.typed_scratch('gone', r.id);
BEGIN
    EXECUTE format('DELETE FROM %s', gone);
    PERFORM gmonk.on_table(r.relid, format($e$
        INSERT INTO %1$s (gmonk_ref, %2$s)
        SELECT * FROM (SELECT s.ref AS gmonk_ref, t.* FROM %3$s s, LATERAL (SELECT %2$s FROM ONLY %4$s t WHERE ctid = s.tid OFFSET 0) t) f
        WHERE NOT %5$s $e$, gone, names.parent, gmonk.staged(r, 'ud'), r.relid, replace(heir.staged, '@columns@', names.parent)),
        false, gone || heir.scratch || gmonk.stage(r.relid));
    EXECUTE format('ANALYZE %s (gmonk_ref)', gone);
    PERFORM gmonk.record_violations(r.id, gmonk.source_attnums(r.relid, k.confkey), false, k.conrelid, format(
        'SELECT gmonk_ref, %1$L FROM %2$s f WHERE %3$s UNION ALL SELECT gmonk_ref, %1$L FROM %2$s f WHERE %4$s',
        format('a row of %s that stays references it through (%s)', k.conrelid::regclass, names.child), gone, child.live,
        replace(child.staged, '@columns@', names.child)), false, gone || child.scratch);
END $$;
