-- The functions that triggers name.

CREATE OR REPLACE FUNCTION gmonk.before_truncate() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stack text;
BEGIN
    GET DIAGNOSTICS stack = PG_CONTEXT;
    PERFORM gmonk.on_truncate(TG_RELID, TG_ARGV[0]::integer, stack);
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION gmonk.after_truncate() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM gmonk.keep('gmonk.truncating', NULL);
    RETURN NULL;
END $$;
