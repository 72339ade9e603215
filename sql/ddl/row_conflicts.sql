-- Finding each saved row that cannot come back.

-- Run a query that joins saved rows. They may never have been analysed, and a nested loop over them would take hours.
CREATE OR REPLACE FUNCTION gmonk.saved_row_ids(query text) RETURNS SETOF bigint LANGUAGE plpgsql
@PIN_PATH@ @PIN_OUTPUT@ SET enable_nestloop = off SET jit = off SET row_security = off SET constraint_exclusion = off AS $$
BEGIN
    RETURN QUERY EXECUTE query;
END $$;

-- A query for the saved rows at whose key the table has a different row. `l.cells` ends with that row's `columns`.
CREATE OR REPLACE FUNCTION gmonk.displacing_sql(saved gmonk.saved_copy, columns integer[]) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT format('SELECT gmonk.saved_row_id(%s, s.cells) FROM gmonk.saved_row s JOIN %s l (cells) ON l.cells[:%3$s] = s.cells[:%3$s]
                       WHERE s.copy = %4$s AND l.cells[:%5$s] <> s.cells', id,
                      gmonk.rows_sql(relid, gmonk.cells_sql(id, (saved).columns || displacing_sql.columns)), (saved).matched, (saved).id,
                      cardinality((saved).columns))
        FROM gmonk.relation WHERE id = (saved).relation);

-- A query for the references that a table's live rows make under a foreign key, but for the rows that the undo removes.
CREATE OR REPLACE FUNCTION gmonk.staying_references(c gmonk.schema_change, rule jsonb, since bigint, undone int8multirange,
                                                    preview boolean) RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    child integer := rule ->> 'relation';
BEGIN
    RETURN (
        SELECT string_agg(format('SELECT %s FROM %s f (cells) WHERE NOT EXISTS (SELECT FROM gmonk.saved_row x WHERE x.copy = %s AND x.cells[:%s] = f.cells[%s:])',
            gmonk.comparable_sql(format('f.cells[:%s]', cardinality(ids)), rule),
            -- A preview still finds the rows that the run wrote afterwards.
            gmonk.rows_sql(r.relid, gmonk.cells_sql(r.id, ids || s.columns[:s.matched]), CASE WHEN NOT preview THEN 'true' ELSE gmonk.has_key_sql(
                r.id, ARRAY(SELECT coalesce(moved, key) FROM gmonk.standing_rows(r.id, since, undone))) END),
            coalesce(s.id, 0), coalesce(s.matched, 0), cardinality(ids) + 1), ' UNION ALL ')
        FROM gmonk.relation top, unnest(gmonk.partitions(top.relid)) t JOIN gmonk.relation r ON r.relid = t::regclass
        LEFT JOIN LATERAL (SELECT * FROM gmonk.saved_copy WHERE relation = r.id AND kind = 'rows' AND rows > 0
                             AND (change = c.undoes OR change = c.id AND keyed) ORDER BY change LIMIT 1) s ON true,
        gmonk.columns_in(r.id, child, rule -> 'columns') ids WHERE top.id = child);
END $$;

-- The saved rows that would replace another row, and so be given the rows that reference that one.
CREATE OR REPLACE FUNCTION gmonk.handovers(c gmonk.schema_change, since bigint, undone int8multirange, assumed bigint[], preview boolean)
RETURNS TABLE (id bigint, relation integer, why text) LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    k record;
BEGIN
    FOR k IN
        SELECT s AS saved, rule FROM gmonk.saved_copy s JOIN gmonk.relation r ON r.id = s.relation
        JOIN gmonk.foreign_key f ON f.conparentid = 0 AND f.confrelid = ANY (r.relid::oid || gmonk.ancestors(r.relid)),
        gmonk.constraint_rule(gmonk.at('pg_constraint', f.oid)) rule
        WHERE s.change = c.id AND s.kind = 'rows' AND s.keyed AND s.rows > 0 AND gmonk.copy_is_of(s, (rule ->> 'parent')::integer)
    LOOP
        CONTINUE WHEN NOT gmonk.is_settled((k.saved).relation, assumed) OR NOT gmonk.is_settled((k.rule ->> 'relation')::integer, assumed)
            OR NOT gmonk.has_rows((SELECT relid FROM gmonk.relation r WHERE r.id = (k.saved).relation), snapshot => true);
        RETURN QUERY
        SELECT found_id, (k.saved).relation, format('another row has its key, and the rows of %s that reference that one would pass to it',
                                                    (SELECT gmonk.table_name((k.rule ->> 'relation')::integer)))
        FROM gmonk.staying_references(c, k.rule, since, undone, preview) referring, gmonk.saved_row_ids(
            gmonk.displacing_sql(k.saved, gmonk.columns_in((k.saved).relation, (k.rule ->> 'parent')::integer, k.rule -> 'key'))
            || format(' AND %s IN (%s)', gmonk.comparable_sql(format('l.cells[%s:]', cardinality((k.saved).columns) + 1), k.rule),
                      coalesce(referring, 'NULL'))) found_id;
    END LOOP;
