-- Noticing catalog columns that this release does not know.
--
-- A later PostgreSQL may add a column to a catalog. What it holds must be noticed rather than lost, so each such column
-- is a facet that nothing can set back, and that must come back as it was.

-- The columns, in any supported version, that a facet covers or that do not say what an object is: its files, its
-- statistics, and what the server derives from the rest. `objid` and `objsubid` find an object of the `class` there.
CREATE OR REPLACE FUNCTION gmonk.described_catalogs()
RETURNS TABLE (catalog text, class text, objid text, objsubid text, columns text) LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    VALUES
        ('pg_class', 'pg_class', 'oid', '0',
         'oid relname relnamespace reltype reloftype relowner relam relfilenode reltablespace relpages reltuples relallvisible
          relallfrozen reltoastrelid relhasindex relisshared relpersistence relkind relnatts relchecks relhasrules
          relhastriggers relhassubclass relrowsecurity relforcerowsecurity relispopulated relreplident relispartition
          relrewrite relfrozenxid relminmxid relacl reloptions relpartbound'),
        ('pg_attribute', 'pg_class', 'attrelid', 'attnum',
         'attrelid attname atttypid attlen attnum atttypmod attndims attbyval attalign attstorage attcompression attnotnull
          atthasdef atthasmissing attidentity attgenerated attisdropped attislocal attinhcount attcollation
          attstattarget attacl attoptions attfdwoptions attmissingval attcacheoff'),
        ('pg_attrdef', 'pg_class', 'adrelid', 'adnum',
         'oid adrelid adnum adbin'),
        ('pg_index', 'pg_class', 'indexrelid', '0',
         'indexrelid indrelid indnatts indnkeyatts indisunique indnullsnotdistinct indisprimary indisexclusion indimmediate
          indisclustered indisvalid indcheckxmin indisready indislive indisreplident indkey indcollation indclass
          indoption indexprs indpred'),
        ('pg_sequence', 'pg_class', 'seqrelid', '0',
         'seqrelid seqtypid seqstart seqincrement seqmax seqmin seqcache seqcycle'),
        ('pg_partitioned_table', 'pg_class', 'partrelid', '0',
         'partrelid partstrat partnatts partdefid partattrs partclass partcollation partexprs'),
        ('pg_constraint', 'pg_constraint', 'oid', '0',
         'oid conname connamespace contype condeferrable condeferred conenforced convalidated conrelid contypid conindid
          conparentid confrelid confupdtype confdeltype confmatchtype conislocal coninhcount connoinherit conperiod
          conkey confkey conpfeqop conppeqop conffeqop confdelsetcols conexclop conbin'),
        ('pg_trigger', 'pg_trigger', 'oid', '0',
         'oid tgrelid tgparentid tgname tgfoid tgtype tgenabled tgisinternal tgconstrrelid tgconstrindid tgconstraint
          tgdeferrable tginitdeferred tgnargs tgattr tgargs tgqual tgoldtable tgnewtable'),
        ('pg_rewrite', 'pg_rewrite', 'oid', '0',
         'oid rulename ev_class ev_type ev_enabled is_instead ev_qual ev_action'),
        ('pg_policy', 'pg_policy', 'oid', '0',
         'oid polname polrelid polcmd polpermissive polroles polqual polwithcheck'),
        ('pg_type', 'pg_type', 'oid', '0',
         'oid typname typnamespace typowner typlen typbyval typtype typcategory typispreferred typisdefined typdelim typrelid
          typsubscript typelem typarray typinput typoutput typreceive typsend typmodin typmodout typanalyze typalign
          typstorage typnotnull typbasetype typtypmod typndims typcollation typdefaultbin typdefault typacl'),
        ('pg_range', 'pg_type', 'rngtypid', '0',
         'rngtypid rngsubtype rngmultitypid rngcollation rngsubopc rngcanonical rngsubdiff'),
        ('pg_enum', 'pg_enum', 'oid', '0',
         'oid enumtypid enumsortorder enumlabel'),
        ('pg_proc', 'pg_proc', 'oid', '0',
         'oid proname pronamespace proowner prolang procost prorows provariadic prosupport prokind prosecdef proleakproof
          proisstrict proretset provolatile proparallel pronargs pronargdefaults prorettype proargtypes proallargtypes
          proargmodes proargnames proargdefaults protrftypes prosrc probin prosqlbody proconfig proacl'),
        ('pg_aggregate', 'pg_proc', 'aggfnoid', '0',
         'aggfnoid aggkind aggnumdirectargs aggtransfn aggfinalfn aggcombinefn aggserialfn aggdeserialfn aggmtransfn
          aggminvtransfn aggmfinalfn aggfinalextra aggmfinalextra aggfinalmodify aggmfinalmodify aggsortop
          aggtranstype aggtransspace aggmtranstype aggmtransspace agginitval aggminitval'),
        ('pg_namespace', 'pg_namespace', 'oid', '0',
         'oid nspname nspowner nspacl'),
        ('pg_extension', 'pg_extension', 'oid', '0',
         'oid extname extowner extnamespace extrelocatable extversion extconfig extcondition'),
        ('pg_collation', 'pg_collation', 'oid', '0',
         'oid collname collnamespace collowner collprovider collisdeterministic collencoding collcollate collctype colllocale
          collicurules collversion colliculocale'),
        ('pg_statistic_ext', 'pg_statistic_ext', 'oid', '0',
         'oid stxrelid stxname stxnamespace stxowner stxkeys stxstattarget stxkind stxexprs'),
        ('pg_default_acl', 'pg_default_acl', 'oid', '0',
         'oid defaclrole defaclnamespace defaclobjtype defaclacl'),
        ('pg_publication_rel', 'pg_publication_rel', 'oid', '0',
         'oid prpubid prrelid prqual prattrs');
END;

-- For each class of objects, a query for the (name, value) of every other column, given an objid and an objsubid.
-- The catalogs' own columns never change while a server runs, so it is declared immutable and a session asks once.
CREATE OR REPLACE FUNCTION gmonk.undescribed_columns() RETURNS jsonb LANGUAGE plpgsql IMMUTABLE
@PIN_PATH@ SET standard_conforming_strings = on AS $$
BEGIN
    RETURN (SELECT jsonb_object_agg(class, query) FROM (
        SELECT class, string_agg(format('SELECT %L, format(''%%L'', %I) FROM %s WHERE %s = $1 AND %s = $2',
                                        catalog || '.' || name, name, catalog, objid, objsubid), ' UNION ALL ')
        FROM gmonk.described_catalogs(), LATERAL (
            SELECT attname::text FROM pg_attribute WHERE attrelid = catalog::regclass AND attnum > 0
            EXCEPT SELECT regexp_split_to_table(columns, '\s+')) a (name)
        GROUP BY class) q (class, query));
END $$;

CREATE OR REPLACE FUNCTION gmonk.unknown_facets(a gmonk.address, query text) RETURNS gmonk.facet[] LANGUAGE plpgsql STABLE STRICT
@PIN_PATH@ AS $$
DECLARE
    facets gmonk.facet[];
BEGIN
    EXECUTE format('SELECT array_agg(gmonk.fixed(''catalog column '' || name, value)) FROM (%s) c (name, value)', query)
    INTO facets USING a.objid, a.objsubid;
    RETURN facets;
END $$;
