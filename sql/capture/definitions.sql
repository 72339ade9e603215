-- The definitions of functions, views and what is attached to tables, journaled in order with the rows, so that a write
-- is judged by the code that really ran. gmonk/analysis/definitions.py reads them.
--
-- An object's ref is its oid, negated for a function. Its version changes whenever its catalog rows do.

-- Compiled functions that read and write no table. They are left out of the journal, like PostgreSQL's own.
CREATE OR REPLACE FUNCTION gmonk.is_harmless_function(p pg_proc) RETURNS boolean LANGUAGE sql STABLE
RETURN (p).pronamespace = 'pg_catalog'::regnamespace AND (p).oid < 16384
       AND (p).proname !~ '_to_xml|^ts_(stat|rewrite)$'
    OR (p).prolang IN (12, 13) AND (p).prorettype <> 'trigger'::regtype AND (p).oid >= 16384 AND (  -- internal and C
       (p).provolatile = 'i' OR (p).probin ~ ('/(pgcrypto|uuid-ossp|unaccent|hstore|citext|ltree|pg_trgm|fuzzystrmatch|_int|cube'
                                              || '|earthdistance|isn|seg|vector|postgis-[0-9.]+|pg_uuidv7)$'));

CREATE OR REPLACE FUNCTION gmonk.harmless_functions() RETURNS text[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT DISTINCT proname::text FROM pg_proc p WHERE gmonk.is_harmless_function(p));

-- The catalog rows that make up each object's definition. A partition has its parent's, whose copies are left out.
CREATE OR REPLACE VIEW gmonk.definition_parts AS
SELECT -p.oid::bigint AS ref, NULL::oid AS rel, p.oid AS proc, p.xmin AS written
FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
WHERE p.oid >= 16384 AND NOT nspname ^@ 'pg_temp' AND NOT gmonk.is_own_schema(n.oid) AND NOT gmonk.is_harmless_function(p)
UNION ALL
SELECT rel::bigint, rel, NULL, written FROM (
    SELECT tgrelid, xmin FROM pg_trigger WHERE NOT tgisinternal AND tgparentid = 0 AND NOT (
        SELECT gmonk.is_own_schema(pronamespace) FROM pg_proc p WHERE p.oid = tgfoid)
    UNION ALL SELECT ev_class, xmin FROM pg_rewrite
    UNION ALL SELECT polrelid, xmin FROM pg_policy
    UNION ALL SELECT conrelid, row_xmin FROM gmonk.foreign_key WHERE conparentid = 0 AND updates_children
) attached (rel, written)
WHERE rel >= 16384 AND (SELECT relpersistence <> 't' AND relkind <> 'm' AND relnamespace <> 'gmonk'::regnamespace
                        FROM pg_class c WHERE c.oid = rel);

CREATE OR REPLACE FUNCTION gmonk.function_definition(proc oid) RETURNS jsonb LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'schema', nspname, 'name', proname, 'language', lanname, 'volatile', provolatile = 'v',
            'source', CASE WHEN prokind = 'a' THEN (SELECT format('SELECT %s()', aggtransfn) FROM pg_aggregate WHERE aggfnoid = proc)
                           ELSE coalesce(pg_get_function_sqlbody(proc), prosrc) END,
            'returns', CASE WHEN prokind = 'a' THEN 'aggregate' WHEN prokind = 'p' THEN 'procedure' WHEN proretset THEN 'set'
                            WHEN prorettype IN ('trigger'::regtype, 'void'::regtype) THEN prorettype::regtype::text ELSE 'value' END,
            'defaults', coalesce(pg_get_expr(proargdefaults, 0), ''),
            'parameters', ARRAY(
                SELECT jsonb_build_array(coalesce(name, ''), coalesce(mode, 'i') NOT IN ('i', 'v'), type = 'refcursor'::regtype)
                FROM unnest(coalesce(proallargtypes, proargtypes::oid[]), proargnames, proargmodes) u (type, name, mode)))
        FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace JOIN pg_language l ON l.oid = prolang WHERE p.oid = proc);
END $$;

