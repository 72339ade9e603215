-- Recording a TRUNCATE: it is a write with no images, and a schema change with saved rows.
--
-- One TRUNCATE fires the BEFORE trigger of all its tables before it empties any, and then their AFTER triggers. In between,
-- the signed setting gmonk.truncating holds the `change`, why it is `blocked`, and the estimated rows `removed` by relation.

-- For RESTART IDENTITY.
CREATE OR REPLACE FUNCTION gmonk.save_positions(change bigint, rel oid) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    INSERT INTO gmonk.schema_part
    SELECT change, p.id, p.facet, p, p FROM unnest(gmonk.parts(ARRAY(
        SELECT gmonk.at(classid, objid) FROM pg_depend JOIN pg_sequence ON seqrelid = objid
        WHERE classid = 'pg_class'::regclass AND refclassid = classid
            AND refobjid = ANY (rel || gmonk.ancestors(rel))))) p
    WHERE p.facet = 'position' ON CONFLICT DO NOTHING;
END $$;

-- For a run. `open` is the setting so far, and the result is what to change in it.
CREATE OR REPLACE FUNCTION gmonk.save_truncated(r gmonk.relation, open jsonb, stack text) RETURNS jsonb LANGUAGE plpgsql
@PIN_PATH@ AS $$
DECLARE
    c gmonk.schema_change;
    copying record;
BEGIN
    c.id := open ->> 'change';
    IF c.id IS NULL THEN
        c.id := nextval('gmonk.schema_change_id_seq');
        c.op := 'truncate';
        PERFORM gmonk.record_schema_change(c, NULL, coalesce((gmonk.running_statement('TRUNCATE', stack)).statement, current_query()));
    END IF;
    copying := gmonk.why_unsaved(CASE WHEN NOT r.excluded THEN ARRAY[r.relid::oid] END, coalesce((open ->> 'bytes')::bigint, 0));
    c.blocked := coalesce(copying.reason, gmonk.save(c.id, ARRAY[gmonk.at('pg_class', r.relid)], 'rows'), open ->> 'blocked');
    IF c.blocked IS NOT NULL AND copying.bytes > 0 THEN  -- only excluded tables may go unsaved, and only alone
        PERFORM gmonk.refuse_unsaved('TRUNCATE', c.blocked);
    END IF;
    UPDATE gmonk.schema_change SET blocked = c.blocked WHERE id = c.id AND blocked IS NULL AND c.blocked IS NOT NULL;
    PERFORM gmonk.save_positions(c.id, r.relid);
    RETURN jsonb_build_object('change', c.id, 'bytes', copying.bytes, 'blocked', c.blocked);
END $$;

-- The same outside any run, where nothing is refused. An empty table gets no copy, since test suites truncate many.
CREATE OR REPLACE FUNCTION gmonk.save_truncated_untagged(r gmonk.relation, open jsonb, stack text) RETURNS jsonb LANGUAGE plpgsql
@PIN_PATH@ SET lock_timeout = '100ms' AS $$
DECLARE
    c gmonk.schema_change;
    source text;
    bytes bigint;
BEGIN
    IF open IS NULL THEN
        source := gmonk.statement_source(stack);
        open := jsonb_build_object('change', nextval('gmonk.schema_change_id_seq'), 'untagged', true,
                                   'restarts', (octet_length(source) > 4000 OR source COLLATE "C" ILIKE '%restart%') IS NOT FALSE);
    END IF;
    c.id := open ->> 'change';
    BEGIN
        c.blocked := coalesce(open ->> 'blocked', gmonk.why_over_limit(0, NULL));
        IF c.blocked IS NULL AND gmonk.has_rows(r.relid) THEN
            SELECT coalesce(gmonk.why_withheld(r, NULL), w.reason), w.bytes INTO c.blocked, bytes
            FROM gmonk.why_unsaved(ARRAY[r.relid::oid], gmonk.bytes_saved()) w;
            IF c.blocked IS NULL THEN
                bytes := gmonk.with_compressed(bytes, ARRAY[gmonk.at('pg_class', r.relid)]);
                c.blocked := gmonk.why_over_limit(bytes, ARRAY[r.relid]);
            END IF;
            IF c.blocked IS NULL THEN
                PERFORM gmonk.save(c.id, ARRAY[gmonk.at('pg_class', r.relid)], 'rows'), gmonk.note_bytes_saved(bytes);
            END IF;
        END IF;
        IF c.blocked IS NULL AND (open -> 'restarts')::boolean THEN
            PERFORM gmonk.save_positions(c.id, r.relid);
        END IF;
    EXCEPTION WHEN OTHERS THEN
        c.blocked := gmonk.saving_failed(SQLERRM);
    END;
    RETURN open || jsonb_build_object('blocked', c.blocked);
END $$;

CREATE OR REPLACE FUNCTION gmonk.on_truncate(rel oid, claimed_id integer, stack text) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ @PIN_INPUT@ SET quote_all_identifiers = off SET jit = off AS $$
DECLARE
    r gmonk.relation := (SELECT x FROM gmonk.relation_by_oid(rel) x);
    untagged boolean := NOT gmonk.is_recorded();
    open jsonb := gmonk.get_signed('gmonk.truncating');
    is_first boolean := open IS NULL;
BEGIN
    IF r.id IS DISTINCT FROM claimed_id THEN  -- a trigger out of a dump of another table
        RETURN;
    END IF;
    open := CASE WHEN untagged THEN gmonk.save_truncated_untagged(r, open, stack) ELSE gmonk.save_truncated(r, open, stack) END
        || jsonb_build_object('removed', coalesce(open -> 'removed', '{}') || jsonb_build_object(r.id, gmonk.estimated_rows(rel)));
    PERFORM gmonk.set_signed('gmonk.truncating', open), gmonk.attribute();
    IF untagged AND is_first THEN
        PERFORM gmonk.post_untagged_change((open -> 'change')::bigint, 'truncate', '{}', true);
    END IF;
    PERFORM gmonk.post_unseen(r.id, '{"what": "truncate"}', (open -> 'change')::bigint, untagged);
END $$;

CREATE OR REPLACE FUNCTION gmonk.end_truncate() RETURNS void LANGUAGE plpgsql
@PIN_PATH@ @PIN_INPUT@ SET quote_all_identifiers = off SET jit = off SET lock_timeout = '100ms' AS $$
DECLARE
    open jsonb := gmonk.get_signed('gmonk.truncating');
    c gmonk.schema_change;
BEGIN
    IF open IS NULL THEN
        RETURN;
    END IF;
    PERFORM gmonk.set_signed('gmonk.truncating', NULL);
    SELECT open ->> 'change', 'truncate', open ->> 'blocked' INTO c.id, c.op, c.blocked;
    IF open ? 'untagged' THEN
        BEGIN
            c.objects := ARRAY(SELECT gmonk.table_name(id::integer) FROM jsonb_object_keys(open -> 'removed') id LIMIT 21);
            c.shown := 'TRUNCATE ' || array_to_string(c.objects[:20], ', ') || CASE WHEN c.objects[21] IS NULL THEN '' ELSE ', ...' END;
            PERFORM gmonk.store_untagged_change(c, open -> 'removed');
        EXCEPTION WHEN OTHERS THEN  -- an event whose schema change is missing is blocked
            RAISE WARNING 'gmonk could not record this TRUNCATE, so it cannot be undone: %', SQLERRM;
        END;
    END IF;
    PERFORM gmonk.post_removal(c.op, c.id, open -> 'removed');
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
