-- Whether a schema change can be undone now, and if not, what is in the way.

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

-- Whatever else has taken the name of an object that the change removed, leaving out the `ignored` ids.
-- `twin` is whether someone simply made the same thing again.
CREATE OR REPLACE FUNCTION gmonk.name_conflicts(change bigint, ignored text[]) RETURNS TABLE (id text, label text, twin boolean)
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN QUERY
    WITH own AS MATERIALIZED (SELECT * FROM gmonk.schema_part x WHERE x.change = name_conflicts.change AND facet = ''),
         taken AS MATERIALIZED (SELECT own.before AS p, gmonk.object_with_name(before) AS holder FROM own WHERE (after).id IS NULL)
    SELECT (p).id, (p).label, (p).kind IN ('index', 'constraint', 'trigger', 'policy')
                              AND EXISTS (SELECT FROM unnest(gmonk.parts(ARRAY[holder])) h
                                          WHERE h.facet = '' AND h.make = (p).make AND gmonk.same_meaning(h.meaning, (p).meaning))
    FROM taken WHERE holder IS NOT NULL AND gmonk.object_id(holder) <> ALL (ignored)
        AND gmonk.object_id(holder) NOT IN (SELECT own.id FROM own)
      AND NOT EXISTS (SELECT FROM pg_constraint WHERE oid = (holder).objid AND contype = 'f' AND conparentid <> 0)
      AND ((p).parent IS NULL OR (p).kind = 'index' OR (p).parent = gmonk.object_id((gmonk.identify(holder)).parent));
END $$;

-- The tables, columns and schemas that the change renamed or moved, as they would be found by their old names.
CREATE OR REPLACE FUNCTION gmonk.under_former_names(c gmonk.schema_change) RETURNS TABLE (id text, before gmonk.part)
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    o record;
BEGIN
    FOR id IN SELECT DISTINCT p.id FROM gmonk.schema_part p
              WHERE change = c.id AND facet IN ('name', 'schema') AND (p.before).id = (p.after).id LOOP
        o := gmonk.identify(gmonk.address_of(id));
        before.kind := o.kind;
        CONTINUE WHEN o.kind IS NULL OR o.kind NOT IN ('table', 'view', 'index', 'sequence', 'column', 'schema', 'type');
        before.args := '{}';
        before.names := CASE o.kind
            WHEN 'schema' THEN '{}' WHEN 'column' THEN ARRAY[(gmonk.identify(gmonk.at('pg_namespace', o.home))).name,
                                                             (gmonk.identify(o.parent)).name]
            ELSE ARRAY[(gmonk.identify(coalesce(gmonk.address_of(c.names -> id ->> 1), gmonk.at('pg_namespace', o.home)))).name]
            END || (c.names -> id ->> 0);
        before.label := o.kind || ' ' || (SELECT string_agg(quote_ident(name), '.') FROM unnest(before.names) name);
        IF o.kind = 'type' THEN
            before.names := ARRAY[substr(before.label, 6)];
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

-- The name of a table, column, type or schema that is gone, unless another has taken it. `names` is from gmonk.names_around.
CREATE OR REPLACE FUNCTION gmonk.missing_name(object text, names jsonb) RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    a gmonk.address := object::gmonk.address;
    whole text := gmonk.at(a.classid, a.objid);
    name text := concat(quote_ident(names -> (names -> whole ->> 1) ->> 0) || '.', quote_ident(names -> whole ->> 0));
BEGIN
    RETURN CASE WHEN name = '' OR gmonk.is_live(object) THEN NULL
                WHEN a.objsubid > 0 AND gmonk.is_live(whole) THEN CASE WHEN NOT EXISTS (
                    SELECT FROM pg_attribute WHERE attrelid = (gmonk.address_of(whole)).objid AND attname = names -> object ->> 0)
                    THEN name || '.' || quote_ident(names -> object ->> 0) END
                WHEN CASE a.classid::regclass::text WHEN 'pg_class' THEN to_regclass(name) IS NULL
                                                    WHEN 'pg_namespace' THEN to_regnamespace(name) IS NULL
                                                    ELSE a.classid = 'pg_type'::regclass END THEN name END;