CREATE OR REPLACE FUNCTION gmonk.relation_definition(rel oid) RETURNS jsonb LANGUAGE plpgsql STABLE
@PIN_PATH@ SET quote_all_identifiers = off SET standard_conforming_strings = on AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'schema', nspname, 'name', relname,
            'query', CASE relkind WHEN 'v' THEN pg_get_viewdef(rel) END,
            'has_rules', EXISTS (SELECT FROM pg_rewrite WHERE ev_class = rel AND ev_type <> '1' AND ev_enabled <> 'D'),
            'triggers', ARRAY(
                SELECT jsonb_build_array(tgfoid::bigint, pg_get_triggerdef(t.oid)) FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid
                WHERE tgrelid = rel AND NOT tgisinternal AND tgparentid = 0 AND NOT gmonk.is_own_schema(pronamespace)
                  AND (tgenabled <> 'D' OR relkind = 'p')  -- a partition's copy may be enabled all the same
                ORDER BY tgname),
            'policies', ARRAY(
                SELECT test FROM pg_policy, unnest(ARRAY[pg_get_expr(polqual, rel), pg_get_expr(polwithcheck, rel)]) test
                WHERE polrelid = rel AND relrowsecurity AND polcmd IN ('*', 'r', 'w') AND test IS NOT NULL ORDER BY 1),
            'cascades', ARRAY(
                SELECT to_jsonb(gmonk.column_names(rel, conkey)) FROM gmonk.foreign_key
                WHERE conrelid = rel AND conparentid = 0 AND updates_children ORDER BY 1))
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = rel);
END $$;

-- What the journal holds for an object. With no version, it has been dropped or has nothing attached any more.
-- Printing a view, a policy or an SQL body locks the tables that it names, which the application's statement may never
-- have touched. So this waits for no lock, and keeps none. What it cannot print is journaled by name alone, under a version
-- that no object has, so that gmonk.unrecorded_definitions finds it again.
CREATE OR REPLACE FUNCTION gmonk.definition(ref bigint, version text) RETURNS jsonb LANGUAGE plpgsql STABLE
@PIN_PATH@ SET lock_timeout = 1 AS $$
DECLARE
    body jsonb;
BEGIN
    IF version IS NOT NULL THEN
        BEGIN
            body := CASE WHEN ref < 0 THEN gmonk.function_definition((-ref)::oid) ELSE gmonk.relation_definition(ref::oid) END;
            RAISE SQLSTATE 'GM000';  -- rolling back gives the locks up
        EXCEPTION WHEN SQLSTATE 'GM000' THEN NULL;
                  WHEN OTHERS THEN
            version := 'unread';
            SELECT jsonb_build_object('schema', nspname, 'name', name) || more INTO body
            FROM (SELECT pronamespace, proname, '{}'::jsonb FROM pg_proc WHERE ref < 0 AND oid = abs(ref)::oid
                  UNION ALL SELECT relnamespace, relname, '{"is_unknown": true}' FROM pg_class WHERE ref > 0 AND oid = abs(ref)::oid
            ) o (home, name, more) JOIN pg_namespace n ON n.oid = home;
        END;
    END IF;
    RETURN jsonb_build_object('version', version, 'body', body);
END $$;

-- For the DDL hooks: journal an object as it is now. One with no parts needs an entry only if it has just `lost` some.
CREATE OR REPLACE FUNCTION gmonk.post_definition(object bigint, lost boolean DEFAULT false) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ AS $$
DECLARE
    version text;
BEGIN
    IF object < 0 THEN
        SELECT written INTO version FROM gmonk.definition_parts WHERE proc = (-object)::oid;
    ELSE
        SELECT string_agg(written::text, ' ' ORDER BY written::text) INTO version FROM gmonk.definition_parts WHERE rel = object::oid;
    END IF;
    IF version IS NOT NULL OR lost THEN
        PERFORM gmonk.post('definition', NULL, object, gmonk.definition(object, version));
    END IF;
END $$;

-- Call at ddl_command_end. `renames` says that the statement may have changed a name which other definitions spell.
CREATE OR REPLACE FUNCTION gmonk.follow_definitions(tag text, touched gmonk.address[], renames boolean) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ @PLAN_ONCE@ AS $$
DECLARE
    o gmonk.address;
    ref bigint;
    done bigint[] := '{}';
