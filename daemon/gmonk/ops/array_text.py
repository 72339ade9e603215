"""Parsing and printing one-dimensional arrays. Elements stay as PostgreSQL quoted them."""

import re

from gmonk.ops.model import Uncertain

_ELEMENT = r'"(?>[^"\\]++|\\.)*+"|[^,"{}]++'


def read_array(text: str | None) -> tuple[int, list[str]]:
    """The lower bound and the elements. NULL reads as empty, as it does when appended to."""
    if text is None:
        return 1, []
    match = re.fullmatch(r"(?:\[(-?\d+):-?\d+\]=)?\{(.*)\}", text, re.DOTALL)
    if match:
        elements = re.findall(_ELEMENT, match[2], re.DOTALL)
        if ",".join(elements) == match[2]:
            return int(match[1] or 1), elements
    raise Uncertain("the value is not a one-dimensional array")


def array_text(lower: int, elements: list[str]) -> str:
    bounds = f"[{lower}:{lower + len(elements) - 1}]=" if elements and lower != 1 else ""
    return f"{bounds}{{{','.join(elements)}}}"


def unquote(element: str) -> str:
    """An element of an array literal as it was typed, without its quoting."""
    element = element.strip()
    return re.sub(r"\\(.)", r"\1", element[1:-1] if element[:1] == '"' else element, flags=re.DOTALL)


def read_strings(text: str) -> list[str] | None:
    """The strings in a text[] literal, or None if it is not a simple one."""
    match = re.fullmatch(r"\s*\{(.*)\}\s*", text, re.DOTALL)
    if match is None:
        return None
    elements = re.findall(r'\s*+"(?>[^"\\]++|\\.)*+"\s*+|[^,"{}\\]++', match[1], re.DOTALL)
    if ",".join(elements) != match[1] or any(element.strip().upper() in ("", "NULL") for element in elements):
        return None
    return [unquote(element) for element in elements]
