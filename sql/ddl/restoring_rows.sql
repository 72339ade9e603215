-- Putting saved rows and cells back. gmonk.undo_schema_change has pinned the settings that decide how text is read.

CREATE OR REPLACE FUNCTION gmonk.lend(copies bigint[]) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE gmonk.saved_copy SET lent = NOT lent WHERE lent OR id = ANY (copies);
END;

-- `deletes` is how many rows the statement itself removes, by which a cascade within the table shows.
CREATE OR REPLACE FUNCTION gmonk.write_as_owner(rel regclass, statement text, copies bigint[], deletes bigint DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    back text := gmonk.disable_triggers(rel, capture_too => true) || gmonk.lift_row_security(rel);
    children oid[] := ARRAY(SELECT t FROM unnest(gmonk.cascades_into(ARRAY[rel])) t
                            WHERE current_setting('session_replication_role') <> 'replica' AND (t <> rel OR deletes > 0));
    altered bigint := gmonk.rows_altered(children) + CASE WHEN rel = ANY (children) THEN deletes ELSE 0 END;
    result jsonb;
BEGIN
    PERFORM gmonk.refuse_to_fire(rel, 'iud');
    back := back || gmonk.disable_statement_triggers(children);
    PERFORM gmonk.lend(copies);
    result := gmonk.run_as_owner(rel, statement);
    IF gmonk.rows_altered(children) <> altered THEN
        RAISE 'writing to % would cascade into other rows', rel USING ERRCODE = 'foreign_key_violation';
    END IF;
    PERFORM gmonk.lend('{}');
    EXECUTE back;
    RETURN result;
END $$;

-- Building an index anew is several times quicker than adding to it row by row. Drops those of the copy's table
-- that nothing else depends on, if the copy is large and most of the table, and returns their parts.
CREATE OR REPLACE FUNCTION gmonk.set_indexes_aside(saved gmonk.saved_copy) RETURNS gmonk.part[] LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    rel regclass := (SELECT relid FROM gmonk.relation WHERE id = saved.relation);
    parts gmonk.part[];
BEGIN
    IF saved.rows < 20000 OR saved.kind = 'rows' AND pg_relation_size(rel) > 20 * saved.rows THEN
        RETURN '{}';
    END IF;
    parts := gmonk.parts(ARRAY(
        SELECT CASE WHEN k.oid IS NULL THEN gmonk.at('pg_class', indexrelid) ELSE gmonk.at('pg_constraint', k.oid) END
        FROM pg_index LEFT JOIN pg_constraint k ON (conindid, conrelid) = (indexrelid, indrelid) AND contype <> 'f'
        WHERE indrelid = rel AND indisvalid AND indexprs IS NULL AND indpred IS NULL AND NOT indisreplident
          AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = indexrelid)
          AND NOT EXISTS (SELECT FROM pg_depend WHERE deptype = 'n' AND (refclassid, refobjid)
                          IN (('pg_class'::regclass, indexrelid), ('pg_constraint'::regclass, k.oid)))));
    PERFORM gmonk.apply_parts(ARRAY(SELECT x FROM unnest(parts) x WHERE x.facet = ''), making => false);
    RETURN parts;
END $$;

-- The server holds every row that is written against a NOT VALID check, though the saved rows never had to pass it.
-- Drops those that concern these tables, and returns their parts.
CREATE OR REPLACE FUNCTION gmonk.set_unvalidated_aside(tables oid[]) RETURNS gmonk.part[] LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    family oid[] := gmonk.descendants(ARRAY(SELECT unnest(t || gmonk.ancestors(t)) FROM unnest(tables) t));
    unvalidated pg_constraint[] := ARRAY(
        SELECT k FROM pg_constraint k WHERE contype IN ('c', 'n') AND NOT convalidated
          AND (conrelid = ANY (tables) OR contypid IN (SELECT atttypid FROM pg_attribute WHERE attrelid = ANY (tables))));
    parts gmonk.part[];
