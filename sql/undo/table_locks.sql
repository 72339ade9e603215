-- A reversal's table locks. They are all taken before its first row lock: a writer that waits for a row holds a lock on
-- the table, so a stronger one could not be had afterwards. gmonk/reversal/locking.py chooses their order.

-- The locks that undoing rows of these `relations` and these `schema_changes` needs. `exclusive` are relations to be locked
-- against all writers in any case, and `parents` adds the tables that their foreign keys refer to. `probed` are locked
-- against readers too, as dropping an override's probe would do later.
CREATE OR REPLACE FUNCTION gmonk.needed_locks(relations integer[], schema_changes bigint[], exclusive integer[], parents boolean,
                                              probed integer[])
RETURNS TABLE (rel oid, relation integer, mode text) LANGUAGE plpgsql SECURITY DEFINER
@PIN_PATH@ SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    replica boolean := gmonk.require_reversal() > 0 AND gmonk.may_use_replica_mode();
    written oid[] := ARRAY(SELECT relid FROM gmonk.relation WHERE id = ANY (relations));
    whole oid[] := ARRAY(SELECT relid FROM gmonk.relation WHERE id = ANY (exclusive));
    altered oid[] := ARRAY(SELECT relid FROM gmonk.relation WHERE id = ANY (probed));
BEGIN
    IF schema_changes <> '{}' THEN
        altered := altered || ARRAY(SELECT unnest(gmonk.tables_to_lock(id)) FROM unnest(schema_changes) id);
        whole := whole || ARRAY(SELECT unnest(gmonk.tables_referenced(id)) FROM unnest(schema_changes) id);
    END IF;
    IF parents THEN
        whole := whole || ARRAY(SELECT confrelid FROM gmonk.foreign_key WHERE conrelid = ANY (whole));
    END IF;
    IF NOT replica THEN
        whole := whole || ARRAY(SELECT t FROM unnest(gmonk.cascades_into(written)) t WHERE gmonk.has_statement_triggers(t));
    END IF;
    -- Nothing would recheck a deferrable unique value against a writer that has not committed yet.
    whole := whole || ARRAY(SELECT t FROM unnest(written) t WHERE EXISTS (SELECT FROM gmonk.would_fire(t, replica))
                            OR EXISTS (SELECT FROM pg_index WHERE indrelid = t AND NOT indimmediate));
    altered := altered || ARRAY(SELECT t FROM unnest(written) t WHERE row_security_active(t)
                                OR EXISTS (SELECT FROM gmonk.would_fire(t, replica) WHERE what = 'RULE'));
    -- Writers take partitions in any order, but their parent first.
    whole := whole || ARRAY(SELECT parent FROM (SELECT DISTINCT unnest(whole || altered)) u (t), pg_partition_ancestors(t) parent
                            GROUP BY parent HAVING count(*) > 1);
    RETURN QUERY
    SELECT t, r.id, ('{ROW EXCLUSIVE, EXCLUSIVE, ACCESS EXCLUSIVE}'::text[])[max(strength)]
    FROM (SELECT unnest(written), 1 UNION ALL SELECT unnest(whole), 2 UNION ALL SELECT unnest(altered), 3) u (t, strength)
    LEFT JOIN gmonk.relation r ON r.relid = t::regclass
    WHERE gmonk.is_user_table(t) AND has_table_privilege(t, 'UPDATE, DELETE, TRUNCATE')
    GROUP BY t, r.id ORDER BY cardinality(gmonk.ancestors(t)), t;
END $$;

-- The tables that undoing a schema change alters. Dropping a foreign key alters the table that it refers to.
CREATE OR REPLACE FUNCTION gmonk.tables_to_lock(change bigint) RETURNS oid[] LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    c gmonk.schema_change := gmonk.standing_schema_change(change);
    objects gmonk.address[] := gmonk.objects_of(c.id);
