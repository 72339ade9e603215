-- Finding later statements that relied on a schema change.
--
-- The catalog is still as the change left it. One is DDL that sets a
-- definition to what it is already.

-- Tell the journal which parts a statement that is no schema change of a run has set, each as its id and facet.
CREATE OR REPLACE FUNCTION gmonk.post_assignments(d gmonk.ddl, touched gmonk.address[]) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ SET standard_conforming_strings = on AS $$
DECLARE
    parts text[];
BEGIN
    IF d.tag IN ('CREATE VIEW', 'CREATE FUNCTION', 'CREATE PROCEDURE', 'CREATE TRIGGER', 'CREATE RULE') THEN
        IF touched <> '{}' THEN
            parts := ARRAY[gmonk.object_id(touched[1]) || ' '];
        END IF;
    ELSIF d.tag = 'ALTER TABLE' AND d.words ~ ' (default|not null|type|trigger)\M' THEN
        parts := ARRAY(
            SELECT gmonk.object_id(gmonk.at('pg_class', attrelid, attnum)) || ' ' || m[2]
            FROM regexp_matches(d.words, '\malter (?:column )?(\S+) (?:set data |set |drop )?(default|not null|type)\M', 'g') m
            JOIN pg_attribute ON attrelid = (touched[1]).objid AND attname = (gmonk.name_parts(m[1]))[1]
            UNION ALL
            SELECT gmonk.object_id(gmonk.at('pg_trigger', t.oid)) || ' firing'
            FROM regexp_matches(d.words, '\m(?:enable|disable) (?:always |replica )?trigger ([^ ,]+)', 'g') m
            JOIN pg_trigger t ON tgrelid = (touched[1]).objid AND (m[1] IN ('all', 'user') OR tgname = (gmonk.name_parts(m[1]))[1]));
    END IF;
    IF parts <> '{}' THEN
        PERFORM gmonk.post('assigned', NULL, body => jsonb_build_object('parts', parts, 'run', gmonk.current_run()));
    END IF;
END $$;

-- Why undoing the change would take away what someone other than its run has since asked for too.
CREATE OR REPLACE FUNCTION gmonk.why_repeated(c gmonk.schema_change, since bigint) RETURNS TABLE (reason text, object text)
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN QUERY (
        SELECT format('the %s of %s was set again at %s by %s, to what it was already', coalesce(nullif(facet, ''), 'definition'),
                      (coalesce(before, after)).label, date_trunc('second', at), coalesce('run ' || (detail ->> 'run'), 'an untagged writer')), p.id
        FROM gmonk.event e JOIN gmonk.schema_part p ON p.change = c.id AND detail -> 'parts' ? (p.id || ' ' || facet)
        WHERE e.kind = 'assigned' AND e.relation IS NULL AND e.pos > since AND NOT gmonk.same(before, after)
          AND (detail ->> 'run' = (SELECT run_id FROM gmonk.action_at(since) a JOIN gmonk.run r ON r.id = a.run)) IS NOT TRUE
        LIMIT 1);
END $$;

-- Why a later write would not have gone as it did without the change: an insert may have taken the default that it
-- set, or a column's type was changed while a view, rule, policy or trigger that forbids that was away.
CREATE OR REPLACE FUNCTION gmonk.why_relied_on(c gmonk.schema_change, since bigint, undone int8multirange, assumed bigint[])
RETURNS TABLE (reason text, object text) LANGUAGE plpgsql STABLE @PIN_PATH@ SET standard_conforming_strings = on AS $$
BEGIN
    RETURN QUERY (
        SELECT format('%s, and may have taken the default of %s', gmonk.write_in_words(w), (own).label), (own).id
        FROM (SELECT coalesce(before, after) AS own, (after).make,
                     regexp_match((after).make, $r$ SET DEFAULT (?:([0-9]+)|'([^']*)'::(?:text|character varying))\Z$r$) AS literal
              FROM gmonk.schema_part p WHERE change = c.id AND facet = 'default' AND NOT gmonk.same(before, after)
                AND NOT EXISTS (SELECT FROM gmonk.schema_part x WHERE x.change = c.id AND x.id = p.id AND x.facet IN ('', 'type'))
              OFFSET 0) p,
             gmonk.standing_rows((own).relation, since, undone) w JOIN gmonk.layout l ON l.id = w.layout,
             array_position(l.column_ids, (own).column_id) at, gmonk.value((gmonk.cells(w.after))[at]) stored
        WHERE w.kind = 'i' AND w.root IS NULL AND at IS NOT NULL AND CASE
            WHEN make IS NULL THEN stored IS NULL
            WHEN literal IS NOT NULL AND l.types[at] IN ('int2', 'int4', 'int8', 'text', 'varchar') AND l.declared[at] <> 'hidden'
            THEN stored = coalesce(literal[1], literal[2])
            ELSE true END
        LIMIT 1) UNION ALL (
        SELECT format('%s used a column whose type was changed at %s', (p.before).label, date_trunc('second', at)), p.id
        FROM gmonk.schema_part p, unnest((p.before).needs) need, gmonk.event e
        WHERE p.change = c.id AND (p.after).id IS NULL AND (p.before).kind ~ '^(.*view|rule|policy|trigger)$'
          AND e.kind IN ('assigned', 'schema') AND e.relation IS NULL AND e.pos > since AND NOT undone @> e.pos AND (
              detail -> 'parts' ? (need || ' type')
              OR EXISTS (SELECT FROM gmonk.schema_part x WHERE x.change = e.ref AND x.id = need AND x.facet = 'type'
                         AND (x.before).id = (x.after).id) AND NOT gmonk.schema_change_cancelled(e.ref, since, assumed))
        LIMIT 1);
END $$;
