-- Running a table's own code, such as a check or an index expression, with its owner's rights and no more.

-- Merely planning a query calls the functions in a table's indexes, statistics and partition key.
CREATE OR REPLACE FUNCTION gmonk.planning_runs_code(rel oid) RETURNS boolean LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_class c JOIN pg_roles r ON r.oid = relowner, LATERAL (
            SELECT concat(indexprs, indpred) FROM pg_index WHERE indrelid = c.oid
            UNION ALL SELECT stxexprs::text FROM pg_statistic_ext WHERE stxrelid = c.oid
            UNION ALL SELECT partexprs::text FROM pg_partitioned_table WHERE partrelid = c.oid) e (tree)
        WHERE c.oid = rel AND NOT rolsuper AND EXISTS (
            SELECT FROM regexp_matches(tree, 'funcid ([0-9]{5,})', 'g') m JOIN pg_proc p ON p.oid = m[1]::oid
            JOIN pg_roles author ON author.oid = proowner WHERE NOT author.rolsuper));
END $$;

-- A temporary table that gmonk made itself. One of that name made by anyone else could hold their code.
CREATE OR REPLACE FUNCTION gmonk.scratch(name text, definition text DEFAULT NULL) RETURNS regclass LANGUAGE plpgsql
@PIN_PATH@ AS $$
DECLARE
    qualified text := format('pg_temp.%I', 'gmonk_' || name);
BEGIN
    IF to_regclass(qualified) IS NULL AND definition IS NOT NULL THEN
        EXECUTE format('CREATE TEMPORARY TABLE %1$s (%2$s) ON COMMIT DROP; GRANT SELECT, INSERT, UPDATE, DELETE ON %1$s TO gmonk_reader',
                       qualified, definition);
    END IF;
    IF (SELECT relowner <> quote_ident(current_user)::regrole::oid FROM pg_class WHERE oid = to_regclass(qualified)) THEN
        RAISE 'the temporary table % is not gmonk''s', qualified;
    END IF;
    RETURN to_regclass(qualified);
END $$;

-- The same for one that holds images. To compress large ones would take several times as long as all else that is done with them.
CREATE OR REPLACE FUNCTION gmonk.image_scratch(name text, definition text) RETURNS regclass LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    made regclass := gmonk.scratch(name);
BEGIN
    IF made IS NULL THEN
        made := gmonk.scratch(name, definition);
        EXECUTE format('ALTER TABLE %s ', made) || (SELECT string_agg(format('ALTER %I SET STORAGE EXTERNAL', attname), ', ')
                                                    FROM pg_attribute WHERE attrelid = made AND atttypid = 'text'::regtype);
    END IF;
    RETURN made;
END $$;

