-- Whether a schema change can be undone now.

-- What undoing `change` means today: for an original that was undone and redone, undoing the redo.
-- Null if it is undone already.
CREATE OR REPLACE FUNCTION gmonk.standing_schema_change(change bigint) RETURNS gmonk.schema_change LANGUAGE sql STABLE
RETURN (SELECT newest FROM gmonk.schema_change c,
               LATERAL (SELECT x FROM gmonk.schema_change x WHERE root = c.root ORDER BY id DESC LIMIT 1) n (newest)
        WHERE c.id = change AND ((newest).id = c.id OR c.id = c.root AND NOT (newest).negated));

-- Of the links of a chain that come after `since`, pairs cancel out. One with no event is this transaction's own.
CREATE OR REPLACE FUNCTION gmonk.schema_change_cancelled(id bigint, since bigint) RETURNS boolean LANGUAGE plpgsql STABLE
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    RETURN (
        SELECT count(*) > 0 AND (count(*) % 2 = 0 OR max(link.id) <> id)
        FROM gmonk.schema_change c JOIN gmonk.schema_change link ON link.root = c.root
        WHERE c.id = id AND NOT link.forgotten
          AND NOT EXISTS (SELECT FROM gmonk.event e
                          WHERE e.kind = 'schema' AND e.relation IS NULL AND e.ref = link.id AND e.pos <= since));
END $$;

-- The objects of a change that exist now, with the tables that they belong to.
CREATE OR REPLACE FUNCTION gmonk.objects_of(change bigint) RETURNS gmonk.address[] LANGUAGE sql STABLE
RETURN ARRAY(
    SELECT gmonk.address_of(object) FROM (
        SELECT DISTINCT unnest(ARRAY[id, (coalesce(before, after)).parent]) FROM gmonk.schema_part p
        WHERE p.change = objects_of.change) o (object)
    WHERE gmonk.is_live(object));

CREATE OR REPLACE FUNCTION gmonk.copied_tables(c gmonk.schema_change) RETURNS SETOF gmonk.relation LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM gmonk.relation WHERE id IN (
        SELECT relation FROM gmonk.saved_copy WHERE change = (c).id OR change = (c).undoes AND kind = 'rows');
END;

CREATE OR REPLACE FUNCTION gmonk.lock_for_schema_change(id bigint) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c gmonk.schema_change := gmonk.standing_schema_change(id);
BEGIN
    IF c.blocked IS NULL THEN
        PERFORM gmonk.lock_tables(gmonk.relations_among(gmonk.objects_of(c.id))
                                  || ARRAY(SELECT relid::oid FROM gmonk.copied_tables(c)),
                                  'ACCESS EXCLUSIVE');
    END IF;
END $$;

