-- Staging: what a reversal will write to each table, before it is checked and written.
-- A user's table or column can have any name, so the composed SQL aliases every table and qualifies what is outside it.
-- An operator passes only positions and values. All SQL is composed here, so none of theirs runs with these rights.

-- kind is i, u or d; n for nothing to write; ? for a row that is not as the journal left it.
-- ref is the position of the change that it undoes, or negative for a row that the planner worked out.
-- There is one for each owner, so that no owner's code can reach another's rows.
CREATE OR REPLACE FUNCTION gmonk.stage(rel regclass) RETURNS regclass LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    RETURN gmonk.image_scratch('stage_' || gmonk.owner_of(rel),
                               'ref bigint, action bigint, relation integer, tid tid, kind "char", off boolean, ops text, image text');
END $$;

-- A table's columns, with SQL for each: `n` is its subscript in an image, and null if it is generated.
-- `fallback` is its value in a row whose image lacks it.
--   For the text column `note`, the second in the image: as_text is t.note::text COLLATE "C", and as_cell is gmonk.cell(that).
CREATE OR REPLACE FUNCTION gmonk.columns(relation integer)
RETURNS TABLE (n integer, attnum smallint, name text, declared text, is_key boolean, type text, base text,
               definition text, as_text text, as_cell text, fallback text, always boolean)
LANGUAGE plpgsql STABLE @PIN_PATH@ SET plan_cache_mode = force_generic_plan AS $$  -- planning is most of its cost
DECLARE
    -- Those that the table has had in every layout are in every image.
    original integer[] := ARRAY(SELECT c FROM gmonk.layout l, unnest(column_ids) c WHERE l.relation = columns.relation GROUP BY c
                                HAVING count(*) = (SELECT count(*) FROM gmonk.layout x WHERE x.relation = columns.relation));
BEGIN
    RETURN QUERY
    SELECT i, a.attnum, q, l.declared[i], i = ANY (l.key),
           format_type(a.atttypid, -1),  -- with no length: an explicit cast to one would truncate silently
           format_type(b.type, -1),
           concat_ws(' COLLATE ', q || ' ' || format_type(b.type, b.typmod), nullif(a.attcollation, 0)::regcollation),
           t, CASE WHEN l.declared[i] = 'hidden' THEN $e$@HIDDEN@$e$
                   WHEN b.name IN ('int2', 'int4', 'int8', 'numeric', 'uuid', 'bool', 'date', 'timestamp', 'timestamptz', 'jsonb')
                   THEN format($e$coalesce(%s, @NULL@)$e$, t) ELSE format('gmonk.cell(%s)', t) END,
           CASE WHEN a.attgenerated = '' AND l.column_ids[i] = ANY (original) THEN 'NULL' ELSE gmonk.given_sql(r, a) END,
           a.attidentity = 'a'
    FROM gmonk.relation r JOIN gmonk.layout l ON l.id = r.layout
    JOIN pg_attribute a ON a.attrelid = r.relid AND a.attnum > 0 AND NOT a.attisdropped,
    gmonk.base_type(a.atttypid, a.atttypmod) b, quote_ident(a.attname) q, array_position(l.names, a.attname::text) i,
    -- A cast to text is quicker than format(), but only for some types gives the same.
    LATERAL (SELECT format(CASE WHEN b.name IN ('int2', 'int4', 'int8', 'numeric', 'uuid', 'text', 'varchar')
                                THEN 't.%s::text COLLATE "C"'
                                ELSE 'CASE WHEN num_nonnulls(t.%1$s) = 1 THEN format(''%%s'', t.%1$s) COLLATE "C" END' END, q)) AS x (t)
    WHERE r.id = columns.relation ORDER BY a.attnum;
END $$;

-- A subquery for the row `t` whose key is in the cells `q.k`, with the given select list.
--   (SELECT t.ctid AS tid, <list> FROM ONLY public.t t WHERE t.id = gmonk.value(q.k[1])::integer AND ... FOR UPDATE)
CREATE OR REPLACE FUNCTION gmonk.row_at_key(r gmonk.relation, list text, lock boolean) RETURNS text LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
BEGIN
    RETURN (SELECT format('(SELECT t.ctid AS tid, %s FROM ONLY %s t WHERE %s %s)', list, r.relid,
                          string_agg(format('t.%s %s gmonk.value(q.k[%s])::%s%s', name, equals, c.n, base, collated), ' AND '),
                          CASE WHEN lock THEN format('AND %s FOR UPDATE', gmonk.before_each_row(r.relid)) ELSE 'OFFSET 0' END)
            FROM gmonk.columns(r.id) c JOIN gmonk.index_columns(gmonk.key_index(r.relid)) USING (attnum));
END $$;

-- Start on a table. Returns its layout and stage, or why its journal cannot be trusted.
CREATE OR REPLACE FUNCTION gmonk.open_stage(relation integer, lock boolean, one_of_many boolean) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    r gmonk.relation := (SELECT x FROM gmonk.relation x WHERE id = relation);
    live gmonk.layout;
    stage regclass;
