-- Taking changes out of packs: for good, or into gmonk.change.
--
-- Whoever rewrites several packs in one transaction locks them in the order of their key, so no two can deadlock.
-- Only pruning and `adopt` ever meet here, and then want different changes: `erase` keeps both away while it runs.

-- Remove the changes at these positions from one pack, and return how many there were. A pack that they cover is not read.
CREATE OR REPLACE FUNCTION gmonk.remove_from_pack(relation integer, first bigint, positions int8multirange) RETURNS integer
LANGUAGE plpgsql @PIN_PATH@ @PLAN_ONCE@ AS $$
#variable_conflict use_variable
DECLARE
    held integer;
    is_covered boolean;
    rest record;
BEGIN
    SELECT p.changes, int8range(p.first, p.last, '[]') <@ positions INTO held, is_covered
    FROM gmonk.pack p WHERE p.relation = relation AND p.first = first FOR UPDATE;
    IF NOT is_covered THEN
        -- The aggregates take the changes in their order. With DISTINCT in one, the planner could sort them for all.
        SELECT max(c.pos) AS last, min(c.committed_at) AS earliest, max(c.committed_at) AS latest, count(*) AS changes,
               array_agg((c.pos - first)::smallint) AS offsets, array_agg(c.committed_at) AS times, array_agg(c.xid) AS xids,
               array_agg(coalesce(c.statement, 0)) AS statements, array_agg(c.kind) AS kinds,
               string_agg(c.key, @PIECE_SEPARATOR@) AS keys, string_agg(coalesce(c.before, ''), @PIECE_SEPARATOR@) AS befores,
               string_agg(coalesce(c.after, ''), @PIECE_SEPARATOR@) AS afters
        INTO rest FROM gmonk.pack p, gmonk.unpacked(p) c WHERE p.relation = relation AND p.first = first AND NOT c.pos <@ positions;
        IF rest.changes > 0 THEN
            UPDATE gmonk.pack p
            SET last = rest.last, earliest = rest.earliest, latest = rest.latest, changes = rest.changes, offsets = rest.offsets,
                times = rest.times, xids = rest.xids, statements = rest.statements, kinds = rest.kinds, keys = rest.keys,
                befores = rest.befores, afters = rest.afters, distinct_statements = ARRAY(SELECT DISTINCT unnest(rest.statements))
            WHERE p.relation = relation AND p.first = first AND rest.changes < held;
            RETURN held - rest.changes;
        END IF;
    END IF;
    DELETE FROM gmonk.pack p WHERE p.relation = relation AND p.first = first;
    RETURN coalesce(held, 0);
END $$;

-- Move the packed changes at these positions into gmonk.change.
CREATE OR REPLACE FUNCTION gmonk.unpack(positions int8multirange) RETURNS void LANGUAGE plpgsql @PIN_PATH@ @PLAN_ONCE@ AS $$
DECLARE
    wanted record;
    p gmonk.pack;
BEGIN
    FOR wanted IN SELECT relation, first FROM gmonk.packs_across(positions) ORDER BY 1, 2 LOOP
        SELECT * INTO p FROM gmonk.pack WHERE (relation, first) = (wanted.relation, wanted.first) FOR UPDATE;
        INSERT INTO gmonk.change SELECT * FROM gmonk.unpacked(p) c WHERE c.pos <@ positions;
        CONTINUE WHEN NOT FOUND;
        PERFORM gmonk.remove_from_pack(p.relation, p.first, positions);
    END LOOP;
END $$;

-- Delete one table's changes at these positions, wherever they are, and return how many there were.
CREATE OR REPLACE FUNCTION gmonk.delete_changes(relation integer, positions bigint[]) RETURNS bigint LANGUAGE plpgsql
@PIN_PATH@ @PLAN_ONCE@ AS $$
#variable_conflict use_variable
DECLARE
    ranges int8multirange := gmonk.as_ranges(positions);
    packed bigint;
    indexed bigint;
BEGIN
    SELECT coalesce(sum(gmonk.remove_from_pack(relation, p.first, ranges)), 0) INTO packed
    FROM (SELECT x.first FROM gmonk.packs_across(ranges) x WHERE x.relation = relation ORDER BY 1) p;
    DELETE FROM gmonk.change c WHERE c.pos = ANY (positions);
    GET DIAGNOSTICS indexed = ROW_COUNT;
    RETURN packed + indexed;
END $$;
