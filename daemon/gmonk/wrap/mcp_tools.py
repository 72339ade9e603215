"""Which MCP tool calls are effects, and what their answers mean. No I/O."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any


@dataclass
class ToolPolicy:
    effect_tools: Sequence[str]
    ignore_tools: Sequence[str]
    declared: Collection[str]
    _annotations: dict[str, dict[str, Any]] = field(default_factory=dict)

    def learn(self, listing: dict[str, Any]) -> None:
        tools = listing.get("tools")
        for tool in tools if isinstance(tools, list) else []:
            if isinstance(tool, dict) and isinstance(name := tool.get("name"), str):
                self._annotations[name] = as_object(tool.get("annotations"))

    def is_named_effect(self, tool: str) -> bool:
        return any(fnmatchcase(tool, pattern) for pattern in self.effect_tools) or tool in self.declared

    def is_effect(self, tool: str) -> bool:
        """The operator's word comes before the server's, and a tool that nobody vouches for is an effect."""
        if self.is_named_effect(tool):
            return True
        if any(fnmatchcase(tool, pattern) for pattern in self.ignore_tools):
            return False
        hints = self._annotations.get(tool, {})
        return not (hints.get("readOnlyHint") is True or hints.get("openWorldHint") is False)


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def failure(response: dict[str, Any]) -> str | None:
    if response.get("error") is not None:
        return str(as_object(response["error"]).get("message", response["error"]))
    result = as_object(response.get("result"))
    return (" ".join(_texts(result)) or "the tool reported an error") if result.get("isError") else None


def tool_result(result: dict[str, Any]) -> Any:
    """What a declaration captures from: the structured content, else JSON in the text, else the text."""
    structured, texts = result.get("structuredContent"), _texts(result)
    text = "\n".join(texts)
    # Some servers wrap a tool's plain text, which may itself be JSON, as {"result": text}.
    if structured is not None and structured != {"result": text}:
        return structured
    try:
        if isinstance(parsed := json.loads(text), dict | list):
            return parsed
    except (ValueError, RecursionError):
        pass
    return structured or {"text": text}


def _texts(result: dict[str, Any]) -> list[str]:
    content = result.get("content")
    blocks = map(as_object, content if isinstance(content, list) else [])
    return [block["text"] for block in blocks if isinstance(block.get("text"), str)]
