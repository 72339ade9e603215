-- Tables, views, sequences and what hangs on them, as the SQL that makes and unmakes each facet.

CREATE OR REPLACE FUNCTION gmonk.column_clause(rel oid, number integer) RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN (SELECT format('%I %s', attname, gmonk.type_clause(atttypid, atttypmod, attcollation)) || CASE WHEN attgenerated = ''
            THEN ''
                ELSE format(' GENERATED ALWAYS AS (%s) %s', pg_get_expr(adbin, adrelid),
                            CASE attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END) END
            FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
            WHERE attrelid = rel AND attnum = number);
END $$;

CREATE OR REPLACE FUNCTION gmonk.storage_options(c pg_class) RETURNS text[] LANGUAGE sql STABLE
RETURN (c).reloptions || ARRAY(SELECT 'toast.' || unnest(reloptions) FROM pg_class WHERE oid = (c).reltoastrelid);

-- A partition is made by itself and attached once it has its rows and indexes, which keeps their names.
CREATE OR REPLACE FUNCTION gmonk.table_facets(c pg_class) RETURNS gmonk.facet[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    rel regclass := c.oid;
    alter_table text := format('ALTER TABLE ONLY %s ', rel);
    parents regclass[] := ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = rel ORDER BY inhseqno);
    trees text := concat((SELECT partexprs FROM pg_partitioned_table WHERE partrelid = rel), (
        SELECT string_agg(adbin::text, '') FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE adrelid = rel AND attgenerated <> ''));
    identity text := coalesce((SELECT own_identity FROM gmonk.relation_by_oid(rel) WHERE c.relreplident = 'f'),
                              gmonk.replica_identity(rel));
BEGIN
    RETURN ARRAY[
        gmonk.existence('table', '', concat(
            'CREATE ', CASE c.relpersistence WHEN 'u' THEN 'UNLOGGED ' END, 'TABLE ', rel, ' (',
            (SELECT string_agg(gmonk.column_clause(rel, attnum), ', ' ORDER BY attnum) FROM pg_attribute
             WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped AND (attislocal OR c.relispartition)), ')',
            CASE WHEN parents <> '{}' AND NOT c.relispartition THEN ' INHERITS (' || array_to_string(parents, ', ') || ')' END,
            ' PARTITION BY ' || pg_get_partkeydef(rel), (SELECT ' USING ' || quote_ident(amname) FROM pg_am WHERE oid = c.relam)),
            'DROP TABLE ' || rel, gmonk.runs_user_code(trees, simplified => true), cardinality(gmonk.ancestors(rel))),
        gmonk.fixed('access method', c.relam::text),
        gmonk.clause('row type', 'row type', alter_table, 'OF ' || nullif(c.reloftype, 0)::regtype, 'NOT OF'),
        ROW('persistence', gmonk.rank_of('storage'), c.relpersistence,
            format('SELECT gmonk.set_logged(%L, %L)', rel, c.relpersistence = 'p'), NULL, false)::gmonk.facet,
        gmonk.clause('row security', 'attached', alter_table, CASE WHEN c.relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
                     'DISABLE ROW LEVEL SECURITY'),
        gmonk.clause('forced row security', 'attached', alter_table, CASE WHEN c.relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END,
                     'NO FORCE ROW LEVEL SECURITY'),
        ROW('replica identity', gmonk.rank_of('settings'), identity, format('SELECT gmonk.set_replica_identity(%L, %L)', rel, identity), NULL,
            false)::gmonk.facet,
        gmonk.clause('foreign key checks', 'settings', format('SELECT gmonk.switch_key_checks(%L, ', rel),
                     (SELECT 'false)' FROM pg_trigger t WHERE tgrelid = rel AND gmonk.enforces_constraint(t) AND tgenabled = 'D' LIMIT 1),
                     'true)')]
        || gmonk.option_facets(alter_table, gmonk.storage_options(c))
        || ARRAY(SELECT gmonk.clause(format('firing of trigger %s', own.tgname), 'partition firing',
                                     format('ALTER TABLE %s ', rel), gmonk.firing_mode(own.tgenabled) || object,
                                     gmonk.firing_mode(model.tgenabled) || object, depth => cardinality(gmonk.ancestors(rel)))
                 FROM pg_trigger own JOIN pg_trigger model ON model.oid = own.tgparentid, format('TRIGGER %I', own.tgname) object
                 WHERE own.tgrelid = rel AND own.tgenabled <> model.tgenabled AND NOT gmonk.enforces_constraint(own))
        || ARRAY(SELECT CASE WHEN c.relispartition
                     THEN gmonk.clause(facet, 'parent', format('ALTER TABLE %s ', parent),
                                       format('ATTACH PARTITION %s %s', rel, pg_get_expr(c.relpartbound, rel)),
                                       'DETACH PARTITION ' || rel, pg_get_expr(c.relpartbound, rel), as_owner => true)
                     ELSE gmonk.clause(facet, 'parent', alter_table, 'INHERIT ' || parent, 'NO INHERIT ' || parent, '') END
                 FROM unnest(parents) parent, concat('parent ', gmonk.object_id(gmonk.at('pg_class', parent))) facet);
