"""Undo against hand-written SQL, which runs in a database without gmonk and is given its saved rows for free."""

import subprocess
import sys
from dataclasses import replace

from tests.benchmarks.harness import Figure, seconds

ROW = "g, g, md5(g::text)"
TABLE = (
    "create table t(id int primary key, n int, note text); insert into t select {row} from generate_series(1, {rows}) g"
)
# The agent's statement, someone's later one, what the hand-written inverse has saved, and that inverse.
CASES = {
    "updated": (
        "update t set n = n + 10", None, "select id, n as old, n + 10 as new from t",
        "update t set n = s.old from saved s where t.id = s.id and t.n = s.new",
    ),
    "inserted": (
        "insert into t select -id, n, note from t", None, "select -id as id, n, note from t",
        "delete from t using saved s where t.id = s.id and (t.n, t.note) = (s.n, s.note)",
    ),
    "deleted": ("delete from t", None, "table t", "insert into t table saved on conflict do nothing"),
    "updated, then written again": (
        "update t set n = n + 10", "update t set n = n + 5", "select id, 10 as added from t",
        "update t set n = t.n - s.added from saved s where t.id = s.id",
    ),
}  # fmt: skip


def table(rows):
    return TABLE.format(row=ROW, rows=rows)


def by_gmonk(bench, rows, damage, later=None):
    with bench.database(table(rows)) as db:
        db.install().write(damage, "agent")
        if later:
            db.write(later)
        db.settle()
        return bench.spent_on("own", db.timed, "reverse-run", "agent") | {"wait": seconds(db.catch_up)}


def bulk(bench):
    rows = bench.size(200_000)

    def by_hand(damage, later, saved, inverse):
        with bench.database(f"{table(rows)}; create table saved as {saved}") as db:
            db.each(filter(None, [damage, later]))
            db.settle()
            return bench.spent_on("hand", db.write, inverse)

    for name, case in CASES.items():
        m = bench.medians(lambda case=case: by_gmonk(bench, rows, *case[:2]) | by_hand(*case))
        detail = f"{m['own wall']:.2f} s; by hand {m['hand wall']:.2f} s"
        target = {"updated": "<= 2", "updated, then written again": "<= 4"}.get(name, "")
        yield Figure(f"undo / by hand: {rows:,} rows {name}", m["own wall"] / m["hand wall"], target, detail)
        detail = f"{m['own']:.2f} s with what the server spent meanwhile on capture; by hand {m['hand']:.2f} s"
        yield Figure("    the same in CPU time", m["own"] / m["hand"], "", detail)
        yield Figure("    seconds that the next command waits for the daemon", m["wait"])


def actions(bench):
    many = bench.size(20_000)

    def commands(count, statement):
        """Each starts from the same state: the reversal before it is itself reversed."""
        with bench.database(table(count)) as db:
            db.install().each((statement.format(n + 1) for n in range(count)), "agent")
            db.settle()
            spent = {"deps": db.timed("deps", "agent", 1), "whole deps": db.timed("deps", "agent")}
            spent["excise"] = db.timed("excise", "agent", 1)
        with bench.database(table(count)) as db:
            db.install().each((statement.format(n + 1) for n in range(count)), "agent")
            db.settle()
            return spent | {"reverse-run": db.timed("reverse-run", "agent")}

    shapes = {
        "separate rows": "update t set n = n + 10 where id = {}",
        "one counter": "update t set n = n + {} where id = 1",
        "one chain": "update t set n = {} where id = 1",
    }
    one_action = bench.medians(lambda: by_gmonk(bench, 10 * many, CASES["updated"][0]))["own wall"]
    for name, statement in shapes.items():
        small = bench.medians(lambda statement=statement: commands(many // 10, statement))
        large = bench.medians(lambda statement=statement: commands(many, statement))
        undo = large["reverse-run"]
        yield Figure(
            f"undo of {many:,} actions, {name} / {10 * many:,} rows", undo / one_action, "<= 1", f"{undo:.2f} s"
        )
        for command in ("deps", "whole deps", "excise"):
            detail = f"{large[command]:.2f} s; {large[command] / small[command]:.1f} times a tenth's"
            yield Figure(f"  {command} / reverse-run", large[command] / undo, "<= 2", detail)


def one_row(bench):
    rows = bench.size(1_000_000)
    with bench.database(table(rows)) as db:
        db.install()
        runs = [f"agent-{n}" for n in range(3 * bench.rounds)]
        for n, run in enumerate(runs, 1):
            db.write(f"update t set n = n + 10 where id = {n}", run)
        db.each(["update t set n = n + 1"] * 3)
        db.settle()

        def one():
            baseline = seconds(subprocess.run, [sys.executable, "-c", "import psycopg"], check=True)
            return {"baseline": baseline, "own": db.timed("reverse-run", runs.pop())}

        m = replace(bench, rounds=len(runs)).medians(one)
    detail = f"{m['own']:.2f} s; import {m['baseline']:.2f} s"
    yield Figure(
        f"undo of one row under {3 * rows:,} changes / import psycopg", m["own"] / m["baseline"], "<= 3", detail
    )


BENCHMARKS = [bulk, actions, one_row]
