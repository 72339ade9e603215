"""Whatever raises on a row that would come back blocks its action and no other, in a preview as in the undo."""

from itertools import cycle

import pytest

from gmonk.settings import Exclude, Settings
from tests.reversal.stories import outlast_snapshots
from tests.security.roles import new_role

NOISE = "(select string_agg(md5(g::text), '') from generate_series(1, 300) g)"
TABLE = "create table t(id int primary key, v text, note text); insert into t values (1, {}, ''), (2, '2', '');"
PICKY = """create function picky(v text) returns int language plpgsql immutable as $$
           begin {}; return length(v); end $$;"""
RAISES = PICKY.format("if v = 'x' then raise 'no %', v using errcode = 'AB123'; end if")
WRITES = ["update t set v = '1' where id = 1", "delete from t where id = 1"]
# What the row held, what someone adds once the agent has changed that, and a part of the reason.
ADDED = {
    "a check": ("'x'", "alter table t add constraint small check (v::int < 9)", "check small: invalid input"),
    "a check with a code of its own": ("'x'", RAISES + "alter table t add check (picky(v) > 0)", "no x"),
    "an assertion": ("'x'", PICKY.format("assert v <> 'x'") + "create index on t (picky(v))", "assertion failed"),
    "an index expression": ("'x'", "create index i on t ((v::int))", "index public.i could not hold it"),
    "a unique index expression": ("'x'", RAISES + "create unique index on t (id, picky(v))", "no x"),
    "an index predicate": ("'x'", "create index on t (id) where v::int > 0", "invalid input"),
    "an exclusion constraint": (
        "'-5'",
        "alter table t add exclude using gist (int4range(v::int / 9 + 20 * (v::int < 0)::int, 10) with -|-)",
        "lower bound",
    ),
    "an expression on the whole row": (
        "'x'",
        "create function n(t) returns int language sql immutable as 'select $1.v::int'; create index on t (n(t))",
        "invalid input",
    ),
    "a long entry": (NOISE, "create index on t (v)", "index row"),
    "a long entry of a unique index": (NOISE, "create unique index on t (lower(v))", "index row"),
    "a long included column": (NOISE, "alter table t add unique (id) include (v)", "index row"),
    "a long item of an inverted index": (NOISE, "create index on t using gin ((array[v]))", "index row"),
    "an uncompressed entry": (
        "repeat('a', 5000)",
        "alter table t alter v set storage external; create index on t (v)",
        "index row",
    ),
    "a generated column": ("'x'", "alter table t add n int generated always as (v::int) stored", "invalid input"),
    "a generated column's domain": (
        "'-1'",
        "create domain natural_number int check (value >= 0);"
        "alter table t add n natural_number generated always as (v::int) stored",
        "natural_number",
    ),
}


@pytest.mark.parametrize(("case", "write"), list(zip(ADDED, cycle(WRITES))))
def test_what_was_added_since_blocks_only_the_action_at_fault(story, case, write):
    held, added, reason = ADDED[case]
    told = story(TABLE.format(held)).agent("update t set v = '3' where id = 2").agent(write).other_on_live_rows(added)
    assert told.undo(force=True) == "ready blocked"
    assert reason in told.reasons
    told.is_as_if(1)


def test_another_action_on_the_same_row_is_still_undone(story):
    told = story(TABLE.format("'x'")).agent("update t set note = 'n'").agent("update t set v = '1' where id = 1")
    told.agent("update t set note = note || 'o'").other_on_live_rows("create index on t ((v::int))")
    assert told.undo() == "ready blocked ready"
    told.is_as_if(1, 3)


def test_a_domain_whose_new_check_raises(story):
    told = story("create domain word text;" + TABLE.format("'x'").replace("v text", "v word"))
    told.agent("delete from t").other(RAISES + "alter domain word add check (picky(value) > 0)")
    assert told.undo() == "blocked" and "no x" in told.reasons


def test_a_partition_key_that_raises_on_the_composed_value(story):
    told = story("""create table p(id int, n int) partition by range ((100 / n));
                    create table p1 partition of p (primary key (id)) for values from (1) to (1000);
                    insert into p values (1, 5)""")
    told.agent("update p set n = n + 5").other("update p set n = n - 5")
    assert told.undo() == "blocked" and "division by zero" in told.reasons


def test_an_operator_class_that_refuses_a_value(story):
    told = story("create extension intarray; create table t(id int primary key, v int[]);"
                 "insert into t values (1, '{null}')")  # fmt: skip
    told.agent("delete from t").other_on_live_rows("create index on t using gist (v gist__int_ops)")
    assert told.undo() == "blocked" and "nulls" in told.reasons


def test_what_an_index_can_hold_comes_back(story):
    told = story(f"""
        create table t(id int primary key, v text, n text); create index on t (v); create index on t using hash (n);
        create function known(t) returns bool language sql immutable as 'select $1.id > 0';
        alter table t add check (known(t)); create unique index on t ((n::int)) where n ~ '^[0-9]$';
        insert into t values (1, repeat('a', 50000), {NOISE}), (2, 'b', '2'), (3, 'c', 'x')""")
    told.agent("delete from t where id < 3")
    assert told.undo() == "ready"
    told.is_as_if(1)


def test_an_ordinary_owner_and_an_excluded_value(world):
    owner = new_role(world, "owner")
    ((database,),) = world.query("select current_database()")
    world.start(
        f"""create table t(id int primary key, n int, secret text, v text); alter table t owner to {owner};
            insert into t values (1, 1, 'hunter2', ''), (2, 0, '', {NOISE});
            revoke temporary on database {database} from public""",
        Settings(exclude=Exclude(columns=["public.t.secret"])),
    )
    world.write("update t set n = 0 where id = 1", "r1")
    world.write("update t set v = '' where id = 2", "r1")
    outlast_snapshots(world)
    world.write("create index on t ((secret::int)) where n > 0; create index on t (v)")
    for command in "reverse-plan", "reverse-run":
        answer = world.gmonk(command, "r1")
        assert answer.statuses == ["blocked", "blocked"]
        assert "22P02" in answer.reasons and "54000" in answer.reasons and "hunter2" not in answer.stdout
