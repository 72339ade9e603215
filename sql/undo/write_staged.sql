-- Writing the staged rows.

-- A subquery for the table's staged rows of the given kinds, with their cells as `c`.
CREATE OR REPLACE FUNCTION gmonk.staged(r gmonk.relation, kinds text) RETURNS text LANGUAGE sql
RETURN format($e$(SELECT ref, tid, kind, ops, gmonk.cells(image) AS c FROM %s
                  WHERE relation = %s AND kind = ANY (%L::"char"[]) AND NOT off OFFSET 0)$e$,
              gmonk.stage(r.relid), r.id, regexp_split_to_array(kinds, ''));

-- What the stage holds for a table: its kinds, and the attnums that its updates write.
CREATE OR REPLACE FUNCTION gmonk.staged_summary(r gmonk.relation, OUT kinds text, OUT written smallint[])
LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    masks text[];
BEGIN
    EXECUTE format($e$SELECT coalesce(string_agg(DISTINCT kind::text, ''), ''), array_agg(ops) FILTER (WHERE kind = 'u')
                      FROM (SELECT DISTINCT kind, ops FROM %s WHERE relation = $1 AND kind IN ('i', 'u', 'd') AND NOT off) s$e$,
                   gmonk.stage(r.relid)) INTO kinds, masks USING r.id;
    written := ARRAY(SELECT attnum FROM gmonk.columns(r.id) WHERE EXISTS (
        SELECT FROM unnest(masks) mask WHERE declared IN ('lock', 'stamp') OR substr(mask, n, 1) IS DISTINCT FROM '.'));
END $$;

-- A column's new value, from a cell. An absent one leaves it as `otherwise`.
CREATE OR REPLACE FUNCTION gmonk.cell_value(cell text, type text, otherwise text) RETURNS text LANGUAGE sql STABLE
RETURN format($e$CASE WHEN %1$s OPERATOR(pg_catalog.=) @ABSENT@ THEN (%3$s)::%2$s ELSE gmonk.value(nullif(%1$s, @NULL@))::%2$s END$e$,
              cell, type, otherwise);

-- The same from the staged row `s`.
CREATE OR REPLACE FUNCTION gmonk.staged_value(n integer, type text, otherwise text) RETURNS text LANGUAGE sql STABLE
RETURN gmonk.cell_value(format('s.c[%s]', n), type, otherwise);

CREATE OR REPLACE FUNCTION gmonk.write_rows(r gmonk.relation, kind text, statement text) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ SET enable_hashjoin = off SET enable_mergejoin = off AS $$
DECLARE
    written bigint := gmonk.on_table(r.relid, format('WITH %s SELECT pg_catalog.count(*) FROM written', statement),
                                     true, ARRAY[gmonk.stage(r.relid)]);
    wanted bigint;
BEGIN
    EXECUTE format('SELECT count(*) FROM %s WHERE relation = $1 AND kind::text = $2 AND NOT off', gmonk.stage(r.relid))
    INTO wanted USING r.id, kind;
    IF written <> wanted THEN
        RAISE 'the undo reached % rows of % where it expected %', written, r.relid, wanted;
    END IF;
END $$;

-- The statement that writes a table's staged rows of one kind.
--   UPDATE ONLY public.t t SET n = CASE WHEN s.c[2] = <absent> THEN t.n ELSE gmonk.value(s.c[2])::integer END
--   FROM <staged rows> s WHERE t.ctid = s.tid RETURNING 1
CREATE OR REPLACE FUNCTION gmonk.write_sql(r gmonk.relation, kind text, written smallint[]) RETURNS text LANGUAGE plpgsql
@PIN_PATH@ AS $$
BEGIN
    -- The rows are locked, but a write can still wait for one that another session has given the same unique value.
    RETURN CASE kind
        WHEN 'd' THEN format('DELETE FROM ONLY %s t USING %s s WHERE t.ctid = s.tid', r.relid, gmonk.staged(r, kind))
        WHEN 'u' THEN (
            SELECT format('UPDATE ONLY %s t SET %s FROM %s s WHERE t.ctid = s.tid AND %s', r.relid,
                          string_agg(name || ' = ' || gmonk.staged_value(n, type, 't.' || name), ', '), gmonk.staged(r, kind),
                          gmonk.before_each_row(r.relid))
            FROM gmonk.columns(r.id) WHERE n IS NOT NULL AND attnum = ANY (written))
        ELSE (
            SELECT format('INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s s WHERE %s', r.relid,
                          string_agg(name, ', '), string_agg(gmonk.staged_value(n, type, fallback), ', '), gmonk.staged(r, kind),
                          gmonk.before_each_row(r.relid))
            FROM gmonk.columns(r.id) WHERE n IS NOT NULL) END || ' RETURNING 1';
END $$;

