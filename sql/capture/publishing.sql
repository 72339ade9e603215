-- Putting a table into the stream with whole rows, and taking it out again.

-- Two open transactions that add tables to one publication would queue, so there is a small pool.
CREATE OR REPLACE FUNCTION gmonk.publications() RETURNS name[] LANGUAGE sql IMMUTABLE
RETURN '{gmonk_0,gmonk_1,gmonk_2,gmonk_3,gmonk_4,gmonk_5,gmonk_6,gmonk_7}'::name[];

CREATE OR REPLACE FUNCTION gmonk.publication_of(rel oid) RETURNS name LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN (SELECT pubname FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
            WHERE prrelid = rel AND pubname = ANY (gmonk.publications()) LIMIT 1);
END $$;

-- Why REPLICA IDENTITY FULL or publishing would make the application's UPDATE and DELETE fail, or a subscription's.
CREATE OR REPLACE FUNCTION gmonk.why_unpublishable(rel oid) RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    family oid[] := rel || gmonk.ancestors(rel);
    generated text[] := ARRAY(SELECT attgenerated::text FROM pg_attribute WHERE attrelid = rel AND NOT attisdropped);
BEGIN
    RETURN CASE
        WHEN 'v' = ANY (generated) THEN 'it has a virtual generated column'
        WHEN EXISTS (SELECT FROM unnest(family) f, LATERAL (SELECT * FROM pg_publication_rel WHERE prrelid = f OFFSET 0) m
                     WHERE to_jsonb(m) ->> 'prattrs' IS NOT NULL)
        THEN 'a publication lists its columns'
        WHEN 's' = ANY (generated) AND current_setting('server_version_num')::integer >= 180000 AND EXISTS (
            SELECT FROM pg_publication p, pg_get_publication_tables(pubname::text) t
            WHERE to_jsonb(p) ->> 'pubgencols' <> 's' AND t.relid = ANY (family))
        THEN 'it has a stored generated column that a publication leaves out'
        -- Under FULL the apply worker looks for rows by the primary key, which the publisher may not send.
        WHEN EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = ANY (family)) AND EXISTS (
            SELECT FROM pg_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = rel AND NOT indisprimary AND (
                indisreplident OR gmonk.replica_identity(rel) = 'FULL' AND format('USING INDEX %I', i.relname) = (
                    SELECT own_identity FROM gmonk.relation_by_oid(rel))))
        THEN 'a subscription finds its rows by its replica identity index'
    END;
END $$;

CREATE OR REPLACE FUNCTION gmonk.replica_identity(rel oid) RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN (SELECT CASE relreplident WHEN 'd' THEN 'DEFAULT' WHEN 'n' THEN 'NOTHING' WHEN 'f' THEN 'FULL' ELSE coalesce(
                (SELECT 'USING INDEX ' || quote_ident(i.relname) FROM pg_index JOIN pg_class i ON i.oid = indexrelid
                 WHERE indrelid = rel AND indisreplident), 'NOTHING') END
            FROM pg_class WHERE oid = rel);
END $$;

-- False if every publication of the pool is held by another open transaction.
CREATE OR REPLACE FUNCTION gmonk.publish(r gmonk.relation) RETURNS boolean LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    publication name := gmonk.publication_of(r.relid);
    identity text := gmonk.replica_identity(r.relid);
    was_published boolean := publication IS NOT NULL;
    published boolean := was_published;
BEGIN
    IF NOT published THEN
        FOREACH publication IN ARRAY gmonk.publications() LOOP
            published := pg_try_advisory_xact_lock(hashtext('gmonk publication'), hashtext(publication));
            EXIT WHEN published;
        END LOOP;
    END IF;
    IF published AND identity <> 'FULL' THEN
        PERFORM gmonk.update_relation(r.id, jsonb_build_object('own_identity', identity));
        EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY FULL', r.relid);
    END IF;
    IF published AND NOT was_published THEN
        EXECUTE format('ALTER PUBLICATION %I ADD TABLE ONLY %s', publication, r.relid);
    END IF;
    RETURN published;
