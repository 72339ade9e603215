-- The conditions of the marker triggers, which decide for each statement whether it needs a signed marker.

-- They run for every statement, with the writer's own rights and search path.
-- They qualify every name instead of paying for a SET clause. They name nothing outside pg_catalog, since in a copy
-- made with --no-acl the writer may use neither of gmonk's schemas: what they need to know is written into their text.
-- A call to PL/pgSQL costs a quarter of the same test written out in WHEN, which the server parses again each time.
--
-- A setting that was ever set reads as '' and never again as NULL, as gmonk.run_id does in any pool that an agent shares.
-- The daemon gives rows to a run until a signed marker says otherwise, so a tag that was cleared in mid-transaction needs
-- one more. Such a session goes without only where it is certain that none is due: gmonk.in_run is 'off' (see
-- gmonk.note_attribution), or the transaction has no xid, and so has sent no marker. RESET ALL thus errs towards signing.
-- That test is a statement of its own, which a session that never had a tag does not even prepare.
--
-- needs_signed_marker: an untagged, top-level, single UPDATE is marked here and now, unsigned, since it can only
-- mislabel itself. Where there are exclusions, a text with any literal needs gmonk.encrypt instead.
-- The setting gmonk.sent is 'none' once the session has found the journal, and for as long as it runs
-- no long query (see gmonk.emit_marker). It is tested first, because each call of current_query copies the whole string.
CREATE OR REPLACE FUNCTION gmonk.define_conditions() RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    agents name[] := ARRAY(SELECT role FROM gmonk.agent ORDER BY 1);
    excludes boolean := EXISTS (SELECT FROM gmonk.config, jsonb_each(settings -> 'exclude') WHERE value <> '[]');
    is_agent text := CASE WHEN agents = '{}' THEN 'false'
                          ELSE format('(session_user OPERATOR(pg_catalog.=) ANY (%L::pg_catalog.name[]))', agents) END;
    may_be_in_run constant text := $test$pg_catalog.current_setting('gmonk.run_id') OPERATOR(pg_catalog.<>) ''
            OR (pg_catalog.current_setting('gmonk.in_run', true) OPERATOR(pg_catalog.=) 'off') IS NOT TRUE
               AND pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL$test$;
    -- Anything that could be, or start, a literal or a comment.
    may_leak text := CASE WHEN NOT excludes THEN 'false'
                          ELSE format('(pg_catalog.current_query() COLLATE pg_catalog."C" OPERATOR(pg_catalog.~*) %L)',
                                      '''|[$][^0-9]|[^a-z0-9_$][0-9]|--|/[*]|true|false|null') END;
    define constant text := 'CREATE OR REPLACE FUNCTION gmonk_hooks.%s RETURNS boolean LANGUAGE plpgsql AS %L';
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION gmonk.agent_roles() RETURNS name[] LANGUAGE sql IMMUTABLE RETURN %L::name[]', agents);
    -- Open sessions have folded the old list into their plans, which depend only on the function that they inlined.
    ALTER FUNCTION gmonk.run_named STABLE;

    EXECUTE format('CREATE OR REPLACE FUNCTION gmonk.has_exclusions() RETURNS boolean LANGUAGE sql IMMUTABLE RETURN %L::boolean', excludes);

    EXECUTE format(define, 'may_be_tagged()', format($body$
BEGIN
    IF pg_catalog.current_setting('gmonk.run_id', true) IS NULL THEN
        RETURN %1$s;
    END IF;
    RETURN %1$s OR %2$s;
END $body$, is_agent, may_be_in_run));

    EXECUTE format(define, 'needs_signed_marker(prefix text)', format($body$
BEGIN
    IF pg_catalog.current_setting('gmonk.run_id', true) IS NOT NULL THEN
        IF %s THEN
            RETURN true;
        END IF;
    END IF;
    LOOP
        IF (CASE WHEN pg_catalog.current_setting('gmonk.sent', true) OPERATOR(pg_catalog.=) 'none'
                  AND pg_catalog.pg_trigger_depth() OPERATOR(pg_catalog.=) 0
                  AND (pg_catalog.ascii(pg_catalog.current_query()) OPERATOR(pg_catalog.|) 32) OPERATOR(pg_catalog.=) 117  -- u, U
                  AND pg_catalog.octet_length(pg_catalog.current_query()) OPERATOR(pg_catalog.<=) 10000
                  AND pg_catalog.current_query() OPERATOR(pg_catalog.!~~) '%%;_%%'
                  AND NOT %s AND NOT %s
                 THEN pg_catalog.pg_logical_emit_message(true, prefix, pg_catalog.current_query()) IS NOT NULL END) THEN
            RETURN false;
        ELSIF pg_catalog.current_setting('gmonk.sent', true) OPERATOR(pg_catalog.<>) '' THEN
            RETURN true;
        END IF;
        BEGIN
            PERFORM pg_catalog.set_config('gmonk.sent', CASE WHEN EXISTS (
                SELECT FROM pg_catalog.pg_class
                WHERE relname OPERATOR(pg_catalog.=) 'secret' AND relispopulated
                  AND relnamespace OPERATOR(pg_catalog.=) pg_catalog.to_regnamespace('gmonk')::pg_catalog.oid
            ) THEN 'none' ELSE 'no journal' END, false);
        EXCEPTION WHEN insufficient_privilege THEN  -- in a hardened database; gmonk_hooks.mark finds out instead
            RETURN true;
        END;
    END LOOP;
END $body$, may_be_in_run, is_agent, may_leak));
END $$;

SELECT gmonk.define_conditions();

CREATE OR REPLACE FUNCTION gmonk.follow_settings() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.define_conditions();
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER follow_settings AFTER INSERT OR UPDATE ON gmonk.config EXECUTE FUNCTION gmonk.follow_settings();
ALTER TABLE gmonk.config ENABLE ALWAYS TRIGGER follow_settings;
