-- Row images: how the journal stores a row's values, and the functions that read them.
--
-- An image is a row's values in PostgreSQL's own text form, joined by \x01. A cell is a value, or:
--   \x02        NULL
--   \x03        absent: in an update's after image, the same as before; elsewhere, not recorded
--   \x04 digest a large value that the update left alone, kept once in gmonk.large_value
--   \x05 hex    a value that itself holds one of these bytes
--   \x06        an excluded column
-- gmonk/journal/images.py is the other half of this format.
--
-- The small functions have SQL-standard bodies, which bind their names now and can still be inlined.

CREATE OR REPLACE FUNCTION gmonk.cells(image text) RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN string_to_array(image || @SEPARATOR@, @SEPARATOR@, @NULL@);

CREATE OR REPLACE FUNCTION gmonk.coded_value(cell text) RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    IF ascii(cell) = 4 THEN
        RETURN (SELECT value FROM gmonk.large_value WHERE digest = substr(cell, 2));
    END IF;
    RETURN CASE WHEN ascii(cell) = 5 THEN convert_from(decode(substr(cell, 2), 'hex'), getdatabaseencoding()) END;
END $$;

CREATE OR REPLACE FUNCTION gmonk.value(cell text) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN cell ~>=~ @FIRST_PLAIN@ OR cell = '' THEN cell WHEN cell IS NOT NULL THEN gmonk.coded_value(cell) END;

CREATE OR REPLACE FUNCTION gmonk.cell(value text) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN value IS NULL THEN @NULL@
            WHEN value COLLATE "C" ~ @RESERVED@ THEN @HEX@ || encode(convert_to(value, getdatabaseencoding()), 'hex')
            ELSE value END;

-- A key is the image of the key columns (of all columns where there is no key), hashed when long.
CREATE OR REPLACE FUNCTION gmonk.short_key(image text) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN octet_length(image) <= @LONGEST_KEY@ THEN image
            ELSE @LARGE@ || left(encode(sha256(convert_to(image, getdatabaseencoding())), 'hex'), 24) END;

-- Plain values as column-to-text JSON, without those whose name is null. No column can have the empty name.
CREATE OR REPLACE FUNCTION gmonk.named_cells(names text[], cells text[]) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN jsonb_object(array_replace(names, NULL, ''), cells) - '';

-- An image as column-to-text JSON. Give an update's before image as `base`, and subscripts to keep only those.
CREATE OR REPLACE FUNCTION gmonk.image_json(names text[], image text, base text DEFAULT NULL, wanted integer[] DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
DECLARE
    cells text[];
BEGIN
    IF image IS NULL THEN
        RETURN NULL;
    END IF;
    -- Most images hold only plain values and NULLs, and need no query.
    IF wanted IS NULL AND strpos(image, @ABSENT@) + strpos(image, @LARGE@) + strpos(image, @HEX@) + strpos(image, @HIDDEN@) = 0 THEN
        cells := string_to_array(image, @SEPARATOR@, @NULL@);
        IF cardinality(cells) = cardinality(names) THEN
            RETURN gmonk.named_cells(names, cells);
        END IF;
    END IF;
    RETURN (
        SELECT coalesce(jsonb_object_agg(name, gmonk.value(cell)), '{}')
        FROM unnest(names, gmonk.cells(image), gmonk.cells(base)) WITH ORDINALITY AS u (name, own, inherited, n),
             LATERAL (SELECT CASE WHEN own = @ABSENT@ AND base IS NOT NULL THEN inherited ELSE own END) AS c (cell)
        WHERE name IS NOT NULL AND (cell IN (@ABSENT@, @HIDDEN@)) IS NOT TRUE AND (wanted IS NULL OR n = ANY (wanted)));
END $$;