BEGIN
    -- An inherited one can only be dropped from all the tables that share it.
    parts := gmonk.parts(ARRAY(
        SELECT CASE k.contype WHEN 'n' THEN gmonk.at('pg_class', k.conrelid, k.conkey[1]) ELSE gmonk.at('pg_constraint', k.oid) END
        FROM unnest(unvalidated) u JOIN pg_constraint k
          ON k.oid = u.oid OR u.coninhcount > 0 AND k.conname = u.conname AND k.conrelid = ANY (family)));
    PERFORM gmonk.apply_parts(ARRAY(
        SELECT x FROM unnest(parts) x WHERE x.facet = CASE x.kind WHEN 'column' THEN 'not null' ELSE '' END), making => false);
    RETURN parts;
END $$;

-- Columns that have since been dropped are left out, and those since added get what existing rows were given.
--   INSERT INTO public.t (id, n) OVERRIDING SYSTEM VALUE SELECT (cells[1])::integer, (cells[2])::integer FROM gmonk.lent_rows
CREATE OR REPLACE FUNCTION gmonk.restore_rows(saved gmonk.saved_copy) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    rel regclass := (SELECT relid FROM gmonk.relation WHERE id = saved.relation);
    had_rows boolean := gmonk.has_rows(rel);
    index regclass;
BEGIN
    PERFORM gmonk.write_as_owner(rel, format('INSERT INTO %s %s SELECT %s FROM gmonk.lent_rows', rel,
        '(' || string_agg(quote_ident(name), ', ') || ') OVERRIDING SYSTEM VALUE',
        string_agg(format('(%s)::%s', CASE WHEN at IS NULL THEN gmonk.given_sql(r, a) ELSE format('cells[%s]', at) END, type), ', ')),
        ARRAY[saved.id])
    FROM gmonk.relation r, gmonk.live_columns(r.id) c JOIN pg_attribute a USING (attnum), array_position(saved.columns, c.id) at
    WHERE r.id = saved.relation AND attrelid = rel AND NOT generated;
    FOR index IN SELECT indexrelid FROM pg_index
    WHERE indrelid = rel AND NOT indimmediate AND (had_rows OR saved.kind = 'rows') LOOP
        EXECUTE format('REINDEX INDEX %s', index);  -- nothing else rechecks a deferrable constraint here
    END LOOP;
END $$;

-- SQL for a copy's rows, or the table's, as (k, n, ...): equal rows are numbered so that each is paired once.
--   (SELECT *, row_number() OVER (PARTITION BY k) AS n FROM (SELECT cells[:2] AS k, cells FROM <source> WHERE copy = 7) x)
CREATE OR REPLACE FUNCTION gmonk.paired_sql(saved gmonk.saved_copy, source text) RETURNS text LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
BEGIN
    RETURN format('(SELECT *, %s AS n FROM (%s) x)', CASE WHEN saved.keyed THEN '1' ELSE 'row_number() OVER (PARTITION BY k)' END,
        CASE WHEN source IS NULL
             THEN format('SELECT %s AS k, t.ctid AS tid FROM ONLY %s t',
                         gmonk.cells_sql(saved.relation, saved.columns[:saved.matched]),
                         (SELECT relid FROM gmonk.relation WHERE id = saved.relation))
             ELSE format('SELECT cells[:%s] AS k, cells FROM %s WHERE copy = %s', saved.matched, source, saved.id) END);
END $$;

-- A row that the copy does not have keeps what `present` holds for it, and else gets the default.
--   UPDATE ONLY public.t t SET note = s.cells[2]::text FROM gmonk.lent_rows s WHERE t.id::text = s.cells[1]
CREATE OR REPLACE FUNCTION gmonk.restore_cells(saved gmonk.saved_copy, present gmonk.saved_copy) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ AS $$
DECLARE
    rel regclass := (SELECT relid FROM gmonk.relation WHERE id = saved.relation);
    sql record;
