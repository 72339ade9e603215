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
-- `twin` is whether someone simply made the same thing again, and `blocker` is what has the name.
CREATE OR REPLACE FUNCTION gmonk.name_conflicts(change bigint, ignored text[])
RETURNS TABLE (id text, label text, twin boolean, blocker text) LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN QUERY
    WITH own AS MATERIALIZED (SELECT * FROM gmonk.schema_part x WHERE x.change = name_conflicts.change AND facet = ''),
         taken AS MATERIALIZED (SELECT own.before AS p, gmonk.object_with_name(before) AS holder FROM own WHERE (after).id IS NULL)
    SELECT (p).id, (p).label, (p).kind IN ('index', 'constraint', 'trigger', 'policy')
                              AND EXISTS (SELECT FROM unnest(gmonk.parts(ARRAY[holder])) h
                                          WHERE h.facet = '' AND h.make = (p).make AND gmonk.same_meaning(h.meaning, (p).meaning)),
           gmonk.object_id(holder)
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

-- Those of the `candidates` that an object is built on directly, or all of them if it is built on none.
CREATE OR REPLACE FUNCTION gmonk.bases_of(object gmonk.address, candidates gmonk.address[]) RETURNS text[] LANGUAGE sql STABLE
RETURN (SELECT coalesce(array_agg(id) FILTER (WHERE id = ANY (gmonk.needs(object)) OR EXISTS (
            SELECT FROM pg_depend WHERE (classid, objid) = ((object).classid, (object).objid)
              AND (refclassid, refobjid, refobjsubid) = (a.classid, a.objid, a.objsubid))), array_agg(id))
        FROM unnest(candidates) a, gmonk.object_id(a) id);

-- Each way in which the catalog is no longer as the change left it, with the object that it keeps and the one
-- that is in the way; and 'ready' if there is work.
CREATE OR REPLACE FUNCTION gmonk.schema_in_the_way(c gmonk.schema_change, assumed bigint[])
RETURNS TABLE (status text, reason text, object text, blocker text) LANGUAGE plpgsql @PIN_PATH@ SET jit = off AS $$
DECLARE
    added gmonk.address[] := ARRAY(SELECT gmonk.address_of(id) FROM gmonk.schema_part
                                   WHERE change = c.id AND facet = '' AND (before).id IS NULL AND gmonk.is_live(id));
    dependents gmonk.address[] := gmonk.dependents(added, detached => true);
    hanging gmonk.address[] := gmonk.with_members(ARRAY(
        SELECT a FROM unnest(dependents) a WHERE a.classid <> 'pg_attrdef'::regclass));
    passing text[] := ARRAY(SELECT id FROM gmonk.schema_part WHERE change = ANY (assumed) AND facet IN ('', 'name', 'schema'));
    left_behind text[] := ARRAY(SELECT id FROM gmonk.schema_part WHERE change = ANY (gmonk.standing_pieces(c)) AND facet = ''
                                  AND (after).id IS NULL AND (before).kind <> 'schema');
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
    SELECT 'blocked', format('%s exists again: drop or rename it first', label), id, n.blocker FROM name_conflict n WHERE NOT twin
    UNION ALL
    SELECT 'blocked', format('%s has since been dropped', label), id, NULL FROM d
    WHERE (before).id IS NOT NULL AND id NOT IN (SELECT id FROM old UNION SELECT id FROM present)
    UNION ALL
    SELECT 'blocked', format('what %s belonged to has since been dropped', (before).label), id, NULL FROM old
    WHERE (before).parent NOT IN (SELECT id FROM old UNION SELECT id FROM present) AND (before).parent <> ALL (passing)
      AND NOT gmonk.is_live((before).parent)
    UNION ALL
    SELECT 'blocked', format('%s has since been made anew by another statement', (after).label), id, NULL FROM new
    WHERE (after).kind IN ('index', 'constraint') AND id NOT IN (SELECT id FROM present)
        AND gmonk.object_with_name(after) IS NOT NULL AND gmonk.object_id(gmonk.object_with_name(after)) <> ALL (passing)
    UNION ALL
    SELECT 'blocked', format('the old name of %s is taken: drop or rename the new %s first', n.label, (was.before).label), id, holder
    FROM d n JOIN gmonk.under_former_names(c) was USING (id), gmonk.object_id(gmonk.object_with_name(was.before)) holder
    WHERE n.facet IN ('name', 'schema') AND holder <> ALL (passing) AND holder NOT IN (SELECT id FROM d)
    UNION ALL
    SELECT 'blocked', format('%s needs %s, which has since been dropped', (before).label, name), id, NULL
    FROM old, unnest((before).needs) need, gmonk.missing_name(need, c.names) name
    WHERE name IS NOT NULL AND need <> ALL (left_behind) AND need <> ALL (passing) AND need NOT IN (SELECT id FROM old)
    UNION ALL
    SELECT 'blocked', format('%s needs %s, which went with it and has not come back', (old.before).label, (x.before).label), old.id, NULL
    FROM old, unnest((before).needs) need JOIN gmonk.schema_part x ON x.id = need AND x.facet = '' AND x.change = ANY (gmonk.standing_pieces(c))
    WHERE need = ANY (left_behind) AND need <> ALL (passing)
    UNION ALL
    SELECT 'blocked', format('%s needs %s, which has since been dropped', label, name), id, NULL
    FROM (SELECT * FROM d WHERE (before).meaning ? 'routines' OFFSET 0) d,
         gmonk.missing_routine((before).meaning, passing || ARRAY(SELECT id FROM old)) name
    WHERE name IS NOT NULL AND NOT EXISTS (  -- an extension brings its own
        SELECT FROM gmonk.schema_part x WHERE x.change = ANY (c.id || assumed) AND (x.before).kind = 'extension')
    UNION ALL
    SELECT 'blocked', format('the security label of %s cannot come back: %s', label, why), NULL, NULL
    FROM (SELECT min(label), (parse_ident(substring((before).make FROM '^SECURITY LABEL FOR ((?:"[^"]*")+|[^ "]+)')))[1]
          FROM d WHERE facet LIKE 'security label %' AND (before).id IS NOT NULL GROUP BY 2) l (label, provider),
         gmonk.why_unlabelled(provider) why WHERE why IS NOT NULL
    UNION ALL
    SELECT 'blocked', format('%s depends on what would be dropped, and this action did not make it', (p).label), kept, id
    FROM present, unnest(gmonk.bases_of(gmonk.address_of(id), added)) kept
    WHERE facet = '' AND id IN (SELECT id FROM foreign_part) AND id NOT IN (SELECT id FROM earlier)
      AND ((p).parent IN (SELECT id FROM foreign_part UNION SELECT id FROM earlier WHERE facet LIKE 'parent %')) IS NOT TRUE
    UNION ALL
    SELECT 'blocked', format('the default of %s depends on what would be dropped', (gmonk.identify(a)).identity), kept, NULL
    FROM unnest(dependents) x JOIN pg_attrdef f ON (f.tableoid, f.oid) = (x.classid, x.objid),
         gmonk.at('pg_class', adrelid, adnum) a, unnest(gmonk.bases_of(x, added)) kept
    WHERE gmonk.object_id(a) NOT IN (SELECT id FROM d UNION SELECT id FROM earlier UNION SELECT id FROM foreign_part)
    UNION ALL
    SELECT CASE WHEN gmonk.same(p, d.after) OR facet IN ('name', 'schema') AND id IN (SELECT id FROM new)
        THEN 'ready' ELSE 'drift' END,
           format('the %s of %s has changed since', coalesce(nullif(split_part(facet, ' (', 1), ''), 'definition'),
                  coalesce((p).label, label)), id, NULL
    FROM d FULL JOIN (SELECT * FROM present WHERE id IN (SELECT id FROM d)) n USING (id, facet)
    WHERE (d.id IS NOT NULL OR id IN (SELECT id FROM new)) AND id NOT IN (SELECT id FROM name_conflict WHERE twin)
      AND (NOT gmonk.same(p, d.before) OR gmonk.same(p, d.after));
