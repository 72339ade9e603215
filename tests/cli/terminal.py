"""Run a command on an 80-column pseudo-terminal."""

import os
import pty
import subprocess
import termios
from contextlib import suppress

from tests.support import GMONK


def on_terminal(world, *args, **env):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    inherited = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS")}
    environment = inherited | world.env | {"TERM": "xterm"} | env
    output = b""
    with subprocess.Popen(
        [GMONK, *args], stdin=theirs, stdout=theirs, stderr=subprocess.DEVNULL, env=environment, cwd=world.folder
    ):
        os.close(theirs)
        with suppress(OSError):  # how Linux reports the end of a terminal's output
            while chunk := os.read(ours, 65536):
                output += chunk
    os.close(ours)
    return output.decode().replace("\r\n", "\n")
