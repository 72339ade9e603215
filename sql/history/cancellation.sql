-- Which changes still stand, given that a change and its undo cancel each other.
-- gmonk/journal/cancellation.py is the same rule for the planner, and a test holds the two together.

-- A change and its undo cancel out. If a longer chain stands, this gives its newest link, which has the latest images.
CREATE OR REPLACE FUNCTION gmonk.standing_changes(relation integer, since bigint, undone int8multirange)
RETURNS SETOF gmonk.change LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT (c).* FROM (
        SELECT c, count(*) OVER chain AS links, max(pos) OVER chain AS newest FROM gmonk.change c
        WHERE c.relation = standing_changes.relation AND pos > since AND (root IS NOT NULL OR NOT undone @> pos)
          AND (undone @> root) IS NOT TRUE
        WINDOW chain AS (PARTITION BY coalesce(root, pos))) x
    WHERE links % 2 = 1 AND (c).pos = newest AND (c).kind <> 'n' AND NOT undone @> (c).pos
    UNION ALL  -- only an action's changes can be undone, so these are in no chain
    SELECT * FROM gmonk.packed_between(standing_changes.relation, since + 1, @LAST_POSITION@) WHERE NOT undone @> pos;
END;

-- Those that wrote to a row which is still there. Equal rows of a table with no key cannot be told apart.
CREATE OR REPLACE FUNCTION gmonk.standing_rows(relation integer, since bigint, undone int8multirange)
RETURNS SETOF gmonk.change LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT (c).* FROM (
        SELECT c, max(pos) FILTER (WHERE kind = 'd') OVER (PARTITION BY coalesce(moved, key)) AS deleted
        FROM gmonk.standing_changes(relation, since, undone) c) x
    WHERE (c).kind <> 'd' AND (deleted IS NULL OR deleted < (c).pos
                               OR (SELECT l.key = '{}' FROM gmonk.layout l WHERE id = (c).layout));
END;

-- What undoing `change` means today: for an original that was undone and redone, undoing the redo.
-- Null if it is undone already.
CREATE OR REPLACE FUNCTION gmonk.standing_schema_change(change bigint) RETURNS gmonk.schema_change LANGUAGE sql STABLE
RETURN (SELECT newest FROM gmonk.schema_change c,
               LATERAL (SELECT x FROM gmonk.schema_change x WHERE root = c.root ORDER BY id DESC LIMIT 1) n (newest)
        WHERE c.id = change AND ((newest).id = c.id OR c.id = c.root AND NOT (newest).negated));

-- Of the links of a chain that come after `since`, pairs cancel out. One with no event is this transaction's own,
-- and a chain that is `assumed` undone has one more. A link is no later write to itself.
CREATE OR REPLACE FUNCTION gmonk.schema_change_cancelled(id bigint, since bigint, assumed bigint[] DEFAULT '{}') RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER @PIN_PATH@ AS $$
#variable_conflict use_variable
BEGIN
    RETURN EXISTS (SELECT FROM gmonk.event e WHERE e.pos = since AND e.kind = 'schema' AND e.ref = gmonk.journaled_as(id)) OR (
        SELECT count(*) > 0 AND ((count(*) % 2 = 1) = bool_or(assumed_one.id IS NOT NULL) OR max(link.id) <> id)
        FROM gmonk.schema_change c JOIN gmonk.schema_change link ON link.root = c.root
        LEFT JOIN LATERAL (SELECT a.id FROM gmonk.schema_change a
                           WHERE a.root = c.root AND a.id = ANY (assumed) LIMIT 1) assumed_one ON true
        WHERE c.id = id AND NOT link.forgotten
          AND NOT EXISTS (SELECT FROM gmonk.event e
                          WHERE e.kind = 'schema' AND e.relation IS NULL AND e.ref = coalesce(link.split_from, link.id) AND e.pos <= since));
END $$;
