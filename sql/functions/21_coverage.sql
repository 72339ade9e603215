-- Deciding how each table is captured, and making it so. Nothing here may make the application's own
-- statements fail: a table that cannot safely be published is captured by a row trigger instead.

-- Two open transactions that add tables to one publication would queue, so there is a small pool.
CREATE OR REPLACE FUNCTION gmonk.publications() RETURNS name[] LANGUAGE sql IMMUTABLE
RETURN '{gmonk_0,gmonk_1,gmonk_2,gmonk_3,gmonk_4,gmonk_5,gmonk_6,gmonk_7}'::name[];

CREATE OR REPLACE FUNCTION gmonk.is_user_table(rel oid) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
               WHERE c.oid = rel AND relkind IN ('r', 'p') AND relpersistence <> 't'
                 AND nspname !~ '^(pg_|information_schema$|gmonk$)');

CREATE OR REPLACE FUNCTION gmonk.publication_of(rel oid) RETURNS name LANGUAGE sql STABLE
RETURN (SELECT pubname FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
        WHERE prrelid = rel AND pubname = ANY (gmonk.publications()) LIMIT 1);

CREATE OR REPLACE FUNCTION gmonk.why_uncovered(r gmonk.relation) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c pg_class := (SELECT x FROM pg_class x WHERE oid = r.relid);
    l gmonk.layout := gmonk.describe(r);
BEGIN
    RETURN CASE
        WHEN r.excluded THEN 'excluded by the settings'
        WHEN c.relpersistence = 'u' AND c.relkind = 'r' THEN 'unlogged tables are not captured'
        WHEN NOT pg_has_role(c.relowner, 'USAGE') THEN format('%I is not a member of its owner, %s', current_user, c.relowner::regrole)
        WHEN EXISTS (SELECT FROM unnest(l.key) k WHERE l.declared[k] = 'hidden') OR l.key = '{}' AND 'hidden' = ANY (l.declared)
        THEN 'an excluded column is needed to tell its rows apart'
    END;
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
        WHEN EXISTS (SELECT FROM pg_publication_rel m WHERE prrelid = ANY (family) AND to_jsonb(m) ->> 'prattrs' IS NOT NULL)
        THEN 'a publication lists its columns'
        WHEN 's' = ANY (generated) AND current_setting('server_version_num')::integer >= 180000 AND EXISTS (
            SELECT FROM pg_publication p, pg_get_publication_tables(pubname::text) t
            WHERE to_jsonb(p) ->> 'pubgencols' <> 's' AND t.relid = ANY (family))
        THEN 'it has a stored generated column that a publication leaves out'
    END;
END $$;

CREATE OR REPLACE FUNCTION gmonk.replica_identity(rel oid) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT CASE relreplident WHEN 'd' THEN 'DEFAULT' WHEN 'n' THEN 'NOTHING' WHEN 'f' THEN 'FULL' ELSE coalesce(
            (SELECT 'USING INDEX ' || quote_ident(i.relname) FROM pg_index JOIN pg_class i ON i.oid = indexrelid
             WHERE indrelid = rel AND indisreplident), 'NOTHING') END
        FROM pg_class WHERE oid = rel);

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

CREATE OR REPLACE FUNCTION gmonk.anyone_may_emit() RETURNS boolean LANGUAGE sql STABLE
RETURN (SELECT bool_and(has_function_privilege('public', oid, 'EXECUTE')) FROM pg_proc WHERE proname = 'pg_logical_emit_message');

