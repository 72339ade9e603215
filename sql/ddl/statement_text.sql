-- Finding the text of the DDL statement that is about to run. An event trigger is told only its command tag.
-- A wrong guess is safe: the hooks learn afterwards what was really touched, and refuse what was not saved.

-- The first statement of `source`, without comments and dollar-quoted bodies, and how many characters it takes up
-- with its semicolon. The length is null if no semicolon ends it.
CREATE OR REPLACE FUNCTION gmonk.first_statement(source text, OUT code text, OUT taken integer) LANGUAGE plpgsql IMMUTABLE
@PIN_PATH@ SET standard_conforming_strings = on AS $body$
DECLARE
    rest text := source COLLATE "C";
    piece text;
    depth integer;
BEGIN
    code := '';
    LOOP
        piece := substring(rest COLLATE "C" FROM
            '^(?:[^;''"$/-]|[[:alnum:]_]\$+|\m[eE]''(?:[^''\\]|\\.|'''')*''|(?<!\m[eE])''[^'']*''|"[^"]*"|-(?!-)|/(?!\*)|\$[0-9])*');
        code := code || piece;
        rest := substr(rest, length(piece) + 1);
        IF left(rest, 1) = ';' THEN
            taken := length(source) - length(rest) + 1;
            RETURN;
        ELSIF left(rest, 2) = '--' THEN
            rest := substr(rest, nullif(strpos(rest, E'\n'), 0));
            code := code || ' ';
        ELSIF left(rest, 2) = '/*' THEN
            depth := 0;
            LOOP
                piece := substring(rest FROM '/\*|\*/');
                depth := depth + CASE piece WHEN '/*' THEN 1 ELSE -1 END;
                rest := substr(rest, strpos(rest, piece) + 2);
                EXIT WHEN depth = 0 OR rest IS NULL;
            END LOOP;
            code := code || ' ';
        ELSE
            piece := substring(rest FROM '^\$[^$\s]*\$');
            rest := substr(rest, length(piece) + 1);
            rest := substr(rest, nullif(strpos(rest, piece), 0) + length(piece));
            code := code || CASE WHEN rest IS NULL THEN '' ELSE ' '''' ' END;
        END IF;
        EXIT WHEN rest IS NULL;
    END LOOP;
END $body$;

-- A statement as lower-case words with one space between them, which plain patterns can then take apart.
-- A string is a lone quote, a quoted name is " and its hex, and commas inside parentheses are semicolons.
CREATE OR REPLACE FUNCTION gmonk.words(code text) RETURNS text LANGUAGE plpgsql STABLE STRICT
@PIN_PATH@ SET standard_conforming_strings = on SET plan_cache_mode = force_generic_plan AS $body$
BEGIN
    IF code COLLATE "C" ~ '^[\w\s]+$' THEN  -- as most that drop something are
        RETURN nullif(btrim(regexp_replace(lower(code COLLATE "C"), '\s+', ' ', 'g')), '');
    END IF;
    RETURN replace((
        SELECT string_agg(CASE
            WHEN token ~ '^[eE]?''' THEN ''''
            WHEN token LIKE '"%' THEN '"'
                || encode(convert_to(replace(substr(token, 2, length(token) - 2), '""', '"'), getdatabaseencoding()), 'hex')
            WHEN token = ',' AND depth > 0 THEN ';'
            ELSE lower(token) END, ' ' ORDER BY n)
        FROM (SELECT m[1] AS token, n,
                     sum(CASE WHEN m[1] IN ('(', '[') THEN 1 WHEN m[1] IN (')', ']')
                         THEN -1 ELSE 0 END) OVER (ORDER BY n) AS depth
              FROM regexp_matches(code COLLATE "C",
                  '"(?:[^"]|"")*"|[eE]''(?:[^''\\]|\\.|'''')*''|''(?:[^'']|'''')*''|(?:[\w$]|[^\x01-\x7f])+|\S', 'g')
                  WITH ORDINALITY t (m, n)) tokens), ' . ', '.');
END $body$;

CREATE OR REPLACE FUNCTION gmonk.name_parts(word text) RETURNS name[] LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    IF strpos(word, '.') = 0 AND word NOT LIKE '"%' AND word <> '' THEN
        RETURN ARRAY[word::name];
    END IF;
    RETURN ARRAY(SELECT CASE WHEN part LIKE '"%' THEN convert_from(decode(substr(part, 2), 'hex'), getdatabaseencoding()) ELSE part END::name
                 FROM unnest(string_to_array(word, '.')) WITH ORDINALITY u (part, n) ORDER BY n DESC);  -- the object's own first
END $$;

-- The string that holds the running statement, given the hook's call stack. Null if it cannot be had.
CREATE OR REPLACE FUNCTION gmonk.statement_source(stack text) RETURNS text LANGUAGE plpgsql STABLE
@PIN_PATH@ SET standard_conforming_strings = on AS $$
DECLARE
    caller text;
    function text;
    quotes text := '"';
BEGIN
    IF strpos(stack, E'\n') = 0 THEN
        RETURN current_query();
    END IF;
    caller := substr(stack, strpos(stack, E'\n') + 1);
    IF caller ^@ 'SQL function "' THEN
        function := substring(caller FROM '^SQL function "([^\n]*)" statement');
        RETURN (SELECT min(prosrc) FROM pg_proc WHERE proname = function HAVING count(*) = 1);
    END IF;
    IF getdatabaseencoding() IN ('UTF8', 'LATIN1', 'LATIN9') THEN  -- lc_messages may put guillemets around the statement
        quotes := quotes || chr(171) || chr(187);
    END IF;
    RETURN substring(caller FROM format('^[^\n%1$s]*?[%1$s](.*?)[%1$s][^\n%1$s]*\n[^\n"]*PL/pgSQL', quotes));
END $$;

CREATE OR REPLACE FUNCTION gmonk.lasting_bookmark(key text) RETURNS integer LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    RETURN CASE WHEN currval('gmonk.bookmark') >> 32 = abs(hashtext(key)::bigint) % 2147483647
                THEN currval('gmonk.bookmark') & 2147483647 END;
EXCEPTION WHEN object_not_in_prerequisite_state THEN
    RETURN NULL;
END $$;

-- Whether an untagged CREATE in the running string has to be read. It may be a CREATE OR REPLACE. Or the string may tag
-- itself further on, and gmonk.running_statement must then see all of its DDL, or it would take an earlier statement for
-- the run's. The setting saves searching a long query for each of its statements.
CREATE OR REPLACE FUNCTION gmonk.must_read_create(stack text) RETURNS boolean LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    signs constant text[] := '{%gmonk%,%replace%}';
    noted text := current_setting('gmonk.searched_query', true);
BEGIN
    IF strpos(stack, E'\n') > 0 THEN
        RETURN (lower(gmonk.statement_source(stack) COLLATE "C") LIKE ANY (signs)) IS NOT FALSE;
    ELSIF (noted ^@ gmonk.query_start()) IS NOT TRUE THEN
        noted := set_config('gmonk.searched_query', concat(gmonk.query_start(), lower(current_query() COLLATE "C") LIKE ANY (signs)), false);
    END IF;
    RETURN noted <> gmonk.query_start() || 'f';
END $$;

-- What the words of a statement with this tag match.
CREATE OR REPLACE FUNCTION gmonk.tag_pattern(tag text) RETURNS text LANGUAGE sql STABLE
RETURN CASE
    WHEN tag IN ('GRANT', 'REVOKE', 'COMMENT') THEN '^' || lower(tag) || '( .*)? on (?!database |tablespace |parameter |role )'
    WHEN tag = 'SELECT INTO' THEN '^(select|with) .*\minto '
    ELSE format('^%s( or| replace| unique| temp| temporary| unlogged| global| local|'
                ' constraint| recursive| default| trusted| procedural)* %s\M',
                lower(split_part(tag, ' ', 1)), lower(split_part(tag, ' ', 2))) END;

-- The words of a statement, given its code. What a CREATE names stands near its start.
CREATE OR REPLACE FUNCTION gmonk.leading_words(tag text, code text) RETURNS text LANGUAGE sql STABLE
RETURN gmonk.words(CASE WHEN tag ^@ 'CREATE ' THEN left(code, 1000) ELSE code END);

-- The statement that is running, which has this tag.
CREATE OR REPLACE FUNCTION gmonk.running_statement(tag text, stack text, OUT statement text, OUT words text)
LANGUAGE plpgsql @PIN_PATH@ SET standard_conforming_strings = on AS $$
DECLARE
    source text := gmonk.statement_source(stack);
BEGIN
    IF octet_length(source) < 4000 AND rtrim(source, E'; \t\r\n') !~ '[;$]|--|/\*' THEN  -- one statement, and all of it code
        statement := btrim(source, E'; \t\r\n');
        words := gmonk.leading_words(tag, statement);
        IF words ~ gmonk.tag_pattern(tag) THEN
            RETURN;
        END IF;
    END IF;
    SELECT * INTO statement, words FROM gmonk.next_statement(tag, source, nested => strpos(stack, E'\n') > 0);
END $$;

-- The next statement with this tag. A string can hold many, so a setting remembers how far its DDL has got.
CREATE OR REPLACE FUNCTION gmonk.next_statement(tag text, source text, nested boolean, OUT statement text, OUT words text)
LANGUAGE plpgsql @PIN_PATH@ SET standard_conforming_strings = on AS $$
DECLARE
    bookmark text := CASE WHEN nested THEN 'gmonk.nested_ddl_at' ELSE 'gmonk.ddl_at' END;
    key text := concat(gmonk.query_start(), '/', octet_length(source), '/', CASE WHEN nested THEN hashtext(source) END);
    noted text[] := string_to_array(current_setting(bookmark, true), ' ');
    rolls_back boolean := CASE WHEN noted[1] = key THEN noted[2] = 'true'
                               ELSE NOT nested AND source ~* ';.*\m(rollback|abort)\M' END;
    start integer := 1;
    at integer;
    size integer := 4000;
    ahead text := '';
    exhausted boolean := false;
    next record;
BEGIN
    IF noted[1] = key THEN
        start := substring(noted[3] FROM '^[0-9]{1,9}$');
    END IF;
    start := greatest(start, CASE WHEN rolls_back THEN gmonk.lasting_bookmark(key) END);
    at := start;
    WHILE source IS NOT NULL AND at IS NOT NULL LOOP
        next := gmonk.first_statement(ahead);
        IF next.taken IS NULL AND NOT exhausted THEN  -- reading the whole rest for each statement would be quadratic
            size := greatest(4000, 4 * length(ahead));
            ahead := substr(source, at, size);
            exhausted := length(ahead) < size;
            CONTINUE;
        END IF;
        IF next.code ~* ('^\s*' || CASE tag WHEN 'SELECT INTO' THEN '(select|with)' ELSE split_part(tag, ' ', 1) END) THEN
            words := gmonk.leading_words(tag, next.code);
            IF words ~ gmonk.tag_pattern(tag) THEN
                statement := btrim(left(ahead, coalesce(next.taken - 1, length(ahead))), E' \t\r\n');
                at := at + coalesce(next.taken, length(ahead));
                PERFORM set_config(bookmark, concat_ws(' ', key, rolls_back::text, at), false);
                IF rolls_back THEN
                    PERFORM setval('gmonk.bookmark', (abs(hashtext(key)::bigint) % 2147483647 << 32) + at);
                END IF;
                RETURN;
            END IF;
        END IF;
        IF next.taken IS NOT NULL THEN
            at := at + next.taken;
            ahead := substr(ahead, next.taken + 1);
        ELSE
            EXIT WHEN start = 1;
            SELECT 1, 1, '', false INTO start, at, ahead, exhausted;  -- a loop is running the same string again
        END IF;
    END LOOP;
    words := NULL;
END $$;

-- What a blocked action shows. The daemon keeps the whole statement.
CREATE OR REPLACE FUNCTION gmonk.shown_statement(statement text) RETURNS text LANGUAGE plpgsql STABLE
@PIN_PATH@ SET standard_conforming_strings = on AS $body$
BEGIN
    RETURN left(regexp_replace(CASE WHEN gmonk.has_exclusions() THEN regexp_replace(statement, '([''$]|\m[0-9]|--|/\*).*', '...')
                                    WHEN statement ~* 'password|secret|token|connection|options|://'
                                    THEN regexp_replace(statement, '[''$].*', '...') ELSE statement END, '\s+', ' ', 'g'), 300);
END $body$;
