-- Following schema changes.

CREATE OR REPLACE FUNCTION gmonk.before_truncate() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM gmonk.attribute();
    PERFORM gmonk.post('unseen', TG_ARGV[0]::integer, body => '{"what": "truncate"}');
    IF gmonk.current_run() IS NOT NULL THEN
        PERFORM gmonk.post('schema', NULL, body => jsonb_build_object('op', 'truncate', 'statement', current_query()));
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION gmonk.on_ddl_end() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stack text;
BEGIN
    GET DIAGNOSTICS stack = PG_CONTEXT;
    IF stack ~ '\nPL/pgSQL function gmonk\.' THEN  -- gmonk's own DDL
        RETURN;
    END IF;
    PERFORM gmonk.cover(objid) FROM (SELECT DISTINCT objid FROM pg_event_trigger_ddl_commands()
                                     WHERE classid = 'pg_class'::regclass AND gmonk.is_user_table(objid)) changed;
END $$;

CREATE OR REPLACE FUNCTION gmonk.on_sql_drop() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE gmonk.relation SET relid = NULL, capture = NULL, reason = 'dropped'
    WHERE relid IN (SELECT objid::regclass FROM pg_event_trigger_dropped_objects()
                    WHERE classid = 'pg_class'::regclass AND objsubid = 0);
END $$;

-- `install` calls this once the tables are covered, where it is allowed to. `uninstall` drops every event
-- trigger whose function is in this schema.
CREATE OR REPLACE FUNCTION gmonk.install_hooks() RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    hook record;
BEGIN
    FOR hook IN SELECT * FROM (VALUES ('ddl_command_end', 'on_ddl_end'), ('sql_drop', 'on_sql_drop')) h (event, function) LOOP
        IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'gmonk_' || hook.event) THEN
            EXECUTE format('CREATE EVENT TRIGGER %I ON %I EXECUTE FUNCTION gmonk.%I()',
                           'gmonk_' || hook.event, hook.event, hook.function);
        END IF;
        EXECUTE format('ALTER EVENT TRIGGER %I ENABLE ALWAYS', 'gmonk_' || hook.event);
    END LOOP;
END $$;
