-- Dependencies and past states.
GRANT EXECUTE ON FUNCTION
    gmonk.schema_footprints, gmonk.state_at, gmonk.history(text, jsonb), gmonk.history(text, text), gmonk.history(text, bigint),
    gmonk.action_numbered, gmonk.are_two_rows, gmonk.as_stored, gmonk.await_journal, gmonk.base_type, gmonk.cells_sql,
    gmonk.change_near, gmonk.changes_of, gmonk.column_id, gmonk.complete_from, gmonk.copies_of, gmonk.equal_rows,
    gmonk.folded, gmonk.identity, gmonk.key_index, gmonk.key_of, gmonk.layout_at, gmonk.live_columns, gmonk.live_row,
    gmonk.names_in, gmonk.names_of, gmonk.past_rows, gmonk.rewritten, gmonk.row_positions, gmonk.saved_rows, gmonk.start_of,
    gmonk.table_name, gmonk.tables_named, gmonk.touched_keys, gmonk.typed_key, gmonk.walls, gmonk.walls_in, gmonk.with_cells
TO gmonk_reader;
