-- Markers tell the daemon which statement, and whose, wrote the rows that follow. They are the whole foreground cost
-- of a write. This file makes the signed ones; see 13_conditions.sql for the others.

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

-- Says that the running query has been sent in this transaction. It is signed, so that no writer can withhold a text.
CREATE OR REPLACE FUNCTION gmonk.query_receipt(key text, size text) RETURNS text LANGUAGE sql
RETURN gmonk.signature(key, concat('query ', pg_current_xact_id(), gmonk.query_start(), ' ', size)) || size;

-- The subject is the relation, operation, form, trigger depth and size of the query. The form says what follows:
--   query   the query                             again         nothing: the query is the last long one
--   nested  the call stack, \x01 and the query    nested_again  the call stack and \x01
--   end     nothing: the statement has ended
-- Only gmonk_hooks.mark calls this, under its search path. What is rare has a statement of its own, prepared when reached.
--
-- Merely fetching a long query for each of its statements is quadratic, so the setting gmonk.sent holds its receipt.
CREATE OR REPLACE FUNCTION gmonk.emit_marker(arguments text[], timing text, operation text, statement text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    signing_key text;
    run text := current_setting('gmonk.run_id', true);
    size text := '0';
    sent text;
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
            sent := current_setting('gmonk.sent', true);
            IF octet_length(sent) > 32 AND sent = gmonk.query_receipt(signing_key, substr(sent, 33)) THEN
                form := 'again';
                size := substr(sent, 33);
            ELSE
                statement := current_query();
                size := coalesce(octet_length(statement), 0);
                IF octet_length(statement) > 1000 THEN
                    sent := set_config('gmonk.sent', gmonk.query_receipt(signing_key, size), true);
                ELSIF sent <> 'none' THEN
                    sent := set_config('gmonk.sent', 'none', false);
                END IF;
            END IF;
        END IF;
        IF stack IS NOT NULL THEN
            form := CASE form WHEN 'again' THEN 'nested_again' ELSE 'nested' END;
            statement := concat(stack, E'\x01', statement);
        END IF;
    END IF;
    marker := gmonk.marker(signing_key, run,
                           arguments[0] || ' ' || operation || ' ' || form || ' ' || pg_trigger_depth()::text || ' ' || size, statement);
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
