-- Markers tell the daemon which statement, and whose, wrote the rows that follow. They are the whole
-- foreground cost. The two conditions run for every statement with the writer's own search path, so they
-- qualify every name instead of paying for a SET clause. A call to PL/pgSQL costs a quarter of the same
-- test written out in WHEN, which the server parses again for each statement.

-- A setting that was ever set reads as '' and never again as NULL. Such a session keeps its markers,
-- which is how the daemon learns that a tag was cleared in mid-transaction.
CREATE OR REPLACE FUNCTION gmonk.may_be_tagged() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN pg_catalog.current_setting('gmonk.run_id', true) IS NOT NULL
        OR session_user OPERATOR(pg_catalog.=) ANY (gmonk.agent_roles());
END $$;

-- An untagged, top-level, single UPDATE is marked here and now, unsigned: it can only mislabel itself.
CREATE OR REPLACE FUNCTION gmonk.needs_signed_marker(prefix text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE
        WHEN pg_catalog.current_setting('gmonk.run_id', true) IS NULL
         AND pg_catalog.pg_trigger_depth() OPERATOR(pg_catalog.=) 0
         AND (pg_catalog.ascii(pg_catalog.current_query()) OPERATOR(pg_catalog.|) 32) OPERATOR(pg_catalog.=) 117  -- u, U
         AND pg_catalog.current_query() OPERATOR(pg_catalog.!~~) '%;_%'
         AND session_user OPERATOR(pg_catalog.<>) ALL (gmonk.agent_roles())
        THEN pg_catalog.pg_logical_emit_message(true, prefix, pg_catalog.current_query()) IS NULL
        ELSE true END;
END $$;

-- The signature covers the transaction id, so a marker cannot be copied into another transaction.
-- Fields are separated by \x01, which the free-text ones before the last never hold.
CREATE OR REPLACE FUNCTION gmonk.marker(key text, run text, subject text, statement text) RETURNS text LANGUAGE sql
RETURN concat(
    gmonk.signature(key, pg_current_xact_id()::xid::text), gmonk.cell(session_user::text),
    E'\x01', gmonk.cell(run),
    E'\x01', replace(current_setting('gmonk.step_number', true), E'\x01', ''),
    E'\x01', replace(current_setting('gmonk.step', true), E'\x01', ''),
    E'\x01', nullif(replace(current_setting('gmonk.depends_on', true), E'\x01', ''), '')::text[],
    E'\x01', subject, E'\x01', statement);

-- Says whose the next inbox posts are.
CREATE OR REPLACE FUNCTION gmonk.attribute() RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_logical_emit_message(true, 'gmonk.marker', gmonk.marker(key, gmonk.current_run(), '', '')) FROM gmonk.secret;
END $$;

-- Arguments: the relation's id, and 'uncaptured' if its rows are not. PL/pgSQL prepares a trigger function's
-- expressions anew for each trigger in each transaction, so the work is in a plain function that they all share.
CREATE OR REPLACE FUNCTION gmonk.mark() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stack text;
BEGIN
    GET DIAGNOSTICS stack = PG_CONTEXT;
    stack := gmonk.emit_marker(TG_ARGV, TG_WHEN, TG_OP, stack);
    RETURN NULL;
END $$;

-- The subject is the relation, operation, form, trigger depth and size of the query. The form says what follows:
--   query   the query                             again         nothing: the query is the last long one
--   nested  the call stack, \x01 and the query    nested_again  the call stack and \x01
--   end     nothing: the statement has ended
-- Only gmonk.mark calls this, under its search path. What is rare has a statement of its own, prepared when reached.
CREATE OR REPLACE FUNCTION gmonk.emit_marker(arguments text[], timing text, operation text, statement text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    signing_key text;
    run text := current_setting('gmonk.run_id', true);
    size integer := coalesce(octet_length(current_query()), 0);
    form text := 'query';
    stack text;
    marker text;
BEGIN
    SELECT key INTO signing_key FROM gmonk.secret;
    IF (octet_length(run) BETWEEN 1 AND 200 AND run NOT LIKE 'undo-%') IS NOT TRUE THEN
        run := gmonk.current_run();
    END IF;
    IF timing = 'AFTER' THEN
        form := 'end';
        statement := '';
    ELSE
        IF strpos(statement, E'\n') > 0 THEN
            stack := replace(left(statement, 100000), E'\x01', ' ');
        END IF;
        statement := '';
        -- What a trigger does follows from its row, so only a function that the query calls needs the query.
        IF stack IS NULL OR pg_trigger_depth() = 1 THEN
            statement := current_query();
            IF size > 1000 THEN  -- sending a long string for each of its statements is quadratic
                marker := gmonk.signature(signing_key, concat(pg_current_xact_id(), extract(epoch FROM statement_timestamp()), size));
                IF current_setting('gmonk.sent', true) = marker THEN
                    form := 'again';
                    statement := '';
                ELSE
                    marker := set_config('gmonk.sent', marker, true);
                END IF;
            END IF;
        END IF;
        IF stack IS NOT NULL THEN
            form := CASE form WHEN 'again' THEN 'nested_again' ELSE 'nested' END;
            statement := concat(stack, E'\x01', statement);
        END IF;
    END IF;
    marker := gmonk.marker(signing_key, run,
                           arguments[0] || ' ' || operation || ' ' || form || ' ' || pg_trigger_depth()::text || ' ' || size::text, statement);
    IF pg_logical_emit_message(true, 'gmonk.marker', marker) IS NULL
       OR arguments[1] IS NOT NULL OR current_setting('gmonk.probing', true) = 'on' THEN
        PERFORM gmonk.after_marker(arguments[0]::integer, arguments[1] IS NOT NULL, marker);
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION gmonk.after_marker(relation integer, uncaptured boolean, marker text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF gmonk.is_probing() THEN
        PERFORM gmonk.probe('marker', relation, marker, NULL, NULL);
    ELSIF uncaptured AND gmonk.current_run() IS NOT NULL THEN
        PERFORM gmonk.post('uncaptured', relation, body => jsonb_build_object(
            'reason', (SELECT reason FROM gmonk.relation x WHERE id = relation)));
    END IF;
END $$;

-- Captures a table that cannot be published, and lets `rrr` see its override's rows before they commit.
CREATE OR REPLACE FUNCTION gmonk.copy_row() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO, YMD' SET IntervalStyle = postgres SET TimeZone = UTC
SET extra_float_digits = 3 SET bytea_output = hex SET lc_monetary = 'C' SET quote_all_identifiers = off AS $$
DECLARE
    before text := CASE WHEN TG_OP <> 'INSERT' THEN format('%s', OLD) END;
    after text := CASE WHEN TG_OP <> 'DELETE' THEN format('%s', NEW) END;
BEGIN
    IF TG_NARGS > 1 THEN
        PERFORM gmonk.probe('row', TG_ARGV[0]::integer, NULL, before, after);
    ELSE
        PERFORM gmonk.post('row', TG_ARGV[0]::integer, before => before, after => after);
    END IF;
    RETURN NULL;
END $$;
