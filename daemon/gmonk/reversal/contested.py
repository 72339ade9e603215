"""The contested rows of one table that are in memory: grouping their changes by row, and walking each row's history."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

from gmonk.journal.cancellation import is_partial, remaining, standing
from gmonk.journal.images import Row
from gmonk.journal.reader import PENDING, Change
from gmonk.journal.row_history import Frame, RowHistory, group, image
from gmonk.journal.table_history import TableHistory
from gmonk.kinds import NO_WRITE
from gmonk.reversal.key_takers import SharedKeys
from gmonk.reversal.open_table import Opened
from gmonk.reversal.staging import Live
from gmonk.reversal.steps import Choice
from gmonk.reversal.unwind import Unwinding, unwind


class ContestedRows:
    """`snapshot` is the last position that a preview's live rows reflect. It is None where the rows are locked."""

    def __init__(self, history: TableHistory, opened: Opened, snapshot: int | None) -> None:
        self._history, self._frame, self._uniform, self._snapshot = history, opened.frame, opened.uniform, snapshot
        self.histories: list[RowHistory] = []
        self.unwound: list[Unwinding] = []
        self.shared_keys = SharedKeys((), opened.frame)
        self._at: dict[Hashable, list[RowHistory]] = {}
        self._histories_of: dict[int, list[int]] | None = None
        self._grouped = 0  # how many changes the histories were made from
        self._unwound_before: dict[int, tuple[object, Unwinding]] = {}  # by a history's first position, with its inputs

    def group(self) -> None:
        """Take in the changes that have been loaded since the last call."""
        frame = self._frame
        if self._grouped != len(self._history.changes):
            self._grouped = len(self._history.changes)
            changes = remaining(self._history.in_order(), frame.omitted)
            self.histories, self._at = group(changes, frame)
            self._histories_of = None
            self._history.add_originals(self.histories)
            self.shared_keys = SharedKeys(self.histories, frame)
            if not frame.keyed:
                _find_duplicate_writes(changes, self.histories, frame)
            elif self._uniform:
                self._history.add_earlier(self.histories, frame)

    def claims(self) -> Iterable[tuple[Hashable, Row, list[RowHistory]]]:
        """Each key at which histories end, with a row that has it, and those histories in the order of their claim to
        its live rows: first those that the journal leaves alive.
        """
        for key, here in self._at.items():
            if here:
                row = here[-1].last or image(here[-1].changes[-1])
                yield key, row, here if len(here) == 1 else sorted(here, key=_claim)

    def pair(self, live: Mapping[Hashable, list[Live]]) -> None:
        """Give each history its live row, of those found by key."""
        frame, self.unwound = self._frame, []
        for history in self.histories:
            history.tid = history.live = None
        for key, _, here in self.claims():
            found = live.get(key, ())
            for index, history in enumerate(here):
                if index < len(found):
                    history.tid, history.live = found[index]
                newest = history.changes[-1].pos
                # A preview's snapshot is older than the journal's newest changes.
                if frame.virtual or (self._snapshot is not None and self._snapshot < newest < PENDING):
                    truncated = any(unseen.columns is None and unseen.pos > newest for unseen in frame.unseen)
                    history.live = None if truncated else history.last

    def assume_as_journaled(self) -> None:
        for history in self.histories:
            history.live = history.last

    def unwind(self, choice: Choice, actions: Collection[int] | None) -> None:
        """Walk every row's history or, given `actions`, only those that these touch, or whose keys they took."""
        overtaken = self.shared_keys.note_takers(choice)
        if actions is None or not self.unwound:
            self.unwound = [self._unwind(history, choice) for history in self.histories]
            return
        if self._histories_of is None:
            self._histories_of = defaultdict(list)
            for index, history in enumerate(self.histories):
                for action in {change.action for change in history.changes if change.action is not None}:
                    self._histories_of[action].append(index)
        touched = {index for action in actions for index in self._histories_of.get(action, ())}
        if overtaken:
            touched.update(index for index, history in enumerate(self.histories) if history in overtaken)
        for index in touched:
            self.unwound[index] = self._unwind(self.histories[index], choice)

    def _unwind(self, history: RowHistory, choice: Choice) -> Unwinding:
        """Walk one row's history, unless that was last done with the same inputs."""
        changes = history.changes
        stays = [(c.action in choice.conflicted, c.pos) for c in changes if c.action in choice.staying]
        left = [change.pos for change in changes if change.pos in choice.left] if choice.left else None
        decided = choice.force, choice.partial, stays or None, left or None
        inputs = (changes, history.live, history.duplicate_write, history.key_takers, len(history.earlier), *decided)
        known = self._unwound_before.get(changes[0].pos)
        if known and known[0] == inputs:
            choice.add_conflicted(known[1].staying)
            return known[1]
        result = unwind(history, self._frame, choice)
        self._unwound_before[changes[0].pos] = inputs, result
        return result


def _claim(history: RowHistory) -> tuple[bool, int]:
    return history.last is None, -history.changes[-1].pos


def _find_duplicate_writes(changes: Sequence[Change], histories: Iterable[RowHistory], frame: Frame) -> None:
    """Rows with no key cannot be told from their equals, so note any later write to an equal row."""
    identify = frame.identify
    selected = {change.pos for change in changes if change.action is not None}
    removals = {
        identify(c.before): c
        for c in standing(changes)
        if c.action is None and c.before and c.kind != NO_WRITE and not (is_partial(c) and c.undoes in selected)
    }
    for history in histories:
        duplicates = (
            duplicate_write
            for change in history.changes
            if change.action is not None
            and change.after is not None
            and (duplicate_write := removals.get(identify(change.after)))
            and duplicate_write.pos > change.pos
        )
        history.duplicate_write = next(duplicates, None) if removals else None
