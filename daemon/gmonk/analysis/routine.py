"""A SQL or PL/pgSQL function: what it reads, and which of that decides what it writes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING

from gmonk.analysis.definitions import Function
from gmonk.analysis.plpgsql import FOUND, Role, Step, steps_of
from gmonk.analysis.survey import EVERYTHING, Read
from gmonk.kinds import INSERT, WRITE_KINDS
from gmonk.sqlparse.lexer import split, statements, string_value

if TYPE_CHECKING:
    from gmonk.analysis.code import Code
    from gmonk.analysis.query import Query

ANY_KIND = frozenset(WRITE_KINDS)

_atomic = re.compile(r"(?is)\s*begin\s+atomic\b(.*)\bend\s*").fullmatch
_only_inserts = re.compile(r"(?is)\s*insert\s+into\b(?!.*(\bfrom\b|\bupdate\b|;\s*\S))").match

# The steps that something depends on, each with whether its values count, or only whether it found a row.
Slice = dict[Step, bool]


class Routine:
    """`steps` is None for a function that cannot be read, which may do anything that its volatility allows."""

    def __init__(self, code: Code | None, function: Function, steps: list[Step] | None) -> None:
        self.function, self.steps = function, steps
        self.queries: dict[Step, Query] = {step: code.query(step.sql) for step in steps or () if code}
        self._deciding: dict[str, list[Read]] = {}
        self._assigners: dict[str, list[Step]] = defaultdict(list)
        for step in self.queries:
            for variable in step.into:
                self._assigners[variable[0]].append(step)
        for number, (name, _, _) in enumerate(function.parameters, 1):
            self._assigners[f"${number}"] += self._assigners[name]
        # A setting is a variable that any statement may use, also in a trigger or a default.
        self._settings = [step for step in self.queries if "set_config" in step.sql.lower()]
        # These are worked out now, while a recursive call still shows as one.
        itself = [Read(function.schema, function.name, frozenset()) if steps is not None else EVERYTHING]
        self.reads = _distinct([*itself, *(read for step in self.queries for read in self.reads_of(step, None))])
        self.kinds: frozenset[str] = frozenset().union(*map(self.kinds_of, self.queries))
        self.raises: bool = steps is None or any(map(self.may_raise, self.queries))
        if steps is None and function.volatile:
            self.kinds = ANY_KIND

    @classmethod
    def of(cls, code: Code, function: Function) -> Routine:
        steps = None
        if function.language == "plpgsql":
            steps = steps_of(function)
        elif function.language == "sql" or function.returns == "aggregate":
            atomic = _atomic(function.source)
            texts = statements(atomic[1] if atomic else function.source)
            if texts is not None:
                steps = [Step(Role.COMMAND, re.sub(r"(?i)^\s*return\b", "SELECT", text)) for text in texts]
        if steps is not None and "(" in function.defaults:
            # Last, so that a SQL function's statements keep their numbers.
            inputs = tuple((name or f"${n}",) for n, (name, _, _) in enumerate(function.parameters, 1))
            steps.append(Step(Role.VALUE, f"SELECT {function.defaults}", inputs))
        return cls(code, function, steps)

    def called(self, step: Step) -> Iterator[Routine]:
        return (routine for routines in self.queries[step].calls for routine in routines)

    def kinds_of(self, step: Step) -> frozenset[str]:
        """The kinds of row change that a step may make, in the functions that it calls too."""
        own = self.queries[step].kinds
        if step.role is Role.DYNAMIC:
            texts = map(string_value, (split(step.sql) or ("", []))[1])
            own = frozenset([INSERT]) if _only_inserts(" ".join(filter(None, texts))) else ANY_KIND
        return own.union(*(routine.kinds for routine in self.called(step)))

    def may_raise(self, step: Step) -> bool:
        return step.role is Role.RAISE or step.is_strict or any(routine.raises for routine in self.called(step))

    def reads_of(self, step: Step, wanted: frozenset[str] | None) -> list[Read]:
        return [EVERYTHING] if step.role is Role.DYNAMIC and step.into else self.queries[step].reads(wanted)

    def _fields_used(self, step: Step) -> frozenset[str] | None:
        """For a query into one record, the fields that are taken from it other than for the function's result."""
        if len(step.into) != 1 or len(step.into[0]) != 1:
            return None
        (record,) = step.into[0]
        others = (query for other, query in self.queries.items() if other.role is not Role.RETURN)
        uses = [name for query in others for name in query.names if name[0] == record]
        if record == "new" or not uses or any(len(name) != 2 or name[1] == "*" for name in uses):
            return None
        # A variable of a named type is filled by position, so its fields need not be called as the outputs are.
        fields, outputs = frozenset(name[1] for name in uses), self.queries[step].outputs
        return fields if outputs == ["*"] or fields.issubset(outputs) else None

    def slice(self, ends: Iterable[Step], among: Collection[Step] | None = None) -> Slice:
        """The steps whose results reach these, through variables or by deciding whether they run."""
        found: Slice = {}
        todo = [(step, values) for end in ends for step, values in self._needs(end)]
        while todo:
            step, values = todo.pop()
            if (step not in found or values > found[step]) and (among is None or step in among):
                found[step] = values
                todo += self._needs(step)
        return found

    def _needs(self, step: Step) -> Iterator[tuple[Step, bool]]:
        yield from ((test, True) for test, _ in step.branches)
        yield from ((other, True) for other in self._settings if other is not step)
        # What an early RETURN gives has no bearing on what it skips.
        for other in step.after:
            yield from self._needs_reaching(other) if other.role is Role.RETURN else [(other, not other.into)]
        for part in {part for name in self.queries[step].names for part in name[:2]}:
            yield from ((other, True) for other in self._assigners.get(part, ()) if part != "new")
            if part == FOUND:
                yield from ((other, False) for other in self._before(step))

    @staticmethod
    def _needs_reaching(step: Step) -> Iterator[tuple[Step, bool]]:
        yield from ((test, True) for test, _ in step.branches)
        yield from ((other, not other.into) for other in step.after if other.role is not Role.RETURN)

    def _before(self, step: Step) -> list[Step]:
        """The queries that may have set FOUND."""
        earlier = takewhile(lambda other: other is not step, self.queries)
        return [other for other in earlier if other.into or other.role in (Role.COMMAND, Role.DYNAMIC)]

    def sliced_reads(self, found: Slice) -> list[Read]:
        wanted = {step: self._fields_used(step) if values else frozenset[str]() for step, values in found.items()}
        return [read for step, fields in wanted.items() for read in self.reads_of(step, fields)]

    def deciding(self, kind: str) -> list[Read]:
        """What may decide whether its writes of this kind are made and stand, and with which values.

        With no kind, only what may decide whether it raises.
        """
        if self.steps is None:
            return [EVERYTHING]
        if kind not in self._deciding:
            self._deciding[kind] = self.deciding_among(self.steps, kind)
        return self._deciding[kind]

    def deciding_among(self, steps: Collection[Step], kind: str) -> list[Read]:
        writing = [step for step in steps if kind in self.kinds_of(step)]
        raising = [step for step in steps if self.may_raise(step)]
        # A writer's tests are judged with its rows. But where it finds none, another write may take its place.
        to_writes = self.slice(writing, set(steps))
        reads = self.sliced_reads(to_writes) + self.sliced_reads(self.slice(raising, set(steps)))
        reads += (read for step in to_writes for read in self.queries[step].own_reads)
        for step in (*writing, *raising):
            query = self.queries[step]
            reads += query.reads() if step.role is Role.RAISE else query.reads_deciding(kind)
            reads += query.reads(frozenset()) if step.is_strict else ()
        return _distinct(reads)

    @cached_property
    def writers(self) -> list[str] | None:
        """The statements by which it may write rows, in the functions that it calls too. None if not known."""
        if self.steps is None or any(step.role is Role.DYNAMIC for step in self.steps):
            return None if self.kinds else []
        found = [query.text for query in self.queries.values() if query.kinds]
        for routine in (routine for step in self.queries for routine in self.called(step)):
            if routine.writers is None:
                return None
            found += routine.writers
        return list(dict.fromkeys(found))


def _distinct(reads: Iterable[Read]) -> list[Read]:
    return list(dict.fromkeys(reads))


UNREADABLE = Routine(None, Function("", ""), None)
