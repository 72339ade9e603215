-- Working out what a table's rows were at an earlier position, for `state-at`.
--
-- The sources are the next change's before image, rows that a schema change saved, the previous change's after image,
-- and last of all the live row. None counts across a break in the history. All the rows of a table go through one query,
-- which spills to disk, so their number is not bounded by memory.
--
-- Until the last step, a row is SQL NULL while nothing is known of it, and JSON null once it is known to have been absent.

CREATE OR REPLACE FUNCTION gmonk.is_whole("row" jsonb, names text[]) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN ("row" = 'null' OR "row" ?& names) IS TRUE;

CREATE OR REPLACE FUNCTION gmonk.shown_names(l gmonk.layout) RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT name FROM unnest((l).names, (l).declared) u (name, declared) WHERE declared <> 'hidden');

-- What the journal alone knows of the gmonk.wanted_keys just before position `at`. The positions up to `own_last` are
-- an action's, and never pruned. `why` is the reason to give if the row is not whole. `needs_live` says that nothing
-- has written the row since, so that the live row can supply the rest, but for its `rewritten` columns.
-- `no_live` is the reason to give instead where the live row cannot be used.
CREATE OR REPLACE FUNCTION gmonk.journaled_rows(l gmonk.layout, at bigint, own_last bigint, run bigint, typed jsonb, no_live text)
RETURNS TABLE (key jsonb, "row" jsonb, copies bigint, why text, needs_live boolean, rewritten text[])
LANGUAGE plpgsql @PIN_PATH@ @PLAN_ONCE@ AS $$
#variable_conflict use_column
DECLARE
    key_names text[] := gmonk.names_in(l, gmonk.identity(l));
    shown text[] := gmonk.shown_names(l);
    only_key text := gmonk.key_of(key_names, typed);
    pruned_to bigint := (SELECT s.pruned_to FROM gmonk.state s);
    breaks jsonb := (SELECT coalesce(jsonb_agg(w), '[]') FROM gmonk.history_breaks(l.relation) w);
    behind record;
    ahead record;
    first bigint;
    last bigint;
    lapsed boolean;
    saved_whole boolean;
