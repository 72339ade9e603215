"""Reading markers: who wrote the rows that follow, and with which statement."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gmonk.capture import pgoutput
from gmonk.journal.layouts import Layout
from gmonk.journal.statements import OPAQUE, Statement

SIGNATURE = 32

# The frame after the marker's own, in any lc_messages: SQL statement "...", SQL-Anweisung »...«, and so on.
_adjacent_frame = re.compile(
    r'[^\n]*\n[^\n"«»]*SQL[^\n"«»]*["«»](.*?)["«»](?:\Z|\n(?=SQL[ -]|[^\n"]*PL/|[^\n"]* SQL |COPY ))', re.DOTALL
).match


def signature(key: bytes, subject: bytes) -> bytes:
    """The twin of gmonk.signature."""
    return hashlib.sha256(key + subject + key).hexdigest()[:SIGNATURE].encode()


@dataclass(frozen=True)
class Writer:
    """A change of any of these starts a new action."""

    role: str
    run: str | None  # '' for an agent role's default run
    step: str = ""
    label: str | None = None
    depends_on: str | None = None  # a text[] literal


def split(marker: bytes) -> tuple[bytes, bytes, bytes]:
    """A signed marker's writer, subject and statement, as gmonk.marker joins them."""
    *writer, subject, statement = marker[SIGNATURE:].split(b"\x01", 6)
    return b"\x01".join(writer), subject, statement


def writer(fields: bytes, encoding: str) -> Writer:
    role, run, step, label, depends_on = fields.split(b"\x01")
    named = pgoutput.value(run)
    return Writer(
        (pgoutput.value(role) or b"").decode(encoding),
        None if named is None else named.decode(encoding),
        step.decode(encoding),
        label.decode(encoding) or None,
        depends_on.decode(encoding) or None,
    )


class Frame(NamedTuple):
    statement: Statement
    depth: int
    query_size: int | None  # for a top-level statement


Opening = tuple[tuple[int, str], Frame]
Intern = Callable[[int, str, int, str], Statement]


class Markers:
    """Within one transaction, the statement that is writing each table."""

    def __init__(self, intern: Intern) -> None:
        self._intern = intern
        # By kind, then relation. A dict keeps its order, so the last entry is the newest.
        self.current: dict[str, dict[int, Statement]] = {kind: {} for kind in "iudt"}  # t truncates a foreign table
        self._frames: dict[tuple[int, str], list[Frame]] = {}
        self._firings: dict[tuple[int, str, str], int] = {}
        self._long_query = ""

    def signed(self, subject: bytes, text: str) -> Statement | None:
        """Take in a marker from gmonk.mark. Returns the statement that it opens."""
        number, operation, form, level, size = subject.split()
        relation, kind, depth = int(number), chr(operation[0] | 32), int(level)
        frames = self._frames.setdefault((relation, kind), [])
        running = self.current[kind].get(relation)
        if running and not (frames and frames[-1].statement is running):  # an unsigned marker opened it
            frames[:] = [Frame(running, 1, -1)]
        previous = frames[-1] if frames else None
        while frames and frames[-1].depth >= depth:
            frames.pop()
        if form == b"end":
            if frames:
                self.open(relation, kind, frames[-1].statement)
            else:  # the rows that follow belong to a statement on a parent or a partition
                self.current[kind].pop(relation, None)
            return None
        if form == b"nested":
            frame = _adjacent_frame(text)
            # A function that the statement calls has no closing marker, so their rows cannot be told apart.
            enclosed = previous and previous.depth == depth and frame and _encloses(previous, text[frame.end() :], size)
            own = frame[1].strip() if frame else ""  # not by the pattern, where a long run of spaces would take hours
            statement = self._intern(relation, kind, 0 if frame and not enclosed else OPAQUE, own)
            frames.append(
                previous._replace(statement=statement) if previous and enclosed else Frame(statement, depth, None)
            )
        else:
            if form == b"again":
                text = self._long_query
            elif int(size) > 1000:
                self._long_query = text
            ordinal = self._firings[relation, kind, text] = self._firings.get((relation, kind, text), -1) + 1
            statement = self._intern(relation, kind, ordinal if ";" in text[:-1] else 0, text)
            frames.append(Frame(statement, depth, int(size)))
        self.open(relation, kind, statement)
        return statement

    def repeatable(self, subject: bytes) -> Opening | None:
        """What the marker just taken in amounts to, if it would amount to the same in any transaction."""
        number, operation, form, level, size = subject.split()
        if form != b"query" or level != b"1" or int(size) > 1000:
            return None
        place = int(number), chr(operation[0] | 32)
        frame = self._frames[place][-1]
        return None if ";" in frame.statement.text[:-1] else (place, frame)

    def repeat(self, opening: Opening) -> Statement:
        place, frame = opening
        self._frames[place] = [frame]
        self.open(*place, frame.statement)
        return frame.statement

    def open(self, relation: int, kind: str, statement: Statement) -> None:
        current = self.current[kind]
        current.pop(relation, None)
        current[relation] = statement

    def statement_for(self, layout: Layout, kind: str) -> Statement | None:
        """A marker names the table in the statement, which for a partition may be any ancestor."""
        current = self.current[kind]
        if not layout.ancestors:
            return current.get(layout.relation)
        return next((current[r] for r in reversed(current) if r == layout.relation or r in layout.ancestors), None)


def _encloses(outer: Frame, outer_frames: str, query_size: bytes) -> bool:
    if outer.query_size is not None:
        return outer.query_size == int(query_size)
    return bool(outer.statement.text) and outer.statement.text in outer_frames
