-- Writing bulk changes straight from the journal, with no stage.
--
-- That is for those that no constraint check needs to see. There is one statement for each
-- kind, which locks each row and compares it as it goes. If a row is not as expected, the caller starts again and stages.

CREATE OR REPLACE FUNCTION gmonk.needs_staging(relation integer, kinds text, written integer[]) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER @PIN_PATH@ SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    rel oid := (SELECT relid FROM gmonk.relation x WHERE id = relation);
    attnums smallint[];
    has_identity boolean;
BEGIN
    SELECT coalesce(array_agg(attnum), '{}'), bool_or(always) INTO attnums, has_identity
    FROM gmonk.columns(relation) WHERE n = ANY (written) OR kinds ~ 'u' AND declared IN ('lock', 'stamp');
    RETURN has_identity IS TRUE OR gmonk.has_hidden(relation) OR EXISTS (SELECT FROM gmonk.checks_due(rel, kinds, attnums, false))
        -- The checks of the table at the other end read this one's stage.
        OR kinds ~ '[id]' AND gmonk.has_foreign_keys(rel);
END $$;

-- Whether an update of these columns could fail for any other reason: a check, a NOT NULL, a domain, a generated column,
-- an index or a partition's bounds.
CREATE OR REPLACE FUNCTION gmonk.may_refuse_values(relation integer, written integer[]) RETURNS boolean LANGUAGE sql STABLE
SECURITY DEFINER @PIN_PATH@
RETURN EXISTS (
    SELECT FROM gmonk.relation r JOIN pg_class t ON t.oid = r.relid, gmonk.columns(r.id) c
    JOIN LATERAL (SELECT attnotnull FROM pg_attribute WHERE attrelid = t.oid AND attnum = c.attnum) a ON true
    WHERE r.id = relation AND (t.relispartition OR c.n IS NULL OR c.n = ANY (written) AND (
        a.attnotnull OR c.type <> c.base OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = t.oid AND contype = 'c')
        OR EXISTS (SELECT FROM pg_index WHERE indrelid = t.oid AND c.attnum = ANY (gmonk.index_attnums(indexrelid))))));

-- A view of the rows of one kind of undo, and the statement that writes them from it as `q`.
--   UPDATE ONLY public.t t SET n = gmonk.value(q.v2)::integer FROM <rows> q
--   WHERE t.id = gmonk.value(q.k1)::integer AND t.n::text = q.e2      (k: key, e: expected, v: value to write)
CREATE OR REPLACE FUNCTION gmonk.direct_sql(r gmonk.relation, spans jsonb, kind text, written integer[],
                                            OUT rows regclass, OUT statement text) LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    l gmonk.layout := gmonk.layout_of(r.id);
    s record;
BEGIN
    SELECT concat_ws(', ',
               string_agg(format('%s AS k%s', CASE kind WHEN 'u' THEN format('b[%s]', c.n) ELSE format('a[%s]', c.n) END, c.n), ', ')
                   FILTER (WHERE is_key AND kind <> 'i'),
               string_agg(format('%s AS e%s', CASE WHEN moves AND kind = 'u' THEN u.found ELSE format('a[%s]', c.n) END, c.n), ', ')
                   FILTER (WHERE concerned AND kind <> 'i'),
               string_agg(format('%s AS v%s', CASE kind WHEN 'u' THEN restored ELSE reinserted END, c.n), ', ')
                   FILTER (WHERE concerned AND kind <> 'd')) AS cells,
           string_agg(format('t.%s %s gmonk.value(q.k%s)::%s%s', name, equals, c.n, base, collated), ' AND ') FILTER (WHERE is_key) AS same_key,
           string_agg(format($e$CASE WHEN q.e%1$s OPERATOR(pg_catalog.~>=~) @FIRST_PLAIN@ THEN %3$s OPERATOR(pg_catalog.=) q.e%1$s
                                     ELSE q.e%1$s OPERATOR(pg_catalog.=) @ABSENT@ OR %2$s OPERATOR(pg_catalog.=) q.e%1$s END$e$,
                             c.n, as_cell, as_text), ' AND ')
               FILTER (WHERE concerned) AS untouched,
           string_agg(name || ' = ' || gmonk.cell_value('q.v' || c.n, type, 't.' || name), ', ') FILTER (WHERE concerned) AS assignments,
           string_agg(name, ', ') AS names, string_agg(gmonk.cell_value('q.v' || c.n, type, fallback), ', ') AS values
    INTO s FROM gmonk.columns(r.id) c JOIN gmonk.undo_cells(l, gmonk.stamps(l)) u ON u.n = c.n
    LEFT JOIN gmonk.index_columns(gmonk.key_index(r.relid)) USING (attnum),
    LATERAL (SELECT declared IN ('lock', 'stamp'), kind <> 'u' OR c.n = ANY (written) OR declared IN ('lock', 'stamp')) x (moves, concerned);
    rows := gmonk.lend_query(format('SELECT %s FROM %s c OFFSET 0', s.cells, gmonk.with_cell_arrays(format(
        '(SELECT before, after FROM %s c WHERE %s = %L)', gmonk.bulk_changes(r.id, spans), gmonk.undo_kind(l), kind))), s.cells);
    statement := CASE kind
        WHEN 'd' THEN format('DELETE FROM ONLY %s t USING %s q WHERE %s AND %s', r.relid, rows, s.same_key, s.untouched)
        WHEN 'u' THEN format('UPDATE ONLY %s t SET %s FROM %s q WHERE %s AND %s', r.relid, s.assignments, rows, s.same_key, s.untouched)
        ELSE format('INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s q WHERE true', r.relid, s.names, s.values, rows)
        END || ' AND ' || gmonk.before_each_row(r.relid);
END $$;

-- `counts` has the number of rows by kind. Returns whether each was as the journal left it.
CREATE OR REPLACE FUNCTION gmonk.write_direct(relation integer, spans jsonb, written integer[], counts jsonb) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ SET enable_mergejoin = off SET enable_hashjoin = on
SET enable_nestloop = on SET enable_seqscan = on SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    r gmonk.relation := (SELECT x FROM gmonk.relation x WHERE id = relation);
    back text;
    kind text;
    dense boolean;
    made record;
BEGIN
    PERFORM gmonk.require_reversal(), gmonk.set_replica_mode(true);
    back := gmonk.disable_triggers(r.relid);
    FOREACH kind IN ARRAY '{d,u,i}'::text[] LOOP
        CONTINUE WHEN NOT counts ? kind;
        -- The planner cannot tell how many rows the journal will give.
        dense := (counts ->> kind)::bigint > greatest(1000, pg_relation_size(r.relid) / 1000);
        PERFORM set_config('enable_nestloop', (NOT dense)::text, true), set_config('enable_hashjoin', dense::text, true);
        made := gmonk.direct_sql(r, spans, kind, written);
        IF gmonk.on_table(r.relid, format('WITH written AS (%s RETURNING 1) SELECT pg_catalog.count(*) FROM written', made.statement),
                          true, ARRAY[made.rows]) <> counts -> kind THEN
            RETURN false;
        END IF;
        IF kind <> 'd' THEN
            PERFORM gmonk.raise_sequences(r, 'SELECT q.v%s FROM ' || made.rows || ' q', CASE kind WHEN 'u' THEN written END);
        END IF;
    END LOOP;
    EXECUTE back;
    PERFORM gmonk.set_replica_mode(false);
    RETURN true;
END $$;
