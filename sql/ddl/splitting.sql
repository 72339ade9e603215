-- Splitting a schema change in two, so that a part of it can be undone.
--
-- What stays is moved to a *remainder*: a new schema change at the same place in the journal. Each piece is then undone
-- and redone like any other change, so nothing comes back twice. Remainders are undone in the order of their ids.

-- Equal rows share an id, and a row keeps it when it moves to another copy.
CREATE OR REPLACE FUNCTION gmonk.saved_row_id(relation integer, cells text[]) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN hashint8extended(hash_array_extended(cells, 0), relation) # hash_array_extended(cells, relation);

-- An undo's own link cannot be split, nor a redo that put rows back: both remove rows that another link has saved.
CREATE OR REPLACE FUNCTION gmonk.can_split(c gmonk.schema_change) RETURNS boolean LANGUAGE sql STABLE
RETURN NOT (c).negated AND NOT EXISTS (SELECT FROM gmonk.saved_copy WHERE change = (c).undoes AND kind = 'rows' AND rows > 0);

-- The other pieces of its statement that are not undone.
CREATE OR REPLACE FUNCTION gmonk.standing_pieces(c gmonk.schema_change) RETURNS bigint[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT s.id FROM unnest(gmonk.related_roots((c).id)) r, gmonk.standing_schema_change(r) s
             WHERE r <> (c).root AND s.id IS NOT NULL);

-- Whether the change has anything to undo.
CREATE OR REPLACE FUNCTION gmonk.has_work(change bigint) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM gmonk.schema_part p WHERE p.change = has_work.change AND facet <> 'position')
    OR EXISTS (SELECT FROM gmonk.saved_copy s WHERE s.change = has_work.change AND rows > 0);

CREATE OR REPLACE FUNCTION gmonk.is_empty_remainder(rest bigint) RETURNS boolean LANGUAGE sql STABLE
RETURN NOT EXISTS (SELECT FROM gmonk.schema_part WHERE change = rest UNION ALL SELECT FROM gmonk.saved_copy WHERE change = rest);

-- An action is undone once all its pieces are. A preview, whose split is rolled back, need not count.
CREATE OR REPLACE FUNCTION gmonk.count_remainders(c gmonk.schema_change, more integer) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    UPDATE gmonk.action SET standing = standing + more
    WHERE id IN (c.owner, (SELECT a.id FROM gmonk.action_at(gmonk.position_of(c.id)) a)) AND gmonk.reversing() IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION gmonk.new_remainder(c gmonk.schema_change) RETURNS bigint LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    rest bigint := nextval('gmonk.schema_change_id_seq');
BEGIN
    INSERT INTO gmonk.schema_change (id, op, shown, names, root, owner, split_from, origin)
    VALUES (rest, c.op, c.shown, c.names, rest, c.owner, gmonk.journaled_as(c.id), gmonk.origin_of(c.id));
    PERFORM gmonk.count_remainders(c, 1);
    RETURN rest;
END $$;

-- An empty copy like `saved`, for another change.
CREATE OR REPLACE FUNCTION gmonk.similar_copy(saved gmonk.saved_copy, change bigint) RETURNS bigint LANGUAGE sql
BEGIN ATOMIC
    INSERT INTO gmonk.saved_copy (change, relation, kind, columns, names, matched, keyed, rows, replaces)
    VALUES (change, (saved).relation, (saved).kind, (saved).columns, (saved).names, (saved).matched, (saved).keyed, 0, (saved).replaces)
    RETURNING id;
END;

-- Move the rows that are among the `ids`, or else all the others, to the remainder. Returns how many there were.
-- A dropped table comes back without them, so for the remainder they are like truncated rows.
-- The tests on `ids` are worded so that they never become <> ALL, which PostgreSQL 14 does not hash.
CREATE OR REPLACE FUNCTION gmonk.hold_rows(saved gmonk.saved_copy, rest bigint, ids bigint[], among boolean) RETURNS bigint
LANGUAGE plpgsql @PIN_PATH@ SET plan_cache_mode = force_custom_plan SET jit = off AS $$
DECLARE
    held gmonk.saved_copy := saved;
    moved bigint := (SELECT count(*) FROM gmonk.saved_row
                     WHERE copy = saved.id AND (gmonk.saved_row_id(saved.relation, cells) = ANY (ids)) IS NOT DISTINCT FROM among);
