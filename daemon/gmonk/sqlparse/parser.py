"""Parsing SQL and PL/pgSQL into trees. Only this module imports pglast, which is GPL-licensed and slow to load."""

import json
import re
from typing import Any

from gmonk.sqlparse.lexer import HOLE, Literals, is_number, is_type_modifier, split

Tree = dict[str, Any]

# pglast recurses without a check and crashes the process on a tree some tens of thousands deep.
_MAX_HEIGHT = 1500
# Characters, not counting literals and spaces. A tree takes up to 500 bytes for each.
LONGEST_CODE = 100_000

_TOKEN = r'"[^"]*+"|\w++|\S'
_ROW = r"\((?>[\s,0-9'$-]|null\b|default\b|true\b|false\b|::\w++)*+\)"
_PLAIN_ROWS = rf'("[^"]*+")|(\bvalues\s*+{_ROW})(?>\s*+,\s*+{_ROW})++'


def parse(skeleton: str, literals: Literals) -> Tree | None:
    """One statement's tree, or None. Each constant in it holds its literal's position, from 1, not its value."""
    if len(skeleton) - skeleton.count(" ") > LONGEST_CODE:
        return None
    *runs, last = skeleton.split(HOLE)
    pieces = []
    for position, (run, literal) in enumerate(zip(runs, literals, strict=True), 1):
        if not is_number(literal):
            pieces.append(f"{run} '{position}' ")
        elif "(" in run and is_type_modifier(run):
            pieces.append(run + literal)
        else:
            pieces.append(f"{run} {position} ")
    text = "".join(pieces) + last
    if len(text) > _MAX_HEIGHT:
        # Further rows of constants say nothing about the shape. The union keeps the rest from passing for one row.
        text = re.sub(_PLAIN_ROWS, lambda rows: rows[1] or f"{rows[2]} UNION ALL {rows[2]}", text, flags=re.IGNORECASE)
        if _height(text) > _MAX_HEIGHT:
            return None

    from pglast.parser import ParseError, parse_sql_json

    try:
        statements = json.loads(parse_sql_json(text))["stmts"]
    except (ParseError, ValueError, RecursionError):
        return None
    return statements[0]["stmt"] if len(statements) == 1 else None


def parse_plpgsql(header: str, body: str) -> Tree | None:
    """A PL/pgSQL function's tree, or None. `header` is its CREATE FUNCTION up to the language."""
    skeleton = (split(body) or ("",))[0]
    if not skeleton or max(_height(piece) for piece in skeleton.split(";")) > _MAX_HEIGHT:
        return None
    if len(re.findall(r"(?i)\b(?:begin|if|loop|case)\b", skeleton)) > 4 * _MAX_HEIGHT:  # blocks nest too
        return None

    from pglast.parser import ParseError, parse_plpgsql_json

    quoted = body.replace("'", "''")
    try:
        tree: Tree = json.loads(parse_plpgsql_json(f"{header} LANGUAGE plpgsql AS '{quoted}'"))[0]["PLpgSQL_function"]
    except (ParseError, ValueError, LookupError, RecursionError):
        return None
    return tree


def statements_in(text: str) -> list[str]:
    """Text that does not parse is returned whole, for the server to say what is wrong with it."""
    from pglast.parser import ParseError
    from pglast.parser import split as split_sql

    try:
        return [str(statement) for statement in split_sql(text)]
    except ParseError:
        return [text]


def is_expression(text: str) -> bool:
    """Whether the text is whole both inside parentheses and inside CASE, so that it cannot reach out of either."""
    from pglast.parser import ParseError, parse_sql_json

    try:
        for statement in (f"SELECT ({text}\n)", f"SELECT CASE WHEN {text}\nTHEN 1 END"):
            parse_sql_json(statement)
    except (ParseError, UnicodeError):
        return False
    return True


def _height(text: str) -> int:
    """An upper bound on the depth of the tree. Lists, AND, OR and CASE are flat; anything else may nest."""
    outer: list[tuple[int, int, int]] = []
    chain = inner = tallest = stacked = 0
    between = False
    for token in re.findall(_TOKEN, text.lower()):
        if token in ("(", "[", "case"):
            outer.append((chain + 1, inner, tallest))
            chain = inner = tallest = 0
        elif token in (")", "]", "end") and outer:
            height = max(tallest, chain + inner)
            chain, inner, tallest = outer.pop()
            inner = max(inner, height)
        elif token in (",", "or", "when") or (token == "and" and not between):
            tallest = max(tallest, chain + inner)
            chain = inner = 0
        else:
            chain += 1
            between = token == "between" or (between and token != "and")
            stacked += token in ("union", "intersect", "except", "join")
    return stacked + max(tallest, chain + inner) + sum(sum(level) for level in outer)


def unwrap(node: Tree) -> tuple[str, Tree]:
    """A node's type and its fields."""
    return next(iter(node.items()), ("", {}))


def names(nodes: list[Tree]) -> list[str]:
    """The parts of a dotted name."""
    return [node["String"]["sval"] if "String" in node else "*" for node in nodes]
