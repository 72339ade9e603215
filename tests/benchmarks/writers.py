"""What gmonk costs the application, on pgbench."""

import os
import re
import statistics
import subprocess
import time
from contextlib import contextmanager

from gmonk.database import connect, scalar
from gmonk.retention.handover import alone
from gmonk.retention.policy import remove_unneeded
from tests.benchmarks.harness import Figure, process_cpu, seconds
from tests.operations.watching import wait_until

CLIENTS = 4
CHANGES = 4  # in one of its transactions
KEYS = {"accounts": "aid", "tellers": "tid", "branches": "bid", "history": "id"}
# The leanest trigger that could serve an undo.
AUDIT_TRIGGER = """
create table audit(id bigserial primary key, xid xid8 default pg_current_xact_id(),
                   tab oid, key text, old jsonb, new jsonb);
create index on audit (tab, key);
create index on audit (xid);
""" + "".join(
    f"""create function audit_{table}() returns trigger language plpgsql as $$ begin
            insert into audit (tab, key, old, new)
            values (tg_relid, coalesce(old.{key}, new.{key}), to_jsonb(old), to_jsonb(new));
            return null;
        end $$;
        create trigger audit after insert or update or delete on pgbench_{table}
        for each row execute function audit_{table}();"""
    for table, key in KEYS.items()
)
# A run that has touched the tables, so that pruning has evidence to pick out: a tenth of the branches' changes.
ONE_TRANSFER = """
update pgbench_accounts set abalance = abalance + 1 where aid = 1;
update pgbench_tellers set tbalance = tbalance + 1 where tid = 1;
update pgbench_branches set bbalance = bbalance + 1 where bid = 1;
insert into pgbench_history values (1, 1, 1, 1, now())"""
WAL = "select (pg_current_wal_insert_lsn() - '0/0')::bigint"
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
    """An empty run id makes a session like one that once had a tag."""
    tag = "" if run is None else f" -c gmonk.run_id={run}"
    return os.environ | {"PGOPTIONS": "-c synchronous_commit=off" + tag}


def load(bench, db, transactions, run=None, protocol="prepared"):
    """Seconds for a fixed number of transactions."""
    options = ["--no-vacuum", f"--client={CLIENTS}", "--jobs=2", f"--protocol={protocol}"]
    report = bench.program(
        "pgbench", *options, f"--transactions={transactions // CLIENTS}", db.dsn, env=environment(run)
    )
    return transactions / float(re.search(r"tps = ([\d.]+)", report)[1])


def await_writers(db):
    """Their CPU time counts once they have ended."""
    wait_until(lambda: not db.query("select from pg_stat_activity where application_name = 'pgbench'"))


def without_autovacuum(bench):
    """Its workers would count as writers."""
    with bench.database() as db:
        db.each(["alter system set autovacuum = off", "select pg_reload_conf()"])


def spent_by(bench, setup, transactions):
    """For each transaction: microseconds of CPU, by who used them, and bytes."""
    with pgbench_database(bench) as db:
        if setup == "trigger":
            db.write(AUDIT_TRIGGER)
        elif setup != "plain":
            db.install().write(ONE_TRANSFER, "earlier")
        db.settle()

        def so_far():
            server, daemon = bench.server_cpu(), process_cpu(db.daemon.pid) if db.daemon else 0
            cpu = {"writer": server["ended"], "decoding": server["walsender"], "storing": server["client backend"]}
            cpu |= {"daemon": daemon, "all": server.total() + daemon}
            sizes = {"wal": db.query(WAL)[0][0], "journal": db.query(JOURNAL_BYTES)[0][0] if db.daemon else 0}
            return {name: 1e6 * used for name, used in cpu.items()} | sizes

        before = so_far()
        wall = load(bench, db, transactions, {"once tagged": "", "tagged": "agent"}.get(setup))
        wall += seconds(db.catch_up) if db.daemon else 0
        await_writers(db)
        spent = {name: total - before[name] for name, total in so_far().items()} | {"wall": wall}
        if setup == "untagged":
            spent["pruning"] = 1e6 * bench.cpu_of(prune_and_vacuum, db)
        return {(setup, name): total / transactions for name, total in spent.items()}


def prune_and_vacuum(db):
    """What the daemon and autovacuum have the server do, once these changes have aged."""
    with connect(db.dsn) as conn, alone(conn, patience=10):
        assert remove_unneeded(conn, scalar(conn, "select pos from gmonk.state"))
        conn.execute("vacuum analyze gmonk.change, gmonk.pack")


def overhead(bench):
    """What gmonk adds to pgbench, over what the audit trigger adds."""
    transactions, setups = bench.size(60_000), ("plain", "trigger", "untagged", "once tagged", "tagged")
    without_autovacuum(bench)
    m = bench.medians(lambda: {key: n for setup in setups for key, n in spent_by(bench, setup, transactions).items()})

    def added(setup, name):
        return m[setup, name] - m["plain", name]

    def figure(what, amount, name, target, unit="µs", more=""):
        theirs = added("trigger", name)
        return Figure(f"{what} / the trigger's", amount / theirs, target, f"{amount:.0f} {unit} to {theirs:.0f}{more}")

    def parts(setup):
        return ": " + ", ".join(f"{who} {added(setup, who):.0f}" for who in ("writer", "decoding", "daemon", "storing"))

    untagged = added("untagged", "all")
    yield figure("CPU of server and daemon, untagged", untagged, "all", "<= 0.75", more=parts("untagged"))
    yield figure("the same with pruning and vacuum", untagged + m["untagged", "pruning"], "all", "<= 0.8")
    yield figure("CPU of server and daemon, all tagged", added("tagged", "all"), "all", "", more=parts("tagged"))
    yield figure("the writer's own CPU", added("untagged", "writer"), "writer", "<= 0.3")
    yield figure("the same in a session that once had a tag", added("once tagged", "writer"), "writer", "<= 0.4")
    yield figure("WAL", added("untagged", "wal"), "wal", "<= 0.35", unit="bytes")
    yield Figure("journal bytes a change, untagged", m["untagged", "journal"] / CHANGES, "<= 45")
    yield Figure("journal bytes a change, all tagged", m["tagged", "journal"] / CHANGES)
    rates = ", ".join(f"{setup} {1 / m[setup, 'wall']:,.0f}" for setup in setups)
    yield Figure("transactions a second, untagged / plain", m["plain", "wall"] / m["untagged", "wall"], "", rates)


def size(bench):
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
