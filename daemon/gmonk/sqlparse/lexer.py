"""Separates a statement's literals from the rest, without a parser."""

import re
from collections.abc import Iterator, Sequence

# Source text of each literal. One that is missing from the end is unknown.
Literals = Sequence[str]

# Stands where a literal was. PostgreSQL never lets a statement contain it.
HOLE = "\0"

# Negated classes, because compiling the non-ASCII range takes milliseconds.
_LETTER = r"[^\x00-@\[-^`{-\x7f]"
_TAG = rf"{_LETTER}(?>{_LETTER}|[0-9])*+"
_WORD = r"[^\x00-#%-/:-@\[-^`{-\x7f]"
_CONTINUED = r"(?:[ \t\f]*+(?:--[^\n\r]*+)?[\n\r](?>\s|--[^\n\r]*+)*+)?"
_PLAIN = r"'[^']*+'"
_ESCAPED = r"'(?>[^'\\]++|\\.)*+'"
_LITERAL = rf"""
      [0-9](?:[xXoObB][0-9a-fA-F_]++|[0-9_]*+(?:\.[0-9_]*+)?(?:[eE][-+]?[0-9]++)?)
    | (?:[bBxXnN]|[uU]&)?{_PLAIN}(?>{_CONTINUED}{_PLAIN})*+
    | [eE]{_ESCAPED}(?>{_CONTINUED}{_ESCAPED})*+
    | \.[0-9][0-9_]*+(?:[eE][-+]?[0-9]++)?
    | \$(?P<tag>(?:{_TAG})?)\$.*?\$(?P=tag)\$
"""
# A run of code gives back its last letter when that is the prefix of a string, as in E'...'.
_CODE = rf"""(?>
      [^'"$0-9./\-]+(?:(?!'|&')|(?<!(?<!{_WORD})[eEbBxXnN](?='))(?<![uU](?=&'))(?<![uU]&))
    | (?<={_WORD})[0-9$]++ | "[^"]*+" | \$[0-9]++ | \.(?![0-9]) | -(?!-) | /(?!\*)
)*+"""
_TOKEN = re.compile(rf"({_CODE})({_LITERAL}|--[^\n\r]*+|/\*|\Z)", re.VERBOSE | re.DOTALL)
_COMMENT_EDGE = re.compile(r"/\*|\*/")

_ESCAPES = {"\\\\": "\\", "\\'": "'", "''": "'", '\\"': '"', "\\n": "\n", "\\t": "\t", "\\r": "\r"}


def split(text: str) -> tuple[str, list[str]] | None:
    """The text with a HOLE for each literal and no comments, and the literals. None if it cannot be scanned."""
    if HOLE in text:
        return None
    code: list[str] = []
    literals: list[str] = []
    position = 0
    while match := _TOKEN.match(text, position):
        run, token, _ = match.groups()
        position = match.end()
        code.append(run)
        if not token:
            return "".join(code), literals
        if token[0] not in "-/":
            code.append(HOLE)
            literals.append(token)
            continue
        code.append(" ")
        depth = int(token == "/*")
        while depth:
            edge = _COMMENT_EDGE.search(text, position)
            if edge is None:
                return None
            depth += 1 if edge[0] == "/*" else -1
            position = edge.end()
    return None


def refill(skeleton: str, literals: Literals) -> str:
    """The inverse of `split`, but for comments."""
    *runs, last = skeleton.split(HOLE)
    return "".join(run + literal for run, literal in zip(runs, literals, strict=True)) + last


def statements(text: str) -> list[str] | None:
    """The statements of a string. None if it cannot be scanned."""
    scanned = split(text)
    return scanned and [refill(piece, literals) for piece, literals, _ in pieces(*scanned)]


def pieces(skeleton: str, literals: Literals) -> Iterator[tuple[str, Literals, int]]:
    """Each statement of a skeleton, with its literals and where those start."""
    start = 0
    for piece in _pieces(skeleton):
        end = start + piece.count(HOLE)
        yield piece, literals[start:end], start
        start = end


def _pieces(skeleton: str) -> list[str]:
    """The body of a rule or a BEGIN ATOMIC function stays with its CREATE."""
    found: list[str] = []
    held: list[str] = []
    depth, atomic = 0, False
    for piece in re.findall(r'(?>[^;"]++|"[^"]*+")++', skeleton):
        if held or piece.lstrip()[:6].lower() == "create":
            held.append(piece)
            code = re.sub(r'"[^"]*"', "", piece).lower()
            depth += code.count("(") - code.count(")")
            opens = re.search(r"\bbegin\s+atomic\b(?!\s+end\b)", code) is not None
            atomic = opens or (atomic and code.strip() != "end")
            if depth <= 0 and not atomic:
                found.append(";".join(held))
                held, depth = [], 0
        elif not piece.isspace():
            found.append(piece)
    return [*found, ";".join(held)] if held else found


def is_number(literal: str) -> bool:
    return literal[0] in "0123456789."


def string_value(literal: str) -> str | None:
    """What a string literal stands for, or None for a number and for the spellings that nobody uses for data."""
    if literal[0] == "$":
        edge = literal.index("$", 1) + 1
        return literal[edge:-edge]
    if literal[0] == "'":
        body = literal[1:-1]
        return None if "'" in body.replace("''", "") else body.replace("''", "'")
    if literal[0] in "eE":
        parts = re.split(r"(\\.|''?)", literal[2:-1], flags=re.DOTALL)
        if all(escape in _ESCAPES for escape in parts[1::2]):
            parts[1::2] = [_ESCAPES[escape] for escape in parts[1::2]]
            return "".join(parts)
    return None


def is_type_modifier(code: str) -> bool:
    """Whether a number after this code is one that the grammar wants spelled out, as in varchar(10)."""
    types = "varchar|char|character|varying|nchar|float|time|timestamp|interval|second"
    return re.search(rf"\b(?:{types})\s*\(\s*\Z", code[-40:], re.IGNORECASE) is not None


def redact(text: str) -> str:
    """The statement with a $n parameter for each literal, and no comments. Empty if it cannot be scanned."""
    scanned = split(text)
    if scanned is None:
        return ""
    skeleton, literals = scanned
    number = max(map(int, re.findall(r"(?<![\w$])\$([0-9]{1,9})", skeleton)), default=0)
    *runs, last = skeleton.split(HOLE)
    out: list[str] = []
    in_modifier = False
    for run, literal in zip(runs, literals, strict=True):
        # A type's precision is not data, and it decides whether a cast rounds.
        in_modifier = is_number(literal) and (
            (in_modifier and run.strip() == ",")
            or is_type_modifier(run)
            or re.search(r"\b(?:numeric|decimal)\s*\(\s*\Z", run[-40:], re.IGNORECASE) is not None
        )
        if in_modifier:
            out += run, literal
        else:
            number += 1
            out += run, " " if run[-1:].isalnum() or run[-1:] == "_" else "", f"${number}", HOLE
    # A parameter must not run into the next word, as it would in 'a'and.
    return re.sub(r"\0(?=\w)", " ", "".join(out) + last).replace(HOLE, "")
