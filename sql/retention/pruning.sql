-- What retention may remove besides changes, and how large the untagged history is.

-- Of `among` (all, if null): the runs and reversals that are past the cutoff and not pinned. `linked` are those that
-- it reversed or that reversed it, and `actions` those that can go: all but effects that nobody has seen to.
CREATE OR REPLACE FUNCTION gmonk.expired_runs(cutoff timestamptz, among text[])
RETURNS TABLE (run_id text, linked text[], actions bigint[]) LANGUAGE sql STABLE SECURITY DEFINER @PIN_PATH@
BEGIN ATOMIC
    WITH link AS MATERIALIZED (
        SELECT DISTINCT r.run_id AS run, t.reversal FROM (
            SELECT m.action, v.run_id FROM gmonk.reversed_action m JOIN gmonk.reversal v ON v.id = m.reversal
            UNION SELECT e.action, v.run_id FROM gmonk.effect e JOIN gmonk.reversal v ON v.run_id = e.reversal
        ) t (action, reversal) JOIN gmonk.action a ON a.id = t.action JOIN gmonk.run r ON r.id = a.run
    ), links AS (
        SELECT one AS run_id, array_agg(other) AS linked
        FROM link, LATERAL (VALUES (run, reversal), (reversal, run)) l (one, other) GROUP BY 1)
    SELECT n.run_id, coalesce(l.linked, '{}'), ARRAY(
               SELECT a.id FROM gmonk.action a WHERE a.run = n.run AND (a.kind <> 'effect' OR a.undone))
    FROM (SELECT run_id, r.id AS run, r.pinned, v.id AS reversal, v.started_at
          FROM gmonk.run r FULL JOIN gmonk.reversal v USING (run_id)) n
    LEFT JOIN links l USING (run_id)
    WHERE (among IS NULL OR n.run_id = ANY (among)) AND n.pinned IS NOT TRUE AND (n.started_at >= cutoff) IS NOT TRUE
      AND (n.reversal IS NOT NULL OR l.linked IS NOT NULL
           OR EXISTS (SELECT FROM gmonk.action a WHERE a.run = n.run AND (a.kind <> 'effect' OR a.undone)))
      AND NOT EXISTS (SELECT FROM gmonk.pending p WHERE p.reversal = n.reversal)
      AND NOT EXISTS (SELECT FROM (SELECT committed_at FROM gmonk.action a WHERE a.run = n.run ORDER BY seq DESC OFFSET 0) a
                      WHERE committed_at >= cutoff);
END;

-- Their changes stay behind, as untagged ones: an older run that is kept may need them.
CREATE OR REPLACE FUNCTION gmonk.remove_runs(run_ids text[], actions bigint[]) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    DELETE FROM gmonk.effect WHERE action = ANY (actions) AND state IN ('compensated', 'resolved');
    DELETE FROM gmonk.reversed_action WHERE action = ANY (actions);
    DELETE FROM gmonk.action WHERE id = ANY (actions);
    DELETE FROM gmonk.run r WHERE run_id = ANY (run_ids) AND NOT EXISTS (SELECT FROM gmonk.action WHERE run = r.id);
    DELETE FROM gmonk.blind_run WHERE NOT EXISTS (SELECT FROM gmonk.run r WHERE r.id = run);
    WITH gone AS (DELETE FROM gmonk.reversal WHERE run_id = ANY (run_ids) RETURNING id)
    DELETE FROM gmonk.reversed_action WHERE reversal IN (SELECT id FROM gone);
END $$;

-- The periods of runs that are gone or never wrote, and the blind periods that were over before any kept run began.
CREATE OR REPLACE FUNCTION gmonk.remove_periods(cutoff timestamptz) RETURNS void LANGUAGE sql SECURITY DEFINER @PIN_PATH@
BEGIN ATOMIC
    DELETE FROM gmonk.run_period p WHERE coalesce(ended_at, CASE WHEN agent IS NULL THEN started_at END) < cutoff
       AND NOT EXISTS (SELECT FROM gmonk.run r WHERE r.run_id = p.run_id);
    DELETE FROM gmonk.blind_period
    WHERE until < least((SELECT min(committed_at) FROM gmonk.action), (SELECT min(started_at) FROM gmonk.run_period), cutoff);
