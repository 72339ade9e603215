-- Describing catalog objects as parts, one for each facet, and comparing two such descriptions.

-- What its definition mentions: for a view that of its rule, for a column its default's too, for an array its element.
CREATE OR REPLACE FUNCTION gmonk.needs(a gmonk.address) RETURNS text[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN ARRAY(
        SELECT DISTINCT gmonk.object_id(gmonk.at(refclassid, coalesce(
            (SELECT nullif(typelem, 0) FROM pg_type WHERE tableoid = refclassid AND oid = refobjid), refobjid), refobjsubid))
        FROM (SELECT a.classid, a.objid, a.objsubid
              UNION ALL SELECT tableoid, oid, 0 FROM pg_rewrite
              WHERE a.classid = 'pg_class'::regclass AND ev_class = a.objid AND a.objsubid = 0 AND rulename = '_RETURN'
              UNION ALL SELECT tableoid, oid, 0 FROM pg_attrdef
              WHERE a.classid = 'pg_class'::regclass AND (adrelid, adnum) = (a.objid, a.objsubid)) o (class, id, sub),
             LATERAL (SELECT * FROM pg_depend WHERE (classid, objid, objsubid) = (class, id, sub) OFFSET 0) d
        WHERE deptype = 'n' AND refobjid <> a.objid AND (refobjid >= 16384 OR refclassid = 'pg_namespace'::regclass));
END $$;

CREATE OR REPLACE FUNCTION gmonk.parts_of(a gmonk.address, undescribed jsonb) RETURNS SETOF gmonk.part LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
DECLARE
    o record;
    p gmonk.part;
    facets gmonk.facet[];
    grants jsonb;
    subject text;
BEGIN
    IF a.objsubid = 0 AND EXISTS (
        SELECT FROM pg_depend WHERE classid = a.classid AND objid = a.objid AND objsubid = 0
          -- but an identity's sequence
          AND (deptype = 'e' OR deptype = 'i' AND NOT (refobjsubid > 0 AND classid = 'pg_class'::regclass))) THEN
        RETURN;
    END IF;
    o := gmonk.identify(a);
    IF o.kind IS NULL OR o.home::regnamespace::text ~ '^(pg_|gmonk(_hooks)?$)' OR EXISTS (
        SELECT FROM pg_depend WHERE classid = (o.parent).classid AND objid = (o.parent).objid AND deptype = 'e') THEN
        RETURN;
    END IF;
    subject := o.keyword || ' ' || o.identity;
    facets := gmonk.own_facets(a, 'DROP ' || subject);
    IF facets IS NULL THEN
        RETURN;
    END IF;
    p.id := gmonk.object_id(a);
    grants := gmonk.grants(a);
    facets := facets || gmonk.side_facets(a, o.kind, subject)
        || gmonk.unknown_facets(a, undescribed ->> a.classid::regclass::text) || ARRAY[
        ROW('name', 0, o.name, NULL, NULL, false)::gmonk.facet,
        ROW('schema', 0, CASE WHEN o.parent IS NULL AND o.kind <> 'schema' AND o.home IS NOT NULL
                              THEN gmonk.object_id(gmonk.at('pg_namespace', o.home)) END, NULL, NULL, false)::gmonk.facet,
        gmonk.clause('owner', CASE o.kind WHEN 'schema' THEN 'schema owner' WHEN 'sequence'
                     THEN 'sequence owner' ELSE 'owner' END, format('ALTER %s OWNER TO ', subject),
                     CASE WHEN o.parent IS NULL AND o.kind <> 'extension' THEN o.owner::regrole::text END, NULL, o.owner::text),
        -- A table's owner needs the grants on schemas, types and functions to put its rows back.
        gmonk.clause('grants', CASE WHEN o.kind = 'schema' THEN 'schema grants' WHEN a.classid <> 'pg_class'::regclass THEN 'grants'
                                    WHEN a.objsubid = 0 THEN 'table grants' ELSE 'column grants' END,
                     format('SELECT gmonk.set_grants(%L, ', p.id), quote_literal(grants) || ')', NULL)];
    IF o.kind = 'enum label' THEN
        p.names := ARRAY[o.name];
    ELSE
        SELECT object_names, object_args INTO p.names, p.args FROM pg_identify_object_as_address(a.classid, a.objid, a.objsubid);
    END IF;
    IF o.kind IN ('table', 'column') THEN
        SELECT id, CASE WHEN a.objsubid > 0 THEN gmonk.column_id(r, a.objsubid::smallint) END INTO p.relation, p.column_id
        FROM gmonk.relation_by_oid(a.objid) r;
        p.filler := (SELECT array_to_string(attmissingval, '') FROM pg_attribute WHERE attrelid = a.objid AND attnum = a.objsubid);
    END IF;
    IF o.kind IN ('constraint', 'index') THEN
        p.rule := gmonk.constraint_rule(a);
    END IF;
    p.needs := gmonk.needs(a);
    p.parent := gmonk.object_id(o.parent);
    RETURN QUERY SELECT p.id, o.kind, o.kind || ' ' || o.identity, p.parent, o.owner, f.facet, f.rank, f.state, f.make,
                        f.unmake, f.as_owner, e.names, e.args, p.relation, p.column_id, e.filler, e.needs, e.rule,
                        CASE WHEN f.facet IN ('', 'default') THEN gmonk.meaning(a, o.kind, f.facet) END
    FROM unnest(facets) f LEFT JOIN (SELECT p.names, p.args, p.filler, p.needs, p.rule) e ON f.facet = ''
    WHERE f.facet IS NOT NULL AND f.state IS NOT NULL;
END $$;

-- The settings decide how literals are written, and so must be those under which an undo reads them.
-- Not STABLE: the planner would call it for an estimate, with a snapshot that still shows dropped objects.
CREATE OR REPLACE FUNCTION gmonk.parts(objects gmonk.address[]) RETURNS gmonk.part[] LANGUAGE plpgsql
@PIN_PATH@ @PIN_OUTPUT@ @PIN_INPUT@ @PLAN_ONCE@ AS $$
DECLARE
    undescribed jsonb := CASE WHEN objects <> '{}' THEN gmonk.undescribed_columns() END;
BEGIN
    RETURN ARRAY(SELECT p FROM unnest(gmonk.with_members(objects)) a, gmonk.parts_of(a, undescribed) p);
END $$;

-- A rename elsewhere changes only `make`, and being made again may change only `state`.
CREATE OR REPLACE FUNCTION gmonk.same(a gmonk.part, b gmonk.part) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN coalesce((a).state = (b).state OR (a).make = (b).make AND gmonk.same_meaning((a).meaning, (b).meaning),
                (a).state IS NOT DISTINCT FROM (b).state);

CREATE OR REPLACE FUNCTION gmonk.differences(before gmonk.part[], after gmonk.part[]) RETURNS gmonk.difference[]
LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    RETURN ARRAY(SELECT ROW(id, facet, b, a)::gmonk.difference FROM unnest(before) b FULL JOIN unnest(after) a USING (id, facet)
                 WHERE NOT gmonk.same(b, a));
END $$;

-- Kinds whose definition is changed back by dropping them and making them again.
CREATE OR REPLACE FUNCTION gmonk.is_remade(kind text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN kind NOT IN ('view', 'function', 'procedure', 'aggregate');

CREATE OR REPLACE FUNCTION gmonk.why_irreversible(differences gmonk.difference[]) RETURNS text LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
BEGIN
    RETURN (
        WITH d AS (SELECT *, (before).id IS NULL AS added, (after).id IS NULL AS removed, coalesce(before, after) AS p
                   FROM unnest(differences)),
             whole AS (SELECT id FROM d WHERE facet = '')
        SELECT CASE WHEN facet <> '' THEN format('gmonk cannot set back the %s of %s', facet, (p).label)
                    WHEN added THEN format('%s cannot be removed', (p).label)
                    ELSE format('gmonk cannot make %s again', (p).label) END
        FROM d
        WHERE CASE WHEN added THEN (p).unmake ELSE (p).make END IS NULL AND facet NOT IN ('name', 'schema')
          AND NOT (added AND (p).kind = 'enum label')  -- that depends on the reversal: see enum_labels.sql
          AND (CASE WHEN facet = '' THEN (p).parent ELSE id END IN (SELECT id FROM whole)) IS NOT TRUE
        LIMIT 1);
END $$;

-- The names and schemas of these objects and of all that their definitions mention: {id: [name, schema's id]}.
CREATE OR REPLACE FUNCTION gmonk.names_around(objects gmonk.address[]) RETURNS jsonb LANGUAGE plpgsql STABLE
@PIN_PATH@ SET jit = off AS $$
BEGIN
    RETURN (
        WITH mentioned AS (
            SELECT DISTINCT m.* FROM unnest(objects) o, LATERAL (
                SELECT o.classid, o.objid
                UNION ALL SELECT refclassid,
                    coalesce((SELECT nullif(typelem, 0) FROM pg_type WHERE refclassid = tableoid AND oid = refobjid), refobjid)
                FROM pg_depend WHERE classid = o.classid AND objid = o.objid) m
            WHERE m.objid >= 16384 AND m.classid::regclass::text IN (SELECT catalog FROM gmonk.object_kinds() WHERE tags ~ 'ALTER')
        ), named AS (
            SELECT a, i.name, i.home, i.parent IS NULL AND i.kind <> 'schema' AS movable
            FROM unnest(gmonk.with_members(ARRAY(SELECT gmonk.at(classid, objid) FROM mentioned))) a, gmonk.identify(a) i
            WHERE i.home::regnamespace::text !~ '^(pg_|gmonk(_hooks)?$)' AND NOT (i.kind = 'trigger' AND i.name ~ '^(gmonk_|RI_)')
              AND NOT EXISTS (SELECT FROM pg_depend
                              WHERE classid = a.classid AND objid = a.objid AND objsubid = 0 AND refobjsubid = 0
                              AND deptype IN ('i', 'e'))
        )
        SELECT coalesce(jsonb_object_agg(gmonk.object_id(a), entry), '{}') FROM (
            SELECT a, jsonb_build_array(name, CASE WHEN movable THEN gmonk.object_id(gmonk.at('pg_namespace', home)) END)
            FROM named
            UNION ALL SELECT gmonk.at('pg_namespace', oid), jsonb_build_array(nspname, NULL) FROM pg_namespace
            WHERE oid IN (SELECT home FROM named)) e (a, entry));
END $$;
