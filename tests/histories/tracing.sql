-- In the twin only: a record of the rows that each statement matches, and of what it and its triggers change.
CREATE UNLOGGED TABLE inspection.trace (name name, matched boolean, before text, after text);
GRANT ALL ON inspection.trace TO PUBLIC;

-- Only a BEFORE trigger can tell a foreign key's action from the statement's own rows, by its depth.
-- Only an AFTER trigger knows that an insert was not skipped by ON CONFLICT.
CREATE FUNCTION inspection.trace() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    matched boolean := pg_trigger_depth() = 1 AND (TG_WHEN = 'BEFORE' OR TG_OP = 'INSERT');
BEGIN
    IF matched OR TG_WHEN = 'AFTER' THEN
        INSERT INTO inspection.trace VALUES (
            TG_TABLE_NAME, matched, inspection.comparable(TG_TABLE_NAME, to_jsonb(OLD)),
            CASE WHEN TG_WHEN = 'AFTER' THEN inspection.comparable(TG_TABLE_NAME, to_jsonb(NEW))
                 ELSE inspection.comparable(TG_TABLE_NAME, to_jsonb(OLD)) END);
    END IF;
    RETURN CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END;
END $$;

CREATE FUNCTION inspection.trace_tables() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    relation regclass;
BEGIN
    FOR relation IN SELECT t.relation FROM inspection.tables t
                    WHERE NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = t.relation AND tgname = 'a_trace') LOOP
        EXECUTE format('CREATE TRIGGER a_trace BEFORE UPDATE OR DELETE ON %1$s
                        FOR EACH ROW EXECUTE FUNCTION inspection.trace();
                        CREATE TRIGGER z_trace AFTER INSERT OR UPDATE OR DELETE ON %1$s
                        FOR EACH ROW EXECUTE FUNCTION inspection.trace()', relation);
    END LOOP;
END $$;
