-- Catalog objects by identity: their ids, their names, and what depends on them.

CREATE OR REPLACE FUNCTION gmonk.at(catalog regclass, objid oid, objsubid integer DEFAULT 0) RETURNS gmonk.address
LANGUAGE sql IMMUTABLE RETURN ROW(catalog::oid, objid, objsubid)::gmonk.address;

-- An object's id is its first address. It outlives renames, and a drop that is undone.
CREATE OR REPLACE FUNCTION gmonk.object_id(a gmonk.address) RETURNS text LANGUAGE plpgsql STABLE STRICT @PIN_PATH@ AS $$
BEGIN
    RETURN coalesce((SELECT id FROM gmonk.oid_map WHERE address = a::text), a::text);
END $$;

CREATE OR REPLACE FUNCTION gmonk.address_of(object text) RETURNS gmonk.address LANGUAGE plpgsql STABLE STRICT @PIN_PATH@ AS $$
BEGIN
    RETURN coalesce((SELECT address FROM gmonk.oid_map WHERE id = object), object)::gmonk.address;
END $$;

-- `kind` is null for an object that is gone. `home` is the schema that it, or its parent, is in.
CREATE OR REPLACE FUNCTION gmonk.identify(a gmonk.address, OUT kind text, OUT keyword text, OUT identity text, OUT name text,
                                          OUT home oid, OUT owner oid, OUT parent gmonk.address)
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    rel oid;
    type oid;
BEGIN
    SELECT * INTO name, home, owner, rel, type FROM gmonk.catalog_entry(a);
    IF name IS NULL THEN
        RETURN;
    ELSIF rel IS NOT NULL THEN
        SELECT relnamespace, relowner INTO home, owner FROM pg_class WHERE oid = rel;
        parent := gmonk.at('pg_class', rel);
    ELSIF type IS NOT NULL THEN
        SELECT typnamespace, typowner INTO home, owner FROM pg_type WHERE oid = type;
        parent := gmonk.at('pg_type', type);
    END IF;
    IF a.classid = 'pg_enum'::regclass THEN
        kind := 'enum label';
        identity := format('%L of %s', name, type::regtype);
    ELSE
        SELECT o.type, o.identity INTO kind, identity FROM pg_identify_object(a.classid, a.objid, a.objsubid) o;
    END IF;
    kind := regexp_replace(kind, '^(table|view|materialized view|foreign table) (column|constraint)$', '\2');
    keyword := CASE kind WHEN 'statistics object' THEN 'STATISTICS' WHEN 'domain constraint'
        THEN 'CONSTRAINT' ELSE upper(kind) END;
    IF kind = 'domain constraint' THEN
        identity := format('%I on domain %s', name, type::regtype);
    ELSIF kind = 'aggregate' THEN
        identity := regexp_replace(identity, '\(\)$', '(*)');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION gmonk.is_live(object text) RETURNS boolean LANGUAGE sql STABLE
RETURN object IS NOT NULL AND (gmonk.identify(gmonk.address_of(object))).kind IS NOT NULL;

-- Whatever now has the name that this part's object had.
CREATE OR REPLACE FUNCTION gmonk.object_with_name(p gmonk.part) RETURNS gmonk.address LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    rel oid;
BEGIN
    IF p.kind = 'enum label' THEN
        RETURN (SELECT gmonk.at('pg_enum', oid) FROM pg_enum
                WHERE enumtypid = (gmonk.address_of(p.parent)).objid AND enumlabel = p.names[1]);
    ELSIF p.kind IN ('column', 'table', 'view', 'materialized view', 'index', 'sequence') THEN
        rel := (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                WHERE nspname = p.names[1] AND relname = p.names[2]);
        RETURN CASE WHEN p.kind <> 'column' AND rel IS NOT NULL THEN gmonk.at('pg_class', rel) ELSE
            (SELECT gmonk.at('pg_class', rel, attnum) FROM pg_attribute WHERE attrelid = rel AND attname = p.names[3]) END;
    END IF;
    BEGIN
        RETURN (SELECT gmonk.at(o.classid, o.objid) FROM pg_get_object_address(
            CASE p.kind WHEN 'constraint' THEN 'table constraint' ELSE p.kind END, p.names, p.args) o);
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR invalid_schema_name OR invalid_parameter_value THEN
        RETURN NULL;
    END;
