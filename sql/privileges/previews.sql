GRANT EXECUTE ON FUNCTION gmonk.waived_rules, gmonk.renamed_tables TO gmonk_reader;
