-- Finding the untagged changes that must be kept, because an action's drift check reads them.
--
-- Those are its *evidence*. `expired` lists actions to
-- treat as gone already, for a dry run. The look-ups mirror those of gmonk/journal/table_history.py.

-- With its share of the indexes. Large images are counted as stored, and not fetched.
CREATE OR REPLACE FUNCTION gmonk.change_bytes(key text, moved text, before text, after text) RETURNS integer LANGUAGE sql STABLE
RETURN 120 + 2 * pg_column_size(key) + coalesce(2 * pg_column_size(moved), 0)
       + coalesce(pg_column_size(before), 0) + coalesce(pg_column_size(after), 0);

-- As stored. The columns' values are not fetched.
CREATE OR REPLACE FUNCTION gmonk.pack_bytes(p gmonk.pack) RETURNS integer LANGUAGE sql STABLE
RETURN 120 + pg_column_size((p).distinct_statements) + pg_column_size((p).offsets) + pg_column_size((p).times)
       + pg_column_size((p).xids) + pg_column_size((p).statements) + pg_column_size((p).kinds) + pg_column_size((p).keys)
       + pg_column_size((p).befores) + pg_column_size((p).afters);

CREATE OR REPLACE FUNCTION gmonk.owned_positions(expired bigint[]) RETURNS int8multirange LANGUAGE sql STABLE
RETURN (SELECT coalesce(range_agg(int8range(id, last_pos, '[]')), '{}') FROM gmonk.action
        WHERE NOT EXISTS (SELECT FROM unnest(expired) e WHERE e = id));

-- The tables at either end of the constraints that a schema change's undo brings back, or that its saved rows must meet.
-- A preview tries those only where a table has been written since. One that is `unvalidated` holds only for what was written.
CREATE OR REPLACE FUNCTION gmonk.tables_constrained_by(judged bigint) RETURNS TABLE (relation integer, unvalidated boolean)
LANGUAGE plpgsql STABLE @PIN_PATH@ SET jit = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT DISTINCT unnest(gmonk.parent_relations(r.relid)), e.unvalidated IS TRUE FROM (
        SELECT unnest(ARRAY[(before).relation, ((before).rule ->> 'relation')::integer, ((before).rule ->> 'parent')::integer]),
               (after).id IS NULL AND ((before).rule @> '{"unvalidated": true}' OR facet = 'not null' AND (before).make LIKE '% NOT VALID'')')
        FROM gmonk.schema_part
        WHERE change = judged AND ((before).rule IS NOT NULL OR facet IN ('not null', 'type') AND (before).kind = 'column')
        UNION SELECT (rule ->> 'parent')::integer, rule @> '{"unvalidated": true}'
        FROM gmonk.schema_change c, gmonk.foreign_keys_of(c) WHERE c.id = judged
        UNION SELECT child.id, false FROM gmonk.schema_change c, gmonk.copied_tables(c) t JOIN gmonk.foreign_key k ON confrelid = t.relid
        JOIN gmonk.relation child ON child.relid = conrelid::regclass WHERE c.id = judged) e (id, unvalidated)
    JOIN gmonk.relation r USING (id) WHERE r.relid IS NOT NULL;
END $$;

