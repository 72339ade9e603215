"""pgbench, transfers and an import, with agents, adoption, undos and pruning, while the daemon is often killed.

gmonk runs without a superuser. See docs/operations.md.
"""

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

from gmonk_demo.sandbox import Cluster
from tests.operations.truth import Replay
from tests.operations.watching import log_of
from tests.reversal.traffic import Clients, start_without_superuser, transfers
from tests.support import World

# Long enough for the replay to read each change before it is pruned.
SETTINGS = f"retention: {{run_days: {120 / 86400:f}, untagged_hours: {60 / 3600:f}, check_seconds: 86400}}"
WALLETS, IMPORT_ROWS = 2000, 10_000
SETUP = f"""
create table wallets(id int primary key, n int); insert into wallets select generate_series(1, {WALLETS}), 0;
create table imported(id bigserial primary key, n int)"""
TRANSFER = """
update pgbench_accounts set abalance = abalance + {delta} where aid = {aid};
update pgbench_tellers set tbalance = tbalance + {delta} where tid = {tid};
update pgbench_branches set bbalance = bbalance + {delta} where bid = 1;
insert into pgbench_history values ({tid}, 1, {aid}, {delta}, clock_timestamp(), '{run}')"""
DAMAGE = "lock wallets in exclusive mode; update wallets set n = n + 10"
HOLDS_RUN_LOCK = "select from pg_locks where locktype = 'advisory' and objid = hashtext(%s)::oid"
DEADLOCKS = "select deadlocks from pg_stat_database where datname = current_database()"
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
            run, size = f"{name}-{number}", chance.randint(1, 20)
            with self.world.connect(run) as conn:
                for _ in range(size):
                    aid, tid, delta = chance.randint(1, 1000), chance.randint(1, 10), chance.randint(1, 5000)
                    conn.execute(TRANSFER.format(aid=aid, tid=tid, delta=delta, run=run))
                    time.sleep(chance.uniform(0, 0.1))
            actions = self.world.journal("select seq, changes from gmonk.actions where run_id = %s order by 1", run)
            assert actions == [(seq + 1, 4) for seq in range(size)], f"{run} has the actions {actions}"
            self.count(runs=1, agent_transfers=size)
            if chance.random() < 0.5:
                self.standing[run] = size
            else:
                self.undo(run, size, chance)
                self.count(undone_transfers=size)

    def damage_wallets(self):
        """Each undo needs every row that the transfers take."""
        chance = random.Random(f"{self.seed} wallets")
        for number in itertools.count():
            if self.done.wait(chance.uniform(0, 5)):
                return
            run = f"bulk-{number}"
            if number % 2:
                self.world.write(DAMAGE, run)
            else:
                self.adopt(run, DAMAGE)
            self.undo(run, 1, chance)
            self.count(bulk_undos=1)

    def adopt(self, run, statement):
        """Write with no tag, so that the changes have to be taken out of packs that they share with others."""
        with self.world.connect() as conn, conn.transaction():
            conn.execute(statement)
            (xid,) = conn.execute("select pg_current_xact_id()::text").fetchone()
        assert self.world.gmonk("adopt", run, "--xid", xid).code == 0
        self.count(adoptions=1)

    def import_rows(self):
        """Each transaction puts the daemon behind."""
        while not self.done.wait(4):
            self.world.write(f"insert into imported (n) select generate_series(1, {IMPORT_ROWS})")
            self.count(imported_rows=IMPORT_ROWS)

    def undo(self, run, actions, chance):
        if chance.random() < 0.3:
            with self.world.spawn("reverse-run", run) as first:
                while first.poll() is None and not self.world.query(HOLDS_RUN_LOCK, run):
                    time.sleep(0.01)
                time.sleep(chance.uniform(0, 0.3))
                first.kill()
            self.count(undo_kills=int(first.returncode == -signal.SIGKILL))
        statuses = self.world.gmonk("reverse-run", run).statuses
        assert statuses in (["ready"] * actions, ["noop"] * actions), f"{run}: {statuses}"
        self.count(undos=1)

    def replay_and_prune(self):
        while not self.done.wait(5):
            self.replay.advance()
            pruned = self.world.gmonk("prune").json
            self.count(prunes=1, pruned_changes=pruned["changes"], pruned_runs=len(pruned["runs"]))

    def check(self, clients):
        assert clients.errors == [], f"a transfer between wallets failed: {clients.errors[0]}"
        assert self.world.query(DEADLOCKS) == [(0,)], "a transaction was a deadlock's victim"
        assert self.world.query("select sum(n) from wallets") == [(0,)], "the wallets do not add up"
        self.count(wallet_transfers=clients.commits)
        self.replay.check()
        assert len(set(self.world.query(SUMS)[0])) == 1, "the four sums differ"
        written = dict(self.world.query("select rtrim(filler), count(*) from pgbench_history group by 1"))
        self.count(pgbench_transactions=written.pop(None))
        assert written == self.standing, "the history does not hold exactly the runs that were not undone"
        counts, kinds = self.counts, self.replay.kinds
        made, undone = counts["pgbench_transactions"] + counts["agent_transfers"], counts["undone_transfers"]
        assert (kinds["insert"], kinds["delete"]) == (made + counts["imported_rows"], undone)
        assert kinds["update"] == 3 * (made + undone) + 2 * (clients.commits + WALLETS * counts["bulk_undos"])
        assert self.world.query("select from gmonk.event where kind = 'gap'") == []
        self.count(changes_replayed=self.replay.kinds.total())


def soak(world, pgbench, options):
    subprocess.run([pgbench, "--initialize", "--quiet", world.dsn], check=True, capture_output=True)
    (world.folder / "gmonk.yaml").write_text(SETTINGS)
    start_without_superuser(world, SETUP)
    run = Soak(world, options.seed)
    load = [pgbench, "--no-vacuum", "--client=2", f"--rate={options.rate}", "--time=86400", world.dsn]
    with (
        subprocess.Popen(load, stdout=subprocess.DEVNULL) as application,
        Clients(world, transfers("wallets", WALLETS), pause=4 / options.rate) as clients,
        ThreadPoolExecutor(6) as pool,
    ):
        tasks = [pool.submit(run.be_an_agent, name) for name in ("left", "right")]
        tasks += [pool.submit(run.replay_and_prune), pool.submit(run.kill_daemons, options.kills)]
        tasks += [pool.submit(run.damage_wallets), pool.submit(run.import_rows)]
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
    run.check(clients)
    return run.counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="how often to kill the daemon")
    parser.add_argument("--rate", type=int, default=200, help="transactions a second, of pgbench and of transfers")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with Cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        world = World(cluster.dsn, Path(folder), may_fork=False)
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
    print("No change was lost or doubled, and no transaction of the application failed.")


if __name__ == "__main__":
    main()
