-- About how many bytes of memory a change takes in a command, with what is worked out from it. Commands read only so
-- much at a time. `width` is the number of the table's columns.
CREATE OR REPLACE FUNCTION gmonk.large_values_size(image text) RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT coalesce(sum(octet_length(value)), 0) FROM gmonk.large_value WHERE digest = ANY (ARRAY(
            SELECT substr(cell, 2) FROM string_to_table(image, @SEPARATOR@) cell WHERE starts_with(cell, @LARGE@))));

CREATE OR REPLACE FUNCTION gmonk.weight(before text, after text, width integer) RETURNS bigint LANGUAGE sql STABLE
RETURN 1500 + 100 * width + 5 * (coalesce(octet_length(before), 0)::bigint + coalesce(octet_length(after), 0)
                                 + CASE WHEN strpos(before, @LARGE@) > 0 THEN gmonk.large_values_size(before) ELSE 0 END);
