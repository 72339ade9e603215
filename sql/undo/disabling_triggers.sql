-- Keeping the user's triggers, rules and row security out of an undo's writes.

-- Off: the user's triggers and rules, foreign keys and deferrable constraints. False where it is not allowed.
CREATE OR REPLACE FUNCTION gmonk.set_replica_mode("on" boolean) RETURNS boolean LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    -- Supabase's supautils grants the statement, but not set_config.
    IF "on" THEN
        SET LOCAL session_replication_role = replica;
    ELSE
        SET LOCAL session_replication_role = origin;
    END IF;
    RETURN true;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION gmonk.may_use_replica_mode() RETURNS boolean LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    RETURN gmonk.set_replica_mode(true) AND gmonk.set_replica_mode(false);
END $$;

-- The triggers and rules that an undo's write would fire, in replica mode or out of it. For a trigger, `kinds` are those
-- of the writes that it fires on, and `stuck` says that it cannot be disabled: only a superuser may, if it is internal.
CREATE OR REPLACE FUNCTION gmonk.would_fire(rel oid, replica boolean, capture_too boolean DEFAULT false)
RETURNS TABLE (what text, name name, mode "char", kinds text, for_each_row boolean, stuck boolean) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM (
        SELECT 'TRIGGER', tgname, tgenabled,
               concat(CASE WHEN tgtype & 4 > 0 THEN 'i' END, CASE WHEN tgtype & 8 > 0 THEN 'd' END, CASE WHEN tgtype & 16 > 0 THEN 'u' END),
               tgtype & 1 > 0, tgisinternal AND NOT (SELECT rolsuper FROM pg_roles WHERE rolname = current_user)
        FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid
        WHERE tgrelid = rel AND NOT gmonk.enforces_constraint(t)
          AND (NOT gmonk.is_own_schema(pronamespace) OR capture_too AND proname = 'copy_row')
        UNION ALL SELECT 'RULE', rulename, ev_enabled, NULL, NULL, false FROM pg_rewrite WHERE ev_class = rel) f (what, name, mode)
    WHERE mode IN ('A', CASE WHEN replica THEN 'R' ELSE 'O' END::"char");
END;

-- The SQL that disables those, and that enables them again, such as the following. Both are null if there are none.
--   ALTER TABLE ONLY public.t ENABLE ALWAYS TRIGGER audit;
CREATE OR REPLACE FUNCTION gmonk.trigger_switches(rel regclass, replica boolean, capture_too boolean, OUT disable text, OUT enable text)
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    SELECT 'ALTER TABLE ONLY ' || rel || ' ' || string_agg(format('DISABLE %s %I', what, name), ', ') || ';',
           'ALTER TABLE ONLY ' || rel || ' ' || string_agg(gmonk.firing_mode(mode) || format('%s %I', what, name), ', ') || ';'
    INTO disable, enable FROM gmonk.would_fire(rel, replica, capture_too) WHERE NOT stuck;
END $$;

-- Disable the triggers and rules that would fire in the present session_replication_role; with `capture_too`, also
-- gmonk's own row trigger. Returns the SQL that enables them again.
CREATE OR REPLACE FUNCTION gmonk.disable_triggers(rel regclass, capture_too boolean DEFAULT false) RETURNS text LANGUAGE plpgsql
@PIN_PATH@ AS $$
DECLARE
    switches record := gmonk.trigger_switches(rel, current_setting('session_replication_role') = 'replica', capture_too);
BEGIN
    EXECUTE concat(switches.disable);
    RETURN concat(switches.enable);
END $$;

-- Let the table's owner reach all its rows, which takes the table's strongest lock. Returns the SQL that undoes it.
CREATE OR REPLACE FUNCTION gmonk.lift_row_security(rel regclass) RETURNS text LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    IF NOT (SELECT relforcerowsecurity FROM pg_class WHERE oid = rel) THEN
        RETURN '';
    END IF;
    EXECUTE format('ALTER TABLE ONLY %s NO FORCE ROW LEVEL SECURITY', rel);
    RETURN format('ALTER TABLE ONLY %s FORCE ROW LEVEL SECURITY;', rel);
END $$;

CREATE OR REPLACE FUNCTION gmonk.why_it_would_fire(trigger name, rel regclass) RETURNS text LANGUAGE sql STABLE
RETURN format('the undo would fire the trigger %I on %s, and in PostgreSQL 14 only a superuser can disable a partition''s trigger. '
              'Drop the trigger while you undo, or install gmonk as a superuser', trigger, rel);

-- gmonk.refused_writes blocks such undos beforehand, but cannot foresee a replay, or an update made by deleting the row.
CREATE OR REPLACE FUNCTION gmonk.refuse_to_fire(rel regclass, kinds text) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    trigger name := (SELECT name FROM gmonk.would_fire(rel, current_setting('session_replication_role') = 'replica') f
                     WHERE stuck AND f.kinds ~ ('[' || refuse_to_fire.kinds || ']') LIMIT 1);
BEGIN
    IF trigger IS NOT NULL THEN
        RAISE 'Nothing was changed: %', gmonk.why_it_would_fire(trigger, rel);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION gmonk.has_statement_triggers(rel oid) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM gmonk.would_fire(rel, false) WHERE NOT for_each_row);

-- A cascade fires a child's statement triggers even when it finds no row. Returns the SQL that switches them back on.
CREATE OR REPLACE FUNCTION gmonk.disable_statement_triggers(children oid[]) RETURNS text LANGUAGE sql
RETURN (SELECT concat(string_agg(gmonk.disable_triggers(t), '')) FROM unnest(children) t WHERE gmonk.has_statement_triggers(t));
