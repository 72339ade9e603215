"""Taking the selected changes out of one row's history. This is where ready, drift and noop are decided. No I/O.

The walk goes newest first. Each change is either undone, which moves the row, or stays and is from then on a
later write for the older ones.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import NamedTuple

from gmonk.journal.history import PENDING, Change
from gmonk.journal.images import ABSENT, HIDDEN, Row
from gmonk.journal.layouts import BOOKKEEPING
from gmonk.ops import Cell, Conflict, Op, Write, assignment
from gmonk.reversal.lines import FORCED, Frame, Line, Unseen, image
from gmonk.reversal.model import Status

MOVED_PARTITION, MOVED_IN = ">", "<"  # the ops of the delete and the insert that move a row between partitions
OTHER_HALF: dict[str | None, str] = {MOVED_PARTITION: MOVED_IN, MOVED_IN: MOVED_PARTITION}
SEEN_TO = "="  # the ops of an undo that found a whole row already at its before state
UNJOURNALED = "a write that the journal does not hold"


class Finding(NamedTuple):
    status: Status
    change: Change
    columns: tuple[int, ...]
    blocker: Change | Unseen | None
    why: str


class Step(NamedTuple):
    """The undo of one change. Its kind is n when it writes nothing."""

    change: Change
    kind: str
    before: Row | None
    after: Row | None
    codes: str | None
    effective: bool  # False for a noop
    overwritten: dict[int, str | None] | None = None  # by force; empty where it brought a deleted row back


@dataclass
class Choice:
    force: bool = False
    partial: bool = False
    staying: set[int] = field(default_factory=set)  # actions
    left: set[int] = field(default_factory=set)  # single changes, under --partial


class Unwinding:
    """`steps` and `findings` are newest first, and `result` is the row after all the steps."""

    __slots__ = (
        "_bumped", "_cells", "_exists", "_force", "_frame", "_line", "_own", "_row", "_whole", "findings", "steps"
    )  # fmt: skip

    def __init__(self, line: Line, frame: Frame, choice: Choice) -> None:
        self._line, self._frame, self._force = line, frame, choice.force
        self._own: list[Change] = []
        self._start(choice)
        if choice.partial and (self.findings or choice.left):
            self._leave_whole(choice)

    def _start(self, choice: Choice) -> None:
        line, self._bumped = self._line, False
        self._exists = line.live is not None
        # A row that is gone is kept as it last was, for --force to bring back.
        self._row = line.live if line.live is not None else line.changes[-1].after or image(line.changes[-1])
        self._cells: dict[int, Cell] = {}
        self._whole: dict[int, str] = {}  # later inserts and deletes, by position
        self.steps: list[Step] = []
        self.findings: list[Finding] = []
        self._walk(choice)

    def _leave_whole(self, choice: Choice) -> None:
        """--partial leaves rows, so an action's changes to this one all go or all stay."""
        changes = self._line.changes
        left = {change.pos for change in changes if change.pos in choice.left}
        found: list[Finding] = []
        while True:
            found += self.findings
            left |= {finding.change.pos for finding in found} - {step.change.pos for step in self.steps}
            held = {change.action for change in changes if change.pos in left}
            # The other half of a move is in another table, and alone would lose the row or double it.
            choice.staying.update(c.action for c in changes if c.codes in OTHER_HALF and c.action and c.action in held)
            torn = {step.change.pos for step in self.steps if step.change.action in held}
            if not torn:
                break
            left |= torn
            found = [finding for finding in found if finding.change.action in held]
            self._start(Choice(choice.force, True, choice.staying, left))
        self.findings = found

    @property
    def result(self) -> Row | None:
        return self._row if self._exists else None

    def _walk(self, choice: Choice) -> None:
        frame = self._frame
        undos: dict[int, Change] = {}  # by the position that each undoes
        reversed_since: set[int | None] = set()
        unseen = list(frame.unseen) if frame.unseen else None
        changes = _without_idle_pairs(self._line.changes) if frame.churned else self._line.changes
        following = self._line.live
        for change in reversed(changes):
            while unseen and unseen[-1].pos > change.pos:
                self._keep_unseen(unseen.pop())
            if change.kind != "n":
                if change.after != following and not frame.virtual:
                    self._keep_difference(change, following)
                following = change.before
            action = change.action
            if undos and (undo := undos.pop(change.pos, None)):
                self._cancel(undo)
            elif (
                action is None
                or action in choice.staying
                or change.pos in choice.left
                or (change.undoes is not None and change.root in reversed_since)  # only the newest reversal counts
                or not self._undo(change, choice)
            ):
                self._keep(change)
                if change.undoes is not None:
                    undos[change.undoes] = change
            if change.root is not None and action is None and change.pos < PENDING:
                reversed_since.add(change.root)

    def _cell(self, index: int) -> Cell:
        cell = self._cells.get(index)
        if cell is None:
            cell = self._cells[index] = Cell()
        return cell

    def _keep(self, change: Change) -> None:
        if change.before is None or change.after is None:
            if change.kind != "n" or change.codes == SEEN_TO:
                self._whole[change.pos] = change.kind
        else:
            for write in change.writes():
                self._cell(write.index).keep(change.pos, write)

    def _cancel(self, undo: Change) -> None:
        """A write and its undo vanish, except for what the undo forced."""
        codes = undo.codes or ""
        if undo.before is None or undo.after is None:
            if codes != FORCED:
                self._whole.pop(undo.pos, None)
            return
        for index, code in enumerate(codes):
            if code not in (".", FORCED):
                self._cell(index).cancel(undo.pos)

    def _keep_unseen(self, unseen: Unseen) -> None:
        if unseen.gone_only and self._line.live is not None:
            return
        if unseen.columns is None:
            self._whole[unseen.pos] = "d"
        for index in unseen.columns or ():
            self._keep_assignment(unseen.pos, index)

    def _keep_assignment(self, tag: int, index: int) -> None:
        self._cell(index).keep(tag, assignment(index, self._frame.layout.columns[index], None, self._row[index]))

    def _keep_difference(self, change: Change, following: Row | None) -> None:
        """The next image does not start where this change ended, so something wrote in between."""
        if change.after is None or following is None:
            if not self._whole:
                self._whole[-change.pos] = "d" if following is None else "i"
            return
        for index, (left, found) in enumerate(zip(change.after, following, strict=True)):
            if left != found and _is_known(left) and _is_known(found) and index not in self._frame.rewritten:
                self._keep_assignment(-change.pos, index)

    def _undo(self, change: Change, choice: Choice) -> bool:
        """False if it stays."""
        count = len(self.findings)
        step: Step | None
        if self._whole and self._is_back_already(change):
            step = Step(change, "n", image(change), None, None, effective=False)
        elif change.before is not None and change.after is not None:
            step = self._undo_update(change, change.before, change.after)
        elif change.kind == "n":
            step = Step(change, "n", image(change), None, None, effective=False)
        else:
            step = self._undo_insert(change) if change.kind == "i" else self._undo_delete(change, image(change))
        if step is None:
            if not choice.partial or self.findings[count].status is Status.BLOCKED:
                assert change.action is not None
                choice.staying.add(change.action)
            return False
        self.steps.append(step)
        if step.kind != "n":
            self._exists = step.after is not None
            self._row = step.after or self._row
        return True

    def _own_changes(self, change: Change) -> list[Change]:
        """What its action did to this row, oldest first. Only their net effect has to be taken back."""
        if not self._own or self._own[0].action != change.action:
            changes = self._line.changes
            first = last = bisect_left(changes, change.pos, key=lambda other: other.pos)
            while first and changes[first - 1].action == change.action:
                first -= 1
            while last < len(changes) and changes[last].action == change.action:
                last += 1
            self._own = changes[first:last]
        return self._own

    def _is_back_already(self, change: Change) -> bool:
        """Whether the action changed this row several times, and its net effect is gone or was none."""
        own = self._own_changes(change)
        first, last = own[0], own[-1]
        if first is last or first.codes == MOVED_IN or not self._frame.keyed:
            return False
        if first.kind != "i":
            return last.kind == "d" and last.codes != MOVED_PARTITION and self._exists and self._row == first.before
        if last.kind == "d":
            return last.codes != MOVED_PARTITION and first.key == last.key
        moved = any((later := self._line.change_at(tag)) and later.codes == MOVED_PARTITION for tag in self._whole)
        return change is not first and not self._exists and not moved

    def _find(self, status: Status, change: Change, columns: tuple[int, ...], tag: int, why: str) -> bool:
        """Whether --force overrides it."""
        blocker: Change | Unseen | None = next((u for u in self._frame.unseen if u.pos == tag), None)
        if blocker is None:
            blocker = self._line.change_at(tag) or (Unseen(0, UNJOURNALED, None) if tag < 0 else None)
        self.findings.append(Finding(status, change, columns, blocker, why))
        return self._force and status is Status.DRIFT

    def _later_cells(self) -> tuple[int, ...]:
        declared = self._frame.layout.declared
        return tuple(index for index, cell in self._cells.items() if cell and declared[index] not in BOOKKEEPING)

    def _is_clear_of_equals(self, change: Change) -> bool:
        """With no key, a row is its whole image: any later write to it or an equal row is in the way."""
        if self._frame.keyed:
            return True
        rival, later = self._line.rival, self._later_cells()
        if rival and rival.pos > change.pos:
            self.findings.append(
                Finding(Status.DRIFT, change, (), rival, "the table has no key, and it hit an equal row")
            )
            return self._force
        if later or self._whole:
            tag = min([*self._whole, *(self._cells[index].oldest for index in later)], key=abs)
            return self._find(Status.DRIFT, change, later, tag, "the table has no key, so the whole row is one value")
        return True

    def _undo_insert(self, change: Change) -> Step | None:
        if not self._is_clear_of_equals(change):
            return None
        if not self._exists:
            for tag in self._whole:
                if (later := self._line.change_at(tag)) and later.codes == MOVED_PARTITION:
                    self._find(Status.BLOCKED, change, (), tag, "it may have moved the row to another partition")
                    return None
            if change.codes == MOVED_IN and not self._may_revive(change):  # undoing its other half would bring it back
                return None
            forced = bool(self.findings) and self.findings[-1].change is change  # so that it drifts no longer
            return Step(change, "n", image(change), None, SEEN_TO, effective=forced)
        columns = self._later_cells() if self._cells else ()
        if not (columns or self._whole):
            return Step(change, "d", self._row, None, OTHER_HALF.get(change.codes), effective=True)
        tag = max(self._whole, key=abs) if self._whole else self._cells[columns[0]].oldest
        if not self._find(Status.DRIFT, change, columns, tag, "removing the row would discard that"):
            return None
        return Step(change, "d", self._row, None, FORCED, True, dict(enumerate(self._row)))

    def _undo_delete(self, change: Change, before: Row) -> Step | None:
        if HIDDEN in before:
            self._find(
                Status.BLOCKED, change, (before.index(HIDDEN),), 0, "the column is excluded, so its value was not kept"
            )
            return None
        row = self._row
        if self._exists:
            wanted = [now if old == ABSENT else old for old, now in zip(before, row, strict=True)]
            declared = self._frame.layout.declared
            differing = [i for i, old in enumerate(wanted) if old != row[i]]
            if all(declared[i] in BOOKKEEPING for i in differing):
                return Step(change, "n", before, None, SEEN_TO, effective=False)
            tag = max(self._whole, key=abs, default=-1)
            if not self._find(Status.DRIFT, change, (), tag, "another row now has that key"):
                return None
            codes = "".join(FORCED if i in differing else "." for i in range(len(row)))
            return Step(change, "u", row, wanted, codes, True, {i: row[i] for i in differing})
        columns = self._later_cells() if self._cells else ()
        if not (columns or self._whole):
            return Step(change, "i", None, self._stamped(before), OTHER_HALF.get(change.codes), effective=True)
        tag = min(self._whole, key=abs) if self._whole else self._cells[columns[0]].oldest
        if not self._find(Status.DRIFT, change, columns, tag, "it came after the delete"):
            return None
        return Step(change, "i", None, self._stamped(before), FORCED, True, {})

    def _undo_update(self, change: Change, before: Row, after: Row) -> Step | None:
        row = self._row
        if before == after and (change.kind != "n" or not self._exists):
            return Step(change, "n", row, row if self._exists else None, "." * len(row), effective=False)
        if not self._frame.keyed and not self._is_clear_of_equals(change):
            return None
        if not self._exists and not self._may_revive(change):
            return None
        # After a delete and an insert this is another row, and nothing in it can be composed with.
        replaced = max(self._whole, key=abs) if len(self._whole) > 1 or "i" in self._whole.values() else None
        new, codes, declared = row.copy(), ["."] * len(row), self._frame.layout.declared
        overwritten: dict[int, str | None] = {}
        effective = False
        for write in change.writes():
            index = write.index
            if write.before == write.after and (write.op is Op.SET or change.kind != "n"):
                continue
            if not _is_known(write.before):
                self._find(Status.BLOCKED, change, (index,), 0, "the column is excluded, so its value was not kept")
                return None
            if declared[index] in BOOKKEEPING:
                if declared[index] == "bookkeeping" and replaced is None and not self._cells.get(index):
                    new[index], codes[index] = write.before, Op.SET.code
                effective |= not self._cells.get(index) and replaced is None
                continue
            value = self._value_without(write, row[index], replaced)
            if isinstance(value, Conflict) and self._is_put_back(change, index):
                codes[index] = Op.SET.code
                continue
            if isinstance(value, Conflict):
                if not self._find(Status.DRIFT, change, (index,), value.tag, value.why):
                    return None
                new[index], codes[index], overwritten[index] = write.before, FORCED, row[index]
                self._keep_assignment(change.pos, index)
                effective = True
            else:
                new[index], codes[index] = value, write.op.code
                effective |= value != row[index] or write.op not in (Op.SET, Op.JSONB_MERGE)
        if not self._exists:
            return Step(change, "i", None, self._stamped(new), FORCED, True, overwritten)
        if new != row or effective:
            new, self._bumped = self._stamped(new, increment=not self._bumped), True
        return Step(change, "u" if new != row else "n", row, new, "".join(codes), effective, overwritten or None)

    def _value_without(self, write: Write, current: str | None, replaced: int | None) -> str | Conflict | None:
        if replaced is not None:
            is_noop = write.op is Op.SET and current == write.before
            return current if is_noop else Conflict(replaced, "another row now has that key")
        cell = self._cells.get(write.index)
        return write.before if cell is None else cell.undo(write, current)

    def _is_put_back(self, change: Change, index: int) -> bool:
        """Whether the action set this cell among its several writes, and it is as it was before them all."""
        own = self._own_changes(change)
        if own[0].before is None or own[0].before[index] != self._row[index] or not self._exists:
            return False
        updates = (other for other in own if other.kind == "u")
        return any(write.index == index and write.op is Op.SET for other in updates for write in other.writes())

    def _may_revive(self, change: Change) -> bool:
        tag = max(self._whole, key=abs, default=-1)
        later = self._line.change_at(tag)
        if later and later.codes == MOVED_PARTITION:
            return self._find(Status.BLOCKED, change, (), tag, "it may have moved the row to another partition")
        if HIDDEN in self._row:
            return self._find(Status.BLOCKED, change, (), tag, "the row is gone, and its excluded values with it")
        return self._find(Status.DRIFT, change, (), tag, "the row is gone")

    def _stamped(self, row: Row, increment: bool = False) -> Row:
        """What gmonk.quiet_undo does to the bookkeeping columns of a quiet change."""
        declared = self._frame.layout.declared
        if "stamp" not in declared and "lock" not in declared:
            return row
        return [
            stamp or (str(int(value) + 1) if increment and role == "lock" and value and value != ABSENT else value)
            for value, role, stamp in zip(row, declared, self._frame.stamps or [None] * len(row), strict=True)
        ]


def _is_known(value: str | None) -> bool:
    return value is None or (value != ABSENT and not value.startswith(HIDDEN))


def _without_idle_pairs(changes: list[Change]) -> list[Change]:
    """A write and its undo, made while a column had another type, say nothing about the images around them."""
    selected = {change.root or change.pos for change in changes if change.action is not None}
    kept: list[Change] = []
    for change in changes:
        is_idle = change.undoes is not None and change.root not in selected and FORCED not in (change.codes or "")
        if is_idle and kept and change.root == (kept[-1].root or kept[-1].pos):
            kept.pop()
        else:
            kept.append(change)
    return kept
