-- What the event triggers do. They keep capture right through anyone's DDL, and record a run's.

-- State that outlives one hook is kept in a setting, since DROP INDEX CONCURRENTLY allows no write before it.
-- It is signed: the statement's own functions run in between, and an undo will execute what it says.
CREATE OR REPLACE FUNCTION gmonk.seal(name text, value text) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT gmonk.signature(key, concat_ws(' ', name, pg_backend_pid(), extract(epoch FROM statement_timestamp()), value))
            FROM gmonk.secret);
END $$;

CREATE OR REPLACE FUNCTION gmonk.keep(name text, value jsonb) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    written text := value;
BEGIN
    PERFORM set_config(name, CASE WHEN written IS NULL THEN '' ELSE gmonk.seal(name, written) || written END, false);
END $$;

CREATE OR REPLACE FUNCTION gmonk.kept(name text) RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    written text := current_setting(name, true);
BEGIN
    IF written <> '' AND left(written, 32) = gmonk.seal(name, substr(written, 33)) THEN
        RETURN substr(written, 33);
    END IF;
    RETURN NULL;
END $$;

-- Replaced by the engine's, which loads later.
CREATE OR REPLACE FUNCTION gmonk.reversing() RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT max(id) FROM gmonk.reversal WHERE xact = pg_current_xact_id_if_assigned());

-- DDL nests, as in an extension's script, so each statement holds the one around it.
CREATE OR REPLACE FUNCTION gmonk.open_ddl() RETURNS gmonk.ddl LANGUAGE sql
RETURN jsonb_populate_record(NULL::gmonk.ddl, gmonk.kept('gmonk.ddl'));

CREATE OR REPLACE FUNCTION gmonk.amend_ddl(fields jsonb) RETURNS void LANGUAGE sql
RETURN gmonk.keep('gmonk.ddl', coalesce(gmonk.kept('gmonk.ddl'), '{}') || fields);

-- A statement's text can imitate a stack frame, so the caller must also be one who needs no such trick.
CREATE OR REPLACE FUNCTION gmonk.is_own_ddl(stack text, caller name) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (strpos(stack, 'gmonk.undo_schema_change(') > 0 OR strpos(stack, 'gmonk.refresh_restored_views(') > 0)
           AND gmonk.reversing() IS NOT NULL
        OR coalesce(substring(stack FROM E'\n[^\n"]*PL/pgSQL[^\n"]*') ~ E'(?<![A-Za-z0-9_])gmonk\\.\\w+\\(', false)
           AND pg_has_role(caller, current_user, 'USAGE');
END $$;