BEGIN
    SELECT string_agg(format('%s = s.cells[%s]', gmonk.text_sql(c.name, c.type), at), ' AND ') FILTER (WHERE NOT lost) AS key,
           string_agg(format('%I = s.cells[%s]::%s', c.name, at, c.type), ', ') FILTER (WHERE lost) AS saved,
           string_agg(format('%I = CASE WHEN s.cells IS NULL THEN (%s)::%s ELSE s.cells[%s]::%3$s END', c.name,
                             coalesce('p.cells[' || array_position(present.columns, id) || ']', gmonk.default_sql(a)),
                             c.type, at), ', ') FILTER (WHERE lost) AS either,
           gmonk.operator_schemas(string_agg(gmonk.default_tree(a), ' ') FILTER (WHERE lost)) AS path
    INTO sql FROM gmonk.live_columns(saved.relation) c JOIN pg_attribute a ON (attrelid, a.attnum) = (rel, c.attnum),
         array_position(saved.columns, id) at, LATERAL (SELECT at > saved.matched) x (lost) WHERE at IS NOT NULL;
    -- Rows are mostly found by their key, and then there are mostly no others.
    IF sql.saved IS NULL OR saved.keyed AND gmonk.write_as_owner(rel, format(
        'WITH done AS (UPDATE ONLY %1$s t SET %2$s FROM gmonk.lent_rows s WHERE %3$s RETURNING 1)
         SELECT count(*) = (SELECT count(*) FROM ONLY %1$s) FROM done', rel, sql.saved, sql.key), ARRAY[saved.id]) = 'true' THEN
        RETURN;
    END IF;
    PERFORM gmonk.write_as_owner(rel, gmonk.with_path(format(
        'UPDATE ONLY %s t SET %s FROM %s l LEFT JOIN %s s USING (k, n) %s WHERE t.ctid = l.tid %s', rel, sql.either,
        gmonk.paired_sql(saved, NULL), gmonk.paired_sql(saved, 'gmonk.lent_rows'),
        CASE WHEN present.id IS NOT NULL
             THEN format('LEFT JOIN %s p USING (k, n)', gmonk.paired_sql(present, 'gmonk.lent_rows')) END,
        CASE WHEN saved.keyed THEN 'AND s.cells IS NULL' END), sql.path, evaluates => true), ARRAY[saved.id, present.id]);
END $$;

-- Keep saved cells from the rows that have replaced their own, which then count as new rows. Until
-- gmonk.return_cells_to_copies, they are stored under the negative of their copy's id.
CREATE OR REPLACE FUNCTION gmonk.set_replaced_cells_aside(c gmonk.schema_change, undone int8multirange) RETURNS void
LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    UPDATE gmonk.saved_row SET copy = -copy WHERE ctid = ANY (ARRAY(
        SELECT tid FROM gmonk.saved_copy s, gmonk.disturbed_saved_rows(s, gmonk.position_of(c.id), undone)
        WHERE change = c.id AND kind = 'cells' AND rows > 0 AND replaced));
END $$;

CREATE OR REPLACE FUNCTION gmonk.return_cells_to_copies(c gmonk.schema_change) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    UPDATE gmonk.saved_row SET copy = -copy WHERE copy = ANY (ARRAY(SELECT -id FROM gmonk.saved_copy WHERE change = c.id));
END $$;

-- Delete the rows that have the keys of those in these copies of one table, saving them for `change`.
CREATE OR REPLACE FUNCTION gmonk.remove_rows(change bigint, copies gmonk.saved_copy[]) RETURNS bigint LANGUAGE plpgsql
@PIN_PATH@ AS $$
DECLARE
    r gmonk.relation := (SELECT x FROM gmonk.relation x WHERE id = (copies[1]).relation);
    withheld text := gmonk.why_withheld(r, NULL);
    ids bigint[] := ARRAY(SELECT id FROM unnest(copies));
    test text := format('t.ctid IN (%s)', (
        SELECT string_agg(format('SELECT tid FROM %s l JOIN %s s USING (k, n)', gmonk.paired_sql(c, NULL),
                                 gmonk.paired_sql(c, 'gmonk.lent_rows')), ' UNION ALL ') FROM unnest(copies) c));
    removed bigint;
BEGIN
    IF withheld IS NOT NULL THEN
        RAISE 'rows would have to be removed, and %', withheld;
    END IF;
    PERFORM gmonk.lend(ids);
    removed := gmonk.fill_copy(gmonk.new_copy(change, r.id, 'rows'), test);
    PERFORM gmonk.lend('{}');
    IF removed > 0 THEN
        PERFORM gmonk.write_as_owner(r.relid, format('DELETE FROM ONLY %s t WHERE %s', r.relid, test), ids, removed);
    END IF;
    RETURN removed;
END $$;

-- Checking a foreign key between these tables can do so through an implicit cast, or as it is planned.
CREATE OR REPLACE FUNCTION gmonk.keys_may_run_user_code(tables oid[]) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_cast JOIN pg_proc p ON p.oid = castfunc JOIN pg_roles r ON r.oid = proowner
               WHERE castcontext = 'i' AND castfunc >= 16384 AND NOT rolsuper)
    OR EXISTS (SELECT FROM unnest(gmonk.descendants(tables)) t WHERE gmonk.planning_runs_code(t));

-- The foreign keys that rows can break by going into `filled` and out of `emptied`.
CREATE OR REPLACE FUNCTION gmonk.foreign_keys_to_check(filled oid[], emptied oid[]) RETURNS SETOF pg_constraint LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
BEGIN
    RETURN QUERY SELECT * FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND convalidated
        AND (conrelid IN (SELECT unnest(t || gmonk.ancestors(t)) FROM unnest(filled) t)
             OR confrelid IN (SELECT unnest(t || gmonk.ancestors(t)) FROM unnest(emptied) t));
END $$;

-- The tables that the change has saved whole rows of, and that are still there.
CREATE OR REPLACE FUNCTION gmonk.tables_with_saved_rows(change bigint) RETURNS oid[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT relid::oid FROM gmonk.saved_copy s JOIN gmonk.relation r ON r.id = s.relation
             WHERE s.change = tables_with_saved_rows.change AND kind = 'rows' AND rows > 0 AND relid IS NOT NULL);

-- Why gmonk.check_foreign_keys would be denied a lock when the change is undone, if it would.
CREATE OR REPLACE FUNCTION gmonk.why_keys_unlockable(c gmonk.schema_change) RETURNS SETOF text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN QUERY
    SELECT format('checking the foreign key %I needs a lock on %s, which %I may not take: GRANT %s TO %3$I',
                  k.conname, t::regclass, current_user, gmonk.owner_of(t)::regrole)
    FROM gmonk.foreign_keys_to_check(gmonk.tables_with_saved_rows(c.id), gmonk.tables_with_saved_rows(c.undoes)) k,
         unnest(gmonk.descendants(ARRAY[k.conrelid, k.confrelid])) t
    WHERE gmonk.is_user_table(t) AND NOT has_table_privilege(t, 'UPDATE, DELETE, TRUNCATE') LIMIT 1;
END $$;

-- Foreign keys were not checked while rows went into `filled` and out of `emptied`.
CREATE OR REPLACE FUNCTION gmonk.check_foreign_keys(filled oid[], emptied oid[]) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    k pg_constraint;
    query text;
    back text;
    orphan text;
BEGIN
    FOR k IN SELECT * FROM gmonk.foreign_keys_to_check(filled, emptied) LOOP
        PERFORM gmonk.lock_tables(gmonk.descendants(ARRAY[k.conrelid, k.confrelid]), 'SHARE');
        SELECT format($e$SELECT %L || concat_ws(', ', %s) || ')' FROM %s f WHERE %s AND NOT EXISTS (SELECT FROM %s t WHERE %s) LIMIT 1$e$,
                      format('(%s)=(', child), child, gmonk.own_rows(k.conrelid), needs_parent, gmonk.own_rows(k.confrelid), to_parent)
        INTO query FROM gmonk.key_columns(k);
        IF gmonk.keys_may_run_user_code(ARRAY[k.conrelid, k.confrelid]) THEN
            back := gmonk.lift_row_security(k.conrelid) || gmonk.lift_row_security(k.confrelid);
            orphan := gmonk.run_as_owner(k.conrelid, query) #>> '{}';
            EXECUTE back;
        ELSE
            EXECUTE query INTO orphan;
        END IF;
        IF orphan IS NOT NULL THEN
            RAISE '% % would refer to a row that % does not have, against the foreign key %', k.conrelid::regclass,
                CASE WHEN gmonk.errors_may_leak(k.conrelid) THEN 'has a row that' ELSE orphan END,
                k.confrelid::regclass, k.conname USING ERRCODE = 'foreign_key_violation';
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION gmonk.restore_copies(change bigint, undo bigint) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    saved gmonk.saved_copy;
    indexes gmonk.part[];
BEGIN
    FOR saved IN SELECT * FROM gmonk.saved_copy s WHERE s.change = restore_copies.change AND (rows > 0 OR kind = 'cells')
                 ORDER BY gmonk.parent_count(relation), id LOOP
        indexes := gmonk.set_indexes_aside(saved);
        IF saved.kind <> 'cells' THEN
            PERFORM gmonk.restore_rows(saved), gmonk.raise_successor_sequences(saved);
        ELSIF gmonk.has_rows((SELECT relid FROM gmonk.relation WHERE id = saved.relation)) THEN
            PERFORM gmonk.restore_cells(saved,
                                        (SELECT x FROM gmonk.saved_copy x WHERE x.change = undo AND relation = saved.relation));
        END IF;
        PERFORM gmonk.apply_parts(gmonk.lacking(indexes), making => true) WHERE indexes <> '{}';
    END LOOP;
END $$;

-- Take out the rows that `c` brought back and put back what it destroyed. `undo` saves what that destroys in turn.
-- The result is the tables that lost rows.
CREATE OR REPLACE FUNCTION gmonk.restore_data(c gmonk.schema_change, undo bigint, force boolean) RETURNS integer[]
LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    saved gmonk.saved_copy;
    copies gmonk.saved_copy[];
    aside gmonk.part[];
    emptied integer[] := '{}';
BEGIN
    FOR copies IN SELECT array_agg(x ORDER BY change DESC) FROM gmonk.saved_copy x
                  WHERE kind = 'rows' AND rows > 0 AND (change = c.undoes OR change = c.id AND keyed)
                  GROUP BY relation ORDER BY gmonk.parent_count(relation) DESC LOOP
        CONTINUE WHEN NOT gmonk.has_rows((SELECT relid FROM gmonk.relation WHERE id = (copies[1]).relation));
        saved := copies[1];
        IF saved.change = c.id AND NOT force THEN  -- only those that someone has put back just as they were
            saved.matched := cardinality(saved.columns);
            copies[1] := saved;
        END IF;
        IF gmonk.remove_rows(undo, copies) > 0 THEN
            emptied := emptied || (copies[1]).relation;
        END IF;
    END LOOP;
    BEGIN
        PERFORM gmonk.restore_copies(c.id, undo);
    EXCEPTION WHEN check_violation OR not_null_violation THEN
        aside := gmonk.set_unvalidated_aside(ARRAY(SELECT relid FROM gmonk.copied_tables(c) WHERE relid IS NOT NULL));
        IF aside = '{}' THEN
            RAISE;
        END IF;
        PERFORM gmonk.restore_copies(c.id, undo);
        PERFORM gmonk.apply_parts(gmonk.lacking(aside), making => true), gmonk.verify_parts(aside);
    END;
    PERFORM gmonk.check_foreign_keys(gmonk.tables_with_saved_rows(c.id), ARRAY(SELECT relid FROM gmonk.relation WHERE id = ANY (emptied)));
    RETURN emptied;
END $$;
