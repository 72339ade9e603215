"""Finding which statement of a multi-statement string fired a trigger for the n-th time."""

import re
from itertools import chain, islice, takewhile
from typing import NamedTuple

from gmonk.analysis.cache import footprint
from gmonk.analysis.code import Code
from gmonk.analysis.definitions import TableName
from gmonk.analysis.template import Template, analyse
from gmonk.analysis.views import Unreadable
from gmonk.sqlparse.lexer import HOLE, Literals, pieces
from gmonk.sqlparse.parser import parse

_QUERIES = ("insert", "update", "delete", "merge", "with", "copy", "explain", "prepare")


class WritingStatement(NamedTuple):
    """A statement that writes the table, and where its literals are. With no template: one that cannot be read."""

    template: Template | None
    start: int = 0
    size: int = 0
    is_certain: bool = True  # or its name may have meant another relation


class Script:
    """The firings of one table's trigger that a string itself causes and that can be committed.

    A statement in a function that it calls has a marker of its own.
    """

    def __init__(self, code: Code, skeleton: str, literals: Literals, table: TableName, kind: str) -> None:
        self._code, self._table, self._kind = code, table, kind
        self._prepared: dict[str, list[WritingStatement]] = {}
        self._savepoints: list[tuple[str, int]] = []
        self._transactions: list[list[WritingStatement]] = [[]]
        statements = pieces(skeleton, literals)
        first = list(islice(statements, 2))
        self.single = len(first) == 1
        for statement in chain(first, statements):
            self._follow(*statement)
        self.writers = [writer for writers in self._transactions for writer in writers]
        self._cyclic = sum(map(bool, self._transactions)) == 1
        if len(self._transactions) > 1 and self._transactions[-1]:
            # Sent again, the string's start continues the transaction that its end left open.
            self._transactions.append(self._transactions[-1] + self._transactions[0])
        self._transactions.sort(key=len, reverse=True)
        # From this ordinal on, a firing may be any statement's.
        self._uncertain = min(
            (
                ordinal
                for writers in self._transactions
                for ordinal, writer in enumerate(writers)
                if not (writer.template and writer.is_certain)
            ),
            default=None,
        )

    def place(self, ordinal: int) -> int | None:
        """Where this firing stands among `candidates`."""
        if self._uncertain is not None:
            return ordinal if ordinal < self._uncertain else None
        places = len(self._transactions[0])
        if self._cyclic:
            return ordinal % places
        return ordinal if ordinal < places else None

    def candidates(self, place: int) -> list[WritingStatement]:
        """Who can be at this place in some transaction."""
        return [writers[place] for writers in takewhile(lambda writers: place < len(writers), self._transactions)]

    def _follow(self, piece: str, literals: Literals, start: int) -> None:
        words = [_fold(word) for word in re.findall(r'(?:"[^"]*")+|[\w$]+', piece[:400].lstrip())[:5]] or [""]
        verb, writers = words[0], self._transactions[-1]
        if verb == "savepoint":
            self._savepoints.append((words[-1], len(writers)))
        elif verb == "release" or (verb == "rollback" and "to" in words):
            while self._savepoints and self._savepoints[-1][0] != words[-1]:
                self._savepoints.pop()
            if verb == "rollback":
                # A savepoint that is not in the string is older than all of it.
                del writers[self._savepoints[-1][1] if self._savepoints else 0 :]
            elif self._savepoints:
                self._savepoints.pop()
        elif verb in ("rollback", "abort"):
            self._savepoints.clear()
            writers.clear()
        elif verb in ("commit", "end") or words[:2] == ["prepare", "transaction"]:
            self._savepoints.clear()
            self._transactions.append([])
        elif verb == "execute":
            writers += self._prepared.get("".join(words[1:2]), [WritingStatement(None)])
        elif verb in _QUERIES or (verb == "create" and re.search(r"(?is)\bas\W*with\b", piece)):
            key = "writer", piece.strip(), self._table.relation, self._kind
            found = self._code.remember(key, lambda: self._analyse(piece, literals), footprint(piece))
            caused = [found._replace(start=start, size=len(literals))] if found else []
            if self.single or verb not in ("prepare", "explain"):
                writers += caused
            elif verb == "prepare":
                self._prepared["".join(words[1:2])] = caused
            elif option := re.match(r"(?is)\s*explain\s*(?:\([^)]*?)?\banaly[sz]e\b\s*(false|off|\0)?", piece):
                # ANALYZE with a literal for its value may be on or off.
                writers += caused if not option[1] else [WritingStatement(None)] if option[1] == HOLE else []

    def _analyse(self, piece: str, literals: Literals) -> WritingStatement | None:
        try:
            tree = parse(piece, literals)
            if tree is None:
                return WritingStatement(None)
            template, is_certain = analyse(self._code, tree, self._table, self._kind)
        except (Unreadable, RecursionError, LookupError):  # also one too deep, or that a newer parser describes anew
            return WritingStatement(None)
        return WritingStatement(template, is_certain=is_certain) if template else None


def _fold(word: str) -> str:
    return word[1:-1] if word[0] == '"' else word.lower()