-- Whatever else has taken the name of an object that the change removed, leaving out the `ignored` ids.
-- `twin` is whether someone simply made the same thing again.
CREATE OR REPLACE FUNCTION gmonk.usurpers(change bigint, ignored text[]) RETURNS TABLE (id text, label text, twin boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH own AS MATERIALIZED (SELECT * FROM gmonk.schema_part x WHERE x.change = usurpers.change AND facet = ''),
         taken AS MATERIALIZED (SELECT own.before AS p, gmonk.namesake(before) AS holder FROM own WHERE (after).id IS NULL)
    SELECT (p).id, (p).label, (p).kind IN ('index', 'constraint', 'trigger', 'policy')
                              AND EXISTS (SELECT FROM unnest(gmonk.parts(ARRAY[holder])) h
                                          WHERE h.facet = '' AND h.make = (p).make)
    FROM taken WHERE holder IS NOT NULL AND gmonk.object_id(holder) <> ALL (ignored)
        AND gmonk.object_id(holder) NOT IN (SELECT own.id FROM own)
      AND NOT EXISTS (SELECT FROM pg_constraint WHERE oid = (holder).objid AND contype = 'f' AND conparentid <> 0)
      AND ((p).parent IS NULL OR (p).kind = 'index' OR (p).parent = gmonk.object_id((gmonk.identify(holder)).parent));
END $$;

-- Each way in which the catalog is no longer as the change left it, as (status, reason); and 'ready' if there is work.
CREATE OR REPLACE FUNCTION gmonk.schema_in_the_way(c gmonk.schema_change, assumed bigint[])
RETURNS TABLE (status text, reason text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    added gmonk.address[] := ARRAY(SELECT gmonk.address_of(id) FROM gmonk.schema_part
                                   WHERE change = c.id AND facet = '' AND (before).id IS NULL AND gmonk.is_live(id));
    hanging gmonk.address[] := gmonk.with_members(ARRAY(
        SELECT a FROM unnest(gmonk.dependents(added, detached => true)) a WHERE a.classid <> 'pg_attrdef'::regclass));
    passing text[] := ARRAY(SELECT id FROM gmonk.schema_part WHERE change = ANY (assumed) AND facet IN ('', 'name', 'schema'));
BEGIN
    RETURN QUERY
    WITH d AS MATERIALIZED (SELECT *, (coalesce(before, after)).label FROM gmonk.schema_part
                            WHERE change = c.id AND facet <> 'position'),
    earlier AS (SELECT DISTINCT ON (id, facet) id, facet, before FROM gmonk.schema_part
                WHERE change = ANY (assumed) ORDER BY id, facet, change),
    present AS MATERIALIZED (  -- as it will be once the assumed changes are undone
        SELECT id, facet, CASE WHEN e.id IS NULL THEN l ELSE e.before END AS p
        FROM unnest(gmonk.parts(gmonk.objects_of(c.id) || hanging)) l FULL JOIN earlier e USING (id, facet)
        WHERE (e.id IS NULL OR (e.before).id IS NOT NULL) AND facet <> 'position'),
    new AS (SELECT id, after FROM d WHERE facet = '' AND (before).id IS NULL),
    old AS (SELECT id, before FROM d WHERE facet = '' AND (after).id IS NULL),
    usurper AS (SELECT * FROM gmonk.usurpers(c.id, passing))
    SELECT 'blocked', format('%s exists again: drop or rename it first', label) FROM usurper WHERE NOT twin
    UNION ALL
    SELECT 'blocked', format('%s has since been dropped', label) FROM d
    WHERE (before).id IS NOT NULL AND id NOT IN (SELECT id FROM old UNION SELECT id FROM present)
    UNION ALL
    SELECT 'blocked', format('what %s belonged to has since been dropped', (before).label) FROM old
    WHERE (before).parent NOT IN (SELECT id FROM old UNION SELECT id FROM present) AND (before).parent <> ALL (passing)
      AND NOT gmonk.is_live((before).parent)
    UNION ALL
    SELECT 'blocked', format('%s has since been made anew by another statement', (after).label) FROM new
    WHERE (after).kind IN ('index', 'constraint') AND id NOT IN (SELECT id FROM present)
        AND gmonk.object_id(gmonk.namesake(after)) <> ALL (passing)
    UNION ALL
    SELECT 'blocked', format('%s depends on what would be dropped, and this action did not make it', (p).label) FROM present
    WHERE facet = '' AND id IN (SELECT gmonk.object_id(h) FROM unnest(hanging) h EXCEPT SELECT id FROM d WHERE facet = '')
      AND id NOT IN (SELECT id FROM earlier)
    UNION ALL
    SELECT CASE WHEN gmonk.same(p, d.after) OR facet IN ('name', 'schema') AND id IN (SELECT id FROM new)
        THEN 'ready' ELSE 'drift' END,
           format('the %s of %s has changed since', coalesce(nullif(split_part(facet, ' (', 1), ''), 'definition'),
                  coalesce((p).label, label))
    FROM d FULL JOIN (SELECT * FROM present WHERE id IN (SELECT id FROM d)) n USING (id, facet)
    WHERE (d.id IS NOT NULL OR id IN (SELECT id FROM new)) AND id NOT IN (SELECT id FROM usurper WHERE twin)
      AND (NOT gmonk.same(p, d.before) OR gmonk.same(p, d.after));
END $$;

CREATE OR REPLACE FUNCTION gmonk.judge_schema_change(id bigint, pos bigint, assumed bigint[], undone int8multirange,
                                                     force boolean,
                                                     OUT status text, OUT reason text, OUT relations integer[])
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    c gmonk.schema_change := gmonk.standing_schema_change(id);
BEGIN
    relations := ARRAY(
        SELECT r.id FROM gmonk.copied_tables(c) r
        UNION SELECT (coalesce(p.before, p.after)).relation FROM gmonk.schema_part p
        WHERE p.change = c.id AND p.facet IN ('', 'type') AND (coalesce(p.before, p.after)).relation IS NOT NULL ORDER BY 1);
    IF c.id IS NULL THEN
        status := CASE WHEN EXISTS (SELECT FROM gmonk.schema_change x WHERE x.id = id) THEN 'noop' ELSE 'blocked' END;
        reason := CASE status WHEN 'blocked' THEN 'what its schema change saved has been pruned' END;
        RETURN;
    END IF;
    reason := coalesce(c.blocked,
        (SELECT x.blocked FROM gmonk.schema_change x WHERE x.id = c.undoes AND c.op LIKE '%truncate'),
        -- perhaps a restore, with other oids
        (SELECT 'the journal has a gap since then: ' || (e.detail ->> 'reason') FROM gmonk.event e
         WHERE e.kind = 'gap' AND e.relation IS NULL AND e.pos > pos LIMIT 1));
    IF reason IS NOT NULL THEN
        SELECT 'blocked', concat(reason, '. The statement: ' || nullif(c.shown, '')) INTO status, reason;
        RETURN;
    END IF;
    IF c.id <> id THEN
        pos := coalesce((SELECT e.pos FROM gmonk.event e WHERE e.kind = 'schema' AND e.relation IS NULL AND e.ref = c.id), pos);
    END IF;
    assumed := ARRAY(SELECT s.id FROM unnest(assumed) a, gmonk.standing_schema_change(a) s WHERE s.id IS NOT NULL);
    SELECT f.status, CASE WHEN f.status IN ('drift', 'blocked') THEN f.reason END INTO status, reason FROM (
        SELECT w.* FROM gmonk.schema_in_the_way(c, assumed) w
        UNION ALL SELECT w.* FROM gmonk.data_in_the_way(c, pos, coalesce(undone, '{}'), assumed) w WHERE w.reason IS NOT NULL
        UNION ALL SELECT 'ready', NULL WHERE c.op LIKE '%truncate'
            OR EXISTS (SELECT FROM gmonk.schema_part p
                       WHERE p.change = c.id AND p.facet = 'position' AND (p.after).id IS NOT NULL)
        UNION ALL VALUES ('noop', NULL)) f
    ORDER BY array_position('{blocked,drift,ready,noop}', f.status) LIMIT 1;
END $$;
