-- Restoring the properties of an object that take several statements to set, such as grants, names and NOT NULL.

CREATE OR REPLACE FUNCTION gmonk.set_grants(object text, wanted jsonb) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    a gmonk.address := gmonk.address_of(object);
    o record := gmonk.identify(a);
    columns text := CASE WHEN a.objsubid > 0 THEN format('(%I)', o.name) END;
    target text := CASE WHEN o.kind = 'sequence' OR o.kind IN ('schema', 'type') THEN o.keyword || ' ' || o.identity
                        WHEN a.classid = 'pg_class'::regclass THEN 'TABLE ' || a.objid::regclass
                        ELSE 'ROUTINE ' || a.objid::regprocedure END;
    of_columns jsonb;
    g record;
BEGIN
    IF gmonk.grants(a) = wanted THEN
        RETURN;
    END IF;
    -- Revoking on a table takes its columns' grants too.
    SELECT jsonb_object_agg(gmonk.object_id(c), gmonk.grants(c)) INTO of_columns
    FROM unnest(gmonk.with_members(ARRAY[a])) c WHERE c.objsubid <> a.objsubid;
    FOR g IN SELECT DISTINCT grantee FROM jsonb_to_recordset(gmonk.grants(a)) e (grantee oid) LOOP
        EXECUTE format('REVOKE ALL %s ON %s FROM %s CASCADE', columns, target, gmonk.role_name(g.grantee));
    END LOOP;
    FOR g IN SELECT grantor, format('GRANT %s %s ON %s TO %s %s', privilege_type, columns, target, gmonk.role_name(grantee),
                                    CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END) AS statement
             FROM jsonb_to_recordset(wanted) e (grantor oid, grantee oid, privilege_type text, is_grantable boolean)
             WHERE grantee = 0 OR grantee IN (SELECT oid FROM pg_roles) LOOP
        IF g.grantor = o.owner THEN
            EXECUTE g.statement;
        ELSE
            PERFORM gmonk.run_as(g.grantor, g.statement);
        END IF;
    END LOOP;
    PERFORM gmonk.set_grants(key, value) FROM jsonb_each(of_columns);
END $$;

-- The server first tries to prove it from the table's checks, which calls their functions.
-- From version 18 NOT NULL is a constraint with a name, which a child may already have from its parent.
CREATE OR REPLACE FUNCTION gmonk.set_not_null(rel regclass, col name, constraint_name name, definition text) RETURNS void
LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    k pg_constraint := (SELECT x FROM pg_constraint x JOIN pg_attribute ON (attrelid, attnum) = (conrelid, conkey[1])
                        WHERE conrelid = rel AND contype = 'n' AND attname = col);
BEGIN
    IF constraint_name IS NULL THEN
        PERFORM gmonk.run_as_owner(rel, format('ALTER TABLE %s ALTER COLUMN %I SET NOT NULL', rel, col));
    ELSIF k.oid IS NULL THEN
        PERFORM gmonk.run_as_owner(rel, format('ALTER TABLE %s ADD CONSTRAINT %I %s', rel, constraint_name, definition));
    ELSIF k.coninhcount = 0 AND k.conname <> constraint_name THEN
        EXECUTE format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I', rel, k.conname, constraint_name);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION gmonk.raise_sequence(sequence regclass, value bigint, called boolean) RETURNS void
LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    EXECUTE format('SELECT setval($1, $2, $3) FROM %s, pg_sequence
                    WHERE seqrelid = $1 AND (sign(seqincrement) * $2::numeric,
                                             $3) > (sign(seqincrement) * last_value::numeric, is_called)',
                   sequence) USING sequence, value, called;
END $$;

CREATE OR REPLACE FUNCTION gmonk.set_logged(rel regclass, logged boolean) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.unpublish(r) FROM gmonk.relation r WHERE relid = rel AND NOT logged;
    EXECUTE format('ALTER TABLE %s SET %s', rel, CASE WHEN logged THEN 'LOGGED' ELSE 'UNLOGGED' END);
END $$;

-- gmonk.cover then notes it as the user's own, and goes back to FULL.
CREATE OR REPLACE FUNCTION gmonk.set_replica_identity(rel regclass, identity text) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    UPDATE gmonk.relation SET own_identity = NULL WHERE relid = rel;
    EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY %s', rel, identity);
END $$;

CREATE OR REPLACE FUNCTION gmonk.switch_key_checks(rel regclass, enabled boolean) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    trigger name;
BEGIN
    FOR trigger IN SELECT tgname FROM pg_trigger t WHERE tgrelid = rel AND gmonk.enforces_constraint(t) LOOP
        EXECUTE format('ALTER TABLE ONLY %s %s TRIGGER %I', rel, CASE WHEN enabled THEN 'ENABLE' ELSE 'DISABLE' END, trigger);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION gmonk.rename(a gmonk.address, name text) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    o record := gmonk.identify(a);
    parent oid := (o.parent).objid;
