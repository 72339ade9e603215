"""Undoing a part of a run: some actions, tables, rows or columns."""

import pytest

from gmonk.errors import UsageError
from gmonk.reversal.model import Selection
from tests.support import SIMPLE

TWO = SIMPLE + "; create table u(id int primary key, n int); insert into u values (1, 1)"
PARTITIONED = """
create table p(id int, kind text, n int, primary key (id, kind)) partition by list (kind);
create table p_a partition of p for values in ('a'); create table p_b partition of p for values in ('b');
insert into p values (1, 'a', 1), (2, 'a', 2)"""


def of_t(*columns, key=None, where=None):
    return {"selection": Selection(tables=["t"], columns=columns, key=key, where=where)}


def state(s):
    return s.world.journal(f"select state from gmonk.runs where run_id = '{s.run_id('r1')}'")[0][0]


def test_a_run_is_taken_back_piece_by_piece_and_nothing_twice(story):
    s = story(TWO).agent("update t set n = n + 10, note = 'x'; update u set n = 0").other("update t set n = n + 1")
    assert s.undo(selection=Selection(tables=["u"])) == "ready" and not s.plan.left
    assert s.undo(**of_t("n")) == "ready" and state(s) == "partly undone"
    assert s.undo(**of_t("n")) == "noop"
    s.is_as_if(replacing={1: "update t set note = 'x'"})
    assert s.undo(**of_t(key={"id": "2"})) == "ready"
    s.is_as_if(replacing={1: "update t set note = 'x' where id <> 2"})
    assert s.undo() == "ready" and state(s) == "undone"
    s.is_as_if(1)


def test_the_undo_of_a_column_is_reversible_until_the_rest_is_undone(story):
    s = story().agent("update t set n = n + 10, note = 'x'")
    assert s.undo(**of_t("n")) == "ready" and state(s) == "partly undone"
    assert s.undo("undo") == "ready" and state(s) == "applied"
    s.is_as_if()
    assert s.undo(**of_t("note")) == "ready"
    of_column = s.plan.reversal
    assert s.undo(**of_t("n")) == "ready" and state(s) == "undone"
    assert [action["status"] for action in s.world.gmonk("reverse-run", of_column).json["actions"]] == ["noop"]
    s.is_as_if(1)


def test_an_undone_column_cancels_for_older_runs_and_the_others_do_not(story):
    s = story().agent("update t set note = 'older'", run="r0").agent("update t set n = 1", run="r2")
    s.agent("update t set n = 0, note = 'x'").other("update t set n = 5 where id = 2")
    assert s.undo(**of_t("note")) == "ready"
    assert (s.undo("r0"), s.undo("r2")) == ("ready", "drift")
    s.is_as_if(1, replacing={3: "update t set n = 0"})


def test_what_is_not_selected_is_a_later_write(story):
    s = story().agent("update t set note = 'first' where id = 1").agent("update t set note = 'second' where id = 1")
    assert s.undo(selection=Selection(seqs=[range(1, 2)])) == "drift"
    assert s.undo(selection=Selection(seqs=[range(1, 9)])) == "ready ready"


@pytest.mark.parametrize(
    "picked", [{"where": "t.note = 'a' and n % 2 = 0 -- as it was"}, {"key": {"id": "01"}}, {"key": {"id": "11"}}]
)
def test_all_of_an_actions_changes_to_a_row_go_together(story, picked):
    writes = "update t set id = id + 10, note = 'a' {0}; update t set n = 0 {0}"
    s = story().agent(writes.format(""))
    assert s.undo(**of_t(**picked)) == "ready"
    s.is_as_if(replacing={1: writes.format("where id <> 1")})


@pytest.mark.parametrize(
    "selection", [Selection(tables=["p"], where="kind = 'a' and id = 1"), Selection(tables=["p_a"])]
)
def test_a_move_between_partitions_is_never_halved(story, selection):
    s = story(PARTITIONED).agent("update p set kind = 'b' where id = 1")
    assert s.undo(selection=selection) == "ready"
    s.is_as_if(1)


