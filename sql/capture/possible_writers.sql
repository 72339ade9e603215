-- Which roles could write to a table, by the catalog's privileges.

-- The table, and the relations through which a write can reach it without a privilege of its own: its ancestors,
-- the tables whose deletes and updates cascade into it, and views and rules whose owner may write to it.
CREATE OR REPLACE FUNCTION gmonk.write_routes(rel oid) RETURNS SETOF oid LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH RECURSIVE route (oid) AS (
        SELECT rel
        UNION SELECT via FROM route, LATERAL (
            SELECT inhparent FROM pg_inherits WHERE inhrelid = route.oid
            UNION ALL SELECT confrelid FROM gmonk.foreign_key WHERE conrelid = route.oid AND cascades
            UNION ALL SELECT v.oid FROM pg_depend d JOIN pg_rewrite w ON (w.tableoid, w.oid) = (d.classid, d.objid)
            JOIN pg_class v ON v.oid = ev_class AND relkind <> 'm'
            WHERE (refclassid, refobjid) = (v.tableoid, route.oid)
              AND (has_any_column_privilege(relowner, route.oid, 'INSERT, UPDATE') OR has_table_privilege(relowner, route.oid, 'DELETE'))
        ) r (via))
    SELECT oid FROM route;
END;

-- The SECURITY DEFINER functions of these roles that may write to one of these relations: those that name one, run
-- dynamic SQL, or call a function that does.
CREATE OR REPLACE FUNCTION gmonk.writing_functions(rels oid[], owners oid[]) RETURNS SETOF oid LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH RECURSIVE candidate AS MATERIALIZED (
        SELECT p.tableoid AS class, p.oid, proname, prosrc, prosecdef AND proowner = ANY (owners) AS lends_rights
        FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
        WHERE p.oid >= 16384 AND provolatile = 'v' AND nspname NOT IN ('gmonk', 'gmonk_hooks')
    ), reached (class, oid, name) AS (
        SELECT tableoid, oid, unnest(ARRAY[relname, 'execute']) FROM pg_class
        WHERE oid = ANY (rels) AND EXISTS (SELECT FROM candidate WHERE lends_rights)
        UNION SELECT f.class, f.oid, f.proname FROM reached r JOIN candidate f
        ON prosrc ~* ('(?<!\w)' || regexp_replace(r.name, '\W', '\\\&', 'g') || '(?!\w)') OR prosrc = '' AND EXISTS (
            SELECT FROM pg_depend WHERE (classid, objid, refclassid, refobjid) = (f.class, f.oid, r.class, r.oid)))
    SELECT oid FROM candidate JOIN reached USING (class, oid) WHERE lends_rights;
END;

-- Those of the named roles that are, or can become, one of the others. A role that is gone may have been able to.
CREATE OR REPLACE FUNCTION gmonk.members_among(roles text[], others oid[]) RETURNS text[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT name FROM unnest(roles) name LEFT JOIN pg_roles r ON rolname = name
             WHERE rolsuper IS NOT FALSE OR EXISTS (
                 SELECT FROM unnest(others) o JOIN pg_roles other ON other.oid = o WHERE pg_has_role(r.oid, o, 'MEMBER'))
             ORDER BY 1);

-- Those of the named roles that could write to the table or, with `truncate_only`, truncate it.
CREATE OR REPLACE FUNCTION gmonk.writers_among(roles text[], rel oid, truncate_only boolean) RETURNS text[]
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    routes oid[] := CASE WHEN truncate_only THEN rel || gmonk.ancestors(rel) ELSE ARRAY(SELECT gmonk.write_routes(rel)) END;
    writers oid[] := ARRAY(
        SELECT DISTINCT r.oid FROM pg_roles r, pg_class c WHERE c.oid = ANY (routes) AND has_schema_privilege(r.oid, relnamespace, 'USAGE')
        AND (r.oid = relowner OR has_table_privilege(r.oid, c.oid, 'TRUNCATE') OR NOT truncate_only AND (
            has_table_privilege(r.oid, c.oid, 'DELETE') OR has_any_column_privilege(r.oid, c.oid, 'INSERT, UPDATE'))));
BEGIN
    RETURN gmonk.members_among(roles, writers || ARRAY(
        SELECT DISTINCT r.oid FROM gmonk.writing_functions(routes, writers) f JOIN pg_proc p ON p.oid = f, pg_roles r
        WHERE prorettype = 'trigger'::regtype  -- it fires without the privilege
           OR has_function_privilege(r.oid, f, 'EXECUTE') AND has_schema_privilege(r.oid, pronamespace, 'USAGE')));
END $$;
