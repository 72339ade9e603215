"""Telling the stories in stories/*.yaml: writes by runs and by others, then an undo and what must come of it.

A step is `RUN: SQL`, `other: SQL`, `query: SQL` with its `rows`, or `gmonk: COMMAND` with
  statuses  what each action is, `ready` for all if left out; the preview must say the same
  reason    words that the answer must hold
  without   the writes, counted from 1, that PostgreSQL is to leave out to give the state afterwards;
            by default the state stays if anything is left, and else is that without the run
  then      SQL that turns that into the state afterwards, where no history does
  foreseen  false where only a dry run, and not the preview, can know
  compare   false where no history without the run gives the state, as when it holds random values
  conflicts how many there are in all
  destroys  the values that a dry run must list as destroyed
  reversible true to check that reversing the reversal restores the state before, and to undo it again
  again     true to undo the run once more after the redo
  redo      false where reversing the reversal is not to be tried

GMONK_TEST_THOROUGH=1 adds a dry run, a redo and a second undo to every step, and compares with pg_dump.
"""

import os
import shlex
from itertools import pairwise
from pathlib import Path

import yaml

from gmonk.cli.selection import selection_of
from gmonk.reversal import engine
from gmonk.reversal.model import Mode, Request
from gmonk.settings import Settings
from tests.schema.dumps import ROLE, outline, state
from tests.sessions import Sessions
from tests.support import SIMPLE

FOLDER = Path(__file__).with_name("stories")
EVERY_ROUND = bool(os.environ.get("GMONK_TEST_THOROUGH"))
CLEAR = """
do $$ declare s text; begin
    for s in select format('drop publication %I', pubname) from pg_publication where pubname !~ '^gmonk'
             union all select format('drop schema %I cascade', nspname) from pg_namespace
                       where nspname !~ '^(pg_|information_schema$|gmonk(_hooks)?$)' loop execute s; end loop;
end $$;
create schema public; grant all on schema public to public;"""


def load(name):
    return yaml.safe_load((FOLDER / f"{name}.yaml").read_text())


class Stage(Sessions):
    def look(self):
        return state(self.world.dsn) if EVERY_ROUND else outline(self.operator)

    def reverse(self, run, mode=Mode.APPLY, **options):
        """The statuses, the reasons, whether anything is left, and the reversal."""
        self.plan = plan = self.operate(engine.reverse_run, Settings(), Request("reverse-run", run, mode, **options))
        reasons = " ".join(verdict.reason or "" for verdict in plan.verdicts)
        return [verdict.status.value for verdict in plan.verdicts], reasons, plan.left, plan.reversal

    def take_back(self, run, goal):
        """The preview and the undo find everything ready, and leave the `goal`."""
        for mode in (Mode.PREVIEW, Mode.APPLY):
            statuses, reasons, _, reversal = self.reverse(run, mode)
            assert set(statuses) == {"ready"}, f"{mode} of {run}: {reasons}"
        same(self.look(), goal)
        return reversal


class Story:
    """`twin` is a stage without gmonk. Run ids get the `prefix`, so that many stories can share one journal."""

    def __init__(self, stage, twin, story, prefix, redoing=True):
        self.stage, self.twin, self.story, self.prefix = stage, twin, story, prefix
        self.setup = CLEAR + ROLE.format("app") + story.get("setup", SIMPLE)
        self.redoing = redoing
        self.writes = []
        self.gone = set()

    def tell(self):
        self.stage.write(self.setup)
        for step in self.story["steps"]:
            who, text = next(iter(step.items()))
            if who == "gmonk":
                self.command(step)
            elif who == "query":
                rows = [list(row) for row in self.stage.world.query(text)]
                assert rows == step["rows"], f"{text}: {rows}"
            else:
                self.writes.append((who, text))
                self.stage.write(text, run=None if who == "other" else self.prefix + who)

    def command(self, step):
        command, run, *rest = shlex.split(step["gmonk"])
        before = self.stage.look()
        if command == "reverse-run":
            modes = [Mode.PREVIEW] * step.get("foreseen", True) + [Mode.DRY_RUN] * (EVERY_ROUND or "foreseen" in step)
            options, previews = options_of(rest), []
            for mode in [*modes, *[Mode.DRY_RUN] * ("destroys" in step), Mode.APPLY]:
                previews.append(self.stage.reverse(self.prefix + run, mode, **options))
                if "conflicts" in step:
                    assert sum(v.conflicts for v in self.stage.plan.verdicts) == step["conflicts"], previews[-1]
                if "destroys" in step and mode is Mode.DRY_RUN:
                    assert [row.cells for row in self.stage.plan.destroyed] == step["destroys"]
            answer = previews.pop()
        else:
            done = self.stage.world.gmonk(command, self.prefix + run, *rest)
            previews, answer = [], (done.statuses, done.reasons, done.code == 3, done.json["reversal"])
        statuses, reasons, left, reversal = answer
        assert statuses == step.get("statuses", ["ready"] * len(statuses)), reasons
        assert step.get("reason", "") in reasons, reasons
        for preview in previews:
            assert preview[::2] == (statuses, left), f"the preview: {preview}"
        if step.get("reversible"):
            after = self.stage.look()
            self.stage.take_back(self.stage.take_back(reversal, before), after)
        if left and "without" not in step and step.get("compare", True):
            same(self.stage.look(), before)
            return
        if not step.get("compare", True):
            return
        self.gone |= set(step.get("without", [n for n, (who, _) in enumerate(self.writes, 1) if who == run]))
        wanted = self.as_if(step.get("then"))
        same(self.stage.look(), wanted)
        is_last = step is self.story["steps"][-1]
        if reversal and step.get("redo", True) and (EVERY_ROUND or (self.redoing and is_last)):
            reversal = self.stage.take_back(reversal, before)
            if EVERY_ROUND or step.get("again"):
                self.stage.take_back(self.prefix + run if step.get("again") else reversal, wanted)

    def as_if(self, then):
        self.twin.write(self.setup)
        for number, (_, text) in enumerate(self.writes, 1):
            if number not in self.gone:
                self.twin.write(text)
        if then:
            self.twin.write(then)
        return self.twin.look()


def options_of(words):
    flags = {word[2:].replace("-", "_"): True for word in words if word in ("--force", "--partial", "--by-value")}

    def given(option):
        return [value for name, value in pairwise(words) if name == option]

    where = next(iter(given("--where")), None)
    return flags | {
        "selection": selection_of(given("--seq"), given("--table"), given("--column"), given("--key"), where)
    }


def same(got, wanted):
    assert got == wanted, f"has {[x for x in got if x not in wanted]}, lacks {[x for x in wanted if x not in got]}"
