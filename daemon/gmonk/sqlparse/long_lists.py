"""Shortening the lists that make a statement huge, so that reading it takes bounded memory.

A parse tree takes about a kilobyte for each item of a list, and ten thousand items that differ only in their values say
no more about a statement than one does. What is returned means the same as the text, with those values unknown:

    WHERE id IN (1, 2, ..., 9999)          WHERE id IN ($1, (NULL IS NULL), 9999)
    VALUES (1, 'a'), ..., (9999, 'z')      VALUES ($1, $2), (NULL) UNION ALL VALUES (9999, 'z')
"""

import io
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from gmonk.sqlparse.lexer import HOLE, UnscannableError, redact, scan
from gmonk.sqlparse.parser import LONGEST_CODE

MOST_ITEMS = 100
FIRST_PARAMETER = 100_000  # above any that a client can bind

_QUOTED = r'"[^"]*+"'
_PARAMETER = rf"({_QUOTED})|(?<![\w$])\$[0-9]++"


class ListSyntax(NamedTuple):
    """An item includes what separates it from the next, so a list's last item is never touched."""

    opening: str
    item: str
    ending: str  # goes after the items that are kept, so that nobody takes their number for the list's length


@cache
def _syntaxes() -> list[ListSyntax]:
    group = "(?!)"
    for _ in range(6):  # levels of brackets
        group = rf'[(\[](?>[^()\[\]";]++|{_QUOTED}|{group})*+[)\]]'

    def up_to(words: str) -> str:
        return rf'(?>(?!(?:{words})\b)[\w$]++|[^\w$()\[\]";,]++|{_QUOTED}|{group})++'

    value, arm = up_to("select|values|with|table"), up_to("when|case|else|end")
    condition = up_to("or|case|when|then|else|end|select|set|from|where|on|returning")
    return [
        ListSyntax(r"\b(?:in\s*+\(|any\s*+\(\s*+array\s*+\[)", f"{value},", " (NULL IS NULL),"),
        ListSyntax(r"\bvalues(?=\s*+\()", rf"\s*+{group}\s*+,", " (NULL) UNION ALL VALUES"),
        ListSyntax(r"(?=\bwhen\b)", rf"when\b{arm}(?=when\b)", ""),
        ListSyntax(r"(?=\bor\b)", rf"or\b{condition}(?=or\b)", ""),
    ]


def with_short_lists(text: str) -> str:
    """Only a text that would be costly to parse is changed. A long literal does not make it so."""
    if len(text) <= LONGEST_CODE:
        return text
    numbers = itertools.count(FIRST_PARAMETER)
    with suppress(UnscannableError):  # whoever reads it will find the same
        mask = _mask(text) if _has_much_code(text) else ""
        for syntax in _syntaxes() if mask else ():
            if shorter := "".join(_shortened(text, mask, syntax, numbers)):
                text, mask = shorter, _mask(shorter)
    return text


def _has_much_code(text: str) -> bool:
    return any(size > LONGEST_CODE // 2 for size in itertools.accumulate(len(code) + 1 for code, _, _ in scan(text)))


def _mask(text: str) -> str:
    """The text with its literals and comments blotted out, and all else in its place."""
    mask, at = io.StringIO(), 0
    for code, start, end in scan(text):
        mask.write(code + (HOLE if start < end else " ") * (end - at - len(code)))
        at = end
    return mask.getvalue()


def _shortened(text: str, mask: str, syntax: ListSyntax, numbers: Iterator[int]) -> Iterator[str]:
    """The pieces of the new text; none if it has no long list of this kind."""
    openings = re.compile(f"{_QUOTED}|({syntax.opening})", re.IGNORECASE)
    item_at = re.compile(syntax.item, re.IGNORECASE).match
    values = re.compile(rf"\0++|{_PARAMETER}").sub
    may_have_modifier = re.compile(r"(?:::|\bas\b).*\(\s*\0", re.IGNORECASE | re.DOTALL).search
    copied = at = 0
    while opening := openings.search(mask, at):
        start = at = opening.end()
        if opening[1] is None:
            continue
        count, kinds = 0, dict[str, str]()
        while item := item_at(mask, at):
            own = text[at : item.end()]
            # The numbers in numeric(10, 2) are no values, and `redact` knows that.
            kind = values(_blank, redact(own) if may_have_modifier(item[0]) else item[0])
            kinds.setdefault(kind, own)
            count, at = count + 1, item.end()
            if len(kinds) > MOST_ITEMS:
                break
        if count > MOST_ITEMS >= len(kinds):
            kept = redact(" ".join(kinds.values()))
            # Each parameter is a new one: it stands for many values, and equals no other.
            yield text[copied:start] + " "
            yield re.sub(_PARAMETER, lambda found: found[1] or f"${next(numbers)}", kept) + syntax.ending + " "
            copied = at
        at += at == opening.start()
    if copied:
        yield text[copied:]


def _blank(found: re.Match[str]) -> str:
    return found[1] or HOLE
