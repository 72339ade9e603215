-- Keeping capture right through anyone's DDL, and noting the columns that it rewrites.

-- The hooks run before the server checks ownership, and must not lock or copy for a statement that it will reject.
CREATE OR REPLACE FUNCTION gmonk.may_change(caller name, d gmonk.ddl) RETURNS boolean LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    IF d.words IS NOT NULL AND d.tag = 'ALTER TABLE' AND cardinality(d.targets) = 1 THEN  -- the commonest case, cheaply
        PERFORM FROM pg_class WHERE oid = (d.targets[1]).objid AND pg_has_role(caller, relowner, 'USAGE');
        IF FOUND THEN
            RETURN true;
        END IF;
    END IF;
    RETURN d.words IS NOT NULL
        AND (d.tag !~ '^(DROP|ALTER) ' OR d.tag ~ 'FUNCTION|PROCEDURE|ROUTINE|AGGREGATE' AND d.words !~ ' cascade$'
        OR NOT EXISTS (SELECT FROM unnest(d.targets) a, gmonk.identify(a) o LEFT JOIN pg_namespace n ON n.oid = o.home
                       WHERE NOT pg_has_role(caller, o.owner, 'USAGE') AND pg_has_role(caller, nspowner, 'USAGE') IS NOT TRUE));
END $$;

-- Whether these are the words of an ALTER TABLE that can change neither a layout nor how a table is captured.
CREATE OR REPLACE FUNCTION gmonk.leaves_capture_alone(words text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN coalesce(words ~ ('^alter table (?:if exists )?(?:only )?[^ ]+ (?:alter (?:column )?[^ ]+ (?:set|drop) default'
                         '|add (?:constraint [^ ]+ )?(?:check|foreign key)|validate constraint)(?: [^,]*)?$'), false);

-- Before the statement: step aside where gmonk would make it fail, and note what cannot be found out afterwards.
CREATE OR REPLACE FUNCTION gmonk.prepare_capture_for(d gmonk.ddl) RETURNS gmonk.ddl LANGUAGE plpgsql
@PIN_PATH@ SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    relations oid[] := gmonk.relations_among(d.targets);
    r gmonk.relation := (SELECT x FROM gmonk.relation_by_oid(relations[1]) x);
BEGIN
    IF d.tag = 'DROP INDEX' THEN
        d.tables := gmonk.descendants(ARRAY(SELECT indrelid FROM pg_index WHERE indexrelid = ANY (relations)));
    ELSIF d.words ^@ 'create trigger gmonk_' THEN  -- pg_restore, into a table that was just covered
        IF split_part(d.words, ' ', 3) IN (SELECT name FROM gmonk.own_triggers(r.relid)) THEN
            EXECUTE format('DROP TRIGGER %I ON %s', split_part(d.words, ' ', 3), r.relid);
        END IF;
    ELSIF d.tag = 'ALTER TABLE' AND r.id IS NOT NULL THEN
        IF r.capture IS NOT NULL AND NOT gmonk.is_captured(r) AND d.words NOT LIKE '% concurrently'
           AND NOT gmonk.leaves_capture_alone(d.words) THEN  -- about to be repaired
            PERFORM gmonk.post('gap', r.id, body => '{"reason": "its capture had been switched off"}');
        END IF;
        IF d.words || ' ,' LIKE '% set unlogged ,%' THEN
            PERFORM gmonk.unpublish(r);
        ELSIF d.words || ' ,' LIKE '% replica identity full ,%' THEN
            PERFORM gmonk.update_relation(r.id, '{"own_identity": null}');
        END IF;
        IF d.words NOT LIKE ALL ('{% drop %,% type %}') THEN
            RETURN d;
        ELSIF EXISTS (SELECT FROM gmonk.altered_columns(d.words, r.relid)) THEN
            -- as the statement will: the columns must not change meanwhile
            PERFORM gmonk.lock_tables(relations, 'ACCESS EXCLUSIVE');
            d.altered := ARRAY(SELECT gmonk.altered_columns(d.words, r.relid));
        END IF;
    END IF;
    RETURN d;
END $$;

-- After the statement: the tables whose shape, key or way of capture it may have changed.
CREATE OR REPLACE FUNCTION gmonk.tables_to_follow(d gmonk.ddl, touched gmonk.address[]) RETURNS oid[] LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
DECLARE
    relations oid[];
    has_children boolean;
    triggered oid[];
BEGIN
    IF d.tag LIKE '% PUBLICATION' THEN
        RETURN ARRAY(
            SELECT relid FROM gmonk.relation WHERE capture = 'trigger'
            UNION SELECT relid FROM gmonk.relation WHERE capture = 'stream' AND (d.words ~ 'gmonk_') IS NOT FALSE
                AND gmonk.publication_of(relid) IS NULL
            UNION SELECT attrelid FROM pg_attribute WHERE attgenerated <> ''
            UNION SELECT unnest(gmonk.descendants(ARRAY(
                SELECT prrelid FROM pg_publication_rel m WHERE to_jsonb(m) ->> 'prattrs' IS NOT NULL))));
    ELSIF d.tag IN ('CREATE SUBSCRIPTION', 'ALTER SUBSCRIPTION') THEN
        RETURN ARRAY(SELECT rel FROM gmonk.obstructed_tables());
    ELSIF d.tag = 'REVOKE' AND NOT gmonk.anyone_may_emit() THEN
        RETURN ARRAY(SELECT tgrelid FROM pg_trigger WHERE tgname LIKE E'gmonk\\_update\\_%');
    ELSIF d.tag IN ('ALTER SCHEMA', 'ALTER TYPE', 'ALTER DOMAIN') THEN
        RETURN gmonk.relations_among(gmonk.dependents(touched, detached => true));
    ELSIF d.tag IN ('CREATE TRIGGER', 'ALTER TRIGGER') THEN
        triggered := ARRAY(SELECT tgrelid FROM pg_trigger WHERE oid IN (SELECT objid FROM unnest(touched)));
        RETURN gmonk.descendants(triggered) || gmonk.ancestors(triggered[1]);
    ELSIF d.tag IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'ALTER TABLE', 'CREATE INDEX', 'ALTER INDEX', 'CREATE SCHEMA')
          AND NOT gmonk.leaves_capture_alone(d.words) THEN
        IF d.words LIKE '%tach partition %' AND d.words ~ '^alter table \S+( \S+){0,3} (attach|detach) partition ' AND d.targets <> '{}' THEN
            touched := d.targets;
        END IF;
        SELECT array_agg(DISTINCT coalesce(indrelid, c.oid)), bool_or(relhassubclass) INTO relations, has_children
        FROM unnest(touched) t JOIN pg_class c ON c.oid = t.objid LEFT JOIN pg_index ON indexrelid = c.oid
        WHERE t.classid = 'pg_class'::regclass AND (relkind IN ('r', 'p', 'f') OR indisunique);
        RETURN CASE WHEN has_children THEN gmonk.descendants(relations) ELSE relations END;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION gmonk.follow_ddl(d gmonk.ddl, touched gmonk.address[]) RETURNS void LANGUAGE plpgsql
