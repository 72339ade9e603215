-- What is needed to tell what a write assigned and read, beyond its own text.

-- For a statement inside a function or trigger: the functions that it ran in, and the row that holds the statements
-- which called them. gmonk/capture/stack.py describes both.
ALTER TABLE gmonk.statement ADD stack text, ADD query_source bigint;

-- gmonk.event gains the kind 'definition': ref identifies a function, view or table, and detail is its definition from
-- there on. See sql/functions/24_definitions.sql.
CREATE INDEX event_by_definition ON gmonk.event (ref, pos) WHERE kind = 'definition';

CREATE TABLE gmonk.definitions_checked (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    pos bigint NOT NULL                    -- up to here, the journal's definitions are known to be the catalog's
);
INSERT INTO gmonk.definitions_checked VALUES (true, 0);
