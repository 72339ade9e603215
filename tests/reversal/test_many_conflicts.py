"""More conflicts and selected rows than are held at once. Each limit is lowered to a few rows."""

import pytest

from gmonk.database import connect
from gmonk.display.conflict_list import in_order
from gmonk.errors import GmonkError
from gmonk.journal import row_conditions
from gmonk.journal.position_set import PositionSet
from gmonk.reversal import blame, bulk, chains, engine, loading, schema_steps, selection, table, writer
from gmonk.reversal.model import Mode, Request, Selection
from gmonk.settings import Exclude, Settings

ROWS = 60
USERS = f"""create table u(id int primary key, email text unique, boss int references u, n int default 0);
            insert into u select g, 'u' || g from generate_series(1, {ROWS}) g"""
TAKE = f"insert into u select -g, 'u' || g from generate_series(1, {ROWS}) g where g % 3 > 0"


@pytest.fixture(autouse=True)
def few_at_once(monkeypatch):
    for module in (writer, blame, chains):
        monkeypatch.setattr(module, "VIOLATIONS_AT_ONCE", 7)
    for module in (blame, selection, row_conditions):
        monkeypatch.setattr(module, "PAGE", 20)
    monkeypatch.setattr(schema_steps, "ENTRIES_AT_ONCE", 1)
    monkeypatch.setattr(blame, "PAGE_WEIGHT", 15_000)


def test_a_position_set_is_a_set():
    some, others = {0, 5, 1023, 1024, 1 << 62}, {5, 7, 1024}
    assert list(PositionSet(some) - PositionSet(others)) == sorted(some - others)
    assert len(PositionSet(some)) == 5 and 1023 in PositionSet(some) and 6 not in PositionSet(some)
    assert not PositionSet(others) - PositionSet(others).copy()


@pytest.mark.parametrize("holes", [0, 1000])
def test_partial_leaves_bulk_changes_that_break_a_constraint_without_loading_them(story, monkeypatch, holes):
    monkeypatch.setattr(bulk, "FEW_HOLES", holes)
    s = story(USERS).agent("delete from u").other(TAKE)
    assert s.undo(lists_conflicts=True) == "blocked"
    assert [entry.key["id"] for _, entry in in_order(s.plan)] == [str(id) for id in range(1, ROWS + 1) if id % 3]
    with monkeypatch.context() as patch:
        patch.delattr(table.TableHistory, "load_positions")
        assert s.undo(partial=True) == "blocked" and s.plan.verdicts[0].conflicts == 40
    assert s.rows("select count(*), max(id % 3) from u where id > 0") == [(20, 0)]
    s.other("delete from u where id < 0")
    assert s.undo() == "ready"
    s.is_as_if(1, 2, 3)


@pytest.mark.parametrize("in_memory", [0, loading.IN_MEMORY])
def test_partial_follows_a_chain_of_the_planners_rows_across_pages(story, monkeypatch, in_memory):
    monkeypatch.setattr(loading, "IN_MEMORY", in_memory)
    s = story(f"{USERS}; update u set boss = id - 1 where id > 20")
    s.agent("update u set n = 1; delete from u").other(
        "insert into u select -g, 'u' || g from generate_series(9, 20) g"
    )
    assert s.undo(partial=True) == "blocked" and s.plan.verdicts[0].conflicts == ROWS - 8
    assert s.rows("select count(*), max(id), max(n) from u where id > 0") == [(8, 8, 0)]


def test_the_conflicts_of_truncated_rows_are_listed_a_thousand_at_a_time(story, monkeypatch):
    sizes, add = [], schema_steps.SchemaConflicts.add
    monkeypatch.setattr(schema_steps.SchemaConflicts, "add", lambda s, e: (sizes.append(len(e["keys"])), add(s, e)))
    s = story("create table t(id int primary key, n int); insert into t select generate_series(1, 2500), 0")
    s.agent("truncate t").other("insert into t select generate_series(1, 2400), 1")
    assert s.undo(lists_conflicts=True) == "drift" and max(sizes) == 1000
    assert [int(entry.key["id"]) for _, entry in in_order(s.plan)] == list(range(1, 2401))


@pytest.mark.parametrize("damage", ["truncate u", "update u set id = -id; update u set n = 1; delete from u"])
def test_a_selection_picks_rows_from_every_page(story, damage):
    s = story(USERS).agent(damage)
    assert s.undo(selection=Selection(tables=["u"], where="id % 4 > 0")) == "ready"
    assert s.rows("select count(*), min(id % 4), max(n) from u") == [(45, 1, 0)]


def test_a_selection_of_too_many_separate_rows_is_refused(story, monkeypatch):
    monkeypatch.setattr(selection, "MOST_SPANS", 10)
    s = story(USERS).agent("update u set n = 1")
    with pytest.raises(GmonkError, match=r"over 10 rows that lie apart.*narrower --where"):
        s.undo(selection=Selection(tables=["u"], where="id % 2 = 0"))
    assert s.undo(selection=Selection(tables=["u"], where="id > 2")) == "ready"


def test_many_rows_that_lack_an_excluded_value_are_planned_within_the_budget(world, monkeypatch):
    monkeypatch.setattr(table, "MANY_UNDECIDED", 5)
    monkeypatch.delattr(table.TableHistory, "load_positions")
    world.start(USERS, Settings(exclude=Exclude(columns=["public.u.email"])))
    world.write("update u set email = email || 'x' where id <= 20", "updates")
    world.write("delete from u where id > 20", "deletes")
    world.journal("select")
    for run, rows in ("updates", 20), ("deletes", 40):
        with connect(world.dsn) as conn:
            (verdict,) = engine.reverse_run(conn, world.dsn, Settings(), Request("plan", run, Mode.PREVIEW)).verdicts
        assert (verdict.status, verdict.conflicts) == ("blocked", rows)
