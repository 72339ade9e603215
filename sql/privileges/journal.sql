-- Readers: the views, and the tables behind them that the commands read.
GRANT SELECT ON
    gmonk.migration, gmonk.installation, gmonk.config, gmonk.state, gmonk.progress, gmonk.relation, gmonk.layout, gmonk.run, gmonk.action,
    gmonk.statement, gmonk.change, gmonk.large_value, gmonk.event, gmonk.reversal, gmonk.mark, gmonk.audit,
    gmonk.overwritten, gmonk.agent, gmonk.agent_run,
    gmonk.runs, gmonk.actions, gmonk.changes, gmonk.audit_log, gmonk.coverage
TO gmonk_reader;
GRANT EXECUTE ON FUNCTION
    gmonk.barrier, gmonk.image_json, gmonk.key_json, gmonk.layout_names, gmonk.ops_json, gmonk.setting, gmonk.is_captured, gmonk.is_user_table,
    gmonk.publication_of, gmonk.publications, gmonk.own_triggers, gmonk.capture_fault,
    gmonk.follows_ddl, gmonk.has_hooks, gmonk.roles_without_hooks, gmonk.obstructed_tables, gmonk.possible_backup_roles
TO gmonk_reader;

-- Operators, and the daemon. The audit log only grows, and says itself who wrote it and when.
GRANT SELECT ON gmonk.secret TO gmonk_operator;
GRANT USAGE ON gmonk.progress TO gmonk_operator;
GRANT UPDATE ON gmonk.state TO gmonk_operator;
GRANT SELECT, INSERT, UPDATE, DELETE ON
    gmonk.run, gmonk.action, gmonk.statement, gmonk.change, gmonk.large_value, gmonk.event, gmonk.pending, gmonk.mark,
    gmonk.agent_run
TO gmonk_operator;
GRANT INSERT (command, run_id, reversal, flags, outcome, detail, actions) ON gmonk.audit TO gmonk_operator;
GRANT INSERT ON gmonk.overwritten TO gmonk_operator;
GRANT EXECUTE ON FUNCTION
    gmonk.set_agent, gmonk.start_agent_run, gmonk.improvise_layout, gmonk.settle, gmonk.tables_to_repair, gmonk.repair_table,
    gmonk.grant_backup_access
TO gmonk_operator;

-- pg_dump has to lock it, even with -N gmonk. It never shows a row.
GRANT SELECT ON gmonk_hooks.inbox_parent TO PUBLIC;
