"""How fast the daemon drains a backlog, and in how much memory."""

import os

from tests.benchmarks.harness import Figure, seconds
from tests.benchmarks.undo import table
from tests.benchmarks.writers import load, pgbench_database


def drain_rates(bench, db, make_backlog):
    """Seconds for pg_recvlogical and for `daemon --once` to read the same WAL."""
    db.install(daemon=False).timed("daemon", "--once")
    db.write("select pg_create_logical_replication_slot('baseline', 'pgoutput')")
    make_backlog()
    db.settle()
    ((end, publications),) = db.query("select pg_current_wal_lsn()::text, array_to_string(gmonk.publications(), ',')")
    options = ["-o", "proto_version=1", "-o", f"publication_names={publications}", "-o", "messages=true"]
    where = ["--dbname", db.dsn, "--slot=baseline", "--start", f"--endpos={end}", f"--file={os.devnull}"]
    baseline = bench.spent_on("baseline", bench.program, "pg_recvlogical", *where, "--fsync-interval=0", *options)
    own = bench.spent_on("own", db.timed, "daemon", "--once")
    return baseline | own | {"rows": db.query("select count(*) from gmonk.changes")[0][0]}


def drain(bench):
    rows = bench.size(1_000_000)
    huge = f"update pgbench_accounts set abalance = abalance + 1 where aid <= {rows}"
    backlogs = {
        "one huge transaction": lambda db: db.write(huge),
        "one huge transaction of a run": lambda db: db.write(huge, "agent"),
        "many small transactions": lambda db: load(bench, db, rows // 8),
        "many small ones, with literals": lambda db: load(bench, db, rows // 16, protocol="simple"),
    }  # fmt: skip
    for name, backlog in backlogs.items():

        def one(backlog=backlog):
            with pgbench_database(bench) as db:
                return drain_rates(bench, db, lambda: backlog(db))

        m = bench.medians(one)
        detail = f"{m['rows'] / m['own wall']:,.0f} rows/s; pg_recvlogical {m['rows'] / m['baseline wall']:,.0f}"
        target = {"many small transactions": ">= 0.75", "one huge transaction of a run": ">= 0.6"}.get(name, "")
        yield Figure(f"drain / pg_recvlogical: {name}", m["baseline wall"] / m["own wall"], target, detail)
        detail = f"{m['own']:.1f} s; pg_recvlogical {m['baseline']:.1f} s, each with the server's"
        yield Figure("    the same in rows for a second of CPU", m["baseline"] / m["own"], "", detail)


def text_memory(bench):
    ids = ",".join(map(str, range(bench.size(1_000_000))))  # 7 MB
    padded = "update t set n = n + 1 where id = 1 and '{}{}' <> ';'".format
    script = [f"update t set n = n + {n % 7 + 1} where id = {n + 1};" for n in range(bench.size(170_000))]  # 7 MB
    transactions = {
        f"{bench.size(500)} MB of SQL text": (padded(n, "x" * 50_000) for n in range(bench.size(10_000))),
        f"one statement of {len(ids) / 1e6:.0f} MB": [f"update t set n = n + 1 where id in ({ids})"],
        f"one string of {len(script):,} statements": ["".join(script)],
    }
    for what, statements in transactions.items():
        with bench.database(table(len(script))) as db:
            with db.install().connect("agent", prepare_threshold=None) as conn, conn.transaction():
                for statement in statements:
                    conn.execute(statement)
            assert db.journal("select distinct ops ->> 'n' from gmonk.changes") == [("additive",)]
            yield Figure(f"daemon's peak MB on {what}", db.daemon_peak(), "" if "string" in what else "<= 150")


def memory(bench):
    yield from text_memory(bench)
    rows = bench.size(5_000_000)
    with bench.database(table(rows)) as db:
        db.install().write("update t set n = n + 1", "agent")
        db.catch_up()
        spent, peak = db.measured("reverse-run", "agent")
        db.catch_up()
        yield Figure(f"daemon's peak MB on {rows:,} rows in one transaction", db.daemon_peak(), "<= 150")
        yield Figure("the undo's peak MB", peak, "<= 300", f"{spent:.0f} s")
        db.write("update t set n = n + 1", "contested")
        db.write("update t set n = n + 7")
        db.catch_up()
        spent, peak = db.measured("reverse-run", "contested")
        yield Figure("the undo's peak MB with a later write on every row", peak, "<= 300", f"{spent:.0f} s")


def lookups(bench):
    """One key among ten million untagged changes to its table."""
    rows, updates = bench.size(1_000_000), 10
    with bench.database(table(rows)) as db:
        db.install().write("update t set n = n + 10 where id = 5", "agent")
        db.each(["update t set n = n + 1"] * updates)
        db.write("update t set n = n + 10 where id = 6", "late")
        db.write("update t set note = 'orphan' where id = 7")
        ((xid,),) = db.journal("select xid from gmonk.history('t', 7) order by pos desc limit 1")
        db.settle()
        by_key = """select * from gmonk.changes where table_name = 'public.t' and key = '{"id": "9"}'"""
        for name, query in ("gmonk.history", "select * from gmonk.history('t', 9)"), ("gmonk.changes by key", by_key):
            yield Figure(f"seconds among {rows * updates:,} changes: {name}", seconds(db.query, query), "<= 1")
        for command in (
            "state-at late 1 --table t --key id=9",
            "reverse-plan agent",
            "untagged --since 2s",
            f"adopt orphan --xid {xid}",
            "erase t --key id=9",
        ):
            yield Figure(f"  {command}", db.timed(*command.split()), "<= 1")
        yield Figure("  untagged", db.timed("untagged"))
        yield Figure("  prune", db.timed("prune"))


BENCHMARKS = [lookups, drain, memory]
