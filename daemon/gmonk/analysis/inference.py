"""From a statement's shape and a row's images to the writes that it made."""

from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter

from gmonk.analysis.fallback import on_failure
from gmonk.analysis.reading import UNWRITTEN, Image, Reading, derived_by, is_save
from gmonk.analysis.shape import Candidate, Shape
from gmonk.analysis.triggers import Attached, Firing
from gmonk.kinds import UPDATE
from gmonk.ops.form import Write
from gmonk.ops.model import Column, Op
from gmonk.sqlparse.expression import WHOLE_ROW


class Inference:
    """Reads the rows that one statement updated in one table.

    A row with a changed column that a candidate statement does not assign is not that statement's. If it is nobody's,
    the worst is assumed.
    """

    __slots__ = ("_attached", "_columns", "_readings", "_shape", "_spared", "_tests", "_vectors")

    def __init__(self, shape: Shape, columns: Sequence[Column], attached: Attached | None = None) -> None:
        self._shape, self._columns, self._attached = shape, columns, attached
        self._readings: dict[Hashable, Reading] = {}
        self._spared = [self._spared_by(candidate) for candidate in shape.candidates]
        self._tests = [_getter(indexes) for indexes in self._spared]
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

    def _spared_by(self, candidate: Candidate) -> list[int]:
        """The columns that it cannot change. An undo may move bookkeeping ones by itself."""
        written = candidate[0].assigned.keys() | {name for each in self._firings([candidate]) for name in each.assigns}
        return [
            index
            for index, column in enumerate(self._columns)
            if not (column.generated or column.bookkeeping or column.name in written or WHOLE_ROW in written)
        ]

    def reading(self, before: Image, after: Image) -> Reading:
        tests = self._tests
        fits = (
            (tests[0](before) == tests[0](after),) if len(tests) == 1 else tuple(t(before) == t(after) for t in tests)
        )
        idle = tuple(index for index in self._vectors if before[index] == after[index]) if self._vectors else ()
        return self._readings.get((fits, idle)) or self._readings.setdefault((fits, idle), self._make(fits, idle))

    def _unknown(self, *_: object) -> Reading:
        return Reading((), self._columns, self._firings(()))

    def _all_set(self, before: Image, after: Image) -> str:
        return "".join(
            UNWRITTEN if column.generated or (column.is_key and old == new) else Op.SET.code
            for column, old, new in zip(self._columns, before, after, strict=True)
        )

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

    @on_failure(_all_set)
    def codes(self, before: Image, after: Image) -> str:
        """One letter for each column: "." if it was not written, else its op's code."""
        return self.reading(before, after).codes(before, after)

    def writes(self, before: Image, after: Image, codes: str | None = None, inverse: bool = False) -> list[Write]:
        """The row's writes. Given `codes` are trusted; `inverse` says that the images are those of an undo."""
        if codes is None:
            codes = self.codes(after, before) if inverse else self.codes(before, after)
        return self._writes(before, after, codes, inverse)

    @on_failure(lambda self, *row: self._unknown().writes(*row))
    def _writes(self, before: Image, after: Image, codes: str, inverse: bool) -> list[Write]:
        return self.reading(before, after).writes(before, after, codes, inverse)

    def _all_read(self) -> tuple[str, list[str], set[int]]:
        return "s" * len(self._columns), [], set()

    @on_failure(_all_read)
    def outline(self) -> tuple[str, list[str], set[int]]:
        """Reading.outline at its most cautious, which holds for any row whose listed columns are unchanged."""
        if len(self._spared) != 1:  # which candidate wrote a row decides its op
            return self._all_read()
        return *self._make((True,), ()).outline(), set(self._spared[0])


def _getter(indexes: list[int]) -> Callable[[Image], object]:
    return itemgetter(*indexes) if indexes else lambda _: None
