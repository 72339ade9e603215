-- Small questions about tables, columns and indexes that the rest of gmonk asks of the catalog.

CREATE OR REPLACE FUNCTION gmonk.ancestors(rel oid) RETURNS oid[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    PERFORM FROM pg_inherits WHERE inhrelid = rel;
    IF NOT FOUND THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(
        WITH RECURSIVE up (oid) AS (
            SELECT inhparent FROM pg_inherits WHERE inhrelid = rel
            UNION SELECT inhparent FROM pg_inherits, up WHERE inhrelid = up.oid)
        SELECT oid FROM up ORDER BY 1);
END $$;

-- These tables with their partitions and children. One look-up for each level is quicker than a recursive query's for each table.
CREATE OR REPLACE FUNCTION gmonk.descendants(tables oid[]) RETURNS oid[] LANGUAGE plpgsql STABLE
@PIN_PATH@ SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    level oid[] := tables;
BEGIN
    WHILE level <> '{}' LOOP
        level := ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = ANY (level));
        tables := tables || level;
    END LOOP;
    RETURN ARRAY(SELECT t FROM unnest(tables) WITH ORDINALITY u (t, n) GROUP BY t ORDER BY min(n));
END $$;

-- The table and, if it is partitioned, all its partitions.
CREATE OR REPLACE FUNCTION gmonk.partitions(rel oid) RETURNS regclass[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT relid FROM pg_partition_tree(rel) UNION SELECT rel::regclass);

-- The table as a FROM item that takes in its partitions and leaves out its inheritance children, as a foreign key does.
CREATE OR REPLACE FUNCTION gmonk.own_rows(rel oid) RETURNS text LANGUAGE sql STABLE
RETURN concat((SELECT 'ONLY ' FROM pg_class WHERE oid = rel AND relkind = 'r'), rel::regclass);

-- The primary key, else the oldest unique index that could be one.
CREATE OR REPLACE FUNCTION gmonk.key_index(rel oid) RETURNS oid LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN (SELECT indexrelid FROM pg_index
            WHERE indrelid = rel AND indisunique AND indisvalid AND NOT indisexclusion AND indpred IS NULL
              AND indexprs IS NULL
              AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = rel AND attnum = ANY (indkey[0:indnkeyatts - 1])
                              AND (NOT attnotnull OR attgenerated <> ''))
            ORDER BY indisprimary DESC, indexrelid LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION gmonk.base_type(INOUT type oid, INOUT typmod integer, OUT name text) LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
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

CREATE OR REPLACE FUNCTION gmonk.base_type_name(type oid) RETURNS text LANGUAGE sql STABLE
RETURN format_type((gmonk.base_type(type, -1)).type, -1);

CREATE OR REPLACE FUNCTION gmonk.is_user_table(rel oid) RETURNS boolean LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                   WHERE c.oid = rel AND relkind IN ('r', 'p') AND relpersistence <> 't'
                     AND NOT nspname ^@ 'pg_' AND nspname NOT IN ('information_schema', 'gmonk', 'gmonk_hooks'));
END $$;

-- Whether the server made this trigger, for a key. Version 14 calls a partition's copy of a user's trigger internal too.
CREATE OR REPLACE FUNCTION gmonk.enforces_constraint(t pg_trigger) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN (t).tgisinternal AND ((t).tgparentid = 0 OR (t).tgname ~ '^RI_ConstraintTrigger');

CREATE OR REPLACE FUNCTION gmonk.operator(op oid) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = op);

