-- Constraint checks.
GRANT EXECUTE ON FUNCTION gmonk.foreign_key_subscripts TO gmonk_reader;
GRANT EXECUTE ON FUNCTION gmonk.parent_keys_taken TO gmonk_operator;
