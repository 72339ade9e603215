-- Whether an index can take the entries of the staged rows. Its expressions may raise, and so may the access method,
-- as for an entry that is too large. Only the index itself can tell the latter, so the entries go into a copy of it.

-- An empty table of the index's columns, k1 to kn, with a plain index of the same kind on them. `entries` is a query
-- for such rows. The copy holds none of the owner's expressions, so gmonk may own it.
CREATE OR REPLACE FUNCTION gmonk.index_copy(r gmonk.relation, i pg_index, entries text) RETURNS regclass LANGUAGE plpgsql
@PIN_PATH@ AS $$
DECLARE
    types jsonb := gmonk.on_table(r.relid, format(
        'SELECT ARRAY[%s]::pg_catalog.oid[] FROM (SELECT) one LEFT JOIN (%s LIMIT 0) e ON true',
        (SELECT string_agg(format('pg_catalog.pg_typeof(k%s)', n), ', ') FROM generate_series(1, i.indnatts) n), entries),
        true, ARRAY[gmonk.final(r)]);
    s record;
    copy regclass;
BEGIN
    SELECT string_agg(format('k%s %s%s', n, format_type(b.type, coalesce(own.atttypmod, a.atttypmod)),
                             ' COLLATE ' || nullif(i.indcollation[n - 1], 0)::regcollation), ', ' ORDER BY n) AS columns,
           string_agg(format('ALTER k%s SET STORAGE %s', n, CASE own.attstorage WHEN 'p' THEN 'PLAIN' ELSE 'EXTERNAL' END), ', ')
               FILTER (WHERE own.attstorage IN ('p', 'e') AND own.attlen = -1) AS storage,
           string_agg(format('ALTER k%s SET COMPRESSION %s', n, CASE own.attcompression WHEN 'l' THEN 'lz4' ELSE 'pglz' END), ', ')
               FILTER (WHERE own.attcompression IN ('l', 'p')) AS compression,
           string_agg(format('k%s %s.%I%s', n, o.opcnamespace::regnamespace, coalesce(o.opcname, ''),
                             (SELECT ' (' || string_agg(format('%I = %L', option_name, option_value), ', ') || ')'
                              FROM pg_options_to_table(a.attoptions))), ', ' ORDER BY n)
               FILTER (WHERE n <= i.indnkeyatts) AS keys,
           string_agg('k' || n, ', ' ORDER BY n) FILTER (WHERE n > i.indnkeyatts) AS included
    INTO s FROM generate_series(1, i.indnatts) n
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indexrelid, n)
    LEFT JOIN pg_attribute own ON (own.attrelid, own.attnum) = (i.indrelid, i.indkey[n - 1])
    LEFT JOIN pg_opclass o ON o.oid = i.indclass[n - 1],
    gmonk.base_type((types ->> n - 1)::oid, -1) b;
    copy := gmonk.scratch('index_copy', s.columns);
    IF coalesce(s.storage, s.compression) IS NOT NULL THEN
        EXECUTE format('ALTER TABLE %s %s', copy, concat_ws(', ', s.storage, s.compression));
    END IF;
    BEGIN
        EXECUTE (SELECT format('CREATE INDEX ON %s USING %I (%s) %s', copy, amname, s.keys, 'INCLUDE (' || s.included || ')')
                 FROM pg_class JOIN pg_am m ON m.oid = relam WHERE pg_class.oid = i.indexrelid);
    EXCEPTION WHEN OTHERS THEN  -- an extension's access method may want more than a copy has; the expressions are still tried
        RAISE DEBUG 'gmonk could not copy the index %: %', i.indexrelid::regclass, SQLERRM;
    END;
    RETURN copy;
END $$;

-- Returns whether all the entries passed. Filling the copy costs as much as the write, so unless `exhaustive` it takes
-- only the wide entries, and all of a small undo where an extension's operator class may refuse values of its own.
CREATE OR REPLACE FUNCTION gmonk.check_index_entries(r gmonk.relation, i pg_index, exhaustive boolean) RETURNS boolean
LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    final regclass;
    attnums smallint[] := gmonk.index_attnums(i.indexrelid);
    why text := format('the index %s could not hold it', i.indexrelid::regclass);
    from_extension boolean := 16384 <= ANY (i.indclass::oid[]);
    entries text;
    written text;
    suspect text;
    any_suspect boolean;
    copy regclass;
    passed boolean;
BEGIN
    IF i.indexprs IS NULL AND i.indpred IS NULL AND NOT from_extension AND NOT EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = i.indrelid AND attnum = ANY (i.indkey::smallint[]) AND attlen < 0) THEN
        RETURN true;
    END IF;
    final := gmonk.final(r);
    written := format('(SELECT * FROM %s WHERE %s OFFSET 0)', final, gmonk.touches(r.id, attnums));
    SELECT format('SELECT entry.* FROM @rows@ gmonk_final, LATERAL %s entry', gmonk.on_final_row(
               r, string_agg(format('(%s) AS k%s', pg_get_indexdef(i.indexrelid, n, false), n), ', ' ORDER BY n),
               coalesce(pg_get_expr(i.indpred, i.indrelid), 'true')))
    INTO entries FROM generate_series(1, i.indnatts) n;
    -- No access method refuses an entry of an eighth of a page. The text form shows the size of a compressed value.
    suspect := CASE WHEN exhaustive OR from_extension AND pg_relation_size(final) < 1e6 THEN 'true' ELSE format(
        'greatest(pg_catalog.pg_column_size(e.*), pg_catalog.octet_length(e.*::pg_catalog.text)) OPERATOR(pg_catalog.>) %s',
        current_setting('block_size')::integer / 8) END;
    entries := format('SELECT * FROM (%s OFFSET 0) e WHERE %s', entries, suspect);
    BEGIN
        any_suspect := gmonk.on_table(r.relid, format('SELECT EXISTS (%s)', replace(entries, '@rows@', written)), true, ARRAY[final]);
    EXCEPTION WHEN OTHERS OR assert_failure THEN
        any_suspect := true;  -- gmonk.try_rows finds the row, or raises the error again
    END;
    IF NOT any_suspect THEN
        RETURN true;
    END IF;
    copy := gmonk.index_copy(r, i, replace(entries, '@rows@', written));
    passed := gmonk.try_rows(r, attnums, why, format('INSERT INTO %s %s', copy, entries), written, ARRAY[copy, final]);
    EXECUTE format('DROP TABLE %s', copy);
    RETURN passed;
END $$;
