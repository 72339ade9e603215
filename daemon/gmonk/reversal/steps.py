"""The options for the walk through a row's history, and the undo steps that it produces."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from gmonk.journal.images import Row
from gmonk.journal.reader import Change
from gmonk.kinds import ChangeKind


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
    left: set[int] = field(default_factory=set)  # the positions of single changes that stay, under --partial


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
