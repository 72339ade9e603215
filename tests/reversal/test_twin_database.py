"""Whatever gmonk reports as undone, PostgreSQL must agree that the database is as if it had never happened.

GMONK_TEST_SEEDS=first:count runs other histories.
"""

import os
import random
from collections import Counter

import pytest
from psycopg.conninfo import make_conninfo

from gmonk.database import connect, scalar
from gmonk.journal.barrier import catch_up
from gmonk.reversal import engine, quiet, repair
from gmonk.reversal.model import Mode, Request, Status
from gmonk.settings import Settings
from tests.conftest import drop_database
from tests.reversal import histories
from tests.reversal.histories import CONSTRAINTS, HOLDS, ROWS, TABLES, Twin

FIRST, COUNT = map(int, os.environ.get("GMONK_TEST_SEEDS", "0:10").split(":"))
ACTION = "select a.id, a.undone from gmonk.action a join gmonk.run r on r.id = a.run where run_id = %s and seq = %s"


class History:
    def __init__(self, world, twin, seed, statements, reads):
        self.world, self.twin, self.seed, self.statements, self.reads = world, twin, seed, statements, reads
        self.rng = random.Random(seed)
        self.journal = connect(world.dsn)
        self.actions = Counter()
        self.independent = set()
        self.reversals = []
        self.story = []
        world.write(ROWS)
        twin.restart(self.position())

    def position(self):
        catch_up(self.journal)
        return scalar(self.journal, "select pos from gmonk.state")

    def write(self):
        rng, since = self.rng, self.position()
        run = rng.choice([None, f"a{self.seed}", f"a{self.seed}", f"b{self.seed}"])
        alone = rng.random() < 0.15
        wanted = (
            [histories.independent(rng)] if alone else [self.statements(rng) for _ in range(rng.choice([1, 1, 2, 3]))]
        )
        if self.reads and run and not alone and rng.random() < 0.4:  # what an untagged write read is not followed
            wanted.append(histories.reading(rng))
        with self.world.connect(run) as conn, conn.transaction():
            made = [statement for statement in wanted if histories.attempt(conn, statement)]
        self.position()
        positions = self.journal.execute("select pos from gmonk.change where pos > %s order by pos", [since])
        for (pos,), statement in zip(positions, made, strict=True):
            self.twin.add(pos, statement)
        if run and made:
            self.actions[run] += 1
            if alone:
                self.independent.add((run, self.actions[run]))
        self.story.append(f"{run}: {'; '.join(made)}")

    def command(self, work, request, *args):
        with connect(self.world.dsn) as conn:
            plan = work(conn, self.world.dsn, Settings(), request, *args)
        outcome = [(v.action.run, v.action.seq, v.status.value, v.applied, v.reason) for v in plan.verdicts]
        flags = "--force " * request.force + "--partial " * request.partial
        self.story.append(f"{request.command} {request.run} {flags}{args} -> {plan.reversal} {outcome}")
        return plan

    def undo(self, force=False, partial=False):
        run = self.rng.choice([*self.actions, *self.reversals[-3:]])
        before = self.world.snapshot()
        preview = self.command(engine.reverse_run, Request("reverse-plan", run, Mode.PREVIEW, force, partial))
        assert self.world.snapshot() == before
        plan = self.command(engine.reverse_run, Request("reverse-run", run, Mode.APPLY, force, partial))
        assert [v.status for v in plan.verdicts] == [v.status for v in preview.verdicts]
        self.check(plan)
        return plan

    def pick(self):
        run = self.rng.choice(list(self.actions))
        return run, self.rng.randint(1, self.actions[run])

    def excise(self):
        run, seq = self.pick()
        plan = self.command(engine.excise, Request("excise", run, Mode.APPLY, whole=True), [seq])
        assert not self.independent & {(v.action.run, v.action.seq) for v in plan.verdicts} - {(run, seq)}
        self.check(plan)
        return plan

    def rrr(self):
        (run, seq), rng = self.pick(), self.rng
        row = rng.randint(1, 2)
        override = rng.choice([None, histories.commuting(rng, row), histories.assignment(rng, row)])
        plan = self.command(repair.rrr, Request("rrr", run, Mode.APPLY, whole=True), {seq: override})
        self.check(plan, (scalar(self.journal, ACTION, run, seq), override))
        return plan

    def check(self, plan, override=None):
        assert not (plan.refused and plan.reversal)
        self.reversals += [plan.reversal] if plan.reversal else []
        for verdict in plan.verdicts:
            assert verdict.reason or verdict.status in (Status.READY, Status.NOOP)
            if verdict.applied and not verdict.left and verdict.treatment in (None, "excluded"):
                assert self.journal.execute(ACTION, [verdict.action.run, verdict.action.seq]).fetchone()[1]
        self.position()
        self.twin.follow(self.journal, override)
        assert self.world.snapshot() == self.twin.state()
        assert self.world.query(HOLDS) == [(True,)]


@pytest.fixture
def play(world, cluster, monkeypatch):
    monkeypatch.setattr(quiet, "WORTH_READING", 0)
    world.start(TABLES + CONSTRAINTS)
    name = f"twin_{world.query('select current_database()')[0][0]}"
    world.write(f"create database {name}")
    twin = Twin(make_conninfo(world.dsn, dbname=name))

    def play(statements, step, reads=False):
        plans = []
        for seed in range(FIRST, FIRST + COUNT):
            monkeypatch.setattr(quiet, "WORTH_COMPOSING", 1000 * (seed % 2))  # half go the way of a large undo
            history = History(world, twin, seed, statements, reads)
            try:
                for turn in range(18):
                    if turn < 6 or not history.actions or history.rng.random() < 0.45:
                        history.write()
                    else:
                        plans.append(step(history))
            except Exception as error:
                error.add_note("\n".join([f"seed {seed}", *history.story]))
                raise
            finally:
                history.journal.close()
        return plans

    yield play
    twin.conn.close()
    drop_database(cluster, name)


def test_histories_that_only_commute_never_drift(play):
    plans = play(histories.commuting, History.undo)
    assert {verdict.status for plan in plans for verdict in plan.verdicts} == {Status.READY, Status.NOOP}


def test_undos_redos_forced_and_partial_ones_in_any_order(play):
    plans = play(histories.anything, lambda h: h.undo(force=h.rng.random() < 0.2, partial=h.rng.random() < 0.2))
    assert {verdict.status for plan in plans for verdict in plan.verdicts} >= {Status.READY, Status.NOOP, Status.DRIFT}


def test_excise_and_repair_among_undos(play):
    def statements(rng):  # enough of them on one row that some depend on others
        return rng.choice([histories.anything(rng), histories.commuting(rng, 1), histories.assignment(rng, 1)])

    plans = play(statements, lambda h: h.rng.choice([h.excise, h.rrr, h.rrr, h.undo])())
    treatments = {verdict.treatment for plan in plans for verdict in plan.verdicts if verdict.applied}
    assert treatments == {None, "excluded", "overridden", "replayed"}


def test_excise_and_repair_follow_reads(play):
    plans = play(histories.anything, lambda h: h.rng.choice([h.excise, h.rrr, h.rrr])(), reads=True)
    assert any("it read" in (verdict.reason or "") for plan in plans for verdict in plan.verdicts)