-- Checks, index expressions and triggers are their owner's code, and get no more than that owner's rights.
-- SET ROLE could be undone by that very code; inside a SECURITY DEFINER function it cannot.
-- A statement that starts with SELECT or WITH gives its first value. `user_path` lets the code find its
-- unqualified names, there and in the further `schemas`, and the statement must then qualify its own.
CREATE OR REPLACE FUNCTION gmonk.run_as(role oid, statement text, user_path boolean DEFAULT false, schemas name[] DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    guarded text[] := '{search_path, row_security, client_encoding, @PINNED_NAMES@}';
    saved text[] := ARRAY(SELECT current_setting(name) FROM unnest(guarded) name);
    frame text := format('pg_temp.gmonk_as_%s', role);
    result jsonb;
BEGIN
    -- Made anew unless untouched, since its owner's code may have altered it, and anyone's may have made one of that name.
    IF role <> quote_ident(current_user)::regrole::oid AND NOT (SELECT rolsuper FROM pg_roles WHERE oid = role)
       OR NOT EXISTS (SELECT FROM pg_proc WHERE oid = to_regprocedure(frame || '(text, boolean, name[])') AND proowner = role) THEN
        EXECUTE format($make$
            CREATE OR REPLACE FUNCTION %1$s(statement text, user_path boolean, schemas name[]) RETURNS jsonb LANGUAGE plpgsql
            SECURITY DEFINER @PIN_PATH@ AS $frame$
            DECLARE
                gives boolean := statement ~* '^\s*(select|with)\M';
                first record;
            BEGIN
                IF user_path THEN
                    SET LOCAL search_path TO DEFAULT;
                    PERFORM pg_catalog.set_config('search_path', gmonk.safe_path(
                        pg_catalog.array_cat(pg_catalog.current_schemas(false), schemas)), true);
                END IF;
                IF gives THEN
                    EXECUTE statement INTO first;
                ELSE
                    EXECUTE statement;
                END IF;
                PERFORM gmonk.fire_deferred();
                SET LOCAL search_path = pg_catalog, pg_temp;
                IF NOT gives THEN
                    RETURN NULL;
                END IF;
                RETURN (SELECT nullif(value::jsonb, 'null') FROM json_each(row_to_json(first)) LIMIT 1);
            END $frame$;
            ALTER FUNCTION %1$s(text, boolean, name[]) OWNER TO %2$s $make$, frame, role::regrole);
    END IF;
    PERFORM gmonk.renew_wait_limit();
    EXECUTE format('SELECT %s($1, $2, $3)', frame) INTO result USING statement, user_path, schemas;
    PERFORM pg_catalog.set_config(guarded[n], saved[n], false) FROM pg_catalog.generate_subscripts(guarded, 1) n;
    IF EXISTS (SELECT FROM pg_cursors WHERE is_holdable) THEN  -- it would be evaluated at commit
        RAISE 'code of role % opened a cursor WITH HOLD during the undo', role::regrole;
    END IF;
    RETURN result;
END $$;

-- Row security is checked against a view's owner, so through this view the table's owner reaches all its rows and still
-- runs its own code with its own rights. The view has the system columns that gmonk's statements use.
CREATE OR REPLACE FUNCTION gmonk.lend_table(rel regclass, role regrole) RETURNS regclass LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    EXECUTE format('CREATE TEMPORARY VIEW gmonk_unfiltered AS SELECT ctid, tableoid, * FROM %s', gmonk.own_rows(rel));
    EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON pg_temp.gmonk_unfiltered TO %s', role);
    RETURN gmonk.scratch('unfiltered');
END $$;

-- Run a statement that reads or writes one user's table. `evaluates` says that it runs the table's own code.
CREATE OR REPLACE FUNCTION gmonk.on_table(rel regclass, statement text, evaluates boolean, scratch regclass[])
RETURNS jsonb LANGUAGE plpgsql @PIN_PATH@ SET row_security = off AS $$
DECLARE
    c pg_class := (SELECT x FROM pg_class x WHERE oid = rel);
    role oid := CASE WHEN evaluates OR EXISTS (SELECT FROM unnest(gmonk.partitions(rel)) t WHERE gmonk.planning_runs_code(t))
        THEN c.relowner ELSE quote_ident(current_user)::regrole::oid END;
    forced boolean := c.relrowsecurity AND c.relforcerowsecurity
                      AND NOT (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE oid = role);
    mention text := '\m(FROM|UPDATE|INTO) +(?:ONLY +)?' || regexp_replace(rel::text, '\W', '\\\&', 'g') || ' ';
    back text := '';
    result jsonb;
BEGIN
    PERFORM gmonk.require_table_access(rel, false);
    IF role <> quote_ident(current_user)::regrole::oid THEN
        EXECUTE format('GRANT SELECT ON %s TO %s', array_to_string(scratch, ', '), role::regrole);
        EXECUTE format('GRANT INSERT ON %s TO %s', scratch[1], role::regrole);
    END IF;
    -- A preview alters nothing. Unless it can lend the table, a statement that reads it fails, as row_security is off.
    IF forced AND NOT row_security_active(rel) THEN
        back := 'DROP VIEW ' || gmonk.lend_table(rel, role);
        statement := regexp_replace(statement, mention, '\1 pg_temp.gmonk_unfiltered ', 'g');
    ELSIF forced AND gmonk.reversing() IS NOT NULL THEN
        back := gmonk.lift_row_security(rel);
    END IF;
    result := gmonk.run_as(role, statement, user_path => evaluates,
                           schemas => CASE WHEN evaluates THEN gmonk.operator_schemas_of(rel) END);
    EXECUTE back;
    IF role <> quote_ident(current_user)::regrole::oid THEN
        EXECUTE format('REVOKE ALL ON %s FROM %s', array_to_string(scratch, ', '), role::regrole);
    END IF;
    RETURN result;
END $$;

-- Unlike gmonk.run_as, this may run in the middle of a user's transaction, and leaves its settings and
-- deferred constraints alone.
CREATE OR REPLACE FUNCTION gmonk.read_as(role oid, query text) RETURNS SETOF text[] LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    EXECUTE format($make$
        CREATE FUNCTION pg_temp.gmonk_read(query text) RETURNS SETOF text[] LANGUAGE plpgsql SECURITY DEFINER
        AS 'BEGIN RETURN QUERY EXECUTE query; END';
        ALTER FUNCTION pg_temp.gmonk_read OWNER TO %s $make$, role::regrole);
    RETURN QUERY EXECUTE 'SELECT * FROM pg_temp.gmonk_read($1)' USING query;
    IF pg_catalog.current_setting('search_path') OPERATOR(pg_catalog.<>) 'pg_catalog, pg_temp' THEN
        RAISE 'code of a table''s owner changed the search path while gmonk read the table';
    END IF;
    DROP FUNCTION pg_temp.gmonk_read(text);
END $$;

-- Saved SQL is read as it was written, with no search path but the schemas of its operators. The functions that it calls
-- may turn out to need one. All that touches a user's rows runs here, so that its errors reveal no excluded value.
CREATE OR REPLACE FUNCTION gmonk.run_saved(role oid, statement text, path name[]) RETURNS jsonb LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    stack text;
    detail text;
    schema text;
    name text;
BEGIN
    statement := gmonk.with_path(statement, path, evaluates => true);
    BEGIN
        RETURN gmonk.run_as(role, statement);
    EXCEPTION WHEN undefined_function OR undefined_table OR undefined_object THEN
        GET STACKED DIAGNOSTICS stack = PG_EXCEPTION_CONTEXT;
        IF strpos(split_part(stack, E'\n', 1), left(statement, 20)) > 0 OR split_part(stack, E'\n', 1) LIKE '%gmonk_as_%' THEN
            RAISE;
        END IF;
        RETURN gmonk.run_as(role, statement, user_path => true);
    END;
EXCEPTION WHEN lock_not_available OR transaction_rollback THEN RAISE;
          WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS stack = PG_EXCEPTION_CONTEXT, detail = PG_EXCEPTION_DETAIL, schema = SCHEMA_NAME, name = TABLE_NAME;
    RAISE '%', gmonk.error_in_words(SQLSTATE, SQLERRM, detail, stack,
                                    CASE WHEN name <> '' THEN to_regclass(format('%I.%I', schema, name)) END)
        USING ERRCODE = SQLSTATE;
END $$;

CREATE OR REPLACE FUNCTION gmonk.run_as_owner(rel regclass, statement text) RETURNS jsonb LANGUAGE sql
RETURN gmonk.run_saved(gmonk.owner_of(rel), statement, NULL);
