-- Recording DDL that belongs to no run, so that `adopt` can make it undoable. Such a statement is never refused: where
-- saving or describing would cost too much, or fails, the statement goes ahead and its record says why it is blocked.

-- How long an untagged statement waits for a lock that it might not have waited for by itself.
CREATE OR REPLACE FUNCTION gmonk.lock_briefly(rel oid) RETURNS void LANGUAGE plpgsql @PIN_PATH@ SET lock_timeout = '100ms' AS $$
BEGIN
    EXECUTE format('LOCK ONLY %s IN ACCESS EXCLUSIVE MODE', rel::regclass);
END $$;

-- Lock the tables that the statement is about to lock. It would take them in another order, and so a long wait for one
-- while holding another could make a deadlock. Instead all are released, and the busy one is waited for first.
-- The result is a table that stayed busy, or null.
CREATE OR REPLACE FUNCTION gmonk.lock_without_deadlock(tables oid[]) RETURNS regclass LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    busy oid := tables[1];
    holds_one boolean;
BEGIN
    FOR attempt IN 1..8 LOOP
        BEGIN
            holds_one := false;
            PERFORM gmonk.lock_tables(ARRAY[busy], 'ACCESS EXCLUSIVE');
            holds_one := true;
            FOREACH busy IN ARRAY tables LOOP
                PERFORM gmonk.lock_briefly(busy);
            END LOOP;
            RETURN NULL;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            IF NOT holds_one THEN  -- the statement's own wait would have ended so
                RAISE;
            END IF;
        END;
    END LOOP;
    RETURN busy;
END $$;

-- The lock that this ALTER TABLE takes, which is the strongest that any of its commands needs. A weaker one would have to
-- be upgraded, which can deadlock, and a stronger one would hold others up.
CREATE OR REPLACE FUNCTION gmonk.lock_of_alter(words text) RETURNS text LANGUAGE plpgsql IMMUTABLE @PIN_PATH@ AS $$
DECLARE
    command text;
    mode text := 'SHARE UPDATE EXCLUSIVE';
BEGIN
    FOREACH command IN ARRAY gmonk.alter_commands(words) LOOP
        IF command ~ '^(add (constraint \S+ )?foreign key|(enable|disable) (always |replica )?trigger) ' THEN
            mode := 'SHARE ROW EXCLUSIVE';
        ELSIF command !~ '^(validate |cluster on |set without cluster|(alter (column )?\S+ )?(set statistics|(re)?set \() )'
              OR command LIKE '% user_catalog_table %' THEN
            RETURN 'ACCESS EXCLUSIVE';
        END IF;
    END LOOP;
    RETURN mode;
END $$;

-- Whether it is an OWNER TO for the owner that the object has, which pg_restore sends for every object.
CREATE OR REPLACE FUNCTION gmonk.keeps_owner(d gmonk.ddl) RETURNS boolean LANGUAGE sql STABLE
RETURN (d).words LIKE 'alter % owner to %' AND (d).words NOT LIKE ALL ('{"% , %",% rename %}') AND cardinality((d).targets) = 1
   AND pg_get_userbyid((gmonk.catalog_entry((d).targets[1])).owner) = (gmonk.name_parts(split_part((d).words, ' ', -1)))[1];

-- Whether the statement is on gmonk's own objects, as those of `install` and some of pg_restore are.
CREATE OR REPLACE FUNCTION gmonk.is_about_gmonk(d gmonk.ddl) RETURNS boolean LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN d.words ~ ' (trigger|publication) gmonk_' AND d.words NOT LIKE '% , %'
        OR d.targets <> '{}' AND gmonk.users_objects(d.targets) = '{}';
END $$;

