-- Undoing a schema change: take away what it added, then make whatever the catalog lacks of how it was before.

-- Saved SQL must mean what it meant. Another type under an old one's name could even run code as its literals are read.
CREATE OR REPLACE FUNCTION gmonk.check_names(c gmonk.schema_change) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    label text := (SELECT u.label FROM gmonk.name_conflicts(c.id, '{}') u WHERE NOT twin LIMIT 1);
BEGIN
    IF label IS NOT NULL THEN
        RAISE '% exists again: drop or rename it first', label USING ERRCODE = 'duplicate_object';
    END IF;
    SELECT t.oid::regtype INTO label FROM jsonb_each(c.names)
    JOIN pg_namespace n ON nspname = c.names -> (value ->> 1) ->> 0
    JOIN pg_type t ON (typnamespace, typname) = (n.oid, value ->> 0)
    WHERE (key::gmonk.address).classid = t.tableoid AND t.oid <> (gmonk.address_of(key)).objid;
    IF FOUND THEN
        RAISE 'type % has since been dropped, and another has its name', label USING ERRCODE = 'undefined_object';
    END IF;
END $$;

-- Remove what the change added, and return all the parts that should exist once it is undone.
CREATE OR REPLACE FUNCTION gmonk.drop_added_parts(c gmonk.schema_change, scope gmonk.address[], emptied gmonk.address[])
RETURNS gmonk.part[] LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    live gmonk.part[] := gmonk.parts(scope);
    -- A column is empty until its cells are back, which a NOT NULL domain would not allow.
    domains gmonk.part[] := gmonk.parts(ARRAY(
        SELECT gmonk.at('pg_type', t.oid)
        FROM gmonk.schema_part JOIN pg_type t ON t.oid::text = split_part((before).state, ' ', 1)
        WHERE change = c.id AND facet = 'type' AND typnotnull AND gmonk.is_live((before).parent)));
    surplus gmonk.part[];
    goal gmonk.part[];
BEGIN
    WITH d AS (SELECT * FROM gmonk.schema_part WHERE change = c.id),
        new AS (SELECT id FROM d WHERE facet = '' AND (before).id IS NULL)
    SELECT ARRAY(SELECT l FROM unnest(live) l JOIN d USING (id, facet)
                 WHERE l.unmake IS NOT NULL AND CASE
                     WHEN facet <> '' THEN (before).id IS NULL AND (id NOT IN (SELECT id FROM new) OR facet LIKE 'parent %')
                     WHEN l.kind = 'column' THEN id IN (SELECT id FROM new) AND l.parent NOT IN (SELECT id FROM new)
                     ELSE (before).id IS NULL OR gmonk.is_remade(l.kind) END),
           ARRAY(SELECT coalesce(before, l) FROM unnest(live) l FULL JOIN d USING (id, facet)
                 WHERE (before).id IS NOT NULL OR d.id IS NULL AND id NOT IN (SELECT id FROM new))
    INTO surplus, goal;
    PERFORM gmonk.apply_parts(surplus || ARRAY(SELECT x FROM unnest(domains) x WHERE x.facet = 'not null'), making => false);
    -- a detached partition keeps its parent's foreign keys
    IF EXISTS (SELECT FROM unnest(surplus) WHERE facet LIKE 'parent %') THEN
        PERFORM gmonk.apply_parts(ARRAY(SELECT x FROM unnest(gmonk.parts(scope)) x WHERE x.kind = 'constraint' AND x.facet = ''
                                        AND x.id NOT IN (SELECT id FROM unnest(goal))), making => false);
    END IF;
    PERFORM gmonk.retype(before, gmonk.address_of(id) = ANY (emptied), gmonk.path_for(goal)) FROM gmonk.schema_part
    WHERE change = c.id AND facet = 'type' AND (before).rank = gmonk.rank_of('own type') AND (after).id IS NOT NULL;
    RETURN goal || domains;
END $$;

-- Make the catalog and the rows as they were. `emptied` are the tables that lost rows. If `partial`, the constraints that
-- do not hold are taken out of the `goal` and left to a remainder; `left_off` says which, and why.
CREATE OR REPLACE FUNCTION gmonk.restore_parts_and_rows(c gmonk.schema_change, undo bigint, INOUT goal gmonk.part[], force boolean,
                                                        partial boolean, OUT emptied integer[], OUT left_off jsonb[])
LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    surviving oid[] := ARRAY(SELECT relid FROM gmonk.copied_tables(c) WHERE relid IS NOT NULL);
    lacking gmonk.part[];
    refused gmonk.part[];
