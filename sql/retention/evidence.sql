-- Finding the untagged changes that must be kept, because an action's drift check reads them.
--
-- Those are its *evidence*. `expired` lists actions to
-- treat as gone already, for a dry run. The look-ups mirror those of gmonk/journal/table_history.py.

-- With its share of the indexes. Large images are counted as stored, and not fetched.
CREATE OR REPLACE FUNCTION gmonk.change_bytes(key text, moved text, before text, after text) RETURNS integer LANGUAGE sql STABLE
RETURN 120 + 2 * pg_column_size(key) + coalesce(2 * pg_column_size(moved), 0)
       + coalesce(pg_column_size(before), 0) + coalesce(pg_column_size(after), 0);

CREATE OR REPLACE FUNCTION gmonk.owned_positions(expired bigint[]) RETURNS int8multirange LANGUAGE sql STABLE
RETURN (SELECT coalesce(range_agg(int8range(id, last_pos, '[]')), '{}') FROM gmonk.action
        WHERE NOT EXISTS (SELECT FROM unnest(expired) e WHERE e = id));

-- The tables whose later writes gmonk.data_in_the_way reads for a schema change.
CREATE OR REPLACE FUNCTION gmonk.tables_checked_for(judged bigint) RETURNS SETOF integer LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN QUERY
    SELECT s.relation FROM gmonk.schema_change c JOIN gmonk.saved_copy s ON s.change IN (c.id, c.undoes) WHERE c.id = judged
    UNION SELECT (after).relation FROM gmonk.schema_part WHERE change = judged AND facet = '' AND (before).id IS NULL
    UNION SELECT r.id FROM gmonk.schema_part p,
                 unnest(gmonk.relations_among(gmonk.dependents(ARRAY[gmonk.address_of(p.id)], detached => true))) t
          JOIN gmonk.relation r ON r.relid = t::regclass
          WHERE change = judged AND (before).id IS NULL AND (facet LIKE 'parent %' OR facet = '' AND (after).kind = 'extension');
END $$;

-- Where each layout at a foreign key's referencing end has its columns, and whether their values can be matched as text.
CREATE OR REPLACE FUNCTION gmonk.referencing_layouts()
RETURNS TABLE (foreign_key oid, relation integer, layout integer, places integer[], exact boolean) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT k.oid, p.relation, p.layout, p.places, gmonk.equal_as_text(conrelid, conkey) AND gmonk.equal_as_text(confrelid, confkey)
    FROM gmonk.foreign_key k, gmonk.column_places(conrelid, conkey) p WHERE conparentid = 0;
END;

-- The rows that have taken a key which one of these actions' undos would reference again: gmonk.replaced_parents
-- reads their changes. For rows in a saved copy, and keys that are not exact, that is every row that has taken any key.
CREATE OR REPLACE FUNCTION gmonk.key_takers(actions bigint[])
RETURNS TABLE (action bigint, relation integer, key text, moved text) LANGUAGE plpgsql STABLE
@PIN_PATH@ SET enable_seqscan = on SET enable_hashjoin = on SET jit = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY EXECUTE $e$
        WITH child AS MATERIALIZED (SELECT * FROM gmonk.referencing_layouts()),
        saved AS MATERIALIZED (
            SELECT a.id AS action, unnest(gmonk.pieces_of(e.ref)) AS change FROM gmonk.event e, gmonk.action_at(e.pos) a
            WHERE e.kind = 'schema' AND a.id IN (SELECT unnest($1))
        ), released AS MATERIALIZED (
            SELECT a.id AS action, foreign_key, CASE WHEN exact THEN gmonk.values_at(places, c.before) ELSE '{}' END AS value
            FROM gmonk.action a, LATERAL (SELECT * FROM gmonk.change WHERE pos BETWEEN a.id AND a.last_pos OFFSET 0) c
            JOIN child USING (layout)
            WHERE a.id IN (SELECT unnest($1)) AND a.relations && ARRAY(SELECT DISTINCT relation FROM child)
              AND c.kind <> 'i' AND gmonk.changes_cells(c.kind, c.after, places)
            UNION SELECT action, foreign_key, '{}' FROM saved JOIN gmonk.saved_copy USING (change) JOIN child USING (relation)
        ), parent AS MATERIALIZED (
            SELECT foreign_key, since, p.* FROM (SELECT foreign_key, min(action) AS since FROM released GROUP BY 1) r
            JOIN pg_constraint k ON k.oid = foreign_key, gmonk.column_places(confrelid, confkey) p
        ), taken AS MATERIALIZED (
            SELECT foreign_key, c.relation, c.key, c.moved, c.pos, value
            FROM gmonk.change c JOIN parent USING (layout), LATERAL (VALUES (gmonk.values_at(places, after, before)), ('{}')) v (value)
            WHERE c.pos >= (SELECT min(since) FROM parent) AND c.pos >= since AND kind <> 'd' AND gmonk.changes_cells(kind, after, places))
        SELECT action, relation, key, moved FROM released JOIN taken USING (foreign_key, value) WHERE pos >= action
        UNION ALL  -- a foreign key that was dropped with its table is only in the schema change
        SELECT action, r.id, c.key, c.moved FROM saved JOIN gmonk.schema_part p USING (change)
        JOIN gmonk.relation top ON top.id = ((p.before).rule ->> 'parent')::integer, unnest(gmonk.parent_relations(top.relid)) r (id),
        LATERAL (SELECT key, moved FROM gmonk.change WHERE relation = r.id AND pos + 0 > action AND (
            kind = 'i' OR moved IS NOT NULL OR kind = 'u' AND gmonk.changes_cells(kind, after, (
                SELECT array_agg(array_position(l.column_ids, k.id::integer)) FROM gmonk.layout l,
                jsonb_array_elements_text((p.before).rule -> 'key') k (id) WHERE l.id = layout))) OFFSET 0) c
        WHERE (p.after).id IS NULL $e$ USING actions;