-- The tables whose later writes gmonk.schema_conflicts reads for a schema change.
CREATE OR REPLACE FUNCTION gmonk.tables_checked_for(judged bigint) RETURNS SETOF integer LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN QUERY
    SELECT s.relation FROM gmonk.schema_change c JOIN gmonk.saved_copy s ON s.change IN (c.id, c.undoes) WHERE c.id = judged
    UNION SELECT r.id FROM gmonk.saved_copy s JOIN gmonk.relation dropped ON dropped.id = s.relation  -- see ddl/successors.sql
          JOIN gmonk.layout old ON old.id = dropped.layout JOIN gmonk.layout l USING (schema_name, table_name)
          JOIN gmonk.relation r ON r.layout = l.id
          WHERE s.change = judged AND s.kind = 'table' AND s.rows > 0 AND dropped.relid IS NULL AND r.relid IS NOT NULL
    UNION SELECT relation FROM gmonk.tables_constrained_by(judged) WHERE unvalidated
    UNION SELECT (after).relation FROM gmonk.schema_part WHERE change = judged AND facet = '' AND (before).id IS NULL
    UNION SELECT (coalesce(before, after)).relation FROM gmonk.schema_part
          WHERE change = judged AND facet = 'default' AND NOT gmonk.same(before, after)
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
            FROM (SELECT * FROM gmonk.change WHERE pos >= (SELECT min(since) FROM parent) UNION ALL
                  SELECT c.* FROM (SELECT relation, min(since) FROM parent GROUP BY 1) t (id, first),
                                  gmonk.packed_between(id, first, @LAST_POSITION@) c) c
            JOIN parent USING (layout), LATERAL (VALUES (gmonk.values_at(places, after, before)), ('{}')) v (value)
            WHERE c.pos >= since AND kind <> 'd' AND gmonk.changes_cells(kind, after, places))
        SELECT action, relation, key, moved FROM released JOIN taken USING (foreign_key, value) WHERE pos >= action
        UNION ALL  -- a foreign key that was dropped with its table is only in the schema change
        SELECT action, r.id, c.key, c.moved FROM saved JOIN gmonk.schema_part p USING (change)
        JOIN gmonk.relation top ON top.id = ((p.before).rule ->> 'parent')::integer, unnest(gmonk.parent_relations(top.relid)) r (id),
        LATERAL (SELECT key, moved FROM (SELECT * FROM gmonk.change WHERE relation = r.id AND pos + 0 > action
                                         UNION ALL SELECT * FROM gmonk.packed_between(r.id, action, @LAST_POSITION@)) c WHERE (
            kind = 'i' OR moved IS NOT NULL OR kind = 'u' AND gmonk.changes_cells(kind, after, (
                SELECT array_agg(array_position(l.column_ids, k.id::integer)) FROM gmonk.layout l,
                jsonb_array_elements_text((p.before).rule -> 'key') k (id) WHERE l.id = layout))) OFFSET 0) c
        WHERE (p.after).id IS NULL $e$ USING actions;
END $$;

-- The tables written by a later statement that names a function or view which one of these actions defined, or names
-- another that may use it. This covers what gmonk/reversal/redefinitions.py reads, but for triggers: see last_telling_writes.
CREATE OR REPLACE FUNCTION gmonk.users_of_definitions(actions bigint[]) RETURNS TABLE (action bigint, relation integer)
LANGUAGE sql STABLE SET enable_seqscan = on SET enable_nestloop = on SET jit = off
BEGIN ATOMIC
    WITH RECURSIVE defined AS MATERIALIZED (
        SELECT pos, at, lower(body ->> 'name') AS name, lower(concat(body ->> 'source', body ->> 'defaults', body ->> 'query')) AS meaning
        FROM gmonk.event, LATERAL (SELECT detail -> 'body') b (body)
        WHERE kind = 'definition' AND body ? 'name'
          AND (ref < 0 AND body ->> 'returns' IS DISTINCT FROM 'trigger' OR body ->> 'query' IS NOT NULL)
    ), named (action, name) AS (
        SELECT a.id, d.name FROM defined d JOIN gmonk.action a ON a.committed_at = d.at AND d.pos <= a.last_pos
        WHERE a.id IN (SELECT unnest(actions))
        UNION SELECT n.action, d.name FROM named n JOIN defined d ON strpos(d.meaning, n.name) > 0
    ), used AS MATERIALIZED (
        SELECT n.name, s.relation, max(s.id) AS last
        FROM (SELECT name, min(action) AS since FROM named GROUP BY 1) n
        JOIN gmonk.statement s ON s.id > n.since JOIN gmonk.statement t ON t.id = s.source
        WHERE s.kind IN ('i', 'u', 'd') AND strpos(lower(concat(t.text, s.stack)), n.name) > 0 GROUP BY 1, 2)
    SELECT DISTINCT n.action, l.relation FROM named n JOIN used u ON u.name = n.name AND u.last > n.action
    JOIN gmonk.layout l ON u.relation = ANY (l.relation || l.ancestors)
    UNION SELECT n.action, gmonk.default_callers(array_agg(n.name)) FROM named n GROUP BY 1;