BEGIN
    SELECT * INTO behind FROM gmonk.breaks_in(breaks) WHERE pos < at AND what NOT IN ('rewrite', 'saved') ORDER BY pos DESC LIMIT 1;
    SELECT * INTO ahead FROM gmonk.breaks_in(breaks) WHERE pos >= at AND what NOT IN ('rewrite', 'saved') ORDER BY pos LIMIT 1;
    first := coalesce(behind.pos, 0);
    last := coalesce(ahead.pos, @LAST_POSITION@);
    IF ahead.what = 'created' OR l.capture IS NULL OR (gmonk.layout_at(l.relation, at)).id IS NULL THEN
        RETURN QUERY
        SELECT k.given, CASE WHEN ahead.what = 'created' THEN 'null'::jsonb END, 1::bigint,
               'the table was not covered at that time', false, '{}'::text[]
        FROM gmonk.wanted_keys(run, l, at, typed) k GROUP BY 1;
        RETURN;
    END IF;
    lapsed := ahead.what IS NOT DISTINCT FROM 'lapse'
        AND NOT EXISTS (SELECT FROM gmonk.changes_between(l.relation, at, last));
    saved_whole := ahead.what = 'emptied' AND EXISTS (
        SELECT FROM gmonk.saved_copy WHERE change = ANY (gmonk.pieces_of(ahead.ref)) AND relation = l.relation AND kind <> 'cells');

    -- Each step adds a source. OFFSET 0 keeps the planner from copying a step's expressions into each of their uses.
    RETURN QUERY
    WITH named AS MATERIALIZED (
        SELECT o.id, gmonk.names_in(l, o.column_ids) AS names FROM gmonk.layout o WHERE o.relation = l.relation
    ), rewrites AS MATERIALIZED (
        SELECT w.pos, name FROM gmonk.breaks_in(breaks) w, unnest(gmonk.names_in(l, w.columns)) name
    ), saved AS (
        SELECT gmonk.key_of(key_names, r) AS key, w.pos, r
        FROM gmonk.breaks_in(breaks) w, LATERAL (
            SELECT * FROM gmonk.saved_rows(l, w.ref, gmonk.rewritten(breaks, at, w.pos, w.ref)) OFFSET 0) s (r)
        WHERE w.pos >= at AND (w.what = 'saved' AND w.pos < last OR w.pos = last AND saved_whole) OFFSET 0
    ), wanted AS (
        -- Grouped rather than joined, since the planner knows the size of neither side.
        SELECT key, (array_agg(given) FILTER (WHERE pos IS NULL))[1] AS given, count(*) FILTER (WHERE pos = last) AS saved_copies,
               array_agg(pos) FILTER (WHERE pos IS NOT NULL) AS saved_at, array_agg(r) FILTER (WHERE pos IS NOT NULL) AS saved_rows,
               CASE WHEN pruned_to > first THEN gmonk.complete_from(l.relation, key, pruned_to) ELSE 0 END AS complete
        FROM (SELECT k.key COLLATE "C", k.given, NULL::bigint, NULL::jsonb FROM gmonk.wanted_keys(run, l, at, typed) k
              UNION ALL SELECT key COLLATE "C", NULL, pos, r FROM saved WHERE key = coalesce(only_key, key)
              ORDER BY 1) u (key, given, pos, r)
        GROUP BY key, CASE WHEN key IS NULL THEN given END HAVING bool_or(pos IS NULL) OFFSET 0
    ), next_indexed AS MATERIALIZED (
        SELECT w.*, (SELECT c FROM gmonk.indexed_near(l.relation, w.key, at, last, false) c) AS indexed FROM wanted w
    ), next_change AS (
        -- The packs are searched once for all the keys, and only as far as they could hold a nearer change.
        SELECT w.*, CASE WHEN (packed).pos < coalesce((indexed).pos, last + 1) THEN packed
                         WHEN (indexed).moved = w.key AND l.key <> '{}' THEN gmonk.change_of_holder(indexed, w.key, last, false)
                         ELSE indexed END AS next
        FROM next_indexed w LEFT JOIN gmonk.packed_near_each(l.relation, ARRAY(SELECT key FROM next_indexed), at, (
            SELECT max(coalesce((indexed).pos, last)) FROM next_indexed), false) packed ON packed.key = w.key OFFSET 0
    ), from_next AS (
        -- Nothing wrote the row from `at` to `untouched_to`.
        SELECT key, given, saved_copies, saved_at, saved_rows, complete, (next).pos AS next_pos, untouched_to,
               CASE WHEN ((next).pos <= untouched_to) IS NOT TRUE THEN NULL
                    WHEN (next).kind = 'i' OR (next).key <> key THEN 'null'
                    ELSE gmonk.image_json((SELECT names FROM named WHERE id = (next).layout), (next).before)
                         - ARRAY(SELECT name FROM rewrites WHERE pos BETWEEN at AND (next).pos) END AS known
        FROM next_change, LATERAL (
            SELECT CASE WHEN complete < at OR (next).pos <= own_last THEN coalesce((next).pos, last) ELSE own_last END) u (untouched_to)
        OFFSET 0
    ), from_saved AS (
        SELECT key, given, saved_copies, complete, next_pos, untouched_to, coalesce(
                   CASE WHEN saved_at IS NULL THEN known
                        WHEN known IS NULL AND cardinality(saved_at) = 1 THEN CASE WHEN saved_at[1] <= untouched_to THEN saved_rows[1] END
                        ELSE gmonk.with_cells(known, (
                            SELECT jsonb_object_agg(c.key, c.value ORDER BY s.pos DESC)
                            FROM unnest(saved_at, saved_rows) s (pos, r), jsonb_each(s.r) c WHERE s.pos <= untouched_to)) END,
                   CASE WHEN saved_whole AND untouched_to >= last THEN 'null'::jsonb END) AS known
        FROM from_next OFFSET 0
    ), previous_indexed AS MATERIALIZED (
        SELECT s.*, is_needed, (SELECT c FROM gmonk.indexed_near(l.relation, s.key, first, at - 1, true) c WHERE is_needed) AS indexed
        FROM from_saved s, LATERAL (SELECT NOT (lapsed OR gmonk.is_whole(known, shown))) n (is_needed)
    ), previous_change AS (
        SELECT s.*, CASE WHEN (packed).pos > coalesce((indexed).pos, -1) THEN packed
                         WHEN (indexed).moved IS NOT NULL AND (indexed).key = s.key AND l.key <> '{}'
                         THEN gmonk.change_of_holder(indexed, s.key, first, true) ELSE indexed END AS previous
        FROM previous_indexed s LEFT JOIN gmonk.packed_near_each(l.relation, ARRAY(SELECT key FROM previous_indexed WHERE is_needed), (
            SELECT min(coalesce((indexed).pos, first)) FROM previous_indexed WHERE is_needed), at - 1, true) packed
            ON packed.key = s.key OFFSET 0
    ), packed_copies AS (
        SELECT key, array_agg(CASE kind WHEN 'i' THEN pos ELSE -pos END) AS packed
        FROM gmonk.packed_at_keys(l.relation, ARRAY(SELECT key FROM previous_indexed WHERE l.key = '{}'), first,
                                  greatest(last, own_last), '{i,d}') GROUP BY key
    ), previous_image AS (
        SELECT key, given, saved_copies, complete, next_pos, untouched_to, known,
               CASE WHEN lapsed OR gmonk.is_whole(known, shown)
                         OR (coalesce((previous).pos, CASE WHEN behind.what = 'emptied' THEN first END) >= complete) IS NOT TRUE THEN NULL
                    WHEN (previous).pos IS NULL OR (previous).kind = 'd' OR (previous).moved <> key THEN 'null'
                    ELSE gmonk.image_json((SELECT names FROM named WHERE id = (previous).layout), (previous).after, (previous).before)
                         - ARRAY(SELECT name FROM rewrites WHERE pos BETWEEN (previous).pos AND at) END AS earlier
        FROM previous_change OFFSET 0
    ), from_previous AS (
        SELECT given, complete, next_pos, gmonk.with_cells(known, earlier) AS known,
               next_pos IS NULL AND ahead.pos IS NULL AND untouched_to = last AND l.key <> '{}' AND key IS NOT NULL AS unchanged_since,
               CASE WHEN l.key = '{}' AND key IS NOT NULL THEN greatest(
                   gmonk.equal_rows(l.relation, key, packed, CASE WHEN lapsed THEN at ELSE greatest(first, least(complete, at)) END,
                                    at, CASE WHEN complete < at THEN last ELSE own_last END),
                   CASE WHEN untouched_to >= last THEN saved_copies END) END AS equal_rows
        FROM previous_image LEFT JOIN packed_copies USING (key) OFFSET 0)
    SELECT given, CASE WHEN equal_rows > 0 THEN given ELSE known END, greatest(equal_rows, 1),
           CASE WHEN NOT gmonk.is_whole(known, shown) THEN coalesce(
               CASE WHEN unchanged_since THEN no_live END,
               CASE WHEN complete >= at THEN 'its history around that time has been pruned' END,
               CASE WHEN next_pos IS NULL THEN ahead.why END,
               (SELECT w.why FROM gmonk.breaks_in(breaks) w WHERE pos >= at AND what = 'rewrite' ORDER BY pos LIMIT 1),
               'the journal holds no such image') END,
           unchanged_since AND no_live IS NULL AND NOT gmonk.is_whole(known, shown),
           ARRAY(SELECT name FROM rewrites WHERE pos BETWEEN at AND last)
    FROM from_previous;
