"""What cannot be streamed is refused beyond a limit, in words. Each limit is lowered to a few rows."""

import psycopg
import pytest

from gmonk.cli import main
from gmonk.errors import GmonkError
from gmonk.journal import actions, table_history
from gmonk.reversal import loading
from tests.graph.stories import graph

BUMP = "update t set n = n + 1 where id = 1"


def test_a_row_with_too_long_a_history_is_refused_and_the_others_are_not(story, monkeypatch):
    monkeypatch.setattr(loading, "IN_MEMORY", 0)
    monkeypatch.setattr(table_history, "MOST_BY_KEY", 5)
    s = story().agent(BUMP).agent("update t set n = n + 1 where id = 2", run="r2")
    s.other(f"{BUMP}; " * 6 + "update t set n = n + 1 where id = 2")
    for command in s.undo, lambda: graph(s.world, s.run_id("r1"), 1):
        with pytest.raises(GmonkError, match=r"public\.t is too long.*written very often.*limit of 5 changes"):
            command()
    assert s.undo("r2") == "ready"


def test_a_table_with_a_new_key_and_too_many_changes_is_refused(story, monkeypatch):
    s = story().agent(BUMP).other("update t set note = note || 'x' where id > 1")
    s.other("alter table t drop constraint t_pkey, add primary key (note)")
    monkeypatch.setattr(table_history, "MOST_WHOLE", 2)
    with pytest.raises(GmonkError, match="its primary key was changed"):
        s.undo()
    monkeypatch.setattr(table_history, "MOST_WHOLE", 3)
    s.undo()


def test_too_many_actions_are_refused(story, monkeypatch):
    monkeypatch.setattr(actions, "MOST", 2)
    s = story().agent(BUMP, run="r2").agent(BUMP).agent(BUMP)
    with pytest.raises(GmonkError, match="Over 2 actions have followed"):
        graph(s.world, s.run_id("r2"), 1)
    assert s.undo() == "ready ready"
    with pytest.raises(GmonkError, match="at most 2 actions"):
        s.agent(BUMP).undo()


def test_an_undo_that_would_search_too_many_actions_names_the_flag_that_spares_it(story, monkeypatch):
    monkeypatch.setattr(actions, "MOST", 1)
    s = story().agent(BUMP).agent("update t set n = (select n from t where id = 3) where id = 2", run="r2")
    with pytest.raises(GmonkError, match="--by-value"):
        s.undo()
    assert s.undo(by_value=True) == "ready"


@pytest.mark.parametrize("error", [MemoryError(), psycopg.DatabaseError("out of memory for query result")])
def test_running_out_of_memory_is_explained(error):
    assert main._explain(error) == main.OUT_OF_MEMORY
