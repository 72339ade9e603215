-- Checking references and NOT VALID constraints when a schema change is undone.
--
-- What the server does not check when rows and constraints come back: that a reference finds the very row that it
-- pointed at, and that nothing written since breaks a NOT VALID constraint. Rows that broke it all along may stay so.

-- Whether a copy holds rows of this table, itself or through one of its partitions.
CREATE OR REPLACE FUNCTION gmonk.copy_is_of(saved gmonk.saved_copy, relation integer) RETURNS boolean LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
BEGIN
    RETURN saved.relation = relation OR EXISTS (
        SELECT FROM gmonk.relation r JOIN gmonk.layout l ON l.id = r.layout
        WHERE r.id = saved.relation AND copy_is_of.relation = ANY (l.ancestors) AND coalesce(
            (SELECT relispartition FROM pg_class WHERE oid = r.relid),
            EXISTS (SELECT FROM gmonk.schema_part WHERE change = saved.change AND (before).relation = r.id
                    AND facet LIKE 'parent %' AND (before).state <> '')));
END $$;

-- The foreign keys that the change dropped, and those that the rows which it saved will come under, as in gmonk.constraint_rule.
-- Those are the live ones, and those left to a remainder. `object` is set where the change itself brings the key back.
CREATE OR REPLACE FUNCTION gmonk.foreign_keys_of(c gmonk.schema_change) RETURNS TABLE (label text, rule jsonb, object text)
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN QUERY
    SELECT (before).label, (before).rule, id FROM gmonk.schema_part
    WHERE change = c.id AND (before).rule ? 'parent' AND (after).id IS NULL
    UNION ALL
    SELECT (before).label, gmonk.rule_for_successors(c.id, (before).rule), NULL FROM gmonk.schema_part
    WHERE change = ANY (gmonk.standing_pieces(c)) AND (before).rule ? 'parent' AND (after).id IS NULL
    UNION ALL
    SELECT format('constraint %I on %s', conname, conrelid::regclass), gmonk.constraint_rule(gmonk.at('pg_constraint', k.oid)), NULL
    FROM gmonk.foreign_key k WHERE conparentid = 0 AND conrelid IN (
        SELECT r.relid FROM gmonk.saved_copy s JOIN gmonk.relation own ON own.id = s.relation
        JOIN gmonk.layout l ON l.id = own.layout JOIN gmonk.relation r ON r.id = ANY (own.id || l.ancestors)
        WHERE s.change = c.id AND s.kind <> 'cells' AND s.rows > 0);
END $$;

-- Null unless the table has all these columns now.
CREATE OR REPLACE FUNCTION gmonk.attnums(relation integer, columns jsonb) RETURNS smallint[] LANGUAGE sql STABLE
RETURN (SELECT CASE WHEN count(attnum) = count(*) THEN array_agg(attnum ORDER BY n) END
        FROM jsonb_array_elements(columns) WITH ORDINALITY u (id, n)
        LEFT JOIN gmonk.live_columns(relation) c ON c.id = u.id::integer);

-- The ids that a table's columns have in one of its partitions, which shares their names.
CREATE OR REPLACE FUNCTION gmonk.columns_in(partition integer, relation integer, columns jsonb) RETURNS integer[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT CASE WHEN partition = relation THEN u.id::integer ELSE (
                 SELECT own.column_ids[at] FROM gmonk.relation r JOIN gmonk.layout own ON own.id = r.layout, gmonk.layout top,
                        array_position(own.names, top.names[array_position(top.column_ids, u.id::integer)]) at
                 WHERE r.id = partition AND top.relation = columns_in.relation AND at IS NOT NULL ORDER BY top.id DESC LIMIT 1) END
             FROM jsonb_array_elements(columns) WITH ORDINALITY u (id, n) ORDER BY n);

