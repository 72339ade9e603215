-- The triggers that gmonk keeps on each table.

CREATE OR REPLACE FUNCTION gmonk.anyone_may_emit() RETURNS boolean LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN (SELECT bool_and(has_function_privilege('public', oid, 'EXECUTE')) FROM pg_proc
            WHERE proname = 'pg_logical_emit_message');
END $$;

-- Names carry the relation's id, so that those which pg_restore brings back never collide with them.
CREATE OR REPLACE FUNCTION gmonk.wanted_triggers(r gmonk.relation) RETURNS TABLE (name text, event text, action text)
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    partitioned boolean := (SELECT relkind = 'p' FROM pg_class WHERE oid = r.relid);
    mark text := format('EXECUTE FUNCTION gmonk_hooks.mark(%L)', r.id);
    -- A BEFORE ROW trigger may update the same table in the middle of a statement's rows.
    nests boolean := r.capture = 'trigger' OR EXISTS (
        SELECT FROM pg_trigger WHERE tgtype & 3 = 3 AND tgrelid IN (
            SELECT r.relid UNION ALL SELECT inhrelid FROM pg_inherits WHERE inhparent = r.relid));
    may_emit boolean := gmonk.anyone_may_emit();
BEGIN
    RETURN QUERY SELECT format('gmonk_%s_%s', w.name, r.id), w.event, w.action FROM (VALUES
        (r.capture IS NULL, 'uncaptured', 'BEFORE INSERT OR UPDATE OR DELETE',
         format('STATEMENT WHEN (gmonk_hooks.may_be_tagged()) EXECUTE FUNCTION gmonk_hooks.mark(%L, %L)', r.id, 'uncaptured')),
        (r.capture IS NOT NULL, 'write', 'BEFORE INSERT OR DELETE', 'STATEMENT WHEN (gmonk_hooks.may_be_tagged()) ' || mark),
        (r.capture IS NOT NULL AND may_emit, 'update', 'BEFORE UPDATE',
         format('STATEMENT WHEN (gmonk_hooks.needs_signed_marker(%L)) %s', 'gmonk:' || r.id, mark)),
        (r.capture IS NOT NULL AND NOT may_emit, 'signed_update', 'BEFORE UPDATE', 'STATEMENT ' || mark),
        (r.capture IS NOT NULL AND nests, 'end', 'AFTER UPDATE', 'STATEMENT WHEN (pg_trigger_depth() > 0) ' || mark),
        (r.capture = 'trigger' AND NOT partitioned, 'copy', 'AFTER INSERT OR UPDATE OR DELETE',
         format('ROW EXECUTE FUNCTION gmonk_hooks.copy_row(%L)', r.id)),
        (NOT partitioned, 'truncate', 'BEFORE TRUNCATE', format('STATEMENT EXECUTE FUNCTION gmonk_hooks.before_truncate(%L)', r.id)),
        (NOT partitioned, 'truncated', 'AFTER TRUNCATE', 'STATEMENT EXECUTE FUNCTION gmonk_hooks.after_truncate()')
    ) AS w (wanted, name, event, action) WHERE wanted;
END $$;

CREATE OR REPLACE FUNCTION gmonk.own_triggers(rel oid) RETURNS TABLE (name text, enabled "char") LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT tgname::text, tgenabled FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
    WHERE tgrelid = rel AND gmonk.is_own_schema(pronamespace);
END;

-- A marker that was disabled or dropped comes straight back.
CREATE OR REPLACE FUNCTION gmonk.fit_triggers(r gmonk.relation) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    t record;
    enable text[];
    closing text;
BEGIN
    FOR t IN SELECT name, event, action, enabled
    FROM gmonk.wanted_triggers(r) FULL JOIN gmonk.own_triggers(r.relid) USING (name) WHERE event IS NULL OR enabled IS DISTINCT FROM 'A' LOOP
        IF t.event IS NULL THEN
            CONTINUE WHEN t.enabled <> 'A';  -- pg_restore has made it and is about to enable it
            EXECUTE format('DROP TRIGGER %I ON %s', t.name, r.relid);
            CONTINUE;
        ELSIF t.enabled IS NULL THEN
            EXECUTE format('CREATE TRIGGER %I %s ON %s FOR EACH %s', t.name, t.event, r.relid, t.action);
        END IF;
        IF t.name ^@ 'gmonk_end_' THEN
            closing := t.name;
        ELSE
            enable := enable || format('ENABLE ALWAYS TRIGGER %I', t.name);
        END IF;
    END LOOP;
    IF enable IS NOT NULL THEN
        EXECUTE format('ALTER TABLE ONLY %s %s', r.relid, array_to_string(enable, ', '));
    END IF;
    IF closing IS NOT NULL THEN
        BEGIN
            EXECUTE format('ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER %I', r.relid, closing);
        EXCEPTION WHEN object_in_use THEN NULL;  -- deferred checks are pending; this one can wait for the next time
        END;
    END IF;
END $$;
