-- Erasing one row's history. `wanted` maps the ids of columns to their values, so that a rename hides nothing.

-- The changes to the row under any key that it has had. A key that another row has had too is erased all the same.
CREATE OR REPLACE FUNCTION gmonk.changes_of_row(relation integer, wanted jsonb) RETURNS SETOF gmonk.change LANGUAGE sql STABLE
SECURITY DEFINER @PIN_PATH@ SET enable_seqscan = off
BEGIN ATOMIC
    WITH RECURSIVE places AS MATERIALIZED (
        SELECT l.id, array_agg(array_position(l.column_ids, w.key::integer)) AS at,
               array_agg(nullif(gmonk.cell(w.value), @NULL@)) AS cells,
               CASE WHEN l.key <> '{}' THEN gmonk.key_of(gmonk.identity(l)::text[], wanted) END AS key  -- if they make one up
        FROM gmonk.layout l, jsonb_each_text(wanted) w WHERE l.relation = changes_of_row.relation
        GROUP BY l.id HAVING bool_and(w.key::integer = ANY (l.column_ids))
    ), candidate AS (
        SELECT * FROM gmonk.change c WHERE c.relation = changes_of_row.relation
        UNION ALL SELECT * FROM gmonk.packed_at_keys(changes_of_row.relation, ARRAY(
            SELECT DISTINCT key FROM places WHERE key IS NOT NULL), 0, @LAST_POSITION@)
        UNION ALL SELECT c.* FROM places p, LATERAL (
            SELECT c.* FROM gmonk.pack k, gmonk.unpacked(k) c WHERE p.key IS NULL AND (k.relation, k.layout) = (changes_of_row.relation, p.id)
               AND (SELECT bool_and(strpos(k.befores, v) > 0 OR strpos(k.afters, v) > 0) FROM unnest(p.cells) v) IS NOT FALSE OFFSET 0) c
    ), known (key) AS (
        SELECT k FROM candidate c JOIN places p ON p.id = c.layout, unnest(ARRAY[c.key, c.moved]) k
        WHERE k IS NOT NULL AND (
            SELECT bool_and(b[i] IS NOT DISTINCT FROM v AND b IS NOT NULL)
                OR bool_and(CASE a[i] WHEN @ABSENT@ THEN b[i] ELSE a[i] END IS NOT DISTINCT FROM v AND a IS NOT NULL)
            FROM (SELECT gmonk.cells(c.before), gmonk.cells(c.after) OFFSET 0) x (b, a), unnest(p.at, p.cells) u (i, v))
        UNION
        SELECT o.key FROM known, LATERAL (
            SELECT c.moved FROM gmonk.change c
            WHERE (c.relation, c.key) = (changes_of_row.relation, known.key) AND c.moved IS NOT NULL
            UNION SELECT c.key FROM gmonk.change c WHERE (c.relation, c.moved) = (changes_of_row.relation, known.key)) o (key))
    SELECT c.* FROM known, LATERAL (
        SELECT * FROM gmonk.change x WHERE (x.relation, x.key) = (changes_of_row.relation, known.key) OFFSET 0) c
    UNION ALL SELECT * FROM gmonk.packed_at_keys(changes_of_row.relation, ARRAY(SELECT key FROM known), 0, @LAST_POSITION@);
END;

-- Whether a text, such as a reason in the audit log, speaks of the table's row with one of these keys.
CREATE OR REPLACE FUNCTION gmonk.names_row(said text, relation integer, keys jsonb[]) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM gmonk.layout l, LATERAL (SELECT l.relation || l.ancestors) f (family), gmonk.layout n
               WHERE l.relation = names_row.relation AND n.relation = ANY (family) AND strpos(said, n.table_name) > 0)
   AND EXISTS (SELECT FROM unnest(keys) k WHERE (
           SELECT bool_or(said ~ ('[=(,] ?"?' || regexp_replace(left(coalesce(value, 'NULL'), 40), '\W', '\\\&', 'g')
                                  || CASE WHEN length(value) > 40 THEN '' ELSE '"?[,)]' END))
           FROM jsonb_each_text(k)));

-- The row's values outside its changes: in saved copies, and in the audit log, whose entries themselves stay.
-- `keys` map column names to values, and `words` are those by which a statement gives the row away.
CREATE OR REPLACE FUNCTION gmonk.erase_records(relation integer, keys jsonb[], words text[],
                                               OUT saved_rows bigint, OUT audit_entries bigint)
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
#variable_conflict use_variable
DECLARE
    erased CONSTANT text := '[gmonk:erased]';
    entries bigint[];
BEGIN
    SELECT coalesce(sum(gmonk.erase_saved(r, k)), 0) INTO saved_rows FROM unnest(keys) k, unnest(gmonk.sharing_saved_rows(relation)) r
    WHERE k <> '{}';
    UPDATE gmonk.schema_change SET shown = erased WHERE regexp_split_to_array(shown, '\W+') && words;
    WITH overwritten AS (
        UPDATE gmonk.overwritten o SET key = '{}', cells = (SELECT jsonb_object_agg(c, erased) FROM jsonb_object_keys(o.cells) c)
        WHERE o.relation = relation AND o.key @> ANY (keys) RETURNING o.audit
    ), spoken AS (
        SELECT a.id, s.* FROM gmonk.audit a, LATERAL (
            SELECT CASE WHEN jsonb_typeof(a.actions) = 'array' AND a.actions <> '[]' THEN (
                       SELECT jsonb_agg(CASE WHEN gmonk.names_row(e ->> 'reason', relation, keys)
                                               OR regexp_split_to_array(substring(e ->> 'reason' FROM 'The statement: .*'), '\W+') && words
                                             THEN jsonb_set(e, '{reason}', to_jsonb(erased)) ELSE e END ORDER BY n)
                       FROM jsonb_array_elements(a.actions) WITH ORDINALITY u (e, n)) ELSE a.actions END,
                   CASE WHEN a.outcome = 'failed' AND regexp_split_to_array(a.detail, '\W+') && words THEN erased ELSE a.detail END,
                   CASE WHEN EXISTS (SELECT FROM jsonb_each_text(a.flags -> 'override') WHERE regexp_split_to_array(value, '\W+') && words)
                        THEN jsonb_set(a.flags, '{override}', (SELECT jsonb_object_agg(seq, erased)
                                                               FROM jsonb_object_keys(a.flags -> 'override') seq)) ELSE a.flags END
        ) s (actions, detail, flags)
        WHERE a.command IN ('reverse-run', 'excise', 'rrr')
          AND (s.actions, s.detail, s.flags) IS DISTINCT FROM (a.actions, a.detail, a.flags)
    ), scrubbed AS (
        UPDATE gmonk.audit a SET actions = s.actions, detail = s.detail, flags = s.flags
        FROM spoken s WHERE a.id = s.id RETURNING a.id)
    SELECT ARRAY(SELECT * FROM overwritten UNION SELECT * FROM scrubbed ORDER BY 1) INTO entries;
    audit_entries := cardinality(entries);
    IF saved_rows + audit_entries > 0 THEN  -- here, so that nobody can do this without a trace
        INSERT INTO gmonk.audit (command, outcome, flags) VALUES ('erase', 'records erased', jsonb_build_object(
            'table', gmonk.table_name(relation), 'saved_rows', saved_rows, 'audit_entries', entries));
    END IF;
END $$;
