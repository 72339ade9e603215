-- Running the SQL that makes and unmakes parts of the catalog, in an order that works.

-- The object that now has the part's name takes over its id, and for a table or column the journal's id too.
CREATE OR REPLACE FUNCTION gmonk.rebind(p gmonk.part, a gmonk.address) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    DELETE FROM gmonk.oid_map WHERE id = p.id OR address = a::text;
    INSERT INTO gmonk.oid_map VALUES (p.id, a::text);
    IF p.kind = 'table' THEN
        UPDATE gmonk.relation SET relid = a.objid, generation = generation + 1, own_identity = NULL, rebound = '{}'
        WHERE id = p.relation;
    ELSIF p.relation IS NOT NULL THEN
        UPDATE gmonk.relation SET rebound = rebound || jsonb_build_object(a.objsubid, p.column_id) WHERE id = p.relation;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION gmonk.run_part(p gmonk.part, statement text) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    path name[] := gmonk.path_for(ARRAY[p]);
BEGIN
    IF statement IS NULL THEN
        RAISE '% did not come back with what it belongs to', p.label USING ERRCODE = 'undefined_object';
    ELSIF p.as_owner OR p.kind = 'constraint' AND p.facet = '' AND p.make LIKE '% FOREIGN KEY (%'
       AND gmonk.keys_may_run_user_code(gmonk.relations_among(ARRAY(SELECT gmonk.address_of(unnest(p.needs || p.parent))))) THEN
        PERFORM gmonk.run_saved(p.owner, statement, path);
    ELSIF p.kind IN ('index', 'constraint') THEN  -- the server builds an index as its table's owner
        PERFORM gmonk.run_saved((SELECT oid FROM pg_roles WHERE rolname = current_user),
                                gmonk.with_path(statement, path, evaluates => false), NULL);
    ELSE
        EXECUTE gmonk.with_path(statement, path, evaluates => false);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION gmonk.make_part(p gmonk.part) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    a gmonk.address;
BEGIN
    IF gmonk.is_live(p.id) AND (p.facet <> '' OR NOT gmonk.is_remade(p.kind)) THEN
        PERFORM gmonk.run_part(p, p.make);
        RETURN;
    ELSIF p.facet <> '' THEN
        RAISE 'it has not come back' USING ERRCODE = 'undefined_object';
    END IF;
    a := gmonk.object_with_name(p);  -- a column comes with its table, a child's constraint with its parent's
    IF a IS NULL THEN
        PERFORM gmonk.run_part(p, p.make);
        a := gmonk.object_with_name(p);
        -- before anything can call it with gmonk's rights
        IF p.parent IS NULL AND p.kind NOT IN ('extension', 'default acl') THEN
            EXECUTE (SELECT CASE WHEN owner <> p.owner
                     THEN format('ALTER %s %s OWNER TO %s', keyword, identity, p.owner::regrole) ELSE '' END
                     FROM gmonk.identify(a));
        END IF;
    ELSIF p.kind = 'constraint' AND p.make !~ ' NOT VALID$'  -- a child's can be valid though its parent's is not
          AND NOT (SELECT convalidated FROM pg_constraint WHERE oid = a.objid) THEN
        PERFORM gmonk.run_part(p, format('ALTER TABLE %s VALIDATE CONSTRAINT %I', (gmonk.address_of(p.parent)).objid::regclass,
                                         p.names[3]));
    END IF;
    PERFORM gmonk.rebind(p, a);
END $$;

