-- Which run a session writes for.

-- NULL when untagged; '' for an agent role that names no usable run, for which the daemon picks one.
CREATE OR REPLACE FUNCTION gmonk.run_named(tag text) RETURNS text LANGUAGE sql STABLE
RETURN CASE
    WHEN tag LIKE 'undo-%' AND tag ~ '^undo-[0-9a-f]{12}$' THEN tag || '+outsider'  -- nobody joins a reversal
    WHEN session_user = ANY (gmonk.agent_roles()) AND (length(tag) BETWEEN 1 AND 200) IS NOT TRUE THEN ''
    ELSE nullif(tag, '') END;

CREATE OR REPLACE FUNCTION gmonk.refuse_run_id(run text) RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RAISE 'gmonk.run_id has % characters, and the limit is 200', length(run)
        USING ERRCODE = 'invalid_parameter_value', HINT = 'Set a shorter run id: this write could not be undone.';
END $$;

CREATE OR REPLACE FUNCTION gmonk.current_run() RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN octet_length(current_setting('gmonk.run_id', true)) > 200
             AND length(gmonk.run_named(current_setting('gmonk.run_id', true))) > 200
            THEN gmonk.refuse_run_id(current_setting('gmonk.run_id', true))
            ELSE gmonk.run_named(current_setting('gmonk.run_id', true)) END;

CREATE OR REPLACE FUNCTION gmonk.step(label text, depends_on text[] DEFAULT NULL) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    PERFORM set_config('gmonk.step', coalesce(label, ''), true),
            set_config('gmonk.depends_on', coalesce(depends_on::text, ''), true),
            set_config('gmonk.step_number', gen_random_uuid()::text, true);
END $$;
COMMENT ON FUNCTION gmonk.step IS 'Start a new action inside this transaction. depends_on lists labels of earlier actions.';

CREATE OR REPLACE FUNCTION gmonk.set_agent(role name, is_agent boolean) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
@PIN_PATH@ AS $$
BEGIN
    LOCK gmonk.agent IN EXCLUSIVE MODE;
    IF is_agent THEN
        INSERT INTO gmonk.agent VALUES (role) ON CONFLICT DO NOTHING;
    ELSE
        DELETE FROM gmonk.agent a WHERE a.role = set_agent.role;
        PERFORM gmonk.post('agent', NULL, body => jsonb_build_object('role', role, 'run', NULL));
    END IF;
    PERFORM gmonk.define_conditions();
END $$;

CREATE OR REPLACE FUNCTION gmonk.require_run_id(run text) RETURNS void LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    IF (length(run) BETWEEN 1 AND 200 AND gmonk.run_named(run) = run) IS NOT TRUE THEN
        RAISE 'a run id has 1 to 200 characters and is not that of a reversal' USING ERRCODE = 'invalid_parameter_value';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION gmonk.start_agent_run(role name, run text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
@PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.require_run_id(run);
    PERFORM gmonk.post('agent', NULL, body => jsonb_build_object('role', role, 'run', run));
END $$;