CREATE OR REPLACE FUNCTION gmonk.is_recorded() RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN gmonk.current_run() IS NOT NULL OR gmonk.reversing() IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION gmonk.start_ddl(tag text, stack text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on SET array_nulls = on
SET quote_all_identifiers = off SET jit = off AS $$
DECLARE
    caller name[] := nullif(current_setting('gmonk.caller', true), '');
    around jsonb := gmonk.kept('gmonk.ddl');
    d gmonk.ddl;
BEGIN
    IF around ? 'following' OR gmonk.is_own_ddl(stack, caller[1]) THEN
        PERFORM gmonk.keep('gmonk.ddl', jsonb_build_object('own', true, 'around', around));
        RETURN;
    END IF;
    d.tag := tag;
    d.recorded := gmonk.is_recorded() AND tag <> 'REINDEX' AND (around ->> 'tag' LIKE '% EXTENSION') IS NOT TRUE;
    BEGIN
        SELECT * INTO d.statement, d.words FROM gmonk.running_statement(tag, stack);
        d.targets := gmonk.targets(d.words, caller[2:]);
        IF gmonk.may_change(caller[1], d) THEN
            d := gmonk.make_way(d);
            IF d.recorded THEN
                d := gmonk.begin_change(d);
            END IF;
        END IF;
    EXCEPTION WHEN lock_not_available OR deadlock_detected THEN RAISE;  -- the statement needs the same locks
              WHEN OTHERS THEN d.unsaved := format('saving failed: %s', SQLERRM);
    END;
    IF d.recorded THEN
        PERFORM gmonk.protect_journal(d);
    END IF;
    IF d.before <> '{}' THEN  -- apart, since it can be large and the rest is read by each hook
        d.before_in := concat('gmonk.ddl_before', length(around::text));
        PERFORM gmonk.keep(d.before_in, to_jsonb(d.before::text));
        d.before := NULL;
    END IF;
    PERFORM gmonk.keep('gmonk.ddl', to_jsonb(d) || jsonb_build_object('around', around));
END $$;

CREATE OR REPLACE FUNCTION gmonk.note_drops() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on SET array_nulls = on
SET quote_all_identifiers = off SET jit = off AS $$
DECLARE
    gone regclass[] := ARRAY(SELECT objid FROM pg_event_trigger_dropped_objects()
                             WHERE object_type = 'table' AND NOT is_temporary);
BEGIN
    PERFORM gmonk.amend_ddl(jsonb_build_object(
        'dropped', jsonb_agg(gmonk.at(classid, objid, objsubid)) FILTER (WHERE original),
        'lost', jsonb_agg(gmonk.at(classid, objid, objsubid)) FILTER (WHERE object_type IN ('table', 'table column',
                                                                                            'composite type column')),
        'tables', (gmonk.open_ddl()).tables || array_agg(DISTINCT CASE object_type
            WHEN 'table column' THEN objid
            WHEN 'trigger' THEN to_regclass(format('%I.%I', address_names[1], address_names[2])) END)))
    FROM pg_event_trigger_dropped_objects() WHERE NOT is_temporary HAVING count(*) > 0;
    PERFORM gmonk.post('unseen', id, body => '{"what": "drop"}') FROM gmonk.relation
    WHERE relid = ANY (gone) AND capture IS NOT NULL AND gmonk.current_run() IS NULL AND gmonk.reversing() IS NULL;
    PERFORM gmonk.follow_dropped_definitions();
    BEGIN
        UPDATE gmonk.relation SET relid = NULL, capture = NULL, reason = 'dropped', own_identity = NULL WHERE relid = ANY (gone);
    EXCEPTION WHEN serialization_failure THEN NULL;  -- the next install notices
    END;
END $$;

CREATE OR REPLACE FUNCTION gmonk.note_rewrite() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on SET array_nulls = on
SET quote_all_identifiers = off SET jit = off AS $$
BEGIN
    -- a column's type
    IF pg_event_trigger_table_rewrite_reason() & 4 > 0 AND gmonk.is_user_table(pg_event_trigger_table_rewrite_oid()) THEN
        PERFORM gmonk.amend_ddl(jsonb_build_object('rewritten', (gmonk.open_ddl()).rewritten
                                                   || pg_event_trigger_table_rewrite_oid()));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION gmonk.end_ddl(tag text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on SET array_nulls = on
SET quote_all_identifiers = off SET jit = off AS $$
DECLARE
    kept jsonb := gmonk.kept('gmonk.ddl');
    d gmonk.ddl := jsonb_populate_record(NULL::gmonk.ddl, kept);
    touched gmonk.address[];
    change bigint;
BEGIN
    IF d.own THEN
        PERFORM gmonk.keep('gmonk.ddl', nullif(kept -> 'around', 'null'));
        RETURN;
    END IF;
    IF d.before_in IS NOT NULL THEN
        d.before := (gmonk.kept(d.before_in) #>> '{}')::gmonk.part[];
        PERFORM gmonk.keep(d.before_in, NULL);
        IF d.before IS NULL THEN
            RAISE 'the setting % was changed while this % ran, so gmonk could not record it', d.before_in, tag;
        END IF;
    END IF;
    d.tag := tag;
    touched := ARRAY(SELECT gmonk.at(classid, objid, objsubid) FROM pg_event_trigger_ddl_commands()
                     WHERE schema_name IS DISTINCT FROM 'pg_temp');
    PERFORM gmonk.keep('gmonk.ddl', '{"following": true}');  -- covering a table is DDL too, and must never recurse
    PERFORM gmonk.follow_ddl(d, touched);
    PERFORM gmonk.follow_definitions(tag, tag ^@ 'ALTER' AND (d.words ~ ' (rename|set schema) ') IS NOT FALSE);
    PERFORM gmonk.keep('gmonk.ddl', nullif(kept -> 'around', 'null'));
    IF coalesce(d.recorded, gmonk.is_recorded()) THEN
        change := gmonk.finish_change(d, touched);
    END IF;
    PERFORM gmonk.post_rewrite(rewritten, change)
    FROM (SELECT gmonk.rewritten_columns(d) || gmonk.reinterpreted_columns(d, touched)) r (rewritten) WHERE rewritten <> '{}';
END $$;

-- `install` calls this where it is allowed to.
CREATE OR REPLACE FUNCTION gmonk.install_hooks() RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    hook record;
BEGIN
    -- They fire in the order of their names.
    FOR hook IN SELECT * FROM (VALUES
        ('gmonk_caller', 'ddl_command_start', 'note_caller'), ('gmonk_ddl_command_start', 'ddl_command_start', 'on_ddl_start'),
        ('gmonk_sql_drop', 'sql_drop', 'on_sql_drop'), ('gmonk_table_rewrite', 'table_rewrite', 'on_table_rewrite'),
        ('gmonk_ddl_command_end', 'ddl_command_end', 'on_ddl_end')) h (name, event, function) LOOP
        IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = hook.name) THEN
            EXECUTE format('CREATE EVENT TRIGGER %I ON %I EXECUTE FUNCTION gmonk_hooks.%I()', hook.name, hook.event, hook.function);
        END IF;
        EXECUTE format('ALTER EVENT TRIGGER %I ENABLE ALWAYS', hook.name);
    END LOOP;
END $$;