-- Ranks give the usual order, but functions, types, tables and views can depend on each other in any. So a part
-- that fails for want of another is tried again after the rest. If `patient`, those that still fail are left.
CREATE OR REPLACE FUNCTION gmonk.apply_parts(parts gmonk.part[], making boolean, patient boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    waiting gmonk.part[] := ARRAY(SELECT x FROM unnest(parts) x ORDER BY CASE WHEN making THEN x.rank ELSE -x.rank END,
                                                                         (x.id::gmonk.address).objid,
                                                                             (x.id::gmonk.address).objsubid);
    p gmonk.part;
    failure text;
    detail text;
BEGIN
    WHILE waiting <> '{}' LOOP
        SELECT waiting, '{}', NULL INTO parts, waiting, failure;
        FOREACH p IN ARRAY parts LOOP
            BEGIN
                IF making THEN
                    PERFORM gmonk.make_part(p);
                ELSIF gmonk.is_live(p.id) THEN
                    EXECUTE p.unmake;
                END IF;
            EXCEPTION WHEN lock_not_available OR transaction_rollback THEN RAISE;
                      WHEN OTHERS THEN
                GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
                detail := format('%s cannot be %s: %s%s', p.label,
                                 CASE WHEN p.facet <> '' THEN 'set back' WHEN making THEN 'brought back' ELSE 'dropped' END,
                                 SQLERRM, ' (' || nullif(detail, '') || ')');
                IF SQLSTATE !~ '^(42|3F|2B|0A|55)' THEN
                    RAISE '%', detail USING ERRCODE = SQLSTATE;
                END IF;
                -- An object's other facets only fail for want of it.
                failure := CASE WHEN p.facet = '' AND '' <> ALL (SELECT facet FROM unnest(waiting)) THEN detail
                                ELSE coalesce(failure, detail) END;
                waiting := waiting || p;
            END;
        END LOOP;
        IF cardinality(waiting) = cardinality(parts) THEN
            EXIT WHEN patient;
            RAISE '%', failure USING ERRCODE = 'object_not_in_prerequisite_state';
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION gmonk.constraint_in_words(p gmonk.part) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN (p).facet = 'not null' THEN 'NOT NULL on ' || (p).label ELSE (p).label END;

-- Make these parts, but for the constraints, indexes and NOT NULLs that the server refuses. Returns those.
CREATE OR REPLACE FUNCTION gmonk.make_parts_that_hold(parts gmonk.part[]) RETURNS TABLE (part gmonk.part, why text)
LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    refused text[] := '{}';
    p gmonk.part;
    waiting gmonk.part[] := '{}';
BEGIN
    FOREACH p IN ARRAY ARRAY(SELECT x FROM unnest(parts) x
                             ORDER BY x.rank, (x.id::gmonk.address).objid, (x.id::gmonk.address).objsubid) LOOP
        CONTINUE WHEN p.id = ANY (refused);
        BEGIN
            PERFORM gmonk.apply_parts(ARRAY[p], making => true);
        EXCEPTION WHEN lock_not_available OR transaction_rollback THEN RAISE;
                  WHEN OTHERS THEN
            IF p.facet = 'not null' OR p.facet = '' AND p.kind IN ('constraint', 'index') THEN
                refused := refused || CASE p.facet WHEN '' THEN ARRAY[p.id] END;
                RETURN QUERY VALUES (p, SQLERRM);
            ELSE
                waiting := waiting || p;
            END IF;
        END;
    END LOOP;
    PERFORM gmonk.apply_parts(ARRAY(SELECT x FROM unnest(waiting) x WHERE x.id <> ALL (refused)), making => true);
END $$;

CREATE OR REPLACE FUNCTION gmonk.addresses(parts gmonk.part[]) RETURNS gmonk.address[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT gmonk.address_of(id) FROM unnest(parts) WHERE facet = '');

-- The parts of the goal that the catalog lacks. Names and types are set apart from the rest.
CREATE OR REPLACE FUNCTION gmonk.lacking(goal gmonk.part[]) RETURNS gmonk.part[] LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    RETURN ARRAY(SELECT before FROM unnest(gmonk.differences(goal, gmonk.parts(gmonk.addresses(goal))))
                 WHERE (before).id IS NOT NULL AND (facet = '' OR facet <> 'type' AND (before).make IS NOT NULL));
END $$;

-- A column whose values were saved is emptied, to be filled from the copy. Any other only had its type widened.
-- The server makes the column's checks and indexes again from their text, and finds their operators on the `path`.
CREATE OR REPLACE FUNCTION gmonk.retype(p gmonk.part, emptied boolean, path name[]) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    a gmonk.address := gmonk.address_of(p.id);
    live pg_attribute := (SELECT x FROM pg_attribute x WHERE attrelid = a.objid AND attnum = a.objsubid);
    name text := live.attname;
    too_wide text := CASE WHEN NOT emptied THEN gmonk.why_too_wide(p) END;
BEGIN
    IF too_wide IS NOT NULL THEN
        RAISE '%', too_wide USING ERRCODE = 'data_exception';
    END IF;
    IF live.attidentity = '' AND live.attgenerated = '' THEN
        EXECUTE format('ALTER TABLE %s ALTER COLUMN %I DROP DEFAULT', a.objid::regclass, name);
    END IF;
    IF emptied THEN
        EXECUTE format('ALTER TABLE %s ALTER COLUMN %I DROP NOT NULL', a.objid::regclass, name);
    END IF;
    PERFORM gmonk.run_saved(p.owner, p.make || CASE WHEN emptied THEN ' USING NULL' ELSE '' END, path);
END $$;
