-- Whether the slot can still deliver every change since the journal's position.

-- A restored dump has another cluster or database; a publication that was dropped has another oid.
CREATE OR REPLACE FUNCTION gmonk.origin() RETURNS text LANGUAGE sql STABLE
RETURN concat_ws(' ', (SELECT system_identifier FROM pg_control_system()),
                 (SELECT oid FROM pg_database WHERE datname = current_database()),
                 ARRAY(SELECT oid FROM pg_publication WHERE pubname = ANY (gmonk.publications() || name 'gmonk_inbox')
                       ORDER BY pubname));

-- NULL when capture is sound. Anything else is a gap, which `install` records and repairs.
CREATE OR REPLACE FUNCTION gmonk.capture_fault() RETURNS text LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    slot record;
    state gmonk.state;
BEGIN
    -- The slot first: the daemon stores a position before it confirms it.
    SELECT * INTO slot FROM pg_replication_slots
    WHERE slot_name = (SELECT s.slot FROM gmonk.state s) AND database = current_database();
    SELECT * INTO state FROM gmonk.state;
    RETURN CASE
        WHEN pg_is_in_recovery() THEN 'this server is a standby'
        WHEN state.slot IS NULL AND state.origin IS NOT NULL THEN 'gmonk uninstall --keep-journal removed the slot'
        WHEN state.slot IS NULL OR state.lsn = '0/0' THEN 'the install did not finish'
        WHEN split_part(state.origin, ' {', 1) <> split_part(gmonk.origin(), ' {', 1)
        THEN 'the journal was restored from another database'
        WHEN state.origin <> gmonk.origin() OR EXISTS (
            SELECT FROM pg_publication
            WHERE pubname = ANY (gmonk.publications()) AND NOT (pubinsert AND pubupdate AND pubdelete)
               OR pubname = 'gmonk_inbox' AND (pubdelete OR NOT pubinsert OR pubviaroot))
        THEN 'one of gmonk''s publications was dropped or altered'
        WHEN slot.slot_name IS NULL THEN format('the replication slot %s is gone', state.slot)
        WHEN slot.wal_status = 'lost' OR to_jsonb(slot) ->> 'invalidation_reason' IS NOT NULL
        THEN format('the replication slot %s was invalidated', state.slot)
        WHEN slot.confirmed_flush_lsn > state.lsn THEN format('the replication slot %s has moved past the journal', state.slot)
        WHEN NOT EXISTS (
            SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
            WHERE pubname = 'gmonk_inbox' AND prrelid = 'gmonk_hooks.inbox_parent'::regclass)
        THEN 'gmonk.inbox was taken out of its publication'
    END;
END $$;

CREATE OR REPLACE FUNCTION gmonk.install_publications() RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    publication name;
BEGIN
    FOREACH publication IN ARRAY gmonk.publications() LOOP
        CONTINUE WHEN EXISTS (SELECT FROM pg_publication WHERE pubname = publication AND pubinsert AND pubupdate AND pubdelete);
        -- An altered one is made anew, so that gmonk.origin shows the gap even if this install gets no further.
        EXECUTE format('DROP PUBLICATION IF EXISTS %I', publication);
        EXECUTE format('CREATE PUBLICATION %I WITH (publish = ''insert, update, delete'')', publication);
    END LOOP;
    -- From 18 on, a table with a stored generated column cannot be updated otherwise. Those made before an upgrade lack it too.
    FOR publication IN SELECT pubname FROM pg_publication p
                       WHERE pubname = ANY (gmonk.publications()) AND to_jsonb(p) ->> 'pubgencols' <> 's' LOOP
        EXECUTE format('ALTER PUBLICATION %I SET (publish_generated_columns = stored)', publication);
    END LOOP;
    IF NOT EXISTS (SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
                   WHERE pubname = 'gmonk_inbox' AND prrelid = 'gmonk_hooks.inbox_parent'::regclass
                     AND pubinsert AND NOT pubdelete AND NOT pubviaroot) THEN
        DROP PUBLICATION IF EXISTS gmonk_inbox;
        CREATE PUBLICATION gmonk_inbox FOR TABLE gmonk_hooks.inbox_parent WITH (publish = 'insert');
    END IF;
END $$;

-- Start over from a new slot. Whatever the journal held before is on the far side of a gap.
CREATE OR REPLACE FUNCTION gmonk.start_from(slot name, lsn pg_lsn, fault text) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    INSERT INTO gmonk.event
    SELECT pos + 1, now(), 'gap', NULL, NULL, jsonb_build_object('reason', fault, 'since', last_commit_at)
    FROM gmonk.state WHERE origin IS NOT NULL FOR UPDATE;
    UPDATE gmonk.state SET slot = start_from.slot, lsn = start_from.lsn, origin = gmonk.origin(), pos = pos + 1;
    DELETE FROM gmonk.pending;
    DELETE FROM gmonk.pending_composed;
END $$;
