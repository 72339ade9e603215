-- Emitting the signed markers that tie a statement and a run to the rows that follow.
--
-- Markers tell the daemon which statement, and whose, wrote the rows that follow. They are the whole foreground cost
-- of a write. This file makes the signed ones; see sql/capture/marker_conditions.sql for the others.

-- The signature covers the transaction id, so a marker cannot be copied into another transaction.
-- Fields are separated by \x01, which the free-text ones before the last never hold.
CREATE OR REPLACE FUNCTION gmonk.marker(key text, run text, subject text, statement text) RETURNS text LANGUAGE sql
RETURN concat(
    gmonk.signature(key, pg_current_xact_id()::xid::text), gmonk.cell(session_user::text),
    @SEPARATOR@, gmonk.cell(run),
    @SEPARATOR@, replace(current_setting('gmonk.step_number', true), @SEPARATOR@, ''),
    @SEPARATOR@, replace(current_setting('gmonk.step', true), @SEPARATOR@, ''),
    @SEPARATOR@, nullif(replace(current_setting('gmonk.depends_on', true), @SEPARATOR@, ''), '')::text[],
    @SEPARATOR@, subject, @SEPARATOR@, statement);

-- Goes with every signed marker, and keeps gmonk.in_run as the daemon will see it: 'on' from a run's marker until an
-- untagged one or the end of the transaction. Rolling back to a savepoint takes back the marker and the setting alike.
CREATE OR REPLACE FUNCTION gmonk.note_attribution(run text) RETURNS text LANGUAGE sql
RETURN CASE WHEN current_setting('gmonk.in_run', true) IS DISTINCT FROM (CASE WHEN run IS NULL THEN 'off' ELSE 'on' END)
            THEN set_config('gmonk.in_run', CASE WHEN run IS NULL THEN 'off' ELSE 'on' END, run IS NOT NULL) END;

-- Says whose the next inbox posts are.
CREATE OR REPLACE FUNCTION gmonk.attribute() RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    PERFORM pg_logical_emit_message(true, 'gmonk.marker', gmonk.marker(key, gmonk.current_run(), '', '')),
            gmonk.note_attribution(gmonk.current_run()) FROM gmonk.secret;
END $$;

-- The same outside any run, where it is needed only if the transaction may have been a run's until now.
CREATE OR REPLACE FUNCTION gmonk.end_attribution() RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    IF current_setting('gmonk.run_id', true) = '' AND current_setting('gmonk.in_run', true) IS DISTINCT FROM 'off' THEN
        PERFORM gmonk.attribute() WHERE gmonk.current_run() IS NULL AND gmonk.reversing() IS NULL;
    END IF;
END $$;

-- Says that the running query has been sent. It is signed, so that no writer can withhold a text.
CREATE OR REPLACE FUNCTION gmonk.query_receipt(key text, size text) RETURNS text LANGUAGE sql
RETURN gmonk.signature(key, concat('query ', pg_backend_pid(), ' ', gmonk.query_start(), ' ', size)) || size;

-- A string that EXECUTE runs is in the call stack of each of its statements, and cannot be read from there once it is cut.
-- After a hundred such stacks in one query, gmonk_hooks.mark stops fetching them.
CREATE OR REPLACE FUNCTION gmonk.count_long_stack() RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    tally text := current_setting('gmonk.long_stacks', true);
BEGIN
    tally := CASE WHEN tally ^@ gmonk.query_start() THEN tally ELSE gmonk.query_start() END || '|';
    PERFORM set_config('gmonk.long_stacks', tally, false);
END $$;

CREATE OR REPLACE FUNCTION gmonk.skips_stacks() RETURNS boolean LANGUAGE sql STABLE
RETURN (octet_length(current_setting('gmonk.long_stacks', true)) > 116) IS TRUE  -- the start takes 16 characters
   AND current_setting('gmonk.long_stacks', true) ^@ gmonk.query_start();

