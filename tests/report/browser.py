"""Open a file in headless Chromium and ask the page a question, over the DevTools pipe."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager

from tests.tools import tool

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-sandbox",  # it cannot start one as root or when merely unpacked, and opens only the tests' own files
]
NO_BUS = {"DBUS_SYSTEM_BUS_ADDRESS": "disabled:", "DBUS_SESSION_BUS_ADDRESS": "disabled:"}


class Page:
    def __init__(self, commands, answers):
        self._commands, self._answers, self._buffer = commands, answers, b""
        self._count, self._session, self.events = 0, {}, []
        target = self.send("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.send("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Network", "Log"):
            self.send(f"{domain}.enable")

    def _read(self):
        while b"\0" not in self._buffer:
            chunk = os.read(self._answers, 1 << 20)
            assert chunk, "Chromium has gone"
            self._buffer += chunk
        message, self._buffer = self._buffer.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]

    def send(self, method, **params):
        self._count += 1
        message = {"id": self._count, "method": method, "params": params, **self._session}
        os.write(self._commands, json.dumps(message).encode() + b"\0")
        while (answer := self._read()).get("id") != self._count:
            pass
        return answer["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, file, width=1200):
        self.send("Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False)
        self.events.clear()
        self.send("Page.navigate", url=file.as_uri())
        while not self.seen("Page.loadEventFired"):
            self._read()

    def ask(self, script):
        answer = self.send("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        """Each matching element's text, with its white space folded."""
        found = self.ask(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.textContent)")
        return [" ".join(text.split()) for text in found]


@contextmanager
def browser():
    (its_input, commands), (answers, its_output) = os.pipe(), os.pipe()
    # Chromium takes its pipes as descriptors 3 and 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", tool("chromium-headless-shell"), *FLAGS]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command.append(f"--user-data-dir={profile}")
        process = subprocess.Popen(command, stdin=its_input, stdout=its_output, env=os.environ | NO_BUS)
        os.close(its_input)
        os.close(its_output)
        try:
            yield Page(commands, answers)
        finally:
            os.close(commands)  # it exits when the pipe closes
            process.wait(30)
            os.close(answers)
