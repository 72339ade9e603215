"""Functions, views, triggers and table names as they were at each position of the journal.

sql/capture/definitions.sql records them.
"""

import sys
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Function:
    """`language` is empty where it is not known which definition was in force."""

    schema: str
    name: str
    language: str = ""
    source: str = ""
    returns: str = ""  # trigger, void, value, set, procedure or aggregate
    volatile: bool = True
    parameters: tuple[tuple[str, bool, bool], ...] = ()  # each one's name, whether it is an output, and a cursor
    defaults: str = ""  # the parameters', as a list of expressions

    @property
    def meaning(self) -> str | None:
        """What decides its result. A trigger's is a matter of its tables."""
        return None if self.returns == "trigger" else self.source + self.defaults


@dataclass(frozen=True)
class Relation:
    """A view, or what is attached to a table. Nothing but its name is certain if it `is_unknown`."""

    schema: str
    name: str
    query: str | None = None
    has_rules: bool = False
    triggers: tuple[tuple[int, str], ...] = ()  # the function's oid, and the CREATE TRIGGER
    policies: tuple[str, ...] = ()
    cascades: tuple[tuple[str, ...], ...] = ()  # the columns of each foreign key whose action updates them
    is_unknown: bool = False

    @property
    def meaning(self) -> str | None:
        return self.query


class TableName(NamedTuple):
    """A table's name and columns from a position on."""

    pos: int
    layout: int
    relation: int
    relid: int
    schema: str
    table: str
    ancestors: Sequence[int]
    columns: Sequence[str]


class _Version(NamedTuple):
    pos: int
    body: Function | Relation | None
    since: int | None  # where no hook saw the change, it may have come at any position after this
    always: bool  # it is older than the journal


class Definitions:
    def __init__(self, harmless: Collection[str]) -> None:
        """`harmless` names the compiled functions that touch no table."""
        self.harmless = frozenset(harmless)
        # These are not journaled, and come from the catalog as it is now.
        self.constraints: dict[tuple[int, str], Sequence[str]] = {}  # the columns of each table's unique ones
        self.defaults: dict[int, Sequence[str]] = {}  # the calls of the user's functions in each table's
        self.generated: dict[int, dict[str, Sequence[str]]] = {}  # the inputs of each table's
        self.operators: dict[str, Sequence[str]] = {}  # the functions of the user's, where they may read a table
        self.timelines: dict[int, list[TableName]] = defaultdict(list)
        self._versions: dict[int, list[_Version]] = defaultdict(list)
        self._refs: dict[str, set[int]] = defaultdict(set)
        self._tables: dict[str, set[int]] = defaultdict(set)
        self._descendants: dict[int, set[int]] = defaultdict(set)
        self._changes: list[int] = []
        self._replacements: list[_Version] = []  # of functions

    def define(self, pos: int, ref: int, detail: dict[str, Any]) -> bool:
        """Take in an event, oldest first. Returns whether it replaces an earlier definition."""
        fields, versions = detail["body"], self._versions[ref]
        body = fields and (Function if ref < 0 else Relation)(**{name: _frozen(each) for name, each in fields.items()})
        previous = versions[-1].body if versions else None
        if body == previous:
            return False
        versions.append(_Version(pos, body, detail.get("since"), detail.get("always", False)))
        if ref < 0 and (previous or "since" in detail):
            self._replacements.append(versions[-1])
        insort(self._changes, pos)
        if "since" in detail:
            insort(self._changes, detail["since"])
        if body:
            self._refs[body.name].add(ref)
        return previous is not None

    def name_table(self, name: TableName) -> None:
        """Take in a layout, oldest first."""
        self.timelines[name.relation].append(name)
        self._tables[name.table].add(name.relation)
        insort(self._changes, name.pos)
        for ancestor in name.ancestors:
            self._descendants[ancestor].add(name.relation)

    def epoch(self, pos: int) -> int:
        """Names mean the same at positions of one epoch."""
        return bisect_left(self._changes, pos)

    def body(self, ref: int, pos: int) -> Function | Relation | None:
        versions = self._versions.get(ref, [])
        index = bisect_left(versions, pos, key=lambda version: version.pos)
        known = versions[index - 1].body if index else None
        coming = versions[index] if index < len(versions) else None
        if coming is None or coming.since is None:
            return known
        if coming.always:
            return coming.body
        either = known or coming.body
        if pos <= coming.since or either is None:
            return known
        if isinstance(either, Function):
            return Function(either.schema, either.name)
        return Relation(either.schema, either.name, either.query, is_unknown=True)

    def named(self, schema: str | None, name: str, pos: int) -> Iterator[Function | Relation]:
        """All that a name may have meant. The writer's search path is not known."""
        for ref in sorted(self._refs.get(name, ())):
            if (body := self.body(ref, pos)) and body.name == name and schema in (None, body.schema):
                yield body

    def bodies(self, pos: int) -> Iterator[Function | Relation]:
        return (body for ref in list(self._versions) if (body := self.body(ref, pos)))

    def table(self, relation: int, pos: int) -> TableName | None:
        timeline = self.timelines.get(relation, [])
        index = bisect_left(timeline, pos, key=lambda name: name.pos)
        return timeline[index - 1] if index else None

    def tables(self, schema: str | None, name: str, pos: int) -> list[TableName]:
        known = (self.table(relation, pos) for relation in self._tables.get(name, ()))
        named = sorted(table for table in known if table and table.table == name and schema in (None, table.schema))
        return list({table.schema: table for table in named}.values())  # an older one of that name has been dropped

    def descendants(self, relation: int) -> set[int]:
        """The tables that have ever been below it."""
        return self._descendants.get(relation, set())

    def below(self, table: TableName, pos: int) -> list[TableName]:
        """Its partitions and the tables that inherit from it."""
        return [each for child in self.descendants(table.relation) if (each := self.table(child, pos))]

    def above(self, table: TableName, pos: int) -> list[TableName]:
        return [each for ancestor in table.ancestors if (each := self.table(ancestor, pos))]

    def periods(self, first: int, relation: int) -> Iterator[tuple[int, int]]:
        """The stretches of positions from this one on within which a table's triggers do the same."""
        family = {relation}.union(*(name.ancestors for name in self.timelines[relation]))
        oids = {name.relid for member in family for name in self.timelines[member]}
        versions = [*self._replacements, *(version for oid in oids for version in self._versions.get(oid, ()))]
        bounds = {bound + 1 for version in versions for bound in (version.pos, version.since or 0) if bound >= first}
        starts = [first, *sorted(bounds)]
        events = {version.pos for version in versions}
        ends = [*(start - 1 for start in starts[1:]), sys.maxsize]
        return ((start, end) for start, end in zip(starts, ends, strict=True) if end > start or start not in events)

    def with_triggers(self) -> set[int]:
        """The tables that have ever had one, their parents' included."""
        bodies = ((ref, version.body) for ref, versions in self._versions.items() for version in versions)
        oids = {ref for ref, body in bodies if isinstance(body, Relation) and body.triggers}
        own = {relation for relation, names in self.timelines.items() if any(name.relid in oids for name in names)}
        return own.union(*map(self.descendants, own))


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
