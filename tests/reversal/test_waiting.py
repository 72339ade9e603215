"""A writer never waits for the daemon or the operator, only for an undo's own work."""

import signal
import time

import pytest

from gmonk.database import connect, scalar
from gmonk.errors import SuspendedError
from gmonk.reversal import audit, contested, engine, locking, table
from gmonk.reversal.model import Mode, Request
from gmonk.settings import Settings
from tests.operations.watching import wait_until
from tests.reversal.traffic import LOCK_WAITS, Clients, in_background

GENEROUS = "set lock_timeout = '5s'"
LATER = "update t set n = n + 1 where id = 1"
CHANGES_READ = "select seq_tup_read + idx_tup_fetch from pg_stat_xact_all_tables where relid = 'gmonk.change'::regclass"
COMMANDS = {
    "rows": ("update t set n = n + 10 where id = 1", ["reverse-run", "agent"]),
    "schema": ("alter table t add extra int", ["reverse-run", "agent"]),
    "excise": ("update t set n = n + 10 where id = 1", ["excise", "agent", "1"]),
    "rrr": ("update t set n = n + 10 where id = 1", ["rrr", "agent", "1", "--override", "update t set note = 'z'"]),
}


def undo(world, run="agent"):
    with connect(world.dsn) as conn:
        return engine.reverse_run(conn, world.dsn, Settings(), Request("reverse-run", run, Mode.APPLY))


def holds_t(world):
    query = """select from pg_locks join pg_stat_activity using (pid) where relation = 't'::regclass and granted
               and application_name = 'gmonk' and mode ~ 'RowShare|^Exclusive|AccessExclusive' and state <> 'active'"""
    return world.query(query)


@pytest.mark.parametrize(
    ("kind", "stopped"), [*((kind, "daemon") for kind in COMMANDS), ("rows", "command"), ("rrr", "command")]
)
def test_a_writer_gets_past_an_undo_that_cannot_go_on(world, kind, stopped):
    action, command = COMMANDS[kind]
    world.start().write(action, "agent")
    world.write(LATER)
    with world.connect() as gate, world.connect() as writer:
        gate.execute(f"begin; {LATER}")  # keeps the undo from its locks until the daemon has been stopped
        with in_background(world, *command) as undoing:
            while not holds_t(world):
                wait_until(lambda: world.query(LOCK_WAITS))
                world.daemon.send_signal(signal.SIGSTOP)
                gate.execute("commit")
                deadline = time.monotonic() + 2
                while not holds_t(world) and time.monotonic() < deadline:
                    time.sleep(0.02)
                if not holds_t(world):  # its wait had just run out
                    gate.execute("begin; select from t for update")
                    world.daemon.send_signal(signal.SIGCONT)
            if stopped == "command":
                undoing.send_signal(signal.SIGSTOP)
                world.daemon.send_signal(signal.SIGCONT)
            writer.execute(f"{GENEROUS}; {LATER}")
            undoing.send_signal(signal.SIGCONT)
            world.daemon.send_signal(signal.SIGCONT)
            assert undoing.statuses() == ["ready"]
    assert world.query("select * from t where id = 1") == [(1, 103, "z" if kind == "rrr" else "a")]


def test_a_command_that_falls_silent_in_the_middle_of_a_copy_is_ended(world, monkeypatch):
    world.start().write("update t set n = n + 10", "agent")

    def stalling(self, *args):
        with self._conn.cursor().copy("copy gmonk.overwritten from stdin"):
            world.write(f"{GENEROUS}; {LATER}")

    monkeypatch.setattr("gmonk.reversal.watchdog.HEARTBEAT", 3600)
    monkeypatch.setattr(table.TableWork, "record", stalling)
    world.write(LATER)
    with pytest.raises(SuspendedError, match="silent"):
        undo(world)
    assert world.query("select n from t order by id") == [(112,), (210,), (310,)]


def test_long_work_under_the_locks_is_not_taken_for_silence(world, monkeypatch):
    world.start().write("update t set n = n + 10", "agent")
    world.write(LATER)
    record, writer = table.TableWork.record, Clients(world, lambda _: ["update t set note = note where id = 1"], 1)

    def slow(self, *args):
        writer.__enter__()
        wait_until(lambda: world.query(LOCK_WAITS))
        time.sleep(1.5)
        record(self, *args)
        assert writer.commits == 0

    monkeypatch.setattr(table.TableWork, "record", slow)
    monkeypatch.setattr(table.TableWork, "_is_apart", lambda _: False)  # staged, so no barrier follows the write
    try:
        assert [verdict.applied for verdict in undo(world).verdicts] == [True]
    finally:
        writer.__exit__()


def test_under_the_locks_only_the_rows_written_since_are_planned_again(world, monkeypatch):
    world.start("create table t(id int primary key, n int); insert into t select generate_series(1, 50), 0")
    world.write("update t set n = n + 10", "agent")
    world.write("update t set n = n + 5")
    unwind, find, locked, under_locks = contested.unwind, table.TableWork.find_bulk, [], []

    def finding(self, may_skip):
        world.write(LATER)
        locked.append(True)
        find(self, may_skip)

    def counting(line, *args):
        under_locks.extend([line.changes[0].key] if locked else [])
        return unwind(line, *args)

    monkeypatch.setattr(table.TableWork, "find_bulk", finding)
    monkeypatch.setattr(contested, "unwind", counting)
    undo(world)
    assert under_locks == ["1"]
    assert world.query("select sum(n) from t") == [(251,)]


@pytest.mark.parametrize(("meanwhile", "status"), [("n = 0", "ready"), ("extra = 1", "drift")])
def test_a_schema_change_is_judged_before_its_lock_and_again_by_what_came_since(world, monkeypatch, meanwhile, status):
    world.start().write("alter table t add extra int", "agent")
    world.write("insert into t select generate_series(4, 1100)")
    take, read_under_lock = locking.Locks.take, []

    def taking(self, *args):
        if not self.begun:
            world.write(f"update t set {meanwhile} where id = 1")
        read_under_lock.append(-scalar(self._conn, CHANGES_READ))
        return take(self, *args)

    def recording(conn, *args):
        read_under_lock[0] += scalar(conn, CHANGES_READ)

    monkeypatch.setattr(locking.Locks, "take", taking)
    monkeypatch.setattr(audit, "record", recording)
    world.journal("select")
    world.write("analyze gmonk.change")
    assert [verdict.status for verdict in undo(world).verdicts] == [status]
    assert read_under_lock[0] < 100
