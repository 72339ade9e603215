-- Taking every privilege away before the others are granted: whatever default privileges gave, and an earlier release.

DO $$
BEGIN
    EXECUTE (
        SELECT format('REVOKE ALL ON ALL TABLES IN SCHEMA gmonk, gmonk_hooks FROM %1$s;
                       REVOKE ALL ON ALL SEQUENCES IN SCHEMA gmonk FROM %1$s;
                       REVOKE ALL ON ALL FUNCTIONS IN SCHEMA gmonk, gmonk_hooks FROM %1$s;
                       REVOKE ALL ON SCHEMA gmonk, gmonk_hooks FROM %1$s', string_agg(grantee, ', '))
        FROM (SELECT gmonk.role_name(a.grantee) FROM pg_default_acl, aclexplode(defaclacl) a
              WHERE a.grantee <> quote_ident(current_user)::regrole
              UNION SELECT unnest('{PUBLIC,gmonk_reader,gmonk_operator}'::text[])) g (grantee));
END $$;
