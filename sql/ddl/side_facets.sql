-- What the catalog holds about an object apart from its definition: security labels, ties to extensions, and what is set
-- on the objects that come and go with it.

-- The objects that the server makes along with this one, and that are no parts of their own. Each has a `name` that it
-- will have again when it is made again.
CREATE OR REPLACE FUNCTION gmonk.companions(a gmonk.address, kind text) RETURNS TABLE (address gmonk.address, name text)
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    CASE kind
    WHEN 'column' THEN
        RETURN QUERY SELECT gmonk.at(tableoid, oid), 'its NOT NULL constraint' FROM pg_constraint
        WHERE conrelid = a.objid AND contype = 'n' AND conkey[1] = a.objsubid;
    WHEN 'constraint' THEN
        RETURN QUERY SELECT gmonk.at('pg_class', conindid), 'its index' FROM pg_constraint
        WHERE oid = a.objid AND contype IN ('p', 'u', 'x');
    WHEN 'trigger' THEN
        RETURN QUERY SELECT gmonk.at('pg_constraint', tgconstraint), 'its constraint' FROM pg_trigger
        WHERE oid = a.objid AND tgconstraint <> 0;
    WHEN 'table', 'view', 'materialized view' THEN
        RETURN QUERY SELECT gmonk.at('pg_type', reltype), 'its row type' FROM pg_class WHERE oid = a.objid
        UNION ALL SELECT gmonk.at(tableoid, oid), 'trigger ' || tgname FROM pg_trigger t
        WHERE tgrelid = a.objid AND tgparentid <> 0 AND NOT gmonk.enforces_constraint(t)
        UNION ALL SELECT gmonk.at(tableoid, oid), 'constraint ' || conname FROM pg_constraint
        WHERE conrelid = a.objid AND contype = 'f' AND conparentid <> 0;
    WHEN 'type' THEN
        RETURN QUERY SELECT gmonk.at('pg_class', attrelid, attnum), 'attribute ' || attname
        FROM pg_type t JOIN pg_attribute ON attrelid = typrelid WHERE t.oid = a.objid AND attnum > 0 AND NOT attisdropped
        UNION ALL SELECT gmonk.at('pg_type', rngmultitypid), 'its multirange type' FROM pg_range WHERE rngtypid = a.objid
        UNION ALL SELECT gmonk.at('pg_constraint', oid), 'its NOT NULL constraint' FROM pg_constraint
        WHERE contypid = a.objid AND contype = 'n';
    ELSE NULL;
    END CASE;
END $$;

-- Comments and security labels, on the object (`name` is null) or on a companion.
CREATE OR REPLACE FUNCTION gmonk.remarks(a gmonk.address, name text) RETURNS SETOF gmonk.facet LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
BEGIN
    RETURN QUERY
    SELECT f.* FROM (
        SELECT 'comment', 'COMMENT', description FROM pg_description
        WHERE objoid = a.objid AND classoid = a.classid AND objsubid = a.objsubid
        UNION ALL
        SELECT format('security label for %I', provider), format('SECURITY LABEL FOR %I', provider), label FROM pg_seclabel
        WHERE objoid = a.objid AND classoid = a.classid AND objsubid = a.objsubid) r (facet, command, remark),
    gmonk.identify(CASE WHEN remark IS NOT NULL THEN a END) o,
    gmonk.clause(concat(facet, ' on ' || remarks.name), 'comment',
                 format('%s ON %s %s IS ', command, replace(o.keyword, 'COMPOSITE TYPE ', ''), o.identity),
                 quote_literal(remark), 'NULL') f;
END $$;

-- Grants on what gmonk does not make itself: a table's row type, and an extension's members, where they are not as
-- the server or the extension's script left them.
CREATE OR REPLACE FUNCTION gmonk.grants_on_members(a gmonk.address) RETURNS SETOF gmonk.facet LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
BEGIN
    RETURN QUERY
    SELECT f.* FROM pg_depend d, LATERAL (
        SELECT proacl, 'regprocedure' FROM pg_proc WHERE (tableoid, oid) = (d.classid, d.objid)
        UNION ALL SELECT typacl, 'regtype' FROM pg_type WHERE (tableoid, oid) = (d.classid, d.objid)
        UNION ALL SELECT relacl, 'regclass' FROM pg_class WHERE (tableoid, oid) = (d.classid, d.objid)) m (acl, finder),
    pg_identify_object(d.classid, CASE WHEN acl IS NOT NULL THEN d.objid END, 0) o,
    format('SELECT gmonk.set_grants(gmonk.object_id(gmonk.at(%L, %L::%s)), ', d.classid::regclass, o.identity, finder) prefix,
    gmonk.clause('grants on ' || CASE d.deptype WHEN 'i' THEN 'its row type' ELSE o.identity END, 'grants', prefix,
                 quote_literal(gmonk.grants(gmonk.at(d.classid, d.objid))) || ')', NULL) f
    WHERE (refclassid, refobjid) = (a.classid, a.objid) AND acl IS NOT NULL
      AND (d.deptype = 'i' AND d.classid = 'pg_type'::regclass OR d.deptype = 'e' AND NOT EXISTS (
          SELECT FROM pg_init_privs WHERE (objoid, classoid, objsubid) = (d.objid, d.classid, 0) AND initprivs = acl));
END $$;

-- Why a provider's security labels cannot be set now. No catalog lists the providers, but the server looks for the
-- provider before it looks for the object, and this one cannot exist.
CREATE OR REPLACE FUNCTION gmonk.why_unlabelled(provider text) RETURNS text LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    EXECUTE format('SECURITY LABEL FOR %I ON ROLE pg_no_such_role IS NULL', provider);
    RETURN NULL;
EXCEPTION WHEN invalid_parameter_value THEN RETURN SQLERRM;
          WHEN OTHERS THEN RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION gmonk.side_facets(a gmonk.address, kind text, subject text) RETURNS gmonk.facet[]
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    facets gmonk.facet[] := ARRAY(SELECT gmonk.remarks(a, NULL)
                                  UNION ALL SELECT gmonk.remarks(address, name) FROM gmonk.companions(a, kind));
BEGIN
    IF kind IN ('table', 'view', 'materialized view', 'extension') THEN
        facets := facets || ARRAY(SELECT gmonk.grants_on_members(a));
    END IF;
    IF kind IN ('function', 'procedure', 'index', 'trigger', 'materialized view') THEN
        facets := facets || ARRAY(
            SELECT gmonk.clause('dependence on extension ' || extname, 'settings', format('ALTER %s ', subject),
                                format('DEPENDS ON EXTENSION %I', extname), format('NO DEPENDS ON EXTENSION %I', extname))
            FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
            WHERE (classid, objid) = (a.classid, a.objid) AND deptype = 'x');
    END IF;
    RETURN facets;
END $$;