END $$;

-- These conflicts, and one for each saved row that references one of their rows, at any remove.
CREATE OR REPLACE FUNCTION gmonk.with_children(c gmonk.schema_change, conflicts gmonk.row_conflict[]) RETURNS gmonk.row_conflict[]
LANGUAGE plpgsql @PIN_PATH@ SET enable_nestloop = off SET jit = off SET row_security = off @PIN_OUTPUT@ AS $$
DECLARE
    pairs text := (
        SELECT string_agg(format('SELECT p.id, f.id FROM (%s) p JOIN (%s) f ON %s = %s WHERE array_position(f.k, NULL) IS NULL', parents,
                                 children, gmonk.comparable_sql('p.k', rule), gmonk.comparable_sql('f.k', rule)), ' UNION ALL ')
        FROM gmonk.foreign_keys_of(c), gmonk.saved_values(c, (rule ->> 'parent')::integer, rule -> 'key') parents,
             gmonk.saved_values(c, (rule ->> 'relation')::integer, rule -> 'columns') children
        WHERE conflicts <> '{}' AND parents IS NOT NULL AND children IS NOT NULL);
    edges regclass;
BEGIN
    IF pairs IS NULL THEN
        RETURN conflicts;
    END IF;
    edges := gmonk.scratch('saved_reference', 'parent bigint, child bigint');
    EXECUTE format('INSERT INTO %1$s %2$s; CREATE INDEX ON %1$s (parent)', edges, pairs);
    SET LOCAL enable_seqscan = off;
    EXECUTE format($e$
        WITH RECURSIVE away (id, kind) AS (
            SELECT id, kind FROM unnest($1)
            UNION SELECT child, kind FROM away, LATERAL (SELECT child FROM %s WHERE parent = id OFFSET 0) e)
        SELECT $1 || ARRAY(SELECT ROW(id, kind, 'it references a row that cannot come back')::gmonk.row_conflict
                           FROM (SELECT id, kind FROM away EXCEPT SELECT id, kind FROM unnest($1)) x) $e$, edges)
    INTO conflicts USING conflicts;
    RAISE SQLSTATE 'GMK00';  -- the rollback drops the table
EXCEPTION WHEN SQLSTATE 'GMK00' THEN
    RETURN conflicts;
END $$;

-- One conflict for each saved row that cannot come back, the worst, when the flags pass over the kinds `passed`.
-- `sound` says that the other rows were staged and broke no constraint. Given as true, it spares staging them again.
CREATE OR REPLACE FUNCTION gmonk.saved_row_conflicts(c gmonk.schema_change, since bigint, undone int8multirange, assumed bigint[],
                                                     preview boolean, passed text[], INOUT sound boolean, OUT conflicts gmonk.row_conflict[])
LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    unsettled integer[] := CASE WHEN preview THEN gmonk.unsettled_tables(since, undone, assumed) ELSE '{}' END;
    written integer[] := gmonk.written_tables(c, since);
    violations gmonk.row_conflict[];
