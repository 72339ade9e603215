-- Schema changes. gmonk.lent_rows is empty outside the transaction of an undo.
GRANT SELECT ON gmonk.lent_rows TO PUBLIC;
GRANT SELECT ON gmonk.schema_change, gmonk.saved_copy, gmonk.saved_row TO gmonk_reader;
GRANT EXECUTE ON FUNCTION gmonk.judge_schema_change, gmonk.schema_change_cancelled TO gmonk_reader;
GRANT EXECUTE ON FUNCTION gmonk.undo_schema_change, gmonk.refresh_restored_views,
    gmonk.overwritten_rows TO gmonk_operator;
GRANT EXECUTE ON FUNCTION gmonk.unknown_value TO PUBLIC;  -- it only raises, in a statement that a table's owner runs
