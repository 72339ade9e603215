-- The verdict on one schema change: how much of it can be undone, and what keeps the rest.

-- The tables whose rows or constraints the undo would change.
CREATE OR REPLACE FUNCTION gmonk.tables_altered_by(c gmonk.schema_change) RETURNS integer[] LANGUAGE sql STABLE
RETURN ARRAY(
    SELECT r.id FROM gmonk.copied_tables(c) r
    UNION SELECT coalesce((x).relation, ((x).rule ->> 'relation')::integer)
    FROM gmonk.schema_part p, LATERAL (VALUES (p.before), (p.after)) v (x)
    WHERE p.change = (c).id AND p.facet ~ '^(|type|not null|parent .*)$'
    UNION SELECT r.id FROM gmonk.schema_part p,  -- the bounds of a default partition follow those of the others
        unnest(gmonk.descendants(ARRAY[(gmonk.address_of(substring(p.facet FROM '^parent (.*)'))).objid])) t
    JOIN gmonk.relation r ON r.relid = t::regclass WHERE p.change = (c).id AND p.facet LIKE 'parent %'
    EXCEPT SELECT NULL ORDER BY 1);

-- The action that made an object, if a run did.
CREATE OR REPLACE FUNCTION gmonk.maker_of(object text) RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT a.id FROM gmonk.schema_part p JOIN gmonk.schema_change c ON c.id = p.change, gmonk.action_at(gmonk.position_of(c.id)) a
        WHERE p.id = object AND facet = '' AND (before).id IS NULL AND c.undoes IS NULL ORDER BY c.id LIMIT 1);

-- As in gmonk.describe_row_conflicts, one for each object.
CREATE OR REPLACE FUNCTION gmonk.describe_conflicts(c gmonk.schema_change, conflicts gmonk.schema_conflict[]) RETURNS jsonb[]
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN ARRAY(
        SELECT DISTINCT ON (coalesce(x.object, x.reason)) jsonb_build_object(
            'table', gmonk.table_name(coalesce(x.relation, t.relation)), 'count', 1, 'why', x.reason, 'key', '{}'::jsonb,
            'column', CASE WHEN (o.p).kind = 'column' THEN (parse_ident(substr((o.p).label, length('column ') + 1)))[3] END,
            'kind', CASE x.status WHEN 'blocked' THEN 'constraint' WHEN 'drift' THEN 'changed' ELSE x.status END)
        FROM unnest(conflicts) WITH ORDINALITY x LEFT JOIN gmonk.changed_objects(c.id) o ON o.id = x.object
        LEFT JOIN gmonk.object_tables(c.id) t ON t.id = x.object ORDER BY coalesce(x.object, x.reason), x.ordinality);
END $$;

-- Move to remainders all that is in conflict or must stay with what is: first objects, then rows, then constraints.
-- What that leaves can have conflicts of its own, so it is judged again each time.
CREATE OR REPLACE FUNCTION gmonk.hold_conflicts(c gmonk.schema_change, since bigint, undone int8multirange, assumed bigint[],
                                                preview boolean, passed text[], listed boolean, conflicts gmonk.schema_conflict[],
                                                OUT goes boolean, OUT entries jsonb[], OUT left_off text[])
LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    objects gmonk.schema_conflict[];
    staying gmonk.row_conflict[];
    parts gmonk.part[];
    rest bigint;
    rest_of_rows bigint;
    sound boolean := false;  -- the last round only held rows, and found that the others break no constraint
