-- Which checks a write calls for, and the entry point that runs them on the staged rows.

-- The checks that these kinds of write to a table call for, where its updates write the attnums `written`. `what` says
-- which, and `rule` is the index or constraint. Unless `thorough`, this leaves out what the write itself enforces and
-- seldom fails. A new check goes here and in gmonk.check_table, and no path can then write without it.
CREATE OR REPLACE FUNCTION gmonk.checks_due(rel oid, kinds text, written smallint[], thorough boolean)
RETURNS TABLE (what text, rule gmonk.address) LANGUAGE plpgsql STABLE @PIN_PATH@ SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT 'rows', gmonk.at('pg_class', rel) WHERE thorough AND kinds ~ '[iu]'
    UNION ALL
    SELECT 'index', gmonk.at('pg_class', indexrelid) FROM pg_index WHERE indrelid = rel AND indisready AND (thorough OR indisunique OR indisexclusion)
       AND (kinds ~ 'i' AND (thorough OR NOT indimmediate) OR gmonk.index_attnums(indexrelid) && written)
    UNION ALL
    SELECT side.what, gmonk.at('pg_constraint', k.oid) FROM pg_constraint k LEFT JOIN pg_constraint top ON top.oid = k.conparentid, LATERAL (VALUES
        -- Partitions repeat a constraint for each pair of tables; each side is checked once, against the other's top.
        ('parents', k.conrelid = rel AND top.conrelid IS DISTINCT FROM rel, 'i', k.conkey),
        ('children', k.confrelid = rel AND top.confrelid IS DISTINCT FROM rel, 'd', k.confkey),
        ('temporal', to_jsonb(k) ->> 'conperiod' = 'true', '[id]', CASE k.conrelid WHEN rel THEN k.conkey ELSE k.confkey END)
    ) side (what, applies, on_kinds, attnums)
    WHERE k.contype = 'f' AND rel IN (k.conrelid, k.confrelid) AND to_jsonb(k) ->> 'conenforced' IS DISTINCT FROM 'false'
      AND applies AND (kinds ~ on_kinds OR gmonk.source_attnums(rel, attnums) && written);
END $$;

-- `waived` are the constraints, indexes and NOT NULL columns to leave out.
CREATE OR REPLACE FUNCTION gmonk.check_table(r gmonk.relation, relations integer[], thorough boolean, lock boolean,
                                             waived gmonk.address[])
RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    due record;
    i pg_index;
    k pg_constraint;
BEGIN
    FOR due IN SELECT c.* FROM gmonk.staged_summary(r) s, gmonk.checks_due(r.relid, s.kinds, s.written, thorough) c
               WHERE what = 'rows' OR rule <> ALL (waived) LOOP
        SELECT * INTO k FROM pg_constraint WHERE oid = (due.rule).objid;
        CASE due.what
        WHEN 'rows' THEN
            PERFORM gmonk.check_rows(r, waived);
        WHEN 'index' THEN
            SELECT * INTO i FROM pg_index WHERE indexrelid = (due.rule).objid;
            -- A reversal that writes is thorough once the server has refused its write, and must then find the row.
            IF gmonk.check_index_entries(r, i, exhaustive => thorough AND lock) AND (i.indisunique OR i.indisexclusion) THEN
                PERFORM gmonk.check_unique(r, i.indexrelid);
            END IF;
        WHEN 'parents' THEN
            PERFORM gmonk.check_parents(r, k, relations, lock);
            PERFORM gmonk.check_same_parents(r, k, relations, steps) FROM gmonk.scratch('step') steps WHERE steps IS NOT NULL;
        WHEN 'children' THEN
            PERFORM gmonk.check_children(r, k, relations);
        WHEN 'temporal' THEN
            EXECUTE format('INSERT INTO %s SELECT $1, ref, NULL, false, $2 FROM %s s', gmonk.violation_table(), gmonk.staged(r, 'iud'))
            USING r.id, format('gmonk cannot check the temporal foreign key %I', k.conname);
        END CASE;
    END LOOP;
END $$;

-- The checks' temporary tables for thousands of tables would fill the server's lock table. A rollback frees their locks.
CREATE OR REPLACE FUNCTION gmonk.check_table_and_let_go(r gmonk.relation, relations integer[], thorough boolean,
                                                        waived gmonk.address[])
RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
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
-- The relations that are `spilled` have more in the spill. A preview leaves out the rules that are `waived`: see gmonk.waived_rules.
CREATE OR REPLACE FUNCTION gmonk.violations(relations integer[], thorough boolean, lock boolean, steps jsonb DEFAULT NULL,
                                            waived gmonk.address[] DEFAULT '{}', spilled integer[] DEFAULT '{}')
RETURNS TABLE (relation integer, ref bigint, subscripts integer[], is_key boolean, why text)
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ SET work_mem = '64MB' AS $$
DECLARE
    r gmonk.relation;
    stale regclass;
BEGIN
    PERFORM gmonk.require_table_access(relid, lock) FROM gmonk.relation WHERE id = ANY (relations);
    FOR stale IN SELECT gmonk.scratch(name) FROM unnest(relations) id, unnest(ARRAY['final_' || id, 'gone_' || id]) name
                 UNION ALL VALUES (gmonk.scratch('violation')), (gmonk.scratch('step')), (gmonk.scratch('consulted')) LOOP
        CONTINUE WHEN stale IS NULL;
        EXECUTE format('DROP TABLE %s', stale);
    END LOOP;
    IF steps IS NOT NULL AND EXISTS (SELECT FROM gmonk.foreign_key JOIN gmonk.relation ON relid = conrelid::regclass WHERE id = ANY (relations)) THEN
        EXECUTE format('INSERT INTO %1$s SELECT * FROM jsonb_populate_recordset(NULL::%1$s, $1)', gmonk.scratch(
            'step', 'relation integer, ref bigint, action bigint, pos bigint, forced boolean, subscripts integer[]')) USING steps;
        IF spilled <> '{}' THEN
            EXECUTE format('INSERT INTO %1$s SELECT s.* FROM %2$s r, jsonb_populate_recordset(NULL::%1$s, steps) s WHERE r.relation = ANY ($1)',
                           gmonk.scratch('step'), gmonk.scratch('spilled_row')) USING spilled;
        END IF;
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
