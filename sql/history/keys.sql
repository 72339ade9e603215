-- Turning a table name and a key, as a person types them, into the journal's own.

-- The action that owns a position; no row if the position is untagged.
CREATE OR REPLACE FUNCTION gmonk.action_at(pos bigint) RETURNS SETOF gmonk.action LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM (SELECT * FROM gmonk.action WHERE id <= pos ORDER BY id DESC LIMIT 1) a WHERE last_pos >= pos;
END;

CREATE OR REPLACE FUNCTION gmonk.layout_at(relation integer, at bigint) RETURNS gmonk.layout LANGUAGE sql STABLE
RETURN (SELECT l FROM gmonk.event e JOIN gmonk.layout l ON l.id = e.ref
        WHERE e.kind = 'layout' AND e.relation = layout_at.relation AND e.pos < layout_at.at ORDER BY e.pos DESC LIMIT 1);

-- The tables of this name, then their partitions. Those that had it at position `at` go before those that have it
-- now, and both before any that ever had.
CREATE OR REPLACE FUNCTION gmonk.tables_named(name text, at bigint DEFAULT NULL) RETURNS integer[] LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
DECLARE
    parsed text[];
    ids integer[];
    names text[];
BEGIN
    BEGIN
        parsed := parse_ident(name);
    EXCEPTION WHEN invalid_parameter_value THEN NULL;
    END;
    SELECT array_agg(DISTINCT relation), array_agg(DISTINCT format('%I.%I', schema_name, table_name)) INTO ids, names FROM (
        SELECT l.*, rank() OVER (ORDER BY spelled DESC, (l.id = (gmonk.layout_at(r.id, at)).id) IS TRUE DESC,
                                          l.id = r.layout DESC, l.schema_name = 'public' DESC)
        FROM gmonk.layout l JOIN gmonk.relation r ON r.id = l.relation,
             LATERAL (SELECT name IN (table_name, schema_name || '.' || table_name)) s (spelled)
        WHERE spelled OR parsed IN (ARRAY[table_name], ARRAY[schema_name, table_name])) found
    WHERE rank = 1;
    IF ids IS NULL THEN
        names := ARRAY(SELECT gmonk.table_name(id) FROM gmonk.relation WHERE relid IS NOT NULL ORDER BY 1);
        RAISE 'The journal knows no table %. It knows: %', name, coalesce(nullif(array_to_string(names[:20], ', '), ''), 'none')
            || CASE WHEN cardinality(names) > 20 THEN ' and more in gmonk.coverage' ELSE '' END USING ERRCODE = 'undefined_table';
    ELSIF cardinality(names) > 1 THEN
        RAISE 'Several tables are called %. Name one of: %', name, array_to_string(names, ', ') USING ERRCODE = 'ambiguous_alias';
    END IF;
    RETURN ids || ARRAY(SELECT DISTINCT relation FROM gmonk.layout WHERE ancestors && ids ORDER BY 1);
END $$;

-- The ids of the columns that the journal's keys are made of.
CREATE OR REPLACE FUNCTION gmonk.identity(l gmonk.layout) RETURNS integer[] LANGUAGE sql IMMUTABLE
RETURN (SELECT coalesce(array_agg((l).column_ids[k] ORDER BY n), (l).column_ids) FROM unnest((l).key) WITH ORDINALITY u (k, n));

-- What `l` calls these columns; null for those that it lacks, and for the `lost` ones.
CREATE OR REPLACE FUNCTION gmonk.names_in(l gmonk.layout, columns integer[], lost integer[] DEFAULT '{}') RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT CASE WHEN c <> ALL (lost) THEN (l).names[array_position((l).column_ids, c)] END
             FROM unnest(columns) WITH ORDINALITY u (c, n) ORDER BY n);

CREATE OR REPLACE FUNCTION gmonk.image_of_json(names text[], "row" jsonb) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT string_agg(gmonk.cell("row" ->> name), @SEPARATOR@ ORDER BY n) FROM unnest(names) WITH ORDINALITY u (name, n));

-- The journal's key of a row; null if the row lacks one of these columns. A key of one column needs no query.
CREATE OR REPLACE FUNCTION gmonk.key_of(names text[], "row" jsonb) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN "row" ?& names THEN gmonk.short_key(
    CASE WHEN cardinality(names) = 1 THEN gmonk.cell("row" ->> names[1]) ELSE gmonk.image_of_json(names, "row") END) END;

