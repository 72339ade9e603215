-- External effects: any role may record one.
GRANT EXECUTE ON FUNCTION gmonk.record_effect, gmonk.begin_effect, gmonk.finish_effect TO PUBLIC;
GRANT SELECT ON gmonk.effect, gmonk.effects TO gmonk_reader;
GRANT INSERT, UPDATE, DELETE ON gmonk.effect TO gmonk_operator;
GRANT EXECUTE ON FUNCTION gmonk.store_effect, gmonk.mask_secrets, gmonk.mask_text, gmonk.secret_name TO gmonk_operator;
