-- pg_dump 18 lists a publication's tables even where it leaves their schema out, and that dump would not restore.
-- So gmonk.inbox is published by way of a parent in the other schema. Its rows are still sent under its own name.
CREATE TABLE gmonk_hooks.inbox_parent (LIKE gmonk.inbox) PARTITION BY LIST (kind);
ALTER TABLE gmonk_hooks.inbox_parent ATTACH PARTITION gmonk.inbox DEFAULT;

DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_publication_tables WHERE (pubname, schemaname, tablename) = ('gmonk_inbox', 'gmonk', 'inbox')) THEN
        ALTER PUBLICATION gmonk_inbox SET TABLE gmonk_hooks.inbox_parent;
    END IF;
END $$;
