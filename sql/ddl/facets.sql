-- Facets: the things about a catalog object that can change one by one, each with the SQL that makes and unmakes it.
-- The facet '' is the object's existence.

-- Facets are made in this order, and unmade in the opposite one. Saved rows go in at 'rows'. The numbers are stored in
-- the journal, so they never change. Their gaps leave room for a table's depth in its inheritance tree.
CREATE OR REPLACE FUNCTION gmonk.rank_of(step text) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN ('{"own type": 0, "schema": 100, "schema owner": 105, "schema grants": 110, "extension": 120, "collation": 140, "type": 200,
          "enum label": 201, "domain": 205, "composite": 210, "routine": 220, "domain check": 230, "sequence": 240, "other": 250, "table": 300,
          "column": 320, "owner": 340, "sequence owner": 341, "grants": 345, "view": 350, "view column": 351, "domain default": 370,
          "default": 380, "position": 390, "storage": 400, "row type": 410, "publication": 450, "rows": 500, "not null": 520,
          "identity sequence": 540, "identity": 550, "sequence options": 560, "sequence persistence": 565, "identity position": 570,
          "domain not null": 580, "check": 600, "index": 650, "parent": 660, "invalid index": 665, "index parent": 666,
          "foreign key": 680, "attached": 720, "firing": 730, "partition firing": 731, "settings": 750, "comment": 900,
          "table grants": 910, "column grants": 911, "refresh": 950, "default privileges": 990}'::jsonb ->> step)::integer;

-- A facet that one clause of an ALTER sets. With no clause, the object does not have it.
--   gmonk.clause('row security', 'attached', 'ALTER TABLE t ', 'ENABLE ROW LEVEL SECURITY', 'DISABLE ROW LEVEL SECURITY')
CREATE OR REPLACE FUNCTION gmonk.clause(facet text, step text, prefix text, clause text, opposite text,
                                        state text DEFAULT NULL, as_owner boolean DEFAULT false, depth integer DEFAULT 0)
RETURNS gmonk.facet LANGUAGE sql IMMUTABLE
RETURN ROW(CASE WHEN clause IS NOT NULL THEN facet END, gmonk.rank_of(step) + depth, coalesce(state, clause), prefix || clause, prefix || opposite,
           as_owner)::gmonk.facet;

-- A facet that nothing can set back: a statement that changes it cannot be undone.
CREATE OR REPLACE FUNCTION gmonk.fixed(facet text, state text) RETURNS gmonk.facet LANGUAGE sql IMMUTABLE
RETURN ROW(facet, 0, state, NULL, NULL, false)::gmonk.facet;

CREATE OR REPLACE FUNCTION gmonk.existence(step text, state text, make text, unmake text, as_owner boolean DEFAULT false,
                                           depth integer DEFAULT 0)
RETURNS gmonk.facet LANGUAGE sql IMMUTABLE
RETURN ROW('', gmonk.rank_of(step) + depth, md5(coalesce(state, '')), make, unmake, as_owner)::gmonk.facet;

CREATE OR REPLACE FUNCTION gmonk.option_facets(prefix text, options text[]) RETURNS gmonk.facet[] LANGUAGE plpgsql IMMUTABLE
@PIN_PATH@ AS $$
BEGIN
    RETURN ARRAY(SELECT gmonk.clause('option ' || key, 'storage', prefix, format('SET (%s = %L)', key, substr(option, length(key) + 2)),
                                     format('RESET (%s)', key))
                 FROM unnest(options) option, split_part(option, '=', 1) key);
END $$;

-- Merely parsing an expression runs a user's code if a literal in it holds a domain, whose checks then run.
-- One that is `simplified` as well has its functions called.
CREATE OR REPLACE FUNCTION gmonk.runs_user_code(tree text, simplified boolean DEFAULT false) RETURNS boolean
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM regexp_matches(tree, ':(consttype|funcid|opfuncid|resulttype) ([0-9]{5,})', 'g') m
        WHERE m[2]::bigint >= 16384 AND (simplified OR m[1] = 'consttype')
          AND (m[1] LIKE '%funcid' OR NOT EXISTS (
              SELECT FROM pg_type t LEFT JOIN pg_type e ON e.oid = t.typelem
              WHERE t.oid = m[2]::oid AND coalesce(e.typtype, t.typtype) = 'e')));
END $$;

CREATE OR REPLACE FUNCTION gmonk.type_clause(type oid, typmod integer, collation_id oid) RETURNS text LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
BEGIN
    RETURN format_type(type, typmod)
        || CASE WHEN collation_id <> (SELECT typcollation FROM pg_type WHERE oid = type)
            THEN ' COLLATE ' || collation_id::regcollation ELSE '' END;
END $$;
