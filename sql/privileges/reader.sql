-- What gmonk_reader may do: read the journal, and preview a reversal.

GRANT EXECUTE ON FUNCTION gmonk.action_at, gmonk.action_numbered, gmonk.actions_needing, gmonk.are_two_rows, gmonk.as_stored,
    gmonk.await_journal, gmonk.barrier, gmonk.base_type, gmonk.blind_spots, gmonk.breaks_in, gmonk.bulk_without,
    gmonk.capture_fault, gmonk.cells_sql, gmonk.change_near, gmonk.change_of_holder, gmonk.changes_of,
    gmonk.changes_with_lasting_labels, gmonk.column_id, gmonk.complete_from, gmonk.compose, gmonk.copies_of, gmonk.default_callers,
    gmonk.definitions_version, gmonk.equal_rows, gmonk.evidence, gmonk.expired_runs, gmonk.find_needs, gmonk.find_spilled, gmonk.folded,
    gmonk.follows_ddl, gmonk.foreign_key_subscripts, gmonk.harmless_functions, gmonk.has_hooks, gmonk.hides_values,
    gmonk.history(text, bigint), gmonk.history(text, jsonb), gmonk.history(text, text), gmonk.history_breaks, gmonk.identity,
    gmonk.image_json, gmonk.image_of_json, gmonk.is_captured, gmonk.is_harmless_function, gmonk.is_hidden, gmonk.is_user_table,
    gmonk.is_whole, gmonk.journaled_rows, gmonk.key_index, gmonk.key_json, gmonk.key_of, gmonk.large_values_size, gmonk.layout_at,
    gmonk.layout_names, gmonk.layouts_before, gmonk.live_columns, gmonk.look_up, gmonk.may_refuse_values, gmonk.named_cells,
    gmonk.names_in, gmonk.obstructed_tables, gmonk.open_picked, gmonk.open_spill, gmonk.open_stage, gmonk.ops_json, gmonk.own_triggers,
    gmonk.partitions, gmonk.past_rows, gmonk.possible_backup_roles, gmonk.publication_of, gmonk.publications, gmonk.refused_writes,
    gmonk.renamed_tables, gmonk.renew_wait_limit, gmonk.rewritten, gmonk.roles_without_hooks, gmonk.row_positions,
    gmonk.rows_with_live_cells, gmonk.saved_rows, gmonk.schema_change_cancelled, gmonk.schema_change_status,
    gmonk.schema_footprints, gmonk.script_facts, gmonk.setting, gmonk.shown_names, gmonk.siblings, gmonk.stage_bulk,
    gmonk.staged_images, gmonk.staged_writes, gmonk.standing_changes, gmonk.start_limiting_waits,
    gmonk.start_of, gmonk.state_at, gmonk.statements_since, gmonk.table_name, gmonk.tables_named, gmonk.tally_bulk, gmonk.typed_key,
    gmonk.unneeded_changes, gmonk.unrecorded_definitions, gmonk.untagged_schema_changes, gmonk.untagged_size, gmonk.violations,
    gmonk.waived_rules, gmonk.wanted_keys, gmonk.weight, gmonk.with_cells TO gmonk_reader;
GRANT EXECUTE ON FUNCTION gmonk.has_undone_step, gmonk.journaled_as, gmonk.piece_holding, gmonk.pieces_of, gmonk.position_of, gmonk.saved_row_id,
    gmonk.collations_of, gmonk.schema_change_tables, gmonk.standing_schema_change TO gmonk_reader;
GRANT EXECUTE ON FUNCTION gmonk.avoids_predicate_locks, gmonk.is_serializable, gmonk.layout_by_id, gmonk.layout_by_upsert,
    gmonk.relation_by_id, gmonk.relation_by_oid, gmonk.relation_by_upsert TO gmonk_reader;
GRANT SELECT ON gmonk.action, gmonk.actions, gmonk.agent, gmonk.agent_run, gmonk.audit, gmonk.audit_log, gmonk.change,
    gmonk.changes, gmonk.clock, gmonk.config, gmonk.coverage, gmonk.effect, gmonk.effects, gmonk.event, gmonk.foreign_key,
    gmonk.installation, gmonk.large_value, gmonk.layout, gmonk.migration, gmonk.overwritten, gmonk.pressure, gmonk.progress,
    gmonk.relation, gmonk.removal, gmonk.reversal, gmonk.reversed_action, gmonk.run, gmonk.runs, gmonk.saved_copy, gmonk.saved_row,
    gmonk.schema_change, gmonk.state, gmonk.statement TO gmonk_reader;
GRANT SELECT ON gmonk.alert, gmonk.run_period, gmonk.stop TO gmonk_reader;

-- Reading packs.
GRANT EXECUTE ON FUNCTION gmonk.aged_to, gmonk.as_ranges, gmonk.changes_at, gmonk.changes_between, gmonk.copy_packed,
    gmonk.indexed_near, gmonk.is_written_after, gmonk.may_hold_key, gmonk.oldest_position, gmonk.pack_keys, gmonk.packed_at_keys, gmonk.packed_between,
    gmonk.packed_keys, gmonk.packed_near, gmonk.packed_near_each, gmonk.packed_writes, gmonk.packs_across, gmonk.packs_between,
    gmonk.packs_holding, gmonk.pieces, gmonk.unneeded_in_packs, gmonk.unpacked TO gmonk_reader;
GRANT SELECT ON gmonk.pack TO gmonk_reader;
