-- The kinds of catalog object whose DDL gmonk can undo: one row for each catalog. A new kind is a new row.

-- The expressions are on the catalog's row `x`, and are null where the kind has no such thing.
--   keywords  by which a statement names such an object by itself, as a regular expression
--   tags      the command tags that can be undone, likewise
--   identity  its name, schema and owner, or else the table or the type that it belongs to
--   trees     the parse trees that its `facet` is made from: see meanings.sql
--   acl       its grants
--   facets    what is particular to it, given the DROP statement `unmake`; null if it comes and goes with another object
CREATE OR REPLACE FUNCTION gmonk.object_kinds()
RETURNS TABLE (catalog text, keywords text, tags text, identity text, trees text, acl text, facets text) LANGUAGE sql IMMUTABLE
BEGIN ATOMIC VALUES
    ('pg_class', 'table|view|materialized view|foreign table|index|sequence',
     'SELECT INTO|CREATE TABLE AS|(CREATE|ALTER|DROP) (TABLE|INDEX|SEQUENCE|VIEW|MATERIALIZED VIEW)',
     'relname, relnamespace, relowner, (SELECT indrelid FROM pg_index WHERE indexrelid = x.oid), NULL',
     $$concat((SELECT concat(indexprs, indpred) FROM pg_index WHERE indexrelid = x.oid),
              (SELECT ev_action FROM pg_rewrite WHERE ev_class = x.oid AND rulename = '_RETURN'),
              (SELECT partexprs FROM pg_partitioned_table WHERE partrelid = x.oid))$$,
     $$CASE WHEN relkind NOT IN ('i', 'I') THEN coalesce(relacl, acldefault(CASE relkind WHEN 'S' THEN 's' ELSE 'r' END::"char", relowner)) END$$,
     'gmonk.relation_facets(x, unmake)'),
    ('pg_attribute', 'column', NULL, 'attname, NULL, NULL, attrelid, NULL',
     $$(SELECT adbin FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum) AND (attgenerated = '') = (facet = 'default'))$$,
     $$coalesce(attacl, '{}')$$, $$(SELECT gmonk.column_facets(c, attnum) FROM pg_class c WHERE oid = attrelid AND relkind IN ('r', 'p', 'v', 'm'))$$),
    ('pg_constraint', NULL, 'ALTER TABLE', 'conname, NULL, NULL, nullif(conrelid, 0), nullif(contypid, 0)',
     $$concat(conbin, (SELECT concat(indexprs, indpred) FROM pg_index WHERE indexrelid = conindid AND contype = 'x'))$$, NULL,
     'gmonk.constraint_facets(x)'),
    ('pg_trigger', NULL, '(CREATE|ALTER|DROP) TRIGGER', 'tgname, NULL, NULL, tgrelid, NULL', 'tgqual', NULL,
     $$(SELECT ARRAY[gmonk.existence('attached', concat_ws(' ', tgfoid, tgtype, tgattr, tgargs, tgqual), pg_get_triggerdef(x.oid), unmake,
                                     gmonk.runs_user_code(tgqual::text)), gmonk.firing(tgrelid, format('TRIGGER %I', tgname), tgenabled)]
        FROM pg_proc WHERE oid = tgfoid AND NOT tgisinternal AND tgparentid = 0 AND NOT gmonk.is_own_schema(pronamespace))$$),
    ('pg_rewrite', NULL, '(CREATE|ALTER|DROP) RULE', 'rulename, NULL, NULL, ev_class, NULL', 'concat(ev_qual, ev_action)', NULL,
     $$CASE WHEN rulename <> '_RETURN' THEN ARRAY[
           gmonk.existence('attached', concat(ev_qual, ev_action), pg_get_ruledef(oid), unmake, gmonk.runs_user_code(concat(ev_qual, ev_action))),
           gmonk.firing(ev_class, format('RULE %I', rulename), ev_enabled)] END$$),
    ('pg_policy', NULL, '(CREATE|ALTER|DROP) POLICY', 'polname, NULL, NULL, polrelid, NULL', 'concat(polqual, polwithcheck)', NULL,
     'ARRAY[gmonk.policy_facet(x, unmake)]'),
    ('pg_type', 'type|domain', '(CREATE|ALTER|DROP) (TYPE|DOMAIN)', 'typname, typnamespace, typowner, NULL, NULL',
     $$CASE facet WHEN 'default' THEN typdefaultbin END$$, $$coalesce(typacl, acldefault('T', typowner))$$, 'gmonk.type_facets(x)'),
    ('pg_enum', NULL, NULL, 'enumlabel, NULL, NULL, NULL, enumtypid', NULL, NULL, $$ARRAY[gmonk.existence('enum label', '', NULL, NULL)]$$),
    ('pg_proc', 'function|procedure|routine|aggregate', '(CREATE|ALTER|DROP) (FUNCTION|PROCEDURE|ROUTINE|AGGREGATE)',
     'proname, pronamespace, proowner, NULL, NULL', 'concat(proargdefaults, prosqlbody)', $$coalesce(proacl, acldefault('f', proowner))$$,
     'ARRAY[gmonk.routine_facet(x, unmake)]'),
    ('pg_namespace', 'schema', '(CREATE|ALTER|DROP) SCHEMA', 'nspname, oid, nspowner, NULL, NULL', NULL,
     $$coalesce(nspacl, acldefault('n', nspowner))$$, $$ARRAY[gmonk.existence('schema', '', 'CREATE SCHEMA ' || oid::regnamespace, unmake)]$$),
    ('pg_extension', 'extension', '(CREATE|DROP) EXTENSION', 'extname, NULL, extowner, NULL, NULL', NULL, NULL,
     $$ARRAY[gmonk.existence('extension', '', format('CREATE EXTENSION %I SCHEMA %s VERSION %L', extname, extnamespace::regnamespace, extversion),
                             unmake, true), gmonk.fixed('version', extversion)]$$),
    ('pg_collation', 'collation', '(CREATE|ALTER|DROP) COLLATION', 'collname, collnamespace, collowner, NULL, NULL', NULL, NULL,
     $$ARRAY[gmonk.existence('collation', '', gmonk.collation_sql(oid::regcollation::text, to_jsonb(x)), unmake)]$$),
    ('pg_statistic_ext', 'statistics', '(CREATE|ALTER|DROP) STATISTICS', 'stxname, stxnamespace, stxowner, NULL, NULL', 'stxexprs', NULL,
     $$ARRAY[gmonk.existence('attached', '', pg_get_statisticsobjdef(oid), unmake, gmonk.runs_user_code(stxexprs::text)),
             gmonk.clause('target', 'firing', format('ALTER STATISTICS %s.%I SET STATISTICS ', stxnamespace::regnamespace, stxname),
                          nullif(stxstattarget, -1)::text, '-1')]$$),
    ('pg_default_acl', NULL, 'ALTER DEFAULT PRIVILEGES', NULL, NULL, NULL, 'ARRAY[gmonk.default_grants_facet(x)]'),
    ('pg_publication_rel', NULL, NULL, $$'', NULL, NULL, prrelid, NULL$$, NULL, NULL,
     $$(SELECT ARRAY[f] FROM gmonk.membership_facet(x) f WHERE f.facet = '')$$);
