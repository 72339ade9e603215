-- Blind spots: where a run could write without gmonk seeing it. Those are a table on which gmonk has no trigger, DDL that
-- no event trigger followed, and a gap in the journal. `install` and the daemon survey the tables, and keep what they
-- find, since a table may be covered or a privilege revoked by the time that the run is undone.

-- The user's tables, foreign ones too.
CREATE OR REPLACE FUNCTION gmonk.tables_to_survey()
RETURNS TABLE (oid oid, table_name text, relkind "char", owner oid, schema_owner oid, relation gmonk.relation) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT c.oid, format('%I.%I', nspname, relname), relkind, relowner, nspowner, r
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN gmonk.relation r ON r.relid::oid = c.oid
    WHERE relkind IN ('r', 'p', 'f') AND nspname !~ '^(pg_|information_schema$|gmonk$|gmonk_hooks$)' AND r.excluded IS NOT TRUE;
END;

-- It changes with any DDL on the table, and takes no lock. A column's xmin shows a change of type to the same type too.
CREATE OR REPLACE FUNCTION gmonk.table_fingerprint(rel oid) RETURNS bytea LANGUAGE plpgsql STABLE
@PIN_PATH@ SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (SELECT sha256(convert_to(string_agg(fact, ' ' ORDER BY fact COLLATE "C"), getdatabaseencoding())) FROM (
        SELECT ROW(relname, relnamespace::regnamespace, relowner, relpersistence, relrowsecurity, relforcerowsecurity, relpartbound)::text
        FROM pg_class WHERE oid = rel
        UNION ALL SELECT ROW(attnum, xmin)::text FROM pg_attribute WHERE attrelid = rel AND attnum > 0
        UNION ALL SELECT oid::text FROM pg_attrdef WHERE adrelid = rel
        UNION ALL SELECT ROW(oid, conname, condeferrable, convalidated)::text FROM pg_constraint WHERE conrelid = rel
        UNION ALL SELECT ROW(indexrelid::regclass, indkey, indisunique)::text FROM pg_index WHERE indrelid = rel
        UNION ALL SELECT ROW(tgname, tgfoid, tgtype, tgenabled)::text FROM pg_trigger t
        WHERE tgrelid = rel AND NOT gmonk.enforces_constraint(t) AND tgname !~ '^gmonk_'
        UNION ALL SELECT ROW(oid, ev_enabled)::text FROM pg_rewrite WHERE ev_class = rel
        UNION ALL SELECT ROW(oid, xmin)::text FROM pg_policy WHERE polrelid = rel
        UNION ALL SELECT inhparent::text FROM pg_inherits WHERE inhrelid = rel) facts (fact));
END $$;

-- The type of the trigger that reports a run's writes to a table that is not covered, if it has one.
CREATE OR REPLACE FUNCTION gmonk.uncaptured_trigger(rel oid) RETURNS smallint LANGUAGE sql STABLE
RETURN (SELECT max(tgtype) FROM pg_trigger WHERE tgrelid = rel AND tgname ~ '^gmonk_uncaptured_' AND tgenabled = 'A');

-- If the clock has been set back since, it is not known how long ago the last survey was.
CREATE OR REPLACE FUNCTION gmonk.surveyed_at() RETURNS timestamptz LANGUAGE sql
RETURN (SELECT CASE WHEN at <= clock_timestamp() THEN at ELSE '-infinity' END FROM gmonk.survey);

-- What has been open to these roles at some time since the last survey.
CREATE OR REPLACE FUNCTION gmonk.unseen_since_survey(among text[])
RETURNS TABLE (table_name text, names text[], finding text, roles text[]) LANGUAGE plpgsql STABLE @PIN_PATH@ SET jit = off AS $$
#variable_conflict use_column
DECLARE
    followed boolean := gmonk.follows_ddl();
    -- The roles whose DDL may have gone unseen: all of them, if the event triggers came or went.
    unfollowed text[] := ARRAY(SELECT role FROM unnest(among) role, gmonk.survey
                               WHERE NOT (followed AND followed_ddl OR NOT followed AND NOT followed_ddl AND gmonk.follows_ddl(role)));
BEGIN
    RETURN QUERY
    SELECT table_name, names, finding, gmonk.writers_among(among, oid, finding = 'truncatable') FROM (
        SELECT oid, table_name, gmonk.setting_names(oid) AS names, CASE
            -- A statement trigger does not fire for a write that names an ancestor.
            WHEN EXISTS (SELECT FROM unnest(oid || gmonk.ancestors(oid)) t WHERE gmonk.uncaptured_trigger(t) IS NULL)
            THEN CASE relkind WHEN 'f' THEN 'foreign' ELSE 'uncovered' END
            WHEN relkind = 'f' AND gmonk.uncaptured_trigger(oid) & 32 = 0 THEN 'truncatable' END AS finding
        FROM gmonk.tables_to_survey()
        WHERE CASE WHEN relkind = 'f' THEN gmonk.is_writable_foreign_table(oid)
                   ELSE (relation).capture IS NULL OR NOT followed AND NOT gmonk.is_captured(relation) END OFFSET 0) t
    WHERE finding IS NOT NULL AND NOT gmonk.is_excluded(names);
    IF unfollowed <> '{}' THEN
        RETURN QUERY
        SELECT table_name, names, CASE WHEN fingerprint_now IS NULL THEN 'dropped' ELSE 'altered' END,
               gmonk.members_among(unfollowed, ARRAY[owner, CASE WHEN fingerprint_now IS NULL THEN schema_owner END])
        FROM gmonk.surveyed_table, gmonk.table_fingerprint(relid) fingerprint_now WHERE fingerprint_now IS DISTINCT FROM fingerprint;
    END IF;
END $$;

