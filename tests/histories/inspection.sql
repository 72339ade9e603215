-- What both databases are compared by. Views and functions of the histories live in public, and these do not.
CREATE SCHEMA inspection;
GRANT USAGE ON SCHEMA inspection TO PUBLIC;

CREATE VIEW inspection.tables AS
SELECT oid::regclass AS relation, relname FROM pg_class WHERE relnamespace = to_regnamespace('public') AND relkind = 'r';
GRANT SELECT ON inspection.tables TO PUBLIC;

-- Clock times and the audit table's sequence differ between the databases by their nature.
CREATE FUNCTION inspection.comparable(name name, image jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN CASE name WHEN 'audit' THEN (image - 'id') #- '{image,updated_at}' ELSE image - 'updated_at' END;

CREATE FUNCTION inspection.rows() RETURNS TABLE (name name, image text) LANGUAGE plpgsql AS $$
DECLARE
    relation regclass;
BEGIN
    FOR relation, name IN SELECT * FROM inspection.tables LOOP
        RETURN QUERY EXECUTE format('SELECT $1, inspection.comparable($1, to_jsonb(r))::text FROM ONLY %s r', relation)
        USING name;
    END LOOP;
END $$;

CREATE FUNCTION inspection.definitions() RETURNS TABLE (name name, definition text) LANGUAGE sql
SET search_path = public AS $$
    WITH own AS (SELECT * FROM pg_class WHERE relnamespace = 'public'::regnamespace)
    SELECT 'definitions', concat_ws(' ', relname, attname, format_type(atttypid, atttypmod), attnotnull,
                                    pg_get_expr(adbin, adrelid))
    FROM own JOIN pg_attribute ON attrelid = own.oid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE relkind IN ('r', 'p') AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT 'definitions', relname || pg_get_viewdef(oid) FROM own WHERE relkind = 'v'
    UNION ALL SELECT 'definitions', pg_get_indexdef(oid) FROM own WHERE relkind IN ('i', 'I')
    UNION ALL SELECT 'definitions', concat_ws(' ', relname, pg_get_constraintdef(c.oid))
              FROM own JOIN pg_constraint c ON conrelid = own.oid WHERE contype <> 'n'
    UNION ALL SELECT 'definitions', proname || prosrc FROM pg_proc WHERE pronamespace = 'public'::regnamespace
    UNION ALL SELECT 'definitions', concat_ws(' ', pg_get_triggerdef(t.oid), tgenabled)
              FROM own JOIN pg_trigger t ON tgrelid = own.oid JOIN pg_proc p ON p.oid = tgfoid
              WHERE NOT tgisinternal AND pronamespace::regnamespace::text NOT IN ('gmonk', 'gmonk_hooks', 'inspection')
$$;

-- Call this with session_replication_role = replica.
CREATE PROCEDURE inspection.empty_tables() LANGUAGE plpgsql AS $$
DECLARE
    relation regclass;
BEGIN
    FOR relation IN SELECT t.relation FROM inspection.tables t LOOP
        EXECUTE format('DELETE FROM ONLY %s', relation);
    END LOOP;
END $$;
