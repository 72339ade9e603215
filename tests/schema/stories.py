"""Telling the stories in stories/*.yaml: writes by runs and by others, then an undo and what must come of it.

A step is `RUN: SQL`, `other: SQL`, `query: SQL` with its `rows`, or `gmonk: COMMAND` with
  statuses  what each action is, `ready` for all if left out; the preview and the dry run must say the same
  reason    words that the answer must hold
  without   the writes, counted from 1, that PostgreSQL is to leave out to give the state afterwards;
            by default the state stays if anything is left, and else is that without the run
  then      SQL that turns that into the state afterwards, where no history does
  foreseen  false where only a dry run, and not the preview, can know
  redo      false where reversing the reversal is not to be tried
"""

import shlex
from pathlib import Path

import yaml
from typer.testing import CliRunner

from gmonk.cli.main import app
from tests.schema.dumps import ROLE, state
from tests.support import SIMPLE, Answer

FOLDER = Path(__file__).with_name("stories")
CLEAR = """
do $$ declare s text; begin
    for s in select format('drop publication %I', pubname) from pg_publication where pubname !~ '^gmonk'
             union all select format('drop schema %I cascade', nspname) from pg_namespace
                       where nspname !~ '^(pg_|information_schema$|gmonk$)' loop execute s; end loop;
end $$;
create schema public; grant all on schema public to public;"""


def load(name):
    return yaml.safe_load((FOLDER / f"{name}.yaml").read_text())


def gmonk(world, *args):
    """The command, without the cost of starting a process."""
    done = CliRunner().invoke(app, [*map(str, args), "--json", "--dsn", world.dsn], catch_exceptions=False)
    return Answer(done.exit_code, done.stdout, done.stderr)


class Story:
    """`twin` is a database without gmonk. Run ids get the `prefix`, so that many stories can share one journal."""

    def __init__(self, world, twin, story, prefix):
        self.world, self.twin, self.story, self.prefix = world, twin, story, prefix
        self.setup = CLEAR + ROLE.format("app") + story.get("setup", SIMPLE)
        self.writes = []
        self.gone = set()

    def tell(self):
        self.world.write(self.setup)
        for step in self.story["steps"]:
            who, text = next(iter(step.items()))
            if who == "gmonk":
                self.command(step)
            elif who == "query":
                assert [list(row) for row in self.world.query(text)] == step["rows"]
            else:
                self.writes.append((who, text))
                self.world.write(text, run=None if who == "other" else self.prefix + who)

    def command(self, step):
        command, run, *rest = shlex.split(step["gmonk"])
        words = [command, self.prefix + run, *rest]
        before = state(self.world.dsn)
        previews = [gmonk(self.world, *words, "--dry-run")]
        if command == "reverse-run" and not rest and step.get("foreseen", True):
            previews.append(gmonk(self.world, "reverse-plan", self.prefix + run))
        answer = gmonk(self.world, *words)
        assert answer.statuses == step.get("statuses", ["ready"] * len(answer.statuses)), answer.reasons
        assert step.get("reason", "") in answer.reasons, answer.reasons
        for preview in previews:
            assert (preview.statuses, preview.code) == (answer.statuses, answer.code), preview.reasons
        if answer.code and "without" not in step:
            same(state(self.world.dsn), before)
            return
        self.gone |= set(step.get("without", [n for n, (who, _) in enumerate(self.writes, 1) if who == run]))
        wanted = self.as_if(step.get("then"))
        same(state(self.world.dsn), wanted)
        if step.get("redo", True) and answer.json["reversal"]:
            for goal in (before, wanted):
                preview = gmonk(self.world, "reverse-plan", answer.json["reversal"])
                answer = gmonk(self.world, "reverse-run", answer.json["reversal"])
                assert answer.statuses == ["ready"], f"reversing the reversal: {answer.reasons}"
                assert preview.statuses == ["ready"], f"previewing that: {preview.reasons}"
                same(state(self.world.dsn), goal)

    def as_if(self, then):
        self.twin.write(self.setup)
        for number, (_, text) in enumerate(self.writes, 1):
            if number not in self.gone:
                self.twin.write(text)
        if then:
            self.twin.write(then)
        return state(self.twin.dsn)


def same(got, wanted):
    assert got == wanted, f"has {[x for x in got if x not in wanted]}, lacks {[x for x in wanted if x not in got]}"
