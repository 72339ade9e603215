"""Whatever is committed before an undo holds its locks is known to it, and to a preview."""

import signal

import pytest

from gmonk.database import connect
from gmonk.reversal import engine, table
from gmonk.reversal.model import Mode, Request
from gmonk.settings import Settings
from tests.operations.watching import wait_until
from tests.reversal.traffic import LOCK_WAITS, in_background

DELETE, UPDATE = "delete from t where id = 1", "update t set note = 'agent' where id = 1"


@pytest.mark.parametrize("command", ["reverse-run", "reverse-plan"])
@pytest.mark.parametrize(
    ("action", "theirs"),
    [
        (DELETE, "alter table t alter n type int using n * 2"),
        (DELETE, "truncate t"),
        (UPDATE, "alter table t alter n type bigint"),
        (UPDATE, "alter table t rename note to remark"),
    ],
)
def test_a_schema_change_that_commits_while_the_undo_waits_counts_as_if_it_had_come_first(
    world, command, action, theirs
):
    world.start().write(action, "agent")
    with world.connect() as migration:
        migration.execute(f"begin; {theirs}")
        with in_background(world, command, "agent") as undoing:
            wait_until(lambda: world.query(LOCK_WAITS))
            world.daemon.send_signal(signal.SIGSTOP)  # so that the table is opened before the journal has the change
            migration.execute("commit")
            wait_until(lambda: not world.query(LOCK_WAITS))
            world.daemon.send_signal(signal.SIGCONT)
            assert undoing.statuses() == ["drift" if action == DELETE else "ready"]
    assert world.query("select t::text from t where id = 1") == (
        [] if action == DELETE else [("(1,100,a)" if command == "reverse-run" else "(1,100,agent)",)]
    )


def undo_with(world, monkeypatch, mode, meanwhile):
    """The statements commit after the undo has read the history, and before it locks a row."""
    find, pending = table.TableWork.find_bulk, list(meanwhile)

    def finding(self, may_skip):
        while pending:
            world.write(pending.pop(0))
        find(self, may_skip)

    monkeypatch.setattr(table.TableWork, "find_bulk", finding)
    with connect(world.dsn) as conn:
        plan = engine.reverse_run(conn, world.dsn, Settings(), Request("reverse-run", "agent", mode))
    return [verdict.status for verdict in plan.verdicts]


@pytest.mark.parametrize("mode", [Mode.APPLY, Mode.PREVIEW])
def test_a_function_that_is_replaced_meanwhile_is_read_as_it_ran(world, monkeypatch, mode):
    define = "create or replace function touch() returns void language sql as $$update t set {} where id = 1$$"
    world.start().write(define.format("n = n + 1"))
    world.write(UPDATE, "agent")
    world.write("select touch()")
    assert world.gmonk("reverse-plan", "agent").statuses == ["ready"]
    meanwhile = [define.format("n = n + 1, note = 'agent'"), "select touch()"]
    assert undo_with(world, monkeypatch, mode, meanwhile) == ["drift"]
