-- A reversal's transaction: opening it, and the rights that its statements run with.

CREATE OR REPLACE FUNCTION gmonk.require_reversal() RETURNS bigint LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF gmonk.reversing() IS NULL THEN
        RAISE 'no reversal is open in this transaction';
    END IF;
    RETURN gmonk.reversing();
END $$;

-- From here on the daemon takes this transaction's changes from gmonk.pending, not from the stream.
CREATE OR REPLACE FUNCTION gmonk.open_reversal(run_id text, command text, target text) RETURNS bigint LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO gmonk.reversal (run_id, command, target) VALUES (run_id, command, target);
    PERFORM gmonk.post('reversal', NULL, body => jsonb_build_object(
        'run', run_id, 'role', session_user, 'label', command || ' ' || target));
    BEGIN
        -- The sooner the undo finds a deadlock, the sooner it gives way. See 31_waiting.sql for where this is not allowed.
        PERFORM set_config('deadlock_timeout', '5ms', true);
    EXCEPTION WHEN insufficient_privilege THEN
        NULL;
    END;
    RETURN gmonk.reversing();
END $$;

-- Mark the actions, and have the daemon journal the pending changes that `summary` describes at this point.
CREATE OR REPLACE FUNCTION gmonk.post_pending(summary jsonb, owner bigint[], via bigint[], negated boolean[], count bigint[])
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM gmonk.post('settle', NULL, gmonk.require_reversal(), summary), gmonk.mark_actions(owner, via, negated, count);
END $$;

-- Keeps the undone marks, which never wait for the daemon. Each entry is `count` parts of the action `owner`
-- taken away or put back, by way of the action `via`: itself, or a reversal that is being reversed.
CREATE OR REPLACE FUNCTION gmonk.mark_actions(owner bigint[], via bigint[], negated boolean[], count bigint[])
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_hashjoin = off SET enable_mergejoin = off AS $$
DECLARE
    open bigint := gmonk.reversing();
BEGIN
    WITH entry AS (SELECT * FROM unnest(owner, via, negated, count) AS e (owner, via, negated, n)),
    moved AS (
        SELECT id, sum(by) AS by FROM (
            SELECT e.owner, CASE WHEN e.negated THEN -n ELSE n END FROM entry e
            UNION ALL SELECT e.via, -n FROM entry e WHERE e.via <> e.owner) m (id, by) GROUP BY id),
    marked AS (INSERT INTO gmonk.mark SELECT id, open FROM moved ON CONFLICT DO NOTHING)
    UPDATE gmonk.action a SET standing = standing + by, undone = standing + by <= 0 FROM moved WHERE a.id = moved.id;
    RETURN true;
END $$;

-- Off: the user's triggers and rules, foreign keys and deferrable constraints. False where it is not allowed.
CREATE OR REPLACE FUNCTION gmonk.quiet_writes("on" boolean) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- Supabase's supautils grants the statement, but not set_config.
    IF "on" THEN
        SET LOCAL session_replication_role = replica;
    ELSE
        SET LOCAL session_replication_role = origin;
    END IF;
    RETURN true;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN false;
END $$;

-- Checks, index expressions and triggers are their owner's code, and get no more than that owner's rights.
-- SET ROLE could be undone by that very code; inside a SECURITY DEFINER function it cannot.
-- A statement that starts with SELECT or WITH gives its first value. `user_path` lets the code find its
-- unqualified names, there and in the further `schemas`, and the statement must then qualify its own.
CREATE OR REPLACE FUNCTION gmonk.run_as(role oid, statement text, user_path boolean DEFAULT false, schemas name[] DEFAULT NULL)
RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guarded text[] := '{search_path, row_security, DateStyle, IntervalStyle, TimeZone, extra_float_digits, bytea_output,
                        lc_monetary, standard_conforming_strings, client_encoding, array_nulls, quote_all_identifiers}';
    saved text[] := ARRAY(SELECT current_setting(name) FROM unnest(guarded) name);
    frame text := format('pg_temp.gmonk_as_%s', role);
    result jsonb;
