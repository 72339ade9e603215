import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gmonk
from gmonk.sdk import idle_connections

RECORDERS = "select pid, state from pg_stat_activity where application_name = 'recorder'"
EFFECTS = "select run_id, count(*) from gmonk.effects where state = 'recorded' and args -> 'n' = captured group by 1"

# The child ends as a program does, with its exit handlers, while the parent goes on recording.
FORKS = """
import gmonk, os, sys
echo = gmonk.tool("echo")(lambda n: n)
with gmonk.run("parent", dsn=sys.argv[1]):
    echo(0)
child = os.fork()
with gmonk.run("parent" if child else "child", dsn=sys.argv[1]):
    for n in range(20):
        echo(n)
    if child:
        assert os.wait()[1] == 0
        echo(20)
"""


def test_connections_are_kept_and_survive_cuts_threads_and_forks(world, monkeypatch):
    dsn = f"{world.start().dsn} application_name=recorder"
    echo = gmonk.tool("echo")(lambda n: n)

    def record(run, n=0):
        with gmonk.run(run, dsn=dsn):
            echo(n)
        return world.query(RECORDERS) if run == "alone" else None

    ((first, state),) = record("alone")
    assert (state, record("alone")) == ("idle", [(first, "idle")])
    world.query("select pg_terminate_backend(%s, 5000)", first)
    ((second, _),) = record("alone")
    with monkeypatch.context() as patch:
        patch.setattr(idle_connections, "LONGEST_IDLE", -1)
        assert [each for each in record("alone") if each[0] not in (first, second)]

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: record(f"thread {n % 2}", n), range(40)))
    forked = subprocess.run([sys.executable, "-c", FORKS, dsn], capture_output=True, text=True)
    assert (forked.returncode, forked.stderr) == (0, "")
    assert dict(world.journal(EFFECTS)) == {"alone": 4, "thread 0": 20, "thread 1": 20, "parent": 22, "child": 20}
