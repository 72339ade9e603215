-- What a restored definition must mean, and what a restored row holds in a column added since.

ALTER TYPE gmonk.part ADD ATTRIBUTE meaning jsonb;  -- see gmonk.meaning; null if it was not recorded

-- What the rows that a table already had were given when a column was added. With neither a value nor `per_row`,
-- that is not known.
CREATE TABLE gmonk.added_column (
    relation integer,
    column_id integer,
    cell text,                             -- the one value of all rows, as in an image
    per_row text,                          -- or else the volatile default that gave each its own,
    portable boolean,                      -- and whether that mentions only built-in objects
    type oid,
    PRIMARY KEY (relation, column_id)
);

-- The text of these constructs does not say which operator they use, and format 4 kept nothing but the text.
UPDATE gmonk.schema_change c
SET blocked = 'an earlier release of gmonk recorded it without the operators that its definitions use'
WHERE blocked IS NULL AND EXISTS (
    SELECT FROM gmonk.schema_part p JOIN gmonk.schema_part whole ON (whole.change, whole.id, whole.facet) = (p.change, p.id, ''),
         unnest((whole.before).needs) need
    WHERE p.change = c.id AND (need::gmonk.address).classid = 'pg_operator'::regclass
      AND (p.before).make ~ 'DISTINCT FROM|NULLIF\(|CASE [^\n]|JOIN .* USING \(|ROW\(');
