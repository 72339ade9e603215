-- Definitions. Any role can read the same in the catalog.
GRANT EXECUTE ON FUNCTION
    gmonk.unrecorded_definitions, gmonk.harmless_functions, gmonk.is_harmless_function, gmonk.standing_changes
TO gmonk_reader;
GRANT EXECUTE ON FUNCTION gmonk.record_definitions TO gmonk_operator;