END $$;

-- All that is in the way, the worst first, and last a 'ready' if there is anything to undo.
-- The arguments are those of gmonk.schema_change_status.
CREATE OR REPLACE FUNCTION gmonk.schema_conflicts(c gmonk.schema_change, since bigint, undone int8multirange, assumed bigint[],
                                                  preview boolean, cleared bigint)
RETURNS gmonk.schema_conflict[] LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    RETURN ARRAY(
        SELECT ROW(status, nullif(reason, CASE status WHEN 'ready' THEN reason END), level, object, relation, blocker)::gmonk.schema_conflict
        FROM (SELECT *, row_number() OVER () AS n FROM (
            SELECT status, reason, CASE WHEN object IS NOT NULL THEN 'object' END, object, NULL::integer, blocker
            FROM gmonk.schema_in_the_way(c, assumed)
            UNION ALL SELECT 'blocked', reason, NULL, NULL, NULL, NULL FROM gmonk.why_keys_unlockable(c) reason
            UNION ALL SELECT *, NULL FROM gmonk.data_in_the_way(c, since, undone, assumed, cleared) WHERE reason IS NOT NULL
            UNION ALL SELECT 'blocked', reason, level, object, NULL, NULL FROM gmonk.precheck_constraints(c, since, undone, assumed)
                      WHERE preview
            UNION ALL SELECT 'blocked', reason, level, object, NULL, NULL FROM gmonk.why_references_break(c, since, undone, assumed, preview)
            UNION ALL SELECT 'blocked', reason, 'constraint', object, NULL, NULL FROM gmonk.why_unvalidated_fails(c, since, undone)
            UNION ALL (SELECT 'blocked', format('a row of %s cannot come back: %s', gmonk.table_name(relation), why), 'row', NULL, NULL, NULL
                       FROM gmonk.handovers(c, since, undone, assumed, preview) LIMIT 1)
            UNION ALL SELECT 'repeated', reason, 'object', object, NULL, NULL FROM gmonk.why_repeated(c, since)
            UNION ALL SELECT 'read', reason, 'object', object, NULL, NULL FROM gmonk.why_relied_on(c, since, undone, assumed)
            UNION ALL SELECT 'ready', NULL, NULL, NULL, NULL, NULL WHERE CASE
                WHEN c.op LIKE '%truncate' THEN NOT gmonk.is_refilled(c, since, undone)
                ELSE gmonk.is_split(c.id) OR gmonk.added_labels(c) IS NOT NULL
                     OR EXISTS (SELECT FROM gmonk.schema_part p WHERE p.change = c.id AND p.facet = 'position' AND (p.after).id IS NOT NULL) END
        ) f (status, reason, level, object, relation, blocker)) numbered
        -- What a run made is named last, since it may go by itself.
        ORDER BY array_position('{blocked,drift,repeated,read,ready}', status), gmonk.maker_of(blocker) IS NOT NULL, n);
END $$;
