-- Finding the pieces of a schema change that has been undone in part. ddl/splitting.sql makes them.

-- The change under which the journal has its event.
CREATE OR REPLACE FUNCTION gmonk.journaled_as(change bigint) RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT coalesce(split_from, id) FROM gmonk.schema_change WHERE id = change);

CREATE OR REPLACE FUNCTION gmonk.position_of(change bigint) RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT pos FROM gmonk.event WHERE kind = 'schema' AND relation IS NULL AND ref = (SELECT gmonk.journaled_as(change)));

-- A journaled change and its remainders, which together hold what its statement saved.
CREATE OR REPLACE FUNCTION gmonk.pieces_of(change bigint) RETURNS bigint[] LANGUAGE sql STABLE
RETURN change || ARRAY(SELECT id FROM gmonk.schema_change WHERE split_from = change);

-- The piece of a journaled change whose undo brings this table's rows back, or the first of them.
CREATE OR REPLACE FUNCTION gmonk.piece_holding(change bigint, relation integer) RETURNS bigint LANGUAGE sql STABLE
RETURN coalesce((SELECT min(s.change) FROM gmonk.saved_copy s
                 WHERE s.change = ANY (gmonk.pieces_of(piece_holding.change)) AND s.relation = piece_holding.relation), change);

-- The run's own statement that a change, a remainder, or an undo or redo of either descends from.
CREATE OR REPLACE FUNCTION gmonk.origin_of(change bigint) RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT coalesce(r.origin, r.id) FROM gmonk.schema_change c JOIN gmonk.schema_change r ON r.id = c.root WHERE c.id = change);

CREATE OR REPLACE FUNCTION gmonk.is_split(change bigint) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM gmonk.schema_change WHERE origin = (SELECT gmonk.origin_of(change)));

-- The first link of each chain that descends from the same statement.
CREATE OR REPLACE FUNCTION gmonk.related_roots(change bigint) RETURNS bigint[] LANGUAGE sql STABLE
RETURN (SELECT o || ARRAY(SELECT id FROM gmonk.schema_change WHERE origin = o) FROM gmonk.origin_of(change) o);
