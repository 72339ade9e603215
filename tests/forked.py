"""The gmonk command in a process that is forked with its imports already done.

Importing takes over half of a short command's time, and the tests start thousands.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(
    [__name__, "gmonk.cli.main", "gmonk.service.daemon", "gmonk.capture.session", "pglast.parser", "typer._adapters"]
)


class Forked:
    """As much of `subprocess.Popen` as the tests use. `stdout` and `stderr` are paths, which are appended to."""

    def __init__(self, args, env, cwd, stdout, stderr):
        self.args = args
        self._process = _SERVER.Process(target=_run, args=(args, env, cwd, stdout, stderr), daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(args, env, cwd, stdout, stderr):
    from gmonk.cli.main import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in (1, stdout), (2, stderr):
        with Path(path).open("ab") as file:
            os.dup2(file.fileno(), descriptor)
    sys.argv = args
    main()
