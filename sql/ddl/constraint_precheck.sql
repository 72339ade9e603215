-- Checking in a preview that the rows written since will fit the constraints that an undo brings back.
--
-- The undo itself lets the server find that out,
-- which a preview cannot. Values are compared as text, and only where that is certain.

CREATE OR REPLACE FUNCTION gmonk.column_ids(rel oid, attnums smallint[]) RETURNS jsonb LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN (SELECT jsonb_agg(gmonk.column_id(r, attnum) ORDER BY n)
            FROM gmonk.relation_by_oid(rel) r, unnest(attnums) WITH ORDINALITY u (attnum, n));
END $$;

-- What a constraint or index asks of its `relation`: a `check`, or of some `columns` that they be `unique`, or be
-- found in the `key` of a `parent`. It is `unvalidated` if NOT VALID, and `loose` if equal values can differ as text.
-- An index's expressions make a `check` that passes unless they raise. If it is unique, its `entries` must differ `where` it applies.
CREATE OR REPLACE FUNCTION gmonk.constraint_rule(a gmonk.address) RETURNS jsonb LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    k pg_constraint := (SELECT x FROM pg_constraint x WHERE tableoid = a.classid AND oid = a.objid);
    i pg_index := (SELECT x FROM pg_index x
                   WHERE indexrelid = CASE WHEN k.oid IS NULL THEN a.objid WHEN k.contype <> 'f' THEN k.conindid END);
    rel regclass := coalesce(k.conrelid, i.indrelid);
    computes boolean := i.indexprs IS NOT NULL OR i.indpred IS NOT NULL;
BEGIN
    RETURN (SELECT jsonb_build_object('relation', id) || CASE
        WHEN to_jsonb(k) ->> 'conenforced' = 'false' THEN '{}'
        WHEN k.contype = 'c' THEN jsonb_build_object('check', pg_get_expr(k.conbin, rel), 'unvalidated', NOT k.convalidated,
                                                     'path', gmonk.operator_schemas(k.conbin::text))
        WHEN computes THEN (
            SELECT jsonb_build_object(
                'check', format('CASE WHEN %s THEN num_nulls(%s) >= 0 END', applies, string_agg(entry, ', ')),
                'entries', CASE WHEN i.indisunique THEN string_agg(format('(%s)::text', entry), ', ') END, 'where', applies,
                'path', gmonk.operator_schemas(concat(i.indexprs, i.indpred)))
            FROM generate_series(1, i.indnkeyatts) n, pg_get_indexdef(i.indexrelid, n, false) entry,
                 coalesce(pg_get_expr(i.indpred, rel), 'true') applies GROUP BY applies)
        WHEN i.indisunique AND NOT i.indisexclusion
        THEN jsonb_build_object('unique', true, 'columns', gmonk.column_ids(rel, i.indkey[0:i.indnkeyatts - 1]))
        WHEN k.contype = 'f' THEN jsonb_build_object(
            'columns', gmonk.column_ids(rel, k.conkey), 'key', gmonk.column_ids(k.confrelid, k.confkey),
            'parent', (SELECT p.id FROM gmonk.relation_by_oid(k.confrelid) p),
            'unvalidated', NOT k.convalidated, 'loose', EXISTS (
                SELECT FROM pg_attribute
                WHERE (attrelid = rel AND attnum = ANY (k.conkey) OR attrelid = k.confrelid AND attnum = ANY (k.confkey))
                  AND (atttypid <> ALL ('{int2,int4,int8,uuid,text,varchar}'::regtype[]) OR attcollation >= 16384)))
        ELSE '{}' END
        FROM gmonk.relation_by_oid(rel) WHERE k.oid IS NOT NULL OR i.indisunique OR computes);
END $$;

-- Whether a row of the table or of a partition passes the test.
CREATE OR REPLACE FUNCTION gmonk.any_row(rel regclass, test text, evaluates boolean DEFAULT false) RETURNS boolean
LANGUAGE plpgsql @PIN_PATH@ SET row_security = off SET constraint_exclusion = off AS $$
DECLARE
    found_one boolean;
BEGIN
    EXECUTE (SELECT format('SELECT EXISTS (%s)', string_agg(
                 format('SELECT FROM %s r', gmonk.rows_sql(t, 'NULL::text[]', test, evaluates)), ' UNION ALL '))
             FROM unnest(gmonk.descendants(ARRAY[rel::oid])) t) INTO found_one;
    RETURN found_one;
END $$;