-- The subject is the relation, operation, form, trigger depth and size of the query, and for a long query an id.
-- The form says what follows:
--   query   the query                             again         nothing: the query is the one with that id
--   nested  the call stack, \x01 and the query    nested_again  the call stack and \x01
--   end     nothing: the statement has ended
-- Only gmonk_hooks.mark calls this, under its search path. What is rare has a statement of its own, prepared when reached.
--
-- Merely fetching a long query for each of its statements is quadratic, so the setting gmonk.sent holds its receipt.
-- Up to 10 kB that lasts for the transaction. Beyond, it lasts for the query, and a daemon that starts between two of the
-- query's transactions assumes the worst of the rest.
CREATE OR REPLACE FUNCTION gmonk.emit_marker(arguments text[], timing text, operation text, statement text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    signing_key text;
    run text := current_setting('gmonk.run_id', true);
    query text := '0';  -- its size and id
    sent text;
    form text := 'query';
    stack text;
    marker text;
    may_be_stopped boolean;
BEGIN
    IF (octet_length(run) BETWEEN 1 AND 200 AND run NOT LIKE 'undo-%') IS NOT TRUE THEN
        run := gmonk.current_run();
    END IF;
    IF run IS NULL OR timing = 'AFTER' THEN
        SELECT key INTO signing_key FROM gmonk.secret;
    ELSE  -- the key's query rules most stops out, at half the cost of asking gmonk.stop_in_force each time
        SELECT key, EXISTS (SELECT FROM gmonk.stop WHERE name = run OR name = session_user) INTO signing_key, may_be_stopped
        FROM gmonk.secret;
        IF may_be_stopped OR current_setting('transaction_isolation') <> 'read committed' THEN
            PERFORM gmonk.refuse_if_stopped(operation, run);
        END IF;
    END IF;
    IF timing = 'AFTER' THEN
        form := 'end';
        statement := '';
    ELSE
        IF strpos(statement, E'\n') > 0 THEN
            IF octet_length(statement) > 100000 THEN
                statement := left(statement, 100000);
                PERFORM gmonk.count_long_stack();
            END IF;
            stack := replace(statement, @SEPARATOR@, ' ');
        END IF;
        statement := '';
        -- What a trigger does follows from its row, so only a function that the query calls needs the query.
        IF stack IS NULL OR pg_trigger_depth() = 1 THEN
            sent := current_setting('gmonk.sent', true);
            IF octet_length(sent) > 32 AND sent = gmonk.query_receipt(signing_key, substr(sent, 33)) THEN
                form := 'again';
                query := substr(sent, 33) || ' ' || left(sent, 16);
            ELSE
                statement := current_query();
                query := coalesce(octet_length(statement), 0);
                IF octet_length(statement) > 1000 THEN
                    sent := set_config('gmonk.sent', gmonk.query_receipt(signing_key, query), octet_length(statement) <= 10000);
                    query := query || ' ' || left(sent, 16);
                    statement := left(statement, 8000001);  -- one character more than the daemon keeps
                ELSIF sent <> 'none' THEN
                    sent := set_config('gmonk.sent', 'none', false);
                END IF;
            END IF;
        END IF;
        IF stack IS NOT NULL THEN
            form := CASE form WHEN 'again' THEN 'nested_again' ELSE 'nested' END;
            statement := concat(stack, @SEPARATOR@, statement);
        END IF;
    END IF;
    marker := gmonk.note_attribution(run);
    marker := gmonk.marker(signing_key, run,
                           arguments[0] || ' ' || operation || ' ' || form || ' ' || pg_trigger_depth()::text || ' ' || query, statement);
    IF (CASE WHEN gmonk.has_exclusions() AND statement <> '' THEN pg_logical_emit_message(true, 'gmonk.encrypted', gmonk.encrypt(marker))
             ELSE pg_logical_emit_message(true, 'gmonk.marker', marker) END) IS NULL
       OR arguments[1] IS NOT NULL OR current_setting('gmonk.probing', true) = 'on' THEN
        PERFORM gmonk.after_marker(arguments[0]::integer, arguments[1] IS NOT NULL, marker);
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION gmonk.after_marker(relation integer, uncaptured boolean, marker text) RETURNS void
LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    IF gmonk.is_probing() THEN
        PERFORM gmonk.probe('marker', relation, marker, NULL, NULL);
    ELSIF uncaptured AND gmonk.current_run() IS NOT NULL THEN
        PERFORM gmonk.post('uncaptured', relation, body => jsonb_build_object(
            'reason', (SELECT reason FROM gmonk.relation_by_id(relation))));
    END IF;
END $$;