END $$;

-- Each way in which the catalog is no longer as the change left it, as (status, reason); and 'ready' if there is work.
CREATE OR REPLACE FUNCTION gmonk.schema_in_the_way(c gmonk.schema_change, assumed bigint[])
RETURNS TABLE (status text, reason text) LANGUAGE plpgsql @PIN_PATH@ SET jit = off AS $$
DECLARE
    added gmonk.address[] := ARRAY(SELECT gmonk.address_of(id) FROM gmonk.schema_part
                                   WHERE change = c.id AND facet = '' AND (before).id IS NULL AND gmonk.is_live(id));
    dependents gmonk.address[] := gmonk.dependents(added, detached => true);
    hanging gmonk.address[] := gmonk.with_members(ARRAY(
        SELECT a FROM unnest(dependents) a WHERE a.classid <> 'pg_attrdef'::regclass));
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
    foreign_part AS (SELECT gmonk.object_id(h) AS id FROM unnest(hanging) h EXCEPT SELECT id FROM d WHERE facet = ''),
    name_conflict AS (SELECT * FROM gmonk.name_conflicts(c.id, passing))
    SELECT 'blocked', format('%s exists again: drop or rename it first', label) FROM name_conflict WHERE NOT twin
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
        AND gmonk.object_with_name(after) IS NOT NULL AND gmonk.object_id(gmonk.object_with_name(after)) <> ALL (passing)
    UNION ALL
    SELECT 'blocked', format('the old name of %s is taken: drop or rename the new %s first', n.label, (was.before).label)
    FROM d n JOIN gmonk.under_former_names(c) was USING (id), gmonk.object_id(gmonk.object_with_name(was.before)) holder
    WHERE n.facet IN ('name', 'schema') AND holder <> ALL (passing) AND holder NOT IN (SELECT id FROM d)
    UNION ALL
    SELECT 'blocked', format('%s needs %s, which has since been dropped', (before).label, name)
    FROM old, unnest((before).needs) need, gmonk.missing_name(need, c.names) name
    WHERE name IS NOT NULL AND need <> ALL (passing) AND need NOT IN (SELECT id FROM old)
    UNION ALL
    SELECT 'blocked', format('%s needs %s, which has since been dropped', label, name)
    FROM (SELECT * FROM d WHERE (before).meaning ? 'routines' OFFSET 0) d,
         gmonk.missing_routine((before).meaning, passing || ARRAY(SELECT id FROM old)) name
    WHERE name IS NOT NULL AND NOT EXISTS (  -- an extension brings its own
        SELECT FROM gmonk.schema_part x WHERE x.change = ANY (c.id || assumed) AND (x.before).kind = 'extension')
    UNION ALL
    SELECT 'blocked', format('the security label of %s cannot come back: %s', label, why)
    FROM (SELECT min(label), (parse_ident(substring((before).make FROM '^SECURITY LABEL FOR ((?:"[^"]*")+|[^ "]+)')))[1]
          FROM d WHERE facet LIKE 'security label %' AND (before).id IS NOT NULL GROUP BY 2) l (label, provider),
         gmonk.why_unlabelled(provider) why WHERE why IS NOT NULL
    UNION ALL
    SELECT 'blocked', format('%s depends on what would be dropped, and this action did not make it', (p).label) FROM present
    WHERE facet = '' AND id IN (SELECT id FROM foreign_part) AND id NOT IN (SELECT id FROM earlier)
      AND ((p).parent IN (SELECT id FROM foreign_part UNION SELECT id FROM earlier WHERE facet LIKE 'parent %')) IS NOT TRUE
    UNION ALL
    SELECT 'blocked', format('the default of %s depends on what would be dropped', (gmonk.identify(a)).identity)
    FROM unnest(dependents) x JOIN pg_attrdef f ON (f.tableoid, f.oid) = (x.classid, x.objid),
         gmonk.at('pg_class', adrelid, adnum) a
    WHERE gmonk.object_id(a) NOT IN (SELECT id FROM d UNION SELECT id FROM earlier UNION SELECT id FROM foreign_part)
    UNION ALL
    SELECT CASE WHEN gmonk.same(p, d.after) OR facet IN ('name', 'schema') AND id IN (SELECT id FROM new)
        THEN 'ready' ELSE 'drift' END,
           format('the %s of %s has changed since', coalesce(nullif(split_part(facet, ' (', 1), ''), 'definition'),
                  coalesce((p).label, label))
    FROM d FULL JOIN (SELECT * FROM present WHERE id IN (SELECT id FROM d)) n USING (id, facet)
    WHERE (d.id IS NOT NULL OR id IN (SELECT id FROM new)) AND id NOT IN (SELECT id FROM name_conflict WHERE twin)
      AND (NOT gmonk.same(p, d.before) OR gmonk.same(p, d.after));
