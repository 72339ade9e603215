"""Before Python 3.11.5, and so on Debian 12, `(?:a|bc)*+` matches wrongly. `(?>a|bc)*+` means the same and works."""

import ast
import re
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "daemon"


def fragile_groups(pattern):
    opened = []
    for token in re.findall(r"\\.|\[(?:\\.|[^\]])+\]|\(\?>|\(|\)(?:[*+?]\+)?", pattern, re.DOTALL):
        if token[0] == "(":
            opened.append(token)
        elif token[0] == ")" and opened and opened.pop() != "(?>" and token != ")":
            yield token


def strings(file):
    for node in ast.walk(ast.parse(file.read_text())):
        parts = node.values if isinstance(node, ast.JoinedStr) else [node]
        values = [part.value for part in parts if isinstance(part, ast.Constant)]
        yield "".join(v.decode("latin-1") if isinstance(v, bytes) else str(v) for v in values)


def test_only_atomic_groups_are_repeated_possessively():
    assert list(fragile_groups(r"(?:a|[)]\))*+(?>b)++")) == [")*+"]
    found = [(file.name, text) for file in SOURCE.rglob("*.py") for text in strings(file) if any(fragile_groups(text))]
    assert found == []