-- A query for these columns of a table's rows that come back from the change's copies: the text[] `k`, and the row's `id`.
-- Null if there are none.
CREATE OR REPLACE FUNCTION gmonk.saved_values(c gmonk.schema_change, of_table integer, of_columns jsonb) RETURNS text LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
BEGIN
    RETURN (
        SELECT string_agg(format('SELECT ARRAY[%s] AS k, gmonk.saved_row_id(%s, s.cells) AS id FROM gmonk.saved_row s %s WHERE s.copy = %s',
            (SELECT string_agg(coalesce('s.cells[' || array_position(s.columns, id) || ']', format('l.cells[%s]', s.matched + n)),
                               ', ' ORDER BY n) FROM unnest(ids) WITH ORDINALITY u (id, n)), s.relation,
            CASE WHEN NOT ids <@ s.columns THEN format(  -- the table has kept the key's other columns
                'JOIN %s l (cells) ON l.cells[:%2$s] = s.cells[:%2$s]',
                gmonk.rows_sql(r.relid, gmonk.cells_sql(r.id, s.columns[:s.matched] || ids)), s.matched) END, s.id), ' UNION ALL ')
        FROM gmonk.saved_copy s JOIN gmonk.relation r ON r.id = s.relation,
             gmonk.columns_in(s.relation, of_table, of_columns) ids
        WHERE s.change = c.id AND s.rows > 0 AND gmonk.copy_is_of(s, of_table)
          AND CASE s.kind WHEN 'cells' THEN r.relid IS NOT NULL AND ids && s.columns[s.matched + 1:] ELSE ids <@ s.columns END);
END $$;

-- A query for these columns of the rows that a table or its partitions will hold once `c` is undone.
CREATE OR REPLACE FUNCTION gmonk.future_values(c gmonk.schema_change, relation integer, columns jsonb) RETURNS text
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN (SELECT string_agg(gmonk.future_sql(c, id, to_jsonb(gmonk.columns_in(id, relation, columns))), ' UNION ALL ') FROM (
        SELECT relation
        UNION SELECT s.relation FROM gmonk.saved_copy s WHERE s.change = c.id AND gmonk.copy_is_of(s, future_values.relation)
        UNION SELECT r.id FROM gmonk.relation top, pg_partition_tree(top.relid) t JOIN gmonk.relation r USING (relid)
        WHERE top.id = relation) tables (id));
END $$;

