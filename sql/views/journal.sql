-- The views of runs, actions, changes, the audit log and coverage, which operators read in psql.

CREATE OR REPLACE FUNCTION gmonk.ops_json(names text[], ops text, after text) RETURNS jsonb LANGUAGE plpgsql STABLE STRICT
@PIN_PATH@ AS $$
BEGIN
    RETURN (SELECT coalesce(jsonb_object_agg(name, CASE substr(ops, n::integer, 1)
                WHEN 'a' THEN 'additive' WHEN 'm' THEN 'multiplicative' WHEN 'j' THEN 'jsonb-merge'
                WHEN 'p' THEN 'array-append' ELSE 'set' END), '{}')
            FROM unnest(names, gmonk.cells(after)) WITH ORDINALITY AS u (name, cell, n)
            WHERE name IS NOT NULL AND cell IS DISTINCT FROM @ABSENT@);
END $$;

CREATE OR REPLACE VIEW gmonk.removal AS
SELECT e.pos, s.relation, s.rows FROM gmonk.event e JOIN gmonk.schema_change c ON e.ref IN (c.id, c.split_from)
JOIN gmonk.saved_copy s ON s.change = c.id
WHERE e.kind = 'schema' AND e.relation IS NULL AND s.kind <> 'cells' AND s.replaces IS NULL;

-- Whether some of a TRUNCATE or schema change of this action is undone.
CREATE OR REPLACE FUNCTION gmonk.has_undone_step(action bigint, last_pos bigint) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM gmonk.event e, unnest(gmonk.pieces_of(e.ref)) piece
               WHERE e.pos BETWEEN action AND last_pos AND e.kind = 'schema' AND (gmonk.standing_schema_change(piece)).id IS NULL);

CREATE OR REPLACE VIEW gmonk.runs AS
SELECT r.run_id, a.started_at, a.last_action_at, a.actions, a.changes,
       CASE a.undone WHEN 0 THEN CASE WHEN a.touched OR r.run_id IN (  -- an undo by --column leaves its changes standing
                         SELECT target FROM gmonk.reversal JOIN gmonk.run u USING (run_id) JOIN gmonk.action x ON x.run = u.id
                         WHERE by_column AND NOT x.undone) THEN 'partly undone' ELSE 'applied' END
                     WHEN a.actions THEN CASE WHEN b.run IS NULL THEN 'undone' ELSE 'partly undone' END
                     ELSE 'partly undone' END AS state,
       a.roles, v.target AS reverses, r.pinned, coalesce(b.blind_spots, '{}') AS blind_spots,
       (SELECT coalesce(sum(rows), 0)::bigint FROM gmonk.action x JOIN gmonk.removal ON pos BETWEEN x.id AND x.last_pos
        WHERE x.run = r.id) AS rows_removed,
       EXISTS (SELECT FROM gmonk.stop WHERE kind = 'run' AND name = r.run_id)
           OR a.roles <@ ARRAY(SELECT name FROM gmonk.stop WHERE kind = 'role') AS stopped
FROM gmonk.run r
CROSS JOIN LATERAL (
    SELECT min(committed_at) AS started_at, max(committed_at) AS last_action_at, count(*) AS actions,
           sum(changes)::bigint AS changes, count(*) FILTER (WHERE undone) AS undone,
           bool_or(standing < changes OR id IN (SELECT action FROM gmonk.reversed_action) AND NOT undone
                                          AND gmonk.has_undone_step(id, last_pos)) AS touched,
           array_agg(DISTINCT role) AS roles
    FROM gmonk.action WHERE run = r.id) a
LEFT JOIN gmonk.reversal v USING (run_id)
LEFT JOIN gmonk.blind_run b ON b.run = r.id
WHERE a.actions > 0;

