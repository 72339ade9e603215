-- Building blocks for describing an object. The ranks in use are: schemas from 100, types, functions and sequences
-- from 200, tables and views from 300, rows at 500, constraints and indexes from 600, comments and grants from 900.

-- A facet that one clause of an ALTER sets. With no clause, the object does not have it.
CREATE OR REPLACE FUNCTION gmonk.clause(facet text, rank integer, prefix text, clause text, opposite text,
                                        state text DEFAULT NULL, as_owner boolean DEFAULT false)
RETURNS gmonk.facet LANGUAGE sql IMMUTABLE
RETURN ROW(CASE WHEN clause IS NOT NULL THEN facet END, rank, coalesce(state, clause), prefix || clause, prefix || opposite,
           as_owner)::gmonk.facet;

-- A facet that nothing can set back: a statement that changes it cannot be undone.
CREATE OR REPLACE FUNCTION gmonk.fixed(facet text, state text) RETURNS gmonk.facet LANGUAGE sql IMMUTABLE
RETURN ROW(facet, 0, state, NULL, NULL, false)::gmonk.facet;

CREATE OR REPLACE FUNCTION gmonk.existence(rank integer, state text, make text, unmake text, as_owner boolean DEFAULT false)
RETURNS gmonk.facet LANGUAGE sql IMMUTABLE RETURN ROW('', rank, md5(coalesce(state, '')), make, unmake, as_owner)::gmonk.facet;

CREATE OR REPLACE FUNCTION gmonk.option_facets(prefix text, options text[]) RETURNS gmonk.facet[] LANGUAGE plpgsql IMMUTABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT gmonk.clause('option ' || key, 400, prefix, format('SET (%s = %L)', key, substr(option, length(key) + 2)),
                                     format('RESET (%s)', key))
                 FROM unnest(options) option, split_part(option, '=', 1) key);
END $$;

-- Merely parsing an expression runs a user's code if a literal in it holds a domain, whose checks then run.
-- One that is `simplified` as well has its functions called.
CREATE OR REPLACE FUNCTION gmonk.runs_user_code(tree text, simplified boolean DEFAULT false) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM regexp_matches(tree, ':(consttype|funcid|opfuncid|resulttype) ([0-9]{5,})', 'g') m
        WHERE m[2]::bigint >= 16384 AND (simplified OR m[1] = 'consttype')
          AND (m[1] LIKE '%funcid' OR NOT EXISTS (
              SELECT FROM pg_type t LEFT JOIN pg_type e ON e.oid = t.typelem
              WHERE t.oid = m[2]::oid AND coalesce(e.typtype, t.typtype) = 'e')));
END $$;

CREATE OR REPLACE FUNCTION gmonk.type_clause(type oid, typmod integer, collation_id oid) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format_type(type, typmod)
        || CASE WHEN collation_id <> (SELECT typcollation FROM pg_type WHERE oid = type)
            THEN ' COLLATE ' || collation_id::regcollation ELSE '' END;
END $$;