END;

-- One regular expression for the 'keywords' or the 'tags' of all kinds.
CREATE OR REPLACE FUNCTION gmonk.any_kind(what text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN (SELECT string_agg(to_jsonb(k) ->> what, '|') FROM gmonk.object_kinds() k);

-- Each of four columns becomes a function with a branch for each kind, so that the DDL hooks keep their cached plans:
--   WHEN 'pg_policy' THEN RETURN (SELECT concat(polqual, polwithcheck) FROM pg_policy x WHERE oid = a.objid);
DO $$
DECLARE
    f record;
BEGIN
    FOR f IN SELECT * FROM (VALUES
        ('identity', 'catalog_entry(a gmonk.address, OUT name text, OUT home oid, OUT owner oid, OUT rel oid, OUT type oid)',
         'SELECT %s INTO name, home, owner, rel, type FROM %s',
         $e$SELECT '', to_regnamespace(o.schema) INTO name, home FROM pg_identify_object(a.classid, a.objid, 0) o WHERE o.identity IS NOT NULL$e$),
        ('trees', 'trees_of(a gmonk.address, facet text) RETURNS text', 'RETURN (SELECT %s FROM %s)', 'RETURN NULL'),
        ('acl', 'grants(a gmonk.address) RETURNS jsonb',
         $e$RETURN (SELECT (SELECT coalesce(jsonb_agg(e), '[]') FROM aclexplode(nullif(acl, '{}')) e)
                    FROM (SELECT %s FROM %s) g (acl) WHERE acl IS NOT NULL)$e$, 'RETURN NULL'),
        ('facets', 'own_facets(a gmonk.address, unmake text) RETURNS gmonk.facet[]', 'RETURN (SELECT %s FROM %s)',
         $e$RETURN CASE WHEN a.classid::regclass::text NOT IN ('pg_attrdef', 'pg_amop', 'pg_amproc')
                        THEN ARRAY[gmonk.existence('other', '', NULL, unmake)] END$e$)) v (source, signature, branch, otherwise)
    LOOP
        EXECUTE format('CREATE OR REPLACE FUNCTION gmonk.%s LANGUAGE plpgsql STABLE @PIN_PATH@ AS %L', f.signature,
            format($e$BEGIN CASE (CASE WHEN a.objsubid > 0 THEN 'pg_attribute' ELSE a.classid::regclass::text END) %s ELSE %s; END CASE; END$e$, (
                SELECT string_agg(format(E'\nWHEN %L THEN %s;', catalog, format(f.branch, expression, catalog || ' x WHERE ' || CASE catalog
                    WHEN 'pg_attribute' THEN 'attrelid = a.objid AND attnum = a.objsubid AND NOT attisdropped' ELSE 'oid = a.objid' END)), '')
                FROM gmonk.object_kinds() k, jsonb_extract_path_text(to_jsonb(k), f.source) expression WHERE expression IS NOT NULL), f.otherwise));
    END LOOP;
END $$;
