"""Rows beyond the planner's budget go through temporary tables, with the same result."""

import tracemalloc

import pytest

from gmonk import spool
from gmonk.database import connect
from gmonk.display.conflict_list import in_order
from gmonk.graph import paging, untagged
from gmonk.reversal import bulk, engine, loading, spill, spill_tables
from gmonk.reversal.model import Mode, Request
from gmonk.reversal.row_facts import Says
from gmonk.settings import Settings
from tests.graph.stories import edges, graph

ROWS = 60
TABLES = f"""
create table team(id int primary key, name text);
create table t(id int primary key, team int references team, n int, code text unique, doc jsonb);
create table bag(word text, n int);
insert into team values (1, 'a'), (2, 'b');
insert into t select g, 1, g, 'c' || g, '{{}}' from generate_series(1, {ROWS}) g;
insert into bag select 'w' || g % 7, 0 from generate_series(1, {ROWS}) g"""


@pytest.fixture(autouse=True)
def spills(monkeypatch):
    """Everything spills, a few rows to a page. Gives the spills that were made."""
    made, fill = [], spill.Spill.fill
    monkeypatch.setattr(spill.Spill, "fill", lambda self, keys: (made.append(self), fill(self, keys)))
    for module, name, value in (
        (loading, "IN_MEMORY", 0), (spill_tables, "PAGE", 50_000), (paging, "PAGE", 20_000),
        (spool, "BLOCK", 200), (spool, "SORTED_AT_ONCE", 5000),
    ):  # fmt: skip
        monkeypatch.setattr(module, name, value)
    return made


def test_rows_written_twice_moved_merged_and_without_a_key_come_back_and_go_again(story, spills):
    s = story(TABLES)
    s.agent("update t set n = n + 5, doc = doc || '{\"a\": 1}' where id > 10").agent("update t set team = 2")
    s.agent("update t set id = id + 1000 where id % 9 = 0; update bag set n = n + 1; delete from bag where word = 'w3'")
    s.other("update t set n = n + 1, doc = doc || '{\"b\": 2}' where id % 2 = 0 and id < 1000")
    after = s.world.snapshot()
    assert s.undo() == "ready ready ready" and spills
    assert s.rows("select count(*) from t where n = id + (id % 2 = 0 and id % 9 <> 0)::int and team = 1") == [(ROWS,)]
    assert s.rows("select count(*), sum(n) from bag") == [(ROWS, 0)]
    assert s.undo("undo") == "ready" and s.world.snapshot() == after


def test_a_conflict_in_the_last_page_holds_back_its_action_and_no_other(story):
    s = (
        story(TABLES)
        .agent("update t set doc = '1'")
        .agent("update t set n = 0")
        .other("update t set n = 7 where id = 9")
    )
    assert s.undo() == "ready drift" and "(id=9).n" in s.reasons
    s.is_as_if(1)


def test_a_later_write_is_seen_where_the_only_key_is_the_empty_string(story, spills):
    s = story("create table t(id text primary key, n int); insert into t values ('', 0)")
    s.agent("update t set n = 1").other("update t set n = 1")
    assert s.undo() == "drift" and spills
    assert s.rows("select n from t") == [(1,)]


def test_every_conflict_is_listed_in_order_and_force_audits_each(story):
    s = story(TABLES).agent("update t set n = -1").other("update t set n = 1000 + id where id % 3 > 0")
    assert s.undo(lists_conflicts=True) == "drift" and s.plan.verdicts[0].conflicts == 40
    listed = [(entry.key["id"], entry.before, entry.live) for _, entry in in_order(s.plan)]
    assert listed == [(str(id), str(id), str(1000 + id)) for id in range(1, ROWS + 1) if id % 3]
    s.undo(force=True)
    s.is_as_if(1, 2)
    newest = "select count(*) from gmonk.overwritten where audit = (select max(id) from gmonk.audit)"
    assert s.rows(newest) == [(40,)]


def test_partial_leaves_only_the_rows_that_break_a_constraint(story):
    s = story(TABLES).agent("update t set code = code || 'x'; update t set n = 0")
    s.other("insert into t (id, code) values (100, 'c5'), (101, 'c50')")
    assert s.undo() == "blocked" and s.plan.verdicts[0].conflicts == 2
    s.undo(partial=True)
    assert s.rows("select id from t where n <> id order by id") == [(5,), (50,)]


def test_a_row_does_not_return_to_a_parent_that_was_replaced(story):
    s = story(TABLES).agent("update t set n = 0; delete from t")
    s.other("delete from team where id = 1").other("insert into team values (1, 'another')")
    assert s.undo() == "blocked" and "another has taken its key" in s.reasons