BEGIN
    PERFORM gmonk.apply_parts(ARRAY(SELECT x FROM unnest(gmonk.lacking(goal)) x
                                    WHERE x.rank < gmonk.rank_of('rows') AND (x.facet = '' OR x.kind = 'schema')),
                              making => true, patient => true);
    PERFORM gmonk.apply_parts(ARRAY(SELECT x FROM unnest(gmonk.lacking(goal)) x WHERE x.rank < gmonk.rank_of('rows')), making => true,
                              patient => true);
    lacking := gmonk.lacking(goal);
    -- A view may still be waiting for a primary key, but a table must be complete before its rows go in.
    PERFORM gmonk.apply_parts(ARRAY(SELECT x FROM unnest(lacking) x WHERE x.rank < gmonk.rank_of('rows') AND x.facet = ''
                                    AND (x.relation IS NOT NULL OR x.rank < gmonk.rank_of('routine'))), making => true);
    PERFORM gmonk.catch_up_with_parent((gmonk.address_of(x.id)).objid, parent.objid)
    FROM (SELECT * FROM unnest(goal) WHERE facet LIKE 'parent %' ORDER BY (id::gmonk.address).objid) x,
         gmonk.address_of(substr(x.facet, 8)) parent
    WHERE EXISTS (SELECT FROM gmonk.saved_copy WHERE change = c.id AND relation = x.relation AND kind = 'table');
    PERFORM gmonk.cover(t) FROM unnest(surviving) t;  -- the daemon must know the shape of the rows that follow
    emptied := gmonk.restore_data(c, undo, force);
    IF NOT partial THEN
        PERFORM gmonk.apply_parts(lacking, making => true);
        RETURN;
    END IF;
    SELECT array_agg(part), array_agg(jsonb_build_object('name', gmonk.constraint_in_words(part), 'why', why, 'table', gmonk.table_name(
               coalesce((part).relation, ((part).rule ->> 'relation')::integer))))
    INTO refused, left_off FROM gmonk.make_parts_that_hold(lacking);
    IF refused IS NOT NULL THEN
        refused := ARRAY(SELECT g FROM unnest(goal) g JOIN unnest(refused) r ON g.id = r.id AND r.facet IN ('', g.facet));
        PERFORM gmonk.hold_constraints(c, gmonk.new_remainder(c), refused);
        goal := ARRAY(SELECT g FROM unnest(goal) g WHERE (g.id, g.facet) NOT IN (SELECT id, facet FROM unnest(refused)));
    END IF;
END $$;

-- Check that nothing is missing or means something else, and let older changes recognise what was made again.
CREATE OR REPLACE FUNCTION gmonk.verify_parts(goal gmonk.part[]) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    d record;
BEGIN
    FOR d IN SELECT id, facet, g.label, g.state AS old, l.state AS new, g.meaning AS meant, l.meaning
             FROM unnest(goal) g LEFT JOIN unnest(gmonk.parts(gmonk.addresses(goal))) l USING (id, facet)
             WHERE (g.state IS DISTINCT FROM l.state OR NOT gmonk.same_meaning(g.meaning, l.meaning))
               AND facet NOT IN ('position', 'name', 'schema') LOOP
        IF d.new IS NULL THEN
            RAISE '% did not come back whole: it lacks its %', d.label, coalesce(nullif(d.facet, ''), 'definition');
        ELSIF NOT gmonk.same_meaning(d.meant, d.meaning) THEN
            RAISE '% would not mean what it meant: it had % and would have %', d.label,
                coalesce(d.meant ->> 'names', 'only built-in operators and functions'),
                coalesce(d.meaning ->> 'names', 'only built-in ones');
        ELSIF d.facet LIKE 'catalog column %' THEN
            RAISE '% would come back with % in the %, not %; this release of gmonk does not know that column',
                d.label, d.new, d.facet, d.old;
        END IF;
        UPDATE gmonk.schema_part SET after.state = d.new WHERE id = d.id AND facet = d.facet AND (after).state = d.old;
        UPDATE gmonk.schema_part SET before.state = d.new WHERE id = d.id AND facet = d.facet AND (before).state = d.old;
    END LOOP;
END $$;

-- What the undo of newer rows has left in temporary tables would keep their columns' types from being dropped.
CREATE OR REPLACE FUNCTION gmonk.drop_typed_scratch() RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    EXECUTE (SELECT coalesce(string_agg(format('DROP %s %s', CASE relkind WHEN 'v' THEN 'VIEW' ELSE 'TABLE' END, oid::regclass),
                                        '; '), '')
             FROM pg_depend JOIN pg_class c ON (c.tableoid, c.oid) = (classid, objid)
             WHERE refclassid = 'pg_namespace'::regclass AND refobjid = pg_my_temp_schema()
               AND relkind IN ('r', 'v') AND relname ~ '^gmonk_(final_|gone_)');
