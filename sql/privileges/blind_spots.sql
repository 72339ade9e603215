-- Blind spots. Whoever can tag a write can say when its run is under way.
GRANT EXECUTE ON FUNCTION gmonk.begin_run_period, gmonk.end_run_period TO PUBLIC;
GRANT EXECUTE ON FUNCTION gmonk.blind_spots TO gmonk_reader;
GRANT EXECUTE ON FUNCTION gmonk.survey_tables TO gmonk_operator;
GRANT SELECT, INSERT, UPDATE, DELETE ON gmonk.blind_run, gmonk.run_period TO gmonk_operator;