BEGIN
    IF renames AND tag IN ('ALTER SCHEMA', 'ALTER EXTENSION') THEN
        PERFORM gmonk.record_definitions(seen => true, everything => true);
    ELSIF split_part(tag, ' ', -1) IN ('FUNCTION', 'PROCEDURE', 'ROUTINE', 'AGGREGATE', 'VIEW', 'TRIGGER', 'RULE', 'POLICY', 'TABLE', 'SCHEMA') THEN
        IF renames THEN
            touched := touched || ARRAY(SELECT ROW(d.classid, d.objid, 0)::gmonk.address
                                        FROM unnest(touched) t JOIN pg_depend d ON (refclassid, refobjid) = (t.classid, t.objid));
        END IF;
        FOREACH o IN ARRAY touched LOOP
            CASE o.classid
                WHEN 'pg_proc'::regclass THEN ref := -o.objid::bigint;
                WHEN 'pg_class'::regclass THEN SELECT oid INTO ref FROM pg_class WHERE oid = o.objid AND relkind IN ('r', 'p', 'v', 'f');
                WHEN 'pg_trigger'::regclass THEN SELECT tgrelid INTO ref FROM pg_trigger WHERE oid = o.objid;
                WHEN 'pg_rewrite'::regclass THEN SELECT ev_class INTO ref FROM pg_rewrite WHERE oid = o.objid;
                WHEN 'pg_policy'::regclass THEN SELECT polrelid INTO ref FROM pg_policy WHERE oid = o.objid;
                ELSE ref := NULL;
            END CASE;
            IF ref IS NOT NULL AND ref <> ALL (done) THEN
                done := done || ref;
                PERFORM gmonk.post_definition(ref);
            END IF;
        END LOOP;
    END IF;
END $$;

-- Call at sql_drop. A dropped table needs no entry, since nothing can write to it.
CREATE OR REPLACE FUNCTION gmonk.follow_dropped_definitions() RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.post_definition(ref, lost => true) FROM (
        SELECT DISTINCT CASE
            WHEN classid = 'pg_proc'::regclass THEN -objid::bigint
            WHEN object_type = 'view' THEN objid::bigint
            WHEN object_type IN ('trigger', 'rule', 'policy', 'table constraint') THEN gmonk.relation_named(address_names)::bigint END
        FROM pg_event_trigger_dropped_objects() WHERE NOT is_temporary) dropped (ref)
    WHERE ref IS NOT NULL;
END $$;

-- The objects that have changed with no DDL hook to see it, as where event triggers are not allowed. Each may have
-- changed at any position after `since`. One that is older than the journal was `always` so.
CREATE OR REPLACE FUNCTION gmonk.unrecorded_definitions(everything boolean DEFAULT false)
RETURNS TABLE (ref bigint, detail jsonb) LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ SET jit = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT ref, gmonk.definition(ref, live.version) || jsonb_build_object(
               'since', (SELECT pos FROM gmonk.definitions_checked), 'always', known.ref IS NULL AND live.is_old)
    FROM (SELECT ref, string_agg(written::text, ' ' ORDER BY written::text) AS version,
                 bool_and(age(written) > (SELECT age(xmin) FROM gmonk.migration WHERE version = 1)) AS is_old
          FROM gmonk.definition_parts GROUP BY ref) live
    FULL JOIN (SELECT DISTINCT ON (ref) ref, detail ->> 'version' AS version FROM gmonk.event WHERE kind = 'definition'
               ORDER BY ref DESC, pos DESC) known USING (ref)
    WHERE everything OR live.version IS DISTINCT FROM known.version;
END $$;

-- Journal them. `seen` says that the caller has just made those changes itself.
CREATE OR REPLACE FUNCTION gmonk.record_definitions(seen boolean DEFAULT false, everything boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    journaled bigint := (SELECT pos FROM gmonk.state);
BEGIN
    PERFORM gmonk.post('definition', NULL, ref, CASE WHEN seen THEN detail - 'since' - 'always' ELSE detail END)
    FROM gmonk.unrecorded_definitions(everything);
    IF NOT seen THEN
        UPDATE gmonk.definitions_checked SET pos = journaled WHERE pos < journaled;
    END IF;
END $$;

-- It changes whenever a function, a view or what is attached to a table does.
CREATE OR REPLACE FUNCTION gmonk.definitions_version() RETURNS text LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    RETURN (SELECT concat_ws(' ', count(*), sum(written::text::bigint)) FROM gmonk.definition_parts);
END $$;
