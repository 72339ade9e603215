-- Under --partial, putting a dropped table's rows into the table that has taken its name, if it has the same columns.
--
-- The dropped table keeps its own copy in the remainder. So it can still come back whole, should its successor go.

-- A layout's columns and their types, in no particular order.
CREATE OR REPLACE FUNCTION gmonk.column_set(relation integer) RETURNS text[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT format('%I %s %s', name, type, typmod) FROM gmonk.relation r JOIN gmonk.layout l ON l.id = r.layout,
             unnest(l.names, l.types, l.typmods) u (name, type, typmod) WHERE r.id = column_set.relation ORDER BY 1);

-- The live table that has been given this dropped table's rows, or else the table itself.
CREATE OR REPLACE FUNCTION gmonk.successor_or_self(change bigint, relation integer) RETURNS integer LANGUAGE sql STABLE
RETURN coalesce((SELECT max(s.relation) FROM gmonk.saved_copy s JOIN gmonk.relation r ON r.id = s.relation
                 JOIN gmonk.relation dropped ON dropped.id = s.replaces
                 WHERE s.change = ANY (gmonk.related_roots(successor_or_self.change)) AND s.replaces = successor_or_self.relation
                   AND r.relid IS NOT NULL AND dropped.relid IS NULL), relation);

-- A foreign key's rule, with the successors in place of the tables at its ends.
CREATE OR REPLACE FUNCTION gmonk.rule_for_successors(change bigint, rule jsonb) RETURNS jsonb LANGUAGE sql STABLE
RETURN (SELECT rule || jsonb_build_object(
            'relation', child, 'columns', gmonk.columns_in(child, (rule ->> 'relation')::integer, rule -> 'columns'),
            'parent', parent, 'key', gmonk.columns_in(parent, (rule ->> 'parent')::integer, rule -> 'key'))
        FROM gmonk.successor_or_self(change, (rule ->> 'relation')::integer) child,
             gmonk.successor_or_self(change, (rule ->> 'parent')::integer) parent);

-- Give `c` a copy for the successor of each table that it has left to the remainder.
CREATE OR REPLACE FUNCTION gmonk.copy_for_successors(c gmonk.schema_change, rest bigint) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    t record;
    second gmonk.saved_copy;
BEGIN
    FOR t IN SELECT s.*, r AS successor FROM gmonk.saved_copy s
             JOIN gmonk.schema_part p ON p.change = rest AND facet = '' AND (before).kind = 'table' AND (before).relation = s.relation
             JOIN gmonk.relation r ON r.relid = (gmonk.object_with_name(before)).objid::regclass JOIN pg_class k ON k.oid = r.relid
             WHERE s.change = rest AND s.kind = 'table' AND s.rows > 0 AND relkind = 'r' AND gmonk.is_captured(r)
               AND NOT gmonk.hides_values(r) AND gmonk.column_set(r.id) = gmonk.column_set(s.relation)
               AND gmonk.successor_or_self(c.id, s.relation) = s.relation LOOP
        second := gmonk.new_copy(c.id, (t.successor).id, 'rows');
        EXECUTE format('INSERT INTO gmonk.saved_row SELECT $1, ARRAY[%s] FROM gmonk.saved_row WHERE copy = $2', (
            SELECT string_agg(format('cells[%s]', array_position(t.names, name)), ', ' ORDER BY n)
            FROM unnest(second.names) WITH ORDINALITY u (name, n))) USING second.id, t.id;
        UPDATE gmonk.saved_copy SET rows = t.rows, replaces = t.relation WHERE id = second.id;
    END LOOP;
END $$;

-- A successor that is gone, or that a preview assumes to be, needs no rows.
CREATE OR REPLACE FUNCTION gmonk.moot_copies(c gmonk.schema_change, assumed bigint[]) RETURNS bigint[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT s.id FROM gmonk.saved_copy s JOIN gmonk.relation r ON r.id = s.relation
             WHERE s.change = (c).id AND replaces IS NOT NULL AND (r.relid IS NULL OR EXISTS (
                 SELECT FROM gmonk.schema_part WHERE change = ANY (assumed) AND facet = '' AND (before).id IS NULL
                   AND (after).kind = 'table' AND (after).relation = r.id)));

-- The successor has sequences of its own, which must not hand out the ids that it has been given.
CREATE OR REPLACE FUNCTION gmonk.raise_successor_sequences(saved gmonk.saved_copy) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.raise_sequences(r, format('SELECT cells[(%L::integer[])[%%s]] FROM gmonk.saved_row WHERE copy = %s', ARRAY(
        SELECT array_position(saved.columns, id) FROM unnest(l.column_ids) WITH ORDINALITY u (id, n) ORDER BY n), saved.id), NULL)
    FROM gmonk.relation r JOIN gmonk.layout l ON l.id = r.layout WHERE r.id = saved.relation AND saved.replaces IS NOT NULL;
END $$;

-- This table, and those whose copies may hold the same rows.
CREATE OR REPLACE FUNCTION gmonk.sharing_saved_rows(relation integer) RETURNS integer[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT relation UNION SELECT unnest(ARRAY[s.relation, s.replaces]) FROM gmonk.saved_copy s
             WHERE s.replaces IS NOT NULL AND sharing_saved_rows.relation IN (s.relation, s.replaces));
