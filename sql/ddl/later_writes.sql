-- What others have written to a table since a schema change, and whether its undo would discard that.

CREATE OR REPLACE FUNCTION gmonk.write_in_words(c gmonk.change) RETURNS text LANGUAGE plpgsql STABLE STRICT @PIN_PATH@ AS $$
BEGIN
    RETURN (
        SELECT format('%s (%s) was %s at %s by %s', gmonk.table_name(c.relation),
            (SELECT left(string_agg(k.key || '=' || coalesce(value, 'NULL'), ', '), 200)
             FROM jsonb_each_text(gmonk.image_json(l.names, coalesce(c.before, c.after), NULL, nullif(l.key, '{}'))) k),
            CASE c.kind WHEN 'i' THEN 'inserted' WHEN 'u' THEN 'updated' ELSE 'deleted' END, date_trunc('second', c.committed_at),
            coalesce((SELECT format('action %s of run %s', seq, run_id) FROM gmonk.action_at(c.pos) a JOIN gmonk.run r ON r.id = a.run), 'an untagged writer'))
        FROM gmonk.layout l WHERE l.id = c.layout);
END $$;

-- Why the journal cannot say what was written.
CREATE OR REPLACE FUNCTION gmonk.why_unwatched(relation integer, since bigint) RETURNS text LANGUAGE sql STABLE
RETURN format('writes to %s since then may be missing from the journal: ', gmonk.table_name(relation)) || coalesce(
    (SELECT detail ->> 'reason' FROM gmonk.event e
     WHERE kind = 'gap' AND (e.relation = why_unwatched.relation OR e.relation IS NULL) AND pos > since
       AND NOT detail ? 'actions' LIMIT 1),  -- the planner blocks those that a gap lists
    (SELECT reason FROM gmonk.relation WHERE id = why_unwatched.relation AND capture IS NULL AND relid IS NOT NULL));

-- A later rewrite of one of these columns (of any, if null), or a later TRUNCATE if that `counts`.
CREATE OR REPLACE FUNCTION gmonk.unseen_write(relation integer, since bigint, undone int8multirange, assumed bigint[],
                                              columns integer[], counts boolean)
RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN (
        SELECT format('%s was %s at %s', gmonk.table_name(e.relation),
                      CASE detail ->> 'what' WHEN 'truncate'
                          THEN 'truncated' ELSE 'rewritten by a change of type' END, date_trunc('second', at))
        FROM gmonk.event e
        WHERE kind = 'unseen' AND e.relation = unseen_write.relation AND pos > since AND (ref IS NOT NULL OR NOT undone @> pos)
          AND CASE detail ->> 'what' WHEN 'truncate' THEN counts WHEN 'restore' THEN false
                   ELSE columns IS NULL OR columns && ARRAY(SELECT jsonb_array_elements(detail -> 'columns')::integer) END
          AND NOT gmonk.schema_change_cancelled(gmonk.piece_holding(ref, e.relation), since, assumed)
          -- Nor is it a later write to undo or redo another piece of the same statement.
          AND (gmonk.origin_of(ref) = (SELECT gmonk.origin_of(x.ref) FROM gmonk.event x WHERE x.pos = since AND x.kind = 'schema')) IS NOT TRUE
        LIMIT 1);
END $$;

-- Whether the text of the change's statement assigns a column of this name.
CREATE OR REPLACE FUNCTION gmonk.may_assign(c gmonk.change, column_name text) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM gmonk.statement s JOIN gmonk.statement source ON source.id = s.source WHERE s.id = (c).statement
               AND source.text ~* format(E'(\\mset|,)\\s*"?%s"?\\s*=', regexp_replace(column_name, E'\\W', E'\\\\\\&', 'g')));

-- A write that stored something in one of these columns, even the value that it had.
-- An insert that left a column which `is_new` at its `filler` did not.
CREATE OR REPLACE FUNCTION gmonk.write_to_columns(relation integer, since bigint, undone int8multirange, columns integer[],
                                                  filler text, is_new boolean)
RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN (
        SELECT format('%s, which wrote %I', gmonk.write_in_words(c), l.names[at])
        FROM gmonk.standing_rows(relation, since, undone) c JOIN gmonk.layout l ON l.id = c.layout,
             unnest(columns) wanted, array_position(l.column_ids, wanted) at, LATERAL (SELECT (gmonk.cells(c.after))[at]) v (cell)
        WHERE at IS NOT NULL AND CASE
            WHEN c.kind = 'i' THEN NOT is_new OR coalesce(cell, @NULL@) <> gmonk.cell(filler)
            ELSE cell IS DISTINCT FROM @ABSENT@ OR gmonk.may_assign(c, l.names[at]) END
        LIMIT 1);
END $$;

-- The journal's key for these cells of a saved row.
CREATE OR REPLACE FUNCTION gmonk.saved_key(cells text[]) RETURNS text LANGUAGE sql STABLE
RETURN gmonk.short_key((SELECT string_agg(gmonk.cell(v), @SEPARATOR@) FROM unnest(cells) v));

-- The ids of a keyed copy's rows, by the journal's key.
CREATE OR REPLACE FUNCTION gmonk.saved_keys(saved gmonk.saved_copy) RETURNS TABLE (key text, id bigint, cells text[]) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT CASE WHEN (saved).matched = 1 AND cells[1] !~ @RESERVED@ THEN gmonk.short_key(cells[1])
                ELSE gmonk.saved_key(cells[:(saved).matched]) END COLLATE "C", gmonk.saved_row_id((saved).relation, cells), cells
    FROM gmonk.saved_row WHERE copy = (saved).id;
END;

-- A later write that the journal has under another key than the copy's, so that it could be to any of the saved rows.
CREATE OR REPLACE FUNCTION gmonk.write_under_other_key(saved gmonk.saved_copy, since bigint, undone int8multirange) RETURNS text
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    saved_key integer[] := saved.columns[:saved.matched];
    others integer[] := ARRAY(SELECT id FROM gmonk.layout l, gmonk.identity(l) own
                              WHERE relation = saved.relation AND NOT (own @> saved_key AND own <@ saved_key));
BEGIN
    IF NOT saved.keyed OR saved.rows = 0 OR others = '{}' THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT 'the table has had another key since, and ' || gmonk.write_in_words(c)
            FROM gmonk.standing_changes(saved.relation, since, undone) c WHERE layout = ANY (others) LIMIT 1);
END $$;

-- Whether a change inserted this very row.
CREATE OR REPLACE FUNCTION gmonk.puts_back(c gmonk.change, columns integer[], cells text[]) RETURNS boolean LANGUAGE sql STABLE
RETURN (c).kind = 'i' AND (SELECT l.column_ids <@ columns AND cells = ARRAY(
    SELECT gmonk.value((gmonk.cells((c).after))[array_position(l.column_ids, u.id)]) COLLATE "C" FROM unnest(columns) u (id))
    FROM gmonk.layout l WHERE l.id = (c).layout);

-- The writes to rows that have the key of one in the copy. `same` is whether one just put that very row back.
CREATE OR REPLACE FUNCTION gmonk.writes_at_saved_keys(saved gmonk.saved_copy, since bigint, undone int8multirange)
RETURNS TABLE (change gmonk.change, same boolean) LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM gmonk.standing_rows(saved.relation, since, undone)) THEN
        RETURN;
    END IF;
    RETURN QUERY
    WITH keys AS MATERIALIZED (SELECT * FROM gmonk.saved_keys(saved))
    SELECT c, gmonk.puts_back(c, saved.columns, keys.cells) FROM gmonk.standing_rows(saved.relation, since, undone) c,
         LATERAL (VALUES (c.key), (c.moved)) v (key) JOIN keys ON keys.key = v.key;
END $$;

