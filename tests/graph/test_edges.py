"""Each story lists every edge that follows from its first action, so one too many fails it, as one too few does."""

import pytest

from gmonk.graph import paging, untagged
from tests.graph.stories import edges, graph, play

SETUP = """
create table t(id int primary key, n int, m int, note text, doc jsonb, tags text[], updated_at timestamptz,
               twice int generated always as (n * 2) stored);
create table price(id int primary key, n int, name text);
create table quote(id int primary key, n int);
create table pair(a int, b uuid, c numeric, n int, primary key (a, b, c));
create table parent(id int primary key, code text unique, note text);
create table child(id int primary key, parent int references parent, note text);
create table person(id int primary key, email text, gone bool default false, nick text unique);
create unique index on person (lower(email)) where not gone;
create table spare(id int primary key, a int, b int); insert into spare values (1, 0, 0);
create table bag(n int, note text);
create table part(id int primary key, n int) partition by range (id);
create table part1 partition of part for values from (0) to (10);
create table part2 partition of part for values from (10) to (20);
create table leaf(id int primary key, part int references part);
create table sale(id int primary key, item int);
create view cost as select p.id as item, p.n as amount, p.name from price p;
create view dear as select item, amount from cost;
create view total as select sum(n) as n from price;
create function price_of(item int) returns int language plpgsql
    as 'begin return (select n from price where id = item); end';
create function quote_sale() returns trigger language plpgsql as $$
    begin insert into quote select new.id, n from price where id = 1; return null; end $$;
create trigger quoting after insert on sale for each row execute function quote_sale();
create schema elsewhere; create table elsewhere.price(id int primary key, n int);
"""
RESET = """
delete from t; delete from price; delete from quote; delete from pair; delete from child; delete from parent;
delete from person; delete from bag; delete from leaf; delete from part; delete from sale; delete from elsewhere.price;
insert into t select g, 100, 1, 'a', '{"a": {"x": 1}, "b": 1}', '{}' from generate_series(1, 3) g;
insert into price values (1, 10, 'one'), (2, 20, 'two'); insert into elsewhere.price values (1, 10);
insert into quote values (1, 0), (2, 0);
insert into pair values (1, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 1.50, 0),
                        (1, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 2, 0);
insert into parent values (1, 'p', ''), (2, 'q', ''); insert into child values (1, 1, '');
insert into person values (1, 'Ann@x', false, 'ann'), (2, 'bob@x', false, null);
insert into bag values (1, 'a'), (2, 'b'); insert into part values (1, 0), (11, 0);
"""


def t(change, where="id = 1"):
    return f"update t set {change} where {where}"


LOOSE_UUID = "A0EEBC999C0B4EF8BB6D6BB9BD380A11"
REPRICE = "update price set n = 999 where id = 1"

CELLS = {
    "writes that commute": (
        [
            t("n = n + 5, tags = tags || '{a}'"),
            t("n = n - 1"),
            t("tags = tags || '{b}'"),
            t("m = 0"),
            t("n = 0", "id = 2"),
        ],
        [],
    ),
    "stretches of ops": (
        [t("n = n + 5"), t("n = n * 2"), t("n = n * 3"), t("n = n + 1"), t("n = 0"), t("n = n + 1")],
        ["1>2 write", "1>3 write", "2>4 write", "3>4 write", "4>5 write", "5>6 write"],
    ),
    "an assignment of the same value": ([t("n = 7"), t("n = 7")], ["1>2 write"]),
    "bookkeeping": (
        ["insert into t (id, updated_at) values (4, now())", t("updated_at = now()", "id = 4")],
        [],
    ),
    "a column beside bookkeeping": ([t("n = 1, updated_at = now()"), t("m = 2, updated_at = now()")], []),
    "jsonb keys": (
        [
            t("doc = jsonb_set(doc, '{a,x}', '2')"),
            t("""doc = doc || '{"b": 2}'"""),
            t("doc = jsonb_set(doc, '{a,y}', '2')"),
            t("doc = doc - 'a'"),
        ],
        ["1>4 write"],
    ),
    "a guard that needed it": ([t("n = n + 50"), t("n = n - 120", "id = 1 and n >= 120")], ["1>2 read", "1>2 write"]),
    "guards that use up what was there anyway": (
        [t("n = n + 100"), t("n = n - 80", "id = 1 and n >= 80"), t("n = n - 80", "id = 1 and n >= 80")],
        ["1>3 read", "1>3 write"],
    ),
    "a guard after someone else's withdrawal": (
        [t("n = n + 100"), "!" + t("n = n - 50"), t("n = n - 80", "id = 1 and n >= 80")],
        ["1>2 read", "1>2 write"],
    ),
    "another column of the row": ([t("n = 5"), t("m = m + n"), t("m = n", "id = 2")], ["1>2 read"]),
    "a generated column": ([t("n = 5"), t("m = twice"), t("note = m::text", "id = 2")], ["1>2 read"]),
    "a set that reads itself": ([t("note = 'x'"), t("note = note || 'y'")], ["1>2 read", "1>2 write"]),
    "chosen by a column": ([t("note = 'x'"), t("m = 0", "note = 'a'"), t("n = 0", "note = 'x'")], ["1>3 read"]),
    "a name that a subquery takes": ([t("n = 5"), t("m = (select n from price where id = 2)")], []),
    "overwritten before it was read": ([t("n = 5"), "!" + t("n = 6"), t("m = n")], []),
    "an inserted row": (
        ["insert into t (id, n) values (4, 1)", t("m = 1", "id = 4"), "delete from t where id = 4"],
        ["1>2 row", "1>3 row", "2>3 row"],
    ),
    "a row that someone else put in its place": (
        [
            "insert into t (id) values (4)",
            "!delete from t where id = 4",
            "!insert into t (id) values (4)",
            t("m = 1", "id = 4"),
        ],
        [],
    ),
    "a row that changes its key": (
        [t("n = 5"), "!" + t("id = 7"), t("id = 8", "id = 7"), "insert into t (id) values (1)", t("n = 6", "id = 8")],
        ["1>4 write"],
    ),
    "no key": (
        [
            "update bag set n = 5 where n = 1",
            "update bag set note = 'x' where note = 'b'",
            "update bag set note = 'x' where note = 'a'",
        ],
        ["1>3 row"],
    ),
}

