"""A reference comes back only to the row that it pointed at."""

from itertools import cycle

import pytest

from gmonk.reversal.model import Status
from tests.retention.stories import reverse

# Each has the parents 'ann' and 'bob' in `account`, and bob's row in `token`.
TOKEN = "create table token(id int primary key, realm int, name {} {} on delete cascade on update cascade);"
ROWS = "insert into account values (1, 1, 'ann'), (2, 1, 'bob'); insert into token values (1, 1, 'bob')"
BY_NAME = TOKEN.format("text", "references account (name)")
SCHEMAS = {
    "a primary key": "create table account(id int, realm int, name text primary key);" + BY_NAME,
    "another unique key": "create table account(id int primary key, realm int, name text unique);" + BY_NAME,
    "a parent with no key": "create table account(id int, realm int, name text unique);" + BY_NAME,
    "a composite key": "create table account(id int, realm int, name text, primary key (realm, name));"
    + TOKEN.format("text", ", foreign key (name, realm) references account (name, realm)"),
    "partitions": """
        create table account(id int, realm int, name text primary key) partition by range (name);
        create table early(name text not null, realm int, id int);
        alter table account attach partition early for values from ('a') to ('m');
        create table late partition of account default;"""
    + BY_NAME,
}
PLAIN = SCHEMAS["a primary key"] + ROWS
LEAVES, STRANGER = "delete from account where name = 'bob'", "insert into account values (3, 1, 'bob')"
TAKEN = "another has taken its key"
TAKEOVERS = [
    ("delete from token", f"{LEAVES}; {STRANGER}"),
    ("update token set name = 'ann'", f"update account set name = 'zed' where id = 2; {STRANGER}"),
    ("delete from token", f"{LEAVES}; update account set name = 'bob'"),
    ("delete from token", f"truncate account cascade; {STRANGER}"),
]


@pytest.mark.parametrize(("schema", "way"), list(zip([*SCHEMAS] * 2, cycle(range(len(TAKEOVERS))))))
def test_a_key_that_another_row_has_taken_blocks_even_force(story, schema, way):
    write, takeover = TAKEOVERS[way]
    told = story(SCHEMAS[schema] + ROWS).agent(write).other(takeover)
    assert told.undo(force=True) == "blocked"
    assert TAKEN in told.reasons


@pytest.mark.parametrize("schema", SCHEMAS)
def test_the_same_row_is_still_the_parent(story, schema):
    told = story(SCHEMAS[schema] + ROWS).agent("delete from token")
    told.other("update account set id = id + 10; insert into account values (4, 1, 'cat')")
    told.other("update account set name = 'bo' where id = 12").other("update account set name = 'bob' where id = 12")
    assert told.undo() == "ready"
    told.is_as_if(1)


@pytest.mark.parametrize("schema", SCHEMAS)
def test_a_parent_that_comes_back_in_the_same_reversal(story, schema):
    told = story(SCHEMAS[schema] + ROWS).agent(LEAVES).agent(STRANGER)
    assert told.undo() == "ready ready"
    told.is_as_if(1, 2)
    assert told.undo("undo") == "ready"
    assert told.undo("undo") == "ready"
    told.is_as_if(1, 2)


def test_a_parent_that_came_back_in_an_earlier_reversal(story):
    told = story(PLAIN).agent("delete from token").agent(LEAVES, run="r2").agent(STRANGER, run="r3")
    assert [told.undo(), told.undo("r3"), told.undo("r2"), told.undo()] == ["blocked", "ready", "ready", "ready"]
    told.is_as_if(1, 2, 3)


def test_a_parent_whose_truncate_was_undone(story):
    told = story(PLAIN).agent("delete from token").agent(f"truncate account cascade; {STRANGER}", run="r2")
    assert [told.undo("r2"), told.undo()] == ["ready", "ready"]
    told.is_as_if(1, 2)


def test_a_stranger_that_came_and_went_while_the_parent_was_away(story):
    told = story(SCHEMAS["another unique key"] + ROWS).agent(LEAVES).other(STRANGER).other(LEAVES)
    assert told.undo() == "ready"
    assert told.rows("select a.id from account a join token using (name)") == [(2,)]


def test_a_parent_that_is_forced_back_takes_its_children_along(story):
    told = story(PLAIN).agent(LEAVES).other(STRANGER)
    assert told.undo(force=True) == "drift" and told.plan.reversal
    assert told.rows("select a.id from account a join token using (name)") == [(2,)]


def test_the_stranger_is_what_the_undo_brings_back(story):
    told = story(PLAIN).agent("delete from token").other(f"{LEAVES}; {STRANGER}").agent(LEAVES)
    assert told.undo() == "blocked ready" and TAKEN in told.reasons


def test_the_undo_would_put_an_earlier_holder_under_the_reference(story):
    told = story(PLAIN).agent(LEAVES).agent(STRANGER).other("insert into token values (2, 1, 'bob')")
    told.agent("delete from token")
    told.undo()
    assert told.rows("select from account a join token t using (name) where (a.id, t.id) = (2, 2)") == []


def test_a_row_with_several_undone_writes_is_judged_from_when_it_let_go(story):
    told = story(PLAIN).agent("update token set realm = 5").agent("update token set name = 'ann'")
    told.other(f"{LEAVES}; {STRANGER}").agent("delete from token")
    assert told.undo() == "ready blocked ready"
    told.is_as_if(1, 4)


def test_keys_are_compared_as_their_type_compares_them(story):
    told = story("create extension citext;" + PLAIN.replace("text", "citext")).agent("delete from token")
    told.other(f"{LEAVES}; insert into account values (3, 1, 'BOB')")
    assert told.undo() == "blocked" and TAKEN in told.reasons


def test_a_few_keys_are_looked_up_in_a_long_history(story):
    told = story(SCHEMAS["a composite key"] + ROWS + ", (2, 1, 'ann')")
    told.agent("delete from token where id = 1").agent("delete from token")
    told.other("insert into account select g, 2, g from generate_series(1, 200) g").other(f"{LEAVES}; {STRANGER}")
    assert told.undo() == "blocked ready"


def test_a_partition_that_was_swapped_in(story):
    told = story(SCHEMAS["partitions"] + ROWS)
    told.other("create table fresh (like account); insert into fresh values (3, 1, 'bob')").agent("delete from token")
    told.other("alter table account detach partition early;"
               "alter table account attach partition fresh for values from ('a') to ('m')")  # fmt: skip
    assert told.undo() == "blocked" and TAKEN in told.reasons


def test_a_parent_with_no_history_must_be_unwritten(story):
    told = story("""create table account(id int primary key, n text, name text generated always as (n) stored unique);
                    create table token(id int primary key, name text references account (name));
                    insert into account values (1, 'ann'), (2, 'bob');
                    insert into token values (1, 'ann'), (2, 'bob')""")
    told.agent("delete from token where id = 1").agent("delete from token")
    told.other(f"{LEAVES}; insert into account values (3, 'bob')")
    assert told.undo() == "ready blocked"


def test_a_key_that_is_taken_just_before_the_undo_locks_the_parent(story):
    told = story(PLAIN).agent("delete from token")
    takeover = [f"{LEAVES}; {STRANGER}"]

    def at_each_stage(stage, *_):
        if stage == "Checking" and takeover:
            told.other(takeover.pop())

    plan = reverse(told.world, told.run_id("r1"), report=at_each_stage)
    assert (plan.verdicts[0].status, takeover, told.rows("table token")) == (Status.BLOCKED, [], [])
