-- Whether the staged rows would break a constraint. The write suspends foreign keys and deferrable constraints,
-- so this is all that enforces them; for the others it says which row is at fault, and lets a preview know.

CREATE OR REPLACE FUNCTION gmonk.violation_table() RETURNS regclass LANGUAGE sql
RETURN gmonk.scratch('violation', 'relation integer, ref bigint, attnums smallint[], is_key boolean, why text');

-- The given columns, and all the others if one of them is generated or the whole row.
CREATE OR REPLACE FUNCTION gmonk.source_attnums(rel oid, attnums smallint[]) RETURNS smallint[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped AND (
    attnum = ANY (attnums) OR attnums IS NULL OR 0 = ANY (attnums)
    OR EXISTS (SELECT FROM pg_attribute g WHERE g.attrelid = rel AND g.attnum = ANY (attnums) AND g.attgenerated <> '')));

CREATE OR REPLACE FUNCTION gmonk.index_attnums(index oid) RETURNS smallint[] LANGUAGE sql STABLE
RETURN (SELECT gmonk.source_attnums(indrelid, array_remove(indkey[0:indnkeyatts - 1], 0::smallint) || ARRAY(
            SELECT refobjsubid::smallint FROM pg_depend
            WHERE (classid, objid, refobjid) = ('pg_class'::regclass, index, indrelid) AND refobjsubid > 0))
        FROM pg_index WHERE indexrelid = index);

-- A condition on a row of gmonk.final: the undo inserts it, or writes one of these columns.
CREATE OR REPLACE FUNCTION gmonk.touches(relation integer, attnums smallint[]) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT '(' || concat_ws(' OR ', 'gmonk_ops IS NULL', string_agg(format($e$pg_catalog.substr(gmonk_ops, %s, 1) <> '.'$e$, n), ' OR ')) || ')'
        FROM gmonk.columns(relation) WHERE attnum = ANY (attnums) AND n IS NOT NULL);

CREATE OR REPLACE FUNCTION gmonk.typed_scratch(name text, relation integer) RETURNS regclass LANGUAGE sql
RETURN gmonk.scratch(name || '_' || relation, (
    SELECT concat_ws(', ', 'gmonk_ref bigint, gmonk_ops text', string_agg(definition, ', ')) FROM gmonk.columns(relation)));

-- The inserted and updated rows as they would be, typed. A row whose values no longer fit is a violation instead.
CREATE OR REPLACE FUNCTION gmonk.final(r gmonk.relation) RETURNS regclass LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    final regclass := gmonk.scratch('final_' || r.id);
    fill text;
BEGIN
    IF final IS NOT NULL THEN
        RETURN final;
    END IF;
    final := gmonk.typed_scratch('final', r.id);
    SELECT format($e$INSERT INTO %s SELECT gmonk_ref, gmonk_ops, %s FROM (
                         SELECT s.ref AS gmonk_ref, CASE WHEN s.kind = 'u' THEN s.ops END AS gmonk_ops, %s
                         FROM @rows@ s LEFT JOIN LATERAL (SELECT * FROM ONLY %s t WHERE ctid = s.tid OFFSET 0) t ON true) t$e$,
                  final, string_agg(CASE WHEN n IS NULL THEN fallback ELSE name END, ', '),
                  string_agg(gmonk.staged_value(n, type, format($e$CASE WHEN s.kind = 'u' THEN t.%s ELSE (%s)::%s END$e$, name, fallback, type))
                             || ' AS ' || name, ', ') FILTER (WHERE n IS NOT NULL), r.relid)
    INTO fill FROM gmonk.columns(r.id);
    BEGIN
        PERFORM gmonk.on_table(r.relid, replace(fill, '@rows@', gmonk.staged(r, 'iu')), true, ARRAY[final, gmonk.stage(r.relid)]);
    EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
        EXECUTE format('GRANT INSERT ON %s TO %s', final, (SELECT relowner::regrole FROM pg_class WHERE oid = r.relid));
        PERFORM gmonk.on_table(r.relid, 'DO ' || quote_literal(format($e$
            #variable_conflict use_column
            DECLARE gmonk_row record;
            BEGIN
                FOR gmonk_row IN SELECT * FROM %s s LOOP
                    BEGIN
                        %s;
                    EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
                        INSERT INTO %s VALUES (%s, gmonk_row.ref, NULL, false, 'a value would not fit its column: ' || SQLERRM);
                    END;
                END LOOP;
            END $e$, gmonk.staged(r, 'iu'),
            replace(fill, '@rows@', '(SELECT gmonk_row.ref, gmonk_row.tid, gmonk_row.kind, gmonk_row.ops, gmonk_row.c)'),
            gmonk.violation_table(), r.id)), true, ARRAY[gmonk.violation_table(), final, gmonk.stage(r.relid)]);
    END;
    EXECUTE format('ANALYZE %s (gmonk_ref)', final);
    RETURN final;
