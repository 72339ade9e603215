-- Noticing a run's writes to foreign tables.
--
-- A foreign table's rows cannot be captured, but a statement trigger shows that a run wrote to it.

CREATE OR REPLACE FUNCTION gmonk.is_writable_foreign_table(rel oid) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_foreign_table JOIN pg_foreign_server s ON s.oid = ftserver
               JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw
               WHERE ftrelid = rel AND CASE WHEN fdwhandler <> 0 THEN pg_relation_is_updatable(rel, true) <> 0 END);

-- `install` does this for each foreign table, in a short transaction of its own.
CREATE OR REPLACE FUNCTION gmonk.install_foreign_table(rel oid) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    r gmonk.relation;
    t record;
    wanted boolean := gmonk.is_writable_foreign_table(rel) AND NOT gmonk.is_excluded(gmonk.setting_names(rel));
BEGIN
    IF (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = rel) IS NOT TRUE THEN
        RETURN;
    END IF;
    FOR t IN SELECT name FROM gmonk.own_triggers(rel) LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', t.name, rel::regclass);
    END LOOP;
    IF wanted THEN
        INSERT INTO gmonk.relation (relid, reason) VALUES (rel, 'foreign tables are not captured')
        ON CONFLICT (relid) DO UPDATE SET reason = excluded.reason RETURNING * INTO r;
        PERFORM gmonk.declare_layout(r.id, always => true);
        SELECT * INTO t FROM gmonk.wanted_triggers(r) WHERE name ~ '^gmonk_uncaptured_';
        EXECUTE format('CREATE TRIGGER %1$I %2$s %3$s ON %4$s FOR EACH %5$s; ALTER FOREIGN TABLE %4$s ENABLE ALWAYS TRIGGER %1$I',
                       t.name, t.event, CASE WHEN current_setting('server_version_num')::integer >= 160000 THEN 'OR TRUNCATE' END,
                       r.relid, t.action);
    END IF;
END $$;
