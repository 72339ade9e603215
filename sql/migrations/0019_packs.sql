-- Untagged changes, stored by column and compressed. sql/history/packs.sql describes the format.
-- Those that an earlier release journaled stay in gmonk.change, and are read and pruned there.
CREATE TABLE gmonk.pack (
    first bigint NOT NULL,                 -- no change is before this position; one table's packs never overlap
    last bigint NOT NULL,                  -- the position of its newest change
    earliest timestamptz NOT NULL,         -- the bounds of `times`
    latest timestamptz NOT NULL,
    relation integer NOT NULL,
    layout integer NOT NULL,
    changes integer NOT NULL,
    distinct_statements bigint[] NOT NULL,
    offsets smallint[] NOT NULL,           -- from here on, one entry for each change. Its position less `first`
    times timestamptz[] NOT NULL,
    xids integer[] NOT NULL,
    statements bigint[] NOT NULL,
    kinds "char"[] NOT NULL,
    keys text COLLATE "C" NOT NULL,
    befores text NOT NULL,
    afters text NOT NULL,
    PRIMARY KEY (relation, first)
) WITH (autovacuum_vacuum_scale_factor = 0.05, toast.autovacuum_vacuum_scale_factor = 0.05,
        vacuum_truncate = false, toast.vacuum_truncate = false);

DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{distinct_statements,offsets,times,xids,statements,kinds,keys,befores,afters}'::text[] LOOP
        EXECUTE format('ALTER TABLE gmonk.pack ALTER %I SET STATISTICS 0', name);  -- ANALYZE would decompress them all
        BEGIN
            EXECUTE format('ALTER TABLE gmonk.pack ALTER %I SET COMPRESSION lz4', name);
        EXCEPTION WHEN feature_not_supported THEN
            NULL;
        END;
    END LOOP;
END $$;
