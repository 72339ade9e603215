-- Recording external effects. They travel as messages, because a row would be rolled back with its
-- transaction while the card stays charged.

-- Matches the end of a name, so that access_token is a secret, and max_tokens and token_id are not.
CREATE OR REPLACE FUNCTION gmonk.secret_name() RETURNS text LANGUAGE sql IMMUTABLE
RETURN '(?:passwords?|password_?(?:hash|confirmation)|passwd|passphrase|secrets?|token|authorization|cookies?'
       '|credentials?|(?:api|private|secret|access)[-_]?key|card[-_]?number|cvv|cvc)';

-- Secrets inside a text: a URL's password, a bearer token, and name=value or "name": "value".
CREATE OR REPLACE FUNCTION gmonk.mask_text(value text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN regexp_replace(regexp_replace(regexp_replace(value,
    '(://[^/:@\s]*:)[^/@\s]+@', '\1[gmonk:masked]@', 'g'),
    '(\mBearer\s+)[\w.~+/=-]{8,}', '\1[gmonk:masked]', 'g'),
    '(' || gmonk.secret_name() || '["'']?\s*[=:]\s*)(?:"(?:[^"\\]|\\.)*"|''[^'']*''|(?:Basic |Bearer )?[^\s&,;"'']+)',
    '\1[gmonk:masked]', 'gi');

CREATE OR REPLACE FUNCTION gmonk.mask_secrets(value jsonb, depth integer DEFAULT 0) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE STRICT @PIN_PATH@ AS $$
DECLARE
    mask CONSTANT jsonb := '"[gmonk:masked]"';
BEGIN
    IF depth > 64 THEN  -- no reader should run out of stack on what an agent stored
        RETURN mask;
    END IF;
    CASE jsonb_typeof(value)
    WHEN 'object' THEN
        RETURN (SELECT coalesce(jsonb_object_agg(name, CASE WHEN name ~* (gmonk.secret_name() || '$') THEN mask
                                                            ELSE gmonk.mask_secrets(item, depth + 1) END), '{}')
                FROM jsonb_each(value) AS member (name, item));
    WHEN 'array' THEN
        RETURN (SELECT coalesce(jsonb_agg(gmonk.mask_secrets(item, depth + 1) ORDER BY n), '[]')
                FROM jsonb_array_elements(value) WITH ORDINALITY AS element (item, n));
    WHEN 'string' THEN
        RETURN to_jsonb(gmonk.mask_text(value #>> '{}'));
    ELSE
        RETURN value;
    END CASE;
END $$;

CREATE OR REPLACE FUNCTION gmonk.announce_effect(token uuid, state text, fields jsonb) RETURNS uuid LANGUAGE plpgsql
@PIN_PATH@ AS $$
DECLARE
    is_new boolean := fields ? 'tool';
BEGIN
    IF is_new AND coalesce(length(fields ->> 'tool'), 0) NOT BETWEEN 1 AND 200 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'an effect needs a tool name of 1 to 200 characters';
    END IF;
    IF is_new AND gmonk.current_run() IS NULL THEN
        RAISE WARNING 'this effect of % belongs to no run, so no undo will flag it', fields ->> 'tool'
        USING HINT = 'Set gmonk.run_id first.';
    ELSIF is_new AND gmonk.stop_in_force(gmonk.current_run()) IS NOT NULL THEN
        IF state = 'recorded' THEN  -- the call has been made, so the audit log must hear of it
            PERFORM gmonk.announce(fields || jsonb_build_object('stopped_run', gmonk.current_run()), false);
        END IF;
        PERFORM gmonk.refuse_if_stopped('effect', gmonk.current_run());
    END IF;
    PERFORM gmonk.announce(fields || jsonb_build_object('token', token, 'state', state),
                           is_new AND gmonk.current_run() IS NOT NULL);
    -- A commit waits for the WAL only if its transaction has an xid and a record of its own.
    PERFORM pg_logical_emit_message(true, 'gmonk.flush', '');
    RETURN token;
END $$;

CREATE OR REPLACE FUNCTION gmonk.record_effect(tool text, args jsonb, result jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.announce_effect(gen_random_uuid(), 'recorded',
        jsonb_build_object('tool', tool, 'args', gmonk.mask_secrets(args), 'result', gmonk.mask_secrets(result)));
END $$;
COMMENT ON FUNCTION gmonk.record_effect IS 'Record a call that has been made. The record survives a rollback.';

CREATE OR REPLACE FUNCTION gmonk.begin_effect(tool text, args jsonb) RETURNS uuid
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    RETURN gmonk.announce_effect(gen_random_uuid(), 'outcome unknown',
        jsonb_build_object('tool', tool, 'args', gmonk.mask_secrets(args)));
END $$;
COMMENT ON FUNCTION gmonk.begin_effect IS 'Record the intent to call a tool. Commit, call, then pass the token to finish_effect.';

CREATE OR REPLACE FUNCTION gmonk.finish_effect(token uuid, result jsonb, error text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.announce_effect(token, CASE WHEN error IS NULL THEN 'recorded' ELSE 'call failed' END,
        jsonb_build_object('result', gmonk.mask_secrets(result), 'detail', left(gmonk.mask_text(error), 2000)));
END $$;
COMMENT ON FUNCTION gmonk.finish_effect IS 'Record the result, or the error, of a call that begin_effect announced.';

-- The daemon calls this for each verified message. An error here would stop capture, so there is none to raise.
CREATE OR REPLACE FUNCTION gmonk.store_effect(action bigint, role name, body jsonb) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    IF body ? 'stopped_run' THEN
        INSERT INTO gmonk.audit (command, run_id, flags, outcome, detail)
        VALUES ('record_effect', coalesce(nullif(body ->> 'stopped_run', ''), (SELECT run_id FROM gmonk.agent_run a WHERE a.role = store_effect.role)),
                body - 'stopped_run' || jsonb_build_object('role', role), 'refused', 'the call was made while its run was stopped');
    ELSIF body ? 'tool' THEN
        INSERT INTO gmonk.effect (token, action, role, tool, args, result, state)
        VALUES ((body ->> 'token')::uuid, action, role, body ->> 'tool', body -> 'args', body -> 'result', body ->> 'state')
        ON CONFLICT DO NOTHING;
    ELSE
        UPDATE gmonk.effect e SET result = body -> 'result', state = body ->> 'state', detail = body ->> 'detail'
        WHERE e.token = (body ->> 'token')::uuid AND e.role = store_effect.role AND e.state = 'outcome unknown';
    END IF;
END $$;
