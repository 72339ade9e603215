"""Separates a statement's literals from the rest, without a parser."""

import io
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import chain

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
_PARAMETER = re.compile(r"(?<![\w$])\$([0-9]{1,9})")
_NUMERIC_OPENS = re.compile(r"\b(?:numeric|decimal)\s*\(\s*\Z", re.IGNORECASE)
_UNKNOWN_LITERAL = "U&''"  # a spelling that `string_value` does not read

_ESCAPES = {"\\\\": "\\", "\\'": "'", "''": "'", '\\"': '"', "\\n": "\n", "\\t": "\t", "\\r": "\r"}


class UnscannableError(ValueError):
    """The text ends inside a literal, a quoted name or a comment, or holds a HOLE."""


def scan(text: str) -> Iterator[tuple[str, int, int]]:
    """Each run of code, and the span of the literal after it. A comment is a space, with an empty span."""
    if HOLE in text:
        raise UnscannableError
    position = 0
    while match := _TOKEN.match(text, position):
        start, position = match.span(2)
        if start == position:
            yield match[1], position, position
            return
        if text[start] not in "-/":
            yield match[1], start, position
            continue
        depth = int(text[start] == "/")
        while depth:
            edge = _COMMENT_EDGE.search(text, position)
            if edge is None:
                raise UnscannableError
            depth += 1 if edge[0] == "/*" else -1
            position = edge.end()
        yield match[1] + " ", position, position
    raise UnscannableError


def split(text: str, longest: int = sys.maxsize) -> tuple[str, list[str]] | None:
    """The text with a HOLE for each literal and no comments, and the literals. None if it cannot be scanned.

    A literal of more than `longest` characters is not copied: one whose value is unknown takes its place.
    """
    code = io.StringIO()
    literals: list[str] = []
    try:
        for run, start, end in scan(text):
            code.write(run)
            if start < end:
                code.write(HOLE)
                literals.append(text[start:end] if end - start <= longest else _UNKNOWN_LITERAL)
    except UnscannableError:
        return None
    return code.getvalue(), literals


def refill(skeleton: str, literals: Literals) -> str:
    """The inverse of `split`, but for comments."""
    *runs, last = skeleton.split(HOLE)
    return "".join([*chain.from_iterable(zip(runs, literals, strict=True)), last])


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


def _pieces(skeleton: str) -> Iterator[str]:
    """The body of a rule or a BEGIN ATOMIC function stays with its CREATE."""
    held: list[str] = []
    depth, atomic = 0, False
    for match in re.finditer(r'(?>[^;"]++|"[^"]*+")++', skeleton):
        piece = match[0]
        if held or piece.lstrip()[:6].lower() == "create":
            held.append(piece)
            code = re.sub(r'"[^"]*"', "", piece).lower()
            depth += code.count("(") - code.count(")")
            opens = re.search(r"\bbegin\s+atomic\b(?!\s+end\b)", code) is not None
            atomic = opens or (atomic and code.strip() != "end")
            if depth <= 0 and not atomic:
                yield ";".join(held)
                held, depth = [], 0
        elif not piece.isspace():
            yield piece
    if held:
        yield ";".join(held)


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
    try:
        number = max((int(n) for run, _, _ in scan(text) if "$" in run for n in _PARAMETER.findall(run)), default=0)
    except UnscannableError:
        return ""
    out = io.StringIO()  # a list of pieces would take many times the size of a long text
    run, in_modifier, after_parameter = "", False, False
    for code, start, end in scan(text):
        run += code
        if start == end and end < len(text):
            continue
        # A parameter must not run into the next word, as it would in 'a'and.
        out.write(" " + run if after_parameter and _is_word(run[:1]) else run)
        # A type's precision is not data, and it decides whether a cast rounds.
        in_modifier = start < end and is_number(text[start]) and (
            (in_modifier and run.strip() == ",")
            or ("(" in run and (is_type_modifier(run) or _NUMERIC_OPENS.search(run[-40:]) is not None))
        )  # fmt: skip
        if in_modifier:
            out.write(text[start:end])
        elif start < end:
            number += 1
            out.write(f"{' ' * _is_word(run[-1:])}${number}")
        run, after_parameter = "", not in_modifier
    return out.getvalue()


def _is_word(character: str) -> bool:
    return character.isalnum() or character == "_"
