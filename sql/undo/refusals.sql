-- Writes that gmonk lacks the rights to make safely, or to check in a preview.

-- Row security that is forced on a table's owner can be lifted only under a lock that stops every reader and writer.
-- A preview takes no such lock. Unless the journal's owner bypasses row security, it goes by the journal alone.
CREATE OR REPLACE FUNCTION gmonk.is_hidden(relation integer) RETURNS boolean LANGUAGE sql STABLE SECURITY DEFINER @PIN_PATH@
RETURN gmonk.reversing() IS NULL AND (SELECT row_security_active(relid) FROM gmonk.relation WHERE id = $1) IS TRUE;

-- The constraints that a preview cannot check for that reason, with the kinds of write and the columns that they concern.
-- The kind 0 is a write of NULL. The journal shows who holds a key, if equal keys are spelt alike.
CREATE OR REPLACE FUNCTION gmonk.unchecked_constraints(rel oid)
RETURNS TABLE (kinds text, attnums smallint[], name text, hidden regclass) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT *, rel FROM (
        SELECT 'iu', conkey, quote_ident(conname) FROM pg_constraint WHERE conrelid = rel AND contype = 'c'
        UNION ALL
        SELECT 'iu', gmonk.index_attnums(indexrelid), indexrelid::regclass::text FROM pg_index
        WHERE indrelid = rel AND (indisunique OR indisexclusion OR indexprs IS NOT NULL OR indpred IS NOT NULL)
          AND (indexrelid IS DISTINCT FROM gmonk.key_index(rel) OR EXISTS (
              SELECT FROM pg_attribute LEFT JOIN pg_collation c ON c.oid = attcollation WHERE attrelid = rel AND attnum = ANY (indkey)
              AND (atttypid <> ALL ('{int2, int4, int8, uuid, text, varchar, date, timestamp, timestamptz}'::regtype[])
                   OR NOT collisdeterministic)))
        UNION ALL
        SELECT 'iu', ARRAY[attnum], format_type(atttypid, NULL) FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        WHERE attrelid = rel AND typtype = 'd'
        UNION ALL
        SELECT '0', ARRAY[attnum], format('NOT NULL on %I', attname) FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND attnotnull
    ) own WHERE row_security_active(rel)
    UNION ALL
    SELECT side.kinds, side.attnums, quote_ident(conname), CASE WHEN row_security_active(rel) THEN rel ELSE other END
    FROM gmonk.foreign_key, LATERAL (VALUES (conrelid, confrelid, conkey, 'iu'), (confrelid, conrelid, confkey, 'du')) side (own, other, attnums, kinds)
    WHERE own = rel AND (row_security_active(rel) OR row_security_active(other));
END;

-- The undos of these kinds that write one of these columns (subscripts from 0; any, if null) are blocked.
CREATE OR REPLACE FUNCTION gmonk.refused_writes(relation integer) RETURNS TABLE (kinds text, subscripts integer[], why text)
LANGUAGE plpgsql SECURITY DEFINER @PIN_PATH@ SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    rel regclass := (SELECT relid FROM gmonk.relation x WHERE id = refused_writes.relation);
BEGIN
    IF current_setting('server_version_num')::integer < 150000 THEN
        RETURN QUERY SELECT f.kinds, NULL::integer[], gmonk.why_it_would_fire(name, rel)
                     FROM gmonk.would_fire(rel, gmonk.may_use_replica_mode()) f WHERE stuck;
    END IF;
    -- A foreign key is checked by locking the parent's row, and by looking for children.
    RETURN QUERY
    SELECT side.kinds, ARRAY(SELECT n - 1 FROM gmonk.columns(relation) WHERE n IS NOT NULL AND attnum = ANY (gmonk.source_attnums(rel, attnums))),
           format('gmonk''s owner lacks the rights on %1$s to check the foreign key %2$I. Its owner can give them: GRANT %3$s ON %1$s TO %4$I',
                  other::regclass, conname, rights, current_user)
    FROM gmonk.foreign_key k, LATERAL (VALUES (conrelid, confrelid, conkey, 'iu', 'SELECT, UPDATE'),
                                              (confrelid, conrelid, confkey, 'du', 'SELECT')) side (own, other, attnums, kinds, rights)
    WHERE own = rel::oid AND NOT EXISTS (SELECT FROM pg_constraint top WHERE top.oid = k.conparentid AND rel::oid IN (top.conrelid, top.confrelid))
      AND EXISTS (SELECT FROM string_to_table(rights, ', ') one WHERE NOT has_any_column_privilege(other, one));
    IF gmonk.reversing() IS NULL AND NOT (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = current_user) THEN
        RETURN QUERY
        SELECT k.kinds, ARRAY(SELECT n - 1 FROM gmonk.columns(relation) WHERE n IS NOT NULL AND attnum = ANY (
                   CASE k.kinds WHEN '0' THEN attnums ELSE gmonk.source_attnums(rel, attnums) END)), format(
            'a preview cannot tell whether the undo would break %s of %s, since row security hides the rows of %s from it. '
            'reverse-run checks that under its locks; a preview can after: ALTER ROLE %I BYPASSRLS', name, rel, hidden, current_user)
        FROM gmonk.unchecked_constraints(rel) k;
    END IF;
END $$;