BEGIN
    conflicts := gmonk.with_children(c, ARRAY(
        SELECT ROW(id, kind, why)::gmonk.row_conflict FROM (
            SELECT w.id, w.kind, w.why FROM gmonk.saved_copy s, gmonk.writes_to_saved_rows(s, since, undone) w
            WHERE s.change = c.id AND s.keyed AND s.kind <> 'table'
            -- The run's own later row, which this reversal has had to leave.
            UNION ALL SELECT taken, 'changed', 'another row has its key'
            FROM (SELECT s FROM gmonk.saved_copy s JOIN gmonk.relation r ON r.id = s.relation
                  WHERE s.change = c.id AND s.keyed AND s.kind = 'rows' AND NOT preview AND gmonk.has_rows(r.relid) OFFSET 0) x,
                 gmonk.saved_row_ids(gmonk.displacing_sql(s, '{}')) taken
            UNION ALL SELECT id, 'constraint', why FROM gmonk.handovers(c, since, undone, assumed, preview)
            UNION ALL SELECT id, 'constraint', format('it references a row that %s does not have any more', parent)
            FROM gmonk.broken_references(c, since, undone, assumed, preview, unsettled)) x
        WHERE kind <> ALL (passed)));
    IF sound AND conflicts = '{}' THEN
        RETURN;
    END IF;
    violations := ARRAY(
        SELECT ROW(id, 'constraint', why)::gmonk.row_conflict
        FROM gmonk.truncated_row_violations(c, assumed, written, unsettled, ARRAY(SELECT id FROM unnest(conflicts))) WHERE id <> 0);
    sound := violations = '{}';
    -- A clash only with a row that --force would replace is no reason to say that nothing helps.
    IF violations <> '{}' AND EXISTS (SELECT FROM unnest(conflicts) WHERE kind = 'changed') THEN
        violations := ARRAY(
            SELECT ROW(id, CASE WHEN bool_or(forced) THEN 'constraint' ELSE 'changed' END, min(why))::gmonk.row_conflict
            FROM (SELECT id, why, false FROM unnest(violations)
                  UNION ALL SELECT id, NULL, true FROM gmonk.truncated_row_violations(c, assumed, written, unsettled, '{}')) v (id, why, forced)
            GROUP BY id HAVING NOT bool_and(forced));
    END IF;
    conflicts := conflicts || gmonk.with_children(c, violations);
    conflicts := ARRAY(SELECT DISTINCT ON (id) ROW(id, kind, why)::gmonk.row_conflict FROM unnest(conflicts) WITH ORDINALITY
                       ORDER BY id, array_position('{constraint,changed}', kind), ordinality);
END $$;

-- The conflicts as the planner takes them: counted by table, kind and reason, with the key of one. If they are `listed`, each
-- element has the `keys` of at most 1,000.
CREATE OR REPLACE FUNCTION gmonk.describe_row_conflicts(c gmonk.schema_change, conflicts gmonk.row_conflict[], listed boolean)
RETURNS jsonb[] LANGUAGE plpgsql @PIN_PATH@ SET enable_nestloop = off SET jit = off AS $$
BEGIN
    RETURN CASE WHEN conflicts <> '{}' THEN ARRAY(
        WITH copy AS MATERIALIZED (SELECT *, gmonk.table_name(relation) AS name FROM gmonk.saved_copy WHERE change = c.id)
        SELECT jsonb_build_object('table', name, 'column', one_column, 'kind', x.kind, 'count', count(*), 'why', min(why),
                                  'key', jsonb_object(names[:matched], min(cells[:matched])),
                                  'keys', json_agg(json_object(names[:matched], cells[:matched])) FILTER (WHERE listed))
        FROM copy s JOIN gmonk.saved_row r ON r.copy = s.id JOIN unnest(conflicts) WITH ORDINALITY x ON x.id = gmonk.saved_row_id(s.relation, cells),
             LATERAL (SELECT CASE WHEN s.kind = 'cells' AND cardinality(names) = matched + 1 THEN names[matched + 1] END) o (one_column)
        WHERE r.copy = ANY (ARRAY(SELECT id FROM copy))
        GROUP BY name, names, matched, one_column, x.kind, why, CASE WHEN listed THEN x.ordinality / 1000 END ORDER BY name, min(r.ctid)) ELSE '{}' END;
END $$;