-- For each key column of a unique index, the equality that it enforces.
CREATE OR REPLACE FUNCTION gmonk.index_columns(index oid) RETURNS TABLE (n integer, attnum smallint, equals text, collated text)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT k + 1, indkey[k], gmonk.operator(coalesce(x.conexclop[k + 1], (
               SELECT amopopr FROM pg_amop JOIN pg_opclass o ON opcfamily = amopfamily
               WHERE o.oid = indclass[k] AND amopstrategy = 3 AND (amoplefttype, amoprighttype) = (opcintype, opcintype)))),
           coalesce(' COLLATE ' || nullif(indcollation[k], 0)::regcollation, '')
    FROM pg_index LEFT JOIN pg_constraint x ON x.conindid = indexrelid AND x.conrelid = indrelid AND x.contype <> 'f',
         generate_series(0, indnkeyatts - 1) k
    WHERE indexrelid = index;
END;

-- The given columns, and all the others if one of them is generated or the whole row.
CREATE OR REPLACE FUNCTION gmonk.source_attnums(rel oid, attnums smallint[]) RETURNS smallint[] LANGUAGE plpgsql STABLE
@PIN_PATH@ SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped AND (
        attnum = ANY (attnums) OR attnums IS NULL OR 0 = ANY (attnums)
        OR EXISTS (SELECT FROM pg_attribute g WHERE g.attrelid = rel AND g.attnum = ANY (attnums) AND g.attgenerated <> '')));
END $$;

CREATE OR REPLACE FUNCTION gmonk.index_attnums(index oid) RETURNS smallint[] LANGUAGE sql STABLE
RETURN (SELECT gmonk.source_attnums(indrelid, array_remove(indkey[0:], 0::smallint) || ARRAY(
            SELECT refobjsubid::smallint FROM pg_depend
            WHERE (classid, objid, refobjid) = ('pg_class'::regclass, index, indrelid) AND refobjsubid > 0)
            -- An expression on the whole row leaves no trace in pg_depend.
            || CASE WHEN concat(indexprs, indpred) LIKE '%:varattno 0 %' THEN '{0}'::smallint[] END)
        FROM pg_index WHERE indexrelid = index);

CREATE OR REPLACE FUNCTION gmonk.column_names(rel oid, attnums smallint[]) RETURNS name[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = rel AND attnum = ANY (attnums) ORDER BY attnum);

-- The relation whose schema and name come first in `names`. to_regclass would need a right to use that schema.
CREATE OR REPLACE FUNCTION gmonk.relation_named(names text[]) RETURNS oid LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN (SELECT oid FROM pg_class WHERE relname = names[2]::name AND relnamespace = to_regnamespace(quote_ident(names[1])));
END $$;

CREATE OR REPLACE FUNCTION gmonk.firing_mode(mode "char") RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE mode WHEN 'D' THEN 'DISABLE ' WHEN 'A' THEN 'ENABLE ALWAYS ' WHEN 'R' THEN 'ENABLE REPLICA ' ELSE 'ENABLE ' END;

CREATE OR REPLACE FUNCTION gmonk.role_name(role oid) RETURNS text LANGUAGE sql STABLE
RETURN CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END;

CREATE OR REPLACE FUNCTION gmonk.owner_of(rel oid) RETURNS oid LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN (SELECT relowner FROM pg_class WHERE oid = rel);
END $$;

-- The sequences from which the table's columns draw their values, as identities or in defaults, its ancestors' too.
CREATE OR REPLACE FUNCTION gmonk.sequences_of(rel oid) RETURNS TABLE (attname name, sequence oid) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT DISTINCT a.attname, seqrelid FROM unnest(rel || gmonk.ancestors(rel)) t, LATERAL (
        SELECT attnum, attname FROM pg_attribute WHERE attrelid = t AND (atthasdef OR attidentity <> '') OFFSET 0) a, LATERAL (
        SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'i'
           AND (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, t, a.attnum)
        UNION ALL SELECT refobjid FROM pg_depend JOIN pg_attrdef d ON (classid, objid) = ('pg_attrdef'::regclass, d.oid)
        WHERE (adrelid, adnum) = (t, a.attnum) AND refclassid = 'pg_class'::regclass OFFSET 0) used (oid)
    JOIN pg_sequence ON seqrelid = used.oid;
END;
