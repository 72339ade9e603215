-- The DDL that the undo of a schema change would run, for a person to read.

-- Objects have the names that they had at the time. Definitions are for operators only.
CREATE OR REPLACE FUNCTION gmonk.undo_statements(c gmonk.schema_change) RETURNS text[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    IF NOT pg_has_role(session_user, 'gmonk_operator', 'MEMBER') AND NOT pg_has_role(session_user, current_user, 'MEMBER') THEN
        RETURN ARRAY['-- the DDL is shown only to members of gmonk_operator'];
    END IF;
    RETURN ARRAY(
        WITH d AS (SELECT * FROM gmonk.schema_part WHERE change = c.id),
             new AS (SELECT id FROM d WHERE facet = '' AND (before).id IS NULL),
             old AS (SELECT id FROM d WHERE facet = '' AND (after).id IS NULL)
        SELECT statement FROM (
            SELECT -(after).rank - 1, id, (after).unmake FROM d
            WHERE CASE WHEN facet <> '' THEN (before).id IS NULL AND id NOT IN (SELECT id FROM new)
                       ELSE ((after).parent IN (SELECT id FROM new)) IS NOT TRUE
                            AND ((before).id IS NULL OR gmonk.is_remade((after).kind)) END
            UNION ALL
            SELECT (before).rank, id, (before).make FROM d
            WHERE CASE facet WHEN 'type' THEN (after).id IS NOT NULL  -- a table's statement has its columns
                             WHEN '' THEN (before).kind <> 'column' OR (before).parent NOT IN (SELECT id FROM old) ELSE true END
            UNION ALL
            SELECT gmonk.rank_of('default privileges') + 1, id, CASE
                WHEN facet = 'schema' THEN format('-- move %s back to schema %I', (after).label, c.names -> (before).state ->> 0)
                ELSE format('-- rename %s back to %I', (after).label, (before).state) END
            FROM d WHERE facet IN ('name', 'schema') AND (before).id = (after).id
            UNION ALL
            SELECT gmonk.rank_of('rows') - (change <> c.id)::integer, NULL, format('-- %s %s %s of %s',
                CASE WHEN change <> c.id THEN 'remove again'
                     WHEN kind = 'cells' THEN format('restore %s in', array_to_string(names[matched + 1:], ', ')) ELSE 'restore' END,
                to_char(rows, 'FM999,999,999,990'), CASE rows WHEN 1 THEN 'row' ELSE 'rows' END, gmonk.table_name(relation))
            FROM gmonk.saved_copy WHERE rows > 0 AND (change = c.id OR change = c.undoes AND kind = 'rows')
        ) s (rank, id, statement)
        WHERE statement IS NOT NULL ORDER BY rank, (id::gmonk.address).objid, (id::gmonk.address).objsubid, statement);
END $$;
