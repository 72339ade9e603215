"""Start a program as a run, and stand in for it towards whoever started gmonk."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from gmonk.errors import GmonkError
from gmonk.wrap.launch import Launch

FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
PASSED_ON = (*FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


@contextmanager
def started(launch: Launch, *, piped: bool = False) -> Iterator["subprocess.Popen[bytes]"]:
    """While the block lasts, signals go to the program."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _frame: FrameType | None) -> None:
        if child is None:
            early.append(number)
        elif not (number in FROM_KEYBOARD and _in_foreground()):
            child.send_signal(number)

    # One that is ignored, as under nohup, must stay so for the program to inherit that.
    handled = [number for number in PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, pass_on) for number in handled}
    try:
        child = _start(launch, subprocess.PIPE if piped else None)
        for number in early:
            child.send_signal(number)
        yield child
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def exit_status(child: "subprocess.Popen[bytes]") -> int:
    """Waits. Death by a signal is reported as a shell reports it."""
    status = child.wait()
    return status if status >= 0 else 128 - status


def _start(launch: Launch, stream: int | None) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(launch.command, env=launch.environment, stdin=stream, stdout=stream, close_fds=False)
    except OSError as error:
        raise GmonkError(
            f"{launch.command[0]} could not be started: {error.strerror}. Check what follows --."
        ) from error


def _in_foreground() -> bool:
    """A terminal sends Ctrl-C to its whole foreground group, so the program has had it already."""
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