VALUES = {
    "a reference to a new row": (
        [
            "insert into parent values (3)",
            "insert into child values (2, 3)",
            "insert into child values (3, 1)",
            "update child set parent = 3 where id = 1",
        ],
        ["1>2 foreign-key", "1>4 foreign-key"],
    ),
    "a reference to a row that was only changed": (
        ["update parent set note = 'x' where id = 2", "insert into child values (2, 2)"],
        [],
    ),
    "a reference removed": (
        ["update child set parent = null", "delete from parent where id = 2", "delete from parent where id = 1"],
        ["1>3 foreign-key"],
    ),
    "a reference into a partition": (
        ["insert into part values (12, 0)", "insert into leaf values (1, 11)", "insert into leaf values (2, 12)"],
        ["1>3 foreign-key"],
    ),
    "a freed key": (
        ["delete from quote where id = 1", "insert into quote values (3)", "insert into quote values (1)"],
        ["1>3 unique"],
    ),
    "a freed value": (
        [
            "update parent set code = null where id = 1",
            "insert into parent values (3, null)",
            "update parent set code = 'p' where id = 2",
        ],
        ["1>3 unique"],
    ),
    "a partial index on an expression": (
        [
            "update person set gone = true where id = 1",
            "insert into person values (3, 'ann@x', true)",
            "insert into person values (4, 'ANN@X')",
        ],
        ["1>3 unique"],
    ),
    "equal numbers spelled apart": (
        ["delete from pair where c = 1.5", "insert into pair values (1, 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 1.5)"],
        ["1>2 unique"],
    ),
}

