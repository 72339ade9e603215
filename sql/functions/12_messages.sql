-- How the database speaks to the daemon. Any role can emit a logical message, so those that attribute
-- a write are signed, and whatever makes an undo write or skip something goes through gmonk.inbox.

CREATE OR REPLACE FUNCTION gmonk.post(kind text, relation integer, ref bigint DEFAULT NULL, body jsonb DEFAULT NULL,
                                      before text DEFAULT NULL, after text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    posted tid;
BEGIN
    INSERT INTO gmonk.inbox VALUES (kind, relation, ref, body::text, before, after) RETURNING ctid INTO posted;
    DELETE FROM gmonk.inbox WHERE ctid = posted;
END $$;

CREATE OR REPLACE FUNCTION gmonk.signature(key text, subject text) RETURNS text LANGUAGE sql STABLE
RETURN left(encode(sha256(convert_to(key || subject || key, getdatabaseencoding())), 'hex'), 32);

-- When the client's message arrived, which is the same for all the statements of a string. No setting changes its form.
CREATE OR REPLACE FUNCTION gmonk.query_start() RETURNS text LANGUAGE sql STABLE
RETURN encode(timestamptz_send(statement_timestamp()), 'hex');

-- A message that outlives a rollback of the caller's transaction.
CREATE OR REPLACE FUNCTION gmonk.announce(body jsonb, is_action boolean) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    payload text := jsonb_build_object(
        'body', body::text, 'is_action', is_action, 'role', session_user, 'run', gmonk.current_run(),
        'label', nullif(current_setting('gmonk.step', true), ''),
        'depends_on', nullif(current_setting('gmonk.depends_on', true), '')::text[]::text,
        'at', (extract(epoch FROM clock_timestamp()) * 1e6)::bigint);
    stack text;
BEGIN
    GET DIAGNOSTICS stack = PG_CONTEXT;
    IF strpos(stack, 'gmonk.run_as(') > 0 THEN  -- it would go under the operator's name
        RAISE 'code that runs during an undo cannot record an effect';
    END IF;
    -- A writer can read the signatures of other things in its own settings. The word keeps them from passing here.
    PERFORM pg_logical_emit_message(false, 'gmonk.announce', gmonk.signature(key, 'announce ' || payload) || payload)
    FROM gmonk.secret;
END $$;

-- Once gmonk.state.lsn has reached the result, the journal holds all that was committed before this call.
CREATE OR REPLACE FUNCTION gmonk.barrier() RETURNS pg_lsn LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('synchronous_commit', 'local', true);  -- the stream only sends what is flushed
    RETURN pg_logical_emit_message(true, 'gmonk.barrier', '');
END $$;