END $$;

-- The same rows, completed from the live table with the caller's own rights. A live row is a source only if the journal,
-- once it has caught up with the reading, shows no change. So the query takes its snapshot of the table and then waits
-- for the daemon, and gmonk.journaled_rows, which is volatile, reads the journal with a later snapshot.
CREATE OR REPLACE FUNCTION gmonk.rows_with_live_cells(l gmonk.layout, at bigint, own_last bigint, run bigint, typed jsonb,
                                                      patience interval)
RETURNS TABLE (key jsonb, "row" jsonb, copies bigint, why text) LANGUAGE plpgsql @PIN_PATH@ @PIN_OUTPUT@ SET row_security = off AS $$
DECLARE
    r gmonk.relation := (SELECT x FROM gmonk.relation x WHERE id = l.relation);
    columns integer[] := ARRAY(SELECT c.id FROM gmonk.live_columns(l.relation) c, array_position(l.column_ids, c.id) n
                               WHERE l.declared[n] <> 'hidden' AND c.id <> ALL (r.hidden));
    same_key text;
BEGIN
    -- t.id = (CASE WHEN j.needs_live THEN j.key ->> 'id' END)::integer. A cast to a user's type could run their code.
    SELECT string_agg(CASE WHEN b.type < 16384 THEN format('t.%I = (%s)::%s', c.name, wanted, format_type(b.type, -1))
                           ELSE format('gmonk.folded(%1$L, concat(t.%2$I)) = gmonk.folded(%1$L, %3$s)', l.types[k], c.name, wanted) END,
                      ' AND ') INTO same_key
    FROM unnest(l.key) k JOIN gmonk.live_columns(l.relation) c ON c.id = l.column_ids[k]
    JOIN pg_attribute a ON a.attrelid = r.relid AND a.attnum = c.attnum, gmonk.base_type(a.atttypid, -1) b,
         format('CASE WHEN j.needs_live THEN j.key ->> %L END', l.names[k]) wanted;
    RETURN QUERY EXECUTE format($query$
        SELECT key, CASE WHEN needs_live THEN gmonk.with_cells("row", live) ELSE "row" END, copies, why FROM (
            SELECT j.*, CASE WHEN t.tableoid IS NULL THEN 'null' ELSE jsonb_object($7, %s) - j.rewritten END AS live
            FROM gmonk.journaled_rows($1, $2, $3, $4, $5, CASE WHEN NOT gmonk.await_journal($6)
                                      THEN 'the journal has not caught up, so the live row proves nothing' END) j
            LEFT JOIN %s t ON %s OFFSET 0) x$query$,
        gmonk.cells_sql(l.relation, columns), coalesce('ONLY ' || r.relid::text, '(SELECT NULL::oid AS tableoid)'),
        coalesce(same_key, 'false'))
    USING l, at, own_last, run, typed, patience, gmonk.names_in(l, columns);
