"""Walking one row's history to undo the selected changes. This decides ready, drift and noop. No I/O.

The walk goes newest first. Each change is either undone, which moves the row, or stays and is from then on a
later write for the older ones.
"""

from bisect import bisect_left

from gmonk.analysis import UNWRITTEN
from gmonk.journal.cancellation import Undos, is_partial, only_columns, without_idle_pairs
from gmonk.journal.images import ABSENT, HIDDEN, Row
from gmonk.journal.layouts import BOOKKEEPING
from gmonk.journal.position_set import PositionSet
from gmonk.journal.reader import PENDING, Change
from gmonk.journal.row_history import Frame, RowHistory, UnseenWrite, image
from gmonk.kinds import ALREADY_BACK, DELETE, FORCED, INSERT, MOVED_IN, MOVED_OUT, NO_WRITE, OTHER_HALF, UPDATE
from gmonk.ops import Conflict, ConflictKind, Op, Write, assignment, op_of
from gmonk.reversal.conflicts import RowConflict, confirmed
from gmonk.reversal.kept import KeptWrites
from gmonk.reversal.model import Status
from gmonk.reversal.recompute import recomputed
from gmonk.reversal.steps import Choice, UndoStep

UNJOURNALED = "a write that the journal does not hold"
EXCLUDED = "the column is excluded, so its value was not kept"
MOVED = "it may have moved the row to another partition"
TAKEN_BACK = "that put this part back, and may have taken back the action's relative changes too"


def unwind(history: RowHistory, frame: Frame, choice: Choice) -> "Unwinding":
    """Walk a row's history, and add the actions that have to stay to `choice`."""
    result = Unwinding(history, frame, choice, choice.by_value)
    if result.findings and any(finding.kind.passes_by_value for finding in result.findings):
        # A real change may lie behind such a conflict. And --force overwrites only what cannot be kept by value.
        by_value = Unwinding(history, frame, choice, by_value=True)
        findings = list(confirmed(result.findings, by_value.findings, frame.keyed))
        if choice.force:
            result = by_value
        else:
            result.staying |= by_value.staying
            findings += [finding for finding in result.findings if not finding.kind.passes_by_value]
        result.findings = list({(f.change.pos, f.columns): f for f in findings}.values())
    choice.add_conflicted(result.staying)
    return result