END $$;

-- The undo is a schema change of its own, so that undoing it redoes the work. The caller holds gmonk.needed_locks.
-- `undone` are the positions that the reversal takes back.
CREATE OR REPLACE FUNCTION gmonk.undo_schema_change(id bigint, action bigint, force boolean, partial boolean, undone int8multirange,
                                                    OUT owner bigint, OUT negated boolean, OUT left_off jsonb[])
LANGUAGE plpgsql SECURITY DEFINER
@PIN_PATH@ @PIN_OUTPUT@ @PIN_INPUT@ SET xmloption = content SET row_security = off SET constraint_exclusion = off
SET check_function_bodies = off SET default_tablespace = '' SET client_min_messages = warning SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    c gmonk.schema_change := gmonk.standing_schema_change(id);
    undo gmonk.schema_change := c;
    was_replica boolean := current_setting('session_replication_role') = 'replica';
    scope gmonk.address[];
    before gmonk.part[];
    goal gmonk.part[];
    rewritten gmonk.address[];
    renamed jsonb;
    refilled gmonk.address[];
    restored record;
BEGIN
    IF gmonk.reversing() IS NULL OR c.id IS NULL OR c.blocked IS NOT NULL AND gmonk.added_labels(c) IS NULL THEN
        RAISE 'schema change % cannot be undone: %', id, CASE WHEN gmonk.reversing() IS NULL THEN 'no reversal is open'
                                                              ELSE coalesce(c.blocked, 'it is undone already') END;
    END IF;
    PERFORM gmonk.set_replica_mode(true), gmonk.drop_typed_scratch();
    SELECT nextval('gmonk.schema_change_id_seq'), c.id, coalesce(c.owner, action), NOT c.negated,
           CASE WHEN c.negated THEN substr(c.op, 6) ELSE 'undo-' || c.op END
    INTO undo.id, undo.undoes, undo.owner, undo.negated, undo.op;
    scope := gmonk.with_members(gmonk.with_owned_objects(ARRAY(
        SELECT a FROM unnest(gmonk.objects_of(c.id)) a WHERE a.objsubid = 0)));
    before := gmonk.parts(scope);
    undo.names := gmonk.names_around(scope);
    rewritten := ARRAY(
        SELECT gmonk.address_of(p.id)
        FROM gmonk.schema_part p JOIN gmonk.saved_copy s ON s.change = p.change AND s.relation = (p.after).relation
        WHERE p.change = c.id AND p.facet = 'type' AND (p.after).column_id = ANY (s.columns[s.matched + 1:]));
    refilled := ARRAY(SELECT gmonk.at('pg_class', r.relid, l.attnum) FROM gmonk.saved_copy s JOIN gmonk.relation r ON r.id = s.relation,
                      gmonk.live_columns(r.id) l WHERE s.change = c.id AND s.kind = 'cells' AND l.id = ANY (gmonk.refilled_columns(s)));
    undo.blocked := gmonk.save(undo.id, rewritten || refilled || ARRAY(
        SELECT gmonk.address_of(p.id) FROM gmonk.schema_part p
        WHERE p.change = c.id AND p.facet = '' AND (p.before).id IS NULL AND (p.after).relation IS NOT NULL
            AND gmonk.is_live(p.id)),
        like_change => c.id);
    IF undo.blocked IS NOT NULL AND rewritten || refilled <> '{}' THEN
        RAISE 'putting its values back needs a copy of the column, and %', undo.blocked;
    END IF;

    renamed := gmonk.set_names(c.names, make_room => true);
    PERFORM gmonk.check_names(c);
    goal := gmonk.drop_added_parts(c, scope, rewritten);
    PERFORM gmonk.set_replaced_cells_aside(c, undone) WHERE force;  -- without it they are a conflict
    restored := gmonk.restore_parts_and_rows(c, undo.id, goal, force, partial AND gmonk.can_split(c));
    PERFORM gmonk.return_cells_to_copies(c) WHERE force;
    SELECT restored.goal, restored.left_off INTO goal, left_off;
    PERFORM gmonk.verify_parts(goal);
    PERFORM gmonk.set_names(gmonk.names_to_keep(c, renamed), make_room => false);

    scope := scope || gmonk.addresses(goal);
    UPDATE gmonk.relation r SET capture = NULL, relid = NULL, reason = 'dropped'
    WHERE r.relid = ANY (gmonk.relations_among(scope)) AND NOT gmonk.is_user_table(r.relid);
    PERFORM gmonk.cover(t, restored => (SELECT r.reason = 'dropped' FROM gmonk.relation r WHERE r.relid = t::regclass) IS TRUE)
    FROM (SELECT t FROM unnest(gmonk.relations_among(scope || gmonk.dependents(ARRAY(
              SELECT gmonk.address_of(k) FROM jsonb_object_keys(renamed) k), detached => true))) t
          WHERE gmonk.is_user_table(t) ORDER BY cardinality(gmonk.ancestors(t)), t) tables;
    PERFORM gmonk.record_schema_change(undo, gmonk.changed_parts(before, gmonk.parts(ARRAY(
        SELECT a FROM unnest(scope) a WHERE gmonk.object_id(a) IN (
            SELECT b.id FROM unnest(before) b UNION SELECT p.id FROM gmonk.schema_part p WHERE p.change = c.id))), false,
                rewritten),
        format('-- %s: %s', CASE WHEN undo.negated THEN 'undo' ELSE 'redo' END, c.shown));
    PERFORM gmonk.post_rewrite(rewritten || gmonk.columns_holding(ARRAY(
        SELECT gmonk.address_of((p.before).parent) FROM gmonk.schema_part p
        WHERE p.change = c.id AND p.facet = 'name' AND (p.before).kind = 'enum label' AND (p.after).id IS NOT NULL)), undo.id);
    PERFORM gmonk.post('unseen', r, undo.id, '{"what": "truncate"}') FROM unnest(restored.emptied) r;
    PERFORM gmonk.post('unseen', s.relation, undo.id, jsonb_build_object(
        'what', 'restore', 'columns', CASE s.kind WHEN 'cells' THEN s.columns[s.matched + 1:] ELSE '{}' END))
    FROM gmonk.saved_copy s WHERE s.change = c.id AND s.kind <> 'table' AND s.rows > 0;
    PERFORM gmonk.set_replica_mode(was_replica);
    SELECT undo.owner, undo.negated INTO owner, negated;
