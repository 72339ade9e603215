-- Working out what a table's rows were at an earlier position, for `state-at`.
--
-- The sources are the next change's before image, rows that a schema
-- change saved, the previous change's after image, and last of all the live row. None counts across a break in the history.

-- The rows at `keys` just before position `at`. The positions up to `own_last` are an action's, and never pruned.
-- `n` is the key's place in the array. `unknown` says why the answer is incomplete, and is null when it is certain.
CREATE OR REPLACE FUNCTION gmonk.past_rows(l gmonk.layout, at bigint, own_last bigint, keys jsonb[], patience interval,
                                           lives jsonb[] DEFAULT NULL)
RETURNS TABLE (n bigint, "row" jsonb, unknown text) LANGUAGE plpgsql @PIN_PATH@ @PLAN_ONCE@ AS $$
DECLARE
    key_names text[] := gmonk.names_in(l, gmonk.identity(l));
    shown text[] := ARRAY(SELECT name FROM unnest(l.names, l.declared) u (name, declared) WHERE declared <> 'hidden');
    pruned_to bigint := (SELECT s.pruned_to FROM gmonk.state s);
    breaks jsonb := (SELECT coalesce(jsonb_agg(w), '[]') FROM gmonk.history_breaks(l.relation) w);
    rewritten boolean := breaks @> '[{"what": "rewrite"}]';
    behind record;
    ahead record;
    first bigint;
    last bigint;
    lapsed boolean;
    saved_whole boolean;
    wanted record;
    complete bigint;
    c gmonk.change;
    other gmonk.change;
    untouched_to bigint;  -- nothing wrote the row from `at` to here; null if that cannot be known
    copies bigint;
    live jsonb;
    later_ns bigint[] := '{}';
    later_keys jsonb[] := '{}';
    later_lives jsonb[] := '{}';