-- Each row of a keyed copy that a later write stands in the way of, with the kind of conflict and that write.
-- A truncated row's key that was taken and is free again is `repeated`: with the row there, that write would have failed.
CREATE OR REPLACE FUNCTION gmonk.writes_to_saved_rows(saved gmonk.saved_copy, since bigint, undone int8multirange)
RETURNS TABLE (id bigint, kind text, why text, change gmonk.change) LANGUAGE plpgsql STABLE
@PIN_PATH@ SET enable_nestloop = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    watched integer[] := gmonk.refilled_columns(saved);
BEGIN
    IF saved.rows = 0 OR NOT EXISTS (SELECT FROM gmonk.standing_changes(saved.relation, since, undone)) THEN
        RETURN;
    END IF;
    RETURN QUERY
    WITH keys AS MATERIALIZED (SELECT * FROM gmonk.saved_keys(saved)),
    writes AS MATERIALIZED (  -- `step` is what it did to the number of rows at the key
        SELECT c, v.key, v.step FROM gmonk.standing_changes(saved.relation, since, undone) c, LATERAL (VALUES
            (c.key, CASE WHEN c.kind = 'i' THEN 1 WHEN c.kind = 'd' OR c.moved IS NOT NULL THEN -1 ELSE 0 END), (c.moved, 1)) v (key, step)),
    at_key AS (
        SELECT c, keys.id, cells, step, sum(step) OVER one_key AS balance, count(*) OVER one_key AS how_many,
               max((c).pos) OVER one_key AS newest
        FROM writes JOIN keys USING (key) WINDOW one_key AS (PARTITION BY key))
    SELECT id, CASE WHEN taken THEN 'changed' ELSE 'repeated' END,
           CASE WHEN taken THEN 'another row has its key' ELSE 'another row has had its key since' END, c
    FROM at_key, LATERAL (SELECT step >= 0 OR balance > 0) t (taken)
    WHERE saved.kind = 'rows' AND (c).pos = newest AND NOT (how_many = 1 AND gmonk.puts_back(c, saved.columns, cells))
    UNION ALL
    SELECT id, 'changed', CASE step WHEN 0 THEN 'it has been given a value since' ELSE 'its key has passed to or from another row' END, c
    FROM at_key WHERE saved.kind = 'cells' AND (step = 1 OR (c).moved IS NOT NULL OR step = 0 AND watched <> '{}' AND EXISTS (
        SELECT FROM gmonk.layout l, unnest(l.column_ids, l.names, gmonk.cells((c).after)) u (id, name, cell)
        WHERE l.id = (c).layout AND u.id = ANY (watched) AND (cell IS DISTINCT FROM @ABSENT@ OR gmonk.may_assign(c, u.name))));
END $$;

-- An undo of another piece of the same statement, which has since brought rows or cells back to this table.
CREATE OR REPLACE FUNCTION gmonk.return_of_other_piece(c gmonk.schema_change, relation integer, column_id integer, since bigint,
                                                       undone int8multirange, assumed bigint[]) RETURNS text LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
BEGIN
    RETURN (SELECT format('more of what was saved was brought back at %s', date_trunc('second', at)) FROM gmonk.event e
            WHERE kind = 'unseen' AND e.relation = return_of_other_piece.relation AND pos > since AND NOT undone @> pos
              AND detail ->> 'what' = 'restore' AND (column_id IS NULL OR detail -> 'columns' @> to_jsonb(column_id))
              AND ref <> c.id AND gmonk.origin_of(ref) = gmonk.origin_of(c.id)
              AND NOT gmonk.schema_change_cancelled(ref, since, assumed) LIMIT 1);
END $$;

-- Whether others have put back all that a TRUNCATE removed, just as it was.
CREATE OR REPLACE FUNCTION gmonk.is_refilled(c gmonk.schema_change, since bigint, undone int8multirange) RETURNS boolean
LANGUAGE sql STABLE
RETURN (c).op = 'truncate' AND (
    SELECT coalesce(bool_and(keyed AND rows = (
        SELECT count(*) FROM gmonk.writes_at_saved_keys(s, since, undone) WHERE same)), false)
    FROM gmonk.saved_copy s WHERE s.change = (c).id AND rows > 0);

-- An undo that has since brought back rows which were deleted or truncated before `since`.
CREATE OR REPLACE FUNCTION gmonk.return_of_older_rows(relation integer, since bigint, undone int8multirange, assumed bigint[])
RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN coalesce(
        (SELECT gmonk.write_in_words(c) FROM gmonk.standing_rows(relation, since, undone) c
         WHERE kind = 'i' AND root < since LIMIT 1),
        (SELECT format('a TRUNCATE of %s was undone at %s', gmonk.table_name(e.relation), date_trunc('second', at))
         FROM gmonk.event e WHERE kind = 'unseen' AND e.relation = return_of_older_rows.relation AND pos > since
           AND detail = '{"what": "restore", "columns": []}' AND NOT gmonk.schema_change_cancelled(ref, since, assumed) LIMIT 1));
