-- What `reverse-plan --sql` reads: the staged rows, and the pieces of SQL that gmonk/reversal/script/ puts together.
-- The script calls none of gmonk's functions, so that a reader sees all that it does.

-- Each staged write, with the row as it is now. Large values are filled in.
CREATE OR REPLACE FUNCTION gmonk.staged_images(relation integer) RETURNS TABLE (present text, staged text) LANGUAGE plpgsql
SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    rel regclass := (SELECT relid FROM gmonk.relation x WHERE id = relation);
    images regclass := gmonk.scratch('images', 'present text, staged text');
BEGIN
    EXECUTE format('TRUNCATE %s', images);
    PERFORM gmonk.on_table(rel, format($e$
        INSERT INTO %s SELECT (SELECT array_to_string(ARRAY[%s]::text[], @SEPARATOR@) FROM ONLY %s t WHERE t.ctid = s.tid), image
        FROM %s s WHERE relation = %s AND kind IN ('i', 'u', 'd') AND NOT off $e$,
        images, (SELECT string_agg(as_cell, ', ' ORDER BY n) FROM gmonk.columns(relation) WHERE n IS NOT NULL),
        rel, gmonk.stage(rel), relation), false, ARRAY[images, gmonk.stage(rel)]);
    RETURN QUERY EXECUTE format($e$
        SELECT present, CASE WHEN (strpos(staged, @LARGE@) > 0) IS NOT TRUE THEN staged ELSE array_to_string(ARRAY(
                   SELECT CASE WHEN ascii(cell) = 4 THEN gmonk.cell(gmonk.value(cell)) ELSE cell END
                   FROM unnest(string_to_array(staged, @SEPARATOR@)) cell), @SEPARATOR@) END
        FROM %s $e$, images);
END $$;

-- One end of a foreign key, as ScriptReference has it. For the child's end of orders (customer):
--   casts   ::integer AS customer
--   broken  num_nulls(customer) < 1 AND NOT EXISTS (SELECT FROM ONLY public.customers t WHERE <to_parent> FOR KEY SHARE OF t)
CREATE OR REPLACE FUNCTION gmonk.script_reference(r gmonk.relation, k pg_constraint, is_child boolean) RETURNS jsonb
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    names record := gmonk.key_columns(k);
    attnums smallint[] := CASE WHEN is_child THEN k.conkey ELSE k.confkey END;
    -- A key that leaves one partition may arrive in another.
    parent oid := CASE WHEN is_child THEN k.confrelid
                       ELSE coalesce((SELECT confrelid FROM pg_constraint WHERE oid = k.conparentid), k.confrelid) END;
    orphaned text := format('%s AND NOT EXISTS (SELECT FROM %s t WHERE %s%s)', names.needs_parent, gmonk.own_rows(parent),
                            names.to_parent, CASE WHEN is_child THEN ' FOR KEY SHARE OF t' END);
BEGIN
    RETURN (SELECT jsonb_build_object(
        'name', format('%I of %s', k.conname, k.conrelid::regclass), 'is_child', is_child,
        'subscripts', coalesce(array_agg(n - 1 ORDER BY n) FILTER (WHERE n IS NOT NULL), '{}'),
        'casts', CASE WHEN bool_and(n IS NOT NULL) THEN array_agg(format('::%s%s AS %s', base,
                     ' COLLATE ' || nullif(attcollation, 0)::regcollation, name) ORDER BY n) END,
        'broken', CASE WHEN is_child THEN orphaned ELSE format(
            'EXISTS (SELECT FROM %s t WHERE %s) AND NOT EXISTS (SELECT FROM %s t WHERE %s)',
            gmonk.own_rows(k.conrelid), names.to_child, gmonk.own_rows(parent), names.same_parent) END,
        'all_broken', format('%s f WHERE %s', gmonk.own_rows(k.conrelid), orphaned))
    FROM gmonk.columns(r.id) c JOIN pg_attribute a ON (a.attrelid, a.attnum) = (r.relid, c.attnum)
    WHERE c.attnum = ANY (gmonk.source_attnums(r.relid, attnums)));
END $$;