END $$;

-- Record as violations the refs that a query gives, each with its reason.
CREATE OR REPLACE FUNCTION gmonk.flag(relation integer, attnums smallint[], is_key boolean, reads regclass, query text,
                                      evaluates boolean, scratch regclass[]) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    SELECT gmonk.on_table(reads, format('INSERT INTO %s SELECT %s, ref, %L, %L, why FROM (%s) v (ref, why)',
                                        gmonk.violation_table(), relation, attnums, is_key, query),
                          evaluates, gmonk.violation_table() || scratch);
END;

CREATE OR REPLACE FUNCTION gmonk.check_rows(r gmonk.relation) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    final regclass := gmonk.final(r);
    rule record;
BEGIN
    FOR rule IN
        SELECT format('it would break the check %I', conname) AS why, pg_get_expr(conbin, conrelid) AS holds, conkey AS attnums
        FROM pg_constraint c WHERE conrelid = r.relid AND contype = 'c' AND to_jsonb(c) ->> 'conenforced' IS DISTINCT FROM 'false'
        UNION ALL
        SELECT 'the column may not be null', format('pg_catalog.num_nulls(%I) = 0', attname), ARRAY[attnum]
        FROM pg_attribute WHERE attrelid = r.relid AND attnum > 0 AND attnotnull AND NOT attisdropped
        UNION ALL
        SELECT 'it would not belong in this partition', bound, NULL FROM pg_get_partition_constraintdef(r.relid) bound
        WHERE bound IS NOT NULL
    LOOP
        PERFORM gmonk.flag(r.id, gmonk.source_attnums(r.relid, rule.attnums), false, r.relid,
                           format('SELECT gmonk_ref, %L FROM %s %I WHERE NOT (%s)', rule.why, final,
                                  (SELECT relname FROM pg_class WHERE oid = r.relid), rule.holds), true, ARRAY[final]);
    END LOOP;
END $$;

-- A condition on the live row `t` of a table or its partitions: the undo leaves it alone.
CREATE OR REPLACE FUNCTION gmonk.unstaged(tables gmonk.relation[]) RETURNS text LANGUAGE sql
RETURN (SELECT coalesce(string_agg(format(
    $e$(t.tableoid = %L::oid AND t.ctid IN (SELECT tid FROM %s WHERE relation = %s AND kind IN ('u', 'd') AND NOT off)) IS NOT TRUE$e$,
    relid::oid, gmonk.stage(relid), id), ' AND '), 'true') FROM unnest(tables));

CREATE OR REPLACE FUNCTION gmonk.check_unique(r gmonk.relation, index oid) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    i pg_index := (SELECT x FROM pg_index x WHERE indexrelid = index);
    final regclass := gmonk.final(r);
    attnums smallint[] := gmonk.index_attnums(index);
    keys text;
    equal text;
BEGIN
    SELECT string_agg(format('(%s)%s AS k%s', pg_get_indexdef(index, n, false), collated, n), ', '),
           string_agg(format(CASE WHEN to_jsonb(i) ->> 'indnullsnotdistinct' = 'true'
                                  THEN '(o.k%1$s %2$s f.k%1$s OR o.k%1$s IS NULL AND f.k%1$s IS NULL)'
                                  ELSE 'o.k%1$s %2$s f.k%1$s' END, n, equals), ' AND ')
    INTO keys, equal FROM gmonk.index_columns(index);
    PERFORM gmonk.flag(r.id, attnums, index = gmonk.key_index(r.relid), r.relid, format($e$
        WITH f AS MATERIALIZED (SELECT gmonk_ref, gmonk_ops, %1$s FROM %2$s WHERE %3$s)
        SELECT gmonk_ref, %4$L FROM f WHERE %5$s
           AND EXISTS (SELECT FROM (SELECT %1$s FROM ONLY %6$s t WHERE (%3$s) AND %7$s) o WHERE %8$s)
        UNION ALL
        SELECT gmonk_ref, %4$L FROM f WHERE %5$s AND EXISTS (SELECT FROM f o WHERE o.gmonk_ref <> f.gmonk_ref AND %8$s) $e$,
        keys, final, coalesce(pg_get_expr(i.indpred, i.indrelid), 'true'),
        format('another row now holds that value under %s', index::regclass), gmonk.touches(r.id, attnums),
        r.relid, gmonk.unstaged(ARRAY[r]), equal), false, ARRAY[final, gmonk.stage(r.relid)]);
END $$;