-- For the types whose equal values can be stored with different texts, a text that they share.
CREATE OR REPLACE FUNCTION gmonk.folded(type text, value text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN type LIKE '%.citext' THEN lower(value) WHEN type = 'bpchar' THEN rtrim(value)
            WHEN type = 'numeric' AND value LIKE '%.%' THEN rtrim(rtrim(value, '0'), '.') ELSE value END;

-- A value as column `n` would store it. It is read as the base type, since a domain's checks are its owner's code.
CREATE OR REPLACE FUNCTION gmonk.as_stored(l gmonk.layout, n integer, value text) RETURNS text LANGUAGE plpgsql STABLE
@PIN_PATH@ @PIN_OUTPUT@ AS $$
DECLARE
    base record := gmonk.base_type(l.type_oids[n]::oid, l.typmods[n]);
    exact text;
    fitted text;
BEGIN
    IF value IS NULL OR base.name IS NULL THEN
        RETURN value;
    END IF;
    EXECUTE format('SELECT concat($1::%s), concat($1::%s)', format_type(base.type, -1), format_type(base.type, l.typmods[n]))
    INTO exact, fitted USING value;
    -- The modifier may pad a value, but one that it rounds or cuts is another value.
    RETURN CASE WHEN gmonk.folded(l.types[n], exact) = gmonk.folded(l.types[n], fitted) THEN fitted ELSE exact END;
EXCEPTION WHEN data_exception THEN
    RAISE '% is not a value of %.%.%: %', quote_literal(value), quote_ident(l.schema_name), quote_ident(l.table_name),
        quote_ident(l.names[n]), SQLERRM USING ERRCODE = 'invalid_parameter_value';
END $$;

-- A key with the names and texts that images of `l` have. Columns may be given by any name that they ever had.
-- With no key, a row is its whole image, and only a `partial` one may leave columns out.
CREATE OR REPLACE FUNCTION gmonk.typed_key(l gmonk.layout, given jsonb, partial boolean) RETURNS jsonb LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
DECLARE
    wanted text[] := gmonk.names_in(l, gmonk.identity(l));
    typed jsonb := '{}';
    name text;
    value text;
    n integer;
BEGIN
    IF jsonb_typeof(given) <> 'object' THEN
        given := jsonb_build_object(wanted[1], given);
    END IF;
    FOR name, value IN SELECT * FROM jsonb_each_text(given) LOOP
        n := coalesce(array_position(l.names, name), (
            SELECT array_position(l.column_ids, o.column_ids[array_position(o.names, name)]) FROM gmonk.layout o
            WHERE o.relation = l.relation AND name = ANY (o.names) ORDER BY o.id DESC LIMIT 1));
        IF (l.names[n] = ANY (wanted)) IS NOT TRUE THEN
            RAISE '% is not a key column of %.%. Its rows are named by: %', name, quote_ident(l.schema_name),
                quote_ident(l.table_name), array_to_string(wanted, ', ') USING ERRCODE = 'undefined_column';
        END IF;
        typed := typed || jsonb_build_object(l.names[n], gmonk.as_stored(l, n, value));
    END LOOP;
    IF NOT (typed ?& wanted OR partial AND l.key = '{}') THEN
        RAISE 'A row of %.% is named by all of: %', quote_ident(l.schema_name), quote_ident(l.table_name),
            array_to_string(wanted, ', ') USING ERRCODE = 'invalid_parameter_value';
    END IF;
    IF EXISTS (SELECT FROM unnest(l.key) k WHERE l.types[k] LIKE '%.citext' OR l.types[k] IN ('numeric', 'bpchar') AND l.typmods[k] < 0)
       AND NOT EXISTS (SELECT FROM gmonk.change_near(l.relation, gmonk.key_of(wanted, typed), 0, @LAST_POSITION@, false)) THEN
        RETURN coalesce((  -- it may be stored in another spelling
            SELECT stored FROM (SELECT * FROM gmonk.change WHERE relation = l.relation
                                UNION ALL SELECT * FROM gmonk.packed_between(l.relation, 0, @LAST_POSITION@)) c
            JOIN gmonk.layout o ON o.id = c.layout,
                 gmonk.image_json(gmonk.names_in(l, o.column_ids), coalesce(c.before, c.after), NULL, o.key) stored
            WHERE NOT EXISTS (
                SELECT FROM unnest(l.key) k WHERE gmonk.folded(l.types[k], stored ->> l.names[k])
                                                  IS DISTINCT FROM gmonk.folded(l.types[k], typed ->> l.names[k]))
            LIMIT 1), typed);
    END IF;
    RETURN typed;
END $$;