-- The values that others have since taken out of these columns of a table, or else put into them.
CREATE OR REPLACE FUNCTION gmonk.values_written(relation integer, columns jsonb, removed boolean, since bigint, undone int8multirange)
RETURNS SETOF text[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    rel regclass := (SELECT x.relid FROM gmonk.relation x WHERE x.id = relation);
BEGIN
    RETURN QUERY
    SELECT CASE WHEN removed THEN gmonk.values_at(places, c.before) ELSE gmonk.values_at(places, c.after, c.before) END
    FROM unnest(gmonk.parent_relations(rel)) r, gmonk.standing_changes(r, since, undone) c
    JOIN gmonk.column_places(rel, gmonk.attnums(values_written.relation, columns)) p ON p.layout = c.layout
    WHERE c.kind <> CASE WHEN removed THEN 'i' ELSE 'd' END::"char" AND gmonk.changes_cells(c.kind, c.after, places);
END $$;

-- A reference under a NOT VALID key that would have no parent, where it had one or has been written since.
CREATE OR REPLACE FUNCTION gmonk.new_orphan(c gmonk.schema_change, rule jsonb, dropped boolean, since bigint,
                                            undone int8multirange, assumed bigint[])
RETURNS text[] LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    child integer := rule ->> 'relation';
    parent integer := rule ->> 'parent';
    referring text := nullif(concat_ws(' UNION ', 'SELECT k FROM (' || gmonk.saved_values(c, child, rule -> 'columns') || ') s',
                                       CASE WHEN dropped THEN gmonk.future_values(c, child, rule -> 'columns') END), '');
    referred text := gmonk.future_values(c, parent, rule -> 'key');
    written constant text := 'SELECT gmonk.values_written($1, $2, true, $5, $6) UNION SELECT gmonk.values_written($3, $4, false, $5, $6) WHERE $7';
    -- Rows may have left the parent without a trace in the journal, or under another spelling.
    any_may_be_new boolean := EXISTS (
        SELECT FROM gmonk.relation top, unnest(gmonk.parent_relations(top.relid)) r WHERE top.id = parent
        AND coalesce(gmonk.why_unwatched(r, since), gmonk.unseen_write(r, since, undone, assumed, NULL, true)) IS NOT NULL)
        OR rule @> '{"loose": true}' AND EXISTS (SELECT FROM gmonk.values_written(parent, rule -> 'key', true, since, undone));
    orphan text[];
BEGIN
    IF referring IS NOT NULL AND referred IS NOT NULL THEN
        EXECUTE format('SELECT k FROM (%s) r (k) WHERE array_position(k, NULL) IS NULL %s EXCEPT (%s) LIMIT 1', referring,
                       CASE WHEN NOT any_may_be_new THEN format('AND k IN (%s)', written) END, referred)
        INTO orphan USING parent, rule -> 'key', child, rule -> 'columns', since, undone, dropped;
    END IF;
    RETURN orphan;
END $$;

-- The saved rows whose reference `k` would find another row than the one that it pointed at. Given the `unsettled` tables,
-- also those that would find none, which the server reports only one at a time.
CREATE OR REPLACE FUNCTION gmonk.broken_references(c gmonk.schema_change, since bigint, undone int8multirange, assumed bigint[],
                                                   preview boolean, unsettled integer[])
RETURNS TABLE (id bigint, k text[], label text, child integer, parent text) LANGUAGE plpgsql
@PIN_PATH@ SET row_security = off SET constraint_exclusion = off @PIN_OUTPUT@ AS $$
#variable_conflict use_column
DECLARE
    f record;
    top gmonk.relation;
    referring text;
    attnums smallint[];
    others bigint[];
    replaced bigint[];
BEGIN
    FOR f IN SELECT * FROM gmonk.foreign_keys_of(c) WHERE rule ->> 'parent' IS NOT NULL LOOP
        SELECT * INTO top FROM gmonk.relation WHERE id = (f.rule ->> 'parent')::integer;
        CONTINUE WHEN NOT gmonk.is_settled(top.id, assumed);
        CONTINUE WHEN top.capture IS NOT NULL AND NOT EXISTS (  -- nothing has happened to it, so no copy need be read
            SELECT FROM gmonk.relation r WHERE r.id = ANY (gmonk.parent_relations(top.relid)) AND (
                r.capture IS NULL OR EXISTS (SELECT FROM gmonk.event WHERE relation = r.id AND pos > since)
                OR gmonk.is_written_after(r.id, since)));
        referring := 'SELECT * FROM (' || gmonk.saved_values(c, (f.rule ->> 'relation')::integer, f.rule -> 'columns')
                     || ') f WHERE array_position(k, NULL) IS NULL';
        CONTINUE WHEN referring IS NULL;
        -- Where the parent's keys come back with them, they are the same rows.
        IF EXISTS (SELECT FROM gmonk.saved_copy s WHERE s.change = c.id AND gmonk.copy_is_of(s, top.id) AND (
                       s.kind <> 'cells' OR gmonk.columns_in(s.relation, top.id, f.rule -> 'key') && s.columns[s.matched + 1:])) THEN
            CONTINUE WHEN NOT gmonk.is_split(c.id);
            others := ARRAY(SELECT gmonk.saved_row_ids(concat(
                'SELECT id FROM (', referring, gmonk.not_among_sql(gmonk.saved_values(c, top.id, f.rule -> 'key'), f.rule), ') f')));
            CONTINUE WHEN others = '{}';
            referring := format('%s AND id = ANY (%L::bigint[])', referring, others);
        END IF;
        attnums := gmonk.attnums(top.id, f.rule -> 'key');
        IF attnums IS NOT NULL THEN  -- or else its name may since have gone to another table or column
            replaced := ARRAY(SELECT gmonk.replaced_parents(top.relid, attnums,
                format('SELECT DISTINCT hashtextextended(k::text, 0), %s, k FROM (%s) r', since, referring),
                -- An undo has by now written what it takes back of the later changes.
                CASE WHEN preview THEN undone * int8multirange(int8range(since, NULL)) ELSE '{}' END));
        END IF;
        RETURN QUERY EXECUTE format('SELECT id, k, $1, $2, $3 FROM (%s) f WHERE $4 OR hashtextextended(k::text, 0) = ANY ($5) OR id = ANY ($6)', referring)
        USING f.label, (f.rule ->> 'relation')::integer, gmonk.table_name(top.id), attnums IS NULL, replaced, ARRAY(
            SELECT gmonk.saved_row_ids(format('SELECT id FROM (%s) f WHERE %s %s', referring,
                -- Rows that broke a NOT VALID key all along come back.
                CASE WHEN f.rule @> '{"unvalidated": true}' THEN format('k IN (SELECT gmonk.values_written(%s, %L, true, %s, %L))',
                                                                        top.id, f.rule -> 'key', since, undone) ELSE 'true' END, absent))
            FROM gmonk.not_among_sql(gmonk.future_values(c, top.id, f.rule -> 'key'), f.rule) absent
            WHERE attnums IS NOT NULL AND absent IS NOT NULL AND unsettled IS NOT NULL AND top.id <> ALL (unsettled));
    END LOOP;
END $$;

-- SQL for the text[] `cells` as it is to be compared. Under a loose rule, values that differ in case may be equal.
CREATE OR REPLACE FUNCTION gmonk.comparable_sql(cells text, rule jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN format(CASE WHEN rule @> '{"loose": true}' THEN 'lower((%s)::text COLLATE "default")' ELSE '(%s)::text COLLATE "C"' END, cells);

-- A further condition on the row `f`: its `k` is not among the query's. Null if there is no query.
CREATE OR REPLACE FUNCTION gmonk.not_among_sql(query text, rule jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN ' AND NOT EXISTS (SELECT FROM (' || query || ') p (k) WHERE ' || gmonk.comparable_sql('p.k', rule) || ' = '
       || gmonk.comparable_sql('f.k', rule) || ')';

-- `preview` and the rest are as for gmonk.schema_change_status.
CREATE OR REPLACE FUNCTION gmonk.why_references_break(c gmonk.schema_change, since bigint, undone int8multirange,
                                                      assumed bigint[], preview boolean)
RETURNS TABLE (reason text, level text, object text) LANGUAGE plpgsql
@PIN_PATH@ SET row_security = off SET constraint_exclusion = off @PIN_OUTPUT@ AS $$
BEGIN
    RETURN QUERY
    SELECT format('%s would not hold: %s would refer to a row that %s does not have', f.label,
                  gmonk.row_in_words((rule ->> 'relation')::integer, orphan), gmonk.table_name((rule ->> 'parent')::integer)),
           CASE WHEN f.object IS NULL THEN 'row' ELSE 'constraint' END, f.object
    FROM (SELECT * FROM gmonk.foreign_keys_of(c) WHERE rule ->> 'parent' IS NOT NULL AND rule @> '{"unvalidated": true}'
            AND gmonk.is_settled((rule ->> 'parent')::integer, assumed) OFFSET 0) f,
         gmonk.new_orphan(c, rule, f.object IS NOT NULL, since, undone, assumed) orphan WHERE orphan IS NOT NULL
    UNION ALL (
    SELECT format('%s would refer through %s to a row that %s does not have any more, though another may have its key',
                  gmonk.row_in_words(child, k), label, parent), 'row', NULL
    FROM gmonk.broken_references(c, since, undone, assumed, preview, NULL) LIMIT 1);
END $$;

-- A NOT VALID check, or NOT NULL, that the change dropped would have refused a row that someone has written since.
CREATE OR REPLACE FUNCTION gmonk.why_unvalidated_fails(c gmonk.schema_change, since bigint, undone int8multirange)
RETURNS TABLE (reason text, object text) LANGUAGE plpgsql @PIN_PATH@ @PIN_OUTPUT@ AS $$
DECLARE
    k record;
    failure text;
BEGIN
    FOR k IN
        SELECT (before).label, p.id AS object, r.relid, r.id, keys, (before).rule ->> 'path' IS NOT NULL AS needs_path,
               coalesce((before).rule ->> 'check', format('num_nulls(%I) = 0', (gmonk.identify(gmonk.address_of(p.id))).name)) AS test
        FROM gmonk.schema_part p JOIN gmonk.relation r ON r.id = coalesce(((before).rule ->> 'relation')::integer, (before).relation),
             LATERAL (SELECT array_agg(coalesce(moved, key)) FROM gmonk.standing_rows(r.id, since, undone)) w (keys)
        WHERE change = c.id AND (after).id IS NULL AND r.relid IS NOT NULL AND keys IS NOT NULL
          AND ((before).rule @> '{"unvalidated": true}' AND (before).rule ? 'check'
               OR facet = 'not null' AND (before).make LIKE '% NOT VALID'')' AND gmonk.is_live(p.id))
    LOOP
        failure := format('%s would not hold: a row of %s that was written since fails it', k.label, k.relid);
        BEGIN
            IF k.needs_path THEN
                RETURN QUERY VALUES (failure || ', or may', k.object);
            ELSIF gmonk.any_row(k.relid, format('CASE WHEN %s THEN NOT (%s) END', gmonk.has_key_sql(k.id, k.keys), k.test),
                                evaluates => true) THEN
                RETURN QUERY VALUES (failure, k.object);
            END IF;
        EXCEPTION WHEN undefined_column THEN NULL;  -- it went with its column, which they cannot have written
                  WHEN lock_not_available OR transaction_rollback THEN RAISE;
                  WHEN OTHERS THEN RETURN QUERY VALUES (failure || ', or may', k.object);
        END;
    END LOOP;
END $$;