BEGIN
    SELECT false, '{}', '{}' INTO goes, entries, left_off;
    LOOP
        conflicts := ARRAY(SELECT x FROM unnest(conflicts) x WHERE x.status <> ALL (passed || 'ready'::text));
        objects := ARRAY(SELECT x FROM unnest(conflicts) x WHERE x.level = 'object');
        EXIT WHEN EXISTS (SELECT FROM unnest(conflicts) x WHERE x.level IS NULL);
        IF objects <> '{}' THEN
            entries := entries || gmonk.describe_conflicts(c, objects);
            rest := gmonk.new_remainder(c);
            PERFORM gmonk.hold_objects(c, rest, gmonk.staying_with(c.id, ARRAY(SELECT object FROM unnest(objects) UNION
                                           SELECT id FROM gmonk.object_tables(c.id) t JOIN unnest(objects) x USING (relation))),
                                       ARRAY(SELECT relation FROM unnest(objects)));
            IF gmonk.is_empty_remainder(rest) THEN
                RETURN;
            END IF;
            PERFORM gmonk.copy_for_successors(c, rest);
            sound := false;
        ELSE
            SELECT * INTO sound, staying FROM gmonk.saved_row_conflicts(c, since, undone, assumed, preview, passed, sound);
            entries := entries || gmonk.describe_row_conflicts(c, staying, listed);
            parts := ARRAY(SELECT before FROM gmonk.schema_part p WHERE change = c.id AND (before).id IS NOT NULL
                             AND ((before).kind <> 'column' OR facet = 'not null')
                             AND id IN (SELECT object FROM unnest(conflicts) WHERE level = 'constraint'));
            IF staying <> '{}' THEN
                rest_of_rows := coalesce(rest_of_rows, gmonk.new_remainder(c));
                IF (SELECT coalesce(sum(gmonk.hold_rows(s, rest_of_rows, ARRAY(SELECT id FROM unnest(staying)), among => true)), 0) = 0
                    FROM unnest(ARRAY(SELECT x FROM gmonk.saved_copy x WHERE change = c.id)) s) THEN
                    RETURN;
                END IF;
            ELSIF parts <> '{}' THEN
                entries := entries || gmonk.describe_conflicts(c, ARRAY(SELECT x FROM unnest(conflicts) x WHERE x.level = 'constraint'));
                left_off := left_off || ARRAY(SELECT DISTINCT gmonk.constraint_in_words(x) FROM unnest(parts) x);
                PERFORM gmonk.hold_constraints(c, gmonk.new_remainder(c), parts);
                sound := false;
            ELSE  -- any drift that remains is in rows that the change has not saved
                EXIT WHEN EXISTS (SELECT FROM unnest(conflicts) WHERE status = 'blocked');
                goes := entries = '{}' OR gmonk.has_work(c.id);
                RETURN;
            END IF;
        END IF;
        IF NOT gmonk.has_work(c.id) THEN
            RETURN;
        END IF;
        conflicts := gmonk.schema_conflicts(c, since, undone, assumed, preview, NULL);
    END LOOP;
    entries := entries || gmonk.describe_conflicts(c, conflicts);
END $$;

-- Why nothing of the change can be undone, whatever has happened since.
CREATE OR REPLACE FUNCTION gmonk.why_lost(c gmonk.schema_change, since bigint) RETURNS text LANGUAGE sql STABLE
RETURN coalesce((c).blocked,
    (SELECT x.blocked FROM gmonk.schema_change x WHERE x.id = (c).undoes AND (c).op LIKE '%truncate'),
    -- perhaps a restore, with other oids
    (SELECT 'the journal has a gap since then: ' || (e.detail ->> 'reason') FROM gmonk.event e
     WHERE e.kind = 'gap' AND e.relation IS NULL AND e.pos > since LIMIT 1)) || coalesce('. The statement: ' || nullif((c).shown, ''), '');

-- Judge a schema change, and split off what is not selected or, under --partial, cannot be undone. The split lasts only
-- if the change `goes` and this is no `preview`: a preview has written nothing, and has only `assumed` the newer changes undone.
--   undone    the positions that the reversal takes back
--   cleared   the journal's position when the change was last found ready with the same `undone`, or null
--   options   passed: the statuses and kinds of drift that the flags pass over; columns: as for gmonk.hold_unselected, with `picked`;
--             partial; listed; script; lasting, if an earlier pass found that its enum labels stay;
--             and refused, if the server has just refused the undo
--   status    as in gmonk.schema_conflict, or ready or noop
--   maker     the action that made the object which the reason is about
CREATE OR REPLACE FUNCTION gmonk.schema_change_status(
    id bigint, pos bigint, assumed bigint[], undone int8multirange, preview boolean, cleared bigint, options jsonb, picked bigint[],
    OUT status text, OUT reason text, OUT goes boolean, OUT relations integer[], OUT maker bigint, OUT entries jsonb[],
    OUT left_off text[], OUT statements text[], OUT restored bigint)
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
#variable_conflict use_variable
DECLARE
    c gmonk.schema_change := gmonk.standing_schema_change(id);
    passed text[] := ARRAY(SELECT jsonb_array_elements_text(options -> 'passed'));
    listed boolean := options @> '{"listed": true}';
    partial boolean := options @> '{"partial": true}' AND gmonk.can_split(c);
    erased text := CASE WHEN partial AND c.blocked LIKE 'a row of % was erased from its saved copy' AND gmonk.has_work(c.id) THEN c.blocked END;
    conflicts gmonk.schema_conflict[];
    in_the_way gmonk.schema_conflict[];
    rest bigint;
    labels gmonk.part[] := gmonk.added_labels(c);
    dropper bigint;
