-- Undoing in SQL the bulk changes: those that are the only write to their row since the action.
--
-- Whatever its ops, the undo of such a change is its before image,
-- so these never leave the server, however many they are. The planner takes all the others.
-- Spans are {"actions": [...], "firsts": [...], "lasts": [...]}, and "composed" if gmonk.compose has been at them.

CREATE OR REPLACE FUNCTION gmonk.span_array(spans jsonb, field text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN quote_literal(spans ->> field) || '::bigint[]';

-- A subquery for the table's changes in the spans, each with its action.
CREATE OR REPLACE FUNCTION gmonk.bulk_changes(relation integer, spans jsonb) RETURNS text LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    IF spans ? 'composed' THEN
        RETURN format('(SELECT * FROM %s WHERE relation = %s AND pos <@ %L::int8multirange)',
                      gmonk.scratch('composed'), relation, spans ->> 'composed');
    END IF;
    RETURN format('(SELECT action, c.* FROM unnest(%s, %s, %s) AS s (action, first, last), LATERAL (
                        SELECT * FROM gmonk.change WHERE pos BETWEEN first AND last AND relation + 0 = %s OFFSET 0) c)',
                  gmonk.span_array(spans, 'actions'), gmonk.span_array(spans, 'firsts'), gmonk.span_array(spans, 'lasts'), relation);
END $$;

-- The kind of a change's undo.
CREATE OR REPLACE FUNCTION gmonk.undo_kind(l gmonk.layout) RETURNS text LANGUAGE sql STABLE
RETURN format($e$CASE WHEN kind = 'i' THEN 'd' WHEN kind = 'd' THEN 'i' WHEN after = %L THEN 'n' ELSE 'u' END::"char"$e$,
              array_to_string(array_fill(@ABSENT@::text, ARRAY[cardinality(l.names)]), @SEPARATOR@));

-- How many there are of each sort, which is all that the planner needs to know of them.
CREATE OR REPLACE FUNCTION gmonk.tally_bulk(relation integer, spans jsonb)
RETURNS TABLE (action bigint, owner bigint, negated boolean, kind text, ops text, count bigint) LANGUAGE plpgsql
SECURITY DEFINER @PIN_PATH@ SET enable_seqscan = off SET enable_sort = off AS $$
BEGIN
    RETURN QUERY EXECUTE format($e$
        SELECT action, coalesce(owner, action), negated IS NOT TRUE, CASE was WHEN 'n' THEN '?' ELSE kind::text END, ops, n
        FROM (SELECT action, owner, negated, kind AS was, %s AS kind, ops, count(*) AS n FROM %s c GROUP BY 1, 2, 3, 4, 5, 6) g $e$,
        gmonk.undo_kind(gmonk.layout_of(relation)), gmonk.bulk_changes(relation, spans));
END $$;

-- SQL over the cells `b` and `a` of a change's before and after images, for each cell: what an update left,
-- what its undo writes, and what the undo of a delete writes.
--   For column 2, `restored` is: CASE a[2] WHEN <absent> THEN <absent> ELSE b[2] END
CREATE OR REPLACE FUNCTION gmonk.undo_cells(l gmonk.layout, stamps text[])
RETURNS TABLE (n bigint, found text, restored text, reinserted text) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT n, now,
           CASE WHEN stamp IS NOT NULL THEN quote_literal(stamp) || '::text'
                WHEN declared = 'lock' THEN format($e$coalesce((nullif(%s, @NULL@)::bigint + 1)::text, @ABSENT@)$e$, now)
                ELSE format($e$CASE a[%1$s] WHEN @ABSENT@ THEN @ABSENT@ ELSE b[%1$s] END$e$, n) END,
           coalesce(quote_literal(stamp) || '::text', format('b[%s]', n))
    FROM unnest(l.declared, stamps) WITH ORDINALITY u (declared, stamp, n),
         format($e$CASE a[%1$s] WHEN @ABSENT@ THEN b[%1$s] ELSE a[%1$s] END$e$, n) now;
END;

CREATE OR REPLACE FUNCTION gmonk.with_cell_arrays(changes text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN format($e$(SELECT *, string_to_array(before || @SEPARATOR@, @SEPARATOR@) AS b, string_to_array(after || @SEPARATOR@, @SEPARATOR@) AS a
                  FROM %s image OFFSET 0)$e$, changes);

-- A query for the undo of these changes. `k` are the cells with the row's key. `before` and `after` are the undo's.
--   SELECT pos, ..., concat_ws(<separator>, <found 1>, <found 2>) AS before,
--          concat_ws(<separator>, <restored 1>, <restored 2>) AS after FROM <changes> c
CREATE OR REPLACE FUNCTION gmonk.bulk_undo(l gmonk.layout, stamps text[], changes text) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT format($e$
    SELECT pos, action, statement, key, negated IS NOT TRUE AS negated, coalesce(root, pos) AS root,
           coalesce(owner, action) AS owner, a, b, coalesce(b, a) AS k, kind AS was, ops AS was_ops, %1$s AS kind,
           CASE WHEN kind = 'u' THEN replace(ops, @FORCED@, 's') END AS ops,
           CASE kind WHEN 'i' THEN after WHEN 'u' THEN concat_ws(@SEPARATOR@, VARIADIC ARRAY[%2$s]) END AS before,
           CASE %1$s WHEN 'i' THEN %3$s WHEN 'n' THEN after WHEN 'u' THEN concat_ws(@SEPARATOR@, VARIADIC ARRAY[%4$s]) END AS after
    FROM %5$s c $e$,
    gmonk.undo_kind(l), string_agg(found, ', ' ORDER BY n),
    CASE WHEN 'stamp' = ANY (l.declared) THEN format($e$concat_ws(@SEPARATOR@, VARIADIC ARRAY[%s])$e$, string_agg(reinserted, ', ' ORDER BY n))
         ELSE 'before' END,
    string_agg(restored, ', ' ORDER BY n), gmonk.with_cell_arrays(changes))
FROM gmonk.undo_cells(l, stamps));

