-- Deciding how each table is captured, and making it so. Nothing here may make the application's own
-- statements fail: a table that cannot safely be published is captured by a row trigger instead.

CREATE OR REPLACE FUNCTION gmonk.why_uncovered(r gmonk.relation) RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    c record;
    l gmonk.layout;
BEGIN
    SELECT relpersistence, relkind, relowner INTO c FROM pg_class WHERE oid = r.relid;
    IF r.excluded THEN
        RETURN 'excluded by the settings';
    ELSIF c.relpersistence = 'u' AND c.relkind = 'r' THEN
        RETURN 'unlogged tables are not captured';
    ELSIF NOT pg_has_role(c.relowner, 'USAGE') THEN
        RETURN format('%I is not a member of its owner, %s', current_user, c.relowner::regrole);
    ELSIF r.hidden <> '{}' OR gmonk.has_exclusions() THEN
        l := gmonk.describe(r);
        IF EXISTS (SELECT FROM unnest(l.key) k WHERE l.declared[k] = 'hidden') OR l.key = '{}' AND 'hidden' = ANY (l.declared) THEN
            RETURN 'an excluded column is needed to tell its rows apart';
        END IF;
    END IF;
    RETURN NULL;
END $$;

-- Whether the table's writes reach the journal right now, whatever gmonk.relation remembers.
CREATE OR REPLACE FUNCTION gmonk.is_captured(r gmonk.relation) RETURNS boolean LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN coalesce((
        SELECT r.capture IS NOT NULL
           AND (relkind = 'p' OR r.capture = 'trigger' OR relreplident = 'f' AND gmonk.publication_of(oid) IS NOT NULL)
           AND (SELECT count(*) FROM gmonk.own_triggers(oid)
                WHERE enabled = 'A' AND split_part(name, '_', 2) IN ('write', 'update', 'signed', 'copy'))
               >= CASE WHEN r.capture = 'trigger' AND relkind = 'r' THEN 3 ELSE 2 END
        FROM pg_class WHERE oid = r.relid), false);
END $$;

-- Bring one table's capture up to date. Safe to repeat, and takes no lock when there is nothing to do.
-- A table that an undo has `restored` had no writes to miss while it was away.
CREATE OR REPLACE FUNCTION gmonk.cover(rel oid, restored boolean DEFAULT false) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ @PLAN_ONCE@ AS $$
DECLARE
    r gmonk.relation;
    was gmonk.relation;
    c record;
BEGIN
    SELECT relkind, relowner INTO c FROM pg_class WHERE oid = rel;
    SELECT * INTO was FROM gmonk.relation_by_oid(rel);
    IF NOT FOUND THEN
        INSERT INTO gmonk.relation (relid) VALUES (rel) RETURNING * INTO was;
    END IF;
    r := was;
    IF NOT r.excluded AND gmonk.has_exclusions() THEN
        r.excluded := gmonk.is_excluded(gmonk.setting_names(rel));
    END IF;
    r.reason := gmonk.why_uncovered(r);
    IF r.reason IS NOT NULL THEN
        r.capture := NULL;
    ELSIF c.relkind = 'p' THEN
        r.capture := 'stream';  -- only leaves are published: a new partition would otherwise fail its updates
    ELSE
        r.reason := gmonk.why_unpublishable(rel);
        IF r.reason IS NULL AND NOT gmonk.publish(r) THEN
            r.reason := 'other transactions held every publication when it was created; gmonk install will publish it';
        END IF;
        r.capture := CASE WHEN r.reason IS NULL THEN 'stream' ELSE 'trigger' END;
    END IF;
    IF pg_has_role(c.relowner, 'USAGE') THEN
        IF r.capture IS DISTINCT FROM 'stream' THEN
            PERFORM gmonk.unpublish(r);
        END IF;
        PERFORM gmonk.fit_triggers(r);
        IF r.capture = 'stream' AND c.relkind = 'r' THEN
            PERFORM gmonk.note_own_identity(r.id);
        END IF;
    END IF;
    IF (r.capture, r.reason, r.excluded) IS DISTINCT FROM (was.capture, was.reason, was.excluded) THEN
        PERFORM gmonk.update_relation(r.id, jsonb_build_object('capture', r.capture, 'reason', r.reason, 'excluded', r.excluded));
    END IF;
    IF was.layout IS NOT NULL AND NOT restored AND (was.capture IS NULL) <> (r.capture IS NULL) THEN
        PERFORM gmonk.post('gap', r.id, body => jsonb_build_object('reason', coalesce(was.reason, r.reason)));
    END IF;
    PERFORM gmonk.declare_layout(r.id);
