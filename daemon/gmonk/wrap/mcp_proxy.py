"""Pass a stdio MCP conversation through, byte for byte, showing each message to the recorder first."""

import json
import sys
import threading
from contextlib import suppress
from typing import IO

from gmonk.errors import GmonkError
from gmonk.wrap.child import exit_status, started
from gmonk.wrap.launch import Launch
from gmonk.wrap.mcp_calls import CallRecorder, Message

INTERNAL_ERROR = -32603
DRAIN_SECONDS = 15


def serve(launch: Launch, recorder: CallRecorder) -> int:
    proxy = _Proxy(recorder)
    with started(launch, piped=True) as server:
        threading.Thread(target=proxy.requests, args=[server.stdin], daemon=True).start()
        responses = threading.Thread(target=proxy.responses, args=[server.stdout], daemon=True)
        responses.start()
        status = exit_status(server)
    # Bounded, since a process that the server left behind may hold the pipe open.
    responses.join(DRAIN_SECONDS)
    return status


class _Proxy:
    def __init__(self, recorder: CallRecorder) -> None:
        self._recorder = recorder
        self._writing = threading.Lock()

    def requests(self, server: IO[bytes]) -> None:
        # Not sys.stdin: Python aborts at exit if a thread is still reading that.
        with suppress(BrokenPipeError), server, open(sys.stdin.fileno(), "rb", closefd=False) as client:
            for line in client:
                messages = _messages(line)
                try:
                    for message in messages:
                        self._recorder.request(message)
                except GmonkError as error:
                    self._refuse(messages, error, as_batch=line.lstrip().startswith(b"["))
                else:
                    server.write(line)
                    server.flush()

    def responses(self, server: IO[bytes]) -> None:
        for line in server:
            for message in _messages(line):
                self._recorder.response(message)
            self._to_client(line)

    def _refuse(self, messages: list[Message], error: GmonkError, *, as_batch: bool) -> None:
        print(f"gmonk: {error}", file=sys.stderr)
        refusal = {"code": INTERNAL_ERROR, "message": f"gmonk: {error}"}
        answers = [{"jsonrpc": "2.0", "id": each["id"], "error": refusal} for each in messages if "id" in each]
        if answers:
            self._to_client(json.dumps(answers if as_batch else answers[0]).encode() + b"\n")

    def _to_client(self, line: bytes) -> None:
        # With the client gone, the results of calls in flight are still worth recording.
        with self._writing, suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as client:
            client.write(line)


def _messages(line: bytes) -> list[Message]:
    try:
        parsed = json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return []
    return [each for each in (parsed if isinstance(parsed, list) else [parsed]) if isinstance(each, dict)]
