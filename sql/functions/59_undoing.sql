-- Undoing a schema change: take away what it added, then make whatever the catalog lacks of how it was before.

-- The object that now has the part's name takes over its id, and for a table or column the journal's id too.
CREATE OR REPLACE FUNCTION gmonk.rebind(p gmonk.part, a gmonk.address) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM gmonk.reborn WHERE id = p.id OR address = a::text;
    INSERT INTO gmonk.reborn VALUES (p.id, a::text);
    IF p.kind = 'table' THEN
        UPDATE gmonk.relation SET relid = a.objid, generation = generation + 1, own_identity = NULL, rebound = '{}' WHERE id = p.relation;
    ELSIF p.relation IS NOT NULL THEN
        UPDATE gmonk.relation SET rebound = rebound || jsonb_build_object(a.objsubid, p.column_id) WHERE id = p.relation;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION gmonk.run_part(p gmonk.part, statement text) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF statement IS NULL THEN
        RAISE '% did not come back with what it belongs to', p.label USING ERRCODE = 'undefined_object';
    ELSIF p.as_owner THEN
        PERFORM gmonk.run_as(p.owner, statement);
    ELSE
        EXECUTE statement;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION gmonk.make_part(p gmonk.part) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    a gmonk.address;
BEGIN
    IF gmonk.is_live(p.id) AND (p.facet <> '' OR NOT gmonk.is_remade(p.kind)) THEN
        PERFORM gmonk.run_part(p, p.make);
        RETURN;
    ELSIF p.facet <> '' THEN
        RAISE 'it has not come back' USING ERRCODE = 'undefined_object';
    END IF;
    a := gmonk.namesake(p);  -- a column comes with its table, a child's constraint with its parent's
    IF a IS NULL THEN
        PERFORM gmonk.run_part(p, p.make);
        a := gmonk.namesake(p);
        IF p.parent IS NULL AND p.kind NOT IN ('extension', 'default acl') THEN  -- before anything can call it with gmonk's rights
            EXECUTE (SELECT CASE WHEN owner <> p.owner THEN format('ALTER %s %s OWNER TO %s', keyword, identity, p.owner::regrole) ELSE '' END
                     FROM gmonk.identify(a));
        END IF;
    END IF;
    PERFORM gmonk.rebind(p, a);
END $$;

-- Ranks give the usual order, but functions, types, tables and views can depend on each other in any. So a part
-- that fails for want of another is tried again after the rest. If `patient`, those that still fail are left.
CREATE OR REPLACE FUNCTION gmonk.apply_parts(parts gmonk.part[], making boolean, patient boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    waiting gmonk.part[] := ARRAY(SELECT x FROM unnest(parts) x ORDER BY CASE WHEN making THEN x.rank ELSE -x.rank END,
                                                                         (x.id::gmonk.address).objid, (x.id::gmonk.address).objsubid);
    p gmonk.part;
    failure text;
    detail text;
BEGIN
    WHILE waiting <> '{}' LOOP
        SELECT waiting, '{}', NULL INTO parts, waiting, failure;
        FOREACH p IN ARRAY parts LOOP
            BEGIN
                IF making THEN
                    PERFORM gmonk.make_part(p);
                ELSIF gmonk.is_live(p.id) THEN
                    EXECUTE p.unmake;
                END IF;
            EXCEPTION WHEN lock_not_available OR transaction_rollback THEN RAISE;
                      WHEN OTHERS THEN
                GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
                detail := format('%s cannot be %s: %s%s', p.label,
                                 CASE WHEN p.facet <> '' THEN 'set back' WHEN making THEN 'brought back' ELSE 'dropped' END,
                                 SQLERRM, ' (' || nullif(detail, '') || ')');
                IF SQLSTATE !~ '^(42|3F|2B|0A|55)' THEN
                    RAISE '%', detail USING ERRCODE = SQLSTATE;
                END IF;
                failure := coalesce(failure, detail);
                waiting := waiting || p;
            END;
        END LOOP;
        IF cardinality(waiting) = cardinality(parts) THEN
            EXIT WHEN patient;
            RAISE '%', failure USING ERRCODE = 'object_not_in_prerequisite_state';
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION gmonk.addresses(parts gmonk.part[]) RETURNS gmonk.address[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT gmonk.address_of(id) FROM unnest(parts) WHERE facet = '');

-- The parts of the goal that the catalog lacks. Names and types are set apart from the rest.
CREATE OR REPLACE FUNCTION gmonk.lacking(goal gmonk.part[]) RETURNS gmonk.part[] LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT before FROM unnest(gmonk.differences(goal, gmonk.parts(gmonk.addresses(goal))))
                 WHERE (before).id IS NOT NULL AND (facet = '' OR facet <> 'type' AND (before).make IS NOT NULL));
