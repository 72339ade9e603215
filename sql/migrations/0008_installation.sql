-- What `install` found and was told.
CREATE TABLE gmonk.installation (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    digest text,                                         -- of the SQL files; null until an install of them has finished
    accepted_publications name[] NOT NULL DEFAULT '{}',  -- those that may publish the journal
    backup_roles oid[] NOT NULL DEFAULT '{}'             -- see gmonk.grant_backup_access
);
INSERT INTO gmonk.installation DEFAULT VALUES;

-- The signing key moves into a materialized view: pg_dump needs no right to one and leaves its rows out, and no
-- publication takes it in. Unread WAL is signed with the key, so it stays the same here and through any REFRESH.
-- Only a restored copy, whose view starts empty, gets a new one.
ALTER TABLE gmonk.secret RENAME TO former_secret;
CREATE FUNCTION gmonk.signing_key() RETURNS text LANGUAGE sql RETURN (SELECT key FROM gmonk.former_secret);
CREATE MATERIALIZED VIEW gmonk.secret AS SELECT gmonk.signing_key() AS key;
CREATE OR REPLACE FUNCTION gmonk.signing_key() RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce((SELECT key FROM gmonk.secret), gen_random_uuid()::text || gen_random_uuid()::text);
END $$;
DROP TABLE gmonk.former_secret;