-- For some common statements, far fewer objects than gmonk.scope lists. Empty for the others.
CREATE OR REPLACE FUNCTION gmonk.narrow_scope(d gmonk.ddl) RETURNS gmonk.address[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    columns name[];
BEGIN
    IF d.tag IN ('GRANT', 'REVOKE') AND d.words NOT LIKE '% in schema %' THEN
        RETURN d.targets;
    ELSIF d.tag = 'ALTER TABLE' THEN
        SELECT array_agg((gmonk.name_parts(coalesce(m[1], m[2])))[1]) INTO columns FROM unnest(gmonk.alter_commands(d.words)) command,
            regexp_match(command, '^(?:alter (?:column )?(\S+) (?:set|drop) (?:default|not null)\M|rename (?:column )?(\S+) to )') m
        HAVING bool_and(m IS NOT NULL);
    END IF;
    RETURN ARRAY(SELECT gmonk.at('pg_class', attrelid, attnum) FROM pg_attribute
                 WHERE columns IS NOT NULL AND attrelid = ANY (gmonk.descendants(gmonk.relations_among(d.targets)))
                   AND attname = ANY (columns));
END $$;

-- A view cannot be locked without its tables, so another session may replace it after it has been described. This cursor
-- keeps hold of the version from before the description, whose xmax will tell who replaced it.
CREATE OR REPLACE FUNCTION gmonk.watch_view(rel oid) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    described refcursor := 'gmonk_described_view';
BEGIN
    IF EXISTS (SELECT FROM pg_cursors WHERE name = described::text) THEN  -- its statement made a temporary view
        CLOSE described;
    END IF;
    OPEN described FOR SELECT xmax FROM pg_rewrite WHERE ev_class = rel AND rulename = '_RETURN';
END $$;

-- After the statement: whether the version that it replaced is a newer one than gmonk.watch_view saw.
CREATE OR REPLACE FUNCTION gmonk.was_replaced_meanwhile(rel oid) RETURNS boolean LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    described refcursor := 'gmonk_described_view';
    replacer xid;
BEGIN
    FETCH described INTO replacer;
    CLOSE described;
    RETURN replacer <> '0' AND NOT EXISTS (SELECT FROM pg_rewrite WHERE ev_class = rel AND rulename = '_RETURN' AND xmin = replacer);
END $$;

-- Describe what the statement may change, and copy its `losses`. The caller has locked their tables.
CREATE OR REPLACE FUNCTION gmonk.save_within_limits(d gmonk.ddl, losses gmonk.address[]) RETURNS gmonk.ddl LANGUAGE plpgsql
@PIN_PATH@ @PLAN_ONCE@ SET lock_timeout = '100ms' AS $$
DECLARE
    bytes_per_object constant integer := 4096;  -- about what a description takes up
    most_altered constant integer := 1000;      -- objects; unlike a dropped table, an altered one has users waiting
    most_partitions constant integer := 100;    -- which have that many objects, and are quicker to count
    scope gmonk.address[];
BEGIN
    d.estimates := gmonk.estimates_of(losses);
    d.bytes := gmonk.bytes_saved();
    d.unsaved := gmonk.why_over_limit(d.bytes, NULL);
    IF d.unsaved IS NOT NULL THEN
        RETURN d;
    ELSIF d.tag <> 'ALTER TABLE'
          OR cardinality(gmonk.descendants(gmonk.relations_among(d.targets))) <= 1 + most_partitions THEN
        scope := gmonk.narrow_scope(d);
        d.narrow := scope <> '{}';
        scope := gmonk.with_members(CASE WHEN d.narrow THEN scope ELSE gmonk.scope(d) END);
    END IF;
    IF scope IS NULL OR d.tag NOT LIKE 'DROP %' AND cardinality(scope) > most_altered THEN
        d.unsaved := format('it could alter more than %s partitions or %s objects, too many to describe while it waited',
                            most_partitions, most_altered);
        RETURN d;
    END IF;
    d.bytes := d.bytes + bytes_per_object * cardinality(scope);
    d := gmonk.save_losses(d, losses);
    d.unsaved := coalesce(d.unsaved, d.withheld, gmonk.why_over_limit(d.bytes, NULL));
    IF d.unsaved IS NULL THEN
        PERFORM gmonk.watch_view((d.targets[1]).objid) WHERE d.tag = 'CREATE VIEW' AND scope <> '{}';
        d := gmonk.describe_scope(d, scope);
        PERFORM gmonk.note_bytes_saved(d.bytes);
    END IF;
    RETURN d;
END $$;

-- It raises only where a wait for a lock has ended as the statement's own would have.
CREATE OR REPLACE FUNCTION gmonk.begin_untagged_change(d gmonk.ddl) RETURNS gmonk.ddl LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    losses gmonk.address[];
    busy regclass;
    locking boolean := true;
BEGIN
    IF strpos(d.words, 'gmonk') > 0 AND gmonk.is_about_gmonk(d) THEN
        d.untagged := false;
        RETURN d;
    ELSIF gmonk.only_creates(d) THEN
        RETURN d;
    ELSIF d.tag = 'ALTER TABLE' AND d.words NOT LIKE '%tach partition %' AND gmonk.is_user_table((d.targets[1]).objid) THEN
        -- or another session's DDL could slip in, and pass for this statement's
        EXECUTE format('LOCK ONLY %s IN %s MODE', (d.targets[1]).objid::regclass, gmonk.lock_of_alter(d.words));
    END IF;
    d.additions := gmonk.expected_additions(d);
    IF d.additions IS NOT NULL THEN
        RETURN d;
    END IF;
    losses := gmonk.losses(d);
    busy := CASE WHEN losses <> '{}' THEN gmonk.lock_without_deadlock(gmonk.tables_losing(losses)) END;
    locking := false;
    IF busy IS NULL THEN
        RETURN gmonk.save_within_limits(d, losses);
    END IF;
    d.unsaved := format('other sessions kept %s from being locked', busy);
    RETURN d;
EXCEPTION WHEN OTHERS THEN
    IF locking AND SQLSTATE IN ('55P03', '40P01') THEN  -- lock_not_available, deadlock_detected
        RAISE;
    END IF;
    d.unsaved := gmonk.saving_failed(SQLERRM);
    RETURN d;
END $$;

-- `c.blocked` becomes what the operator will read. Copies that no undo could use are not kept.
CREATE OR REPLACE FUNCTION gmonk.store_untagged_change(c gmonk.schema_change, removed jsonb) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ AS $$
BEGIN
    IF c.blocked IS NOT NULL AND NOT gmonk.is_serializable() THEN  -- where there are none, and looking takes a predicate lock
        PERFORM gmonk.drop_copies(ARRAY(SELECT id FROM gmonk.saved_copy WHERE change = c.id));
    END IF;
    IF removed IS NOT NULL THEN
        c.removed_rows := gmonk.removal(c.id, removed) -> 'rows';
    END IF;
    INSERT INTO gmonk.schema_change (id, root, op, shown, blocked, names, xid, at, objects, removed_rows, added, gained)
    VALUES (c.id, c.id, c.op, coalesce(c.shown, ''), 'it ran outside any run and nothing was saved: ' || c.blocked,
            coalesce(c.names, '{}'), gmonk.stream_xid(), clock_timestamp(), coalesce(c.objects[:20], '{}'), c.removed_rows,
            c.added, c.gained);
END $$;

-- The transaction's id as the stream gives it, and as `adopt --xid` takes it.
CREATE OR REPLACE FUNCTION gmonk.stream_xid() RETURNS bigint LANGUAGE sql
RETURN pg_current_xact_id()::text::bigint & 4294967295;

-- The event says enough to find the transaction by, since it outlives the schema change. `relids` are its tables' oids.
CREATE OR REPLACE FUNCTION gmonk.post_untagged_change(id bigint, op text, relids oid[], destroys boolean) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.post('ddl', NULL, id, jsonb_build_object(
        'op', op, 'xid', gmonk.stream_xid(), 'relids', relids::bigint[], 'destroys', destroys));
END $$;

CREATE OR REPLACE FUNCTION gmonk.record_untagged_change(c gmonk.schema_change, d gmonk.ddl, touched gmonk.address[]) RETURNS bigint
LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    relids oid[] := d.tables;
    a gmonk.address;
BEGIN
    FOREACH a IN ARRAY touched || d.targets || d.lost LOOP
        IF d.tag IN ('CREATE INDEX', 'ALTER INDEX', 'CREATE POLICY', 'CREATE RULE') THEN
            relids := relids || (gmonk.catalog_entry(a)).rel;
        ELSIF a.classid = 'pg_class'::regclass THEN
            relids := relids || a.objid;
        END IF;
    END LOOP;
    c.id := coalesce(d.change, nextval('gmonk.schema_change_id_seq'));
    c.op := gmonk.op_of(d.tag);
    c.objects := d.objects;
    c.shown := CASE WHEN d.statement IS NULL THEN concat_ws(' ', d.tag, d.objects[1]) ELSE gmonk.shown_statement(d.statement) END;
    PERFORM gmonk.store_untagged_change(c, d.removed), gmonk.post_untagged_change(c.id, c.op, coalesce(relids, '{}'), d.lost IS NOT NULL);
    RETURN c.id;
END $$;

-- The change's id. Null if the statement changed nothing, or if not even the failure to record it could be recorded.
CREATE OR REPLACE FUNCTION gmonk.finish_untagged_change(d gmonk.ddl, touched gmonk.address[]) RETURNS bigint LANGUAGE plpgsql
@PIN_PATH@ @PLAN_ONCE@ SET lock_timeout = '100ms' AS $$
DECLARE
    c gmonk.schema_change;
BEGIN
    IF (CASE WHEN d.tag = 'CREATE VIEW' AND d.scope <> '{}' THEN gmonk.was_replaced_meanwhile((d.targets[1]).objid) END) THEN
        d.scope := NULL;
        d.unsaved := 'another transaction replaced the view at the same time';
    END IF;
    RETURN CASE WHEN d.additions IS NOT NULL OR gmonk.only_creates(d) THEN gmonk.record_additions(d, touched)
                ELSE gmonk.finish_schema_change(d, touched) END;
EXCEPTION WHEN OTHERS THEN
    c.blocked := gmonk.saving_failed(SQLERRM);
    BEGIN
        RETURN gmonk.record_untagged_change(c, d, touched);
    EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'gmonk could not record this %, so it cannot be undone: %', d.tag, SQLERRM;
        RETURN NULL;  -- `adopt` blocks a transaction that changed a table and has no schema change to show for it
    END;
END $$;

-- For the summary of `exec` and `mcp`, which may have no more rights than the agent. It shows names, never statements.
CREATE OR REPLACE FUNCTION gmonk.untagged_ddl_in(period uuid)
RETURNS TABLE (xid bigint, at timestamptz, op text, objects text[], removed_rows bigint, blocked text) LANGUAGE sql STABLE
SECURITY DEFINER @PIN_PATH@
BEGIN ATOMIC
    SELECT c.xid, c.at, c.op, c.objects, c.removed_rows, c.blocked FROM gmonk.run_period p
    JOIN gmonk.schema_change c ON c.at BETWEEN p.started_at AND coalesce(p.ended_at, 'infinity')
    WHERE p.id = period ORDER BY c.id;
END;
