-- What the event triggers do. They keep capture right through anyone's DDL, and record it.

-- State that outlives one hook is kept in a setting, since DROP INDEX CONCURRENTLY allows no write before it.
-- It is signed: the statement's own functions run in between, and an undo will execute what it says.
CREATE OR REPLACE FUNCTION gmonk.setting_signature(name text, value text) RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    signing_key text;
BEGIN
    SELECT key INTO signing_key FROM gmonk.secret;
    RETURN gmonk.signature(signing_key, concat_ws(' ', name, pg_backend_pid(), gmonk.query_start(), value));
END $$;

CREATE OR REPLACE FUNCTION gmonk.set_signed(name text, value jsonb) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    written text := value;
BEGIN
    written := set_config(name, CASE WHEN written IS NULL THEN '' ELSE gmonk.setting_signature(name, written) || written END, false);
END $$;

CREATE OR REPLACE FUNCTION gmonk.get_signed(name text) RETURNS jsonb LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    written text := current_setting(name, true);
BEGIN
    IF written <> '' AND left(written, 32) = gmonk.setting_signature(name, substr(written, 33)) THEN
        RETURN substr(written, 33);
    END IF;
    RETURN NULL;
END $$;

-- DDL nests, as in an extension's script, so each statement holds the one around it.
CREATE OR REPLACE FUNCTION gmonk.open_ddl() RETURNS gmonk.ddl LANGUAGE sql
RETURN jsonb_populate_record(NULL::gmonk.ddl, gmonk.get_signed('gmonk.ddl'));

CREATE OR REPLACE FUNCTION gmonk.amend_ddl(fields jsonb) RETURNS void LANGUAGE sql
RETURN gmonk.set_signed('gmonk.ddl', coalesce(gmonk.get_signed('gmonk.ddl'), '{}') || fields);

-- A statement's text can imitate a stack frame, so the caller must also be one who needs no such trick.
CREATE OR REPLACE FUNCTION gmonk.is_own_ddl(stack text, caller name) RETURNS boolean LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    RETURN (strpos(stack, 'gmonk.undo_schema_change(') > 0 OR strpos(stack, 'gmonk.refresh_restored_views(') > 0)
           AND gmonk.reversing() IS NOT NULL
        OR coalesce(substring(stack FROM E'\n[^\n"]*PL/pgSQL[^\n"]*') ~ E'(?<![A-Za-z0-9_])gmonk\\.\\w+\\(', false)
           AND pg_has_role(caller, current_user, 'USAGE');
END $$;

CREATE OR REPLACE FUNCTION gmonk.is_recorded() RETURNS boolean LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    IF gmonk.current_run() IS NOT NULL THEN
        RETURN true;
    END IF;
    RETURN pg_current_xact_id_if_assigned() IS NOT NULL AND gmonk.reversing() IS NOT NULL;
END $$;

-- Find the statement, and do what has to come before it. `caller` is the role, followed by its search path.
CREATE OR REPLACE FUNCTION gmonk.prepare_ddl(d gmonk.ddl, stack text, caller name[]) RETURNS gmonk.ddl LANGUAGE plpgsql
@PIN_PATH@ AS $$
DECLARE
    running record;
BEGIN
    running := gmonk.running_statement(d.tag, stack);
    d.statement := running.statement;
    d.words := running.words;
    IF d.words ~ '^create (global |local )?temp(orary)? table '
       OR NOT d.recorded AND d.tag <> 'CREATE TRIGGER' AND gmonk.only_creates(d) THEN
        RETURN d;
    END IF;
    d.targets := gmonk.targets(d.words, caller[2:]);
    IF gmonk.is_temporary(d) THEN
        d.targets := NULL;
        RETURN d;
    ELSIF d.untagged AND gmonk.keeps_owner(d) THEN
        d.untagged := false;
        RETURN d;
    ELSIF NOT gmonk.may_change(caller[1], d) THEN
        RETURN d;
    END IF;
    IF d.recorded OR d.tag IN ('ALTER TABLE', 'DROP INDEX', 'CREATE TRIGGER') AND NOT gmonk.leaves_capture_alone(d.words) THEN
        d := gmonk.prepare_capture_for(d);
    END IF;
    IF d.recorded THEN
        d := gmonk.begin_schema_change(d);
    ELSIF d.untagged THEN
        d := gmonk.begin_untagged_change(d);
    END IF;
    RETURN d;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN RAISE;  -- the statement needs the same locks
          WHEN OTHERS THEN
    d.unsaved := gmonk.saving_failed(SQLERRM);
    RETURN d;
