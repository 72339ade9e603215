-- Running an override for `rrr`, and reading the rows that it writes.
--
-- An override's rows are not in the stream until it commits, so `rrr` watches them through triggers of its own.

CREATE OR REPLACE FUNCTION gmonk.is_probing() RETURNS boolean LANGUAGE sql
RETURN current_setting('gmonk.probing', true) = 'on' AND gmonk.reversing() IS NOT NULL;

CREATE OR REPLACE FUNCTION gmonk.probe(kind text, relation integer, marker text, before text, after text) RETURNS void
LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    INSERT INTO pg_temp.gmonk_probe (relation, marker, before, after) VALUES (relation, marker, before, after);
END $$;

-- What this transaction has written so far, which shows a write to a table that has no probe.
CREATE OR REPLACE FUNCTION gmonk.rows_written() RETURNS TABLE (rel oid, n bigint) LANGUAGE sql
BEGIN ATOMIC
    SELECT relid, n_tup_ins + n_tup_upd + n_tup_del FROM pg_stat_xact_all_tables
    WHERE relid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock')
      AND gmonk.is_user_table(relid);
END;

-- Altering a sequence gives it new storage, which rolls back with the transaction. So a dry run, a refusal or
-- a second attempt uses up none of the values of these tables' sequences.
CREATE OR REPLACE FUNCTION gmonk.enlist_sequences(relations integer[]) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    s record;
BEGIN
    FOR s IN
        SELECT DISTINCT seqrelid::regclass AS name, seqincrement
        FROM gmonk.relation r, gmonk.sequences_of(r.relid) JOIN pg_sequence ON seqrelid = sequence
        WHERE r.id = ANY (relations) AND pg_has_role(gmonk.owner_of(seqrelid), 'USAGE') ORDER BY 1
    LOOP
        PERFORM gmonk.renew_wait_limit();
        EXECUTE format('ALTER SEQUENCE %s INCREMENT BY %s', s.name, s.seqincrement);
    END LOOP;
END $$;

-- Whether a rewind can take a row from under its references, for the repair to put back.
CREATE OR REPLACE FUNCTION gmonk.may_suspend_keys() RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.require_reversal();
    RETURN gmonk.may_use_replica_mode();
END $$;

-- Run it with the user's triggers on and the rights of the role whose action it replaces. The probes' locks keep
-- other writers off those tables until the reversal ends. Returns any other tables that it wrote: the caller
-- then rolls back, and tries again with those too.
CREATE OR REPLACE FUNCTION gmonk.run_override(statements text[], action bigint, relations integer[]) RETURNS integer[]
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    role oid := (SELECT r.oid FROM gmonk.action a JOIN pg_roles r ON rolname = a.role
                 WHERE a.id = action AND (NOT rolsuper OR pg_has_role(session_user, r.oid, 'MEMBER')));
    r gmonk.relation;
    earlier jsonb;
    missed oid[];
    catalog_writes text := 'SELECT sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_xact_sys_tables WHERE schemaname = ''pg_catalog''
                            AND relname NOT IN (''pg_proc'', ''pg_depend'', ''pg_shdepend'')';
    before bigint;
    after bigint;
BEGIN
    PERFORM gmonk.require_reversal();
    IF NOT current_setting('track_counts')::boolean THEN
        RAISE 'an override needs track_counts = on, to see which tables it writes';
    END IF;
    EXECUTE format('DELETE FROM %s', gmonk.scratch('probe', 'n serial, relation integer, marker text, before text, after text'));
    FOR r IN SELECT * FROM gmonk.relation WHERE id = ANY (relations) ORDER BY id LOOP
        PERFORM gmonk.renew_wait_limit();
        -- The name sorts first, so that a row is seen before the user's triggers change it again.
        EXECUTE format('CREATE OR REPLACE TRIGGER "!gmonk_probe" AFTER INSERT OR UPDATE OR DELETE ON %s
                        FOR EACH ROW EXECUTE FUNCTION gmonk_hooks.copy_row(%L, %L)', r.relid, r.id, 'probe');
    END LOOP;
    PERFORM gmonk.enlist_sequences(relations);
    SELECT jsonb_object_agg(rel, n) INTO earlier FROM gmonk.rows_written();
    PERFORM set_config('gmonk.probing', 'on', true), set_config('gmonk.run_id', 'override', true), set_config('row_security', 'on', true);
    EXECUTE catalog_writes INTO before;
    -- In one block, so that deferrable constraints are checked only after the last statement. The block's own text
    -- is in each marker's context, and so must not hold them.
    SET CONSTRAINTS ALL DEFERRED;
    PERFORM set_config('gmonk.override', statements::text, true);
    PERFORM gmonk.run_as(coalesce(role, quote_ident(session_user)::regrole::oid), $block$DO $do$
        DECLARE
            statement pg_catalog.text;
        BEGIN
            FOREACH statement IN ARRAY pg_catalog.current_setting('gmonk.override')::pg_catalog.text[] LOOP
                EXECUTE statement;
            END LOOP;
        END $do$ $block$, user_path => true);
    EXECUTE catalog_writes INTO after;
    PERFORM set_config('gmonk.probing', '', true), set_config('gmonk.run_id', '', true), set_config('row_security', 'off', true);
    IF after <> before THEN
        RAISE 'an override may change rows, but not truncate tables or change the schema';
    END IF;
    missed := ARRAY(SELECT rel FROM gmonk.rows_written() WHERE n > coalesce((earlier ->> rel::text)::bigint, 0)
                    EXCEPT SELECT relid FROM gmonk.relation WHERE id = ANY (relations));
    IF EXISTS (SELECT FROM unnest(missed) rel WHERE NOT EXISTS (
        SELECT FROM gmonk.relation x WHERE relid = rel::regclass AND gmonk.is_captured(x))) THEN
        RAISE 'the override writes to a table that is not covered, among %', missed::regclass[];
    END IF;
    FOR r IN SELECT * FROM gmonk.relation WHERE id = ANY (relations) LOOP
        PERFORM gmonk.renew_wait_limit();
        EXECUTE format('DROP TRIGGER "!gmonk_probe" ON %s', r.relid);
    END LOOP;
    RETURN ARRAY(SELECT id FROM gmonk.relation WHERE relid = ANY (missed::regclass[]));
END $$;