END $$;

-- A column whose values were saved is emptied, to be filled from the copy. Any other only had its type widened.
CREATE OR REPLACE FUNCTION gmonk.retype(p gmonk.part, emptied boolean) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    a gmonk.address := gmonk.address_of(p.id);
    name text := (gmonk.identify(a)).name;
    type text := format_type(split_part(p.state, ' ', 1)::oid, split_part(p.state, ' ', 2)::integer);
    misfit text;
BEGIN
    IF NOT emptied AND split_part(p.state, ' ', 1)::oid < 16384 THEN  -- where narrowing would round or trim
        EXECUTE format('SELECT concat(%1$I) FROM %2$s WHERE %1$I::%3$s <> %1$I LIMIT 1', name, a.objid::regclass, type) INTO misfit;
        IF misfit IS NOT NULL THEN
            RAISE '% has since been given a value that % cannot hold', p.label, type USING ERRCODE = 'data_exception';
        END IF;
    END IF;
    IF (SELECT attidentity = '' AND attgenerated = '' FROM pg_attribute WHERE attrelid = a.objid AND attnum = a.objsubid) THEN
        EXECUTE format('ALTER TABLE %s ALTER COLUMN %I DROP DEFAULT', a.objid::regclass, name);
    END IF;
    IF emptied THEN
        EXECUTE format('ALTER TABLE %s ALTER COLUMN %I DROP NOT NULL', a.objid::regclass, name);
    END IF;
    PERFORM gmonk.run_part(p, p.make || CASE WHEN emptied THEN ' USING NULL' ELSE '' END);
EXCEPTION WHEN numeric_value_out_of_range THEN
    RAISE '% has since been given a value that % cannot hold', p.label, type USING ERRCODE = 'data_exception';
END $$;

