"""What a statement's text says about the rows that it wrote."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from gmonk.ops.cache import Cache
from gmonk.ops.expression import WHOLE_ROW
from gmonk.ops.guards import options_of, rules_out
from gmonk.ops.lexer import Literals, split
from gmonk.ops.model import Column
from gmonk.ops.reads import Source
from gmonk.ops.script import Firing, Script
from gmonk.ops.statement import Template

Candidate = tuple[Template, Literals]

# Beyond this many candidates, their literals are dropped so that they collapse into their templates.
_MAX_CANDIDATES = 16
# A text this long is likely to hold many statements, and to be asked about once for each.
_LONG = 500


@dataclass(frozen=True, slots=True)
class Read:
    """A relation that a statement read. The names may include some that are not its columns.

    `columns` is None for all of them. `pinned` has the values that the statement required of a column, and
    `joined` the column of the written row that it required a column to equal.
    """

    schema: str | None
    table: str
    columns: frozenset[str] | None
    pinned: Mapping[str, frozenset[str]] = field(default_factory=dict, hash=False)
    joined: Mapping[str, str] = field(default_factory=dict, hash=False)


class Shape:
    """The statements that may have written a row: nearly always one, and none if the shape is unknown.

    `doubtful` says that the writer may also be code that the text only calls. Where a set of names holds "*",
    the statement used the whole row.
    """

    __slots__ = ("candidates", "doubtful")

    def __init__(self, candidates: tuple[Candidate, ...], doubtful: bool = False) -> None:
        self.candidates = candidates
        self.doubtful = doubtful

    @property
    def known(self) -> bool:
        return bool(self.candidates)

    @property
    def assigned(self) -> frozenset[str]:
        return frozenset(name for template, _ in self.candidates for name in template.assigned)

    @property
    def chooses_by(self) -> frozenset[str]:
        """The names in the target row that its WHERE or ON clause tests."""
        return frozenset(name for template, _ in self.candidates for name in template.chooses_by)

    def inputs(self, column: str) -> frozenset[str]:
        """The names in the same row from which an assigned column was computed."""
        return frozenset(name for template, _ in self.candidates for name in template.inputs.get(column, ()))

    def rules_out(self, column: Column, value: str | None, chosen: Set[str | None]) -> bool:
        """Whether it certainly passes over a row with this value, given the values of the rows that it wrote."""
        return self.known and all(
            any(rules_out(test, literals, column, value, chosen) for test in template.tests)
            for template, literals in self.candidates
        )

    def confines(self, column: Column, count: int) -> bool:
        """Whether it requires the column to be one of at most this many values."""
        return self.known and all(
            any(0 < len(options_of(test, column)) <= count for test in template.tests)
            for template, _ in self.candidates
        )

    @property
    def on_conflict(self) -> bool:
        """Whether it updates exactly the rows that its insert runs into."""
        return all(template.on_conflict for template, _ in self.candidates)

    def may_have_skipped(self, inserted: int) -> bool:
        """Whether ON CONFLICT may have left out some of the rows that it tried to insert."""
        return any(template.offers > inserted for template, _ in self.candidates)

    @property
    def reads(self) -> tuple[Read, ...]:
        return tuple(_read(source, literals) for template, literals in self.candidates for source in template.sources)


UNKNOWN = Shape(())

_scripts: Cache[tuple[str, str, str, str], Script] = Cache(1_000_000)
_texts: Cache[tuple[str, str, str, str], tuple[Script, Literals, dict[int | None, Shape]]] = Cache(8_000_000)


def shape_of(text: str, schema: str, table: str, kind: str, ordinal: int) -> Shape:
    """The shape of the statement behind one firing of a table's statement-level trigger.

    `text` is what the trigger saw, `kind` is "i", "u" or "d", and `ordinal` counts from 0 the firings for this
    text, table and kind within the transaction.
    """
    long = len(text) > _LONG
    if long and (seen := _texts.get((text, schema, table, kind))):
        script, literals, shapes = seen
    else:
        scanned = split(text)
        if scanned is None:
            return UNKNOWN
        skeleton, literals = scanned
        key = skeleton, schema, table, kind
        found = _scripts.get(key)
        if found is None:
            if table.replace('"', '""').lower()[:20] not in skeleton.lower():
                return UNKNOWN
            found = _scripts.put(key, Script(skeleton, literals, schema, table, kind), len(skeleton))
        script, shapes = found, {}
        if script.single and script.only and script.only.template:
            return Shape(((script.only.template, literals),))
        if long:
            _texts.put((text, schema, table, kind), (script, literals, shapes), len(text))
    if not script.firings:
        return UNKNOWN
    place, doubtful = script.place(ordinal)
    if place not in shapes:
        # A lone statement fires again either as itself or from its function, and its literals cannot tell which.
        known = () if doubtful and script.single else literals
        shapes[place] = Shape(_candidates(script.candidates(place), known), doubtful)
    return shapes[place]


def _candidates(firings: list[Firing], literals: Literals) -> tuple[Candidate, ...]:
    found = dict.fromkeys((template, tuple(literals[start:end])) for template, start, end in firings if template)
    if len(found) > _MAX_CANDIDATES:
        found = dict.fromkeys((template, ()) for template, _ in found)
    return tuple(found)


def _read(source: Source, literals: Literals) -> Read:
    pinned = {}
    for column, nodes in source.pinned.items():
        values = [text for node in nodes if (text := node.text(literals)) is not None]
        if len(values) == len(nodes):
            pinned[column] = frozenset(values)
    columns = None if WHOLE_ROW in source.columns else frozenset(source.columns)
    return Read(source.schema, source.table or "", columns, pinned, source.joined)
