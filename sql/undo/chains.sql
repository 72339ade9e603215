-- Which staged rows of one table can be written only if another is. With these, --partial follows a chain of any length
-- in one round of checks: replies to replies, or unique positions that all shift by one.

-- Record the pairs (ref, needed) that a query gives.
CREATE OR REPLACE FUNCTION gmonk.record_needs(r gmonk.relation, attnums smallint[], is_key boolean, rule text, query text,
                                              evaluates boolean) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    SELECT gmonk.on_table((r).relid, format(
        'INSERT INTO %s SELECT ref, needed, %L, %L, %L FROM (%s) pair (ref, needed) WHERE ref <> needed', gmonk.scratch('need'),
        ARRAY(SELECT n - 1 FROM gmonk.columns((r).id) WHERE n IS NOT NULL AND attnum = ANY (attnums)), is_key,
        format('it would break %s, because another row cannot be undone', rule), query),
        evaluates, ARRAY[gmonk.scratch('need'), gmonk.final(r), gmonk.stage((r).relid)]);
END;

-- Put in pg_temp.gmonk_need each row `ref` that would break a constraint if the row `needed` were left as it is. Its other
-- columns are as in gmonk.violations. Returns the needed rows that are the planner's.
CREATE OR REPLACE FUNCTION gmonk.find_needs(relation integer) RETURNS SETOF bigint
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ SET enable_nestloop = off AS $$
DECLARE
    r gmonk.relation := (SELECT x FROM gmonk.relation x WHERE id = relation);
    needs regclass := gmonk.scratch('need', 'ref bigint, needed bigint, subscripts integer[], is_key boolean, why text');
    -- The live rows that these kinds of write would change, with a select list and a condition of the table's own.
    live CONSTANT text := '(SELECT s.ref AS gmonk_ref, t.* FROM %s s JOIN (SELECT ctid AS gmonk_tid, %s FROM ONLY %s WHERE %s) t
                            ON t.gmonk_tid = s.tid)';
    k pg_constraint;
    names record;
    i record;
BEGIN
    PERFORM gmonk.require_table_access(r.relid, false);
    EXECUTE format('DELETE FROM %s', needs);
    FOR k IN SELECT DISTINCT ON (c.oid) c.* FROM gmonk.staged_summary(r) s, gmonk.checks_due(r.relid, s.kinds, s.written, false)
             JOIN pg_constraint c ON c.oid = (rule).objid WHERE what IN ('parents', 'children') AND conrelid = confrelid LOOP
        names := gmonk.key_columns(k);
        -- A child needs its parent to come back, and a parent needs its child to go or to point elsewhere.
        PERFORM gmonk.record_needs(r, k.conkey, false, quote_ident(k.conname), format(
            'SELECT f.gmonk_ref, t.gmonk_ref FROM (SELECT * FROM %1$s WHERE %2$s) f JOIN %1$s t ON %3$s WHERE t.gmonk_ops IS NULL',
            gmonk.final(r), gmonk.touches(r.id, k.conkey), names.to_parent), false);
        PERFORM gmonk.record_needs(r, k.confkey, false, quote_ident(k.conname), format(
            'SELECT f.gmonk_ref, t.gmonk_ref FROM %s f JOIN %s t ON %s WHERE NOT EXISTS (SELECT FROM %s t WHERE %s)',
            format(live, gmonk.staged(r, 'd'), names.parent, r.relid, 'true'),
            format(live, gmonk.staged(r, 'ud'), names.child, r.relid, 'true'), names.to_child, gmonk.final(r), names.same_parent), false);
    END LOOP;
    -- A row needs the one that now holds its value to give that up.
    FOR i IN SELECT x.*, c.*, gmonk.index_attnums(indexrelid) AS attnums
             FROM gmonk.staged_summary(r) s, gmonk.checks_due(r.relid, s.kinds, s.written, false)
             JOIN pg_index x ON indexrelid = (rule).objid, gmonk.index_comparison(indexrelid) c WHERE what = 'index' LOOP
        PERFORM gmonk.record_needs(r, i.attnums, i.indexrelid = gmonk.key_index(r.relid), i.indexrelid::regclass::text, format(
            'SELECT f.gmonk_ref, o.gmonk_ref FROM (SELECT gmonk_ref, k.* FROM %s gmonk_final, LATERAL %s k WHERE %s) f JOIN %s o ON %s',
            gmonk.final(r), gmonk.on_final_row(r, i.keys, i.predicate), gmonk.touches(r.id, i.attnums),
            format(live, gmonk.staged(r, 'ud'), i.keys, r.relid, i.predicate), i.equal), i.indexprs IS NOT NULL OR i.indpred IS NOT NULL);
    END LOOP;
    EXECUTE format('CREATE INDEX IF NOT EXISTS gmonk_need_needed ON %s (needed)', needs);
    RETURN QUERY EXECUTE format('SELECT DISTINCT needed FROM %s WHERE needed < 0', needs);
END $$;
