"""Searching for histories that go wrong, a batch at a time, and shrinking those that are found."""

import random
import re
import time
import traceback
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

from hypothesis import HealthCheck, Phase, find, settings
from hypothesis.errors import NoSuchExample

from tests.histories import strategies
from tests.histories.databases import Databases
from tests.histories.model import History, Write
from tests.histories.oracle import WrongResult
from tests.histories.player import Player
from tests.histories.schemas import Design

# Of the actions that are not `noop`: the least share that is `ready`, of all and of those with later writes on a row.
FLOOR, FLOOR_UNDER_LATER_WRITES = 0.5, 0.2
HISTORIES_TO_A_DATABASE = 400  # the journal and the catalog only grow


@dataclass(frozen=True)
class Batch:
    """Histories that share a design, so that its DDL is paid for once."""

    kind: str
    design: Design
    seed: str
    count: int


def batches(count, seed, size=40):
    """The same arguments give the same histories. Those with DDL need a new schema each, so they are fewer."""
    kinds = ["undos", "repairs", "parts", "migrations", "undos", "commuting", "undos", "repairs", "parts", "undos"]
    number = 0
    while count > 0:
        kind, own_seed = kinds[number % len(kinds)], f"{seed}:{number}"
        design = Design.pick(random.Random(own_seed))
        taken = min(count, size // 2 if kind == "migrations" else size)
        yield Batch(kind, design.harmless() if kind == "commuting" else design, own_seed, taken)
        count, number = count - taken, number + 1


@dataclass(frozen=True)
class Failure:
    kind: str
    history: History
    explanation: str

    @property
    def words(self):
        """The words of its steps and its triggers' names. A history with all of them may well fail the same way."""
        triggers = re.findall(r"trigger (\w+) (?:before|after)", " ".join(self.history.schema))
        text = re.sub(r"path=\d+|f_[0-9a-f]{8}", "", repr(self.history.steps)) + " ".join(self.history.routines)
        return frozenset(re.findall(r"[A-Za-z_]{2,}|[-+*|]", text)) | set(triggers)

    def explains(self, other):
        return self.kind == other.kind and self.words <= other.words

    def __str__(self):
        comment = "\n".join(f"# {line}" for line in self.explanation.splitlines())
        return f"{comment}\n{self.history.as_test(re.sub(r'[^a-z]+', '_', self.kind.lower()))}"


@dataclass
class Findings:
    tally: Counter = field(default_factory=Counter)
    failures: list[Failure] = field(default_factory=list)  # the distinct ones

    def add(self, other):
        """Returns the failures that are new."""
        self.tally += other.tally
        known = len(self.failures)
        for failure in other.failures:
            if not any(earlier.explains(failure) for earlier in self.failures):
                self.failures.append(failure)
        return self.failures[known:]

    def share(self, suffix=""):
        return self.tally[f"ready{suffix}"] / max(self.tally[f"judged{suffix}"], 1)

    @property
    def meets_floor(self):
        return self.share() >= FLOOR and self.share(" under later writes") >= FLOOR_UNDER_LATER_WRITES


class Searcher(ExitStack):
    def __init__(self, cluster, folder, shrink_seconds=20):
        super().__init__()
        self._cluster, self._folder, self._shrink_seconds = cluster, folder, shrink_seconds
        self._databases, self._played = {}, 0
        self._known = []

    def play(self, history):
        """Returns the player, and its failure if there is one."""
        if self._played == HISTORIES_TO_A_DATABASE:
            self._discard_databases()
        self._played += 1
        if history.superuser not in self._databases:
            made = Databases(self._cluster, self._folder, history.superuser)
            self._databases[history.superuser] = self.enter_context(made)
        player = Player(self._databases[history.superuser], history)
        try:
            player.play()
        except WrongResult as wrong:
            return player, Failure(wrong.kind, history, "\n".join([*player.log, str(wrong)]))
        except Exception as error:
            self._discard_databases()  # the daemon or a connection may be lost
            explanation = "\n".join([*player.log, *traceback.format_exception(error, limit=-4)])
            return player, Failure(f"an error: {type(error).__name__}", history, explanation)
        return player, None

    def _discard_databases(self):
        self.close()
        self._databases, self._played = {}, 0

    def search(self, batch):
        """Play the batch's number of distinct histories, going on after each failure."""
        findings, seen, rng = Findings(), set(), random.Random(batch.seed)
        while findings.tally["histories"] < batch.count:
            if failure := self._first_failure(batch, findings.tally, seen, rng):
                failure = self._simplify(failure, batch.design)
                self._known.append(failure)
                findings.failures.append(failure)
        return findings

    def _first_failure(self, batch, tally, seen, rng):
        """The first one that no known failure explains, as far as Hypothesis shrinks it in the time allowed."""
        failures, deadline = {}, None

        def fails(history):
            nonlocal deadline
            if history in seen:
                return history in failures
            if deadline is None and tally["histories"] == batch.count:
                raise _Enough
            if deadline is not None and time.monotonic() > deadline:
                raise _Enough
            seen.add(history)
            player, failure = self.play(history)
            if deadline is None:
                tally.update(player.tally + Counter(histories=1, wrong=bool(failure)))
                if failure and not any(known.explains(failure) for known in self._known):
                    failures[history], deadline = failure, time.monotonic() + self._shrink_seconds
            elif failure and failure.kind == next(iter(failures.values())).kind:
                failures[history] = failure
            return history in failures

        options = settings(
            max_examples=batch.count,  # Hypothesis keeps the first tenth of this number small
            database=None,
            deadline=None,
            phases=[Phase.generate, Phase.shrink],
            suppress_health_check=list(HealthCheck),
        )
        with suppress(NoSuchExample, _Enough):
            find(strategies.KINDS[batch.kind](batch.design), fails, settings=options, random=rng)
        return min(failures.values(), key=lambda failure: len(repr(failure.history.steps)), default=None)

    def _simplify(self, failure, design):
        """Drop the steps, statements and features of the design that the failure does not need."""
        while self._shrink_seconds:
            smaller = [(steps, design) for steps in _shorter(failure.history.steps)]
            for steps, simpler in smaller + [(failure.history.steps, each) for each in design.simpler()]:
                _, again = self.play(strategies.history(simpler, steps, failure.history.commutes))
                if again and again.kind == failure.kind:
                    failure, design = again, simpler
                    break
            else:
                break
        return failure


class _Enough(BaseException):
    """Ends Hypothesis's search. It would take an Exception for a failure."""


def _shorter(steps):
    for at, step in reversed(list(enumerate(steps))):
        yield steps[:at] + steps[at + 1 :]
        if isinstance(step, Write) and len(step.statements) > 1:
            for gone in range(len(step.statements)):
                fewer = replace(step, statements=step.statements[:gone] + step.statements[gone + 1 :])
                yield (*steps[:at], fewer, *steps[at + 1 :])