-- How long before its first action, and after its last, a run is taken to be under way where nothing else tells.
CREATE OR REPLACE FUNCTION gmonk.run_margin() RETURNS interval LANGUAGE sql IMMUTABLE RETURN interval '30 minutes';

-- `by_install` says that a person is putting things right, so that runs from now on are not concerned.
CREATE OR REPLACE FUNCTION gmonk.survey_tables(by_install boolean DEFAULT false) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
@PIN_PATH@ SET jit = off AS $$
DECLARE
    ending timestamptz := now() + CASE WHEN by_install THEN '0' ELSE gmonk.run_margin() END;
BEGIN
    IF (SELECT origin IS NULL FROM gmonk.state) THEN  -- the first install has not covered any table yet
        RETURN;
    END IF;
    PERFORM FROM gmonk.survey FOR UPDATE;
    UPDATE gmonk.blind_period SET until = ending WHERE until > ending;
    -- One statement, so that the findings and the new fingerprints are of one snapshot.
    WITH finding AS MATERIALIZED (
        SELECT * FROM gmonk.unseen_since_survey(ARRAY(SELECT rolname::text FROM pg_roles WHERE rolcanlogin)) WHERE roles <> '{}'
    ), standing AS MATERIALIZED (
        SELECT id, table_name, names, finding, roles FROM gmonk.blind_period WHERE until IS NULL
    ), closed AS (
        UPDATE gmonk.blind_period SET until = ending
        WHERE id IN (SELECT id FROM standing s WHERE (table_name, names, s.finding, roles) NOT IN (TABLE finding))
    ), opened AS (
        INSERT INTO gmonk.blind_period (table_name, names, finding, roles, since)
        SELECT *, gmonk.surveyed_at() FROM (TABLE finding EXCEPT SELECT table_name, names, s.finding, roles FROM standing s) fresh
    ), live AS MATERIALIZED (
        SELECT oid, table_name, gmonk.setting_names(oid), owner, schema_owner, gmonk.table_fingerprint(oid) FROM gmonk.tables_to_survey()
    ), gone AS (
        DELETE FROM gmonk.surveyed_table WHERE relid NOT IN (SELECT oid FROM live))
    INSERT INTO gmonk.surveyed_table TABLE live EXCEPT TABLE gmonk.surveyed_table
    ON CONFLICT (relid) DO UPDATE SET (table_name, names, owner, schema_owner, fingerprint)
        = (excluded.table_name, excluded.names, excluded.owner, excluded.schema_owner, excluded.fingerprint);
    UPDATE gmonk.survey SET at = now(), followed_ddl = gmonk.follows_ddl();
END $$;

-- The blind spots of a run's actions between two ids. With none given they are the whole run's, which may have
-- begun before its first action, and gone on after its last, with writes that left no action.
CREATE OR REPLACE FUNCTION gmonk.blind_spots(run_id text, first_action bigint DEFAULT NULL, last_action bigint DEFAULT NULL)
RETURNS TABLE (finding text, table_name text, role text, reason text, at timestamptz) LANGUAGE plpgsql STABLE SECURITY DEFINER
@PIN_PATH@ AS $$
#variable_conflict use_column
DECLARE
    own text[];
    began timestamptz;
    ended timestamptz;
BEGIN
    -- An effect may be recorded under another role than the agent's, as by `mcp`.
    SELECT coalesce(array_agg(DISTINCT a.role) FILTER (WHERE kind = 'write'), array_agg(DISTINCT a.role)),
           min(committed_at), max(committed_at) INTO own, began, ended
    FROM gmonk.run r JOIN gmonk.action a ON a.run = r.id
    WHERE r.run_id = blind_spots.run_id AND kind <> 'reversal' AND (a.id BETWEEN first_action AND last_action) IS NOT FALSE;
    IF own IS NULL THEN
        RETURN;
    ELSIF first_action IS NULL THEN
        SELECT least(began, min(started_at)), CASE WHEN max(coalesce(ended_at, 'infinity')) >= ended
                                                   THEN max(coalesce(ended_at, 'infinity')) ELSE ended + gmonk.run_margin() END
        INTO began, ended FROM gmonk.run_period p WHERE p.run_id = blind_spots.run_id;
        RETURN QUERY SELECT 'gap', NULL, NULL, detail ->> 'reason', at FROM gmonk.event
        WHERE kind = 'gap' AND relation IS NULL AND at >= began AND coalesce((detail ->> 'since')::timestamptz, began) <= ended ORDER BY pos;
    END IF;
    RETURN QUERY
    SELECT finding, table_name, min(role), NULL, NULL::timestamptz FROM (
        SELECT table_name, names, finding, roles FROM gmonk.blind_period WHERE since <= ended AND (until >= began) IS NOT FALSE
        UNION ALL SELECT * FROM gmonk.unseen_since_survey(own) WHERE gmonk.surveyed_at() <= ended
    ) found, unnest(roles) role WHERE role = ANY (own) AND NOT gmonk.is_excluded(names) GROUP BY 1, 2 ORDER BY 2, 1;
END $$;

-- For `exec` and `mcp`, which may have no more rights than the agent. The result is needed to end the period.
CREATE OR REPLACE FUNCTION gmonk.begin_run_period(run_id text) RETURNS uuid LANGUAGE sql SECURITY DEFINER @PIN_PATH@
BEGIN ATOMIC
    INSERT INTO gmonk.run_period (run_id) VALUES (begin_run_period.run_id) RETURNING id;
END;

CREATE OR REPLACE FUNCTION gmonk.end_run_period(period uuid) RETURNS void LANGUAGE sql SECURITY DEFINER @PIN_PATH@
BEGIN ATOMIC
    UPDATE gmonk.run_period SET ended_at = now() WHERE id = period;
END;
