-- What gmonk_operator may do besides reading: run the daemon, reverse, and prune.
-- The audit log only grows, and says itself who wrote each entry and when.

GRANT EXECUTE ON FUNCTION gmonk.changes_of_row, gmonk.count_undone, gmonk.displace_autovacuum, gmonk.erase_records,
    gmonk.expired_schema_changes, gmonk.give_up_actions, gmonk.grant_backup_access, gmonk.improvise_layout,
    gmonk.journal_reversal, gmonk.mask_secrets, gmonk.mask_text, gmonk.may_suspend_keys, gmonk.needed_locks, gmonk.needs_staging,
    gmonk.open_reversal, gmonk.overwritten_rows, gmonk.parent_keys_taken, gmonk.post_pending, gmonk.record_bulk,
    gmonk.record_definitions, gmonk.refresh_restored_views, gmonk.remove_periods, gmonk.remove_runs, gmonk.remove_schema_changes,
    gmonk.repair_table, gmonk.reversing, gmonk.run_override, gmonk.secret_name, gmonk.set_agent, gmonk.start_agent_run,
    gmonk.store_effect, gmonk.survey_tables, gmonk.tables_to_repair, gmonk.take_locks, gmonk.undo_schema_change,
    gmonk.unused_large_values, gmonk.unused_statements, gmonk.write_direct, gmonk.write_staged TO gmonk_operator;
GRANT EXECUTE ON FUNCTION gmonk.adopt_schema_changes, gmonk.expire_untagged_changes, gmonk.remove_untagged_changes TO gmonk_operator;
GRANT SELECT, INSERT, UPDATE, DELETE ON gmonk.action, gmonk.agent_run, gmonk.blind_run, gmonk.change, gmonk.event,
    gmonk.large_value, gmonk.pending, gmonk.reversed_action, gmonk.run, gmonk.run_period, gmonk.statement TO gmonk_operator;
GRANT INSERT, UPDATE, DELETE ON gmonk.effect TO gmonk_operator;
GRANT EXECUTE ON FUNCTION gmonk.alert_document, gmonk.judge_limits, gmonk.set_stopped, gmonk.stop_open_runs TO gmonk_operator;
GRANT UPDATE (sent), DELETE ON gmonk.alert TO gmonk_operator;
GRANT SELECT ON gmonk.secret TO gmonk_operator;
GRANT USAGE ON gmonk.progress TO gmonk_operator;
GRANT UPDATE ON gmonk.clock, gmonk.pressure, gmonk.state TO gmonk_operator;
GRANT INSERT (command, run_id, reversal, flags, outcome, detail, actions) ON gmonk.audit TO gmonk_operator;
GRANT INSERT ON gmonk.overwritten TO gmonk_operator;
GRANT DELETE ON gmonk.saved_row TO gmonk_operator;

-- Writing and rewriting packs.
GRANT EXECUTE ON FUNCTION gmonk.delete_changes, gmonk.remove_from_pack, gmonk.statements_of_changes, gmonk.unpack TO gmonk_operator;
GRANT INSERT, UPDATE, DELETE ON gmonk.pack TO gmonk_operator;
