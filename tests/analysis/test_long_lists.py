"""A huge statement is read in little memory, and says no more than it would with its values bound."""

import tracemalloc

import pytest

from gmonk.analysis import Inference
from gmonk.sqlparse.long_lists import with_short_lists
from tests.ops.stories import KEY, column, inference, shape


def many(item, separator=", ", count=20_000):
    return separator.join(item.format(n) for n in range(1, count + 1))


ADD = "update t set c = c + 1 where"
INCREMENTS = {
    "in": f"{ADD} id in ({many('{}')})",
    "in, of rows and casts": f"{ADD} (id, c) in ({many('({0}, {0}::numeric(9, 2))', count=5000)})",
    "in, bound": f"{ADD} id in ({many('${}')})",
    "any": f"{ADD} id = ANY(ARRAY[{many('-{}')}])",
    "or": f"{ADD} {many('(id = {0} and id <> -{0}) /* or */', ' or ', 5000)}",
    "case": f"update t set c = case {many('when id = {0} then c + {0}', ' ', 5000)} else c + 1 end",
    "values": f"update t set c = c + v.n from (values {many('({0}, abs({0}))', count=8000)}) v(k, n) where k = id",
    "upsert": f"insert into t values {many('({}, now())', count=8000)} on conflict (id) do update set c = t.c + 1",
    "a list in an arm": f'{ADD} "or" = 1 or id in ({many("{}")}) or "in (" = 2',
}


@pytest.mark.parametrize("name", INCREMENTS)
def test_an_increment_is_recognised_without_a_tree_for_each_item(name):
    shape(f"{ADD} true")  # loads the parser
    tracemalloc.start()
    try:
        found = shape(INCREMENTS[name])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.assigned == {"c"} and peak < 5_000_000
    assert Inference(found, [KEY, column("int4")]).codes(["1", "5"], ["1", "6"]) == ".a"


def test_one_odd_item_among_thousands_still_counts():
    arms = many("when {0} then c + {0}", " ", 3000)
    assert inference(f"case id {arms} when 0 then 7 {arms} end", "int4").codes(["1", "5"], ["1", "7"]) == ".s"
    reads = shape(f"{ADD} id in ({many('{}')}, (select max(n) from o), {many('{}')})").reads
    assert "o" in [read.table for read in reads]


def test_what_is_left_of_a_list_is_not_taken_for_all_of_it():
    listed = shape(f"{ADD} id in ({many('{}')})")
    assert not listed.rules_out(KEY, "500", {"1", "2", "3", "4"}) and not listed.confines(KEY, 10)
    (read,) = shape(f"{ADD} exists (select from o where k in ({many('{}')}))").reads
    assert read.pinned == {}
    for count in 500, 20_000:
        rows = shape(f"insert into t values {many('({}, 0)', count=count)} on conflict do nothing", "i")
        assert rows.may_have_skipped(count - 1)


def test_literals_comments_and_names_are_left_alone():
    listed = many("{}")
    text = f"""update t set c = '(in ({listed})' /* in ({listed}) */ where "x" in (select {listed} from o)"""
    assert with_short_lists(text) == text


def test_a_statement_that_stays_too_long_is_unreadable():
    assert not shape(f"{ADD} id in (select {many('c{}')} from o)").known


def test_an_undo_keeps_an_increment_that_came_in_a_huge_statement(story):
    huge = f"update t set n = n + 5 where id in ({many('{}')})"
    told = story().agent(huge).other(huge.replace("+ 5", "+ 7"))
    assert told.undo() == "ready"
    told.is_as_if(1)


def test_a_huge_string_is_stored_once(story):
    told = story("""
        create table t(id int primary key, n int); insert into t values (1, 0), (2, 0);
        create function pad(k int) returns void language plpgsql as $$ begin
            execute format('update t set n = n + 1 where id = 2 and %L <> ''''', k || repeat('x', 50000)); end $$""")
    string = many("update t set n = n + 1 where id = 1; select pad({})", "; ", 40) + " -- " + "y" * 5_000_000
    assert told.agent(string).other("update t set n = n + 1").undo() == "ready"
    told.is_as_if(1)
    assert told.rows("select count(*) from gmonk.statement where length(text) > 5000000") == [(1,)]
