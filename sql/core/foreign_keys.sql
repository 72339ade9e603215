-- Foreign keys as the rest of gmonk reads them, and the SQL that compares their two ends.

-- A partition has a copy of its parent's key, with `conparentid` set. `cascades` says that a write to the parent table
-- can write to this one, and `updates_children` that it can update this one's rows.
CREATE OR REPLACE VIEW gmonk.foreign_key AS
SELECT oid, conname::text, conrelid, conkey, confrelid, confkey, conparentid, convalidated,
       confdeltype NOT IN ('a', 'r') OR confupdtype NOT IN ('a', 'r') AS cascades,
       confdeltype IN ('n', 'd') OR confupdtype NOT IN ('a', 'r') AS updates_children, xmin AS row_xmin
FROM pg_constraint WHERE contype = 'f';

-- SQL for a foreign key's columns. For orders (customer) that references customers (id):
--   child         customer                          parent       id
--   to_parent     t.id::integer = f.customer::integer, with the parent as t and the child as f
--   to_child      the same, with the child as t     same_parent  t.id = f.id
--   needs_parent  num_nulls(customer) < 1
-- Values are cast to their base types, since anyone could define an operator for a domain.
CREATE OR REPLACE FUNCTION gmonk.key_columns(k pg_constraint, OUT child text, OUT parent text, OUT to_parent text,
                                             OUT to_child text, OUT same_parent text, OUT needs_parent text) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT string_agg(quote_ident(c.attname), ', '), string_agg(quote_ident(p.attname), ', '),
           string_agg(format(equal, 't', 'f'), ' AND '), string_agg(format(equal, 'f', 't'), ' AND '),
           string_agg(format('t.%1$I %2$s f.%1$I', p.attname, gmonk.operator(same)), ' AND '),
           format('num_nulls(%s) < %s', string_agg(quote_ident(c.attname), ', '), CASE k.confmatchtype WHEN 'f' THEN count(*) ELSE 1 END)
    FROM unnest(k.conkey, k.confkey, k.conpfeqop, k.conppeqop) u (child, parent, op, same)
    JOIN pg_attribute c ON (c.attrelid, c.attnum) = (k.conrelid, child)
    JOIN pg_attribute p ON (p.attrelid, p.attnum) = (k.confrelid, parent),
    concat('%s.', replace(format('%I::%s %s ', p.attname, gmonk.base_type_name(p.atttypid), gmonk.operator(op)), '%', '%%'),
           '%s.', replace(format('%I::%s%s', c.attname, gmonk.base_type_name(c.atttypid),
                                 CASE WHEN p.attcollation <> c.attcollation THEN ' COLLATE ' || p.attcollation::regcollation END), '%', '%%')) equal;
END;

CREATE OR REPLACE FUNCTION gmonk.has_foreign_keys(rel oid) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM gmonk.foreign_key WHERE rel IN (conrelid, confrelid));

-- The tables that a write to these could cascade into.
CREATE OR REPLACE FUNCTION gmonk.cascades_into(tables oid[]) RETURNS oid[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT DISTINCT coalesce(relid::oid, conrelid) FROM gmonk.foreign_key LEFT JOIN pg_partition_tree(conrelid) ON true
             WHERE confrelid = ANY (tables) AND cascades);
