-- Writing the staged rows where session_replication_role may not be set, so that foreign keys stay in force.
-- They are checked, and cascade, when a statement ends. The rows as a whole leave no child behind, so one statement
-- for all of them needs no order at all, even in a cycle. Only the tables of one owner can share a statement.

CREATE OR REPLACE FUNCTION gmonk.rows_altered(tables oid[]) RETURNS bigint LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    IF tables <> '{}' AND NOT current_setting('track_counts')::boolean THEN
        RAISE 'without the right to set session_replication_role, an undo needs track_counts = on to rule out cascades';
    END IF;
    RETURN (SELECT coalesce(sum(pg_stat_get_xact_tuples_updated(t) + pg_stat_get_xact_tuples_deleted(t)), 0) FROM unnest(tables) t);
END $$;

-- While foreign keys are in force, how many tables this one refers to, directly or not. Outside a cycle, that is more for
-- a child than for its parent.
CREATE OR REPLACE FUNCTION gmonk.parent_count(relation integer) RETURNS bigint LANGUAGE sql STABLE
RETURN (WITH RECURSIVE up (rel) AS (
            SELECT relid::oid FROM gmonk.relation WHERE id = $1
               AND current_setting('session_replication_role') <> 'replica'
            UNION SELECT confrelid FROM gmonk.foreign_key, up WHERE conrelid = rel)
        SELECT count(*) FROM up);

-- Make these steps, each one kind of write to one table, in one statement. If that would break a constraint or
-- cascade, nothing is written and the result says why.
CREATE OR REPLACE FUNCTION gmonk.try_steps(relations integer[], kinds text[]) RETURNS text LANGUAGE plpgsql
@PIN_PATH@ SET enable_hashjoin = off SET enable_mergejoin = off AS $$
DECLARE
    r gmonk.relation;
    step record;
    tables oid[] := ARRAY(SELECT relid FROM gmonk.relation WHERE id = ANY (relations));
    children oid[] := gmonk.cascades_into(tables);
    altered bigint := gmonk.rows_altered(children);
    writes text[];
    counts text[];
    staged bigint;
    wanted bigint := 0;
BEGIN
    -- Deletes first and inserts last, for the unique values that they free and take.
    FOR step IN SELECT *, 'written_' || n AS name FROM unnest(relations, kinds) WITH ORDINALITY u (relation, kind, n)
                ORDER BY strpos('dui', kind), n LOOP
        SELECT * INTO r FROM gmonk.relation WHERE id = step.relation;
        EXECUTE format('SELECT count(*) FROM %s s', gmonk.staged(r, step.kind)) INTO staged;
        wanted := wanted + staged;
        altered := altered + CASE WHEN step.kind <> 'i' AND r.relid = ANY (children) THEN staged ELSE 0 END;
        writes := writes || format('%s AS (%s)', step.name, gmonk.write_sql(r, step.kind, (gmonk.staged_summary(r)).written));
        counts := counts || format('(SELECT pg_catalog.count(*) FROM %s)', step.name);
    END LOOP;
    IF cardinality(relations) = 1 THEN
        PERFORM gmonk.write_kind(r, kinds[1], (gmonk.staged_summary(r)).written);
    ELSIF wanted <> gmonk.on_table(r.relid, format('WITH %s SELECT %s', array_to_string(writes, ', '),
                                                   array_to_string(counts, ' OPERATOR(pg_catalog.+) ')),
                                   true, ARRAY[gmonk.stage(r.relid)])::bigint THEN
        RAISE 'the undo did not reach the % rows of % that it expected', wanted, tables::regclass[];
    END IF;
    IF gmonk.rows_altered(children) <> altered THEN
        RAISE integrity_constraint_violation USING MESSAGE = format('writing to %s would cascade', r.relid);
    END IF;
    RETURN NULL;
EXCEPTION WHEN integrity_constraint_violation OR generated_always THEN
    RETURN SQLERRM;
END $$;

-- Each owner's tables together if that works, and else whichever single step does, until none is left.
CREATE OR REPLACE FUNCTION gmonk.write_in_order(relations integer[], kinds text[]) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    todo bigint[] := ARRAY(SELECT generate_subscripts(relations, 1));
    attempt record;
    failure text;
    back text := gmonk.disable_statement_triggers(gmonk.cascades_into(ARRAY(SELECT relid FROM gmonk.relation WHERE id = ANY (relations))));
BEGIN
    WHILE todo <> '{}' LOOP
        FOR attempt IN
            SELECT array_agg(n) AS steps, array_agg(relation) AS of_relations, array_agg(kind) AS of_kinds
            FROM unnest(relations, kinds) WITH ORDINALITY u (relation, kind, n)
            JOIN gmonk.relation r ON r.id = relation JOIN pg_class c ON c.oid = r.relid WHERE n = ANY (todo)
            -- gmonk.on_table lifts forced row security from one table only
            GROUP BY GROUPING SETS ((relowner, CASE WHEN relforcerowsecurity THEN relation END), (n))
            -- A key must be with its final holder before a reference to it is written, or it would cascade when it moves.
            ORDER BY count(*) DESC, bool_and(kind = 'd') DESC, min(gmonk.parent_count(relation)), min(n)
        LOOP
            failure := gmonk.try_steps(attempt.of_relations, attempt.of_kinds);
            IF failure IS NULL THEN
                todo := ARRAY(SELECT unnest(todo) EXCEPT SELECT unnest(attempt.steps));
                EXIT;
            END IF;
        END LOOP;
        IF failure IS NOT NULL THEN
            RAISE integrity_constraint_violation USING
                MESSAGE = format('Nothing was changed: this undo cannot be written while foreign keys are in force (%s)', failure),
                HINT = format('To suspend them, a superuser can run: GRANT SET ON PARAMETER session_replication_role TO %I', current_user);
        END IF;
    END LOOP;
    EXECUTE back;
END $$;
