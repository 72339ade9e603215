"""Writes and reversals in a covered database, checked against the same writes in a plain one."""

import itertools

from gmonk.database import connect
from gmonk.repair.rrr import repair_run
from gmonk.reversal import engine
from gmonk.reversal.model import Mode, Request
from gmonk.settings import Settings
from tests.operations.watching import wait_until
from tests.support import SIMPLE, snapshot_on

CLEAR = "drop schema public cascade; create schema public;"
OLDER = """select from pg_stat_activity where age(backend_xid) > age(%s::xid)
           or datname = current_database() and age(backend_xmin) > age(%s::xid)"""
_numbers = itertools.count()


def outlast_snapshots(world):
    """Wait until no transaction can see the old row versions. Until then, a new index has to hold them too."""
    ((now,),) = world.query("select pg_current_xact_id()::xid")
    wait_until(lambda: not world.query(OLDER, now, now))


class Story:
    """Writes are numbered from 1. Runs are called by short names, and the latest reversal "undo"."""

    def __init__(self, covered, plain, setup=SIMPLE):
        self.world, self._covered, self._plain, self._setup = covered.world, covered, plain, setup
        self._suffix = f"-{next(_numbers)}"
        self._writes = []
        self._on_live_rows = set()
        self._reversal = None
        covered.write(CLEAR + setup)

    def agent(self, statement, *params, run="r1"):
        self._covered.write(statement, run and self.run_id(run), params or None)
        self._writes.append((statement, params or None))
        return self

    def other(self, statement, *params):
        return self.agent(statement, *params, run=None)

    def other_on_live_rows(self, statement):
        """Someone else's DDL, which would raise on a row version that an earlier write replaced."""
        outlast_snapshots(self.world)
        self._on_live_rows.add(statement)
        return self.other(statement)

    def run_id(self, run):
        return self._reversal if run == "undo" else run + self._suffix

    def _command(self, work, command, run, mode, *args, **flags):
        return self._covered.operate(work, Settings(), Request(command, self.run_id(run), mode, **flags), *args)

    def _snapshot(self):
        return snapshot_on(self._covered.operator)

    def _rehearse_and_apply(self, work, command, run, rehearsals, *args, **flags):
        before = self._snapshot()
        rehearsed = [self._command(work, command, run, mode, *args, **flags) for mode in rehearsals]
        assert self._snapshot() == before
        self.dry_run = rehearsed[-1]
        self.plan = plan = self._command(work, command, run, Mode.APPLY, *args, **flags)
        self.reasons = " ".join(verdict.reason or "" for verdict in plan.verdicts)
        for rehearsal in rehearsed:
            assert [v.status for v in rehearsal.verdicts] == [v.status for v in plan.verdicts], self.reasons
        assert plan.reversal or self._snapshot() == before
        self._reversal = plan.reversal or self._reversal
        return " ".join(verdict.status.value for verdict in plan.verdicts)

    def undo(self, run="r1", **flags):
        """The statuses, on which the preview, the dry run and the undo must agree."""
        return self._rehearse_and_apply(engine.reverse_run, "reverse-run", run, [Mode.PREVIEW, Mode.DRY_RUN], **flags)

    def apply(self, run_id, **flags):
        """The plan of an undo with no rehearsal. The run is given by its full id."""
        with connect(self.world.dsn) as conn:
            return engine.reverse_run(
                conn, self.world.dsn, Settings(), Request("reverse-run", run_id, Mode.APPLY, **flags)
            )

    def repair(self, repairs, keep=(), run="r1"):
        """Whether it was applied."""
        self._rehearse_and_apply(repair_run, "rrr", run, [Mode.DRY_RUN], repairs, keep, whole=True)
        assert self.plan.refused == self.dry_run.refused == (self.plan.reversal is None), self.reasons
        return not self.plan.refused

    def is_as_if(self, *without, replacing=None):
        self._plain.write(CLEAR + self._setup)
        for number, (statement, params) in enumerate(self._writes, 1):
            if statement in self._on_live_rows:
                outlast_snapshots(self._plain.world)
            if number not in without:
                self._plain.write((replacing or {}).get(number, statement), None, params)
        assert self._snapshot() == snapshot_on(self._plain.operator)

    def rows(self, query):
        return self.world.query(query)
