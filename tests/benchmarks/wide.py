"""Other shapes of data, every reading interface, and how cost grows with size. These have no targets of their own."""

import json
import threading
import time

import psycopg

import gmonk
from tests import node
from tests.benchmarks import schema_copies
from tests.benchmarks.harness import Figure, seconds
from tests.benchmarks.undo import table
from tests.javascript.project import pg_variables

SERIES = "from generate_series(1, {rows}) g"
PLAIN = f"create table t(id int primary key, n int, note text); insert into t select g, g, 'a' {SERIES}"
WIDE = ", ".join(f"md5(g::text) as c{n}" for n in range(58))
ADD = "update t set n = n + 1"
# For each: how many rows, the tables, and the writes, each with its run.
SHAPES = {
    "60 columns": (50_000, f"""create table t as select g as id, g as n, {WIDE}
        {SERIES}; alter table t add primary key (id)""", [(ADD, "agent")]),
    "8 kB jsonb": (10_000, f"""create table t as select g as id, (select jsonb_object_agg('k' || k, md5(g || ':' || k))
        from generate_series(1, 200) k) as doc {SERIES}; alter table t add primary key (id)""",
        [("update t set doc = doc || '{{\"a\": 1}}'", "agent"), ("update t set doc = doc || '{{\"b\": 1}}'", None)]),
    "uuid and composite key": (100_000, f"""create table t(a uuid, b text, n int, primary key (a, b));
        insert into t select gen_random_uuid(), md5(g::text), g {SERIES}""", [(ADD, "agent"), (ADD, None)]),
    "no key": (100_000, f"create table t as select g as id, g as n {SERIES}", [(ADD, "agent")]),
    "foreign keys": (100_000, f"""{PLAIN}; create table c(id int primary key, t int references t on delete cascade);
        create index on c (t); insert into c select id, id from t""", [("delete from t", "agent")]),
    "written twice by the run": (100_000, PLAIN, [(ADD, "agent"), ("update t set note = 'b'", "agent")]),
    "every row in drift": (100_000, PLAIN, [(ADD, "agent"), ("update t set n = 0", None)]),
}  # fmt: skip


