-- The tables with a column default that calls a function of one of these names, which are in lower case.
-- No statement names the function, though any insert may have run it.
CREATE OR REPLACE FUNCTION gmonk.default_callers(names text[]) RETURNS SETOF integer LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT DISTINCT r.id FROM pg_attrdef a
    JOIN pg_depend d ON (d.classid, d.objid, d.refclassid) = ('pg_attrdef'::regclass, a.oid, 'pg_proc'::regclass)
    JOIN pg_proc p ON p.oid = d.refobjid JOIN gmonk.relation r ON r.relid::oid = ANY (gmonk.partitions(a.adrelid))
    WHERE lower(p.proname) = ANY (names);
END;
