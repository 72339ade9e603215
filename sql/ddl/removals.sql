-- Telling the daemon how many rows a TRUNCATE or DROP removed, whoever ran it.

-- The statistics may know nothing of a new table, which is then taken to have 100 bytes a row.
CREATE OR REPLACE FUNCTION gmonk.estimated_rows(rel oid) RETURNS bigint LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    RETURN CASE WHEN gmonk.has_rows(rel) THEN coalesce(
        nullif(pg_stat_get_live_tuples(rel), 0), (SELECT reltuples FROM pg_class WHERE oid = rel AND reltuples > 0),
        nullif(pg_stat_get_xact_tuples_inserted(rel), 0), pg_relation_size(rel) / 100) ELSE 0 END;
EXCEPTION WHEN insufficient_privilege THEN  -- its owner, or its schema's grants, have changed since it was covered
    RETURN pg_relation_size(rel) / 100;
END $$;

-- By oid, for each whole table among these.
CREATE OR REPLACE FUNCTION gmonk.estimates_of(losses gmonk.address[]) RETURNS jsonb LANGUAGE sql
RETURN (SELECT jsonb_object_agg(objid, gmonk.estimated_rows(objid)) FROM unnest(losses) WHERE objsubid = 0);

-- `estimates` maps the id of each emptied relation to its rows, for where there is no copy. Null if no row went.
--   {"rows": 3, "estimated": false, "tables": {"public.t": 3}}
CREATE OR REPLACE FUNCTION gmonk.removal(change bigint, estimates jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object('rows', sum(n), 'estimated', bool_or(s.id IS NULL),
                                  'tables', jsonb_object_agg(coalesce(gmonk.table_name(key::integer), key), n))
        FROM jsonb_each_text(estimates)
        -- Under SERIALIZABLE no row is copied, and looking would take a predicate lock.
        LEFT JOIN (SELECT * FROM gmonk.saved_copy x WHERE x.change = removal.change AND NOT gmonk.is_serializable() OFFSET 0) s
               ON s.relation = key::integer AND s.kind <> 'cells',
        coalesce(s.rows, value::bigint) n
        WHERE n > 0 HAVING count(*) > 0);
END $$;

-- An alert is not worth holding the statement up for, or failing it.
CREATE OR REPLACE FUNCTION gmonk.post_removal(op text, change bigint, estimates jsonb) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ SET lock_timeout = '100ms' AS $$
BEGIN
    PERFORM gmonk.post('removal', NULL, change, removal || jsonb_build_object('op', op))
    FROM gmonk.removal(change, estimates) removal WHERE removal IS NOT NULL AND gmonk.reversing() IS NULL;
EXCEPTION WHEN lock_not_available THEN NULL;
END $$;
