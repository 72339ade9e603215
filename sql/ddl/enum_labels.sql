-- Undoing ALTER TYPE ... ADD VALUE. PostgreSQL cannot remove a label, so it is blocked unless the same reversal drops the
-- label's type, as after a reset and rebuild. Its own undo then changes nothing, and the label goes with the type.

-- The parts of the labels, if adding them is all that the statement did which this change or its undo or redo stands for.
CREATE OR REPLACE FUNCTION gmonk.added_labels(c gmonk.schema_change) RETURNS gmonk.part[] LANGUAGE sql STABLE
RETURN (SELECT array_agg(after) FROM gmonk.schema_part WHERE change = (c).root AND (c).op LIKE '%alter-type'
        HAVING bool_and((before).id IS NULL AND (after).kind = 'enum label'));

-- The change that made their type, if it is among the positions that the reversal takes back.
CREATE OR REPLACE FUNCTION gmonk.change_dropping_labels(labels gmonk.part[], undone int8multirange) RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT max(s.id) FROM gmonk.schema_part p, gmonk.standing_schema_change(p.change) s
        WHERE p.id = (labels[1]).parent AND facet = '' AND (before).id IS NULL AND undone @> gmonk.position_of(p.change));

-- Why such a change cannot be undone, or its undo reversed. `dropper` is from gmonk.change_dropping_labels.
CREATE OR REPLACE FUNCTION gmonk.why_labels_stay(c gmonk.schema_change, labels gmonk.part[], dropper bigint, assumed bigint[])
RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN NOT (c).negated THEN CASE WHEN dropper IS NULL THEN format('%s cannot be removed', (labels[1]).label) END
            WHEN NOT gmonk.is_live((labels[1]).id)
                 AND NOT EXISTS (SELECT FROM gmonk.schema_part WHERE change = ANY (assumed) AND id = (labels[1]).id)
            THEN format('%s can only come back with its type', (labels[1]).label) END;

-- Those of the changes that a pass has undone whose labels are still there, since their type has stayed after all.
-- A preview has only `assumed` them undone.
CREATE OR REPLACE FUNCTION gmonk.changes_with_lasting_labels(changes bigint[], assumed boolean) RETURNS SETOF bigint LANGUAGE sql STABLE
SECURITY DEFINER @PIN_PATH@
BEGIN ATOMIC
    SELECT DISTINCT c.id FROM gmonk.schema_change c, unnest(gmonk.added_labels(c)) l
    WHERE c.id = ANY (changes) AND NOT c.negated AND gmonk.is_live(l.id) AND NOT (assumed AND EXISTS (
        SELECT FROM gmonk.schema_part p WHERE p.change = ANY (changes) AND p.id = l.parent AND p.facet = '' AND (p.before).id IS NULL));
END;