BEGIN
    RETURN CASE WHEN c.blocked IS NULL THEN gmonk.relations_among(objects) || ARRAY(
        SELECT relid::oid FROM gmonk.copied_tables(c)
        UNION SELECT confrelid FROM unnest(objects) a JOIN pg_constraint k ON (k.tableoid, k.oid) = (a.classid, a.objid)) END;
END $$;

-- The tables that it brings back references to. No key there may change hands between the judgement and their return.
CREATE OR REPLACE FUNCTION gmonk.tables_referenced(change bigint) RETURNS oid[] LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    c gmonk.schema_change := gmonk.standing_schema_change(change);
BEGIN
    RETURN CASE WHEN c.blocked IS NULL THEN gmonk.descendants(ARRAY(
        SELECT relid FROM gmonk.foreign_keys_of(c) JOIN gmonk.relation r ON r.id = (rule ->> 'parent')::integer)) END;
END $$;

-- Autovacuum gives way only to a session that has waited for deadlock_timeout. No writer queues behind this request.
CREATE OR REPLACE FUNCTION gmonk.displace_autovacuum(tables oid[]) RETURNS void LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    rel regclass;
BEGIN
    PERFORM gmonk.require_reversal(), pg_stat_clear_snapshot();
    FOR rel IN SELECT l.relation FROM pg_locks l JOIN pg_stat_activity a ON (a.pid, a.datid) = (l.pid, l.database)
               WHERE l.relation = ANY (tables) AND granted AND l.mode = 'ShareUpdateExclusiveLock' AND usesysid IS NULL
                 AND datname = current_database() AND gmonk.is_user_table(l.relation) LOOP
        PERFORM set_config('lock_timeout', (date_part('epoch', current_setting('deadlock_timeout')::interval) * 1000 + 1000)::text, true);
        EXECUTE format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', rel);
        PERFORM gmonk.limit_waits();
    END LOOP;
END $$;

-- Take these locks in order, waiting no longer than `patience` in all. Else `lost` is the table that could not be had,
-- and `deadlocked` says that one of its holders is waiting for this session.
CREATE OR REPLACE FUNCTION gmonk.take_locks(tables oid[], modes text[], patience interval, OUT lost oid, OUT deadlocked boolean)
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    asked text;
    wait interval;
    began timestamptz;
BEGIN
    PERFORM gmonk.require_reversal();
    FOR lost, asked IN SELECT * FROM unnest(tables, modes) LOOP
        IF NOT gmonk.is_user_table(lost) OR asked <> ALL ('{ROW EXCLUSIVE, EXCLUSIVE, ACCESS EXCLUSIVE}') THEN
            deadlocked := false;  -- it has been dropped meanwhile
            RETURN;
        END IF;
        wait := '0';
        LOOP
            began := clock_timestamp();
            BEGIN
                IF wait > '0' AND NOT gmonk.limit_waits(least(wait, patience)) THEN
                    RAISE lock_not_available;
                END IF;
                EXECUTE format('LOCK TABLE ONLY %s IN %s MODE %s', lost::regclass, asked, CASE WHEN wait = '0' THEN 'NOWAIT' END);
                EXIT;
            EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
                deadlocked := EXISTS (SELECT FROM pg_locks l WHERE l.relation = lost AND granted
                                      AND pg_backend_pid() = ANY (pg_blocking_pids(pid)));
            END;
            patience := patience - (clock_timestamp() - began);
            IF deadlocked OR patience <= '0' THEN
                RETURN;
            END IF;
            wait := greatest('20ms', wait * 3);
        END LOOP;
        patience := patience - CASE WHEN wait > '0' THEN clock_timestamp() - began ELSE '0' END;
    END LOOP;
    PERFORM gmonk.limit_waits(), set_config('gmonk.exclusive_tables', (
        nullif(current_setting('gmonk.exclusive_tables', true), '')::oid[]
        || ARRAY(SELECT t FROM unnest(tables, modes) u (t, m) WHERE m <> 'ROW EXCLUSIVE'))::text, true);
    lost := NULL;
END $$;
