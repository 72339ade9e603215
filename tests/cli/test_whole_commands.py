"""A command that an error or a reason suggests can be pasted as it is."""

import shlex

import pytest

from gmonk.database import connect
from gmonk.errors import GmonkError
from gmonk.journal.barrier import catch_up
from gmonk.repair import rrr
from gmonk.reversal.model import Mode, Request
from gmonk.settings import Settings


def test_a_repair_that_is_too_large_and_an_unseen_alter_give_whole_commands(world, monkeypatch):
    world.start()
    world.write("update t set n = 0", "my run")
    monkeypatch.setattr(rrr, "MOST_CHANGES", 2)
    with connect(world.dsn) as conn, pytest.raises(GmonkError, match=r": gmonk excise 'my run' 1$"):
        catch_up(conn)
        rrr.repair_run(conn, world.dsn, Settings(), Request("rrr", "my run", Mode.DRY_RUN), {1: None})

    world.write("update gmonk.layout set typmods = '{1,1,1}'")  # as if the table had been altered with no hook
    reasons = world.gmonk("reverse-plan", "my run", "--dsn", f"{world.dsn} connect_timeout=9").reasons
    assert shlex.split(reasons.partition("did not see; run ")[2])[:3] == ["gmonk", "install", "--dsn"]
