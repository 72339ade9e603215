-- Recording DDL as a schema change: what it changed, and copies of what it destroyed. See also untagged.sql.

CREATE OR REPLACE FUNCTION gmonk.op_of(tag text) RETURNS text LANGUAGE sql IMMUTABLE RETURN replace(lower(tag), ' ', '-');

-- Whether the tag is also that of a CREATE OR REPLACE.
CREATE OR REPLACE FUNCTION gmonk.may_replace(tag text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN tag IN ('CREATE VIEW', 'CREATE FUNCTION', 'CREATE PROCEDURE', 'CREATE AGGREGATE', 'CREATE TRIGGER', 'CREATE RULE');

CREATE OR REPLACE FUNCTION gmonk.drops_own_part(d gmonk.ddl) RETURNS boolean LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN d.tag LIKE 'DROP %' AND EXISTS (SELECT FROM unnest(d.targets) a, gmonk.identify(a) o WHERE gmonk.is_own_schema(o.home))
        OR d.words ~ '^drop publication .*\mgmonk_';
END $$;

-- The tables and columns that a DROP would take.
CREATE OR REPLACE FUNCTION gmonk.losses(d gmonk.ddl) RETURNS gmonk.address[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN ARRAY(
        SELECT gmonk.at('pg_class', relid, attnum) FROM unnest(d.altered) WHERE NOT safe
        UNION
        SELECT a FROM unnest(CASE WHEN d.tag = 'DROP TABLE' OR d.tag LIKE 'DROP %' AND d.words ~ ' cascade$'
                                   AND d.tag NOT IN ('DROP TRIGGER', 'DROP POLICY', 'DROP RULE')
                                       THEN gmonk.dependents(d.targets) END) a
        WHERE a.classid = 'pg_class'::regclass AND gmonk.is_user_table(a.objid));
END $$;

-- What the statement may change. Kept narrow, since others' DDL on a bystander meanwhile would pass for the run's.
CREATE OR REPLACE FUNCTION gmonk.scope(d gmonk.ddl) RETURNS gmonk.address[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN CASE
        WHEN d.tag ~ '^(DROP|ALTER) (TRIGGER|POLICY|RULE)' THEN gmonk.with_owned_objects(d.targets)
        WHEN d.tag LIKE 'DROP %' THEN gmonk.dependents(d.targets)
        WHEN d.tag = 'ALTER TABLE' AND (d.altered <> '{}' OR d.words ~ ' drop ')
        THEN gmonk.dependents(d.targets) || gmonk.with_owned_objects(d.targets)
        WHEN d.words ~ '^(grant|revoke) .* on all \S+ in schema ' THEN ARRAY(
            SELECT gmonk.at(p.classid, p.objid) FROM unnest(d.targets) t
            JOIN pg_depend p ON (refclassid, refobjid) = (t.classid, t.objid))
        WHEN d.tag = 'ALTER DEFAULT PRIVILEGES' THEN ARRAY(
            SELECT gmonk.at(tableoid, oid) FROM pg_default_acl WHERE (defaclnamespace <> 0) = (d.words LIKE '% in schema %'))
        WHEN d.tag = 'CREATE INDEX' THEN ARRAY(  -- it may adopt those of partitions
            SELECT gmonk.at('pg_class', indexrelid) FROM pg_index
            WHERE indrelid = ANY (gmonk.descendants(gmonk.relations_among(d.targets))) AND indrelid <> (d.targets[1]).objid)
        WHEN d.tag LIKE 'CREATE %' AND d.words NOT LIKE 'create or replace %' THEN '{}'
        ELSE gmonk.with_owned_objects(d.targets) END;
END $$;

-- The tables to lock before these losses are copied, parents first. Dropping a partition locks its parent too.
CREATE OR REPLACE FUNCTION gmonk.tables_losing(losses gmonk.address[]) RETURNS oid[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    tables oid[] := gmonk.relations_among(losses);
BEGIN
    RETURN ARRAY(SELECT t FROM unnest(tables || ARRAY(SELECT inhparent FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
                                                      WHERE inhrelid = ANY (tables) AND relispartition)) t
                 WHERE gmonk.is_user_table(t) GROUP BY t ORDER BY cardinality(gmonk.ancestors(t)), t);
END $$;

-- Describing takes weak locks, on a view and on the tables that a definition mentions. An untagged statement must not keep
-- them: they would hold up others' DDL, and two sessions that replace one view would deadlock. A rollback frees them.
CREATE OR REPLACE FUNCTION gmonk.parts_for(d gmonk.ddl, objects gmonk.address[]) RETURNS gmonk.part[] LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    parts gmonk.part[];
BEGIN
    parts := gmonk.parts(objects);
    IF d.untagged THEN
        RAISE SQLSTATE 'GMK00';
    END IF;
    RETURN parts;
EXCEPTION WHEN SQLSTATE 'GMK00' THEN
    RETURN parts;
END $$;

CREATE OR REPLACE FUNCTION gmonk.describe_scope(d gmonk.ddl, scope gmonk.address[]) RETURNS gmonk.ddl LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    d.scope := scope;
    d.before := gmonk.parts_for(d, scope);
    d.names := CASE WHEN scope <> '{}' THEN gmonk.names_around(scope) END;
    RETURN d;
END $$;

-- The caller has locked the tables.
CREATE OR REPLACE FUNCTION gmonk.save_losses(d gmonk.ddl, losses gmonk.address[]) RETURNS gmonk.ddl LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    IF losses = '{}' THEN
        RETURN d;
    ELSIF d.untagged AND gmonk.is_serializable() THEN  -- even an empty copy would take predicate locks on gmonk.saved_copy
        d.unsaved := 'under SERIALIZABLE a copy could miss rows, or make the transaction fail; use READ COMMITTED';
        RETURN d;
    END IF;
    -- Neither a generated column nor an excluded table is copied.
    SELECT reason, bytes INTO d.unsaved, d.bytes FROM gmonk.why_unsaved(ARRAY(
        SELECT DISTINCT l.objid FROM unnest(losses) l LEFT JOIN gmonk.relation_by_oid(l.objid) r ON true
        WHERE r.excluded IS NOT TRUE AND NOT EXISTS (
            SELECT FROM pg_attribute WHERE attrelid = l.objid AND attnum = l.objsubid AND attgenerated <> '')), coalesce(d.bytes, 0));
    IF d.untagged AND d.unsaved IS NULL THEN  -- no bytes need be spent on copies that could not be used
        d.bytes := gmonk.with_compressed(d.bytes, losses);
        d.unsaved := gmonk.why_over_limit(d.bytes, NULL);
    END IF;
    IF d.unsaved IS NULL THEN
        d.change := nextval('gmonk.schema_change_id_seq');
        d.withheld := gmonk.save(d.change, losses);
        IF d.withheld IS NOT NULL AND d.bytes > 0 THEN  -- only excluded tables may go unsaved, and only alone
            d.unsaved := d.withheld;
        ELSE
            d.saved := losses;
        END IF;
    END IF;
    RETURN d;
END $$;

CREATE OR REPLACE FUNCTION gmonk.begin_schema_change(d gmonk.ddl) RETURNS gmonk.ddl LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    losses gmonk.address[] := gmonk.losses(d);
BEGIN
    IF d.tag = 'ALTER TABLE' AND d.words !~ ' (attach|detach) partition ' THEN
        -- the least that any ALTER TABLE takes
        PERFORM gmonk.lock_tables(gmonk.relations_among(d.targets), 'SHARE UPDATE EXCLUSIVE');
    END IF;
    PERFORM gmonk.lock_tables(gmonk.tables_losing(losses), 'ACCESS EXCLUSIVE');
    d.estimates := gmonk.estimates_of(losses);
    RETURN gmonk.save_losses(gmonk.describe_scope(d, gmonk.with_members(gmonk.scope(d))), losses);
END $$;

CREATE OR REPLACE FUNCTION gmonk.why_unsupported(tag text, words text) RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN CASE WHEN tag !~ ('^(GRANT|REVOKE|COMMENT|' || gmonk.any_kind('tags') || ')$')
                  OR words ~ '^alter index .* attach partition |^alter type \S+ set \('
                THEN format('gmonk cannot undo this %s', tag) END;
END $$;

-- Why the description taken beforehand cannot be trusted to show all that the statement did.
CREATE OR REPLACE FUNCTION gmonk.why_unknown(d gmonk.ddl, touched gmonk.address[]) RETURNS text LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
DECLARE
    replaces boolean := gmonk.may_replace(d.tag);
    -- The server reports the parent for ATTACH and DETACH, and does not say whether CREATE replaced something.
    by_name boolean := replaces OR d.words ~ '^alter table .* (attach|detach) partition ' AND d.targets <> '{}';
BEGIN
    RETURN coalesce(gmonk.why_unsupported(d.tag, d.words), CASE
        WHEN d.tag ~ '^(CREATE|SELECT)' AND NOT replaces THEN NULL
        WHEN d.scope IS NULL OR d.tag IN ('GRANT', 'REVOKE') AND d.targets = '{}'
          OR by_name AND (gmonk.identify(touched[1])).name <> ALL (ARRAY(
                 SELECT (gmonk.name_parts(word))[1]::text FROM unnest((string_to_array(d.words, ' '))[:8]) word))
          OR NOT by_name AND EXISTS (
                 SELECT * FROM unnest(CASE WHEN d.tag LIKE 'DROP %' THEN d.dropped ELSE touched[cardinality(touched):] END)
                 WHERE classid IS NOT NULL AND (classid, objid) NOT IN (SELECT classid, objid
                                                                        FROM unnest(d.scope || gmonk.with_owned_objects(d.targets))))
        THEN coalesce(d.unsaved, 'gmonk could not tell from its text which objects it names') END);
END $$;

-- Those that are neither temporary nor gmonk's. The server gives no address for what a GRANT touched.
CREATE OR REPLACE FUNCTION gmonk.users_objects(touched gmonk.address[]) RETURNS gmonk.address[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN ARRAY(SELECT t FROM unnest(touched) t WHERE t.classid IS NULL OR NOT EXISTS (
        SELECT FROM gmonk.catalog_entry(t) o, coalesce(o.home, (SELECT relnamespace FROM pg_class WHERE oid = o.rel),
                                                       (SELECT typnamespace FROM pg_type WHERE oid = o.type)) namespace
        WHERE namespace = pg_my_temp_schema() OR gmonk.is_own_schema(namespace)));
END $$;

CREATE OR REPLACE FUNCTION gmonk.record_schema_change(c gmonk.schema_change, differences gmonk.difference[], statement text) RETURNS void
LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    INSERT INTO gmonk.schema_change VALUES (
        c.id, c.op, coalesce(c.shown, gmonk.shown_statement(statement), ''), c.blocked,
        CASE WHEN EXISTS (SELECT FROM unnest(differences) WHERE (before).id IS NOT NULL)
            THEN coalesce(c.names, '{}') ELSE '{}' END,
        coalesce(c.root, c.id), c.undoes, c.owner, coalesce(c.negated, false));
    INSERT INTO gmonk.schema_part SELECT c.id, * FROM unnest(differences);
    PERFORM gmonk.attribute();
    PERFORM gmonk.post('schema', NULL, c.id, jsonb_build_object('op', c.op, 'statement', statement));
END $$;

-- A sequence moves all the time, so only RESTART changes its position. Giving an object back to its former
-- owner is safe only while it is as it was, and rewritten columns and their defaults must be, so those parts are kept
-- though equal.
CREATE OR REPLACE FUNCTION gmonk.changed_parts(before gmonk.part[], after gmonk.part[], restarts boolean,
                                               rewritten gmonk.address[])
RETURNS gmonk.difference[] LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    found gmonk.difference[] := ARRAY(
        SELECT x FROM unnest(gmonk.differences(before, after)) x
        WHERE x.facet <> 'position' OR restarts OR (x.after).id IS NULL);
BEGIN
    RETURN found || ARRAY(
        SELECT ROW(id, facet, b, a)::gmonk.difference FROM unnest(before) b JOIN unnest(after) a USING (id, facet)
        JOIN (SELECT id, '' AS facet FROM unnest(found) x WHERE x.facet = 'owner' AND NOT gmonk.is_remade((x.after).kind)
              UNION SELECT id, 'default' FROM unnest(found) x WHERE x.facet = 'type'
              UNION SELECT gmonk.object_id(c), 'type' FROM unnest(rewritten) c
              EXCEPT SELECT id, facet FROM unnest(found)) kept USING (id, facet));
END $$;

-- The change's id, or null if the statement changed nothing. Refuses a run's that has destroyed what was not saved.
CREATE OR REPLACE FUNCTION gmonk.finish_schema_change(d gmonk.ddl, touched gmonk.address[]) RETURNS bigint LANGUAGE plpgsql
@PIN_PATH@ AS $$
DECLARE
    rewritten gmonk.address[] := gmonk.rewritten_columns(d);
    destroyed gmonk.address[] := rewritten || ARRAY(
        SELECT l FROM unnest(d.lost) l LEFT JOIN pg_class k ON k.oid = l.objid
        WHERE l.objsubid = 0 OR k.relkind IN ('r', 'p') OR k.relkind = 'c' AND gmonk.columns_holding(ARRAY[l]) <> '{}');
    missed gmonk.address[] := ARRAY(
        SELECT x FROM (SELECT unnest(destroyed) EXCEPT SELECT unnest(d.saved)) m (x)
        WHERE CASE WHEN (x).objsubid > 0 AND gmonk.is_user_table((x).objid) THEN gmonk.has_rows((x).objid) ELSE true END
          AND gmonk.object_id(x) NOT IN (SELECT id FROM unnest(d.before) WHERE facet = 'generation'));
    differences gmonk.difference[];
    c gmonk.schema_change;
BEGIN
    touched := gmonk.users_objects(touched);
    IF touched = '{}' AND d.dropped IS NULL AND d.lost IS NULL THEN
        RETURN NULL;
    END IF;
    c.blocked := gmonk.why_unknown(d, touched);
    IF c.blocked IS NULL THEN
        differences := gmonk.changed_parts(d.before, gmonk.parts_for(d, d.scope || CASE
            WHEN d.narrow THEN NULL
            WHEN d.tag = 'ALTER DEFAULT PRIVILEGES' THEN gmonk.scope(d)
            WHEN d.tag LIKE 'ALTER %' THEN gmonk.with_owned_objects(d.targets)
            WHEN d.tag ~ '^(CREATE|SELECT)' THEN gmonk.dependents(
                ARRAY(SELECT unnest(touched) EXCEPT SELECT unnest(d.scope)), detached => true) END), d.words ~ ' restart\M',
                    rewritten);
        c.blocked := gmonk.why_irreversible(differences);
    END IF;
    IF missed <> '{}' THEN
        c.blocked := coalesce(d.unsaved, c.blocked, (
            SELECT format('it removes an attribute from the stored values of %s', k.reltype::regtype)
            FROM unnest(missed) m JOIN pg_class k ON k.oid = m.objid WHERE k.relkind = 'c' LIMIT 1),
            'gmonk could not tell from its text what to save');
    END IF;
    IF c.blocked IS NOT NULL AND NOT d.untagged AND (missed <> '{}'
                                                     OR EXISTS (SELECT FROM gmonk.saved_copy WHERE change = d.change AND rows > 0)) THEN
        PERFORM gmonk.refuse_unsaved(d.tag, c.blocked);
    END IF;
    PERFORM gmonk.drop_needless_copies(d.change, destroyed) WHERE d.change IS NOT NULL;
    c.blocked := coalesce(c.blocked, CASE WHEN destroyed <> '{}' THEN d.withheld END);
    IF differences = '{}' AND c.blocked IS NULL THEN
        PERFORM gmonk.post_assignments(d, touched) WHERE NOT d.untagged;  -- gmonk.follow_ddl posts those of the others
        RETURN NULL;
    END IF;
    c.names := CASE WHEN EXISTS (SELECT FROM unnest(differences) WHERE (before).id IS NOT NULL) THEN d.names END;
    IF d.untagged THEN
        c.id := gmonk.record_untagged_change(c, d, touched);
        INSERT INTO gmonk.schema_part SELECT c.id, * FROM unnest(differences);
    ELSE
        c.id := coalesce(d.change, nextval('gmonk.schema_change_id_seq'));
        c.op := gmonk.op_of(d.tag);
        PERFORM gmonk.record_schema_change(c, differences, coalesce(d.statement, current_query()));
    END IF;
    RETURN c.id;
END $$;

-- Of a table that turned out to lose nothing, as when a type change kept every value.
CREATE OR REPLACE FUNCTION gmonk.drop_needless_copies(change bigint, destroyed gmonk.address[]) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.drop_copies(ARRAY(
        SELECT c.id FROM gmonk.saved_copy c, gmonk.relation_by_id(c.relation) r
        WHERE c.change = drop_needless_copies.change AND r.relid IS NOT NULL
            AND r.relid <> ALL (gmonk.relations_among(destroyed))));
END $$;