END $$;

-- Whether the statement concerns temporary relations only. With CASCADE it can still take a column of their row type,
-- and of a GRANT the server does not confirm it afterwards.
CREATE OR REPLACE FUNCTION gmonk.is_temporary(d gmonk.ddl) RETURNS boolean LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    target gmonk.address;
BEGIN
    IF pg_my_temp_schema() = 0 OR d.targets = '{}' OR d.words LIKE '% cascade' OR d.tag IN ('GRANT', 'REVOKE') THEN
        RETURN false;
    END IF;
    FOREACH target IN ARRAY d.targets LOOP
        PERFORM FROM pg_class WHERE oid = target.objid AND tableoid = target.classid AND relpersistence = 't';
        IF NOT FOUND THEN
            RETURN false;
        END IF;
    END LOOP;
    RETURN true;
END $$;

-- The same for the usual DROP TABLE, at a fraction of the cost of reading the statement.
CREATE OR REPLACE FUNCTION gmonk.drops_temporary_table(stack text, caller name[]) RETURNS boolean LANGUAGE sql
RETURN caller[2] ^@ 'pg_temp' AND strpos(stack, E'\n') = 0 AND octet_length(current_query()) < 100 AND to_regclass(
    'pg_temp.' || substring(lower(current_query() COLLATE "C") FROM '^drop table (?:if exists )?([a-z0-9_]+);?$')) IS NOT NULL;

CREATE OR REPLACE FUNCTION gmonk.start_ddl(tag text, stack text) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ @PIN_INPUT@ SET quote_all_identifiers = off SET jit = off AS $$
DECLARE
    around jsonb := gmonk.get_signed('gmonk.ddl');
    caller name[];
    d gmonk.ddl;
BEGIN
    IF around ? 'following' THEN
        RETURN;
    END IF;
    caller := nullif(current_setting('gmonk.caller', true), '');
    IF strpos(stack, 'gmonk.') > 0 AND gmonk.is_own_ddl(stack, caller[1]) THEN
        PERFORM gmonk.set_signed('gmonk.ddl', jsonb_build_object('own', true, 'around', around));
        RETURN;
    ELSIF gmonk.current_run() IS NOT NULL THEN
        PERFORM gmonk.refuse_if_stopped(tag, gmonk.current_run());
    END IF;
    d.tag := tag;
    d.recorded := gmonk.is_recorded();
    d.untagged := NOT d.recorded;
    IF tag = 'REINDEX' OR around ->> 'tag' LIKE '% EXTENSION' THEN
        SELECT false, false INTO d.recorded, d.untagged;
    END IF;
    -- When told nothing, the other hooks assume an untagged statement that replaces nothing.
    IF d.untagged AND around IS NULL AND (CASE tag WHEN 'DROP TABLE' THEN gmonk.drops_temporary_table(stack, caller) ELSE
        tag IN ('CREATE TABLE', 'CREATE INDEX', 'CREATE VIEW', 'CREATE FUNCTION', 'CREATE SEQUENCE', 'CREATE TYPE')
        AND NOT gmonk.must_read_create(stack) END) THEN
        RETURN;
    ELSIF d.recorded OR NOT gmonk.only_creates(d) OR tag = 'CREATE PUBLICATION' OR gmonk.must_read_create(stack) THEN
        d := gmonk.prepare_ddl(d, stack, caller);
    END IF;
    IF d.unsaved IS NULL AND (d.targets IS NULL OR d.scope IS NULL AND d.altered IS NULL AND NOT d.recorded) THEN
        -- Nothing else is known, and the whole record is slow to write and read.
        PERFORM gmonk.set_signed('gmonk.ddl', jsonb_build_object(
            'tag', tag, 'recorded', d.recorded, 'untagged', d.untagged, 'statement', d.statement, 'words', d.words,
            'targets', d.targets::text, 'tables', d.tables, 'additions', d.additions, 'around', around));
        RETURN;
    ELSIF d.recorded AND gmonk.drops_own_part(d) THEN
        PERFORM gmonk.refuse_unsaved(tag, 'it drops a part of gmonk itself');
    END IF;
    IF d.before <> '{}' THEN  -- apart, since it can be large and the rest is read by each hook
        d.before_in := concat('gmonk.ddl_before', length(around::text));
        PERFORM gmonk.set_signed(d.before_in, to_jsonb(d.before::text));
        d.before := NULL;
    END IF;
    PERFORM gmonk.set_signed('gmonk.ddl', to_jsonb(d) || jsonb_build_object('around', around));