-- Names carry the relation's id, so that those which pg_restore brings back never collide with them.
CREATE OR REPLACE FUNCTION gmonk.wanted_triggers(r gmonk.relation) RETURNS TABLE (name text, event text, action text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    partitioned boolean := (SELECT relkind = 'p' FROM pg_class WHERE oid = r.relid);
    mark text := format('EXECUTE FUNCTION gmonk.mark(%L)', r.id);
    -- A BEFORE ROW trigger may update the same table in the middle of a statement's rows.
    nests boolean := r.capture = 'trigger' OR EXISTS (
        SELECT FROM pg_trigger WHERE tgtype & 3 = 3 AND tgrelid IN (
            SELECT r.relid UNION ALL SELECT inhrelid FROM pg_inherits WHERE inhparent = r.relid));
    may_emit boolean := gmonk.anyone_may_emit();
BEGIN
    RETURN QUERY SELECT format('gmonk_%s_%s', w.name, r.id), w.event, w.action FROM (VALUES
        (r.capture IS NULL, 'uncaptured', 'BEFORE INSERT OR UPDATE OR DELETE',
         format('STATEMENT WHEN (gmonk.may_be_tagged()) EXECUTE FUNCTION gmonk.mark(%L, %L)', r.id, 'uncaptured')),
        (r.capture IS NOT NULL, 'write', 'BEFORE INSERT OR DELETE', 'STATEMENT WHEN (gmonk.may_be_tagged()) ' || mark),
        (r.capture IS NOT NULL AND may_emit, 'update', 'BEFORE UPDATE',
         format('STATEMENT WHEN (gmonk.needs_signed_marker(%L)) %s', 'gmonk:' || r.id, mark)),
        (r.capture IS NOT NULL AND NOT may_emit, 'signed_update', 'BEFORE UPDATE', 'STATEMENT ' || mark),
        (r.capture IS NOT NULL AND nests, 'end', 'AFTER UPDATE', 'STATEMENT WHEN (pg_trigger_depth() > 0) ' || mark),
        (r.capture = 'trigger' AND NOT partitioned, 'copy', 'AFTER INSERT OR UPDATE OR DELETE',
         format('ROW EXECUTE FUNCTION gmonk.copy_row(%L)', r.id)),
        (NOT partitioned, 'truncate', 'BEFORE TRUNCATE', format('STATEMENT EXECUTE FUNCTION gmonk.before_truncate(%L)', r.id)),
        (NOT partitioned, 'truncated', 'AFTER TRUNCATE', 'STATEMENT EXECUTE FUNCTION gmonk.after_truncate()')
    ) AS w (wanted, name, event, action) WHERE wanted;
END $$;

CREATE OR REPLACE FUNCTION gmonk.own_triggers(rel oid) RETURNS TABLE (name text, enabled "char") LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT tgname::text, tgenabled FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
    WHERE tgrelid = rel AND pronamespace = 'gmonk'::regnamespace;
END;

-- A marker that was disabled or dropped comes straight back.
CREATE OR REPLACE FUNCTION gmonk.fit_triggers(r gmonk.relation) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record;
BEGIN
    FOR t IN SELECT name, event, action, enabled FROM gmonk.wanted_triggers(r) FULL JOIN gmonk.own_triggers(r.relid) USING (name) LOOP
        IF t.event IS NULL THEN
            CONTINUE WHEN t.enabled <> 'A';  -- pg_restore has made it and is about to enable it
            EXECUTE format('DROP TRIGGER %I ON %s', t.name, r.relid);
        ELSIF t.enabled IS DISTINCT FROM 'A' THEN
            IF t.enabled IS NULL THEN
                EXECUTE format('CREATE TRIGGER %I %s ON %s FOR EACH %s', t.name, t.event, r.relid, t.action);
            END IF;
            EXECUTE format('ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER %I', r.relid, t.name);
        END IF;
    END LOOP;
END $$;

-- Whether the table's writes reach the journal right now, whatever gmonk.relation remembers.
CREATE OR REPLACE FUNCTION gmonk.is_captured(r gmonk.relation) RETURNS boolean LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce((
        SELECT r.capture IS NOT NULL
           AND (relkind = 'p' OR r.capture = 'trigger' OR relreplident = 'f' AND gmonk.publication_of(oid) IS NOT NULL)
           AND (SELECT count(*) FROM gmonk.own_triggers(oid) WHERE enabled = 'A' AND name ~ '^gmonk_(write|update|signed_update|copy)_')
               >= CASE WHEN r.capture = 'trigger' AND relkind = 'r' THEN 3 ELSE 2 END
        FROM pg_class WHERE oid = r.relid), false);
END $$;

-- Bring one table's capture up to date. Safe to repeat, and takes no lock when there is nothing to do.
-- A table that an undo has `restored` had no writes to miss while it was away.
CREATE OR REPLACE FUNCTION gmonk.cover(rel oid, restored boolean DEFAULT false) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r gmonk.relation;
    was gmonk.relation;
BEGIN
    INSERT INTO gmonk.relation (relid) SELECT rel WHERE NOT EXISTS (SELECT FROM gmonk.relation WHERE relid = rel::regclass);
    SELECT * INTO was FROM gmonk.relation WHERE relid = rel::regclass;
    r := was;
    r.excluded := r.excluded OR EXISTS (
        SELECT FROM jsonb_array_elements_text(gmonk.setting('exclude', 'tables')) pattern, unnest(gmonk.setting_names(rel)) name
        WHERE name LIKE replace(regexp_replace(pattern, '[\\%_]', '\\\&', 'g'), '*', '%'));
    r.reason := gmonk.why_uncovered(r);
    IF r.reason IS NOT NULL THEN
        r.capture := NULL;
    ELSIF (SELECT relkind FROM pg_class WHERE oid = rel) = 'p' THEN
        r.capture := 'stream';  -- only leaves are published: a new partition would otherwise fail its updates
    ELSE
        r.reason := gmonk.why_unpublishable(rel);
        IF r.reason IS NULL AND NOT gmonk.publish(r) THEN
            r.reason := 'other transactions held every publication when it was created; gmonk install will publish it';
        END IF;
        r.capture := CASE WHEN r.reason IS NULL THEN 'stream' ELSE 'trigger' END;
    END IF;
    IF pg_has_role((SELECT relowner FROM pg_class WHERE oid = rel), 'USAGE') THEN
        IF r.capture IS DISTINCT FROM 'stream' THEN
            PERFORM gmonk.unpublish(r);
        END IF;
        PERFORM gmonk.fit_triggers(r);
    END IF;
    IF (r.capture, r.reason, r.excluded) IS DISTINCT FROM (was.capture, was.reason, was.excluded) THEN
        UPDATE gmonk.relation SET capture = r.capture, reason = r.reason, excluded = r.excluded WHERE id = r.id;
    END IF;
    IF was.layout IS NOT NULL AND NOT restored AND (was.capture IS NULL) <> (r.capture IS NULL) THEN
        PERFORM gmonk.post('gap', r.id, body => jsonb_build_object('reason', coalesce(was.reason, r.reason)));
    END IF;
    PERFORM gmonk.declare_layout(r.id);
END $$;

-- The same on behalf of someone's DDL, which must not fail because of it.
CREATE OR REPLACE FUNCTION gmonk.try_to_cover(rel oid) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r gmonk.relation;
    failure text;
BEGIN
    PERFORM gmonk.cover(rel);
EXCEPTION WHEN OTHERS THEN
    failure := format('covering it failed (%s): run gmonk install', SQLERRM);
    RAISE WARNING 'gmonk no longer journals writes to %, because %', rel::regclass, failure;
    PERFORM gmonk.post('gap', id, body => jsonb_build_object('reason', failure)) FROM gmonk.relation WHERE relid = rel::regclass;
    BEGIN
        INSERT INTO gmonk.relation (relid, reason) VALUES (rel, failure)
        ON CONFLICT (relid) DO UPDATE SET capture = NULL, reason = failure RETURNING * INTO r;
        PERFORM gmonk.declare_layout(r.id);
        BEGIN
            PERFORM gmonk.unpublish(r);  -- or its updates might fail
            BEGIN
                PERFORM gmonk.fit_triggers(r);
            EXCEPTION WHEN OTHERS THEN NULL;  -- each step keeps what the one before it achieved
            END;
        EXCEPTION WHEN OTHERS THEN NULL;
        END;
    EXCEPTION WHEN OTHERS THEN NULL;
    END;
END $$;

-- pg_restore numbers a table's columns afresh, so they are found again by name.
CREATE OR REPLACE FUNCTION gmonk.rebind_after_restore(r gmonk.relation) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE gmonk.relation SET generation = generation + 1, rebound = (
        SELECT coalesce(jsonb_object_agg(attnum, c.id), '{}')
        FROM unnest(l.names, l.column_ids) c (name, id) JOIN pg_attribute ON attrelid = (r).relid AND attname = c.name)
    FROM gmonk.layout l WHERE relation.id = (r).id AND l.id = (r).layout AND l.relid <> (r).relid::oid::bigint;
END;

-- `install` does this for each table, in a short transaction of its own.
CREATE OR REPLACE FUNCTION gmonk.install_table(rel oid) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r gmonk.relation := (SELECT x FROM gmonk.relation x WHERE relid = rel::regclass);
BEGIN
    IF NOT gmonk.is_user_table(rel) THEN  -- dropped since it was listed
        RETURN;
    END IF;
    IF r.capture IS NOT NULL AND NOT gmonk.is_captured(r) THEN
        PERFORM gmonk.post('gap', r.id, body => '{"reason": "its capture had been switched off"}');
    END IF;
    IF r.layout IS NOT NULL THEN
        PERFORM gmonk.rebind_after_restore(r);
        PERFORM gmonk.declare_layout(r.id, always => true);
    END IF;
    PERFORM gmonk.cover(rel);
END $$;

CREATE OR REPLACE FUNCTION gmonk.uninstall_table(rel oid) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trigger text;
BEGIN
    PERFORM gmonk.unpublish(r) FROM gmonk.relation r WHERE relid = rel::regclass;
    FOR trigger IN SELECT name FROM gmonk.own_triggers(rel) LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', trigger, rel::regclass);
    END LOOP;
    UPDATE gmonk.relation SET capture = NULL, reason = 'gmonk is being uninstalled' WHERE relid = rel::regclass;
END $$;
