from itertools import pairwise

import networkx

from gmonk.settings import Exclude, Settings
from tests.graph.stories import edges, graph, play

CHAIN = "create table link(id int primary key, previous int references link); insert into link values (0)"
SHOP = """
create table customer(id int primary key, name text unique, tier text);
create table orders(id int primary key, customer int references customer);
insert into customer values (1, 'old', 'basic')"""


def test_an_incident_in_each_form_of_output(world):
    world.start(SHOP)
    odd = 'r"2\\N&amp;\x1b[31m'
    play(world, "r1", ["select gmonk.step('sign up'); insert into customer values (2, 'wrong', 'basic')"])
    play(world, odd, ["insert into orders values (10, 2)"])
    play(
        world,
        "r1",
        [
            "update customer set tier = 'gold' where id = 1",
            "select gmonk.step('welcome', '{sign up}'); select gmonk.record_effect('mail.send', '{}', '{}')",
            "select gmonk.step('other', '{nothing}'); select gmonk.record_effect('mail.send', '{}', '{}')",
            "!insert into orders values (11, 2), (12, 2), (13, 1)",
            "!delete from orders where id = 12",
            "!update customer set tier = 'theirs'",
        ],
    )
    found = world.gmonk("deps", "r1", 1).json
    assert [(a["run"], a["seq"]) for a in found["affected"]] == [("r1", 1), (odd, 1), ("r1", 3)]
    assert [(e["kind"], e["table"], e["key"], e["columns"]) for e in found["edges"]] == [
        ("foreign-key", "public.orders", {"id": "10"}, ["customer"]),
        ("declared", None, None, []),
    ]
    assert [(w["kind"], w["key"]) for w in found["in_the_way"]] == [("foreign-key", {"id": "11"}), ("row", {"id": "2"})]

    text = world.cli("deps", "r1", 1).stdout
    assert "3 actions in 2 runs, 2 rows in 2 tables, 1 external effect, 2 untagged writes in the way" in text
    assert "public.orders (id=10).customer" in text and "└─ r1:3" in text and "\x1b" not in text
    assert "Independent of all others: 2 actions" in world.cli("deps", "r1").stdout
    dot = world.cli("deps", "r1", 1, "--dot").stdout
    assert dot.count(" -> ") == 4 and r'label="r\"2\\N&amp;amp;\\x1b[31m:1\n' in dot

    wrong = world.cli("deps", "r1", 9)
    assert wrong.code == 1 and "actions 1 to 4" in wrong.stderr
    assert world.cli("deps", "r1", "--dot", "--json").code == 2


def test_what_is_undone_makes_no_edges_and_a_redo_brings_them_back(world):
    world.start()
    play(world, "r1", ["update t set n = 1 where id = 1", "create table u(id int)"])
    play(world, "r2", ["update t set n = 2, note = 'x' where id = 1; insert into u values (1)"])
    assert edges(graph(world, "r1")) == ["1>1 write", "2>1 row"]
    world.write("update t set note = 'theirs' where id = 1")
    undo = world.gmonk("reverse-run", "r2", "--force").json["reversal"]
    assert edges(graph(world, "r1")) == []
    world.gmonk("reverse-run", undo)
    assert [action.run for action in graph(world, "r1", 1).affected] == ["r1", "r2"]
    assert world.gmonk("excise", "r1", 1, 2, "--force").applied == ["r1:1", "r1:2", "r2:1"]
    world.write("update t set n = 3 where id = 1", "r3")
    assert edges(graph(world, "r1")) == []


def test_a_repaired_action_is_known_by_its_new_changes(world):
    world.start()
    steps = [
        "select gmonk.step('a'); update t set n = n + 1000 where id = 1",
        "select gmonk.step('b'); update t set n = n * 2 where id = 1",
        "select gmonk.step('c', '{b}'); select gmonk.record_effect('mail.send', '{}', '{}')",
    ]
    play(world, "r1", steps)
    override = "update t set n = n + 10 where id in (1, 2)"
    assert world.gmonk("rrr", "r1", 1, "--override", override, "--keep", 3).code == 0
    play(world, "r1", ["update t set n = 0 where id = 2"])
    assert edges(graph(world, "r1", 1)) == ["1>2 write", "1>4 write", "2>3 declared"]
    assert [action.seq for action in graph(world, "r1", 2).affected] == [2, 3]


