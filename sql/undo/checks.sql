-- Whether the staged rows would break a constraint. The write suspends foreign keys and deferrable constraints,
-- so this is all that enforces them; for the others it says which row is at fault, and lets a preview know.

-- `raised` says that the row made a cast, an expression or an index raise an error.
CREATE OR REPLACE FUNCTION gmonk.violation_table() RETURNS regclass LANGUAGE sql
RETURN gmonk.scratch('violation', 'relation integer, ref bigint, attnums smallint[], is_key boolean, why text,
                                   raised boolean DEFAULT false');

-- A condition on a row of gmonk.final: the undo inserts it, or writes one of these columns.
--   (gmonk_ops IS NULL OR substr(gmonk_ops, 2, 1) <> '.')
CREATE OR REPLACE FUNCTION gmonk.touches(relation integer, attnums smallint[]) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT '(' || concat_ws(' OR ', 'gmonk_ops IS NULL', string_agg(format($e$pg_catalog.substr(gmonk_ops, %s, 1) <> '.'$e$, n), ' OR ')) || ')'
        FROM gmonk.columns(relation) WHERE attnum = ANY (attnums) AND n IS NOT NULL);

CREATE OR REPLACE FUNCTION gmonk.typed_scratch(name text, relation integer) RETURNS regclass LANGUAGE sql
RETURN gmonk.scratch(name || '_' || relation, (
    SELECT concat_ws(', ', 'gmonk_ref bigint, gmonk_ops text', string_agg(definition, ', ')) FROM gmonk.columns(relation)));

-- Run a statement, as the table's owner, on all the `rows`, which it calls @rows@. If it raises, run it on each row
-- alone, and record those that raise as violations. Returns whether it passed. The rows' first column is their ref.
CREATE OR REPLACE FUNCTION gmonk.try_rows(r gmonk.relation, attnums smallint[], why text, statement text, rows text,
                                          scratch regclass[]) RETURNS boolean LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    -- A user's function can raise any code. These are about the server or other sessions, and not about a row.
    unrelated CONSTANT text := '^(08|40|53|55P03|57|58|XX00[12])';
    owner regrole := gmonk.owner_of(r.relid);
    fields text[];
BEGIN
    PERFORM gmonk.on_table(r.relid, replace(statement, '@rows@', rows), true, scratch);
    RETURN true;
