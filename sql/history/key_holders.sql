-- Whether a key of a parent table has passed to another row.
--
-- A reference comes back only to the row that it pointed at, and not to another that has taken its key since.
-- The parent table's changes say who held a key: each change releases one, takes one, or does both.

-- The parent table, or its partitions, present and past.
CREATE OR REPLACE FUNCTION gmonk.parent_relations(parent regclass) RETURNS integer[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT id FROM gmonk.relation WHERE relid = parent
             UNION SELECT l.relation FROM gmonk.relation top JOIN pg_class c ON c.oid = top.relid AND c.relkind = 'p'
                   JOIN gmonk.layout l ON top.id = ANY (l.ancestors) WHERE top.relid = parent);

-- Where each layout of those tables has the given columns. Partitions share their names, and not their numbers.
CREATE OR REPLACE FUNCTION gmonk.column_places(parent regclass, attnums smallint[])
RETURNS TABLE (relation integer, layout integer, places integer[], is_key boolean) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT l.relation, l.id, p.places, p.places @> l.key AND p.places <@ l.key
    FROM gmonk.relation r JOIN gmonk.layout latest ON latest.id = r.layout JOIN gmonk.layout l ON l.relation = r.id, LATERAL (
        SELECT array_agg(array_position(l.column_ids, latest.column_ids[array_position(latest.names, attname::text)]) ORDER BY n)
        FROM unnest(attnums) WITH ORDINALITY u (attnum, n) JOIN pg_attribute a ON (attrelid, a.attnum) = (parent, u.attnum)
    ) p (places) WHERE r.id = ANY (gmonk.parent_relations(parent));
END;

-- Whether these columns' values are equal only if their text forms are.
CREATE OR REPLACE FUNCTION gmonk.equal_as_text(rel regclass, attnums smallint[]) RETURNS boolean LANGUAGE sql STABLE
RETURN NOT EXISTS (
    SELECT FROM pg_attribute LEFT JOIN pg_collation c ON c.oid = attcollation, gmonk.base_type(atttypid, atttypmod) b
    WHERE attrelid = rel AND attnum = ANY (attnums)
      AND (b.name NOT IN ('int2', 'int4', 'int8', 'uuid', 'text', 'varchar') OR NOT c.collisdeterministic));

-- Some of an image's values. Give an update's before image as `base`. Null if one of them is null or was not recorded.
CREATE OR REPLACE FUNCTION gmonk.values_at(places integer[], image text, base text DEFAULT NULL) RETURNS text[]
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    own text[] := gmonk.cells(image);
    inherited text[] := gmonk.cells(base);
    place integer;
    found_values text[];
BEGIN
    FOREACH place IN ARRAY places LOOP
        found_values := found_values || gmonk.value(CASE own[place] WHEN @ABSENT@ THEN inherited[place] ELSE own[place] END);
    END LOOP;
    RETURN CASE WHEN array_position(found_values, NULL) IS NULL THEN found_values END;
END $$;

-- Whether a change inserts or deletes its row, or changes one of these cells.
CREATE OR REPLACE FUNCTION gmonk.changes_cells(kind "char", after text, places integer[]) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN CASE WHEN kind <> 'u' THEN kind <> 'n'
            WHEN cardinality(places) = 1 THEN split_part(after, @SEPARATOR@, coalesce(places[1], 1600)) NOT IN (@ABSENT@, @HIDDEN@)
            ELSE EXISTS (SELECT FROM unnest(places) p WHERE split_part(after, @SEPARATOR@, p) NOT IN (@ABSENT@, @HIDDEN@)) END;

-- If this update gave a row back a key that it had released by an update, the position of that one. A release before
-- `since` may be missed.
CREATE OR REPLACE FUNCTION gmonk.released_by(relation integer, layout integer, key text, pos bigint, places integer[], taken text[],
                                             since bigint) RETURNS bigint LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH indexed AS MATERIALIZED (
        SELECT * FROM (
            SELECT * FROM gmonk.change x WHERE (x.relation, x.key) = (released_by.relation, released_by.key)
            UNION ALL SELECT * FROM gmonk.change x WHERE (x.relation, x.moved) = (released_by.relation, released_by.key) OFFSET 0) c
        WHERE c.pos < released_by.pos AND (c.moved IS NOT NULL OR gmonk.changes_cells(c.kind, c.after, places))
        ORDER BY c.pos DESC LIMIT 1)
    SELECT CASE WHEN c.kind = 'u' AND c.layout = released_by.layout AND gmonk.values_at(places, c.before) = taken
                THEN coalesce(c.root, c.pos) END
    FROM (TABLE indexed UNION ALL
          SELECT * FROM gmonk.packed_at_keys(released_by.relation, ARRAY[released_by.key],
                                             coalesce((SELECT i.pos FROM indexed i), since), released_by.pos - 1) x
          WHERE gmonk.changes_cells(x.kind, x.after, places)) c
    ORDER BY c.pos DESC LIMIT 1;
