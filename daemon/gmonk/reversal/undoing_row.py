"""Undoing one change of a row, under the later writes that stay. This decides ready, drift and noop. No I/O."""

from bisect import bisect_left

from gmonk.analysis import UNWRITTEN
from gmonk.journal.images import ABSENT, HIDDEN, Row
from gmonk.journal.layouts import BOOKKEEPING
from gmonk.journal.reader import Change
from gmonk.journal.row_history import Frame, RowHistory, UnseenWrite, image
from gmonk.kinds import ALREADY_BACK, DELETE, FORCED, INSERT, MOVED_IN, MOVED_OUT, NO_WRITE, OTHER_HALF, UPDATE
from gmonk.ops import Conflict, ConflictKind, Op, Write, assignment
from gmonk.reversal.conflicts import RowConflict
from gmonk.reversal.kept import KeptWrites
from gmonk.reversal.model import Status
from gmonk.reversal.steps import Choice, UndoStep

UNJOURNALED = "a write that the journal does not hold"
EXCLUDED = "the column is excluded, so its value was not kept"
MOVED = "it may have moved the row to another partition"
TAKEN_BACK = "that put this part back, and may have taken back the action's relative changes too"


class UndoingRow:
    """A row partway through the walk of its history. `steps` and `findings` are newest first."""

    __slots__ = (
        "_bumped", "_by_value", "_choice", "_frame", "_history", "_own",
        "exists", "findings", "is_trial", "kept", "put_back", "row", "staying", "steps",
    )  # fmt: skip

    def __init__(self, history: RowHistory, frame: Frame, choice: Choice, by_value: bool, staying: set[int]) -> None:
        """It adds to `staying` the actions that have to stay."""
        self._history, self._frame, self._choice, self._by_value = history, frame, choice, by_value
        self._own: list[Change] = []
        self._bumped = self.is_trial = False
        self.exists = history.live is not None
        # A row that is gone is kept as it last was, for --force to bring back.
        newest = history.changes[-1]
        self.row = history.live if history.live is not None else newest.after or image(newest)
        self.kept = KeptWrites(frame.layout, by_value)
        self.staying = staying
        self.steps: list[UndoStep] = []
        self.findings: list[RowConflict] = []
        self.put_back: dict[int, int] = {}  # by the position of a write that put a part back, that part's action

    def trial(self) -> "UndoingRow":
        """A copy that passes over a cell's conflict. Only what it finds reaches this one."""
        other = UndoingRow(self._history, self._frame, self._choice, self._by_value, self.staying)
        other.row, other.exists, other._bumped, other.is_trial = self.row, self.exists, self._bumped, True
        other.kept, other.findings = self.kept.trial(), self.findings
        return other

    def undo(self, change: Change) -> bool:
        """Add the step that undoes a change. Returns False if the change has to stay."""
        count = len(self.findings)
        step: UndoStep | None
        if self.kept.whole and self._is_back_already(change):
            step = self._undo_nothing(change, None)
        elif change.before is not None and change.after is not None:
            step = self._undo_update(change, change.before, change.after)
        elif change.kind == NO_WRITE:
            step = UndoStep(change, NO_WRITE, image(change), None, None, effective=False)
        else:
            step = self._undo_insert(change) if change.kind == INSERT else self._undo_delete(change, image(change))
        if step is None:
            # What may have been taken back lies in other rows, so --partial has no clean ones.
            found = self.findings[count:]
            if not self._choice.partial or any(f.why == TAKEN_BACK for f in found):
                self.staying.add(change.action or 0)
            return False
        self.steps.append(step)
        if step.kind != NO_WRITE:
            self.exists = step.after is not None
            self.row = step.after or self.row
        return True

    def own_changes(self, change: Change) -> list[Change]:
        """What its action did to this row, oldest first. Only their net effect has to be taken back."""
        if not self._own or self._own[0].action != change.action or change.pos < self._own[0].pos:
            changes = self._history.changes
            first = last = bisect_left(changes, change.pos, key=lambda other: other.pos)
            while first and changes[first - 1].action == change.action:
                first -= 1
            while last < len(changes) and changes[last].action == change.action:
                last += 1
            self._own = changes[first:last]
        return self._own

    def _is_back_already(self, change: Change) -> bool:
        """Whether the action changed this row several times, and its net effect is gone or was none."""
        own = self.own_changes(change)
        first, last = own[0], own[-1]
        if first is last or first.codes == MOVED_IN or not self._frame.keyed:
            return False
        if first.kind != INSERT:
            return last.kind == DELETE and last.codes != MOVED_OUT and self.exists and self.row == first.before
        if last.kind == DELETE:
            return last.codes != MOVED_OUT and first.key == last.key
        return change is not first and not self.exists and self._move() is None

    def _move(self) -> int | None:
        """The position of a later delete that may only have moved the row."""
        later = ((tag, self._history.change_at(tag)) for tag in self.kept.whole)
        return next((tag for tag, change in later if change and change.codes == MOVED_OUT), None)

    def _find(self, status: Status, change: Change, columns: tuple[int, ...], conflict: Conflict) -> None:
        tag = conflict.tag
        blocker: Change | UnseenWrite | None = next((u for u in self._frame.unseen if u.pos == tag), None)
        if blocker is None:
            blocker = self._history.change_at(tag) or (UnseenWrite(0, UNJOURNALED, None) if tag < 0 else None)
        self.findings.append(RowConflict(status, change, columns, blocker, conflict.why, conflict.kind))

    def drift(self, change: Change, columns: tuple[int, ...], conflict: Conflict) -> bool:
        """Record a conflict. Returns whether the undo goes on all the same, as under --force."""
        self._find(Status.DRIFT, change, columns, conflict)
        return self._choice.force or self.is_trial

    def block(self, change: Change, columns: tuple[int, ...], tag: int, why: str) -> None:
        self._find(Status.BLOCKED, change, columns, Conflict(tag, why, ConflictKind.CONSTRAINT))

    def _undo_nothing(self, change: Change, codes: str | None) -> UndoStep | None:
        """The step for a row that is already at its before state."""
        if change is self.own_changes(change)[0]:
            conflict = self._put_back(change, None, max(self.kept.whole, key=abs, default=-1))
            if conflict and not self.drift(change, (), conflict):
                return None
        forced = bool(self.findings) and self.findings[-1].change is change  # so that it drifts no longer
        return UndoStep(change, NO_WRITE, image(change), None, codes, effective=forced)

    def _whole_row_conflict(self, why: str, newest: bool) -> tuple[tuple[int, ...], Conflict] | None:
        """The conflict of a change that any later write to its row is in the way of, if there is such a write."""
        columns, whole = self.kept.columns(), self.kept.whole
        if whole:
            return columns, Conflict((max if newest else min)(whole, key=abs), why)
        cell = self.kept.on(columns[0]) if columns else None
        return (columns, cell.conflict(cell.oldest, why)) if cell else None

    def _is_clear_of_equals(self, change: Change) -> bool:
        """With no key, a row is its whole image: any later write to it or an equal row is in the way."""
        if self._frame.keyed:
            return True
        duplicate_write = self._history.duplicate_write
        if (
            duplicate_write
            and duplicate_write.pos > change.pos
            and not (self._by_value and duplicate_write.before == duplicate_write.after)
        ):
            kind = ConflictKind.REPEATED if duplicate_write.before == duplicate_write.after else ConflictKind.CHANGED
            why = "the table has no key, and it hit an equal row"
            self.findings.append(RowConflict(Status.DRIFT, change, (), duplicate_write, why, kind))
            return self._choice.force
        found = self._whole_row_conflict("the table has no key, so the whole row is one value", newest=False)
        return found is None or (self.drift(change, *found) and self._choice.force)

    def _may_take_key_back(self, change: Change, taker: Change | None) -> bool:
        moved = [w for w in change.writes() if w.index in self._frame.identity and w.before != self.row[w.index]]
        if taker is None or not moved:
            return True
        why = "another row had taken this one's key, and it removed that"
        self.findings.append(RowConflict(Status.DRIFT, change, (moved[0].index,), taker, why))
        return self._choice.force or self.is_trial

    def _undo_insert(self, change: Change) -> UndoStep | None:
        if not self._is_clear_of_equals(change):
            return None
        if not self.exists:
            if (tag := self._move()) is not None:
                self.block(change, (), tag, MOVED)
                return None
            if self._frame.rows_away and self._history.last is not None:
                self.block(change, (), 0, "the row has not come back yet from a later TRUNCATE or DROP")
                return None
            if change.codes == MOVED_IN and not self._may_revive(change):  # undoing its other half would bring it back
                return None
            return self._undo_nothing(change, ALREADY_BACK)
        found = self._whole_row_conflict("removing the row would discard that", newest=True)
        if found is None and (tag := self.kept.upsert()):
            found = (), Conflict(tag, "it would have inserted the row, had that not been there", ConflictKind.READ)
        if found is None:
            return UndoStep(change, DELETE, self.row, None, OTHER_HALF.get(change.codes), effective=True)
        if not self.drift(change, *found):
            return None
        return UndoStep(change, DELETE, self.row, None, FORCED, True, dict(enumerate(self.row)))

    def _undo_delete(self, change: Change, before: Row) -> UndoStep | None:
        if HIDDEN in before:
            self.block(change, (before.index(HIDDEN),), 0, EXCLUDED)
            return None
        row = self.row
        if self.exists:
            wanted = [now if old == ABSENT else old for old, now in zip(before, row, strict=True)]
            declared = self._frame.layout.declared
            differing = [i for i, old in enumerate(wanted) if old != row[i]]
            if all(declared[i] in BOOKKEEPING for i in differing):
                return self._undo_nothing(change, ALREADY_BACK)
            tag = max(self.kept.whole, key=abs, default=-1)
            if not self.drift(change, (), Conflict(tag, "another row now has that key")):
                return None
            codes = "".join(FORCED if i in differing else UNWRITTEN for i in range(len(row)))
            return UndoStep(change, UPDATE, row, wanted, codes, True, {i: row[i] for i in differing})
        found = self._whole_row_conflict("it came after the delete", newest=False)
        if found is None:
            return UndoStep(change, INSERT, None, self._stamped(before), OTHER_HALF.get(change.codes), effective=True)
        return (
            UndoStep(change, INSERT, None, self._stamped(before), FORCED, True, {})
            if self.drift(change, *found)
            else None
        )

    def _undo_update(self, change: Change, before: Row, after: Row) -> UndoStep | None:
        row, kept = self.row, self.kept
        if before == after and (change.kind != NO_WRITE or not self.exists):
            return UndoStep(change, NO_WRITE, row, row if self.exists else None, UNWRITTEN * len(row), effective=False)
        if not self._frame.keyed and not self._is_clear_of_equals(change):
            return None
        if not self.exists and not self._may_revive(change):
            return None
        if self._history.key_takers and not self._may_take_key_back(change, self._history.key_takers.get(change.pos)):
            return None
        # After a delete and an insert this is another row, and nothing in it can be composed with.
        replaced = max(kept.whole, key=abs) if len(kept.whole) > 1 or INSERT in kept.whole.values() else None
        new, codes, declared = row.copy(), [UNWRITTEN] * len(row), self._frame.layout.declared
        overwritten: dict[int, str | None] = {}
        effective = stays = False
        for write in change.writes():
            index = write.index
            if write.before == write.after and (write.op is Op.SET or change.kind != NO_WRITE):
                continue
            if not is_known(write.before):
                self.block(change, (index,), 0, EXCLUDED)
                stays |= not self.is_trial
                continue
            if declared[index] in BOOKKEEPING:
                if replaced is None and not kept.on(index):
                    effective = True
                    if declared[index] == "bookkeeping":
                        new[index], codes[index] = write.before, Op.SET.code
                continue
            value = self._value_without(change, write, replaced)
            if not isinstance(value, Conflict):
                # Where the cell is back already, the undo adds nothing that a later walk could compose with.
                op = Op.SET if value == row[index] and self._is_put_back(change, index) else write.op
                new[index], codes[index] = value, op.code
                effective |= value != row[index] or op.is_relative
            elif not self.drift(change, (index,), value):
                stays = True
            else:
                new[index], codes[index], overwritten[index] = write.form.forced(write, row[index]), FORCED, row[index]
                if not self.is_trial:
                    kept.keep_assignment(change.pos, index, row[index])
                effective = True
        if stays:
            return None
        if not self.exists:
            return UndoStep(change, INSERT, None, self._stamped(new), FORCED, True, overwritten)
        if new != row or effective:
            new, self._bumped = self._stamped(new, increment=not self._bumped), True
        return UndoStep(
            change, UPDATE if new != row else NO_WRITE, row, new, "".join(codes), effective, overwritten or None
        )

    def _value_without(self, change: Change, write: Write, replaced: int | None) -> str | Conflict | None:
        index = write.index
        current, cell = self.row[index], self.kept.on(index)
        if replaced is not None:
            if write.op is not Op.SET or current != write.before:
                return Conflict(replaced, "another row now has that key")
            return self._put_back(change, index, replaced) or current
        value = self.kept.without(write, current)
        if cell is None:
            return value
        if isinstance(value, Conflict) and value.kind is not ConflictKind.READ and self._is_put_back(change, index):
            value = self.kept.without(assignment(index, write.column, current, write.after), current)
        elif isinstance(value, Conflict) or not write.form.is_partly_undone(write, current):
            return value
        return value if isinstance(value, Conflict) else self._put_back(change, index, cell.newest) or value

    def _put_back(self, change: Change, index: int | None, tag: int) -> Conflict | None:
        """Someone has put a cell or the row back, as by deleting a comment. Its counter may have gone down with it."""
        own = self.own_changes(change)
        before, after = own[0].before, own[-1].after
        if before == after or (index is not None and before and after and before[index] == after[index]):
            return None  # the action did that itself
        self.put_back[tag] = change.action or 0
        return Conflict(tag, TAKEN_BACK) if change.action in self._choice.relative else None

    def _is_put_back(self, change: Change, index: int) -> bool:
        """Whether the action set this cell among its several writes, and it is as it was before them all."""
        own = self.own_changes(change)
        if own[0].before is None or own[0].before[index] != self.row[index] or not self.exists:
            return False
        updates = (other for other in own if other.kind == UPDATE)
        return any(write.index == index and write.op is Op.SET for other in updates for write in other.writes())

    def _may_revive(self, change: Change) -> bool:
        tag = max(self.kept.whole, key=abs, default=-1)
        later = self._history.change_at(tag)
        if later and later.codes == MOVED_OUT:
            self.block(change, (), tag, MOVED)
        elif HIDDEN in self.row:
            self.block(change, (), tag, "the row is gone, and its excluded values with it")
        else:
            return self.drift(change, (), Conflict(tag, "the row is gone")) and self._choice.force
        return False

    def _stamped(self, row: Row, increment: bool = False) -> Row:
        """Set the row's stamped and optimistic-lock columns, as gmonk.bulk_undo does for a bulk change."""
        declared = self._frame.layout.declared
        if "stamp" not in declared and "lock" not in declared:
            return row
        return [
            stamp or (str(int(value) + 1) if increment and role == "lock" and value and value != ABSENT else value)
            for value, role, stamp in zip(row, declared, self._frame.stamps or [None] * len(row), strict=True)
        ]


def is_known(value: str | None) -> bool:
    return value is None or (value != ABSENT and not value.startswith(HIDDEN))
