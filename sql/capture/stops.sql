-- Stopping a run or an agent role, and refusing its statements. Only a session that writes for a run looks here.

-- Whether this stop has been committed since the transaction's snapshot was taken. No query can see such a row under
-- REPEATABLE READ, but the unique index does, so the same key is inserted and rolled back.
CREATE OR REPLACE FUNCTION gmonk.has_newer_stop(kind text, name text) RETURNS boolean LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    INSERT INTO gmonk.stop VALUES (kind, name);
    RAISE no_data_found;
EXCEPTION WHEN unique_violation THEN RETURN true;
          WHEN no_data_found THEN RETURN false;
END $$;

-- The kind of stop that holds this session back, if any. `run` is as gmonk.current_run gives it.
CREATE OR REPLACE FUNCTION gmonk.stop_in_force(run text) RETURNS text LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    login text := session_user;
    run_kind text := CASE run WHEN '' THEN 'open run' ELSE 'run' END;
    run_name text := CASE run WHEN '' THEN login ELSE run END;
    in_force text;
BEGIN
    SELECT kind INTO in_force FROM gmonk.stop WHERE (kind, name) IN ((run_kind, run_name), ('role', login));
    IF NOT FOUND AND current_setting('transaction_isolation') NOT LIKE 'read %' THEN
        -- The version that this snapshot sees has a recent xmax once someone has replaced it. With none, its age is infinite.
        PERFORM FROM gmonk.stop_version WHERE age(xmax) > age(pg_snapshot_xmin(pg_current_snapshot())::xid);
        IF NOT FOUND THEN
            in_force := CASE WHEN gmonk.has_newer_stop(run_kind, run_name) THEN run_kind
                             WHEN gmonk.has_newer_stop('role', login) THEN 'role' END;
        END IF;
    END IF;
    RETURN in_force;
END $$;

-- An undo is never refused, whoever makes it. The SDKs know the refusal by its SQLSTATE.
CREATE OR REPLACE FUNCTION gmonk.refuse_if_stopped(what text, run text) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    in_force text := gmonk.stop_in_force(run);
BEGIN
    IF in_force IS NOT NULL AND gmonk.reversing() IS NULL THEN
        RAISE 'gmonk refused this %: % is stopped', what, CASE in_force
                WHEN 'run' THEN 'run ' || run WHEN 'role' THEN 'role ' || session_user ELSE 'the open run of role ' || session_user END
            USING ERRCODE = '@STOPPED_SQLSTATE@', HINT = 'Do not try again. Only an operator can allow it, with gmonk resume.';
    END IF;
END $$;

-- Each agent role's run for writes that name none. A generated run counts even when it has been idle for long, or a
-- stopped agent would only have to wait.
CREATE OR REPLACE FUNCTION gmonk.open_runs() RETURNS TABLE (role text, run_id text) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT a.role, coalesce(p.run_id, r.run_id) FROM gmonk.agent a LEFT JOIN gmonk.agent_run r USING (role)
    LEFT JOIN gmonk.run_period p ON p.agent = a.role AND p.ended_at IS NULL;
END;

-- The daemon picks that run after the fact, so the writer cannot look it up by name. Its role gets a stop of its own.
CREATE OR REPLACE FUNCTION gmonk.stop_open_runs() RETURNS void LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    UPDATE gmonk.stop_version SET version = version + 1;
    DELETE FROM gmonk.stop WHERE kind = 'open run';
    INSERT INTO gmonk.stop
    SELECT DISTINCT 'open run', role FROM gmonk.open_runs() JOIN gmonk.stop ON (kind, name) = ('run', run_id);
END $$;

-- Stop or resume a run or a role, and audit it. Returns whether that changed anything.
CREATE OR REPLACE FUNCTION gmonk.set_stopped(kind text, name text, stopped boolean, reason text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    changed boolean;
BEGIN
    IF kind = 'run' THEN
        PERFORM gmonk.require_run_id(name);
    END IF;
    IF NOT stopped THEN
        IF name = (CASE kind WHEN 'run' THEN gmonk.current_run() ELSE session_user::text END) THEN
            RAISE 'the % % cannot resume itself', kind, name
                USING ERRCODE = '@STOPPED_SQLSTATE@', HINT = 'An operator can, from a session of their own.';
        END IF;
        -- limits.stop_rows counts anew from here. The daemon too locks the run's row before the version's.
        UPDATE gmonk.run SET resumed_rows = rows
        WHERE run_id = name AND kind = 'run' AND EXISTS (SELECT FROM gmonk.stop s WHERE (s.kind, s.name) = ('run', run_id));
    END IF;
    UPDATE gmonk.stop_version SET version = version + 1;
    IF stopped THEN
        INSERT INTO gmonk.stop VALUES (kind, name) ON CONFLICT DO NOTHING;
    ELSE
        DELETE FROM gmonk.stop s WHERE (s.kind, s.name) = (set_stopped.kind, set_stopped.name);
    END IF;
    changed := FOUND;
    IF changed THEN
        PERFORM gmonk.stop_open_runs();
        INSERT INTO gmonk.audit (command, run_id, flags, outcome, detail)
        VALUES (CASE WHEN stopped THEN 'stop' ELSE 'resume' END, CASE kind WHEN 'run' THEN name END,
                CASE kind WHEN 'role' THEN jsonb_build_object('role', name) ELSE '{}' END, 'done', reason);
    END IF;
    RETURN changed;
END $$;
