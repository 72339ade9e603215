"""Follow an MCP conversation, and record the tool calls in it that are effects."""

import json
from dataclasses import replace
from typing import Any

from gmonk.effects.verdict import PRESUMED_EFFECT
from gmonk.sdk.recording import Intent, record_intent
from gmonk.sdk.scope import Tag
from gmonk.wrap.mcp_tools import ToolPolicy, as_object, failure, tool_result

Message = dict[str, Any]


class CallRecorder:
    def __init__(self, tag: Tag, policy: ToolPolicy) -> None:
        self._tag = tag
        self._policy = policy
        self._listings: set[str] = set()
        self._in_flight: dict[str, tuple[str, Intent]] = {}
        self._awaiting_input: dict[str, list[Intent]] = {}

    def request(self, message: Message) -> None:
        """Raises GmonkError if the request must not reach the server."""
        params = as_object(message.get("params"))
        tool, arguments = params.get("name"), params.get("arguments") or {}
        if message.get("method") == "tools/list":
            self._listings.add(_id(message))
        elif message.get("method") == "tools/call" and isinstance(tool, str) and self._policy.is_effect(tool):
            call = json.dumps([tool, arguments], sort_keys=True)
            # A call that the server paused for the user's input comes again, under a new id.
            paused = self._awaiting_input.get(call) if params.keys() & {"inputResponses", "requestState"} else None
            tag = self._tag if self._policy.is_named_effect(tool) else replace(self._tag, label=PRESUMED_EFFECT)
            intent = paused.pop() if paused else record_intent(tag, tool, arguments)
            self._in_flight[_id(message)] = call, intent

    def response(self, message: Message) -> None:
        # The server numbers its own requests, so their ids may equal the client's.
        if "method" in message:
            return
        key, result = _id(message), as_object(message.get("result"))
        if key in self._listings:
            self._listings.remove(key)
            self._policy.learn(result)
        elif key in self._in_flight:
            call, intent = self._in_flight.pop(key)
            if error := failure(message):
                intent.failed(error)
            elif result.get("resultType") == "input_required":
                self._awaiting_input.setdefault(call, []).append(intent)
            elif result.get("resultType", "complete") == "complete" and "task" not in result:
                intent.returned(tool_result(result))


def _id(message: Message) -> str:
    return json.dumps(message.get("id"))
