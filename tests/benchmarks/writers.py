"""What gmonk costs the application, on pgbench."""

import os
import re
import statistics
import subprocess
import time
from contextlib import contextmanager

from tests.benchmarks.harness import Figure, seconds

CLIENTS = 4
AUDIT_TRIGGER = """
create table audit(id bigserial primary key, at timestamptz default now(), tab oid, old jsonb, new jsonb);
create function audit() returns trigger language plpgsql as $$ begin
    insert into audit (tab, old, new) values (tg_relid, to_jsonb(old), to_jsonb(new)); return null;
end $$;
""" + "".join(
    f"create trigger audit after insert or update or delete on pgbench_{table} for each row execute function audit();"
    for table in ("accounts", "tellers", "branches", "history")
)
JOURNAL_BYTES = """
select sum(pg_total_relation_size(oid))::bigint from pg_class
where relnamespace = 'gmonk'::regnamespace and relkind = 'r'"""


@contextmanager
def pgbench_database(bench):
    with bench.database() as db:
        bench.program("pgbench", "--initialize", "--scale=10", "--quiet", db.dsn)
        db.write("alter table pgbench_history add id bigserial primary key")
        yield db


def environment(run=None):
    return os.environ | {"PGOPTIONS": "-c synchronous_commit=off" + (f" -c gmonk.run_id={run}" if run else "")}


def load(bench, db, transactions, run=None, protocol="prepared"):
    """Seconds for a fixed number of transactions."""
    options = ["--no-vacuum", f"--client={CLIENTS}", "--jobs=2", f"--protocol={protocol}"]
    report = bench.program(
        "pgbench", *options, f"--transactions={transactions // CLIENTS}", db.dsn, env=environment(run)
    )
    return transactions / float(re.search(r"tps = ([\d.]+)", report)[1])


def overhead(bench):
    transactions = bench.size(100_000)

    def one(kind):
        with pgbench_database(bench) as db:
            if kind == "trigger":
                db.write(AUDIT_TRIGGER)
            elif kind != "plain":
                db.install(daemon=kind != "stopped")
            db.settle()
            spent = load(bench, db, transactions, "agent" if kind == "tagged" else None)
            return spent + (seconds(db.catch_up) if db.daemon else 0)

    m = bench.medians(lambda: {kind: one(kind) for kind in ("plain", "stopped", "trigger", "untagged", "tagged")})
    rate = {kind: f"{transactions / spent:,.0f}" for kind, spent in m.items()}
    for kind, target in (("untagged", "<= 0.5"), ("tagged", "<= 0.9")):
        share = (m[kind] - m["plain"]) / (m["trigger"] - m["plain"])
        detail = f"{rate[kind]} tps; trigger {rate['trigger']}, plain {rate['plain']}"
        yield Figure(f"time added to {kind} pgbench / the audit trigger's", share, target, detail)
    yield Figure(
        "pgbench with the daemon stopped / plain", m["plain"] / m["stopped"], ">= 0.85", f"{rate['stopped']} tps"
    )


def size(bench):
    def one():
        with pgbench_database(bench) as db:
            db.install()
            empty = db.query(JOURNAL_BYTES)[0][0]
            load(bench, db, bench.size(60_000))
            ((changes,),) = db.journal("select count(*) from gmonk.change")
            return {"bytes": (db.query(JOURNAL_BYTES)[0][0] - empty) / changes}

    yield Figure("journal bytes a change on pgbench", bench.medians(one)["bytes"], "<= 180")
    rows, updates = bench.size(200), 20
    setup = f"""create table t(id int primary key, n int, body text);
        insert into t select g, 0, string_agg(md5(g || ':' || h), '') from generate_series(1, {rows}) g,
            generate_series(1, 3000) h group by g"""
    with bench.database(setup) as db:
        db.install().write("update t set n = 1")
        db.catch_up()
        once = db.query(JOURNAL_BYTES)[0][0]
        db.each(["update t set n = n + 1"] * updates)
        db.catch_up()
        each = (db.query(JOURNAL_BYTES)[0][0] - once) / rows / updates
    yield Figure("journal bytes an update beside an unchanged 96 kB value", each)


def latency(bench):
    duration = max(3, bench.size(15))

    def one():
        with pgbench_database(bench) as db:
            db.write("create table probe(id int primary key)")
            db.install().settle()
            options = ["--no-vacuum", f"--client={CLIENTS}", "--protocol=prepared", "--rate=2000", f"--time={duration}"]
            visible = "select from gmonk.changes where run_id = %s"
            waits = []
            command = [bench.cluster.bin / "pgbench", *options, db.dsn]
            with subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL) as app, db.connect() as conn:
                while app.poll() is None:
                    run = f"probe-{len(waits)}"
                    conn.execute(f"set local gmonk.run_id = '{run}'; insert into probe values ({len(waits)})")
                    committed = time.perf_counter()
                    while not conn.execute(visible, [run]).rowcount:
                        time.sleep(0.002)
                    waits.append(1000 * (time.perf_counter() - committed))
                    time.sleep(len(waits) * 0.0037 % 0.02)  # out of step with the daemon's batches
            return {"p99": statistics.quantiles(waits, n=100)[98], "median": statistics.median(waits)}

    m = bench.medians(one)
    yield Figure(
        "ms from commit to visible at 2,000 tps, 99th percentile", m["p99"], "<= 100", f"median {m['median']:.0f}"
    )


BENCHMARKS = [overhead, size, latency]
