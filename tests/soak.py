"""pgbench with agents, undos and pruning while the daemon is killed again and again. See docs/operations.md."""

import argparse
import itertools
import random
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gmonk.sandbox import Cluster
from gmonk.settings import Retention, Settings
from tests.operations.truth import Replay
from tests.operations.watching import log_of
from tests.support import World

# Long enough for the replay to read each change before it is pruned.
RETENTION = Retention(run_days=60 / 86400, untagged_hours=30 / 3600, check_seconds=86400)
TRANSFER = """
update pgbench_accounts set abalance = abalance + {delta} where aid = {aid};
update pgbench_tellers set tbalance = tbalance + {delta} where tid = {tid};
update pgbench_branches set bbalance = bbalance + {delta} where bid = 1;
insert into pgbench_history values ({tid}, 1, {aid}, {delta}, clock_timestamp(), '{run}')"""
HOLDS_RUN_LOCK = "select from pg_locks where locktype = 'advisory' and objid = hashtext(%s)::oid"
SUMS = """
select (select sum(abalance) from pgbench_accounts), (select sum(tbalance) from pgbench_tellers),
       (select sum(bbalance) from pgbench_branches), (select sum(delta) from pgbench_history)"""


class Soak:
    def __init__(self, world, seed):
        self.world, self.seed = world, seed
        self.replay = Replay(world.dsn)
        self.done = threading.Event()
        self.standing = {}  # run to its transfers, if it was not undone
        self.counts = Counter()
        self._counting = threading.Lock()

    def count(self, **amounts):
        with self._counting:
            self.counts.update(amounts)

    def kill_daemons(self, kills):
        """Most kills wait until the daemon is capturing; the rest may hit its start."""
        chance = random.Random(self.seed)
        while self.counts["daemon_kills"] < kills and not self.done.is_set():
            if chance.random() < 0.8:
                self.world.journal("select")
            time.sleep(chance.uniform(0, 3))
            assert self.world.daemon.poll() is None, "the daemon ended by itself"
            self.world.kill_daemon()
            self.world.start_daemon()
            self.count(daemon_kills=1)

    def be_an_agent(self, name):
        chance = random.Random(f"{self.seed} {name}")
        for number in itertools.count():
            if self.done.is_set():
                return
            run, transfers = f"{name}-{number}", chance.randint(1, 20)
            with self.world.connect(run) as conn:
                for _ in range(transfers):
                    aid, tid, delta = chance.randint(1, 1000), chance.randint(1, 10), chance.randint(1, 5000)
                    conn.execute(TRANSFER.format(aid=aid, tid=tid, delta=delta, run=run))
                    time.sleep(chance.uniform(0, 0.1))
            actions = self.world.journal("select seq, changes from gmonk.actions where run_id = %s order by 1", run)
            assert actions == [(seq + 1, 4) for seq in range(transfers)], f"{run} has the actions {actions}"
            self.count(runs=1, agent_transfers=transfers)
            if chance.random() < 0.5:
                self.standing[run] = transfers
            else:
                self.undo(run, transfers, chance)

    def undo(self, run, transfers, chance):
        if chance.random() < 0.3:
            with self.world.spawn("reverse-run", run) as first:
                while first.poll() is None and not self.world.query(HOLDS_RUN_LOCK, run):
                    time.sleep(0.01)
                time.sleep(chance.uniform(0, 0.3))
                first.kill()
            self.count(undo_kills=int(first.returncode == -signal.SIGKILL))
        statuses = self.world.gmonk("reverse-run", run).statuses
        assert statuses in (["ready"] * transfers, ["noop"] * transfers), f"{run}: {statuses}"
        self.count(undos=1, undone_transfers=transfers)

    def replay_and_prune(self):
        while not self.done.wait(5):
            self.replay.advance()
            pruned = self.world.gmonk("prune").json
            self.count(prunes=1, pruned_changes=pruned["changes"], pruned_runs=len(pruned["runs"]))

    def check(self):
        self.replay.check()
        assert len(set(self.world.query(SUMS)[0])) == 1, "the four sums differ"
        written = dict(self.world.query("select rtrim(filler), count(*) from pgbench_history group by 1"))
        self.count(pgbench_transactions=written.pop(None))
        assert written == self.standing, "the history does not hold exactly the runs that were not undone"
        transfers = self.counts["pgbench_transactions"] + self.counts["agent_transfers"]
        undone = self.counts["undone_transfers"]
        assert (self.replay.kinds["insert"], self.replay.kinds["delete"]) == (transfers, undone)
        assert self.replay.kinds["update"] == 3 * (transfers + undone)
        assert self.world.query("select from gmonk.event where kind = 'gap'") == []
        self.count(changes_replayed=self.replay.kinds.total())


def soak(world, pgbench, options):
    subprocess.run([pgbench, "--initialize", "--quiet", world.dsn], check=True, capture_output=True)
    world.start("select", Settings(retention=RETENTION))
    run = Soak(world, options.seed)
    load = [pgbench, "--no-vacuum", "--client=2", f"--rate={options.rate}", "--time=86400", world.dsn]
    with subprocess.Popen(load, stdout=subprocess.DEVNULL) as application, ThreadPoolExecutor(4) as pool:
        tasks = [pool.submit(run.be_an_agent, name) for name in ("left", "right")]
        tasks += [pool.submit(run.replay_and_prune), pool.submit(run.kill_daemons, options.kills)]
        for task in tasks:
            task.add_done_callback(lambda _: run.done.set())
        try:
            for task in tasks:
                task.result()
            assert application.poll() is None, "pgbench met an error"
        finally:
            run.done.set()
            application.terminate()
    while world.query("select from pg_stat_activity where application_name = 'pgbench'"):
        time.sleep(0.1)
    run.check()
    return run.counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="how often to kill the daemon")
    parser.add_argument("--rate", type=int, default=200, help="pgbench's transactions a second")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with Cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        world = World(cluster.dsn, Path(folder))
        print(world.query("select version()")[0][0])
        try:
            counts = soak(world, cluster.bin / "pgbench", options)
        except BaseException:
            print(log_of(world)[-5000:])
            raise
        finally:
            world.kill_daemon()
    for name, count in counts.items():
        print(f"{name.replace('_', ' '):<24}{count:>10,}")
    print("No change was lost or doubled.")


if __name__ == "__main__":
    main()
