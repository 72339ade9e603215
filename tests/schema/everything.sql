-- A schema with every kind of object that an undo brings back. The role shopkeeper may not create anything in it.
CREATE SCHEMA shop;
COMMENT ON SCHEMA shop IS 'it''s a shop';
GRANT USAGE ON SCHEMA shop TO shopkeeper;
CREATE TYPE shop.tier AS ENUM ('basic', 'gold');
CREATE TYPE shop.place AS (street text, tier shop.tier);
CREATE TYPE shop.span AS RANGE (subtype = float8);
CREATE COLLATION shop.plain (locale = 'C');
CREATE FUNCTION shop.is_even(n int) RETURNS boolean LANGUAGE sql IMMUTABLE RETURN n % 2 = 0;
CREATE DOMAIN shop.even AS int NOT NULL DEFAULT 0 CHECK (shop.is_even(VALUE));
CREATE SEQUENCE shop.ticket START 100 INCREMENT 5;
CREATE TABLE shop.customer (
    id int GENERATED ALWAYS AS IDENTITY (START 10) PRIMARY KEY,
    email varchar(40) COLLATE shop.plain NOT NULL UNIQUE,
    shout text GENERATED ALWAYS AS (upper(email)) STORED,
    tier shop.tier DEFAULT 'basic',
    spent numeric(10, 2) NOT NULL DEFAULT 0 CHECK (spent >= 0),
    pairs shop.even,
    home shop.place,
    favourite int,
    "Odd, ""name""" char(3)
) WITH (fillfactor = 80);
CREATE TABLE shop.orders (
    id serial PRIMARY KEY,
    customer int REFERENCES shop.customer ON DELETE CASCADE,
    ticket bigint DEFAULT nextval('shop.ticket'),
    status varchar(10) CHECK (status IN ('new', 'paid')),
    during shop.span,
    note text,
    CONSTRAINT one_ticket UNIQUE (ticket) DEFERRABLE,
    EXCLUDE USING gist (during WITH &&)
);
ALTER TABLE shop.customer ADD FOREIGN KEY (favourite) REFERENCES shop.orders DEFERRABLE INITIALLY DEFERRED;
CREATE INDEX open_orders ON shop.orders (customer, lower(note)) WHERE status = 'new';
CREATE TABLE shop.visit (at date NOT NULL, id int, customer int REFERENCES shop.customer, n int CHECK (n > 0), PRIMARY KEY (at, id))
    PARTITION BY RANGE (at);
