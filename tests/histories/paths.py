"""Sending one reversal down each of the engine's paths. Only this module reaches into the engine's internals."""

import sys
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace

import pytest

from gmonk.database import connect, scalar
from gmonk.graph import paging
from gmonk.journal import definitions
from gmonk.journal.barrier import catch_up
from gmonk.reversal import bulk, engine, loading, spill_tables, table, transaction

_answers = {}


@dataclass
class Observed:
    used: set[str] = field(default_factory=set)  # the paths that some table took
    possible: set[str] = field(default_factory=lambda: {"planner"})  # those that some table might take
    rows: object = None  # in a rehearsal, what the tables held just before the rollback

    @property
    def path(self):
        return next((path for path in ("spilled", "composed", "direct", "staged") if path in self.used), "planner")


@contextmanager
def taking(path, side, read_rows=None):
    """Make the engine take this path wherever it can. With `read_rows`, its transaction is read and rolled back."""
    observed = Observed()
    with pytest.MonkeyPatch.context() as patch:
        _steer(patch, path, observed)
        _save_time(patch, side)
        if read_rows:
            _rehearse(patch, read_rows, observed)
        yield observed


def _steer(patch, path, observed):
    create, find, compose = table.TableWork.__init__, table.TableWork.find_bulk, bulk.BulkChanges.compose

    def creating(self, *args, **options):
        create(self, *args, **options)
        self._has_bulk = self._has_bulk and path != "planner"

    def finding(self, may_skip):
        find(self, may_skip and path != "staged")
        if self.spill or self.history.changes:
            observed.possible.add("spilled")
            observed.used.update(["spilled"] if self.spill else [])
        if self.bulk:
            observed.used.add("direct" if self.direct else "staged")
            observed.possible.add("staged")
            if self.direct or (self._is_apart() and not self._bulk.needs_staging()):  # a preview always stages
                observed.possible.add("direct")

    def composing(self, history, *args):
        if 0 < self.counts.total() <= history.last - history.first:  # someone has written since
            observed.possible.add("composed")
        if (contested := compose(self, history, *args)) is not None:
            observed.used.add("composed")
        return contested

    patch.setattr(table.TableWork, "__init__", creating)
    patch.setattr(table.TableWork, "find_bulk", finding)
    patch.setattr(bulk.BulkChanges, "compose", composing)
    if path == "spilled":  # one row to a page, in the dependency graph too
        patch.setattr(loading, "IN_MEMORY", 0)
        patch.setattr(spill_tables, "PAGE", 1)
        patch.setattr(paging, "PAGE", 1)
        patch.setattr(paging, "SOME_SIZE", 0)
    if path == "composed":
        patch.setattr(bulk, "WORTH_COMPOSING", 1)
        patch.setattr(bulk, "WORTH_READING", 0)


def _save_time(patch, side):
    """Nothing writes during a reversal here, so one barrier before it is enough. Its second connection is reused.

    No one waits for its locks, so it needs no watchdog, and no history adds a built-in function.
    """
    patch.setattr(transaction, "watched", lambda *_: nullcontext())
    patch.setattr(definitions, "scalar", _asked_once)
    for name, module in list(sys.modules.items()):
        if name.startswith("gmonk.reversal."):
            if getattr(module, "catch_up", None) is catch_up:
                patch.setattr(module, "catch_up", lambda *_, **__: None)
            if getattr(module, "connect", None) is connect:
                patch.setattr(module, "connect", lambda *_, **__: nullcontext(side))


def _asked_once(conn, query):
    if query not in _answers:
        _answers[query] = scalar(conn, query)
    return _answers[query]


def _rehearse(patch, read_rows, observed):
    transact = engine.transact

    def rolling_back(conn, side, request, run_id, work, *args, **options):
        def rehearsal(context):
            done = work(context)
            observed.rows = read_rows(conn) if done.commit else None
            return replace(done, commit=False)

        return transact(conn, side, request, run_id, rehearsal, *args, **options)

    patch.setattr(engine, "transact", rolling_back)
