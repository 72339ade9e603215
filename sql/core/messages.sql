-- Sending messages from the database to the daemon.
--
-- How the database speaks to the daemon. Any role can emit a logical message, so those that attribute
-- a write are signed, and whatever makes an undo write or skip something goes through gmonk.inbox.

-- Every logical slot of the database receives every message, and with most output plugins the rows of gmonk.inbox too.
-- Any statement can hold an excluded value, whichever table it names, so where there are exclusions no literal travels in
-- clear. The result is a random nonce, then the text XORed with SHA-512 of the key, the nonce and a counter.
-- gmonk/capture/encryption.py is the other half.
CREATE OR REPLACE FUNCTION gmonk.encrypt(plain text) RETURNS bytea LANGUAGE plpgsql
@PIN_PATH@ SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    nonce bytea := uuid_send(gen_random_uuid());
    bytes bytea := convert_to(plain, getdatabaseencoding());
    start bytea;
    stream bytea;
BEGIN
    SELECT key::bytea || nonce INTO start FROM gmonk.secret;
    SELECT string_agg(sha512(start || int4send(block)), '') INTO stream FROM generate_series(0, length(bytes) / 64) block;
    -- Only bit strings have an XOR. Their binary form starts with four bytes of length.
    RETURN nonce || substr(varbit_send(('x' || encode(bytes, 'hex'))::varbit
                                       # ('x' || encode(substr(stream, 1, length(bytes)), 'hex'))::varbit), 5);
END $$;

CREATE OR REPLACE FUNCTION gmonk.post(kind text, relation integer, ref bigint DEFAULT NULL, body jsonb DEFAULT NULL,
                                      before text DEFAULT NULL, after text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql @PIN_PATH@ SET enable_seqscan = off AS $$
DECLARE
    posted tid;
    written text := body;
BEGIN
    IF gmonk.has_exclusions() AND body ? 'statement' THEN
        written := encode(gmonk.encrypt(written), 'hex');
    END IF;
    INSERT INTO gmonk.inbox VALUES (kind, relation, ref, written, before, after) RETURNING ctid INTO posted;
    DELETE FROM gmonk.inbox WHERE ctid = posted;
END $$;

CREATE OR REPLACE FUNCTION gmonk.signature(key text, subject text) RETURNS text LANGUAGE sql STABLE
RETURN left(encode(sha256(convert_to(key || subject || key, getdatabaseencoding())), 'hex'), 32);

-- When the client's message arrived, which is the same for all the statements of a string. No setting changes its form.
CREATE OR REPLACE FUNCTION gmonk.query_start() RETURNS text LANGUAGE sql STABLE
RETURN encode(timestamptz_send(statement_timestamp()), 'hex');

-- A message that outlives a rollback of the caller's transaction.
CREATE OR REPLACE FUNCTION gmonk.announce(body jsonb, is_action boolean) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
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
    SELECT gmonk.signature(key, 'announce ' || payload) || payload INTO payload FROM gmonk.secret;
    IF gmonk.has_exclusions() THEN
        PERFORM pg_logical_emit_message(false, 'gmonk.encrypted', gmonk.encrypt(payload));
    ELSE
        PERFORM pg_logical_emit_message(false, 'gmonk.announce', payload);
    END IF;
END $$;

-- Once gmonk.state.lsn has reached the result, the journal holds all that was committed before this call.
CREATE OR REPLACE FUNCTION gmonk.barrier() RETURNS pg_lsn LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    PERFORM set_config('synchronous_commit', 'local', true);  -- the stream only sends what is flushed
    RETURN pg_logical_emit_message(true, 'gmonk.barrier', '');
END $$;

-- The reversal that this transaction is, if any.
CREATE OR REPLACE FUNCTION gmonk.reversing() RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT id FROM gmonk.reversal WHERE xact = pg_current_xact_id_if_assigned() AND started_at = now());