-- Whether a write to the table may call a function that does not come with PostgreSQL.
CREATE OR REPLACE FUNCTION gmonk.writing_runs_code(rel oid) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (
    SELECT FROM (
        SELECT 'pg_constraint'::regclass, oid FROM pg_constraint
        WHERE conrelid = rel OR contypid <> 0 AND EXISTS (  -- a domain can lie deep within an array or a composite type
            SELECT FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
            WHERE attrelid = rel AND typnamespace <> 'pg_catalog'::regnamespace AND typtype <> 'e')
        UNION ALL SELECT 'pg_class'::regclass, indexrelid FROM pg_index WHERE indrelid = rel
        UNION ALL SELECT 'pg_attrdef'::regclass, oid FROM pg_attrdef WHERE adrelid = rel
        UNION ALL SELECT 'pg_class'::regclass, unnest(rel || gmonk.ancestors(rel))) o (classid, objid)
    JOIN pg_depend USING (classid, objid) WHERE refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass));

-- The fields of TableFacts. Where there is a `path`, others' functions are on it, so what runs there is qualified.
CREATE OR REPLACE FUNCTION gmonk.script_facts(relation integer) RETURNS jsonb LANGUAGE plpgsql STABLE SECURITY DEFINER
@PIN_PATH@ AS $$
DECLARE
    r gmonk.relation := (SELECT x FROM gmonk.relation x WHERE id = relation);
    every_column smallint[] := gmonk.source_attnums(r.relid, NULL);
    unique_attnums smallint[] := ARRAY(SELECT unnest(gmonk.index_attnums(indexrelid)) FROM pg_index
                                       WHERE indrelid = r.relid AND (indisunique OR indisexclusion));
    switches record := gmonk.trigger_switches(r.relid, replica => true, capture_too => false);
    path text;
BEGIN
    PERFORM gmonk.require_table_access(r.relid, false);
    IF gmonk.writing_runs_code(r.relid) THEN
        path := concat_ws(', ', 'pg_catalog', (SELECT nullif(reset_val, '') FROM pg_settings WHERE name = 'search_path'),
                          (SELECT string_agg(quote_ident(s), ', ') FROM unnest(gmonk.operator_schemas_of(r.relid)) s), 'pg_temp');
    END IF;
    RETURN jsonb_build_object(
        'name', r.relid::text, 'path', path, 'disable', switches.disable, 'enable', switches.enable,
        'columns', ARRAY(
            SELECT jsonb_build_object(
                'name', name, 'type', type, 'fallback', fallback,
                'as_text', CASE WHEN as_text LIKE 't.%' THEN as_text ELSE format(
                    'CASE WHEN pg_catalog.num_nonnulls(t.%1$s) = 1 THEN pg_catalog.concat(t.%1$s) COLLATE "C" END', name) END,
                'is_identity', always, 'is_unique', c.attnum = ANY (unique_attnums),
                'key_equals', CASE WHEN path IS NULL AND equals = 'OPERATOR(pg_catalog.=)' THEN '=' ELSE equals END,
                'key_cast', concat('::', base, collated))
            FROM gmonk.columns(relation) c LEFT JOIN gmonk.index_columns(gmonk.key_index(r.relid)) i ON i.attnum = c.attnum AND is_key
            WHERE c.n IS NOT NULL ORDER BY c.n),
        'references', ARRAY(
            SELECT gmonk.script_reference(r, k, what = 'parents') FROM gmonk.checks_due(r.relid, 'iud', every_column, false)
            JOIN pg_constraint k ON k.oid = (rule).objid WHERE what IN ('parents', 'children') ORDER BY k.oid, what),
        'deferrable', ARRAY(
            SELECT jsonb_build_array(indexrelid::regclass::text, format(
                '%1$s f, %1$s o WHERE o.tid <> f.tid AND %2$s',
                format('(SELECT ctid AS tid, %s FROM ONLY %s WHERE %s)', keys, r.relid, predicate), equal))
            FROM pg_index, gmonk.index_comparison(indexrelid) WHERE indrelid = r.relid AND NOT indimmediate),
        'sequences', ARRAY(
            SELECT jsonb_build_object('name', seqrelid::regclass::text, 'subscript', n - 1, 'lowest', seqmin, 'highest', seqmax,
                                      'ascends', seqincrement > 0)
            FROM gmonk.id_sequences(r)));
END $$;
