-- What schema changes made, altered and removed, for the dependency graph. It shows names, never definitions.

-- `needs` lists the objects that one was built on, as far as it still exists to be asked.
CREATE OR REPLACE FUNCTION gmonk.schema_footprints(changes bigint[])
RETURNS TABLE (change bigint, object text, facet text, kind text, old_name text, new_name text, relation integer,
               column_id integer, filler text, needs text[], word text)
LANGUAGE plpgsql STABLE SECURITY DEFINER @PIN_PATH@ SET jit = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT gmonk.journaled_as(x.change), x.id, x.facet, p.kind,
           substr((x.before).label, length(p.kind) + 2), substr((x.after).label, length(p.kind) + 2),
           p.relation, p.column_id, p.filler,
           CASE WHEN x.facet IN ('', 'type', 'default', 'schema') OR x.facet LIKE 'parent %' THEN array_remove(p.parent || ARRAY(
               SELECT DISTINCT gmonk.object_id(gmonk.at(d.refclassid, coalesce(nullif(t.typelem, 0), d.refobjid), sub))
               FROM (SELECT a.classid, a.objid, a.objsubid
                     UNION ALL SELECT classid, objid, 0 FROM pg_depend  -- a view's rule, a column's default
                     WHERE (refclassid, refobjid, refobjsubid) = (a.classid, a.objid, a.objsubid)
                       AND (deptype = 'i' OR classid = 'pg_attrdef'::regclass)) own
               JOIN pg_depend d USING (classid, objid, objsubid)
               LEFT JOIN pg_type t ON d.refclassid = 'pg_type'::regclass AND t.oid = d.refobjid,
               unnest(ARRAY[0, d.refobjsubid]) sub
               WHERE (x.after).id IS NOT NULL), NULL) ELSE array_remove(ARRAY[p.parent], NULL) END,
           CASE WHEN x.facet = '' AND p.kind IN ('view', 'materialized view', 'function') THEN p.names[2] END
    FROM gmonk.schema_part x, LATERAL (SELECT (coalesce(x.after, x.before)).*) p, gmonk.address_of(x.id) a
    WHERE x.change = ANY (ARRAY(SELECT unnest(gmonk.pieces_of(c)) FROM unnest(changes) c)) AND x.facet <> 'position'
    ORDER BY 1, x.facet, p.rank, x.id;
END $$;
