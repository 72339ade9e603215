-- Remembering which value a new column gave to the existing rows.
--
-- A row that comes back has, in a column added since, the value that existing rows were given. The catalog forgets that
-- value at the table's next rewrite, so it is noted as the column is added.

-- SQL for what an INSERT that leaves the column out would store now; for a generated column, its expression.
CREATE OR REPLACE FUNCTION gmonk.default_sql(a pg_attribute) RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN CASE
        WHEN a.atthasdef THEN (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = a.attrelid AND adnum = a.attnum)
        WHEN a.attidentity <> '' THEN (  -- a partition shares the sequence of its root
            SELECT format('pg_catalog.nextval(%L)', max(pg_get_serial_sequence(t::regclass::text, a.attname)))
            FROM unnest(ARRAY[a.attrelid, coalesce(pg_partition_root(a.attrelid), a.attrelid)]) t)
        ELSE (SELECT coalesce(pg_get_expr(typdefaultbin, 0), 'NULL') FROM pg_type WHERE oid = a.atttypid) END;
END $$;

CREATE OR REPLACE FUNCTION gmonk.default_tree(a pg_attribute) RETURNS text LANGUAGE sql STABLE
RETURN coalesce((SELECT adbin::text FROM pg_attrdef WHERE adrelid = (a).attrelid AND adnum = (a).attnum),
                (SELECT typdefaultbin::text FROM pg_type WHERE oid = (a).atttypid));

-- The column's value in some row, or if there is none, what its default gives. Null if neither can be had.
-- `set_later` is whether the statement may have replaced the default after it added the column.
CREATE OR REPLACE FUNCTION gmonk.constant_default(a pg_attribute, set_later boolean) RETURNS text LANGUAGE plpgsql
@PIN_PATH@ SET row_security = off SET constraint_exclusion = off AS $$
DECLARE
    expression text := gmonk.default_sql(a);
    query text := format('SELECT ARRAY[%s] FROM (SELECT (%s)::%s AS v) t', gmonk.text_sql('v', ''), expression,
                         format_type(a.atttypid, a.atttypmod));
    cells text[];
BEGIN
    EXECUTE format('SELECT * FROM %s r LIMIT 1', gmonk.rows_sql(a.attrelid, format('ARRAY[%s]', gmonk.text_sql(a.attname, ''))))
    INTO cells;
    -- These would answer for gmonk, and not for whoever added the column.
    IF cells IS NULL AND NOT set_later AND expression !~* '\m(user|current_user|current_role|current_schemas?)\M' THEN
        IF gmonk.runs_user_code(gmonk.default_tree(a), simplified => true) THEN
            cells := gmonk.read_as(gmonk.owner_of(a.attrelid), query);
        ELSE
            EXECUTE query INTO cells;
        END IF;
    END IF;
    RETURN CASE WHEN cells IS NOT NULL THEN gmonk.cell(cells[1]) END;
EXCEPTION WHEN OTHERS THEN  -- the application's statement must not fail for this
    RETURN NULL;
END $$;

-- What the statement with these `words` has just given to the existing rows, where the catalog does not keep it.
CREATE OR REPLACE FUNCTION gmonk.given_value(a pg_attribute, words text, OUT cell text, OUT per_row text, OUT portable boolean)
LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    tree text := gmonk.default_tree(a);
    set_later boolean := (words ~ ' set default | add generated ') IS NOT FALSE;
BEGIN
    IF tree IS NULL AND a.attidentity = ''
       OR words !~ '(?<! set| by) default |serial|(?<! add) generated ' AND set_later
          AND (SELECT typdefaultbin IS NULL FROM pg_type WHERE oid = a.atttypid) THEN
        cell := gmonk.cell(NULL);
    ELSIF a.attidentity = '' AND NOT EXISTS (SELECT FROM regexp_matches(tree, 'funcid ([0-9]+)', 'g') m
                                             JOIN pg_proc p ON p.oid = m[1]::oid WHERE provolatile = 'v') THEN
        cell := gmonk.constant_default(a, set_later);
    ELSIF NOT set_later AND gmonk.operator_schemas(tree) IS NULL THEN
        per_row := gmonk.default_sql(a);
        portable := a.attidentity = '' AND per_row !~ '::reg' AND NOT gmonk.runs_user_code(tree, simplified => true);
    END IF;
END $$;

-- The columns of these tables that their layouts do not have yet, but for any that the settings may exclude.
CREATE OR REPLACE FUNCTION gmonk.new_columns(tables oid[])
RETURNS TABLE (relation integer, column_id integer, partitioned boolean, a pg_attribute) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT r.id, gmonk.column_id(r, a.attnum), relkind = 'p', a.whole
    FROM pg_class t, gmonk.relation_by_oid(t.oid) r, gmonk.layout_by_id(r.layout) l, LATERAL (
        SELECT x AS whole, attnum, attname, attisdropped, attgenerated FROM pg_attribute x
        WHERE attrelid = t.oid AND attnum > cardinality(l.record) OFFSET 0) a
    WHERE t.oid = ANY (tables) AND NOT attisdropped AND attgenerated = ''
      AND gmonk.column_id(r, a.attnum) <> ALL (l.column_ids) AND attname <> ALL (l.generated) AND NOT r.excluded
      AND attname NOT IN (SELECT substring(name FROM '[^.]*$') FROM jsonb_array_elements_text(gmonk.setting('exclude', 'columns')) name);
END;

-- Call this before the tables' new layouts are declared. The time zone stays the session's, since a default may depend on it.
CREATE OR REPLACE FUNCTION gmonk.note_added_columns(tables oid[], words text) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ @PIN_OUTPUT_BUT_TIME_ZONE@ @PLAN_ONCE@ AS $$
DECLARE
    c record;