CREATE OR REPLACE FUNCTION gmonk.write_updates(r gmonk.relation, written smallint[]) RETURNS void
LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    s record;
BEGIN
    SELECT string_agg(name || ' = ' || value, ', ') FILTER (WHERE attnum = ANY (written) AND NOT always) AS assignments,
           string_agg(name, ', ') AS names, string_agg(value, ', ') AS values,
           string_agg(changes, ' OR ') FILTER (WHERE always AND attnum = ANY (written)) AS identity_changes,
           string_agg(changes, ' OR ') FILTER (WHERE always OR attnum = ANY (
               SELECT unnest(gmonk.index_attnums(indexrelid)) FROM pg_index
               WHERE indrelid = r.relid AND (indisunique OR indisexclusion))) AS unique_changes
    INTO s FROM gmonk.columns(r.id), gmonk.staged_value(n, type, 't.' || name) value,
                format($e$(s.c[%s] = @ABSENT@) IS NOT TRUE$e$, n) changes WHERE n IS NOT NULL;
    IF s.identity_changes IS NULL THEN
        BEGIN
            PERFORM gmonk.write_rows(r, 'u', format('written AS (%s)', gmonk.write_sql(r, 'u', written)));
            RETURN;
        EXCEPTION WHEN unique_violation OR exclusion_violation THEN
            NULL;
        END;
    END IF;
    -- One UPDATE can neither swap unique values nor set a GENERATED ALWAYS identity. Deleting those rows, all
    -- before the first comes back, can. It is the last resort, because a writer that waits for one would miss it.
    PERFORM gmonk.refuse_to_fire(r.relid, 'di');
    PERFORM gmonk.write_rows(r, 'u', format($e$
        taken AS (DELETE FROM ONLY %1$s t USING %2$s s WHERE t.ctid = s.tid AND (%3$s) RETURNING %4$s),
        put AS (INSERT INTO %1$s (%5$s) OVERRIDING SYSTEM VALUE
                SELECT * FROM taken WHERE (SELECT pg_catalog.count(*) FROM taken) > 0 RETURNING 1),
        kept AS (%6$s),
        written AS (SELECT FROM put UNION ALL SELECT FROM kept) $e$,
        r.relid, gmonk.staged(r, 'u'), s.unique_changes, s.values, s.names,
        CASE WHEN s.assignments IS NULL THEN 'SELECT WHERE false'
             ELSE format('UPDATE ONLY %s t SET %s FROM %s s WHERE t.ctid = s.tid AND NOT (%s) RETURNING 1',
                         r.relid, s.assignments, gmonk.staged(r, 'u'), s.unique_changes) END));
END $$;

-- The sequences that the table's integer columns draw from, each with its column's subscript.
CREATE OR REPLACE FUNCTION gmonk.id_sequences(r gmonk.relation)
RETURNS TABLE (n integer, seqrelid oid, seqincrement bigint, seqmin bigint, seqmax bigint) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT n, seqrelid, seqincrement, seqmin, seqmax
    FROM gmonk.layout l, gmonk.sequences_of((r).relid) JOIN pg_sequence ON seqrelid = sequence,
         array_position(l.names, attname::text COLLATE "default") n
    WHERE l.id = (r).layout AND l.types[n] IN ('int2', 'int4', 'int8');
END;

-- A sequence is raised past the ids that come back, and never lowered. `cells` is a query for one
-- column's, with a %s for its subscript, which `among` may restrict.
CREATE OR REPLACE FUNCTION gmonk.raise_sequences(r gmonk.relation, cells text, among integer[]) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ AS $$
DECLARE
    s record;
    furthest bigint;
BEGIN
    FOR s IN SELECT * FROM gmonk.id_sequences(r) WHERE n = ANY (coalesce(among, ARRAY[n])) LOOP
        EXECUTE format($e$SELECT %s(id) FROM (SELECT gmonk.value(cell)::bigint AS id FROM (%s) c (cell)) ids WHERE id BETWEEN $1 AND $2$e$,
                       CASE WHEN s.seqincrement > 0 THEN 'max' ELSE 'min' END, format(cells, s.n))
        INTO furthest USING s.seqmin, s.seqmax;
        EXECUTE format('SELECT setval($1, $2) FROM %s WHERE sign($2::numeric - last_value) * sign($3) > 0 OR $2 = last_value AND NOT is_called',
                       s.seqrelid::regclass) USING s.seqrelid, furthest, s.seqincrement;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION gmonk.write_kind(r gmonk.relation, kind text, written smallint[]) RETURNS void
LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    IF kind = 'u' THEN
        PERFORM gmonk.write_updates(r, written);
    ELSE
        PERFORM gmonk.write_rows(r, kind, format('written AS (%s)', gmonk.write_sql(r, kind, written)));
    END IF;
END $$;

-- `for_good` is false in a rehearsal, since a sequence would not roll back with it.
CREATE OR REPLACE FUNCTION gmonk.write_staged(relations integer[], for_good boolean) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    replica boolean := gmonk.require_reversal() > 0 AND gmonk.set_replica_mode(true);
    r gmonk.relation;
    summary record;
    kind text;
    back text := '';
    relation integer;
    linked integer[];  -- with linked_kinds, the writes that foreign keys have a say in
    linked_kinds text[];
BEGIN
    FOREACH relation IN ARRAY relations LOOP
        SELECT * INTO r FROM gmonk.relation x WHERE id = relation;
        SELECT * INTO summary FROM gmonk.staged_summary(r);
        CONTINUE WHEN summary.kinds = '';
        PERFORM gmonk.refuse_to_fire(r.relid, summary.kinds);
        back := back || gmonk.disable_triggers(r.relid);
        FOREACH kind IN ARRAY '{d,u,i}'::text[] LOOP
            CONTINUE WHEN strpos(summary.kinds, kind) = 0;
            IF NOT replica AND gmonk.has_foreign_keys(r.relid) THEN
                linked := linked || relation;
                linked_kinds := linked_kinds || kind;
            ELSE
                PERFORM gmonk.write_kind(r, kind, summary.written);
            END IF;
        END LOOP;
    END LOOP;
    IF linked IS NOT NULL THEN
        PERFORM gmonk.write_in_order(linked, linked_kinds);
    END IF;
    EXECUTE back;
    PERFORM gmonk.raise_sequences(x, 'SELECT s.c[%s] FROM ' || gmonk.staged(x, 'iu') || ' s', NULL)
    FROM gmonk.relation x WHERE for_good AND id = ANY (relations);
    PERFORM gmonk.set_replica_mode(false);
END $$;