-- Remove what the change added, and return all the parts that should exist once it is undone.
CREATE OR REPLACE FUNCTION gmonk.take_away(c gmonk.schema_change, scope gmonk.address[], emptied gmonk.address[]) RETURNS gmonk.part[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    live gmonk.part[] := gmonk.parts(scope);
    -- A column is empty until its cells are back, which a NOT NULL domain would not allow.
    domains gmonk.part[] := gmonk.parts(ARRAY(
        SELECT gmonk.at('pg_type', t.oid) FROM gmonk.schema_part JOIN pg_type t ON t.oid::text = split_part((before).state, ' ', 1)
        WHERE change = c.id AND facet = 'type' AND typnotnull AND gmonk.is_live((before).parent)));
    surplus gmonk.part[];
    goal gmonk.part[];
BEGIN
    WITH d AS (SELECT * FROM gmonk.schema_part WHERE change = c.id), new AS (SELECT id FROM d WHERE facet = '' AND (before).id IS NULL)
    SELECT ARRAY(SELECT l FROM unnest(live) l JOIN d USING (id, facet)
                 WHERE l.unmake IS NOT NULL AND CASE
                     WHEN facet <> '' THEN (before).id IS NULL AND (id NOT IN (SELECT id FROM new) OR l.unmake LIKE '% DETACH PARTITION %')
                     WHEN l.kind = 'column' THEN id IN (SELECT id FROM new) AND l.parent NOT IN (SELECT id FROM new)
                     ELSE (before).id IS NULL OR gmonk.is_remade(l.kind) END),
           ARRAY(SELECT coalesce(before, l) FROM unnest(live) l FULL JOIN d USING (id, facet)
                 WHERE (before).id IS NOT NULL OR d.id IS NULL AND id NOT IN (SELECT id FROM new))
    INTO surplus, goal;
    PERFORM gmonk.apply_parts(surplus || ARRAY(SELECT x FROM unnest(domains) x WHERE x.facet = 'not null'), making => false);
    IF EXISTS (SELECT FROM unnest(surplus) WHERE unmake LIKE '% DETACH PARTITION %') THEN  -- which leaves it its parent's foreign keys
        PERFORM gmonk.apply_parts(ARRAY(SELECT x FROM unnest(gmonk.parts(scope)) x WHERE x.kind = 'constraint' AND x.facet = ''
                                        AND x.id NOT IN (SELECT id FROM unnest(goal))), making => false);
    END IF;
    PERFORM gmonk.retype(before, gmonk.address_of(id) = ANY (emptied)) FROM gmonk.schema_part
    WHERE change = c.id AND facet = 'type' AND (before).rank = 0 AND (after).id IS NOT NULL;  -- rank 0: not inherited
    RETURN goal || domains;
END $$;

-- Make the catalog and the rows as they were. The result is the tables that lost rows.
CREATE OR REPLACE FUNCTION gmonk.bring_back(c gmonk.schema_change, undo bigint, goal gmonk.part[], force boolean) RETURNS integer[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    surviving oid[] := ARRAY(SELECT relid FROM gmonk.copied_tables(c) WHERE relid IS NOT NULL);
    lacking gmonk.part[];
    emptied integer[];
BEGIN
    PERFORM gmonk.apply_parts(ARRAY(SELECT x FROM unnest(gmonk.lacking(goal)) x WHERE x.rank < 500 AND (x.facet = '' OR x.kind = 'schema')),
                              making => true, patient => true);
    PERFORM gmonk.apply_parts(ARRAY(SELECT x FROM unnest(gmonk.lacking(goal)) x WHERE x.rank < 500), making => true, patient => true);
    lacking := gmonk.lacking(goal);
    -- A view may still be waiting for a primary key, but a table must be complete before its rows go in.
    PERFORM gmonk.apply_parts(ARRAY(SELECT x FROM unnest(lacking) x WHERE x.rank < 500 AND x.facet = ''
                                    AND (x.relation IS NOT NULL OR x.rank < 220)), making => true);
    PERFORM gmonk.cover(t) FROM unnest(surviving) t;  -- the daemon must know the shape of the rows that follow
    emptied := gmonk.restore_data(c, undo, force);
    PERFORM gmonk.apply_parts(lacking, making => true);
    RETURN emptied;
END $$;

-- Check that nothing is missing, and let older changes recognise what was made again.
CREATE OR REPLACE FUNCTION gmonk.confirm(goal gmonk.part[]) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    d record;
BEGIN
    FOR d IN SELECT id, facet, g.label, g.state AS old, l.state AS new, g.make
             FROM unnest(goal) g LEFT JOIN unnest(gmonk.parts(gmonk.addresses(goal))) l USING (id, facet)
             WHERE g.state IS DISTINCT FROM l.state AND facet NOT IN ('position', 'name', 'schema') LOOP
        IF d.new IS NULL THEN
            RAISE '% did not come back whole: it lacks its %', d.label, coalesce(nullif(d.facet, ''), 'definition');
        END IF;
        UPDATE gmonk.schema_part SET after.state = d.new WHERE id = d.id AND facet = d.facet AND (after).state = d.old;
        UPDATE gmonk.schema_part SET before.state = d.new WHERE id = d.id AND facet = d.facet AND (before).state = d.old;
    END LOOP;
END $$;

-- The undo is a schema change of its own, so that undoing it redoes the work.
CREATE OR REPLACE FUNCTION gmonk.undo_schema_change(id bigint, action bigint, force boolean, OUT owner bigint, OUT negated boolean)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO, YMD' SET IntervalStyle = postgres SET TimeZone = UTC
SET extra_float_digits = 3 SET bytea_output = hex SET lc_monetary = 'C' SET quote_all_identifiers = off
SET standard_conforming_strings = on SET array_nulls = on SET xmloption = content SET row_security = off
SET check_function_bodies = off SET default_tablespace = '' SET client_min_messages = warning SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    c gmonk.schema_change := gmonk.standing_schema_change(id);
    undo gmonk.schema_change := c;
    was_quiet boolean := current_setting('session_replication_role') = 'replica';
    scope gmonk.address[];
    before gmonk.part[];
    goal gmonk.part[];
    rewritten gmonk.address[];
    renamed jsonb;
    usurper text;
    emptied integer[];
BEGIN
    IF gmonk.reversing() IS NULL OR c.id IS NULL OR c.blocked IS NOT NULL THEN
        RAISE 'schema change % cannot be undone: %', id, CASE WHEN gmonk.reversing() IS NULL THEN 'no reversal is open'
                                                              ELSE coalesce(c.blocked, 'it is undone already') END;
    END IF;
    PERFORM gmonk.lock_for_schema_change(id), gmonk.quiet_writes(true);
    SELECT nextval('gmonk.schema_change_id_seq'), c.id, coalesce(c.owner, action), NOT c.negated,
           CASE WHEN c.negated THEN substr(c.op, 6) ELSE 'undo-' || c.op END
    INTO undo.id, undo.undoes, undo.owner, undo.negated, undo.op;
    scope := gmonk.with_members(gmonk.belongings(ARRAY(
        SELECT a FROM unnest(gmonk.objects_of(c.id)) a WHERE a.objsubid = 0)));
    before := gmonk.parts(scope);
    undo.names := gmonk.names_around(scope);
    rewritten := ARRAY(
        SELECT gmonk.address_of(p.id) FROM gmonk.schema_part p JOIN gmonk.saved_copy s ON s.change = p.change AND s.relation = (p.after).relation
        WHERE p.change = c.id AND p.facet = 'type' AND (p.after).column_id = ANY (s.columns[s.matched + 1:]));
    undo.blocked := gmonk.save(undo.id, rewritten || ARRAY(
        SELECT gmonk.address_of(p.id) FROM gmonk.schema_part p
        WHERE p.change = c.id AND p.facet = '' AND (p.before).id IS NULL AND (p.after).relation IS NOT NULL AND gmonk.is_live(p.id)),
        like_change => c.id);
    IF undo.blocked IS NOT NULL AND rewritten <> '{}' THEN
        RAISE 'changing the type back needs a copy of the column, and %', undo.blocked;
    END IF;

    renamed := gmonk.set_names(c.names, make_room => true);
    usurper := (SELECT u.label FROM gmonk.usurpers(c.id, '{}') u WHERE NOT u.twin LIMIT 1);
    IF usurper IS NOT NULL THEN
        RAISE '% exists again: drop or rename it first', usurper USING ERRCODE = 'duplicate_object';
    END IF;
    goal := gmonk.take_away(c, scope, rewritten);
    emptied := gmonk.bring_back(c, undo.id, goal, force);
    PERFORM gmonk.confirm(goal);
    PERFORM gmonk.set_names(gmonk.names_to_keep(c, renamed), make_room => false);

    scope := scope || gmonk.addresses(goal);
    UPDATE gmonk.relation r SET capture = NULL, relid = NULL, reason = 'dropped'
    WHERE r.relid = ANY (gmonk.relations_among(scope)) AND NOT gmonk.is_user_table(r.relid);
    PERFORM gmonk.cover(t, restored => (SELECT r.reason = 'dropped' FROM gmonk.relation r WHERE r.relid = t::regclass) IS TRUE)
    FROM (SELECT t FROM unnest(gmonk.relations_among(scope || gmonk.dependents(ARRAY(
              SELECT gmonk.address_of(k) FROM jsonb_object_keys(renamed) k), detached => true))) t
          WHERE gmonk.is_user_table(t) ORDER BY cardinality(gmonk.ancestors(t)), t) tables;
    PERFORM gmonk.record_change(undo, gmonk.changed_parts(before, gmonk.parts(ARRAY(
        SELECT a FROM unnest(scope) a WHERE gmonk.object_id(a) IN (
            SELECT b.id FROM unnest(before) b UNION SELECT p.id FROM gmonk.schema_part p WHERE p.change = c.id))), false, rewritten),
        format('-- %s: %s', CASE WHEN undo.negated THEN 'undo' ELSE 'redo' END, c.shown));
    PERFORM gmonk.post_rewrite(rewritten || gmonk.columns_holding(ARRAY(
        SELECT gmonk.address_of((p.before).parent) FROM gmonk.schema_part p
        WHERE p.change = c.id AND p.facet = 'name' AND (p.before).kind = 'enum label' AND (p.after).id IS NOT NULL)), undo.id);
    PERFORM gmonk.post('unseen', r, undo.id, '{"what": "truncate"}') FROM unnest(emptied) r;
    PERFORM gmonk.quiet_writes(was_quiet);
    SELECT undo.owner, undo.negated INTO owner, negated;
END $$;

-- Today's names, but for the rename or move that is itself being undone.
CREATE OR REPLACE FUNCTION gmonk.names_to_keep(c gmonk.schema_change, today jsonb) RETURNS jsonb LANGUAGE sql STABLE
RETURN (SELECT coalesce(jsonb_object_agg(key, jsonb_build_array(
                   coalesce((SELECT (before).state FROM gmonk.schema_part WHERE change = (c).id AND id = key AND facet = 'name'), value ->> 0),
                   coalesce((SELECT (before).state FROM gmonk.schema_part WHERE change = (c).id AND id = key AND facet = 'schema'), value ->> 1))), '{}')
        FROM jsonb_each(today));