-- Why a column that was only widened cannot go back to the type in `p`: a value would be rounded, cut or too large.
CREATE OR REPLACE FUNCTION gmonk.why_too_wide(p gmonk.part) RETURNS text LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    a gmonk.address := gmonk.address_of(p.id);
    live pg_attribute := (SELECT x FROM pg_attribute x WHERE attrelid = a.objid AND attnum = a.objsubid);
    old oid := split_part(p.state, ' ', 1);
    type text := format_type(old, split_part(p.state, ' ', 2)::integer);
    reason text := format('%s has since been given a value that %s cannot hold', p.label, type);
BEGIN
    RETURN CASE WHEN greatest(old, live.atttypid) >= 16384
                  OR (old, split_part(p.state, ' ', 2)::integer) = (live.atttypid, live.atttypmod) THEN NULL
                WHEN gmonk.any_row(a.objid, format('t.%1$I::%2$s <> t.%1$I', live.attname, type)) THEN reason END;
EXCEPTION WHEN numeric_value_out_of_range THEN
    RETURN reason;
END $$;

-- SQL for these columns of all the rows that a table will hold once `c` is undone. Null if that is not known.
--   SELECT * FROM (SELECT ARRAY[t.id::text] FROM ONLY public.t t) r UNION ALL SELECT ARRAY[cells[1]] FROM gmonk.saved_row WHERE copy = 7
CREATE OR REPLACE FUNCTION gmonk.future_sql(c gmonk.schema_change, relation integer, columns jsonb) RETURNS text
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    ids integer[] := ARRAY(SELECT jsonb_array_elements(columns)::integer);
    rel regclass := (SELECT r.relid FROM gmonk.relation r WHERE r.id = relation);
    saved gmonk.saved_copy := (SELECT s FROM gmonk.saved_copy s WHERE change = c.id AND s.relation = future_sql.relation
                               ORDER BY s.columns @> ids DESC LIMIT 1);
    kept text;
    stays text := 'true';
BEGIN
    IF saved.kind IN ('table', 'rows') AND ids <@ saved.columns THEN
        kept := format('SELECT ARRAY[%s] FROM gmonk.saved_row WHERE copy = %s',
                       (SELECT string_agg(format('cells[%s]', array_position(saved.columns, id)), ', ') FROM unnest(ids) id),
                       saved.id);
        IF saved.keyed THEN
            stays := format('NOT EXISTS (SELECT FROM gmonk.saved_row s WHERE s.copy = %s AND s.cells[:%s] = %s)', saved.id,
                            saved.matched, gmonk.cells_sql(relation, saved.columns[:saved.matched]));
        END IF;
    END IF;
    RETURN CASE
        WHEN rel IS NULL THEN kept
        WHEN saved.kind = 'rows' AND kept IS NULL OR saved.kind = 'cells' AND ids && saved.columns[saved.matched + 1:]
          OR NOT ids <@ ARRAY(SELECT id FROM gmonk.live_columns(relation)) OR (SELECT relkind FROM pg_class WHERE oid = rel) = 'p'
        THEN NULL
        ELSE concat(format('SELECT * FROM %s r', gmonk.rows_sql(rel, gmonk.cells_sql(relation, ids), stays)),
                    ' UNION ALL ' || kept) END;
END $$;

CREATE OR REPLACE FUNCTION gmonk.row_in_words(relation integer, cells text[]) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT CASE WHEN gmonk.hides_values(r) THEN 'a row of ' || gmonk.table_name(id)
                    ELSE format('%s (%s)', gmonk.table_name(id), left(array_to_string(cells, ', '), 200)) END
        FROM gmonk.relation r WHERE id = row_in_words.relation);

CREATE OR REPLACE FUNCTION gmonk.why_broken(c gmonk.schema_change, rule jsonb) RETURNS text LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    relation integer := rule ->> 'relation';
    rel regclass := (SELECT r.relid FROM gmonk.relation r WHERE r.id = relation);
    own text := 'SELECT k FROM (' || gmonk.future_values(c, relation, rule -> 'columns')
                || ') r (k) WHERE array_position(k, NULL) IS NULL';
    other text := gmonk.future_sql(c, (rule ->> 'parent')::integer, rule -> 'key');
    value text[];
