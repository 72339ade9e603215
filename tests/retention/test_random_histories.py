import random

from tests.retention.stories import age, prune, reverse, statuses

SETUP = """
create table keyed(id int primary key, n int); insert into keyed select g, 0 from generate_series(1, 30) g;
create table bag(id int, n int); insert into bag select g, 0 from generate_series(1, 30) g;
"""
# Few values, so that rows often come back to what an action left.
WRITES = (
    "update {table} set n = {value} where id = {id}",
    "update {table} set n = {value} where id = {id}",
    "update {table} set n = n + 1 where id = {id}",
    "update {table} set id = {other} where id = {id} and not exists (select from {table} where id = {other})",
    "delete from {table} where id = {id}",
    "insert into {table} values ({id}, {value}) on conflict do nothing",
)


def test_pruning_changes_no_verdict_of_a_pinned_run(world, seed=1):
    rng = random.Random(seed)
    world.start(SETUP)
    with world.connect() as conn:
        for step in range(500):
            if step % 100 == 99:
                reverse(world, rng.choice(world.journal("select run_id from gmonk.runs order by started_at"))[0])
            table, id = rng.choice(["keyed", "bag"]), rng.randint(1, 40)
            conn.execute(f"set gmonk.run_id = '{f'r{rng.randrange(12)}' if rng.random() < 0.15 else ''}'")
            conn.execute(rng.choice(WRITES).format(table=table, id=id, other=id ^ 1, value=rng.randrange(2)))
    age(world, days=31)
    world.write("update gmonk.run set pinned = true where run_id ~ '^r[0-5]$'")
    before = statuses(world, *(run for (run,) in world.query("select run_id from gmonk.runs")))
    assert {"ready", "drift", "noop"} <= set(" ".join(before.values()).split())

    done = prune(world)
    assert done.runs and done.changes > 50
    kept = {run: verdicts for run, verdicts in before.items() if run not in done.runs}
    assert statuses(world, *kept) == kept