BEGIN
    -- Made anew unless untouched, since its owner's code may have altered it, and anyone's may have made one of that name.
    IF role <> quote_ident(current_user)::regrole::oid AND NOT (SELECT rolsuper FROM pg_roles WHERE oid = role)
       OR NOT EXISTS (SELECT FROM pg_proc WHERE oid = to_regprocedure(frame || '(text, boolean, name[])') AND proowner = role) THEN
        EXECUTE format($make$
            CREATE OR REPLACE FUNCTION %1$s(statement text, user_path boolean, schemas name[]) RETURNS jsonb LANGUAGE plpgsql
            SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $frame$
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
CREATE OR REPLACE FUNCTION gmonk.lend_table(rel regclass, role regrole) RETURNS regclass LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('CREATE TEMPORARY VIEW gmonk_unfiltered AS SELECT ctid, tableoid, * FROM %s %s',
                   (SELECT 'ONLY' FROM pg_class WHERE oid = rel AND relkind = 'r'), rel);
    EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON pg_temp.gmonk_unfiltered TO %s', role);
    RETURN gmonk.scratch('unfiltered');
END $$;

-- Run a statement that reads or writes one user's table. `evaluates` says that it runs the table's own code.
CREATE OR REPLACE FUNCTION gmonk.on_table(rel regclass, statement text, evaluates boolean, scratch regclass[])
RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    c pg_class := (SELECT x FROM pg_class x WHERE oid = rel);
    family oid[] := ARRAY(SELECT relid FROM pg_partition_tree(rel) UNION SELECT rel);
    -- Even planning a plain SELECT evaluates the functions in a table's indexes and statistics.
    role oid := CASE WHEN evaluates OR EXISTS (
        SELECT FROM pg_index WHERE indrelid = ANY (family) AND (indexprs IS NOT NULL OR indpred IS NOT NULL)
        UNION ALL SELECT FROM pg_statistic_ext WHERE stxrelid = ANY (family)
        UNION ALL SELECT FROM pg_partitioned_table WHERE partrelid = ANY (family) AND partexprs IS NOT NULL)
        THEN c.relowner ELSE quote_ident(current_user)::regrole::oid END;
    forced boolean := c.relrowsecurity AND c.relforcerowsecurity
                      AND NOT (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE oid = role);
    mention text := '\m(FROM|UPDATE|INTO) +(?:ONLY +)?' || regexp_replace(rel::text, '\W', '\\\&', 'g') || ' ';
    lent regclass;
    result jsonb;
BEGIN
    PERFORM gmonk.admit(rel, false);
    IF role <> quote_ident(current_user)::regrole::oid THEN
        EXECUTE format('GRANT SELECT ON %s TO %s', array_to_string(scratch, ', '), role::regrole);
        EXECUTE format('GRANT INSERT ON %s TO %s', scratch[1], role::regrole);
    END IF;
    -- A preview alters nothing. Unless it can lend the table, a statement that reads it fails, as row_security is off.
    IF forced AND NOT row_security_active(rel) THEN
        lent := gmonk.lend_table(rel, role);
        statement := regexp_replace(statement, mention, '\1 pg_temp.gmonk_unfiltered ', 'g');
    ELSIF forced AND gmonk.reversing() IS NOT NULL THEN
        EXECUTE format('ALTER TABLE ONLY %s NO FORCE ROW LEVEL SECURITY', rel);
    END IF;
    result := gmonk.run_as(role, statement, user_path => evaluates,
                           schemas => CASE WHEN evaluates THEN gmonk.operator_schemas_of(rel) END);
    IF lent IS NOT NULL THEN
        EXECUTE format('DROP VIEW %s', lent);
    ELSIF forced AND gmonk.reversing() IS NOT NULL THEN
        EXECUTE format('ALTER TABLE ONLY %s FORCE ROW LEVEL SECURITY', rel);
    END IF;
    IF role <> quote_ident(current_user)::regrole::oid THEN
        EXECUTE format('REVOKE ALL ON %s FROM %s', array_to_string(scratch, ', '), role::regrole);
    END IF;
    RETURN result;
END $$;

-- A temporary table that gmonk made itself. One of that name made by anyone else could hold their code.
CREATE OR REPLACE FUNCTION gmonk.scratch(name text, definition text DEFAULT NULL) RETURNS regclass LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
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

-- It changes whenever a function, a view or what is attached to a table does.
CREATE OR REPLACE FUNCTION gmonk.definitions_version() RETURNS text LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT concat_ws(' ', count(*), sum(written::text::bigint)) FROM gmonk.definition_parts);
END $$;