BEGIN
    IF rule @> '{"unvalidated": true}' OR rule @> '{"loose": true}' OR rule ->> 'path' IS NOT NULL THEN
        RETURN NULL;
    ELSIF rule ? 'check' THEN
        IF rel IS NULL THEN
            RETURN NULL;
        ELSIF gmonk.any_row(rel, format('NOT (%s)', rule ->> 'check'), evaluates => true) THEN
            RETURN format('a row of %s fails it', rel);
        ELSIF rule ->> 'entries' IS NOT NULL THEN
            EXECUTE format('SELECT k FROM %s r (k) WHERE array_position(k, NULL) IS NULL GROUP BY k HAVING count(*) > 1 LIMIT 1',
                           gmonk.rows_sql(rel, format('ARRAY[%s]', rule ->> 'entries'), rule ->> 'where', true)) INTO value;
        END IF;
        RETURN CASE WHEN value IS NOT NULL THEN gmonk.row_in_words(relation, value) END || ' would be there twice';
    ELSIF own IS NULL OR NOT rule ? 'unique' AND other IS NULL THEN
        RETURN NULL;
    END IF;
    EXECUTE own || CASE WHEN rule ? 'unique' THEN ' GROUP BY k HAVING count(*) > 1' ELSE format(' EXCEPT (%s)', other) END
                || ' LIMIT 1' INTO value;
    RETURN CASE WHEN value IS NOT NULL THEN gmonk.row_in_words(relation, value) END || ' would ' || CASE
        WHEN rule ? 'unique' THEN 'be there twice'
        ELSE format('refer to a row that %s does not have', gmonk.table_name((rule ->> 'parent')::integer)) END;
EXCEPTION WHEN syntax_error_or_access_rule_violation THEN  -- its columns are not there yet
    RETURN NULL;
          WHEN data_exception OR raise_exception OR integrity_constraint_violation THEN  -- its message may quote a value
    RETURN format('a row of %s makes it raise error %s', rel, SQLSTATE);
END $$;

CREATE OR REPLACE FUNCTION gmonk.why_preview_cannot_tell(what text) RETURNS text LANGUAGE sql STABLE
RETURN format('a preview cannot tell whether the rows written since fit %s, as row security hides them from it. '
              'A preview can after: ALTER ROLE %I BYPASSRLS', what, current_user);

-- These tables and those that they inherit from.
CREATE OR REPLACE FUNCTION gmonk.with_ancestors(relations integer[]) RETURNS integer[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT DISTINCT unnest(r.id || l.ancestors) FROM gmonk.relation r LEFT JOIN gmonk.layout l ON l.id = r.layout
             WHERE r.id = ANY (relations));

-- A condition on the row `t`: the journal's key for it is one of these.
CREATE OR REPLACE FUNCTION gmonk.has_key_sql(relation integer, keys text[]) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT format($e$gmonk.short_key(array_to_string(ARRAY[%s], @SEPARATOR@)) = ANY (%L)$e$, coalesce(
            string_agg(as_cell, ', ' ORDER BY n) FILTER (WHERE is_key), string_agg(as_cell, ', ' ORDER BY n)), keys)
        FROM gmonk.columns(relation) WHERE n IS NOT NULL);

-- A check, limited to the rows that the reversal will not have written by then. Null if those cannot be listed cheaply.
CREATE OR REPLACE FUNCTION gmonk.check_on_other_rows(rule jsonb, since bigint, undone int8multirange) RETURNS jsonb
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    most CONSTANT integer := 10000;
    r gmonk.relation := (SELECT x FROM gmonk.relation x WHERE id = (rule ->> 'relation')::integer);
    family integer[] := gmonk.parent_relations(r.relid);
    keys text[] := ARRAY(
        SELECT coalesce(moved, key) FROM unnest(undone) span, gmonk.change
        WHERE pos >= greatest(lower(span), since) AND pos < upper(span) AND relation + 0 = ANY (family) LIMIT most);
BEGIN
    RETURN CASE WHEN cardinality(keys) < most AND r.relid IS NOT NULL THEN rule - 'entries' || jsonb_build_object(
        'check', format('CASE WHEN NOT %s THEN %s END', gmonk.has_key_sql(r.id, keys), rule ->> 'check')) END;
END $$;

-- The tables whose live rows, in a preview, are not those that the undo will find.
CREATE OR REPLACE FUNCTION gmonk.unsettled_tables(since bigint, undone int8multirange, assumed bigint[]) RETURNS integer[]
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN gmonk.with_ancestors(ARRAY(
        SELECT relation FROM gmonk.saved_copy WHERE change = ANY (assumed)
        UNION SELECT unnest(relations) FROM gmonk.action WHERE last_pos > since AND unsettled_tables.undone @> id AND EXISTS (
            SELECT FROM gmonk.change WHERE pos BETWEEN greatest(id, since) AND last_pos)));
