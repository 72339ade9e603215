-- Every install applies this folder last, and this file first. Nothing is readable by PUBLIC, whatever default privileges say,
-- and gmonk's roles keep no grant of an earlier release.

DO $$
DECLARE
    grantee text;
BEGIN
    FOR grantee IN
        SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
        FROM pg_default_acl, aclexplode(defaclacl) a WHERE a.grantee <> quote_ident(current_user)::regrole
        UNION SELECT unnest('{PUBLIC,gmonk_reader,gmonk_operator}'::text[])
    LOOP
        EXECUTE format('REVOKE ALL ON ALL TABLES IN SCHEMA gmonk, gmonk_hooks FROM %1$s;
                        REVOKE ALL ON ALL SEQUENCES IN SCHEMA gmonk FROM %1$s;
                        REVOKE ALL ON ALL FUNCTIONS IN SCHEMA gmonk FROM %1$s;
                        REVOKE ALL ON SCHEMA gmonk FROM %1$s', grantee);
    END LOOP;
END $$;