BEGIN
    held.kind := CASE saved.kind WHEN 'table' THEN 'rows' ELSE saved.kind END;
    held.id := (SELECT id FROM gmonk.saved_copy WHERE change = rest AND relation = saved.relation AND columns = saved.columns);
    IF moved = 0 THEN
        RETURN 0;
    ELSIF held.id IS NULL AND moved * 2 > saved.rows THEN  -- less to write: the copy changes hands, and the others move
        held.id := saved.id;
        UPDATE gmonk.saved_copy SET change = rest, kind = held.kind WHERE id = held.id;
        saved.id := gmonk.similar_copy(saved, saved.change);
        UPDATE gmonk.saved_row SET copy = saved.id
        WHERE copy = held.id AND (gmonk.saved_row_id(saved.relation, cells) = ANY (ids)) IS DISTINCT FROM among;
        UPDATE gmonk.saved_copy SET rows = moved WHERE id = held.id;
    ELSE
        held.id := coalesce(held.id, gmonk.similar_copy(held, rest));
        UPDATE gmonk.saved_row SET copy = held.id
        WHERE copy = saved.id AND (gmonk.saved_row_id(saved.relation, cells) = ANY (ids)) IS NOT DISTINCT FROM among;
        UPDATE gmonk.saved_copy SET rows = rows + moved WHERE id = held.id;
    END IF;
    UPDATE gmonk.saved_copy SET rows = saved.rows - moved WHERE id = saved.id;
    DELETE FROM gmonk.saved_copy WHERE id = saved.id AND rows = 0 AND kind = 'rows';
    RETURN moved;
END $$;

-- Move the cells of these columns to the remainder.
CREATE OR REPLACE FUNCTION gmonk.hold_columns(saved gmonk.saved_copy, rest bigint, held integer[]) RETURNS void
LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    half record;
    piece gmonk.saved_copy := saved;
BEGIN
    IF saved.columns[saved.matched + 1:] <@ held THEN
        UPDATE gmonk.saved_copy SET change = rest WHERE id = saved.id;
    ELSIF saved.columns[saved.matched + 1:] && held THEN
        FOR half IN SELECT change, array_agg(id ORDER BY n) AS columns, array_agg(name ORDER BY n) AS names,
                           string_agg(format('cells[%s]', n), ', ' ORDER BY n) AS cells
                    FROM unnest(ARRAY[saved.change, rest]) change, unnest(saved.columns, saved.names) WITH ORDINALITY u (id, name, n)
                    WHERE n <= saved.matched OR (id = ANY (held)) = (change = rest) GROUP BY change LOOP
            SELECT half.columns, half.names INTO piece.columns, piece.names;
            piece.id := gmonk.similar_copy(piece, half.change);
            EXECUTE format('INSERT INTO gmonk.saved_row SELECT $1, ARRAY[%s] FROM gmonk.saved_row WHERE copy = $2', half.cells)
            USING piece.id, saved.id;
            UPDATE gmonk.saved_copy SET rows = saved.rows WHERE id = piece.id;
        END LOOP;
        DELETE FROM gmonk.saved_row WHERE copy = saved.id;
        DELETE FROM gmonk.saved_copy WHERE id = saved.id;
    END IF;
END $$;

-- Move these objects to the remainder with what was saved of them, and all that was saved of the tables `relations`.
CREATE OR REPLACE FUNCTION gmonk.hold_objects(c gmonk.schema_change, rest bigint, objects text[], relations integer[]) RETURNS void
LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    parts gmonk.part[] := ARRAY(SELECT coalesce(before, after) FROM gmonk.schema_part
                                WHERE change = c.id AND id = ANY (objects) AND facet IN ('', 'type'));
BEGIN
    UPDATE gmonk.schema_part SET change = rest WHERE change = c.id AND id = ANY (objects);
    UPDATE gmonk.saved_copy SET change = rest
    WHERE change = c.id AND relation = ANY (relations || ARRAY(SELECT relation FROM unnest(parts) WHERE kind = 'table'));
    PERFORM gmonk.hold_columns(s, rest, ARRAY(SELECT column_id FROM unnest(parts) p WHERE p.relation = s.relation AND p.kind = 'column'))
    FROM unnest(ARRAY(SELECT x FROM gmonk.saved_copy x WHERE change = c.id AND kind = 'cells')) s;
END $$;

-- Record that these constraints, NOT NULLs and their other facets are still to come back.
CREATE OR REPLACE FUNCTION gmonk.hold_constraints(c gmonk.schema_change, rest bigint, parts gmonk.part[]) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    DELETE FROM gmonk.schema_part WHERE change = (c).id AND (id, facet) IN (SELECT id, facet FROM unnest(parts));
    INSERT INTO gmonk.schema_part SELECT rest, p.id, p.facet, p, NULL FROM unnest(parts) p;
END;

-- The columns that are there already, and for some of whose rows the change has cells.
CREATE OR REPLACE FUNCTION gmonk.refilled_columns(saved gmonk.saved_copy) RETURNS integer[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT unnest((saved).columns[(saved).matched + 1:]) WHERE (saved).kind = 'cells' AND gmonk.is_split((saved).change)
             EXCEPT SELECT (coalesce(before, after)).column_id FROM gmonk.schema_part
             WHERE change = (saved).change AND facet IN ('', 'type') AND (coalesce(before, after)).relation = (saved).relation);
