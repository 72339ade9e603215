-- Packs: how the journal stores untagged changes, and the functions that read them together with the indexed ones.
--
-- A pack is one row of gmonk.pack with up to 1,000 changes of one table. It has no index entries for them, so it costs a
-- fraction as much to write, keep and delete. Each field of a change is an element of an array, or for keys and images
-- a piece of one text, in which they are joined by two \x05 bytes. A missing image is an empty piece.
-- gmonk/capture/packs.py writes this format.
--
-- A change is either in a pack or in gmonk.change, and never in both. These are always in gmonk.change, so a query for
-- only these need not look further: the changes of an action, and those with `moved`, `ops`, `root` or `owner`.
-- Any other query must read both in one statement, since `adopt` and pruning move changes from packs to gmonk.change.
--
-- Looking for keys takes one pass over the `keys` of the table's packs, however many are wanted. So ask for all at once.

CREATE OR REPLACE FUNCTION gmonk.pieces(joined text) RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN CASE WHEN joined = '' THEN '{""}' ELSE string_to_array(joined, @PIECE_SEPARATOR@) END;

CREATE OR REPLACE FUNCTION gmonk.unpacked(p gmonk.pack) RETURNS SETOF gmonk.change LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT pos, committed_at, CASE WHEN kind = 'u' THEN statement END, xid, (p).relation, (p).layout, kind, key,
           CASE WHEN kind <> 'i' THEN before END, CASE WHEN kind <> 'd' THEN after END,
           NULL::text, NULL::text COLLATE "C", NULL::boolean, NULL::bigint, NULL::bigint, NULL::bigint
    FROM (SELECT (p).first + unnest((p).offsets), unnest((p).times), unnest((p).statements), unnest((p).xids), unnest((p).kinds),
                 unnest(gmonk.pieces((p).keys)), unnest(gmonk.pieces((p).befores)), unnest(gmonk.pieces((p).afters))
    ) u (pos, committed_at, statement, xid, kind, key, before, after);
END;

-- It takes a pack's columns, since passing the whole row would decompress the images too.
CREATE OR REPLACE FUNCTION gmonk.pack_keys(first bigint, offsets smallint[], keys text) RETURNS TABLE (pos bigint, key text)
LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT first + unnest(offsets), unnest(gmonk.pieces(keys));
END;

-- The table's packs that reach into a range of positions.
CREATE OR REPLACE FUNCTION gmonk.packs_between(relation integer, first bigint, last bigint) RETURNS SETOF gmonk.pack
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM gmonk.pack p
    WHERE p.relation = packs_between.relation AND p.last >= packs_between.first AND p.first BETWEEN coalesce((
        SELECT max(b.first) FROM gmonk.pack b WHERE b.relation = packs_between.relation AND b.first <= packs_between.first
    ), 0) AND packs_between.last;
END;

-- Those of any table that reach into some ranges.
CREATE OR REPLACE FUNCTION gmonk.packs_across(positions int8multirange) RETURNS SETOF gmonk.pack LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT p.* FROM (SELECT DISTINCT relation FROM gmonk.layout WHERE NOT isempty(positions)) l, LATERAL (
        SELECT * FROM gmonk.packs_between(l.relation, lower(positions), upper(positions) - 1) x
        WHERE int8range(x.first, x.last, '[]') && positions OFFSET 0) p;
END;

