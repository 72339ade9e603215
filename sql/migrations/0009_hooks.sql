-- See sql/functions/10_hook_schema.sql.
CREATE SCHEMA gmonk_hooks;

-- The functions keep their oids, so the triggers that name them go on firing throughout the upgrade.
DO $$
DECLARE
    hook regprocedure;
BEGIN
    FOR hook IN SELECT oid FROM pg_proc WHERE pronamespace = 'gmonk'::regnamespace AND proname IN (
        'mark', 'copy_row', 'before_truncate', 'after_truncate', 'may_be_tagged', 'needs_signed_marker',
        'note_caller', 'on_ddl_start', 'on_sql_drop', 'on_table_rewrite', 'on_ddl_end') LOOP
        EXECUTE format('ALTER FUNCTION %s SET SCHEMA gmonk_hooks', hook);
    END LOOP;
END $$;
