-- Tables and columns by identity, and their shapes over time.

CREATE OR REPLACE FUNCTION gmonk.setting(VARIADIC path text[]) RETURNS jsonb LANGUAGE sql STABLE
RETURN (SELECT settings #> path FROM gmonk.config);

-- A column's id is its attnum. When a table or column is dropped and brought back, `rebound` maps the new
-- attnums to the old ids, and a new generation keeps later columns clear of them.
CREATE OR REPLACE FUNCTION gmonk.column_id(r gmonk.relation, attnum smallint) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN coalesce((r.rebound ->> attnum::text)::integer, attnum + 2000 * r.generation);

CREATE OR REPLACE FUNCTION gmonk.ancestors(rel oid) RETURNS oid[] LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE up (oid) AS (
            SELECT inhparent FROM pg_inherits WHERE inhrelid = rel
            UNION SELECT inhparent FROM pg_inherits, up WHERE inhrelid = up.oid)
        SELECT oid FROM up ORDER BY 1);
END $$;

-- The names by which settings can refer to a table: its own and its ancestors'.
CREATE OR REPLACE FUNCTION gmonk.setting_names(rel oid) RETURNS text[] LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    family oid[] := rel || gmonk.ancestors(rel);
BEGIN
    RETURN ARRAY(SELECT nspname || '.' || relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                 WHERE c.oid = ANY (family));
END $$;

-- The primary key, else the oldest unique index that could be one.
CREATE OR REPLACE FUNCTION gmonk.key_index(rel oid) RETURNS oid LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT indexrelid FROM pg_index
            WHERE indrelid = rel AND indisunique AND indisvalid AND NOT indisexclusion AND indpred IS NULL
              AND indexprs IS NULL
              AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = rel AND attnum = ANY (indkey[0:indnkeyatts - 1])
                              AND (NOT attnotnull OR attgenerated <> ''))
            ORDER BY indisprimary DESC, indexrelid LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION gmonk.base_type(INOUT type oid, INOUT typmod integer, OUT name text) LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t pg_type;
BEGIN
    LOOP
        SELECT * INTO t FROM pg_type WHERE oid = type;
        EXIT WHEN t.typtype IS DISTINCT FROM 'd';
        type := t.typbasetype;
        typmod := greatest(typmod, t.typtypmod);
    END LOOP;
    name := CASE WHEN t.typnamespace = 'pg_catalog'::regnamespace OR t.typcategory = 'A' THEN t.typname
                 ELSE t.typnamespace::regnamespace || '.' || t.typname END;
END $$;