END $$;

-- `undone` is what the reversal takes back. A `preview` has written none of it, and has only `assumed` the newer schema
-- changes undone. `relations` are the tables whose rows or constraints the undo would change.
-- The statuses 'repeated' and 'read' are drift that --by-value passes.
-- `cleared` is the journal's position when the change was last found ready with the same `undone`, or null.
CREATE OR REPLACE FUNCTION gmonk.schema_change_status(id bigint, pos bigint, assumed bigint[], undone int8multirange,
                                                     preview boolean, cleared bigint,
                                                     OUT status text, OUT reason text, OUT relations integer[])
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
#variable_conflict use_variable
DECLARE
    c gmonk.schema_change := gmonk.standing_schema_change(id);
BEGIN
    relations := ARRAY(
        SELECT r.id FROM gmonk.copied_tables(c) r
        UNION SELECT coalesce((x).relation, ((x).rule ->> 'relation')::integer)
        FROM gmonk.schema_part p, LATERAL (VALUES (p.before), (p.after)) v (x)
        WHERE p.change = c.id AND p.facet ~ '^(|type|not null|parent .*)$'
        UNION SELECT r.id FROM gmonk.schema_part p,  -- the bounds of a default partition follow those of the others
            unnest(gmonk.descendants(ARRAY[(gmonk.address_of(substring(p.facet FROM '^parent (.*)'))).objid])) t
        JOIN gmonk.relation r ON r.relid = t::regclass WHERE p.change = c.id AND p.facet LIKE 'parent %'
        EXCEPT SELECT NULL ORDER BY 1);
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
        UNION ALL SELECT w.* FROM gmonk.data_in_the_way(c, pos, undone, assumed, cleared) w WHERE w.reason IS NOT NULL
        UNION ALL SELECT 'blocked', w FROM nullif(CASE WHEN preview THEN gmonk.precheck_constraints(c, pos, undone, assumed) END, '') w
        WHERE w IS NOT NULL
        UNION ALL SELECT 'blocked', w FROM unnest(ARRAY[gmonk.why_references_break(c, pos, undone, assumed, preview),
                                                        gmonk.why_unvalidated_fails(c, pos, undone)]) w WHERE w IS NOT NULL
        UNION ALL SELECT 'ready', NULL WHERE c.op LIKE '%truncate' AND NOT gmonk.is_refilled(c, pos, undone)
            OR c.op NOT LIKE '%truncate' AND EXISTS (SELECT FROM gmonk.schema_part p
                       WHERE p.change = c.id AND p.facet = 'position' AND (p.after).id IS NOT NULL)
        UNION ALL VALUES ('noop', NULL)) f
    ORDER BY array_position('{blocked,drift,ready,noop}', f.status) LIMIT 1;
    IF status = 'ready' THEN
        SELECT f.status, f.reason INTO status, reason FROM (VALUES
            ('repeated', gmonk.why_repeated(c, pos)), ('read', gmonk.why_relied_on(c, pos, undone, assumed)), ('ready', NULL)
        ) f (status, reason) WHERE f.reason IS NOT NULL OR f.status = 'ready' LIMIT 1;
    END IF;
END $$;
