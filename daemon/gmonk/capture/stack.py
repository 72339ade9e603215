"""Reading the call stack in a marker, in any lc_messages."""

import re
from typing import NamedTuple

from gmonk.analysis import Caller
from gmonk.analysis.shape import BLOCK
from gmonk.sqlparse.lexer import pieces, redact, refill, split
from gmonk.sqlparse.long_lists import with_short_lists

UNREADABLE_CALL = "EXECUTE unreadable"  # stands for statements that may have done anything

# A statement's own lines are among the frames and may hold anything. Unbounded repeats would take cubic time on them.
_OPEN, _CLOSE, _WORDS = '["«»„「]', '["«»”“」]', '[^\n"«»„「]{0,80}'
_NAME = r'"(?:[^"\n]|""){1,63}+"|[a-z_][a-z0-9_$]{0,62}+'
_function_frame = re.compile(
    rf"^(?:{_WORDS}PL/pgSQL[^\n\"(]{{0,80}}?(?:(?:(?P<schema>{_NAME})\.)?(?P<name>{_NAME})\(|{BLOCK})(?P<doing>[^\n]*)"
    rf"|(?={_WORDS}(?:SQL|PL/\w+))(?={_WORDS}(?i:f[uo]n[ckzç]|функц|関数|函数|함수)){_WORDS}"
    rf"{_OPEN} ?(?P<quoted>[^\n]{{0,63}}?) ?{_CLOSE}"
    r"[^\n\d]{0,160}+(?P<number>\d*+)[^\n\d]{0,160}+)$",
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
    is_override: bool  # gmonk itself ran the outermost statement, so the session's query has no part in it


def read(stack: str) -> Stack:
    """The first line is the marker's own frame."""
    frames = stack.partition("\n")[2]
    callers: list[Caller] = []
    executed, texts, start = [], [], 0
    is_override = False
    for frame in _function_frame.finditer(frames):
        text = _statement_frame.match(frames[start : frame.start()])
        texts.append(text)
        if is_override := (frame["name"] or "").startswith("gmonk_as_"):
            del callers[-1:]  # gmonk.run_override's block
            break
        if start and text and "EXECUTE" in (frame["doing"] or ""):
            executed.append(text[1])
        name = frame["quoted"] or _unquoted(frame["name"]) or BLOCK
        callers.append(
            Caller(_unquoted(frame["schema"]), name, int(frame["number"][:9] or 0) if frame["quoted"] else 0)
        )
        start = frame.end()
    own = texts[0] if texts else _statement_frame.match(frames)
    return Stack(
        own and own[1].strip(), callers, executed, bool(callers and _function_frame.match(frames)), is_override
    )


def _unquoted(name: str | None) -> str | None:
    return name[1:-1].replace('""', '"') if name and name[0] == '"' else name


def distinct_statements(text: str) -> str:
    """A string's statements with parameters for their literals, each once. A DO block is one literal, and stays."""
    scanned = split(with_short_lists(text))
    if scanned is None:
        return UNREADABLE_CALL
    kept: dict[str, str] = {}
    for piece, literals, _ in pieces(*scanned):
        if re.match(r"(?i)\s*do\b", piece):
            block = refill(piece.strip(), literals)
            kept[block] = block
        elif piece not in kept:
            kept[piece] = redact(refill(piece, literals)).strip()
    return ";\n".join(dict.fromkeys(kept.values()))
