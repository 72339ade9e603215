-- Types, routines and the other objects that live in a schema, as the SQL that makes and unmakes each facet.

CREATE OR REPLACE FUNCTION gmonk.type_facets(t pg_type) RETURNS gmonk.facet[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    type regtype := t.oid;
    alter_domain text := format('ALTER DOMAIN %s ', type);
    unmake text := 'DROP TYPE ' || type;
BEGIN
    RETURN CASE t.typtype
        WHEN 'e' THEN ARRAY[gmonk.existence('type', '', format('CREATE TYPE %s AS ENUM (%s)', type, (
            SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = type)),
                unmake)]
        WHEN 'd' THEN ARRAY[
            gmonk.existence('domain', '', format('CREATE DOMAIN %s AS %s', type,
                                            gmonk.type_clause(t.typbasetype, t.typtypmod, t.typcollation)), unmake),
            gmonk.clause('default', 'domain default', alter_domain, 'SET DEFAULT ' || pg_get_expr(t.typdefaultbin, 0), 'DROP DEFAULT',
                         md5(t.typdefaultbin::text), true),
            gmonk.clause('not null', 'domain not null', alter_domain, CASE WHEN t.typnotnull THEN coalesce((  -- it has a name from version 17
                SELECT format('ADD CONSTRAINT %I NOT NULL', conname) FROM pg_constraint WHERE contypid = type AND contype = 'n'),
                'SET NOT NULL') END, 'DROP NOT NULL', 'SET NOT NULL')]
        WHEN 'c' THEN (
            SELECT ARRAY[gmonk.existence('composite', '', format('CREATE TYPE %s AS (%s)', type,
                                                         string_agg(gmonk.column_clause(attrelid, attnum), ', '
                                                                    ORDER BY attnum)), unmake),
                         gmonk.fixed('attributes', string_agg(
                             concat_ws(' ', attname, atttypid, atttypmod,
                                       nullif(attcollation, (SELECT typcollation FROM pg_type WHERE oid = atttypid))),
                             ', ' ORDER BY attnum))]
            FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped)
        WHEN 'r' THEN (
            SELECT ARRAY[gmonk.existence('composite', '', CASE WHEN rngcanonical = 0 THEN concat(
                format('CREATE TYPE %s AS RANGE (subtype = %s, multirange_type_name = %s, subtype_opclass = %s.%I', type,
                       rngsubtype::regtype, rngmultitypid::regtype, opcnamespace::regnamespace, opcname),
                ', collation = ' || nullif(rngcollation, 0)::regcollation, ', subtype_diff = '
                    || nullif(rngsubdiff, 0)::regproc, ')') END,
                unmake)]
            FROM pg_range JOIN pg_opclass o ON o.oid = rngsubopc WHERE rngtypid = type)
        ELSE ARRAY[gmonk.existence('type', '', NULL, unmake)] END;
END $$;

CREATE OR REPLACE FUNCTION gmonk.routine_facet(p pg_proc, unmake text) RETURNS gmonk.facet LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
DECLARE
    g pg_aggregate := (SELECT x FROM pg_aggregate x WHERE aggfnoid = p.oid);
BEGIN
    RETURN gmonk.existence('routine', concat(to_jsonb(p) - '{proname,pronamespace,proowner,proacl}'::text[], g), CASE
        WHEN p.prokind <> 'a' THEN pg_get_functiondef(p.oid)
        WHEN g.aggkind = 'n' AND g.aggmtransfn = 0 AND g.aggserialfn = 0 AND g.aggsortop = 0 AND g.aggtransspace = 0
         AND g.aggfinalmodify = 'r' THEN concat(
            format('CREATE OR REPLACE AGGREGATE %s.%I (%s) (sfunc = %s, stype = %s, parallel = %s',
                   p.pronamespace::regnamespace, p.proname,
                   coalesce(nullif(pg_get_function_arguments(p.oid), ''), '*'), g.aggtransfn, g.aggtranstype::regtype,
                   CASE p.proparallel WHEN 's' THEN 'safe' WHEN 'r' THEN 'restricted' ELSE 'unsafe' END),
            ', finalfunc = ' || nullif(g.aggfinalfn, 0)::regproc, CASE WHEN g.aggfinalextra THEN ', finalfunc_extra' END,
            ', combinefunc = ' || nullif(g.aggcombinefn, 0)::regproc, ', initcond = ' || quote_literal(g.agginitval), ')') END,
        unmake, gmonk.runs_user_code(concat(p.proargdefaults, p.prosqlbody,
                                            CASE WHEN g.agginitval IS NOT NULL THEN ':consttype ' || g.aggtranstype END)));
END $$;

-- The catalog's columns differ from version to version.
CREATE OR REPLACE FUNCTION gmonk.collation_sql(name text, c jsonb) RETURNS text LANGUAGE sql STABLE
RETURN concat(
    format('CREATE COLLATION %s (deterministic = %s, ', name, c ->> 'collisdeterministic'),
    CASE c ->> 'collprovider'
        WHEN 'c' THEN format('provider = libc, lc_collate = %L, lc_ctype = %L', c ->> 'collcollate', c ->> 'collctype')
        ELSE format('provider = %s, locale = %L', CASE c ->> 'collprovider' WHEN 'i' THEN 'icu' ELSE 'builtin' END,
                    coalesce(c ->> 'colllocale', c ->> 'colliculocale', c ->> 'collcollate')) END,
    ', rules = ' || quote_literal(c ->> 'collicurules'), ')');

-- The statements that turn one list of default privileges into another.
--   ALTER DEFAULT PRIVILEGES FOR ROLE app REVOKE ALL ON TABLES FROM app; ALTER DEFAULT PRIVILEGES FOR ROLE app GRANT SELECT ON TABLES TO app
CREATE OR REPLACE FUNCTION gmonk.default_grants_sql(d pg_default_acl, old aclitem[], new aclitem[]) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT concat_ws('; ',
            (SELECT string_agg(DISTINCT format('%s REVOKE ALL ON %s FROM %s', prefix, objects, gmonk.role_name(grantee)), '; ')
             FROM aclexplode(nullif(old, '{}'))),
            (SELECT string_agg(format('%s GRANT %s ON %s TO %s%s', prefix, privilege_type, objects, gmonk.role_name(grantee),
                                      CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END), '; ')
             FROM aclexplode(nullif(new, '{}'))))
        FROM concat('ALTER DEFAULT PRIVILEGES FOR ROLE ', (d).defaclrole::regrole,
                    ' IN SCHEMA ' || nullif((d).defaclnamespace, 0)::regnamespace) prefix,
             upper(CASE (d).defaclobjtype WHEN 'r' THEN 'tables' WHEN 'S' THEN 'sequences' WHEN 'f' THEN 'functions'
                                          WHEN 'T' THEN 'types' WHEN 'n' THEN 'schemas' WHEN 'L' THEN 'large objects' END) objects);

