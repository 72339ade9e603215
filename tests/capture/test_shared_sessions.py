"""A session that an agent shares with the application signs only what it must, and no row changes hands."""

import random

from tests.foreground.other_slot import OtherSlot

SETUP = """
create table t(id int primary key, n int); insert into t select generate_series(1, 400), 0; create table u(id int);
create function bump(which int) returns void language sql set gmonk.run_id = 'inner'
begin atomic update t set n = n + 1 where id = which; end"""
TAGGED = "set local gmonk.run_id = 'r1'; update t set n = 1 where id = 1"


def test_the_application_goes_back_to_unsigned_markers(world):
    with world.start(SETUP).connect() as conn:
        slot = OtherSlot(world)

        def signed(*statements):
            with conn.transaction():
                for statement in statements:
                    conn.execute(statement)
            return [b"prefix: gmonk.marker" in message for message in slot.messages()]

        work = "update t set n = 2 where id = 2", "insert into u values (1)", "update t set n = 3 where id = 2"
        assert signed(TAGGED) == [True]
        assert signed(*work) == [False, True, False]  # once, to be sure
        assert signed(*work) == [False, False]
        assert signed(TAGGED, "reset gmonk.run_id", *work) == [True, True, False]
        assert signed(TAGGED) == [True]
        assert signed(*work) == [False, False]
        conn.execute("discard all")
        assert signed(work[0]) == [False]


def test_each_row_goes_to_the_run_that_was_set_when_it_was_written(world):
    rng, expected = random.Random(0), {}
    between = [
        *(f"set {scope} gmonk.run_id = '{run}'" for scope in ("local", "session") for run in ("r1", "r2", "")),
        *("reset gmonk.run_id", "reset all", "commit; begin; savepoint s", "savepoint s", "rollback to s"),
        *("rollback; begin; savepoint s", "truncate u", "select pg_current_xact_id()"),
    ]
    with world.start(SETUP).connect() as conn:
        conn.execute("begin; savepoint s")
        for row in range(1, 401):
            for statement in rng.choices(between, k=rng.randrange(3)):
                conn.execute(statement)
            (run,) = conn.execute("select nullif(current_setting('gmonk.run_id', true), '')").fetchone()
            write, run = rng.choice([
                (f"update t set n = n + 1 where id = {row}", run),
                (f"delete from t where id = {row}", run),
                (f"select bump({row})", "inner"),
            ])  # fmt: skip
            conn.execute(write)
            expected[str(row)] = run
        conn.execute("commit")
    untouched = {row for (row,) in world.query("select id::text from t where n = 0")}
    journaled = world.journal("select key ->> 'id', run_id from gmonk.changes where table_name = 'public.t'")
    assert dict(journaled) == {row: run for row, run in expected.items() if row not in untouched}
    assert {run for _, run in journaled} == {None, "r1", "r2", "inner"}
    assert world.query("select distinct ops ->> 'n' from gmonk.changes where ops ? 'n'") == [("additive",)]
