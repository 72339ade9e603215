-- gmonk.state_at: the rows that a run touched, or one named row, as they were just before one of its actions.

-- The position at which an action began. A schema change announces its layout just before its action opens.
CREATE OR REPLACE FUNCTION gmonk.start_of(a gmonk.action) RETURNS bigint LANGUAGE sql STABLE
RETURN least((a).id, (
    SELECT min(e.pos) FROM gmonk.event e
    WHERE e.at = (a).committed_at AND e.pos < (a).id
      AND e.pos > greatest(0, (SELECT last_pos FROM gmonk.action WHERE id < (a).id ORDER BY id DESC LIMIT 1),
                           (SELECT max(pos) FROM gmonk.change WHERE pos < (a).id))
      AND NOT EXISTS (SELECT FROM gmonk.packs_across(int8multirange(int8range(least(e.pos, (a).id), (a).id))) p, unnest(p.offsets) o
                      WHERE p.first + o BETWEEN e.pos AND (a).id)));

-- The changes that a run made, or that a repair made in its name.
CREATE OR REPLACE FUNCTION gmonk.changes_of(run bigint) RETURNS SETOF gmonk.change LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT c.* FROM gmonk.action a, LATERAL (
        SELECT * FROM gmonk.change WHERE pos BETWEEN a.id AND a.last_pos
        UNION ALL SELECT * FROM gmonk.change WHERE owner = a.id AND undoes IS NULL OFFSET 0) c
    WHERE a.run = changes_of.run AND c.kind <> 'n';
END;

-- The copies of what its schema changes destroyed.
CREATE OR REPLACE FUNCTION gmonk.copies_of(run bigint) RETURNS SETOF gmonk.saved_copy LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT s.* FROM gmonk.event e JOIN gmonk.saved_copy s ON s.change = ANY (gmonk.pieces_of(e.ref)) AND s.replaces IS NULL, gmonk.action_at(e.pos) a
    WHERE e.kind = 'schema' AND a.run = copies_of.run;
END;

-- The keys of the rows that a run touched in one table: each that it used, and the one that the row had at `at`. Only
-- those count that match the `typed` one, if that is given; with no run, it is the only key. A key may come twice.
-- `key` is the journal's form, which is null if the columns that tell rows apart have changed.
CREATE OR REPLACE FUNCTION gmonk.wanted_keys(run bigint, l gmonk.layout, at bigint, typed jsonb)
RETURNS TABLE (key text, given jsonb) LANGUAGE plpgsql STABLE @PIN_PATH@ SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    key_names text[] := gmonk.names_in(l, gmonk.identity(l));
    others integer[] := ARRAY(SELECT unnest(l.column_ids) EXCEPT SELECT unnest(gmonk.identity(l)));
BEGIN
    IF run IS NULL THEN
        RETURN QUERY SELECT gmonk.key_of(key_names, typed), typed;
        RETURN;
    END IF;
    RETURN QUERY
    WITH RECURSIVE reached (key, pos, layout, image, base) AS (
        (SELECT DISTINCT ON (k.key, c.pos < at, c.layout) k.key, c.pos, c.layout, k.image, k.base
         FROM gmonk.changes_of(wanted_keys.run) c,
              LATERAL (VALUES (c.key, coalesce(c.before, c.after), NULL), (c.moved, c.after, c.before)) k (key, image, base)
         WHERE c.relation = l.relation AND k.key IS NOT NULL ORDER BY k.key, c.pos < at, c.layout, abs(c.pos - at))
        UNION ALL
        SELECT m.* FROM reached r, LATERAL (
            (SELECT c.key, c.pos, c.layout, c.before, NULL FROM gmonk.change c
             WHERE r.pos > at AND c.relation = l.relation AND c.moved = r.key AND c.pos + 0 BETWEEN at AND r.pos - 1
             ORDER BY c.pos + 0 DESC LIMIT 1)
            UNION ALL
            (SELECT c.moved, c.pos, c.layout, c.after, c.before FROM gmonk.change c
             WHERE r.pos < at AND c.relation = l.relation AND c.key = r.key AND c.moved || '' IS NOT NULL
               AND c.pos + 0 BETWEEN r.pos + 1 AND at - 1 ORDER BY c.pos + 0 LIMIT 1)) m
    ), named AS MATERIALIZED (
        SELECT id, gmonk.names_in(l, column_ids, others) AS names, gmonk.identity(o) = gmonk.identity(l) AS same_key
        FROM gmonk.layout o WHERE relation = l.relation)
    SELECT coalesce(k.key, gmonk.key_of(key_names, k.given)), k.given FROM (
        SELECT CASE WHEN plain THEN r.key END,
               CASE WHEN plain THEN jsonb_object(key_names, string_to_array(r.key, @SEPARATOR@))
                    ELSE gmonk.image_json(named.names, r.image, r.base) END
        FROM reached r JOIN named ON named.id = r.layout,
             LATERAL (SELECT same_key AND l.key <> '{}' AND r.key <> '' AND r.key !~ @CODED@) p (plain)
        UNION ALL
        SELECT NULL, r FROM (SELECT DISTINCT gmonk.journaled_as(change) FROM gmonk.copies_of(wanted_keys.run) WHERE relation = l.relation) s (id),
             gmonk.saved_rows(l, s.id, others) r
        OFFSET 0) k (key, given)
    WHERE typed IS NULL OR k.given @> typed;
