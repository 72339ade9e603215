-- The foreign-key half of the checks, and their entry point.

-- Those of the staged tables that are this table or its partitions.
CREATE OR REPLACE FUNCTION gmonk.staged_under(rel oid, relations integer[]) RETURNS gmonk.relation[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT r FROM gmonk.relation r WHERE id = ANY (relations)
             AND relid IN (SELECT relid FROM pg_partition_tree(rel) UNION SELECT rel::regclass));

-- A condition on the row `f`: once the undo is written, some row `t` of the table will satisfy `matches`.
CREATE OR REPLACE FUNCTION gmonk.will_hold(rel oid, relations integer[], matches text, lock boolean, OUT live text,
                                           OUT staged text, OUT scratch regclass[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tables gmonk.relation[] := gmonk.staged_under(rel, relations);
    r gmonk.relation;
BEGIN
    live := format('EXISTS (SELECT FROM %s %s t WHERE %s AND %s %s)', (SELECT 'ONLY' FROM pg_class WHERE oid = rel AND relkind = 'r'),
                   rel::regclass, matches, gmonk.unstaged(tables),
                   CASE WHEN lock THEN format('AND %s FOR KEY SHARE OF t', gmonk.before_each_row(rel)) END);
    FOREACH r IN ARRAY tables LOOP
        staged := concat_ws(' UNION ALL ', staged, format('SELECT @columns@ FROM %s', gmonk.final(r)));
        scratch := scratch || gmonk.final(r) || gmonk.stage(r.relid);
    END LOOP;
    staged := coalesce('EXISTS (SELECT FROM (' || staged || ') t WHERE ' || matches || ')', 'false');
END $$;

-- SQL for a foreign key's columns. In `to_parent` the parent is t and the child f; in `to_child`, the reverse.
CREATE OR REPLACE FUNCTION gmonk.key_columns(k pg_constraint, OUT child text, OUT parent text, OUT to_parent text,
                                             OUT to_child text, OUT same_parent text)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT string_agg(quote_ident(c.attname), ', '), string_agg(quote_ident(p.attname), ', '),
           string_agg(format('t.%I %s f.%I%s', p.attname, gmonk.operator(op), c.attname, collated), ' AND '),
           string_agg(format('f.%I %s t.%I%s', p.attname, gmonk.operator(op), c.attname, collated), ' AND '),
           string_agg(format('t.%1$I %2$s f.%1$I', p.attname, gmonk.operator(same)), ' AND ')
    FROM unnest(k.conkey, k.confkey, k.conpfeqop, k.conppeqop) u (child, parent, op, same)
    JOIN pg_attribute c ON (c.attrelid, c.attnum) = (k.conrelid, child)
    JOIN pg_attribute p ON (p.attrelid, p.attnum) = (k.confrelid, parent),
    LATERAL (SELECT CASE WHEN p.attcollation <> c.attcollation THEN ' COLLATE ' || p.attcollation::regcollation END) x (collated);
END;

-- Rows that come back, or point back, must find their parents. Those are locked as PostgreSQL would lock them.
CREATE OR REPLACE FUNCTION gmonk.check_parents(r gmonk.relation, k pg_constraint, relations integer[], lock boolean)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names record := gmonk.key_columns(k);
    parent record := gmonk.will_hold(k.confrelid, relations, names.to_parent, lock);
    attnums smallint[] := gmonk.source_attnums(r.relid, k.conkey);
BEGIN
    PERFORM gmonk.flag(r.id, attnums, false, k.confrelid, format($e$
        SELECT gmonk_ref, format(%1$L, %2$L, %3$L, ROW(%4$s))
        FROM (SELECT * FROM %5$s f WHERE %6$s AND num_nulls(%4$s) < %7$s AND NOT %8$s OFFSET 0) f WHERE NOT %9$s $e$,
        CASE WHEN EXISTS (SELECT FROM gmonk.columns(r.id) WHERE declared = 'hidden' AND attnum = ANY (attnums))
             THEN 'the row of %s that it references is gone' ELSE 'it references %s (%s)=%s, which is gone' END,
        k.confrelid::regclass, names.parent, names.child, gmonk.final(r),
        gmonk.touches(r.id, attnums), CASE k.confmatchtype WHEN 'f' THEN cardinality(k.conkey) ELSE 1 END,
        replace(parent.staged, '@columns@', names.parent), parent.live), false, gmonk.final(r) || parent.scratch);
END $$;

-- And the parent that they find must be the one that they had. The planner's rows get their past from its `steps`.
CREATE OR REPLACE FUNCTION gmonk.check_same_parents(r gmonk.relation, k pg_constraint, relations integer[], steps regclass)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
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
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    consulted regclass := gmonk.scratch('consulted');
    taken boolean;
BEGIN
    IF consulted IS NOT NULL THEN
        EXECUTE format($e$
            WITH place AS MATERIALIZED (SELECT p.* FROM (SELECT DISTINCT parent, attnums FROM %1$s) k, gmonk.column_places(parent, attnums) p),
            recent AS MATERIALIZED (SELECT layout, kind, after FROM gmonk.change WHERE pos > (SELECT min(last) FROM %1$s) AND kind <> 'd')
            SELECT EXISTS (SELECT FROM recent JOIN place USING (layout) WHERE gmonk.changes_cells(kind, after, places)) $e$, consulted) INTO taken;
    END IF;
    RETURN taken;
END $$;

-- The subscripts, from 0, of the columns that are at either end of a foreign key, for each table that has any.
CREATE OR REPLACE FUNCTION gmonk.foreign_key_subscripts(relations integer[]) RETURNS TABLE (relation integer, subscripts integer[])
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT r.id, array_agg(DISTINCT c.n - 1) FROM gmonk.relation r
    JOIN (SELECT conrelid, conkey FROM pg_constraint WHERE contype = 'f'
          UNION SELECT confrelid, confkey FROM pg_constraint WHERE contype = 'f') k (rel, attnums) ON k.rel = r.relid::oid,
    gmonk.columns(r.id) c
    WHERE r.id = ANY (relations) AND c.n IS NOT NULL AND c.attnum = ANY (gmonk.source_attnums(k.rel, k.attnums)) GROUP BY r.id;
END;

-- Rows that go, or change their key back, must leave no child behind: an undo never cascades.
CREATE OR REPLACE FUNCTION gmonk.check_children(r gmonk.relation, k pg_constraint, relations integer[])
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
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
    PERFORM gmonk.flag(r.id, gmonk.source_attnums(r.relid, k.confkey), false, k.conrelid, format(
        'SELECT gmonk_ref, %1$L FROM %2$s f WHERE %3$s UNION ALL SELECT gmonk_ref, %1$L FROM %2$s f WHERE %4$s',
        format('a row of %s that stays references it through (%s)', k.conrelid::regclass, names.child), gone, child.live,
        replace(child.staged, '@columns@', names.child)), false, gone || child.scratch);
END $$;

-- `waived` are the constraints, indexes and NOT NULL columns to leave out.
CREATE OR REPLACE FUNCTION gmonk.check_table(r gmonk.relation, relations integer[], thorough boolean, lock boolean,
                                             waived gmonk.address[])
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s record;
    i pg_index;
    k pg_constraint;
BEGIN
    SELECT kinds ~ 'i' AS inserts, kinds ~ 'u' AS updates, kinds ~ 'd' AS deletes, written INTO s FROM gmonk.staged_summary(r);
    IF thorough AND (s.inserts OR s.updates) THEN
        PERFORM gmonk.check_rows(r, waived);
    END IF;
    FOR i IN
        SELECT * FROM pg_index WHERE indrelid = r.relid AND indisready AND (thorough OR indisunique OR indisexclusion)
        AND (s.inserts AND (thorough OR NOT indimmediate) OR gmonk.index_attnums(indexrelid) && s.written)
        AND gmonk.at('pg_class', indexrelid) <> ALL (waived)
    LOOP
        -- A reversal that writes is thorough once the server has refused its write, and must then find the row.
        IF gmonk.check_index_entries(r, i, exhaustive => thorough AND lock) AND (i.indisunique OR i.indisexclusion) THEN
            PERFORM gmonk.check_unique(r, i.indexrelid);
        END IF;
    END LOOP;
    FOR k IN
        SELECT * FROM pg_constraint c WHERE contype = 'f' AND r.relid IN (conrelid, confrelid)
        AND to_jsonb(c) ->> 'conenforced' IS DISTINCT FROM 'false' AND gmonk.at('pg_constraint', c.oid) <> ALL (waived)
    LOOP
        -- Partitions repeat a constraint for each pair of tables; each side is checked once, against the other's top.
        IF k.conrelid = r.relid AND (s.inserts OR gmonk.source_attnums(r.relid, k.conkey) && s.written)
           AND NOT EXISTS (SELECT FROM pg_constraint WHERE oid = k.conparentid AND conrelid = k.conrelid) THEN
            PERFORM gmonk.check_parents(r, k, relations, lock);
            PERFORM gmonk.check_same_parents(r, k, relations, steps) FROM gmonk.scratch('step') steps WHERE steps IS NOT NULL;
        END IF;
        IF k.confrelid = r.relid AND (s.deletes OR gmonk.source_attnums(r.relid, k.confkey) && s.written)
           AND NOT EXISTS (SELECT FROM pg_constraint WHERE oid = k.conparentid AND confrelid = k.confrelid) THEN
            PERFORM gmonk.check_children(r, k, relations);
        END IF;
        IF to_jsonb(k) ->> 'conperiod' = 'true' AND (s.inserts OR s.deletes OR s.written && CASE
            WHEN k.conrelid = r.relid THEN k.conkey ELSE k.confkey END) THEN
            EXECUTE format('INSERT INTO %s SELECT $1, ref, NULL, false, $2 FROM %s s', gmonk.violation_table(), gmonk.staged(r, 'iud'))
            USING r.id, format('gmonk cannot check the temporal foreign key %I', k.conname);
        END IF;
    END LOOP;
END $$;

-- The checks' temporary tables for thousands of tables would fill the server's lock table. A rollback frees their locks.
CREATE OR REPLACE FUNCTION gmonk.check_table_and_let_go(r gmonk.relation, relations integer[], thorough boolean,
                                                        waived gmonk.address[])
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    violations regclass := gmonk.violation_table();
    found_here jsonb;
BEGIN
    EXECUTE format('DELETE FROM %s', violations);
    PERFORM gmonk.check_table(r, relations, thorough, false, waived);
    EXECUTE format('SELECT jsonb_agg(v) FROM %s v', violations) INTO found_here;
    RAISE SQLSTATE 'GMK00';
EXCEPTION WHEN SQLSTATE 'GMK00' THEN
    EXECUTE format('INSERT INTO %1$s SELECT * FROM jsonb_populate_recordset(NULL::%1$s, $1)', violations) USING found_here;
END $$;

-- Unless `thorough`, this leaves out what the write itself will enforce and seldom fails. Rows that raise are reported
-- first and alone, since the other checks could not take them into account. `steps` are the undos behind the planner's
-- rows, from gmonk/reversal/references.py; they are null for a replay, whose rows are new and point at what is there.
-- A preview leaves out the rules that are `waived`: see gmonk.waived_rules.
CREATE OR REPLACE FUNCTION gmonk.violations(relations integer[], thorough boolean, lock boolean, steps jsonb DEFAULT NULL,
                                            waived gmonk.address[] DEFAULT '{}')
RETURNS TABLE (relation integer, ref bigint, subscripts integer[], is_key boolean, why text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET work_mem = '64MB' AS $$
DECLARE
    r gmonk.relation;
    stale regclass;
BEGIN
    PERFORM gmonk.admit(relid, lock) FROM gmonk.relation WHERE id = ANY (relations);
    FOR stale IN SELECT gmonk.scratch(name) FROM unnest(relations) id, unnest(ARRAY['final_' || id, 'gone_' || id]) name
                 UNION ALL VALUES (gmonk.scratch('violation')), (gmonk.scratch('step')), (gmonk.scratch('consulted')) LOOP
        CONTINUE WHEN stale IS NULL;
        EXECUTE format('DROP TABLE %s', stale);
    END LOOP;
    IF steps IS NOT NULL AND EXISTS (SELECT FROM pg_constraint JOIN gmonk.relation ON relid = conrelid::regclass
                                     WHERE contype = 'f' AND id = ANY (relations)) THEN
        EXECUTE format('INSERT INTO %1$s SELECT * FROM jsonb_populate_recordset(NULL::%1$s, $1)', gmonk.scratch(
            'step', 'relation integer, ref bigint, action bigint, pos bigint, forced boolean, subscripts integer[]')) USING steps;
    END IF;
    FOR r IN SELECT * FROM gmonk.relation WHERE id = ANY (relations) ORDER BY id LOOP
        IF lock OR cardinality(relations) < 100 THEN
            PERFORM gmonk.check_table(r, relations, thorough, lock, waived);
        ELSE
            PERFORM gmonk.check_table_and_let_go(r, relations, thorough, waived);
        END IF;
    END LOOP;
    IF gmonk.scratch('violation') IS NOT NULL THEN
        RETURN QUERY EXECUTE format($e$
            SELECT v.relation, v.ref, g.subscripts, v.is_key, v.why FROM %1$s v JOIN (
                SELECT relation, attnums, ARRAY(SELECT n - 1 FROM gmonk.columns(relation)
                                                WHERE n IS NOT NULL AND attnum = ANY (attnums)) AS subscripts
                FROM (SELECT DISTINCT relation, coalesce(attnums, '{}') AS attnums FROM %1$s) d OFFSET 0
            ) g ON g.relation = v.relation AND g.attnums = coalesce(v.attnums, '{}')
            WHERE (v.raised OR NOT EXISTS (SELECT FROM %1$s WHERE raised))
              -- Where rules are waived, a value that does not fit its column may fit the type that it will have.
              AND NOT ($1 AND EXISTS (SELECT FROM %1$s WHERE raised AND attnums IS NULL)) $e$, gmonk.violation_table())
        USING waived <> '{}';
    END IF;
END $$;