END $$;

CREATE OR REPLACE FUNCTION gmonk.storage_clause(storage "char") RETURNS text LANGUAGE sql IMMUTABLE
RETURN 'SET STORAGE ' || CASE storage WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN' WHEN 'x' THEN 'EXTENDED' END;

-- How a column of a table or a materialized view is stored and analyzed. A `usual` storage is no facet.
CREATE OR REPLACE FUNCTION gmonk.storage_facets(a pg_attribute, alter_column text, usual "char") RETURNS gmonk.facet[]
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN ARRAY[
        gmonk.clause('statistics', 'storage', alter_column, 'SET STATISTICS ' || nullif(a.attstattarget, -1), 'SET STATISTICS -1'),
        gmonk.clause('storage', 'storage', alter_column, gmonk.storage_clause(nullif(a.attstorage, usual)), gmonk.storage_clause(usual)),
        gmonk.clause('compression', 'storage', alter_column,
                     'SET COMPRESSION ' || CASE a.attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END,
                     'SET COMPRESSION DEFAULT')]
        || gmonk.option_facets(alter_column, a.attoptions);
END $$;

CREATE OR REPLACE FUNCTION gmonk.column_facets(c pg_class, number integer) RETURNS gmonk.facet[] LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
DECLARE
    rel regclass := c.oid;
    a pg_attribute := (SELECT x FROM pg_attribute x WHERE attrelid = rel AND attnum = number);
    tree pg_node_tree := (SELECT adbin FROM pg_attrdef WHERE adrelid = rel AND adnum = number);
    alter_column text := format('ALTER TABLE ONLY %s ALTER COLUMN %I ', rel, a.attname);
    alter_all text := format('ALTER TABLE %s ALTER COLUMN %I ', rel, a.attname);
    depth integer := CASE WHEN a.attinhcount > 0 THEN cardinality(gmonk.ancestors(rel)) ELSE 0 END;
    not_null record;
    default_value gmonk.facet := gmonk.clause('default', 'default', alter_column,
        CASE WHEN a.attgenerated = '' THEN 'SET DEFAULT ' || pg_get_expr(tree, rel) END, 'DROP DEFAULT', md5(tree::text), true);
BEGIN
    IF c.relkind IN ('v', 'm') THEN  -- only dropping a view takes a column away from it
        RETURN ARRAY[gmonk.existence('view column', '', NULL, CASE c.relkind WHEN 'v' THEN 'DROP VIEW ' || rel END), default_value]
            || CASE c.relkind WHEN 'm'
                   THEN gmonk.storage_facets(a, alter_column, (SELECT typstorage FROM pg_type WHERE oid = a.atttypid)) END;
    END IF;
    SELECT conname, pg_get_constraintdef(oid) AS definition INTO not_null FROM pg_constraint  -- from version 18
    WHERE conrelid = rel AND contype = 'n' AND conkey[1] = number;
    RETURN ARRAY[
        gmonk.existence('column', '',
                        format('ALTER TABLE %s ADD COLUMN %s', rel, gmonk.column_clause(rel, number)),
                        format('ALTER TABLE %s DROP COLUMN %I', rel, a.attname), true,
                        depth + (a.attgenerated <> '')::integer * 10),  -- a generated column follows its inputs
        gmonk.fixed('generation',
                    CASE WHEN a.attgenerated <> '' THEN regexp_replace(tree::text, ' :location -?[0-9]+', '', 'g') END),
        gmonk.fixed('inheritance', CASE WHEN NOT a.attislocal AND NOT c.relispartition THEN '' END),
        gmonk.clause('type', 'own type', alter_all, 'TYPE ' || gmonk.type_clause(a.atttypid, a.atttypmod, a.attcollation), NULL,
                     concat_ws(' ', a.atttypid, a.atttypmod, a.attcollation), true, depth),
        default_value,
        -- A partition's comes before its parent's, and so keeps its name.
        ROW(CASE WHEN a.attnotnull THEN 'not null' END, gmonk.rank_of('not null') + CASE WHEN c.relispartition THEN -depth ELSE depth END,
            concat(not_null.conname, not_null.definition LIKE '% NOT VALID'),
            format('SELECT gmonk.set_not_null(%L, %L, %L, %L)', rel, a.attname, not_null.conname, not_null.definition),
            alter_all || 'DROP NOT NULL', false)::gmonk.facet,
        gmonk.clause('identity', 'identity', alter_all,
                     CASE WHEN a.attidentity = 'a' AND NOT c.relispartition THEN 'SET GENERATED ALWAYS' END,
                     'SET GENERATED BY DEFAULT')]
        || gmonk.storage_facets(a, alter_column, NULL);
