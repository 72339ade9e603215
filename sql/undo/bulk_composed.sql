-- Undoing in SQL the changes whose rows have since been written in simple ways.
--
-- When a great many rows have been written again since, most are still simple: the later writes were to other
-- columns, added to a counter, or were an undo and its redo. Such a change is composed with them into a bulk one
-- that ends in the row's present values. Whatever is not certainly simple goes to the planner.
-- A composed change holds only its key and the cells that its undo writes; `latest` is the change that has the rest.

-- Each statement is described as gmonk.analysis reads it, with a letter and an operand for each column:
--   .  written only where the value changed      a  adds to it, by the operand if there is one
--   s  written or read, whatever the value       g  likewise, but it also reads the column
-- An after image that does not match the statement's pattern has a change that the statement cannot have made.

-- SQL for column `n`: what to take from any change, the aggregates over a key's later changes, and what follows for
-- the selected change: whether its undo is certain, its composed before and after cells, and its op code.
--   For a counter in column 2: per_key sums new_2 - old_2 into added_2, and the composed change goes from
--   old_2 + added_2 to new_2 + added_2. So 100 -> 110 under a later +5 becomes 105 -> 115.
CREATE OR REPLACE FUNCTION gmonk.composed_cell(l gmonk.layout, n integer, OUT per_change text, OUT per_key text,
                                               OUT certain text, OUT before text, OUT after text, OUT code text)
LANGUAGE plpgsql IMMUTABLE @PIN_PATH@ AS $$
DECLARE
    modifier integer := l.typmods[n] - 4;
    bound text := CASE l.types[n] WHEN 'int2' THEN '32767' WHEN 'int4' THEN '2147483647' WHEN 'int8' THEN '9223372036854775807'
                  WHEN 'numeric' THEN CASE WHEN modifier < 0 THEN '1e1000'
                                           WHEN modifier & 2047 < 1024 THEN '1e' || (modifier >> 16) - (modifier & 2047) END END;
    exact text := CASE WHEN l.types[n] IN ('int2', 'int4') THEN 'bigint' ELSE 'numeric' END;
    alone text := format($e$new_%s = @ABSENT@$e$, n) || CASE WHEN l.declared[n] = 'bookkeeping' THEN ' OR written_' || n ELSE '' END;
    -- Both images are numbers, and differ by the operand.
    adds text := format($e$CASE WHEN old_%1$s ~>=~ '-' AND new_%1$s ~>=~ '-'
                           THEN operand_%1$s IS NULL OR new_%1$s::%2$s - old_%1$s::%2$s = operand_%1$s ELSE false END$e$, n, exact);
BEGIN
    per_change := format($e$split_part(before, @SEPARATOR@, %1$s) AS old_%1$s, split_part(after, @SEPARATOR@, %1$s) AS new_%1$s$e$, n);
    per_key := format($e$bool_or(new_%1$s <> @ABSENT@ OR letter_%1$s <> '.') AS written_%1$s$e$, n);
    certain := format('%s OR NOT written_%s', alone, n);
    before := format('CASE WHEN %2$s THEN %3$s WHEN NOT written_%1$s THEN old_%1$s', n, alone,
                     CASE WHEN n = ANY (l.key) THEN 'old_' || n ELSE $e$@ABSENT@$e$ END);
    after := format($e$CASE WHEN %2$s THEN @ABSENT@ WHEN NOT written_%1$s THEN new_%1$s$e$, n, alone);
    code := format($e$CASE WHEN %2$s THEN '.' ELSE substr(ops, %1$s, 1) END$e$, n, alone);
    IF bound IS NOT NULL THEN
        per_key := per_key || format($e$,
            bool_and(CASE letter_%1$s WHEN 'a' THEN %3$s ELSE letter_%1$s = '.' AND new_%1$s = @ABSENT@ END) AS adds_%1$s,
            sum(new_%1$s::%2$s - old_%1$s::%2$s) FILTER (WHERE old_%1$s ~>=~ '-' AND new_%1$s ~>=~ '-')::numeric AS added_%1$s,
            max(abs(new_%1$s::%2$s)) FILTER (WHERE new_%1$s ~>=~ '-') AS peak_%1$s$e$, n, exact, adds);
        -- No later write would have overflowed, and a numeric keeps the scale that it would have had.
        certain := certain || format($e$ OR CASE WHEN substr(ops, %1$s, 1) = 'a' AND adds_%1$s AND letter_%1$s IN ('a', 'g') AND %3$s
            THEN peak_%1$s + abs(new_%1$s::%2$s - old_%1$s::%2$s) < %4$s %5$s END$e$, n, exact, adds, bound,
            CASE WHEN l.types[n] = 'numeric' THEN format('AND scale(new_%1$s::numeric) = scale(old_%1$s::numeric)', n) END);
        before := before || format(' ELSE (old_%1$s::numeric + added_%1$s)::text', n);
        after := after || format(' ELSE (new_%1$s::numeric + added_%1$s)::text', n);
    END IF;
    before := before || ' END';
    after := after || ' END';