END $$;

-- All that DROP ... CASCADE would take with these objects. For a partition, that includes the foreign keys
-- to and from its parent, unless it is `detached` first.
CREATE OR REPLACE FUNCTION gmonk.dependents(seeds gmonk.address[], detached boolean DEFAULT false) RETURNS gmonk.address[]
LANGUAGE plpgsql STABLE @PIN_PATH@ SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE reached (classid, objid, objsubid) AS (
            SELECT * FROM unnest(seeds)
            UNION
            SELECT next.* FROM reached r, LATERAL (
                SELECT classid, objid, objsubid FROM pg_depend
                WHERE refclassid = r.classid AND refobjid = r.objid AND r.objsubid IN (0, refobjsubid)
                UNION ALL  -- a view goes with its rule, an extension with its member
                SELECT refclassid, refobjid, refobjsubid FROM pg_depend
                WHERE classid = r.classid AND objid = r.objid AND objsubid = r.objsubid AND deptype IN ('i', 'e')
                  AND NOT (detached AND classid = 'pg_constraint'::regclass)
                  AND NOT EXISTS (SELECT FROM pg_class WHERE r.classid = 'pg_class'::regclass AND oid = r.objid AND relkind = 'S')
            ) next)
        SELECT gmonk.at(classid, objid, objsubid) FROM reached);
END $$;

-- These objects with their columns and enum labels, which pg_depend does not list; and for a default, its column.
CREATE OR REPLACE FUNCTION gmonk.with_members(objects gmonk.address[]) RETURNS gmonk.address[] LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
BEGIN
    RETURN ARRAY(
        SELECT DISTINCT member FROM unnest(objects) o, LATERAL (
            SELECT gmonk.at(o.classid, o.objid, o.objsubid)
            UNION ALL
            SELECT gmonk.at(o.classid, o.objid, attnum) FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
            WHERE o.classid = 'pg_class'::regclass AND o.objsubid = 0 AND attrelid = o.objid AND attnum > 0
              AND NOT attisdropped AND relkind IN ('r', 'p', 'v', 'm')
            UNION ALL
            SELECT gmonk.at('pg_class', adrelid, adnum) FROM pg_attrdef WHERE tableoid = o.classid AND oid = o.objid
            UNION ALL
            SELECT gmonk.at('pg_enum', oid) FROM pg_enum WHERE o.classid = 'pg_type'::regclass AND enumtypid = o.objid
        ) m (member));
END $$;

CREATE OR REPLACE FUNCTION gmonk.relations_among(objects gmonk.address[]) RETURNS oid[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN ARRAY(SELECT DISTINCT objid FROM unnest(objects) WHERE classid = 'pg_class'::regclass);
END $$;

-- These objects with what an ALTER of them can reach: children, indexes, constraints, owned sequences and the like.
CREATE OR REPLACE FUNCTION gmonk.with_owned_objects(objects gmonk.address[]) RETURNS gmonk.address[] LANGUAGE plpgsql STABLE
@PIN_PATH@ SET jit = off AS $$
DECLARE
    family gmonk.address[] := objects
        || ARRAY(SELECT gmonk.at('pg_class', unnest(gmonk.descendants(gmonk.relations_among(objects)))));
BEGIN
    RETURN ARRAY(
        SELECT DISTINCT member FROM unnest(family) o, LATERAL (
            SELECT gmonk.at(o.classid, o.objid, o.objsubid)
            UNION ALL SELECT gmonk.at(classid, objid, objsubid) FROM pg_depend
            WHERE refclassid = o.classid AND refobjid = o.objid AND (deptype IN ('a', 'i') OR classid = 'pg_constraint'::regclass)
            UNION ALL SELECT gmonk.at(refclassid, refobjid) FROM pg_depend  -- an index's constraint, a row type's table
            WHERE classid = o.classid AND objid = o.objid AND deptype = 'i' AND refobjsubid = 0
        ) m (member));
END $$;