END $$;

CREATE OR REPLACE FUNCTION gmonk.note_drops() RETURNS void LANGUAGE plpgsql
@PIN_PATH@ @PIN_INPUT@ SET quote_all_identifiers = off @PLAN_ONCE@ AS $$
DECLARE
    gone regclass[];
    d gmonk.ddl;
BEGIN
    -- The server does not mark what is attached to a temporary table as temporary itself.
    SELECT coalesce(array_agg(objid) FILTER (WHERE object_type = 'table'), '{}') INTO gone FROM pg_event_trigger_dropped_objects()
    WHERE NOT is_temporary AND address_names[1] IS DISTINCT FROM 'pg_temp' HAVING count(*) > 0;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    d := gmonk.open_ddl();
    PERFORM gmonk.amend_ddl(jsonb_build_object(
        'objects', (array_agg(object_identity ORDER BY original DESC) FILTER (WHERE original OR object_type = 'table'))[:20],
        -- The statistics of a dropped table last until the commit.
        'removed', (SELECT jsonb_object_agg(id, coalesce((d.estimates -> relid::oid::text)::bigint, pg_stat_get_live_tuples(relid)))
                    FROM unnest(gone) rel, gmonk.relation_by_oid(rel)),
        'dropped', jsonb_agg(gmonk.at(classid, objid, objsubid)) FILTER (WHERE original),
        'lost', jsonb_agg(gmonk.at(classid, objid, objsubid)) FILTER (WHERE object_type IN ('table', 'table column',
                                                                                            'composite type column')),
        'tables', d.tables || array_agg(DISTINCT CASE object_type
            WHEN 'table column' THEN objid
            WHEN 'trigger' THEN gmonk.relation_named(address_names) END)))
    FROM pg_event_trigger_dropped_objects() WHERE NOT is_temporary HAVING count(*) > 0;
    PERFORM gmonk.end_attribution();
    PERFORM gmonk.post('unseen', id, body => '{"what": "drop"}') FROM unnest(gone) rel, gmonk.relation_by_oid(rel)
    WHERE capture IS NOT NULL AND gmonk.current_run() IS NULL AND gmonk.reversing() IS NULL;
    PERFORM gmonk.follow_dropped_definitions();
    BEGIN
        PERFORM gmonk.update_relation(id, '{"relid": null, "capture": null, "reason": "dropped", "own_identity": null}')
        FROM unnest(gone) rel, gmonk.relation_by_oid(rel);
    EXCEPTION WHEN serialization_failure THEN NULL;  -- the next install notices
    END;
END $$;

CREATE OR REPLACE FUNCTION gmonk.note_rewrite() RETURNS void LANGUAGE plpgsql
@PIN_PATH@ @PIN_INPUT@ SET quote_all_identifiers = off SET jit = off AS $$
BEGIN
    -- a column's type
    IF pg_event_trigger_table_rewrite_reason() & 4 > 0 AND gmonk.is_user_table(pg_event_trigger_table_rewrite_oid()) THEN
        PERFORM gmonk.amend_ddl(jsonb_build_object('rewritten', (gmonk.open_ddl()).rewritten
                                                   || pg_event_trigger_table_rewrite_oid()));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION gmonk.end_ddl(tag text) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ @PIN_INPUT@ SET quote_all_identifiers = off SET jit = off AS $$
