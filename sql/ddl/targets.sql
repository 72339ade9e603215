-- Which objects a statement names, from its words (see gmonk.words) and the caller's search path.

CREATE OR REPLACE FUNCTION gmonk.resolve(kind text, word text, path name[]) RETURNS SETOF gmonk.address LANGUAGE plpgsql STABLE
@PIN_PATH@ AS $$
DECLARE
    parts name[] := gmonk.name_parts(word);
    homes oid[] := '{}';
    home name;
    namespace oid;
BEGIN
    FOREACH home IN ARRAY coalesce(CASE WHEN parts[2] IS NULL THEN path ELSE parts[2:2] END, '{}') LOOP
        homes := homes || CASE home WHEN 'pg_temp' THEN pg_my_temp_schema() ELSE to_regnamespace(quote_ident(home))::oid END;
    END LOOP;
    IF kind IN ('table', 'view', 'materialized view', 'foreign table', 'index', 'sequence') THEN
        FOREACH namespace IN ARRAY homes LOOP
            RETURN QUERY SELECT tableoid, oid, 0 FROM pg_class WHERE relname = parts[1] AND relnamespace = namespace;
            EXIT WHEN FOUND;
        END LOOP;
    ELSIF kind IN ('type', 'domain') THEN
        RETURN QUERY SELECT tableoid, oid, 0 FROM pg_type WHERE typname = parts[1] AND typnamespace = ANY (homes)
        ORDER BY array_position(homes, typnamespace) LIMIT 1;
    ELSIF kind IN ('function', 'procedure', 'routine', 'aggregate') THEN  -- every overload
        RETURN QUERY SELECT tableoid, oid, 0 FROM pg_proc WHERE proname = parts[1] AND pronamespace = ANY (homes)
        AND pronamespace <> 'pg_catalog'::regnamespace;
    ELSIF kind = 'schema' THEN
        RETURN QUERY SELECT tableoid, oid, 0 FROM pg_namespace WHERE nspname = parts[1];
    ELSIF kind = 'column' THEN
        RETURN QUERY SELECT * FROM gmonk.resolve('table', regexp_replace(word, '\.[^.]*$', ''), path);
    ELSIF kind IS NOT NULL THEN
        RETURN QUERY EXECUTE (SELECT format('SELECT tableoid, oid, 0 FROM %s WHERE %s = $1 AND coalesce(%s, 0::oid) = ANY ($2 || 0::oid)',
                                            catalog, split_part(identity, ',', 1), split_part(identity, ',', 2))
                              FROM gmonk.object_kinds() WHERE keywords = kind) USING parts[1], homes;
    END IF;
END $$;

-- For an index, trigger, policy or rule that is being made, and for the last three always, this is their table.
-- For ATTACH and DETACH it is the partition.
CREATE OR REPLACE FUNCTION gmonk.targets(words text, path name[]) RETURNS gmonk.address[] LANGUAGE plpgsql STABLE
@PIN_PATH@ SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    kinds constant text := gmonk.any_kind('keywords');
    m text[];
BEGIN
    -- The patterns below give the same for the commonest statements, at several times the cost.
    m := string_to_array(words, ' ');
    IF m[2] = 'table' AND m[3] NOT IN ('if', '(') AND m[4] IS DISTINCT FROM '('
       AND (m[1] = 'drop' AND cardinality(m) = 3 OR m[1] = 'alter' AND words NOT LIKE '%tach partition %') THEN
        RETURN ARRAY(SELECT gmonk.resolve('table', CASE m[3] WHEN 'only' THEN m[4] ELSE m[3] END, path));
    ELSIF m[1] = 'comment' AND m[3] IN ('table', 'column') THEN
        RETURN ARRAY(SELECT gmonk.resolve(m[3], m[4], path));
    ELSIF m[1] = 'alter' AND m[2] IN ('sequence', 'view', 'function') AND m[3] <> 'if' THEN
        RETURN ARRAY(SELECT gmonk.resolve(m[2], m[3], path));
    END IF;
    m := coalesce(
        regexp_match(words, '^alter (table|index) .* (?:attach|detach) partition (\S+)'),
        regexp_match(words, '^comment on constraint \S+ on (domain) (\S+)'),
        ARRAY['table'] || regexp_match(words, '^create (?:unique )?index (?:\S+ ){0,5}?on (?:only )?(\S+) ')
            || regexp_match(words, '^(?:create|alter|drop|comment on) (?:or replace )?(?:constraint )?'
                                   '(?:trigger|policy|rule|constraint) (?:(?!on )\S+ )+on (?:\S+ to (?=\S+ (?:do|where) ))?(\S+)'));
    IF m[2] IS NULL THEN
        m := coalesce(
            regexp_match(words, format('^drop (%s) (?:concurrently )?(?:if exists )?(?!if exists |concurrently )(.*)', kinds)),
            regexp_match(words, format('^(?:alter|comment on|create or replace(?: temp| temporary| recursive)*) (%s) '
                                       '(?:if exists )?(?:only )?(?:\( )?(?!if exists |only )([^ (]+)', kinds)),
            regexp_match(words, '^(?:grant|revoke) .* on all \S+ in (schema) (.*) (?:to|from) '),
            regexp_match(words, format('^(?:grant|revoke) .* on (%s) (.*) (?:to|from) ', kinds)),
            ARRAY['table'] || regexp_match(words, '^(?:grant|revoke) .* on (.*) (?:to|from) '));
    END IF;
    RETURN ARRAY(SELECT a FROM unnest(string_to_array(m[2], ' , ')) item, gmonk.resolve(m[1], split_part(item, ' ', 1), path) a);