READS = {
    "named rows and columns": (
        [
            REPRICE,
            "insert into quote select 3, n from price where id = 2",
            "insert into quote select 4, max(length(name)) from price",
            "insert into quote select 5, n from price where id in ('01', 7)",
            "insert into quote select 6, sum(n) from price",
        ],
        ["1>4 read", "1>5 read"],
    ),
    "other ways to name keys": (
        [
            REPRICE,
            "insert into quote select 3, sum(n) from price where id = 2 or id in (3, 4)",
            "insert into quote select 4, sum(n) from price where id = any (array[2, 3])",
            "insert into quote select 5, sum(n) from price where id = 2 or id = 1",
            "insert into quote select 6, sum(n) from price where id = 2 or name = 'one'",
        ],
        ["1>4 read", "1>5 read"],
    ),
    "a join to the written row": (
        [
            REPRICE,
            "update quote q set n = p.n from price p where p.id = q.id and q.id = 2",
            "update quote q set n = p.n from price p where p.id = q.id and q.id = 1",
        ],
        ["1>3 read"],
    ),
    "a read beside a write": (
        [
            f"{REPRICE}; update quote set n = 1 where id = 1",
            "update quote set n = (select n from price where id = 1) where id = 1",
        ],
        ["1>2 read", "1>2 write"],
    ),
    "a row that is gone": (
        [
            "delete from price where id = 1",
            "insert into quote select 3, count(*) from price where id = 2",
            "insert into quote select 4, count(*) from price",
        ],
        ["1>3 read"],
    ),
    "a row that left the selection": (
        [
            "update price set name = 'uno' where id = 1",
            "insert into quote select 3, count(*) from price where name = 'two'",
            "insert into quote select 4, count(*) from price where name = 'one'",
        ],
        ["1>3 read"],
    ),
    "a row that someone moved into it": (
        [
            REPRICE,
            "insert into quote select 3, n from price where name = 'two'",
            "!update price set name = 'two'",
            "insert into quote select 4, sum(n) from price where name = 'two'",
        ],
        ["1>3 read"],
    ),
    "a composite key, loosely typed": (
        [
            "update pair set n = 1 where c = 1.5",
            *(
                f"insert into quote select {id}, n from pair where a = 1 and b = '{LOOSE_UUID}' and c = {c}"
                for id, c in ((3, "2.0"), (4, "1.5"))
            ),
        ],
        ["1>3 read"],
    ),
    "views": (
        [
            REPRICE,
            "insert into quote select 3, amount from dear where item = 2",
            "insert into quote select 4, length(name) from cost where item = 1",
            "insert into quote select 5, amount from dear where item = 1",
            "insert into quote select 6, n from total",
        ],
        ["1>4 read", "1>5 read"],
    ),
    "a write through a view": (
        [
            "update quote set n = 5 where id = 1",
            "update cost set amount = (select n from quote where id = 1) where item = 2",
        ],
        ["1>2 read"],
    ),
    "a function": (
        [REPRICE, "insert into quote values (3, price_of(1))", "insert into quote values (4, abs(1))"],
        ["1>2 read"],
    ),
    "a trigger's statement": ([REPRICE, "insert into sale values (3, 1)"], ["1>2 read"]),
    "a delete's subquery and a CTE": (
        [
            REPRICE,
            "delete from quote where id in (select id from price where n > 500)",
            "with p as (select n from price) insert into bag select max(n) from p",
        ],
        ["1>2 read", "1>3 read"],
    ),
    "a namesake in another schema": (
        [
            "update elsewhere.price set n = 1",
            "insert into quote select 3, n from public.price where id = 1",
            "insert into quote select 4, n from elsewhere.price",
        ],
        ["1>3 read"],
    ),
    "partitions": (
        [
            "update part set n = 1 where id = 11",
            "insert into quote select 3, sum(n) from part1",
            "insert into quote select 4, sum(n) from part",
        ],
        ["1>3 read"],
    ),
    "renames": (
        [
            REPRICE,
            "!alter table price rename to p; alter table p rename n to k",
            "insert into quote select 3, k from p where id = 1",
            "!alter table p rename k to n; alter table p rename to price",
        ],
        ["1>2 read"],
    ),
}

SCHEMA = {
    "a new table": (
        [
            "create table fresh(id int primary key)",
            "insert into fresh values (1)",
            "create view over_fresh as select * from fresh",
            "create table apart(id int)",
        ],
        ["1>2 row", "1>3 row"],
    ),
    "a new column": (
        [
            "alter table quote add extra int default 0",
            "insert into quote values (3, 3)",
            "update quote set n = 1 where id = 1",
            "update quote set extra = 1 where id = 2",
            "create index on quote (extra)",
            "create index on quote (n)",
        ],
        ["1>4 write", "1>5 row"],
    ),
    "dropping what it wrote": (
        ["update spare set a = 1", "alter table spare drop b", "alter table spare drop a"],
        ["1>3 write"],
    ),
    "a rewrite": (
        [
            "update pair set n = 1",
            "alter table pair alter n type text using n || 'x'",
            "update pair set n = 'y' where c = 2",
        ],
        ["1>2 write", "1>3 write", "2>3 write"],
    ),
    "a truncate and its keys": (
        [
            "update price set n = 0 where id = 1",
            "truncate leaf",
            "truncate price",
            "insert into price values (3)",
            "insert into price values (2)",
        ],
        ["1>3 row", "3>5 unique"],
    ),
    "a copy of what it wrote": (
        [
            REPRICE,
            "create table copy2 as select n from price where id = 2",
            "create table copy1 as select n from price where id = 1",
        ],
        ["1>3 read"],
    ),
    "a freed name": (["drop table copy1", "create table copy1(id int)", "create table copy3(id int)"], ["1>2 unique"]),
    "a new view": (
        ["create view cheap as select min(n) n from price", "insert into bag select n from cheap"],
        ["1>2 read"],
    ),
}


def tell(world, stories):
    found, wanted = {}, {}
    for name, (steps, expected) in stories.items():
        world.write(RESET)
        play(world, name, steps)
        whole = graph(world, name, 1)
        found[name], wanted[name] = edges(whole), expected
        with pytest.MonkeyPatch.context() as patch:  # one row to a page, which must come to the same
            for module, limit, value in (paging, "PAGE", 1), (paging, "SOME_SIZE", 0), (untagged, "WORTH_INDEXING", 0):
                patch.setattr(module, limit, value)
            paged = graph(world, name, 1)
        assert (paged.affected, paged.untagged) == (whole.affected, whole.untagged), name
    assert found == wanted


def test_rows_and_cells(world):
    tell(world.start(SETUP), CELLS)


def test_keys_and_references(world):
    tell(world.start(SETUP), VALUES)


def test_reads(world):
    tell(world.start(SETUP), READS)


def test_schema_changes(world):
    tell(world.start(SETUP), SCHEMA)
