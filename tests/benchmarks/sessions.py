"""What long strings and schema changes cost the application's own backend, in CPU time against no gmonk.

Each measurement opens a connection of its own, so it includes compiling gmonk's functions. No daemon runs.
"""

import os
import time
from functools import partial
from pathlib import Path

from tests.benchmarks.harness import Figure

PARTITION = "create table events_{0} partition of events for values in ({0})"
MIGRATION = (
    "create table m{0}(id bigserial primary key, owner_id bigint references m{0}, name text, at timestamptz)",
    "create index on m{0}(owner_id)",
    "alter table m{0} add status text default 'new'",
    "alter table m{0} add constraint m{0}_name unique (name)",
    "alter table m{0} alter at set default now()",
    "create view v{0} as select id, name from m{0}",
    "create function f{0}() returns bigint language sql as 'select count(*) from m{0}'",
    "comment on table m{0} is 'a model'",
)
ASYNCHRONOUS = {"PGOPTIONS": "-c synchronous_commit=off"}


def backend_seconds(database, statements, run=None):
    with database.connect(run, prepare_threshold=None) as conn:
        conn.execute("set synchronous_commit = off")  # waiting for the disk costs CPU too, and would flatter the ratios
        clock = Path(f"/proc/{conn.info.backend_pid}/schedstat")
        before = int(clock.read_text().split()[0])
        for statement in statements:
            conn.execute(statement)
        time.sleep(0.01)  # the kernel adds the time up when the process has gone to sleep
        return (int(clock.read_text().split()[0]) - before) / 1e9


def restore_seconds(bench, dump, database):
    """pg_restore's backend cannot be asked, but the postmaster is told its time when it has ended."""
    with database.connect() as conn:
        postmaster = Path(f"/proc/{conn.info.backend_pid}/stat").read_text().rpartition(")")[2].split()[1]

    def spent():
        time.sleep(0.3)
        fields = Path(f"/proc/{postmaster}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    before = spent()
    bench.program("pg_restore", "--exit-on-error", "-d", database.dsn, dump, env=os.environ | ASYNCHRONOUS)
    return spent() - before


def compare(bench, what, target, setup, measure):
    def one_round():
        with bench.database(setup) as plain, bench.database(setup) as covered:
            without, with_gmonk = measure(plain), measure(covered.install(daemon=False))
        return {"ratio": with_gmonk / without, "without": without, "with": with_gmonk}

    found = bench.medians(one_round)
    detail = f"{found['with']:.2f} s against {found['without']:.2f} s"
    return Figure(f"{what}, CPU / no gmonk", found["ratio"], target, detail)


def running(statements, run=None):
    return partial(backend_seconds, statements=statements, run=run)


def long_strings(bench):
    count = bench.size(60_000)
    setup = f"create table t(id int primary key, n int); insert into t select generate_series(1, {count}), 0"
    updates = [f"update t set n = n + 1 where id = {n};" for n in range(1, count + 1)]
    loop = f"do $$ begin for i in 1..{count} loop update t set n = n + 1 where id = i; end loop; end $$"
    for what, string, target in (
        (f"string of {count // 4} UPDATEs", "".join(updates[: count // 4]), "<= 3"),
        (f"string of {count} UPDATEs", "".join(updates), "<= 3"),
        ("each with a COMMIT", "commit;".join(updates), "<= 3"),
        ("in a DO block", f"do $$ begin {''.join(updates)} end $$", "<= 3"),
        ("as a loop with one plan", loop, ""),
    ):
        for run in None, "agent":
            yield compare(bench, f"{what}, {'tagged' if run else 'untagged'}", target, setup, running([string], run))


def temporary_tables(bench):
    statements = ["create temp table scratch(id int, v text)", "insert into scratch values (1)", "drop table scratch"]
    for run in None, "agent":
        work = running(statements * bench.size(1000), run)
        yield compare(bench, f"temporary tables, {'tagged' if run else 'untagged'}", "<= 2", "", work)


def partitions(bench):
    count = bench.size(1000)
    parent = "create table events(id int, part int, v text, primary key (id, part)) partition by list (part)"
    setup = ";".join([parent, *map(PARTITION.format, range(count))])
    for what, column in ("ADD COLUMN", "note text"), ("with a default", "n int default 0"):
        work = running([f"alter table events add {column}"])
        yield compare(bench, f"{what} on {count} partitions", "<= 4", setup, work)


def migrations(bench):
    statements = [step.format(n) for n in range(bench.size(200)) for step in MIGRATION]
    yield compare(bench, f"migration of {len(statements)} statements", "<= 4", "", running(statements))
    yield compare(bench, "the same as one string", "<= 4", "", running([";\n".join(statements)]))
    tables = [f"create table c{n}(id int primary key, v text)" for n in range(bench.size(500))]
    yield compare(bench, f"{len(tables)} CREATE TABLEs", "<= 4", "", running(tables))
    dump = bench.folder / "dump"
    with bench.database(";".join(statements)) as source:
        bench.program("pg_dump", "-Fc", "-f", dump, source.dsn)
    yield compare(bench, f"pg_restore of {bench.size(200)} tables", "<= 4", "", partial(restore_seconds, bench, dump))


def untagged_copies(bench):
    """What saving adds to a statement outside any run, in milliseconds for which its tables stay locked."""
    table = """create table orders{0}(id bigint primary key, customer int, total numeric(10, 2), note text);
               insert into orders{0} select n, n % 50000, n / 100.0, md5(n::text) from generate_series(1, {1}) n;"""
    for what, rows, tables, statement in (
        ("TRUNCATE of an empty table", 0, 50, "truncate orders{0}"),
        ("TRUNCATE of 100 rows", 100, 50, "truncate orders{0}"),
        ("DROP TABLE of 100 rows", 100, 50, "drop table orders{0}"),
        ("DROP COLUMN of 100 rows", 100, 50, "alter table orders{0} drop note"),
        ("RENAME COLUMN", 0, 50, "alter table orders{0} rename note to remark"),
        ("DROP TABLE within the limit", bench.size(700_000), 1, "drop table orders{0}"),
        ("DROP TABLE beyond the limit", bench.size(800_000), 1, "drop table orders{0}"),
    ):
        setup = "".join(table.format(n, rows) for n in range(tables))
        with bench.database(setup) as plain, bench.database(setup) as covered:
            statements = [statement.format(n) for n in range(tables)]
            ((size,),) = plain.query("select pg_size_pretty(pg_table_size('orders0'))")
            without = backend_seconds(plain, statements) / tables * 1000
            with_gmonk = backend_seconds(covered.install(daemon=False), statements) / tables * 1000
            ((saved,),) = covered.query("select count(*) from gmonk.saved_row")
        detail = f"{with_gmonk:.1f} ms against {without:.1f} ms, {size}, {saved // tables} rows saved"
        yield Figure(f"untagged {what}, ms of CPU added", with_gmonk - without, "", detail)


BENCHMARKS = [long_strings, temporary_tables, partitions, migrations, untagged_copies]
