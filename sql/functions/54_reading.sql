-- Reading a user's table without running its owner's code with gmonk's rights.

-- Merely planning a query calls the functions in a table's indexes, statistics and partition key.
CREATE OR REPLACE FUNCTION gmonk.planning_runs_code(rel oid) RETURNS boolean LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_class c JOIN pg_roles r ON r.oid = relowner, LATERAL (
            SELECT concat(indexprs, indpred) FROM pg_index WHERE indrelid = c.oid
            UNION ALL SELECT stxexprs::text FROM pg_statistic_ext WHERE stxrelid = c.oid
            UNION ALL SELECT partexprs::text FROM pg_partitioned_table WHERE partrelid = c.oid) e (tree)
        WHERE c.oid = rel AND NOT rolsuper AND EXISTS (
            SELECT FROM regexp_matches(tree, 'funcid ([0-9]{5,})', 'g') m JOIN pg_proc p ON p.oid = m[1]::oid
            JOIN pg_roles author ON author.oid = proowner WHERE NOT author.rolsuper));
END $$;

-- Unlike gmonk.run_as, this may run in the middle of a user's transaction, and leaves its settings and
-- deferred constraints alone.
CREATE OR REPLACE FUNCTION gmonk.read_as(role oid, query text) RETURNS SETOF text[] LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format($make$
        CREATE FUNCTION pg_temp.gmonk_read(query text) RETURNS SETOF text[] LANGUAGE plpgsql SECURITY DEFINER
        AS 'BEGIN RETURN QUERY EXECUTE query; END';
        ALTER FUNCTION pg_temp.gmonk_read OWNER TO %s $make$, role::regrole);
    RETURN QUERY EXECUTE 'SELECT * FROM pg_temp.gmonk_read($1)' USING query;
    IF pg_catalog.current_setting('search_path') OPERATOR(pg_catalog.<>) 'pg_catalog, pg_temp' THEN
        RAISE 'code of a table''s owner changed the search path while gmonk read the table';
    END IF;
    DROP FUNCTION pg_temp.gmonk_read(text);
END $$;

-- A FROM item with one text[] for each row `t` of the table that passes the `test`.
-- The caller turns constraint_exclusion off, which would have the planner call the functions in checks too.
CREATE OR REPLACE FUNCTION gmonk.rows_sql(rel regclass, cells text, test text DEFAULT 'true', evaluates boolean DEFAULT false)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    query text := format('SELECT %s FROM ONLY %s t WHERE %s', cells, rel, test);
BEGIN
    RETURN CASE WHEN evaluates OR gmonk.planning_runs_code(rel)
                THEN format('gmonk.read_as(%s, %L)', (SELECT relowner FROM pg_class WHERE oid = rel), query)
                ELSE '(' || query || ')' END;
END $$;

-- SQL for the text of a column of the row `t`. concat() gives the output function's text, which a cast may not.
CREATE OR REPLACE FUNCTION gmonk.text_sql(name text, type text) RETURNS text LANGUAGE sql STABLE
RETURN format(CASE
    WHEN name IS NULL THEN 'NULL'
    WHEN type IN ('text', 'character varying', 'smallint', 'integer', 'bigint', 'numeric', 'uuid', 'jsonb', 'date',
                  'double precision', 'timestamp with time zone', 'timestamp without time zone') THEN 't.%I::text COLLATE "C"'
    ELSE 'CASE WHEN num_nulls(t.%1$I) = 0 THEN concat(t.%1$I) COLLATE "C" END' END, name);

CREATE OR REPLACE FUNCTION gmonk.cells_sql(relation integer, columns integer[]) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT format('ARRAY[%s]::text[] COLLATE "C"', string_agg(gmonk.text_sql(c.name, c.type), ', ' ORDER BY n))
            FROM unnest(columns) WITH ORDINALITY u (id, n) LEFT JOIN gmonk.live_columns(relation) c USING (id));
END $$;

-- False only if the table is certainly empty. For that the caller holds its lock, or is content with its own `snapshot`.
CREATE OR REPLACE FUNCTION gmonk.has_rows(rel regclass, snapshot boolean DEFAULT false) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET row_security = off SET constraint_exclusion = off AS $$
DECLARE
    found_one boolean := pg_relation_size(rel) > 0;
BEGIN
    IF found_one AND (snapshot OR current_setting('transaction_isolation') LIKE 'read %')
       AND NOT gmonk.planning_runs_code(rel) AND NOT row_security_active(rel) THEN
        EXECUTE format('SELECT EXISTS (SELECT FROM ONLY %s)', rel) INTO found_one;
    END IF;
    RETURN found_one;
END $$;