BEGIN
    -- Mostly the catalog has the answer, and that must stay cheap for thousands of partitions.
    FOR c IN
        WITH new AS MATERIALIZED (
            SELECT *, CASE WHEN (a).atthasmissing THEN gmonk.cell(array_to_string((a).attmissingval, ''))
                           WHEN NOT (a).atthasdef AND (a).attidentity = '' AND (a).atttypid < 16384 THEN gmonk.cell(NULL) END AS cell
            FROM gmonk.new_columns(tables)),
        noted AS (INSERT INTO gmonk.added_column (relation, column_id, cell) SELECT relation, column_id, cell FROM new
                  WHERE cell IS NOT NULL ON CONFLICT DO NOTHING)
        SELECT * FROM new WHERE cell IS NULL ORDER BY partitioned
    LOOP
        IF c.partitioned THEN  -- it has no rows, and answers as its partitions do
            INSERT INTO gmonk.added_column SELECT c.relation, c.column_id, x.cell, x.per_row, x.portable, x.type
            FROM pg_partition_tree((c.a).attrelid), gmonk.added_column_named(relid, (c.a).attname) x
            WHERE isleaf AND x.relation IS NOT NULL LIMIT 1 ON CONFLICT DO NOTHING;
            CONTINUE WHEN FOUND;
        END IF;
        INSERT INTO gmonk.added_column SELECT c.relation, c.column_id, v.*, (c.a).atttypid FROM gmonk.given_value(c.a, words) v
        ON CONFLICT DO NOTHING;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION gmonk.added_column_named(rel regclass, name name) RETURNS gmonk.added_column LANGUAGE sql STABLE
RETURN (SELECT x FROM gmonk.relation_by_oid(rel) r JOIN pg_attribute ON attrelid = r.relid AND attname = added_column_named.name
        JOIN gmonk.added_column x ON x.relation = r.id AND x.column_id = gmonk.column_id(r, attnum));

CREATE OR REPLACE FUNCTION gmonk.unknown_value(label text) RETURNS text LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    RAISE 'column % was added while the row was away, and gmonk does not know what the other rows were given', label
        USING ERRCODE = 'data_exception';
END $$;

-- SQL for the column's value in a row that was away when it was added, to be cast to the column's type. It fails only
-- where it is evaluated: the subquery keeps the planner from casting a value that no row needs.
CREATE OR REPLACE FUNCTION gmonk.given_sql(r gmonk.relation, a pg_attribute) RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    given gmonk.added_column := (SELECT x FROM gmonk.added_column x
                                 WHERE relation = r.id AND column_id = gmonk.column_id(r, a.attnum));
    constant constant text := '(SELECT %L::pg_catalog.text)';
BEGIN
    RETURN CASE
        WHEN a.attgenerated <> '' THEN gmonk.default_sql(a)
        WHEN given.cell IS NOT NULL THEN format(constant, gmonk.value(given.cell))
        WHEN given.portable AND given.type = a.atttypid THEN given.per_row
        -- Each row drew a value of its own, as from a sequence, and so does this one.
        WHEN given.per_row IS NOT NULL AND (gmonk.default_sql(a) = given.per_row
                                            OR gmonk.default_sql(a) LIKE '%nextval(%' AND given.per_row LIKE '%nextval(%')
        THEN gmonk.default_sql(a)
        -- It is excluded, or no event trigger saw it added, so only the catalog can tell, and only until the table is rewritten.
        WHEN given.relation IS NULL AND a.atthasmissing THEN format(constant, array_to_string(a.attmissingval, ''))
        WHEN given.relation IS NULL AND r.rebound ? a.attnum::text THEN gmonk.default_sql(a)  -- an undo added it
        WHEN given.relation IS NULL AND pg_relation_filenode(r.relid) = r.relid::oid THEN format(constant, NULL)
        ELSE format('gmonk.unknown_value(%L)', format('%s.%I', r.relid, a.attname)) END;
END $$;

-- A partition or child that an undo has just made again gets what was added to its parent while it was away.
CREATE OR REPLACE FUNCTION gmonk.catch_up_with_parent(child regclass, parent regclass) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ AS $$
DECLARE
    a pg_attribute;
BEGIN
    FOR a IN SELECT * FROM pg_attribute p WHERE attrelid = parent AND attnum > 0 AND NOT attisdropped
             AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = child AND attname = p.attname) ORDER BY attnum LOOP
        PERFORM gmonk.run_saved(gmonk.owner_of(child), concat_ws('; ',
            format('ALTER TABLE %s ADD COLUMN %s %s %s', child, gmonk.column_clause(parent, a.attnum),
                   (SELECT format('CONSTRAINT %I', conname) FROM pg_constraint  -- from version 18
                    WHERE conrelid = parent AND contype = 'n' AND conkey[1] = a.attnum),
                   CASE WHEN a.attnotnull THEN 'NOT NULL' END),
            CASE WHEN a.atthasdef AND a.attgenerated = ''
                 THEN format('ALTER TABLE %s ALTER COLUMN %I SET DEFAULT %s', child, a.attname, gmonk.default_sql(a)) END),
            (SELECT gmonk.operator_schemas(gmonk.default_tree(a))));
    END LOOP;
    INSERT INTO gmonk.added_column SELECT r.id, gmonk.column_id(r, attnum), x.cell, x.per_row, x.portable, x.type
    FROM gmonk.relation r JOIN pg_attribute ON attrelid = r.relid AND attnum > 0 AND NOT attisdropped,
         gmonk.added_column_named(parent, attname) x
    WHERE r.relid = child AND x.relation IS NOT NULL AND NOT r.rebound ? attnum::text ON CONFLICT DO NOTHING;
END $$;