DECLARE
    kept jsonb := gmonk.get_signed('gmonk.ddl');
    d gmonk.ddl;
    touched gmonk.address[];
    change bigint;
    unread boolean := kept IS NULL AND NOT gmonk.is_recorded();
BEGIN
    IF kept ? 'following' THEN
        RETURN;
    ELSIF unread AND pg_my_temp_schema() <> 0 THEN
        PERFORM FROM pg_event_trigger_ddl_commands() WHERE schema_name IS DISTINCT FROM 'pg_temp';
        IF NOT FOUND THEN
            RETURN;
        END IF;
    END IF;
    d := jsonb_populate_record(NULL::gmonk.ddl, kept);
    IF d.own THEN
        PERFORM gmonk.set_signed('gmonk.ddl', nullif(kept -> 'around', 'null'));
        RETURN;
    END IF;
    IF d.before_in IS NOT NULL THEN
        d.before := (gmonk.get_signed(d.before_in) #>> '{}')::gmonk.part[];
        PERFORM gmonk.set_signed(d.before_in, NULL);
        IF d.before IS NULL AND d.untagged THEN
            d.scope := NULL;
            d.unsaved := format('the setting %s was changed while it ran', d.before_in);
        ELSIF d.before IS NULL THEN
            RAISE 'the setting % was changed while this % ran, so gmonk could not record it', d.before_in, tag;
        END IF;
    END IF;
    d.tag := tag;
    SELECT coalesce(array_agg(gmonk.at(classid, objid, objsubid)), '{}'),
           coalesce(d.objects, array_agg(DISTINCT object_identity) FILTER (WHERE command_tag = tag AND object_identity IS NOT NULL))
    INTO touched, d.objects FROM pg_event_trigger_ddl_commands() WHERE schema_name IS DISTINCT FROM 'pg_temp';
    IF touched = '{}' AND d.dropped IS NULL AND d.lost IS NULL AND (kept IS NOT NULL OR unread) THEN  -- nothing but temporary objects
        PERFORM gmonk.set_signed('gmonk.ddl', nullif(kept -> 'around', 'null'));
        RETURN;
    END IF;
    PERFORM gmonk.end_attribution();
    IF tag NOT IN ('COMMENT', 'GRANT', 'CREATE SEQUENCE') THEN
        PERFORM gmonk.set_signed('gmonk.ddl', '{"following": true}');  -- covering a table is DDL too, and must never recurse
        PERFORM gmonk.follow_ddl(d, touched), gmonk.follow_definitions(
            tag, touched, tag ^@ 'ALTER' AND (d.words LIKE ANY ('{% rename %,% set schema %}')) IS NOT FALSE);
    END IF;
    PERFORM gmonk.set_signed('gmonk.ddl', nullif(kept -> 'around', 'null'));
    IF d.recorded IS NULL THEN
        d.recorded := NOT unread AND gmonk.is_recorded();
        d.untagged := NOT d.recorded;
        d.words := CASE WHEN unread THEN lower(tag) END;
    END IF;
    IF d.recorded THEN
        change := gmonk.finish_schema_change(d, touched);
    ELSIF d.untagged THEN
        change := gmonk.finish_untagged_change(d, touched);
    END IF;
    IF d.removed IS NOT NULL AND (d.recorded OR d.untagged) THEN
        PERFORM gmonk.post_removal(gmonk.op_of(tag), change, d.removed);
    END IF;
    IF d.altered IS NOT NULL OR d.rewritten IS NOT NULL OR tag = 'ALTER TYPE' THEN
        PERFORM gmonk.post_rewrite(rewritten, change, d.untagged)
        FROM (SELECT gmonk.rewritten_columns(d) || gmonk.reinterpreted_columns(d, touched) OFFSET 0) r (rewritten) WHERE rewritten <> '{}';
    END IF;
END $$;

-- `install` calls this where it is allowed to.
CREATE OR REPLACE FUNCTION gmonk.install_hooks() RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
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