END;

-- The refs in the table `referrers` whose key has changed hands in the journal. See gmonk.replaced_parents.
CREATE OR REPLACE FUNCTION gmonk.keys_transferred(parent regclass, attnums smallint[], referrers regclass, undone int8multirange,
                                                  forced int8multirange) RETURNS SETOF bigint
LANGUAGE plpgsql @PIN_PATH@ SET jit = off AS $$
DECLARE
    pending CONSTANT bigint := 1::bigint << 62;  -- the open reversal's changes follow all others
    planned CONSTANT bigint := 3::bigint << 61;  -- and those that it has yet to make follow them, newest first
    fields CONSTANT text := 'relation, layout, kind, key, before, after, root';
    relations integer[] := gmonk.parent_relations(parent);
    typed text := (SELECT string_agg(format('key[%s]::%s%s', n, format_type(b.type, -1), ' COLLATE ' || nullif(attcollation, 0)::regcollation), ', ')
                   FROM unnest(attnums) WITH ORDINALITY u (attnum, n) JOIN pg_attribute a ON (attrelid, a.attnum) = (parent, u.attnum),
                        gmonk.base_type(atttypid, atttypmod) b);
    first bigint;
    how_many bigint;
    changes text;
    any_taken boolean;
BEGIN
    EXECUTE format('SELECT least(min(since), $1), count(*) FROM %s', referrers) INTO first, how_many USING lower(undone);
    IF how_many * 6 < (SELECT pos FROM gmonk.state) - first AND gmonk.equal_as_text(parent, attnums) AND (
        SELECT bool_and(is_key) FROM gmonk.column_places(parent, attnums)) THEN
        -- The journal's own key is the referenced one, so a few keys can be looked up in a long history.
        changes := format($e$
            (WITH sought AS MATERIALIZED (
                SELECT relation, (SELECT gmonk.short_key(string_agg(gmonk.cell(value), @SEPARATOR@ ORDER BY place))
                                  FROM unnest(r.key, p.places) u (value, place)) AS key
                FROM (SELECT DISTINCT relation, places FROM place) p, (SELECT DISTINCT key FROM referrer) r)
            SELECT c.* FROM sought k, LATERAL (
                SELECT pos, %1$s FROM gmonk.change WHERE relation = k.relation AND key = k.key COLLATE "C"
                   AND (pos >> 16)::integer >= ($3 >> 16)::integer AND pos + 0 >= $3
                   AND (kind <> 'u' OR moved IS NOT NULL OR root IS NOT NULL)
                UNION ALL SELECT pos, %1$s FROM gmonk.change
                WHERE relation = k.relation AND moved = k.key COLLATE "C" AND pos + 0 >= $3 OFFSET 0) c
            UNION SELECT pos, %1$s FROM (SELECT relation, array_agg(key) FROM sought GROUP BY 1) k (parent, keys),
                         gmonk.packed_at_keys(parent, keys, $3, @LAST_POSITION@, '{i,d}')) $e$, fields);
    ELSE
        changes := format($e$
            SELECT pos, %1$s FROM gmonk.change WHERE pos >= $3 AND relation + 0 = ANY ($4)
            UNION ALL SELECT pos, %1$s FROM unnest($4) parent, gmonk.packed_between(parent, $3, @LAST_POSITION@) $e$, fields);
    END IF;
    changes := format($e$
        WITH referrer AS NOT MATERIALIZED (TABLE %s), place AS MATERIALIZED (SELECT * FROM gmonk.column_places($1, $2)),
        change AS (
            SELECT c.*, places FROM (
                %s UNION ALL SELECT %s + n, %s FROM gmonk.pending WHERE reversal = gmonk.reversing() AND relation = ANY ($4)
            ) c JOIN place USING (layout) WHERE kind <> 'n' AND (root IS NOT NULL OR gmonk.changes_cells(kind, after, places))) $e$,
        referrers, changes, pending, fields);
    EXECUTE changes || format($e$
        SELECT EXISTS (SELECT %1$s FROM (SELECT gmonk.values_at(places, after, before) FROM change WHERE kind <> 'd' OFFSET 0) taken (key)
                       INTERSECT SELECT %1$s FROM referrer) $e$, typed) INTO any_taken USING parent, attnums, first, relations;
    IF any_taken THEN
        -- A change and its undos make one chain, which counts where its last member stands. So a delete that was
        -- undone counts for nothing, or where it overwrote the key's new holder, as the release by that one.
        RETURN QUERY EXECUTE changes || format($e$,
            transfer AS MATERIALIZED (
                SELECT pos, side.*, coalesce(root, CASE WHEN kind = 'u' AND sign = 1 THEN
                           gmonk.released_by(relation, layout, change.key, pos, places, side.key, $3) END, pos) AS chain
                FROM change, LATERAL (VALUES (-1, gmonk.values_at(places, before)), (1, gmonk.values_at(places, after, before))
                                      OFFSET 0) side (sign, key)
                WHERE side.key IS NOT NULL
            ), numbered AS MATERIALIZED (  -- equal keys get one number, by the equality of their types
                SELECT dense_rank() OVER (ORDER BY %s) AS id, ref, pos, sign, chain FROM (
                    SELECT key, NULL::bigint, pos, sign, chain FROM transfer
                    UNION ALL SELECT key, NULL, %s - pos, CASE WHEN pos <@ $6 THEN 0 ELSE -sign END, chain FROM transfer WHERE pos <@ $5
                    UNION ALL SELECT key, ref, since, NULL, NULL FROM referrer) k (key, ref, pos, sign, chain)
            ), holder AS (  -- 0 while the first holder has the key, and below that once it has released it
                SELECT id, since, sum(sign) AS step, sum(sum(sign)) OVER (PARTITION BY id, since ORDER BY max(t.pos)) AS level
                FROM (SELECT DISTINCT id, pos AS since FROM numbered WHERE ref IS NOT NULL) r JOIN numbered t USING (id)
                WHERE t.ref IS NULL AND t.pos >= since GROUP BY id, since, chain)
            -- More arrivals than releases mean that the first holder went unseen, as by a TRUNCATE.
            SELECT ref FROM numbered WHERE ref IS NOT NULL AND (id, pos) IN (
                SELECT id, since FROM holder GROUP BY id, since HAVING min(level) < 0 OR sum(step) > 0) $e$, typed, planned)
        USING parent, attnums, first, relations, undone, forced;
    END IF;
