"""The options for the walk through a row's history, and the undo steps that it produces."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from gmonk.journal.images import Row
from gmonk.journal.layouts import Layout
from gmonk.journal.naming import key_of, named
from gmonk.journal.position_set import PositionSet
from gmonk.journal.reader import Change
from gmonk.journal.row_history import image
from gmonk.kinds import ChangeKind
from gmonk.reversal.model import Overwrite


@dataclass
class Choice:
    """What the operator has allowed, and which actions and changes are so far known to stay."""

    force: bool = False
    partial: bool = False
    by_value: bool = False
    relative: Set[int] = frozenset()  # those with additive, multiplicative or append ops
    columns: Mapping[int, frozenset[int]] = field(default_factory=dict)  # as in Worklist
    staying: set[int] = field(default_factory=set)
    conflicted: set[int] = field(default_factory=set)  # those staying for a conflict, whose others are still sought
    left: PositionSet = field(default_factory=PositionSet)  # single changes that stay, under --partial
    walks_locked: bool = False  # even the rows of a large action that stays, and does not start again without it

    def add_conflicted(self, actions: Set[int]) -> None:
        self.staying |= actions
        self.conflicted |= actions


class UndoStep(NamedTuple):
    """The undo of one change, with the row before and after it."""

    change: Change
    kind: ChangeKind
    before: Row | None
    after: Row | None
    codes: str | None
    effective: bool  # False for a noop
    overwritten: dict[int, str | None] | None = None  # by force; empty where it brought a deleted row back
    is_partial: bool = False  # other columns of the change stay


def overwrites(layout: Layout, steps: Iterable[UndoStep]) -> Iterator[tuple[int, Overwrite]]:
    """What these steps destroy by force, each with its action."""
    for step in steps:
        if step.overwritten is not None:
            cells = named(layout, step.before, step.overwritten) if step.before else None
            key = key_of(layout, step.before or image(step.change))
            yield step.change.action or 0, Overwrite(layout.relation, layout.name, key, cells)
