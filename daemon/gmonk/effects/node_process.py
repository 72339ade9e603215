"""A Node.js process that has loaded a JavaScript GMONK_CONFIG. The other end is js/src/config/host.mjs."""

import json
import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from gmonk.errors import GmonkError

HOST = Path(__file__).parents[1] / "js" / "config" / "host.mjs"
EXIT_SECONDS = 2


class JavaScriptError(GmonkError):
    """The user's code threw an error, or Node ended while running it."""

    def __init__(self, finding: str, line: int | None = None) -> None:
        super().__init__(f"{finding}, at line {line} of GMONK_CONFIG" if line else finding)
        self.finding = finding
        self.line = line


class JavaScriptTimeoutError(JavaScriptError):
    """The user's code gave no answer in time, and Node was killed."""


class NodeProcess:
    def __init__(self, config: Path) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            try:
                self._process = subprocess.Popen(
                    ["node", HOST, config, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=2,  # standard error, which keeps what it prints out of --json
                    pass_fds=[theirs.fileno()],
                    process_group=0,
                )
            except OSError as error:
                self._socket.close()
                raise JavaScriptError(
                    f"it is JavaScript, and node cannot be started ({error.strerror}). "
                    "Install Node.js 20.6 or later, and put it on PATH."
                ) from error
        self._answers = self._socket.makefile("rb")

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def ask(self, message: dict[str, Any], timeout: float) -> Any:
        self._socket.settimeout(timeout)
        try:
            self._socket.sendall(json.dumps(message).encode() + b"\n")
            line = self._answers.readline()
        except ConnectionError:
            line = b""
        except TimeoutError:
            self._kill()
            raise JavaScriptTimeoutError(f"it gave no answer in {timeout:g} s, so Node was stopped") from None
        except KeyboardInterrupt:
            self._kill()
            raise
        if not line.endswith(b"\n"):
            self.close()
            raise JavaScriptError(f"Node exited with status {self._process.returncode} before it answered")
        answer = json.loads(line)
        if "error" in answer:
            raise JavaScriptError(answer["error"], answer.get("line"))
        return answer["value"]

    def close(self) -> None:
        """Node exits when the socket closes, unless the user's code is in an endless loop."""
        self._answers.close()
        self._socket.close()
        try:
            self._process.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._kill()

    def _kill(self) -> None:
        # The whole group: a program that the user's code started would otherwise go on to make the call.
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