END $$;

CREATE OR REPLACE FUNCTION gmonk.action_numbered(run_id text, seq integer) RETURNS gmonk.action LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
#variable_conflict use_variable
DECLARE
    run bigint := (SELECT id FROM gmonk.run r WHERE r.run_id = run_id);
    a gmonk.action := (SELECT x FROM gmonk.action x WHERE x.run = run AND x.seq = seq);
BEGIN
    IF run IS NULL THEN
        RAISE 'There is no run %. The latest are: %', run_id, coalesce(nullif(array_to_string(
            ARRAY(SELECT r.run_id FROM gmonk.run r ORDER BY id DESC LIMIT 5), ', '), ''), 'none') USING ERRCODE = 'no_data_found';
    ELSIF a.id IS NULL THEN
        RAISE 'Run % has no action %: it has %', run_id, seq, (
            SELECT CASE count(*) WHEN 1 THEN 'only action ' || min(x.seq) ELSE format('actions %s to %s', min(x.seq), max(x.seq)) END
            FROM gmonk.action x WHERE x.run = run) USING ERRCODE = 'no_data_found';
    END IF;
    RETURN a;
END $$;

-- The layouts, as they were just before an action, of the named table or its partitions; else of all that its run touched.
CREATE OR REPLACE FUNCTION gmonk.layouts_before(a gmonk.action, "table" text) RETURNS gmonk.layout[] LANGUAGE plpgsql STABLE
@PIN_PATH@ SET jit = off AS $$
DECLARE
    start bigint := gmonk.start_of(a);
    tables integer[] := CASE WHEN "table" IS NOT NULL THEN gmonk.tables_named("table", start) ELSE ARRAY(
        SELECT relation FROM gmonk.changes_of(a.run) UNION SELECT relation FROM gmonk.copies_of(a.run)) END;
BEGIN
    RETURN ARRAY(
        SELECT x FROM unnest(tables) t, coalesce((gmonk.layout_at(t, start)).id, (SELECT min(id) FROM gmonk.layout WHERE relation = t)) was
        JOIN gmonk.layout x ON x.id = was
        WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = x.relid::oid AND relkind = 'p') ORDER BY x.schema_name, x.table_name, x.id);
END $$;

-- `patience` is how long it waits for the daemon, which it must only where it has read a live row.
CREATE OR REPLACE FUNCTION gmonk.state_at(run_id text, seq integer, "table" text DEFAULT NULL, row_key jsonb DEFAULT NULL,
                                          patience interval DEFAULT '30 s')
RETURNS TABLE (table_name text, key jsonb, "row" jsonb, unknown text) LANGUAGE plpgsql @PIN_PATH@ SET jit = off AS $$
#variable_conflict use_column
DECLARE
    a gmonk.action := gmonk.action_numbered(run_id, seq);
    start bigint := gmonk.start_of(a);
    layouts gmonk.layout[] := gmonk.layouts_before(a, "table");
    l gmonk.layout;
    typed jsonb;
    answered boolean := false;
BEGIN
    IF row_key IS NOT NULL AND "table" IS NULL AND cardinality(layouts) <> 1 THEN
        RAISE 'A key needs a table. The run touched: %', (
            SELECT coalesce(string_agg(gmonk.table_name(x.relation), ', '), 'none') FROM unnest(layouts) x)
            USING ERRCODE = 'invalid_parameter_value';
    END IF;
    FOREACH l IN ARRAY layouts LOOP
        typed := CASE WHEN row_key IS NOT NULL THEN gmonk.typed_key(l, row_key, partial => true) END;
        -- Of several partitions, only the one that held a named row answers.
        RETURN QUERY
        SELECT (SELECT format('%I.%I', l.schema_name, l.table_name)), p.*
        FROM gmonk.past_rows(l, start, a.last_pos, CASE WHEN typed ?& gmonk.names_in(l, gmonk.identity(l)) THEN NULL ELSE a.run END,
                             typed, patience) p
        WHERE typed IS NULL OR cardinality(layouts) = 1 OR p."row" IS NOT NULL;
        answered := answered OR FOUND;
    END LOOP;
    IF typed IS NOT NULL AND NOT answered THEN
        RETURN QUERY
        SELECT gmonk.table_name(CASE WHEN "table" IS NULL THEN l.relation ELSE (gmonk.tables_named("table", start))[1] END),
               typed, NULL::jsonb, (
            SELECT min(p.unknown) FROM unnest(layouts) x, gmonk.typed_key(x, row_key, partial => true) k,
                 gmonk.past_rows(x, start, a.last_pos, NULL, k, patience) p);
    END IF;
END $$;
COMMENT ON FUNCTION gmonk.state_at IS 'Each row that a run touched, or the one named, as it was just before an action.';