END $$;

-- A write after which saved cells might be given to the wrong row, or to none.
CREATE OR REPLACE FUNCTION gmonk.write_that_moved_rows(saved gmonk.saved_copy, since bigint, undone int8multirange) RETURNS text
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN (
        SELECT gmonk.write_in_words(c) FROM (
            SELECT c, min(pos) FILTER (WHERE kind = 'd') OVER (PARTITION BY key) AS deleted
            FROM gmonk.standing_changes(saved.relation, since, undone) c) x
        WHERE CASE WHEN saved.keyed THEN (c).kind = 'i' AND deleted < (c).pos OR (c).kind = 'u' AND EXISTS (
                       SELECT FROM gmonk.layout l, unnest(l.column_ids, gmonk.cells((c).after)) u (id, cell)
                       WHERE l.id = (c).layout AND u.id = ANY (saved.columns[:saved.matched]) AND cell IS DISTINCT FROM @ABSENT@)
                   ELSE (c).kind <> 'i' END
        LIMIT 1);
END $$;

-- In a copy of cells, the rows at whose key rows have since come or gone, by the write at `latest` and others. With no key, that is
-- all the other columns. A row is `replaced` if it has left and another has been given its key; of several equal rows, as many
-- count as were replaced. A row that left by a write which is `undone` is back, and so is one that went to an unused key and
-- returned from there. A row is `mixed` if it may still be there, among rows with the same key and other values.
CREATE OR REPLACE FUNCTION gmonk.disturbed_saved_rows(saved gmonk.saved_copy, since bigint, undone int8multirange)
RETURNS TABLE (tid tid, replaced boolean, mixed boolean, latest bigint)
LANGUAGE plpgsql STABLE @PIN_PATH@ SET enable_nestloop = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    emptied boolean := gmonk.unseen_write(saved.relation, since, undone, '{}', '{}', true) IS NOT NULL;
    copies bigint[] := ARRAY(SELECT id FROM gmonk.saved_copy WHERE relation = saved.relation AND kind = 'cells'
                               AND gmonk.origin_of(change) = gmonk.origin_of(saved.change));
BEGIN
    RETURN QUERY
    WITH placed AS MATERIALIZED (
        SELECT id AS layout, ARRAY(SELECT array_position(column_ids, c) FROM unnest(saved.columns[:saved.matched]) c) AS places
        FROM gmonk.layout WHERE relation = saved.relation
    ), passage AS MATERIALIZED (
        SELECT c.pos, v.arrives, (undone @> c.pos OR undone @> c.root) IS TRUE AS is_undone,
               ARRAY(SELECT gmonk.value(CASE own[p] WHEN @ABSENT@ THEN base[p] ELSE own[p] END) COLLATE "C" FROM unnest(places) p) AS k
        FROM gmonk.standing_changes(saved.relation, since, '{}') c JOIN placed USING (layout),
             LATERAL (VALUES (false, gmonk.cells(c.before), NULL), (true, gmonk.cells(c.after), gmonk.cells(c.before))) v (arrives, own, base)
        WHERE c.kind <> CASE WHEN arrives THEN 'd' ELSE 'i' END::"char" AND gmonk.changes_cells(c.kind, c.after, places)
    ), arrival AS (  -- an insert has no source
        SELECT a.k, a.is_undone, d.k AS source FROM passage a LEFT JOIN passage d ON d.pos = a.pos AND NOT d.arrives WHERE a.arrives
    ), detour AS (  -- a key that no row had when the values were saved, and to which rows have come from only one other
        SELECT k AS source, min(source) AS k FROM arrival a
        WHERE NOT EXISTS (SELECT FROM gmonk.saved_row r WHERE r.copy = ANY (copies) AND r.cells[:saved.matched] COLLATE "C" = a.k)
        GROUP BY a.k HAVING count(source) = count(*) AND min(source) = max(source)
    ), round_trips AS (
        SELECT k, count(*) AS trips FROM arrival JOIN detour USING (source, k) WHERE NOT is_undone GROUP BY k
    ), traffic AS (
        SELECT k, count(*) FILTER (WHERE arrives AND NOT is_undone) - coalesce(trips, 0) AS came,
               count(*) FILTER (WHERE NOT arrives AND NOT is_undone) - coalesce(trips, 0) AS went,
               saved.keyed AND min(pos) FILTER (WHERE NOT arrives) = min(pos) FILTER (WHERE NOT arrives AND is_undone) AS is_back,
               max(pos) FILTER (WHERE NOT is_undone) AS latest
        FROM passage LEFT JOIN round_trips USING (k) GROUP BY k, trips)
    SELECT r.ctid, came > 0 AND (emptied OR row_number() OVER at_key <= least(came, went)),
           NOT emptied AND went < count(*) OVER at_key AND (came > 0 OR min(r.cells) OVER at_key <> max(r.cells) OVER at_key), latest
    FROM gmonk.saved_row r JOIN traffic ON k = r.cells[:saved.matched] COLLATE "C"
    WHERE r.copy = saved.id AND (came > 0 OR went > 0) AND is_back IS NOT TRUE WINDOW at_key AS (PARTITION BY k);