def test_a_hot_counter_and_a_long_chain_stay_linear_and_readable(world):
    world.start("create table c(n numeric, id int primary key); insert into c values (0, 1);" + CHAIN)
    size = 400
    play(world, "hot", ["update c set n = n + 1"] * size + ["update c set n = n * 1"] * size)
    assert len(graph(world, "hot", 1).affected) == 1 + size
    whole = graph(world, "hot")
    assert len(whole.edges) < 6 * size
    assert not list(networkx.isolates(whole.network))

    play(world, "chain", [f"insert into link values ({n}, {n - 1})" for n in range(1, 1200)])
    found = graph(world, "chain", 1)
    assert [(edge.source, edge.target) for edge in found.edges] == list(pairwise(found.affected))
    lines = world.cli("deps", "chain", 1).stdout.splitlines()
    assert len(lines) < 100 and max(map(len, lines)) < 160 and any("1,159 more actions" in line for line in lines)


def test_bulk_writes_are_followed_by_key_and_by_value(world):
    world.start(
        f"""{CHAIN}; create table tally(n bigint); create table wide(id int primary key, n int default 0);
            insert into wide select generate_series(1, 5500)"""
    )
    bulk = "insert into link select g, {} from generate_series({}, {} + 5500) g".format
    steps = [
        "insert into link values (-1)",
        bulk(0, 10_000, 10_000),
        bulk(-1, 20_000, 20_000),
        "update link set previous = null where id between 10000 and 19999",
        "delete from link where id = 20007",
        "insert into tally select count(*) from link where id = 20008",
    ]
    play(world, "r1", steps)
    assert edges(graph(world, "r1", 1)) == ["1>3 foreign-key", "3>5 row", "3>6 read"]
    assert edges(graph(world, "r1", 2)) == ["2>4 row"]
    steps = [
        "update wide set n = n + 1 where id = 1",
        "!update wide set n = 7 where id in (2, 3)",
        "update wide set n = n * 2",
        "update wide set n = n * 2 where id = 3",
        "update wide set n = n + 1 where id > 1",
    ]
    play(world, "r2", steps)
    found = graph(world, "r2", 1)
    assert edges(found) == ["1>2 write", "2>4 write"] and found.in_the_way == []
    world.write("update link set previous = -1 where id = 10003; update link set previous = 0 where id = 10004")
    assert [write.why for write in graph(world, "r1", 4).in_the_way] == [
        "wrote public.link (id=10003).previous, and does not commute"
    ]


def test_an_excise_crosses_schema_changes_and_tables_that_are_only_partly_seen(world):
    world.start(
        """create extension citext;
           create table account(email citext primary key, secret text, n int, domain text unique
                                generated always as (split_part(email::text, '@', 2)) stored);
           create unlogged table session(email citext references account); create table log(id int primary key);
           insert into account values ('ann@a', 's', 0), ('bob@b', 's', 0); insert into log values (1)""",
        Settings(exclude=Exclude(columns=["public.account.secret"])),
    )
    steps = [
        "update account set email = 'ann@c' where email = 'ann@a'",
        "create table copy as select email from account where email = 'ANN@C'",
        "alter table copy add n int; insert into copy values ('x', 1)",
        "update account set secret = 't', n = 1 where email = 'bob@b'",
        "update account set email = 'bob@a' where email = 'bob@b'",
        "insert into log values (2)",
    ]
    play(world, "r1", steps)
    assert edges(graph(world, "r1", 1)) == ["1>2 read", "1>5 unique", "2>3 row"]
    assert world.gmonk("excise", "r1", 1).applied == ["r1:1", "r1:2", "r1:3", "r1:5"]
    assert world.snapshot()["public.account"] == ["(ann@a,s,0,a)", "(bob@b,t,1,b)"]
    world.write("truncate log")
    assert [write.why for write in graph(world, "r1", 6).in_the_way] == [
        "truncated the table of public.log (id=2), which it wrote"
    ]
    before = world.gmonk("state-at", "r1", 4, "--table", "account", "--key", "email=BOB@b").json["rows"]
    assert [past["row"] for past in before] == [{"email": "bob@b", "n": "0"}]