-- The table's owner may be the one to read these rows, and may not read the journal. Queries with the same columns
-- share a view, since each new one would hold locks until the transaction ends.
CREATE OR REPLACE FUNCTION gmonk.lend_query(query text, columns text) RETURNS regclass LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    name text := 'bulk_' || left(encode(sha256(convert_to(columns, 'UTF8')), 'hex'), 32);
BEGIN
    PERFORM gmonk.scratch(name);
    EXECUTE format('CREATE OR REPLACE TEMPORARY VIEW %I AS %s', 'gmonk_' || name, query);
    RETURN gmonk.scratch(name);
END $$;

-- Stage them, finding and if need be locking each live row, and comparing it with what the change left.
CREATE OR REPLACE FUNCTION gmonk.stage_bulk(relation integer, spans jsonb, lock boolean)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ SET enable_seqscan = off AS $$
DECLARE
    r gmonk.relation := (SELECT x FROM gmonk.relation x WHERE id = relation);
    l gmonk.layout := gmonk.layout_of(relation);
    undo regclass := gmonk.lend_query(gmonk.bulk_undo(l, gmonk.stamps(l), gmonk.bulk_changes(relation, spans)), 'undo');
    untouched text;
BEGIN
    PERFORM gmonk.require_table_access(r.relid, lock);
    SELECT string_agg(format($e$(%s OR %s = q.a[%s])$e$,
               CASE WHEN declared IN ('lock', 'stamp') THEN format($e$q.a[%1$s] = @ABSENT@ AND %2$s = q.b[%1$s]$e$, n, as_cell)
                    ELSE format($e$q.a[%s] = @ABSENT@$e$, n) END, as_cell, n), ' AND ')
    INTO untouched FROM gmonk.columns(relation) WHERE n IS NOT NULL;
    PERFORM gmonk.on_table(r.relid, format($e$
        INSERT INTO %s
        SELECT pos, action, %s, tid,
               CASE WHEN was = 'n' OR was_ops IN (@MOVED_OUT@, @MOVED_IN@) %s THEN '?' WHEN was = 'd' AND tid IS NULL OR was <> 'd' AND untouched THEN kind ELSE '?' END,
               false, ops, after
        FROM %s q LEFT JOIN LATERAL %s t ON true $e$,
        gmonk.stage(r.relid), relation, CASE WHEN gmonk.has_hidden(relation) THEN $e$OR strpos(after, @HIDDEN@) > 0$e$ END,
        undo, gmonk.row_at_key(r, untouched || ' AS untouched', lock)), false, ARRAY[gmonk.stage(r.relid), undo]);
END $$;

-- Record their undo as the open reversal's changes, numbered after `n`. It follows from the journal alone, so
-- if the reversal will not read it again, `deferred` leaves it to gmonk.journal_reversal, when no row is locked any more.
CREATE OR REPLACE FUNCTION gmonk.record_bulk(relation integer, spans jsonb, n bigint, deferred boolean)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ SET enable_seqscan = off AS $$
DECLARE
    l gmonk.layout := gmonk.layout_of(relation);
    changes text := gmonk.bulk_changes(relation, spans);
BEGIN
    IF NOT deferred THEN
        EXECUTE format($e$
            INSERT INTO gmonk.pending (reversal, n, relation, layout, statement, undoes, root, owner, negated, kind, key, before, after, ops)
            SELECT $1, $2 + row_number() OVER (), $3, $4, statement, pos, root, owner, negated, kind, key, before, after, ops FROM (%s) q $e$,
            gmonk.bulk_undo(l, gmonk.stamps(l), CASE WHEN spans ? 'composed' THEN gmonk.filled_in(l, changes) ELSE changes END))
        USING gmonk.require_reversal(), n, relation, l.id;
        RETURN;
    END IF;
    INSERT INTO gmonk.pending (reversal, n, relation, layout, bulk)
    VALUES (gmonk.require_reversal(), n + 1, relation, l.id, spans || jsonb_build_object('stamps', gmonk.stamps(l)::text));
    IF spans ? 'composed' THEN
        EXECUTE format('INSERT INTO gmonk.pending_composed SELECT $1, * FROM %s c', changes) USING gmonk.require_reversal();
    END IF;
END $$;