END $$;

-- The position after which the journal shows every change to these columns of the parent table; null if there is none.
CREATE OR REPLACE FUNCTION gmonk.keys_known_from(parent regclass, attnums smallint[], first bigint) RETURNS bigint
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    IF EXISTS (
        SELECT FROM unnest(gmonk.partitions(parent)) t (relid)
        LEFT JOIN gmonk.relation r USING (relid) LEFT JOIN gmonk.layout l ON l.id = r.layout
        JOIN pg_attribute a ON a.attrelid = parent AND a.attnum = ANY (attnums)
        WHERE r.capture IS NULL OR coalesce(l.declared[array_position(l.names, attname::text)], 'hidden') = 'hidden') THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT coalesce(max(e.pos), 0) FROM gmonk.event e
            JOIN gmonk.relation r ON r.id = e.relation JOIN gmonk.layout l ON l.id = r.layout
            WHERE e.kind IN ('gap', 'unseen') AND e.relation = ANY (gmonk.parent_relations(parent)) AND e.pos > first
              -- Retention blocks the actions that a gap of its own concerns, but it cannot foresee an adopted one.
              AND CASE e.kind WHEN 'gap' THEN NOT detail ? 'actions' OR EXISTS (
                      SELECT FROM gmonk.action a WHERE a.adopted AND a.last_pos >= first AND a.id < (detail -> 'last')::bigint)
                  ELSE detail ->> 'what' = 'rewrite' AND NOT gmonk.schema_change_cancelled(e.ref, first) AND EXISTS (
                      SELECT FROM pg_attribute WHERE attrelid = parent AND attnum = ANY (attnums)
                      AND detail -> 'columns' @> to_jsonb(l.column_ids[array_position(l.names, attname::text)])) END);
END $$;

-- The refs whose key may have changed hands without a change in the journal. Either its row came with a partition that
-- was attached since, or the table's history is not known and the row has been written since. A key that the server
-- or a random generator hands out is not taken again, and so needs no history.
CREATE OR REPLACE FUNCTION gmonk.keys_unaccounted(parent regclass, attnums smallint[], referrers regclass) RETURNS SETOF bigint
LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    top integer := (SELECT id FROM gmonk.relation WHERE relid = parent);
    first bigint;
    known_from bigint;
    attached text;
    suspects regclass;
