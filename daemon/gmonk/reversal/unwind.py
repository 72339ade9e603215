"""Walking one row's history to undo the selected changes. No I/O.

The walk goes newest first. Each change is either undone, by the rules of undoing_row.py, or stays and is from then on
a later write for the older ones.
"""

from dataclasses import dataclass

from gmonk.journal.cancellation import Undos, is_partial, only_columns, without_idle_pairs
from gmonk.journal.images import Row
from gmonk.journal.position_set import PositionSet
from gmonk.journal.reader import PENDING, Change
from gmonk.journal.row_history import Frame, RowHistory, UnseenWrite
from gmonk.kinds import DELETE, INSERT, NO_WRITE, OTHER_HALF, UPDATE
from gmonk.ops import Conflict, Op, op_of
from gmonk.reversal.conflicts import RowConflict, confirmed
from gmonk.reversal.recompute import recomputed
from gmonk.reversal.steps import Choice, UndoStep
from gmonk.reversal.undoing_row import UndoingRow, is_known


@dataclass(slots=True, eq=False)
class Unwinding:
    """What a walk leaves. `steps` and `findings` are newest first, and `result` is the row after all the steps."""

    steps: list[UndoStep]
    findings: list[RowConflict]
    result: Row | None
    staying: set[int]
    put_back: dict[int, int]


def unwind(history: RowHistory, frame: Frame, choice: Choice) -> Unwinding:
    """Walk a row's history, and add the actions that have to stay to `choice`."""
    result = _Walk(history, frame, choice, choice.by_value).run()
    if result.findings and any(finding.kind.passes_by_value for finding in result.findings):
        # A real change may lie behind such a conflict. And --force overwrites only what cannot be kept by value.
        by_value = _Walk(history, frame, choice, by_value=True).run()
        findings = list(confirmed(result.findings, by_value.findings, frame.keyed))
        if choice.force:
            result = by_value
        else:
            result.staying |= by_value.staying
            findings += [finding for finding in result.findings if not finding.kind.passes_by_value]
        result.findings = list({(f.change.pos, f.columns): f for f in findings}.values())
    choice.add_conflicted(result.staying)
    return result


