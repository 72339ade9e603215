"""An undo that is killed, or that meets the application's locks, is applied whole or not at all."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gmonk.database import connect
from gmonk.errors import GmonkError
from gmonk.reversal import engine, transaction
from gmonk.reversal.model import Mode, Request
from gmonk.settings import Settings
from tests.operations.truth import Replay
from tests.operations.watching import WAITING, wait_until

TWO = """
create table a(id int primary key, n int); create table b(id int primary key, n int);
insert into a values (1, 100); insert into b values (1, 100)"""
TRANSFER = "update a set n = n - 10; update b set n = n + 10"
BALANCES = "select a.n, b.n from a, b"


@pytest.fixture
def replay(world):
    world.start(TWO)
    made = Replay(world.dsn)
    world.write(TRANSFER, run="r1")
    return made


def test_an_undo_killed_after_its_writes_and_before_its_commit(world, replay):
    with world.connect() as dba, dba.transaction():
        dba.execute("lock gmonk.audit")  # the entry is the last thing that an undo writes
        with world.spawn("reverse-run", "r1") as undo:
            wait_until(lambda: world.query(WAITING, dba.info.backend_pid))
            undo.kill()
    replay.check()
    assert world.query(BALANCES) == [(90, 110)]
    assert world.query("select run_id, state from gmonk.runs") == [("r1", "applied")]

    assert world.gmonk("reverse-run", "r1").applied == ["r1:1"]
    assert world.snapshot() == world.initial
    replay.check()


def test_in_a_deadlock_the_undo_gives_way_and_tries_again(world, replay):
    with ThreadPoolExecutor() as pool, world.connect() as application:
        with application.transaction():
            application.execute("update b set n = n + 1")
            undo = pool.submit(world.gmonk, "reverse-run", "r1")
            wait_until(lambda: world.query(WAITING, application.info.backend_pid))
            application.execute("update a set n = n + 1")  # which the undo holds
        assert undo.result().applied == ["r1:1"]
    assert world.query(BALANCES) == [(101, 101)]
    replay.check()


def test_a_lock_that_never_comes_ends_in_an_error_that_names_its_holder(world, replay, monkeypatch):
    monkeypatch.setattr(transaction, "PATIENCE", 0)
    monkeypatch.setattr(transaction, "ATTEMPTS", 3)
    with world.connect() as application, application.transaction(), connect(world.dsn) as conn:
        application.execute("update b set n = n + 1")
        with pytest.raises(GmonkError, match=rf"3 attempts.*public\.b.*pid {application.info.backend_pid} "):
            engine.reverse_run(conn, world.dsn, Settings(), Request("reverse-run", "r1", Mode.APPLY))
    assert world.query(BALANCES) == [(90, 111)]
    assert world.query("select outcome from gmonk.audit_log") == [("failed",)]
    replay.check()
