-- Undoing a part of a schema change: what stays is moved to a schema change of its own, its *remainder*.

ALTER TABLE gmonk.schema_change
    ADD split_from bigint,                 -- for a remainder: the change whose place in the journal it shares,
    ADD origin bigint;                     -- and the run's own statement, from which both descend
CREATE INDEX ON gmonk.schema_change (split_from) WHERE split_from IS NOT NULL;
CREATE INDEX ON gmonk.schema_change (origin) WHERE origin IS NOT NULL;

-- For a second copy of a dropped table's rows, meant for the table that has taken its name: the dropped table.
ALTER TABLE gmonk.saved_copy ADD replaces integer;

-- One thing in the way of a schema change's undo.
CREATE TYPE gmonk.schema_conflict AS (
    status text,                           -- blocked, drift, or the kinds of drift 'repeated' and 'read'
    reason text,
    level text,                            -- what --partial leaves out: an 'object', a 'constraint' or a 'row'; null for all
    object text,                           -- see gmonk.object_id
    relation integer,                      -- the table whose saved rows it concerns
    blocker text                           -- another object that is in the way
);

-- A saved row that cannot come back.
CREATE TYPE gmonk.row_conflict AS (
    id bigint,                             -- see gmonk.saved_row_id
    kind text,
    why text
);