CREATE OR REPLACE VIEW gmonk.actions AS
SELECT r.run_id, a.seq, a.label, a.role, a.committed_at,
       ARRAY(SELECT s.text FROM unnest(a.statements) WITH ORDINALITY u (id, n) JOIN gmonk.statement s USING (id)
             WHERE s.text <> '' ORDER BY n) AS statements,
       a.changes, a.undone, a.kind, a.xid,
       ARRAY(SELECT format('%I.%I', l.schema_name, l.table_name) FROM gmonk.relation t JOIN gmonk.layout l ON l.id = t.layout
             WHERE t.id = ANY (a.relations) ORDER BY 1) AS tables,
       (SELECT coalesce(sum(rows), 0)::bigint FROM gmonk.removal WHERE pos BETWEEN a.id AND a.last_pos) AS rows_removed
FROM gmonk.action a JOIN gmonk.run r ON r.id = a.run;

-- A change's key as JSON. The stored key will do unless it is hashed or coded.
CREATE OR REPLACE FUNCTION gmonk.key_json(key_names text[], key text, names text[], subscripts integer[], before text, after text)
RETURNS jsonb LANGUAGE sql STABLE
RETURN CASE WHEN cardinality(subscripts) = 1 AND key ~>=~ @FIRST_PLAIN@ THEN jsonb_object(key_names, ARRAY[key])
            WHEN cardinality(subscripts) > 1 AND key !~ @CODED@ THEN jsonb_object(key_names, string_to_array(key, @SEPARATOR@))
            ELSE gmonk.image_json(names, coalesce(before, after), NULL, nullif(subscripts, '{}')) END;

CREATE OR REPLACE FUNCTION gmonk.layout_names()
RETURNS TABLE (id integer, relation integer, names text[], key integer[], table_name text, key_names text[]) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT id, relation, names, key, format('%I.%I', schema_name, table_name), ARRAY(SELECT names[n] FROM unnest(key) n)
    FROM gmonk.layout OFFSET 0;
END;

-- Three branches, so that a filter on run_id reads that run's positions only. The second mentions the layout where it
-- looks for an action, so that a filter on the table or the key comes before that look-up. The third reads the packs.
CREATE OR REPLACE VIEW gmonk.changes AS
SELECT run_id, seq, xid::bigint & 4294967295 AS xid, committed_at, table_name,
       CASE kind WHEN 'i' THEN 'insert' WHEN 'u' THEN 'update' ELSE 'delete' END AS kind, key_json AS key,
       gmonk.image_json(names, before) AS before, gmonk.image_json(names, after, before) AS after,
       CASE WHEN kind = 'u' THEN gmonk.ops_json(names, ops, after) WHEN run_id IS NOT NULL THEN '{}' END AS ops, pos
FROM (
    SELECT r.run_id, a.seq, l.table_name, l.names, gmonk.key_json(l.key_names, c.key, l.names, l.key, c.before, c.after), c.*
    FROM gmonk.run r JOIN gmonk.action a ON a.run = r.id
    CROSS JOIN LATERAL (SELECT * FROM gmonk.change WHERE pos BETWEEN a.id AND a.last_pos OFFSET 0) c
    JOIN gmonk.layout_names() l ON l.id = c.layout
    UNION ALL
    SELECT NULL, NULL, l.table_name, l.names, gmonk.key_json(l.key_names, c.key, l.names, l.key, c.before, c.after), c.*
    FROM gmonk.change c JOIN gmonk.layout_names() l ON (l.id, l.relation) = (c.layout, c.relation)
    WHERE ((SELECT last_pos FROM gmonk.action WHERE id <= c.pos + 0 * l.id ORDER BY id DESC LIMIT 1) >= c.pos) IS NOT TRUE
    UNION ALL
    SELECT NULL, NULL, l.table_name, l.names, gmonk.key_json(l.key_names, c.key, l.names, l.key, c.before, c.after), c.*
    FROM gmonk.layout_names() l, LATERAL (
        SELECT u.* FROM gmonk.pack p, gmonk.unpacked(p) u WHERE (p.layout, p.relation) = (l.id, l.relation) OFFSET 0) c
) c WHERE kind <> 'n';