@pytest.mark.parametrize("late", ["n = n + 100", "id = 500", "n = 77"])
def test_a_write_between_the_plan_and_the_locks_is_kept(story, monkeypatch, late):
    s = (
        story(TABLES)
        .agent("update t set n = n + 5")
        .other("update t set id = 300 where id = 3; update t set doc = '2'")
    )
    find_rows = loading.Loading.find_rows

    def after_a_write(*args):
        monkeypatch.setattr(loading.Loading, "find_rows", find_rows)
        s.other(f"update t set {late} where id = 300")
        find_rows(*args)

    monkeypatch.setattr(loading.Loading, "find_rows", after_a_write)
    with connect(s.world.dsn) as conn:
        plan = engine.reverse_run(conn, s.world.dsn, Settings(), Request("reverse-run", s.run_id("r1"), Mode.APPLY))
    assert plan.left == (late == "n = 77")
    s.is_as_if(*([] if plan.left else [1]))


def test_the_graph_finds_dependents_on_any_page_and_counts_each_untagged_write_once(story, monkeypatch):
    monkeypatch.setattr(untagged, "MOST_LISTED", 5)
    s = story(TABLES).agent("insert into team select generate_series(10, 99)").agent("update t set n = n + 1")
    s.agent("update t set team = 77 where id = 1").agent(
        "insert into t (id, team) select g, 2 from generate_series(100, 150) g"
    )
    s.agent("insert into t (id, team) select g, nullif(g / 250 * 55, 0) from generate_series(200, 250) g")
    s.other("update team set name = 'theirs' where id % 2 = 0 and id > 2")
    found = graph(s.world, s.run_id("r1"), 1)
    assert edges(found) == ["1>3 foreign-key", "1>5 foreign-key"]
    assert found.untagged == 45 and len(found.in_the_way) == 5


def test_partial_keeps_both_halves_of_a_move_whose_row_is_in_conflict(story):
    s = story("""create table p(id int, part int, n int, primary key (id, part)) partition by list (part);
                 create table p1 partition of p for values in (1); create table p2 partition of p for values in (2);
                 insert into p values (1, 1, 0)""")
    s.agent("update p set part = 2").other("update p set n = 5")
    assert s.undo(partial=True) == "drift"
    s.is_as_if()


def test_many_actions_with_a_conflict_each_are_planned_again_without_the_index(story, monkeypatch):
    monkeypatch.setattr(spill_tables, "FEW_FACTS", 0)
    s = story(TABLES).agent("update t set n = 0 where id < 30").agent("update t set n = 0 where id >= 30")
    s.other("update t set n = 7 where id = 9")
    assert s.undo() == "drift ready"
    s.is_as_if(2)


@pytest.mark.parametrize(("constraint", "conflicts"), [("check (n <> 9)", 2), ("unique (id, team)", 1)])
def test_a_drifted_action_also_counts_the_constraints_that_its_other_rows_would_break(story, constraint, conflicts):
    s = story(TABLES).agent("update t set n = 0").other("update t set doc = '1'; update t set n = 77 where id = 1")
    s.other(f"alter table t add {constraint}")
    assert s.undo() == "drift" and s.plan.verdicts[0].conflicts == conflicts


