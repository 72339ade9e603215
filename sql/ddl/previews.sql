-- Running the checks of staged rows in a preview, where the schema changes that come first have not been undone.

-- The rules that the live tables cannot answer for while the `assumed` changes stand: those that their undo removes,
-- those on a column whose type it changes, and those that compare with rows which it brings back or takes away.
CREATE OR REPLACE FUNCTION gmonk.waived_rules(assumed bigint[]) RETURNS gmonk.address[] LANGUAGE plpgsql STABLE SECURITY DEFINER
@PIN_PATH@ AS $$
DECLARE
    standing bigint[] := ARRAY(SELECT s.id FROM unnest(assumed) a, gmonk.standing_schema_change(a) s WHERE s.id IS NOT NULL);
BEGIN
    IF standing = '{}' THEN
        RETURN '{}';
    END IF;
    RETURN gmonk.with_copies_in_partitions(ARRAY(
        SELECT unnest(CASE WHEN facet = 'type' THEN ARRAY(
                               SELECT gmonk.at(classid, objid) FROM pg_depend
                               WHERE (refclassid, refobjid, refobjsubid) = (a.classid, a.objid, a.objsubid))
                           ELSE ARRAY[a] END)
        FROM gmonk.schema_part p, gmonk.address_of(p.id) a
        WHERE change = ANY (standing) AND (after).id IS NOT NULL AND facet IN ('', 'not null', 'type')))
        || gmonk.rules_across_rows(
            parents => ARRAY(SELECT r.id FROM gmonk.schema_change c, gmonk.copied_tables(c) r
                             WHERE c.id = ANY (standing) AND c.op LIKE '%truncate'),
            others => ARRAY(SELECT relation FROM gmonk.schema_change c JOIN gmonk.saved_copy s ON s.change = c.undoes
                            WHERE c.id = ANY (standing) AND s.kind = 'rows' AND rows > 0));
END $$;

-- These rules, with the indexes that enforce them and with what stands for either in partitions.
CREATE OR REPLACE FUNCTION gmonk.with_copies_in_partitions(rules gmonk.address[]) RETURNS gmonk.address[] LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE rule (classid, objid, objsubid) AS (
            SELECT classid, objid, objsubid FROM unnest(rules)
            UNION SELECT d.classid, d.objid, d.objsubid FROM rule r
            JOIN pg_depend d ON (refclassid, refobjid, refobjsubid) = (r.classid, r.objid, r.objsubid) AND deptype IN ('i', 'P'))
        SELECT gmonk.at(classid, objid, objsubid) FROM rule);
END $$;

-- The foreign keys that refer to the `parents`, and the foreign keys and unique or exclusion indexes of the `others`.
CREATE OR REPLACE FUNCTION gmonk.rules_across_rows(parents integer[], others integer[]) RETURNS gmonk.address[] LANGUAGE sql STABLE
RETURN ARRAY(
    SELECT gmonk.at('pg_constraint', k.oid) FROM gmonk.foreign_key k JOIN gmonk.relation r
      ON r.relid::oid = confrelid AND r.id = ANY (gmonk.with_ancestors(parents))
      OR r.relid::oid = conrelid AND r.id = ANY (gmonk.with_ancestors(others))
    UNION SELECT gmonk.at('pg_class', indexrelid) FROM pg_index JOIN gmonk.relation r ON r.relid::oid = indrelid
    WHERE r.id = ANY (others) AND (indisunique OR indisexclusion));

-- Whether a constraint, index or column of the table was made or altered after the change, as far as its xmin tells.
CREATE OR REPLACE FUNCTION gmonk.has_newer_rules(rel oid, change bigint) RETURNS boolean LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN (SELECT age(xmin) FROM gmonk.schema_change WHERE id = change) > ANY (
        SELECT age(xmin) FROM pg_constraint WHERE rel IN (conrelid, confrelid)
        UNION ALL SELECT age(xmin) FROM pg_index WHERE indrelid = rel
        UNION ALL SELECT age(xmin) FROM pg_attribute WHERE attrelid = rel);
END $$;

-- Stage what gmonk.restore_data would write from this copy of truncated rows: it deletes the rows that have their keys,
-- and inserts them if they `come_back`. Those with the ids `staying` are left out.
CREATE OR REPLACE FUNCTION gmonk.stage_saved_rows(saved gmonk.saved_copy, come_back boolean, staying bigint[]) RETURNS void
LANGUAGE plpgsql @PIN_PATH@ SET enable_nestloop = off SET jit = off AS $$
DECLARE
    r gmonk.relation := (SELECT x FROM gmonk.relation x WHERE id = saved.relation);