END $$;

-- The same on behalf of someone's DDL, which must not fail because of it.
CREATE OR REPLACE FUNCTION gmonk.try_to_cover(rel oid) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    r gmonk.relation;
    failure text;
BEGIN
    PERFORM gmonk.cover(rel);
EXCEPTION WHEN OTHERS THEN
    failure := format('covering it failed (%s): run gmonk install', SQLERRM);
    RAISE WARNING 'gmonk no longer journals writes to %, because %', rel::regclass, failure;
    PERFORM gmonk.post('gap', id, body => jsonb_build_object('reason', failure)) FROM gmonk.relation_by_oid(rel);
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

-- The stream names a row's columns, and a row trigger does not. So where no hook follows DDL, only the catalog can show
-- that the rows which a trigger has captured no longer fit the layout.
CREATE OR REPLACE FUNCTION gmonk.has_stale_layout(r gmonk.relation) RETURNS boolean LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    IF r.capture IS DISTINCT FROM 'trigger' THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM gmonk.layout known, gmonk.describe(r) live WHERE known.id = r.layout
                   AND (known.record, known.column_ids, known.type_oids) <> (live.record, live.column_ids, live.type_oids));
END $$;

-- `install` does this for each table, in a short transaction of its own. In an upgrade, a trigger of the right name may
-- have an earlier release's definition.
CREATE OR REPLACE FUNCTION gmonk.install_table(rel oid, upgrading boolean DEFAULT false) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ AS $$
DECLARE
    r gmonk.relation := (SELECT x FROM gmonk.relation x WHERE relid = rel::regclass);
    t record;
BEGIN
    IF NOT gmonk.is_user_table(rel) THEN  -- dropped since it was listed
        RETURN;
    END IF;
    IF r.capture IS NOT NULL AND NOT gmonk.is_captured(r) THEN
        PERFORM gmonk.post('gap', r.id, body => '{"reason": "its capture had been switched off"}');
    ELSIF gmonk.has_stale_layout(r) THEN
        PERFORM gmonk.post('gap', r.id, body => '{"reason": "its columns changed unannounced"}');
    END IF;
    IF upgrading AND pg_has_role(gmonk.owner_of(rel), 'USAGE') THEN
        FOR t IN SELECT * FROM gmonk.wanted_triggers(r) JOIN gmonk.own_triggers(rel) USING (name) LOOP
            EXECUTE format('CREATE OR REPLACE TRIGGER %I %s ON %s FOR EACH %s', t.name, t.event, r.relid, t.action);
        END LOOP;
    END IF;
    IF r.layout IS NOT NULL THEN
        PERFORM gmonk.rebind_after_restore(r);
        PERFORM gmonk.declare_layout(r.id, always => true);
    END IF;
    PERFORM gmonk.cover(rel);
END $$;

CREATE OR REPLACE FUNCTION gmonk.uninstall_table(rel oid) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    trigger text;
BEGIN
    PERFORM gmonk.unpublish(r) FROM gmonk.relation r WHERE relid = rel::regclass;
    FOR trigger IN SELECT name FROM gmonk.own_triggers(rel) LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', trigger, rel::regclass);
    END LOOP;
    UPDATE gmonk.relation SET capture = NULL, reason = 'its capture was uninstalled: run gmonk install' WHERE relid = rel::regclass;
END $$;
