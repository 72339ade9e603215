"""Reading the call stack in a marker, in any lc_messages."""

import re
from typing import NamedTuple

from gmonk.analysis import Caller
from gmonk.analysis.shape import BLOCK
from gmonk.ops.lexer import HOLE, is_number, pieces, split, string_value

_OPEN, _CLOSE, _WORDS = '["«»„「]', '["«»”“」]', '[^\n"«»„「]*'
_NAME = r'"(?:[^"\n]|"")+"|[a-z_][a-z0-9_$]*'
_function_frame = re.compile(
    rf"^(?:{_WORDS}PL/pgSQL[^\n\"(]*?(?:(?:(?P<schema>{_NAME})\.)?(?P<name>{_NAME})\(|{BLOCK})(?P<doing>[^\n]*)"
    rf"|(?={_WORDS}(?:SQL|PL/\w+))(?={_WORDS}(?i:f[uo]n[ckzç]|функц|関数|函数|함수)){_WORDS}"
    rf"{_OPEN} ?(?P<quoted>[^\n]*?) ?{_CLOSE}"
    r"[^\n\d]*(?P<number>\d*)[^\n\d]*)$",
    re.MULTILINE,
)
# SQL statement "...", SQL-Anweisung »...«, and so on. A foreign key's action is followed by another such frame.
_statement_frame = re.compile(
    rf"\n?{_WORDS}SQL{_WORDS}{_OPEN}(.*?){_CLOSE}(?:\n?\Z|\n(?=SQL[ -]|{_WORDS} SQL |COPY ))", re.DOTALL
)


class Stack(NamedTuple):
    statement: str | None  # the one that fired the trigger, where the server gives its text
    callers: list[Caller]  # innermost first
    executed: list[str]  # the outer statements that ran by EXECUTE, and so stand in no function's body
    is_in_function: bool  # the innermost frame is a function's


def read(stack: str) -> Stack:
    """The first line is the marker's own frame."""
    frames = stack.partition("\n")[2]
    callers, executed, texts, start = [], [], [], 0
    for frame in _function_frame.finditer(frames):
        text = _statement_frame.match(frames[start : frame.start()])
        texts.append(text)
        if start and text and "EXECUTE" in (frame["doing"] or ""):
            executed.append(text[1])
        name = frame["quoted"] or _unquoted(frame["name"]) or BLOCK
        callers.append(
            Caller(_unquoted(frame["schema"]), name, int(frame["number"][:9] or 0) if frame["quoted"] else 0)
        )
        start = frame.end()
    own = texts[0] if texts else _statement_frame.match(frames)
    return Stack(own and own[1].strip(), callers, executed, _function_frame.match(frames) is not None)


def _unquoted(name: str | None) -> str | None:
    return name[1:-1].replace('""', '"') if name and name[0] == '"' else name


def without_values(text: str) -> str:
    """A string's distinct statements with blanks for their literals, inside DO blocks too. No user's data is left."""
    scanned = split(text)
    if scanned is None:
        return "EXECUTE unreadable"
    kept: dict[str, None] = {}
    for piece, literals, _ in pieces(*scanned):
        body = string_value(literals[0]) if len(literals) == 1 and re.match(r"(?i)\s*do\b", piece) else None
        inner = split(body) if body else None
        blanks = [f"$gmonk${_blanked(*inner)}$gmonk$"] if inner else None
        kept[(piece.replace(HOLE, blanks[0]) if blanks else _blanked(piece, list(literals))).strip()] = None
    return ";\n".join(kept)


def _blanked(skeleton: str, literals: list[str]) -> str:
    *runs, last = skeleton.split(HOLE)
    return (
        "".join(run + (" 1 " if is_number(each) else " '' ") for run, each in zip(runs, literals, strict=True)) + last
    )