END $$;

CREATE OR REPLACE FUNCTION gmonk.unpublish(r gmonk.relation) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    IF gmonk.publication_of(r.relid) IS NOT NULL THEN
        EXECUTE format('ALTER PUBLICATION %I DROP TABLE ONLY %s', gmonk.publication_of(r.relid), r.relid);
    END IF;
    IF r.own_identity IS NOT NULL THEN
        PERFORM gmonk.update_relation(r.id, '{"own_identity": null}');
        IF (SELECT relreplident FROM pg_class WHERE oid = r.relid) = 'f' THEN
            BEGIN
                EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY %s', r.relid, r.own_identity);
            EXCEPTION WHEN undefined_object OR wrong_object_type THEN  -- its index has gone, or may now hold nulls
                EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY DEFAULT', r.relid);
            END;
        END IF;
    END IF;
END $$;

-- A copy of the schema arrives without the journal, and `uninstall` must still give each table its replica identity back.
-- So a comment on one of its triggers holds that too, unless it is DEFAULT.
CREATE OR REPLACE FUNCTION gmonk.note_own_identity(relation integer) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    t record;
BEGIN
    SELECT relid, tgname, nullif(coalesce(own_identity, 'FULL'), 'DEFAULT') AS identity, description INTO t
    FROM gmonk.relation_by_id(relation) r JOIN pg_trigger g ON (tgrelid, tgname) = (relid::oid, ('gmonk_write_' || r.id)::name)
    LEFT JOIN pg_description ON (objoid, classoid) = (g.oid, g.tableoid);
    IF t.identity IS DISTINCT FROM t.description THEN
        EXECUTE format('COMMENT ON TRIGGER %I ON %s IS %L', t.tgname, t.relid, t.identity);
    END IF;
END $$;

-- The roles for which Supabase's supautils skips gmonk's event triggers: every superuser but the functions' owner and,
-- unless that owner is a superuser, its reserved roles.
CREATE OR REPLACE FUNCTION gmonk.roles_without_hooks() RETURNS name[] LANGUAGE sql STABLE
RETURN ARRAY(
    SELECT r.rolname FROM pg_roles r, pg_namespace n JOIN pg_roles o ON o.oid = nspowner,
         current_setting('supautils.reserved_roles', true) reserved
    WHERE nspname = 'gmonk' AND reserved IS NOT NULL AND CASE
        WHEN r.rolsuper THEN r.oid <> o.oid
        ELSE NOT o.rolsuper AND r.rolname IN (SELECT btrim(name, E' \t\n"*') FROM string_to_table(reserved, ',') name) END
    ORDER BY 1);

CREATE OR REPLACE FUNCTION gmonk.has_hooks() RETURNS boolean LANGUAGE sql STABLE
RETURN current_setting('event_triggers', true) IS DISTINCT FROM 'off' AND (
    SELECT count(DISTINCT evtevent) >= 4 AND bool_and(evtenabled IN ('A', 'O'))
    FROM pg_event_trigger JOIN pg_proc p ON p.oid = evtfoid JOIN pg_namespace n ON n.oid = pronamespace
    WHERE nspname IN ('gmonk', 'gmonk_hooks'));

-- Whether the event triggers fire for this role's DDL, whichever role it has set; with no role, for everyone's.
CREATE OR REPLACE FUNCTION gmonk.follows_ddl(role name DEFAULT NULL) RETURNS boolean LANGUAGE sql STABLE
RETURN gmonk.has_hooks() AND NOT EXISTS (
    SELECT FROM unnest(gmonk.roles_without_hooks()) skipped
    WHERE pg_has_role(to_regrole(quote_ident(role))::oid, skipped, 'MEMBER') IS NOT FALSE);
