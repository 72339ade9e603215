"""Dependencies through values: taking a unique value that was freed, or referencing a new row. No I/O."""

from dataclasses import dataclass, field

from gmonk.graph.model import EdgeReason, Kind
from gmonk.graph.taint import Match, Taint, Taints, Visibility
from gmonk.graph.values import Value, ValueOf
from gmonk.journal.foreign_keys import ForeignKey
from gmonk.journal.images import Row
from gmonk.journal.layouts import Layout
from gmonk.journal.reader import Change
from gmonk.journal.row_history import image

Register = dict[Value, Taints]


@dataclass(eq=False)
class KeyDependency:
    """One end of a constraint on one table.

    A change moves its row from an old value to a new one. An affected change leaves its taint in `noted`, under the new
    value if `notes_gain` and else under the old one. A later change looks up its other value in `sought`. So under a
    unique index, a write that takes a value finds the action that freed it.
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
        """Return the value under which this change leaves a taint, and the value under which it looks for one."""
        if before is not None and after is not None and all(before[i] == after[i] for i in self.columns):
            return None, None
        lost, gained = self.of(before), self.of(after)
        return (None, None) if lost == gained else (gained, lost) if self.notes_gain else (lost, gained)

    def note(self, taint: Taint, before: Row | None, after: Row | None) -> None:
        value, _ = self.moves(before, after)
        if value is None:
            return
        # Many rows can let go of one reference, but a unique value has one holder at a time.
        if self.kind is Kind.FOREIGN_KEY and not self.notes_gain and value in self.noted:
            self.noted[value].add(taint)
        else:
            self.noted[value] = Taints(taint)

    def match(self, change: Change) -> Match | None:
        _, value = self.moves(change.before, change.after)
        if value is None or value not in self.sought:
            return None
        taints = self.sought[value].take()
        if self.kind is Kind.FOREIGN_KEY and not self.notes_gain:
            taints = [
                taint for taint in taints if taint.visibility is not Visibility.ERASED
            ]  # the row is now someone else's
        return Match(self.kind, taints, EdgeReason(*self.words, self.layout, image(change), self.columns))


def unique(layout: Layout, columns: tuple[int, ...], of: ValueOf, plain: bool) -> KeyDependency:
    freed: Register = {}
    return KeyDependency(
        Kind.UNIQUE, layout, columns, of, False, freed, freed, ("gave", " a value that it had freed"), plain
    )


@dataclass(eq=False)
class ForeignKeyTaints:
    """The parent keys that affected actions created, and the references that they removed."""

    key: ForeignKey
    created: Register = field(default_factory=dict)
    released: Register = field(default_factory=dict)

    def child_side(self, layout: Layout, columns: tuple[int, ...], of: ValueOf, plain: bool) -> KeyDependency:
        words = ("pointed", f" at a row of {self.key.parent_name} that it created")
        return KeyDependency(Kind.FOREIGN_KEY, layout, columns, of, False, self.released, self.created, words, plain)

    def parent_side(self, layout: Layout, columns: tuple[int, ...], of: ValueOf, plain: bool) -> KeyDependency:
        words = ("removed", ", to which it had removed a reference")
        return KeyDependency(Kind.FOREIGN_KEY, layout, columns, of, True, self.created, self.released, words, plain)
