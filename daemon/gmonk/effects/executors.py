"""Hand a call to the user's executor, and make an Outcome of whatever happens."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Awaitable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from gmonk.effects.calls import Call, Outcome
from gmonk.effects.registry import Executor

if TYPE_CHECKING:
    import asyncio

MAX_DETAIL = 2000


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keeps what user code prints out of --json. The descriptor is swapped too, for the programs that it starts."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


class ExecutorRunner(ExitStack):
    """Async executors share one event loop, since the clients that they keep are bound to it."""

    def call(self, executor: Executor, call: Call) -> Outcome:
        try:
            with stdout_to_stderr():
                answer: object = executor(deepcopy(call))
                if isinstance(answer, Awaitable):
                    answer = self._runner.run(_wait_for(answer))
        except (Exception, SystemExit) as error:
            return Outcome(False, f"{type(error).__name__}: {error}")
        if not isinstance(answer, Outcome) or not isinstance(answer.ok, bool):
            return Outcome(False, "the executor must return gmonk.Outcome(ok=True) or gmonk.Outcome(ok=False)")
        return answer

    @cached_property
    def _runner(self) -> "asyncio.Runner":
        import asyncio

        return self.enter_context(asyncio.Runner())


async def _wait_for(answer: Awaitable[object]) -> object:
    return await answer


@dataclass(frozen=True)
class CommandExecutor:
    command: tuple[str, ...]
    timeout: float

    def __call__(self, call: Call) -> Outcome:
        return self.send(call.descriptor())

    def send(self, document: object) -> Outcome:
        """Run the command, with the document as a line of JSON on its standard input."""
        pipe = subprocess.PIPE
        with subprocess.Popen(
            self.command, stdin=pipe, stdout=pipe, stderr=pipe, encoding="utf-8", errors="replace", process_group=0
        ) as process:
            try:
                output, errors = process.communicate(json.dumps(document) + "\n", self.timeout)
            except subprocess.TimeoutExpired:
                return Outcome(False, f"{self.command[0]} was stopped after {self.timeout:g} s")
            finally:
                if process.returncode is None:
                    # The whole group: a script's child would otherwise go on to make the call.
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        return _command_outcome(self.command[0], process.returncode, output.strip(), errors.strip())


def _command_outcome(program: str, status: int, output: str, errors: str) -> Outcome:
    if status != 0:
        return Outcome(False, f"{program} exited with status {status}: {(errors or output)[-MAX_DETAIL:]}")
    try:
        answer = json.loads(output)
    except ValueError:
        return Outcome(True, output[-MAX_DETAIL:])
    if isinstance(answer, dict) and "ok" in answer:
        return Outcome(answer["ok"] is True, str(answer.get("detail", output))[-MAX_DETAIL:], answer.get("result"))
    return Outcome(True, result=answer)