-- The table as the catalog has it now. The result's id is null.
CREATE OR REPLACE FUNCTION gmonk.describe(r gmonk.relation) RETURNS gmonk.layout LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    l gmonk.layout;
    settings jsonb := (SELECT settings FROM gmonk.config);
    known_as text[] := gmonk.setting_names(r.relid);
    parents regclass[] := gmonk.ancestors(r.relid);
    key_attnums smallint[] := (SELECT indkey[0:indnkeyatts - 1] FROM pg_index WHERE indexrelid = (SELECT gmonk.key_index(r.relid)));
    stamp_name CONSTANT text := '^(last|date|time)?_?(updated?|modified|modify|modification)_?(at|on|date|time|datetime|timestamp|ts|dt|utc)?$';
    like_names boolean := EXISTS (SELECT FROM jsonb_array_elements_text(settings #> '{bookkeeping,columns}') c WHERE c ~* stamp_name);
BEGIN
    SELECT r.id, c.oid::bigint, nspname, relname, r.capture INTO l.relation, l.relid, l.schema_name, l.table_name, l.capture
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = r.relid;
    l.ancestors := ARRAY(SELECT id FROM gmonk.relation WHERE relid = ANY (parents) ORDER BY 1);
    SELECT coalesce(array_agg(attname ORDER BY attnum), '{}'),
           coalesce(array_agg(attname ORDER BY attnum) FILTER (WHERE attgenerated <> ''), '{}')
    INTO l.record, l.generated FROM pg_attribute WHERE attrelid = r.relid AND attnum > 0 AND NOT attisdropped;

    SELECT coalesce(array_agg(id), '{}'), coalesce(array_agg(attname), '{}'), coalesce(array_agg(atttypid::bigint), '{}'),
           coalesce(array_agg(type), '{}'), coalesce(array_agg(typmod), '{}'), coalesce(array_agg(declared), '{}'),
           coalesce(array_agg(n) FILTER (WHERE attnum = ANY (key_attnums)), '{}')
    INTO l.column_ids, l.names, l.type_oids, l.types, l.typmods, l.declared, l.key
    FROM (
        SELECT attnum, attname, atttypid, b.name AS type, b.typmod, gmonk.column_id(r, attnum) AS id,
               row_number() OVER (ORDER BY attnum) AS n,
               CASE WHEN gmonk.column_id(r, attnum) = ANY (r.hidden)
                      OR settings #> '{exclude,columns}' ?| full_names THEN 'hidden'
                    WHEN attnum = ANY (key_attnums) THEN ''
                    WHEN settings -> 'columns' ?| full_names
                    THEN (SELECT min(settings -> 'columns' ->> f) FROM unnest(full_names) f)
                    WHEN settings #> '{bookkeeping,lock_columns}' ?| (full_names || attname::text)
                     AND b.name IN ('int2', 'int4', 'int8') THEN 'lock'
                    WHEN settings #> '{bookkeeping,columns}' ?| (full_names || attname::text)
                      OR like_names AND b.name IN ('timestamp', 'timestamptz') AND attname ~* stamp_name
                    THEN CASE WHEN (settings #> '{bookkeeping,stamp}')::boolean AND b.name IN ('timestamp', 'timestamptz', 'date')
                              THEN 'stamp' ELSE 'bookkeeping' END
                    ELSE '' END AS declared
        FROM pg_attribute, gmonk.base_type(atttypid, atttypmod) b,
             LATERAL (SELECT ARRAY(SELECT t || '.' || attname FROM unnest(known_as) t)) AS f (full_names)
        WHERE attrelid = r.relid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
        ORDER BY attnum) columns;
    RETURN l;
END $$;

-- Record the table's shape if it has changed, and tell the daemon in order with the rows.
CREATE OR REPLACE FUNCTION gmonk.declare_layout(relation integer, always boolean DEFAULT false) RETURNS gmonk.layout
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r gmonk.relation := (SELECT x FROM gmonk.relation x WHERE id = relation);
    known gmonk.layout := (SELECT x FROM gmonk.layout x WHERE id = r.layout);
    l gmonk.layout := gmonk.describe(r);
BEGIN
    l.id := known.id;
    IF l IS DISTINCT FROM known THEN
        l.id := nextval('gmonk.layout_id_seq');
        INSERT INTO gmonk.layout SELECT l.*;
        UPDATE gmonk.relation SET layout = l.id,
            hidden = ARRAY(SELECT c FROM unnest(l.column_ids, l.declared) u (c, d) WHERE d = 'hidden')
        WHERE id = r.id;
    ELSIF NOT always THEN
        RETURN l;
    END IF;
    PERFORM gmonk.post('layout', r.id, l.id, to_jsonb(l) || jsonb_build_object('excluded', r.excluded));
    RETURN l;
END $$;

-- For rows whose shape no DDL hook announced, as where event triggers are not allowed. Columns that the last
-- layout had keep their ids; the daemon records a gap, since the change that led here was not seen.
CREATE OR REPLACE FUNCTION gmonk.improvise_layout(relid bigint, names text[], type_oids bigint[]) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    r gmonk.relation := (SELECT x FROM gmonk.relation x WHERE x.relid = improvise_layout.relid::oid);
    live gmonk.layout := gmonk.describe(r);
    l gmonk.layout := live;
BEGIN
    IF live.relation IS NULL THEN
        RETURN NULL;
    END IF;
    SELECT array_agg(coalesce(live.column_ids[at], -n)), array_agg(u.name), array_agg(type_oid),
           array_agg((gmonk.base_type(type_oid::oid, -1)).name), array_agg(coalesce(live.typmods[at], -1)),
           array_agg(coalesce(live.declared[at], CASE WHEN r.hidden <> '{}' THEN 'hidden' ELSE '' END)),
           coalesce(array_agg(n) FILTER (WHERE at = ANY (live.key)), '{}')
    INTO l.column_ids, l.names, l.type_oids, l.types, l.typmods, l.declared, l.key
    FROM (SELECT name, type_oid, array_position(live.names, name) AS at, row_number() OVER () AS n
          FROM unnest(names, type_oids) u (name, type_oid) WHERE name <> ALL (live.generated)) u;
    IF cardinality(l.key) < cardinality(live.key) THEN
        l.key := '{}';
    END IF;
    l.id := nextval('gmonk.layout_id_seq');
    INSERT INTO gmonk.layout SELECT l.*;
    RETURN to_jsonb(l);
END $$;
