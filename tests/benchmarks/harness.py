"""Databases, clocks and figures for the benchmarks."""

import os
import re
import statistics
import subprocess
import time
import uuid
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psycopg
from psycopg.conninfo import make_conninfo

from gmonk.database import connect
from gmonk.install.installer import install
from gmonk.journal.barrier import catch_up
from gmonk_demo.sandbox import Cluster
from tests.conftest import drop_database
from tests.support import GMONK, World


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    target: str = ""  # such as "<= 2.5"
    detail: str = ""

    @property
    def missed(self):
        if not self.target:
            return False
        symbol, bound = self.target.split()
        return self.value > float(bound) if symbol == "<=" else self.value < float(bound)

    def __str__(self):
        return f"{self.what:<58} {self.value:>8.2f} {self.target:<8}{'MISSED' if self.missed else '':<7}{self.detail}"


class Database(World):
    def install(self, daemon=True):
        with connect(self.dsn) as conn:
            install(conn, None, patience=5)
        if daemon:
            self.start_daemon()
            self.catch_up()
        return self

    def catch_up(self):
        with connect(self.dsn) as conn:
            catch_up(conn)

    def settle(self):
        """So that a measurement does not pay for what came before it."""
        if self.daemon:
            self.catch_up()
        self.write("checkpoint")

    def timed(self, *args, expect=(0,)):
        """Seconds for a whole gmonk process."""
        return self.measured(*args, expect=expect)[0]

    def measured(self, *args, expect=(0,)):
        """Its seconds and its peak memory in MB."""
        with (self.folder / "output").open("w+") as output:
            started = time.perf_counter()
            child = subprocess.Popen(
                [GMONK, *map(str, args)], env=os.environ | self.env, cwd=self.folder, stdout=output, stderr=output
            )
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - started
            child.returncode = os.waitstatus_to_exitcode(status)
            output.seek(0)
            assert child.returncode in expect, output.read()[-2000:]
        return seconds, usage.ru_maxrss / 1024

    def latest_reversal(self):
        return self.query("select run_id from gmonk.reversal order by id desc limit 1")[0][0]

    def each(self, statements, run=None):
        """One transaction for each, without waiting for the disk."""
        with self.connect(run, prepare_threshold=None) as conn:
            conn.execute("set synchronous_commit = off")
            for statement in statements:
                conn.execute(statement)

    def daemon_peak(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.daemon.pid}/status").read_text())[1]) / 1024


@dataclass
class Bench:
    cluster: Cluster
    folder: Path
    scale: float
    rounds: int

    def size(self, full):
        return max(1, round(full * self.scale))

    @contextmanager
    def database(self, setup=""):
        name = f"bench_{uuid.uuid4().hex[:8]}"
        with psycopg.connect(self.cluster.dsn, autocommit=True) as admin:
            admin.execute(f"create database {name}")
        made = Database(make_conninfo(self.cluster.dsn, dbname=name), self.folder, may_fork=False)
        try:
            if setup:
                made.write(setup)
                made.write("vacuum analyze")
            yield made
        finally:
            made.kill_daemon()
            drop_database(self.cluster, name)

    def program(self, name, *args, **options):
        command = [self.cluster.bin / name, *map(str, args)]
        return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout

    def server_cpu(self):
        """Seconds that the server's processes have used so far: those that have ended, and the others by their kind."""
        postmaster = (self.cluster.data / "postmaster.pid").read_text().split()[0]
        with psycopg.connect(self.cluster.dsn, autocommit=True) as admin:
            kinds = dict(admin.execute("select pid, backend_type from pg_stat_activity").fetchall())
            while True:
                ended = process_cpu(postmaster, children=True)
                used = Counter(ended=ended)
                for folder in Path("/proc").glob("[0-9]*"):
                    with suppress(FileNotFoundError, ProcessLookupError):
                        if _stat(folder.name)[1] == postmaster:
                            used[kinds.get(int(folder.name), "ended")] += process_cpu(folder.name)
                if ended == process_cpu(postmaster, children=True):  # else one was missed, or counted twice
                    return used

    def cpu_of(self, work, *args, **options):
        """Seconds of CPU for the server and for the programs that `work` runs."""

        def so_far():
            return self.server_cpu().total() + process_cpu("self", children=True)

        before = so_far()
        work(*args, **options)
        return so_far() - before

    def spent_on(self, name, work, *args):
        """A round's measurements of `work`: its seconds of CPU under this name, and its seconds by the clock."""
        wall = []
        return {name: self.cpu_of(lambda: wall.append(seconds(work, *args))), f"{name} wall": wall[0]}

    def medians(self, one_round):
        """A round returns named measurements, a baseline among them, so that each ratio is from one stretch of time."""
        samples = defaultdict(list)
        for _ in range(self.rounds):
            for name, value in one_round().items():
                samples[name].append(value)
        return {name: statistics.median(values) for name, values in samples.items()}


def seconds(work, *args, **options):
    started = time.perf_counter()
    work(*args, **options)
    return time.perf_counter() - started


def _stat(pid):
    """The fields of /proc/PID/stat that follow the program's name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def process_cpu(pid, children=False):
    """Seconds, in all its threads; or in those of its children that have ended."""
    return sum(map(int, _stat(pid)[13:15] if children else _stat(pid)[11:13])) / os.sysconf("SC_CLK_TCK")
