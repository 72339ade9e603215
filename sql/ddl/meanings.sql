-- What a definition means: the operators and functions that its names stood for. Its text does not always say. PostgreSQL
-- prints IS DISTINCT FROM, NULLIF, CASE x WHEN, JOIN USING and comparisons of rows without their operators' schemas,
-- and reads them back with whichever operator the search path then offers, such as text's in place of citext's.

-- The user's operators and functions in these parse trees, once for each use.
CREATE OR REPLACE FUNCTION gmonk.routines_in(tree text) RETURNS SETOF gmonk.address LANGUAGE plpgsql STABLE
@PIN_PATH@ SET standard_conforming_strings = on AS $$
BEGIN
    RETURN QUERY
    SELECT CASE WHEN m[1] ~ 'op' THEN 'pg_operator'::regclass ELSE 'pg_proc'::regclass END::oid, id::oid, 0
    FROM regexp_matches(tree, ':(opnos?|eqop|sortop|funcid|aggfnoid|winfnoid) (?:\(o )?((?:[0-9]+ )*[0-9]{5,}(?: [0-9]+)*)', 'g') m,
         unnest(string_to_array(m[2], ' ')) id
    WHERE id::bigint >= 16384;
END $$;

-- The schemas that must be on the search path when the trees' text is read back. Null if none must.
CREATE OR REPLACE FUNCTION gmonk.operator_schemas(tree text) RETURNS name[] LANGUAGE plpgsql STABLE
@PIN_PATH@ SET standard_conforming_strings = on AS $$
BEGIN
    IF tree ~ '\{(DISTINCTEXPR|NULLIFEXPR|CASETESTEXPR|ROWCOMPARE(EXPR)?|SUBLINK) |:usingClause \(' THEN
        RETURN (SELECT array_agg(DISTINCT nspname) FROM gmonk.routines_in(tree) a
                JOIN pg_operator o ON (o.tableoid, o.oid) = (a.classid, a.objid) JOIN pg_namespace n ON n.oid = oprnamespace
                WHERE nspname <> 'pg_catalog');
    END IF;
    RETURN NULL;
END $$;

-- The same for a table's checks, indexes, defaults and generated columns, which the undo of rows evaluates from their text.
CREATE OR REPLACE FUNCTION gmonk.operator_schemas_of(rel oid) RETURNS name[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN gmonk.operator_schemas((SELECT string_agg(tree, ' ') FROM (
        SELECT conbin::text FROM pg_constraint WHERE conrelid = rel
        UNION ALL SELECT concat(indexprs, indpred) FROM pg_index WHERE indrelid = rel
        UNION ALL SELECT adbin::text FROM pg_attrdef WHERE adrelid = rel) t (tree)));
END $$;

-- The sorted "ids" and "names" of the routines that the facet uses, once for each use; the "routines" as a map from one to
-- the other; and the "path" that its SQL needs. An extension means its members.
CREATE OR REPLACE FUNCTION gmonk.meaning(a gmonk.address, kind text, facet text) RETURNS jsonb LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
DECLARE
    tree text := gmonk.trees_of(a, facet);
    generated text;
BEGIN
    IF kind = 'extension' THEN
        RETURN (SELECT jsonb_build_object('ids', jsonb_agg(members), 'names', jsonb_agg(members)) FROM (
            SELECT format('%s members in %s', count(*), classid::regclass) FROM pg_depend
            WHERE (refclassid, refobjid) = (a.classid, a.objid) AND deptype = 'e' GROUP BY classid ORDER BY 1) m (members));
    ELSIF kind = 'table' THEN  -- its generated columns are made with it, but each answers for its own meaning
        generated := (SELECT string_agg(adbin::text, '') FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
                      WHERE adrelid = a.objid AND attgenerated <> '');
    END IF;
    IF concat(tree, generated) !~ ' [0-9]{5}' THEN
        RETURN '{}';
    END IF;
    RETURN (SELECT jsonb_strip_nulls(jsonb_build_object('ids', jsonb_agg(id ORDER BY id), 'names', jsonb_agg(name ORDER BY name),
                                                        'routines', jsonb_object_agg(id, name),
                                                        'path', gmonk.operator_schemas(concat(tree, generated))))
            FROM gmonk.routines_in(tree) r, gmonk.object_id(r) id,
                 LATERAL (SELECT identity FROM pg_identify_object(r.classid, r.objid, 0)) o (name));
END $$;

-- Ids outlive a rename, and names outlive an extension that is dropped and made again.
CREATE OR REPLACE FUNCTION gmonk.same_meaning(a jsonb, b jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN a IS NULL OR b IS NULL OR a -> 'ids' IS NOT DISTINCT FROM b -> 'ids' OR a -> 'names' IS NOT DISTINCT FROM b -> 'names';

-- One of the routines in a meaning that no longer exists, under its id or its name. Those `to_come` count as existing.
CREATE OR REPLACE FUNCTION gmonk.missing_routine(meaning jsonb, to_come text[]) RETURNS text LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
BEGIN
    RETURN (SELECT name FROM jsonb_each_text(meaning -> 'routines') r (id, name)
            WHERE id <> ALL (to_come) AND NOT gmonk.is_live(id) AND CASE (id::gmonk.address).classid
                WHEN 'pg_operator'::regclass THEN to_regoperator(name) IS NULL ELSE to_regprocedure(name) IS NULL END LIMIT 1);
EXCEPTION WHEN syntax_error_or_access_rule_violation OR invalid_schema_name THEN  -- a type in its name is gone too
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION gmonk.path_for(parts gmonk.part[]) RETURNS name[] LANGUAGE sql IMMUTABLE
RETURN (SELECT array_agg(DISTINCT schema::name) FROM unnest(parts) p, jsonb_array_elements_text(p.meaning -> 'path') schema);

-- A comparison of rows is printed with its first column's operator, whose schema would then hold for every column.
CREATE OR REPLACE FUNCTION gmonk.unqualify_row_comparisons(statement text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN regexp_replace(statement, $re$('[^']*'|"[^"]*")|(?<=\) )OPERATOR\((?:(?:"[^"]*")+|\w+)\.([^)]+)\)(?= (?:ROW\(|(?:ANY |ALL )?\( (?:SELECT|WITH|VALUES)))$re$,
                      $re$\1\2$re$, 'g');

-- The statement, preceded by what puts these schemas on the search path until the calling function returns.
-- One that `evaluates` expressions gets only those schemas in which no lesser role could capture a name.
CREATE OR REPLACE FUNCTION gmonk.with_path(statement text, schemas name[], evaluates boolean) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN schemas IS NULL THEN statement ELSE format('DO %L; %s', format(
    $sql$BEGIN PERFORM set_config('search_path', %s, true); END$sql$,
    CASE WHEN evaluates THEN format('gmonk.safe_path(pg_catalog.array_cat(%L, pg_catalog.current_schemas(false)))', schemas)
         ELSE format('%L || pg_catalog.current_setting(''search_path'')',
                     (SELECT 'pg_catalog, ' || string_agg(quote_ident(name) || ', ', '') FROM unnest(schemas) name)) END),
    gmonk.unqualify_row_comparisons(statement)) END;