BEGIN
    PERFORM gmonk.require_table_access(r.relid, lock) WHERE r.relid IS NOT NULL;
    IF NOT gmonk.is_user_table(r.relid) THEN
        RETURN '{"problem": "has been dropped"}';
    END IF;
    -- Nothing would recheck a deferrable unique value against a writer that has not committed yet.
    EXECUTE format('LOCK TABLE ONLY %s IN %s MODE', r.relid, CASE
        WHEN NOT lock THEN 'ACCESS SHARE'
        WHEN EXISTS (SELECT FROM pg_index WHERE indrelid = r.relid AND NOT indimmediate) THEN 'SHARE ROW EXCLUSIVE'
        ELSE 'ROW EXCLUSIVE' END);
    SELECT * INTO r FROM gmonk.relation x WHERE id = relation;
    IF NOT gmonk.is_captured(r) THEN
        RETURN jsonb_build_object('problem', format('is not covered any more: %s', coalesce(r.reason, 'its capture was switched off')));
    END IF;
    live := gmonk.describe(r);
    live.id := r.layout;
    IF NOT EXISTS (SELECT FROM gmonk.layout l WHERE id = r.layout AND (l.column_ids, l.names, l.type_oids, l.typmods, l.key)
                   = (live.column_ids, live.names, live.type_oids, live.typmods, live.key)) THEN
        RETURN '{"problem": "was altered in a way that gmonk did not see; run gmonk install"}';
    END IF;
    stage := gmonk.stage(r.relid);
    IF one_of_many AND NOT (SELECT relhasindex FROM pg_class WHERE oid = stage) THEN
        EXECUTE format('CREATE INDEX ON %s (relation)', stage);
    END IF;
    EXECUTE format('DELETE FROM %s WHERE relation = $1', stage) USING relation;
    RETURN jsonb_build_object('layout', live, 'stage', (SELECT relname FROM pg_class WHERE oid = stage),
                              'stamps', gmonk.stamps(live));
END $$;

-- What an undo writes to the columns that are set to be stamped; null for the others.
CREATE OR REPLACE FUNCTION gmonk.stamps(l gmonk.layout) RETURNS text[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT CASE WHEN declared = 'stamp' THEN CASE type
                 WHEN 'date' THEN now()::date::text
                 WHEN 'timestamp' THEN "timestamp"(now()::timestamp, typmod)::text
                 ELSE timestamptz(now(), typmod)::text END END
             FROM unnest(l.declared, l.types, l.typmods) u (declared, type, typmod));

-- Find the live rows that have the values of some images in the given columns, which are the key's unless `scan`.
-- `query` gives the images, and may use $1. Returns a table of each row's `tid` and `image`, with the one that was `wanted`.
CREATE OR REPLACE FUNCTION gmonk.find_live(relation integer, subscripts integer[], scan boolean, lock boolean, query text, argument text[])
RETURNS regclass LANGUAGE plpgsql @PIN_PATH@ SET work_mem = '64MB' AS $$
DECLARE
    r gmonk.relation := (SELECT x FROM gmonk.relation x WHERE id = relation);
    wanted regclass := gmonk.image_scratch('wanted', 'image text');
    live regclass := gmonk.image_scratch('live', 'tid tid, image text, wanted text');
    whole text;
    part text;
    locking text := CASE WHEN lock THEN format('AND %s FOR UPDATE OF t', gmonk.before_each_row(r.relid)) END;
BEGIN
    PERFORM gmonk.require_table_access(r.relid, lock);
    SELECT format($e$array_to_string(ARRAY[%s]::text[], @SEPARATOR@)$e$, string_agg(as_cell, ', ' ORDER BY n)),
           format($e$array_to_string(ARRAY[%s]::text[], @SEPARATOR@)$e$, string_agg(as_cell, ', ' ORDER BY n) FILTER (WHERE n = ANY (subscripts)))
    INTO whole, part FROM gmonk.columns(relation) WHERE n IS NOT NULL;
    EXECUTE format('DELETE FROM %s; DELETE FROM %s', wanted, live);
    EXECUTE format('INSERT INTO %s %s', wanted, query) USING argument;
    PERFORM gmonk.on_table(r.relid, CASE WHEN scan
        THEN format('INSERT INTO %s SELECT t.ctid, %s, %4$s FROM ONLY %3$s t WHERE (%4$s IN (SELECT image FROM %5$s)) IS TRUE %6$s',
                    live, whole, r.relid, part, wanted, locking)
        ELSE format('INSERT INTO %s SELECT t.*, q.image FROM (SELECT image, gmonk.cells(image) AS k FROM %s OFFSET 0) q, LATERAL %s t',
                    live, wanted, gmonk.row_at_key(r, whole, lock)) END, false, ARRAY[live, wanted]);
    RETURN live;
END $$;

CREATE OR REPLACE FUNCTION gmonk.look_up(relation integer, subscripts integer[], scan boolean, images text[], lock boolean)
RETURNS TABLE (tid text, image text) LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    RETURN QUERY EXECUTE format('SELECT tid::text, image FROM %s', gmonk.find_live(relation, subscripts, scan, lock, 'SELECT unnest($1)', images));
END $$;

-- Some of the staged writes, each with the row as it is now, for a dry run to show.
CREATE OR REPLACE FUNCTION gmonk.staged_writes(relation integer, most integer) RETURNS jsonb LANGUAGE plpgsql
SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    rel regclass := (SELECT relid FROM gmonk.relation x WHERE id = relation);
BEGIN
    RETURN gmonk.on_table(rel, format($e$
        SELECT coalesce(jsonb_agg(jsonb_build_array(image, (
                   SELECT array_to_string(ARRAY[%s]::text[], @SEPARATOR@) FROM ONLY %s t WHERE t.ctid = s.tid))), '[]')
        FROM unnest('{i,u,d}'::"char"[]) k (kind),
             LATERAL (SELECT * FROM %s WHERE relation = %s AND kind = k.kind AND NOT off LIMIT %s) s $e$,
        (SELECT string_agg(as_cell, ', ' ORDER BY n) FROM gmonk.columns(relation) WHERE n IS NOT NULL),
        rel, gmonk.stage(rel), relation, most), false, ARRAY[gmonk.stage(rel)]);
END $$;
