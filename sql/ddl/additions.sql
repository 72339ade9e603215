-- Untagged DDL that only adds objects, or gives one a facet that it lacked, as most of a migration does. There is nothing
-- to describe beforehand, so the hooks only list what is new. It is described if `adopt` ever asks.

-- Whether it is a CREATE that can have replaced nothing.
CREATE OR REPLACE FUNCTION gmonk.only_creates(d gmonk.ddl) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN ((d).tag ^@ 'CREATE ' OR (d).tag = 'SELECT INTO')
   AND (NOT gmonk.may_replace((d).tag) OR ((d).words NOT LIKE 'create or replace %') IS TRUE);

-- Before a COMMENT or an ALTER: null unless it can only add. Else the `facets` that it may give to objects, and for
-- telling new from old afterwards, the table's number of `columns` and its `constraints`.
CREATE OR REPLACE FUNCTION gmonk.expected_additions(d gmonk.ddl) RETURNS jsonb LANGUAGE plpgsql STABLE @PIN_PATH@ @PLAN_ONCE@ AS $$
DECLARE
    rel oid := (d.targets[1]).objid;
    t record;
    command text;
    m text[];
    number smallint := 0;
    facets text[] := '{}';
BEGIN
    IF d.words LIKE 'alter sequence % owned by %' AND split_part(d.words, ' ', 4) = 'owned' AND split_part(d.words, ' ', 7) = '' THEN
        PERFORM FROM pg_depend WHERE (classid, objid, refclassid) = ('pg_class'::regclass, rel, 'pg_class'::regclass);
        RETURN CASE WHEN NOT FOUND AND rel IS NOT NULL
                    THEN jsonb_build_object('facets', ARRAY[gmonk.object_id(d.targets[1]) || ' column']::text) END;
    ELSIF d.tag <> 'ALTER TABLE' AND d.words NOT LIKE ALL ('{comment on table %,comment on column %}') THEN
        RETURN NULL;
    END IF;
    SELECT relnatts, relhassubclass INTO t FROM pg_class WHERE oid = rel AND relkind IN ('r', 'p');
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF d.tag = 'COMMENT' THEN
        IF d.words ^@ 'comment on column ' THEN
            SELECT attnum INTO number FROM pg_attribute
            WHERE attrelid = rel AND attname = (gmonk.name_parts(split_part(d.words, ' ', 4)))[1];
        END IF;
        PERFORM FROM pg_description WHERE (objoid, classoid, objsubid) = (rel, 'pg_class'::regclass, number);
        RETURN CASE WHEN NOT FOUND AND number IS NOT NULL
                    THEN jsonb_build_object('facets', ARRAY[gmonk.object_id(gmonk.at('pg_class', rel, number)) || ' comment']::text) END;
    END IF;
    FOREACH command IN ARRAY gmonk.alter_commands(d.words) LOOP
        IF command ^@ 'add ' THEN
            -- A constraint can take over an index, or merge with one that a partition or child has.
            IF command LIKE '% using index %' OR t.relhassubclass
               AND command ~ '^add not null | (constraint|primary|unique|check|references|exclude)\M' THEN
                RETURN NULL;
            ELSIF command LIKE '% primary key ( %' OR command LIKE ANY ('{add not null %,add constraint % not null %}') THEN
                facets := facets || ARRAY(SELECT gmonk.object_id(gmonk.at('pg_class', rel, attnum)) || ' not null' FROM pg_attribute
                                          WHERE attrelid = rel AND attnum > 0 AND NOT attnotnull AND NOT attisdropped);
            END IF;
        ELSE
            m := regexp_match(command, '^alter (?:column )?(\S+) set (default|not null)\M');
            SELECT attnum INTO number FROM pg_attribute WHERE attrelid = rel AND attname = (gmonk.name_parts(m[1]))[1]
               AND NOT CASE m[2] WHEN 'default' THEN atthasdef ELSE attnotnull END;
            IF NOT FOUND OR t.relhassubclass THEN
                RETURN NULL;
            END IF;
            facets := facets || (gmonk.object_id(gmonk.at('pg_class', rel, number)) || ' ' || m[2]);
        END IF;
    END LOOP;
    IF d.words NOT LIKE '% add %' THEN
        RETURN jsonb_build_object('facets', facets::text);
    END IF;
    RETURN jsonb_build_object('facets', facets::text, 'columns', t.relnatts,
                              'constraints', ARRAY(SELECT oid FROM pg_constraint WHERE conrelid = rel)::text);
END $$;

-- The new constraints and columns of a table, with the columns' sequences and their namesakes in its partitions.
CREATE OR REPLACE FUNCTION gmonk.added_to_table(rel oid, old_columns integer, old_constraints oid[]) RETURNS gmonk.address[]
LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    added gmonk.address[] := ARRAY(
        SELECT gmonk.at('pg_constraint', oid) FROM pg_constraint WHERE conrelid = rel AND oid <> ALL (old_constraints)
        UNION ALL SELECT gmonk.at('pg_class', rel, attnum) FROM pg_attribute WHERE attrelid = rel AND attnum > old_columns
        UNION ALL SELECT gmonk.at('pg_class', objid) FROM pg_depend WHERE classid = 'pg_class'::regclass
              AND refclassid = 'pg_class'::regclass AND refobjid = rel AND refobjsubid > old_columns);
