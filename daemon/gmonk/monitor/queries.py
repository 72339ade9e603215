"""The SQL that reads the facts: one query for each part, with a column for each field."""

SERVER = """
SELECT current_database() AS database, current_setting('server_version_num')::int / 10000 AS version,
       pg_is_in_recovery() AS standby,
       nullif(pg_size_bytes(current_setting('max_slot_wal_keep_size')), -1) AS wal_limit_bytes,
       nullif(current_setting('idle_replication_slot_timeout', true), '0') AS idle_slot_timeout,
       current_setting('synchronous_standby_names') AS synchronous_standby_names,
       EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical' AND NOT temporary)
           OR EXISTS (SELECT FROM pg_stat_replication WHERE application_name = 'walreceiver') AS has_standbys,
       current_setting('synchronized_standby_slots', true) AS synchronized_standby_slots,
       ARRAY(SELECT name[1]
             FROM regexp_matches(lower(current_setting('synchronized_standby_slots', true)), '\\w+', 'g') name
             EXCEPT SELECT slot_name FROM pg_replication_slots WHERE active) AS absent_standbys"""

CAPTURE = """
SELECT s.slot, gmonk.capture_fault() AS fault, coalesce(r.active, false) AS daemon_connected,
       CASE WHEN s.lsn > '0/0' THEN greatest(wal - s.lsn, 0) ELSE 0 END::bigint AS lag_bytes,
       round(greatest(extract(epoch FROM clock_timestamp() - coalesce(
           s.last_commit_at, (SELECT max(at) FROM gmonk.migration))), 0), 1)::float AS lag_seconds,
       greatest(wal - r.restart_lsn, 0)::bigint AS retained_wal_bytes,
       coalesce((to_jsonb(r) ->> 'failover')::boolean, false) AS failover
FROM gmonk.state s LEFT JOIN pg_replication_slots r ON r.slot_name = s.slot AND r.database = current_database(),
     (SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END) w (wal)"""

HISTORY = """
SELECT (SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
        WHERE relnamespace = 'gmonk'::regnamespace AND relkind = 'r') AS journal_bytes,
       (SELECT count(*) FROM gmonk.run) AS runs,
       count(*) AS gaps, max(at) AS last_gap_at,
       (array_agg(concat((SELECT format('on %I.%I, ', schema_name, table_name) FROM gmonk.layout l
                          WHERE l.relation = event.relation ORDER BY id DESC LIMIT 1), detail ->> 'reason')
                  ORDER BY pos DESC) FILTER (WHERE at > now() - interval '1 day'))[1] AS recent_gap,
       (SELECT coalesce(jsonb_object_agg(outcome, n), '{}') FROM (
            SELECT outcome, count(*) AS n FROM gmonk.audit WHERE command IN ('reverse-run', 'excise', 'rrr') GROUP BY 1
        ) counted) AS reversals,
       (SELECT count(*) FROM gmonk.stop WHERE kind <> 'open run') AS stops,
       (SELECT coalesce(jsonb_object_agg(event, extract(epoch FROM at)), '{}')
        FROM (SELECT event, max(at) AS at FROM gmonk.alert GROUP BY 1) newest) AS last_alerts
FROM gmonk.event WHERE kind = 'gap' AND (detail -> 'xids' <> '[]') IS NOT TRUE  -- an erase is no fault"""

# Under REPLICA IDENTITY FULL, every update and delete copies the row's out-of-line values into the WAL.
COVERAGE = """
SELECT count(*) FILTER (WHERE covered) AS covered,
       coalesce(jsonb_object_agg(table_name, reason) FILTER (WHERE NOT covered AND NOT excluded), '{}') AS uncovered,
       coalesce(array_agg(table_name ORDER BY table_name) FILTER (WHERE NOT covered AND excluded), '{}') AS excluded,
       (SELECT coalesce(jsonb_object_agg(name, bytes / row_count), '{}') FROM (
            SELECT c.oid::regclass::text AS name, pg_relation_size(reltoastrelid) AS bytes,
                   greatest(reltuples::bigint, pg_stat_get_live_tuples(c.oid), 1) AS row_count
            FROM gmonk.relation r JOIN pg_class c ON c.oid = r.relid WHERE r.capture IS NOT NULL AND reltoastrelid <> 0
              AND reltoastrelid <> ALL (ARRAY(  -- measuring one that is being rewritten would wait
                  SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND relation > 0))
            OFFSET 0
        ) sized WHERE bytes > 1000000 AND bytes / row_count > 8192) AS costly
FROM gmonk.coverage, LATERAL (SELECT reason IS NOT DISTINCT FROM 'excluded by the settings') e (excluded)"""

# pg_parameter_acl and has_parameter_privilege came with 15, so the caller chooses the test.
RIGHTS = """
SELECT o.rolname AS owner, o.rolsuper AS owner_is_superuser, o.rolsuper OR {} OR EXISTS (
           SELECT FROM pg_roles p WHERE p.rolname = current_setting('supautils.privileged_role', true)
              AND pg_has_role(o.oid, p.oid, 'USAGE')
              AND current_setting('supautils.privileged_role_allowed_configs', true) ~ 'session_replication_role'
       ) AS silences_triggers,
       gmonk.follows_ddl(), gmonk.has_hooks(), gmonk.roles_without_hooks(),
       (SELECT coalesce(jsonb_object_agg(rolname, might) FILTER (WHERE might IS NOT NULL), '{{}}') FROM (
            SELECT r.rolname, CASE
                WHEN r.rolsuper THEN 'SUPERUSER' WHEN r.rolreplication THEN 'REPLICATION'
                ELSE (SELECT min(g.rolname::text) FROM pg_roles g WHERE pg_has_role(r.oid, g.oid, 'MEMBER') AND (
                          g.rolsuper OR g.oid = o.oid
                          OR g.rolname IN ('pg_read_all_data', 'pg_write_all_data', 'gmonk_operator'))) END AS might
            FROM pg_roles r
            WHERE r.rolname IN (SELECT role FROM gmonk.agent)
               OR r.oid IN (SELECT member FROM pg_auth_members
                            WHERE roleid = to_regrole('gmonk_agent') AND NOT admin_option)
        ) agents) AS mighty_agents
FROM pg_namespace n JOIN pg_roles o ON o.oid = nspowner WHERE nspname = 'gmonk'"""
MAY_SET_REPLICATION_ROLE = "has_parameter_privilege(o.oid, 'session_replication_role', 'SET')"

HARM = """
SELECT (SELECT coalesce(jsonb_object_agg(rel, reason), '{}') FROM gmonk.obstructed_tables()),
       ARRAY(SELECT role FROM gmonk.possible_backup_roles() role WHERE EXISTS (
           SELECT FROM pg_class WHERE relnamespace = 'gmonk'::regnamespace AND relkind IN ('r', 'S')
              AND NOT has_table_privilege(role, oid, 'SELECT'))),
       accepted_publications
FROM gmonk.installation"""

# SQL cannot ask for free space, so this takes a little in the journal's tablespace, to be rolled back. The empty
# name stands for the database's own.
TAKE_SPACE = """
SELECT set_config('temp_tablespaces', coalesce(quote_ident(spcname), '""'), true)
FROM pg_class LEFT JOIN pg_tablespace t ON t.oid = reltablespace WHERE pg_class.oid = 'gmonk.change'::regclass;
CREATE TEMPORARY TABLE gmonk_free_space AS SELECT repeat('x', 1000) FROM generate_series(1, 4000)"""