END $$;

-- From where on each action that is not yet given up watches which row; with a null key, the whole table.
CREATE OR REPLACE FUNCTION gmonk.rows_of_kept_actions(expired bigint[])
RETURNS TABLE (action bigint, relation integer, key text, pos bigint) LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH kept AS MATERIALIZED (
        SELECT id, last_pos FROM gmonk.action a JOIN (
            SELECT id FROM gmonk.action WHERE kind <> 'effect'
            EXCEPT SELECT unnest(expired)
            EXCEPT SELECT jsonb_array_elements(detail -> 'actions')::bigint FROM gmonk.event WHERE kind = 'gap') k USING (id)
    ), rekeyed AS MATERIALIZED (  -- before this, the table's keys meant something else
        SELECT s.relation, max(s.pos) AS at FROM (
            SELECT e.relation, e.pos, gmonk.identity(l) <> lag(gmonk.identity(l)) OVER (PARTITION BY e.relation ORDER BY e.pos) AS differs
            FROM gmonk.event e JOIN gmonk.layout l ON l.id = e.ref WHERE e.kind = 'layout') s
        WHERE differs GROUP BY 1
    ), own AS (
        SELECT a.id, c.* FROM kept a, LATERAL (
            SELECT x.relation, x.key, x.moved, x.pos FROM gmonk.change x WHERE x.pos BETWEEN a.id AND a.last_pos OFFSET 0) c
        UNION ALL  -- a replay or an override stands in for the action that it repairs
        SELECT a.id, x.relation, x.key, x.moved, x.pos FROM gmonk.change x JOIN kept a ON a.id = x.owner WHERE x.undoes IS NULL)
    SELECT o.id, o.relation, CASE WHEN r.at IS NULL OR r.at < o.pos THEN k.key END, o.pos
    FROM own o LEFT JOIN rekeyed r USING (relation), LATERAL (VALUES (o.key), (o.moved)) k (key) WHERE k.key IS NOT NULL
    UNION ALL
    SELECT a.id, t, NULL, e.pos FROM gmonk.event e, gmonk.action_at(e.pos) a, unnest(gmonk.pieces_of(e.ref)) piece, gmonk.tables_checked_for(piece) t
    WHERE e.kind = 'schema' AND a.id IN (SELECT id FROM kept) AND t IS NOT NULL
    UNION ALL
    SELECT t.action, t.relation, k.key, t.action FROM gmonk.key_takers(ARRAY(SELECT id FROM kept)) t,
           LATERAL (VALUES (t.key), (t.moved)) k (key) WHERE k.key IS NOT NULL;
END;

-- The same for all actions together, following each row to the keys that it has moved to. In a table with no key
-- every update is such a move. The walk ignores time, which keeps it linear and at worst keeps too much.
CREATE OR REPLACE FUNCTION gmonk.evidence_keys(expired bigint[]) RETURNS TABLE (relation integer, key text, since bigint)
LANGUAGE sql STABLE SET enable_nestloop = on
BEGIN ATOMIC
    WITH RECURSIVE seed AS MATERIALIZED (
        SELECT a.relation, a.key COLLATE "C", min(a.pos) AS since FROM gmonk.rows_of_kept_actions(expired) a GROUP BY 1, 2
    ), move AS MATERIALIZED (
        SELECT c.relation, c.key, c.moved, c.pos
        FROM (SELECT s.relation, min(s.since) AS first FROM seed s GROUP BY 1) t
        JOIN gmonk.change c ON c.relation = t.relation AND c.moved IS NOT NULL AND c.pos + 0 > t.first
    ), reached (relation, key, first) AS (
        SELECT m.relation, m.moved, min(m.pos) OVER (PARTITION BY m.relation)
        FROM move m JOIN seed s ON (s.relation, s.key) = (m.relation, m.key) AND m.pos > s.since
        UNION
        SELECT r.relation, c.moved, r.first FROM reached r, LATERAL (
            SELECT x.moved FROM gmonk.change x
            WHERE (x.relation, x.key) = (r.relation, r.key) AND x.moved IS NOT NULL AND x.pos + 0 > r.first OFFSET 0) c)
    SELECT w.relation, w.key, min(w.since) FROM (SELECT * FROM seed UNION ALL SELECT * FROM reached) w GROUP BY 1, 2;