END $$;

-- A delete from a table that took another's name, whose rows would take its place again.
CREATE OR REPLACE FUNCTION gmonk.delete_from_successor(relation integer, since bigint, undone int8multirange) RETURNS text
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    IF EXISTS (SELECT FROM gmonk.layout own JOIN gmonk.layout older USING (schema_name, table_name)
               JOIN gmonk.relation r ON r.id = older.relation
               WHERE own.relation = delete_from_successor.relation AND r.id < own.relation AND (r.relid IS NOT NULL OR EXISTS (
                   SELECT FROM gmonk.saved_copy s JOIN gmonk.event e ON e.kind = 'schema' AND e.ref = s.change
                   WHERE s.relation = r.id AND s.rows > 0 AND undone @> e.pos))) THEN
        RETURN (SELECT gmonk.write_in_words(c) FROM gmonk.standing_changes(relation, since, undone) c WHERE kind = 'd' LIMIT 1);
    END IF;
    RETURN NULL;
END $$;

-- Whether the table is live as the undo will find it: none of the `assumed` changes alters it.
CREATE OR REPLACE FUNCTION gmonk.is_settled(relation integer, assumed bigint[]) RETURNS boolean LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM gmonk.saved_copy s WHERE change = ANY (assumed) AND s.relation = is_settled.relation
        UNION ALL
        SELECT FROM gmonk.schema_part WHERE change = ANY (assumed) AND (coalesce(before, after)).relation = is_settled.relation);
END $$;

-- Each way in which undoing the change would discard or misplace data, as in gmonk.schema_conflict.
-- No write up to position `cleared` was in the way at an earlier look. Only an undo can make such a one stand again.
CREATE OR REPLACE FUNCTION gmonk.data_in_the_way(c gmonk.schema_change, since bigint, undone int8multirange, assumed bigint[],
                                                 cleared bigint)
RETURNS TABLE (status text, reason text, level text, object text, relation integer) LANGUAGE plpgsql @PIN_PATH@ AS $$
#variable_conflict use_column
DECLARE
    p gmonk.part;
    saved gmonk.saved_copy;
    rel regclass;
    retyped integer[];
    uncleared bigint := since;
    unmatched constant text := 'the saved values no longer match their rows for certain: ';
