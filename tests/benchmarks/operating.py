"""The operators' other commands and views, in a journal with few runs and in one with many."""

import json
import subprocess
import sys
from functools import partial

from tests.benchmarks.harness import Figure, seconds
from tests.benchmarks.undo import table
from tests.benchmarks.wide import growth
from tests.support import GMONK

VIEWS = "runs", "actions", "changes", "effects", "removal", "audit_log", "coverage"
COMMANDS = (
    "runs", "runs --sort size", "show busy", "effects", "effects busy --open", "report busy", "reverse-plan busy",
    "resolve busy 1-{runs}", "status", "doctor", "agent list", "stop run-1", "resume run-1", "pin run-1",
    "unpin run-1", "history t --key id=1", "untagged", "prune --dry-run", "prune", "erase t --key id=2",
    "adopt found --table t", "reverse-run run-3", "exec -- true",
)  # fmt: skip
# It answers each request at once.
MCP_SERVER = """
import json, sys
for line in sys.stdin:
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": {"content": []}}), flush=True)"""


def operating(bench):
    """Each run wrote one row, someone else then wrote that row, and one more run recorded as many effects."""

    def measure(runs):
        with bench.database(table(runs)) as db:
            numbers = range(1, runs + 1)
            db.install().each(
                f"begin; set local gmonk.run_id = 'run-{n}'; update t set n = n + 1 where id = {n}; commit"
                for n in numbers
            )
            db.each(f"update t set note = 'theirs' where id = {n}" for n in numbers)
            db.each((f"""select gmonk.record_effect('mail', '{{"to": {n}}}', null)""" for n in numbers), "busy")
            db.settle()
            spent = {f"gmonk.{view}": seconds(db.query, f"select * from gmonk.{view}") for view in VIEWS}
            return spent | {each: db.timed(*each.format(runs=runs).split(), expect=(0, 3)) for each in COMMANDS}

    yield from growth(bench, "runs", 20_000, measure)


def mcp(bench):
    calls = bench.size(1000)
    server = [sys.executable, "-c", MCP_SERVER]

    def call_through(command):
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:

            def call(n):
                request = {"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": {"name": "mail"}}
                print(json.dumps(request), file=child.stdin, flush=True)
                assert json.loads(child.stdout.readline())["id"] == n

            call(0)
            return sum(map(partial(seconds, call), range(1, calls + 1)))

    def one():
        with bench.database(table(1)) as db:
            proxy = [GMONK, "mcp", "--dsn", db.install().dsn, "--", *server]
            spent = {"direct": call_through(server), "wrapped": call_through(proxy)}
            assert db.journal("select count(*) from gmonk.effects") == [(calls + 1,)]
            return spent

    m = bench.medians(one)
    yield Figure("ms that gmonk mcp adds to a tool call", 1000 * (m["wrapped"] - m["direct"]) / calls)


BENCHMARKS = [operating, mcp]