BEGIN
    PERFORM FROM pg_class WHERE oid = rel AND relhassubclass;
    IF NOT FOUND THEN
        RETURN added;
    END IF;
    RETURN added || ARRAY(
        SELECT gmonk.at('pg_class', child, c.attnum) FROM pg_attribute own, unnest(gmonk.descendants(ARRAY[rel])) child,
            LATERAL (SELECT attnum FROM pg_attribute WHERE attrelid = child AND attname = own.attname AND NOT attislocal OFFSET 0) c
        WHERE own.attrelid = rel AND own.attnum > old_columns);
END $$;

-- After the statement. The result is the change's id, or null if it added nothing.
CREATE OR REPLACE FUNCTION gmonk.record_additions(d gmonk.ddl, touched gmonk.address[]) RETURNS bigint LANGUAGE plpgsql
@PIN_PATH@ AS $$
DECLARE
    c gmonk.schema_change;
    rel oid := (d.targets[1]).objid;
BEGIN
    IF d.objects IS NULL OR d.objects::text LIKE ANY ('{%gmonk%,%pg_temp%}') THEN  -- else they are certainly the user's
        touched := gmonk.users_objects(touched);
    END IF;
    IF touched = '{}' THEN
        RETURN NULL;
    ELSIF d.tag IN ('CREATE FUNCTION', 'CREATE SEQUENCE') THEN  -- no part comes with these
        c.added := touched;
    ELSIF d.tag = 'CREATE INDEX' THEN
        PERFORM FROM pg_class WHERE oid = (touched[1]).objid AND relkind = 'I';
        c.added := CASE WHEN FOUND THEN gmonk.dependents(touched, detached => true) ELSE touched END;
        IF FOUND AND (SELECT min(objid) FROM unnest(c.added)) < (touched[1]).objid THEN
            c.blocked := 'it took over indexes that the partitions already had';
        END IF;
    ELSIF d.additions IS NULL THEN
        c.added := gmonk.with_members(gmonk.dependents(touched, detached => true));
    ELSIF num_nonnulls(d.lost, d.dropped, d.rewritten) > 0 OR strpos(touched::text, format(',%s,', rel)) = 0 THEN
        c.blocked := 'gmonk could not tell from its text which objects it names';
    ELSE
        c.gained := nullif(d.additions ->> 'facets', '{}');
        c.added := CASE WHEN d.additions ? 'columns' THEN gmonk.added_to_table(
            rel, (d.additions -> 'columns')::integer, (d.additions ->> 'constraints')::oid[]) ELSE '{}' END;
        IF c.added = '{}' AND c.gained IS NULL THEN
            RETURN NULL;
        END IF;
    END IF;
    IF c.blocked IS NOT NULL THEN
        SELECT NULL, NULL INTO c.added, c.gained;
    END IF;
    RETURN gmonk.record_untagged_change(c, d, touched);
END $$;

-- A default or comment that a change gave is known only from what came after it, so nothing after it may be undescribed.
CREATE OR REPLACE FUNCTION gmonk.why_gains_unknown(c gmonk.schema_change) RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN (
        SELECT format('what it set is not known, since nothing was saved of a later change to the table at %s', date_trunc('second', later.at))
        FROM unnest(c.gained) one, gmonk.schema_change later JOIN gmonk.event e ON e.kind IN ('ddl', 'schema') AND e.ref = later.id
        WHERE one NOT LIKE '% not null' AND later.id > c.id AND later.blocked IS NOT NULL AND later.op IN ('alter-table', 'comment')
          AND e.detail -> 'relids' @> to_jsonb((gmonk.address_of(split_part(one, ' ', 1))).objid::bigint)
          AND NOT EXISTS (SELECT FROM gmonk.schema_part WHERE change = later.id) LIMIT 1);
END $$;

-- Describe the additions as they were just after the statement: each facet as the first later schema change found it, or
-- else as it is now. So any later change that has `gained` a facet must have been described first.
CREATE OR REPLACE FUNCTION gmonk.describe_additions(c gmonk.schema_change) RETURNS void LANGUAGE plpgsql @PIN_PATH@ @PLAN_ONCE@ AS $$
DECLARE
    made text[] := c.added::text[];
    ids text[] := made || ARRAY(SELECT split_part(unnest(c.gained), ' ', 1));
    live gmonk.part[] := gmonk.parts(ARRAY(SELECT gmonk.address_of(unnest(ids))));
    differences gmonk.difference[] := gmonk.changed_parts('{}', ARRAY(
        SELECT CASE WHEN later.id IS NULL THEN l ELSE later.before END FROM unnest(live) l FULL JOIN (
            SELECT DISTINCT ON (id, facet) id, facet, before FROM gmonk.schema_part
            WHERE id = ANY (ids) AND change > c.id ORDER BY id, facet, change) later USING (id, facet)
        WHERE (later.id IS NULL OR (later.before).id IS NOT NULL)
          AND (id IN (SELECT unnest(made)) OR id || ' ' || facet = ANY (c.gained))), false, '{}');
BEGIN
    INSERT INTO gmonk.schema_part SELECT c.id, * FROM unnest(differences);
    UPDATE gmonk.schema_change SET added = NULL, gained = NULL, blocked = coalesce(
        blocked, gmonk.why_unsupported(upper(replace(op, '-', ' ')), NULL), gmonk.why_irreversible(differences),
        gmonk.why_gains_unknown(c)) WHERE id = c.id;
END $$;
