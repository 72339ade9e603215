-- Constraint checks.
GRANT EXECUTE ON FUNCTION gmonk.foreign_key_subscripts TO gmonk_reader;
