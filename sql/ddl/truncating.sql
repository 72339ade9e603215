-- Recording a TRUNCATE. Anyone's is a write with no images, and a run's is also a schema change with saved rows.

-- One TRUNCATE calls this for all its tables before it empties any, and its AFTER trigger then ends the change.
CREATE OR REPLACE FUNCTION gmonk.on_truncate(rel oid, claimed_id integer, stack text) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ @PIN_INPUT@ SET quote_all_identifiers = off SET jit = off AS $$
DECLARE
    r gmonk.relation := (SELECT x FROM gmonk.relation x WHERE relid = rel::regclass);
    open jsonb;
    c gmonk.schema_change;
    copying record;
BEGIN
    IF r.id IS DISTINCT FROM claimed_id THEN  -- a trigger out of a dump of another table
        RETURN;
    ELSIF gmonk.is_recorded() THEN
        open := gmonk.get_signed('gmonk.truncating');
        c.id := open ->> 'change';
        IF c.id IS NULL THEN
            c.id := nextval('gmonk.schema_change_id_seq');
            c.op := 'truncate';
            PERFORM gmonk.record_schema_change(c, NULL,
                                        coalesce((gmonk.running_statement('TRUNCATE', stack)).statement, current_query()));
        END IF;
        copying := gmonk.why_unsaved(CASE WHEN NOT r.excluded THEN ARRAY[rel] END, coalesce((open ->> 'bytes')::bigint, 0));
        c.blocked := coalesce(copying.reason, gmonk.save(c.id, ARRAY[gmonk.at('pg_class', rel)], 'rows'),
                              open ->> 'blocked');
        IF c.blocked IS NOT NULL AND copying.bytes > 0 THEN  -- only excluded tables may go unsaved, and only alone
            PERFORM gmonk.refuse_unsaved('TRUNCATE', c.blocked);
        END IF;
        UPDATE gmonk.schema_change SET blocked = c.blocked WHERE id = c.id AND blocked IS NULL AND c.blocked IS NOT NULL;
        INSERT INTO gmonk.schema_part  -- for RESTART IDENTITY
        SELECT c.id, p.id, p.facet, p, p FROM unnest(gmonk.parts(ARRAY(
            SELECT gmonk.at(classid, objid) FROM pg_depend JOIN pg_sequence ON seqrelid = objid
            WHERE classid = 'pg_class'::regclass AND refclassid = classid
                AND refobjid = ANY (rel || gmonk.ancestors(rel))))) p
        WHERE p.facet = 'position' ON CONFLICT DO NOTHING;
        PERFORM gmonk.set_signed('gmonk.truncating', jsonb_build_object('change', c.id, 'bytes', copying.bytes, 'blocked', c.blocked));
    END IF;
    PERFORM gmonk.attribute();
    PERFORM gmonk.post('unseen', r.id, c.id, '{"what": "truncate"}');
END $$;

-- "Empty every table" must not reach the journal that would undo it.
CREATE OR REPLACE FUNCTION gmonk.refuse_truncate() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    IF gmonk_hooks.has_journal() AND gmonk.current_run() IS NOT NULL THEN
        PERFORM gmonk.refuse_unsaved('TRUNCATE', 'it empties a part of gmonk itself');
    END IF;
    RETURN NULL;
END $$;

DO $$
DECLARE
    rel regclass;
BEGIN
    FOR rel IN SELECT oid FROM pg_class c WHERE relnamespace = 'gmonk'::regnamespace AND relkind = 'r'
               AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'refuse_truncate') LOOP
        EXECUTE format('CREATE TRIGGER refuse_truncate BEFORE TRUNCATE ON %1$s EXECUTE FUNCTION gmonk.refuse_truncate();
                        ALTER TABLE %1$s ENABLE ALWAYS TRIGGER refuse_truncate', rel);
    END LOOP;
END $$;