class _Walk:
    __slots__ = ("_by_value", "_choice", "_frame", "_history", "_now", "_staying", "_undos")

    def __init__(self, history: RowHistory, frame: Frame, choice: Choice, by_value: bool) -> None:
        self._history, self._frame, self._choice, self._by_value = history, frame, choice, by_value
        self._staying: set[int] = set()

    def run(self) -> Unwinding:
        choice = self._choice
        self._walk(choice.left)
        findings = self._now.findings
        if choice.partial and (findings or choice.left):
            findings = self._leave_whole()
        now = self._now
        return Unwinding(now.steps, findings, now.row if now.exists else None, self._staying, now.put_back)

    def _leave_whole(self) -> list[RowConflict]:
        """--partial leaves rows, so an action's changes to this one all go or all stay. Returns the conflicts."""
        changes = self._history.changes
        left = {change.pos for change in changes if change.pos in self._choice.left}
        found: list[RowConflict] = []
        while True:
            found += self._now.findings
            left |= {finding.change.pos for finding in found} - {step.change.pos for step in self._now.steps}
            held = {change.action for change in changes if change.pos in left}
            # The other half of a move is in another table, and alone would lose the row or double it.
            self._staying.update(c.action for c in changes if c.codes in OTHER_HALF and c.action and c.action in held)
            torn = {step.change.pos for step in self._now.steps if step.change.action in held}
            if not torn:
                break
            left |= torn
            found = [finding for finding in found if finding.change.action in held]
            self._walk(left)
        # A change that was left for a constraint has been counted. That it is in its own action's way adds nothing.
        counted = {change: change.action for change in changes if change.pos in self._choice.left}
        return [f for f in found if not (isinstance(f.blocker, Change) and counted.get(f.blocker) == f.change.action)]

    def _walk(self, left: PositionSet | set[int]) -> None:
        history, frame, choice = self._history, self._frame, self._choice
        now = self._now = UndoingRow(history, frame, choice, self._by_value, self._staying)
        undos = self._undos = Undos()
        out_of_order, examined = False, None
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
                    now.kept.cancel(each)
                change = self._standing_part(change)
            if undos and (undo := undos.cancelling(change)):
                now.kept.cancel(undo)
            elif (
                action is None
                or superseded
                or action in choice.staying
                or action in self._staying
                or change.pos in left
            ):
                if action != examined and action in choice.conflicted and not superseded:
                    self._examine(change)
                    examined = action
                self._keep(change)
            elif self._undo_selected(now, change):
                out_of_order |= bool(undos)
            else:
                self._keep(change)
            if action is None and change.pos < PENDING and (original := history.original_of(change)):
                reversed_since.add(original)
        if out_of_order and now.exists and history.live is not None:
            self._recompute(now, history.live)

    def _keep(self, change: Change) -> None:
        if change is not self._history.changes[0]:  # which is in the way of nothing
            self._now.kept.keep(change)
            self._undos.note(change)

    def _keep_unseen(self, unseen: UnseenWrite) -> None:
        if unseen.gone_only and self._history.live is not None:
            return
        if unseen.columns is None:
            self._now.kept.whole[unseen.pos] = DELETE
        for index in unseen.columns or ():
            self._now.kept.keep_assignment(unseen.pos, index, self._now.row[index])

    def _keep_difference(self, change: Change, following: Row | None) -> None:
        """The next image does not start where this change ended, so something wrote in between."""
        if change.after is None or following is None:
            if not self._now.kept.whole:
                self._now.kept.whole[-change.pos] = DELETE if following is None else INSERT
            return
        for index, (left, found) in enumerate(zip(change.after, following, strict=True)):
            if left != found and is_known(left) and is_known(found) and index not in self._frame.rewritten:
                self._now.kept.keep_assignment(-change.pos, index, self._now.row[index])

    def _examine(self, newest: Change) -> None:
        """Find the conflicts of an action that stays, by trying its undo on a copy.

        The trial passes over a cell's conflict, and ends at one of the whole row, behind which no other counts.
        """
        trial = self._now.trial()
        for change in reversed(self._now.own_changes(newest)):
            is_due = change.pos <= newest.pos and change.pos not in self._undos
            if is_due and not self._undo_selected(trial, self._standing_part(change)):
                break

    def _recompute(self, now: UndoingRow, live: Row) -> None:
        last = now.steps[-1]
        if not (last.before and last.after) or any(step.overwritten is not None for step in now.steps):
            return
        history, undone = ([*self._history.earlier, *self._history.changes], {step.change.pos for step in now.steps})
        composed = {
            i: code for step in now.steps for i, code in enumerate(step.codes or "") if op_of(code) is not Op.SET
        }
        row, codes = now.row.copy(), list(last.codes or "")
        for index, code in composed.items():
            for value in recomputed(history, undone, index, live[index], self._by_value):
                if isinstance(value, Conflict):
                    if not now.drift(last.change, (index,), value):
                        self._staying.add(last.change.action or 0)
                elif value != row[index]:
                    row[index], codes[index] = value, code
        if row != now.row:
            now.steps[-1], now.row = last._replace(kind=UPDATE, after=row, codes="".join(codes)), row

    def _standing_part(self, change: Change) -> Change:
        """The change without the columns that an undo by --column has already taken back."""
        undone = {write.index for undo in self._undos.partial.get(change.pos, ()) for write in undo.writes()}
        return only_columns(change, lambda index: index not in undone) if undone else change

    def _undo_selected(self, now: UndoingRow, change: Change) -> bool:
        """Undo the change's selected columns, and keep its others as a later write. Returns False if all stays."""
        layout = self._frame.layout
        ids = self._choice.columns.get(layout.relation)
        rest = only_columns(change, lambda index: layout.column_ids[index] not in ids) if ids else None
        if not (ids and rest and any(w.before != w.after and not w.column.bookkeeping for w in rest.writes())):
            return now.undo(change)
        part = only_columns(change, lambda index: layout.column_ids[index] in ids)
        if not part.writes():
            return False
        if not now.exists:  # bringing a whole row back is more than was selected
            now.block(part, (), max(now.kept.whole, key=abs, default=-1), "the row is gone")
            self._staying.update([] if self._choice.partial else [change.action or 0])
            return False
        if not now.undo(part):
            return False
        now.steps[-1] = now.steps[-1]._replace(is_partial=True)
        if not now.is_trial:
            now.kept.keep(rest)
        return True
