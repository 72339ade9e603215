-- A quiet change is the only one to its row since the action. Whatever its ops, its undo is its before image,
-- so these never leave the server, however many they are. The planner takes all the others.

-- A query for the undo of the table's changes in the given ranges of positions. `b`, `a` and `k` are the cells
-- of the change's before and after images and of the one with its key. `before` and `after` are the undo's.
CREATE OR REPLACE FUNCTION gmonk.quiet_undo(relation integer, actions bigint[], firsts bigint[], lasts bigint[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    l gmonk.layout := (SELECT x FROM gmonk.layout x WHERE id = (SELECT layout FROM gmonk.relation WHERE id = quiet_undo.relation));
    found text;
    restored text;
    reinserted text;
BEGIN
    SELECT string_agg(now, ', '),
           string_agg(CASE WHEN stamp IS NOT NULL THEN quote_literal(stamp)
                           WHEN declared = 'lock' THEN format($e$coalesce((nullif(%s, E'\x02')::bigint + 1)::text, E'\x03')$e$, now)
                           ELSE format($e$CASE a[%1$s] WHEN E'\x03' THEN E'\x03' ELSE b[%1$s] END$e$, n) END, ', '),
           CASE WHEN count(stamp) > 0 THEN string_agg(coalesce(quote_literal(stamp), format('b[%s]', n)), ', ') END
    INTO found, restored, reinserted
    FROM unnest(l.declared, gmonk.stamps(l)) WITH ORDINALITY u (declared, stamp, n),
         format($e$CASE a[%1$s] WHEN E'\x03' THEN b[%1$s] ELSE a[%1$s] END$e$, n) now;
    RETURN format($e$
        SELECT pos, action, statement, key, ops, negated, root, owner, a, b, coalesce(b, a) AS k, kind AS was,
               CASE WHEN kind = 'i' THEN 'd' WHEN kind = 'd' THEN 'i' WHEN after = %L THEN 'n' ELSE 'u' END::"char" AS kind,
               CASE kind WHEN 'i' THEN after WHEN 'u' THEN array_to_string(ARRAY[%s], E'\x01') END AS before,
               CASE WHEN kind = 'd' THEN %s WHEN after = %1$L THEN after
                    WHEN kind = 'u' THEN array_to_string(ARRAY[%4$s], E'\x01') END AS after
        FROM unnest(%L::bigint[], %L::bigint[], %L::bigint[]) AS s (action, first, last), LATERAL (
            SELECT *, string_to_array(before || E'\x01', E'\x01') AS b, string_to_array(after || E'\x01', E'\x01') AS a
            FROM gmonk.change WHERE pos BETWEEN first AND last AND relation + 0 = %s OFFSET 0) c $e$,
        array_to_string(array_fill(E'\x03'::text, ARRAY[cardinality(l.names)]), E'\x01'), found,
        coalesce($e$array_to_string(ARRAY[$e$ || reinserted || $e$], E'\x01')$e$, 'before'), restored, actions, firsts, lasts, relation);
END $$;

-- Stage them, finding and if need be locking each live row, and comparing it with what the change left.
CREATE OR REPLACE FUNCTION gmonk.stage_quiet(relation integer, actions bigint[], firsts bigint[], lasts bigint[], lock boolean)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    r gmonk.relation := (SELECT x FROM gmonk.relation x WHERE id = relation);
    untouched text;
BEGIN
    PERFORM gmonk.admit(r.relid, lock);
    SELECT string_agg(format($e$(%s OR %s = q.a[%s])$e$,
               CASE WHEN declared IN ('lock', 'stamp') THEN format($e$q.a[%1$s] = E'\x03' AND %2$s = q.b[%1$s]$e$, n, as_cell)
                    ELSE format($e$q.a[%s] = E'\x03'$e$, n) END, as_cell, n), ' AND ')
    INTO untouched FROM gmonk.columns(relation) WHERE n IS NOT NULL;
    PERFORM gmonk.scratch('quiet');
    EXECUTE 'CREATE OR REPLACE TEMPORARY VIEW gmonk_quiet AS ' || gmonk.quiet_undo(relation, actions, firsts, lasts);
    PERFORM gmonk.on_table(r.relid, format($e$
        INSERT INTO %s
        SELECT pos, action, %s, tid,
               CASE WHEN was = 'n' OR ops = '>' %s THEN '?' WHEN was = 'd' AND tid IS NULL OR was <> 'd' AND untouched THEN kind ELSE '?' END,
               false, ops, after
        FROM pg_temp.gmonk_quiet q LEFT JOIN LATERAL %s t ON true $e$,
        gmonk.stage(r.relid), relation,
        CASE WHEN EXISTS (SELECT FROM gmonk.layout l WHERE l.relation = r.id AND 'hidden' = ANY (l.declared))
             THEN $e$OR strpos(after, E'\x06') > 0$e$ END,
        gmonk.row_at_key(r, untouched || ' AS untouched', lock)), false, ARRAY[gmonk.stage(r.relid), gmonk.scratch('quiet')]);
END $$;

-- Record their undo as the open reversal's changes, numbered after `n`. Returns how many.
CREATE OR REPLACE FUNCTION gmonk.record_quiet(relation integer, actions bigint[], firsts bigint[], lasts bigint[], n bigint)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    recorded bigint;
BEGIN
    EXECUTE format($e$
        INSERT INTO gmonk.pending
        SELECT $1, $2 + row_number() OVER (), statement, pos, coalesce(root, pos), coalesce(owner, action), action, $3, $4,
               negated IS NOT TRUE, kind, key, NULL, before, after, CASE WHEN was = 'u' THEN replace(ops, '!', 's') END
        FROM (%s) q $e$, gmonk.quiet_undo(relation, actions, firsts, lasts))
    USING gmonk.require_reversal(), n, relation, (SELECT layout FROM gmonk.relation x WHERE id = relation);
    GET DIAGNOSTICS recorded = ROW_COUNT;
    RETURN recorded;
END $$;
