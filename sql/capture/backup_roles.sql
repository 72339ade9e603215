-- Letting backup roles read the journal.
-- pg_dump locks and reads every table, the journal's too. So a role that could dump the database without gmonk may
-- read the journal's tables, for as long as it can read all the others.

CREATE OR REPLACE FUNCTION gmonk.dumped_relations() RETURNS SETOF pg_class LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN QUERY SELECT c.* FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'S') AND nspname !~ '^(pg_|information_schema$|gmonk(_hooks)?$)' AND NOT EXISTS (
        SELECT FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
        WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e') AND (c.oid = ANY (extconfig)) IS NOT TRUE);
END $$;

-- The roles that could dump the database but for the journal, and have no right to that from elsewhere.
-- What PUBLIC may read makes nobody such a role. Nor does an agent, or a role whose rights it has, count as one,
-- unless that is the database's owner.
CREATE OR REPLACE FUNCTION gmonk.possible_backup_roles(among oid[] DEFAULT NULL) RETURNS SETOF name LANGUAGE plpgsql STABLE
SECURITY DEFINER @PIN_PATH@ AS $$
BEGIN
    RETURN QUERY
    WITH dumped AS (SELECT oid, relnamespace, relowner, relacl, relrowsecurity, relforcerowsecurity FROM gmonk.dumped_relations()),
    grantees AS (SELECT relowner AS oid FROM dumped UNION SELECT grantee FROM dumped, aclexplode(relacl) WHERE grantee <> 0),
    agents AS (SELECT oid FROM pg_roles WHERE rolname IN (SELECT role FROM gmonk.agent) AND NOT rolsuper
               UNION SELECT member FROM pg_auth_members WHERE roleid = 'gmonk_agent'::regrole AND NOT admin_option),
    candidates AS MATERIALIZED (
        SELECT r.oid, rolname, rolbypassrls FROM pg_roles r
        WHERE (among IS NULL OR r.oid = ANY (among)) AND rolname !~ '^pg_'
          AND NOT pg_has_role(r.oid, 'pg_read_all_data', 'USAGE') AND NOT pg_has_role(r.oid, current_user, 'USAGE')
          AND (r.oid = (SELECT datdba FROM pg_database WHERE datname = current_database())
               OR EXISTS (SELECT FROM grantees g WHERE pg_has_role(r.oid, g.oid, 'USAGE'))
                  AND NOT EXISTS (SELECT FROM agents a WHERE pg_has_role(a.oid, r.oid, 'MEMBER'))))
    SELECT rolname FROM candidates r WHERE NOT EXISTS (
        SELECT FROM dumped t
        WHERE NOT has_table_privilege(r.oid, t.oid, 'SELECT') OR NOT has_schema_privilege(r.oid, relnamespace, 'USAGE')
           OR relrowsecurity AND NOT rolbypassrls AND (relforcerowsecurity OR NOT pg_has_role(r.oid, relowner, 'USAGE')))
    ORDER BY 1;
END $$;

-- Grants or revokes as each role's other rights now stand. Only `install` adds to the roles that are considered: one
-- that comes to read everything because a secret table was dropped must not be given that table's history unasked.
CREATE OR REPLACE FUNCTION gmonk.grant_backup_access() RETURNS void LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    considered oid[] := (SELECT backup_roles FROM gmonk.installation);
    entitled name[] := ARRAY(SELECT gmonk.possible_backup_roles(considered));
    role record;
BEGIN
    FOR role IN
        SELECT rolname AS name, rolname = ANY (entitled) AS is_entitled,
               string_agg(c.oid::regclass::text, ', ') AS relations
        FROM pg_roles r, pg_class c
        WHERE r.oid = ANY (considered) AND relnamespace = 'gmonk'::regnamespace AND relkind IN ('r', 'S') AND r.oid <> relowner
          AND (rolname = ANY (entitled)) <> EXISTS (SELECT FROM aclexplode(relacl) WHERE (grantee, privilege_type) = (r.oid, 'SELECT'))
        GROUP BY 1
    LOOP
        EXECUTE format(CASE WHEN role.is_entitled THEN 'GRANT SELECT ON %s TO %I' ELSE 'REVOKE SELECT ON %s FROM %I' END,
                       role.relations, role.name);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION gmonk.install_backup_access() RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    UPDATE gmonk.installation SET backup_roles = ARRAY(
        SELECT oid FROM pg_roles WHERE oid = ANY (backup_roles) OR rolname IN (SELECT gmonk.possible_backup_roles()));
    PERFORM gmonk.grant_backup_access();
END $$;
