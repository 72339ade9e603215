"""Which statement of a string fired a trigger for the n-th time."""

import re
from typing import NamedTuple

from gmonk.ops.cache import Cache
from gmonk.ops.lexer import HOLE, Literals
from gmonk.ops.parser import parse
from gmonk.ops.statement import Statement, Template, analyse

_QUERIES = ("insert", "update", "delete", "merge", "with", "select", "values", "table", "copy", "explain", "prepare")
_OPAQUE = Statement(None, True)

_statements: Cache[tuple[str, str, str, str], Statement] = Cache(1_000_000)


class Firing(NamedTuple):
    """A statement that writes the table, and where its literals are. With no template: code that might write it."""

    template: Template | None
    start: int = 0
    end: int = 0


class Script:
    """The firings of one table's trigger that a string causes and that can be committed."""

    def __init__(self, skeleton: str, literals: Literals, schema: str, table: str, kind: str) -> None:
        self._target = schema, table, kind
        self._prepared: dict[str, list[Firing]] = {}
        self._savepoints: list[tuple[str, int]] = []
        self._transactions: list[list[Firing]] = [[]]
        pieces = _pieces(skeleton)
        self.single = len(pieces) == 1
        start = 0
        for piece in pieces:
            end = start + piece.count(HOLE)
            self._follow(piece, literals[start:end], start)
            start = end
        self.firings = [firing for firings in self._transactions for firing in firings if firing.template]
        self._opaque = any(not firing.template for firings in self._transactions for firing in firings)
        # Most strings hold one such statement and nothing that casts doubt on it.
        self.only = self.firings[0] if len(self.firings) == 1 and not self._opaque else None
        self._cyclic = sum(map(bool, self._transactions)) == 1
        if len(self._transactions) > 1 and self._transactions[-1]:
            # Sent again, the string's start continues the transaction that its end left open.
            self._transactions.append(self._transactions[-1] + self._transactions[0])
        # For each ordinal, who can be there in some transaction. Unseen code makes it unsure from `_certain` on.
        self._places: list[list[Firing]] = []
        self._certain = len(self.firings) * 2
        for firings in self._transactions:
            for ordinal, firing in enumerate(firings):
                if not firing.template:
                    self._certain = min(self._certain, ordinal)
                    break
                if ordinal == len(self._places):
                    self._places.append([])
                self._places[ordinal].append(firing)

    def place(self, ordinal: int) -> tuple[int | None, bool]:
        """Where this firing stands among `candidates`, and whether it may be from code that the string only calls."""
        if self._opaque:
            return (ordinal, False) if ordinal < self._certain else (None, True)
        if self._cyclic:
            return ordinal % len(self._places), False
        return (ordinal if ordinal < len(self._places) else None), False

    def candidates(self, place: int | None) -> list[Firing]:
        return self.firings if place is None else self._places[place]

    def _follow(self, piece: str, literals: Literals, start: int) -> None:
        words = [_fold(word) for word in re.findall(r'(?:"[^"]*")+|[\w$]+', piece[:400].lstrip())[:5]] or [""]
        verb, firings = words[0], self._transactions[-1]
        if verb == "savepoint":
            self._savepoints.append((words[-1], len(firings)))
        elif verb == "release" or (verb == "rollback" and "to" in words):
            while self._savepoints and self._savepoints[-1][0] != words[-1]:
                self._savepoints.pop()
            if verb == "rollback":
                # A savepoint that is not in the string is older than all of it.
                del firings[self._savepoints[-1][1] if self._savepoints else 0 :]
            elif self._savepoints:
                self._savepoints.pop()
        elif verb in ("rollback", "abort"):
            self._savepoints.clear()
            firings.clear()
        elif verb in ("commit", "end") or words[:2] == ["prepare", "transaction"]:
            self._savepoints.clear()
            self._transactions.append([])
        elif verb == "execute":
            firings += self._prepared.get("".join(words[1:2]), [Firing(None)])
        elif verb in ("do", "call", "fetch", "move", "refresh"):
            firings.append(Firing(None))
        elif verb in _QUERIES or (verb == "create" and re.match(r"(?is)\s*create\s+(\w+\s+){0,2}table\b", piece)):
            statement = self._analyse(piece, literals)
            caused = [Firing(statement.template, start, start + len(literals))] if statement.template else []
            caused += [Firing(None)] if statement.opaque else []
            if self.single or verb not in ("prepare", "explain"):
                firings += caused
            elif verb == "prepare":
                self._prepared["".join(words[1:2])] = caused
            elif option := re.match(r"(?is)\s*explain\s*(?:\([^)]*?)?\banaly[sz]e\b\s*(false|off|\0)?", piece):
                # ANALYZE with a literal for its value may be on or off.
                firings += caused if not option[1] else [Firing(None)] if option[1] == HOLE else []

    def _analyse(self, piece: str, literals: Literals) -> Statement:
        key = (piece.strip(), *self._target)
        statement = _statements.get(key)
        if statement is None:
            try:
                tree = parse(piece, literals)
                statement = _OPAQUE if tree is None else analyse(tree, *self._target)
            except (RecursionError, LookupError):
                # Too deep, or a construct that a newer parser describes in another way.
                statement = _OPAQUE
            _statements.put(key, statement, len(piece))
        return statement


def _fold(word: str) -> str:
    return word[1:-1] if word[0] == '"' else word.lower()


def _pieces(skeleton: str) -> list[str]:
    """The statements of a string. The body of a rule or a BEGIN ATOMIC function stays with its CREATE."""
    pieces: list[str] = []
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
                pieces.append(";".join(held))
                held, depth = [], 0
        elif not piece.isspace():
            pieces.append(piece)
    return [*pieces, ";".join(held)] if held else pieces
