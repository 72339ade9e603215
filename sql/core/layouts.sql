-- Layouts: a table's columns, key and settings at one time, under ids that outlive renames.

CREATE OR REPLACE FUNCTION gmonk.setting(VARIADIC path text[]) RETURNS jsonb LANGUAGE sql STABLE
RETURN (SELECT settings #> path FROM gmonk.config);

-- A column's id is its attnum. When a table or column is dropped and brought back, `rebound` maps the new
-- attnums to the old ids, and a new generation keeps later columns clear of them.
CREATE OR REPLACE FUNCTION gmonk.column_id(r gmonk.relation, attnum smallint) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN coalesce((r.rebound ->> attnum::text)::integer, attnum + 2000 * r.generation);

-- The names by which settings can refer to a table: its own and its ancestors'.
CREATE OR REPLACE FUNCTION gmonk.setting_names(rel oid) RETURNS text[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    family oid[] := rel || gmonk.ancestors(rel);
BEGIN
    RETURN ARRAY(SELECT nspname || '.' || relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                 WHERE c.oid = ANY (family));
END $$;

-- What the settings make of a column: see gmonk.layout.declared. `known_as` are its table's gmonk.setting_names.
CREATE OR REPLACE FUNCTION gmonk.declared_as(settings jsonb, known_as text[], name text, type text, is_key boolean) RETURNS text
LANGUAGE plpgsql IMMUTABLE @PIN_PATH@ AS $$
DECLARE
    stamp_name CONSTANT text := '^(last|date|time)?_?(updated?|modified|modify|modification)_?(at|on|date|time|datetime|timestamp|ts|dt|utc)?$';
    full_names text[];
    table_name text;
    keeps_books boolean;
BEGIN
    FOREACH table_name IN ARRAY known_as LOOP
        full_names := full_names || (table_name || '.' || name);
    END LOOP;
    IF settings #> '{exclude,columns}' ?| full_names THEN
        RETURN 'hidden';
    ELSIF is_key THEN
        RETURN '';
    ELSIF settings -> 'columns' ?| full_names THEN
        RETURN (SELECT min(settings -> 'columns' ->> f) FROM unnest(full_names) f);
    ELSIF settings #> '{bookkeeping,lock_columns}' ?| (full_names || name) AND type IN ('int2', 'int4', 'int8') THEN
        RETURN 'lock';
    END IF;
    keeps_books := settings #> '{bookkeeping,columns}' ?| (full_names || name);
    IF NOT keeps_books AND type IN ('timestamp', 'timestamptz') AND name ~* stamp_name THEN
        keeps_books := EXISTS (SELECT FROM jsonb_array_elements_text(settings #> '{bookkeeping,columns}') c WHERE c ~* stamp_name);
    END IF;
    RETURN CASE WHEN keeps_books IS NOT TRUE THEN ''
                WHEN (settings #> '{bookkeeping,stamp}')::boolean AND type IN ('timestamp', 'timestamptz', 'date') THEN 'stamp'
                ELSE 'bookkeeping' END;
END $$;

-- The table as the catalog has it now. The result's id is null. This runs after nearly every schema change, and a loop
-- costs a fraction of what it takes to start a query with as many aggregates.
CREATE OR REPLACE FUNCTION gmonk.describe(r gmonk.relation) RETURNS gmonk.layout LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    l gmonk.layout;
    settings jsonb;
    known_as text[];
    parents regclass[] := gmonk.ancestors(r.relid);
    key_index oid := gmonk.key_index(r.relid);
    key_attnums smallint[];
    c record;
    base record;
BEGIN
    SELECT r.id, t.oid::bigint, nspname, relname, r.capture INTO l.relation, l.relid, l.schema_name, l.table_name, l.capture
    FROM pg_class t JOIN pg_namespace n ON n.oid = relnamespace WHERE t.oid = r.relid;
    SELECT x.settings INTO settings FROM gmonk.config x;
    SELECT indkey[0:indnkeyatts - 1] INTO key_attnums FROM pg_index WHERE indexrelid = key_index;
    SELECT '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}'
    INTO l.ancestors, l.column_ids, l.names, l.type_oids, l.types, l.typmods, l.declared, l.key, l.generated, l.record;
    IF parents = '{}' THEN
        known_as := ARRAY[l.schema_name || '.' || l.table_name];
    ELSE
        known_as := gmonk.setting_names(r.relid);
        l.ancestors := ARRAY(SELECT id FROM unnest(parents) parent, gmonk.relation_by_oid(parent) ORDER BY 1);
    END IF;
    FOR c IN SELECT attnum, attname::text COLLATE "default" AS name, atttypid, atttypmod AS typmod, attgenerated,
                    (SELECT typname::text COLLATE "default" FROM pg_type
                     WHERE oid = atttypid AND typnamespace = 'pg_catalog'::regnamespace AND typtype = 'b') AS type,
                    gmonk.column_id(r, attnum) AS id
             FROM pg_attribute WHERE attrelid = r.relid AND attnum > 0 AND NOT attisdropped ORDER BY attnum LOOP
        l.record := l.record || c.name;
        IF c.attgenerated <> '' THEN
            l.generated := l.generated || c.name;
            CONTINUE;
        ELSIF c.type IS NULL THEN
            base := gmonk.base_type(c.atttypid, c.typmod);
            c.type := base.name;
            c.typmod := base.typmod;
        END IF;
        l.column_ids := l.column_ids || c.id;
        l.names := l.names || c.name;
        l.type_oids := l.type_oids || c.atttypid::bigint;
        l.types := l.types || c.type;
        l.typmods := l.typmods || c.typmod;
        l.declared := l.declared || CASE WHEN c.id = ANY (r.hidden) THEN 'hidden'
                                         ELSE gmonk.declared_as(settings, known_as, c.name, c.type, c.attnum = ANY (key_attnums)) END;
        IF c.attnum = ANY (key_attnums) THEN
            l.key := l.key || cardinality(l.names);
        END IF;
    END LOOP;
    RETURN l;
END $$;

-- Record the table's shape if it has changed, and tell the daemon in order with the rows.
CREATE OR REPLACE FUNCTION gmonk.declare_layout(relation integer, always boolean DEFAULT false) RETURNS gmonk.layout
LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    r gmonk.relation;
    known gmonk.layout;
    l gmonk.layout;
BEGIN
    SELECT * INTO r FROM gmonk.relation_by_id(relation);
    SELECT * INTO known FROM gmonk.layout_by_id(r.layout);
    l := gmonk.describe(r);
    l.id := known.id;
    IF l IS DISTINCT FROM known THEN
        l.id := nextval('gmonk.layout_id_seq');
        INSERT INTO gmonk.layout SELECT l.*;
        PERFORM gmonk.update_relation(r.id, jsonb_build_object(
            'layout', l.id, 'hidden', ARRAY(SELECT c FROM unnest(l.column_ids, l.declared) u (c, d) WHERE d = 'hidden')));
    ELSIF NOT always THEN
        RETURN l;
    END IF;
    PERFORM gmonk.post('layout', r.id, l.id, to_jsonb(l) || jsonb_build_object('excluded', r.excluded));
    RETURN l;
END $$;

-- For rows whose shape no DDL hook announced, as where event triggers are not allowed. Columns that the last
-- layout had keep their ids; the daemon records a gap, since the change that led here was not seen.
CREATE OR REPLACE FUNCTION gmonk.improvise_layout(relid bigint, names text[], type_oids bigint[]) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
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

CREATE OR REPLACE FUNCTION gmonk.layout_of(relation integer) RETURNS gmonk.layout LANGUAGE sql STABLE
RETURN (SELECT l FROM gmonk.relation r JOIN gmonk.layout l ON l.id = r.layout WHERE r.id = layout_of.relation);

-- The journal's columns of a table, as the catalog has them now.
CREATE OR REPLACE FUNCTION gmonk.live_columns(relation integer)
RETURNS TABLE (id integer, attnum smallint, name text, type text, generated boolean, is_key boolean)
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    r gmonk.relation := (SELECT x FROM gmonk.relation_by_id(relation) x);
    key smallint[] := (SELECT indkey[0:indnkeyatts - 1] FROM pg_index WHERE indexrelid = (SELECT gmonk.key_index(r.relid)));
BEGIN
    -- Without its modifier, since an explicit cast to varchar(n) would cut a value short in silence.
    RETURN QUERY SELECT gmonk.column_id(r, a.attnum), a.attnum, attname::text, format_type(atttypid, -1), attgenerated <> '',
                        coalesce(a.attnum = ANY (key), false)
    FROM pg_attribute a WHERE attrelid = r.relid AND a.attnum > 0 AND NOT attisdropped ORDER BY a.attnum;
END $$;

CREATE OR REPLACE FUNCTION gmonk.table_name(relation integer) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT format('%I.%I', schema_name, table_name) FROM gmonk.relation_by_id(relation) r, gmonk.layout_by_id(r.layout));

-- Whether the settings exclude the table, or some of its columns.
CREATE OR REPLACE FUNCTION gmonk.hides_values(r gmonk.relation) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN (r).excluded OR (r).hidden <> '{}';

CREATE OR REPLACE FUNCTION gmonk.has_hidden(relation integer) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM gmonk.layout l WHERE l.relation = has_hidden.relation AND 'hidden' = ANY (l.declared));

CREATE OR REPLACE FUNCTION gmonk.is_excluded(names text[]) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM jsonb_array_elements_text(gmonk.setting('exclude', 'tables')) pattern, unnest(names) name
               WHERE name LIKE replace(regexp_replace(pattern, '[\\%_]', '\\\&', 'g'), '*', '%'));