BEGIN
    SELECT * INTO behind FROM gmonk.breaks_in(breaks) WHERE pos < at AND what NOT IN ('rewrite', 'saved') ORDER BY pos DESC LIMIT 1;
    SELECT * INTO ahead FROM gmonk.breaks_in(breaks) WHERE pos >= at AND what NOT IN ('rewrite', 'saved') ORDER BY pos LIMIT 1;
    first := coalesce(behind.pos, 0);
    last := coalesce(ahead.pos, 1::bigint << 46);
    IF ahead.what = 'created' OR l.capture IS NULL OR (gmonk.layout_at(l.relation, at)).id IS NULL THEN
        RETURN QUERY SELECT generate_series(1, cardinality(keys)::bigint), NULL::jsonb,
                            CASE WHEN ahead.what IS DISTINCT FROM 'created' THEN 'the table was not covered at that time' END;
        RETURN;
    END IF;
    lapsed := ahead.what IS NOT DISTINCT FROM 'lapse'
        AND NOT EXISTS (SELECT FROM gmonk.change WHERE pos BETWEEN at AND last AND relation + 0 = l.relation);
    saved_whole := ahead.what = 'emptied' AND EXISTS (
        SELECT FROM gmonk.saved_copy WHERE change = ahead.ref AND relation = l.relation AND kind <> 'cells');
    FOR wanted IN
        WITH saved AS MATERIALIZED (
            SELECT gmonk.key_of(key_names, r) AS key, count(*) FILTER (WHERE w.pos = last) AS copies,
                   jsonb_agg(jsonb_build_array(w.pos, r)) AS rows
            FROM gmonk.breaks_in(breaks) w, gmonk.saved_rows(l, w.ref, gmonk.rewritten(breaks, at, w.pos, w.ref)) r
            WHERE w.pos >= at AND (w.what = 'saved' AND w.pos < last OR w.pos = last AND saved_whole) GROUP BY 1)
        SELECT k.n, k.given, k.key, s.rows, s.copies
        FROM (SELECT u.n, given, gmonk.key_of(key_names, given) AS key FROM unnest(keys) WITH ORDINALITY u (given, n) OFFSET 0) k
        LEFT JOIN saved s USING (key)
    LOOP
        n := wanted.n;
        "row" := NULL;  -- JSON null once the row is known to have been absent
        complete := CASE WHEN pruned_to > first THEN gmonk.complete_from(l.relation, wanted.key, pruned_to) ELSE 0 END;
        c := gmonk.change_near(l.relation, wanted.key, at, last, false);
        IF c.moved = wanted.key THEN
            other := gmonk.change_near(l.relation, wanted.key, c.pos + 1, last, false);
            c := CASE WHEN gmonk.are_two_rows(c, other) THEN other ELSE c END;
        END IF;
        untouched_to := CASE WHEN complete < at OR c.pos <= own_last THEN coalesce(c.pos, last) ELSE own_last END;
        IF c.pos <= untouched_to THEN
            "row" := CASE WHEN c.kind = 'i' OR c.key <> wanted.key THEN 'null'
                          WHEN c.layout = l.id AND NOT rewritten THEN gmonk.image_json(l.names, c.before)
                          ELSE gmonk.image_json(gmonk.names_of(l, c, gmonk.rewritten(breaks, at, c.pos)), c.before) END;
        END IF;
        IF wanted.rows IS NOT NULL THEN
            FOR live IN SELECT r -> 1 FROM jsonb_array_elements(wanted.rows) r WHERE (r -> 0)::bigint <= untouched_to LOOP
                "row" := gmonk.with_cells("row", live);
            END LOOP;
        END IF;
        IF "row" IS NULL AND saved_whole AND untouched_to >= last THEN
            "row" := 'null';
        END IF;
        IF ("row" = 'null' OR "row" ?& shown) IS NOT TRUE AND NOT lapsed THEN
            other := gmonk.change_near(l.relation, wanted.key, first, at - 1, true);
            IF other.moved IS NOT NULL AND other.key = wanted.key THEN
                other := coalesce((SELECT a FROM gmonk.change_near(l.relation, wanted.key, first, other.pos - 1, true) a
                                   WHERE gmonk.are_two_rows(a, other)), other);
            END IF;
            IF coalesce(other.pos, CASE WHEN behind.what = 'emptied' THEN first END) >= complete THEN
                "row" := gmonk.with_cells("row", CASE
                    WHEN other.pos IS NULL OR other.kind = 'd' OR other.moved <> wanted.key THEN 'null'
                    ELSE gmonk.image_json(gmonk.names_of(l, other, gmonk.rewritten(breaks, other.pos, at)),
                                          other.after, other.before) END);
            END IF;
        END IF;
        unknown := NULL;
        IF ("row" = 'null' OR "row" ?& shown) IS NOT TRUE AND c.pos IS NULL AND ahead.pos IS NULL AND untouched_to = last
           AND l.key <> '{}' AND wanted.key IS NOT NULL THEN
            -- The live row is a source only if the journal, once it has caught up with the reading, shows no change.
            live := coalesce(lives[n], gmonk.live_row(l, wanted.given, gmonk.rewritten(breaks, at, last)));
            IF live IS NULL THEN
                unknown := 'the journal has no image of it, and this role may not read the table';
            ELSIF lives IS NULL THEN
                later_ns := later_ns || n;
                later_keys := later_keys || wanted.given;
                later_lives := later_lives || live;
                CONTINUE;
            ELSE
                "row" := gmonk.with_cells("row", CASE WHEN live = 'null' THEN live
                                                      ELSE live - gmonk.names_in(l, gmonk.rewritten(breaks, at, last)) END);
            END IF;
        END IF;
        copies := 1;
        IF l.key = '{}' AND wanted.key IS NOT NULL THEN
            copies := greatest(gmonk.equal_rows(l.relation, wanted.key,
                                                CASE WHEN lapsed THEN at ELSE greatest(first, least(complete, at)) END,
                                                at, CASE WHEN complete < at THEN last ELSE own_last END),
                               CASE WHEN untouched_to >= last THEN wanted.copies END);
            "row" := CASE WHEN copies > 0 THEN wanted.given ELSE "row" END;
        END IF;
        IF ("row" = 'null' OR "row" ?& shown) IS NOT TRUE THEN
            unknown := concat(
                (SELECT 'only some columns are known, not ' || string_agg(name, ', ') || ': '
                 FROM unnest(shown) name WHERE NOT "row" ? name),
                coalesce(unknown, CASE WHEN complete >= at THEN 'its history around that time has been pruned' END,
                         CASE WHEN c.pos IS NULL THEN ahead.why END,
                         (SELECT why FROM gmonk.breaks_in(breaks) WHERE pos >= at AND what = 'rewrite' ORDER BY pos LIMIT 1),
                         'the journal holds no such image'));
        END IF;
        "row" := nullif("row", 'null');
        FOR i IN 1..greatest(copies, 1) LOOP
            RETURN NEXT;
        END LOOP;
    END LOOP;
    IF later_ns = '{}' THEN
        RETURN;
    ELSIF gmonk.await_journal(patience) THEN
        RETURN QUERY SELECT later_ns[p.n], p."row", p.unknown FROM gmonk.past_rows(l, at, own_last, later_keys, patience, later_lives) p;
    ELSE
        RETURN QUERY SELECT unnest(later_ns), NULL::jsonb, 'the journal has not caught up, so the live row proves nothing';
    END IF;
END $$;
