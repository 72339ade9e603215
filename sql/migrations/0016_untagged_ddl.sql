-- TRUNCATE and DDL outside any run are schema changes too, so that `adopt` can make them undoable.
--
-- gmonk.event gains two kinds:
--   ddl      an untagged TRUNCATE or DDL statement; ref is its schema change. `adopt` turns it into the kind 'schema'.
--   removal  anyone's TRUNCATE or DROP removed rows; detail says how many

-- All of these are null for a run's statement.
ALTER TABLE gmonk.schema_change
    ADD xid bigint,
    ADD at timestamptz,                    -- when the statement ended
    ADD objects text[],                    -- the names of the first few
    ADD removed_rows bigint,
    ADD added gmonk.address[],             -- until it is described: the objects that it made,
    ADD gained text[];                     -- and the facets that it gave to others, each as an id, a space and the facet

ALTER TYPE gmonk.ddl
    ADD ATTRIBUTE untagged boolean,        -- to be recorded, though no run's
    ADD ATTRIBUTE additions jsonb,         -- see gmonk.expected_additions
    ADD ATTRIBUTE narrow boolean,          -- nothing outside `scope` can change, and nothing can be made
    ADD ATTRIBUTE bytes bigint,            -- counted against the limit on saving
    ADD ATTRIBUTE objects text[],
    ADD ATTRIBUTE estimates jsonb,         -- by oid, the rows of each table that it is about to drop
    ADD ATTRIBUTE removed jsonb;           -- by relation id, the same for those that it did drop
