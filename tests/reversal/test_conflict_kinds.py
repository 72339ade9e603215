"""The kinds of conflict, what passes each, and what the operator is told."""

import pytest

from gmonk.display.next_steps import next_steps
from tests.analysis.stock import ADD, HOLD, STOCK, judged, plpgsql, trigger

COUNTED = STOCK + "create table sale(id int primary key, item int, units int); insert into sale values (1, 1, 0);"
COUNTED += plpgsql(
    "f() returns trigger",
    "update stock set sold = sold + coalesce(new.units, 0) - coalesce(old.units, 0) where id = 1; return null",
)
COUNTED += "create trigger f after insert or update or delete on sale for each row execute function f()"
DOCUMENT = """create table d(id int primary key, doc jsonb); insert into d values (1, '{"a": 1, "o": {"x": 1}}')"""


def test_by_value_is_offered_only_where_no_conflict_is_a_change(story):
    told = story(STOCK).agent("update stock set state = 'held'")
    told.other("update stock set state = 'held' where id = 1").other(
        "update stock set sold = 1 where state = 'held' and id = 2"
    )
    assert told.undo() == "drift"
    assert (told.plan.verdicts[0].conflicts, "No one's change would be overwritten" in told.reasons) == (2, True)
    offered = [step.command for step in next_steps(told.plan)]
    assert "--by-value" in offered[1] and "--force" in offered[3]

    told.other("update stock set state = 'lost' where id = 2")
    assert told.undo() == told.undo(by_value=True) == "drift"
    assert told.plan.verdicts[0].conflict_kind == "changed" and "(id=2).state was made lost" in told.reasons
    assert told.undo(by_value=True, partial=True) == "drift"
    assert told.rows("select state, sold from stock order by id") == [("new", 0), ("lost", 1)]


def test_the_command_line_takes_by_value_and_audits_it(story):
    told = story(STOCK).agent(HOLD).other(HOLD)
    run = told.run_id("r1")
    assert told.world.gmonk("reverse-plan", run).json["actions"][0]["conflict_kind"] == "repeated"
    assert told.world.gmonk("excise", run, 1, "--by-value").applied == [f"{run}:1"]
    assert told.rows("select flags -> 'by_value', overwritten from gmonk.audit_log order by id desc limit 1") == [
        (True, None)
    ]


def test_force_composes_what_only_a_read_stood_in_the_way_of(story):
    told = story(STOCK).agent(ADD).other("update stock set qty = qty - 120 where qty >= 120")
    assert told.undo(force=True) == "drift"
    assert told.rows("select qty from stock where id = 1") == [(-70,)]


@pytest.mark.parametrize(
    ("setup", "agent", "later", "setting"),
    [
        ("", ADD, "update stock set qty = 149 where id = 1", "columns: {public.stock.qty: additive}"),
        (
            trigger("before update", "new.sold := old.sold + 1; return new"),
            HOLD,
            ADD,
            "lock_columns: [public.stock.sold]",
        ),
        (
            trigger("before update", "new.note := current_user; return new"),
            HOLD,
            ADD,
            "bookkeeping: {columns: [public.stock.note]}",
        ),
    ],
)
def test_a_reason_names_the_setting_that_would_cure_it(story, setup, agent, later, setting):
    told = story(STOCK + setup).agent(agent).other(later)
    assert told.undo() == "drift" and setting in told.reasons


@pytest.mark.parametrize(
    ("agent", "later"),
    [
        ("insert into sale values (2, 1, 5)", "delete from sale where id = 2"),
        ("update sale set units = 9", "update sale set units = 0"),
        (
            "update sale set units = 9; delete from sale; update stock set qty = qty + 1",
            "insert into sale values (1, 1, 0)",
        ),
    ],
)
def test_what_someone_took_back_is_not_taken_back_twice(story, agent, later):
    told = story(COUNTED).agent(agent).other(later)
    assert judged(told) == "changed"
    assert told.undo(partial=True) == told.undo(by_value=True) == "drift"
    told.is_as_if()


def test_a_merge_with_bound_keys_may_have_written_any_key_of_its_object(story):
    agent = "update d set doc = doc || '{\"a\": 2}'"
    assert (
        judged(story(DOCUMENT).agent(agent).other("update d set doc = jsonb_set(doc, array['o', %s], '2')", "y"))
        == "ready"
    )
    told = story(DOCUMENT).agent(agent).other("update d set doc = doc || %s::jsonb", '{"b": 1}')
    assert judged(told) == "repeated" and "jsonb-merge" in told.reasons
    assert told.undo(by_value=True) == "ready"
    told.is_as_if(1)


def test_force_treats_each_key_as_a_cell(story):
    told = (
        story(DOCUMENT)
        .agent('update d set doc = doc || \'{"a": 2, "n": 1}\'')
        .other('update d set doc = doc || \'{"a": 3, "b": 1}\'')
    )
    assert told.undo(force=True) == "drift"
    assert told.rows("select doc from d") == [({"a": 1, "b": 1, "o": {"x": 1}},)]


@pytest.mark.parametrize(
    ("column", "first", "second"),
    [
        ("c int", "coalesce(c, 0) + 1", "coalesce(c, 0) + 2"),
        ("c numeric default 1", "c + 0.50", "c + 0.250"),
        ("c text[]", "c || '{x}'", "c || '{y}'"),
        ("c jsonb", "coalesce(c, '{}') || '{\"a\": 1}'", "coalesce(c, '{}') || '{\"b\": 1}'"),
    ],
)
def test_runs_undone_oldest_first_leave_the_exact_value(story, column, first, second):
    told = story(f"create table t(id int primary key, {column}); insert into t values (1)")
    told.agent(f"update t set c = {first}").agent(f"update t set c = {second}", run="r2")
    assert told.undo() == told.undo("r2") == "ready"
    told.is_as_if(1, 2)
    assert told.undo("undo") == "ready"
    told.is_as_if(1)


def test_undoing_the_run_that_put_a_part_back_does_not_bring_it_back(story):
    told = story(STOCK).agent("insert into stock values (3)").agent("delete from stock where id = 3", run="r2")
    assert (told.undo(), told.undo("r2")) == ("noop", "drift")
    told.is_as_if()


def test_a_table_that_was_swapped_for_a_copy(story):
    told = (
        story(STOCK)
        .agent(HOLD)
        .other("create table copy as table stock; alter table stock rename to old; alter table copy rename to stock")
    )
    assert judged(told) == "read" and "public.stock" in told.reasons


def test_a_row_that_maintenance_moved_to_another_partition_is_not_gone(story):
    told = story("create table e(id int primary key) partition by list (id); create table rest partition of e default")
    told.agent("insert into e values (1)").other(
        "alter table e detach partition rest; create table one partition of e for values in (1)"
    )
    assert told.other("insert into e table rest").other("delete from rest").undo() == "blocked"


def test_a_reference_to_a_large_object_comes_back_only_while_that_is_there(story):
    setup = "create table f(id int primary key, body oid);"
    setup += "insert into f select g, lo_from_bytea(0, 'x') from generate_series(1, 2) g"
    told = (
        story(setup)
        .agent("delete from f where id = 1")
        .agent("with d as (delete from f returning *) select lo_unlink(body) from d")
    )
    assert told.undo() == "ready blocked" and "large object" in told.reasons
