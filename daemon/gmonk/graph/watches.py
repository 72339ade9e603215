"""Dependencies through values, not rows: unique keys and foreign keys. No I/O."""

from dataclasses import dataclass, field

from gmonk.graph.marks import Fate, Hit, Mark, Marks
from gmonk.graph.model import Clue, Kind
from gmonk.graph.values import Value, ValueOf
from gmonk.journal.history import Change
from gmonk.journal.images import Row
from gmonk.journal.layouts import Layout
from gmonk.reversal.lines import image

Register = dict[Value, Marks]


@dataclass(eq=False)
class Watch:
    """One side of a constraint on one table. A change moves a row from one value, which it loses, to one it gains.

    One of the two is noted in `noted`, and the other is looked up in `sought`.
    """

    kind: Kind
    layout: Layout
    columns: tuple[int, ...]
    of: ValueOf
    notes_gain: bool
    noted: Register
    sought: Register
    words: tuple[str, str]
    plain: bool = True  # its values are cells as the images have them

    def moves(self, before: Row | None, after: Row | None) -> tuple[Value | None, Value | None]:
        """The value to note and the value to seek."""
        if before is not None and after is not None and all(before[i] == after[i] for i in self.columns):
            return None, None
        lost, gained = self.of(before), self.of(after)
        return (None, None) if lost == gained else (gained, lost) if self.notes_gain else (lost, gained)

    def note(self, mark: Mark, before: Row | None, after: Row | None) -> None:
        value, _ = self.moves(before, after)
        if value is None:
            return
        # Many rows can let go of one reference, but a unique value has one holder at a time.
        if self.kind is Kind.FOREIGN_KEY and not self.notes_gain and value in self.noted:
            self.noted[value].add(mark)
        else:
            self.noted[value] = Marks(mark)

    def hit(self, change: Change) -> Hit | None:
        _, value = self.moves(change.before, change.after)
        if value is None or value not in self.sought:
            return None
        marks = self.sought[value].take()
        if self.kind is Kind.FOREIGN_KEY and not self.notes_gain:
            marks = [mark for mark in marks if mark.fate is not Fate.ERASED]  # the row is now someone else's
        return Hit(self.kind, marks, Clue(*self.words, self.layout, image(change), self.columns))


def unique(layout: Layout, columns: tuple[int, ...], of: ValueOf, plain: bool) -> Watch:
    freed: Register = {}
    return Watch(Kind.UNIQUE, layout, columns, of, False, freed, freed, ("gave", " a value that it had freed"), plain)


@dataclass(eq=False)
class ForeignKey:
    """Between leaf tables, each of which names the columns alike."""

    children: list[int]
    child_columns: list[str]
    parents: list[int]
    parent_columns: list[str]
    parent_name: str
    created: Register = field(default_factory=dict)
    released: Register = field(default_factory=dict)

    def child_side(self, layout: Layout, columns: tuple[int, ...], of: ValueOf, plain: bool) -> Watch:
        words = ("pointed", f" at a row of {self.parent_name} that it created")
        return Watch(Kind.FOREIGN_KEY, layout, columns, of, False, self.released, self.created, words, plain)

    def parent_side(self, layout: Layout, columns: tuple[int, ...], of: ValueOf, plain: bool) -> Watch:
        words = ("removed", ", to which it had removed a reference")
        return Watch(Kind.FOREIGN_KEY, layout, columns, of, True, self.created, self.released, words, plain)