def growth(bench, name, size, measure):
    """The figure is the time at full size over the time at a tenth of it: at most 10 is linear."""
    small, large = (bench.medians(lambda n=n: measure(max(1, n))) for n in (bench.size(size) // 10, bench.size(size)))
    for what, spent in large.items():
        yield Figure(f"growth: {name}: {what}", spent / small[what], "<= 12", f"{spent:.2f} s at {bench.size(size):,}")


def shapes(bench):
    for name, (size, setup, writes) in SHAPES.items():

        def measure(rows, setup=setup, writes=writes):
            with bench.database(setup.format(rows=rows)) as db:
                db.install(daemon=False)
                for statement, run in writes:
                    db.write(statement.format(), run)
                spent = {"capture": db.timed("daemon", "--once")}
                db.start_daemon()
                db.settle()
                spent["reverse-plan"] = db.timed("reverse-plan", "agent", expect=(0, 3))
                spent["reverse-run --force"] = db.timed("reverse-run", "agent", "--force")
                db.settle()
                return spent | {"its undo": db.timed("reverse-run", db.latest_reversal())}

        yield from growth(bench, name, size, measure)


def counter(bench):
    def measure(writes):
        with bench.database(table(1)) as db:
            db.install().write(ADD, "agent")
            db.each(f"update t set n = n + {n % 1000} where id = 1 and {n} >= 0" for n in range(writes))
            db.settle()
            return {"reverse-run": db.timed("reverse-run", "agent")}

    yield from growth(bench, "later writes to a counter, distinct texts", 100_000, measure)


def tables(bench):
    def measure(count):
        with bench.database() as db:
            db.each(
                f"create table t{n}(id int primary key, n int); insert into t{n} values (1, 1)" for n in range(count)
            )
            spent = {"install": db.timed("install")}
            db.start_daemon()
            db.each((f"update t{n} set n = n + 1" for n in range(count)), "agent")
            db.write("update t0 set n = n + 1", "small")
            db.settle()
            spent |= {command: db.timed(command, expect=(0, 3)) for command in ("status", "doctor")}
            spent["the application's CREATE TABLE"] = seconds(db.write, "create table another(id int primary key)")
            spent["reverse-run on one"] = db.timed("reverse-run", "small")
            spent["reverse-run on all"] = db.timed("reverse-run", "agent")
            db.kill_daemon()
            return spent | {"uninstall": db.timed("uninstall", "--yes")}

    yield from growth(bench, "tables", 2000, measure)


VIEWS = {
    "gmonk.runs": "select * from gmonk.runs where run_id = 'small'",
    "gmonk.actions by run": "select * from gmonk.actions where run_id = 'small'",
    "gmonk.changes by run": "select * from gmonk.changes where run_id = 'small'",
    "gmonk.changes by key": """select * from gmonk.changes where table_name = 'public.t' and key = '{"id": "7"}'""",
    "gmonk.history": "select * from gmonk.history('t', 7)",
}


def commands(bench):
    def measure(rows):
        with bench.database(table(rows)) as db:
            db.install().write(ADD, "agent")
            db.write("update t set n = n * 2 where id = 1", "small")
            db.write("update t set note = 'theirs'")
            db.settle()
            spent = {name: seconds(db.query, query) for name, query in VIEWS.items()}
            for command in (
                "runs", "show agent", "show agent 1", "deps agent 1", "state-at agent 1",
                "state-at agent 1 --table t --key id=7",
                "untagged", "adopt theirs --table t --dry-run", "report agent", "status", "effects", "prune",
                "excise agent 1 --dry-run", "rrr agent 1 --exclude",
            ):  # fmt: skip
                spent[command] = db.timed(*command.split(), expect=(0, 3))
            return spent

    yield from growth(bench, "rows", 200_000, measure)


def blocking(bench):
    """The longest that a writer to one of the undone rows waits."""
    rows = bench.size(200_000)

    def one():
        with bench.database(table(rows)) as db:
            db.install().write(ADD, "agent")
            db.settle()
            waits, done = [], threading.Event()

            def application():
                with db.connect() as conn:
                    while not done.wait(0.01):
                        waits.append(seconds(conn.execute, "update t set n = n + 1 where id = 1"))

            writer = threading.Thread(target=application)
            writer.start()
            try:
                return {"undo": db.timed("reverse-run", "agent"), "wait": max(waits)}
            finally:
                done.set()
                writer.join()

    m = bench.medians(one)
    yield Figure(f"seconds that a writer waits for an undo of {rows:,} rows", m["wait"], detail=f"of {m['undo']:.2f} s")


def sdk(bench):
    times = bench.size(2000)

    def one():
        with (
            bench.database(table(1)) as db,
            psycopg.connect(db.install().dsn, options="-c synchronous_commit=off") as conn,
        ):

            def transactions():
                for _ in range(times):
                    conn.execute(ADD)
                    conn.commit()

            spent = {"plain": seconds(transactions)}
            gmonk.attach(conn)
            call = gmonk.tool("nothing")(lambda: {"id": 1})
            with gmonk.run("agent", dsn=db.dsn):
                spent["tagged"] = seconds(transactions)
                started = time.perf_counter()
                for _ in range(times):
                    call()
                return spent | {"effect": time.perf_counter() - started}

    m = {name: 1e6 * spent / times for name, spent in bench.medians(one).items()}
    yield Figure("SDK: microseconds added to a transaction", m["tagged"] - m["plain"], detail=f"to {m['plain']:.0f}")
    yield Figure("SDK: microseconds an effect", m["effect"])
    yield from javascript_sdk(bench, times)


def javascript_sdk(bench, times):
    node.installed(node.SDK)  # where the SDK finds the driver that it records effects with
    node.installed(node.TESTS)

    def one():
        with bench.database(table(1)) as db:
            variables = pg_variables(db.install(daemon=False).dsn) | {"GMONK_DSN": db.dsn}
            return json.loads(node.run("node", "benchmark.mjs", str(times), cwd=node.TESTS, **variables))

    m = bench.medians(one)
    for case in (name.removesuffix(" tagged") for name in m if name.endswith(" tagged")):
        yield Figure(f"JS SDK: CPU µs added, {case}", m[f"{case} tagged"] - m[case], detail=f"to {m[case]:.0f}")
    yield Figure("JS SDK: CPU µs an effect", m["effect"])


def schema(bench):
    rows = bench.size(1_000_000)
    m = bench.medians(lambda: schema_copies.measure(bench.cluster, rows))
    for what in ("save", "restore"):
        detail = f"{m[what]:.2f} s; plain copy {m['plain copy']:.2f} s"
        yield Figure(
            f"{what} a dropped table of {rows:,} rows / a plain copy", m[what] / m["plain copy"], "<= 3", detail
        )


BENCHMARKS = [schema, shapes, counter, tables, commands, blocking, sdk]
