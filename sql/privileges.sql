-- Applied last by every install. Nothing is readable by PUBLIC, whatever default privileges say.

DO $$
DECLARE
    grantee text;
BEGIN
    FOR grantee IN
        SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
        FROM pg_default_acl, aclexplode(defaclacl) a WHERE a.grantee <> quote_ident(current_user)::regrole
        UNION SELECT 'PUBLIC'
    LOOP
        EXECUTE format('REVOKE ALL ON ALL TABLES IN SCHEMA gmonk FROM %1$s;
                        REVOKE ALL ON ALL SEQUENCES IN SCHEMA gmonk FROM %1$s;
                        REVOKE ALL ON ALL FUNCTIONS IN SCHEMA gmonk FROM %1$s;
                        REVOKE ALL ON SCHEMA gmonk FROM %1$s', grantee);
    END LOOP;
END $$;

-- Every writer: tagging, and the markers' conditions. The rest are pure helpers that read nothing.
GRANT USAGE ON SCHEMA gmonk TO PUBLIC;
GRANT EXECUTE ON FUNCTION
    gmonk.step, gmonk.current_run, gmonk.run_named, gmonk.refuse_run_id, gmonk.agent_roles, gmonk.may_be_tagged,
    gmonk.needs_signed_marker, gmonk.cells, gmonk.cell, gmonk.value, gmonk.coded_value, gmonk.short_key,
    gmonk.safe_path, gmonk.is_trusted, gmonk.deferrable_writes, gmonk.fire_deferred
TO PUBLIC;

-- Readers: the views, and the tables behind them that the commands read.
GRANT SELECT ON
    gmonk.migration, gmonk.config, gmonk.state, gmonk.progress, gmonk.relation, gmonk.layout, gmonk.run, gmonk.action,
    gmonk.statement, gmonk.change, gmonk.large_value, gmonk.event, gmonk.reversal, gmonk.mark, gmonk.audit,
    gmonk.overwritten, gmonk.agent, gmonk.agent_run,
    gmonk.runs, gmonk.actions, gmonk.changes, gmonk.audit_log, gmonk.coverage
TO gmonk_reader;
GRANT EXECUTE ON FUNCTION
    gmonk.barrier, gmonk.image_json, gmonk.key_json, gmonk.layout_names, gmonk.ops_json, gmonk.setting, gmonk.is_captured, gmonk.is_user_table,
    gmonk.publication_of, gmonk.publications, gmonk.own_triggers, gmonk.capture_fault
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
    gmonk.set_agent, gmonk.start_agent_run, gmonk.improvise_layout, gmonk.settle
TO gmonk_operator;

-- External effects: any role may record one.
GRANT EXECUTE ON FUNCTION gmonk.record_effect, gmonk.begin_effect, gmonk.finish_effect TO PUBLIC;
GRANT SELECT ON gmonk.effect, gmonk.effects TO gmonk_reader;
GRANT INSERT, UPDATE, DELETE ON gmonk.effect TO gmonk_operator;
GRANT EXECUTE ON FUNCTION gmonk.store_effect, gmonk.mask_secrets, gmonk.mask_text, gmonk.secret_name TO gmonk_operator;

-- Schema changes. gmonk.lent_rows is empty outside the transaction of an undo.
GRANT SELECT ON gmonk.lent_rows TO PUBLIC;
GRANT SELECT ON gmonk.schema_change, gmonk.saved_copy, gmonk.saved_row TO gmonk_reader;
GRANT EXECUTE ON FUNCTION gmonk.judge_schema_change, gmonk.schema_change_cancelled TO gmonk_reader;
GRANT EXECUTE ON FUNCTION gmonk.lock_for_schema_change, gmonk.undo_schema_change, gmonk.refresh_restored_views,
    gmonk.overwritten_rows TO gmonk_operator;

-- Reversals.
GRANT EXECUTE ON FUNCTION
    gmonk.open_reversal, gmonk.post_pending, gmonk.mark_actions, gmonk.reversing, gmonk.record_quiet, gmonk.write_staged,
    gmonk.needs_staging, gmonk.write_direct, gmonk.run_override, gmonk.may_suspend_keys, gmonk.lock_for_override
TO gmonk_operator;
GRANT EXECUTE ON FUNCTION gmonk.open_stage, gmonk.look_up, gmonk.staged_writes, gmonk.stage_quiet,
    gmonk.tally_quiet, gmonk.statements_since, gmonk.compose, gmonk.violations TO gmonk_reader;

-- Retention.
GRANT SELECT ON gmonk.pressure TO gmonk_reader;
GRANT EXECUTE ON FUNCTION
    gmonk.untagged_size, gmonk.evidence, gmonk.unneeded_changes, gmonk.actions_needing, gmonk.expired_runs
TO gmonk_reader;
GRANT UPDATE ON gmonk.pressure TO gmonk_operator;
GRANT DELETE ON gmonk.saved_row TO gmonk_operator;
GRANT EXECUTE ON FUNCTION
    gmonk.give_up_actions, gmonk.remove_runs, gmonk.expired_schema_changes, gmonk.remove_schema_changes,
    gmonk.unused_statements, gmonk.unused_large_values, gmonk.changes_of_row, gmonk.erase_records
TO gmonk_operator;

-- Dependencies and past states.
GRANT EXECUTE ON FUNCTION
    gmonk.schema_footprints, gmonk.state_at, gmonk.history(text, jsonb), gmonk.history(text, text), gmonk.history(text, bigint),
    gmonk.action_numbered, gmonk.are_two_rows, gmonk.as_stored, gmonk.await_journal, gmonk.base_type, gmonk.cells_sql,
    gmonk.change_near, gmonk.changes_of, gmonk.column_id, gmonk.complete_from, gmonk.copies_of, gmonk.equal_rows,
    gmonk.folded, gmonk.identity, gmonk.key_index, gmonk.key_of, gmonk.layout_at, gmonk.live_columns, gmonk.live_row,
    gmonk.names_in, gmonk.names_of, gmonk.past_rows, gmonk.rewritten, gmonk.row_positions, gmonk.saved_rows, gmonk.start_of,
    gmonk.table_name, gmonk.tables_named, gmonk.touched_keys, gmonk.typed_key, gmonk.walls, gmonk.walls_in, gmonk.with_cells
TO gmonk_reader;