class Unwinding:
    """`steps` and `findings` are newest first, and `result` is the row after all the steps."""

    __slots__ = (
        "_bumped",
        "_by_value",
        "_choice",
        "_exists",
        "_frame",
        "_history",
        "_kept",
        "_own",
        "_row",
        "_trial",
        "_undos",
        "findings",
        "put_back",
        "staying",
        "steps",
    )  # fmt: skip

    def __init__(self, history: RowHistory, frame: Frame, choice: Choice, by_value: bool) -> None:
        self._history, self._frame, self._choice, self._by_value = history, frame, choice, by_value
        self._own: list[Change] = []
        self.staying: set[int] = set()
        self.findings: list[RowConflict] = []
        self._walk(choice.left)
        if choice.partial and (self.findings or choice.left):
            self._leave_whole()
        del self._kept, self._undos, self._own  # they take several times as much memory as the result

    @property
    def result(self) -> Row | None:
        return self._row if self._exists else None

    def _leave_whole(self) -> None:
        """--partial leaves rows, so an action's changes to this one all go or all stay."""
        changes = self._history.changes
        left = {change.pos for change in changes if change.pos in self._choice.left}
        found: list[RowConflict] = []
        while True:
            found += self.findings
            left |= {finding.change.pos for finding in found} - {step.change.pos for step in self.steps}
            held = {change.action for change in changes if change.pos in left}
            # The other half of a move is in another table, and alone would lose the row or double it.
            self.staying.update(c.action for c in changes if c.codes in OTHER_HALF and c.action and c.action in held)
            torn = {step.change.pos for step in self.steps if step.change.action in held}
            if not torn:
                break
            left |= torn
            found = [finding for finding in found if finding.change.action in held]
            self._walk(left)
        # A change that was left for a constraint has been counted. That it is in its own action's way adds nothing.
        counted = {change: change.action for change in changes if change.pos in self._choice.left}
        self.findings = [
            f for f in found if not (isinstance(f.blocker, Change) and counted.get(f.blocker) == f.change.action)
        ]

    def _walk(self, left: PositionSet | set[int]) -> None:
        history, frame, choice = self._history, self._frame, self._choice
        self._bumped, self._trial, self._exists = False, False, history.live is not None
        # A row that is gone is kept as it last was, for --force to bring back.
        self._row = (
            history.live if history.live is not None else history.changes[-1].after or image(history.changes[-1])
        )
        self._kept = KeptWrites(frame.layout, self._by_value)
        self.steps: list[UndoStep] = []
        self.findings = []
        self.put_back: dict[int, int] = {}  # by the position of a write that put a part back, that part's action
        self._undos = Undos()
        undos, out_of_order, examined = self._undos, False, None
        reversed_since: set[int | None] = set()  # original writes, of which only the newest reversal counts
        unseen = list(frame.unseen) if frame.unseen else None
        following = history.live
        for change in reversed(without_idle_pairs(history.changes) if frame.churned else history.changes):
            while unseen and unseen[-1].pos > change.pos:
                self._keep_unseen(unseen.pop())
            if change.kind != NO_WRITE:
                if change.after != following and not frame.virtual:
                    self._keep_difference(change, following)
                following = change.before
            action = change.action
            superseded = change.undoes is not None and (
                change.undoes in undos if is_partial(change) else history.original_of(change) in reversed_since
            )
            if partial_undos := undos.partial.get(change.pos):
                for each in partial_undos:
                    self._kept.cancel(each)
                change = self._standing_part(change)
            if undos and (undo := undos.cancelling(change)):
                self._kept.cancel(undo)
            elif (
                action is None or superseded or action in choice.staying or action in self.staying or change.pos in left
            ):
                if action != examined and action in choice.conflicted and not superseded:
                    self._examine(change)
                    examined = action
                self._keep(change)
            elif self._undo_selected(change):
                out_of_order |= bool(undos)
            else:
                self._keep(change)
            if action is None and change.pos < PENDING and (original := history.original_of(change)):
                reversed_since.add(original)
        if out_of_order and self._exists and history.live is not None:
            self._recompute(history.live)

    def _keep(self, change: Change) -> None:
        if change is not self._history.changes[0]:  # which is in the way of nothing
            self._kept.keep(change)
            self._undos.note(change)

    def _keep_unseen(self, unseen: UnseenWrite) -> None:
        if unseen.gone_only and self._history.live is not None:
            return
        if unseen.columns is None:
            self._kept.whole[unseen.pos] = DELETE
        for index in unseen.columns or ():
            self._kept.keep_assignment(unseen.pos, index, self._row[index])

    def _keep_difference(self, change: Change, following: Row | None) -> None:
        """The next image does not start where this change ended, so something wrote in between."""
        if change.after is None or following is None:
            if not self._kept.whole:
                self._kept.whole[-change.pos] = DELETE if following is None else INSERT
            return
        for index, (left, found) in enumerate(zip(change.after, following, strict=True)):
            if left != found and _is_known(left) and _is_known(found) and index not in self._frame.rewritten:
                self._kept.keep_assignment(-change.pos, index, self._row[index])

    def _examine(self, newest: Change) -> None:
        """Find the conflicts of an action that stays, by trying its undo on a copy.

        The trial passes over a cell's conflict, and ends at one of the whole row, behind which no other counts.
        """
        saved = self._kept, self._row, self._exists, self._bumped, self.steps, self.put_back
        self._kept, self.steps, self.put_back, self._trial = self._kept.trial(), [], {}, True
        for change in reversed(self._own_changes(newest)):
            if (
                change.pos <= newest.pos
                and change.pos not in self._undos
                and not self._undo_selected(self._standing_part(change))
            ):
                break
        self._kept, self._row, self._exists, self._bumped, self.steps, self.put_back = saved
        self._trial = False

    def _recompute(self, live: Row) -> None:
        last = self.steps[-1]
        if not (last.before and last.after) or any(step.overwritten is not None for step in self.steps):
            return
        history, undone = [*self._history.earlier, *self._history.changes], {step.change.pos for step in self.steps}
        composed = {
            i: code for step in self.steps for i, code in enumerate(step.codes or "") if op_of(code) is not Op.SET
        }
        row, codes = self._row.copy(), list(last.codes or "")
        for index, code in composed.items():
            for value in recomputed(history, undone, index, live[index], self._by_value):
                if isinstance(value, Conflict):
                    if not self._drift(last.change, (index,), value):
                        self.staying.add(last.change.action or 0)
                elif value != row[index]:
                    row[index], codes[index] = value, code
        if row != self._row:
            self.steps[-1], self._row = last._replace(kind=UPDATE, after=row, codes="".join(codes)), row

    def _standing_part(self, change: Change) -> Change:
        """The change without the columns that an undo by --column has already taken back."""
        undone = {write.index for undo in self._undos.partial.get(change.pos, ()) for write in undo.writes()}
        return only_columns(change, lambda index: index not in undone) if undone else change

    def _undo_selected(self, change: Change) -> bool:
        """Undo the change's selected columns, and keep its others as a later write. Returns False if all stays."""
        layout = self._frame.layout
        ids = self._choice.columns.get(layout.relation)
        rest = only_columns(change, lambda index: layout.column_ids[index] not in ids) if ids else None
        if not (ids and rest and any(w.before != w.after and not w.column.bookkeeping for w in rest.writes())):
            return self._undo(change)
        part = only_columns(change, lambda index: layout.column_ids[index] in ids)
        if not part.writes():
            return False
        if not self._exists:  # bringing a whole row back is more than was selected
            self._block(part, (), max(self._kept.whole, key=abs, default=-1), "the row is gone")
            self.staying.update([] if self._choice.partial else [change.action or 0])
            return False
        if not self._undo(part):
            return False
        self.steps[-1] = self.steps[-1]._replace(is_partial=True)
        if not self._trial:
            self._kept.keep(rest)
        return True

    def _undo(self, change: Change) -> bool:
        """Add the step that undoes a change. Returns False if the change has to stay."""
        count = len(self.findings)
        step: UndoStep | None
        if self._kept.whole and self._is_back_already(change):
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
            self._exists = step.after is not None
            self._row = step.after or self._row
        return True

    def _own_changes(self, change: Change) -> list[Change]:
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
        own = self._own_changes(change)
        first, last = own[0], own[-1]
        if first is last or first.codes == MOVED_IN or not self._frame.keyed:
            return False
        if first.kind != INSERT:
            return last.kind == DELETE and last.codes != MOVED_OUT and self._exists and self._row == first.before
        if last.kind == DELETE:
            return last.codes != MOVED_OUT and first.key == last.key
        return change is not first and not self._exists and self._move() is None

    def _move(self) -> int | None:
        """The position of a later delete that may only have moved the row."""
        later = ((tag, self._history.change_at(tag)) for tag in self._kept.whole)
        return next((tag for tag, change in later if change and change.codes == MOVED_OUT), None)

    def _find(self, status: Status, change: Change, columns: tuple[int, ...], conflict: Conflict) -> None:
        tag = conflict.tag
        blocker: Change | UnseenWrite | None = next((u for u in self._frame.unseen if u.pos == tag), None)
        if blocker is None:
            blocker = self._history.change_at(tag) or (UnseenWrite(0, UNJOURNALED, None) if tag < 0 else None)
        self.findings.append(RowConflict(status, change, columns, blocker, conflict.why, conflict.kind))

    def _drift(self, change: Change, columns: tuple[int, ...], conflict: Conflict) -> bool:
        """Record a conflict. Returns whether the undo goes on all the same, as under --force."""
        self._find(Status.DRIFT, change, columns, conflict)
        return self._choice.force or self._trial

    def _block(self, change: Change, columns: tuple[int, ...], tag: int, why: str) -> None:
        self._find(Status.BLOCKED, change, columns, Conflict(tag, why, ConflictKind.CONSTRAINT))

    def _undo_nothing(self, change: Change, codes: str | None) -> UndoStep | None:
        """The step for a row that is already at its before state."""
        if change is self._own_changes(change)[0]:
            conflict = self._put_back(change, None, max(self._kept.whole, key=abs, default=-1))
            if conflict and not self._drift(change, (), conflict):
                return None
        forced = bool(self.findings) and self.findings[-1].change is change  # so that it drifts no longer
        return UndoStep(change, NO_WRITE, image(change), None, codes, effective=forced)

    def _whole_row_conflict(self, why: str, newest: bool) -> tuple[tuple[int, ...], Conflict] | None:
        """The conflict of a change that any later write to its row is in the way of, if there is such a write."""
        columns, whole = self._kept.columns(), self._kept.whole
        if whole:
            return columns, Conflict((max if newest else min)(whole, key=abs), why)
        cell = self._kept.on(columns[0]) if columns else None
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
        return found is None or (self._drift(change, *found) and self._choice.force)

    def _may_take_key_back(self, change: Change, taker: Change | None) -> bool:
        """Without the change, the write that removed another row from the old key would have met this one."""
        moved = [w for w in change.writes() if w.index in self._frame.identity and w.before != self._row[w.index]]
        if taker is None or not moved:
            return True
        why = "another row had taken this one's key, and it removed that"
        self.findings.append(RowConflict(Status.DRIFT, change, (moved[0].index,), taker, why))
        return self._choice.force or self._trial

    def _undo_insert(self, change: Change) -> UndoStep | None:
        if not self._is_clear_of_equals(change):
            return None
        if not self._exists:
            if (tag := self._move()) is not None:
                self._block(change, (), tag, MOVED)
                return None
            if self._frame.rows_away and self._history.last is not None:
                self._block(change, (), 0, "the row has not come back yet from a later TRUNCATE or DROP")
                return None
            if change.codes == MOVED_IN and not self._may_revive(change):  # undoing its other half would bring it back
                return None
            return self._undo_nothing(change, ALREADY_BACK)
        found = self._whole_row_conflict("removing the row would discard that", newest=True)
        if found is None and (tag := self._kept.upsert()):
            found = (), Conflict(tag, "it would have inserted the row, had that not been there", ConflictKind.READ)
        if found is None:
            return UndoStep(change, DELETE, self._row, None, OTHER_HALF.get(change.codes), effective=True)
        if not self._drift(change, *found):
            return None
        return UndoStep(change, DELETE, self._row, None, FORCED, True, dict(enumerate(self._row)))

    def _undo_delete(self, change: Change, before: Row) -> UndoStep | None:
        if HIDDEN in before:
            self._block(change, (before.index(HIDDEN),), 0, EXCLUDED)
            return None
        row = self._row
        if self._exists:
            wanted = [now if old == ABSENT else old for old, now in zip(before, row, strict=True)]
            declared = self._frame.layout.declared
            differing = [i for i, old in enumerate(wanted) if old != row[i]]
            if all(declared[i] in BOOKKEEPING for i in differing):
                return self._undo_nothing(change, ALREADY_BACK)
            tag = max(self._kept.whole, key=abs, default=-1)
            if not self._drift(change, (), Conflict(tag, "another row now has that key")):
                return None
            codes = "".join(FORCED if i in differing else UNWRITTEN for i in range(len(row)))
            return UndoStep(change, UPDATE, row, wanted, codes, True, {i: row[i] for i in differing})
        found = self._whole_row_conflict("it came after the delete", newest=False)
        if found is None:
            return UndoStep(change, INSERT, None, self._stamped(before), OTHER_HALF.get(change.codes), effective=True)
        return (
            UndoStep(change, INSERT, None, self._stamped(before), FORCED, True, {})
            if self._drift(change, *found)
            else None
        )

    def _undo_update(self, change: Change, before: Row, after: Row) -> UndoStep | None:
        row, kept = self._row, self._kept
        if before == after and (change.kind != NO_WRITE or not self._exists):
            return UndoStep(change, NO_WRITE, row, row if self._exists else None, UNWRITTEN * len(row), effective=False)
        if not self._frame.keyed and not self._is_clear_of_equals(change):
            return None
        if not self._exists and not self._may_revive(change):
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
            if not _is_known(write.before):
                self._block(change, (index,), 0, EXCLUDED)
                stays |= not self._trial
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
            elif not self._drift(change, (index,), value):
                stays = True
            else:
                new[index], codes[index], overwritten[index] = write.form.forced(write, row[index]), FORCED, row[index]
                if not self._trial:
                    kept.keep_assignment(change.pos, index, row[index])
                effective = True
        if stays:
            return None
        if not self._exists:
            return UndoStep(change, INSERT, None, self._stamped(new), FORCED, True, overwritten)
        if new != row or effective:
            new, self._bumped = self._stamped(new, increment=not self._bumped), True
        return UndoStep(
            change, UPDATE if new != row else NO_WRITE, row, new, "".join(codes), effective, overwritten or None
        )

    def _value_without(self, change: Change, write: Write, replaced: int | None) -> str | Conflict | None:
        index = write.index
        current, cell = self._row[index], self._kept.on(index)
        if replaced is not None:
            if write.op is not Op.SET or current != write.before:
                return Conflict(replaced, "another row now has that key")
            return self._put_back(change, index, replaced) or current
        value = self._kept.without(write, current)
        if cell is None:
            return value
        if isinstance(value, Conflict) and value.kind is not ConflictKind.READ and self._is_put_back(change, index):
            value = self._kept.without(assignment(index, write.column, current, write.after), current)
        elif isinstance(value, Conflict) or not write.form.is_partly_undone(write, current):
            return value
        return value if isinstance(value, Conflict) else self._put_back(change, index, cell.newest) or value

    def _put_back(self, change: Change, index: int | None, tag: int) -> Conflict | None:
        """Someone has put a cell or the row back, as by deleting a comment. Its counter may have gone down with it."""
        own = self._own_changes(change)
        before, after = own[0].before, own[-1].after
        if before == after or (index is not None and before and after and before[index] == after[index]):
            return None  # the action did that itself
        self.put_back[tag] = change.action or 0
        return Conflict(tag, TAKEN_BACK) if change.action in self._choice.relative else None

    def _is_put_back(self, change: Change, index: int) -> bool:
        """Whether the action set this cell among its several writes, and it is as it was before them all."""
        own = self._own_changes(change)
        if own[0].before is None or own[0].before[index] != self._row[index] or not self._exists:
            return False
        updates = (other for other in own if other.kind == UPDATE)
        return any(write.index == index and write.op is Op.SET for other in updates for write in other.writes())

    def _may_revive(self, change: Change) -> bool:
        tag = max(self._kept.whole, key=abs, default=-1)
        later = self._history.change_at(tag)
        if later and later.codes == MOVED_OUT:
            self._block(change, (), tag, MOVED)
        elif HIDDEN in self._row:
            self._block(change, (), tag, "the row is gone, and its excluded values with it")
        else:
            return self._drift(change, (), Conflict(tag, "the row is gone")) and self._choice.force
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


def _is_known(value: str | None) -> bool:
    return value is None or (value != ABSENT and not value.startswith(HIDDEN))