-- The server keeps a row only while it differs from the built-in list, which for a schema is empty.
CREATE OR REPLACE FUNCTION gmonk.default_grants_facet(d pg_default_acl) RETURNS gmonk.facet LANGUAGE sql STABLE
RETURN (SELECT gmonk.existence('default privileges', (d).defaclacl::text,  -- last, so that they reach nothing that is being restored
                               gmonk.default_grants_sql(d, built_in, (d).defaclacl), gmonk.default_grants_sql(d, (d).defaclacl, built_in))
        FROM (SELECT CASE WHEN (d).defaclnamespace = 0
                          THEN acldefault(replace((d).defaclobjtype::text, 'S', 's')::"char", (d).defaclrole) END) b (built_in));

CREATE OR REPLACE FUNCTION gmonk.membership_facet(m pg_publication_rel) RETURNS gmonk.facet LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
DECLARE
    publication name := (SELECT pubname FROM pg_publication WHERE oid = m.prpubid);
    filters text := '';
BEGIN
    IF current_setting('server_version_num')::integer >= 150000 THEN
        filters := concat((SELECT ' (' || string_agg(quote_ident(attname), ', ' ORDER BY attnum) || ')' FROM pg_attribute
                           WHERE attrelid = m.prrelid AND attnum = ANY (m.prattrs)),
                          ' WHERE (' || pg_get_expr(m.prqual, m.prrelid) || ')');
    END IF;
    -- Before the rows go in, so that subscribers are sent them.
    RETURN CASE WHEN publication <> ALL (gmonk.publications()) THEN gmonk.existence(
        'publication', '', format('ALTER PUBLICATION %I ADD TABLE ONLY %s%s', publication, m.prrelid::regclass, filters),
        format('ALTER PUBLICATION %I DROP TABLE ONLY %s', publication, m.prrelid::regclass)) END;
END $$;
