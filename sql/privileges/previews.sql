GRANT EXECUTE ON FUNCTION gmonk.waived_rules, gmonk.giving_up_names TO gmonk_reader;