CREATE OR REPLACE VIEW gmonk.audit_log AS
SELECT a.id, a.at, a.role, a.command, a.run_id, a.reversal, a.flags, a.outcome, a.detail, a.actions,
       (SELECT jsonb_agg(jsonb_build_object('table', table_name, 'key', key, 'values', cells) ORDER BY o.id)
        FROM gmonk.overwritten o WHERE o.audit = a.id) AS overwritten
FROM gmonk.audit a;

CREATE OR REPLACE VIEW gmonk.coverage AS
SELECT format('%I.%I', n.nspname, c.relname) AS table_name, s.covered, CASE WHEN s.covered THEN r.capture END AS capture,
       CASE WHEN c.relkind = 'f' THEN 'foreign tables are not captured'
            WHEN r.id IS NULL THEN 'created while gmonk could not follow schema changes: run gmonk install'
            WHEN r.capture IS NOT NULL AND NOT s.covered THEN 'its capture was switched off: run gmonk install'
            ELSE r.reason END AS reason
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN gmonk.relation r ON r.relid = c.oid::regclass
CROSS JOIN LATERAL (SELECT gmonk.is_captured(r) AS covered OFFSET 0) s
WHERE c.relkind = 'f' OR c.relkind IN ('r', 'p') AND gmonk.is_user_table(c.oid);

COMMENT ON VIEW gmonk.runs IS 'Everything one agent did under one run id. A reversal is a run too.';
COMMENT ON COLUMN gmonk.runs.run_id IS 'The id that commands take.';
COMMENT ON COLUMN gmonk.runs.started_at IS 'When its first action committed.';
COMMENT ON COLUMN gmonk.runs.last_action_at IS 'When its last action committed.';
COMMENT ON COLUMN gmonk.runs.actions IS 'How many actions it has.';
COMMENT ON COLUMN gmonk.runs.changes IS 'How many row changes they made.';
COMMENT ON COLUMN gmonk.runs.state IS 'applied, partly undone or undone.';
COMMENT ON COLUMN gmonk.runs.stopped IS 'Whether its further writes are refused: it is stopped, or all its roles are.';
COMMENT ON COLUMN gmonk.runs.roles IS 'The login roles that wrote for it.';
COMMENT ON COLUMN gmonk.runs.reverses IS 'For a reversal, the run that it was asked to take back or repair.';
COMMENT ON COLUMN gmonk.runs.pinned IS 'Whether retention keeps it whatever its age.';
COMMENT ON COLUMN gmonk.runs.blind_spots IS 'Where its latest reversal found that it may have written unseen. With any, it is never undone.';
COMMENT ON COLUMN gmonk.runs.rows_removed IS 'How many rows its TRUNCATE and DROP statements removed and saved.';

COMMENT ON VIEW gmonk.actions IS 'The steps of each run: the writes of one transaction or gmonk.step, or one external effect.';
COMMENT ON COLUMN gmonk.actions.run_id IS 'Its run.';
COMMENT ON COLUMN gmonk.actions.seq IS 'Its number in the run, from 1 in commit order.';
COMMENT ON COLUMN gmonk.actions.label IS 'The label given to gmonk.step, if any.';
COMMENT ON COLUMN gmonk.actions.role IS 'The login role that made it.';
COMMENT ON COLUMN gmonk.actions.committed_at IS 'When it committed.';
COMMENT ON COLUMN gmonk.actions.statements IS 'The distinct statements that wrote, the first 1,000 of them.';
COMMENT ON COLUMN gmonk.actions.changes IS 'How many row changes it made.';
COMMENT ON COLUMN gmonk.actions.undone IS 'Whether all of it has been taken back.';
COMMENT ON COLUMN gmonk.actions.kind IS 'write, effect or reversal.';
COMMENT ON COLUMN gmonk.actions.xid IS 'Its transaction id.';
COMMENT ON COLUMN gmonk.actions.tables IS 'The tables whose rows it changed, by their present names.';
COMMENT ON COLUMN gmonk.actions.rows_removed IS 'How many rows its TRUNCATE and DROP statements removed and saved.';

