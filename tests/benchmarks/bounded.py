"""The memory and time of each command on rows that SQL cannot undo alone."""

from tests.benchmarks.harness import Figure
from tests.benchmarks.wide import ADD, PLAIN, SERIES, WIDE

KEYED = "; alter table t add primary key (id)"
MERGE = "update t set doc = doc || '{{\"%s\": 1}}'"
LARGE = "(select string_agg(md5(g || ':' || k), '') from generate_series(1, 32000) k)"
# For each: how many rows, the tables, and the writes, each with its run.
SHAPES = {
    "written twice": (3_000_000, PLAIN, [(ADD, "agent"), ("update t set note = 'b'", "agent")]),
    "in drift": (3_000_000, PLAIN, [(ADD, "agent"), ("update t set n = 0", None)]),
    "no key": (3_000_000, f"create table t as select g as id, g as n {SERIES}", [(ADD, "agent")]),
    "merges": (3_000_000, f"create table t as select g as id, jsonb_build_object('n', g) as doc {SERIES}{KEYED}",
               [(MERGE % "a", "agent"), (MERGE % "b", None)]),
    "60 columns": (500_000, f"create table t as select g as id, g as n, {WIDE} {SERIES}{KEYED}",
                   [(ADD, "agent"), ("update t set n = 0", None)]),
    "1 MB values": (3_000, f"create table t as select g as id, {LARGE} as body {SERIES}{KEYED}",
                    [("update t set body = upper(body)", "agent"), ("update t set body = 'gone'", None)]),
}  # fmt: skip
COMMANDS = [
    "reverse-plan agent", "conflicts agent --csv", "deps agent 1", "excise agent 1 --dry-run",
    "state-at agent 1 --json", "report agent", "reverse-run agent --force",
]  # fmt: skip


def bounded(bench):
    for name, (size, setup, writes) in SHAPES.items():
        rows = bench.size(size)
        with bench.database(setup.format(rows=rows)) as db:
            db.install()
            for statement, run in writes:
                db.write(statement.format(), run)
            db.settle()
            for command in COMMANDS:
                spent, peak = db.measured(*command.split(), expect=(0, 3))
                yield Figure(f"peak MB, {rows:,} rows, {name}: {command}", peak, "<= 300", f"{spent:.1f} s")


BENCHMARKS = [bounded]