END $$;

-- The table's changes outside the spans, from position `first` to `last`; unless `scan`, only those with their keys.
CREATE OR REPLACE FUNCTION gmonk.later_changes(relation integer, spans jsonb, first bigint, last bigint, scan boolean)
RETURNS text LANGUAGE sql
RETURN format(CASE WHEN scan THEN '(SELECT c.* FROM unnest(int8multirange(int8range(%2$s, %3$s + 1)) - %4$L) gap, LATERAL (
               SELECT * FROM gmonk.change WHERE pos >= lower(gap) AND pos < upper(gap) AND relation + 0 = %1$s OFFSET 0) c
           UNION ALL SELECT * FROM gmonk.packed_between(%1$s, %2$s, %3$s))'
    ELSE '(SELECT c.* FROM (SELECT DISTINCT key FROM %5$s own) k, LATERAL (
               SELECT * FROM gmonk.change WHERE relation = %1$s AND key = k.key AND (pos >> 16)::integer >= (%2$s::bigint >> 16)::integer
               UNION ALL SELECT * FROM gmonk.change WHERE relation = %1$s AND moved = k.key OFFSET 0) c
           WHERE pos BETWEEN %2$s AND %3$s AND NOT pos <@ %4$L::int8multirange
           UNION ALL SELECT * FROM gmonk.packed_at_keys(%1$s, ARRAY(SELECT key FROM %5$s own), %2$s, %3$s))' END,
    relation, first, last, spans ->> 'ranges', gmonk.bulk_changes(relation, spans));

-- One change of each statement involved, how many it has made outside the spans, and whether those moved a key.
CREATE OR REPLACE FUNCTION gmonk.statements_since(relation integer, spans jsonb, first bigint, last bigint, scan boolean)
RETURNS TABLE (pos bigint, later bigint, moves boolean) LANGUAGE plpgsql SECURITY DEFINER
@PIN_PATH@ SET enable_seqscan = off SET enable_sort = off AS $$
BEGIN
    RETURN QUERY EXECUTE format('SELECT min(pos), count(*), count(moved) > 0 FROM %s c GROUP BY statement, kind',
                                gmonk.later_changes(relation, spans, first, last, scan));
    IF FOUND THEN
        RETURN QUERY EXECUTE format($e$SELECT min(pos), 0::bigint, false FROM %s c WHERE kind = 'u' GROUP BY statement$e$,
                                    gmonk.bulk_changes(relation, spans));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION gmonk.composed_table() RETURNS regclass LANGUAGE sql