END;

-- The other tables that have ever shared an ancestor with this one.
CREATE OR REPLACE FUNCTION gmonk.siblings(of_relation integer) RETURNS SETOF integer LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT DISTINCT other.relation FROM gmonk.layout own, gmonk.layout other
    WHERE own.relation = of_relation AND own.ancestors <> '{}' AND other.relation <> own.relation AND other.ancestors && own.ancestors;
END;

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
    ), own AS NOT MATERIALIZED (
        SELECT a.id, c.* FROM kept a, LATERAL (
            SELECT x.relation, x.key, x.moved, x.pos FROM gmonk.change x WHERE x.pos BETWEEN a.id AND a.last_pos OFFSET 0) c
        UNION ALL  -- a replay or an override stands in for the action that it repairs
        SELECT a.id, x.relation, x.key, x.moved, x.pos FROM gmonk.change x JOIN kept a ON a.id = x.owner WHERE x.undoes IS NULL)
    SELECT o.id, o.relation, CASE WHEN r.at IS NULL OR r.at < o.pos THEN k.key END, o.pos
    FROM own o LEFT JOIN rekeyed r USING (relation), LATERAL (VALUES (o.key), (o.moved)) k (key) WHERE k.key IS NOT NULL
    UNION ALL  -- any later delete may then be of its row, and any insert into a sibling may show that it was a move
    SELECT o.id, sibling, NULL, o.pos FROM (
        SELECT o.id, o.relation, min(o.pos) AS pos FROM own o JOIN rekeyed r USING (relation)
        WHERE r.at >= o.pos AND EXISTS (SELECT FROM rekeyed JOIN gmonk.layout l USING (relation) WHERE l.ancestors <> '{}')
        GROUP BY 1, 2) o, gmonk.siblings(o.relation) sibling
    UNION ALL
    SELECT a.id, t, NULL, e.pos FROM gmonk.event e, gmonk.action_at(e.pos) a, unnest(gmonk.pieces_of(e.ref)) piece, gmonk.tables_checked_for(piece) t
    WHERE e.kind = 'schema' AND a.id IN (SELECT id FROM kept) AND t IS NOT NULL
    UNION ALL
    SELECT u.action, u.relation, NULL, u.action FROM gmonk.users_of_definitions(ARRAY(SELECT id FROM kept)) u
    UNION ALL
    SELECT t.action, t.relation, k.key, t.action FROM gmonk.key_takers(ARRAY(SELECT id FROM kept)) t,
           LATERAL (VALUES (t.key), (t.moved)) k (key) WHERE k.key IS NOT NULL;
END;

-- The same for all actions together, following each row to the keys that it has moved to. In a table with no key
-- every update is such a move. The walk ignores time, which keeps it linear and at worst keeps too much.
-- A key is also watched in each sibling partition that it was inserted into, which shows that a delete only moved the row.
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
            WHERE (x.relation, x.key) = (r.relation, r.key) AND x.moved IS NOT NULL AND x.pos + 0 > r.first OFFSET 0) c
    ), watched AS MATERIALIZED (
        SELECT * FROM seed UNION ALL SELECT * FROM reached
    ), arrived AS (
        SELECT sibling, c.key, t.first FROM (
            SELECT w.relation, array_agg(w.key) AS wanted, min(w.since) AS first FROM watched w
            WHERE w.key IS NOT NULL AND w.relation IN (SELECT l.relation FROM gmonk.layout l WHERE l.ancestors <> '{}') GROUP BY 1) t,
        gmonk.siblings(t.relation) sibling, LATERAL (
            SELECT x.key FROM gmonk.change x WHERE x.relation = sibling AND x.key = ANY (t.wanted) AND x.kind = 'i' AND x.pos + 0 > t.first
            UNION SELECT x.key FROM gmonk.packed_at_keys(sibling, t.wanted, t.first + 1, @LAST_POSITION@, '{i}') x) c)
    SELECT w.relation, w.key, min(w.since) FROM (SELECT * FROM watched UNION ALL SELECT * FROM arrived) w GROUP BY 1, 2;