@pytest.mark.parametrize(
    ("where", "error"),
    [
        ("true) or (true", "one SQL condition"),
        ("true; delete from t", "one SQL condition"),
        ("kind = 'u'", 'column "kind" does not exist'),
        ("nextval('s') > 0", "read-only transaction"),
    ],
)
def test_the_condition_is_one_read_only_expression_on_the_rows_columns(story, where, error):
    s = story(SIMPLE + "; create sequence s").agent("delete from t")
    with pytest.raises(UsageError, match=error):
        s.undo(**of_t(where=where))


def test_a_selection_still_keeps_the_constraints(story):
    s = story(
        SIMPLE
        + "; create table c(id int primary key, t int references t on delete cascade); insert into c values (1, 1)"
    )
    s.agent("delete from t")
    assert s.undo(selection=Selection(tables=["c"])) == "blocked"
    assert s.undo(**of_t(where="id = 1")) == s.undo(selection=Selection(tables=["c"])) == "ready"
    s.is_as_if(replacing={1: "delete from t where id > 1"})


@pytest.mark.parametrize("later", ["", "alter table t add extra int"])
@pytest.mark.parametrize(
    "earlier, last",
    [("all undo", "n"), ("n undo", "all"), ("n undo", "n"), ("n all undo", "first")],
)
def test_an_older_reversal_of_a_change_is_superseded_by_column_too(story, earlier, last, later):
    s = story().agent("update t set n = n + 10, note = 'x'")
    reversals = []
    for step in [*earlier.split(), last]:
        run = {"undo": reversals[-1:], "first": reversals[:1]}.get(step, [s.run_id("r1")])[0]
        reversals.append(s.apply(run, **(of_t("n") if step == "n" else {})).reversal)
    s.other(later or "select")
    assert s.apply(reversals[-2]).reversal is None
    s.apply(s.run_id("r1"))
    s.is_as_if(1)


def test_the_rest_of_a_row_without_a_key_can_follow_its_column(story):
    s = story("create table t(n int, note text); insert into t values (1, 'a'), (1, 'a'), (2, 'b')")
    s.agent("update t set n = 0, note = 'x'")
    assert s.undo(**of_t("n")) == "ready" and s.undo() == "ready"
    s.is_as_if(1)


@pytest.mark.parametrize(
    "key, writes, picked, left",
    [
        ("primary key deferrable", "update t set id = id + 1, n = 0", "id = 1", [(1, 1), (3, 0)]),
        ("", "update t set id = id + 1", "id = 2", [(2, 1), (2, 1)]),
        ("", "update t set id = 5; update t set n = 7", "id < 3", [(1, 1), (2, 1)]),
        ("", "insert into t values (5, 0), (5, 0); update t set n = 7 where id = 5", "n = 0", [(1, 1), (2, 1)]),
    ],
)
def test_rows_that_pass_through_one_key_are_selected_apart(story, key, writes, picked, left):
    s = story(f"create table t(id int {key}, n int); insert into t values (1, 1), (2, 1)").agent(writes)
    assert s.undo(**of_t(where=picked)) == "ready"
    assert s.rows("select * from t order by 1") == left


COLLATED = """
create collation blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
create domain word as text collate "und-x-icu";
create table t(id int primary key, name text collate blind, word word, n int);
insert into t values (1, 'Ann', 'a', 1), (2, 'bob', 'B', 2)"""


@pytest.fixture
def collated(story, theatre):
    if not theatre[0].query("select from pg_collation where collname = 'und-x-icu'"):
        pytest.skip("needs a server built with ICU")
    return story(COLLATED)


@pytest.mark.parametrize("deed", ["delete from t", "truncate t", "drop table t"])
def test_a_condition_compares_text_as_the_table_does(collated, deed):
    s = collated.agent(deed)
    assert s.undo(**of_t(where="name = 'ANN' and word < 'B'")) == "ready"
    assert s.rows("select id from t") == [(1,)]


def test_a_condition_cannot_name_a_column_whose_collation_is_gone(collated):
    s = collated.agent("drop table t; drop collation blind")
    with pytest.raises(UsageError, match="collation"):
        s.undo(**of_t(where="name = 'ANN'"))