BEGIN
    IF o.name <> name THEN
        EXECUTE CASE o.kind
            WHEN 'column' THEN format('ALTER TABLE %s RENAME COLUMN %I TO %I', parent::regclass, o.name, name)
            WHEN 'constraint' THEN format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I', parent::regclass, o.name, name)
            WHEN 'domain constraint' THEN format('ALTER DOMAIN %s RENAME CONSTRAINT %I TO %I', parent::regtype, o.name, name)
            WHEN 'enum label' THEN format('ALTER TYPE %s RENAME VALUE %L TO %L', parent::regtype, o.name, name)
            ELSE format('ALTER %s %s RENAME TO %I', o.keyword, o.identity, name) END;
    END IF;
END $$;

-- An inherited column or constraint, and a partition's copy of a trigger, are renamed through their parent's.
CREATE OR REPLACE FUNCTION gmonk.follows_parent(a gmonk.address) RETURNS boolean LANGUAGE sql STABLE
RETURN CASE (a).classid
    WHEN 'pg_class'::regclass THEN EXISTS (SELECT FROM pg_attribute
                                           WHERE attrelid = (a).objid AND attnum = (a).objsubid AND attinhcount > 0)
    WHEN 'pg_constraint'::regclass
        THEN EXISTS (SELECT FROM pg_constraint WHERE oid = (a).objid AND coninhcount > 0 AND contype IN ('c', 'n'))
    WHEN 'pg_trigger'::regclass THEN EXISTS (SELECT FROM pg_trigger WHERE oid = (a).objid AND tgparentid <> 0)
    ELSE false END;

-- Give objects these names and schemas (see gmonk.names_around), and return those that they had. Saved SQL mentions
-- objects by name, so an undo runs it under the names of its time and then brings today's back.
-- With `make_room`, a table, column or schema that has since taken such a name steps aside.
CREATE OR REPLACE FUNCTION gmonk.set_names(wanted jsonb, make_room boolean) RETURNS jsonb LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    previous jsonb;
    o record;
    holder gmonk.address;
BEGIN
    SELECT coalesce(jsonb_object_agg(key, jsonb_build_array(i.name, home.id)), '{}') INTO previous
    FROM jsonb_each(wanted), gmonk.address_of(key) a, gmonk.identify(a) i,
         LATERAL (SELECT CASE WHEN value ->> 1 IS NOT NULL THEN gmonk.object_id(gmonk.at('pg_namespace', i.home)) END) home (id)
    WHERE i.kind IS NOT NULL AND (i.name <> value ->> 0 OR home.id <> value ->> 1) AND NOT gmonk.follows_parent(a);
    -- names may have been swapped
    PERFORM gmonk.rename(gmonk.address_of(id), 'gmonk_' || md5(id)) FROM jsonb_object_keys(previous) id;
    FOR o IN SELECT a AS address, wanted -> id ->> 0 AS name, (gmonk.address_of(wanted -> id ->> 1)).objid AS home
             FROM jsonb_object_keys(previous) id, gmonk.address_of(id) a, gmonk.identify(a) i ORDER BY i.kind = 'sequence' LOOP
        -- A partial undo may have put it into another schema of the same name.
        IF o.home <> (gmonk.identify(o.address)).home AND EXISTS (SELECT FROM pg_namespace WHERE oid = o.home) THEN
            EXECUTE (SELECT format('ALTER %s %s SET SCHEMA %s', keyword, identity, o.home::regnamespace)
                     FROM gmonk.identify(o.address));
        END IF;
        holder := (
            SELECT h FROM gmonk.identify(o.address) i, LATERAL (
                SELECT gmonk.at('pg_class', attrelid, attnum) FROM pg_attribute
                WHERE i.kind = 'column' AND attrelid = (o.address).objid AND attname = o.name
                UNION ALL SELECT gmonk.at('pg_class', oid) FROM pg_class
                WHERE i.kind <> 'column' AND (o.address).classid = tableoid AND relnamespace = i.home AND relname = o.name
                UNION ALL SELECT gmonk.at('pg_namespace', oid) FROM pg_namespace
                WHERE i.kind = 'schema' AND nspname = o.name) x (h));
        IF make_room AND holder IS NOT NULL THEN
            previous := previous || jsonb_build_object(gmonk.object_id(holder), jsonb_build_array(o.name, NULL));
            PERFORM gmonk.rename(holder, 'gmonk_' || md5(holder::text));
        END IF;
        PERFORM gmonk.rename(o.address, o.name);
    END LOOP;
    RETURN previous;
END $$;
