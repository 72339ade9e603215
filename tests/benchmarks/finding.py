"""The commands that find a run and read it, at two sizes. None may grow faster than the rows."""

from tests.benchmarks.harness import Figure
from tests.benchmarks.undo import table

SIZES = 40_000, 400_000
COMMANDS = {
    "history": ("history", "t", "--key", "id=1"),
    "runs --sort size": ("runs", "--sort", "size"),
    "state-at --json": ("state-at", "agent", 1, "--json"),
    "state-at --into": ("state-at", "agent", 1, "--into", "old_rows"),
    "report": ("report", "agent"),
}
# The agent's statement, and someone's later one.
CASES = {
    "updated, a sixth in drift": ("update t set note = 'agent'", "update t set note = 'human' where id % 6 = 1"),
    "truncated": ("truncate t", "insert into t values (1, 1, 'new')"),
    "column dropped": ("alter table t drop note", "update t set n = 0 where id = 1"),
}


def measure(bench, rows, damage, later):
    with bench.database(table(rows)) as db:
        db.install().write(damage, "agent")
        db.write(later)
        db.settle()
        measured = {name: db.measured(*words) for name, words in COMMANDS.items()}
        assert db.query("select count(*) from old_rows") == [(rows,)]
        return measured


def finding(bench):
    small, large = map(bench.size, SIZES)
    for case, statements in CASES.items():
        few, many = (measure(bench, rows, *statements) for rows in (small, large))
        for name in COMMANDS:
            (short, _), (long, memory) = few[name], many[name]
            detail = f"{short:.2f} s for {small:,} rows; {long:.2f} s and {memory:.0f} MB for {large:,}"
            yield Figure(f"{name}, {case}: growth", long / short, "<= 10", detail)


BENCHMARKS = [finding]