BEGIN
    IF cleared > since AND NOT EXISTS (SELECT FROM gmonk.action WHERE id > cleared AND kind = 'reversal') THEN
        uncleared := cleared;
    END IF;
    FOR p IN WITH added AS (SELECT (after).* FROM gmonk.schema_part WHERE change = c.id AND facet = '' AND (before).id IS NULL)
             SELECT * FROM added WHERE relation IS NOT NULL AND (parent IS NULL OR parent NOT IN (SELECT id FROM added)) LOOP
        rel := (SELECT relid FROM gmonk.relation WHERE id = p.relation);
        IF p.kind = 'table' AND gmonk.is_live(p.id) THEN
            RETURN QUERY VALUES ('drift', format('dropping %s would discard a later write: ', p.label)
                                          || gmonk.delete_from_successor(p.relation, since, undone), 'object', p.id, NULL::integer);
        END IF;
        CONTINUE WHEN gmonk.is_settled(p.relation, assumed)
                  AND (NOT gmonk.is_live(p.id) OR NOT gmonk.has_rows(rel, snapshot => true));
        RETURN QUERY SELECT *, 'object', p.id, NULL::integer FROM (VALUES
            ('blocked', CASE WHEN gmonk.has_rows(rel, snapshot => true) THEN gmonk.why_unwatched(p.relation, since) END),
            ('drift', format('dropping %s would discard a later write: ', p.label) || coalesce(
                CASE p.kind WHEN 'table' THEN (SELECT gmonk.write_in_words(x)
                                               FROM gmonk.standing_rows(p.relation, uncleared, undone) x LIMIT 1)
                            ELSE gmonk.write_to_columns(p.relation, uncleared, undone, ARRAY[p.column_id], p.filler, true) END,
                gmonk.unseen_write(p.relation, since, undone, assumed,
                                   CASE p.kind WHEN 'column' THEN ARRAY[p.column_id] END, false),
                gmonk.return_of_other_piece(c, p.relation, p.column_id, since, undone, assumed)))) v;
    END LOOP;
    -- Rows in tables that would leave their parent, or go with their extension.
    RETURN QUERY
    SELECT CASE (after).kind WHEN 'table' THEN 'drift' ELSE 'blocked' END,
           format('removing %s would take a later write with it: ', (after).label)
           || (SELECT gmonk.write_in_words(x) FROM gmonk.standing_rows(r.id, uncleared, undone) x LIMIT 1), 'object', schema_part.id, NULL::integer
    FROM gmonk.schema_part, unnest(gmonk.relations_among(gmonk.dependents(ARRAY[gmonk.address_of(schema_part.id)],
                                                                          detached => true))) t
    JOIN gmonk.relation r ON r.relid = t::regclass
    WHERE change = c.id AND (before).id IS NULL AND (facet LIKE 'parent %' OR facet = '' AND (after).kind = 'extension')
      AND NOT EXISTS (SELECT FROM gmonk.schema_part
                      WHERE change = c.id AND id = gmonk.object_id(gmonk.at('pg_class', t)) AND facet = '');
    FOR saved IN SELECT * FROM gmonk.saved_copy
    WHERE change = c.id AND kind <> 'table' OR change = c.undoes AND kind = 'rows' LOOP
        IF gmonk.is_settled(saved.relation, assumed)
           AND NOT EXISTS (SELECT FROM gmonk.relation WHERE id = saved.relation AND relid IS NOT NULL) THEN
            RETURN QUERY VALUES ('blocked', format('table %s has since been dropped', gmonk.table_name(saved.relation)),
                                 'object', NULL, saved.relation);
        ELSIF saved.kind = 'rows' THEN
            RETURN QUERY SELECT *, 'object', NULL, saved.relation FROM (VALUES
                ('blocked',
                 CASE WHEN saved.change <> c.id AND saved.rows > 0 THEN gmonk.why_unwatched(saved.relation, since) END),
                ('drift', CASE WHEN saved.change <> c.id THEN 'a row that it brought back has changed: '
                          || (SELECT gmonk.write_in_words(w.change) FROM gmonk.writes_at_saved_keys(saved, uncleared, undone) w LIMIT 1) END),
                ('drift', CASE WHEN saved.change <> c.id
                          THEN 'a row that it brought back may have changed: ' || gmonk.write_under_other_key(saved, since, undone) END),
                ('drift', CASE WHEN saved.rows > 0
                 THEN gmonk.unseen_write(saved.relation, since, undone, assumed, NULL, true) END)) v;
            RETURN QUERY
            SELECT CASE w.kind WHEN 'changed' THEN 'drift' ELSE w.kind END,
                   format('another row %s the key of one that it removed: ', CASE w.kind WHEN 'changed' THEN 'has' ELSE 'has had' END)
                   || gmonk.write_in_words(w.change), 'row', NULL, saved.relation
            FROM (SELECT DISTINCT ON (kind) * FROM gmonk.writes_to_saved_rows(saved, uncleared, undone)
                  WHERE saved.change = c.id AND saved.keyed ORDER BY kind, (change).pos) w;
        ELSE
            retyped := ARRAY(SELECT (after).column_id FROM gmonk.schema_part WHERE change = c.id AND facet = 'type'
                             AND (after).relation = saved.relation AND (before).id IS NOT NULL
                                 AND (after).column_id = ANY (saved.columns));
            RETURN QUERY SELECT *, 'object', NULL, saved.relation FROM (VALUES
                ('blocked', CASE WHEN saved.rows > 0 OR retyped <> '{}' THEN gmonk.why_unwatched(saved.relation, since) END),
                ('blocked', CASE WHEN gmonk.is_settled(saved.relation, assumed) AND saved.rows > 0
                                  AND NOT saved.columns[:saved.matched] <@ ARRAY(SELECT id
                                                                                 FROM gmonk.live_columns(saved.relation))
                            THEN format('a column that told the rows of %s apart has since been dropped',
                                        gmonk.table_name(saved.relation)) END),
                ('blocked', CASE WHEN saved.rows > 0  -- whatever has a row's old key may be another row
                            THEN 'a column that tells the saved rows apart has other values since, so undo that change first: '
                                 || gmonk.unseen_write(saved.relation, since, undone, assumed, saved.columns[:saved.matched], false) END),
                ('blocked', CASE WHEN gmonk.is_settled(saved.relation, assumed) AND saved.rows > 0
                                  AND NOT gmonk.refilled_columns(saved) <@ ARRAY(SELECT id FROM gmonk.live_columns(saved.relation))
                            THEN format('a column of %s that it has values for is not there', gmonk.table_name(saved.relation)) END),
                -- Only the retyped column tells such rows apart, and the copy does not say which value became which.
                ('blocked', CASE WHEN retyped <> '{}' AND NOT saved.keyed AND saved.rows > 0
                            THEN 'the saved values could go to the wrong ones of several rows that are equal in all other columns: ' || (
                                SELECT gmonk.write_in_words(x) FROM gmonk.changes_at(ARRAY(
                                    SELECT latest FROM gmonk.disturbed_saved_rows(saved, since, undone) WHERE mixed LIMIT 1)) x) END),
                ('drift', 'it did not save the values of rows that were away at the time: '
                          || gmonk.return_of_older_rows(saved.relation, since, undone, assumed)),
                ('drift', unmatched || gmonk.write_under_other_key(saved, since, undone)),
                ('drift', unmatched || CASE WHEN saved.rows > 0
                                       THEN gmonk.unseen_write(saved.relation, since, undone, assumed, saved.columns, true) END)) v;
            RETURN QUERY
            SELECT 'drift', 'changing the type back would overwrite a later write: '
                   || gmonk.write_to_columns(saved.relation, uncleared, undone, ARRAY[(after).column_id], NULL, false), 'object', id, NULL::integer
            FROM gmonk.schema_part WHERE change = c.id AND facet = 'type' AND (after).relation = saved.relation AND (after).column_id = ANY (retyped)
            UNION ALL
            SELECT 'drift', CASE WHEN saved.rows = 0 THEN NULL
                WHEN saved.keyed AND gmonk.is_split(c.id) THEN (SELECT format('a saved value cannot come back, as %s: %s', why, gmonk.write_in_words(w.change))
                                                                FROM gmonk.writes_to_saved_rows(saved, since, undone) w LIMIT 1)
                ELSE coalesce(unmatched || gmonk.write_that_moved_rows(saved, since, undone), 'a saved value would overwrite a later write: '
                              || gmonk.write_to_columns(saved.relation, since, undone, gmonk.refilled_columns(saved), NULL, false)) END,
                CASE WHEN saved.keyed THEN 'row' ELSE 'object' END, NULL, saved.relation;
        END IF;
    END LOOP;
END $$;
