-- Reading a user's table without running its owner's code with gmonk's rights.

-- A FROM item with one text[] for each row `t` of the table that passes the `test`.
-- The caller turns constraint_exclusion off, which would have the planner call the functions in checks too.
--   (SELECT ARRAY[t.id::text] FROM ONLY public.t t WHERE true), or the same query inside gmonk.read_as(<owner>, '...')
CREATE OR REPLACE FUNCTION gmonk.rows_sql(rel regclass, cells text, test text DEFAULT 'true', evaluates boolean DEFAULT false)
RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    query text := format('SELECT %s FROM ONLY %s t WHERE %s', cells, rel, test);
BEGIN
    RETURN CASE WHEN evaluates OR gmonk.planning_runs_code(rel)
                THEN format('gmonk.read_as(%s, %L)', gmonk.owner_of(rel), query)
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
@PIN_PATH@ AS $$
BEGIN
    RETURN (SELECT format('ARRAY[%s]::text[] COLLATE "C"', string_agg(gmonk.text_sql(c.name, c.type), ', ' ORDER BY n))
            FROM unnest(columns) WITH ORDINALITY u (id, n) LEFT JOIN gmonk.live_columns(relation) c USING (id));
END $$;

-- False only if the table is certainly empty. For that the caller holds its lock, or is content with its own `snapshot`.
CREATE OR REPLACE FUNCTION gmonk.has_rows(rel regclass, snapshot boolean DEFAULT false) RETURNS boolean LANGUAGE plpgsql
@PIN_PATH@ SET row_security = off SET constraint_exclusion = off AS $$
DECLARE
    found_one boolean := pg_relation_size(rel) > 0;
BEGIN
    IF found_one AND (snapshot OR current_setting('transaction_isolation') LIKE 'read %')
       AND NOT gmonk.planning_runs_code(rel) AND NOT row_security_active(rel) THEN
        EXECUTE format('SELECT EXISTS (SELECT FROM ONLY %s)', rel) INTO found_one;
    END IF;
    RETURN found_one;
END $$;