EXCEPTION WHEN insufficient_privilege THEN
    RETURN QUERY SELECT j.key, j."row", j.copies, j.why FROM gmonk.journaled_rows(
        l, at, own_last, run, typed, 'the journal has no image of it, and this role may not read the table') j;
END $$;

-- The rows at the gmonk.wanted_keys just before position `at`, in the order of their keys. `unknown` says why a row is
-- incomplete, and is null when it is certain. It waits for the daemon only if it has to read the live table.
CREATE OR REPLACE FUNCTION gmonk.past_rows(l gmonk.layout, at bigint, own_last bigint, run bigint, typed jsonb, patience interval)
RETURNS TABLE (key jsonb, "row" jsonb, unknown text) LANGUAGE plpgsql @PIN_PATH@ SET jit = off AS $$
#variable_conflict use_column
DECLARE
    shown text[] := gmonk.shown_names(l);
    numbered_by text := CASE WHEN l.types[l.key[1]] IN ('int2', 'int4', 'int8') THEN l.names[l.key[1]] END;
BEGIN
    RETURN QUERY
    WITH journaled AS MATERIALIZED (SELECT * FROM gmonk.journaled_rows(l, at, own_last, run, typed, NULL))
    SELECT key, nullif("row", 'null'), CASE WHEN NOT gmonk.is_whole("row", shown) THEN concat((
               SELECT 'only some columns are known, not ' || string_agg(name, ', ') || ': '
               FROM unnest(shown) name WHERE NOT "row" ? name), why) END
    FROM (SELECT key, "row", why, generate_series(1, copies) FROM (
              SELECT key, "row", copies, why FROM journaled WHERE NOT EXISTS (SELECT FROM journaled WHERE needs_live)
              UNION ALL
              SELECT * FROM gmonk.rows_with_live_cells(l, at, own_last, run, typed, patience)
              WHERE EXISTS (SELECT FROM journaled WHERE needs_live)) found) repeated
    ORDER BY CASE WHEN key ->> numbered_by ~ '^-?[0-9]+$' THEN (key ->> numbered_by)::numeric END, key;
END $$;
