-- See sql/functions/10_hook_schema.sql.
CREATE SCHEMA gmonk_hooks;
