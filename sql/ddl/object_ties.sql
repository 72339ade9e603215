-- Which of a schema change's objects can be undone only together with which others.

-- Each object that the change made, removed or altered, with one of its parts. `whole` if it was made or removed.
CREATE OR REPLACE FUNCTION gmonk.changed_objects(change bigint)
RETURNS TABLE (id text, p gmonk.part, whole boolean, added boolean) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT DISTINCT ON (id) id, coalesce(before, after), facet = '' AND ((before).id IS NULL OR (after).id IS NULL),
           facet = '' AND (before).id IS NULL
    FROM gmonk.schema_part x WHERE x.change = changed_objects.change ORDER BY id, facet;
END;

-- If the object `first` stays as the change left it, so must `second`.
CREATE OR REPLACE FUNCTION gmonk.object_ties(change bigint) RETURNS TABLE (first text, second text) LANGUAGE plpgsql STABLE
@PIN_PATH@ SET standard_conforming_strings = on SET enable_nestloop = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    WITH object AS MATERIALIZED (SELECT * FROM gmonk.changed_objects(object_ties.change)),
    -- The columns that were changed by themselves, in a table that is still there.
    lone_column AS (SELECT id, (p).parent, (parse_ident(substr((p).label, length('column ') + 1)))[3] AS name FROM object
                    WHERE (p).kind = 'column' AND (p).parent NOT IN (SELECT id FROM object WHERE whole)),
    -- `inseparable` where neither is of use without the other.
    dependency (base, dependent, inseparable) AS (
        SELECT (p).parent, id, (p).kind IN ('column', 'enum label') FROM object WHERE whole
        UNION SELECT unnest((p).needs), id, false FROM object
        UNION SELECT substr(facet, 8), id, false FROM gmonk.schema_part x WHERE x.change = object_ties.change AND facet LIKE 'parent %'
        UNION SELECT (coalesce(before, after)).state, id, true FROM gmonk.schema_part x  -- OWNED BY
              WHERE x.change = object_ties.change AND facet = 'column'
        UNION SELECT col.id, seq.id, true FROM object seq JOIN object col
              ON (col.p).label = regexp_replace((seq.p).make, '^ALTER TABLE (.*) ALTER COLUMN (.*) ADD GENERATED .*', 'column \1.\2')
              WHERE (seq.p).kind = 'sequence'
        -- An index's needs leave its columns out, so any word of its definition that could be one counts.
        UNION SELECT col.id, o.id, false FROM lone_column col JOIN object o ON (o.p).parent = col.parent
              WHERE (o.p).kind IN ('index', 'constraint') AND quote_ident(col.name) IN (
                  SELECT m[1] FROM regexp_matches((o.p).make, '(?:"[^"]*")+|[a-z0-9_]+', 'g') m)
        UNION SELECT a.id, b.id, true FROM lone_column a JOIN lone_column b USING (name) WHERE a.parent <> b.parent),  -- inherited
    tie AS (SELECT base, dependent, inseparable, b.added AND d.added AS both_new, (b.p).kind = 'schema' AS in_schema
            FROM dependency JOIN object b ON b.id = base JOIN object d ON d.id = dependent
            WHERE b.whole OR (b.p).kind = 'column')
    -- What was in a schema can go to another of that name, or be dropped from one that stays.
    SELECT base, dependent FROM tie WHERE NOT in_schema
    UNION SELECT dependent, base FROM tie WHERE inseparable OR both_new;
END $$;

-- These objects, and all that must stay with them.
CREATE OR REPLACE FUNCTION gmonk.staying_with(change bigint, objects text[]) RETURNS text[] LANGUAGE sql STABLE
RETURN ARRAY(
    WITH RECURSIVE tie AS MATERIALIZED (SELECT * FROM gmonk.object_ties(change)),
    staying (id) AS (SELECT unnest(objects) UNION SELECT second FROM staying JOIN tie ON first = id)
    SELECT id FROM staying);

-- These objects, and those that have to be undone for them to be, short of other tables.
CREATE OR REPLACE FUNCTION gmonk.going_with(change bigint, objects text[]) RETURNS text[] LANGUAGE sql STABLE
RETURN ARRAY(
    WITH RECURSIVE object AS MATERIALIZED (SELECT * FROM gmonk.changed_objects(change)),
    other_table AS (SELECT id FROM object WHERE (p).kind = 'table' AND id <> ALL (objects)),
    tie AS MATERIALIZED (
        SELECT first, second FROM gmonk.object_ties(change) JOIN object ON id = first
        WHERE id NOT IN (SELECT id FROM other_table) AND ((p).parent IN (SELECT id FROM other_table)) IS NOT TRUE
        UNION ALL SELECT (before).state, id FROM gmonk.schema_part x  -- its schema
        WHERE x.change = going_with.change AND facet = 'schema' AND (after).id IS NULL),
    going (id) AS (SELECT unnest(objects) UNION SELECT first FROM going JOIN tie ON second = id)
    SELECT id FROM going);

-- The table that each object is or belongs to: for a sequence, that of the column which owns it.
CREATE OR REPLACE FUNCTION gmonk.object_tables(change bigint) RETURNS TABLE (id text, relation integer, column_id integer)
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN QUERY
    WITH object AS MATERIALIZED (SELECT * FROM gmonk.changed_objects(change))
    SELECT o.id, coalesce((o.p).relation, (parent.p).relation, (SELECT r.id FROM gmonk.relation r WHERE relid = coalesce(
               (SELECT refobjid FROM pg_depend WHERE (classid, objid) = (a.classid, a.objid) AND (o.p).kind = 'sequence'
                                                 AND deptype IN ('a', 'i') AND refclassid = classid),
               (gmonk.address_of((o.p).parent)).objid)::regclass)), (o.p).column_id
    FROM object o LEFT JOIN object parent ON parent.id = (o.p).parent, gmonk.address_of(o.id) a;
END $$;
