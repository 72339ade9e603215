-- Retention.
GRANT SELECT ON gmonk.pressure, gmonk.clock TO gmonk_reader;
GRANT EXECUTE ON FUNCTION
    gmonk.untagged_size, gmonk.evidence, gmonk.unneeded_changes, gmonk.actions_needing, gmonk.expired_runs
TO gmonk_reader;
GRANT UPDATE ON gmonk.pressure, gmonk.clock TO gmonk_operator;
GRANT DELETE ON gmonk.saved_row TO gmonk_operator;
GRANT EXECUTE ON FUNCTION
    gmonk.give_up_actions, gmonk.remove_runs, gmonk.remove_periods, gmonk.expired_schema_changes, gmonk.remove_schema_changes,
    gmonk.unused_statements, gmonk.unused_large_values, gmonk.changes_of_row, gmonk.erase_records
TO gmonk_operator;