@PIN_PATH@ SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    rel oid;
    tables oid[];
BEGIN
    IF d.recorded IS NOT TRUE AND d.tag NOT IN ('CREATE TABLE', 'DROP TABLE', 'CREATE INDEX') THEN
        PERFORM gmonk.post_assignments(d, touched);
    END IF;
    IF d.tag IN ('CREATE PUBLICATION', 'ALTER PUBLICATION') THEN
        PERFORM gmonk.warn_if_journal_is_published();
    ELSIF d.tag = 'ALTER INDEX' AND d.words ~ ' rename to ' THEN
        PERFORM gmonk.update_relation(r.id, jsonb_build_object('own_identity', format('USING INDEX %I', relname)))
        FROM pg_index JOIN pg_class i ON i.oid = indexrelid, gmonk.relation_by_oid(indrelid) r WHERE indexrelid = (touched[1]).objid
          AND own_identity = format('USING INDEX %I', (gmonk.name_parts(substring(d.words FROM '(\S+) rename to ')))[1]);
    END IF;
    tables := d.tables || gmonk.tables_to_follow(d, touched);
    IF coalesce(tables, '{}') = '{}' THEN
        RETURN;
    ELSIF d.tag IN ('ALTER TABLE', 'ALTER TYPE') AND (replace(d.words, ' add constraint ', ' ') LIKE '% add %') IS NOT FALSE THEN
        PERFORM gmonk.note_added_columns(tables, d.words);
    END IF;
    IF cardinality(tables) = 1 THEN
        PERFORM gmonk.try_to_cover(tables[1]) WHERE gmonk.is_user_table(tables[1]);
    ELSIF d.tag = 'ALTER TABLE' AND d.words NOT LIKE ALL ('{% trigger %,%tach partition %}') AND NOT gmonk.is_serializable() THEN
        PERFORM gmonk.cover_by_shape(tables);  -- its queries would take predicate locks
    ELSE
        -- Parents first, so that a partition's layout can name them.
        FOR rel IN SELECT t FROM unnest(tables) t WHERE gmonk.is_user_table(t)
                   GROUP BY t ORDER BY cardinality(gmonk.ancestors(t)), t LOOP
            PERFORM gmonk.try_to_cover(rel);
        END LOOP;
    END IF;
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'gmonk could not follow this % (%): run gmonk install', d.tag, SQLERRM;
    PERFORM gmonk.post('gap', NULL,
                       body => jsonb_build_object('reason', format('a schema change could not be followed: %s', SQLERRM)));