RETURN gmonk.image_scratch('composed', 'action bigint, pos bigint, statement bigint, root bigint, owner bigint, latest bigint,
                                        relation integer, negated boolean, kind "char", key text COLLATE "C", before text, after text, ops text');

-- A key is left for the planner if it gets several composed changes, or one with no `kind`. A change that is undone
-- already gets none: whatever else has happened to its row, the planner would pass over it.
-- `written` are the subscripts that the spans' updates write.
CREATE OR REPLACE FUNCTION gmonk.compose(relation integer, spans jsonb, first bigint, last bigint, scan boolean,
                                         written integer[], statements bigint[], letters text[], operands text[], patterns text[])
RETURNS void LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ SET enable_seqscan = off
SET enable_mergejoin = off SET enable_nestloop = off SET enable_sort = off SET work_mem = '128MB' AS $$
DECLARE
    l gmonk.layout := gmonk.layout_of(relation);
    own text := gmonk.bulk_changes(relation, spans);
    composed regclass := gmonk.composed_table();
    c record;
BEGIN
    SELECT string_agg(', ' || per_change, '') FILTER (WHERE is_written) AS per_change,
           string_agg(', ' || per_key, '') FILTER (WHERE is_written) AS per_key,
           string_agg(format($e$, substr(letters, %1$s, 1)::"char" AS letter_%1$s,
                                  nullif(split_part(operands, @SEPARATOR@, %1$s), '')::numeric AS operand_%1$s$e$, n), '') FILTER (WHERE is_written) AS outline,
           string_agg(' AND (' || certain || ')', '') FILTER (WHERE is_written) AS certain,
           string_agg(CASE WHEN is_written THEN before WHEN n = ANY (l.key) THEN format($e$split_part(before, @SEPARATOR@, %s)$e$, n)
                           ELSE $e$@ABSENT@$e$ END, ', ' ORDER BY n) AS before,
           string_agg(CASE WHEN is_written THEN after ELSE $e$@ABSENT@$e$ END, ', ' ORDER BY n) AS after,
           string_agg(CASE WHEN is_written THEN code ELSE $e$'.'$e$ END, ', ' ORDER BY n) AS ops
    INTO c FROM generate_subscripts(l.names, 1) n, gmonk.composed_cell(l, n), LATERAL (SELECT n = ANY (written)) w (is_written);
    EXECUTE format('DELETE FROM %s WHERE relation = %s', composed, relation);
    EXECUTE format($e$
        WITH outline AS MATERIALIZED (SELECT statement, pattern %1$s FROM unnest($1, $2, $3, $5) s (statement, letters, operands, pattern)),
        later AS (
            SELECT key, min(pos) AS next, max(pos) AS latest, bool_and(kind = 'u' AND root IS NULL AND undoes IS NULL AND after LIKE pattern) AS all_updates,
                   CASE WHEN count(*) %% 2 = 0 AND bool_and(undoes IS NOT NULL AND root IS NOT NULL AND kind <> 'n' AND (strpos(ops, @FORCED@) > 0) IS NOT TRUE)
                             AND min(root) = max(root) THEN min(root) END AS redone,
                   CASE WHEN count(root) %% 2 = 1 AND bool_and((undoes IS NULL) = (root IS NULL)) AND min(root) = max(root)
                        THEN min(root) END AS undone %2$s
            FROM (SELECT key, pos, kind, undoes, root, ops, statement, after %3$s FROM %4$s c OFFSET 0) c LEFT JOIN outline USING (statement) GROUP BY key)
        INSERT INTO %5$s
        SELECT action, pos, statement, root, owner, CASE WHEN composes THEN latest END, $4, negated,
               CASE WHEN composes OR moved IS NULL AND (next IS NULL OR next > pos AND redone = coalesce(root, pos) AND undoes IS NULL)
                    THEN kind END, key,
               CASE WHEN composes THEN concat_ws(@SEPARATOR@, VARIADIC ARRAY[%6$s]) ELSE before END,
               CASE WHEN composes THEN concat_ws(@SEPARATOR@, VARIADIC ARRAY[%7$s]) ELSE after END,
               CASE WHEN composes THEN concat(VARIADIC ARRAY[%8$s]) ELSE ops END
        FROM (SELECT *, CASE WHEN kind = 'u' AND moved IS NULL AND all_updates AND next > pos THEN true %9$s END AS composes
              FROM (SELECT action, pos, statement, root, owner, negated, undoes, kind, key, moved, before, after, ops %3$s FROM %10$s c OFFSET 0) c
              LEFT JOIN outline USING (statement) LEFT JOIN later USING (key)
              WHERE (undone = pos AND moved IS NULL) IS NOT TRUE ORDER BY pos OFFSET 0) j $e$,
        c.outline, c.per_key, c.per_change, gmonk.later_changes(relation, spans, first, last, scan), composed,
        c.before, c.after, c.ops, c.certain, own)
    USING statements, letters, operands, relation, patterns;
END $$;

-- Composed changes with their whole before images. Every `latest` has its change, so the join could be a left one.
-- A full one cannot become a nested loop, which the planner would choose for want of statistics.
CREATE OR REPLACE FUNCTION gmonk.filled_in(l gmonk.layout, changes text) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT format($e$(
    SELECT action, pos, statement, root, owner, negated, kind, key, after, ops,
           CASE WHEN found IS NULL THEN before ELSE concat_ws(@SEPARATOR@, VARIADIC ARRAY[%1$s]) END AS before
    FROM (SELECT *, string_to_array(found_before || @SEPARATOR@, @SEPARATOR@) AS found_b,
                 string_to_array(found_after || @SEPARATOR@, @SEPARATOR@) AS found_a
          FROM %2$s c OFFSET 0) c OFFSET 0)$e$,
    string_agg(format($e$CASE WHEN a[%1$s] <> @ABSENT@ THEN b[%1$s] WHEN found_a[%1$s] <> @ABSENT@ THEN found_a[%1$s] ELSE found_b[%1$s] END$e$, n),
               ', ' ORDER BY n),
    gmonk.with_cell_arrays(format($e$(
        SELECT * FROM %1$s c FULL JOIN (SELECT pos, before, after FROM gmonk.changes_at(ARRAY(SELECT latest FROM %1$s c))
        ) z (found, found_before, found_after) ON found = latest ORDER BY pos)$e$, changes)))
FROM generate_subscripts(l.names, 1) n);
