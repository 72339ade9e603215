"""Reading markers: who wrote the rows that follow, and with which statement."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gmonk.analysis import IN_FUNCTION, OPAQUE, Origin
from gmonk.capture import pgoutput, stack
from gmonk.capture.long_queries import LongQueries
from gmonk.capture.tables import SEPARATOR
from gmonk.journal import images
from gmonk.journal.layouts import Layout
from gmonk.journal.statements import Statement

SIGNATURE = 32
MOST_STRINGS = 100_000  # of several statements, that one query runs by EXECUTE; any more count as unreadable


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
    *writer, subject, statement = marker.split(SEPARATOR, 6)
    return SEPARATOR.join(writer)[SIGNATURE:], subject, statement


def writer(fields: bytes, encoding: str) -> Writer:
    role, run, step, label, depends_on = fields.split(SEPARATOR)
    named = pgoutput.value(run)
    return Writer(
        (pgoutput.value(role) or b"").decode(encoding),
        None if named is None else named.decode(encoding),
        step.decode(encoding),
        label.decode(encoding) or None,
        depends_on.decode(encoding) or None,
    )


class OpenStatement(NamedTuple):
    statement: Statement
    depth: int
    query: str | None  # for a top-level statement


Opening = tuple[tuple[int, str], OpenStatement]
Intern = Callable[[int, str, Origin], Statement]


class Markers:
    """Within one transaction, the statement that is writing each table."""

    def __init__(self, intern: Intern, layouts: Mapping[int, Layout], long_queries: LongQueries) -> None:
        self._intern, self._layouts = intern, layouts
        # By kind, then relation. A dict keeps its order, so the last entry is the newest.
        self.current: dict[str, dict[int, Statement]] = {kind: {} for kind in "iudt"}  # t truncates a foreign table
        self._frames: dict[tuple[int, str], list[OpenStatement]] = {}
        self._firings: dict[tuple[int, str, int], int] = {}  # by the hash of the text, which may be long
        self._query = ""
        self._long_queries = long_queries

    def signed(self, subject: bytes, text: str) -> Statement | None:
        """Take in a marker from gmonk_hooks.mark. Returns the statement that it opens."""
        number, operation, form, level, size, *rest = subject.split()
        relation, kind, depth = int(number), chr(operation[0] | 32), int(level)
        query_id = b"".join(rest)  # none in the markers of earlier releases, which send a query in each transaction
        frames = self._frames.setdefault((relation, kind), [])
        running = self.current[kind].get(relation)
        if running and not (frames and frames[-1].statement is running):  # an unsigned marker opened it
            frames[:] = [OpenStatement(running, 1, running.text)]
        opened = list(frames)
        while frames and frames[-1].depth >= depth:
            frames.pop()
        if form == b"end":
            if frames:
                self.open(relation, kind, frames[-1].statement)
            else:  # the rows that follow belong to a statement on a parent or a partition
                self.current[kind].pop(relation, None)
            return None
        trace, _, query = text.partition(images.SEPARATOR) if form.startswith(b"nested") else ("", "", text)
        if form.endswith(b"again"):
            query = self._long_queries.recall(query_id)
        elif int(size) > 1000 and query:
            self._long_queries.keep(query_id, query)
        if not trace:
            if query != self._query:  # no string of an earlier query is still running
                self._firings.clear()
                self._query = query
            frame = OpenStatement(self._intern(relation, kind, self._origin(relation, kind, query)), depth, query)
        else:
            origin = self._nested(relation, kind, trace, query)
            # Such a statement has no closing marker, so its rows cannot be told from the outer one's that follow.
            around = (f for f in self._around(relation, kind, opened) if _is_running(f, depth, trace, query))
            outer = next((f for f in around if _may_resume(f.statement)), None)
            statement = self._intern(relation, kind, origin._replace(ordinal=OPAQUE) if outer else origin)
            frame = OpenStatement(statement, depth, None)
            if outer and outer.depth == depth:
                frames.append(outer)
        frames.append(frame)
        self.open(relation, kind, frame.statement)
        return frame.statement

    def _origin(self, relation: int, kind: str, text: str) -> Origin:
        if text.find(";", 0, -1) < 0:  # a slice would copy a long string for each of its statements
            return Origin(text)
        key = relation, kind, hash(text)
        if key not in self._firings and len(self._firings) >= MOST_STRINGS:
            return Origin(text, OPAQUE)
        ordinal = self._firings[key] = self._firings.get(key, -1) + 1
        return Origin(text, ordinal)

    def _nested(self, relation: int, kind: str, trace: str, query: str) -> Origin:
        own, callers, executed, is_in_function, is_override = stack.read(trace)
        calls = executed if is_override or not query else [*executed, query]
        if is_in_function:
            place = f"statement {callers[0].statement}" if callers[0].statement else "a statement"
            origin = Origin(f"-- {place} of the function {callers[0].name}", IN_FUNCTION)
        else:
            origin = self._origin(relation, kind, own) if own else Origin("", OPAQUE)
        return origin._replace(callers=tuple(callers), calls=";\n".join(calls))

    def _around(self, relation: int, kind: str, opened: list[OpenStatement]) -> Iterator[OpenStatement]:
        """The statements that have begun to update the table, a parent of it or a partition."""
        if kind != "u":  # only an update's rows are judged by their statement
            return
        yield from opened
        own = self._layouts.get(relation)
        for other, statement in self.current[kind].items():
            if own and statement.target and (other in own.ancestors or relation in statement.target.ancestors):
                yield from self._frames.get((other, kind)) or [OpenStatement(statement, 1, statement.text)]

    def repeatable(self, subject: bytes) -> Opening | None:
        """What the marker just taken in amounts to, if it would amount to the same in any transaction."""
        number, operation, form, level, size, *_ = subject.split()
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


def _is_running(outer: OpenStatement, depth: int, trace: str, query: str) -> bool:
    """Whether a nested statement, with this call stack and query, may come from within the outer one."""
    if outer.depth > depth:
        return False
    if outer.query is not None:
        return outer.depth < depth or outer.query == query
    callers = tuple(outer.statement.origin.callers)
    inner = tuple(stack.read(trace).callers)
    return len(inner) > len(callers) and [c.name for c in inner[len(inner) - len(callers) :]] == [
        c.name for c in callers
    ]


def _may_resume(outer: Statement) -> bool:
    """Whether code can run between its rows, other than a BEFORE ROW trigger, whose statements do close."""
    attached = outer.target and outer.attached(outer.target)
    return outer.shape.interleaves or bool(attached and attached.has_before_statement_trigger)