BEGIN
    IF saved.keyed OR NOT come_back THEN
        EXECUTE format($e$INSERT INTO %1$s (ref, relation, tid, kind, off) SELECT 0, $1, k[1]::tid, 'd', false FROM %2$s r (k)
                          WHERE k[2:] IN (SELECT cells[:$3] FROM gmonk.saved_row WHERE copy = $2
                                          AND (gmonk.saved_row_id($1, cells) = ANY ($4)) IS FALSE) $e$, gmonk.stage(r.relid),
                       gmonk.rows_sql(r.relid, 't.ctid::text || ' || gmonk.cells_sql(r.id, saved.columns[:saved.matched])))
        USING r.id, saved.id, saved.matched, staying;
    END IF;
    IF come_back THEN
        EXECUTE format($e$INSERT INTO %s (ref, relation, kind, off, image)
                          SELECT gmonk.saved_row_id($1, cells), $1, 'i', false, array_to_string(ARRAY[%s]::text[], @SEPARATOR@)
                          FROM gmonk.saved_row WHERE copy = $2 AND (gmonk.saved_row_id($1, cells) = ANY ($3)) IS FALSE $e$, gmonk.stage(r.relid), (
            SELECT string_agg(coalesce('gmonk.cell(cells[' || array_position(saved.columns, u.id) || '])', $e$@ABSENT@$e$), ', ' ORDER BY n)
            FROM gmonk.layout l, unnest(column_ids) WITH ORDINALITY u (id, n) WHERE l.id = r.layout)) USING r.id, saved.id, staying;
    END IF;
END $$;

-- The rows with which the undo or redo of a TRUNCATE would break a rule of today's tables, if those with the ids `staying`
-- stay. The id is 0 for a row that it would remove, and null if that cannot be found out. The journal has changes since then for the
-- tables that are `written`, and the live rows of those that are `unsettled` are not the ones that the undo will find.
CREATE OR REPLACE FUNCTION gmonk.truncated_row_violations(c gmonk.schema_change, assumed bigint[], written integer[],
                                                          unsettled integer[], staying bigint[])
RETURNS TABLE (id bigint, relation integer, why text) LANGUAGE plpgsql @PIN_PATH@ SET row_security = off @PIN_OUTPUT@ AS $$
#variable_conflict use_column
DECLARE
    copies gmonk.saved_copy[] := ARRAY(
        SELECT s FROM gmonk.saved_copy s JOIN gmonk.relation r ON r.id = s.relation
        WHERE change IN (c.id, c.undoes) AND kind = 'rows' AND rows > 0 AND relid IS NOT NULL AND capture IS NOT NULL);
    relations integer[] := ARRAY(SELECT DISTINCT relation FROM unnest(copies));
    tables oid[] := ARRAY(SELECT relid FROM gmonk.relation WHERE id = ANY (relations));
    waived gmonk.address[];
    saved gmonk.saved_copy;
BEGIN
    IF copies = '{}' OR NOT (
        EXISTS (SELECT FROM unnest(tables) t WHERE gmonk.has_newer_rules(t, c.id)) OR relations && written OR EXISTS (
            SELECT FROM gmonk.foreign_key JOIN gmonk.relation ON relid::oid IN (conrelid, confrelid)
            WHERE ARRAY[conrelid, confrelid] && tables AND id = ANY (written))) THEN
        RETURN;
    END IF;
    waived := gmonk.waived_rules(assumed) || gmonk.rules_across_rows(unsettled, '{}') || ARRAY(
        SELECT a FROM unnest(gmonk.rules_across_rows('{}', unsettled)) a WHERE a.classid = 'pg_class'::regclass OR c.negated
        -- gmonk.why_references_break answers for those that are NOT VALID.
        UNION ALL SELECT CASE contype WHEN 'n' THEN gmonk.at('pg_class', conrelid, conkey[1]) ELSE gmonk.at('pg_constraint', oid) END
        FROM pg_constraint WHERE NOT convalidated AND conrelid = ANY (tables));
    FOREACH saved IN ARRAY copies LOOP  -- what the undo of newer rows has left there
        EXECUTE format('DELETE FROM %s WHERE relation = $1', gmonk.stage((SELECT relid FROM gmonk.relation WHERE id = saved.relation)))
        USING saved.relation;
    END LOOP;
    PERFORM gmonk.stage_saved_rows(s, s.change = c.id, staying) FROM unnest(copies) s;
    RETURN QUERY SELECT ref, v.relation, v.why FROM gmonk.violations(relations, true, false, NULL, waived) v WHERE subscripts <> '{}';
    RAISE SQLSTATE 'GMK00';  -- the rollback restores the stage
EXCEPTION WHEN SQLSTATE 'GMK00' THEN
    RETURN;
          WHEN insufficient_privilege THEN
    IF NOT EXISTS (SELECT FROM gmonk.relation WHERE row_security_active(relid)) THEN
        RAISE;
    END IF;
    RETURN QUERY VALUES (NULL::bigint, NULL::integer, gmonk.why_preview_cannot_tell('the truncated rows'));
END $$;

-- The tables that these changes created, renamed or moved.
CREATE OR REPLACE FUNCTION gmonk.renamed_tables(changes bigint[]) RETURNS oid[] LANGUAGE sql STABLE SECURITY DEFINER @PIN_PATH@
RETURN ARRAY(SELECT (gmonk.address_of(p.id)).objid FROM gmonk.schema_part p
             WHERE change = ANY (changes) AND (after).kind = 'table' AND facet IN ('name', 'schema'));