BEGIN
    SELECT false, '{}', '{}', '{}', 0 INTO goes, entries, left_off, statements, restored;
    IF c.id IS NULL THEN
        status := CASE WHEN EXISTS (SELECT FROM gmonk.schema_change x WHERE x.id = id) THEN 'noop' ELSE 'blocked' END;
        reason := CASE status WHEN 'blocked' THEN 'what its schema change saved has been pruned' END;
        RETURN;
    END IF;
    c.blocked := nullif(c.blocked, erased);
    IF labels IS NOT NULL AND NOT c.forgotten THEN
        dropper := CASE WHEN NOT (c.negated OR options @> '{"lasting": true}') THEN gmonk.change_dropping_labels(labels, undone) END;
        c.blocked := gmonk.why_labels_stay(c, labels, dropper, assumed);
    END IF;
    SELECT 'blocked', gmonk.why_lost(c, pos) INTO status, reason;
    IF reason IS NOT NULL THEN
        RETURN;
    ELSIF c.id <> id OR c.split_from IS NOT NULL THEN
        pos := coalesce(gmonk.position_of(c.id), pos);
    END IF;
    assumed := ARRAY(SELECT s.id FROM unnest(assumed) a, gmonk.standing_schema_change(a) s WHERE s.id IS NOT NULL);

    BEGIN
        PERFORM gmonk.drop_copies(moot) FROM gmonk.moot_copies(c, assumed) moot WHERE moot <> '{}';
        IF erased IS NOT NULL THEN  -- the erased rows are a remainder that can never be undone
            rest := gmonk.new_remainder(c);
            UPDATE gmonk.schema_change x SET blocked = CASE x.id WHEN rest THEN erased END WHERE x.id IN (c.id, rest);
        END IF;
        IF dropper IS NOT NULL THEN  -- the labels become its own
            INSERT INTO gmonk.schema_part SELECT dropper, l.id, l.facet, NULL, l FROM unnest(labels) l ON CONFLICT DO NOTHING;
        END IF;
        IF options ? 'columns' AND gmonk.can_split(c) THEN
            PERFORM gmonk.hold_unselected(c, options -> 'columns', picked);
        END IF;
        conflicts := gmonk.schema_conflicts(c, pos, undone, assumed, preview, cleared);
        SELECT coalesce(x.status, 'noop'), x.reason, gmonk.maker_of(x.blocker) INTO status, reason, maker FROM unnest(ARRAY[conflicts[1]]) x;
        in_the_way := ARRAY(SELECT x FROM unnest(conflicts) x WHERE x.status <> ALL (passed || 'ready'::text));
        goes := status <> 'noop' AND in_the_way = '{}';
        IF partial AND status <> 'noop' THEN
            SELECT * INTO goes, entries, left_off FROM gmonk.hold_conflicts(c, pos, undone, assumed, preview, passed, listed, conflicts);
            IF erased IS NOT NULL THEN
                SELECT 'blocked', erased, NULL, entries || gmonk.describe_conflicts(
                    c, ARRAY[ROW('blocked', erased, NULL, NULL, NULL, NULL)::gmonk.schema_conflict]) INTO status, reason, maker, entries;
            END IF;
        ELSIF in_the_way <> '{}' OR options @> '{"refused": true}' THEN
            -- Rows stand for the conflicts that are found through them, unless their table cannot take any.
            IF NOT EXISTS (SELECT FROM unnest(in_the_way) x WHERE x.level = 'object' OR x.level IS NULL) THEN
                entries := gmonk.describe_row_conflicts(c, x.conflicts, listed)
                FROM gmonk.saved_row_conflicts(c, pos, undone, assumed, preview, passed, sound => false) x;
            END IF;
            IF entries = '{}' THEN
                entries := gmonk.describe_conflicts(c, in_the_way);
            END IF;
        END IF;
        IF goes THEN
            relations := gmonk.tables_altered_by(c);
            restored := (SELECT coalesce(sum(s.rows), 0) FROM gmonk.saved_copy s WHERE s.change = c.id);
            statements := CASE WHEN options @> '{"script": true}' THEN gmonk.undo_statements(c) ELSE '{}' END;
        END IF;
        IF preview OR NOT goes OR gmonk.reversing() IS NULL THEN
            RAISE SQLSTATE 'GMK00';
        END IF;
    EXCEPTION WHEN SQLSTATE 'GMK00' THEN NULL;
    END;
END $$;
