-- Following an ALTER TABLE through thousands of partitions, at a cost like the statement's own.

-- These tables in groups that have the same parents, columns, keys and state of capture, and that the settings do not
-- tell apart. gmonk.cover would do the same for each member of a group. Parents come first.
CREATE OR REPLACE FUNCTION gmonk.shapes(tables oid[]) RETURNS SETOF oid[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    named text[] := ARRAY(
        SELECT jsonb_object_keys(settings -> 'columns') FROM gmonk.config
        UNION ALL SELECT name FROM gmonk.config, jsonb_array_elements_text(jsonb_path_query_array(settings, '$.*.*[*] ? (@.type() == "string")')) name
        WHERE name LIKE '%.%');
BEGIN
    RETURN QUERY
    SELECT array_agg(c.oid)
    FROM unnest(tables) t JOIN pg_class c ON c.oid = t LEFT JOIN gmonk.relation r ON r.relid = t::regclass
    GROUP BY relkind, relpersistence, relowner, relreplident, relnamespace,
             r.capture, r.reason, r.excluded, r.hidden, r.generation, r.rebound,
             CASE WHEN r.layout IS NULL OR NOT relispartition OR r.own_identity ^@ 'USING'
                    OR named <> '{}' AND strpos(array_to_string(named, ' '), '.' || relname || '.') > 0 THEN c.oid END,
             ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = t),
             -- A partition's columns have the types of its parent's, and may stand in another order.
             ARRAY(SELECT attname::text || CASE WHEN attnotnull THEN @FORCED@ ELSE '?' END || attgenerated::text
                   FROM pg_attribute WHERE attrelid = t AND attnum > 0 ORDER BY attnum),
             ARRAY(SELECT concat(indkey, ':', indnkeyatts, indisprimary, indpred IS NULL)
                   FROM pg_index WHERE relhasindex AND indrelid = t AND indisunique AND indisvalid ORDER BY indexrelid)
    ORDER BY cardinality(gmonk.ancestors(min(c.oid))), min(c.oid);
END $$;

-- Give these tables the layout that `model` has, under their own names.
CREATE OR REPLACE FUNCTION gmonk.declare_layouts_like(model gmonk.relation, tables regclass[]) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ AS $$
DECLARE
    l gmonk.layout := (SELECT x FROM gmonk.layout x WHERE id = model.layout);
    -- The rest of the JSON object that gmonk.declare_layout posts.
    shared text := substr((to_jsonb(l) - '{id,relation,relid,table_name}'::text[] || jsonb_build_object('excluded', model.excluded))::text, 2);
    posted tid[];
BEGIN
    WITH declared AS (
        INSERT INTO gmonk.layout
        SELECT nextval('gmonk.layout_id_seq'), r.id, c.oid::bigint, l.schema_name, relname, l.ancestors, l.capture, l.column_ids, l.names,
               l.type_oids, l.types, l.typmods, l.declared, l.key, l.generated, l.record
        FROM unnest(tables) t JOIN gmonk.relation r ON r.relid = t JOIN pg_class c ON c.oid = t JOIN gmonk.layout k ON k.id = r.layout
        WHERE (k.record, k.column_ids, k.type_oids, k.types, k.typmods, k.declared, k.key, k.ancestors)
           <> (l.record, l.column_ids, l.type_oids, l.types, l.typmods, l.declared, l.key, l.ancestors)
        RETURNING id, relation, relid, table_name),
    noted AS (UPDATE gmonk.relation r SET layout = d.id, hidden = model.hidden FROM declared d WHERE r.id = d.relation),
    sent AS (
        INSERT INTO gmonk.inbox (kind, relation, ref, body)
        SELECT 'layout', relation, id, concat('{"id": ', id, ', "relation": ', relation, ', "relid": ', relid,
                                              ', "table_name": ', to_json(table_name), ', ', shared)
        FROM declared RETURNING ctid)
    SELECT array_agg(ctid) INTO posted FROM sent;
    DELETE FROM gmonk.inbox WHERE ctid = ANY (posted);
END $$;

-- After an ALTER TABLE that left the triggers alone. One table of each shape is covered, and unless that changes how it
-- is captured, the others need only its new layout.
CREATE OR REPLACE FUNCTION gmonk.cover_by_shape(tables oid[]) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    members oid[];
    was gmonk.relation;
    r gmonk.relation;
BEGIN
    FOR members IN SELECT * FROM gmonk.shapes(tables) LOOP
        CONTINUE WHEN NOT gmonk.is_user_table(members[1]);
        SELECT * INTO was FROM gmonk.relation WHERE relid = members[1]::regclass;
        PERFORM gmonk.try_to_cover(members[1]);
        CONTINUE WHEN cardinality(members) = 1;
        SELECT * INTO r FROM gmonk.relation WHERE id = was.id;
        -- Whether a table with a generated column can be published depends on its own publications.
        IF (r.capture, r.reason, r.excluded) IS NOT DISTINCT FROM (was.capture, was.reason, was.excluded)
           AND (SELECT count(DISTINCT generated) FROM gmonk.layout WHERE id IN (was.layout, r.layout)) = 1 THEN
            PERFORM gmonk.declare_layouts_like(r, members[2:]);
        ELSE
            PERFORM gmonk.try_to_cover(rel) FROM unnest(members[2:]) rel;
        END IF;
    END LOOP;
END $$;
