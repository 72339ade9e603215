-- Every writer: tagging, and the markers' conditions. The rest are pure helpers that read nothing.
GRANT USAGE ON SCHEMA gmonk TO PUBLIC;
GRANT EXECUTE ON FUNCTION
    gmonk.step, gmonk.current_run, gmonk.run_named, gmonk.refuse_run_id, gmonk.agent_roles,
    gmonk.cells, gmonk.cell, gmonk.value, gmonk.coded_value, gmonk.short_key,
    gmonk.is_own_schema, gmonk.safe_path, gmonk.is_trusted, gmonk.deferrable_writes, gmonk.fire_deferred
TO PUBLIC;

-- Nobody else may put a hook on a table. The conditions keep the default privilege, which is what a dump without
-- privileges gives them too.
DO $$
DECLARE
    grantee text;
BEGIN
    FOR grantee IN
        SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
        FROM pg_default_acl, aclexplode(defaclacl) a WHERE a.grantee <> quote_ident(current_user)::regrole
        UNION SELECT 'PUBLIC'
    LOOP
        EXECUTE format('REVOKE ALL ON ALL FUNCTIONS IN SCHEMA gmonk_hooks FROM %1$s;
                        REVOKE ALL ON SCHEMA gmonk_hooks FROM %1$s', grantee);
    END LOOP;
END $$;
GRANT USAGE ON SCHEMA gmonk_hooks TO PUBLIC;
GRANT EXECUTE ON FUNCTION gmonk_hooks.may_be_tagged, gmonk_hooks.needs_signed_marker TO PUBLIC;