END $$;

CREATE OR REPLACE FUNCTION gmonk.view_facets(c pg_class) RETURNS gmonk.facet[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    rel regclass := c.oid;
    tree text := (SELECT ev_action FROM pg_rewrite WHERE ev_class = rel AND rulename = '_RETURN');
    query text := rtrim(pg_get_viewdef(rel), ';');
BEGIN
    RETURN gmonk.option_facets(format('ALTER TABLE %s ', rel), gmonk.storage_options(c)) || CASE c.relkind
        WHEN 'v' THEN ARRAY[gmonk.existence('view', tree, format('CREATE OR REPLACE VIEW %s AS %s', rel, query), 'DROP VIEW ' || rel,
                                            gmonk.runs_user_code(tree))]
        ELSE ARRAY[gmonk.existence('view', '', format('CREATE MATERIALIZED VIEW %s USING %I AS %s WITH NO DATA', rel,
                                                   (SELECT amname FROM pg_am WHERE oid = c.relam), query),
                                   'DROP MATERIALIZED VIEW ' || rel, gmonk.runs_user_code(tree)),
                   gmonk.fixed('access method', (SELECT amname FROM pg_am WHERE oid = c.relam AND amname <> 'heap')),
                   gmonk.clause('contents', 'refresh', 'REFRESH MATERIALIZED VIEW ' || rel, CASE WHEN c.relispopulated THEN '' END,
                                ' WITH NO DATA', as_owner => true)] END;
END $$;

CREATE OR REPLACE FUNCTION gmonk.sequence_facets(c pg_class) RETURNS gmonk.facet[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    rel regclass := c.oid;
    alter_sequence text := format('ALTER SEQUENCE %s ', rel);
    s pg_sequence := (SELECT x FROM pg_sequence x WHERE seqrelid = rel);
    options text := format('INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s %s', s.seqincrement, s.seqmin, s.seqmax,
                           s.seqstart, s.seqcache, CASE WHEN s.seqcycle THEN 'CYCLE' ELSE 'NO CYCLE' END);
    typed text := format('AS %s %s', s.seqtypid::regtype, options);
    user_of record;
    stand text;
BEGIN
    SELECT deptype, attrelid::regclass AS rel, attname, gmonk.object_id(gmonk.at('pg_class', attrelid, attnum)) AS id,
           (SELECT relpersistence FROM pg_class WHERE oid = attrelid) AS persistence INTO user_of
    FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
    WHERE classid = 'pg_class'::regclass AND objid = rel AND refclassid = classid AND deptype IN ('a', 'i');
    IF has_sequence_privilege(rel, 'SELECT') THEN
        EXECUTE format('SELECT format(''%%s, %%L)'', last_value, is_called) FROM %s', rel) INTO stand;
    END IF;
    RETURN ARRAY[
        CASE WHEN user_of.deptype = 'i'
             THEN gmonk.existence('identity sequence', '',
                 format('ALTER TABLE %s ALTER COLUMN %I ADD GENERATED BY DEFAULT AS IDENTITY (SEQUENCE NAME %s %s)',
                                                  user_of.rel, user_of.attname, rel, options),
                                  format('ALTER TABLE %s ALTER COLUMN %I DROP IDENTITY', user_of.rel, user_of.attname))
             ELSE gmonk.existence('sequence', '',
                 format('CREATE %s SEQUENCE %s %s', CASE c.relpersistence WHEN 'u' THEN 'UNLOGGED' END, rel, typed),
                                  'DROP SEQUENCE ' || rel) END,
        gmonk.fixed('persistence', CASE WHEN user_of.deptype IS NULL THEN c.relpersistence END),
        -- An identity's sequence is made as logged as its table, and from version 15 can then be set apart.
        gmonk.clause('own persistence', 'sequence persistence', alter_sequence, CASE WHEN c.relpersistence <> user_of.persistence
                          AND current_setting('server_version_num')::integer >= 150000
                     THEN CASE c.relpersistence WHEN 'u' THEN 'SET UNLOGGED' ELSE 'SET LOGGED' END END,
                     CASE user_of.persistence WHEN 'u' THEN 'SET UNLOGGED' ELSE 'SET LOGGED' END),
        gmonk.clause('options', 'sequence options', alter_sequence, typed, NULL),
        gmonk.clause('position', CASE user_of.deptype WHEN 'i' THEN 'identity position' ELSE 'position' END,  -- before new rows draw their defaults
                     format('SELECT gmonk.raise_sequence(%L, ', rel), stand, NULL),
        gmonk.clause('column', 'sequence options', alter_sequence,
                     CASE WHEN user_of.deptype = 'a' THEN format('OWNED BY %s.%I', user_of.rel, user_of.attname) END,
                     'OWNED BY NONE', user_of.id)];
END $$;

-- Partitions' indexes are made before their parent's, which then adopts them.
CREATE OR REPLACE FUNCTION gmonk.index_facets(index regclass, make text, unmake text, state text DEFAULT '')
RETURNS gmonk.facet[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    i pg_index := (SELECT x FROM pg_index x WHERE indexrelid = index);
    c pg_class := (SELECT x FROM pg_class x WHERE oid = index);
BEGIN
    RETURN ARRAY[
        gmonk.existence('index', state, make, unmake,
                        gmonk.runs_user_code(concat(i.indexprs, i.indpred)), -cardinality(gmonk.ancestors(i.indrelid))),
        gmonk.clause('clustering', 'settings', format('ALTER TABLE %s ', i.indrelid::regclass),
                     CASE WHEN i.indisclustered THEN format('CLUSTER ON %I', c.relname) END, 'SET WITHOUT CLUSTER', ''),
        gmonk.clause('tablespace', 'settings', format('ALTER INDEX %s SET TABLESPACE ', index),
                     (SELECT quote_ident(spcname) FROM pg_tablespace WHERE oid = c.reltablespace), 'pg_default')]
        || ARRAY(SELECT gmonk.clause(format('statistics of column %s', attnum), 'settings',
                                     format('ALTER INDEX %s ALTER COLUMN %s SET STATISTICS ', index, attnum),
                                     attstattarget::text, '-1', depth => cardinality(gmonk.ancestors(i.indrelid)))
                 FROM pg_attribute WHERE attrelid = index AND attstattarget >= 0 AND i.indkey[attnum - 1] = 0)
        || ARRAY(SELECT ROW(facet, gmonk.rank_of('settings'), o.state, o.make, o.unmake, false)::gmonk.facet
                 FROM unnest(gmonk.option_facets(format('ALTER INDEX %s ', index), c.reloptions)) o);
END $$;

-- An index that is no constraint's. A partitioned one is invalid until each partition's is attached to it, and comes back
-- so. Any other invalid one is what a failed CREATE INDEX CONCURRENTLY left, which no statement can make again.
CREATE OR REPLACE FUNCTION gmonk.plain_index_facets(c pg_class, unmake text) RETURNS gmonk.facet[] LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
DECLARE
    valid boolean := (SELECT indisvalid FROM pg_index WHERE indexrelid = c.oid);
    facets gmonk.facet[];
BEGIN
    IF NOT valid AND c.relkind = 'i' THEN
        RETURN NULL;
    END IF;
    facets := gmonk.index_facets(c.oid, CASE WHEN valid THEN regexp_replace(  -- without ONLY, it takes in the partitions' indexes
        pg_get_indexdef(c.oid), '^(CREATE (?:UNIQUE )?INDEX (?:[^ "]+|(?:"[^"]*")+) ON) ONLY ', E'\\1 ')
        ELSE pg_get_indexdef(c.oid) END, unmake);
    IF NOT valid THEN
        facets[1].rank := gmonk.rank_of('invalid index');  -- after the partitions are attached, which would each get one
    END IF;
    RETURN facets || ARRAY(
        SELECT gmonk.clause('attachment', 'index parent', format('ALTER INDEX %s ATTACH PARTITION ', inhparent::regclass),
                            c.oid::regclass::text, NULL, '')
        FROM pg_inherits JOIN pg_index ON indexrelid = inhparent WHERE inhrelid = c.oid AND NOT indisvalid);
END $$;

CREATE OR REPLACE FUNCTION gmonk.constraint_facets(k pg_constraint) RETURNS gmonk.facet[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    subject text := CASE k.conrelid WHEN 0
        THEN 'ALTER DOMAIN ' || k.contypid::regtype ELSE 'ALTER TABLE ' || k.conrelid::regclass END;
    make text := format('%s ADD CONSTRAINT %I %s', subject, k.conname, pg_get_constraintdef(k.oid));
    unmake text := format('%s DROP CONSTRAINT %I', subject, k.conname);
    state text := concat(k.convalidated, k.condeferrable, k.condeferred, to_jsonb(k) ->> 'conenforced');
BEGIN
    RETURN CASE
        WHEN k.contype IN ('n', 't') OR k.contype = 'f' AND k.conparentid <> 0 THEN NULL  -- these come with something else
        WHEN k.contype IN ('p', 'u', 'x') THEN gmonk.index_facets(k.conindid, make, unmake, state)
        WHEN k.contype = 'f' THEN ARRAY[gmonk.existence('foreign key', state, make, unmake)]
        WHEN k.conrelid = 0 AND k.convalidated THEN ARRAY[gmonk.existence('domain check', state, make, unmake, true)]
        -- A child's own check comes before its parent's, which then merges with it and leaves it the child's own.
        ELSE ARRAY[gmonk.existence('check', state, make, unmake, true,
                                   CASE WHEN k.conislocal THEN -1 ELSE 1 END * cardinality(gmonk.ancestors(k.conrelid)))] END;
END $$;

CREATE OR REPLACE FUNCTION gmonk.firing(rel regclass, object text, mode "char") RETURNS gmonk.facet LANGUAGE sql STABLE
RETURN gmonk.clause('firing', 'firing', format('ALTER TABLE %s ', rel), CASE WHEN mode <> 'O' THEN gmonk.firing_mode(mode) END || object,
                    'ENABLE ' || object, mode::text);

CREATE OR REPLACE FUNCTION gmonk.policy_facet(p pg_policy, unmake text) RETURNS gmonk.facet LANGUAGE sql STABLE
RETURN gmonk.existence('attached', concat((p).polroles, (p).polqual, (p).polwithcheck), concat(
    format('CREATE POLICY %I ON %s AS %s FOR %s TO %s', (p).polname, (p).polrelid::regclass,
           CASE WHEN (p).polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
           CASE (p).polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd'
               THEN 'DELETE' ELSE 'ALL' END,
           (SELECT string_agg(gmonk.role_name(role), ', ') FROM unnest((p).polroles) role)),
    ' USING (' || pg_get_expr((p).polqual, (p).polrelid) || ')', ' WITH CHECK ('
        || pg_get_expr((p).polwithcheck, (p).polrelid) || ')'),
    unmake, gmonk.runs_user_code(concat((p).polqual, (p).polwithcheck)));

CREATE OR REPLACE FUNCTION gmonk.relation_facets(c pg_class, unmake text) RETURNS gmonk.facet[] LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
BEGIN
    RETURN CASE WHEN c.relkind IN ('i', 'I') THEN gmonk.plain_index_facets(c, unmake)
        WHEN c.relkind = 'S' THEN gmonk.sequence_facets(c)
        WHEN c.relkind = 'f' THEN ARRAY[gmonk.existence('table', '', NULL, unmake)]
        ELSE CASE WHEN c.relkind IN ('v', 'm') THEN gmonk.view_facets(c) ELSE gmonk.table_facets(c) END
             || gmonk.clause('tablespace', 'storage', format('ALTER TABLE %s SET TABLESPACE ', c.oid::regclass),
                             (SELECT quote_ident(spcname) FROM pg_tablespace WHERE oid = c.reltablespace), 'pg_default') END;
END $$;

-- The collation of each of a layout's columns: the live column's, or else the last that it had. 0 where its type has none.
CREATE OR REPLACE FUNCTION gmonk.collations_of(layout integer) RETURNS oid[] LANGUAGE plpgsql STABLE SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    RETURN ARRAY(
        SELECT CASE WHEN t.typcollation <> 0 THEN coalesce(nullif(a.attcollation, 0), (
                   SELECT word::oid FROM gmonk.schema_part p, split_part((p.before).state, ' ', 3) word
                   WHERE p.facet = 'type' AND (p.before).relation = r.id AND (p.before).column_id = u.id AND word NOT IN ('', '0')
                   ORDER BY p.change DESC LIMIT 1), t.typcollation) ELSE 0 END
        FROM gmonk.layout l JOIN gmonk.relation r ON r.id = l.relation, unnest(l.column_ids, l.type_oids) WITH ORDINALITY u (id, type, n)
        LEFT JOIN pg_type t ON t.oid = u.type::oid LEFT JOIN LATERAL (
            SELECT attcollation FROM pg_attribute
            WHERE attrelid = r.relid AND attnum > 0 AND NOT attisdropped AND gmonk.column_id(r, attnum) = u.id) a ON true
        WHERE l.id = collations_of.layout ORDER BY n);
END $$;