-- False if the key is certainly not among a pack's keys.
CREATE OR REPLACE FUNCTION gmonk.may_hold_key(keys text, key text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN strpos(@PIECE_SEPARATOR@ || keys || @PIECE_SEPARATOR@, @PIECE_SEPARATOR@ || key || @PIECE_SEPARATOR@) > 0;

-- The table's packs in a range that may hold one of these keys. A few keys are sought as substrings, and more are hashed.
-- IS TRUE and the innermost SELECT make the planner build one hash table, whatever their number.
CREATE OR REPLACE FUNCTION gmonk.packs_holding(relation integer, wanted text[], first bigint, last bigint)
RETURNS SETOF gmonk.pack LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM gmonk.packs_between(packs_holding.relation, packs_holding.first, packs_holding.last) p
    WHERE cardinality(wanted) > 0 AND CASE
        WHEN cardinality(wanted) <= 8 THEN EXISTS (SELECT FROM unnest(wanted) k WHERE gmonk.may_hold_key(p.keys, k COLLATE "C"))
        ELSE EXISTS (SELECT FROM (SELECT unnest(gmonk.pieces(p.keys))) held (key)
                     WHERE (key IN (SELECT unnest((SELECT wanted)))) IS TRUE) END;
END;

CREATE OR REPLACE FUNCTION gmonk.packed_between(relation integer, first bigint, last bigint) RETURNS SETOF gmonk.change
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT c.* FROM gmonk.packs_between(packed_between.relation, packed_between.first, packed_between.last) p, gmonk.unpacked(p) c
    WHERE c.pos BETWEEN packed_between.first AND packed_between.last;
END;

-- The positions of the packed changes at some keys. It reads no images.
CREATE OR REPLACE FUNCTION gmonk.packed_keys(relation integer, wanted text[], first bigint, last bigint)
RETURNS TABLE (pos bigint, layout integer, key text) LANGUAGE plpgsql STABLE @PIN_PATH@ @PLAN_ONCE@ AS $$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
    SELECT c.pos, p.layout, c.key FROM gmonk.packs_holding(relation, wanted, first, last) p, gmonk.pack_keys(p.first, p.offsets, p.keys) c
    WHERE c.pos BETWEEN first AND last AND (c.key IN (SELECT unnest((SELECT wanted)))) IS TRUE;
END $$;

-- The packed changes of these kinds at some keys. No packed change moves its row to another key.
CREATE OR REPLACE FUNCTION gmonk.packed_at_keys(relation integer, wanted text[], first bigint, last bigint,
                                                kinds "char"[] DEFAULT '{i,u,d}')
RETURNS SETOF gmonk.change LANGUAGE plpgsql STABLE @PIN_PATH@ @PLAN_ONCE@ AS $$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
    SELECT c.* FROM gmonk.packs_holding(relation, wanted, first, last) p, gmonk.unpacked(p) c
    WHERE p.kinds && kinds AND c.pos BETWEEN first AND last AND c.kind = ANY (kinds)
      AND (c.key IN (SELECT unnest((SELECT wanted)))) IS TRUE;
END $$;

-- The first packed change at a key in a range or, with `backwards`, the last. It reads no pack beyond that one.
CREATE OR REPLACE FUNCTION gmonk.packed_near(relation integer, key text, first bigint, last bigint, backwards boolean)
RETURNS SETOF gmonk.change LANGUAGE plpgsql STABLE ROWS 1 @PIN_PATH@ @PLAN_ONCE@ SET enable_sort = off AS $$
#variable_conflict use_variable
DECLARE
    p gmonk.pack;
BEGIN
    WHILE first <= last AND NOT FOUND LOOP
        IF backwards THEN
            SELECT * INTO p FROM gmonk.packs_between(relation, first, last) x WHERE gmonk.may_hold_key(x.keys, key COLLATE "C")
            ORDER BY x.first DESC LIMIT 1;
        ELSE
            SELECT * INTO p FROM gmonk.packs_between(relation, first, last) x WHERE gmonk.may_hold_key(x.keys, key COLLATE "C")
            ORDER BY x.first LIMIT 1;
        END IF;
        EXIT WHEN NOT FOUND;
        RETURN QUERY SELECT * FROM gmonk.unpacked(p) c WHERE c.key = key COLLATE "C" AND c.pos BETWEEN first AND last
                     ORDER BY CASE WHEN backwards THEN -c.pos ELSE c.pos END LIMIT 1;
        first := CASE WHEN backwards THEN first ELSE p.last + 1 END;
        last := CASE WHEN backwards THEN p.first - 1 ELSE last END;
    END LOOP;
END $$;

-- All the table's changes in a range, in no order. `relation + 0` rules out the key index.
CREATE OR REPLACE FUNCTION gmonk.changes_between(relation integer, first bigint, last bigint) RETURNS SETOF gmonk.change
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM gmonk.change c WHERE c.pos BETWEEN first AND last AND c.relation + 0 = changes_between.relation
    UNION ALL SELECT * FROM gmonk.packed_between(changes_between.relation, first, last);
END;

-- Whether the table has any change after a position. A pack is never empty, and its `last` is exact.
CREATE OR REPLACE FUNCTION gmonk.is_written_after(relation integer, since bigint) RETURNS boolean LANGUAGE plpgsql STABLE
@PIN_PATH@ @PLAN_ONCE@ AS $$
#variable_conflict use_variable
BEGIN
    RETURN EXISTS (SELECT FROM gmonk.packs_between(relation, since + 1, @LAST_POSITION@)) OR EXISTS (
        SELECT FROM gmonk.change c WHERE c.relation = relation AND (c.pos >> 16)::integer >= (since >> 16)::integer AND c.pos + 0 > since);
END $$;

CREATE OR REPLACE FUNCTION gmonk.as_ranges(positions bigint[]) RETURNS int8multirange LANGUAGE sql IMMUTABLE
RETURN (SELECT coalesce(range_agg(int8range(pos, pos, '[]')), '{}') FROM unnest(positions) pos WHERE pos IS NOT NULL);

-- The changes at some positions, in no order.
CREATE OR REPLACE FUNCTION gmonk.changes_at(positions bigint[]) RETURNS SETOF gmonk.change LANGUAGE plpgsql STABLE
@PIN_PATH@ @PLAN_ONCE@ AS $$
DECLARE
    indexed bigint;
    rest int8multirange;
BEGIN
    RETURN QUERY SELECT * FROM gmonk.change WHERE pos = ANY (positions);
    GET DIAGNOSTICS indexed = ROW_COUNT;
    IF indexed < cardinality(positions) THEN
        rest := gmonk.as_ranges(positions);
        RETURN QUERY SELECT c.* FROM gmonk.packs_across(rest) p, gmonk.unpacked(p) c WHERE c.pos <@ rest;
    END IF;
END $$;

-- gmonk.packed_near for each of some keys. A few are sought one by one, which reads least of a hot key's history.
CREATE OR REPLACE FUNCTION gmonk.packed_near_each(relation integer, wanted text[], first bigint, last bigint, backwards boolean)
RETURNS SETOF gmonk.change LANGUAGE plpgsql STABLE @PIN_PATH@ @PLAN_ONCE@ AS $$
BEGIN
    IF cardinality(wanted) <= 8 THEN
        RETURN QUERY SELECT c.* FROM (SELECT DISTINCT unnest(wanted)) k (key), gmonk.packed_near(relation, k.key, first, last, backwards) c;
    ELSE
        RETURN QUERY SELECT * FROM gmonk.changes_at(ARRAY(
            SELECT CASE WHEN backwards THEN max(pos) ELSE min(pos) END FROM gmonk.packed_keys(relation, wanted, first, last) GROUP BY key));
    END IF;
END $$;

-- Who made the packed changes of a period, and what they were. With `xids`, at least those of these transactions.
CREATE OR REPLACE FUNCTION gmonk.packed_writes(since timestamptz, until timestamptz, xids bigint[])
RETURNS TABLE (pos bigint, committed_at timestamptz, xid integer, relation integer, kind "char") LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM (
        SELECT p.first + unnest(p.offsets), unnest(p.times) AS at, unnest(p.xids), p.relation, unnest(p.kinds) FROM gmonk.pack p
        WHERE p.latest >= since AND p.earliest <= until
          AND (cardinality(packed_writes.xids) <= 8 AND NOT p.xids && ARRAY(SELECT x::bit(32)::integer FROM unnest(packed_writes.xids) x))
              IS NOT TRUE) w
    WHERE at BETWEEN since AND until;
END;

-- Copy a table's packed changes in a range to pg_temp.gmonk_unpacked, which has an index. Returns whether it has
-- copied any. A standby can make no temporary table, so there the packs themselves are read.
CREATE OR REPLACE FUNCTION gmonk.copy_packed(relation integer, first bigint, last bigint) RETURNS boolean LANGUAGE plpgsql
SECURITY DEFINER @PIN_PATH@ AS $$
DECLARE
    copy regclass;
BEGIN
    IF current_setting('transaction_read_only')::boolean OR NOT EXISTS (SELECT FROM gmonk.packs_between(relation, first, last)) THEN
        RETURN false;
    END IF;
    copy := gmonk.scratch('unpacked', 'LIKE gmonk.change');
    EXECUTE format('DELETE FROM %s WHERE relation = $1', copy) USING relation;
    EXECUTE format('INSERT INTO %s SELECT * FROM gmonk.packed_between($1, $2, $3)', copy) USING relation, first, last;
    EXECUTE format('CREATE INDEX IF NOT EXISTS gmonk_unpacked_key ON %s (key, relation)', copy);
    RETURN true;
END $$;