END $$;

-- The tables that have been written since the change. Once it is split, its own count too: they lack some of their rows.
CREATE OR REPLACE FUNCTION gmonk.written_tables(c gmonk.schema_change, since bigint) RETURNS integer[] LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
BEGIN
    RETURN gmonk.with_ancestors(ARRAY(SELECT id FROM gmonk.relation r WHERE (
        gmonk.is_written_after(r.id, since)
        OR EXISTS (SELECT FROM gmonk.event
                   WHERE kind = 'unseen' AND relation = r.id AND pos > since AND ref IS DISTINCT FROM c.id))
        UNION SELECT relation FROM gmonk.saved_copy WHERE change = ANY (c.id || gmonk.standing_pieces(c)) AND gmonk.is_split(c.id)));
END $$;

-- Only where others have written since, and the live rows are otherwise those that the undo will find.
CREATE OR REPLACE FUNCTION gmonk.precheck_constraints(c gmonk.schema_change, since bigint, undone int8multirange, assumed bigint[])
RETURNS TABLE (reason text, level text, object text) LANGUAGE plpgsql
@PIN_PATH@ SET row_security = off SET constraint_exclusion = off @PIN_OUTPUT@ AS $$
DECLARE
    refilled integer[] := gmonk.with_ancestors(ARRAY(SELECT relation FROM gmonk.saved_copy WHERE change = ANY (assumed)));
    unsettled integer[] := gmonk.unsettled_tables(since, undone, assumed);
    written integer[] := gmonk.written_tables(c, since);
    p gmonk.part;
    concerned integer[];
BEGIN
    FOR p IN
        SELECT (before).* FROM gmonk.schema_part
        WHERE change = c.id AND ((before).rule IS NOT NULL OR facet IN ('not null', 'type') AND (before).kind = 'column')
    LOOP
        concerned := ARRAY[p.relation, (p.rule ->> 'relation')::integer, (p.rule ->> 'parent')::integer];
        CONTINUE WHEN NOT concerned && written OR concerned && refilled;
        IF concerned && unsettled THEN
            p.rule := CASE WHEN p.rule ? 'check' THEN gmonk.check_on_other_rows(p.rule, since, undone) END;
            CONTINUE WHEN p.rule IS NULL;
        END IF;
        reason := CASE
            WHEN (p.facet = '' OR gmonk.is_live(p.id)) AND EXISTS (
                SELECT FROM gmonk.relation WHERE row_security_active(relid)
                AND id IN (p.relation, (p.rule ->> 'relation')::integer, (p.rule ->> 'parent')::integer))
            THEN gmonk.why_preview_cannot_tell(p.label)
            WHEN p.facet = '' THEN format('%s would not hold: ', p.label) || gmonk.why_broken(c, p.rule)
            WHEN NOT gmonk.is_live(p.id) THEN CASE WHEN p.facet = 'not null' AND gmonk.is_live(p.parent) AND NOT EXISTS (
                    SELECT FROM gmonk.schema_part WHERE change = c.id AND id = p.id AND facet IN ('default', 'generation'))
                THEN format('%s is required and has no default: ', p.label) || (
                    SELECT gmonk.write_in_words(x) FROM gmonk.standing_rows(p.relation, since, undone) x
                    WHERE kind = 'i' LIMIT 1) END
            WHEN EXISTS (SELECT FROM gmonk.saved_copy WHERE change = c.id AND relation = p.relation
                         AND p.column_id = ANY (columns[matched + 1:])) THEN NULL
            WHEN p.facet = 'type' THEN gmonk.why_too_wide(p)
            WHEN gmonk.any_row((gmonk.address_of(p.id)).objid,
                               format('num_nulls(t.%I) = 1', (gmonk.identify(gmonk.address_of(p.id))).name))
            THEN format('%s has since been given null values', p.label) END;
        RETURN QUERY SELECT reason, CASE p.facet WHEN 'type' THEN 'object' ELSE 'constraint' END, p.id WHERE reason IS NOT NULL;
    END LOOP;
    RETURN QUERY
    SELECT CASE WHEN id IS NULL THEN why ELSE format('a row of %s cannot %s: %s', gmonk.table_name(relation),
                                                     CASE id WHEN 0 THEN 'be removed again' ELSE 'come back' END, why) END, 'row', NULL
    FROM gmonk.truncated_row_violations(c, assumed, written, unsettled, '{}') WHERE gmonk.reversing() IS NULL LIMIT 1;
END $$;