END;

-- `subject` is the watched key that needs the change; null if only a watch on the whole table does.
CREATE OR REPLACE FUNCTION gmonk.evidence(expired bigint[])
RETURNS TABLE (pos bigint, relation integer, subject text, moves boolean, bytes integer)
LANGUAGE plpgsql STABLE SECURITY DEFINER @PIN_PATH@ SET enable_seqscan = off AS $$
#variable_conflict use_column
DECLARE
    owned int8multirange := gmonk.owned_positions(expired);
BEGIN
    RETURN QUERY
    SELECT DISTINCT ON (c.pos) c.pos, w.relation, w.key, c.moved IS NOT NULL, gmonk.change_bytes(c.key, moved, before, after)
    FROM gmonk.evidence_keys(expired) w, LATERAL (
        SELECT * FROM gmonk.change WHERE relation = w.relation AND key = w.key AND (pos >> 16)::integer >= (since >> 16)::integer
        UNION ALL SELECT * FROM gmonk.change WHERE relation = w.relation AND moved = w.key
        UNION ALL SELECT * FROM gmonk.change WHERE relation = w.relation AND w.key IS NULL OFFSET 0) c
    WHERE c.pos > since AND NOT owned @> c.pos ORDER BY c.pos, w.key NULLS LAST;
END $$;

-- The changes up to `last` that are in no action and are no evidence.
CREATE OR REPLACE FUNCTION gmonk.unneeded_changes(expired bigint[], last bigint) RETURNS SETOF bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER @PIN_PATH@ SET enable_nestloop = off AS $$
DECLARE
    owned int8multirange := gmonk.owned_positions(expired);
BEGIN
    RETURN QUERY EXECUTE $e$
        WITH w AS MATERIALIZED (SELECT * FROM gmonk.evidence_keys($1))
        SELECT pos FROM gmonk.change c WHERE pos <= $2 AND NOT (SELECT $3) @> pos
           AND NOT EXISTS (SELECT FROM w WHERE w.relation = c.relation AND w.key = c.key AND since < pos)
           AND NOT EXISTS (SELECT FROM w WHERE w.relation = c.relation AND w.key = c.moved AND since < pos)
           AND NOT EXISTS (SELECT FROM w WHERE w.relation = c.relation AND w.key IS NULL AND since < pos) $e$
    USING expired, last, owned;
END $$;

-- The actions that need a change at or before `lasts` of any of these rows (a null key: of a whole table only).
CREATE OR REPLACE FUNCTION gmonk.actions_needing(expired bigint[], relations integer[], keys text[], lasts bigint[])
RETURNS TABLE (relation integer, action bigint) LANGUAGE plpgsql STABLE SECURITY DEFINER @PIN_PATH@ SET enable_seqscan = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH RECURSIVE given AS (
        SELECT relation, key COLLATE "C", last, max(last) OVER (PARTITION BY relation) AS latest
        FROM unnest(relations, keys, lasts) u (relation, key, last)
    ), source (relation, key, last) AS (  -- the keys that those rows had before
        SELECT relation, c.key, latest FROM given g, LATERAL (
            SELECT key FROM gmonk.change WHERE relation = g.relation AND moved = g.key AND pos + 0 <= g.last OFFSET 0) c
        UNION
        SELECT relation, c.key, last FROM source s, LATERAL (
            SELECT key FROM gmonk.change WHERE relation = s.relation AND moved = s.key AND pos + 0 <= s.last OFFSET 0) c
    ), lost AS (
        SELECT relation, key, last FROM given WHERE key IS NOT NULL UNION ALL SELECT * FROM source
        UNION ALL SELECT DISTINCT relation, @ABSENT@, latest FROM given)  -- no key holds this byte
    SELECT DISTINCT relation, a.action FROM gmonk.rows_of_kept_actions(expired) a JOIN lost l USING (relation)
    WHERE coalesce(a.key, @ABSENT@) COLLATE "C" = l.key AND a.pos <= l.last;
END $$;

-- Block these actions, and any that is later adopted from these transactions, before their evidence goes.
CREATE OR REPLACE FUNCTION gmonk.give_up_actions(relation integer, actions bigint[], xids bigint[], reason text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.post('gap', relation, body => jsonb_build_object('reason', reason, 'actions', actions, 'xids', xids));
END $$;