END $$;

-- Today's names, but for the rename or move that is itself being undone.
CREATE OR REPLACE FUNCTION gmonk.names_to_keep(c gmonk.schema_change, today jsonb) RETURNS jsonb LANGUAGE sql STABLE
RETURN (SELECT coalesce(jsonb_object_agg(key, jsonb_build_array(
                   coalesce((SELECT (before).state FROM gmonk.schema_part
                             WHERE change = (c).id AND id = key AND facet = 'name'), value ->> 0),
                   coalesce((SELECT (before).state FROM gmonk.schema_part
                             WHERE change = (c).id AND id = key AND facet = 'schema'), value ->> 1))), '{}')
        FROM jsonb_each(today));

-- A materialized view that came back was filled before the older writes to its tables were undone.
CREATE OR REPLACE FUNCTION gmonk.refresh_restored_views(changes bigint[]) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
@PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.require_reversal();
    PERFORM gmonk.run_as_owner(oid, format('REFRESH MATERIALIZED VIEW %s', oid::regclass)) FROM (
        SELECT DISTINCT v.oid FROM gmonk.schema_change c JOIN gmonk.schema_change link USING (root)
        JOIN gmonk.schema_part p ON p.change = link.id JOIN pg_class v ON v.oid = (gmonk.address_of(p.id)).objid
        WHERE c.id = ANY (changes) AND p.facet = 'contents' AND relkind = 'm' AND relispopulated ORDER BY 1) views;
END $$;

-- For the audit log: the rows that others had written, among those that a forced undo has just saved for its redo.
CREATE OR REPLACE FUNCTION gmonk.overwritten_rows(change bigint, since bigint, undone int8multirange)
RETURNS TABLE (relation integer, table_name text, key jsonb, cells jsonb) LANGUAGE plpgsql STABLE SECURITY DEFINER
@PIN_PATH@ AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH copy AS (SELECT * FROM gmonk.saved_copy WHERE change = (
        SELECT max(link.id) FROM gmonk.schema_change c JOIN gmonk.schema_change link USING (root)
        WHERE c.id = overwritten_rows.change))
    SELECT s.relation, gmonk.table_name(s.relation), jsonb_object(s.names[:s.matched], r.cells[:s.matched]),
           jsonb_object(s.names, r.cells)
    FROM copy s JOIN gmonk.saved_row r ON r.copy = s.id
    WHERE (s.relation, gmonk.saved_key(r.cells[:s.matched])) IN (
        SELECT c.relation, coalesce(c.moved, c.key) FROM copy x, gmonk.standing_rows(x.relation, since, undone) c);
END $$;