CREATE TABLE shop.visit_2020 PARTITION OF shop.visit FOR VALUES FROM ('2020-01-01') TO ('2021-01-01') PARTITION BY HASH (id);
CREATE TABLE shop.visit_2020_all PARTITION OF shop.visit_2020 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE TABLE shop.visit_other PARTITION OF shop.visit DEFAULT;
CREATE INDEX visit_by_n ON shop.visit (n);
CREATE TABLE shop.review (at date, visit int, FOREIGN KEY (at, visit) REFERENCES shop.visit);
CREATE TABLE shop.animal (name text NOT NULL CHECK (name <> ''), legs int DEFAULT 4);
CREATE TABLE shop.bird (wings int) INHERITS (shop.animal);
CREATE UNLOGGED TABLE shop.scratch (n int);
CREATE TABLE shop.oddity (f float8, t timestamptz, i interval, b bytea, j json, x xml, a text[], m money, v bit(3), c "char", p point, y bool);
CREATE TABLE shop.log (what text);
CREATE FUNCTION shop.note() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN INSERT INTO shop.log VALUES (TG_OP); RETURN NULL; END; $$;
REVOKE EXECUTE ON FUNCTION shop.note FROM PUBLIC;
CREATE TRIGGER noted AFTER INSERT OR UPDATE ON shop.orders FOR EACH ROW WHEN (NEW.id > 0) EXECUTE FUNCTION shop.note();
ALTER TABLE shop.orders ENABLE ALWAYS TRIGGER noted;
CREATE TRIGGER visited AFTER INSERT ON shop.visit FOR EACH ROW EXECUTE FUNCTION shop.note();
CREATE RULE kept AS ON DELETE TO shop.log DO INSTEAD NOTHING;
CREATE FUNCTION shop.best() RETURNS SETOF shop.customer LANGUAGE sql BEGIN ATOMIC SELECT * FROM shop.customer LIMIT 1; END;
CREATE PROCEDURE shop.idle(n int DEFAULT 1) LANGUAGE sql AS 'SELECT 1';
CREATE AGGREGATE shop.glue(text) (sfunc = textcat, stype = text, initcond = '');
CREATE VIEW shop.gold WITH (security_barrier) AS SELECT id, email FROM shop.customer WHERE tier = 'gold' WITH CHECK OPTION;
CREATE VIEW shop.totals AS SELECT c.id, c.email, count(*) FROM shop.customer c JOIN shop.orders o ON o.customer = c.id GROUP BY c.id;
CREATE VIEW public.outside AS SELECT shop.glue(email) FROM shop.gold;
CREATE TABLE public.outsider (id int PRIMARY KEY, customer int REFERENCES shop.customer, tier shop.tier);
CREATE STATISTICS shop.related ON customer, status FROM shop.orders;
ALTER TABLE shop.orders ALTER note SET STORAGE EXTERNAL, ALTER note SET STATISTICS 50, CLUSTER ON orders_pkey;
INSERT INTO shop.customer (email, tier, spent, pairs, home, "Odd, ""name""")
VALUES ('a', 'gold', 10.55, 2, ('x, y', 'gold'), 'a'), ('b', 'basic', 0, 4, (NULL, NULL), NULL);
INSERT INTO shop.orders (customer, status, during, note) VALUES (10, 'new', '[1,2)', repeat('long', 5000)), (11, 'paid', NULL, '');
UPDATE shop.customer SET favourite = 1 WHERE id = 10;
SET CONSTRAINTS ALL IMMEDIATE;
INSERT INTO shop.visit VALUES ('2020-05-05', 1, 10, 1), ('2022-01-01', 2, 11, 2);
INSERT INTO shop.review VALUES ('2020-05-05', 1), ('2020-05-05', 1);
INSERT INTO shop.animal VALUES ('cat');
INSERT INTO shop.bird VALUES ('hen', 2, 2);
INSERT INTO shop.scratch VALUES (1);
INSERT INTO shop.oddity VALUES (0.1::float8 + 0.2::float8, '2020-02-03 04:05:06.789+02', '-1 day +2 hours', '\x00ff', '{"a":  1, "a": 2}', 'a<b/>',
                                '[0:2]={NULL,"NULL",""}', 1.5, '101', 'x', '(1,2)', true);
INSERT INTO shop.oddity DEFAULT VALUES;
INSERT INTO public.outsider VALUES (1, 10, 'gold');
ALTER TABLE shop.oddity ADD CHECK (f < 0) NOT VALID;
CREATE MATERIALIZED VIEW shop.summary AS SELECT tier, count(*) FROM shop.customer GROUP BY tier;
CREATE UNIQUE INDEX ON shop.summary (tier);
ALTER TABLE shop.orders OWNER TO shopkeeper;
ALTER VIEW shop.gold OWNER TO shopkeeper;
ALTER TABLE shop.orders ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON shop.orders AS RESTRICTIVE FOR UPDATE TO shopkeeper USING (customer IN (SELECT id FROM shop.customer)) WITH CHECK (true);
GRANT SELECT, UPDATE (email) ON shop.customer TO shopkeeper WITH GRANT OPTION;
GRANT USAGE ON SEQUENCE shop.ticket TO PUBLIC;
ALTER DEFAULT PRIVILEGES IN SCHEMA shop GRANT SELECT ON TABLES TO shopkeeper;
COMMENT ON TABLE shop.customer IS 'who buys';
COMMENT ON COLUMN shop.customer.email IS E'back\\slash';
COMMENT ON COLUMN shop.gold.email IS 'of a view';
COMMENT ON CONSTRAINT one_ticket ON shop.orders IS 'one';
COMMENT ON CONSTRAINT even_check ON DOMAIN shop.even IS 'even';
COMMENT ON INDEX shop.open_orders IS 'open';
COMMENT ON TRIGGER noted ON shop.orders IS 'noted';
COMMENT ON POLICY own ON shop.orders IS 'own';
COMMENT ON FUNCTION shop.is_even IS 'even';
COMMENT ON TYPE shop.tier IS 'tier';