END;

-- The evidence among the packed changes up to `last`, each with its pack's `first` and its share of that pack's size.
CREATE OR REPLACE FUNCTION gmonk.packed_evidence(expired bigint[], last bigint)
RETURNS TABLE (relation integer, first bigint, pos bigint, subject text, bytes float8) LANGUAGE plpgsql STABLE
@PIN_PATH@ SET enable_seqscan = off SET enable_mergejoin = off SET enable_nestloop = off SET jit = off AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM gmonk.packs_across(int8multirange(int8range(0, last, '[]')))) THEN
        RETURN;
    END IF;
    RETURN QUERY EXECUTE $e$
        WITH w AS MATERIALIZED (SELECT * FROM gmonk.evidence_keys($1)),
        watched AS (SELECT relation AS id, array_agg(key) AS wanted, min(since) AS start, min(since) FILTER (WHERE key IS NULL) AS whole
                    FROM w GROUP BY 1),
        candidate AS (
            SELECT t.id, t.whole, p.first, p.bytes, c.* FROM watched t, LATERAL (
                SELECT first, offsets, keys, gmonk.pack_bytes(p)::float8 / changes AS bytes
                FROM gmonk.packs_between(id, start, $2) p WHERE whole IS NOT NULL
                UNION ALL SELECT first, offsets, keys, gmonk.pack_bytes(p)::float8 / changes
                FROM gmonk.packs_holding(id, wanted, start, $2) p WHERE whole IS NULL OFFSET 0) p,
            gmonk.pack_keys(p.first, p.offsets, p.keys) c WHERE c.pos <= $2)
        SELECT c.id, c.first, c.pos, w.key, c.bytes FROM candidate c
        LEFT JOIN w ON (w.relation, w.key) = (c.id, c.key COLLATE "C") AND w.since < c.pos WHERE w.key IS NOT NULL OR c.pos > c.whole $e$
    USING expired, last;
END $$;

-- `subject` is the watched key that needs the change; null if only a watch on the whole table does.
CREATE OR REPLACE FUNCTION gmonk.evidence(expired bigint[])
RETURNS TABLE (pos bigint, relation integer, subject text, moves boolean, bytes float8)
LANGUAGE plpgsql STABLE SECURITY DEFINER @PIN_PATH@ SET enable_seqscan = off AS $$
#variable_conflict use_column
DECLARE
    owned int8multirange := gmonk.owned_positions(expired);
BEGIN
    RETURN QUERY
    SELECT DISTINCT ON (c.pos) c.pos, w.relation, w.key, c.moved IS NOT NULL, gmonk.change_bytes(c.key, moved, before, after)::float8
    FROM gmonk.evidence_keys(expired) w, LATERAL (
        SELECT * FROM gmonk.change WHERE relation = w.relation AND key = w.key AND (pos >> 16)::integer >= (since >> 16)::integer
        UNION ALL SELECT * FROM gmonk.change WHERE relation = w.relation AND moved = w.key
        UNION ALL SELECT * FROM gmonk.change WHERE relation = w.relation AND w.key IS NULL OFFSET 0) c
    WHERE c.pos > since AND NOT owned @> c.pos ORDER BY c.pos, w.key NULLS LAST;
    RETURN QUERY SELECT pos, relation, subject, false, bytes FROM gmonk.packed_evidence(expired, @LAST_POSITION@);
END $$;