@pytest.mark.parametrize(
    ("earlier", "late", "status"),
    [
        ("update t set code = 'theirs' where id = 9", None, "drift"),
        (None, "update t set code = 'theirs' where id = 9", "drift"),
        ("insert into t (id, code) values (100, 'c9')", None, "blocked"),
    ],
)
def test_a_large_action_that_stays_is_not_walked_under_the_locks(story, monkeypatch, earlier, late, status):
    s = story(TABLES).agent("update t set code = code || 'x'; update t set n = 0").agent("update team set name = 'z'")
    if earlier:
        s.other(earlier)
    find, unwind, locked, walked = spill.Spill.find, spill.unwind, [], []
    fill, pending = spill.Spill.fill, [late] if late else []

    def find_after_a_write(self):
        if pending:
            s.other(pending.pop())
        locked.append(True)
        find(self)

    monkeypatch.setattr(spill, "LARGE_ACTION", ROWS // 2)
    monkeypatch.setattr(spill.Spill, "fill", lambda *args: (locked.clear(), fill(*args)))
    monkeypatch.setattr(spill.Spill, "find", find_after_a_write)
    monkeypatch.setattr(spill, "unwind", lambda *args: (walked.extend(locked[:1]), unwind(*args))[1])
    with connect(s.world.dsn) as conn:
        plan = engine.reverse_run(conn, s.world.dsn, Settings(), Request("reverse-run", s.run_id("r1"), Mode.APPLY))
    assert sorted(verdict.status for verdict in plan.verdicts) == [status, "ready"]
    assert len(walked) < 10
    s.is_as_if(2)


def test_of_two_large_actions_that_would_restore_the_same_unique_value_one_goes(story, monkeypatch):
    monkeypatch.setattr(spill, "LARGE_ACTION", 5)
    s = story(TABLES).agent("update t set code = code || 'x' where id <= 30; update t set n = 0 where id <= 30")
    s.other("update t set code = 'c1' where id = 31")
    s.agent("update t set code = code || 'y' where id > 30; update t set n = 0 where id > 30")
    assert s.undo() == "blocked ready"
    s.is_as_if(3)


def test_a_large_action_goes_though_it_is_first_blamed_for_what_a_newer_one_would_break(story, monkeypatch):
    monkeypatch.setattr(spill, "LARGE_ACTION", 5)
    s = story(TABLES).agent("update t set team = 2; update t set doc = '1'").agent("update t set n = 0 where id = 9")
    s.other("alter table t add check (n <> 9 or team > 5)")
    assert s.undo() == "ready blocked"
    s.is_as_if(1)


def test_partial_starts_again_without_a_large_move_that_breaks_a_constraint(story, monkeypatch):
    monkeypatch.setattr(spill, "LARGE_ACTION", 5)
    s = story("""create table p(id int, part int, n int, primary key (id, part)) partition by list (part);
                 create table p1 partition of p for values in (1); create table p2 partition of p for values in (2);
                 create unique index on p1 (n); insert into p select g, 1, g from generate_series(1, 20) g""")
    s.agent("update p set n = n + 100; update p set part = 2").other("insert into p values (99, 1, 3)")
    assert s.undo(partial=True) == "blocked"
    s.is_as_if()


@pytest.mark.parametrize(
    ("write", "later"),
    [
        ("insert into t select generate_series(31, 50), 0", "truncate t"),
        ("update t set n = 2.2", "alter table t alter n type numeric using 1.5"),
    ],
)
def test_a_large_action_is_judged_by_its_live_rows_after_a_write_with_no_images(story, monkeypatch, write, later):
    monkeypatch.setattr(spill, "LARGE_ACTION", 5)
    s = story("create table t(id int primary key, n numeric); insert into t select generate_series(1, 20), 1.5")
    assert s.agent(write).other(later).undo() == "noop"


def test_rows_that_are_undone_already_are_not_walked(story, spills, monkeypatch):
    monkeypatch.setattr(bulk, "WORTH_COMPOSING", 1)
    s = story(TABLES).agent("update t set n = 0 where id <= 50; delete from t where id > 50")
    s.other("update t set n = 77 where id = 9")
    assert s.undo(partial=True) == "drift"
    s.other("update t set n = 1000 where id in (10, 60)")
    spills.clear()
    assert s.undo(force=True) == "drift" and s.plan.verdicts[0].conflicts == 1
    assert {sum(rows for _, rows in each.facts(Says.ASSUMES)) for each in spills} == {1}
    assert s.rows("select id, n from t where n <> id order by id") == [(10, 1000), (60, 1000)]
    assert s.rows("select count(*) from t") == [(ROWS,)]


def test_a_large_action_that_drifts_and_wrote_to_a_lost_table_is_blocked(story, monkeypatch):
    monkeypatch.setattr(spill, "LARGE_ACTION", 5)
    s = story(TABLES).agent("update t set n = 0; update t set doc = '1'; delete from bag")
    assert s.other("update t set n = 7 where id = 9; drop table bag").undo() == "blocked"


def test_sorting_large_items_holds_only_a_few_at_once():
    items = ((n * 37 % 100, n, "x" * 4000) for n in range(200))
    tracemalloc.start()
    try:
        found = [item[:2] for item in spool.in_order_of(items, lambda item: item[0])]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found == sorted((n * 37 % 100, n) for n in range(200))
    assert peak < 50 * 4000


@pytest.mark.parametrize("spilled", [False, True])
@pytest.mark.parametrize("in_the_way", [2, 3, None])
def test_a_key_counts_as_taken_since_if_the_action_that_gave_it_up_stays(story, request, spilled, in_the_way):
    if spilled:
        request.getfixturevalue("spills")
    s = story().agent("update t set id = 7 where id = 1")
    s.agent("update t set n = 0 where id = 2; insert into t (id) values (1); delete from t where id = 1; "
            "update t set n = 0 where id = 3")  # fmt: skip
    if in_the_way:
        s.other(f"update t set n = 5 where id = {in_the_way}")
    assert s.undo() == ("drift drift" if in_the_way else "ready ready")
    s.is_as_if(*() if in_the_way else (1, 2))
