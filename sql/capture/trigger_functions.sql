-- The functions that triggers and event triggers name; the triggers' conditions are in sql/capture/marker_conditions.sql.
-- They must compile where the schema gmonk is missing, so they declare none of its types. Each takes the call stack
-- itself, so that the second frame is always the application's.

-- Arguments: the relation's id, and 'uncaptured' if its rows are not. PL/pgSQL prepares a trigger function's
-- expressions anew for each trigger in each transaction, so the work is in a plain function that they all share.
CREATE OR REPLACE FUNCTION gmonk_hooks.mark() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    stack text;
BEGIN
    IF gmonk_hooks.has_journal() THEN
        IF gmonk.skips_stacks() THEN
            stack := E'\n';  -- nested, in no frame that can be read
        ELSE
            GET DIAGNOSTICS stack = PG_CONTEXT;
        END IF;
        stack := gmonk.emit_marker(TG_ARGV, TG_WHEN, TG_OP, stack);
    END IF;
    RETURN NULL;
END $$;

-- Captures a table that cannot be published, and lets `rrr` see its override's rows before they commit.
CREATE OR REPLACE FUNCTION gmonk_hooks.copy_row() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ @PIN_OUTPUT@ AS $$
DECLARE
    before text := CASE WHEN TG_OP <> 'INSERT' THEN format('%s', OLD) END;
    after text := CASE WHEN TG_OP <> 'DELETE' THEN format('%s', NEW) END;
BEGIN
    IF NOT gmonk_hooks.has_journal() THEN
        RETURN NULL;
    ELSIF TG_NARGS > 1 THEN
        PERFORM gmonk.probe('row', TG_ARGV[0]::integer, NULL, before, after);
    ELSE
        PERFORM gmonk.post('row', TG_ARGV[0]::integer, before => before, after => after);
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION gmonk_hooks.before_truncate() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    stack text;
BEGIN
    IF gmonk_hooks.has_journal() THEN
        IF gmonk.current_run() IS NOT NULL THEN
            PERFORM gmonk.refuse_if_stopped(TG_OP, gmonk.current_run());
        END IF;
        GET DIAGNOSTICS stack = PG_CONTEXT;
        PERFORM gmonk.on_truncate(TG_RELID, TG_ARGV[0]::integer, stack);
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION gmonk_hooks.after_truncate() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    IF gmonk_hooks.has_journal() THEN
        PERFORM gmonk.end_truncate();
    END IF;
    RETURN NULL;
END $$;

-- Fires first, with the caller's own role and search path, which the other hooks cannot see.
CREATE OR REPLACE FUNCTION gmonk_hooks.note_caller() RETURNS event_trigger LANGUAGE plpgsql AS $$
BEGIN
    -- Not set_config, which some databases revoke.
    EXECUTE pg_catalog.format('SET LOCAL gmonk.caller = %L', pg_catalog.array_prepend(current_user, pg_catalog.current_schemas(true)));
END $$;

-- A copy's tables are still in gmonk's publications, where nothing reads them. With no journal to keep track of single
-- tables, the publications go as soon as a statement might fail because of them, or make later updates fail.
CREATE OR REPLACE FUNCTION gmonk_hooks.drop_unused_publications(statement text) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ SET standard_conforming_strings = on AS $$
DECLARE
    publications text := (SELECT string_agg(pubname, ', ') FROM pg_publication
                          WHERE pubname ~ '^gmonk_[0-9]$' AND pg_has_role(pubowner, 'USAGE'));
BEGIN
    IF publications IS NOT NULL AND statement ~* '\m(unlogged|replica\s+identity|generated\s+always\s+as\s*\()' THEN
        EXECUTE 'DROP PUBLICATION IF EXISTS ' || publications;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION gmonk_hooks.on_ddl_start() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    stack text;
BEGIN
    GET DIAGNOSTICS stack = PG_CONTEXT;
    IF gmonk_hooks.has_journal() THEN
        PERFORM gmonk.start_ddl(TG_TAG, stack);
    ELSIF TG_TAG = 'ALTER TABLE' THEN
        PERFORM gmonk_hooks.drop_unused_publications(concat(stack, ' ', current_query()));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION gmonk_hooks.on_sql_drop() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    IF gmonk_hooks.has_journal() THEN
        PERFORM gmonk.note_drops();
    END IF;
END $$;

CREATE OR REPLACE FUNCTION gmonk_hooks.on_table_rewrite() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    IF gmonk_hooks.has_journal() THEN
        PERFORM gmonk.note_rewrite();
    END IF;
END $$;

CREATE OR REPLACE FUNCTION gmonk_hooks.on_ddl_end() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    IF gmonk_hooks.has_journal() THEN
        PERFORM gmonk.end_ddl(TG_TAG);
    END IF;
END $$;
