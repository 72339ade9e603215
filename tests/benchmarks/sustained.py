"""Whether the journal's files stop growing under a steady load, with only the daemon and autovacuum to tend them."""

import subprocess
import time
from contextlib import ExitStack

from tests.benchmarks.harness import Figure
from tests.benchmarks.writers import ONE_TRANSFER, environment, pgbench_database

LIMIT_MB, RUN_SECONDS, RATE = 24, 20, 500
# What takes a minute by default takes two seconds.
SETTINGS = f"retention: {{max_size_mb: {LIMIT_MB}, run_days: {RUN_SECONDS / 86400:f}, check_seconds: 2}}"
AUTOVACUUM = ["alter system set autovacuum_naptime = 2", "select pg_reload_conf()"]
FILES = """
select relname, pg_total_relation_size(oid) / 2.0 ^ 20 from pg_class
where relnamespace = 'gmonk'::regnamespace and relkind = 'r' order by 2 desc"""


def sustained(bench):
    """One client binds its values and one sends literals, which are stored too. A new run writes every second."""
    duration = bench.size(600)
    with pgbench_database(bench) as db, ExitStack() as clients:
        db.each(AUTOVACUUM)
        (db.folder / "gmonk.yaml").write_text(SETTINGS)
        db.timed("install")
        db.start_daemon()
        for protocol in "prepared", "simple":
            options = ["--no-vacuum", f"--protocol={protocol}", f"--rate={RATE}", f"--time={duration}", db.dsn]
            command = [bench.cluster.bin / "pgbench", *options]
            client = clients.enter_context(subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL))
        sizes = []
        while client.poll() is None:
            db.write(ONE_TRANSFER, f"run-{len(sizes)}")
            sizes.append(sum(size for _, size in db.query(FILES)))
            time.sleep(1)
        assert client.returncode == 0
        largest = ", ".join(f"{table} {size:.1f}" for table, size in db.query(FILES)[:4])
    fifths = [sizes[fifth * (len(sizes) - 1) // 5] for fifth in range(1, 6)]
    detail = "MB after each fifth of the time: " + ", ".join(f"{size:.1f}" for size in fifths)
    yield Figure("growth of the journal's files in the last two fifths", fifths[4] / fifths[2], "<= 1.05", detail)
    yield Figure("the files / retention.max_size_mb", fifths[4] / LIMIT_MB, "", largest)


BENCHMARKS = [sustained]
