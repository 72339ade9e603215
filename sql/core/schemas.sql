-- Telling gmonk's own two schemas from the user's, and whether the journal is there.
--
-- gmonk has two schemas. The journal and nearly all code are in gmonk. What triggers and event triggers name is in
-- gmonk_hooks, so that a dump without the journal's schema still restores.

CREATE OR REPLACE FUNCTION gmonk.is_own_schema(namespace oid) RETURNS boolean LANGUAGE sql STABLE
RETURN namespace IN ('gmonk'::regnamespace, 'gmonk_hooks'::regnamespace);

-- False in a copy that was made without the journal or without its rows, and until pg_restore's last step.
-- It is declared immutable so that the hooks ask once, when their plans are made. Dropping a schema and `install` both
-- discard those plans. A snapshot that is older than the journal does not see its row in pg_class, hence the negation.
CREATE OR REPLACE FUNCTION gmonk_hooks.has_journal() RETURNS boolean LANGUAGE plpgsql IMMUTABLE @PIN_PATH@ AS $$
DECLARE
    secret oid := to_regclass('gmonk.secret');
BEGIN
    RETURN secret IS NOT NULL AND NOT EXISTS (SELECT FROM pg_class WHERE oid = secret AND NOT relispopulated);
END $$;