END;

-- Each schema change with its remainders, undos and redos, where none is in an action any more. They cancel each other
-- in pairs, so they must go together.
CREATE OR REPLACE FUNCTION gmonk.expired_schema_changes() RETURNS SETOF bigint[] LANGUAGE sql STABLE SECURITY DEFINER @PIN_PATH@
BEGIN ATOMIC
    SELECT array_agg(c.id) FROM gmonk.schema_change c LEFT JOIN gmonk.event e ON e.kind = 'schema' AND e.ref = coalesce(c.split_from, c.id)
    GROUP BY gmonk.origin_of(c.id) HAVING bool_and(e.pos IS NOT NULL AND NOT (SELECT gmonk.owned_positions('{}')) @> e.pos);
END;

CREATE OR REPLACE FUNCTION gmonk.remove_schema_changes(ids bigint[]) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
@PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.forget_schema_changes(ids);
    DELETE FROM gmonk.event WHERE kind = 'schema' AND ref = ANY (ids);
END $$;

-- Null if the journal holds no change.
CREATE OR REPLACE FUNCTION gmonk.oldest_position() RETURNS bigint LANGUAGE sql STABLE
RETURN least((SELECT min(pos) FROM gmonk.change), (
    SELECT min((SELECT first + offsets[1] FROM gmonk.pack p WHERE p.relation = l.relation ORDER BY first LIMIT 1))
    FROM (SELECT DISTINCT relation FROM gmonk.layout) l));

-- The position up to which the changes committed before the cutoff. A change that is dated in the future was stamped
-- by a clock that was ahead. It goes with the aged ones after it.
CREATE OR REPLACE FUNCTION gmonk.aged_to(cutoff timestamptz) RETURNS bigint LANGUAGE plpgsql @PIN_PATH@ SET jit = off AS $$
DECLARE
    s gmonk.state := (SELECT x FROM gmonk.state x);
    now timestamptz := clock_timestamp();
    young bigint;
BEGIN
    young := least(s.pos, (
        SELECT pos FROM gmonk.change WHERE pos > s.pruned_to AND committed_at BETWEEN cutoff AND now ORDER BY pos LIMIT 1), (
        SELECT min(CASE WHEN earliest >= cutoff AND latest <= now AND first > s.pruned_to THEN first ELSE (
                   SELECT min(first + o) FROM unnest(offsets, times) u (o, at)
                   WHERE first + o > s.pruned_to AND at BETWEEN cutoff AND now) END)
        FROM gmonk.pack WHERE last > s.pruned_to AND latest >= cutoff AND earliest <= now));
    RETURN greatest(s.pruned_to, (
        SELECT pos FROM gmonk.change WHERE pos > s.pruned_to AND committed_at < cutoff AND pos <= young ORDER BY pos DESC LIMIT 1), (
        SELECT max(CASE WHEN latest < cutoff AND last <= young THEN last ELSE (
                   SELECT max(first + o) FROM unnest(offsets, times) u (o, at) WHERE at < cutoff AND first + o <= young) END)
        FROM gmonk.pack WHERE last > s.pruned_to AND first <= young AND earliest < cutoff));
END $$;

CREATE OR REPLACE FUNCTION gmonk.statements_of_changes() RETURNS SETOF bigint LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT DISTINCT statement FROM gmonk.change UNION SELECT DISTINCT unnest(distinct_statements) FROM gmonk.pack;
END;

