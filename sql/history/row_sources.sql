-- Where a row's past values can be read, and the breaks in a table's history that such a source cannot reach across.

-- Where a table's rows changed, or may have, without row changes in the journal. `what` is:
--   emptied  no row is left; `ref` may have saved them      created  there was no row before
--   rewrite  only `columns` changed                          saved    nothing did, but `ref` saved some columns
--   lapse    capture was off for an unknown time before      other    anything may have happened here
CREATE OR REPLACE FUNCTION gmonk.history_breaks(relation integer)
RETURNS TABLE (pos bigint, what text, why text, columns integer[], ref bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER @PIN_PATH@ SET TimeZone = UTC SET jit = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH recorded (pos, what, why, columns, ref) AS (
        SELECT e.pos, w.what, concat(w.why, to_char(e.at, ' "at" YYYY-MM-DD HH24:MI:SS "UTC"'), ': ' || w.reason),
               ARRAY(SELECT jsonb_array_elements_text(e.detail -> 'columns')::integer), s.id
        FROM gmonk.event e LEFT JOIN gmonk.schema_change s ON s.id = e.ref, LATERAL (
            SELECT CASE WHEN e.relation IS NULL THEN 'other' ELSE 'lapse' END, 'the journal has a gap, recorded',
                   e.detail ->> 'reason'
            WHERE e.kind = 'gap' AND NOT e.detail ? 'actions'  -- see gmonk.complete_from for those of retention
            UNION ALL SELECT 'other', 'the history of one of its rows was erased', NULL WHERE e.detail -> 'xids' <> '[]'
            UNION ALL
            SELECT CASE WHEN e.detail -> 'columns' <> '[]' THEN 'rewrite' WHEN s.undoes IS NULL THEN 'emptied' ELSE 'other' END,
                   CASE e.detail ->> 'what' WHEN 'truncate' THEN 'the table was truncated' WHEN 'drop' THEN 'the table was dropped'
                        WHEN 'restore' THEN 'an undo brought rows or columns back' ELSE 'a column was rewritten' END, NULL
            WHERE e.kind = 'unseen'
            UNION ALL
            SELECT 'saved', 'a column was dropped or rewritten', NULL WHERE e.kind = 'schema' AND EXISTS (
                SELECT FROM gmonk.saved_copy c
                WHERE c.change = ANY (gmonk.pieces_of(s.id)) AND c.relation = history_breaks.relation AND c.kind = 'cells')
            UNION ALL
            SELECT CASE WHEN (p.before).id IS NULL THEN 'created' ELSE 'emptied' END,
                   CASE WHEN (p.before).id IS NULL THEN 'the table was created' ELSE 'the table was dropped' END, NULL
            FROM gmonk.schema_part p, LATERAL (SELECT (coalesce(p.before, p.after)).*) t
            WHERE e.kind = 'schema' AND p.change = ANY (gmonk.pieces_of(s.id)) AND p.facet = '' AND ((p.before).id IS NULL OR (p.after).id IS NULL)
              AND t.kind = 'table' AND t.relation = history_breaks.relation) w (what, why, reason)
        WHERE e.kind IN ('gap', 'unseen', 'schema') AND (e.relation = history_breaks.relation OR e.relation IS NULL))
    SELECT * FROM recorded
    UNION ALL
    SELECT pos, 'other', 'the columns that tell its rows apart have changed', '{}', NULL FROM (
        SELECT e.pos, gmonk.identity(l) <> lag(gmonk.identity(l)) OVER (ORDER BY e.pos) AS differs
        FROM gmonk.event e JOIN gmonk.layout l ON l.id = e.ref WHERE e.kind = 'layout' AND e.relation = history_breaks.relation) x
    WHERE differs
    UNION ALL
    SELECT @LAST_POSITION@, 'lapse', 'the table is not covered now: ' || coalesce(r.reason, 'its capture is off'), '{}', NULL
    FROM gmonk.relation r WHERE r.id = history_breaks.relation AND NOT gmonk.is_captured(r)
      AND (r.relid IS NULL AND (SELECT why LIKE 'the table was dropped%' FROM recorded ORDER BY pos DESC LIMIT 1)) IS NOT TRUE;
END $$;

CREATE OR REPLACE FUNCTION gmonk.breaks_in(breaks jsonb)
RETURNS TABLE (pos bigint, what text, why text, columns integer[], ref bigint) LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT * FROM jsonb_to_recordset(breaks) w (pos bigint, what text, why text, columns integer[], ref bigint);
END;

-- The columns that were rewritten between two positions, other than by the schema change `but`.
CREATE OR REPLACE FUNCTION gmonk.rewritten(breaks jsonb, first bigint, last bigint, but bigint DEFAULT 0) RETURNS integer[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT unnest(w.columns) FROM gmonk.breaks_in(breaks) w WHERE w.pos BETWEEN first AND last AND w.ref IS DISTINCT FROM but);

-- What is known of a row, with what one more source knows. JSON null is a row that was not there.
CREATE OR REPLACE FUNCTION gmonk.with_cells(known jsonb, more jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN CASE WHEN jsonb_typeof(known) = 'object' AND jsonb_typeof(more) = 'object' THEN more || known ELSE coalesce(known, more) END;

-- The rows that a copy holds, as `l` names their columns.
CREATE OR REPLACE FUNCTION gmonk.saved_rows(l gmonk.layout, change bigint, lost integer[]) RETURNS SETOF jsonb LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT gmonk.named_cells(c.known, r.cells)
    FROM (SELECT x.id, gmonk.names_in(l, x.columns, lost) AS known FROM gmonk.saved_copy x
          WHERE x.change = ANY (gmonk.pieces_of(saved_rows.change)) AND x.relation = (l).relation AND replaces IS NULL OFFSET 0) c
    JOIN gmonk.saved_row r ON r.copy = c.id;
END;

-- Under a deferrable key, a row can move in before the one that was there has moved out.
CREATE OR REPLACE FUNCTION gmonk.are_two_rows(arrival gmonk.change, departure gmonk.change) RETURNS boolean LANGUAGE sql STABLE
RETURN (arrival).xid = (departure).xid AND (arrival).moved = (departure).key AND (departure).kind <> 'i' AND (
    SELECT gmonk.image_json(l.names, (arrival).after, (arrival).before) <> gmonk.image_json(l.names, (departure).before)
           OR (arrival).statement = (departure).statement AND (departure).moved IS NOT NULL
              AND EXISTS (SELECT FROM pg_index WHERE indexrelid = gmonk.key_index(l.relid::oid) AND NOT indimmediate)
    FROM gmonk.layout l WHERE l.id = (arrival).layout AND l.id = (departure).layout AND l.key <> '{}');

-- The change to read in place of `near`, which moved a row to this key or, `backwards`, away from it. If another row
-- held the key meanwhile, that is the other row's change, which is sought as far as position `bound`.
-- Both are of one transaction, so the search also ends at the nearest pack that reaches beyond it.
CREATE OR REPLACE FUNCTION gmonk.change_of_holder(near gmonk.change, key text, bound bigint, backwards boolean)
RETURNS gmonk.change LANGUAGE sql STABLE
RETURN coalesce(CASE WHEN backwards
    THEN (SELECT c FROM gmonk.change_near((near).relation, key, greatest(bound, (
              SELECT first FROM gmonk.packs_between((near).relation, bound, (near).pos)
              WHERE first + offsets[1] < (near).pos AND xids[1] <> (near).xid ORDER BY first DESC LIMIT 1)), (near).pos - 1, true) c
          WHERE gmonk.are_two_rows(c, near))
    ELSE (SELECT c FROM gmonk.change_near((near).relation, key, (near).pos + 1, least(bound, (
              SELECT last FROM gmonk.packs_between((near).relation, (near).pos, bound)
              WHERE xids[changes] <> (near).xid ORDER BY first LIMIT 1)), false) c
          WHERE gmonk.are_two_rows(near, c))
    END, near);

-- With no key: how many rows with this image there must have been at `at`, for the changes around it to be possible.
-- `packed` are the positions of its packed inserts and, negated, those of its packed deletes.
CREATE OR REPLACE FUNCTION gmonk.equal_rows(relation integer, key text, packed bigint[], first bigint, at bigint, last bigint)
RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT coalesce(max(n), 0) FROM (
            SELECT sum(CASE WHEN s.pos < at THEN s.step ELSE -s.step END)
                   OVER (PARTITION BY s.pos < at ORDER BY abs(s.pos * 2 - at * 2 + 1)) AS n
            FROM (SELECT c.pos, CASE WHEN c.kind = 'i' THEN 1 WHEN c.kind = 'd' OR c.moved IS NOT NULL THEN -1 ELSE 0 END
                  FROM gmonk.change c WHERE c.relation = equal_rows.relation AND c.key = equal_rows.key
                  UNION ALL SELECT c.pos, 1 FROM gmonk.change c WHERE c.relation = equal_rows.relation AND c.moved = equal_rows.key
                  UNION ALL SELECT abs(pos), CASE WHEN pos > 0 THEN 1 ELSE -1 END FROM unnest(packed) pos
            ) s (pos, step) WHERE s.pos + 0 BETWEEN first AND last) x);

-- The position from which the journal holds every change to a key. Retention keeps all that follow an action's.
CREATE OR REPLACE FUNCTION gmonk.complete_from(relation integer, key text, pruned_to bigint) RETURNS bigint LANGUAGE sql STABLE
RETURN least(pruned_to, (
    SELECT min(c.pos) FROM (SELECT x.pos FROM gmonk.change x WHERE x.relation = complete_from.relation AND x.key = complete_from.key
                            UNION ALL SELECT x.pos FROM gmonk.change x
                            WHERE x.relation = complete_from.relation AND x.moved = complete_from.key OFFSET 0) c, gmonk.action_at(c.pos) a
    WHERE NOT EXISTS (
        SELECT FROM gmonk.event e WHERE e.kind = 'gap' AND e.detail -> 'actions' @> to_jsonb(a.id))));

-- Whether the journal has come to hold all that was committed before this call.
CREATE OR REPLACE FUNCTION gmonk.await_journal(patience interval) RETURNS boolean LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    goal pg_lsn := pg_current_wal_insert_lsn();
    deadline timestamptz := clock_timestamp() + patience;
BEGIN
    WHILE (SELECT lsn < goal FROM gmonk.state) LOOP
        IF clock_timestamp() > deadline OR current_setting('transaction_isolation') NOT LIKE 'read %' THEN
            RETURN false;
        END IF;
        PERFORM pg_sleep(0.02);
    END LOOP;
    RETURN true;
END $$;