EXCEPTION WHEN OTHERS OR assert_failure THEN
    IF SQLSTATE ~ unrelated THEN
        RAISE;
    END IF;
    EXECUTE format($e$SELECT ARRAY(SELECT 'gmonk_row.' || quote_ident(json_object_keys(row_to_json(blank.*))))
                      FROM (SELECT s.* FROM (SELECT) one LEFT JOIN %s s ON false) blank $e$, rows) INTO fields;
    EXECUTE format('GRANT INSERT ON %s TO %s', gmonk.violation_table(), owner);
    PERFORM gmonk.on_table(r.relid, 'DO ' || quote_literal(format($e$
        #variable_conflict use_column
        DECLARE gmonk_row record;
        BEGIN
            FOR gmonk_row IN SELECT * FROM %s s LOOP
                BEGIN
                    %s;
                EXCEPTION WHEN OTHERS OR assert_failure THEN
                    IF SQLSTATE OPERATOR(pg_catalog.~) %L THEN
                        RAISE;
                    END IF;
                    INSERT INTO %s VALUES (%s, %s, %L, false, pg_catalog.concat(%L, ': ', %s), true);
                END;
            END LOOP;
        END $e$, rows, replace(statement, '@rows@', format('(SELECT %s)', array_to_string(fields, ', '))), unrelated,
        gmonk.violation_table(), r.id, fields[1], attnums, why,
        -- The message may quote the value of an excluded column.
        CASE WHEN gmonk.has_hidden(r.id) THEN '''error '', SQLSTATE' ELSE 'SQLERRM' END)), true, scratch || gmonk.violation_table());
    RETURN false;
END $$;

-- The inserted and updated rows as they would be, typed. A row whose values no longer fit is a violation instead.
CREATE OR REPLACE FUNCTION gmonk.final(r gmonk.relation) RETURNS regclass LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    final regclass := gmonk.scratch('final_' || r.id);
    uncompressed text;
    fill text;
BEGIN
    IF final IS NOT NULL THEN
        RETURN final;
    END IF;
    final := gmonk.typed_scratch('final', r.id);
    -- A value that is compressed here would stay so in an index entry, and be smaller than the table would make it.
    SELECT string_agg(format('ALTER %I SET STORAGE EXTERNAL', attname), ', ') INTO uncompressed
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = r.relid AND attnum > 0 AND typstorage <> 'p'
    AND (attstorage IN ('p', 'e') OR attcompression <> '');
    IF uncompressed IS NOT NULL THEN
        EXECUTE format('ALTER TABLE %s %s', final, uncompressed);
    END IF;
    SELECT format($e$INSERT INTO %s SELECT gmonk_ref, gmonk_ops, %s FROM (
                         SELECT s.ref AS gmonk_ref, CASE WHEN s.kind = 'u' THEN s.ops END AS gmonk_ops,
                                %L::pg_catalog.oid AS tableoid, %s
                         FROM @rows@ s LEFT JOIN LATERAL (SELECT * FROM ONLY %s t WHERE ctid = s.tid OFFSET 0) t ON true) t$e$,
                  final,
                  -- A generated value is cast only to test its domain, since the cast would cut one that is too long.
                  string_agg(CASE WHEN n IS NOT NULL THEN name WHEN type = base THEN fallback ELSE format(
                      'CASE WHEN pg_catalog.num_nulls((%1$s)::%2$s) OPERATOR(pg_catalog.=) 0 THEN %1$s END', fallback, type) END, ', '),
                  r.relid::oid,
                  string_agg(gmonk.staged_value(n, type, format($e$CASE WHEN s.kind = 'u' THEN t.%s ELSE (%s)::%s END$e$, name, fallback, type))
                             || ' AS ' || name, ', ') FILTER (WHERE n IS NOT NULL), r.relid)
    INTO fill FROM gmonk.columns(r.id);
    PERFORM gmonk.try_rows(r, NULL, 'a value would not fit its column', fill, gmonk.staged(r, 'iu'), ARRAY[final, gmonk.stage(r.relid)]);
    EXECUTE format('ANALYZE %s (gmonk_ref)', final);
    RETURN final;
END $$;

-- A subquery that evaluates a select list of the table's own expressions on the row `gmonk_final` of gmonk.final.
-- They may name the table, its whole row and its oid.
--   (SELECT <list> FROM (SELECT gmonk_final.id, gmonk_final.n) t, (SELECT '16402'::oid) gmonk_table (tableoid) WHERE <condition>)
CREATE OR REPLACE FUNCTION gmonk.on_final_row(r gmonk.relation, list text, condition text) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT format('(SELECT %s FROM (SELECT %s) %I, (SELECT %L::pg_catalog.oid) gmonk_table (tableoid) WHERE %s)',
                      list, string_agg('gmonk_final.' || name, ', '), (SELECT relname FROM pg_class WHERE oid = (r).relid),
                      (r).relid::oid, condition)
        FROM gmonk.columns((r).id));

-- Record as violations the refs that a query gives, each with its reason.
CREATE OR REPLACE FUNCTION gmonk.record_violations(relation integer, attnums smallint[], is_key boolean, reads regclass, query text,
                                      evaluates boolean, scratch regclass[]) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    SELECT gmonk.on_table(reads, format('INSERT INTO %s SELECT %s, ref, %L, %L, why FROM (%s) v (ref, why)',
                                        gmonk.violation_table(), relation, attnums, is_key, query),
                          evaluates, gmonk.violation_table() || scratch);
END;

CREATE OR REPLACE FUNCTION gmonk.check_rows(r gmonk.relation, waived gmonk.address[]) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ AS $$
DECLARE
    final regclass := gmonk.final(r);
    rule record;
BEGIN
    FOR rule IN
        SELECT why, holds, gmonk.source_attnums(r.relid, attnums) AS attnums FROM (
            SELECT format('it would break the check %I', conname), pg_get_expr(conbin, conrelid), conkey
            FROM pg_constraint c WHERE conrelid = r.relid AND contype = 'c' AND to_jsonb(c) ->> 'conenforced' IS DISTINCT FROM 'false'
              AND gmonk.at('pg_constraint', c.oid) <> ALL (waived)
            UNION ALL
            SELECT 'the column may not be null', format('pg_catalog.num_nulls(%I) = 0', attname), ARRAY[attnum]
            FROM pg_attribute WHERE attrelid = r.relid AND attnum > 0 AND attnotnull AND NOT attisdropped
              AND gmonk.at('pg_class', attrelid, attnum) <> ALL (waived)
            UNION ALL
            SELECT 'it would not belong in this partition', bound, NULL FROM pg_get_partition_constraintdef(r.relid) bound
            WHERE bound IS NOT NULL) rules (why, holds, attnums)
    LOOP
        PERFORM gmonk.try_rows(r, rule.attnums, rule.why, format(
            'INSERT INTO %s SELECT %s, gmonk_ref, %L, false, %L FROM @rows@ gmonk_final, LATERAL %s broken',
            gmonk.violation_table(), r.id, rule.attnums, rule.why, gmonk.on_final_row(r, '', format('NOT (%s)', rule.holds))),
            final::text, ARRAY[gmonk.violation_table(), final]);
    END LOOP;
END $$;

-- A condition on a live row of a table or its partitions, alone in its FROM list: the undo leaves it alone.
--   (tableoid = '16402' AND ctid IN (SELECT tid FROM <stage> WHERE kind IN ('u', 'd'))) IS NOT TRUE
CREATE OR REPLACE FUNCTION gmonk.unstaged(tables gmonk.relation[]) RETURNS text LANGUAGE sql
RETURN (SELECT coalesce(string_agg(format(
    $e$(tableoid = %L::oid AND ctid IN (SELECT tid FROM %s WHERE relation = %s AND kind IN ('u', 'd') AND NOT off)) IS NOT TRUE$e$,
    relid::oid, gmonk.stage(relid), id), ' AND '), 'true') FROM unnest(tables));

-- SQL for a unique or exclusion index: a select list of its keys, the rows that it covers, and when rows `o` and `f` clash.
--   (email) AS k1        true        o.k1 = f.k1
CREATE OR REPLACE FUNCTION gmonk.index_comparison(index oid, OUT keys text, OUT predicate text, OUT equal text) LANGUAGE plpgsql
STABLE @PIN_PATH@ AS $$
DECLARE
    i pg_index := (SELECT x FROM pg_index x WHERE indexrelid = index);
BEGIN
    predicate := coalesce(pg_get_expr(i.indpred, i.indrelid), 'true');
    SELECT string_agg(format('(%s)%s AS k%s', pg_get_indexdef(index, n, false), collated, n), ', '),
           string_agg(format(CASE WHEN to_jsonb(i) ->> 'indnullsnotdistinct' = 'true'
                                  THEN '(o.k%1$s %2$s f.k%1$s OR o.k%1$s IS NULL AND f.k%1$s IS NULL)'
                                  ELSE 'o.k%1$s %2$s f.k%1$s' END, n, equals), ' AND ')
    INTO keys, equal FROM gmonk.index_columns(index);
END $$;

-- Record the staged rows that would share a value of the index with a live row, or with each other.
--   SELECT gmonk_ref FROM f WHERE EXISTS (SELECT FROM (SELECT (email) AS k1 FROM ONLY public.t WHERE <unstaged>) o WHERE o.k1 = f.k1)
CREATE OR REPLACE FUNCTION gmonk.check_unique(r gmonk.relation, index oid) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    i pg_index := (SELECT x FROM pg_index x WHERE indexrelid = index);
    final regclass := gmonk.final(r);
    attnums smallint[] := gmonk.index_attnums(index);
    predicate text;
    keys text;
    equal text;
BEGIN
    SELECT * INTO keys, predicate, equal FROM gmonk.index_comparison(index);
    PERFORM gmonk.record_violations(r.id, attnums, index = gmonk.key_index(r.relid), r.relid, format($e$
        WITH f AS MATERIALIZED (SELECT gmonk_ref, gmonk_ops, k.* FROM %2$s gmonk_final, LATERAL %9$s k)
        SELECT gmonk_ref, %4$L FROM f WHERE %5$s
           AND EXISTS (SELECT FROM (SELECT %1$s FROM ONLY %6$s WHERE (%3$s) AND %7$s) o WHERE %8$s)
        UNION ALL
        SELECT gmonk_ref, %4$L FROM f WHERE %5$s AND EXISTS (SELECT FROM f o WHERE o.gmonk_ref <> f.gmonk_ref AND %8$s) $e$,
        keys, final, predicate,
        format('another row now holds that value under %s', index::regclass), gmonk.touches(r.id, attnums),
        r.relid, gmonk.unstaged(ARRAY[r]), equal, gmonk.on_final_row(r, keys, predicate)),
        i.indexprs IS NOT NULL OR i.indpred IS NOT NULL, ARRAY[final, gmonk.stage(r.relid)]);
END $$;