COMMENT ON VIEW gmonk.removal IS 'The rows that each TRUNCATE or DROP removed and saved. A table can be listed more than once.';
COMMENT ON COLUMN gmonk.removal.pos IS 'The statement''s place in the journal.';
COMMENT ON COLUMN gmonk.removal.relation IS 'The journal''s id for the table, which gmonk.table_name takes.';
COMMENT ON COLUMN gmonk.removal.rows IS 'How many rows.';

COMMENT ON VIEW gmonk.changes IS 'Every write to a covered table, tagged or not. For one row''s, gmonk.history is quicker.';
COMMENT ON COLUMN gmonk.changes.run_id IS 'Its run; null when untagged.';
COMMENT ON COLUMN gmonk.changes.seq IS 'Its action; null when untagged.';
COMMENT ON COLUMN gmonk.changes.xid IS 'Its transaction id, as gmonk adopt --xid takes it.';
COMMENT ON COLUMN gmonk.changes.committed_at IS 'When it committed.';
COMMENT ON COLUMN gmonk.changes.table_name IS 'The table, as it was named then.';
COMMENT ON COLUMN gmonk.changes.kind IS 'insert, update or delete.';
COMMENT ON COLUMN gmonk.changes.key IS 'The row''s key; the whole row where the table has none.';
COMMENT ON COLUMN gmonk.changes.before IS 'Column to text before the write, without generated and excluded columns.';
COMMENT ON COLUMN gmonk.changes.after IS 'Column to text after the write, without generated and excluded columns.';
COMMENT ON COLUMN gmonk.changes.ops IS 'Changed column to op type; null while untagged.';
COMMENT ON COLUMN gmonk.changes.pos IS 'Its place in the journal: order by this.';

COMMENT ON VIEW gmonk.audit_log IS 'Every attempt to reverse, repair, compensate, stop, resume or alter history, refused and failed ones too.';
COMMENT ON COLUMN gmonk.audit_log.id IS 'The order of entries.';
COMMENT ON COLUMN gmonk.audit_log.at IS 'When it was attempted.';
COMMENT ON COLUMN gmonk.audit_log.role IS 'The login role that attempted it.';
COMMENT ON COLUMN gmonk.audit_log.command IS 'What was asked.';
COMMENT ON COLUMN gmonk.audit_log.run_id IS 'The run that it was asked of.';
COMMENT ON COLUMN gmonk.audit_log.reversal IS 'The run that it made, if it wrote.';
COMMENT ON COLUMN gmonk.audit_log.flags IS 'The options given.';
COMMENT ON COLUMN gmonk.audit_log.outcome IS 'How it ended.';
COMMENT ON COLUMN gmonk.audit_log.detail IS 'Why, if it was refused or failed.';
COMMENT ON COLUMN gmonk.audit_log.actions IS 'Each action''s status, reason, and whether it was applied.';
COMMENT ON COLUMN gmonk.audit_log.overwritten IS 'Other people''s values that --force overwrote.';

COMMENT ON VIEW gmonk.coverage IS 'Each table, whether its writes are journaled, and why not.';
COMMENT ON COLUMN gmonk.coverage.table_name IS 'The table.';
COMMENT ON COLUMN gmonk.coverage.covered IS 'Whether its writes are journaled.';
COMMENT ON COLUMN gmonk.coverage.capture IS 'stream, or trigger where publishing it would break the application.';
COMMENT ON COLUMN gmonk.coverage.reason IS 'Why it is not covered, or why by trigger.';
