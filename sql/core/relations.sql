-- How the hooks read and write gmonk.relation and gmonk.layout.
--
-- Under SERIALIZABLE, a query or an UPDATE takes a predicate lock on a whole index page or table. Two transactions whose
-- hooks each read and wrote there would fail to serialize, though their statements were on different tables.
-- INSERT ... ON CONFLICT finds a row without any such lock, so the hooks write with that, and under SERIALIZABLE read with it too.

CREATE OR REPLACE FUNCTION gmonk.is_serializable() RETURNS boolean LANGUAGE sql STABLE
RETURN current_setting('transaction_isolation') = 'serializable';

-- Whether this is a hook that must read by an upsert. DROP INDEX CONCURRENTLY allows no write before it.
CREATE OR REPLACE FUNCTION gmonk.avoids_predicate_locks() RETURNS boolean LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN (pg_trigger_depth() > 0 OR coalesce(current_setting('gmonk.caller', true), '') <> '')
       AND (pg_current_xact_id_if_assigned() IS NOT NULL OR (current_query() ~* '\mconcurrently\M') IS NOT TRUE);
END $$;

-- The row with this id or this oid, read by an upsert that is rolled back. A negative generation marks a row that was not there.
-- If another transaction is changing that very row, or has since the snapshot, only a query can read it.
CREATE OR REPLACE FUNCTION gmonk.relation_by_upsert(wanted integer, rel regclass) RETURNS SETOF gmonk.relation LANGUAGE plpgsql ROWS 1
@PIN_PATH@ SET lock_timeout = '20ms' AS $$
DECLARE
    r gmonk.relation;
BEGIN
    IF gmonk.avoids_predicate_locks() THEN
        BEGIN
            IF wanted IS NOT NULL THEN
                INSERT INTO gmonk.relation AS x (id, generation) OVERRIDING SYSTEM VALUE VALUES (wanted, -1)
                ON CONFLICT (id) DO UPDATE SET generation = x.generation RETURNING * INTO r;
            ELSE
                INSERT INTO gmonk.relation AS x (id, relid, generation) OVERRIDING SYSTEM VALUE VALUES (-pg_backend_pid(), rel, -1)
                ON CONFLICT (relid) DO UPDATE SET generation = x.generation RETURNING * INTO r;
            END IF;
            RAISE SQLSTATE 'GMK00';
        EXCEPTION WHEN SQLSTATE 'GMK00' THEN
            RETURN QUERY SELECT r.* WHERE r.generation >= 0;
            RETURN;
                  WHEN lock_not_available OR serialization_failure OR insufficient_privilege OR read_only_sql_transaction THEN NULL;
        END;
    END IF;
    RETURN QUERY SELECT * FROM gmonk.relation WHERE id = wanted OR relid = rel;
END $$;

-- The same for a layout, which never changes.
CREATE OR REPLACE FUNCTION gmonk.layout_by_upsert(wanted integer) RETURNS SETOF gmonk.layout LANGUAGE plpgsql ROWS 1
@PIN_PATH@ SET lock_timeout = '20ms' AS $$
DECLARE
    l gmonk.layout;
BEGIN
    IF wanted IS NOT NULL AND gmonk.avoids_predicate_locks() THEN
        BEGIN
            INSERT INTO gmonk.layout AS x VALUES (wanted, -1, 0, '', '', '{}', NULL, '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}')
            ON CONFLICT (id) DO UPDATE SET relation = x.relation RETURNING * INTO l;
            RAISE SQLSTATE 'GMK00';
        EXCEPTION WHEN SQLSTATE 'GMK00' THEN
            RETURN QUERY SELECT l.* WHERE l.relation >= 0;
            RETURN;
                  WHEN lock_not_available OR serialization_failure OR insufficient_privilege OR read_only_sql_transaction THEN NULL;
        END;
    END IF;
    RETURN QUERY SELECT * FROM gmonk.layout WHERE id = wanted;
END $$;

-- The planner inlines these three, so at other isolation levels they cost no call.
CREATE OR REPLACE FUNCTION gmonk.relation_by_oid(rel regclass) RETURNS SETOF gmonk.relation LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM gmonk.relation WHERE relid = rel AND NOT gmonk.is_serializable()
    UNION ALL SELECT * FROM gmonk.relation_by_upsert(NULL, rel) WHERE gmonk.is_serializable();
END;

CREATE OR REPLACE FUNCTION gmonk.relation_by_id(wanted integer) RETURNS SETOF gmonk.relation LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM gmonk.relation WHERE id = wanted AND NOT gmonk.is_serializable()
    UNION ALL SELECT * FROM gmonk.relation_by_upsert(wanted, NULL) WHERE gmonk.is_serializable();
END;

CREATE OR REPLACE FUNCTION gmonk.layout_by_id(wanted integer) RETURNS SETOF gmonk.layout LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM gmonk.layout WHERE id = wanted AND NOT gmonk.is_serializable()
    UNION ALL SELECT * FROM gmonk.layout_by_upsert(wanted) WHERE gmonk.is_serializable();
END;

-- Set the columns that `fields` names, in a row that exists.
CREATE OR REPLACE FUNCTION gmonk.update_relation(wanted integer, fields jsonb) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    INSERT INTO gmonk.relation AS r (id) OVERRIDING SYSTEM VALUE VALUES (wanted)
    ON CONFLICT (id) DO UPDATE SET (relid, capture, reason, layout, own_identity, excluded, hidden)
        = (SELECT n.relid, n.capture, n.reason, n.layout, n.own_identity, n.excluded, n.hidden FROM jsonb_populate_record(r, fields) n);
END $$;