-- Any write to a table with triggers can be in an action's way: a trigger might have refused it without the action, or
-- the action may have redefined the trigger. Any write to one of gmonk.tables_constrained_by makes a preview look at its rows.
-- One such write shows that as well as a million. So these are the positions, after the oldest kept action, of each such
-- table's last write of each kind before each change of definitions, and of all.
CREATE OR REPLACE FUNCTION gmonk.last_telling_writes(expired bigint[]) RETURNS bigint[] LANGUAGE plpgsql STABLE
@PIN_PATH@ SET enable_nestloop = on SET enable_seqscan = off SET jit = off AS $$
DECLARE
    owned int8multirange := gmonk.owned_positions(expired);
    starts bigint[] := lower(owned) || ARRAY(
        SELECT min(pos) FROM gmonk.event WHERE kind = 'definition' AND pos > lower(owned) GROUP BY at ORDER BY 1);
    own integer[] := ARRAY(SELECT DISTINCT relation FROM gmonk.layout WHERE NOT isempty(owned) AND relid IN (
        SELECT ref FROM gmonk.event WHERE kind = 'definition' AND detail #> '{body,triggers}' <> '[]')
        UNION SELECT t.relation FROM (SELECT ref FROM gmonk.event WHERE kind = 'schema' AND owned @> pos OFFSET 0) e,
                                     unnest(gmonk.pieces_of(e.ref)) piece, gmonk.tables_constrained_by(piece) t);
    tables integer[] := ARRAY(SELECT DISTINCT relation FROM gmonk.layout WHERE relation || ancestors && own);
BEGIN
    RETURN ARRAY(
        SELECT max(pos) FROM gmonk.change
        WHERE tables <> '{}' AND pos > starts[1] AND relation + 0 = ANY (tables) AND root IS NULL AND NOT owned @> pos
        GROUP BY relation, kind, width_bucket(pos, starts)
        UNION ALL
        SELECT w.pos FROM unnest(tables) t, unnest(starts, starts[2:] || @LAST_POSITION@::bigint) period (since, until),
                          unnest('{i,u,d}'::"char"[]) wanted, LATERAL (
            SELECT c.pos FROM (SELECT first, offsets, kinds FROM gmonk.packs_between(t, since, until) WHERE wanted = ANY (kinds)
                               ORDER BY first DESC LIMIT 2) p,  -- the first of them may have it only after the period
                 LATERAL (SELECT first + unnest(offsets), unnest(kinds)) c (pos, kind)
            WHERE c.kind = wanted AND c.pos BETWEEN since AND until ORDER BY c.pos DESC LIMIT 1) w);
END $$;

-- The indexed changes up to `last` that are in no action and are no evidence.
CREATE OR REPLACE FUNCTION gmonk.unneeded_changes(expired bigint[], last bigint) RETURNS SETOF bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER @PIN_PATH@ SET enable_nestloop = off AS $$
DECLARE
    kept int8multirange := gmonk.owned_positions(expired) + gmonk.as_ranges(gmonk.last_telling_writes(expired));
BEGIN
    RETURN QUERY EXECUTE $e$
        WITH w AS MATERIALIZED (SELECT * FROM gmonk.evidence_keys($1))
        SELECT pos FROM gmonk.change c WHERE pos <= $2 AND NOT (SELECT $3) @> pos
           AND NOT EXISTS (SELECT FROM w WHERE w.relation = c.relation AND w.key = c.key AND since < pos)
           AND NOT EXISTS (SELECT FROM w WHERE w.relation = c.relation AND w.key = c.moved AND since < pos)
           AND NOT EXISTS (SELECT FROM w WHERE w.relation = c.relation AND w.key IS NULL AND since < pos) $e$
    USING expired, last, kept;
END $$;

-- The same for each pack that holds any: ranges that cover them and no other of its changes, their number, and the newest.
CREATE OR REPLACE FUNCTION gmonk.unneeded_in_packs(expired bigint[], last bigint)
RETURNS TABLE (relation integer, first bigint, positions int8multirange, changes bigint, newest bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER @PIN_PATH@ SET enable_nestloop = off SET jit = off AS $$
BEGIN
    RETURN QUERY EXECUTE $e$
        SELECT relation, first, positions, u.*
        FROM gmonk.packs_across(int8multirange(int8range(0, $2, '[]'))) p LEFT JOIN (
            SELECT relation, first, range_agg(int8range(pos, pos, '[]')) AS kept, count(*) AS needed
            FROM (SELECT relation, first, pos FROM gmonk.packed_evidence($1, $2) UNION
                  SELECT relation, first, first + o FROM gmonk.packs_across($3), unnest(offsets) o WHERE first + o <@ $3) e
            GROUP BY 1, 2) e USING (relation, first),
        LATERAL (SELECT int8multirange(int8range(first, least(last, $2), '[]')) - coalesce(kept, '{}') OFFSET 0) r (positions),
        LATERAL (SELECT changes::bigint, last WHERE kept IS NULL AND last <= $2 UNION ALL
                 SELECT count(*), max(first + o) FROM unnest(offsets) o WHERE (kept IS NOT NULL OR last > $2) AND first + o <@ positions
                 HAVING count(*) > 0) u
        WHERE needed IS DISTINCT FROM p.changes ORDER BY 1, 2 $e$
    USING expired, last, gmonk.as_ranges(gmonk.last_telling_writes(expired));
END $$;

-- The actions that need a change at or before `lasts` of any of these rows (a null key: of a whole table only).
CREATE OR REPLACE FUNCTION gmonk.actions_needing(expired bigint[], relations integer[], keys text[], lasts bigint[])
RETURNS TABLE (relation integer, action bigint) LANGUAGE plpgsql STABLE SECURITY DEFINER @PIN_PATH@ SET enable_seqscan = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH RECURSIVE given AS (
        SELECT relation, key COLLATE "C", last, max(last) OVER (PARTITION BY relation) AS latest, relation <> own AS is_sibling
        FROM unnest(relations, keys, lasts) u (own, key, last) JOIN (  -- a sibling partition's action may watch the key here
            SELECT own, relation FROM (SELECT DISTINCT unnest(relations)) r (own),
                                      LATERAL (SELECT own UNION ALL SELECT gmonk.siblings(own)) s (relation)) family USING (own)
        WHERE relation = own OR key IS NOT NULL
    ), source (relation, key, last, is_sibling) AS (  -- the keys that those rows had before; a sibling's may take the key at any time
        SELECT relation, c.key, latest, is_sibling FROM given g, LATERAL (
            SELECT key FROM gmonk.change WHERE relation = g.relation AND moved = g.key AND (is_sibling OR pos + 0 <= g.last) OFFSET 0) c
        UNION
        SELECT relation, c.key, last, is_sibling FROM source s, LATERAL (
            SELECT key FROM gmonk.change WHERE relation = s.relation AND moved = s.key AND (is_sibling OR pos + 0 <= s.last) OFFSET 0) c
    ), lost AS (
        SELECT relation, key, last FROM given WHERE key IS NOT NULL UNION ALL SELECT relation, key, last FROM source
        UNION ALL SELECT DISTINCT relation, @ABSENT@, latest FROM given WHERE relation = ANY (relations))  -- no key holds this byte
    SELECT DISTINCT relation, a.action FROM gmonk.rows_of_kept_actions(expired) a JOIN lost l USING (relation)
    WHERE coalesce(a.key, @ABSENT@) COLLATE "C" = l.key AND a.pos <= l.last;
END $$;

-- Block these actions, and any that is later adopted from these transactions, before their evidence goes.
-- `last` is the position of the newest change that those transactions lose.
CREATE OR REPLACE FUNCTION gmonk.give_up_actions(relation integer, actions bigint[], xids bigint[], last bigint, reason text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.post('gap', relation, body => jsonb_build_object('reason', reason, 'actions', actions, 'xids', xids, 'last', last));
END $$;
