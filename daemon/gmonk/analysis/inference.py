"""From a statement's shape and a row's images to the writes that it made."""

from collections.abc import Hashable, Sequence
from itertools import compress, count
from operator import ne

from gmonk.analysis.coding import Coding
from gmonk.analysis.fallback import on_failure
from gmonk.analysis.reading import UNWRITTEN, Image, Reading, derived_by, is_save
from gmonk.analysis.shape import Candidate, Shape
from gmonk.analysis.triggers import Attached, Firing
from gmonk.kinds import UPDATE
from gmonk.ops.form import Write
from gmonk.ops.model import Column, Op
from gmonk.sqlparse.expression import WHOLE_ROW

MOST_SORTS = 1000  # sets of changed columns that are remembered for one statement

Changed = tuple[int, ...]  # the places of the columns that differ between a row's images, in order


class Inference:
    """Reads the rows that one statement updated in one table.

    A row with a changed column that a candidate statement does not assign is not that statement's. If it is nobody's,
    the worst is assumed.
    """

    __slots__ = ("_attached", "_columns", "_readings", "_shape", "_sorts", "_spared", "_vectors")

    def __init__(self, shape: Shape, columns: Sequence[Column], attached: Attached | None = None) -> None:
        self._shape, self._columns, self._attached = shape, columns, attached
        self._readings: dict[Hashable, Reading] = {}
        self._spared = [self._spared_by(candidate) for candidate in shape.candidates]
        self._sorts: dict[Changed, tuple[Reading, Coding]] = {}
        self._vectors = self._search_vectors()

    @on_failure(lambda _: [])
    def _search_vectors(self) -> list[int]:
        """Those that a trigger computes from columns which the statement leaves alone, or saves as an ORM does."""
        firings, templates = self._firings(self._shape.candidates), [t for t, _ in self._shape.candidates]
        derived = derived_by(firings, self._columns)
        assigned = {name for t in templates if not is_save(t, self._columns, firings) for name in t.assigned}
        return [
            index
            for index, column in enumerate(self._columns)
            if column.type == "tsvector" and column.name in derived and WHOLE_ROW not in derived[column.name]
            if templates and assigned.isdisjoint([column.name, *derived[column.name]])
        ]

    def _firings(self, candidates: Sequence[Candidate]) -> list[Firing]:
        if self._attached is None:
            return []
        assigned = {name for template, _ in candidates for name in template.assigned} if candidates else None
        if assigned:  # UPDATE OF a generated column fires for those that it is made of
            assigned.update(column.name for column in self._columns if column.generated)
        return self._attached.firings(UPDATE, assigned, {column.name for column in self._columns})

    def _spared_by(self, candidate: Candidate) -> set[int]:
        """The columns that it cannot change. An undo may move bookkeeping ones by itself."""
        written = candidate[0].assigned.keys() | {name for each in self._firings([candidate]) for name in each.assigns}
        return {
            index
            for index, column in enumerate(self._columns)
            if not (column.generated or column.bookkeeping or column.name in written or WHOLE_ROW in written)
        }

    def reading(self, before: Image, after: Image) -> Reading:
        return self._sort_of(before, after)[0]

    def coding(self, changed: Changed) -> Coding:
        return (self._sorts.get(changed) or self._new_sort(changed))[1]

    def _sort_of(self, before: Image, after: Image) -> tuple[Reading, Coding]:
        changed = tuple(compress(count(), map(ne, before, after)))
        return self._sorts.get(changed) or self._new_sort(changed)

    def _new_sort(self, changed: Changed) -> tuple[Reading, Coding]:
        places = set(changed)
        fits = tuple(map(places.isdisjoint, self._spared))
        idle = tuple(index for index in self._vectors if index not in places)
        reading = self._readings.get((fits, idle)) or self._readings.setdefault((fits, idle), self._make(fits, idle))
        all_set = [
            UNWRITTEN if column.is_key and index not in places else Op.SET.code
            for index, column in enumerate(self._columns)
            if not column.generated
        ]
        if len(self._sorts) >= MOST_SORTS:
            self._sorts.clear()
        sort = self._sorts[changed] = reading, Coding(*reading.coding(places), "".join(all_set))
        return sort

    def _unknown(self, *_: object) -> Reading:
        return Reading((), self._columns, self._firings(()))

    @on_failure(_unknown)
    def _make(self, fits: tuple[bool, ...], idle: tuple[int, ...]) -> Reading:
        candidates = [candidate for candidate, fit in zip(self._shape.candidates, fits, strict=True) if fit]
        firings, elsewhere = self._firings(candidates), frozenset[str]()
        if attached := self._attached:
            reads = (
                *self._shape.callers_read,
                *(read for firing in firings for read in (*firing.reads, *firing.rereads)),
            )
            elsewhere = attached.columns_read(reads) | attached.tested_by_policies
        names = {self._columns[index].name for index in idle}
        return Reading(
            candidates, self._columns, firings, elsewhere, names, attached.generated_from if attached else None
        )

    def codes(self, before: Image, after: Image) -> str:
        """One letter for each column: "." if it was not written, else its op's code."""
        return self._sort_of(before, after)[1].codes(before, after, _as_it_is)

    def writes(self, before: Image, after: Image, codes: str | None = None, inverse: bool = False) -> list[Write]:
        """The row's writes. Given `codes` are trusted; `inverse` says that the images are those of an undo."""
        reading, coding = self._sort_of(before, after)
        if codes is None:
            codes = coding.codes(after, before, _as_it_is) if inverse else coding.codes(before, after, _as_it_is)
        return self._writes(reading, before, after, codes, inverse)

    @on_failure(lambda self, _, *row: self._unknown().writes(*row))
    def _writes(self, reading: Reading, before: Image, after: Image, codes: str, inverse: bool) -> list[Write]:
        return reading.writes(before, after, codes, inverse)

    def _all_read(self) -> tuple[str, list[str], set[int]]:
        return "s" * len(self._columns), [], set()

    @on_failure(_all_read)
    def outline(self) -> tuple[str, list[str], set[int]]:
        """Reading.outline at its most cautious, which holds for any row whose listed columns are unchanged."""
        if len(self._spared) != 1:  # which candidate wrote a row decides its op
            return self._all_read()
        return *self._make((True,), ()).outline(), set(self._spared[0])


def _as_it_is(value: str | None) -> str | None:
    return value
