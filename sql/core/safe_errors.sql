-- Wording the server's errors so that they reveal no excluded value.
--
-- The server's errors quote values, and a reason goes into the audit log. An excluded value must reach neither.

-- Whether the settings exclude values of this table or of its partitions; of any table, if this one is not gmonk's.
CREATE OR REPLACE FUNCTION gmonk.errors_may_leak(rel regclass) RETURNS boolean LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN EXISTS (SELECT FROM gmonk.relation r WHERE gmonk.hides_values(r)
                   AND (NOT gmonk.is_user_table(rel) OR relid = ANY (gmonk.descendants(ARRAY[rel::oid]))));
END $$;

-- An error of saved SQL, in words that are safe to show. `rel` is the table that the error names. The server's messages
-- about constraints and definitions hold only names; any other, and any that a user's function raised, may hold a value.
CREATE OR REPLACE FUNCTION gmonk.error_in_words(state text, message text, detail text, context text, rel regclass) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN NOT gmonk.errors_may_leak(rel) THEN concat(message, ' (' || nullif(detail, '') || ')')
            WHEN state ~ '^(23|42|2B|3F|0A|53|55)' AND split_part(context, E'\n', 1) !~ 'RAISE$' THEN message
            ELSE format('the server raised error %s, whose message is withheld because it may quote an excluded value', state) END;
