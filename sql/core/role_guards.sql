-- What gmonk.run_as needs to keep one role's code from being run with another's rights later in the same session.
-- Its frame calls these as the table's owner, so anyone may; they read only the catalog.

-- The search path for these schemas. Nothing can shadow the catalog's names, a temporary object least of all. For a role
-- that has an operator's rights, a schema is left out if a lesser role has overloaded a built-in name there.
CREATE OR REPLACE FUNCTION gmonk.safe_path(schemas name[]) RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    me oid := quote_ident(current_user)::regrole;
    unsafe oid[] := '{}';
BEGIN
    IF gmonk.is_trusted(me) THEN
        unsafe := ARRAY(  -- objects made after initdb start at this oid
            SELECT o.namespace FROM (
                SELECT pronamespace, proowner FROM pg_proc p WHERE oid >= 16384 AND proowner <> me
                   AND EXISTS (SELECT FROM pg_proc WHERE proname = p.proname AND oid < 16384 OFFSET 0)
                UNION SELECT oprnamespace, oprowner FROM pg_operator WHERE oid >= 16384 AND oprowner <> me OFFSET 0
            ) o (namespace, owner) WHERE NOT gmonk.is_trusted(o.owner));
    END IF;
    RETURN concat_ws(', ', 'pg_catalog', (
        SELECT string_agg(quote_ident(name), ', ' ORDER BY n) FROM unnest(schemas) WITH ORDINALITY u (name, n)
        WHERE name !~ '^pg_' AND quote_ident(name)::regnamespace <> ALL (unsafe)), 'pg_temp');
END $$;

CREATE OR REPLACE FUNCTION gmonk.is_trusted(role oid) RETURNS boolean LANGUAGE sql STABLE
RETURN pg_has_role(role, 'gmonk_operator', 'USAGE')
    OR pg_has_role(role, (SELECT nspowner FROM pg_namespace WHERE nspname = 'gmonk'), 'USAGE');

-- It differs after any write that could have queued a deferred trigger; null if there is none to fear.
CREATE OR REPLACE FUNCTION gmonk.deferrable_writes() RETURNS text LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    IF gmonk.is_trusted(quote_ident(current_user)::regrole) THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT string_agg(concat_ws(' ', pg_relation_filenode(t), pg_stat_get_xact_tuples_inserted(t),
                                        pg_stat_get_xact_tuples_updated(t), pg_stat_get_xact_tuples_deleted(t)), ',' ORDER BY t)
            FROM (SELECT DISTINCT tgrelid FROM pg_trigger WHERE tgdeferrable) d (t));
END $$;

-- A deferred trigger would run at commit, as the operator. One that fires now can defer another, hence the loop.
CREATE OR REPLACE FUNCTION gmonk.fire_deferred() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    written pg_catalog.text;
BEGIN
    FOR round IN 1..20 LOOP
        written := gmonk.deferrable_writes();
        SET CONSTRAINTS ALL IMMEDIATE;
        IF written IS NULL OR written OPERATOR(pg_catalog.=) gmonk.deferrable_writes() THEN
            RETURN;
        END IF;
    END LOOP;
    RAISE 'code of role % keeps deferring triggers during the undo', current_user;
END $$;

-- A reader may preview an undo, but learns nothing by it of a table that it could not read itself, and locks nothing.
CREATE OR REPLACE FUNCTION gmonk.require_table_access(rel regclass, lock boolean) RETURNS void LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
BEGIN
    IF pg_has_role(session_user, 'gmonk_operator', 'MEMBER') OR pg_has_role(session_user, current_user, 'MEMBER') THEN
        RETURN;
    ELSIF lock THEN
        RAISE insufficient_privilege USING MESSAGE = 'only an undo may lock rows';
    ELSIF NOT EXISTS (SELECT FROM unnest(rel::oid || gmonk.ancestors(rel)) t JOIN pg_class c ON c.oid = t
                      WHERE (t = rel OR relkind = 'p') AND has_table_privilege(session_user, t, 'SELECT') AND NOT relrowsecurity) THEN
        RAISE insufficient_privilege USING MESSAGE = format('A preview reads the live rows of %s', rel),
            HINT = 'That needs the role gmonk_operator, or SELECT on a table with no row security.';
    END IF;
END $$;
