-- DDL that sets a definition to what it is already. The catalog does not show that, yet its author now relies on it.

-- Tell the journal which parts a statement that is no schema change of a run has set, each as its id and facet.
CREATE OR REPLACE FUNCTION gmonk.post_assignments(d gmonk.ddl, touched gmonk.address[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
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
CREATE OR REPLACE FUNCTION gmonk.why_repeated(c gmonk.schema_change, since bigint) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT format('the %s of %s was set again at %s by %s, to what it was already', coalesce(nullif(facet, ''), 'definition'),
                      (coalesce(before, after)).label, date_trunc('second', at), coalesce('run ' || (detail ->> 'run'), 'an untagged writer'))
        FROM gmonk.event e JOIN gmonk.schema_part p ON p.change = c.id AND detail -> 'parts' ? (p.id || ' ' || facet)
        WHERE e.kind = 'assigned' AND e.relation IS NULL AND e.pos > since AND NOT gmonk.same(before, after)
          AND (detail ->> 'run' = (SELECT run_id FROM gmonk.action a JOIN gmonk.run r ON r.id = a.run
                                   WHERE a.id <= since ORDER BY a.id DESC LIMIT 1)) IS NOT TRUE
        LIMIT 1);
END $$;