BEGIN
    EXECUTE format('SELECT min(since) FROM %s', referrers) INTO first;
    known_from := CASE WHEN EXISTS (
        SELECT FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = parent AND attnum = ANY (attnums)
          AND (attidentity <> '' OR atttypid = 'uuid'::regtype OR pg_get_expr(adbin, adrelid) LIKE 'nextval(%'))
        THEN 0 ELSE gmonk.keys_known_from(parent, attnums, first) END;
    SELECT string_agg(format(' OR t.tableoid = %L::oid AND r.since BETWEEN %s AND %s', relid::oid, since, until), '') INTO attached
    FROM (SELECT r.relid, greatest(e.pos, (SELECT min(pos) FROM gmonk.event WHERE kind = 'layout' AND relation = top)) AS since,
                 lead(e.pos) OVER (PARTITION BY e.relation ORDER BY e.pos) AS until, top = ANY (l.ancestors) AS belongs
          FROM pg_partition_tree(parent) t JOIN gmonk.relation r USING (relid)
          JOIN gmonk.event e ON e.kind = 'layout' AND e.relation = r.id JOIN gmonk.layout l ON l.id = e.ref
          WHERE t.isleaf AND t.level > 0) period
    WHERE NOT belongs AND until > first;
    IF known_from <= first AND attached IS NULL THEN
        RETURN;
    END IF;
    suspects := gmonk.scratch('suspect', 'ref bigint, since bigint, key text[], xid xid, replaced boolean');
    EXECUTE format($e$DELETE FROM %1$s; INSERT INTO %1$s SELECT r.*, (
                          SELECT (xid & 4294967295)::text::xid FROM gmonk.action WHERE id <= since ORDER BY id DESC LIMIT 1), false
                      FROM %2$s r $e$, suspects, referrers);
    PERFORM gmonk.on_table(parent, format($e$
        INSERT INTO %1$s (ref, replaced) SELECT r.ref, true FROM %1$s r WHERE EXISTS (
            SELECT FROM %2$s t WHERE %3$s
            AND ((r.since > %4$L::bigint) IS NOT TRUE AND (age(t.xmin) > age(r.xid)) IS NOT TRUE %5$s)) $e$,
        suspects, gmonk.own_rows(parent),
        (SELECT string_agg(format('t.%I %s r.key[%s]::%s%s', attname, equals, array_position(attnums, a.attnum),
                                  gmonk.base_type_name(atttypid), collated), ' AND ')
         FROM gmonk.index_columns((
             SELECT min(indexrelid) FROM pg_index WHERE indrelid = parent AND indisunique AND indpred IS NULL
             AND indkey[0:indnkeyatts - 1] @> attnums AND indkey[0:indnkeyatts - 1] <@ attnums)) i
         JOIN pg_attribute a ON (attrelid, a.attnum) = (parent, i.attnum)), known_from, attached), false, ARRAY[suspects]);
    RETURN QUERY EXECUTE format('SELECT ref FROM %s WHERE replaced', suspects);
END $$;

-- Of the `referrers`, a query for (ref bigint, since bigint, key text[]), those whose key in the parent table may not be
-- held by the row that held it at position `since`. It is assumed that some row will hold it. `undone` are the changes
-- that the reversal is about to undo, and `forced` the deletes among them whose row will overwrite another.
CREATE OR REPLACE FUNCTION gmonk.replaced_parents(parent regclass, attnums smallint[], referrers text, undone int8multirange,
                                                  forced int8multirange DEFAULT '{}') RETURNS SETOF bigint
LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    listed regclass := gmonk.scratch('referrer', 'ref bigint, since bigint, key text[] COLLATE "C"');
    how_many bigint;
BEGIN
    EXECUTE format('DELETE FROM %s', listed);
    EXECUTE format('INSERT INTO %s SELECT * FROM (%s) r (ref, since, key) WHERE since IS NOT NULL AND array_position(key, NULL) IS NULL',
                   listed, referrers);
    GET DIAGNOSTICS how_many = ROW_COUNT;
    IF how_many > 0 THEN
        RETURN QUERY SELECT gmonk.keys_transferred(parent, attnums, listed, undone, forced)
               UNION SELECT gmonk.keys_unaccounted(parent, attnums, listed);
    END IF;
EXCEPTION WHEN data_exception THEN  -- keys from before a change of type can no longer be read, and so not be compared
    RETURN QUERY EXECUTE format('SELECT ref FROM (%s) r (ref)', referrers);
END $$;