END $$;

-- The columns whose values the statement may have changed. If it could not be read, that is all of a rewritten table's.
CREATE OR REPLACE FUNCTION gmonk.rewritten_columns(d gmonk.ddl) RETURNS gmonk.address[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN ARRAY(
        SELECT gmonk.at('pg_class', attrelid, a.attnum) FROM unnest(d.altered) c
        JOIN pg_attribute a ON (attrelid, a.attnum) = (c.relid, c.attnum)
        WHERE NOT attisdropped AND attgenerated = '' AND NOT c.dropped
          AND (c.computed OR NOT gmonk.keeps_values(c.type, c.typmod, atttypid, atttypmod))
        UNION
        SELECT gmonk.at('pg_class', attrelid, attnum) FROM pg_attribute
        WHERE attrelid = ANY (d.rewritten) AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
          AND attrelid NOT IN (SELECT relid FROM unnest(d.altered) WHERE NOT dropped));
END $$;

-- A renamed enum label, or a composite type with other attributes, changes how stored values read.
CREATE OR REPLACE FUNCTION gmonk.reinterpreted_columns(d gmonk.ddl, touched gmonk.address[]) RETURNS gmonk.address[]
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    IF d.tag <> 'ALTER TYPE' OR (d.words ~ ' (rename value|(add|drop) attribute) ') IS FALSE THEN
        RETURN '{}';
    END IF;
    RETURN gmonk.columns_holding(touched);
END $$;

-- The table columns whose values hold one of these types, also inside arrays, domains and composites.
CREATE OR REPLACE FUNCTION gmonk.columns_holding(types gmonk.address[]) RETURNS gmonk.address[] LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
DECLARE
    holders gmonk.address[] := ARRAY(
        SELECT a FROM unnest(gmonk.dependents(ARRAY(
            SELECT coalesce((SELECT gmonk.at('pg_type', reltype) FROM pg_class WHERE tableoid = t.classid AND oid = t.objid), t)
            FROM unnest(types) t))) a
        WHERE a.classid = 'pg_class'::regclass AND a.objsubid > 0);
    composites gmonk.address[] := ARRAY(SELECT h FROM unnest(holders) h JOIN pg_class c ON c.oid = h.objid WHERE relkind = 'c');
BEGIN
    RETURN ARRAY(SELECT h FROM unnest(holders) h WHERE gmonk.is_user_table(h.objid))
        || CASE WHEN composites <> '{}' THEN gmonk.columns_holding(composites) END;
END $$;

-- A write that left no images. One with no `ref` is untagged, so an untagged one names its schema change in the body.
CREATE OR REPLACE FUNCTION gmonk.post_unseen(relation integer, body jsonb, change bigint, untagged boolean) RETURNS void LANGUAGE sql
RETURN gmonk.post('unseen', relation, CASE WHEN NOT untagged THEN change END,
                  body || CASE WHEN untagged AND change IS NOT NULL THEN jsonb_build_object('change', change) ELSE '{}' END);

CREATE OR REPLACE FUNCTION gmonk.post_rewrite(columns gmonk.address[], change bigint, untagged boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.attribute();
    PERFORM gmonk.post_unseen(r.id, jsonb_build_object(
        'what', 'rewrite', 'columns', jsonb_agg(gmonk.column_id(r, c.objsubid::smallint))), change, untagged)
    FROM unnest(columns) c, gmonk.relation_by_oid(c.objid) r GROUP BY r.id;
END $$;