-- The daemon may refer again, unasked, to what it stored after state.shared_from.
CREATE OR REPLACE FUNCTION gmonk.unused_statements() RETURNS SETOF bigint LANGUAGE sql STABLE SECURITY DEFINER @PIN_PATH@
BEGIN ATOMIC
    WITH used (id) AS MATERIALIZED (
        SELECT * FROM gmonk.statements_of_changes() UNION SELECT statement FROM gmonk.pending
        UNION SELECT unnest(statements) FROM gmonk.action
        UNION SELECT id FROM gmonk.statement WHERE id > (SELECT shared_from FROM gmonk.state))
    SELECT id FROM gmonk.statement
    EXCEPT SELECT unnest(ARRAY[s.id, s.source, s.query_source]) FROM gmonk.statement s JOIN used USING (id);
END;

CREATE OR REPLACE FUNCTION gmonk.large_digests(image text) RETURNS SETOF text LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT substr(piece, 1, 24) FROM unnest((string_to_array(image, @LARGE@))[2:]) piece;
END;

CREATE OR REPLACE FUNCTION gmonk.unused_large_values() RETURNS TABLE (digest text, pos bigint) LANGUAGE sql STABLE
SECURITY DEFINER @PIN_PATH@
BEGIN ATOMIC
    SELECT v.digest, v.pos FROM gmonk.large_value v JOIN (
        SELECT x.digest FROM gmonk.large_value x WHERE x.pos <= (SELECT shared_from FROM gmonk.state)
        EXCEPT
        SELECT d FROM (SELECT before FROM gmonk.change UNION ALL SELECT before FROM gmonk.pending
                       UNION ALL SELECT befores FROM gmonk.pack) i, gmonk.large_digests(before) d
        WHERE strpos(before, @LARGE@) > 0 AND EXISTS (SELECT FROM gmonk.large_value)) unused USING (digest);
END;

-- The percentage of a table's pages to read for an estimate: all of a small table.
CREATE OR REPLACE FUNCTION gmonk.sample_percent(rel regclass) RETURNS float8 LANGUAGE sql
RETURN least(100, 100.0 * 8e6 / greatest(pg_relation_size(rel), 1));

-- In bytes: the changes outside any action, and the statements and large values stored outside any.
-- A file's size would not do, since it stays the same when rows go.
CREATE OR REPLACE FUNCTION gmonk.untagged_size(expired bigint[], OUT changes bigint, OUT texts bigint) LANGUAGE plpgsql
SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    owned int8multirange := gmonk.owned_positions(expired);
    of_changes float8 := gmonk.sample_percent('gmonk.change');
    of_packs float8 := gmonk.sample_percent('gmonk.pack');
    of_statements float8 := gmonk.sample_percent('gmonk.statement');
    of_values float8 := gmonk.sample_percent('gmonk.large_value');
BEGIN
    SELECT coalesce(sum(gmonk.change_bytes(key, moved, before, after)), 0) * 100 / of_changes INTO changes
    FROM gmonk.change TABLESAMPLE SYSTEM (of_changes) WHERE NOT owned @> pos;
    SELECT untagged_size.changes + coalesce(sum(gmonk.pack_bytes(p)), 0) * 100 / of_packs INTO changes FROM gmonk.pack p TABLESAMPLE SYSTEM (of_packs);
    -- An action's first statement is stored just before it.
    SELECT coalesce(sum(80 + coalesce(pg_column_size(text), 0)), 0) * 100 / of_statements INTO texts
    FROM gmonk.statement s TABLESAMPLE SYSTEM (of_statements) WHERE NOT owned @> s.id
       AND (s.source = ANY ((SELECT statements FROM gmonk.action a WHERE a.id > s.id ORDER BY a.id LIMIT 1)::bigint[])) IS NOT TRUE;
    SELECT texts + coalesce(sum(110 + pg_column_size(value)), 0) * 100 / of_values INTO texts
    FROM gmonk.large_value TABLESAMPLE SYSTEM (of_values) WHERE NOT owned @> pos;
END $$;