END $$;

-- Whether every value keeps its text form when a column goes from one type to the other, or else the statement fails.
CREATE OR REPLACE FUNCTION gmonk.keeps_values(old regtype, old_typmod integer, new regtype, new_typmod integer)
RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN coalesce(
    old = new AND (old_typmod = new_typmod OR new_typmod = -1 AND old IN ('numeric', 'timestamp', 'timestamptz', 'varchar[]'))
    OR old IN ('int2', 'int4', 'int8')
       AND (new IN ('int2', 'int4', 'int8') OR new = 'numeric'::regtype AND (new_typmod = -1 OR (new_typmod - 4) & 65535 = 0))
    OR old IN ('text', 'varchar') AND new IN ('text', 'varchar') AND (new_typmod = -1 OR old_typmod BETWEEN 0 AND new_typmod)
    OR old = 'numeric'::regtype AND new = old AND old_typmod >= 0 AND (old_typmod - 4) & 65535 = (new_typmod - 4) & 65535, false);

-- The same question before the statement runs, so that widening a large table copies nothing.
CREATE OR REPLACE FUNCTION gmonk.will_keep_values(old regtype, old_typmod integer, type_words text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (SELECT gmonk.keeps_values(old, old_typmod, new, CASE WHEN m[2] IS NULL THEN -1 WHEN new = 'varchar'::regtype
                                  THEN m[2]::integer + 4
                                                             ELSE (m[2]::integer << 16) + coalesce(m[3]::integer, 0) + 4 END)
        FROM regexp_match(type_words, '^([a-z0-9 ]*[a-z0-9])(?: \( ([0-9]{1,8})(?: ; ([0-9]{1,4}))? \))?$') m,
             LATERAL (SELECT CASE WHEN m[1] IN ('smallint', 'int2', 'integer', 'int', 'int4', 'bigint', 'int8')
                      THEN 'int8'::regtype
                                  WHEN m[1] IN ('varchar', 'character varying', 'text') THEN 'varchar'::regtype
                                  WHEN m[1] IN ('numeric', 'decimal') THEN 'numeric'::regtype END) t (new));

-- The words of each command of an ALTER TABLE.
CREATE OR REPLACE FUNCTION gmonk.alter_commands(words text) RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN string_to_array(regexp_replace(words, '^alter table (?:if exists )?(?:only )?(?:\( \S+ \)|\S+) (?:\* )?', ''), ' , ');

-- The columns that an ALTER TABLE drops or gives a type, in the table and in its descendants.
CREATE OR REPLACE FUNCTION gmonk.altered_columns(words text, rel oid)
RETURNS SETOF gmonk.altered_column LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN QUERY
    SELECT attrelid, a.attnum, d IS NOT NULL, c.computed,
           d IS NULL AND NOT c.computed AND coalesce(gmonk.will_keep_values(atttypid, atttypmod, c.type), false), atttypid,
               atttypmod
    FROM unnest(gmonk.alter_commands(words)) command,
         regexp_match(command, '^drop (?:column )?(?:if exists )?(?!constraint |column |if exists )(\S+)') d,
         regexp_match(split_part(command, ' using ', 1), '^alter (?:column )?(\S+) (?:set data )?type (.*)') t,
         LATERAL (SELECT regexp_replace(t[2], ' collate \S+$', ''), substring(command FROM ' using (.*)')) u (type, expression),
         LATERAL (SELECT u.type, u.expression IS NOT NULL AND NOT (
                      gmonk.name_parts(split_part(u.expression, ' ', 1)) = gmonk.name_parts(t[1])
                      AND regexp_replace(u.expression, '^\S+', '') IN ('', ' : : ' || u.type))) c (type, computed),
         pg_attribute a
    WHERE attrelid = ANY (CASE WHEN words ~ '^alter table (if exists )?only '
                          THEN ARRAY[rel] ELSE gmonk.descendants(ARRAY[rel]) END)
      AND attname = (gmonk.name_parts(coalesce(d[1], t[1])))[1] AND a.attnum > 0;
END $$;
