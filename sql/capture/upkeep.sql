-- Finding and repairing tables whose capture has broken since the install.
--
-- Harm that can arise after the install: from a schema change that no event trigger followed, a major upgrade,
-- or a new publication.

-- The tables whose UPDATE and DELETE fail right now because gmonk publishes them or holds them at REPLICA IDENTITY FULL.
-- The daemon asks several times a second, so the full test is made only for the few that it could apply to.
CREATE OR REPLACE FUNCTION gmonk.obstructed_tables() RETURNS TABLE (rel regclass, reason text) LANGUAGE plpgsql STABLE
SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    RETURN QUERY
    WITH suspect (oid) AS MATERIALIZED (
        SELECT adrelid FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE attgenerated <> '' AND current_setting('server_version_num')::integer >= 180000
        UNION SELECT unnest(gmonk.descendants(ARRAY(
            SELECT prrelid FROM pg_publication p, LATERAL (SELECT * FROM pg_publication_rel WHERE prpubid = p.oid OFFSET 0) m
            WHERE pubname <> ALL (gmonk.publications()) AND to_jsonb(m) ->> 'prattrs' IS NOT NULL)))
        UNION SELECT relid FROM gmonk.relation WHERE own_identity LIKE 'USING INDEX %' AND EXISTS (SELECT FROM pg_subscription_rel))
    SELECT relid, why FROM (
        SELECT relid, CASE
            WHEN relreplident = 'f' THEN CASE WHEN c.oid IN (TABLE suspect) THEN gmonk.why_unpublishable(c.oid) END
            WHEN gmonk.publication_of(c.oid) IS NOT NULL AND pg_get_replica_identity_index(c.oid) IS NULL
            THEN 'it is published and has lost its replica identity' END AS why
        FROM gmonk.relation JOIN pg_class c ON c.oid = relid WHERE capture = 'stream' AND relkind = 'r' OFFSET 0) t
    WHERE why IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION gmonk.tables_to_repair() RETURNS TABLE (rel regclass, reason text) LANGUAGE plpgsql STABLE
SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    RETURN QUERY SELECT * FROM gmonk.obstructed_tables();
    IF NOT gmonk.follows_ddl() THEN
        RETURN QUERY SELECT relid, 'its columns have changed' FROM gmonk.relation r
                     WHERE capture = 'trigger' AND gmonk.is_user_table(relid) AND gmonk.has_stale_layout(r);
    END IF;
END $$;

-- The daemon does for such a table what `install` would.
CREATE OR REPLACE FUNCTION gmonk.repair_table(rel regclass) RETURNS void LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    PERFORM FROM gmonk.relation WHERE relid = rel FOR UPDATE;  -- a standby daemon does the same
    PERFORM gmonk.install_table(rel);
END $$;

-- For whoever has just made or altered a publication.
CREATE OR REPLACE FUNCTION gmonk.warn_if_journal_is_published() RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    publication name;
BEGIN
    FOR publication IN
        SELECT pubname FROM pg_publication p, gmonk.installation
        WHERE pubname <> ALL (gmonk.publications() || accepted_publications) AND EXISTS (
            SELECT FROM pg_get_publication_tables(pubname::text) WHERE relid = 'gmonk.migration'::regclass)
    LOOP
        RAISE WARNING 'publication % includes gmonk''s journal, and will stop any subscriber that lacks those tables', quote_ident(publication)
            USING HINT = 'For the statements that narrow it, run: gmonk doctor';
    END LOOP;
END $$;
