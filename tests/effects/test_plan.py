"""What the planner relies on, with no run lock around it."""

import json
import subprocess
import sys

from gmonk.database import connect
from gmonk.effects import plan
from gmonk.settings import Settings

CONFIG = """
import gmonk, os, pathlib, signal, time

def refund(call):
    with open("calls", "a") as calls:
        print(call.args["id"], call.idempotency_key, file=calls)
    if not pathlib.Path("crashed").exists():
        pathlib.Path("crashed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.2)
    return gmonk.Outcome(ok=call.args["id"] != 2, detail="token=s3cr3t")

gmonk.register_compensation(
    "charge", captures_from_result=["id"], compensate=lambda got: gmonk.Call("refund", got | {"secret": "s3cr3t"}))
gmonk.register_compensation_executor("refund", refund)
"""
OPERATOR = """
import json, sys
from gmonk.database import connect
from gmonk.effects.plan import compensate
from gmonk.settings import Settings

conn = connect(sys.argv[1])
conn.execute("set role gmonk_operator")
print(json.dumps(list(compensate(conn, Settings(), json.loads(sys.argv[2]), "undo-1").values())))
"""


def test_after_a_crash_two_operators_repeat_only_what_has_not_succeeded(world):
    world.start().write(
        "select gmonk.record_effect('charge', '{}', jsonb_build_object('id', n)) from generate_series(1, 3) n", "r1"
    )
    ids = [row[0] for row in world.journal("select id from gmonk.action order by id desc")]
    (world.folder / "config.py").write_text(CONFIG)

    def operator():
        command = [sys.executable, "-c", OPERATOR, world.dsn, json.dumps(ids)]
        return subprocess.Popen(command, env={"GMONK_CONFIG": "config.py"}, cwd=world.folder, stdout=subprocess.PIPE)

    assert operator().communicate()[0] == b""
    for each in [operator(), operator()]:
        third, second, first = json.loads(each.communicate()[0])
        assert (third, first) == (None, None)
        assert second.startswith("refund failed: token=[gmonk:masked]")

    calls = [line.split() for line in (world.folder / "calls").read_text().splitlines()]
    assert sorted(charge for charge, _ in calls) == ["1", "2", "2", "3", "3"]
    assert len({key for _, key in calls}) == 3
    assert world.query("select undone from gmonk.actions order by seq") == [(True,), (False,), (True,)]
    assert "s3cr3t" not in str(world.query("select * from gmonk.audit_log, gmonk.effects"))
    with connect(world.dsn) as conn:
        assert [(made.seq, made.call.tool) for made in plan.compensated_by(conn, "undo-1")] == [
            (1, "refund"),
            (3, "refund"),
        ]
        assert plan.judge(conn, Settings(), ids)[ids[0]].status == "noop"
