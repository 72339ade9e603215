-- Putting a table into the stream with whole rows, and taking it out again.

-- Two open transactions that add tables to one publication would queue, so there is a small pool.
CREATE OR REPLACE FUNCTION gmonk.publications() RETURNS name[] LANGUAGE sql IMMUTABLE
RETURN '{gmonk_0,gmonk_1,gmonk_2,gmonk_3,gmonk_4,gmonk_5,gmonk_6,gmonk_7}'::name[];

CREATE OR REPLACE FUNCTION gmonk.publication_of(rel oid) RETURNS name LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT pubname FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
            WHERE prrelid = rel AND pubname = ANY (gmonk.publications()) LIMIT 1);
END $$;

-- Why REPLICA IDENTITY FULL or publishing would make the application's UPDATE and DELETE fail.
CREATE OR REPLACE FUNCTION gmonk.why_unpublishable(rel oid) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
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
    END;
END $$;

CREATE OR REPLACE FUNCTION gmonk.replica_identity(rel oid) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE relreplident WHEN 'd' THEN 'DEFAULT' WHEN 'n' THEN 'NOTHING' WHEN 'f' THEN 'FULL' ELSE coalesce(
                (SELECT 'USING INDEX ' || quote_ident(i.relname) FROM pg_index JOIN pg_class i ON i.oid = indexrelid
                 WHERE indrelid = rel AND indisreplident), 'NOTHING') END
            FROM pg_class WHERE oid = rel);
END $$;

-- False if every publication of the pool is held by another open transaction.
CREATE OR REPLACE FUNCTION gmonk.publish(r gmonk.relation) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    publication name := gmonk.publication_of(r.relid);
    identity text := gmonk.replica_identity(r.relid);
    published boolean := publication IS NOT NULL;
BEGIN
    IF NOT published THEN
        FOREACH publication IN ARRAY gmonk.publications() LOOP
            published := pg_try_advisory_xact_lock(hashtext('gmonk publication'), hashtext(publication));
            EXIT WHEN published;
        END LOOP;
    END IF;
    IF published AND identity <> 'FULL' THEN
        UPDATE gmonk.relation SET own_identity = identity WHERE id = r.id;
        EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY FULL', r.relid);
    END IF;
    IF published AND gmonk.publication_of(r.relid) IS NULL THEN
        EXECUTE format('ALTER PUBLICATION %I ADD TABLE ONLY %s', publication, r.relid);
    END IF;
    RETURN published;
END $$;

CREATE OR REPLACE FUNCTION gmonk.unpublish(r gmonk.relation) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF gmonk.publication_of(r.relid) IS NOT NULL THEN
        EXECUTE format('ALTER PUBLICATION %I DROP TABLE ONLY %s', gmonk.publication_of(r.relid), r.relid);
    END IF;
    IF r.own_identity IS NOT NULL THEN
        UPDATE gmonk.relation SET own_identity = NULL WHERE id = r.id;
        IF (SELECT relreplident FROM pg_class WHERE oid = r.relid) = 'f' THEN
            BEGIN
                EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY %s', r.relid, r.own_identity);
            EXCEPTION WHEN undefined_object OR wrong_object_type THEN  -- its index has gone, or may now hold nulls
                EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY DEFAULT', r.relid);
            END;
        END IF;
    END IF;
END $$;
